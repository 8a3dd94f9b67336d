//! Joins each wait to the releases that it waited for.
//!
//! The records of different threads come in no order, so changes are queued, and applied by time once the recorder
//! has read everything up to that time. A release has caused the waiting of all threads since the release before.
//! A wait's holder is the one behind the longest stretch of it.

use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_agent::protocol::locks::Family;
use tracebus_plugin_api::{Event, FlowId, FlowScope, NameId, Sink, StackId, TrackId, Value};

use super::kinds::{self, Call, Kinds, lock_id, present};

/// Numbers from here on, which no address has, stand for the place where a lock is taken.
pub const BY_PLACE: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub struct Wait {
    pub call: Call,
    pub number: u64,
    pub name: NameId,
    pub stack: Option<StackId>,
    /// The tid in the lock's owner field, as far as that is known; else 0.
    pub owner: u32,
    pub timed: bool,
    /// False for a wait on a signal, such as a Rust condition variable.
    pub is_contention: bool,
}

#[derive(Clone, Copy)]
pub struct Release {
    pub thread: TrackId,
    pub stack: Option<StackId>,
    pub returns_permit: bool,
}

pub enum Change {
    Begin(Wait),
    Release(Release),
    /// There is no result if the call never returned.
    End {
        thread: TrackId,
        result: Option<u32>,
        contended: bool,
    },
    /// The end was dropped.
    Lost {
        thread: TrackId,
    },
}

/// A release, and the time since the one before.
#[derive(Clone, Copy)]
struct Stretch {
    release: Release,
    end_ns: i64,
    length_ns: i64,
}

struct Waiter {
    wait: Wait,
    /// The part of the wait up to the first release.
    first: Option<Stretch>,
}

/// A lock, for as long as any thread waits for it.
#[derive(Default)]
struct Awaited {
    waiters: IndexMap<TrackId, Waiter, foldhash::fast::RandomState>,
    /// The waiters that have seen no release yet.
    newcomers: Vec<TrackId>,
    /// Each is longer than all after it, so the longest since any time is the first one after that time.
    stretches: Vec<Stretch>,
    /// The arrow from the last release, until a thread acquires the lock.
    arrow: Option<FlowId>,
    /// The sum of all waiting since the last release, up to `counted_ns`.
    caused_ns: u64,
    counted_ns: i64,
}

#[derive(Default)]
pub struct Waits {
    queue: Vec<(i64, u64, Change)>,
    /// By address, or by the number of a lock that is known by its place alone.
    locks: HashMap<u64, Awaited>,
    /// That number, by the futex of each thread that waits for such a lock.
    parked: HashMap<u64, u64>,
    flows: Option<FlowScope>,
    arrows: u64,
    /// The waits that never returned, with their ends.
    pub unfinished: Vec<(Wait, i64)>,
}

fn stack_value(stack: Option<StackId>) -> Value<'static> {
    stack.map_or(Value::Absent, Value::Stack)
}

impl Wait {
    /// The fields `lock_id`, `lock_name` and `stack`.
    pub fn description(&self, stack: Option<StackId>) -> [Value<'static>; 3] {
        [lock_id(self.number), Value::Name(self.name), stack_value(stack)]
    }
}

impl Waits {
    pub fn push(&mut self, time_ns: i64, lock: u64, change: Change) {
        self.queue.push((time_ns, lock, change));
    }

    pub fn open(&mut self) -> impl Iterator<Item = &mut Wait> {
        self.locks.values_mut().flat_map(|lock| lock.waiters.values_mut()).map(|waiter| &mut waiter.wait)
    }

    /// Applies the changes before a time.
    pub fn advance(&mut self, until_ns: i64, kinds: &Kinds, sink: &mut Sink) {
        let mut queue = std::mem::take(&mut self.queue);
        queue.sort_by_key(|change| change.0);
        for (time_ns, address, change) in queue.drain(..queue.partition_point(|change| change.0 < until_ns)) {
            let key = match change {
                Change::Begin(Wait { number: number @ BY_PLACE.., .. }) => {
                    *self.parked.entry(address).insert_entry(number).get()
                }
                Change::End { .. } | Change::Lost { .. } => self.parked.remove(&address).unwrap_or(address),
                _ => self.parked.get(&address).copied().unwrap_or(address),
            };
            let lock = self.locks.entry(key).or_default();
            // A wait's start can come late, since the thread copied its stack before it said so.
            let passed_ns = time_ns.max(lock.counted_ns).abs_diff(lock.counted_ns);
            lock.caused_ns = lock.caused_ns.saturating_add(passed_ns.saturating_mul(lock.waiters.len() as u64));
            lock.counted_ns = time_ns.max(lock.counted_ns);
            let mut new_arrow = |sink: &mut Sink| {
                self.arrows += 1;
                self.flows.get_or_insert_with(|| sink.flow_scope()).flow(self.arrows)
            };
            match change {
                Change::Begin(wait) => {
                    lock.newcomers.push(wait.call.thread);
                    lock.waiters.insert(wait.call.thread, Waiter { wait, first: None });
                }
                Change::Release(release) if !lock.waiters.is_empty() => {
                    lock.release(release, time_ns, new_arrow(sink), kinds, sink)
                }
                Change::Release(_) => {}
                Change::Lost { thread } => _ = lock.waiters.swap_remove(&thread),
                Change::End { thread, result, contended } => {
                    if let Some(waiter) = lock.waiters.swap_remove(&thread) {
                        let wait = lock.end(&waiter, time_ns, result, contended, kinds, sink);
                        self.unfinished.extend(result.is_none().then_some((wait, time_ns)));
                        if result == Some(0) && waiter.first.is_some() {
                            lock.draw_arrow(&wait, time_ns, new_arrow, kinds, sink);
                        }
                    }
                }
            }
            if lock.waiters.is_empty() {
                self.locks.remove(&key);
            }
        }
        self.queue = queue;
    }
}

impl Awaited {
    fn release(&mut self, release: Release, time_ns: i64, arrow: FlowId, kinds: &Kinds, sink: &mut Sink) {
        let since = |start_ns: i64| Stretch { release, end_ns: time_ns, length_ns: time_ns.saturating_sub(start_ns) };
        for thread in self.newcomers.drain(..) {
            if let Some(waiter) = self.waiters.get_mut(&thread) {
                waiter.first = Some(since(waiter.wait.call.start_ns));
                waiter.wait.owner = 0;
            }
        }
        let stretch = since(self.stretches.last().map_or(time_ns, |last| last.end_ns));
        self.stretches.truncate(self.stretches.partition_point(|earlier| earlier.length_ns > stretch.length_ns));
        self.stretches.push(stretch);
        self.arrow = Some(arrow);
        let (wait, caused_ns) = (self.waiters[0].wait, std::mem::take(&mut self.caused_ns));
        let caused = present(wait.is_contention || release.returns_permit, Value::Uint(caused_ns));
        emit_release(&wait, stretch, caused, arrow, kinds, sink);
    }

    fn end(
        &self,
        waiter: &Waiter,
        end_ns: i64,
        result: Option<u32>,
        contended: bool,
        kinds: &Kinds,
        sink: &mut Sink,
    ) -> Wait {
        let Waiter { wait, first } = *waiter;
        let holder = first.map(|first| {
            let later = self.stretches.get(self.stretches.partition_point(|it| it.end_ns <= first.end_ns));
            later.filter(|later| later.length_ns > first.length_ns).unwrap_or(&first).release
        });
        let released_by = holder.and_then(|holder| sink.catalog().thread_of(holder.thread)).map(|(_, tid)| tid);
        let holder_tid = released_by.unwrap_or(wait.owner.into());
        // A futex that had changed by the time of the call did not sleep.
        let slept = wait.call.family() != Family::Futex || result != Some(libc::EAGAIN as u32);
        let contended = contended && slept && (wait.is_contention || holder.is_some_and(|it| it.returns_permit));
        let [id, name, stack] = wait.description(wait.stack);
        let event = Event::span(wait.call.thread, kinds.name_of(wait.call), wait.call.start_ns, end_ns);
        let values = [
            Value::Address(wait.call.lock),
            present(contended, Value::Bool(true)),
            kinds::result(result.unwrap_or(0)),
            id,
            name,
            stack,
            present(holder_tid != 0, Value::Int(holder_tid)),
            stack_value(holder.and_then(|holder| holder.stack)),
        ];
        sink.emit(kinds.wait, event.unfinished(result.is_none()), &values);
        wait
    }

    /// Where one release lets in several threads, such as readers, it is written again for each further arrow.
    fn draw_arrow(
        &mut self,
        wait: &Wait,
        time_ns: i64,
        new_arrow: impl FnOnce(&mut Sink) -> FlowId,
        kinds: &Kinds,
        sink: &mut Sink,
    ) {
        let Some(&last) = self.stretches.last() else { return };
        let arrow = self.arrow.take().unwrap_or_else(|| {
            let arrow = new_arrow(sink);
            emit_release(wait, last, Value::Absent, arrow, kinds, sink);
            arrow
        });
        let event = Event::at(wait.call.thread, kinds.acquired, time_ns);
        sink.emit(kinds.acquire, event, &[Value::Address(wait.call.lock), Value::FlowIn(arrow)]);
    }
}

fn emit_release(wait: &Wait, stretch: Stretch, caused: Value, arrow: FlowId, kinds: &Kinds, sink: &mut Sink) {
    let [id, name, stack] = wait.description(stretch.release.stack);
    let event = Event::at(stretch.release.thread, kinds.released, stretch.end_ns);
    sink.emit(kinds.release, event, &[Value::Address(wait.call.lock), id, name, stack, caused, Value::FlowOut(arrow)]);
}
