//! The built-in collectors, a module each, and the file sources in `sources`. What runs inside the program is in
//! `agent/`.

mod amd;
mod counters;
pub mod cpu_sampling;
mod demangle;
mod gpu_dispatch;
mod locks;
mod markers;
#[allow(unsafe_code)]
pub mod perf;
#[allow(unsafe_code)]
mod perf_ring;
mod sources;
mod stacks;
mod threads;
