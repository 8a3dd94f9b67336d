//! What happens inside AMD kernels, for both the file sources and the live collectors.

pub mod att;
pub mod pc_samples;

/// The bits from `high` down to `low`, both included, as hardware manuals number them.
#[inline(always)]
pub const fn bits(word: u64, high: u32, low: u32) -> u64 {
    (word >> low) & (u64::MAX >> (63 - (high - low)))
}
