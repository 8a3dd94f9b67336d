//! NVIDIA's driver, and where the toolkit's libraries lie.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::gpu::library::{function_table, open, shown_path_of};
use crate::gpu::probe::Lack;

const LIBRARY: &CStr = c"libcuda.so.1";
const CLOCK_RATE: c_int = 13;
const MULTIPROCESSOR_COUNT: c_int = 16;
const COMPUTE_CAPABILITY: [c_int; 2] = [75, 76];

function_table!(Driver {
    cuInit(u32);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuCtxSynchronize();
});

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub index: u32,
    pub name: String,
    /// The number of SMs, and their highest clock.
    pub units: u64,
    pub clock_hz: u64,
    /// 90 for `sm_90`.
    pub architecture: u64,
}

/// The driver that the process has loaded.
fn loaded() -> Option<Driver> {
    Driver::from_library(open(LIBRARY, libc::RTLD_NOLOAD)?).ok()
}

/// Empty where the driver does not say.
pub fn device(index: u32) -> Device {
    let Some(driver) = loaded() else { return Device { index, ..Device::default() } };
    let attribute = |which| {
        let mut value = 0;
        // SAFETY: a valid pointer.
        unsafe { (driver.cuDeviceGetAttribute)(&mut value, which, index as c_int) };
        value as u64
    };
    let mut name = [0u8; 256];
    // SAFETY: the driver writes at most the length given.
    unsafe { (driver.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, index as c_int) };
    let [major, minor] = COMPUTE_CAPABILITY.map(attribute);
    Device {
        index,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        units: attribute(MULTIPROCESSOR_COUNT),
        clock_hz: 1000 * attribute(CLOCK_RATE),
        architecture: 10 * major + minor,
    }
}

/// Starts the driver, and returns its path and at least one device. This is for the recorder, never a program.
pub fn devices() -> Result<(String, Vec<Device>), Lack> {
    let remedy = "on a machine with an NVIDIA GPU, install its driver; give a container the GPU, as with --gpus";
    let driver = open(LIBRARY, 0).and_then(|_| loaded()).ok_or(("libcuda.so.1 was not found".to_owned(), remedy))?;
    let (path, mut count) = (shown_path_of(driver.cuInit as usize), 0);
    // SAFETY: a valid pointer.
    unsafe {
        (driver.cuInit)(0);
        (driver.cuDeviceGetCount)(&mut count);
    }
    if count <= 0 {
        return Err((format!("{path} finds no device"), "check nvidia-smi and CUDA_VISIBLE_DEVICES"));
    }
    Ok((path, (0..count as u32).map(device).collect()))
}

/// Waits for all work in this thread's context. An error in that work is sticky, so the program still gets it.
pub fn synchronize() {
    // SAFETY: takes no argument.
    loaded().into_iter().for_each(|driver| _ = unsafe { (driver.cuCtxSynchronize)() });
}

/// Loads the first of these libraries that is on the loader's path, in the CUDA toolkit, or in NVIDIA's wheels
/// in a Python environment on `PATH`.
pub fn toolkit_library(names: &[&CStr]) -> Option<*mut c_void> {
    let inside = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
    let toolkits =
        roots.flat_map(|root| ["lib64", "extras/CUPTI/lib64", "compute-sanitizer"].map(|it| Path::new(&root).join(it)));
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let environments = std::env::split_paths(&search_path).filter(|bin| bin.is_absolute());
    let pythons = environments.filter(|bin| bin.join("python3").exists()).flat_map(|bin| inside(bin.join("../lib")));
    let wheels = pythons.flat_map(|python| inside(python.join("site-packages/nvidia"))).map(|wheel| wheel.join("lib"));
    [PathBuf::new()].into_iter().chain(toolkits).chain(wheels).find_map(|folder| {
        let path = |name: &CStr| CString::new(folder.join(name.to_str().ok()?).into_os_string().into_vec()).ok();
        names.iter().find_map(|name| open(&path(name)?, 0))
    })
}
