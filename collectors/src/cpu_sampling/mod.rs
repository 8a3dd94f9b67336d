//! The `cpu-sampling` collector. The kernel takes the samples, so no signal reaches the program.

mod events;
mod reader;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_agent::protocol::stack::CodeMapping;
use tracebus_plugin_api::anyhow::{anyhow, ensure};
use tracebus_plugin_api::kinds::CPU_SAMPLE;
use tracebus_plugin_api::{
    Collector, CollectorConfig, Event, Kind, KindId, Launch, Plugin, Result, Run, Shape, Sink, Tasks, Type, Value,
    register, settings,
};

use crate::stacks::{AddressSpace, Detours, Place, Symbols, Unwinder};
use events::{Events, News, RawStack, Record};
use reader::{Reader, Totals};

settings! {
    /// Samples of the call stacks of every thread in the process tree.
    struct Settings {
        /// `cpu` samples threads while they run; `wall` samples blocked ones too.
        mode: Mode = Mode::Cpu,
        /// Samples a second, for each thread: 1 to 20000.
        rate: u32 = 1000,
        /// The threads of each process to sample, numbered from 0 in the order of their start. Empty for all.
        threads: Vec<u32> = Vec::new(),
        /// How much of each stack is read, in KiB: 1 to 63. A deeper stack starts with the frame `[truncated]`.
        stack_kib: u32 = 32,
        /// Keeps the frames and threads of tracebus itself.
        own_frames: bool = false,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Cpu,
    Wall,
}

register!(Plugin::collector::<Settings>("cpu-sampling"));

/// In mode `wall`, a running thread has the stack of its latest sample, and those come at least this often.
const MIN_RATE_FOR_WALL_HZ: u32 = 200;
/// Less processor time than this without samples is not worth a note.
const NOTABLE_NS: u64 = 200_000_000;
/// Records that may wait to be unwound. With the largest stacks, that is 256 MB.
const BACKLOG: usize = 4096;

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        ensure!((1..=20_000).contains(&self.rate), "its rate is {}; use 1 to 20000", self.rate);
        ensure!((1..=63).contains(&self.stack_kib), "its stack_kib is {}; use 1 to 63", self.stack_kib);
        let (is_wall, stack_bytes) = (self.mode == Mode::Wall, self.stack_kib << 10);
        let events = Events::open(if is_wall { self.rate.max(MIN_RATE_FOR_WALL_HZ) } else { self.rate }, stack_bytes)?;
        if !events.sees_kernel && !is_wall && launch.required {
            sink.note("time in the kernel is not sampled; that needs `sudo sysctl kernel.perf_event_paranoid=1`");
        }
        let sees_all_time = events.sees_kernel && !is_wall;
        let reader = Reader {
            events,
            chosen: self.threads.clone(),
            own_threads: self.own_frames,
            wall_period_ns: is_wall.then_some(1_000_000_000 / i64::from(self.rate)),
            stack_bytes: stack_bytes as usize,
        };
        let ((out, records), (stop, stopped)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
        let thread = thread::Builder::new().name("cpu-sampling".into()).spawn(|| reader.run(out, stopped))?;
        let kind = Kind::new(CPU_SAMPLE, Shape::Sample).field("stack", Type::Stack).field("cpu", Type::Uint);
        let samples = Samples {
            kind: sink.kind(kind.field("blocked", Type::Bool)),
            tasks: launch.tasks.clone(),
            latest: is_wall.then(HashMap::default),
            spaces: HashMap::default(),
            unwinder: Unwinder::default(),
            symbols: Symbols::new(self.own_frames),
            lost: 0,
            throttled: false,
        };
        Ok(Box::new(Sampling { records, next: None, reader: Some((stop, thread)), samples, sees_all_time }))
    }
}

/// Says whether this machine lets us sample.
pub fn check_machine() -> Result<&'static str> {
    let sees_kernel = Events::open(1, 1024)?.sees_kernel;
    Ok(if sees_kernel { "through perf events" } else { "through perf events, in user mode only" })
}

struct Sampling {
    records: Receiver<Record>,
    /// Received, but newer than the last poll.
    next: Option<Record>,
    reader: Option<(Sender<()>, JoinHandle<Totals>)>,
    samples: Samples,
    /// In mode `cpu`, with the time in the kernel.
    sees_all_time: bool,
}

struct Samples {
    kind: KindId,
    tasks: Tasks,
    /// In mode `wall`: by tid, where each thread last ran.
    latest: Option<HashMap<i32, Vec<Place>>>,
    spaces: HashMap<i32, AddressSpace>,
    unwinder: Unwinder,
    symbols: Symbols,
    lost: u64,
    throttled: bool,
}

impl Samples {
    fn take(&mut self, Record { time_ns, pid, tid, news }: Record, sink: &mut Sink) {
        // In mode `wall`, a sample from before a window still says where its thread runs.
        let becomes_event = match news {
            News::Sampled { .. } => self.latest.is_none(),
            News::Blocked(_) | News::Running => true,
            news => return self.follow(pid, tid, news),
        };
        let thread = self.tasks.thread_track(pid, tid, sink);
        if becomes_event && !sink.wants(thread, time_ns, time_ns) {
            return;
        }
        let (space, mut places) = (self.spaces.entry(pid).or_insert_with(|| AddressSpace::new(pid)), Vec::new());
        let (cpu, blocked) = match news {
            News::Sampled { cpu, in_kernel, stack } => {
                if let Some(RawStack { mut registers, mut words }) = stack {
                    Detours::undo(space, time_ns, &mut registers, &mut words);
                    self.unwinder.unwind(space, registers, &words, &mut places);
                }
                places.splice(..0, in_kernel.then_some(Place::Label("[kernel]")));
                if let Some(latest) = &mut self.latest {
                    return drop(latest.insert(tid, places));
                }
                (Value::Uint(cpu.into()), Value::Absent)
            }
            News::Blocked(RawStack { mut registers, mut words }) => {
                Detours::undo(space, time_ns, &mut registers, &mut words);
                self.unwinder.unwind_guessing(space, registers.ip, registers.sp, &words, &mut places);
                (Value::Absent, Value::Bool(true))
            }
            _ => {
                places.extend(self.latest.iter().filter_map(|latest| latest.get(&tid)).flatten());
                (Value::Absent, Value::Absent)
            }
        };
        let stack = self.symbols.stack(&places, sink);
        let name = sink.name(&sink.catalog().leaf(stack).function.clone());
        sink.emit(self.kind, Event::at(thread, name, time_ns), &[Value::Stack(stack), cpu, blocked]);
    }

    /// Any record that is no sample.
    fn follow(&mut self, pid: i32, tid: i32, news: News) {
        match news {
            News::Mapped { addresses, file_offset, inode, path } => {
                let space = self.spaces.entry(pid).or_insert_with(|| AddressSpace::new(pid));
                space.add(CodeMapping { addresses, file_offset, inode, path: &path });
            }
            News::Began { parent_pid } if pid == tid => {
                let mut inherited = self.spaces.get(&parent_pid).cloned().unwrap_or(AddressSpace::new(pid));
                (inherited.pid, inherited.forked_from) = (pid, Some(parent_pid));
                self.spaces.insert(pid, inherited);
            }
            News::Named { by_exec: true, .. } | News::Gone => _ = self.spaces.remove(&pid),
            News::Ended => self.latest.iter_mut().for_each(|latest| _ = latest.remove(&tid)),
            News::Lost(count) => self.lost += count,
            News::Throttled => self.throttled = true,
            _ => {}
        }
    }
}

impl Collector for Sampling {
    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        // Newer ones are left: this could go on for as long as they come, and they may hold stubs of function
        // tracing whose records have not been read.
        for record in self.next.take().into_iter().chain(self.records.try_iter()) {
            if record.time_ns > run.now_ns {
                self.next = Some(record);
                break;
            }
            self.samples.take(record, sink);
        }
        Ok(())
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        let Some((stop, thread)) = self.reader.take() else { return Ok(()) };
        drop(stop);
        self.next.take().into_iter().chain(&self.records).for_each(|record| self.samples.take(record, sink));
        let Totals { taken, missed, refused, lost, used_ns, sampled_ns } =
            thread.join().map_err(|_| anyhow!("its thread panicked"))?;
        let (lost, mut gap) =
            (self.samples.lost.max(lost), |reason: &str, count| sink.gap(reason, count, Some(run.now_ns)));
        if lost > 0 {
            gap(
                "the kernel dropped samples that were not read in time; lower the rate or stack_kib, or raise `ulimit -l`",
                lost,
            );
        }
        if self.samples.throttled {
            gap("the kernel throttled the sampling; lower the rate, or raise kernel.perf_event_max_sample_rate", 0);
        }
        if refused > 0 {
            gap(
                "/proc hid blocked threads: the program is not dumpable, or kernel.yama.ptrace_scope is above 1",
                refused,
            );
        }
        let unsampled_ns = used_ns.saturating_sub(sampled_ns);
        if self.sees_all_time && lost == 0 && unsampled_ns > (used_ns / 4).max(NOTABLE_NS) {
            let percent = 100 * unsampled_ns / used_ns;
            sink.note(format!("{percent}% of the processor time has no samples, as happens with threads that are shorter than a period; raise collectors.cpu-sampling.rate"));
        }
        if missed > 0 {
            sink.note(format!("the wall clock ticked {taken} times, not {}: the machine was busy", taken + missed));
        }
        Ok(())
    }
}
