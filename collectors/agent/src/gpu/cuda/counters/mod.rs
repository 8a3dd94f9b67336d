//! NVIDIA's hardware counters. The recorder samples them over time, and the agent reads them around a launch.

mod api;
mod metrics;
pub(super) mod per_kernel;
mod sampler;

pub use metrics::{Metrics, Scope};
pub use sampler::{Reading, Sampler};
