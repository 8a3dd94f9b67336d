//! Finds the cycles among waiting threads.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use tracebus_plugin_api::{Catalog, Event, Sink, Value};

use super::kinds::{Call, Kinds};
use super::waits::Wait;

struct Stuck {
    wait: Wait,
    is_join: bool,
    /// The threads that it waits for: several, if they hold a read lock.
    holders: Vec<i64>,
}

/// For a process that runs on, so that a dump of it names the cycle. A thread that waits for itself is left out:
/// its mutex may be one that another thread unlocks.
pub fn warn(waits: impl Iterator<Item = Wait>, sink: &mut Sink) {
    let stuck =
        waits.filter(|it| !it.timed).map(|wait| Stuck { wait, is_join: false, holders: vec![wait.owner.into()] });
    let stuck = by_tid(stuck, sink.catalog());
    for cycle in cycles(&stuck).into_iter().filter(|cycle| cycle.len() > 1) {
        sink.note(describe(&cycle, &stuck, sink.catalog()));
    }
}

/// For the threads that still waited when their process ended. `holders` has the holds that were traced, and each
/// wait has the owner that its lock names.
pub fn report(
    waits: impl Iterator<Item = Wait>,
    joins: impl Iterator<Item = (Call, u32)>,
    holders: &HashMap<u64, Vec<i64>>,
    kinds: &Kinds,
    sink: &mut Sink,
) {
    let waits = waits.filter(|wait| !wait.timed).map(|wait| {
        let traced = holders.get(&wait.call.lock).filter(|_| wait.owner == 0);
        Stuck { wait, is_join: false, holders: traced.cloned().unwrap_or(vec![wait.owner.into()]) }
    });
    let mut stuck: Vec<_> = waits.collect();
    stuck.extend(joins.map(|(call, owner)| {
        let name = sink.name(&format!("the end of thread {owner}"));
        let wait = Wait { call, number: 0, name, stack: None, owner, timed: false, is_contention: false };
        Stuck { wait, is_join: true, holders: vec![owner.into()] }
    }));
    let stuck = by_tid(stuck.into_iter(), sink.catalog());
    for (number, cycle) in cycles(&stuck).into_iter().enumerate() {
        let formed_ns = cycle.iter().map(|tid| stuck[tid].wait.call.start_ns).max().unwrap_or(0);
        for (position, (tid, holder)) in steps(&cycle).enumerate() {
            let wait = &stuck[tid].wait;
            let ([id, name, stack], lock) = (wait.description(wait.stack), Value::Address(wait.call.lock));
            let [number, position] = [number, position].map(|it| Value::Uint(it as u64));
            let event = Event::at(wait.call.thread, sink.name("deadlock"), formed_ns);
            sink.emit(kinds.deadlock, event, &[lock, id, name, stack, Value::Int(*holder), number, position]);
        }
        sink.note(describe(&cycle, &stuck, sink.catalog()));
    }
}

fn by_tid(stuck: impl Iterator<Item = Stuck>, catalog: &Catalog) -> IndexMap<i64, Stuck> {
    stuck.map(|it| (catalog.tid_of(it.wait.call.thread), it)).collect()
}

/// Each thread of a cycle with the one that it waits for. The lowest tid comes first, so a cycle has one wording.
fn steps(cycle: &[i64]) -> impl Iterator<Item = (&i64, &i64)> {
    let from_lowest = cycle.iter().cycle().skip((0..cycle.len()).min_by_key(|&at| cycle[at]).unwrap_or(0));
    from_lowest.clone().zip(from_lowest.skip(1)).take(cycle.len())
}

fn describe(cycle: &[i64], stuck: &IndexMap<i64, Stuck>, catalog: &Catalog) -> String {
    let steps = steps(cycle).map(|(tid, holder)| {
        let Stuck { wait, is_join, .. } = &stuck[tid];
        let (thread, lock) = (&catalog.track(wait.call.thread).name, catalog.name(wait.name));
        let held = if *is_join { String::new() } else { format!(", held by thread {holder}") };
        format!("thread {tid} ({thread}) waits for {lock}{held}")
    });
    format!("deadlock: {}", steps.collect::<Vec<_>>().join("; "))
}

/// A depth-first search, with a stack of its own, since a chain of waits can be as long as there are threads.
fn cycles(stuck: &IndexMap<i64, Stuck>) -> Vec<Vec<i64>> {
    let (mut cycles, mut seen) = (Vec::new(), HashSet::default());
    for (&first, waiter) in stuck {
        let mut path: IndexMap<i64, _> =
            seen.insert(first).then(|| (first, waiter.holders.iter())).into_iter().collect();
        while let Some((_, holders)) = path.last_mut() {
            match holders.next().map(|tid| (*tid, path.get_index_of(tid), stuck.get(tid))) {
                None => _ = path.pop(),
                Some((_, Some(start), _)) => cycles.push(path.keys().skip(start).copied().collect()),
                Some((tid, None, Some(next))) if seen.insert(tid) => _ = path.insert(tid, next.holders.iter()),
                Some(_) => {}
            }
        }
    }
    cycles
}
