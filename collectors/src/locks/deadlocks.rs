//! Finds the cycles among the threads that were still waiting when their process ended.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use tracebus_plugin_api::{Event, Sink, Value};

use super::kinds::{Call, Kinds};
use super::waits::Wait;

struct Stuck {
    wait: Wait,
    is_join: bool,
    /// The threads that it waits for: several, if they hold a read lock.
    holders: Vec<i64>,
}

/// `holders` has the holds that were traced, and each wait has the owner that its lock names.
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
    let tid_of = |it: &Stuck| sink.catalog().thread_of(it.wait.call.thread).map_or(0, |(_, tid)| tid);
    let stuck: IndexMap<i64, Stuck> = stuck.into_iter().map(|it| (tid_of(&it), it)).collect();
    for (number, cycle) in cycles(&stuck).into_iter().enumerate() {
        let formed_ns = cycle.iter().map(|tid| stuck[tid].wait.call.start_ns).max().unwrap_or(0);
        let mut steps = Vec::new();
        for (position, (tid, holder)) in cycle.iter().zip(cycle.iter().cycle().skip(1)).enumerate() {
            let Stuck { wait, is_join, .. } = &stuck[tid];
            let (thread, lock) = (&sink.catalog().track(wait.call.thread).name, sink.catalog().name(wait.name));
            let held = if *is_join { String::new() } else { format!(", held by thread {holder}") };
            steps.push(format!("thread {tid} ({thread}) waits for {lock}{held}"));
            let ([id, name, stack], lock) = (wait.description(wait.stack), Value::Address(wait.call.lock));
            let [number, position] = [number, position].map(|it| Value::Uint(it as u64));
            let event = Event::at(wait.call.thread, sink.name("deadlock"), formed_ns);
            sink.emit(kinds.deadlock, event, &[lock, id, name, stack, Value::Int(*holder), number, position]);
        }
        sink.note(format!("deadlock: {}", steps.join("; ")));
    }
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
