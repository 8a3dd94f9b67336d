//! The `locks` collector.
//!
//! Calls and holds are the business of one thread, and are written at once (`holds`). A wait needs the records of
//! other threads too, so it is written a little later (`waits`).

mod deadlocks;
mod holds;
mod kinds;
mod names;
mod process;
mod waits;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_agent::protocol::locks::{
    ACQUIRED, CONTENDED, FUNCTIONS, RELEASED, RESULT, RETURNS_PERMIT, TIMED, UNTRACED, stage,
};
use tracebus_agent::protocol::{Record, channel, records, variables};
use tracebus_plugin_api::{
    Collector, CollectorConfig, Event, Launch, Notice, Plugin, Result, Run, Sink, StackId, Stream, TrackId, Value,
    register, settings,
};

use holds::{Hold, Holds};
use kinds::{Call, Kinds, present};
use process::{Process, Stacks};
use waits::{Change, Release};

settings! {
    /// Calls on locks, conditions, barriers, semaphores and futexes; who waited for whom; and deadlocks.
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
        let (threads, processes, stacks) = Default::default();
        Ok(Box::new(Locks { kinds: Kinds::declare(sink), threads, processes, stacks, broken_holds: 0 }))
    }
}

struct Locks {
    kinds: Kinds,
    threads: HashMap<TrackId, Thread>,
    processes: HashMap<TrackId, Process>,
    stacks: Stacks,
    /// Holds whose end is known but whose start was dropped.
    broken_holds: u64,
}

#[derive(Default)]
struct Thread {
    blocked: Option<Blocked>,
    holds: Holds,
    /// Its stack at the last release that a thread waited for.
    release_stack: Option<StackId>,
    skipped: bool,
}

/// A call that has not returned yet.
#[derive(Clone, Copy)]
struct Blocked {
    call: Call,
    /// It waits for a lock, and `waits` will write it.
    for_lock: bool,
    /// The thread that it joins, or 0.
    joined_tid: u32,
}

impl Thread {
    /// The call never returned: the thread was cancelled or ended in it, or jumped out of it.
    fn abandon(&mut self, time_ns: i64, kinds: &Kinds, process: &mut Process, sink: &mut Sink) {
        let Some(Blocked { call, for_lock, .. }) = self.blocked.take() else { return };
        if for_lock {
            process.waits.push(time_ns, call.lock, Change::End { thread: call.thread, result: None, contended: true });
        } else {
            kinds.emit_unfinished(call, time_ns, sink);
        }
    }

    /// Any record but that of a return.
    #[cold]
    fn take_stage(&mut self, call: Call, record: Record, stream: &Stream, within: Within, sink: &mut Sink) {
        let ((kinds, process, stacks), flags) = (within, record.head.small);
        match (flags & stage::MASK, &record.body[2..]) {
            (stage::SLEEPING, &[joined_tid]) => {
                self.abandon(call.start_ns, kinds, process, sink);
                self.blocked = Some(Blocked { call, for_lock: false, joined_tid: joined_tid as u32 });
            }
            (stage::WAITING, &[number, origin, owner, ref stack @ ..]) => {
                self.abandon(call.start_ns, kinds, process, sink);
                self.blocked = Some(Blocked { call, for_lock: true, joined_tid: 0 });
                let stack = process.stack(stack, stream, stacks, sink);
                let wait = process.wait(call, flags & TIMED != 0, [number, origin, owner], stack, stacks, sink);
                process.waits.push(call.start_ns, call.lock, Change::Begin(wait));
            }
            (stage::HANDING_OVER, stack) => {
                self.release_stack = process.stack(stack, stream, stacks, sink).or(self.release_stack);
                let (stack, returns_permit) = (self.release_stack, flags & RETURNS_PERMIT != 0);
                let release = Release { thread: call.thread, stack, returns_permit };
                process.waits.push(call.start_ns, call.lock, Change::Release(release));
            }
            _ => {}
        }
    }
}

type Within<'a> = (&'a Kinds, &'a mut Process, &'a mut Stacks);

impl Collector for Locks {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        let (kinds, thread) = (&self.kinds, self.threads.entry(stream.thread).or_default());
        let process = self.processes.entry(stream.process).or_insert_with(|| Process::new(stream.process, sink));
        for record in records(words) {
            let (&[lock, start_ticks, ref rest @ ..], true) =
                (record.body, usize::from(record.head.op) < FUNCTIONS.len())
            else {
                continue;
            };
            let (flags, start_ns) = (record.head.small, stream.clock.to_ns(start_ticks));
            let mut call = Call { thread: stream.thread, function: record.head.op, lock, start_ns };
            if flags & RELEASED != 0 {
                match thread.holds.release(lock, start_ns, stream.thread, kinds, sink) {
                    true => {}
                    false if thread.skipped => self.broken_holds += 1,
                    false => process.handovers.release(lock, start_ns),
                }
            }
            let (stage::RETURNED, &[end_ticks, ref more @ ..]) = (flags & stage::MASK, rest) else {
                thread.take_stage(call, record, stream, (kinds, process, &mut self.stacks), sink);
                continue;
            };
            let (end_ns, result, contended) = (stream.clock.to_ns(end_ticks), flags & RESULT, flags & CONTENDED != 0);
            let mut waited = false;
            if let Some(blocked) = thread.blocked {
                if (blocked.call.function, blocked.call.lock) == (call.function, lock) {
                    (thread.blocked, call, waited) = (None, blocked.call, blocked.for_lock);
                } else if !blocked.for_lock {
                    thread.abandon(start_ns, kinds, process, sink);
                }
            }
            let event = Event::span(stream.thread, kinds.name_of(call), call.start_ns, end_ns);
            if waited {
                process.waits.push(
                    end_ns,
                    lock,
                    Change::End { thread: stream.thread, result: Some(result), contended },
                );
            } else if let &[second, third, fourth] = more {
                kinds.emit_thread_call(event, [lock, second, third, fourth], Some(result), sink);
            } else if flags & UNTRACED == 0 {
                let values = [Value::Address(lock), present(contended, Value::Bool(true)), kinds::result(result)];
                sink.emit(kinds.call, event, &values);
            }
            if let (&[number], true) = (more, flags & ACQUIRED != 0) {
                let hold = Hold { lock, number, family: call.family(), start_ns: end_ns, depth: 1 };
                if let Some(left) = thread.holds.acquire(hold) {
                    process.handovers.leave(thread.holds.track(stream.thread, sink), left, end_ns);
                }
            }
        }
        Ok(())
    }

    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        for process in self.processes.values_mut() {
            process.waits.advance(run.now_ns, &self.kinds, sink);
            process.check_owners(run.now_ns, sink);
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        let process_track = sink.catalog().process_of(track).map_or(track, |(process, _)| process);
        let Some(process) = self.processes.get_mut(&process_track) else { return Ok(()) };
        if notice == Notice::Skipped {
            // What was open may have ended among the dropped records.
            let thread = self.threads.entry(track).or_default();
            if let Some(Blocked { call, for_lock: true, .. }) = thread.blocked {
                process.waits.push(call.start_ns, call.lock, Change::Lost { thread: track });
            }
            *thread = Thread { holds: thread.holds.emptied(), skipped: true, ..Thread::default() };
        } else if let Some(mut thread) = self.threads.remove(&track) {
            if let Some(Blocked { call, joined_tid: joined @ 1.., .. }) = thread.blocked {
                process.joins.push((call, joined, time_ns));
            }
            thread.abandon(time_ns, &self.kinds, process, sink);
            for hold in thread.holds.drain() {
                process.handovers.leave(thread.holds.track(track, sink), hold, time_ns);
            }
        }
        if let Some(process) = self.processes.remove(&track) {
            process.finish(time_ns, &self.kinds, sink);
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
