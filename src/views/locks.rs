//! Which locks made threads wait, who held them, and deadlocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde::Serialize;
use tracebus_analysis::{Interval, is_window};
use tracebus_plugin_api::kinds::{LOCK_CALL, LOCK_DEADLOCK, LOCK_HELD, LOCK_RELEASE, WINDOW};
use tracebus_plugin_api::{Batch, Catalog, Event, Frame, NameId, Row, StackId, TrackId, Value};

use super::{Answer, Table, View, ViewOptions};
use crate::text::{duration, or_dash, percent, printable, share, shortened};

/// The text has the stacks of this many locks, this many holders of each, and this many frames of each.
const LOCKS_EXPLAINED: usize = 5;
const HOLDERS_SHOWN: usize = 3;
const FRAMES_SHOWN: usize = 6;

/// A track and its pid.
type Process = Option<(TrackId, i64)>;
/// A lock's number, or else its address.
type Key = (Process, Result<i64, i64>);
/// A thread in a deadlock, its lock and its stack, and the holder's tid.
type Step = (TrackId, String, Option<StackId>, i64);

#[derive(Default)]
struct Tally {
    name: Option<NameId>,
    address: u64,
    waits_ns: Vec<u64>,
    unfinished: u64,
    /// The waiting that each stack caused, and suffered.
    holders: HashMap<StackId, u64>,
    waiters: HashMap<StackId, u64>,
}

/// Slices that do not overlap.
#[derive(Default)]
struct Stretches {
    total_ns: u64,
    hull: Option<Interval>,
}

impl Stretches {
    fn add(&mut self, event: Event) {
        let interval = Interval::of(event);
        add(&mut self.total_ns, event.duration_ns);
        self.hull = Some(self.hull.map_or(interval, |hull| hull.hull(interval)));
    }

    /// Without what the first has before the windows, and the last after them.
    fn within_ns(&self, windows: Option<&Stretches>) -> u64 {
        let hulls = self.hull.zip(windows.and_then(|windows| windows.hull));
        self.total_ns.saturating_sub(hulls.map_or(0, |(own, all)| own.duration_ns() - own.within(all).duration_ns()))
    }
}

#[derive(Default)]
pub struct Locks {
    locks: HashMap<Key, Tally>,
    /// Without holds for reading, which overlap.
    holds: HashMap<Key, Stretches>,
    /// Only mode `all` records an unlock.
    has_all_holds: bool,
    /// By host.
    windows: HashMap<TrackId, Stretches>,
    /// By cycle and position.
    stuck: BTreeMap<(Process, i64, i64), Step>,
}

impl View for Locks {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let [lock, id, name, stack, contended, caused] =
            ["lock", "lock_id", "lock_name", "stack", "contended", "caused"].map(|field| kind.position(field));
        let address = |row: Row| row.get(lock).integer().unwrap_or(0);
        let key = |row: Row| (catalog.process_of(row.event().track), row.get(id).integer().ok_or(address(row)));
        let stack = |row: Row| row.get(stack).stack();
        let blame = |stacks: &mut HashMap<StackId, u64>, row: Row, ns: u64| {
            stack(row).into_iter().for_each(|stack| add(stacks.entry(stack).or_default(), ns));
        };
        for (row, event) in batch.rows(kind).map(|row| (row, row.event())) {
            match kind.name.as_str() {
                LOCK_CALL if row.get(contended) == Value::Bool(true) => {
                    let tally = self.locks.entry(key(row)).or_default();
                    tally.name = row.get(name).name().or(tally.name);
                    tally.address = address(row) as u64;
                    tally.waits_ns.push(event.duration_ns);
                    tally.unfinished += u64::from(event.unfinished);
                    blame(&mut tally.waiters, row, event.duration_ns);
                }
                LOCK_CALL => self.has_all_holds = self.has_all_holds || catalog.name(event.name).ends_with("unlock"),
                LOCK_HELD if catalog.name(event.name).starts_with("read") => {}
                LOCK_HELD => self.holds.entry(key(row)).or_default().add(event),
                LOCK_RELEASE => {
                    if let Value::Uint(caused_ns) = row.get(caused) {
                        blame(&mut self.locks.entry(key(row)).or_default().holders, row, caused_ns);
                    }
                }
                LOCK_DEADLOCK => {
                    let [cycle, position, holder] =
                        ["cycle", "position", "holder_tid"].map(|it| row.get(kind.position(it)).integer().unwrap_or(0));
                    let lock = row.get(name).text(catalog).unwrap_or_default().to_owned();
                    self.stuck.insert((key(row).0, cycle, position), (event.track, lock, stack(row), holder));
                }
                WINDOW if !is_window(catalog, event.track) => {}
                WINDOW => self.windows.entry(catalog.root_of(event.track)).or_default().add(event),
                _ => return,
            }
        }
    }

    fn finish(mut self: Box<Self>, catalog: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        let is_recorded = catalog.kinds().any(|(_, kind)| kind.name == LOCK_CALL);
        ensure!(is_recorded, "locks were not recorded; record with the profile `default` or `locks`");
        let total_ns = |tally: &Tally| tally.waits_ns.iter().fold(0, |sum: u64, &ns| sum.saturating_add(ns));
        let mut ranked: Vec<_> = self.locks.drain().filter(|(_, tally)| !tally.waits_ns.is_empty()).collect();
        ranked.sort_by_cached_key(|(key, tally)| (Reverse(total_ns(tally)), *key));
        let contended_locks = ranked.len();
        let locks = ranked.into_iter().take(options.top).map(|(key, mut tally)| {
            let process = key.0.map(|(process, _)| catalog.track(process));
            let life_ns = process.and_then(|it| Some(it.end_ns?.abs_diff(it.start_ns?)));
            let windows = key.0.and_then(|(process, _)| self.windows.get(&catalog.root_of(process)));
            let span_ns = life_ns.map(|ns| windows.map_or(ns, |windows| ns.min(windows.total_ns)));
            let held_ns = self.holds.get(&key).filter(|_| self.has_all_holds).map(|holds| holds.within_ns(windows));
            let waits = tally.waits_ns.len();
            Lock {
                name: tally.name.map_or_else(|| format!("{:#x}", tally.address), |name| catalog.name(name).to_owned()),
                pid: key.0.map(|(_, pid)| pid),
                address: format!("{:#x}", tally.address),
                waits,
                unfinished: tally.unfinished,
                total_ns: total_ns(&tally),
                p99_ns: *tally.waits_ns.select_nth_unstable((waits * 99).div_ceil(100) - 1).1,
                held_share: held_ns
                    .zip(span_ns)
                    .map(|(held_ns, span_ns)| (held_ns as f64 / span_ns.max(1) as f64).min(1.0)),
                holders: culprits(tally.holders, options.top, catalog),
                waiters: culprits(tally.waiters, options.top, catalog),
            }
        });
        let mut deadlocks = BTreeMap::<_, Vec<_>>::new();
        for (&(process, cycle, _), (thread, lock, stack, holder_tid)) in &self.stuck {
            deadlocks.entry((process, cycle)).or_default().push(Stuck {
                tid: catalog.tid_of(*thread),
                thread: &catalog.track(*thread).name,
                waits_for: lock,
                holder_tid: *holder_tid,
                stack: stack.map(|stack| frames_of(stack, catalog)).unwrap_or_default(),
            });
        }
        answer.give(&Findings { contended_locks, locks: locks.collect(), deadlocks: deadlocks.into_values().collect() })
    }
}

fn add(sum: &mut u64, ns: u64) {
    *sum = sum.saturating_add(ns);
}

fn frames_of(stack: StackId, catalog: &Catalog) -> Vec<&Frame> {
    catalog.stack(stack).map(|(_, frame)| frame).collect()
}

fn culprits(stacks: HashMap<StackId, u64>, top: usize, catalog: &Catalog) -> Vec<Culprit<'_>> {
    let mut stacks: Vec<_> = stacks.into_iter().collect();
    stacks.sort_unstable_by_key(|&(stack, ns)| (Reverse(ns), stack));
    let culprit = |(stack, waiting_ns)| Culprit {
        function: &catalog.call_site(stack).function,
        waiting_ns,
        stack: frames_of(stack, catalog),
    };
    stacks.into_iter().take(top).map(culprit).collect()
}

#[derive(Serialize)]
struct Findings<'a> {
    contended_locks: usize,
    locks: Vec<Lock<'a>>,
    deadlocks: Vec<Vec<Stuck<'a>>>,
}

#[derive(Serialize)]
struct Lock<'a> {
    name: String,
    pid: Option<i64>,
    address: String,
    waits: usize,
    unfinished: u64,
    total_ns: u64,
    p99_ns: u64,
    held_share: Option<f64>,
    holders: Vec<Culprit<'a>>,
    waiters: Vec<Culprit<'a>>,
}

#[derive(Serialize)]
struct Culprit<'a> {
    function: &'a str,
    waiting_ns: u64,
    /// Innermost first.
    stack: Vec<&'a Frame>,
}

#[derive(Serialize)]
struct Stuck<'a> {
    tid: i64,
    thread: &'a str,
    waits_for: &'a str,
    holder_tid: i64,
    stack: Vec<&'a Frame>,
}

/// The program's own frames, if it has any there.
fn write_stack(f: &mut fmt::Formatter, stack: &[&Frame]) -> fmt::Result {
    let has_own = stack.iter().any(|frame| !frame.is_library());
    let mut shown = stack.iter().filter(|frame| !has_own || !frame.is_library()).take(FRAMES_SHOWN);
    shown.try_for_each(|frame| writeln!(f, "      {}", shortened(&frame.to_string(), 200)))
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for cycle in &self.deadlocks {
            writeln!(f, "Deadlock")?;
            for Stuck { tid, thread, waits_for, holder_tid, stack } in cycle {
                let step = format!("thread {tid} ({thread}) waits for {waits_for}, and so for thread {holder_tid}");
                writeln!(f, "  {}", printable(&step))?;
                write_stack(f, stack)?;
            }
            writeln!(f)?;
        }
        if self.contended_locks == 0 {
            return writeln!(f, "The trace has no wait for a lock.");
        }
        let mut table = Table::new(["waiting", "waits", "p99", "held", "pid", "lock"]);
        for lock in &self.locks {
            let held = or_dash(lock.held_share.map(share));
            let pid = lock.pid.map(|pid| pid.to_string()).unwrap_or_default();
            table.row([
                duration(lock.total_ns),
                lock.waits.to_string(),
                duration(lock.p99_ns),
                held,
                pid,
                lock.name.clone(),
            ]);
        }
        write!(f, "Locks by the waiting that they caused ({} of {})\n{table}", self.locks.len(), self.contended_locks)?;
        for lock in self.locks.iter().take(LOCKS_EXPLAINED) {
            writeln!(f, "\n{}", printable(&lock.name))?;
            if lock.unfinished > 0 {
                writeln!(f, "  still waiting at the end: {}", lock.unfinished)?;
            }
            let holders =
                lock.holders.iter().take(HOLDERS_SHOWN).map(|it| ("caused by a holder that released it in", it));
            for (role, it) in holders.chain(lock.waiters.first().map(|it| ("spent by waiters in", it))) {
                writeln!(f, "  {} ({}) {role}", duration(it.waiting_ns), percent(it.waiting_ns, lock.total_ns))?;
                write_stack(f, &it.stack)?;
            }
        }
        Ok(())
    }
}
