//! Whether a thread's events are wanted now, and the program's own ways to change that.
//!
//! The recorder drops whatever lies outside the windows, so a hook asks here only to save the cost, or
//! because its work runs later than the call that it belongs to.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crate::config::{self, Config, Trigger};
use crate::gpu;
use crate::protocol::gate::{Hold, control};
use crate::protocol::{Head, channel};
use crate::transport::{Link, Thread};

/// The tids of paused threads; 0 is a free place.
static PAUSED_THREADS: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];
/// No place at or past this one has been used.
static PAUSE_PLACES: AtomicUsize = AtomicUsize::new(0);
static PROCESS_PAUSED: AtomicBool = AtomicBool::new(false);
static EVER_PAUSED: AtomicBool = AtomicBool::new(false);
/// The window that a start call holds; 0 if none.
static API_HOLD: AtomicU32 = AtomicU32::new(0);
static RANGES_SEEN: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn is_open(config: &Config) -> bool {
    config.gate.is_open() && !(EVER_PAUSED.load(Relaxed) && is_paused())
}

#[cold]
fn is_paused() -> bool {
    let (places, tid) = (&PAUSED_THREADS[..PAUSE_PLACES.load(Relaxed)], Thread::current().tid());
    PROCESS_PAUSED.load(Relaxed) || places.iter().any(|place| place.load(Relaxed) == tid)
}

fn tell(config: &Config, op: u8, subject: u64) {
    Thread::current().write(Head { channel: channel::CONTROL, op, small: 0 }, &[config.clock.ticks(), subject], 0);
}

/// Unlike a window that is opened from outside, this one must have the very next launch.
fn open(config: &Config) -> Hold {
    let hold = config.gate.hold(config.clock);
    if let Some(link) = Thread::current().connect() {
        let more = |holds: u64| Some(if (holds >> 32) as u32 == hold.0 { holds } else { u64::from(hold.0) << 32 } + 1);
        _ = link.region.header().holds.fetch_update(Relaxed, Relaxed, more);
    }
    gpu::follow_gate();
    hold
}

/// A forked child may leave a range of its parent's, whose hold is not its own.
fn release(config: &Config, hold: Hold) {
    let fewer = |holds: u64| ((holds >> 32) as u32 == hold.0 && holds as u32 > 0).then(|| holds - 1);
    if Link::existing().is_some_and(|link| link.region.header().holds.fetch_update(Relaxed, Relaxed, fewer).is_ok()) {
        config.gate.release(hold, config.clock);
    }
}

/// `cudaProfilerStart` and `cudaProfilerStop`. They count only if the profile waits for them.
pub fn set_by_api(on: bool) {
    let Some(config) = config::get().filter(|config| config.trigger == Trigger::Api) else { return };
    let before = API_HOLD.swap(if on { open(config).0 } else { 0 }, Relaxed);
    release(config, Hold(before));
}

/// `roctxProfilerPause` and `roctxProfilerResume`, for one thread or, with 0, for the process. False if too
/// many threads are paused already.
pub fn set_paused(tid: u32, paused: bool) -> bool {
    let Some(config) = config::get() else { return true };
    EVER_PAUSED.store(true, Relaxed);
    let replace =
        |old, new| PAUSED_THREADS.iter().position(|it| it.compare_exchange(old, new, Relaxed, Relaxed).is_ok());
    if tid == 0 {
        PROCESS_PAUSED.store(paused, Relaxed);
        set_by_api(!paused);
    } else if !paused {
        replace(tid, 0);
    } else if let Some(place) = replace(tid, tid).or_else(|| replace(0, tid)) {
        PAUSE_PLACES.fetch_max(place + 1, Relaxed);
    } else {
        return false;
    }
    tell(config, if paused { control::PAUSE } else { control::RESUME }, tid.into());
    true
}

/// In a forked child, which holds nothing, and is paused if its parent was.
pub fn after_fork() {
    API_HOLD.store(0, Relaxed);
    if let Some(config) = config::get().filter(|_| PROCESS_PAUSED.load(Relaxed)) {
        tell(config, control::PAUSE, 0);
    }
}

/// The range that the profile names has begun. Returns what [`range_ended`] needs; 0 if it was skipped.
#[cold]
pub fn range_began(config: &Config) -> u32 {
    let number = RANGES_SEEN.fetch_add(1, Relaxed);
    match config.trigger {
        Trigger::Range { skip, count } if number >= skip && (count == 0 || number - skip < count) => open(config).0,
        Trigger::SlowRange => {
            let subject = (number as u32).wrapping_mul(2) | 1;
            tell(config, control::RANGE_BEGAN, subject.into());
            subject
        }
        _ => 0,
    }
}

#[cold]
pub fn range_ended(config: &Config, token: u32) {
    match config.trigger {
        Trigger::SlowRange => tell(config, control::RANGE_ENDED, token.into()),
        _ => release(config, Hold(token)),
    }
}
