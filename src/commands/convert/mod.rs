//! `tracebus convert`.
//!
//! One input with no selection streams straight to the exporters. Otherwise each input is first read into a
//! capture of its own, since ranks, steps and time origins are known only at its end; those are then aligned,
//! cut and merged.

mod align;
mod cut;
mod duplicates;
pub(super) mod inputs;
mod merge;
mod parts;
mod selection;
mod spool;
mod stage;
mod survey;
mod verdict;
mod windows;

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracebus_plugin_api::{Input, Sink, Summary};

pub use selection::Selection;

use crate::bus::Bus;
use crate::capture;
use crate::cli::Options;
use crate::output::{self, Exports, Folder, Highlights, Progress};
use crate::profile::Profile;
use crate::text;
use inputs::{Found, Recognized};
use parts::StartTimes;
use verdict::Earliest;

/// A conversion whose files are not yet in place.
pub struct Converted {
    pub folder: Folder,
    pub summary: Summary,
    /// An exporter did.
    pub failed: bool,
    highlights: Highlights,
}

pub fn run(options: &Options, selection: &Selection, split: Option<u64>, paths: &[PathBuf]) -> Result<u8> {
    let Converted { folder, summary, failed, highlights } =
        convert(&Profile::load(options)?, options.force, selection, split, paths)?;
    output::conclude(folder, &summary, None, &highlights)?;
    Ok(u8::from(failed || (options.strict && !summary.complete)))
}

pub fn convert(
    profile: &Profile,
    force: bool,
    selection: &Selection,
    split: Option<u64>,
    paths: &[PathBuf],
) -> Result<Converted> {
    selection.check()?;
    let label = paths[0].file_stem().unwrap_or_default().to_string_lossy();
    let folder = Folder::claim(profile.output_dir.as_deref(), &label, force)?;
    let (progress, scratch) = (Progress::start(0), folder.scratch()?);
    let Found { inputs, searched, skipped, lost } = inputs::find(paths, profile, &progress, &scratch)?;
    let single = inputs.len() == 1 && selection.keeps_everything();
    let wants_every_rank = (searched || inputs.len() > 1) && selection.ranks.is_none();
    // A recording may have no events, and still has a summary to export.
    let may_be_empty = selection.keeps_everything() && inputs.iter().all(Recognized::is_capture);

    let mut bus = Bus::default();
    let (highlights, starts) = (bus.tap(Highlights::default()), split.map(|_| bus.tap(StartTimes::default())));
    let earliest = profile.exporters.iter().any(|(name, _)| name == "perfetto").then(|| bus.tap(Earliest::default()));
    let copy = folder.stage("capture")?.join(capture::FILE_NAME);
    // A single capture is its own copy, unless it may still grow.
    let linked = single
        && !searched
        && inputs[0].is_capture()
        && !inputs[0].input.is_compressed()
        && !inputs[0].input.path().ends_with(output::UNFINISHED_CAPTURE)
        && fs::canonicalize(inputs[0].input.path()).and_then(|path| fs::hard_link(path, &copy)).is_ok();
    let writer = if linked { None } else { Some(bus.tap(capture::Writer::start(File::create_new(&copy)?)?)) };
    let produce = |sink: &mut Sink| {
        skipped.into_iter().for_each(|note| sink.note(note));
        if single {
            inputs.into_iter().try_for_each(|input| input.read(sink))?;
        } else {
            merge::merge(inputs, selection, &profile.markers, &scratch, &progress, sink)?;
        }
        sink.speak_for("convert");
        // With --ranks, it is a gap only if one of those is missing.
        lost.into_iter().for_each(|why| if wants_every_rank { sink.gap(why, 0, None) } else { sink.note(why) });
        if !may_be_empty {
            let named: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            verdict::require_events(sink, selection, &text::some_of(&named))?;
        }
        if wants_every_rank {
            verdict::report_missing_ranks(sink);
        }
        Ok(())
    };
    let mut exports = match starts {
        None => output::export(bus, profile, &folder, "", produce)?,
        Some(_) => Exports::of(&bus.run(produce)?.1, profile),
    };
    writer.map(|writer| writer.into_inner().finish()).transpose().context("cannot write the capture")?;
    if let Some((starts, events)) = starts.zip(split) {
        exports.failures = parts::export(starts.into_inner(), events, &copy, profile, &folder)?;
    }
    drop(progress);
    let failed = !exports.failures.is_empty();
    let mut summary = exports.into_summary();
    summary.notes.extend(earliest.and_then(|earliest| earliest.into_inner().perfetto_note()));
    Ok(Converted { folder, summary, failed, highlights: highlights.into_inner() })
}
