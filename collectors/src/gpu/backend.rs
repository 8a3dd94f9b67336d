//! Whose GPUs a collector records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_agent::gpu::cuda::driver;
use tracebus_agent::gpu::probe::Lack;
use tracebus_plugin_api::anyhow::{Error, anyhow};
use tracebus_plugin_api::{Claim, Result};

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Auto,
    Cuda,
    Rocm,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Cuda,
    Rocm,
}

impl Backend {
    /// A named back end is taken at its word. `auto` prefers CUDA on a machine with both.
    pub fn vendor(self) -> Result<Vendor> {
        match self {
            Backend::Cuda => Ok(Vendor::Cuda),
            Backend::Rocm => Ok(Vendor::Rocm),
            Backend::Auto => match driver::devices() {
                Ok(_) => Ok(Vendor::Cuda),
                Err(_) if std::path::Path::new("/dev/kfd").exists() || super::rocm::devices().is_ok() => {
                    Ok(Vendor::Rocm)
                }
                Err((why, remedy)) => Err(anyhow!("there is no GPU: {why}, and there is no /dev/kfd; {remedy}")),
            },
        }
    }

    /// The rows of a collector's table that apply: each has a vendor, and a resource that is needed alone there.
    /// Without a GPU there are none, and starting the collector says why.
    pub fn claims(self, table: &[(Vendor, &'static str)]) -> Vec<Claim> {
        let vendor = self.vendor().ok();
        let rows = table.iter().filter(|row| Some(row.0) == vendor);
        rows.map(|&(vendor, resource)| Claim { platform: vendor.title(), resource }).collect()
    }
}

impl Vendor {
    /// PM sampling, the range profiler, PC sampling and the Sanitizer API each fail beside any other, mostly silently.
    pub const CUDA_PROFILER: (Vendor, &str) = (Vendor::Cuda, "the device's profiler");
    /// rocprofiler-sdk cannot count and sample PCs at once.
    pub const ROCM_COUNTERS: (Vendor, &str) = (Vendor::Rocm, "the device's counters");

    pub fn title(self) -> &'static str {
        match self {
            Vendor::Cuda => "CUDA",
            Vendor::Rocm => "ROCm",
        }
    }

    /// As the setting and the agent spell it.
    pub fn key(self) -> String {
        self.title().to_lowercase()
    }

    pub fn unsupported(self) -> Error {
        anyhow!("it has no {} back end; turn it off", self.title())
    }
}

pub fn explain((why, remedy): Lack) -> Error {
    anyhow!("{why}; {remedy}")
}
