//! Time by kernel, copy, call, range and lock, for the closing summary, the default report and `diff`.

use std::cmp::Reverse;

use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_analysis::Durations;
use tracebus_analysis::is_activity;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, GPU_MEMSET, LOCK_CALL, MARKER};
use tracebus_plugin_api::{Batch, Catalog, Event, Kind, NameId, Value};

/// Past this many, the lesser half is forgotten: a program can contend on any number of short-lived locks.
const MAX_TALLIED: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    Kernels,
    Copies,
    Calls,
    Ranges,
    /// Waits for a lock that another thread held.
    Locks,
    Others,
}

impl Topic {
    pub fn of(kind: &Kind) -> Option<Topic> {
        Some(match kind.name.as_str() {
            _ if !is_activity(kind) => return None,
            GPU_KERNEL => Topic::Kernels,
            GPU_COPY | GPU_MEMSET => Topic::Copies,
            GPU_API => Topic::Calls,
            MARKER => Topic::Ranges,
            LOCK_CALL => Topic::Locks,
            _ => Topic::Others,
        })
    }
}

/// What an event's time is counted for, in the ids of one catalog.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Named(NameId),
    /// A wait whose first record was dropped has no name, and only the address for an id.
    Lock {
        name: Option<NameId>,
        pid: i64,
        id: i64,
    },
}

impl Subject {
    /// The name that it has in every run, if any.
    pub fn name(self) -> Option<NameId> {
        match self {
            Subject::Named(name) => Some(name),
            Subject::Lock { name, .. } => name,
        }
    }

    fn label(self, catalog: &Catalog) -> String {
        match self {
            Subject::Named(name) | Subject::Lock { name: Some(name), .. } => catalog.name(name).to_owned(),
            Subject::Lock { pid, id, .. } => format!("{id:#x} in process {pid}"),
        }
    }
}

/// Visits the events of a batch that count, each with the bytes that it moved.
pub fn visit(catalog: &Catalog, batch: &Batch, mut visit: impl FnMut(Subject, Event, u64)) {
    let kind = catalog.kind(batch.kind);
    let [bytes, contended, address, name, id] =
        ["bytes", "contended", "lock", "lock_name", "lock_id"].map(|field| kind.position(field));
    if kind.name != LOCK_CALL {
        for row in batch.rows(kind) {
            visit(Subject::Named(row.event().name), row.event(), row.get(bytes).integer().unwrap_or(0).max(0) as u64);
        }
        return;
    }
    for row in batch.rows(kind).filter(|row| matches!(row.get(contended), Value::Bool(true))) {
        let name = row.get(name).name();
        let id = name.and(row.get(id).integer()).or(row.get(address).integer()).unwrap_or(0);
        let pid = catalog.pid_of(row.event().track);
        visit(Subject::Lock { name, pid, id }, row.event(), 0);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub durations: Durations,
    pub bytes: u64,
    /// How many share the name, which matters for locks.
    pub subjects: u64,
}

impl Tally {
    pub fn add(&mut self, duration_ns: u64, bytes: u64) {
        self.durations.add(duration_ns);
        self.bytes = self.bytes.saturating_add(bytes);
    }

    pub fn total_ns(&self) -> u64 {
        self.durations.total_ns.try_into().unwrap_or(u64::MAX)
    }

    pub fn mean_ns(&self) -> u64 {
        self.total_ns() / self.durations.count.max(1)
    }
}

/// The tallies of one topic.
#[derive(Default)]
pub struct Tallies {
    pub all: Tally,
    by_label: IndexMap<String, Tally>,
    places: HashMap<Subject, usize>,
}

impl Tallies {
    pub fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        visit(catalog, batch, |subject, event, bytes| {
            let place = *self.places.entry(subject).or_insert_with(|| {
                let entry = self.by_label.entry(subject.label(catalog));
                let place = entry.index();
                entry.or_default().subjects += 1;
                place
            });
            self.by_label[place].add(event.duration_ns, bytes);
            self.all.add(event.duration_ns, bytes);
        });
        if self.places.len().max(self.by_label.len()) > MAX_TALLIED {
            self.by_label.sort_unstable_by_key(|_, tally| Reverse(tally.total_ns()));
            self.by_label.truncate(MAX_TALLIED / 2);
            self.forget_ids();
        }
    }

    /// Call this before the batches of another catalog.
    pub fn forget_ids(&mut self) {
        self.places.clear();
    }

    pub fn names(&self) -> usize {
        self.by_label.len()
    }

    pub fn largest(&self, count: usize) -> Vec<(&str, Tally)> {
        let mut all: Vec<_> = self.by_label.iter().map(|(label, &tally)| (label.as_str(), tally)).collect();
        all.sort_unstable_by_key(|&(label, tally)| (Reverse(tally.total_ns()), label));
        all.truncate(count);
        all
    }
}
