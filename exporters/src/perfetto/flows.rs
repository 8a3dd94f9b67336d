//! The ids of arrows.
//!
//! Perfetto chains the slices that share an id, so the kernels of a graph would point at each other. Each one
//! after the first therefore gets a branch: an id of its own, which its launch is given after sorting.

use std::cell::Cell;

use indexmap::IndexMap;
use tracebus_plugin_api::{Catalog, FlowId, Kind, KindId, Type};

use super::fields::event;
use super::wire::{self, Wire};

/// Marks a branch, for the `perfetto` source.
const BRANCH: u64 = 1 << 63;
/// These bound the memory. Work that comes four million ids after the first of its launch, or that belongs to a
/// launch past the limit, is chained.
const SEEN_SLOTS: usize = 1 << 16;
const MAX_BRANCHED: usize = 1 << 20;

/// 0 is no id.
#[inline(always)]
pub fn id(flow: FlowId) -> u64 {
    flow.0.wrapping_add(1)
}

fn branch_id(launch: usize, number: u32) -> u64 {
    BRANCH | ((launch as u64) << 32) | u64::from(number)
}

/// The position of the field that names what launched an event.
pub fn correlation_in(kind: &Kind) -> Option<usize> {
    kind.position("correlation").filter(|&position| kind.fields[position].ty == Type::FlowIn)
}

pub struct Branches {
    /// Which launches have had work lately. A slot is the number of a group of 64 ids, and a bit for each.
    seen: Vec<[u64; 2]>,
    /// By the launch's id, how many branches it has yet to be given.
    counts: IndexMap<u64, Cell<u32>, foldhash::fast::RandomState>,
}

impl Default for Branches {
    fn default() -> Self {
        Branches { seen: vec![[0; 2]; SEEN_SLOTS], counts: IndexMap::default() }
    }
}

impl Branches {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The id for one more piece of work of this launch.
    #[inline(always)]
    pub fn arrive(&mut self, flow: FlowId) -> u64 {
        let (group, bit) = (flow.0 / 64, 1 << (flow.0 % 64));
        // Processes count from the same number, so each starts elsewhere in the table.
        let slot = &mut self.seen[(group + u64::from(flow.scope().0) * 40_503) as usize % SEEN_SLOTS];
        let bits = if slot[0] == group { slot[1] } else { 0 };
        *slot = [group, bits | bit];
        if bits & bit == 0 { id(flow) } else { self.branch(id(flow)) }
    }

    #[inline(never)]
    fn branch(&mut self, id: u64) -> u64 {
        if self.counts.len() >= MAX_BRANCHED && !self.counts.contains_key(&id) {
            return id;
        }
        let entry = self.counts.entry(id);
        let launch = entry.index();
        let count = entry.or_default();
        branch_id(launch, count.replace(count.get().saturating_add(1)))
    }

    /// Adds the branches of the slice with this body, if it is a launch. Of nested calls with one id, the outer
    /// gets them.
    pub fn depart(&self, catalog: &Catalog, body: &[u8], out: &mut Vec<u8>) {
        let mut kind = None;
        for (field, number) in wire::numbers(body) {
            if field == event::CATEGORY_IIDS {
                kind = Some(catalog.kind(KindId(number as u32 - 1)));
            } else if field == event::FLOW_IDS
                && let Some((launch, _, count)) = self.counts.get_full(&number)
                && kind.is_some_and(|kind| kind.fields.iter().any(|field| field.ty == Type::FlowOut))
                && kind.and_then(correlation_in).is_none()
            {
                (0..count.take()).for_each(|number| out.fixed64(event::FLOW_IDS, branch_id(launch, number)));
            }
        }
    }
}
