//! Calls that wait for their work, in bounded memory.

use foldhash::HashMap;
use tracebus_agent::protocol::gpu::{Expect, Runtime};
use tracebus_plugin_api::NameId;

/// Far more than any runtime queues. Past twice this, the oldest launches are forgotten.
const GENERATION_SIZE: usize = 200_000;

#[derive(Clone, Copy)]
pub struct Waiting {
    pub tid: Option<i64>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub expect: Expect,
    /// The marker range that the call was made in.
    pub range: Option<NameId>,
}

type Key = (Runtime, u32);

#[derive(Default)]
pub struct Launches {
    young: HashMap<Key, Waiting>,
    old: HashMap<Key, Waiting>,
    /// Forgotten launches that were owed a kernel.
    forgotten: u64,
    /// Earlier launches are owed none.
    pub excused_until_ns: i64,
}

impl Launches {
    pub fn add(&mut self, key: Key, launch: Waiting) {
        if self.young.len() >= GENERATION_SIZE {
            self.forgotten += self.owed(self.old.values());
            self.old.clear();
            std::mem::swap(&mut self.young, &mut self.old);
        }
        self.young.insert(key, launch);
    }

    /// The launch of a kernel. It stays if it may have more kernels.
    pub fn claim(&mut self, key: Key) -> Option<Waiting> {
        let launch = self.young.remove(&key).or_else(|| self.old.remove(&key))?;
        if launch.expect != Expect::One {
            self.add(key, launch);
        }
        Some(launch)
    }

    /// A kernel came with no launch to claim: it may be that of a forgotten one.
    pub fn count_orphan(&mut self) {
        self.forgotten = self.forgotten.saturating_sub(1);
    }

    /// Launches whose one kernel never came.
    pub fn unanswered(&self) -> u64 {
        self.forgotten + self.owed(self.all())
    }

    fn owed<'a>(&self, launches: impl Iterator<Item = &'a Waiting>) -> u64 {
        launches.filter(|launch| launch.expect == Expect::One && launch.start_ns >= self.excused_until_ns).count()
            as u64
    }

    pub fn is_unwanted(&self, key: Key) -> bool {
        self.young.get(&key).or_else(|| self.old.get(&key)).is_some_and(|launch| launch.expect == Expect::Unwanted)
    }

    fn all(&self) -> impl Iterator<Item = &Waiting> {
        self.young.values().chain(self.old.values())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_that_never_complete_are_counted_in_flat_memory() {
        let mut launches = Launches::default();
        let launch = Waiting { tid: None, start_ns: 0, end_ns: 1, expect: Expect::One, range: None };
        (0..1_000_000).for_each(|id| launches.add((Runtime::Cuda, id), launch));
        assert!(launches.claim((Runtime::Cuda, 999_999)).is_some());
        assert_eq!(launches.unanswered(), 999_999);
        assert!(launches.all().count() <= 2 * GENERATION_SIZE);
    }
}
