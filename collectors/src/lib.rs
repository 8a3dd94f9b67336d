//! The built-in collectors, a module each, and the file sources in `sources`. What runs inside the program is in
//! `agent/`.

mod amd;
mod counters;
mod demangle;
mod gpu_dispatch;
mod locks;
mod markers;
#[allow(unsafe_code)]
pub mod perf;
mod sources;
mod threads;
