//! The `counters` collector.

mod events;
mod processes;
mod series;
mod system;
mod threads;

use tracebus_agent::clock::boottime_ns;
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{
    Collector, CollectorConfig, Launch, Plugin, Result, Role, Run, Sink, Tasks, Track, TrackId, register, settings,
};

use events::{Events, PerfEvent};
use processes::Processes;
use system::System;
use threads::Threads;

settings! {
    /// CPU use, memory, faults, context switches and I/O of each process and thread; the system's CPU use and
    /// network traffic; hardware counters.
    struct Settings {
        /// Milliseconds between two readings, from 10 up.
        period_ms: u32 = 100,
        /// The most threads that have counters of their own at one time.
        max_threads: usize = 64,
        /// Whether to read the whole system's CPU use and network traffic.
        system: bool = true,
        /// The perf events to count over the whole process tree. Without this, cycles and instructions are counted
        /// where the machine has them.
        events: Option<Vec<PerfEvent>> = None,
    }
}

register!(Plugin::collector::<Settings>("counters"));

/// A round that reads more files takes that many more periods, so the cost does not grow with the program.
const FILES_PER_PERIOD: usize = 128;
/// The recorder must get back to the program's buffers.
const FILES_PER_POLL: usize = 64;

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        ensure!(self.period_ms >= 10, "period_ms is {}; the least is 10", self.period_ms);
        let (start_ns, period_ns) = (now_ns(), i64::from(self.period_ms) * 1_000_000);
        let first_ns = start_ns + period_ns;
        Ok(Box::new(Counters {
            scope: Scope { tasks: launch.tasks.clone(), start_ns, period_ns },
            group: Group { host: launch.host, track: None },
            events: Events::open(self.events.as_deref(), start_ns, sink)?,
            system: self.system.then(|| System::new(start_ns)),
            next_ns: first_ns,
            processes: (Processes::default(), Rounds::new(first_ns)),
            threads: (Threads::new(self.max_threads, sink), Rounds::new(first_ns)),
        }))
    }
}

fn now_ns() -> i64 {
    boottime_ns() as i64
}

/// What every reader of tasks must know.
struct Scope {
    tasks: Tasks,
    start_ns: i64,
    period_ns: i64,
}

impl Scope {
    /// A task that is gone soon would get tracks of one point.
    fn is_too_young(&self, start_ns: i64, now_ns: i64) -> bool {
        now_ns - start_ns < self.period_ns / 2
    }
}

/// The track of what belongs to no one process, defined on first use.
struct Group {
    host: TrackId,
    track: Option<TrackId>,
}

impl Group {
    fn track(&mut self, sink: &mut Sink) -> TrackId {
        *self.track.get_or_insert_with(|| sink.track(Track::new(self.host, "counters", Role::Group)))
    }
}

/// Visits a list of tasks, a few in each poll, and then pauses for as long as their cost asks.
struct Rounds<T> {
    waiting: Vec<T>,
    next_ns: i64,
    start_ns: i64,
    files: usize,
}

trait Reader {
    type Task;

    /// Lists the live tasks, and closes the counters of the others.
    fn begin_round(&mut self, scope: &Scope, sink: &mut Sink) -> Vec<Self::Task>;

    /// Returns how many files it read.
    fn read(&mut self, task: Self::Task, scope: &Scope, sink: &mut Sink) -> usize;

    fn end_round(&mut self, _: &Scope, _: &mut Sink) {}
}

impl<T> Rounds<T> {
    fn new(next_ns: i64) -> Self {
        Rounds { waiting: Vec::new(), next_ns, start_ns: 0, files: 0 }
    }

    fn advance(&mut self, reader: &mut impl Reader<Task = T>, now_ns: i64, scope: &Scope, sink: &mut Sink) {
        if now_ns < self.next_ns {
            return;
        }
        if self.waiting.is_empty() {
            (self.waiting, self.start_ns, self.files) = (reader.begin_round(scope, sink), now_ns, 0);
        }
        let limit = self.files + FILES_PER_POLL;
        while self.files < limit
            && let Some(task) = self.waiting.pop()
        {
            self.files += reader.read(task, scope, sink);
        }
        if self.waiting.is_empty() {
            reader.end_round(scope, sink);
            self.next_ns = self.start_ns + scope.period_ns * self.files.div_ceil(FILES_PER_PERIOD).max(1) as i64;
        }
    }
}

struct Counters {
    scope: Scope,
    group: Group,
    events: Events,
    system: Option<System>,
    /// When those two are read next.
    next_ns: i64,
    processes: (Processes, Rounds<i32>),
    threads: (Threads, Rounds<(i32, i32)>),
}

impl Collector for Counters {
    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        // The reading after a window's end completes its last interval.
        if !sink.wants(self.group.host, run.now_ns - 2 * self.scope.period_ns, run.now_ns) {
            return Ok(());
        }
        if run.now_ns >= self.next_ns {
            self.next_ns = run.now_ns + self.scope.period_ns;
            self.system.iter_mut().for_each(|system| system.read(&mut self.group, sink));
            self.events.read(&mut self.group, sink)?;
        }
        self.processes.1.advance(&mut self.processes.0, run.now_ns, &self.scope, sink);
        self.threads.1.advance(&mut self.threads.0, run.now_ns, &self.scope, sink);
        Ok(())
    }

    fn stop(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        self.processes.0.close_all_but(&[], sink);
        self.threads.0.close_all_but(&[], sink);
        self.events.finish(&mut self.group, sink)
    }
}
