//! Pairs begins with ends. The format lets them come in any order, though they rarely do.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracebus_plugin_api::{Event, NameId};

use super::tracks::Pair;
use crate::sources::import::{OpenKind, OwnedArguments};

/// Where begins and ends are matched.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Nest {
    Thread(Pair),
    /// An id within a category.
    Async(u64),
}

/// A slice whose end has not come yet.
pub struct Begun {
    pub kind: OpenKind,
    pub event: Event,
    pub offset: u64,
    pub arguments: OwnedArguments,
}

/// An end that file order could not place.
pub struct Ended {
    pub name: Option<NameId>,
    pub time_ns: i64,
    pub offset: u64,
    pub arguments: OwnedArguments,
}

/// A nest is paired in file order, which needs little memory, until an end does not fit. The rest of it then waits
/// for the end of the file, and is paired by time.
#[derive(Default)]
pub struct Nests {
    open: HashMap<Nest, Vec<Begun>>,
    waiting: BTreeMap<Nest, Vec<Ended>>,
}

/// The innermost open slice, with this name if one is given.
fn innermost(open: &[Begun], name: Option<NameId>) -> Option<usize> {
    open.iter().rposition(|begun| name.is_none_or(|name| name == begun.event.name))
}

impl Nests {
    pub fn begin(&mut self, nest: Nest, begun: Begun) {
        self.open.entry(nest).or_default().push(begun);
    }

    /// The slice that an end closes; `None` if the end must [`wait`](Self::wait).
    pub fn end(&mut self, nest: Nest, name: Option<NameId>, time_ns: i64) -> Option<Begun> {
        let open = self.open.get_mut(&nest).filter(|_| !self.waiting.contains_key(&nest))?;
        let begun = open.remove(innermost(open, name).filter(|&at| open[at].event.start_ns <= time_ns)?);
        if open.is_empty() && matches!(nest, Nest::Async(_)) {
            self.open.remove(&nest);
        }
        Some(begun)
    }

    pub fn wait(&mut self, nest: Nest, ended: Ended) {
        self.waiting.entry(nest).or_default().push(ended);
    }

    /// Hands each waiting end to `close`, with its begin if it has one. Returns the slices that never end.
    pub fn finish(mut self, mut close: impl FnMut(Option<Begun>, Ended)) -> Vec<Begun> {
        let mut unfinished = Vec::new();
        for (nest, mut ends) in self.waiting {
            let mut begins = self.open.remove(&nest).unwrap_or_default();
            begins.sort_by_key(|begun| begun.event.start_ns);
            ends.sort_by_key(|ended| ended.time_ns);
            let (mut begins, mut open) = (begins.into_iter().peekable(), Vec::new());
            for ended in ends {
                let is_earlier = |it: &Begun| (it.event.start_ns, it.offset) < (ended.time_ns, ended.offset);
                open.extend(std::iter::from_fn(|| begins.next_if(is_earlier)));
                // On a thread, an end may have another name than its begin.
                let any = || innermost(&open, None).filter(|_| matches!(nest, Nest::Thread(_)));
                close(innermost(&open, ended.name).or_else(any).map(|at| open.remove(at)), ended);
            }
            unfinished.extend(open.into_iter().chain(begins));
        }
        unfinished.extend(self.open.into_values().flatten());
        unfinished.sort_by_key(|begun| (begun.event.track, begun.event.start_ns));
        unfinished
    }
}
