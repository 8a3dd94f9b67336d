//! tracebus away from its checkout.

use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::harness::Scratch;
use crate::support::{TRACEBUS, cargo, output_of, repository};

fn assert_records(scratch: &Scratch, mut tracebus: Command) {
    let words = "record -o out --force --profile locks -- true";
    let output = tracebus.current_dir(scratch.path("")).args(words.split(' ')).output().unwrap();
    assert_eq!(scratch.finish(words, output).complete().summary()["kinds"]["thread"], 1);
}

#[test]
#[ignore = "needs maturin, and makes a release build"]
fn installs_from_git_and_from_a_wheel_record_after_the_checkout_is_gone() {
    let scratch = Scratch::new();
    let (checkout, target) = (scratch.path("check out"), scratch.path("target"));
    // A repository of the working tree as it is now, committed or not.
    let files = output_of(Command::new("git").current_dir(repository()).args([
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
    ]));
    for file in files.lines().filter(|file| repository().join(file).is_file()) {
        scratch.write(&format!("check out/{file}"), std::fs::read(repository().join(file)).unwrap());
    }
    for words in
        ["init --quiet", "add .", "-c user.name=test -c user.email=test@example.org commit --quiet --message snapshot"]
    {
        output_of(Command::new("git").current_dir(&checkout).args(words.split(' ')));
    }
    let url = format!("file://{}", checkout.display()).replace(' ', "%20");
    let mut install = cargo(&scratch.path(""));
    output_of(
        install
            .args(["install", "--locked", "--git", &url, "tracebus", "--root", "from git"])
            .env("CARGO_TARGET_DIR", &target),
    );
    let mut maturin = Command::new("maturin");
    output_of(maturin.current_dir(&checkout).args(["build", "--out", "../wheels"]).env("CARGO_TARGET_DIR", &target));
    output_of(Command::new("python3").args(["-m", "venv"]).arg(scratch.path("venv")));
    output_of(
        Command::new(scratch.path("venv/bin/pip"))
            .args(["install", "--no-index", "tracebus", "--find-links"])
            .arg(scratch.path("wheels")),
    );
    [checkout, target].iter().for_each(|folder| std::fs::remove_dir_all(folder).unwrap());

    for binary in ["from git/bin/tracebus", "venv/bin/tracebus"] {
        let mut tracebus = Command::new(scratch.path(binary));
        tracebus.env("XDG_CACHE_HOME", scratch.path(binary).with_file_name("cache"));
        assert_records(&scratch, tracebus);
    }
}

#[test]
fn it_runs_as_an_ordinary_user_with_a_read_only_home_from_a_path_with_spaces() {
    const NOBODY: u32 = 65534;
    let scratch = Scratch::new();
    let (binary, home) = (scratch.path("my tools/trace bus"), scratch.path("home"));
    [binary.parent().unwrap(), &home].iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    // A copy made by this process could still be open for writing in a child that another test forks.
    output_of(Command::new("cp").arg(TRACEBUS).arg(&binary));
    std::fs::set_permissions(&home, PermissionsExt::from_mode(0o555)).unwrap();
    let mut tracebus = Command::new(binary);
    tracebus.env("HOME", &home).env_remove("XDG_CACHE_HOME").env("TMPDIR", scratch.path("my tools"));
    if nix::unistd::getuid().is_root() {
        ["", "my tools"].iter().for_each(|name| chown(scratch.path(name), Some(NOBODY), None).unwrap());
        tracebus.uid(NOBODY).gid(NOBODY);
    }
    assert_records(&scratch, tracebus);
    assert_eq!(std::fs::read_dir(home).unwrap().count(), 0);
}

#[test]
fn completions_are_a_script_that_bash_accepts() {
    let scratch = Scratch::new();
    scratch.write("complete.sh", scratch.run("completions bash", &[]).expect(0).stdout);
    let script =
        ". ./complete.sh; COMP_WORDS=(tracebus rec); COMP_CWORD=1; _tracebus tracebus rec tracebus; echo $COMPREPLY";
    assert_eq!(output_of(Command::new("bash").current_dir(scratch.path("")).args(["-c", script])), "record\n");
}

/// Code blocks of the guide that start with a comment naming a file are saved; `sh` blocks are run.
#[test]
#[ignore = "builds a custom tracebus"]
fn the_plugin_guide_works_in_a_folder_outside_the_repository() {
    let scratch = Scratch::new();
    symlink(repository(), scratch.path("tracebus")).unwrap();
    let path = format!("{}:{}", Path::new(TRACEBUS).parent().unwrap().display(), std::env::var("PATH").unwrap());
    for block in include_str!("../../../docs/plugins.md").split("```").skip(1).step_by(2) {
        let (language, code) = block.split_once('\n').unwrap();
        let first_line = code.lines().next().unwrap_or_default();
        if language == "sh" {
            let mut shell = Command::new("sh");
            output_of(
                shell
                    .current_dir(scratch.path(""))
                    .args(["-ec", code])
                    .env("PATH", &path)
                    .env_remove("CARGO_TARGET_DIR"),
            );
        } else if let Some(file) = first_line.strip_prefix("// ").or(first_line.strip_prefix("# ")) {
            scratch.write(file, code);
        }
    }
    for (folder, file) in [("loaded", "memory.resident"), ("linked", "memory.resident"), ("from-c", "example.probe")] {
        assert!(!crate::harness::read_csv(&scratch.path(&format!("{folder}/csv/{file}.csv"))).is_empty());
    }
}
