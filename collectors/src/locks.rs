//! The `locks` collector.

use std::collections::BTreeSet;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_agent::protocol::locks::{ACQUIRED, CONTENDED, FUNCTION_NAMES, RELEASED, RESULT, UNTRACED};
use tracebus_agent::protocol::{channel, records, variables};
use tracebus_plugin_api::kinds::{LOCK_CALL, LOCK_HELD};
use tracebus_plugin_api::{
    Collector, CollectorConfig, Event, Kind, KindId, Launch, NameId, Notice, Plugin, Result, Role, Run, Shape, Sink,
    Stream, Track, TrackId, Type, Value, register, settings,
};

settings! {
    /// Calls on pthread mutexes, and the intervals for which each was held.
    struct Settings {
        /// Which calls to record: those that had to wait, or all.
        mode: Mode = Mode::Contended,
    }
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Contended,
    All,
}

register!(Plugin::collector::<Settings>("locks"));

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        let mode = match self.mode {
            Mode::Contended => "contended",
            Mode::All => "all",
        };
        launch.environment.push((variables::name(variables::LOCKS), mode.into()));
        launch.intercept_locks = true;
        launch.channel = Some(channel::LOCKS);
        let call = Kind::new(LOCK_CALL, Shape::Slice)
            .field("lock", Type::Address)
            .field("contended", Type::Bool)
            .field("result", Type::Int);
        let vocabulary = Vocabulary {
            call: sink.kind(call),
            held: sink.kind(Kind::new(LOCK_HELD, Shape::Slice).field("lock", Type::Address)),
            functions: FUNCTION_NAMES.map(|name| sink.name(name)),
            mutex_held: sink.name("mutex held"),
        };
        Ok(Box::new(Locks { vocabulary, threads: HashMap::default(), broken_holds: 0, handovers: HashMap::default() }))
    }
}

struct Vocabulary {
    call: KindId,
    held: KindId,
    functions: [NameId; FUNCTION_NAMES.len()],
    mutex_held: NameId,
}

struct Locks {
    vocabulary: Vocabulary,
    threads: HashMap<TrackId, Thread>,
    /// Holds whose end is known but whose start was dropped.
    broken_holds: u64,
    /// By process.
    handovers: HashMap<TrackId, Handovers>,
}

/// Programs use a mutex as a semaphore, and unlock it on another thread. The two threads' records come in no
/// order, so such holds are joined to their ends when the process is over.
#[derive(Default)]
struct Handovers {
    /// Holds that their own thread never ended: its track of holds, the lock, and the start and latest end.
    holds: Vec<(TrackId, u64, [i64; 2])>,
    /// The lock and time of each release that ended no hold of its thread.
    releases: BTreeSet<(u64, i64)>,
}

/// A call that has not returned yet.
#[derive(Clone, Copy)]
struct Blocked {
    name: NameId,
    lock: u64,
    start_ns: i64,
    contended: bool,
}

struct Thread {
    track: TrackId,
    holds_track: Option<TrackId>,
    blocked: Option<Blocked>,
    /// The lock taken last and when: nearly always the next one released, which spares a table lookup.
    newest_hold: Option<(u64, i64)>,
    older_holds: HashMap<u64, i64>,
    skipped: bool,
}

impl Thread {
    fn new(track: TrackId) -> Self {
        Thread {
            track,
            holds_track: None,
            blocked: None,
            newest_hold: None,
            older_holds: HashMap::default(),
            skipped: false,
        }
    }

    /// Returns an earlier hold that this thread can no longer end, if that leaves one.
    #[inline]
    fn acquire(&mut self, lock: u64, time_ns: i64) -> Option<(u64, i64)> {
        let (older, start_ns) = self.newest_hold.replace((lock, time_ns))?;
        if older == lock { Some((older, start_ns)) } else { Some((older, self.older_holds.insert(older, start_ns)?)) }
    }

    /// When the hold began.
    #[inline]
    fn release(&mut self, lock: u64) -> Option<i64> {
        self.newest_hold.take_if(|hold| hold.0 == lock).map(|hold| hold.1).or_else(|| self.older_holds.remove(&lock))
    }

    #[inline(always)]
    fn holds_track(&mut self, sink: &mut Sink) -> TrackId {
        *self.holds_track.get_or_insert_with(|| sink.track(Track::new(self.track, "locks held", Role::Group)))
    }

    fn abandon_blocked(&mut self, words: &Vocabulary, time_ns: i64, sink: &mut Sink) {
        if let Some(call) = self.blocked.take() {
            let event = Event::span(self.track, call.name, call.start_ns, time_ns).unfinished(true);
            sink.emit(words.call, event, &[Value::Address(call.lock), flag(call.contended), Value::Absent]);
        }
    }
}

impl Vocabulary {
    #[inline(always)]
    fn emit_hold(&self, track: TrackId, lock: u64, times_ns: [i64; 2], unfinished: bool, sink: &mut Sink) {
        let event = Event::span(track, self.mutex_held, times_ns[0], times_ns[1]).unfinished(unfinished);
        sink.emit(self.held, event, &[Value::Address(lock)]);
    }
}

/// Left out when false, so that the usual call carries one argument.
#[inline(always)]
fn flag(value: bool) -> Value<'static> {
    if value { Value::Bool(true) } else { Value::Absent }
}

impl Collector for Locks {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        let vocabulary = &self.vocabulary;
        let thread = self.threads.entry(stream.thread).or_insert_with(|| Thread::new(stream.thread));
        for record in records(words) {
            let ([lock, start_ticks, end @ ..], Some(&name)) =
                (record.body, vocabulary.functions.get(usize::from(record.head.op)))
            else {
                continue;
            };
            let (lock, mut start_ns, flags) = (*lock, stream.clock.to_ns(*start_ticks), record.head.small);
            if let Some(blocked) = thread.blocked {
                if (blocked.name, blocked.lock) == (name, lock) && !end.is_empty() {
                    (thread.blocked, start_ns) = (None, blocked.start_ns);
                } else if !blocked.contended || end.is_empty() {
                    // The thread was cancelled in a condition wait, or jumped out of the call.
                    thread.abandon_blocked(vocabulary, start_ns, sink);
                }
            }
            if flags & RELEASED != 0 {
                match thread.release(lock) {
                    Some(since_ns) => {
                        vocabulary.emit_hold(thread.holds_track(sink), lock, [since_ns, start_ns], false, sink)
                    }
                    None if thread.skipped => self.broken_holds += 1,
                    None => _ = self.handovers.entry(stream.process).or_default().releases.insert((lock, start_ns)),
                }
            }
            let contended = flags & CONTENDED != 0;
            if let [end_ticks] = *end {
                let end_ns = stream.clock.to_ns(end_ticks);
                let result = if flags & RESULT == 0 { Value::Absent } else { Value::Int((flags & RESULT).into()) };
                let event = Event::span(stream.thread, name, start_ns, end_ns);
                sink.emit(vocabulary.call, event, &[Value::Address(lock), flag(contended), result]);
                if flags & ACQUIRED != 0
                    && let Some((left, since_ns)) = thread.acquire(lock, end_ns)
                {
                    let hold = (thread.holds_track(sink), left, [since_ns, end_ns]);
                    self.handovers.entry(stream.process).or_default().holds.push(hold);
                }
            } else if flags & UNTRACED == 0 {
                thread.blocked = Some(Blocked { name, lock, start_ns, contended });
            }
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        if notice == Notice::Skipped {
            // What was open may have ended among the dropped records.
            let thread = self.threads.entry(track).or_insert_with(|| Thread::new(track));
            *thread = Thread { holds_track: thread.holds_track, skipped: true, ..Thread::new(track) };
        } else if let Some(mut thread) = self.threads.remove(&track) {
            thread.abandon_blocked(&self.vocabulary, time_ns, sink);
            let holds = std::mem::take(&mut thread.older_holds).into_iter().chain(thread.newest_hold);
            let process = sink.catalog().process_of(track).map_or(track, |(process, _)| process);
            for (lock, since_ns) in holds {
                self.handovers.entry(process).or_default().holds.push((
                    thread.holds_track(sink),
                    lock,
                    [since_ns, time_ns],
                ));
            }
        }
        if let Some(Handovers { holds, releases }) = self.handovers.remove(&track) {
            for (track, lock, [since_ns, latest_ns]) in holds {
                let end_ns = releases.range((lock, since_ns)..=(lock, latest_ns.max(since_ns))).next().map(|it| it.1);
                self.vocabulary.emit_hold(track, lock, [since_ns, end_ns.unwrap_or(latest_ns)], end_ns.is_none(), sink);
            }
        }
        Ok(())
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        if self.broken_holds > 0 {
            sink.gap("some holds began among dropped records", self.broken_holds, Some(run.now_ns));
        }
        Ok(())
    }
}
