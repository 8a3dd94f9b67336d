//! The timing of one gfx9 wave's instructions.
//!
//! An ISSUE token says that a wave stalled or issued something, and a later INST token says what that was. Each
//! instruction can still shorten the one before it, so they wait here for a while.

use std::collections::VecDeque;

use super::code::{Category, Executed};

/// The least that an instruction takes, in cycles.
const STEP: i64 = 4;
/// Complete instructions that are held back, for a replay to find its access.
const KEPT: usize = 16;
/// The hardware has only a few instructions of a wave under way.
const MAX_PENDING: usize = 256;

#[derive(Clone, Copy)]
pub struct Entry {
    /// Its category is `None` while it is pending.
    pub executed: Executed,
    /// The wave goes on at the address in its next INST_PC token.
    pub sets_pc: bool,
}

#[derive(Default)]
pub struct Issues {
    entries: Vec<Entry>,
    /// The first pending entry, or else their number.
    oldest: usize,
    stalls: VecDeque<i64>,
}

/// The category of an INST token's operation, and by how many cycles that token is late.
#[inline(always)]
fn operation(op: u64) -> (Category, i64) {
    const OPERATIONS: [(Category, u8); 32] = {
        let (mut all, mut op) = ([(Category::None, 0); 32], 0);
        while op < all.len() {
            all[op] = match op {
                0 | 16 => (Category::Smem, 5),
                1 | 17 => (Category::Salu, 5),
                7 => (Category::Salu, 0),
                2 | 3 => (Category::Vmem, 0),
                4 | 14 => (Category::Flat, 0),
                6 => (Category::Lds, 1),
                5 | 18 | 28 => (Category::Valu, 2),
                12 => (Category::Jump, 1),
                13 => (Category::Next, 1),
                29 => (Category::Context, 0),
                15 => (Category::Message, 1),
                _ => (Category::None, 0),
            };
            op += 1;
        }
        all
    };
    let (category, offset) = OPERATIONS[op as usize & 31];
    (category, offset.into())
}

/// Ends an instruction where the next begins.
#[inline(always)]
fn trim(earlier: &mut Executed, cycle: i64) {
    if cycle < earlier.end() {
        earlier.duration = (cycle - earlier.start).max(STEP);
        earlier.stall = earlier.stall.min(earlier.duration);
    }
}

impl Issues {
    #[inline(always)]
    pub fn stall(&mut self, cycle: i64) {
        if self.stalls.len() == MAX_PENDING {
            self.stalls.pop_front();
        }
        self.stalls.push_back(cycle);
    }

    #[inline(always)]
    fn push(&mut self, start: i64, duration: i64, category: Category) {
        self.entries.push(Entry { executed: Executed { start, duration, stall: duration, category }, sets_pc: false });
    }

    #[inline(always)]
    pub fn issue(&mut self, cycle: i64) {
        self.push(cycle, 0, Category::None);
    }

    #[inline(always)]
    pub fn immediate(&mut self, cycle: i64) {
        let start = match self.entries.last_mut().map(|last| &mut last.executed) {
            Some(last) if last.category != Category::None => {
                trim(last, cycle);
                last.end().min(cycle)
            }
            _ => cycle,
        };
        self.oldest += usize::from(self.oldest == self.entries.len());
        self.push(start, STEP + cycle - start, Category::Immed);
    }

    /// Completes the oldest pending instruction; `false` if there is none. `phase` counts, for a whole stream,
    /// how often the arbiter's round among the SIMDs has slipped.
    #[inline(always)]
    pub fn complete(&mut self, cycle: i64, op: u64, simd: u64, phase: &mut u64) -> bool {
        let Some(&Entry { executed: Executed { start, .. }, .. }) = self.entries.get(self.oldest) else { return false };
        if let [.., second_last, _] = &self.entries[..] {
            *phase += u64::from(start < second_last.executed.end());
        }
        let earlier_end = self.entries[..self.oldest].last_mut().map_or(i64::MIN, |earlier| {
            trim(&mut earlier.executed, start);
            earlier.executed.end()
        });
        let (category, offset) = operation(op);
        if category == Category::None {
            self.discard(cycle, op);
        } else {
            let late = (((*phase + simd) % 4) as i64 + offset) & !3;
            let mut executed = Executed { start, duration: STEP + (cycle - start - late).max(0), stall: 0, category };
            if let Some(stalled) = std::iter::from_fn(|| self.stalls.pop_front_if(|stalled| *stalled < start)).last() {
                let first = stalled.max(earlier_end);
                let (duration, stall) = ((executed.end() - first).max(STEP), (start - first).max(0));
                executed = Executed { start: first, duration, stall, category };
            }
            self.entries[self.oldest] = Entry { executed, sets_pc: op == 7 };
        }
        while self.entries.get(self.oldest).is_some_and(|entry| entry.executed.category != Category::None) {
            self.oldest += 1;
        }
        true
    }

    /// The pending entry is no instruction of its own. If it is a replay, its access lasts until now.
    #[cold]
    fn discard(&mut self, cycle: i64, op: u64) {
        self.entries.remove(self.oldest);
        let mut earlier = self.entries[..self.oldest].iter_mut().map(|entry| &mut entry.executed);
        let is_access = |it: &&mut Executed| matches!(it.category, Category::Smem | Category::Vmem | Category::Flat);
        if let (19..=24, Some(access)) = (op, earlier.rfind(is_access)) {
            access.duration = access.duration.max(cycle - access.start);
        }
    }

    #[inline(always)]
    pub fn is_long(&self) -> bool {
        self.entries.len() >= 8 * KEPT + MAX_PENDING
    }

    /// Hands over the instructions that can no longer change, or else all. Returns how many pending ones it gave up.
    pub fn retire(&mut self, all: bool, take: impl FnMut(Entry)) -> usize {
        let mut given_up = 0;
        if all || self.entries.len() - self.oldest > MAX_PENDING {
            let before = self.entries.len();
            self.entries.retain(|entry| entry.executed.category != Category::None);
            (self.oldest, given_up) = (self.entries.len(), before - self.entries.len());
        }
        let count = self.oldest.saturating_sub(if all { 0 } else { KEPT });
        self.entries.drain(..count).for_each(take);
        self.oldest -= count;
        given_up
    }
}
