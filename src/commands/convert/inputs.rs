//! Finds the source for each input. A folder stands for what is in it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use tracebus_plugin_api::{Input, Sink, Source, contain};

use super::duplicates;
use crate::capture;
use crate::input::PathInput;
use crate::output::{self, Progress};
use crate::profile::Profile;

/// Enough for `job/host/rank/file`.
const MAX_DEPTH: usize = 4;
/// An empty file with one of these endings was meant to be a trace; an empty log is no loss.
const TRACE_ENDINGS: [&str; 9] = ["json", "gz", "zst", "db", "sqlite", "csv", "pftrace", "proto", "tbus"];
const NSIGHT_ENDINGS: [&str; 2] = ["nsys-rep", "qdrep"];

pub struct Recognized<'a> {
    pub name: &'a str,
    source: &'a dyn Source,
    pub input: PathInput<'a>,
    /// The file itself, or the files that the source reads as one folder.
    pub files: Vec<PathBuf>,
}

impl Recognized<'_> {
    pub fn is_capture(&self) -> bool {
        self.name == capture::SOURCE
    }

    pub fn label(&self) -> String {
        self.input.path().display().to_string()
    }

    pub fn read(self, sink: &mut Sink) -> Result<()> {
        sink.speak_for(self.name);
        contain(|| self.source.read(&self.input, sink))
            .with_context(|| format!("cannot read {}", self.input.path().display()))
    }
}

#[derive(Default)]
pub struct Found<'a> {
    pub inputs: Vec<Recognized<'a>>,
    /// The user named a folder of inputs, and so did not choose among them.
    pub searched: bool,
    /// Why each file in a folder was not read: those that cost nothing, and those that are traces.
    pub skipped: Vec<String>,
    pub lost: Vec<String>,
}

pub fn find<'a>(
    paths: &[PathBuf],
    profile: &'a Profile,
    progress: &'a Progress,
    scratch: &'a Path,
) -> Result<Found<'a>> {
    let mut found = Found::default();
    for path in paths {
        let (inputs, unknown) = walk(path, profile, progress, scratch)?;
        let lost_before = found.lost.len();
        for file in unknown {
            let (list, why) = if file.is_lost_trace(&inputs) {
                (&mut found.lost, file.why_not(profile))
            } else {
                (&mut found.skipped, "it is in no known format".to_owned())
            };
            list.push(format!("{} was not read: {why}", file.path.display()));
        }
        if inputs.is_empty() {
            let hint = found.lost.get(lost_before).map(|lost| format!("; {lost}")).unwrap_or_default();
            bail!(
                "cannot read {}: nothing in this folder is in one of the formats {}{hint}",
                path.display(),
                formats(profile)
            );
        }
        found.searched |= output::find_capture(path).is_dir();
        found.inputs.extend(inputs);
    }
    found.skipped.extend(duplicates::remove(&mut found.inputs));
    found
        .inputs
        .iter()
        .flat_map(|input| &input.files)
        .try_for_each(|file| file.metadata().map(|it| progress.expect(it.len())))?;
    Ok(found)
}

/// The inputs at or below a path, and the files that no source knows.
fn walk<'a>(
    path: &Path,
    profile: &'a Profile,
    progress: &'a Progress,
    scratch: &'a Path,
) -> Result<(Vec<Recognized<'a>>, Vec<Unknown>)> {
    let (mut inputs, mut unknown) = (Vec::<Recognized>::new(), Vec::new());
    // The places among the inputs of those that are folders.
    let mut folders = HashMap::<PathBuf, Range<usize>>::default();
    // The output folder may lie inside an input folder.
    let walk =
        walkdir::WalkDir::new(output::find_capture(path)).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name();
    let mut entries = walk
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    while let Some(entry) = entries.next() {
        let entry = entry
            .map_err(|error| error.into_io_error().unwrap_or(std::io::Error::other("its links form a loop")))
            .with_context(|| format!("cannot read {}", path.display()))?;
        if entry.depth() > 0 && !entry.file_type().is_dir() && !entry.file_type().is_file() {
            continue;
        }
        let file = output::find_capture(entry.path());
        let is_folder = file.is_dir();
        if entry.file_type().is_dir() && !is_folder {
            // The rest of an output folder repeats its capture.
            entries.skip_current_dir();
        }
        let around = file.parent().and_then(|parent| folders.get(parent)).cloned().unwrap_or_default();
        if inputs[around.clone()].iter().any(|folder| folder.source.includes(&file)) {
            is_folder.then(|| entries.skip_current_dir());
            continue;
        }
        let open =
            || PathInput::new(&file, progress, scratch).with_context(|| format!("cannot read {}", file.display()));
        let input = open()?;
        let mut sources = profile.sources.iter().filter(|(_, source)| source.recognizes(&input));
        if is_folder {
            // Each takes its own files from it.
            let first = inputs.len();
            for (name, source) in sources {
                inputs.push(Recognized { name, source: &**source, input: open()?, files: Vec::new() });
            }
            folders.insert(file, first..inputs.len());
            continue;
        }
        match sources.next() {
            Some((name, source)) => match inputs[around].iter_mut().find(|it| it.name == name) {
                Some(folder) => folder.files.push(file),
                None => {
                    inputs.push(Recognized { name, source: &**source, input: input.put_aside(), files: vec![file] })
                }
            },
            None if entry.depth() == 0 => {
                bail!("cannot read {}: {}", path.display(), Unknown::of(&input).why_not(profile))
            }
            None => unknown.push(Unknown::of(&input)),
        }
    }
    Ok((inputs, unknown))
}

fn formats(profile: &Profile) -> String {
    profile.sources.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
}

/// A file that no source recognises.
struct Unknown {
    path: PathBuf,
    is_empty: bool,
}

impl Unknown {
    fn of(input: &PathInput) -> Self {
        Unknown { path: input.path().to_owned(), is_empty: input.head().is_empty() }
    }

    fn ends_in(&self, endings: &[&str]) -> bool {
        self.path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
    }

    fn is_lost_trace(&self, inputs: &[Recognized]) -> bool {
        if !self.ends_in(&NSIGHT_ENDINGS) {
            return self.is_empty && self.ends_in(&TRACE_ENDINGS);
        }
        // The export of run.nsys-rep is run.sqlite, which may have been compressed since.
        let stem = self.path.with_extension("");
        !inputs.iter().filter(|it| it.name == "nsys").any(|export| {
            let shorter = export.input.path().with_extension("");
            shorter == stem || (export.input.is_compressed() && shorter.with_extension("") == stem)
        })
    }

    fn why_not(&self, profile: &Profile) -> String {
        if self.is_empty {
            "it is empty".to_owned()
        } else if self.ends_in(&NSIGHT_ENDINGS) {
            "export it first, with `nsys export --type sqlite`".to_owned()
        } else {
            format!(
                "its content is in none of the formats {}; `tracebus list sources` describes them",
                formats(profile)
            )
        }
    }
}
