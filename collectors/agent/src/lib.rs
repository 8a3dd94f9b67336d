//! The code that runs inside a recorded program.
//!
//! Hooks may run before any constructor, inside the program's allocator, or while a thread is being torn
//! down. So they allocate nothing, take no pthread lock, keep `errno`, install no signal handler, print
//! nothing and keep no descriptor. The GPU layers run inside a runtime that allocates anyway, and may too.
//!
//! This crate exports no symbol itself. The `tracebus` build script expands [`export_agent!`], and for one
//! variant [`export_locks!`], in a generated library; the recorder links the crate for [`protocol`] alone.

// The whole crate is shared memory, foreign interfaces and system calls.
#![allow(unsafe_code)]
// Each hook has the contract of the C function whose name it bears.
#![allow(clippy::missing_safety_doc)]

pub mod clock;
mod config;
pub mod demangle;
mod exports;
#[cfg_attr(not(target_arch = "x86_64"), path = "functions/unsupported.rs")]
pub mod functions;
pub mod gpu;
pub mod hooks;
pub mod markers;
pub mod plugins;
pub mod protocol;
mod stack;
mod sys;
mod transport;
mod window;
