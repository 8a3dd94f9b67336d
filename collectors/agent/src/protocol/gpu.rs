//! Records of the `gpu` channel, the same for every runtime.

use super::{Head, Record, channel};

pub const LAUNCH: u8 = 0;
pub const KERNEL: u8 = 1;
/// The head holds a dictionary entry that says why a runtime cannot be traced; the body, the events lost.
pub const PROBLEM: u8 = 2;
/// The head holds a dictionary entry with a note for the user.
pub const NOTE: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    Cuda,
    OpenCl,
}

impl Runtime {
    fn from_bits(bits: u64) -> Option<Self> {
        [Runtime::Cuda, Runtime::OpenCl].get(bits as u8 as usize).copied()
    }
}

/// The kernels that a launch call leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Exactly one: if it never comes, it was lost.
    One,
    /// Any number, as from a graph.
    Any,
    /// Probably none: the call failed, or a stream was being captured.
    Nothing,
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | (u64::from(high) << 32)
}

fn split(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub runtime: Runtime,
    pub correlation: u32,
    /// The dictionary entry with the call's name.
    pub function: u32,
    pub expect: Expect,
    pub result: i16,
    pub start_ticks: u64,
    pub end_ticks: u64,
}

impl Launch {
    #[inline]
    pub fn encode(&self) -> (Head, [u64; 3]) {
        let details = self.runtime as u32 | ((self.expect as u32) << 8) | (u32::from(self.result as u16) << 16);
        let head = Head { channel: channel::GPU, op: LAUNCH, small: self.correlation };
        (head, [join(details, self.function), self.start_ticks, self.end_ticks])
    }

    pub fn decode(record: Record) -> Option<Self> {
        let &[details, start_ticks, end_ticks] = record.body else { return None };
        Some(Launch {
            runtime: Runtime::from_bits(details)?,
            correlation: record.head.small,
            function: split(details).1,
            expect: *[Expect::One, Expect::Any, Expect::Nothing].get((details >> 8) as u8 as usize)?,
            result: (details >> 16) as i16,
            start_ticks,
            end_ticks,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub runtime: Runtime,
    pub correlation: u32,
    /// Dictionary entries.
    pub name: u32,
    pub device_name: u32,
    pub device: u32,
    pub queue: u32,
    /// CUDA's times are trace time. OpenCL's are the device's own, and `queued_ns` fell inside the launch call.
    pub queued_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// In work-items.
    pub grid: [u64; 3],
    /// All 0 if the runtime chose.
    pub workgroup: [u32; 3],
    /// These three are known for CUDA only.
    pub shared_bytes: u32,
    pub scratch_bytes: u32,
    pub registers: u16,
}

impl Kernel {
    pub fn encode(&self) -> (Head, [u64; 11]) {
        let body = [
            join(self.runtime as u32 | (u32::from(self.registers) << 16), self.scratch_bytes),
            join(self.name, self.device_name),
            join(self.device, self.queue),
            self.queued_ns,
            self.start_ns,
            self.end_ns,
            self.grid[0],
            self.grid[1],
            self.grid[2],
            join(self.workgroup[0], self.workgroup[1]),
            join(self.workgroup[2], self.shared_bytes),
        ];
        (Head { channel: channel::GPU, op: KERNEL, small: self.correlation }, body)
    }

    pub fn decode(record: Record) -> Option<Self> {
        let &[details, names, place, queued_ns, start_ns, end_ns, x, y, z, xy, rest] = record.body else { return None };
        Some(Kernel {
            runtime: Runtime::from_bits(details)?,
            correlation: record.head.small,
            name: split(names).0,
            device_name: split(names).1,
            device: split(place).0,
            queue: split(place).1,
            queued_ns,
            start_ns,
            end_ns,
            grid: [x, y, z],
            workgroup: [split(xy).0, split(xy).1, split(rest).0],
            shared_bytes: split(rest).1,
            scratch_bytes: split(details).1,
            registers: (details >> 16) as u16,
        })
    }
}
