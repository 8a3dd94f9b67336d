//! The GPU work of one process, each piece joined to its call.

use foldhash::{HashMap, HashSet};
use tracebus_agent::clock::boottime_ns;
use tracebus_agent::protocol::gpu::{Call, Expect, Runtime, Task, Timing, Work};
use tracebus_plugin_api::kinds::{ApiCall, Kernel, Transfer};
use tracebus_plugin_api::{Event, FlowId, FlowScope, NameId, Sink, Stream, TrackId, Value};

use super::Kinds;
use super::devices::Devices;
use super::launches::{Launches, Waiting};
use crate::demangle::demangle;

/// Work that is read before its call is tried again after this many passes of the recorder, at most. The
/// call is written when it returns, and that thread may lose its processor just before.
const RETRIES: u32 = 200;
const MAX_EARLY_WORK: usize = 100_000;
/// A process that is killed this long after its last window has had its work collected.
const TAIL_NS: i64 = 1_000_000_000;
/// Work that starts this long before its call, or ends this long from now, has a wrong time.
const CLOCK_ERROR_NS: i64 = 100_000_000;

pub struct Process {
    track: TrackId,
    kinds: Kinds,
    scopes: HashMap<Runtime, FlowScope>,
    /// By dictionary entry: the readable name, and the symbol if that differs.
    names: HashMap<u32, (NameId, Option<NameId>)>,
    devices: Devices,
    launches: Launches,
    early: Vec<Resolved>,
    problems: HashSet<String>,
    /// Work that came with no times.
    untimed: u64,
    /// The part of that which had ended.
    ended_untimed: u64,
    /// A time that has passed.
    now_ns: i64,
}

/// Work whose dictionary entries have been read.
struct Resolved {
    work: Work,
    queue: TrackId,
    names: (NameId, Option<NameId>),
    retries: u32,
}

impl Process {
    pub fn new(track: TrackId, kinds: Kinds) -> Self {
        let (scopes, names, devices, launches, early, problems) = Default::default();
        Process {
            track,
            kinds,
            scopes,
            names,
            devices,
            launches,
            early,
            problems,
            untimed: 0,
            ended_untimed: 0,
            now_ns: 0,
        }
    }

    pub fn call(&mut self, call: Call, tid: Option<i64>, stream: &Stream, sink: &mut Sink) {
        let (start_ns, end_ns) = (stream.clock.to_ns(call.start_ticks), stream.clock.to_ns(call.end_ticks));
        let has_work = call.expect != Expect::Nothing;
        if has_work {
            let waiting = Waiting { tid, start_ns, end_ns, expect: call.expect, range: stream.range.get() };
            self.launches.add((call.runtime, call.correlation), waiting);
        }
        if call.expect != Expect::Unwanted {
            let (name, _) = self.name(call.function, stream, sink);
            let fields = ApiCall {
                correlation: has_work.then(|| self.flow(call.runtime, call.correlation, sink)),
                result: (call.result != 0).then_some(call.result.into()),
            };
            sink.emit(self.kinds.call, Event::span(stream.thread, name, start_ns, end_ns), &fields.values());
        }
    }

    pub fn work(&mut self, work: Work, stream: &Stream, sink: &mut Sink) {
        if work.start_ns == 0 || work.end_ns < work.start_ns {
            // It had not ended when the buffers were forced out. A direct launch is counted as unanswered.
            self.untimed += u64::from(!self.launches.is_unwanted((work.runtime, work.correlation)));
            return;
        }
        let (queue, names) = (self.devices.queue(&work, stream, sink), self.name(work.name, stream, sink));
        self.join(Resolved { work, queue, names, retries: 0 }, sink);
    }

    pub fn untimed_work(&mut self, work: &Work) {
        let is_wanted = u64::from(!self.launches.is_unwanted((work.runtime, work.correlation)));
        self.untimed += is_wanted;
        self.ended_untimed += is_wanted;
    }

    pub fn excuse_launches(&mut self, until_ns: i64) {
        self.launches.excused_until_ns = until_ns;
    }

    pub fn problem(&mut self, reason: String, dropped: u64, sink: &mut Sink) {
        if self.problems.insert(reason.clone()) || dropped > 0 {
            sink.gap(format!("{}: {reason}", sink.catalog().process_label(self.track)), dropped, None);
        }
    }

    pub fn retry_early_work(&mut self, sink: &mut Sink) {
        for early in std::mem::take(&mut self.early) {
            self.join(Resolved { retries: early.retries + 1, ..early }, sink);
        }
    }

    pub fn finish(mut self, exited: bool, time_ns: i64, sink: &mut Sink) {
        self.early.iter_mut().for_each(|early| early.retries = RETRIES);
        self.retry_early_work(sink);
        let (label, missing) = (sink.catalog().process_label(self.track), self.launches.unanswered().max(self.untimed));
        let cause = if exited { "it exited before they ended" } else { "it was stopped before they were collected" };
        let causes = [
            (self.ended_untimed, "CUPTI could not time them, as when the device has no memory left for its buffers"),
            (missing - self.ended_untimed, cause),
        ];
        for (count, cause) in causes.into_iter().filter(|&(count, _)| count > 0) {
            sink.gap(format!("{label}: {count} launched kernels or copies are missing: {cause}"), count, Some(time_ns));
        }
        let buffers = self.scopes.keys().any(|&runtime| runtime != Runtime::OpenCl);
        if !exited && buffers && sink.wants(self.track, time_ns - TAIL_NS, time_ns) {
            let reason =
                "it was stopped with GPU work still in its buffers, so its tail, the last 200 ms, is uncertain";
            sink.gap(format!("{label}: {reason}"), 0, Some(time_ns));
        }
    }

    fn join(&mut self, resolved: Resolved, sink: &mut Sink) {
        let work = resolved.work;
        let call = self.launches.claim((work.runtime, work.correlation));
        match call {
            Some(Waiting { expect: Expect::Unwanted, .. }) => return,
            None if resolved.retries < RETRIES && self.early.len() < MAX_EARLY_WORK => {
                return self.early.push(resolved);
            }
            None if matches!(work.task, Task::Kernel(_)) => self.launches.count_orphan(),
            _ => {}
        }
        let Some(offset_ns) = self.devices.clock_offset(&work, call) else {
            self.untimed += 1;
            return;
        };
        let [start_ns, end_ns] = [work.start_ns, work.end_ns].map(|time| offset_ns.wrapping_add_unsigned(time));
        if end_ns > self.now_ns {
            self.now_ns = boottime_ns() as i64;
        }
        let was_early = work.runtime != Runtime::OpenCl && offset_ns > CLOCK_ERROR_NS;
        if was_early || end_ns > self.now_ns.saturating_add(CLOCK_ERROR_NS) {
            self.problem(
                "the GPU's clock is off by more than 100 ms, so its work is not at its true time".into(),
                0,
                sink,
            );
        }
        if call.is_some() || sink.wants(self.track, start_ns, end_ns) {
            self.emit(&resolved, Event::span(resolved.queue, resolved.names.0, start_ns, end_ns), call, sink);
        }
    }

    fn emit(&mut self, Resolved { work, names, .. }: &Resolved, event: Event, call: Option<Waiting>, sink: &mut Sink) {
        let correlation = Some(self.flow(work.runtime, work.correlation, sink));
        let launch_tid = call.and_then(|call| call.tid).or((work.tid != 0).then_some(work.tid.into()));
        let range = call.and_then(|call| call.range).map_or(Value::Absent, Value::Name);
        let transfer = |bytes| Transfer { correlation, launch_tid, bytes }.values();
        match work.task {
            Task::Kernel(kernel) => {
                let is_told = work.runtime != Runtime::OpenCl
                    && !matches!(kernel.timing, Timing::Instrumented | Timing::Host | Timing::Unknown);
                let known = |value: u32| is_told.then_some(value.into());
                let fields = Kernel {
                    correlation,
                    grid: Some(kernel.grid),
                    workgroup: (kernel.workgroup != [0; 3]).then(|| kernel.workgroup.map(u64::from)),
                    launch_tid,
                    symbol: names.1,
                    shared_bytes: known(kernel.shared_bytes),
                    scratch_bytes: known(kernel.scratch_bytes),
                    registers: known(kernel.registers),
                };
                let mut values = [range; 14];
                values[13] = kernel.timing.name().map_or(Value::Absent, |timing| Value::Name(sink.name(timing)));
                values[..12].copy_from_slice(&fields.values());
                sink.emit(self.kinds.kernel, event, &values);
            }
            Task::Copy { bytes, peers } => {
                let [from, to] = peers.map_or([Value::Absent; 2], |ends| ends.map(|end| Value::Int(end.into())));
                let [correlation, launch_tid, bytes] = transfer(bytes);
                sink.emit(self.kinds.copy, event, &[correlation, launch_tid, bytes, from, to, range]);
            }
            Task::Memset { bytes } => {
                let [correlation, launch_tid, bytes] = transfer(bytes);
                sink.emit(self.kinds.memset, event, &[correlation, launch_tid, bytes, range]);
            }
        }
    }

    fn flow(&mut self, runtime: Runtime, correlation: u32, sink: &mut Sink) -> FlowId {
        self.scopes.entry(runtime).or_insert_with(|| sink.flow_scope()).flow(correlation.into())
    }

    pub fn name(&mut self, entry: u32, stream: &Stream, sink: &mut Sink) -> (NameId, Option<NameId>) {
        *self.names.entry(entry).or_insert_with(|| {
            let symbol = stream.text(entry);
            match demangle(&symbol) {
                Some(readable) => (sink.name(&readable), Some(sink.name(&symbol))),
                None => (sink.name(&symbol), None),
            }
        })
    }
}
