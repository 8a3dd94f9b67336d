//! The protobuf wire format, and the field numbers of Perfetto's schema that we write.
//!
//! Packets are built as bytes because an event is encoded when it arrives, sorted as bytes, and only then
//! given its timestamp. The tests decode the result with the schema's own classes.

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

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const BYTES: u32 = 2;

/// Appends protobuf fields to a buffer.
pub trait Wire {
    fn varint(&mut self, value: u64);
    fn uint(&mut self, field: Field, value: u64);
    fn fixed64(&mut self, field: Field, value: u64);
    fn bytes(&mut self, field: Field, value: impl AsRef<[u8]>);
    fn message(&mut self, field: Field, contents: impl FnOnce(&mut Self));
}

impl Wire for Vec<u8> {
    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline(always)]
    fn uint(&mut self, field: Field, value: u64) {
        self.varint(((field << 3) | VARINT).into());
        self.varint(value);
    }

    #[inline(always)]
    fn fixed64(&mut self, field: Field, value: u64) {
        self.varint(((field << 3) | FIXED64).into());
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline(always)]
    fn bytes(&mut self, field: Field, value: impl AsRef<[u8]>) {
        self.varint(((field << 3) | BYTES).into());
        self.varint(value.as_ref().len() as u64);
        self.extend_from_slice(value.as_ref());
    }

    /// Leaves one byte for the length, which nearly always suffices.
    #[inline(always)]
    fn message(&mut self, field: Field, contents: impl FnOnce(&mut Self)) {
        self.varint(((field << 3) | BYTES).into());
        self.push(0);
        let start = self.len();
        contents(self);
        match u8::try_from(self.len() - start) {
            Ok(length @ ..0x80) => self[start - 1] = length,
            _ => widen_length(self, start),
        }
    }
}

/// Appends the message `field { 1: id, value_field: value }`, which is most of an event with many arguments. It is
/// put together in two registers; `false` if it does not fit those.
#[inline(always)]
pub fn short_pair(out: &mut Vec<u8>, field: Field, id: u64, value_field: Field, value: u64) -> bool {
    if field >= 16 || id >= 0x80 || value_field >= 2048 || value >= 1 << 56 {
        return false;
    }
    let ((tag, tag_bytes), (value, value_bytes)) = (packed((value_field << 3).into()), packed(value));
    let length = (2 + tag_bytes + value_bytes) as u64;
    let head = u64::from((field << 3) | BYTES) | length << 8 | 1 << 3 << 16 | id << 24 | tag << 32;
    for (word, used) in [(head, 4 + tag_bytes), (value, value_bytes)] {
        out.extend_from_slice(&word.to_le_bytes());
        out.truncate(out.len() - (8 - used));
    }
    true
}

/// The varint of a value below 2^56 as a little-endian word, and its length.
#[inline(always)]
fn packed(value: u64) -> (u64, usize) {
    let more = (value | 1).ilog2() / 7;
    let halves = (value & 0x0fff_ffff) | (value & 0x00ff_ffff_f000_0000) << 4;
    let quarters = (halves & 0x0000_3fff_0000_3fff) | (halves & 0x0fff_c000_0fff_c000) << 2;
    let groups = (quarters & 0x007f_007f_007f_007f) | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
    (groups | (0x8080_8080_8080_8080 & ((1 << (8 * more)) - 1)), more as usize + 1)
}

/// Reads the varint at `at`, from bytes that we wrote, and moves past it.
#[inline(always)]
pub fn read_varint(bytes: &[u8], at: &mut usize) -> u64 {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = bytes[*at];
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value;
        }
        shift += 7;
    }
}

/// The fields that hold numbers, in a message that we wrote.
pub fn numbers(message: &[u8]) -> impl Iterator<Item = (Field, u64)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        while at < message.len() {
            let tag = read_varint(message, &mut at) as u32;
            match tag & 7 {
                VARINT => return Some((tag >> 3, read_varint(message, &mut at))),
                FIXED64 => {
                    at += 8;
                    return Some((tag >> 3, u64::from_le_bytes(*message[..at].last_chunk()?)));
                }
                _ => {
                    let length = read_varint(message, &mut at);
                    at += length as usize;
                }
            }
        }
        None
    })
}

#[inline(never)]
fn widen_length(buffer: &mut Vec<u8>, start: usize) {
    let end = buffer.len();
    buffer.varint((end - start) as u64);
    let (mut length, width) = ([0; 10], buffer.len() - end);
    length[..width].copy_from_slice(&buffer[end..]);
    buffer.copy_within(start..end, start - 1 + width);
    buffer[start - 1..][..width].copy_from_slice(&length[..width]);
    buffer.pop();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_pair_is_the_same_as_its_message() {
        for value in (0..56).flat_map(|bit| [1 << bit, (2 << bit) - 1, (1 << bit) - 1]) {
            for value_field in [annotation::UINT, annotation::STRING_IID] {
                let (mut short, mut long) = (vec![9], vec![9]);
                assert!(short_pair(&mut short, event::ANNOTATIONS, 127, value_field, value));
                long.message(event::ANNOTATIONS, |out| {
                    out.uint(annotation::NAME_IID, 127);
                    out.uint(value_field, value);
                });
                assert_eq!(short, long);
            }
        }
    }
}
