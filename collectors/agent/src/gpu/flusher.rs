//! A thread for a runtime that buffers its results, which would die with the process. It collects them, and
//! turns the runtime's tracing off between windows.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};

use super::{lock, wait_for_work};
use crate::clock::boottime_ns;
use crate::config::Config;
use crate::protocol::gate::following;
use crate::sys;
use crate::transport::Link;

/// Twice as often as promised, since a buffer may be a period old before it is complete.
const PERIOD_MS: i64 = 50;
/// Tracing stays on this long after a window, in case the next follows: switching is slow.
const LINGER_NS: u64 = 20_000_000;

pub trait Runtime: Sync {
    /// Its place in the header's `following`.
    fn place(&self) -> usize;

    fn switch(&self, on: bool);

    /// Collects finished work; with `forced`, the rest too. Returns how much is known to be still running.
    fn flush(&self, forced: bool) -> u64;
}

pub struct Flusher {
    /// With the process that the thread runs in.
    started: OnceLock<(&'static dyn Runtime, &'static Config, i32)>,
    on: Mutex<bool>,
    drain_requested: AtomicBool,
    /// The runtime is torn down or taken over, and must not be called after the next drain.
    retired: AtomicBool,
}

impl Flusher {
    pub const fn new() -> Self {
        Flusher {
            started: OnceLock::new(),
            on: Mutex::new(false),
            drain_requested: AtomicBool::new(false),
            retired: AtomicBool::new(false),
        }
    }

    pub fn start(&'static self, runtime: &'static dyn Runtime, config: &'static Config) -> Result<(), String> {
        _ = self.started.set((runtime, config, sys::pid()));
        self.wake_runtime();
        let thread = std::thread::Builder::new().name(crate::protocol::AGENT_THREAD.into());
        let spawned = sys::with_signals_blocked(|| thread.spawn(|| self.run(runtime, config)));
        spawned.map(drop).map_err(|error| error.to_string()).inspect_err(|_| self.retired.store(true, Relaxed))
    }

    fn running(&self) -> Option<(&'static dyn Runtime, &'static Config)> {
        let &(runtime, config, pid) = self.started.get()?;
        (pid == sys::pid() && !self.retired.load(Relaxed)).then_some((runtime, config))
    }

    /// Turns tracing on if a window is open.
    pub fn wake_runtime(&self) {
        self.follow(true);
    }

    fn follow(&self, wanted: bool) {
        let Some((runtime, config)) = self.running() else { return };
        let mut on = lock(&self.on);
        if *on != wanted && config.gate.is_open() == wanted {
            runtime.switch(wanted);
            *on = wanted;
        }
    }

    fn run(&self, runtime: &dyn Runtime, config: &Config) {
        let (mut seen_edges, mut changed_ns) = (0, 0);
        loop {
            let edges = config.gate.edges();
            if std::mem::replace(&mut seen_edges, edges) != edges {
                changed_ns = boottime_ns();
            }
            if config.gate.is_open() || boottime_ns() - changed_ns > LINGER_NS {
                self.follow(config.gate.is_open());
            }
            if self.drain_requested.load(Acquire) {
                wait_for_work(250, || runtime.flush(false));
                runtime.flush(true);
                let retired = self.retired.load(Relaxed);
                self.drain_requested.store(false, Release);
                if retired {
                    return report(runtime, 0);
                }
            }
            let (on, running) = (*lock(&self.on), runtime.flush(false));
            let settled = !on && (running == 0 || config.gate.is_open());
            report(runtime, if settled { following::ASLEEP } else { following::AWAKE });
            config.gate.wait(edges, PERIOD_MS);
        }
    }

    pub fn drain(&self) {
        self.running().into_iter().for_each(|(_, config)| self.request_drain(config));
    }

    /// Drains for the last time. False if there was nothing left to stop.
    pub fn retire(&self) -> bool {
        let Some((_, config)) = self.running() else { return false };
        self.retired.store(true, Relaxed);
        self.request_drain(config);
        true
    }

    /// The flushing thread does the work: this one may be in a signal handler, holding the runtime's locks.
    fn request_drain(&self, config: &Config) {
        self.drain_requested.store(true, Release);
        let deadline_ns = boottime_ns() + 5_000_000_000;
        while self.drain_requested.load(Acquire) && boottime_ns() < deadline_ns {
            config.gate.wake();
            sys::keeping_errno(|| sys::sleep_us(200));
        }
    }
}

fn report(runtime: &dyn Runtime, state: u64) {
    Link::existing().into_iter().for_each(|link| link.region.header().following[runtime.place()].store(state, Release));
}
