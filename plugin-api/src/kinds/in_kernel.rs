//! What happens inside a kernel, on any vendor's GPU. A wave is what NVIDIA calls a warp, a unit is an SM, CU or
//! WGP, and a block is a workgroup.

use crate::{Kind, NameId, Shape, Type, Value};

pub const GPU_WAVE: &str = "gpu.wave";
pub const GPU_INSTRUCTION: &str = "gpu.instruction";
pub const GPU_INSTRUCTION_TOTAL: &str = "gpu.instruction_total";
pub const GPU_PC_SAMPLE: &str = "gpu.pc_sample";
pub const GPU_OCCUPANCY: &str = "gpu.occupancy";

#[inline(always)]
fn or_absent<T>(value: Option<T>, variant: impl FnOnce(T) -> Value<'static>) -> Value<'static> {
    value.map_or(Value::Absent, variant)
}

/// A wave's life, on a track below its device. The event's name is the kernel's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wave {
    /// Tells apart the launches of one process.
    pub dispatch: Option<u64>,
    /// The block's place in the grid: x + width * (y + height * z).
    pub block: Option<u64>,
    /// The wave's place in its block.
    pub wave: Option<u64>,
    /// The shader engine, where units are numbered within one.
    pub engine: Option<u64>,
    pub unit: u64,
    pub simd: Option<u64>,
    /// The place that the hardware gave it in its SIMD or unit.
    pub slot: Option<u64>,
    /// Its start on the shader clock.
    pub cycle: Option<u64>,
    pub cycles: Option<u64>,
    /// All of its waits at barriers. Absent if they were not traced.
    pub barrier_ns: Option<u64>,
}

impl Wave {
    pub fn kind() -> Kind {
        let places = ["dispatch", "block", "wave", "engine", "unit", "simd", "slot", "cycle", "cycles", "barrier_ns"];
        places.into_iter().fold(Kind::new(GPU_WAVE, Shape::Slice), |kind, name| kind.field(name, Type::Uint)).unit("ns")
    }

    #[inline]
    pub fn values(&self) -> [Value<'static>; 10] {
        let Wave { dispatch, block, wave, engine, unit, simd, slot, cycle, cycles, barrier_ns } = *self;
        [dispatch, block, wave, engine, Some(unit), simd, slot, cycle, cycles, barrier_ns]
            .map(|value| or_absent(value, Value::Uint))
    }
}

/// One execution of an instruction, on the track of its wave. The event's name is the instruction's text, or
/// else its category.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    /// Such as `VALU` or `barrier`.
    pub category: NameId,
    /// The offset in its code object or function.
    pub pc: Option<u64>,
    /// Its number in a listing of the code.
    pub line: Option<u64>,
    /// Its start on the shader clock.
    pub cycle: Option<u64>,
    pub cycles: Option<u64>,
    /// Those of its cycles in which it waited to be issued.
    pub stall: Option<u64>,
}

impl Instruction {
    pub fn kind() -> Kind {
        Kind::new(GPU_INSTRUCTION, Shape::Slice)
            .field("category", Type::Name)
            .field("pc", Type::Address)
            .field("line", Type::Uint)
            .field("cycles", Type::Uint)
            .field("stall", Type::Uint)
            .unit("cycles")
            .field("cycle", Type::Uint)
    }

    #[inline(always)]
    pub fn values(&self) -> [Value<'static>; 6] {
        [
            Value::Name(self.category),
            or_absent(self.pc, Value::Address),
            or_absent(self.line, Value::Uint),
            or_absent(self.cycles, Value::Uint),
            or_absent(self.stall, Value::Uint),
            or_absent(self.cycle, Value::Uint),
        ]
    }
}

/// Which instruction a total or a sample is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Code {
    /// Its text.
    pub instruction: Option<NameId>,
    /// `FILE:LINE`.
    pub source: Option<NameId>,
    pub code_object: Option<u64>,
    /// The offset in its code object or function.
    pub pc: Option<u64>,
}

impl Code {
    fn kind(name: &str, shape: Shape) -> Kind {
        Kind::new(name, shape)
            .field("instruction", Type::Name)
            .field("source", Type::Name)
            .field("code_object", Type::Uint)
            .field("pc", Type::Address)
    }

    #[inline]
    fn values(&self) -> [Value<'static>; 4] {
        [
            or_absent(self.instruction, Value::Name),
            or_absent(self.source, Value::Name),
            or_absent(self.code_object, Value::Uint),
            or_absent(self.pc, Value::Address),
        ]
    }
}

/// The traced executions of one instruction, added up, in cycles. It is an untimed row named after the kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct InstructionTotal {
    pub code: Code,
    pub dispatch: Option<u64>,
    /// Its number in a listing of the code.
    pub line: Option<u64>,
    pub category: Option<NameId>,
    pub hits: u64,
    /// From its first try to be issued to its end.
    pub latency: u64,
    /// The part of the latency before it was issued.
    pub stall: u64,
    /// Before it, in which its wave did nothing.
    pub idle: u64,
}

impl InstructionTotal {
    pub fn kind() -> Kind {
        let kind =
            Code::kind(GPU_INSTRUCTION_TOTAL, Shape::Row).field("dispatch", Type::Uint).field("line", Type::Uint);
        let kind = kind.field("category", Type::Name).field("hits", Type::Uint);
        ["latency", "stall", "idle"].into_iter().fold(kind, |kind, name| kind.field(name, Type::Uint).unit("cycles"))
    }

    pub fn values(&self) -> [Value<'static>; 11] {
        let [instruction, source, code_object, pc] = self.code.values();
        let (line, category) = (or_absent(self.line, Value::Uint), or_absent(self.category, Value::Name));
        let [hits, latency, stall, idle] = [self.hits, self.latency, self.stall, self.idle].map(Value::Uint);
        [
            instruction,
            source,
            code_object,
            pc,
            or_absent(self.dispatch, Value::Uint),
            line,
            category,
            hits,
            latency,
            stall,
            idle,
        ]
    }
}

/// Waves that were found at one instruction for one reason, on a track below their device. The event's name is
/// the kernel's. Hardware that gives only totals has them at the time they were collected.
#[derive(Clone, Copy, Debug, Default)]
pub struct PcSample {
    pub code: Code,
    pub dispatch: Option<u64>,
    /// Why they waited, in the vendor's words and in lower case, such as `long_scoreboard` or `waitcnt`; or
    /// [`PcSample::ISSUED`]. Absent if the hardware does not say.
    pub reason: Option<NameId>,
    /// How many samples this event stands for.
    pub count: u64,
    /// Those of them taken in a cycle in which their scheduler issued nothing.
    pub not_issued: Option<u64>,
}

impl PcSample {
    /// The reason of waves that did not wait. NVIDIA calls it `selected`.
    pub const ISSUED: &str = "issued";

    pub fn kind() -> Kind {
        Code::kind(GPU_PC_SAMPLE, Shape::Sample)
            .field("dispatch", Type::Uint)
            .field("reason", Type::Name)
            .field("count", Type::Uint)
            .field("not_issued", Type::Uint)
    }

    #[inline]
    pub fn values(&self) -> [Value<'static>; 8] {
        let [instruction, source, code_object, pc] = self.code.values();
        let (dispatch, reason) = (or_absent(self.dispatch, Value::Uint), or_absent(self.reason, Value::Name));
        let (count, not_issued) = (Value::Uint(self.count), or_absent(self.not_issued, Value::Uint));
        [instruction, source, code_object, pc, dispatch, reason, count, not_issued]
    }
}

/// How many waves the device, engine or unit of its track holds. The event's name is [`Occupancy::NAME`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Occupancy {
    pub waves: u64,
}

impl Occupancy {
    pub const NAME: &str = "occupancy";

    pub fn kind() -> Kind {
        Kind::new(GPU_OCCUPANCY, Shape::Counter).field("waves", Type::Uint).unit("waves")
    }

    #[inline]
    pub fn values(&self) -> [Value<'static>; 1] {
        [Value::Uint(self.waves)]
    }
}
