//! What `gpu-counters`, `pc-sampling` and `thread-trace` ask of the agent, and the records on their channels.
//!
//! A thread writes [`KERNEL`] or [`DEVICE`], and then what it found there, with the kernel's correlation id in each
//! head. [`PROBLEM`](super::gpu::PROBLEM) and [`NOTE`](super::gpu::NOTE) are as on the `gpu` channel.

use super::gpu::{join, split};

/// The body is that of the kernel's [`Work`](super::gpu::Work).
pub const KERNEL: u8 = 8;
/// What follows belongs to no one launch. The body: the runtime, the device, the entry of its name, and since when.
pub const DEVICE: u8 = 9;
/// The body is any number of pairs: the dictionary entry of a counter's name, and the bits of its value.
pub const COUNTERS: u8 = 10;
/// The body is any number of [`Sample`]s.
pub const SAMPLES: u8 = 11;
/// The body adds to the samples in the program's code, to those in the driver's, and to those that the kernels' times
/// lead to expect. With 1 in the head, the process has no more.
pub const SAMPLE_TOTALS: u8 = 12;
/// The body is any number of [`Wave`]s.
pub const WAVES: u8 = 13;
/// The body is any number of [`Instruction`]s, of any kernel since the last [`WAVES_END`].
pub const INSTRUCTIONS: u8 = 14;
pub const WAVES_END: u8 = 15;
/// The body is any number of [`SdkSample`]s.
pub const SDK_SAMPLES: u8 = 32;
/// The body is a [`TraceFile`].
pub const TRACE_FILE: u8 = 33;
/// The body is the kernel's dispatch id, its code object and its offset there.
pub const TRACED_KERNEL: u8 = 34;

/// The environment variable for one setting of the collector on a channel. `backend` turns it on.
pub fn variable(channel: u8, setting: &str) -> String {
    format!("TRACEBUS_AGENT_{channel}_{}", setting.to_ascii_uppercase())
}

/// Waves that were found at one instruction for one reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    /// Dictionary entries; 0 if unknown.
    pub function: u32,
    pub source: u32,
    pub reason: u32,
    pub pc: u64,
    pub count: u32,
    pub not_issued: u32,
}

impl Sample {
    pub fn encode(&self) -> [u64; 4] {
        [join(self.function, self.source), self.reason.into(), self.pc, join(self.count, self.not_issued)]
    }

    pub fn decode(&[names, reason, pc, counts]: &[u64; 4]) -> Self {
        let ((function, source), (count, not_issued)) = (split(names), split(counts));
        Sample { function, source, reason: reason as u32, pc, count, not_issued }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wave {
    /// What its instructions know it by.
    pub id: u32,
    /// Its place in the launch: the block's, times the waves in a block, plus its own.
    pub index: u32,
    pub unit: u32,
    pub slot: u32,
    pub start_ns: u64,
    /// 0 if it never ended.
    pub end_ns: u64,
    pub barrier_ns: u64,
}

impl Wave {
    pub fn encode(&self) -> [u64; 5] {
        [join(self.id, self.index), join(self.unit, self.slot), self.start_ns, self.end_ns, self.barrier_ns]
    }

    pub fn decode(&[numbers, place, start_ns, end_ns, barrier_ns]: &[u64; 5]) -> Self {
        let ((id, index), (unit, slot)) = (split(numbers), split(place));
        Wave { id, index, unit, slot, start_ns, end_ns, barrier_ns }
    }
}

/// As the patch on the device writes it, but in trace time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub start_ns: u64,
    /// The offset in its kernel.
    pub pc: u64,
    /// A barrier's wait in nanoseconds, or the address that the first active lane used.
    pub detail: u64,
    pub wave: u32,
    /// A place in [`Instruction::CATEGORIES`].
    pub category: u8,
    pub lanes: u8,
    /// For each lane.
    pub bytes: u16,
}

impl Instruction {
    pub const BARRIER: u8 = 0;
    pub const CATEGORIES: [&str; 8] = [
        "barrier",
        "global load",
        "global store",
        "global atomic",
        "shared load",
        "shared store",
        "shared atomic",
        "prefetch",
    ];

    pub fn decode(&[start_ns, pc, detail, rest]: &[u64; 4]) -> Self {
        let (wave, what) = split(rest);
        Instruction {
            start_ns,
            pc,
            detail,
            wave,
            category: what as u8,
            lanes: (what >> 8) as u8,
            bytes: (what >> 16) as u16,
        }
    }
}

/// A PC sample as rocprofiler-sdk lays it out. In place of its size, it has its kind and the dictionary entry of
/// its kernel's name.
#[derive(Clone, Copy)]
pub struct SdkSample(pub [u64; 13]);

impl SdkSample {
    const HOST_TRAP: u32 = 2;
    const STOCHASTIC: u32 = 3;

    /// `None` for another kind of record, or one that is too short.
    pub fn new(kind: u32, record: &[u64]) -> Option<Self> {
        let length = [(SdkSample::HOST_TRAP, 11), (SdkSample::STOCHASTIC, 13)].into_iter().find(|it| it.0 == kind)?.1;
        let mut words = [0; _];
        words[..length].copy_from_slice(record.get(..length)?);
        words[0] = kind.into();
        Some(SdkSample(words))
    }

    pub fn of_kernel(mut self, name: u32) -> Self {
        self.0[0] = join(self.0[0] as u32, name);
        self
    }

    pub fn kernel(&self) -> u32 {
        split(self.0[0]).1
    }

    pub fn is_stochastic(&self) -> bool {
        self.0[0] as u32 == SdkSample::STOCHASTIC
    }

    pub fn dispatch(&self) -> u64 {
        self.0[if self.is_stochastic() { 9 } else { 6 }]
    }
}

/// The stream of one shader engine, which the agent has saved in the collector's folder.
#[derive(Clone, Copy)]
pub struct TraceFile {
    pub pid: u64,
    /// When it was saved.
    pub stamp: u64,
    pub engine: u64,
    /// 0 for a trace of the whole device.
    pub dispatch: u64,
}

impl TraceFile {
    pub fn encode(&self) -> [u64; 4] {
        [self.pid, self.stamp, self.engine, self.dispatch]
    }

    pub fn name(&self) -> String {
        format!("{}-{}-{}-{}.att", self.pid, self.stamp, self.engine, self.dispatch)
    }
}
