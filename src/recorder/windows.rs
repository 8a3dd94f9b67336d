//! Opens and shuts the gate as the user says, and tells the sink of each window and pause, whoever made it.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tracebus_agent::protocol::gate::{EDGES, Gate, Hold};
use tracebus_agent::protocol::variables;
use tracebus_plugin_api::kinds::WINDOW;
use tracebus_plugin_api::{AgentVariable, Event, Kind, Launch, Role, Shape, Sink, Spans, Track, TrackId};

use super::RECORDER;
use super::clock::{Timebase, now_ns};
use super::schedule::Schedule;
use crate::profile::{Capture, Start};

/// How long the maker of an edge has to log it.
const LOG_PATIENCE_NS: i64 = 50_000_000;

pub struct Windows {
    gate: &'static Gate,
    capture: Capture,
    host: TrackId,
    track: Option<TrackId>,
    edges_read: u32,
    /// A time before any edge that has not been read.
    read_ns: i64,
    _schedule: Schedule,
}

impl Windows {
    /// Makes the gate in `folder`, and sets it as the program must find it.
    pub fn new(
        capture: &Capture,
        folder: &Path,
        launch: &mut Launch,
        time: &Timebase,
        sink: &mut Sink,
    ) -> Result<Self> {
        let path = folder.join("gate");
        std::fs::write(&path, vec![0; size_of::<Gate>()])
            .with_context(|| format!("cannot write {}", path.display()))?;
        let gate = Gate::map(&CString::new(path.as_os_str().as_bytes())?).context("cannot map the gate")?;
        launch.environment.push((variables::name(variables::GATE), path.into()));
        arrange_trigger(capture, launch);
        // Otherwise the sink's window has been open since the beginning of time.
        if !capture.is_timed() || capture.delay.is_some() {
            sink.windows_mut().open = Spans::default();
        }
        let (read_ns, _schedule) = (now_ns(), Schedule::start(capture, gate, time.source)?);
        Ok(Windows {
            gate,
            capture: capture.clone(),
            host: launch.host,
            track: None,
            edges_read: 0,
            read_ns,
            _schedule,
        })
    }

    pub fn open(&mut self, time: &Timebase) {
        self.gate.hold(time.source);
    }

    pub fn shut(&mut self, time: &Timebase) {
        self.gate.shut(time.source);
    }

    /// Gives up what a process still held at its end: a window in the high half, and a count in the low.
    pub fn release_for(&mut self, holds: u64, time: &Timebase) {
        let hold = Hold((holds >> 32) as u32);
        (0..holds as u32)
            .take_while(|_| self.gate.edges() == hold.0)
            .for_each(|_| self.gate.release(hold, time.source));
    }

    /// Brings the clock and the sink's windows up to now. Call this after seeing records, and before reading them.
    pub fn catch_up(&mut self, time: &mut Timebase, sink: &mut Sink) {
        let (before_ns, edges) = (std::mem::replace(&mut self.read_ns, now_ns()), self.gate.edges());
        time.update();
        let first = if edges.wrapping_sub(self.edges_read) > EDGES / 2 {
            // The log may have been overwritten.
            sink.note("some windows came so fast that they count as one, with what lay between them");
            sink.windows_mut().open.open(before_ns);
            (self.edges_read..edges - 1).for_each(|edge| _ = self.gate.take_edge(edge));
            edges - 1
        } else {
            self.edges_read
        };
        for edge in first..edges {
            let time_ns = self.edge_ticks(edge).map_or_else(now_ns, |ticks| time.map.to_ns(ticks));
            if edge % 2 == 0 {
                sink.windows_mut().open.open(time_ns);
            } else {
                self.end_window(time_ns, sink);
            }
        }
        self.edges_read = edges;
    }

    fn edge_ticks(&self, edge: u32) -> Option<u64> {
        let deadline_ns = now_ns() + LOG_PATIENCE_NS;
        loop {
            match self.gate.take_edge(edge) {
                None if now_ns() < deadline_ns => std::thread::sleep(Duration::from_micros(50)),
                ticks => return ticks,
            }
        }
    }

    fn end_window(&mut self, time_ns: i64, sink: &mut Sink) {
        if let Some([start_ns, end_ns]) = sink.windows_mut().open.close(time_ns) {
            let launched_ns = launch_ns(sink).unwrap_or(end_ns);
            self.show("recording", [if start_ns == i64::MIN { launched_ns } else { start_ns }, end_ns], sink);
        }
    }

    /// Puts a slice on the track that says what was recorded when.
    pub fn show(&mut self, name: &str, span_ns: [i64; 2], sink: &mut Sink) {
        let track = *self.track.get_or_insert_with(|| sink.track(Track::new(self.host, "windows", Role::Group)));
        show_on(track, name, span_ns, sink);
    }

    pub fn finish(&mut self, sink: &mut Sink) {
        if sink.windows_mut().open.is_empty() {
            let cause = match (self.capture.window_range(), self.capture.start) {
                (Some(range), _) if self.capture.skip == 0 => format!("no process began a range named `{range}`"),
                (Some(range), _) => format!("no process began more than {} ranges named `{range}`", self.capture.skip),
                (None, Start::Api) => "the program never called cudaProfilerStart or roctxProfilerResume".to_owned(),
                (None, Start::Manual) => "`tracebus control DIR start` was never run".to_owned(),
                (None, Start::Now) => "the program ended within capture.delay".to_owned(),
            };
            sink.speak_for(RECORDER);
            sink.gap(format!("no window opened, so nothing was recorded: {cause}"), 0, None);
        } else if !sink.windows_mut().open.contains(i64::MIN, i64::MAX) {
            self.end_window(now_ns(), sink);
        }
    }
}

/// When the program's first process connected.
pub fn launch_ns(sink: &Sink) -> Option<i64> {
    sink.catalog().tracks().find_map(|(_, track)| track.start_ns)
}

fn show_on(track: TrackId, name: &str, [start_ns, end_ns]: [i64; 2], sink: &mut Sink) {
    sink.speak_for(RECORDER);
    let (kind, name) = (sink.kind_beyond_windows(Kind::new(WINDOW, Shape::Slice)), sink.name(name));
    sink.emit(kind, Event::span(track, name, start_ns, end_ns), &[]);
}

/// The thread `by` paused or resumed a thread of its process, or with tid 0 all of them.
pub fn pause(key: (TrackId, i64), paused: bool, by: TrackId, time_ns: i64, sink: &mut Sink) {
    let spans = sink.windows_mut().pauses.entry(key).or_default();
    if paused {
        spans.open(time_ns);
    } else if let Some(span_ns) = spans.close(time_ns) {
        show_on(
            by,
            &if key.1 == 0 { "process paused".to_owned() } else { format!("thread {} paused", key.1) },
            span_ns,
            sink,
        );
    }
}

/// A process has ended, or runs a new program, which is not paused.
pub fn end_pauses(process: TrackId, by: TrackId, time_ns: i64, sink: &mut Sink) {
    let keys: Vec<_> = sink.windows_mut().pauses.keys().filter(|key| key.0 == process).copied().collect();
    keys.into_iter().for_each(|key| pause(key, false, by, time_ns, sink));
}

/// A trigger works whichever collectors are on.
fn arrange_trigger(capture: &Capture, launch: &mut Launch) {
    let (trigger, library) = match (&capture.range, capture.dump_longer_than) {
        (Some(_), Some(_)) => ("slow".to_owned(), variables::NVTX_INJECTION),
        (Some(_), None) => (format!("{} {}", capture.skip, capture.count), variables::NVTX_INJECTION),
        (None, _) if capture.start == Start::Api => ("api".to_owned(), variables::CUDA_INJECTION),
        (None, _) => return,
    };
    launch.agent_variables.push(AgentVariable { name: library, list: false });
    launch.environment.push((variables::name(variables::TRIGGER), trigger.into()));
    launch.environment.extend(capture.range.iter().map(|name| (variables::name(variables::RANGE), name.into())));
}
