//! The `[capture]` table: how events leave the program, and which parts of the run are kept.

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::Time;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Capture {
    /// What a thread does when the buffer is full: wait for the recorder, or drop events and count them.
    pub on_full: OnFull,
    /// Shared memory that one process may fill before the recorder has read it.
    #[schemars(with = "String")]
    pub buffer: ByteSize,
    /// What opens a window: the launch, `tracebus control`, or cudaProfilerStart and roctxProfilerResume.
    pub start: Start,
    /// The wait before each timed window, such as "5s".
    pub delay: Option<Time>,
    /// The longest that a window lasts, such as "500ms".
    pub duration: Option<Time>,
    /// The number of timed windows; 0 for no end.
    pub repeat: u64,
    /// Record only while an NVTX or ROCTx range of this name is open.
    pub range: Option<String>,
    /// Ranges of that name that each process passes over first.
    pub skip: u64,
    /// Ranges of that name that each process records; 0 for all.
    pub count: u64,
    /// Be a flight recorder: hold this much of the latest time in memory, and write it only at a dump.
    pub keep: Option<Time>,
    /// The most memory that the flight recorder uses.
    #[schemars(with = "String")]
    pub keep_size: ByteSize,
    /// Dump when `range` runs longer than this, instead of recording only inside it.
    pub dump_longer_than: Option<Time>,
}

impl Default for Capture {
    fn default() -> Self {
        Capture {
            on_full: OnFull::Wait,
            buffer: ByteSize::mib(16),
            start: Start::Now,
            delay: None,
            duration: None,
            repeat: 1,
            range: None,
            skip: 0,
            count: 1,
            keep: None,
            keep_size: ByteSize::mib(128),
            dump_longer_than: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFull {
    Wait,
    Drop,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    Now,
    Manual,
    Api,
}

impl Capture {
    /// The range that makes the windows.
    pub fn window_range(&self) -> Option<&str> {
        self.range.as_deref().filter(|_| self.dump_longer_than.is_none())
    }

    /// Whether the launch and the clock make the windows.
    pub fn is_timed(&self) -> bool {
        self.start == Start::Now && self.window_range().is_none()
    }

    /// The first setting that is out of range or has no effect: its key, what is wrong, and the next step.
    pub fn fault(&self) -> Option<[&'static str; 3]> {
        const UNUSED: &str = "this has no effect here";
        let (no_range, zero) = (self.window_range().is_none(), Some(Time { ns: 0 }));
        let faults = [
            (
                !(ByteSize::kib(32)..=ByteSize::gib(1)).contains(&self.buffer),
                ["buffer", "the buffer is out of range", "use 32 KiB to 1 GiB"],
            ),
            (self.keep_size < ByteSize::mib(1), ["keep_size", "this is too small", "use at least 1 MiB"]),
            (
                self.keep.is_none() && self.keep_size != Capture::default().keep_size,
                ["keep_size", UNUSED, "set capture.keep too"],
            ),
            (self.duration == zero, ["duration", "no window could hold anything", "use a longer time"]),
            (self.keep == zero, ["keep", "no dump could hold anything", "use a longer time"]),
            (
                self.range.as_ref().is_some_and(|name| !(1..=4096).contains(&name.len()) || name.contains('\0')),
                ["range", "no range can have this name", "use 1 to 4096 bytes, and no NUL"],
            ),
            (
                self.start != Start::Now && self.range.is_some(),
                ["start", "this cannot be combined with capture.range", "remove one of them"],
            ),
            (
                self.delay.is_some() && !self.is_timed(),
                ["delay", UNUSED, "remove it, or capture.start and capture.range"],
            ),
            (
                self.repeat != 1 && !(self.is_timed() && self.duration.is_some()),
                ["repeat", UNUSED, "give it a capture.duration, and no capture.start or capture.range"],
            ),
            (self.skip != 0 && no_range, ["skip", UNUSED, "name the range to record in capture.range"]),
            (self.count != 1 && no_range, ["count", UNUSED, "name the range to record in capture.range"]),
            (
                self.dump_longer_than.is_some() && (self.range.is_none() || self.keep.is_none()),
                ["dump_longer_than", UNUSED, "set capture.range and capture.keep too"],
            ),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map(|(_, fault)| fault)
    }
}
