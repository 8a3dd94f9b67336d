//! Which thread made the call with each correlation id, for files that do not say so on the kernel.

use foldhash::HashMap;
use indexmap::IndexSet;

/// Ids are dense, so pages of them take two bytes an id.
const PAGE_IDS: usize = 64;
/// 48 MiB, or 25 M calls. Past that the table starts again, and kernels of earlier calls have no thread.
const MAX_PAGES: usize = 400_000;

#[derive(Default)]
pub struct Launchers {
    /// Positions in `tids`, plus one.
    pages: HashMap<u64, Box<[u16; PAGE_IDS]>>,
    tids: IndexSet<i64, foldhash::fast::RandomState>,
}

impl Launchers {
    pub fn add(&mut self, id: u64, tid: i64) {
        if self.pages.len() >= MAX_PAGES {
            self.pages.clear();
        }
        let page = self.pages.entry(id / PAGE_IDS as u64).or_insert_with(|| Box::new([0; PAGE_IDS]));
        page[id as usize % PAGE_IDS] = u16::try_from(self.tids.insert_full(tid).0 + 1).unwrap_or(0);
    }

    pub fn tid(&self, id: u64) -> Option<i64> {
        let position = self.pages.get(&(id / PAGE_IDS as u64))?[id as usize % PAGE_IDS];
        self.tids.get_index(usize::from(position).checked_sub(1)?).copied()
    }
}
