//! Finds the source for each input. A folder that no source reads as a whole stands for what is in it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tracebus_plugin_api::{Input, Sink, Source, contain};

use crate::capture;
use crate::input::PathInput;
use crate::output::{self, Progress};
use crate::profile::Profile;

/// Enough for `job/host/rank/file`.
const MAX_DEPTH: usize = 4;

pub struct Recognized<'a> {
    name: &'a str,
    source: &'a dyn Source,
    pub input: PathInput<'a>,
}

impl Recognized<'_> {
    pub fn is_plain_capture(&self) -> bool {
        self.name == capture::SOURCE && !self.input.is_compressed()
    }

    pub fn read(self, sink: &mut Sink) -> Result<()> {
        sink.speak_for(self.name);
        contain(|| self.source.read(&self.input, sink))
            .with_context(|| format!("cannot read {}", self.input.path().display()))
    }
}

/// The inputs, and a note for each file in a folder that is none.
pub fn find<'a>(
    paths: &[PathBuf],
    profile: &'a Profile,
    progress: &'a Progress,
    scratch: &'a Path,
) -> Result<(Vec<Recognized<'a>>, Vec<String>)> {
    let (mut found, mut skipped) = (Vec::new(), Vec::new());
    for path in paths {
        let before = found.len();
        // The output folder may lie inside an input folder.
        let walk = walkdir::WalkDir::new(output::find_capture(path))
            .follow_links(true)
            .max_depth(MAX_DEPTH)
            .sort_by_file_name();
        let mut entries = walk
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
        while let Some(entry) = entries.next() {
            let entry =
                entry.map_err(std::io::Error::from).with_context(|| format!("cannot read {}", path.display()))?;
            let (file, is_folder) = (output::find_capture(entry.path()), entry.file_type().is_dir());
            if entry.depth() > 0 && !is_folder && !entry.file_type().is_file() {
                continue;
            }
            let input =
                PathInput::new(&file, progress, scratch).with_context(|| format!("cannot read {}", file.display()))?;
            match profile.sources.iter().find(|(_, source)| source.recognizes(&input)) {
                Some((name, source)) => {
                    if is_folder {
                        entries.skip_current_dir();
                    } else {
                        progress.expect(entry.metadata()?.len());
                    }
                    found.push(Recognized { name, source: &**source, input });
                }
                None if entry.depth() == 0 && !is_folder => {
                    bail!("cannot read {}: {}", path.display(), why_not(&input, profile))
                }
                None if !is_folder => {
                    skipped.push(format!("{} was not read: it is in no known format", file.display()))
                }
                None => {}
            }
        }
        if found.len() == before {
            bail!(
                "cannot read {}: nothing in this folder is in one of the formats {}",
                path.display(),
                formats(profile)
            );
        }
    }
    Ok((found, skipped))
}

fn formats(profile: &Profile) -> String {
    profile.sources.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
}

fn why_not(input: &PathInput, profile: &Profile) -> String {
    let is_nsight = ["nsys-rep", "qdrep"].iter().any(|ending| input.path().extension().is_some_and(|it| it == *ending));
    match input.head() {
        [] => "it is empty".to_owned(),
        _ if is_nsight => "export it first, with `nsys export --type sqlite`".to_owned(),
        _ => format!(
            "its content is in none of the formats {}; `tracebus list sources` describes them",
            formats(profile)
        ),
    }
}
