//! The range profiler: the counters of one launch, which CUPTI replays if they need several passes.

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
            let size = RangeImageSize { profiler, names: names.as_ptr(), count, ranges: 1, nodes: 1, bytes: 0 };
            Ok(Context { image: vec![0; api.call(size)?.bytes], profiler: profiler as usize, plan })
        }
    }
}

impl Inspector for RangeProfiler {
    fn begin(&mut self, context: Handle) -> Result<(), String> {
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
                ranges: 1,
                levels: 1,
                first_level: 1,
                pass: 0,
                target_level: 1,
            })?;
            api.call(RangeStart { profiler }).map(drop)
        }
    }

    fn end(&mut self, context: Handle) -> Result<Findings, String> {
        let request = self.request;
        let Context { plan, profiler, image } = self.context(context)?;
        let (api, profiler) = (plan.metrics.api, *profiler as Handle);
        // SAFETY: the handle is ours, and the image is the one that it was given.
        let (dropped, ranges) = unsafe {
            api.call(RangeStop { profiler, ..Default::default() })?;
            let dropped = api.call(RangeDecode { profiler, dropped: 0 })?.dropped;
            (dropped, api.call(RangeCount { image: image.as_ptr(), bytes: image.len(), ranges: 0 })?.ranges)
        };
        if (dropped, ranges) != (0, 1) {
            return Err(format!("CUPTI measured {} kernels during one launch", dropped + ranges));
        }
        let mut values = plan.evaluate(image, 0)?;
        let duration_ns = values.pop().map(|ns| ns as u64);
        let named = self.names.iter().zip(values);
        let counters: Vec<_> = named.map(|(name, value)| [intern(name.as_bytes()).into(), value.to_bits()]).collect();
        Ok(Findings {
            timing: Timing::Replayed,
            duration_ns,
            write: Box::new(move |correlation| request.write_all(in_kernel::COUNTERS, correlation, &counters)),
        })
    }

    fn forget(&mut self, context: Handle) {
        if let Some(Ok(Context { plan, profiler, .. })) = self.contexts.remove(&(context as usize)) {
            // SAFETY: the handle is ours, and is not used again.
            _ = unsafe { plan.metrics.api.call(RangeDisable { profiler: profiler as Handle }) };
        }
    }
}
