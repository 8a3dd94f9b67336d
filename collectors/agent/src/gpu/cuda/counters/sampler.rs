//! PM sampling: the counters of a whole device at a fixed interval, whichever process uses it.

use std::time::{Duration, Instant};

use super::api::*;
use super::metrics::{Plan, pointers};
use crate::gpu::cuda::driver::{self, Device};
use crate::gpu::cuda::parameters::Handle;

/// CUPTI loses the samples that do not fit the image. So each is sized for the time since the last one and this
/// much more, up to a limit: a sample takes some 25 KB.
const SPARE: Duration = Duration::from_millis(100);
const MAX_SAMPLES: u128 = 20_000;
/// Why decoding stopped, if samples are left.
const IMAGE_FULL: u32 = 1;
/// The hardware's buffer holds about this long, within the bounds.
const BUFFERED_NS: u64 = 2_000_000_000;
const BYTES_PER_SAMPLE: u64 = 16 << 10;
const BUFFER_BYTES: [u64; 2] = [32 << 20, 512 << 20];

pub struct Sampler {
    plan: Plan,
    sampler: Handle,
    image: Vec<u8>,
    interval_ns: u64,
    last_read: Instant,
}

// SAFETY: CUPTI's objects belong to no thread.
unsafe impl Send for Sampler {}

/// In trace time.
pub struct Reading {
    pub start_ns: i64,
    pub end_ns: i64,
    pub values: Vec<f64>,
}

impl Sampler {
    /// The plan must have one pass.
    pub fn start(plan: Plan, interval_ns: u64) -> Result<Self, String> {
        let (api, device) = (plan.metrics.api, plan.metrics.device);
        let buffer_bytes = (BUFFERED_NS / interval_ns * BYTES_PER_SAMPLE).clamp(BUFFER_BYTES[0], BUFFER_BYTES[1]);
        let (trigger, interval) = trigger(&driver::device(device as u32), interval_ns);
        // SAFETY: the handle is CUPTI's, and the plan outlives it.
        unsafe {
            let sampler = api.call(SamplerEnable { device, ..Default::default() })?.sampler;
            let this = Sampler { plan, sampler, image: Vec::new(), interval_ns, last_read: Instant::now() };
            api.call(SamplerConfigure {
                sampler,
                bytes: this.plan.config.len(),
                config: this.plan.config.as_ptr(),
                buffer_bytes: buffer_bytes.next_power_of_two() as usize,
                interval,
                trigger,
                keep_latest: 0,
            })?;
            api.call(SamplerStart { sampler })?;
            Ok(this)
        }
    }

    /// The samples since the last call.
    pub fn read(&mut self) -> Result<Vec<Reading>, String> {
        let (api, sampler, names) = (self.plan.metrics.api, self.sampler, pointers(&self.plan.names));
        let waiting = std::mem::replace(&mut self.last_read, Instant::now()).elapsed() + SPARE;
        let (samples, mut readings) =
            ((waiting.as_nanos() / u128::from(self.interval_ns) + 2).min(MAX_SAMPLES) as u32, Vec::new());
        // SAFETY: the handle is ours, and the image has the size that CUPTI asked for.
        unsafe {
            let bytes = api
                .call(SamplerImageSize { sampler, names: names.as_ptr(), count: names.len(), samples, bytes: 0 })?
                .bytes;
            self.image.resize(bytes, 0);
            let image = self.image.as_mut_ptr();
            api.call(SamplerClear { sampler, bytes, image })?;
            let (decoded, overflowed) = api.drain(SamplerDecode { sampler, image, bytes, ..Default::default() })?;
            if overflowed || decoded.overflow != 0 {
                return Err("the samples came faster than they could be read; use a longer interval_us".to_owned());
            }
            let offset_ns = api.clock_offset_ns();
            for index in 0..api.call(SampleCount { image, bytes, ..Default::default() })?.completed {
                let times = api.call(SampleTimes { sampler, image, bytes, index, ..Default::default() })?;
                let [start_ns, end_ns] =
                    [times.start_ns, times.end_ns].map(|time| offset_ns.wrapping_add_unsigned(time));
                readings.push(Reading { start_ns, end_ns, values: self.plan.evaluate(&self.image, index)? });
            }
            if decoded.end == IMAGE_FULL && !readings.is_empty() {
                readings.extend(self.read()?);
            }
            Ok(readings)
        }
    }
}

/// Turing and the A100 can only count cycles of their system clock, which varies, and is near that of the SMs.
fn trigger(device: &Device, interval_ns: u64) -> (u32, u64) {
    match device.architecture {
        75 | 80 => (TRIGGER_BY_CYCLES, interval_ns * device.clock_hz / 1_000_000_000),
        _ => (TRIGGER_BY_TIME, interval_ns),
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let (api, sampler) = (self.plan.metrics.api, self.sampler);
        // SAFETY: the handle is ours, and is not used again.
        unsafe {
            _ = api.call(SamplerStop { sampler });
            _ = api.call(SamplerDisable { sampler });
        }
    }
}
