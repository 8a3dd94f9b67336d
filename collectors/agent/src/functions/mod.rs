//! Function tracing: applies the recorder's plans, and records the calls.
//! [`protocol::functions`](crate::protocol::functions) has the layout of a patch.
//!
//! Nothing here needs a thread's own bookkeeping to return correctly: a return address is only ever replaced by
//! that of a stub which holds it for good. So any way of leaving a function, or of switching stacks, is safe.

mod files;
mod hooks;
pub mod jumps;
mod memory;
mod patch;
pub mod reported;
mod stubs;
mod writer;

use std::cell::Cell;

pub(crate) use files::{after_fork, start};
pub(crate) use stubs::original;
pub(crate) use writer::flush_at_end;

use crate::protocol::functions::MAX_AGENT_DEPTH;

pub struct ThreadState {
    /// Under a depth limit, the place of each open call's return address, outermost first.
    depth: Cell<usize>,
    open: [Cell<usize>; MAX_AGENT_DEPTH],
    /// Records of a signal handler that interrupted a write; null if there are none.
    deferred: Cell<*mut writer::Deferred>,
}
