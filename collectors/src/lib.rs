//! The built-in collectors, a module each, and the file sources in `sources`. What runs inside the program is in
//! `agent/`.

mod amd;
mod armnn;
mod counters;
pub mod cpu_sampling;
pub mod functions;
pub mod gpu;
mod locks;
mod markers;
#[allow(unsafe_code)]
mod perf;
#[allow(unsafe_code)]
mod perf_ring;
pub mod procfs;
mod sources;
mod stacks;
mod threads;

pub use sources::sqlite::Database;
use tracebus_agent::demangle;
