//! Plugins that produce events while a program runs.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::{ClockMap, NameId, Result, Sink, Tasks, TrackId};

/// The settings of a collector, from its table in the profile.
pub trait CollectorConfig {
    /// Starts collecting, just before the program is launched. An error here stops the run.
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>>;

    /// What it needs alone, with these settings. Two collectors with one claim are refused before either starts.
    fn claims(&self) -> Vec<Claim> {
        Vec::new()
    }

    /// The collectors that it cannot work without. They are turned on with it.
    fn companions(&self) -> &'static [&'static str] {
        &[]
    }
}

/// A resource that only one collector at a time can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Such as `CUDA`.
    pub platform: &'static str,
    /// Such as `the device's profiler`.
    pub resource: &'static str,
}

/// A running collector. All calls come from one thread of the recorder, so they should return promptly.
///
/// After an error or a panic the collector is called no more, and the trace is marked incomplete.
#[allow(unused_variables)]
pub trait Collector {
    /// Called once the program runs, and then at least every 10 ms.
    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        Ok(())
    }

    /// Called once, after the program has ended.
    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        Ok(())
    }

    /// Takes whole records that the collector's half inside the program wrote to [`Launch::channel`].
    /// They come in order for each thread, and in no order across threads.
    fn receive(&mut self, stream: &Stream, records: &[u64], sink: &mut Sink) -> Result<()> {
        Ok(())
    }

    /// Something happened to a thread or process, after all its records so far.
    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        Ok(())
    }
}

/// What a collector may arrange before the program starts.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The root of the track tree.
    pub host: TrackId,
    /// The processes and threads of the program, once it runs.
    pub tasks: Tasks,
    /// False if only the profile `default` names the collector. An error from its start is then a note.
    pub required: bool,
    /// A private folder that the program can reach, and that is removed after the run.
    pub folder: PathBuf,
    /// Variables to set in the program's environment.
    pub environment: Vec<(String, OsString)>,
    /// Libraries to preload into the program, after the agent.
    pub preload: Vec<PathBuf>,
    /// Variables that must name the agent library, for runtimes that load tools themselves.
    pub agent_variables: Vec<AgentVariable>,
    /// Whether the agent must export the pthread lock functions.
    pub intercept_locks: bool,
    /// The shared-memory channel whose records this collector receives.
    pub channel: Option<u8>,
}

/// An environment variable through which a runtime finds the agent.
#[derive(Clone, Copy, Debug)]
pub struct AgentVariable {
    pub name: &'static str,
    /// Whether the variable is a `:` list, whose other entries stay.
    pub list: bool,
}

impl Launch {
    pub fn new(host: TrackId) -> Self {
        Launch {
            host,
            tasks: Tasks::new(host),
            required: true,
            folder: PathBuf::new(),
            environment: Vec::new(),
            preload: Vec::new(),
            agent_variables: Vec::new(),
            intercept_locks: false,
            channel: None,
        }
    }
}

/// The state of the recording.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The process that `tracebus record` started.
    pub pid: i32,
    /// The trace time at which this call began.
    pub now_ns: i64,
}

/// Where a run of records came from.
pub struct Stream<'a> {
    pub process: TrackId,
    /// The writing thread; the process itself if that was a thread of tracebus.
    pub thread: TrackId,
    /// Converts the agent's timestamps.
    pub clock: &'a ClockMap,
    /// The innermost marker range that is open on the thread, at this point of its records.
    pub range: &'a Cell<Option<NameId>>,
    /// Reads an entry of the process's dictionary.
    pub dictionary: &'a dyn Fn(u32) -> Vec<u8>,
}

impl Stream<'_> {
    /// A dictionary entry as text.
    pub fn text(&self, entry: u32) -> String {
        String::from_utf8_lossy(&(self.dictionary)(entry)).into_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The thread or process came to its own end. A process that calls exec ends, and starts again on the
    /// same track.
    Exited,
    /// It was killed, or the recording ended first.
    Cut,
    /// Records of this thread were dropped here.
    Skipped,
}
