//! The few lines that answer the first question: which kernels and which locks took the time.

use std::cmp::Reverse;
use std::fmt;
use std::hash::Hash;

use anyhow::Result;
use foldhash::HashMap;
use tracebus_plugin_api::Value;
use tracebus_plugin_api::kinds::{GPU_KERNEL, LOCK_CALL};

use crate::bus::Feed;
use crate::text;

const SHOWN: usize = 5;
const NAME_WIDTH: usize = 80;
/// Past this many, the lesser half is forgotten: a program can contend on any number of short-lived locks.
const MAX_TALLIED: usize = 1 << 18;

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    total_ns: u64,
}

struct Tallies<K>(HashMap<K, Tally>);

impl<K: Copy + Ord + Hash> Tallies<K> {
    fn add(&mut self, key: K, duration_ns: u64) {
        let tally = self.0.entry(key).or_default();
        (tally.count, tally.total_ns) = (tally.count + 1, tally.total_ns.saturating_add(duration_ns));
        if self.0.len() > MAX_TALLIED {
            self.0 = self.largest(MAX_TALLIED / 2).collect();
        }
    }

    fn largest(&self, count: usize) -> impl Iterator<Item = (K, Tally)> + use<K> {
        let mut all: Vec<_> = self.0.iter().map(|(&key, &tally)| (key, tally)).collect();
        all.sort_unstable_by_key(|&(key, tally)| (Reverse(tally.total_ns), key));
        all.into_iter().take(count)
    }
}

#[derive(Default)]
pub struct Highlights {
    kernels: Vec<(String, Tally)>,
    locks: Vec<(String, Tally)>,
}

impl Highlights {
    pub fn gather(feed: &mut Feed) -> Result<Self> {
        let (mut kernels, mut locks) = (Tallies(HashMap::default()), Tallies(HashMap::default()));
        feed.for_each_batch(|catalog, batch| {
            let kind = catalog.kind(batch.kind);
            if kind.name == GPU_KERNEL {
                batch.rows(kind).map(|row| row.event()).for_each(|event| kernels.add(event.name, event.duration_ns));
            } else if kind.name == LOCK_CALL {
                let (contended, lock) = (kind.position("contended"), kind.position("lock"));
                for row in batch.rows(kind).filter(|row| matches!(row.get(contended), Value::Bool(true))) {
                    let pid = catalog.process_of(row.event().track).map_or(0, |(_, pid)| pid);
                    locks.add((pid, row.get(lock).integer().unwrap_or(0)), row.event().duration_ns);
                }
            }
            Ok(())
        })?;
        Ok(Highlights {
            kernels: kernels.largest(SHOWN).map(|(name, tally)| (feed.catalog.name(name).to_owned(), tally)).collect(),
            locks: locks
                .largest(SHOWN)
                .map(|((pid, lock), tally)| (format!("{lock:#x} in process {pid}"), tally))
                .collect(),
        })
    }
}

impl fmt::Display for Highlights {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (title, unit, rows) in
            [("top kernels", "calls", &self.kernels), ("most contended locks", "waits", &self.locks)]
        {
            if !rows.is_empty() {
                write!(f, "\n  {title}:")?;
            }
            for (name, tally) in rows {
                let (time, name) = (text::duration(tally.total_ns), text::shortened(name, NAME_WIDTH));
                write!(f, "\n    {time:>9} {:>9} {unit}  {name}", tally.count)?;
            }
        }
        Ok(())
    }
}
