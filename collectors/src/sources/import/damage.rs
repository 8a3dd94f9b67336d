//! Counts what could not be read, and keeps the places of the first few.

use std::fmt::Display;
use std::path::Path;

use tracebus_plugin_api::Sink;

const LISTED: usize = 100;

#[derive(Default)]
pub struct Damage {
    listed: Vec<(String, u64)>,
    unlisted: u64,
    unlisted_dropped: u64,
}

impl Damage {
    /// `place` is such as "byte 120" or "line 7".
    pub fn add(&mut self, place: impl Display, what: impl Display, dropped: u64) {
        if self.listed.len() < LISTED {
            self.listed.push((format!("{place}: {what}"), dropped));
        } else {
            (self.unlisted, self.unlisted_dropped) = (self.unlisted + 1, self.unlisted_dropped + dropped);
        }
    }

    pub fn report(self, path: &Path, sink: &mut Sink) {
        self.listed
            .into_iter()
            .for_each(|(reason, dropped)| sink.gap(format!("{}, {reason}", path.display()), dropped, None));
        if self.unlisted > 0 {
            sink.gap(
                format!("{} is damaged in {} more places", path.display(), self.unlisted),
                self.unlisted_dropped,
                None,
            );
        }
    }
}
