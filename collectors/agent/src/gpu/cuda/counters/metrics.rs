//! The counters that a device has, and how chosen ones are set up and computed.

use std::ffi::{CString, c_char};

use tracebus_abi::bytes;

use super::api::*;
use crate::gpu::cuda::cupti::Cupti;
use crate::gpu::cuda::parameters::Handle;

/// By their numbers in CUPTI. A device has other counters for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    PerKernel = 0,
    OverTime = 1,
}

/// CUPTI's object lasts as long as the process.
pub struct Metrics {
    pub(super) api: &'static Cupti,
    pub(super) device: usize,
    host: Handle,
}

// SAFETY: CUPTI's objects belong to no thread.
unsafe impl Send for Metrics {}

/// Counters that are read together.
pub struct Plan {
    pub(super) metrics: Metrics,
    pub(super) names: Vec<CString>,
    pub(super) config: Vec<u8>,
    /// How often the work must run for all of them to be read.
    pub passes: usize,
}

unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's is null or a C string.
    String::from_utf8_lossy(unsafe { bytes(pointer) }).into_owned()
}

unsafe fn texts(list: *const *const c_char, count: usize) -> Vec<String> {
    // SAFETY: the caller's list has this many C strings.
    (0..count).map(|at| unsafe { text(*list.add(at)) }).collect()
}

impl Metrics {
    /// The driver must have been started.
    pub fn of(device: u32, scope: Scope) -> Result<Self, String> {
        let (api, device) = (Cupti::shared()?, device as usize);
        // SAFETY: the image has the size that CUPTI asked for, and the chip's name is CUPTI's.
        unsafe {
            api.call(Initialize {})?;
            let chip = api.call(ChipName { device, ..Default::default() })?.chip;
            let start = |availability| {
                api.call(HostInitialize { scope: scope as u32, chip, availability, ..Default::default() })
            };
            let with_availability = || {
                let bytes = api.call(Availability { device, ..Default::default() })?.bytes;
                let image = vec![0; bytes].leak().as_mut_ptr();
                api.call(Availability { device, bytes, image })?;
                start(image)
            };
            // Asking the device takes 140 ms, and fails while its counters are in use. The question is PM sampling's;
            // for kernels, only a chip that is newer than CUPTI needs the answer.
            let host = match scope {
                Scope::OverTime => with_availability(),
                Scope::PerKernel => start(std::ptr::null()).or_else(|_| with_availability()),
            }?
            .host;
            Ok(Metrics { api, device, host })
        }
    }

    /// A counter is one of these with one of its suffixes.
    pub fn base_names(&self) -> Result<Vec<String>, String> {
        let mut names = Vec::new();
        for of_type in METRIC_TYPES {
            // SAFETY: the handle is ours, and CUPTI returns a list of its own.
            unsafe {
                let list = self.api.call(BaseMetrics { host: self.host, of_type, ..Default::default() })?;
                names.extend(texts(list.names, list.count));
            }
        }
        Ok(names)
    }

    fn properties(&self, name: &CString) -> Result<Properties, String> {
        // SAFETY: the handle is ours, and the name a C string.
        unsafe { self.api.call(Properties { host: self.host, name: name.as_ptr(), ..Default::default() }) }
    }

    pub fn description(&self, base: &str) -> Result<String, String> {
        // SAFETY: CUPTI returns a string of its own.
        self.properties(&c_string(base)?).map(|properties| unsafe { text(properties.description) })
    }

    /// Each starts with a dot.
    pub fn suffixes(&self, base: &str) -> Result<Vec<String>, String> {
        let name = c_string(base)?;
        let of_type = self.properties(&name)?.of_type;
        // SAFETY: the handle is ours, and CUPTI returns a list of its own.
        unsafe {
            let list =
                self.api.call(SubMetrics { host: self.host, of_type, name: name.as_ptr(), ..Default::default() })?;
            Ok(texts(list.names, list.count))
        }
    }

    pub fn plan(self, names: &[impl AsRef<str>]) -> Result<Plan, String> {
        let names = names.iter().map(|name| c_string(name.as_ref())).collect::<Result<Vec<_>, _>>()?;
        let (api, host) = (self.api, self.host);
        // SAFETY: the handle is ours, and the image has the size that CUPTI asked for.
        unsafe {
            // Counters that are added one by one get a pass each.
            api.call(AddMetrics { host, names: pointers(&names).as_ptr(), count: names.len() })?;
            let bytes = api.call(ConfigSize { host, bytes: 0 })?.bytes;
            let mut config = vec![0; bytes];
            api.call(ConfigImage { host, bytes, image: config.as_mut_ptr() })?;
            let passes = api.call(Passes { bytes, image: config.as_mut_ptr(), passes: 0 })?.passes;
            Ok(Plan { metrics: self, names, config, passes })
        }
    }
}

impl Plan {
    /// The values in one sample or range of an image that CUPTI has filled for this plan.
    pub(super) fn evaluate(&self, image: &[u8], index: usize) -> Result<Vec<f64>, String> {
        let (names, mut values) = (pointers(&self.names), vec![0.0; self.names.len()]);
        // SAFETY: there is a value for each name.
        unsafe {
            self.metrics.api.call(Evaluate {
                host: self.metrics.host,
                image: image.as_ptr(),
                bytes: image.len(),
                index,
                names: names.as_ptr(),
                count: names.len(),
                values: values.as_mut_ptr(),
            })?;
        }
        Ok(values)
    }
}

pub(super) fn pointers(names: &[CString]) -> Vec<*const c_char> {
    names.iter().map(|name| name.as_ptr()).collect()
}

fn c_string(name: &str) -> Result<CString, String> {
    CString::new(name).map_err(|_| format!("there is no counter {name:?}"))
}
