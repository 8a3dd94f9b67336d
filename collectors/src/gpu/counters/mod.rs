//! The `gpu-counters` collector.

mod cuda;
mod over_time;
mod per_kernel;
mod rocm;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{Claim, Collector, CollectorConfig, Launch, Plugin, Result, Sink, register, settings};

use crate::gpu::selection::{Kernels, Launches};
use crate::gpu::{Backend, Vendor};
pub use cuda::finding;

settings! {
    /// A GPU's hardware counters: over time beside the kernels, or for each chosen kernel.
    struct Settings {
        /// Whose GPUs to record.
        backend: Backend = Backend::Auto,
        /// Sample the whole device over time, or count each chosen launch, which then runs alone.
        mode: Mode = Mode::Time,
        /// Names from `tracebus list counters`. Without any, the mode's usual ones are read.
        counters: Vec<String> = Vec::new(),
        /// In mode time: the microseconds between samples, from 100 to 100000.
        interval_us: u64 = 1000,
        /// In mode kernel: a regular expression that is searched for in each kernel's name.
        kernels: Kernels = Kernels::default(),
        /// In mode kernel: which launches of each such kernel, counted from 1, as in "1,5-8,20-"; or "all".
        launches: Launches = Launches::default(),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Time,
    Kernel,
}

register!(Plugin::collector::<Settings>("gpu-counters"));

impl CollectorConfig for Settings {
    fn claims(&self) -> Vec<Claim> {
        self.backend.claims(&[Vendor::CUDA_PROFILER, Vendor::ROCM_COUNTERS])
    }

    fn companions(&self) -> &'static [&'static str] {
        let is_in_program = self.mode == Mode::Kernel || self.backend.vendor().is_ok_and(|it| it == Vendor::Rocm);
        if is_in_program { &["gpu-dispatch"] } else { &[] }
    }

    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        let chooses = self.kernels != Kernels::default() || self.launches != Launches::default();
        ensure!(
            self.mode == Mode::Kernel || !chooses,
            "`kernels` and `launches` have no effect over time; set mode = \"kernel\""
        );
        ensure!((100..=100_000).contains(&self.interval_us), "interval_us is out of range; use 100 to 100000");
        match self.backend.vendor()? {
            Vendor::Cuda => cuda::start(self, launch, sink),
            Vendor::Rocm => rocm::start(self, launch, sink),
        }
    }
}

/// What `tracebus list counters` prints.
pub fn list() -> Result<String> {
    match Backend::Auto.vendor()? {
        Vendor::Cuda => cuda::list(),
        Vendor::Rocm => rocm::list(),
    }
}
