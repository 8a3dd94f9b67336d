//! `tracebus doctor`: what this machine can record, and the remedy for the rest.

use std::fmt::Write;

use anyhow::Result;
use nix::unistd::{AccessFlags, access};
use tracebus_agent::gpu::{cuda, probe};
use tracebus_collectors::{cpu_sampling, gpu};

use crate::{recorder, text};

/// What would be used, or what is missing and what to do about it.
type Finding = Result<String, (String, &'static str)>;

pub fn run() -> Result<u8> {
    let agent = recorder::check_machine().map_err(|error| (format!("{error:#}"), "nothing can be recorded until then"));
    let status = u8::from(agent.is_err());
    let markers = agent.clone().map(|_| "NVTX and ROCTx, with or without a GPU".to_owned());
    let sampling = cpu_sampling::check_machine().map(str::to_owned);
    let sampling = sampling.map_err(|error| (format!("{error:#}"), "until then, the profile `default` goes without"));
    let findings = [
        ("threads, locks", agent),
        ("markers", markers),
        ("CPU samples", sampling),
        ("CUDA", cuda()),
        ("ROCm", rocm()),
        ("OpenCL", opencl()),
    ];
    let mut out = String::new();
    for (subject, finding) in findings.into_iter().chain(gpu::findings()) {
        match finding {
            Ok(how) => writeln!(out, "yes  {subject:<15}{}", text::printable(&how))?,
            Err((why, remedy)) => {
                writeln!(out, "no   {subject:<15}{}\n     {:<15}{remedy}", text::printable(&why), "remedy:")?
            }
        }
    }
    text::print(&out).map(|()| status)
}

fn cuda() -> Finding {
    let (driver, devices) = cuda::driver::devices().map(|(driver, devices)| (driver, devices.len()))?;
    let remedy = "none for programs that bring CUPTI, as PyTorch does; for others, install the CUDA toolkit";
    let cupti = probe::find_cupti().map_err(|why| (why, remedy))?;
    Ok(format!("{driver}, devices: {devices}; the program's own CUPTI, or else {cupti}"))
}

fn rocm() -> Finding {
    let sdk = probe::rocm_library()
        .map(|it| it.about)
        .map_err(|why| (why, "on a machine with an AMD GPU, install ROCm 7, or set ROCM_PATH"))?;
    let remedy = "load the amdgpu driver and join the group render; give a container /dev/kfd and /dev/dri";
    access("/dev/kfd", AccessFlags::R_OK | AccessFlags::W_OK)
        .map_err(|error| (format!("{sdk} cannot use /dev/kfd: {}", error.desc()), remedy))?;
    Ok(sdk)
}

fn opencl() -> Finding {
    let remedy = "install ocl-icd 2.3 or later, or the Khronos loader, ahead of any other on the library path";
    let (loader, platforms) = probe::opencl_loader().ok_or(("libOpenCL.so.1 was not found".to_owned(), remedy))?;
    // A loader that takes layers has the name of their variable in it.
    if !String::from_utf8_lossy(&std::fs::read(&loader).unwrap_or_default()).contains("OPENCL_LAYERS") {
        return Err((format!("{loader} takes no layers"), remedy));
    }
    if platforms == 0 {
        return Err((format!("{loader} finds no platform"), "install your vendor's OpenCL driver, or PoCL"));
    }
    Ok(format!("{loader}, platforms: {platforms}"))
}
