//! A batch, column by column.
//!
//! ```text
//! batch  = kind:u32 rows:u32 column* text
//! column = first:u64 width:u8 plane*        (width planes of `rows` bytes each, lowest byte first)
//! ```
//!
//! A column stores each word's difference from the one before, zigzag-coded; durations, which do not follow
//! from one another, are stored as they are. A constant column has width 0. Planes put bytes of like
//! significance together, which zstd likes, and need no branch per value, unlike varints.

use anyhow::{Context, Result, ensure};
use tracebus_plugin_api::Batch;

/// Twice what a sink puts in a batch. Constant columns take no space, so the payload's size is no bound.
const MAX_WORDS: usize = 64 << 10;

#[derive(Default)]
pub struct Codec {
    column: Vec<u64>,
}

impl Codec {
    pub fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) {
        out.extend(batch.kind.0.to_le_bytes());
        out.extend((batch.len() as u32).to_le_bytes());
        let changed = changed_bits(batch);
        for index in 0..batch.stride {
            let first = batch.words.get(index).copied().unwrap_or(0);
            let words = batch.words.chunks_exact(batch.stride).map(|row| row[index]);
            out.extend(first.to_le_bytes());
            if changed.iter().skip(index).step_by(batch.stride).all(|&bits| bits == 0) {
                out.push(0);
                continue;
            }
            self.column.resize(batch.len(), 0);
            let (mut previous, mut bits) = (first, 0);
            let places = self.column.iter_mut().zip(words);
            if index == Batch::DURATION {
                places.for_each(|(place, word)| (*place, bits) = (word, bits | word));
            } else {
                for (place, word) in places {
                    *place = zigzag(word.wrapping_sub(previous));
                    (previous, bits) = (word, bits | *place);
                }
            }
            let width = 8 - bits.leading_zeros() / 8;
            out.push(width as u8);
            (0..width as usize).for_each(|plane| out.extend(self.column.iter().map(|word| word.to_le_bytes()[plane])));
        }
        out.extend(batch.text.as_bytes());
    }

    /// `empty` makes an empty batch of the kind with the number stored.
    pub fn decode(&mut self, mut payload: &[u8], empty: impl FnOnce(u32) -> Option<Batch>) -> Result<Batch> {
        let mut take = |bytes: usize| payload.split_off(..bytes).context("its events are cut short");
        let mut batch = empty(u32::from_le_bytes(take(4)?.try_into()?)).context("its kind is not defined")?;
        let rows = u32::from_le_bytes(take(4)?.try_into()?) as usize;
        ensure!(rows * batch.stride <= MAX_WORDS, "it has too many events");
        let mut varying = Vec::new();
        for index in 0..batch.stride {
            let (first, width) = (u64::from_le_bytes(take(8)?.try_into()?), usize::from(take(1)?[0]));
            ensure!(width <= 8, "a column is too wide");
            batch.words.push(first);
            varying.extend(Some((index, first, take(width * rows)?)).filter(|column| !column.2.is_empty()));
        }
        batch.words = batch.words.repeat(rows);
        for (index, first, planes) in varying {
            self.column.clear();
            self.column.extend(planes[..rows].iter().map(|&byte| u64::from(byte)));
            for (plane, bytes) in planes.chunks_exact(rows).enumerate().skip(1) {
                self.column.iter_mut().zip(bytes).for_each(|(word, &byte)| *word |= u64::from(byte) << (8 * plane));
            }
            let places = batch.words.chunks_exact_mut(batch.stride).map(|row| &mut row[index]);
            if index == Batch::DURATION {
                places.zip(&self.column).for_each(|(place, &word)| *place = word);
            } else {
                let mut word = first;
                for (place, &change) in places.zip(&self.column) {
                    word = word.wrapping_add(unzigzag(change));
                    *place = word;
                }
            }
        }
        batch.text = std::str::from_utf8(payload)?.to_owned();
        Ok(batch)
    }
}

/// For a block of rows, the bits in which each word differs anywhere from that of the first row. Most columns are
/// constant, and one pass in the order of memory finds them sooner than a pass for each.
fn changed_bits(batch: &Batch) -> Vec<u64> {
    let first = batch.words.get(..batch.stride).unwrap_or_default().repeat(16);
    let mut changed = vec![0; first.len()];
    let block = first.len().max(1);
    let mut fours = batch.words.chunks_exact(4 * block);
    for four in &mut fours {
        let [a, b, c, d] = [0, 1, 2, 3].map(|part| &four[part * block..][..block]);
        for (at, (bits, first)) in changed[..block].iter_mut().zip(&first[..block]).enumerate() {
            *bits |= (a[at] ^ first) | (b[at] ^ first) | (c[at] ^ first) | (d[at] ^ first);
        }
    }
    for rows in fours.remainder().chunks(block) {
        changed.iter_mut().zip(rows.iter().zip(&first)).for_each(|(bits, (word, first))| *bits |= word ^ first);
    }
    changed
}

fn zigzag(change: u64) -> u64 {
    (change << 1) ^ ((change as i64 >> 63) as u64)
}

fn unzigzag(code: u64) -> u64 {
    (code >> 1) ^ (code & 1).wrapping_neg()
}

#[cfg(test)]
mod tests {
    use tracebus_plugin_api::KindId;

    use super::*;

    #[test]
    fn any_batch_comes_back_as_it_was() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (stride, rows) = (random.usize(5..12), random.usize(0..200));
            let masks: Vec<u64> = (0..stride).map(|_| u64::MAX.checked_shr(random.u32(0..80)).unwrap_or(0)).collect();
            let words = (0..stride * rows).map(|at| (random.u64(..) & masks[at % stride]) ^ (1 << 63)).collect();
            let batch = Batch { kind: KindId(7), stride, words, text: "é".repeat(rows) };
            let mut payload = Vec::new();
            Codec::default().encode(&batch, &mut payload);
            let empty = |kind| Some(Batch { kind: KindId(kind), stride, words: Vec::new(), text: String::new() });
            assert_eq!(Codec::default().decode(&payload, empty).unwrap(), batch);
        }
    }
}
