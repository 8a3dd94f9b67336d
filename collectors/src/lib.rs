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

pub use sources::sqlite::open_read_only as open_sqlite;
use tracebus_agent::demangle;
