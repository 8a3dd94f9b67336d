//! The agent's half of a collector that looks inside kernels: its settings, and its channel.

use std::str::FromStr;

use super::selection::Selection;
use super::{intern, write};
use crate::protocol::gpu::{self, Work};
use crate::protocol::{Head, in_kernel};
use crate::transport::Thread;

/// Four of these fill a chunk.
const RECORD_WORDS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Request {
    channel: u8,
}

impl Request {
    /// `None` unless the collector on this channel runs with this back end.
    pub fn of(channel: u8, backend: &str) -> Option<Self> {
        Some(Request { channel }).filter(|request| request.setting::<String>("backend").is_ok_and(|it| it == backend))
    }

    pub fn setting<T: FromStr>(self, name: &str) -> Result<T, String> {
        let variable = in_kernel::variable(self.channel, name);
        std::env::var(&variable).ok().and_then(|text| text.parse().ok()).ok_or(format!("{variable} was changed"))
    }

    pub fn selection(self) -> Result<Selection, String> {
        Selection::new(&self.setting::<String>("kernels")?, &self.setting::<String>("launches")?)
    }

    /// If the record is dropped, so are `events`.
    pub fn write(self, op: u8, small: u32, body: &[u64], events: u64) {
        Thread::current().write(Head { channel: self.channel, op, small }, body, events);
    }

    /// Writes one event for each item.
    pub fn write_all<const WORDS: usize>(self, op: u8, correlation: u32, items: &[[u64; WORDS]]) {
        for items in items.chunks(RECORD_WORDS / WORDS) {
            self.write(op, correlation, items.as_flattened(), items.len() as u64);
        }
    }

    /// Says which kernel the next records of this thread are about.
    pub fn introduce(self, kernel: &Work) {
        write((Head { channel: self.channel, op: in_kernel::KERNEL, small: kernel.correlation }, kernel.encode().1));
    }

    pub fn problem(self, reason: &str, dropped: u64) {
        self.write(gpu::PROBLEM, intern(reason.as_bytes()), &[dropped], 1);
    }

    pub fn note(self, note: &str) {
        self.write(gpu::NOTE, intern(note.as_bytes()), &[], 0);
    }

    /// Reports an error as a problem.
    pub fn or_report<T>(self, result: Result<T, String>) -> Option<T> {
        result.inspect_err(|reason| self.problem(reason, 0)).ok()
    }
}
