//! The range profiler: the counters of each launch, which CUPTI replays if they need several passes.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::api::*;
use super::metrics::{Metrics, Plan, Scope, pointers};
use crate::gpu::cuda::chosen::{Findings, Inspector};
use crate::gpu::cuda::cupti::Cupti;
use crate::gpu::cuda::parameters::Handle;
use crate::gpu::intern;
use crate::gpu::request::Request;
use crate::protocol::gpu::Timing;
use crate::protocol::in_kernel;

/// CUPTI may not time a kernel that it replays, so this is always read too.
const DURATION: &str = "gpu__time_duration.sum";

/// The launches in a round. The driver pins host memory for each before the first one runs, which takes 0.7 ms, and a
/// round takes 15 ms to start and stop.
const RANGES: usize = 64;

pub struct RangeProfiler {
    request: Request,
    /// Those asked for, and then the duration.
    names: Vec<String>,
    contexts: HashMap<usize, Result<Context, String>>,
}

struct Context {
    plan: Plan,
    profiler: usize,
    image: Vec<u8>,
}

impl RangeProfiler {
    pub fn new(request: Request) -> Result<Self, String> {
        let names = request.setting::<String>("counters")?.split(' ').chain([DURATION]).map(str::to_owned).collect();
        Ok(RangeProfiler { request, names, contexts: HashMap::default() })
    }

    fn context(&mut self, context: Handle) -> Result<&mut Context, String> {
        let known = match self.contexts.entry(context as usize) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Context::new(context, &self.names)),
        };
        known.as_mut().map_err(|reason| reason.clone())
    }
}

impl Context {
    fn new(context: Handle, names: &[String]) -> Result<Self, String> {
        let api = Cupti::shared()?;
        let plan = Metrics::of(api.device_of(context)?, Scope::PerKernel)?.plan(names)?;
        let (names, count) = (pointers(&plan.names), names.len());
        // SAFETY: the context is live, and the names are C strings.
        unsafe {
            let profiler = api.call(RangeEnable { context, ..Default::default() })?.profiler;
            crate::gpu::cuda::retire_at_exit();
            let size = RangeImageSize {
                profiler,
                names: names.as_ptr(),
                count,
                ranges: RANGES,
                nodes: RANGES as u32,
                bytes: 0,
            };
            Ok(Context { image: vec![0; api.call(size)?.bytes], profiler: profiler as usize, plan })
        }
    }
}

impl Inspector for RangeProfiler {
    fn capacity(&self) -> usize {
        RANGES
    }

    fn start(&mut self, context: Handle) -> Result<(), String> {
        let Context { plan, profiler, image } = self.context(context)?;
        let (api, profiler, bytes, image) = (plan.metrics.api, *profiler as Handle, image.len(), image.as_mut_ptr());
        // SAFETY: the handle is ours, and both images outlive it.
        unsafe {
            api.call(RangeClear { profiler, bytes, image })?;
            api.call(RangeConfigure {
                profiler,
                config_bytes: plan.config.len(),
                config: plan.config.as_ptr(),
                bytes,
                image,
                range: AUTO_RANGE,
                // With one pass nothing is replayed, and this spares CUPTI saving the device's memory.
                replay: if plan.passes == 1 { USER_REPLAY } else { KERNEL_REPLAY },
                ranges: RANGES,
                levels: 1,
                first_level: 1,
                pass: 0,
                target_level: 1,
            })?;
            api.call(RangeStart { profiler }).map(drop)
        }
    }

    fn stop(&mut self, context: Handle) -> Result<Vec<Findings>, String> {
        let (request, names): (_, Vec<_>) =
            (self.request, self.names.iter().map(|name| intern(name.as_bytes())).collect());
        let Context { plan, profiler, image } = self.context(context)?;
        let (api, profiler) = (plan.metrics.api, *profiler as Handle);
        // SAFETY: the handle is ours, and the image is the one that it was given.
        let (all_passes, dropped, ranges) = unsafe {
            (
                api.call(RangeStop { profiler, ..Default::default() })?.all_passes,
                api.call(RangeDecode { profiler, dropped: 0 })?.dropped,
                api.call(RangeCount { image: image.as_ptr(), bytes: image.len(), ranges: 0 })?.ranges,
            )
        };
        if all_passes == 0 && ranges > 0 {
            return Err("CUPTI did not run all the passes that these counters need; use fewer".to_owned());
        }
        if dropped > 0 {
            return Err("CUPTI dropped the counters of some kernels".to_owned());
        }
        let findings = |index| {
            let mut values = plan.evaluate(image, index)?;
            let duration_ns = values.pop().map(|ns| ns as u64);
            let counters: Vec<_> =
                names.iter().zip(values).map(|(&name, value)| [name.into(), value.to_bits()]).collect();
            let write = Box::new(move |correlation| request.write_all(in_kernel::COUNTERS, correlation, &counters));
            Ok(Findings { timing: Timing::Replayed, duration_ns, write })
        };
        (0..ranges).map(findings).collect()
    }

    fn forget(&mut self, context: Handle) {
        if let Some(Ok(Context { plan, profiler, .. })) = self.contexts.remove(&(context as usize)) {
            // SAFETY: the handle is ours, and is not used again.
            _ = unsafe { plan.metrics.api.call(RangeDisable { profiler: profiler as Handle }) };
        }
    }
}
