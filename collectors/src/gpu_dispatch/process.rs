//! The GPU work of one process: its tracks, and each kernel joined to its launch.

use foldhash::{HashMap, HashSet};
use tracebus_agent::protocol::gpu::{self, Runtime};
use tracebus_plugin_api::kinds::{ApiCall, Kernel};
use tracebus_plugin_api::{Event, FlowId, FlowScope, NameId, Role, Sink, Stream, Track, TrackId};

use super::Kinds;
use super::launches::{Launches, Waiting};
use crate::demangle::demangle;

/// A kernel read before its launch is tried again after this many passes of the recorder, at most. The
/// launch is written when the call returns, and that thread may lose its processor just before.
const RETRIES: u32 = 200;
const MAX_EARLY_KERNELS: usize = 100_000;

pub struct Process {
    track: TrackId,
    kinds: Kinds,
    scopes: HashMap<Runtime, FlowScope>,
    /// By dictionary entry: the readable name, and the symbol if that differs.
    names: HashMap<u32, (NameId, Option<NameId>)>,
    devices: HashMap<(Runtime, u32), Device>,
    launches: Launches,
    early: Vec<Resolved>,
    problems: HashSet<String>,
    /// Kernels that came with no times and no launch.
    untimed: u64,
}

struct Device {
    track: TrackId,
    queues: HashMap<u32, TrackId>,
    /// Trace time minus the device's time, for runtimes with a clock of their own.
    offset_ns: Option<i64>,
}

/// A kernel whose dictionary entries have been read.
struct Resolved {
    record: gpu::Kernel,
    queue: TrackId,
    names: (NameId, Option<NameId>),
    retries: u32,
}

impl Process {
    pub fn new(track: TrackId, kinds: Kinds) -> Self {
        Process {
            track,
            kinds,
            scopes: HashMap::default(),
            names: HashMap::default(),
            devices: HashMap::default(),
            launches: Launches::default(),
            early: Vec::new(),
            problems: HashSet::default(),
            untimed: 0,
        }
    }

    pub fn launch(&mut self, call: gpu::Launch, tid: Option<i64>, stream: &Stream, sink: &mut Sink) {
        let (start_ns, end_ns) = (stream.clock.to_ns(call.start_ticks), stream.clock.to_ns(call.end_ticks));
        self.launches.add((call.runtime, call.correlation), Waiting { tid, start_ns, end_ns, expect: call.expect });
        let (name, _) = self.name(call.function, stream, sink);
        let fields = ApiCall {
            correlation: Some(self.flow(call.runtime, call.correlation, sink)),
            result: (call.result != 0).then_some(call.result.into()),
        };
        sink.emit(self.kinds.call, Event::span(stream.thread, name, start_ns, end_ns), &fields.values());
    }

    pub fn kernel(&mut self, record: gpu::Kernel, stream: &Stream, sink: &mut Sink) {
        if record.start_ns == 0 || record.end_ns < record.start_ns {
            // It had not ended when the buffers were forced out. A direct launch is counted as unanswered.
            self.untimed += 1;
            return;
        }
        let (queue, names) = (self.queue(&record, stream, sink), self.name(record.name, stream, sink));
        self.join(Resolved { record, queue, names, retries: 0 }, sink);
    }

    pub fn problem(&mut self, reason: String, dropped: u64, sink: &mut Sink) {
        if self.problems.insert(reason.clone()) || dropped > 0 {
            sink.gap(format!("{}: {reason}", self.label(sink)), dropped, None);
        }
    }

    pub fn retry_early_kernels(&mut self, sink: &mut Sink) {
        for kernel in std::mem::take(&mut self.early) {
            self.join(Resolved { retries: kernel.retries + 1, ..kernel }, sink);
        }
    }

    pub fn finish(mut self, exited: bool, time_ns: i64, sink: &mut Sink) {
        self.early.iter_mut().for_each(|kernel| kernel.retries = RETRIES);
        self.retry_early_kernels(sink);
        let (label, missing) = (self.label(sink), self.launches.unanswered().max(self.untimed));
        let cause = if exited { "it exited before they ended" } else { "it was stopped before they were collected" };
        if missing > 0 {
            sink.gap(format!("{label}: {missing} launched kernels are missing: {cause}"), missing, Some(time_ns));
        } else if !exited && self.launches.has_graphs() {
            sink.gap(format!("{label}: its last graph kernels may be missing: {cause}"), 0, Some(time_ns));
        }
    }

    fn join(&mut self, kernel: Resolved, sink: &mut Sink) {
        let record = kernel.record;
        let launch = self.launches.claim((record.runtime, record.correlation));
        if launch.is_none() {
            if kernel.retries < RETRIES && self.early.len() < MAX_EARLY_KERNELS {
                return self.early.push(kernel);
            }
            self.launches.count_orphan();
        }
        let Some(offset_ns) = self.clock_offset(&record, launch) else {
            self.untimed += 1;
            return;
        };
        let cuda = |value: u32| (record.runtime == Runtime::Cuda).then_some(value.into());
        let fields = Kernel {
            correlation: Some(self.flow(record.runtime, record.correlation, sink)),
            grid: Some(record.grid),
            workgroup: (record.workgroup != [0; 3]).then(|| record.workgroup.map(u64::from)),
            launch_tid: launch.and_then(|launch| launch.tid),
            symbol: kernel.names.1,
            shared_bytes: cuda(record.shared_bytes),
            scratch_bytes: cuda(record.scratch_bytes),
            registers: cuda(record.registers.into()),
        };
        let [start_ns, end_ns] = [record.start_ns, record.end_ns].map(|time| offset_ns.wrapping_add_unsigned(time));
        sink.emit(self.kinds.kernel, Event::span(kernel.queue, kernel.names.0, start_ns, end_ns), &fields.values());
    }

    /// OpenCL stamps "queued" inside the launch call, so each launch bounds the offset from both sides. Moving
    /// it no more than each bound demands follows drift, and never puts a kernel before its launch.
    fn clock_offset(&mut self, record: &gpu::Kernel, launch: Option<Waiting>) -> Option<i64> {
        if record.runtime == Runtime::Cuda {
            return Some(0);
        }
        let offset_ns = &mut self.devices.get_mut(&(record.runtime, record.device))?.offset_ns;
        if let Some(launch) = launch {
            let queued_ns = record.queued_ns.min(record.start_ns);
            let [least, most] = [launch.start_ns, launch.end_ns].map(|time| time.wrapping_sub_unsigned(queued_ns));
            *offset_ns = Some(offset_ns.unwrap_or(least).min(most).max(least));
        }
        *offset_ns
    }

    fn flow(&mut self, runtime: Runtime, correlation: u32, sink: &mut Sink) -> FlowId {
        self.scopes.entry(runtime).or_insert_with(|| sink.flow_scope()).flow(correlation.into())
    }

    fn name(&mut self, entry: u32, stream: &Stream, sink: &mut Sink) -> (NameId, Option<NameId>) {
        *self.names.entry(entry).or_insert_with(|| {
            let symbol = stream.text(entry);
            match demangle(&symbol) {
                Some(readable) => (sink.name(&readable), Some(sink.name(&symbol))),
                None => (sink.name(&symbol), None),
            }
        })
    }

    fn queue(&mut self, record: &gpu::Kernel, stream: &Stream, sink: &mut Sink) -> TrackId {
        let (device_word, queue_word) = match record.runtime {
            Runtime::Cuda => ("GPU", "Stream"),
            Runtime::OpenCl => ("OpenCL device", "Queue"),
        };
        let device = self.devices.entry((record.runtime, record.device)).or_insert_with(|| {
            let name = format!("{device_word} {} ({})", record.device, stream.text(record.device_name));
            let track = sink.track(Track::new(self.track, name, Role::Device { index: record.device.into() }));
            Device { track, queues: HashMap::default(), offset_ns: None }
        });
        *device.queues.entry(record.queue).or_insert_with(|| {
            let role = Role::Queue { queue: record.queue.into(), stream: record.queue.into() };
            sink.track(Track::new(device.track, format!("{queue_word} {}", record.queue), role))
        })
    }

    fn label(&self, sink: &Sink) -> String {
        let pid = sink.catalog().process_of(self.track).map_or(0, |(_, pid)| pid);
        format!("process {pid} ({})", sink.catalog().track(self.track).name)
    }
}
