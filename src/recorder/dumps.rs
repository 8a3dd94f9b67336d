//! When the flight recorder writes what it holds.

use foldhash::HashMap;
use tracebus_plugin_api::{Sink, TrackId};

use super::clock::now_ns;
use super::windows::{Windows, launch_ns};
use crate::capture::Remote;
use crate::profile::Capture;
use crate::text;

pub struct Dumps {
    keep_ns: Option<i64>,
    limit_ns: i64,
    /// Watched ranges of which one end has been read, by process and subject.
    ranges: HashMap<(TrackId, u64), Watched>,
    due: Option<&'static str>,
    /// Whether the user or a slow range has had a dump.
    served: bool,
    overflowed: bool,
    /// Whether any dump has touched a window.
    met_window: bool,
}

struct Watched {
    time_ns: i64,
    /// A range that hangs gets a dump at the limit, and another if it ever ends.
    awaits_limit: bool,
}

const END: &str = "dump: end";
const SLOW: &str = "dump: slow range";

impl Dumps {
    pub fn new(capture: &Capture) -> Self {
        let (keep_ns, limit_ns) = (capture.keep.map(|it| it.ns), capture.dump_longer_than.map_or(i64::MAX, |it| it.ns));
        Dumps {
            keep_ns,
            limit_ns,
            ranges: HashMap::default(),
            due: None,
            served: false,
            overflowed: false,
            met_window: false,
        }
    }

    /// False if this is no flight recorder.
    pub fn request(&mut self, reason: &'static str) -> bool {
        (self.due, self.served) = (Some(reason), true);
        self.keep_ns.is_some()
    }

    /// The ends of a range come in either order.
    pub fn range_edge(&mut self, key: (TrackId, u64), began: bool, time_ns: i64) {
        match self.ranges.remove(&key) {
            Some(other) if (other.time_ns - time_ns).abs() > self.limit_ns => _ = self.request(SLOW),
            Some(_) => {}
            None => _ = self.ranges.insert(key, Watched { time_ns, awaits_limit: began }),
        }
    }

    pub fn process_ended(&mut self, process: TrackId, crashed: bool) {
        self.ranges.retain(|key, _| key.0 != process);
        self.due = self.due.or(crashed.then_some("dump: crash"));
    }

    /// A run that ends well, and has had the dumps it asked for, needs no other.
    pub fn run_ended(&mut self, status: Option<u8>) {
        self.due = self.due.or((status != Some(0) || !self.served).then_some(END));
    }

    /// `read_until_ns` is a time before which all records have been read.
    pub fn serve(&mut self, read_until_ns: i64, windows: &mut Windows, capture: &Remote, sink: &mut Sink) {
        let overdue = |range: &&mut Watched| range.awaits_limit && read_until_ns - range.time_ns > self.limit_ns;
        if self.ranges.values_mut().filter(overdue).map(|range| range.awaits_limit = false).count() > 0 {
            self.request(SLOW);
        }
        let Some((reason, keep_ns)) = self.due.take().zip(self.keep_ns) else { return };
        let launched_ns = launch_ns(sink).unwrap_or(0);
        let span_ns = [(read_until_ns - keep_ns).max(launched_ns), now_ns()];
        windows.show(reason, span_ns, sink);
        self.met_window |= sink.windows_mut().open.touches(span_ns[0], span_ns[1]);
        if reason == END && !self.met_window && !sink.windows_mut().open.is_empty() {
            sink.gap("every window was older than capture.keep at each dump; raise that, or remove it", 0, None);
        }
        sink.note(format!("the flight recorder kept the {} before each dump", text::duration(keep_ns as u64)));
        sink.flush();
        let lost_until_ns = capture.dump(span_ns);
        if lost_until_ns >= span_ns[0] && !std::mem::replace(&mut self.overflowed, true) {
            let held = text::duration(span_ns[1].abs_diff(lost_until_ns));
            sink.gap(format!("a dump holds only its last {held}; raise capture.keep_size"), 0, Some(lost_until_ns));
        }
    }
}
