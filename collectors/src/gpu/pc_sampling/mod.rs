//! The `pc-sampling` collector.

mod cuda;
mod rocm;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{Claim, Collector, CollectorConfig, Launch, Plugin, Result, Sink, register, settings};

use crate::gpu::selection::{Kernels, Launches};
use crate::gpu::{Backend, Vendor};
pub use cuda::finding;

settings! {
    /// Samples of where a GPU's waves are and why they wait, with source lines where the code has them.
    struct Settings {
        /// Whose GPUs to record.
        backend: Backend = Backend::Auto,
        /// Sample all kernels as they run, or each chosen launch, which then runs alone.
        mode: Mode = Mode::Continuous,
        /// The cycles between samples, a power of two. Without it, one is chosen that can be kept up with.
        period: Option<u64> = None,
        /// A regular expression that is searched for in each kernel's name.
        kernels: Kernels = Kernels::default(),
        /// In mode kernel: which launches of each such kernel, counted from 1, as in "1,5-8,20-"; or "all".
        launches: Launches = Launches::default(),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Continuous,
    Kernel,
}

register!(Plugin::collector::<Settings>("pc-sampling"));

impl CollectorConfig for Settings {
    fn claims(&self) -> Vec<Claim> {
        self.backend.claims(&[Vendor::CUDA_PROFILER, Vendor::ROCM_COUNTERS])
    }

    fn companions(&self) -> &'static [&'static str] {
        &["gpu-dispatch"]
    }

    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        let chooses = self.launches != Launches::default();
        ensure!(
            self.mode == Mode::Kernel || !chooses,
            "`launches` has no effect on continuous sampling; set mode = \"kernel\""
        );
        let is_possible = |period: u64| period.is_power_of_two() && (1 << 5..=1 << 31).contains(&period);
        ensure!(
            self.period.is_none_or(is_possible),
            "the period is out of range; use a power of two from 32 to 2147483648"
        );
        match self.backend.vendor()? {
            Vendor::Cuda => cuda::start(self, launch, sink),
            Vendor::Rocm => rocm::start(self, launch, sink),
        }
    }
}
