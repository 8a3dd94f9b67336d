//! Joins one thread's entries to their exits.
//!
//! Calls end innermost first, so their slices always nest. A call is known by the place of its return address. If
//! a thread leaves calls in a way that the agent does not see, such as a switch of stacks, they end as unfinished
//! once an outer call returns or their place is used again.

use tracebus_agent::protocol::functions::op;
use tracebus_plugin_api::{Event, KindId, NameId, Sink, TrackId};

/// As many as fit on a stack of 16 MiB.
pub const MAX_OPEN: usize = 1 << 20;
/// A chain of tail calls nests as the source does, up to this length. Then each replaces the last, as in a loop.
const MAX_TAIL_CALLS: usize = 16;

#[derive(Clone, Copy)]
pub struct Filter {
    pub kind: KindId,
    pub max_depth: usize,
    pub min_duration_ns: i64,
}

struct Call {
    /// Odd for a function that reports its own calls.
    place: u64,
    start_ns: i64,
    id: u32,
    /// `None` if the function is not wanted.
    name: Option<NameId>,
}

pub struct Calls {
    thread: TrackId,
    filter: Filter,
    open: Vec<Call>,
    /// The last reading of the clock, and the time that was made of it.
    read_ns: i64,
    latest_ns: i64,
    /// Calls that began while too many were open.
    pub lost: u64,
}

impl Calls {
    pub fn new(thread: TrackId, filter: Filter) -> Self {
        Calls { thread, filter, open: Vec::new(), read_ns: 0, latest_ns: 0, lost: 0 }
    }

    /// The clock can move in steps longer than a call, and a viewer cannot tell how slices with equal times nest.
    /// It goes back only for the calls of a signal handler.
    #[inline(always)]
    pub fn advance(&mut self, time_ns: i64) {
        self.latest_ns = if time_ns < self.read_ns { time_ns } else { time_ns.max(self.latest_ns.saturating_add(1)) };
        self.read_ns = time_ns;
    }

    /// Ends every call, at this time or else with the last record.
    pub fn cut(&mut self, time_ns: Option<i64>, sink: &mut Sink) {
        self.latest_ns = self.latest_ns.max(time_ns.unwrap_or(i64::MIN));
        self.close_from(0, true, sink);
    }

    #[inline(always)]
    pub fn enter(&mut self, op: u8, place: u64, id: u32, name: Option<NameId>, sink: &mut Sink) {
        if self.open.last().is_some_and(|inner| inner.place <= place) && op != op::REPORTED_ENTER {
            self.enter_above(op, place, sink);
        }
        if self.open.len() < MAX_OPEN {
            self.open.push(Call { place, start_ns: self.latest_ns, id, name });
        } else {
            self.lost += 1;
        }
    }

    /// The new call is not below the innermost: it is a tail call, or on another stack, or calls have been left.
    fn enter_above(&mut self, op: u8, place: u64, sink: &mut Sink) {
        let Some(chain) = self.chain(|call| call.place == place) else { return };
        if op == op::TAIL {
            self.close_from(chain.end, true, sink);
            self.close_from(chain.start + MAX_TAIL_CALLS - 1, false, sink);
        } else {
            self.close_from(chain.start, true, sink);
        }
    }

    /// The innermost call of a kind, with those that reached it by tail calls.
    #[inline(always)]
    fn chain(&self, wanted: impl Fn(&Call) -> bool) -> Option<std::ops::Range<usize>> {
        let last = self.open.iter().rposition(wanted)?;
        let others = self.open[..last].iter().rev().take_while(|call| call.place == self.open[last].place).count();
        Some(last - others..last + 1)
    }

    #[inline(always)]
    pub fn exit(&mut self, place: u64, sink: &mut Sink) {
        // Or it is the exit of a call that was lost, and the search would be long.
        let may_be_open = self.open.len() < MAX_OPEN || self.open[MAX_OPEN - 1].place <= place;
        if let Some(chain) = may_be_open.then(|| self.chain(|call| call.place == place)).flatten() {
            self.close_from(chain.end, true, sink);
            self.close_from(chain.start, false, sink);
        }
    }

    pub fn reported_exit(&mut self, id: u32, sink: &mut Sink) {
        if let Some(at) = self.open.iter().rposition(|call| call.id == id) {
            self.close_from(at + 1, true, sink);
            self.close_from(at, false, sink);
        }
    }

    pub fn unwound(&mut self, sink: &mut Sink) {
        if let Some(chain) = self.chain(|call| call.place % 2 == 0) {
            self.close_from(chain.start, false, sink);
        }
    }

    /// A `longjmp` to the stack pointer `target`, which is `up` bytes above the current one; 0 if it is not.
    pub fn jump(&mut self, target: u64, up: u32, sink: &mut Sink) {
        let first = match up {
            0 => self.open.iter().position(|call| call.place < target),
            _ => {
                let left = |call: &Call| (target.saturating_sub(up.into())..target).contains(&call.place);
                Some(self.open.iter().rposition(|call| !left(call)).map_or(0, |at| at + 1))
            }
        };
        self.close_from(first.unwrap_or(usize::MAX), false, sink);
    }

    #[inline(always)]
    fn close_from(&mut self, depth: usize, unfinished: bool, sink: &mut Sink) {
        while self.open.len() > depth
            && let Some(call) = self.open.pop()
        {
            let wanted = self.open.len() < self.filter.max_depth
                && self.latest_ns.saturating_sub(call.start_ns).max(0) >= self.filter.min_duration_ns;
            if let Some(name) = call.name.filter(|_| wanted) {
                let event = Event::span(self.thread, name, call.start_ns, self.latest_ns).unfinished(unfinished);
                sink.emit(self.filter.kind, event, &[]);
            }
        }
    }
}
