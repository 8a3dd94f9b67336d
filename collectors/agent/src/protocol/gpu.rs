//! Records of the `gpu` channel, the same for every runtime.

use super::{Head, Record, channel};

pub const CALL: u8 = 0;
pub const WORK: u8 = 1;
/// The head holds a dictionary entry that says why a runtime cannot be traced; the body, the events lost.
pub const PROBLEM: u8 = 2;
/// The head holds a dictionary entry with a note for the user.
pub const NOTE: u8 = 3;
/// A call is about to block. The head holds the dictionary entry of its name; the body, its start.
pub const BLOCKING: u8 = 4;
/// [`Work`] that has ended, and that the runtime could not time.
pub const UNTIMED: u8 = 5;
/// A stream was being captured into a graph when tracing first started, so the launches until the time in the body may
/// never have run.
pub const UNSEEN_CAPTURE: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    Cuda,
    OpenCl,
    Rocm,
}

impl Runtime {
    pub fn from_bits(bits: u64) -> Option<Self> {
        [Runtime::Cuda, Runtime::OpenCl, Runtime::Rocm].get(bits as u8 as usize).copied()
    }
}

/// The work that a call leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Exactly one piece: if it never comes, it was lost.
    One,
    /// Any amount, as from a graph, or from a launch on a stream that may be being captured.
    Any,
    Nothing,
    /// The call was made outside a window, so neither it nor its work belongs in the trace.
    Unwanted,
}

pub(super) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | (u64::from(high) << 32)
}

pub(super) fn split(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub runtime: Runtime,
    pub correlation: u32,
    /// The dictionary entry with the call's name.
    pub function: u32,
    pub expect: Expect,
    pub result: i16,
    pub start_ticks: u64,
    pub end_ticks: u64,
}

impl Call {
    #[inline]
    pub fn encode(&self) -> (Head, [u64; 3]) {
        let details = self.runtime as u32 | ((self.expect as u32) << 8) | (u32::from(self.result as u16) << 16);
        let head = Head { channel: channel::GPU, op: CALL, small: self.correlation };
        (head, [join(details, self.function), self.start_ticks, self.end_ticks])
    }

    pub fn decode(record: Record) -> Option<Self> {
        const EXPECT: [Expect; 4] = [Expect::One, Expect::Any, Expect::Nothing, Expect::Unwanted];
        let &[details, start_ticks, end_ticks] = record.body else { return None };
        Some(Call {
            runtime: Runtime::from_bits(details)?,
            correlation: record.head.small,
            function: split(details).1,
            expect: *EXPECT.get((details >> 8) as u8 as usize)?,
            result: (details >> 16) as i16,
            start_ticks,
            end_ticks,
        })
    }
}

/// Something that a device did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub runtime: Runtime,
    pub correlation: u32,
    /// Dictionary entries.
    pub name: u32,
    pub device_name: u32,
    pub device: u32,
    pub queue: u32,
    /// The thread that asked for it; 0 if only its call tells.
    pub tid: u32,
    /// OpenCL's times are the device's own, and `queued_ns` fell inside the call. The others' are trace time.
    pub queued_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Kernel(Kernel),
    /// With the source and target device, for a copy between two.
    Copy {
        bytes: u64,
        peers: Option<[u32; 2]>,
    },
    Memset {
        bytes: u64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    /// In work-items.
    pub grid: [u64; 3],
    /// All 0 if the runtime chose.
    pub workgroup: [u32; 3],
    /// OpenCL does not tell these three.
    pub shared_bytes: u32,
    pub scratch_bytes: u32,
    pub registers: u32,
    pub timing: Timing,
}

/// How looking inside kernels changed the times of this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    Undisturbed,
    /// It ran alone.
    Serialized,
    /// It ran alone, once for each pass over the counters. Its slice is one pass.
    Replayed,
    /// It ran alone, with code patched into it.
    Instrumented,
    /// It ran alone, and its slice is the host's wait for it.
    Host,
    /// It ran in a graph, and could not be timed. Its slice has no length.
    Unknown,
}

impl Timing {
    const ALL: [Timing; 6] = [
        Timing::Undisturbed,
        Timing::Serialized,
        Timing::Replayed,
        Timing::Instrumented,
        Timing::Host,
        Timing::Unknown,
    ];

    pub fn name(self) -> Option<&'static str> {
        [None, Some("serialized"), Some("replayed"), Some("instrumented"), Some("host"), Some("unknown")][self as usize]
    }
}

impl Work {
    pub fn encode(&self) -> (Head, [u64; 12]) {
        let (task, rest) = match self.task {
            Task::Kernel(Kernel { grid, workgroup: [x, y, z], shared_bytes, scratch_bytes, registers, timing }) => (
                (timing as u32) << 8,
                [grid[0], grid[1], grid[2], join(x, y), join(z, shared_bytes), join(scratch_bytes, registers)],
            ),
            Task::Copy { bytes, peers: None } => (1, [bytes, 0, 0, 0, 0, 0]),
            Task::Copy { bytes, peers: Some([from, to]) } => (2, [bytes, join(from, to), 0, 0, 0, 0]),
            Task::Memset { bytes } => (3, [bytes, 0, 0, 0, 0, 0]),
        };
        let mut body = [0; 12];
        body[..6].copy_from_slice(&[
            join(self.runtime as u32 | (task << 8), self.tid),
            join(self.name, self.device_name),
            join(self.device, self.queue),
            self.queued_ns,
            self.start_ns,
            self.end_ns,
        ]);
        body[6..].copy_from_slice(&rest);
        (Head { channel: channel::GPU, op: WORK, small: self.correlation }, body)
    }

    pub fn decode(record: Record) -> Option<Self> {
        let &[details, names, place, queued_ns, start_ns, end_ns, a, b, c, d, e, f] = record.body else { return None };
        let task = match (details >> 8) as u8 {
            0 => Task::Kernel(Kernel {
                grid: [a, b, c],
                workgroup: [split(d).0, split(d).1, split(e).0],
                shared_bytes: split(e).1,
                scratch_bytes: split(f).0,
                registers: split(f).1,
                timing: *Timing::ALL.get((details >> 16) as u8 as usize)?,
            }),
            1 => Task::Copy { bytes: a, peers: None },
            2 => Task::Copy { bytes: a, peers: Some(split(b).into()) },
            _ => Task::Memset { bytes: a },
        };
        Some(Work {
            runtime: Runtime::from_bits(details)?,
            correlation: record.head.small,
            name: split(names).0,
            device_name: split(names).1,
            device: split(place).0,
            queue: split(place).1,
            tid: split(details).1,
            queued_ns,
            start_ns,
            end_ns,
            task,
        })
    }
}
