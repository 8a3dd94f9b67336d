//! `tracebus report`.

use std::path::PathBuf;

use anyhow::Result;
use tracebus_plugin_api::{Catalog, Gap, Message, Summary};

use super::convert::inputs::{self, Found};
use crate::bus::{Bus, Tap};
use crate::cli::Options;
use crate::output::{self, Progress};
use crate::profile::Profile;
use crate::roster::Roster;
use crate::text;
use crate::views::{Answer, View, ViewName, ViewOptions};

/// What [`read`] shows the inputs to: a view, or something that ends with no answer of its own.
pub trait Watcher: Tap {
    fn reads_inputs_apart(&self) -> bool;

    fn end_input(&mut self, catalog: &Catalog, input: Option<&str>);
}

impl Tap for Box<dyn View> {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        if let Message::Batch(batch) = message {
            View::take(&mut **self, catalog, batch);
        }
    }
}

impl Watcher for Box<dyn View> {
    fn reads_inputs_apart(&self) -> bool {
        View::reads_inputs_apart(&**self)
    }

    fn end_input(&mut self, catalog: &Catalog, input: Option<&str>) {
        View::end_input(&mut **self, catalog, input);
    }
}

pub fn run(paths: &[PathBuf], options: &Options, view_options: &ViewOptions) -> Result<u8> {
    let profile = Profile::load(options)?;
    let (view, catalog, summary) = read(paths, &profile, view_options.open(profile.markers.clone()))?;
    let mut answer = Answer { as_json: view_options.json, heading: String::new(), summary: Some(&summary) };
    if view_options.view == ViewName::Summary {
        answer.heading = output::completeness(&summary) + "\n";
    } else {
        warn_if_incomplete("the trace", &summary);
    }
    view.finish(&catalog, view_options, &answer).map(|()| 0)
}

pub fn warn_if_incomplete(what: &str, summary: &Summary) {
    if let Some(gap) = summary.gaps.first() {
        text::tell(&format!("{what} is INCOMPLETE: {}: {}", gap.collector, text::shortened(&gap.reason, 400)));
    }
}

/// Shows a watcher every input. Returns it with the last catalog, and the summary of all.
pub fn read<W: Watcher>(paths: &[PathBuf], profile: &Profile, mut watcher: W) -> Result<(W, Catalog, Summary)> {
    let (progress, scratch) = (Progress::start(0), tempfile::tempdir()?);
    let Found { inputs, searched, skipped, mut lost } = inputs::find(paths, profile, &progress, scratch.path())?;
    let wants_every_rank = searched || inputs.len() > 1;
    let at_once = if watcher.reads_inputs_apart() { 1 } else { inputs.len() };
    let (mut inputs, mut roster, mut catalog) = (inputs.into_iter().peekable(), Roster::default(), Catalog::default());
    let mut summary = Summary::of(&catalog);
    while let Some(first) = inputs.peek() {
        let (label, mut bus) = ((at_once == 1).then(|| first.label()), Bus::default());
        let tapped = bus.tap(watcher);
        ((), catalog) = bus.run(|sink| inputs.by_ref().take(at_once).try_for_each(|input| input.read(sink)))?;
        watcher = tapped.into_inner();
        watcher.end_input(&catalog, label.as_deref());
        roster.add(&catalog, label.as_deref());
        summary.absorb(Summary::of(&catalog));
    }
    lost.extend(roster.missing_text().filter(|_| wants_every_rank));
    for reason in lost {
        summary.add_gap(Gap { collector: "report".into(), reason, dropped: 0, time_ns: None });
    }
    summary.notes.extend(roster.oddities().into_iter().chain(skipped));
    Ok((watcher, catalog, summary))
}
