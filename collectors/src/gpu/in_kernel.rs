//! The recorder's half of a collector that looks inside kernels from within the program, on any vendor's GPU.

use std::ffi::OsString;

use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_agent::protocol::gpu::{self, Runtime, Work};
use tracebus_agent::protocol::{Record, in_kernel, records};
use tracebus_plugin_api::{Collector, Launch, NameId, Notice, Result, Run, Sink, Stream, TrackId};

use super::Vendor;
use super::selection::{Kernels, Launches};
use crate::demangle::readable;
use crate::gpu::dispatch::devices::Devices;

/// Turns on the agent's half, and gives it its settings.
pub fn request(
    launch: &mut Launch,
    (channel, vendor): (u8, Vendor),
    (kernels, launches): (&Kernels, &Launches),
    more: impl IntoIterator<Item = (&'static str, OsString)>,
) {
    let common = [("backend", vendor.key()), ("kernels", kernels.0.clone()), ("launches", launches.0.clone())];
    let settings = common.into_iter().map(|(key, text)| (key, text.into())).chain(more);
    launch.environment.extend(settings.map(|(key, value)| (in_kernel::variable(channel, key), value)));
    launch.channel = Some(channel);
}

/// What the next records of a thread are about.
#[derive(Clone, Copy)]
pub struct Subject {
    pub device: TrackId,
    /// When the kernel started, or since when totals were gathered.
    pub time_ns: i64,
    pub kernel: Option<Dispatch>,
}

#[derive(Clone, Copy)]
pub struct Dispatch {
    pub work: Work,
    pub name: NameId,
    pub queue: TrackId,
}

/// Reads the records that are one collector's own, for one process.
#[allow(unused_variables)]
pub trait Decoder: Clone {
    /// `subject` is `None` if the record has none, or if that was dropped.
    fn decode(&mut self, record: Record, subject: Option<Subject>, names: &mut Names, sink: &mut Sink);

    /// The process has ended. Returns what is missing, and how many events.
    fn finish(&mut self, sink: &mut Sink) -> Option<(String, u64)> {
        None
    }
}

/// A process's dictionary, as names of the trace.
pub struct Names<'a> {
    stream: &'a Stream<'a>,
    known: &'a mut HashMap<u32, NameId>,
}

impl Names<'_> {
    /// The thread that wrote the record.
    pub fn thread(&self) -> TrackId {
        self.stream.thread
    }

    /// Symbols are made readable.
    pub fn get(&mut self, entry: u32, sink: &mut Sink) -> NameId {
        *self.known.entry(entry).or_insert_with(|| sink.name(&readable(&self.stream.text(entry))))
    }
}

pub struct InKernel<D> {
    fresh: D,
    processes: HashMap<TrackId, Process<D>>,
    /// Given with the first kernel.
    note: Option<&'static str>,
    found_any: bool,
}

struct Process<D> {
    decoder: D,
    devices: Devices,
    names: HashMap<u32, NameId>,
    /// By thread.
    subjects: HashMap<TrackId, Subject>,
    /// Events by the reason they were lost for, which may be so at each of many launches.
    losses: IndexMap<String, u64>,
}

impl<D: Decoder + 'static> InKernel<D> {
    /// Each process gets a copy of the decoder.
    pub fn boxed(fresh: D, note: Option<&'static str>) -> Box<dyn Collector> {
        Box::new(InKernel { fresh, processes: HashMap::default(), note, found_any: false })
    }
}

impl<D: Decoder> Collector for InKernel<D> {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        let process = self.processes.entry(stream.process).or_insert_with(|| {
            let (devices, names, subjects, losses) = Default::default();
            Process { decoder: self.fresh.clone(), devices, names, subjects, losses }
        });
        let mut names = Names { stream, known: &mut process.names };
        for record in records(words) {
            let small = record.head.small;
            let subject = match (record.head.op, record.body) {
                (gpu::NOTE, _) => {
                    sink.note(stream.text(small));
                    continue;
                }
                (gpu::PROBLEM, &[dropped]) => {
                    let lost = process.losses.entry(stream.text(small)).or_default();
                    *lost = lost.saturating_add(dropped);
                    continue;
                }
                (in_kernel::KERNEL, _) => Work::decode(record).map(|work| {
                    let (queue, name) = (process.devices.queue(&work, stream, sink), names.get(work.name, sink));
                    let device = process.devices.device(work.runtime, work.device, work.device_name, stream, sink);
                    Subject { device, time_ns: work.start_ns as i64, kernel: Some(Dispatch { work, name, queue }) }
                }),
                (in_kernel::DEVICE, &[runtime, index, name, time_ns]) => Runtime::from_bits(runtime).map(|runtime| {
                    let device = process.devices.device(runtime, index as u32, name as u32, stream, sink);
                    Subject { device, time_ns: time_ns as i64, kernel: None }
                }),
                _ => {
                    let is_meant = |it: &Subject| it.kernel.map_or(0, |kernel| kernel.work.correlation) == small;
                    let subject = process.subjects.get(&stream.thread).copied().filter(is_meant);
                    process.decoder.decode(record, subject, &mut names, sink);
                    continue;
                }
            };
            process.subjects.extend(subject.map(|subject| (stream.thread, subject)));
            self.note.take().into_iter().for_each(|note| sink.note(note));
            self.found_any = true;
        }
        Ok(())
    }

    fn notice(&mut self, _: Notice, track: TrackId, _: i64, sink: &mut Sink) -> Result<()> {
        if let Some(mut process) = self.processes.remove(&track) {
            let label = sink.catalog().process_label(track);
            for (reason, dropped) in process.losses.into_iter().chain(process.decoder.finish(sink)) {
                sink.gap(format!("{label}: {reason}"), dropped, None);
                self.found_any = true;
            }
        }
        Ok(())
    }

    fn stop(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        if !self.found_any {
            sink.gap("no kernel was recorded; check `kernels`, `launches` and the capture window", 0, None);
        }
        Ok(())
    }
}
