//! PC sampling: where the warps of each SM are, and why they wait. CUPTI gives totals for each instruction, with
//! no time; they belong to one launch only if sampling was on for that launch alone.

mod api;
mod context;
mod expected;
mod sources;

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use tracebus_abi::bytes;

use super::chosen::{Findings, Inspector};
use super::cupti::Cupti;
use super::driver;
use super::parameters::Handle;
use crate::clock::boottime_ns;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::{intern, lock};
use crate::protocol::gpu::{Runtime, Timing, Work};
use crate::protocol::in_kernel::{self, Sample};
use api::{CONTINUOUS, Lines, Place, SERIALIZED};
use context::{Context, Tally};
use expected::Expected;
use sources::Sources;

/// The driver holds its locks in some callbacks, so nothing that those need is locked across a call to it.
pub struct PcSampler {
    api: &'static Cupti,
    request: Request,
    pub is_continuous: bool,
    exponent: u32,
    contexts: Mutex<HashMap<usize, Context>>,
    /// The context of the last launch, plus 1 if it is being sampled.
    settled: AtomicUsize,
    sources: Mutex<Sources>,
    selection: Mutex<Selection>,
    expected: Mutex<Expected>,
}

impl PcSampler {
    pub fn new(api: &'static Cupti, request: Request) -> Result<Self, String> {
        Ok(PcSampler {
            api,
            request,
            is_continuous: request.setting("continuous")?,
            exponent: request.setting::<u64>("period")?.trailing_zeros(),
            contexts: Mutex::default(),
            settled: AtomicUsize::new(0),
            sources: Mutex::new(Sources::new(Lines::from_library(api.library as Handle)?)),
            selection: Mutex::new(request.selection()?),
            expected: Mutex::default(),
        })
    }

    pub fn add_context(&self, handle: Handle) {
        let mode = if self.is_continuous { CONTINUOUS } else { SERIALIZED };
        if let Some(context) = self.request.or_report(Context::enable(self.api, handle, self.exponent, mode)) {
            lock(&self.contexts).insert(handle as usize, context);
            self.settled.store(0, Relaxed);
            // From here on the recorder misses the last totals, if they do not come.
            self.request.write(in_kernel::SAMPLE_TOTALS, 0, &[0; 3], 0);
            super::retire_at_exit();
        }
    }

    pub fn add_module(&self, cubin: &[u8]) {
        lock(&self.sources).add(cubin);
    }

    /// Before each launch in continuous mode. Sampling follows the window that the launch is made in.
    pub fn follow_window(&self, handle: Handle, is_open: bool) {
        let state = handle as usize + usize::from(is_open);
        if self.settled.swap(state, Relaxed) != state {
            self.request.or_report(self.switch(handle, is_open));
        }
    }

    /// Earlier work must end first, to be sampled wholly or not at all.
    fn switch(&self, handle: Handle, on: bool) -> Result<(), String> {
        let state = lock(&self.contexts).get(&(handle as usize)).map(|context| (context.device, context.running));
        let (device, running) = state.ok_or("a CUDA context could not be sampled")?;
        if running == on {
            return Ok(());
        }
        driver::synchronize();
        lock(&self.expected).switch(device, on);
        lock(&self.contexts).get_mut(&(handle as usize)).map_or(Ok(()), |context| context.switch(on))
    }

    pub fn expect(&self, work: &Work) {
        lock(&self.expected).add(work);
    }

    /// Encodes what `read` gives.
    fn gather(&self, read: impl FnOnce(&mut dyn FnMut(&Place, &[Tally])) -> Result<(), String>) -> Vec<[u64; 4]> {
        let mut samples = Vec::new();
        let read = read(&mut |place, tallies| {
            // SAFETY: CUPTI has filled in the place.
            let symbol = unsafe { bytes(place.function) };
            if !self.is_continuous || lock(&self.selection).matches(symbol) {
                // SAFETY: as above.
                let (function, source) = (intern(symbol), unsafe { lock(&self.sources).line(place) });
                samples.extend(tallies.iter().map(|&Tally { reason, count, not_issued }| {
                    Sample { function, source, reason, pc: place.pc, count, not_issued }.encode()
                }));
            }
        });
        self.request.or_report(read);
        samples
    }

    fn write_collected(&self, context: &mut Context, samples: &[[u64; 4]]) {
        if !samples.is_empty() {
            let (device, since_ns) =
                (context.device, context.since_ns.replace(boottime_ns()).unwrap_or_else(boottime_ns));
            let place = [Runtime::Cuda as u64, device.into(), super::device_name(device).into(), since_ns];
            self.request.write(in_kernel::DEVICE, 0, &place, 0);
            self.request.write_all(in_kernel::SAMPLES, 0, samples);
        }
    }

    pub fn poll(&self) {
        for context in lock(&self.contexts).values_mut().filter(|_| self.is_continuous) {
            let samples = self.gather(|mut take| context.read(&mut take));
            self.write_collected(context, &samples);
        }
    }

    /// Ends the sampling of a context, or of all.
    pub fn finish(&self, only: Option<Handle>) {
        let is_meant = |&handle: &usize, _: &mut _| only.is_none_or(|only| only as usize == handle);
        let ended: Vec<_> = lock(&self.contexts).extract_if(is_meant).collect();
        self.settled.store(0, Relaxed);
        for (_, mut context) in ended {
            let samples = self.gather(|mut take| context.disable(&mut take));
            self.write_collected(&mut context, &samples);
            if context.totals.dropped > 0 || context.totals.overflowed {
                self.request.problem("the hardware dropped samples; use a longer period", context.totals.dropped);
            }
            self.request.write(
                in_kernel::SAMPLE_TOTALS,
                0,
                &[context.totals.samples, context.totals.of_the_driver, 0],
                0,
            );
        }
        if only.is_none() {
            let expected = std::mem::take(&mut lock(&self.expected).busy_cycles) as u64 >> self.exponent;
            self.request.write(in_kernel::SAMPLE_TOTALS, 1, &[0, 0, expected], 0);
        }
    }
}

impl Inspector for &'static PcSampler {
    fn capacity(&self) -> usize {
        1
    }

    fn start(&mut self, handle: Handle) -> Result<(), String> {
        self.switch(handle, true)
    }

    fn stop(&mut self, handle: Handle) -> Result<Vec<Findings>, String> {
        self.switch(handle, false)?;
        let (mut contexts, request) = (lock(&self.contexts), self.request);
        let context = contexts.get_mut(&(handle as usize)).ok_or("the program ended during a launch")?;
        let samples = self.gather(|mut take| context.read(&mut take));
        let write = Box::new(move |correlation| request.write_all(in_kernel::SAMPLES, correlation, &samples));
        Ok(vec![Findings { timing: Timing::Serialized, duration_ns: None, write }])
    }
}
