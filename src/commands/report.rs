//! `tracebus report`.

use std::path::PathBuf;

use anyhow::Result;
use tracebus_plugin_api::{Catalog, Message, Summary};

use super::convert::inputs;
use crate::bus::{Bus, Tap};
use crate::cli::Options;
use crate::output::Progress;
use crate::profile::Profile;
use crate::text;
use crate::views::{View, ViewOptions};

impl Tap for Box<dyn View> {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        if let Message::Batch(batch) = message {
            View::take(&mut **self, catalog, batch);
        }
    }
}

pub fn run(paths: &[PathBuf], options: &Options, view_options: &ViewOptions, json: bool) -> Result<u8> {
    let profile = Profile::load(options)?;
    let (progress, scratch) = (Progress::start(0), tempfile::tempdir()?);
    let found = inputs::find(paths, &profile, &progress, scratch.path())?;
    let mut bus = Bus::default();
    let view = bus.tap(view_options.open());
    let ((), catalog) = bus.run(|sink| {
        found.inputs.into_iter().try_for_each(|input| input.read(sink))?;
        sink.speak_for("report");
        found.lost.into_iter().for_each(|why| sink.gap(why, 0, None));
        Ok(())
    })?;
    drop(progress);
    let mut answer = view.into_inner().finish(&catalog, view_options)?;
    let summary = Summary::of(&catalog);
    if let Some(gap) = summary.gaps.first() {
        text::tell(&format!("the trace is INCOMPLETE: {}: {}", gap.collector, text::shortened(&gap.reason, 400)));
    }
    answer.json["complete"] = summary.complete.into();
    text::print(&if json { format!("{:#}\n", answer.json) } else { answer.text }).map(|()| 0)
}
