//! Keeps each lane of a track properly nested, by moving slices that cross others to further lanes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Perfetto drops slices nested deeper than 512.
const MAX_DEPTH: usize = 500;
/// Lanes that are searched for a slice to nest in. Past them only empty lanes are used, which bounds the work.
const SEARCHED_LANES: usize = 16;

/// Slices must arrive by start, longest first, each after the ends up to its start were taken.
#[derive(Default)]
pub struct Lanes {
    /// The ends of the open slices in the first lane, innermost last. Most tracks need nothing else.
    first: Vec<u64>,
    /// The same for lanes 1 and up.
    others: Vec<Vec<u64>>,
    other_ends: BinaryHeap<Reverse<(u64, usize)>>,
    /// Empty lanes past the searched ones.
    empty: BinaryHeap<Reverse<usize>>,
}

#[inline(always)]
fn fits(open: &[u64], end: u64) -> bool {
    open.last().is_none_or(|&outer| end <= outer) && open.len() < MAX_DEPTH
}

impl Lanes {
    /// Opens a slice, and returns its lane and whether that lane is new.
    #[inline(always)]
    pub fn open(&mut self, end: u64) -> (usize, bool) {
        if fits(&self.first, end) {
            self.first.push(end);
            return (0, false);
        }
        self.open_elsewhere(end)
    }

    fn open_elsewhere(&mut self, end: u64) -> (usize, bool) {
        let found = self.others.iter().take(SEARCHED_LANES).position(|open| fits(open, end));
        let found = found.or_else(|| self.empty.pop().map(|lane| lane.0));
        let index = found.unwrap_or_else(|| {
            self.others.push(Vec::new());
            self.others.len() - 1
        });
        self.others[index].push(end);
        self.other_ends.push(Reverse((end, index)));
        (index + 1, found.is_none())
    }

    /// Closes the slice that ends first, if it ends by `time`. Returns its end and lane.
    #[inline(always)]
    pub fn close_next(&mut self, time: u64) -> Option<(u64, usize)> {
        let first = self.first.last().copied();
        match self.other_ends.peek() {
            Some(&Reverse((end, index))) if end <= time && first.is_none_or(|first| end < first) => {
                self.other_ends.pop();
                self.others[index].pop();
                if index >= SEARCHED_LANES && self.others[index].is_empty() {
                    self.empty.push(Reverse(index));
                }
                Some((end, index + 1))
            }
            _ => self.first.pop_if(|end| *end <= time).map(|end| (end, 0)),
        }
    }
}
