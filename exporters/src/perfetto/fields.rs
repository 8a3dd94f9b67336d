//! The field numbers of Perfetto's schema that we write.

/// A field number.
pub type Field = u32;

pub mod trace {
    pub const PACKET: super::Field = 1;
}

pub mod packet {
    use super::Field;
    pub const CHROME_EVENTS: Field = 5;
    pub const CLOCK_SNAPSHOT: Field = 6;
    pub const TIMESTAMP: Field = 8;
    pub const SEQUENCE_ID: Field = 10;
    pub const TRACK_EVENT: Field = 11;
    pub const INTERNED_DATA: Field = 12;
    pub const SEQUENCE_FLAGS: Field = 13;
    pub const TRACE_STATS: Field = 35;
    pub const DEFLATE_PACKETS: Field = 50;
    pub const GPU_WORK: Field = 53;
    pub const CLOCK_ID: Field = 58;
    pub const DEFAULTS: Field = 59;
    pub const TRACK_DESCRIPTOR: Field = 60;
    pub const PERF_SAMPLE: Field = 66;
    pub const GPU_INFO: Field = 128;
    pub const ZSTD_PACKETS: Field = 133;
}

pub mod event {
    use super::Field;
    pub const CATEGORY_IIDS: Field = 3;
    pub const ANNOTATIONS: Field = 4;
    pub const TYPE: Field = 9;
    pub const NAME_IID: Field = 10;
    pub const TRACK_UUID: Field = 11;
    pub const CATEGORIES: Field = 22;
    pub const NAME: Field = 23;
    pub const COUNTER_VALUE: Field = 30;
    pub const DOUBLE_COUNTER_VALUE: Field = 44;
    pub const FLOW_IDS: Field = 47;
    /// An extension, and its field.
    pub const GPU_CORRELATION: Field = 3000;
    pub const SUBMITTED_IDS: Field = 1;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

pub mod annotation {
    use super::Field;
    pub const NAME_IID: Field = 1;
    pub const BOOL: Field = 2;
    pub const UINT: Field = 3;
    pub const INT: Field = 4;
    pub const DOUBLE: Field = 5;
    pub const STRING: Field = 6;
    pub const POINTER: Field = 7;
    pub const NAME: Field = 10;
    pub const DICT_ENTRIES: Field = 11;
    pub const STRING_IID: Field = 17;
}

/// `PerfSample`.
pub mod sample {
    use super::Field;
    pub const PID: Field = 2;
    pub const TID: Field = 3;
    pub const CALLSTACK_IID: Field = 4;
    pub const CPU_MODE: Field = 5;

    pub const USER_MODE: u64 = 2;
}

pub mod frame {
    use super::Field;
    pub const FUNCTION_IID: Field = 2;
    pub const MAPPING_IID: Field = 3;
    pub const ADDRESS: Field = 4;
    pub const FILE_IID: Field = 5;
    pub const LINE: Field = 6;
}

/// `GpuRenderStageEvent`.
pub mod stage {
    use super::Field;
    pub const EVENT_ID: Field = 1;
    pub const DURATION: Field = 2;
    pub const CONTEXT: Field = 5;
    pub const GPU_ID: Field = 11;
    pub const QUEUE_IID: Field = 13;
    pub const STAGE_IID: Field = 14;
    pub const KERNEL_IID: Field = 19;
    pub const NAME_IID: Field = 20;
    pub const LAUNCH: Field = 21;
}

pub mod launch {
    use super::Field;
    pub const GRID: Field = 1;
    pub const WORKGROUP: Field = 2;
    pub const ARGUMENTS: Field = 3;
}

/// An argument of a launch.
pub mod argument {
    use super::Field;
    pub const NAME_IID: Field = 1;
    pub const NAME: Field = 2;
    pub const INT: Field = 3;
    pub const UINT: Field = 4;
    pub const DOUBLE: Field = 5;
    pub const STRING: Field = 6;
    pub const STRING_IID: Field = 7;
}

pub mod interned {
    use super::Field;
    pub const CATEGORIES: Field = 1;
    pub const EVENT_NAMES: Field = 2;
    pub const ANNOTATION_NAMES: Field = 3;
    pub const FUNCTIONS: Field = 5;
    pub const FRAMES: Field = 6;
    pub const CALLSTACKS: Field = 7;
    pub const MAPPING_PATHS: Field = 17;
    pub const SOURCE_PATHS: Field = 18;
    pub const MAPPINGS: Field = 19;
    pub const GPU_CONTEXTS: Field = 23;
    pub const GPU_SPECIFICATIONS: Field = 24;
    pub const STRINGS: Field = 29;
    pub const KERNELS: Field = 1000;
    pub const ARGUMENT_NAMES: Field = 1001;
    /// The fields of an entry in any of those.
    pub const IID: Field = 1;
    pub const TEXT: Field = 2;
    /// The further fields of a call stack, a mapping, a context, a kernel and a specification.
    pub const FRAME_IDS: Field = 2;
    pub const PATH_IIDS: Field = 7;
    pub const PID: Field = 2;
    pub const DEMANGLED_NAME: Field = 3;
    pub const CATEGORY: Field = 4;
}

pub mod track {
    use super::Field;
    pub const UUID: Field = 1;
    pub const NAME: Field = 2;
    pub const PROCESS: Field = 3;
    pub const THREAD: Field = 4;
    pub const PARENT_UUID: Field = 5;
    pub const COUNTER: Field = 8;
    /// The fields of the process, thread and counter descriptors.
    pub const PID: Field = 1;
    pub const TID: Field = 2;
    pub const COMMAND_LINE: Field = 2;
    pub const THREAD_NAME: Field = 5;
    pub const PROCESS_NAME: Field = 6;
    pub const UNIT_NAME: Field = 6;
}

pub mod clock {
    use super::Field;
    pub const CLOCKS: Field = 1;
    pub const ID: Field = 1;
    pub const TIMESTAMP: Field = 2;
    pub const IS_INCREMENTAL: Field = 3;

    pub const BOOTTIME: u64 = 6;
    /// The first id that belongs to a sequence.
    pub const OF_SEQUENCE: u64 = 64;
}
