//! AMD's PC samples as events, whether they come from raw packets, rocprofv3's files or the SDK.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{Code, PcSample};
use tracebus_plugin_api::{Event, Kind, KindId, NameId, Sink, Type, Value};

use super::bits;

pub const UNKNOWN_KERNEL: &str = "(unknown kernel)";

/// These three lists are in the order of rocprofiler-sdk's numbers.
pub const TYPES: [&str; 17] = [
    "none",
    "valu",
    "matrix",
    "scalar",
    "tex",
    "lds",
    "lds_direct",
    "flat",
    "export",
    "message",
    "barrier",
    "branch_not_taken",
    "branch_taken",
    "jump",
    "other",
    "no_inst",
    "dual_valu",
];
pub const REASONS: [&str; 10] = [
    "none",
    "no_instruction_available",
    "alu_dependency",
    "waitcnt",
    "internal_instruction",
    "barrier_wait",
    "arbiter_not_win",
    "arbiter_win_ex_stall",
    "other_wait",
    "sleep_wait",
];
pub const PIPES: [&str; 10] =
    ["valu", "matrix", "lds", "lds_direct", "scalar", "vmem_tex", "flat", "exp", "misc", "brmsg"];

const HARDWARE: [&str; 11] =
    ["chiplet", "slot", "simd", "pipe", "unit", "array", "engine", "workgroup_slot", "vm", "queue", "microengine"];
const MEMORY: [&str; 6] = ["load_count", "store_count", "bvh_count", "sample_count", "ds_count", "km_count"];

#[derive(Default)]
pub struct Sample {
    pub code: Code,
    pub dispatch: Option<u64>,
    /// The SDK's own id of the launch, and the one that a tool gave it.
    pub correlation: [Option<u64>; 2],
    pub exec_mask: Option<u64>,
    pub workgroup: [Option<u64>; 3],
    pub wave_in_group: Option<u64>,
    /// In the order of [`HARDWARE`].
    pub hardware: [Option<u64>; 11],
    pub snapshot: Option<Snapshot>,
}

/// What stochastic sampling adds.
#[derive(Default)]
pub struct Snapshot {
    pub issued: bool,
    /// The hardware fills in both, although only one of them applies.
    pub instruction_type: usize,
    pub reason: usize,
    pub wave_count: Option<u64>,
    pub dual_issue: Option<bool>,
    /// A bit for each of the [`PIPES`] that issued, and for each that stalled.
    pub arbiter: [Option<u64>; 2],
    /// Accesses under way, in the order of [`MEMORY`].
    pub memory: [Option<u64>; 6],
}

impl Snapshot {
    /// From the word that gfx12 packs the counts into.
    pub fn memory(word: u64) -> [Option<u64>; 6] {
        [(5, 0), (11, 6), (14, 12), (20, 15), (26, 21), (31, 27)].map(|(high, low)| Some(bits(word, high, low)))
    }

    /// From the SDK's names, such as `ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU`.
    pub fn named(issued: bool, instruction_type: &str, reason: &str, wave_count: Option<u64>) -> Self {
        let number = |names: &[&str], prefix: &str, name: &str| {
            let name = name.rsplit(prefix).next().unwrap_or(name);
            names.iter().position(|known| known.eq_ignore_ascii_case(name)).unwrap_or(0)
        };
        let (instruction_type, reason) =
            (number(&TYPES, "_TYPE_", instruction_type), number(&REASONS, "_REASON_", reason));
        Snapshot { issued, instruction_type, reason, wave_count, ..Snapshot::default() }
    }
}

#[derive(Clone)]
pub struct Writer {
    kind: KindId,
    pipes: HashMap<u64, NameId>,
    values: Vec<Value<'static>>,
}

impl Writer {
    pub fn kind() -> Kind {
        let kind = PcSample::kind()
            .field("issued", Type::Bool)
            .field("dual_issue", Type::Bool)
            .field("instruction_type", Type::Name)
            .field("not_issued_reason", Type::Name)
            .field("arbiter_issue", Type::Name)
            .field("arbiter_stall", Type::Name)
            .field("exec_mask", Type::Address);
        let numbers = ["wave_count", "correlation_id", "external_correlation_id", "wave_in_group"].into_iter();
        let numbers = numbers.chain(["workgroup_x", "workgroup_y", "workgroup_z"]).chain(HARDWARE).chain(MEMORY);
        numbers.fold(kind, |kind, name| kind.field(name, Type::Uint))
    }

    pub fn new(sink: &mut Sink) -> Self {
        Writer { kind: sink.kind(Writer::kind()), pipes: HashMap::default(), values: Vec::new() }
    }

    pub fn write(&mut self, sink: &mut Sink, event: Event, sample: &Sample) {
        let snapshot = sample.snapshot.as_ref();
        let mut name = |names: &[&str], number: usize| sink.name(names.get(number).unwrap_or(&names[0]));
        let instruction_type = snapshot.map(|it| name(&TYPES, it.instruction_type));
        let not_issued_reason = snapshot.map(|it| name(&REASONS, it.reason));
        let issued = snapshot.map(|it| it.issued);
        let reason = if issued == Some(true) { Some(sink.name(PcSample::ISSUED)) } else { not_issued_reason };
        let arbiter = snapshot.map_or([None; 2], |it| it.arbiter).map(|mask| {
            Some(*self.pipes.entry(mask?).or_insert_with_key(|mask| {
                let pipes = PIPES.into_iter().enumerate().filter(|(bit, _)| (mask >> bit) & 1 == 1);
                sink.name(&pipes.map(|(_, pipe)| pipe).collect::<Vec<_>>().join(" "))
            }))
        });
        let not_issued = issued.map(|issued| u64::from(!issued));
        let values = &mut self.values;
        values.clear();
        values.extend(PcSample { code: sample.code, dispatch: sample.dispatch, reason, count: 1, not_issued }.values());
        values.extend([issued, snapshot.and_then(|it| it.dual_issue)].map(|it| it.map_or(Value::Absent, Value::Bool)));
        let names = [instruction_type, not_issued_reason].into_iter().chain(arbiter);
        values.extend(names.map(|name| name.map_or(Value::Absent, Value::Name)));
        values.push(sample.exec_mask.map_or(Value::Absent, Value::Address));
        let numbers = [snapshot.and_then(|it| it.wave_count)].into_iter().chain(sample.correlation);
        let numbers = numbers.chain([sample.wave_in_group]).chain(sample.workgroup).chain(sample.hardware);
        let numbers = numbers.chain(snapshot.map_or([None; 6], |it| it.memory));
        values.extend(numbers.map(|number| number.map_or(Value::Absent, Value::Uint)));
        sink.emit(self.kind, event, values);
    }
}
