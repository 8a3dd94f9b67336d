//! Finds events that differ from an earlier one only in their times, as most calls, ranges and samples do. Those
//! are encoded once, and sorted as a number.

use tracebus_plugin_api::{Batch, Kind, KindId, Shape, Type};

use super::sort::Shared;

const SLOT_BITS: u32 = 14;

/// Each slot keeps the first event that falls into it, which bounds the memory.
pub struct Repeats {
    slots: Vec<Option<Slot>>,
    rows: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Slot {
    kind: KindId,
    /// Where its row starts in `rows`.
    at: u32,
    body: Shared,
}

impl Default for Repeats {
    fn default() -> Self {
        Repeats { slots: vec![None; 1 << SLOT_BITS], rows: Vec::new() }
    }
}

impl Repeats {
    /// Whether equal rows of this kind have equal bodies. Text lies outside the row, and arrows are numbered.
    pub fn suits(kind: &Kind) -> bool {
        matches!(kind.shape, Shape::Slice | Shape::Instant | Shape::Sample)
            && !kind.fields.iter().any(|field| matches!(field.ty, Type::Text | Type::FlowIn | Type::FlowOut))
    }

    /// The body of this row, which `share` makes if it is the first. `None` if another event has its slot.
    #[inline(always)]
    pub fn body(&mut self, kind: KindId, row: &[u64], share: impl FnOnce() -> Shared) -> Option<Shared> {
        let (place, values) = (row[Batch::TRACK] << 32 | row[Batch::NAME], &row[Batch::FLAGS..]);
        let mixed = values.iter().fold(place ^ u64::from(kind.0) << 20, |mixed, &word| mixed.rotate_left(11) ^ word);
        let slot = &mut self.slots[(mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize];
        let Some(known) = *slot else {
            let at = self.rows.len() as u32;
            self.rows.extend_from_slice(row);
            return Some(slot.insert(Slot { kind, at, body: share() }).body);
        };
        let first = &self.rows[known.at as usize..];
        let is_same = known.kind == kind
            && first[Batch::TRACK] << 32 | first[Batch::NAME] == place
            && first[Batch::FLAGS..].iter().zip(values).all(|(known, word)| known == word);
        is_same.then_some(known.body)
    }
}
