//! Puts several inputs on one clock, and passes on what the selection keeps.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use tracebus_analysis::Markers;
use tracebus_plugin_api::{Role, Sink, TrackId};

use super::align;
use super::cut::{Cut, Launches};
use super::inputs::Recognized;
use super::selection::{Selection, names_kind};
use super::stage::{self, Staged};
use super::survey::Span;
use crate::bus::Bus;
use crate::capture;
use crate::output::Progress;
use crate::text::{self, suggest};

/// Inputs further apart than this are hardly from one run.
const FAR_APART_NS: i64 = 3_600_000_000_000;

pub fn merge(
    inputs: Vec<Recognized>,
    selection: &Selection,
    markers: &Markers,
    scratch: &Path,
    progress: &Progress,
    sink: &mut Sink,
) -> Result<()> {
    let mut staged = stage::stage_all(inputs, selection, markers, scratch, sink)?;
    check_names(&staged, selection, markers)?;
    let origin_ns = align_on_clocks(&mut staged, sink);
    align::on_collectives(&mut staged, selection, sink);
    let whole = staged
        .iter()
        .filter_map(|it| Some(it.survey.span?.shifted(it.shift_ns)))
        .reduce(Span::union)
        .unwrap_or(Span(0, 0));
    let after_start = |offset_ns: i64| whole.0.saturating_add(offset_ns);
    let window =
        Span(selection.from.map_or(i64::MIN, after_start), selection.to.map_or(i64::MAX, |to| after_start(to) - 1));
    let length = text::duration(whole.1.abs_diff(whole.0));
    ensure!(
        window.0 <= window.1 && window.meets(whole),
        "--from and --to select nothing: they count from the first event, and the trace lasts {length}"
    );
    staged.iter().try_for_each(|input| input.capture.metadata().map(|file| progress.expect(file.len())))?;
    for input in &staged {
        let mut cut = Cut::new(
            selection,
            input.ranks.keys().copied(),
            &input.survey,
            window.shifted(input.shift_ns.saturating_neg()),
            input.shift_ns,
        );
        if selection.steps.is_some() {
            let mut launches = Launches(&mut cut);
            Bus::default().run(|unused| {
                capture::read_filtered(File::open(&input.capture)?, &input.capture, unused, &mut launches)
            })?;
        }
        let first_track = sink.catalog().tracks().len();
        capture::read_filtered(progress.watch(File::open(&input.capture)?), &input.capture, sink, &mut cut)?;
        let end_track = sink.catalog().tracks().len();
        for id in first_track..end_track {
            sink.update_track(TrackId(id as u32), |track| {
                [&mut track.start_ns, &mut track.end_ns]
                    .into_iter()
                    .flatten()
                    .for_each(|time| *time = time.saturating_add(input.shift_ns));
                if let Role::Host { origin_ns: own, .. } = &mut track.role {
                    *own = own.and(origin_ns);
                }
            });
        }
        input.survey.span.inspect(|&whole| cut.mark(whole, first_track, sink));
        std::fs::remove_file(&input.capture)?;
    }
    Ok(())
}

/// A kind or step that is in no input is a slip, and would give an empty trace.
fn check_names(staged: &[Staged], selection: &Selection, markers: &Markers) -> Result<()> {
    let kinds: BTreeSet<&str> = staged.iter().flat_map(|input| &input.kinds).map(String::as_str).collect();
    for wanted in &selection.kinds {
        let known = kinds.iter().any(|kind| names_kind(wanted, kind));
        ensure!(
            known,
            "--kind: no input has events of the kind `{wanted}`; {}",
            suggest(wanted, kinds.iter().copied())
        );
    }
    let Some(wanted) = &selection.steps else { return Ok(()) };
    let steps: BTreeSet<u64> = staged.iter().flat_map(|input| input.survey.steps.keys()).map(|key| key.0).collect();
    let Some((first, last)) = steps.first().zip(steps.last()) else {
        anyhow::bail!(
            "--steps: no input has a range named `{}`; name the steps with --step-marker, or cut with --from and --to",
            markers.step
        )
    };
    ensure!(steps.range(wanted.clone()).next().is_some(), "--steps: the inputs have the steps {first}..{last}");
    Ok(())
}

/// Sets each input's shift, and returns the wall-clock time at which the merged trace's times are 0.
fn align_on_clocks(staged: &mut [Staged], sink: &mut Sink) -> Option<i64> {
    let first = staged.iter().find_map(|input| input.origin_ns);
    let mut placed = None::<Span>;
    let (dated, undated): (Vec<_>, Vec<_>) = staged.iter_mut().partition(|input| input.origin_ns.is_some());
    for input in dated.into_iter().chain(undated) {
        let Some(span) = input.survey.span else { continue };
        input.shift_ns = match (input.origin_ns, first, placed) {
            (Some(origin_ns), Some(first), _) => origin_ns.saturating_sub(first),
            // Times that overlap are taken to come from one clock.
            (_, _, Some(placed)) if !placed.meets(span) => {
                sink.note(format!("{} has no wall-clock time, so it was moved to start with the others", input.label));
                placed.0.saturating_sub(span.0)
            }
            _ => 0,
        };
        let span = span.shifted(input.shift_ns);
        let apart_ns = placed.map_or(0, |placed| span.0.saturating_sub(placed.1).max(placed.0.saturating_sub(span.1)));
        if apart_ns > FAR_APART_NS {
            let apart = humantime::format_duration(Duration::from_secs(apart_ns as u64 / 60_000_000_000 * 60));
            sink.note(format!(
                "by the wall clock {} lies {apart} from the others; if they are not of one run, convert them apart",
                input.label
            ));
        }
        placed = placed.into_iter().chain([span]).reduce(Span::union);
    }
    first
}
