//! Opens and shuts windows by the clock. It has a thread of its own, since the recorder can be busy for longer than
//! a window lasts, as when it reads a library's symbols.

use std::sync::Arc;
use std::thread;

use anyhow::Result;
use tracebus_agent::clock::Clock;
use tracebus_agent::protocol::gate::Gate;

use super::clock::now_ns;
use crate::profile::Capture;

const LONGEST_WAIT_MS: i64 = 500;

/// The thread ends after this is dropped.
pub struct Schedule {
    _running: Arc<()>,
}

struct Timer {
    gate: &'static Gate,
    clock: Clock,
    capture: Capture,
    edges: u32,
    opened: u64,
    open_at_ns: Option<i64>,
    shut_at_ns: Option<i64>,
}

impl Schedule {
    /// A window with no delay is open when this returns.
    pub fn start(capture: &Capture, gate: &'static Gate, clock: Clock) -> Result<Self> {
        let mut timer =
            Timer { gate, clock, capture: capture.clone(), edges: 0, opened: 0, open_at_ns: None, shut_at_ns: None };
        timer.plan_next(now_ns());
        timer.act();
        let running = Arc::new(());
        let owner = Arc::downgrade(&running);
        if capture.delay.is_some() || capture.duration.is_some() {
            thread::Builder::new().name("schedule".into()).spawn(move || {
                while owner.strong_count() > 0 {
                    let patience_ms = timer.act();
                    gate.wait(timer.edges, patience_ms);
                }
            })?;
        }
        Ok(Schedule { _running: running })
    }
}

impl Timer {
    fn plan_next(&mut self, now_ns: i64) {
        let Capture { repeat, delay, .. } = self.capture;
        if self.capture.is_timed() && (repeat == 0 || self.opened < repeat) {
            self.open_at_ns.get_or_insert(now_ns + delay.map_or(0, |delay| delay.ns));
        }
    }

    /// Follows the gate, whoever moved it, and does what is due. Returns the milliseconds until more is.
    fn act(&mut self) -> i64 {
        let (edges, now_ns) = (self.gate.edges(), now_ns());
        if std::mem::replace(&mut self.edges, edges) != edges {
            let is_open = edges % 2 == 1;
            self.shut_at_ns = self.capture.duration.filter(|_| is_open).map(|duration| now_ns + duration.ns);
            if !is_open {
                self.plan_next(now_ns);
            }
        }
        if self.shut_at_ns.take_if(|due_ns| *due_ns <= now_ns).is_some() {
            self.gate.shut(self.clock);
        }
        if self.open_at_ns.take_if(|due_ns| *due_ns <= now_ns).is_some() {
            self.gate.hold(self.clock);
            self.opened += 1;
        }
        let due_ns = self.open_at_ns.into_iter().chain(self.shut_at_ns).min();
        due_ns.map_or(LONGEST_WAIT_MS, |due_ns| ((due_ns - now_ns - 1) / 1_000_000 + 1).min(LONGEST_WAIT_MS))
    }
}
