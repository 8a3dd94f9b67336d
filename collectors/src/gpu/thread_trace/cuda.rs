//! Prepares a thread trace on CUDA, so that whatever is missing is found before the program starts.

use std::collections::BTreeMap;
use std::rc::Rc;

use tracebus_agent::gpu::cuda::driver;
use tracebus_agent::gpu::cuda::thread_trace::tools::{compile_patch, find_sanitizer, patch_file};
use tracebus_agent::protocol::channel;
use tracebus_plugin_api::anyhow::Context;
use tracebus_plugin_api::{Collector, Launch, Result, Sink};

use super::warps::Warps;
use super::{Level, Settings};
use crate::gpu::in_kernel::{InKernel, request};
use crate::gpu::{Lack, Vendor, explain};

const NOTE: &str = "instrumentation changed the timing of the kernels: each ran alone, and the chosen ones and others \
    of their modules ran patched code; copies and memsets on the device were not traced";

/// The path of the Sanitizer library, and the patches by the names of their files.
fn prepare() -> Result<(String, BTreeMap<String, Vec<u8>>), Lack> {
    let ((_, mut devices), sanitizer) = (driver::devices()?, find_sanitizer()?);
    devices.dedup_by_key(|device| device.architecture);
    let patches =
        devices.iter().map(|device| Ok((patch_file(device.architecture), compile_patch(device.architecture)?)));
    Ok((sanitizer, patches.collect::<Result<_, _>>()?))
}

pub fn finding() -> Result<String, Lack> {
    prepare().map(|(sanitizer, _)| format!("{sanitizer}, and NVRTC for the patch"))
}

pub(super) fn start(settings: &Settings, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
    let (sanitizer, patches) = prepare().map_err(explain)?;
    let folder =
        tempfile::Builder::new().prefix("tracebus-patch-").tempdir().context("cannot make a folder; set TMPDIR")?;
    patches.iter().try_for_each(|(file, patch)| std::fs::write(folder.path().join(file), patch))?;
    let is_detailed = settings.level == Level::Detailed;
    let more = [
        ("sanitizer", sanitizer.into()),
        ("patches", folder.path().into()),
        ("detailed", is_detailed.to_string().into()),
        ("buffer", settings.buffer.as_u64().to_string().into()),
    ];
    request(launch, (channel::THREAD_TRACE, Vendor::Cuda), (&settings.kernels, &settings.launches), more);
    Ok(InKernel::boxed(Warps::new(is_detailed, Rc::new(folder), sink), Some(NOTE)))
}
