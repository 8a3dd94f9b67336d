//! Passes CUPTI's callbacks on to the collector that looks inside kernels. There is one at most.

use tracebus_abi::{array, bytes};

use super::calls::{self, Purpose};
use super::chosen::Chosen;
use super::counters::per_kernel::RangeProfiler;
use super::cupti::{CONTEXT_CREATED, CONTEXT_ENDS, CallbackData, Cupti, DOMAIN_RESOURCE, MODULE_LOADED, ResourceData};
use super::parameters::Handle;
use super::pc_sampling::PcSampler;
use crate::gpu::guarded;
use crate::gpu::request::Request;
use crate::protocol::channel;
use crate::protocol::gpu::Work;

pub struct Inspection {
    sampler: Option<&'static PcSampler>,
    /// `None` for continuous sampling.
    chosen: Option<Chosen>,
}

impl Inspection {
    pub fn requested(api: &'static Cupti) -> Option<Self> {
        Some(if let Some(request) = Request::of(channel::GPU_COUNTERS, "cuda") {
            let chosen = RangeProfiler::new(request).and_then(|profiler| Chosen::new(request, profiler));
            Inspection { sampler: None, chosen: Some(request.or_report(chosen)?) }
        } else {
            let request = Request::of(channel::PC_SAMPLING, "cuda")?;
            let sampler: &PcSampler = Box::leak(Box::new(request.or_report(PcSampler::new(api, request))?));
            let chosen = (!sampler.is_continuous).then(|| Chosen::new(request, sampler)).transpose();
            Inspection { sampler: Some(sampler), chosen: request.or_report(chosen)? }
        })
    }

    pub fn watch_resources(api: &Cupti, subscriber: Handle) {
        for id in [CONTEXT_CREATED, CONTEXT_ENDS, MODULE_LOADED] {
            // SAFETY: the handle is ours.
            unsafe { (api.cuptiEnableCallback)(1, subscriber, DOMAIN_RESOURCE, id) };
        }
    }

    pub unsafe fn on_resource(&self, id: u32, data: &ResourceData) {
        guarded(|| match (id, self.sampler) {
            (CONTEXT_CREATED, Some(sampler)) => sampler.add_context(data.context),
            (CONTEXT_ENDS, Some(sampler)) => sampler.finish(Some(data.context)),
            (CONTEXT_ENDS, None) => self.chosen.iter().for_each(|chosen| chosen.forget(data.context)),
            (MODULE_LOADED, Some(sampler)) => {
                // SAFETY: this event comes with a module, whose cubin lasts through the callback.
                sampler.add_module(unsafe { data.module.as_ref().map_or(&[], |it| array(it.cubin, it.bytes)) });
            }
            _ => {}
        });
    }

    /// Also before a stream is captured. During that, a launch may not run at all, and waiting for the device is an
    /// error.
    pub fn before_launch(&'static self, purpose: Purpose, call: &CallbackData, is_open: bool) {
        guarded(|| match (&self.chosen, self.sampler) {
            _ if calls::is_capturing() => {}
            (Some(chosen), _) => {
                if purpose == Purpose::Graph {
                    chosen.note_graph();
                }
                // SAFETY: a launch comes with the symbol of its kernel, or with null.
                let symbol = (is_open && purpose == Purpose::Launch).then(|| unsafe { bytes(call.symbol_name) });
                chosen.before_launch(call.context, call.correlation, symbol);
            }
            (None, sampler) => sampler.into_iter().for_each(|sampler| sampler.follow_window(call.context, is_open)),
        });
    }

    pub fn after_launch(&self, call: &CallbackData, succeeded: bool) {
        if let Some(chosen) = &self.chosen {
            guarded(|| chosen.after_launch(call.correlation, succeeded));
        }
    }

    /// Sees each activity record. True if it will write this one itself.
    pub fn claims(&self, work: Work) -> bool {
        self.sampler.inspect(|sampler| sampler.expect(&work));
        self.chosen.as_ref().is_some_and(|chosen| chosen.claims(work))
    }

    pub fn flush(&self, for_the_last_time: bool) {
        guarded(|| {
            if for_the_last_time {
                self.chosen.iter().for_each(Chosen::finish);
                self.sampler.inspect(|sampler| sampler.finish(None));
            } else {
                self.sampler.inspect(|sampler| sampler.poll());
            }
        });
    }
}
