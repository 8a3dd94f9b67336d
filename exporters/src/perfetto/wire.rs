//! The protobuf wire format.
//!
//! Packets are built as bytes because an event is encoded when it arrives, sorted as bytes, and only then
//! given its timestamp. The tests decode the result with the schema's own classes.

use super::fields::Field;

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

/// Up to 16 bytes, which are copied as two words.
#[derive(Clone, Copy, Default)]
pub struct Short {
    bytes: [u8; 16],
    length: usize,
}

impl Short {
    pub fn of(contents: impl FnOnce(&mut Vec<u8>)) -> Self {
        let (mut short, mut bytes) = (Short::default(), Vec::new());
        contents(&mut bytes);
        short.length = bytes.len();
        short.bytes[..bytes.len()].copy_from_slice(&bytes);
        short
    }
}

/// Appends the message `outer { first: value, fixed, inner { body } }`, which is nearly every packet, with few checks
/// of the buffer's size. `false` if one of its lengths needs more than a byte. The field numbers are below 16.
#[inline(always)]
pub fn short_nest(
    out: &mut Vec<u8>,
    [outer, first, inner]: [Field; 3],
    value: u64,
    fixed: &Short,
    body: &[u8],
) -> bool {
    const ROOM: usize = 32;
    if value >= 1 << 56 || body.len() >= 0x80 - 28 {
        return false;
    }
    let ((value, value_bytes), start) = (if value < 0x80 { (value, 1) } else { packed(value) }, out.len());
    let after_fixed = 3 + value_bytes + fixed.length.min(16);
    out.extend_from_slice(&[0; ROOM]);
    let room = &mut out[start..][..ROOM];
    room[..3].copy_from_slice(&[(outer << 3 | BYTES) as u8, (after_fixed + body.len()) as u8, (first << 3) as u8]);
    room[3..][..8].copy_from_slice(&value.to_le_bytes());
    room[3 + value_bytes..][..16].copy_from_slice(&fixed.bytes);
    room[after_fixed..][..2].copy_from_slice(&[(inner << 3 | BYTES) as u8, body.len() as u8]);
    out.truncate(start + after_fixed + 2);
    out.extend_from_slice(body);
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
    if let byte @ ..0x80 = bytes[*at] {
        *at += 1;
        return byte.into();
    }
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
    use super::super::fields::{annotation, event};
    use super::*;

    #[test]
    fn a_short_nest_is_the_same_as_its_message() {
        for (value, length) in (0..56).flat_map(|bit| [(1 << bit, 0), ((2 << bit) - 1, 99)]) {
            let (mut short, mut long, body) = (vec![9], vec![9], vec![7; length]);
            assert!(short_nest(&mut short, [1, 8, 11], value, &Short::of(|out| out.bytes(2, [5; 14])), &body));
            long.message(1, |out| {
                out.uint(8, value);
                out.bytes(2, [5; 14]);
                out.bytes(11, &body);
            });
            assert_eq!(short, long);
        }
    }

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
