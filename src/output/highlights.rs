//! The few lines that answer the first question: which kernels and which locks took the time.

use std::cmp::Reverse;
use std::fmt;
use std::hash::Hash;

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_KERNEL, LOCK_CALL};
use tracebus_plugin_api::{Catalog, Message, NameId, Value};

use crate::bus::Tap;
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

impl<K> Default for Tallies<K> {
    fn default() -> Self {
        Tallies(HashMap::default())
    }
}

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
    kernels: Tallies<NameId>,
    kernel_names: HashMap<NameId, String>,
    /// By pid and address.
    locks: Tallies<(i64, i64)>,
}

impl Tap for Highlights {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        let Message::Batch(batch) = message else { return };
        let kind = catalog.kind(batch.kind);
        if kind.name == GPU_KERNEL {
            for event in batch.rows(kind).map(|row| row.event()) {
                self.kernels.add(event.name, event.duration_ns);
                self.kernel_names
                    .entry(event.name)
                    .or_insert_with(|| text::shortened(catalog.name(event.name), NAME_WIDTH));
            }
        } else if let (LOCK_CALL, Some(contended)) = (kind.name.as_str(), kind.position("contended")) {
            let lock = kind.position("lock");
            for row in batch.rows(kind).filter(|row| matches!(row.value(contended), Value::Bool(true))) {
                let pid = catalog.process_of(row.event().track).map_or(0, |(_, pid)| pid);
                self.locks.add((pid, row.get(lock).integer().unwrap_or(0)), row.event().duration_ns);
            }
        }
    }
}

impl fmt::Display for Highlights {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kernels: Vec<_> =
            self.kernels.largest(SHOWN).map(|(name, tally)| (self.kernel_names[&name].clone(), tally)).collect();
        let locks = self
            .locks
            .largest(SHOWN)
            .map(|((pid, lock), tally)| (format!("{lock:#x} in process {pid}"), tally))
            .collect();
        for (title, unit, rows) in [("top kernels", "call", kernels), ("most contended locks", "wait", locks)] {
            if !rows.is_empty() {
                write!(f, "\n  {title}:")?;
            }
            for (name, tally) in rows {
                write!(
                    f,
                    "\n    {:>9} {:>15}  {name}",
                    text::duration(tally.total_ns),
                    text::count(tally.count, unit)
                )?;
            }
        }
        Ok(())
    }
}
