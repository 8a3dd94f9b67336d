//! How many samples the kernels should have given: one from each SM that has a block, in each period. The hardware
//! can lose samples without a sign, so this is what shows it.

use std::ops::Range;

use foldhash::HashMap;

use crate::clock::boottime_ns;
use crate::gpu::cuda::driver::{self, Device};
use crate::protocol::gpu::{Task, Work};

/// The part of a kernel's time in which it has no warps yet, or no more.
const EMPTY_NS: u64 = 2_000;

#[derive(Default)]
pub struct Expected {
    devices: HashMap<u32, Sampled>,
    /// The cycles in which an SM had a block, of all SMs.
    pub busy_cycles: f64,
}

#[derive(Default)]
struct Sampled {
    device: Option<Device>,
    /// When sampling was on.
    spans_ns: Vec<Range<u64>>,
    /// Kernels that overlap share the SMs.
    counted_until_ns: u64,
}

impl Expected {
    /// Sampling starts or stops now, while the device is idle.
    pub fn switch(&mut self, device: u32, on: bool) {
        let (spans_ns, now_ns) = (&mut self.devices.entry(device).or_default().spans_ns, boottime_ns());
        // A context that is destroyed leaves its span open.
        spans_ns.last_mut().into_iter().for_each(|last| last.end = last.end.min(now_ns));
        spans_ns.extend(on.then_some(now_ns..u64::MAX));
    }

    pub fn add(&mut self, work: &Work) {
        let (Task::Kernel(kernel), Some(sampled)) = (work.task, self.devices.get_mut(&work.device)) else { return };
        let middle_ns = work.start_ns.midpoint(work.end_ns);
        let span = sampled.spans_ns.get(sampled.spans_ns.partition_point(|span| span.end <= middle_ns));
        if span.is_some_and(|span| span.contains(&middle_ns)) {
            let device = sampled.device.get_or_insert_with(|| driver::device(work.device));
            let blocks = (0..3).map(|axis| kernel.grid[axis] / u64::from(kernel.workgroup[axis]).max(1));
            let units = blocks.fold(1, u64::saturating_mul).min(device.units);
            let busy_ns = work.end_ns.saturating_sub(work.start_ns.max(sampled.counted_until_ns) + EMPTY_NS);
            self.busy_cycles += (units * busy_ns) as f64 * device.clock_hz as f64 / 1e9;
            sampled.counted_until_ns = work.end_ns.max(sampled.counted_until_ns);
        }
    }
}
