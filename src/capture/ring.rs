//! The flight recorder's memory: the latest frames of events, compressed.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use tracebus_agent::clock::boottime_ns;

/// Frames outlast the time to keep by this much, since a dump waits in a queue.
const SLACK_NS: i64 = 2_000_000_000;

#[derive(Clone, Copy)]
pub struct Limits {
    pub time_ns: i64,
    pub bytes: u64,
}

pub struct Ring {
    limits: Limits,
    /// With the last time in each.
    frames: VecDeque<(i64, Box<[u8]>)>,
    bytes: u64,
    /// The last time in any frame that was let go.
    pub lost_until_ns: Arc<AtomicI64>,
}

impl Ring {
    pub fn new(limits: Limits) -> Self {
        Ring { limits, frames: VecDeque::new(), bytes: 0, lost_until_ns: Arc::new(i64::MIN.into()) }
    }

    pub fn push(&mut self, last_ns: i64, frame: &[u8]) {
        self.frames.push_back((last_ns, frame.into()));
        self.bytes += frame.len() as u64;
        let oldest_ns = boottime_ns() as i64 - self.limits.time_ns - SLACK_NS;
        while let Some((last_ns, frame)) =
            self.frames.pop_front_if(|it| it.0 < oldest_ns || self.bytes > self.limits.bytes)
        {
            self.bytes -= frame.len() as u64;
            self.lost_until_ns.fetch_max(last_ns, Relaxed);
        }
    }

    /// Writes the frames that reach `from_ns`, and forgets all.
    pub fn dump(&mut self, from_ns: i64, file: &mut impl Write) -> std::io::Result<()> {
        self.bytes = 0;
        self.frames
            .drain(..)
            .filter(|(last_ns, _)| *last_ns >= from_ns)
            .try_for_each(|(_, frame)| file.write_all(&frame))
    }
}
