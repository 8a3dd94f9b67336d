//! Function tracing on a processor other than x86-64, where the recorder refuses it: nothing is ever patched.

use crate::transport::Thread;

pub struct ThreadState;

pub(crate) fn start() {}

pub(crate) fn after_fork() {}

pub(crate) fn flush_at_end(_: &Thread) {}

pub(crate) fn original(word: u64) -> u64 {
    word
}
