//! What the ROCm back ends check before the program starts.

use tracebus_agent::gpu::probe::rocm_library;
use tracebus_agent::gpu::rocm::{Gpu, Library};

use super::Lack;

/// The SDK that this machine has, and its GPUs.
pub fn devices() -> Result<(Library, Vec<Gpu>), Lack> {
    let library = rocm_library().map_err(|why| (why, "install ROCm 7, or set ROCM_PATH"))?;
    let remedy = "load the amdgpu driver and join the group render; give a container /dev/kfd and /dev/dri";
    match library.api.gpus().map_err(|why| (why, remedy))? {
        gpus if gpus.is_empty() => Err((format!("{} finds no GPU", library.about), remedy)),
        gpus => Ok((library, gpus)),
    }
}

/// For counters, PC sampling and thread trace.
pub fn findings() -> [Result<String, Lack>; 3] {
    let library = devices().map(|(library, _)| library);
    let about = library.as_ref().map(|library| format!("with {}", library.about)).map_err(Clone::clone);
    let tracing =
        library.and_then(|it| it.check_thread_trace().map_err(|why| (why, "convert reads rocprofv3's traces")));
    [about.clone(), about.clone(), tracing.and(about)]
}
