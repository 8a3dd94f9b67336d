//! The tokens of a gfx9 stream, each with its time in shader cycles.

use super::MAX_CYCLE;
use super::bytes::Bytes;
use crate::amd::bits;

pub const MISC: u64 = 0;
pub const TIMESTAMP: u64 = 1;
pub const REG: u64 = 2;
pub const WAVE_START: u64 = 3;
pub const REG_CS: u64 = 5;
pub const WAVE_END: u64 = 6;
pub const INST: u64 = 10;
pub const INST_PC: u64 = 11;
pub const SHADER_DATA: u64 = 12;
pub const ISSUE: u64 = 13;
pub const PERF: u64 = 14;
pub const REG_CS_PRIVATE: u64 = 15;

pub const HEADER_BYTES: usize = 8;
/// A hexadecimal digit for each type, from the right.
const SIZES: u64 = 0x6846_8222_2262_4882;
/// A timestamp follows its reset within a few tokens.
const LOOK_AHEAD_BYTES: usize = 4096;

#[inline(always)]
fn size(token: u64) -> usize {
    (SIZES >> (4 * (token & 15)) & 15) as usize
}

#[inline(always)]
fn is_time_reset(token: u64) -> bool {
    token & 0xe00f == 0x2000
}

/// Yields the time and the token. Bits past a token's size belong to the next ones.
pub struct Tokens {
    pub bytes: Bytes,
    pub cycle: i64,
    /// The timestamp of cycle 0.
    base: Option<i64>,
    /// The first cycle from which a timestamp set the clock back by more than rounding does.
    pub set_back: Option<i64>,
}

impl Tokens {
    pub fn new(mut bytes: Bytes) -> Self {
        bytes.at += bytes.window(HEADER_BYTES).len().min(HEADER_BYTES);
        Tokens { bytes, cycle: 0, base: None, set_back: None }
    }

    #[cold]
    fn reset_time(&mut self) {
        let (window, mut at) = (self.bytes.window(LOOK_AHEAD_BYTES), 0);
        while let Some(token) = window[at..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
            if token & 15 == TIMESTAMP {
                // Without its delta it does nothing when its turn comes.
                window[at] &= !0x10;
                let value = bits(token, 63, 16) as i64;
                let base = *self.base.get_or_insert(value - self.cycle + 4);
                let cycle = if value > base { ((value - base) & !3).min(MAX_CYCLE) } else { self.cycle };
                if cycle + 1024 < self.cycle {
                    // Time goes on from here, so that the rest does not land on top of what came before.
                    (self.base, self.set_back) = (Some(value - self.cycle), self.set_back.or(Some(self.cycle)));
                } else {
                    self.cycle = cycle;
                }
                return;
            } else if is_time_reset(token) || at + 8 >= LOOK_AHEAD_BYTES {
                return;
            }
            at += size(token);
        }
    }
}

impl Iterator for Tokens {
    type Item = (i64, u64);

    #[inline(always)]
    fn next(&mut self) -> Option<(i64, u64)> {
        let (bytes, available) = self.bytes.peek();
        let token = u64::from_le_bytes(bytes);
        if size(token) > available {
            return None;
        }
        self.bytes.at += size(token);
        self.cycle += 4 * ((token >> 4) & if token & 15 == MISC { 0xff } else { 1 }) as i64;
        if is_time_reset(token) {
            self.reset_time();
        }
        Some((self.cycle, token))
    }
}
