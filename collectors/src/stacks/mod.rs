//! Turns a copy of a thread's stack into frames with names.
//!
//! [`unwind`] follows the unwind tables of the files in an [`AddressSpace`], and gives [`Place`]s, which stay valid
//! after their process has ended. [`Symbols`] names those.

mod binary;
mod detours;
mod perf_map;
mod space;
mod symbols;
mod unwind;

pub use detours::{Detours, Step, Trampolines};
pub use space::{AddressSpace, Place};
pub use symbols::Symbols;
pub use unwind::{Ending, Unwinder};
