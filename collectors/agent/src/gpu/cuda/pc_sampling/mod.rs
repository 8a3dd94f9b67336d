//! PC sampling: where the warps of each SM are, and why they wait. CUPTI gives totals for each instruction, with
//! no time; they belong to one launch only if sampling was on for that launch alone.

mod api;
mod context;
mod sources;

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use tracebus_abi::bytes;

use super::chosen::{Findings, Inspector};
use super::cupti::Cupti;
use super::driver::{self, Device};
use super::parameters::Handle;
use crate::clock::boottime_ns;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::{intern, lock};
use crate::protocol::gpu::{Runtime, Task, Timing, Work};
use crate::protocol::in_kernel::{self, Sample};
use api::{CONTINUOUS, Lines, Place, SERIALIZED};
use context::{Context, Tally};
use sources::Sources;

/// The part of a kernel's time in which it has no warps yet, or no more.
const EMPTY_NS: u64 = 2_000;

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
    expected: Mutex<HashMap<u32, Expected>>,
}

/// The samples that the kernels of a device should have given: one from each SM that has a block, in each period.
struct Expected {
    device: Device,
    samples: f64,
    /// Kernels that overlap share the SMs.
    counted_until_ns: u64,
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
            sources: Mutex::new(Sources::new(Lines::of(api.library as Handle)?)),
            selection: Mutex::new(request.selection()?),
            expected: Mutex::default(),
        })
    }

    pub fn add_context(&self, handle: Handle) {
        let mode = if self.is_continuous { CONTINUOUS } else { SERIALIZED };
        if let Some(context) = self.request.or_report(Context::enable(self.api, handle, self.exponent, mode)) {
            lock(&self.contexts).insert(handle as usize, context);
            self.settled.store(0, Relaxed);
            self.write_batch(0, None);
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
        let is_running = lock(&self.contexts).get(&(handle as usize)).map(Context::is_running);
        if is_running.ok_or("a CUDA context could not be sampled")? != on {
            driver::synchronize();
        }
        lock(&self.contexts).get_mut(&(handle as usize)).map_or(Ok(()), |context| context.switch(on))
    }

    pub fn expect(&self, work: &Work) {
        let Task::Kernel(kernel) = work.task else { return };
        let mut all = lock(&self.expected);
        let new = || Expected { device: driver::device(work.device), samples: 0.0, counted_until_ns: 0 };
        let Expected { device, samples, counted_until_ns } = all.entry(work.device).or_insert_with(new);
        let blocks = (0..3).map(|axis| kernel.grid[axis] / u64::from(kernel.workgroup[axis]).max(1));
        let units = blocks.fold(1, u64::saturating_mul).min(device.units);
        let busy_ns = work.end_ns.saturating_sub(work.start_ns.max(*counted_until_ns)).saturating_sub(EMPTY_NS);
        *samples += (units * busy_ns) as f64 * device.clock_hz as f64 / 1e9 / f64::from(self.exponent).exp2();
        *counted_until_ns = work.end_ns.max(*counted_until_ns);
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

    /// Without samples, it only tells the recorder that totals are to come.
    fn write_batch(&self, device: u32, samples: Option<&[[u64; 4]]>) {
        match samples {
            None => self.request.write(in_kernel::SAMPLES, 0, &[], 0),
            Some([]) => {}
            Some(samples) => {
                let place = [Runtime::Cuda as u64, device.into(), super::device_name(device).into(), boottime_ns()];
                self.request.write(in_kernel::DEVICE, 0, &place, 0);
                self.request.write_all(in_kernel::SAMPLES, 0, samples);
            }
        }
    }

    pub fn poll(&self) {
        for context in lock(&self.contexts).values_mut().filter(|_| self.is_continuous) {
            let samples = self.gather(|mut take| context.read(&mut take));
            self.write_batch(context.device, Some(&samples));
        }
    }

    /// Ends the sampling of a context, or of all.
    pub fn finish(&self, only: Option<Handle>) {
        let is_meant = |&handle: &usize, _: &mut _| only.is_none_or(|only| only as usize == handle);
        let ended: Vec<_> = lock(&self.contexts).extract_if(is_meant).collect();
        for (_, mut context) in ended {
            let samples = self.gather(|mut take| context.disable(&mut take));
            self.write_batch(context.device, Some(&samples));
            if context.totals.dropped > 0 || context.totals.overflowed {
                self.request.problem("the hardware dropped samples; use a longer period", context.totals.dropped);
            }
            self.request.write(in_kernel::SAMPLE_TOTALS, 0, &[context.totals.samples, 0], 0);
        }
        if only.is_none() {
            let expected: f64 = lock(&self.expected).drain().map(|(_, expected)| expected.samples).sum();
            self.request.write(in_kernel::SAMPLE_TOTALS, 1, &[0, expected as u64], 0);
        }
    }
}

impl Inspector for &'static PcSampler {
    fn begin(&mut self, handle: Handle) -> Result<(), String> {
        self.switch(handle, true)
    }

    fn end(&mut self, handle: Handle) -> Result<Findings, String> {
        self.switch(handle, false)?;
        let (mut contexts, request) = (lock(&self.contexts), self.request);
        let context = contexts.get_mut(&(handle as usize)).ok_or("the program ended during a launch")?;
        let samples = self.gather(|mut take| context.read(&mut take));
        let write = Box::new(move |correlation| request.write_all(in_kernel::SAMPLES, correlation, &samples));
        Ok(Findings { timing: Timing::Serialized, times_ns: None, write })
    }
}
