//! Records of the `markers` channel. The head's own bits hold the dictionary entry of the domain, or 0.
//!
//! | op | body |
//! |---|---|
//! | `PUSH`, `MARK`, `START` | `[ticks, id, text length and payload type, payload, text...]` |
//! | `POP`, `END` | `[ticks, id]` |

use super::Record;

pub const PUSH: u8 = 0;
pub const POP: u8 = 1;
pub const MARK: u8 = 2;
pub const START: u8 = 3;
pub const END: u8 = 4;

/// Longer texts are cut.
pub const MAX_TEXT_BYTES: usize = 30_000;
const FIXED_WORDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Payload {
    None,
    Uint(u64),
    Int(i64),
    Float(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marker<'a> {
    pub ticks: u64,
    /// Only for `START`.
    pub id: u64,
    pub payload: Payload,
    pub text: &'a [u8],
}

impl<'a> Marker<'a> {
    #[inline(always)]
    pub fn body_words(&self) -> usize {
        FIXED_WORDS + self.text.len().div_ceil(8)
    }

    #[inline(always)]
    pub fn encode(&self, body: &mut [u64]) {
        let (payload_type, payload) = match self.payload {
            Payload::None => (0, 0),
            Payload::Uint(value) => (1, value),
            Payload::Int(value) => (2, value as u64),
            Payload::Float(value) => (3, value.to_bits()),
        };
        let (fixed, text) = body.split_at_mut(FIXED_WORDS);
        fixed.copy_from_slice(&[self.ticks, self.id, self.text.len() as u64 | (payload_type << 32), payload]);
        // SAFETY: words may be written as bytes.
        unsafe { text.align_to_mut::<u8>().1[..self.text.len()].copy_from_slice(self.text) };
    }

    #[inline]
    pub fn decode(record: Record<'a>) -> Option<Self> {
        let (&[ticks, id, details, payload], text) = record.body.split_first_chunk()?;
        let payload = match details >> 32 {
            1 => Payload::Uint(payload),
            2 => Payload::Int(payload as i64),
            3 => Payload::Float(f64::from_bits(payload)),
            _ => Payload::None,
        };
        // SAFETY: words may be read as bytes.
        let text = unsafe { text.align_to::<u8>() }.1.get(..details as u32 as usize)?;
        Some(Marker { ticks, id, payload, text })
    }
}
