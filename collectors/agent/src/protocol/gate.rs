//! The gate: one small file that the recorder and every process map, and that says whether a window is open.
//!
//! A window lasts while anyone holds the gate. Whoever opens or shuts it logs the time, so the recorder
//! learns each edge exactly, however late it looks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::clock::Clock;
use crate::sys;

/// Edges that the log holds.
pub const EDGES: u32 = 2048;

#[repr(C)]
pub struct Gate {
    /// The edges so far in the high half, odd while a window is open, and the holders in the low half.
    state: AtomicU64,
    /// The ticks of each edge; 0 until it is logged, and again once it is read.
    log: [AtomicU64; EDGES as usize],
}

/// A claim on one window. It lapses when that window is shut for everyone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hold(pub u32);

const EDGE: u64 = 1 << 32;

impl Gate {
    /// Maps the file for the rest of the process's life. All zeros is a gate that has never been open.
    pub fn map(path: &std::ffi::CStr) -> Option<&'static Gate> {
        // SAFETY: the mapping has this size and is never removed, and any bits are valid atomics.
        sys::map_file(path, size_of::<Gate>()).map(|base| unsafe { &*base.cast() })
    }

    #[inline(always)]
    pub fn edges(&self) -> u32 {
        (self.state.load(Acquire) >> 32) as u32
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.state.load(Relaxed) & EDGE != 0
    }

    pub fn hold(&self, clock: Clock) -> Hold {
        Hold(self.change(clock, |state| Some((state | EDGE).wrapping_add(1))))
    }

    pub fn release(&self, hold: Hold, clock: Clock) {
        let less = |state: u64| state.wrapping_sub(1).wrapping_add(if state as u32 == 1 { EDGE } else { 0 });
        self.change(clock, |state| ((state >> 32) as u32 == hold.0 && state & EDGE != 0).then(|| less(state)));
    }

    /// Ends the window, whoever holds it.
    pub fn shut(&self, clock: Clock) {
        self.change(clock, |state| (state & EDGE != 0).then(|| (state & !(EDGE - 1)).wrapping_add(EDGE)));
    }

    /// Returns the number of edges after the change.
    fn change(&self, clock: Clock, next: impl Fn(u64) -> Option<u64>) -> u32 {
        let ticks = clock.ticks();
        let (Ok(before) | Err(before)) = self.state.fetch_update(AcqRel, Acquire, &next);
        let [before, after] = [before, next(before).unwrap_or(before)].map(|state| (state >> 32) as u32);
        if after != before {
            self.log[(before % EDGES) as usize].store(ticks, Release);
            self.wake();
        }
        after
    }

    /// The ticks of an edge, counted from 0; `None` if its maker has not logged it yet.
    pub fn take_edge(&self, edge: u32) -> Option<u64> {
        Some(self.log[(edge % EDGES) as usize].swap(0, Acquire)).filter(|&ticks| ticks != 0)
    }

    /// Sleeps until the count of edges is no longer `edges`, it is woken, or the time, under a second, is up.
    pub fn wait(&self, edges: u32, timeout_ms: i64) {
        sys::futex_wait(self.edge_count(), edges, timeout_ms);
    }

    pub(crate) fn wake(&self) {
        sys::keeping_errno(|| sys::futex_wake(self.edge_count()));
    }

    fn edge_count(&self) -> *const u32 {
        self.state.as_ptr().cast::<u32>().wrapping_add(cfg!(target_endian = "little").into())
    }
}

/// Records of the `control` channel, which the recorder itself reads. Each has the body `[ticks, subject]`.
pub mod control {
    /// The subject is a tid, or 0 for the whole process.
    pub const PAUSE: u8 = 0;
    pub const RESUME: u8 = 1;
    /// A range whose length is watched. The subject tells it from the others of its process.
    pub const RANGE_BEGAN: u8 = 2;
    pub const RANGE_ENDED: u8 = 3;
}

/// What a process says of its GPU runtimes, which take a moment to follow the gate.
pub mod following {
    /// A runtime is tracing, or has results still to collect.
    pub const AWAKE: u64 = 1;
    pub const ASLEEP: u64 = 2;
}
