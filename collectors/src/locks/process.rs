//! What `locks` knows of one process: its code, the names of its locks, and who waits.

use std::fs::File;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use tracebus_agent::protocol::locks::Family;
use tracebus_agent::protocol::stack::StackCopy;
use tracebus_plugin_api::{NameId, Sink, StackId, Stream, TrackId};

use super::holds::Handovers;
use super::kinds::{Call, Kinds};
use super::names::FutexUse;
use super::waits::{BY_PLACE, Wait, Waits};
use super::{deadlocks, names};
use crate::procfs;
use crate::stacks::{AddressSpace, Ending, Place, Symbols, Unwinder};

/// How often /proc is read for a process: for its code, and for the owners of locks with long waits.
const PROC_PERIOD_NS: i64 = 100_000_000;
/// A cycle of waits that are this old is a deadlock, though the process still runs.
const STUCK_NS: i64 = 1_000_000_000;
/// Past this many, names are worked out anew. A program can contend on any number of short-lived locks.
const MAX_NAMES: usize = 1 << 18;

/// Shared by all processes.
#[derive(Default)]
pub struct Stacks {
    unwinder: Unwinder,
    symbols: Symbols,
    places: Vec<Place>,
    futexes: HashMap<StackId, FutexUse>,
}

pub struct Process {
    pub waits: Waits,
    pub handovers: Handovers,
    /// Joins that never returned: the call, the tid that it waits for, and its end.
    pub joins: Vec<(Call, u32, i64)>,
    space: AddressSpace,
    /// The dictionary entry of the last map that `space` took in.
    maps_entry: u32,
    /// By address and number.
    names: HashMap<(u64, u64), NameId>,
    next_maps_ns: i64,
    next_owners_ns: i64,
    now_ns: i64,
}

impl Process {
    pub fn new(track: TrackId, sink: &Sink) -> Self {
        Process {
            waits: Waits::default(),
            handovers: Handovers::default(),
            joins: Vec::new(),
            space: AddressSpace::new(sink.catalog().pid_of(track) as i32),
            maps_entry: 0,
            names: HashMap::default(),
            next_maps_ns: 0,
            next_owners_ns: 0,
            now_ns: 0,
        }
    }

    pub fn stack(&mut self, record: &[u64], stream: &Stream, stacks: &mut Stacks, sink: &mut Sink) -> Option<StackId> {
        let StackCopy { maps, registers, words } = StackCopy::read(record)?;
        if maps != 0 && maps != self.maps_entry {
            self.maps_entry = maps;
            self.space.add_all(&(stream.dictionary)(maps));
        }
        let mut unwind = |space: &AddressSpace| stacks.unwinder.unwind(space, registers, words, &mut stacks.places);
        if unwind(&self.space) == Ending::Unmapped && self.now_ns >= self.next_maps_ns {
            self.next_maps_ns = self.now_ns + PROC_PERIOD_NS;
            self.space.add_all(&std::fs::read(procfs::memory_folder(self.space.pid) + "/maps").unwrap_or_default());
            unwind(&self.space);
        }
        Some(stacks.symbols.stack(&stacks.places, sink))
    }

    /// Describes a wait, given the words of its record.
    pub fn wait(
        &mut self,
        call: Call,
        timed: bool,
        words: [u64; 3],
        stack: Option<StackId>,
        stacks: &mut Stacks,
        sink: &mut Sink,
    ) -> Wait {
        let [number, origin, owner] = words;
        let name = self.name(call, number, origin, stack, stacks, sink);
        let wait = Wait {
            call,
            number,
            name,
            stack,
            owner: owner as u32,
            timed,
            is_contention: call.family() != Family::Semaphore,
        };
        if call.family() != Family::Futex {
            return wait;
        }
        let wait = Wait { owner: 0, ..wait };
        let used = stack
            .map(|stack| (stack, *stacks.futexes.entry(stack).or_insert_with(|| FutexUse::of(sink.catalog(), stack))));
        match used {
            Some((_, FutexUse::Lock)) => wait,
            Some((_, FutexUse::Signal)) => Wait { is_contention: false, ..wait },
            // The place that takes the lock is all that stands for it.
            Some((stack, FutexUse::Parking)) => {
                let name = sink.name(&names::describe(call, None, Some(stack), sink.catalog()));
                Wait { name, number: BY_PLACE + u64::from(name.0), ..wait }
            }
            _ => Wait { is_contention: owner == names::FUTEX_MUTEX_WAITED && !timed, ..wait },
        }
    }

    fn name(
        &mut self,
        call: Call,
        number: u64,
        origin: u64,
        stack: Option<StackId>,
        stacks: &mut Stacks,
        sink: &mut Sink,
    ) -> NameId {
        if let Some(&name) = self.names.get(&(call.lock, number)) {
            return name;
        }
        let name = self.space.data_at(call.lock).and_then(Symbols::variable).unwrap_or_else(|| {
            let origin = self.space.code_at(origin.wrapping_sub(1)).map(|place| stacks.symbols.stack(&[place], sink));
            names::describe(call, origin, stack, sink.catalog())
        });
        let name = sink.name(&name);
        if self.names.len() >= MAX_NAMES {
            self.names.clear();
        }
        // Outside a window there are no stacks, and a later wait may give a better name.
        self.names.extend(stack.map(|_| ((call.lock, number), name)));
        name
    }

    /// A lock can pass to a thread that did not wait for it, and in mode `contended` no record says so.
    pub fn check_owners(&mut self, now_ns: i64, sink: &mut Sink) {
        self.now_ns = now_ns;
        if now_ns < self.next_owners_ns {
            return;
        }
        self.next_owners_ns = now_ns + PROC_PERIOD_NS;
        let mut memory = None;
        for wait in self.waits.open().filter(|wait| now_ns - wait.call.start_ns > PROC_PERIOD_NS / 2) {
            let mut owner = [0; 4];
            if let Some(offset) = wait.call.family().owner_offset()
                && let Ok(memory) =
                    memory.get_or_insert_with(|| File::open(procfs::memory_folder(self.space.pid) + "/mem"))
                && memory.read_exact_at(&mut owner, wait.call.lock.wrapping_add(offset as u64)).is_ok()
            {
                wait.owner = u32::from_ne_bytes(owner);
            }
        }
        deadlocks::warn(self.waits.open().filter(|wait| now_ns - wait.call.start_ns > STUCK_NS).map(|it| *it), sink);
    }

    pub fn finish(mut self, end_ns: i64, kinds: &Kinds, sink: &mut Sink) {
        self.waits.advance(i64::MAX, kinds, sink);
        let holders = self.handovers.finish(kinds, sink);
        let waits = self.waits.unfinished.iter().filter(|it| it.1 == end_ns).map(|it| it.0);
        let joins = self.joins.iter().filter(|it| it.2 == end_ns).map(|it| (it.0, it.1));
        deadlocks::report(waits, joins, &holders, kinds, sink);
    }
}
