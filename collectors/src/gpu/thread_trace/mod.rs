//! The `thread-trace` collector.

mod cuda;
mod rocm;
mod warps;

use std::num::NonZeroU32;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{Claim, Collector, CollectorConfig, Launch, Plugin, Result, Sink, register, settings};

use crate::gpu::selection::{Kernels, Launches};
use crate::gpu::{Backend, Vendor};
pub use cuda::finding;

settings! {
    /// The life of each wave of the chosen kernels, on a track for each SM or CU.
    struct Settings {
        /// Whose GPUs to record.
        backend: Backend = Backend::Auto,
        /// Only when each wave starts and ends, or its instructions too.
        level: Level = Level::Occupancy,
        /// A regular expression that is searched for in each kernel's name.
        kernels: Kernels = Kernels::default(),
        /// Which launches of each such kernel, counted from 1, as in "1,5-8,20-"; or "all".
        launches: Launches = Launches::default(),
        /// The device memory for the trace of one launch, such as "5120 MB".
        #[schemars(with = "String")]
        buffer: ByteSize = ByteSize::mib(256),
        /// On ROCm: a bit for each shader engine to trace. Without it, all for occupancy and the first for detail.
        engines: Option<NonZeroU32> = None,
        /// On ROCm: the CU of each engine whose instructions are traced, from 0 to 15.
        unit: u8 = 1,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Level {
    Occupancy,
    Detailed,
}

register!(Plugin::collector::<Settings>("thread-trace"));

impl CollectorConfig for Settings {
    fn claims(&self) -> Vec<Claim> {
        self.backend.claims(&[Vendor::CUDA_PROFILER])
    }

    fn companions(&self) -> &'static [&'static str] {
        &["gpu-dispatch"]
    }

    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        let sizes = ByteSize::kib(4)..=ByteSize::gib(128);
        ensure!(sizes.contains(&self.buffer), "the buffer is out of range; use 4 KiB to 128 GiB, as in \"512 MB\"");
        match self.backend.vendor()? {
            Vendor::Cuda => cuda::start(self, launch, sink),
            Vendor::Rocm => rocm::start(self, launch, sink),
        }
    }
}
