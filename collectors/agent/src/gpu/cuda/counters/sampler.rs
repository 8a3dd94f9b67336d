//! PM sampling: the counters of a whole device at a fixed interval, whichever process uses it.

use super::api::*;
use super::metrics::{Plan, pointers};
use crate::gpu::cuda::parameters::Handle;

/// Each takes some 25 KB of the image, which is cleared for every round.
const SAMPLES_IN_IMAGE: u32 = 256;
/// The hardware's buffer holds about this long, within the bounds.
const BUFFERED_NS: u64 = 2_000_000_000;
const BYTES_PER_SAMPLE: u64 = 16 << 10;
const BUFFER_BYTES: [u64; 2] = [32 << 20, 512 << 20];

pub struct Sampler {
    plan: Plan,
    sampler: Handle,
    image: Vec<u8>,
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
        let (api, device, names) = (plan.metrics.api, plan.metrics.device, pointers(&plan.names));
        let buffer_bytes = (BUFFERED_NS / interval_ns * BYTES_PER_SAMPLE).clamp(BUFFER_BYTES[0], BUFFER_BYTES[1]);
        // SAFETY: the handle is CUPTI's, and the plan outlives it.
        unsafe {
            let sampler = api.call(SamplerEnable { device, ..Default::default() })?.sampler;
            let mut this = Sampler { plan, sampler, image: Vec::new() };
            api.call(SamplerConfigure {
                sampler,
                bytes: this.plan.config.len(),
                config: this.plan.config.as_ptr(),
                buffer_bytes: buffer_bytes.next_power_of_two() as usize,
                interval_ns,
                trigger: TRIGGER_BY_TIME,
                keep_latest: 0,
            })?;
            let (count, samples) = (names.len(), SAMPLES_IN_IMAGE);
            this.image =
                vec![0; api.call(SamplerImageSize { sampler, names: names.as_ptr(), count, samples, bytes: 0 })?.bytes];
            api.call(SamplerStart { sampler })?;
            Ok(this)
        }
    }

    /// Takes an image full of samples, at most. True if there may be more.
    pub fn read(&mut self, readings: &mut Vec<Reading>) -> Result<bool, String> {
        let (api, sampler, bytes) = (self.plan.metrics.api, self.sampler, self.image.len());
        let image = self.image.as_mut_ptr();
        // SAFETY: the handle is ours, and the image has the size that CUPTI asked for.
        unsafe {
            api.call(SamplerClear { sampler, bytes, image })?;
            let decoded = api.call(SamplerDecode { sampler, image, bytes, ..Default::default() })?;
            let offset_ns = api.clock_offset_ns();
            for index in 0..api.call(SampleCount { image, bytes, ..Default::default() })?.completed {
                let times = api.call(SampleTimes { sampler, image, bytes, index, ..Default::default() })?;
                let [start_ns, end_ns] =
                    [times.start_ns, times.end_ns].map(|time| offset_ns.wrapping_add_unsigned(time));
                readings.push(Reading { start_ns, end_ns, values: self.plan.evaluate(&self.image, index)? });
            }
            if decoded.overflow != 0 {
                return Err("the samples came faster than they could be read; use a longer interval".to_owned());
            }
            Ok(decoded.end == IMAGE_FULL)
        }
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
