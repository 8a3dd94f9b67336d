//! Pairs begins with ends. A nest is where they are matched, such as a thread.

use std::collections::{BTreeMap, LinkedList};
use std::hash::Hash;

use foldhash::HashMap;
use tracebus_plugin_api::{Event, NameId};

use super::OwnedArguments;

/// Where a begin or an end stands in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    /// The order of the file means something only among the events of one writer.
    pub writer: u32,
    pub offset: u64,
}

pub struct End {
    pub time_ns: i64,
    pub spot: Spot,
    /// It closes the innermost slice of this name.
    pub name: Option<NameId>,
    /// If there is none, it closes no other.
    pub needs_name: bool,
    pub arguments: OwnedArguments,
}

/// `T` is what a source keeps of the begin.
pub struct Slice<T> {
    pub event: Event,
    pub begin: T,
    pub end_arguments: OwnedArguments,
}

struct Open<T> {
    spot: Spot,
    slice: Slice<T>,
    /// The closed slices inside it that start when it does. If they also end with it, only their
    /// order says which is the outer one, so they are handed on after it.
    twins: LinkedList<Slice<T>>,
}

/// Each writer's events are paired in their order, which needs little memory. An end that does not fit waits for
/// the end of the file, and is paired by time.
pub struct Nests<K, T> {
    /// Whether a writer may put its events in any order. After one misfit, all further ends of that nest then wait.
    may_shuffle: bool,
    open: HashMap<(K, u32), Vec<Open<T>>>,
    waiting: BTreeMap<K, Vec<End>>,
}

fn innermost<T>(open: &[Open<T>], name: Option<NameId>) -> Option<usize> {
    open.iter().rposition(|it| name.is_none_or(|name| name == it.slice.event.name))
}

fn close<T>(open: &mut Vec<Open<T>>, at: usize, end: End, emit: &mut impl FnMut(Slice<T>)) {
    let Open { mut slice, mut twins, .. } = open.remove(at);
    let Event { track, name, start_ns, .. } = slice.event;
    (slice.event, slice.end_arguments) = (Event::span(track, name, start_ns, end.time_ns), end.arguments);
    match open[..at].last_mut().filter(|outer| outer.slice.event.start_ns == start_ns) {
        Some(outer) => {
            outer.twins.push_back(slice);
            outer.twins.append(&mut twins);
        }
        None => [slice].into_iter().chain(twins).for_each(emit),
    }
}

impl<K: Copy + Ord + Hash, T> Nests<K, T> {
    pub fn new(may_shuffle: bool) -> Self {
        Nests { may_shuffle, open: HashMap::default(), waiting: BTreeMap::new() }
    }

    pub fn begin(&mut self, nest: K, spot: Spot, event: Event, begin: T) {
        let slice = Slice { event, begin, end_arguments: OwnedArguments::default() };
        self.open.entry((nest, spot.writer)).or_default().push(Open { spot, slice, twins: LinkedList::new() });
    }

    /// Hands `emit` the slices that are ready.
    pub fn end(&mut self, nest: K, end: End, mut emit: impl FnMut(Slice<T>)) {
        let (key, is_shuffled) = ((nest, end.spot.writer), self.may_shuffle && self.waiting.contains_key(&nest));
        let fits = |it: &Open<T>| !self.may_shuffle || it.slice.event.start_ns <= end.time_ns;
        if let Some(open) = self.open.get_mut(&key).filter(|_| !is_shuffled)
            && let Some(at) = innermost(open, end.name).filter(|&at| fits(&open[at]))
        {
            close(open, at, end, &mut emit);
            if open.is_empty() {
                self.open.remove(&key);
            }
        } else {
            self.waiting.entry(nest).or_default().push(end);
        }
    }

    /// Pairs what is left, and closes at `last_ns` what never ends. Returns where the ends with no begin are.
    pub fn finish(mut self, last_ns: i64, mut emit: impl FnMut(Slice<T>)) -> Vec<Spot> {
        let mut left: BTreeMap<K, Vec<_>> = self.waiting.keys().map(|&nest| (nest, Vec::new())).collect();
        self.open.into_iter().for_each(|((nest, _), open)| left.entry(nest).or_default().extend(open));
        let mut lone = Vec::new();
        for (nest, mut begins) in left {
            let mut ends = self.waiting.remove(&nest).unwrap_or_default();
            begins.sort_by_key(|it| (it.slice.event.start_ns, it.spot));
            ends.sort_by_key(|end| end.time_ns);
            let (mut begins, mut open) = (begins.into_iter().peekable(), Vec::new());
            for end in ends {
                // A begin at the very time of an end follows it, unless its writer put it first or nothing is open.
                while let Some(begin) = begins.next_if(|it| {
                    let wins_tie = open.is_empty() || (it.spot.writer == end.spot.writer && it.spot < end.spot);
                    it.slice.event.start_ns < end.time_ns || (it.slice.event.start_ns == end.time_ns && wins_tie)
                }) {
                    open.push(begin);
                }
                match innermost(&open, end.name).or(innermost(&open, None).filter(|_| !end.needs_name)) {
                    Some(at) => close(&mut open, at, end, &mut emit),
                    None => lone.push(end.spot),
                }
            }
            for Open { mut slice, twins, .. } in open.into_iter().chain(begins) {
                let Event { track, name, start_ns, .. } = slice.event;
                slice.event = Event::span(track, name, start_ns, last_ns).unfinished(true);
                [slice].into_iter().chain(twins).for_each(&mut emit);
            }
        }
        lone
    }
}
