//! The commands and profiles in the manual.
//!
//! A block of `sh` is run as it stands. One of `console` needs the reader's own program or hardware, so its tracebus
//! commands must only be accepted. A block of `toml` must load as a profile. The plugin guide has a test of its own.

use std::path::Path;
use std::process::Command;

use crate::harness::Scratch;
use crate::support::{TRACEBUS, repository};

fn shell(scratch: &Scratch, script: &str) -> (Option<i32>, String) {
    let path = format!("{}:{}", Path::new(TRACEBUS).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(scratch.path("")).env("PATH", path).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

/// The tracebus command in a line of `console`, with `true` for the program.
fn command_in(line: &str) -> Option<String> {
    let line = line.strip_prefix("$ ")?;
    let command = &line[line.find("tracebus ").filter(|&at| line[..at].ends_with([' ', '(']) || at == 0)?..];
    let command = [" #", " |", " &", " >", ")"].iter().fold(command, |rest, end| rest.split(end).next().unwrap());
    Some(command.split_once(" -- ").map_or(command.to_owned(), |(own, _)| format!("{own} -- true")))
}

#[test]
fn every_command_and_profile_in_the_manual_works() {
    let docs = std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md") && !path.ends_with("plugins.md"));
    let (mut checked, capture) = ([0; 3], repository().join("integration-tests/fixtures/capture-1.tbus"));
    for page in pages.chain([repository().join("README.md")]) {
        let (scratch, text) = (Scratch::new(), std::fs::read_to_string(&page).unwrap());
        for (language, code) in text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
            let scripts = match language {
                "sh" => vec![(0, code.to_owned())],
                "console" => code.replace("\\\n", " ").lines().filter_map(command_in).map(|it| (1, it)).collect(),
                "toml" => {
                    let name = code.lines().next().unwrap().strip_prefix("# ").filter(|it| it.ends_with(".toml"));
                    scratch.write(name.unwrap_or("page.toml"), code);
                    let options = format!("--profile {} --format none -o checked --force", name.unwrap_or("page.toml"));
                    vec![(2, format!("tracebus convert '{}' {options}", capture.display()))]
                }
                _ => Vec::new(),
            };
            for (sort, script) in scripts {
                let empty = Scratch::new();
                let (status, errors) = shell(if sort == 1 { &empty } else { &scratch }, &script);
                let lacks_something = sort == 1
                    && ["cannot start", "cannot read", "cannot control", "no GPU"].iter().any(|it| errors.contains(it));
                assert!(status == Some(0) || lacks_something, "{}: {script}\n{errors}", page.display());
                checked[sort] += 1;
            }
        }
    }
    assert!(checked.iter().all(|&count| count > 3), "{checked:?}");
}
