//! The libc functions that the agent stands in front of.
//!
//! A thread may be cancelled inside a real function, which unwinds through the hook. So no hook holds a
//! value with a destructor, or leaves a flag set, across the real call.

pub mod armnn;
pub(crate) mod libraries;
pub mod locks;
pub mod mlock;
pub mod process;
pub mod threads;
