//! Sorts the events of a trace into the timelines of its processes.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_KERNEL, GPU_MEMSET, LOCK_HELD, MARKER, THREAD, WINDOW, armnn};
use tracebus_plugin_api::{Batch, Catalog, Event, FlowId, Kind, NameId, Row, Shape, TrackId, Value};

use crate::intervals::keep_outermost;
use crate::names::{self, Range};
use crate::windows::Windows;
use crate::{Activity, Collective, HostSlice, Identity, Interval, Launch, Markers, Step, Timeline, Work};

/// Some versions of PyTorch give groups of different ranks one name.
const GROUP_FIELDS: [&str; 2] = ["Process Group Name", "Process Group Ranks"];

/// Whether a kind's events are things that a thread or GPU does, and not lifetimes or copies of other slices.
pub fn is_activity(kind: &Kind) -> bool {
    kind.shape == Shape::Slice
        && ![THREAD, WINDOW, LOCK_HELD, armnn::NETWORK, "gpu_user_annotation"].contains(&kind.name.as_str())
}

/// What to keep. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    Steps,
    /// This costs memory for each GPU call.
    Collectives,
    /// And this for each kernel and copy.
    Work,
    /// And this for each marker.
    Markers,
    /// And this for each operator of a framework.
    Operators,
    /// And this for each slice of the host.
    Slices,
}

#[derive(Clone, Copy)]
struct Place {
    timeline: usize,
    device: Option<TrackId>,
}

pub struct Reader {
    markers: Markers,
    detail: Detail,
    /// By process.
    timelines: IndexMap<TrackId, Timeline>,
    /// By track.
    places: Vec<Option<Place>>,
    /// By name.
    ranges: Vec<Option<Range>>,
    communicates: HashMap<NameId, bool>,
    texts: HashSet<Arc<str>>,
    windows: Windows,
}

impl Reader {
    pub fn new(markers: Markers, detail: Detail) -> Self {
        let (timelines, places, ranges, communicates, texts, windows) = Default::default();
        Reader { markers, detail, timelines, places, ranges, communicates, texts, windows }
    }

    pub fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        if !is_activity(kind) {
            return self.windows.take(catalog, batch);
        }
        self.places.resize(catalog.tracks().len(), None);
        self.ranges.resize(catalog.name_count(), None);
        match kind.name.as_str() {
            GPU_KERNEL | GPU_COPY | GPU_MEMSET if self.detail == Detail::Steps => {}
            GPU_KERNEL | GPU_COPY | GPU_MEMSET => self.take_work(catalog, kind, batch),
            _ => self.take_host_slices(catalog, kind, batch),
        }
    }

    fn place(&mut self, catalog: &Catalog, track: TrackId) -> Place {
        *self.places[track.index()].get_or_insert_with(|| {
            let host = catalog.root_of(track);
            let process = catalog.process_of(track).map_or(host, |(process, _)| process);
            let entry = self.timelines.entry(process);
            let timeline = entry.index();
            entry.or_insert_with(|| Timeline::new(host, process));
            Place { timeline, device: catalog.device_of(track).map(|(device, _)| device) }
        })
    }

    fn take_host_slices(&mut self, catalog: &Catalog, kind: &Kind, batch: &Batch) {
        let correlation = kind.position("correlation").filter(|_| kind.name == GPU_API && self.detail > Detail::Steps);
        let (is_marker, shapes) = (kind.name == MARKER, kind.position("Input Dims"));
        // A marker has one if there was no room for another name.
        let text = kind.position("text").filter(|_| is_marker);
        let keeps_slices = self.detail
            >= match kind.name.as_str() {
                MARKER => Detail::Markers,
                "cpu_op" => Detail::Operators,
                _ => Detail::Slices,
            };
        for row in batch.rows(kind) {
            let event = row.event();
            let (Event { name, track: thread, unfinished, .. }, interval) = (event, Interval::of(event));
            // A step's mark on the GPU's row runs on into the next step of the host.
            let Place { timeline, device: None } = self.place(catalog, thread) else { continue };
            let range = match row.get(text) {
                Value::Text(text) => self.markers.range(text),
                _ => *self.ranges[name.index()].get_or_insert_with(|| self.markers.range(catalog.name(name))),
            };
            if range == Range::Collective && self.detail > Detail::Steps {
                let collective = self.collective(event, catalog.name(name), "");
                self.timelines[timeline].collectives.push(collective);
            }
            let timeline = &mut self.timelines[timeline];
            if let Range::Step(number) = range {
                timeline.steps.push(Step {
                    number: number.unwrap_or(u64::MAX),
                    name,
                    thread,
                    interval,
                    unfinished,
                    cut: false,
                });
                continue;
            }
            if range != Range::Other && self.detail >= Detail::Work {
                timeline.messages.push(interval);
            } else if keeps_slices {
                let shapes = row.get(shapes).name();
                timeline.slices.push(HostSlice { interval, name, thread, is_marker, shapes });
            }
            if let Value::FlowOut(flow) = row.get(correlation) {
                timeline.launches.push(Launch { flow, time_ns: event.start_ns, thread });
            }
        }
    }

    fn take_work(&mut self, catalog: &Catalog, kind: &Kind, batch: &Batch) {
        let (correlation, is_kernel) = (kind.position("correlation"), kind.name == GPU_KERNEL);
        let grid = ["grid_x", "grid_y", "grid_z"].map(|axis| kind.position(axis));
        for row in batch.rows(kind) {
            let (event, flow) = (row.event(), row.get(correlation).integer().map(|flow| FlowId(flow as u64)));
            let place = self.place(catalog, event.track);
            let device = place.device.unwrap_or(event.track);
            let communicates = || names::kernel_operation(catalog.name(event.name)).is_some();
            let activity = match is_kernel {
                false => Activity::Copy,
                true if *self.communicates.entry(event.name).or_insert_with(communicates) => Activity::Communication,
                true => Activity::Compute,
            };
            if activity == Activity::Communication
                && let Some(collective) = self.kernel_collective(catalog, kind, row)
            {
                self.timelines[place.timeline].collectives.push(Collective {
                    device: Some(device),
                    flow,
                    ..collective
                });
            }
            if self.detail >= Detail::Work {
                let items =
                    grid.iter().map(|&axis| row.get(axis).integer().unwrap_or(0) as u64).fold(1, u64::saturating_mul);
                let work = Work { interval: Interval::of(event), name: event.name, device, activity, items, flow };
                self.timelines[place.timeline].work.push(work);
            }
        }
    }

    fn kernel_collective(&mut self, catalog: &Catalog, kind: &Kind, row: Row) -> Option<Collective> {
        let stated = row.get(kind.position("Collective name")).text(catalog);
        let operation = stated.or_else(|| names::kernel_operation(catalog.name(row.event().name)))?;
        let mut group = String::new();
        for field in GROUP_FIELDS {
            row.get(kind.position(field)).write_to(catalog, &mut group);
            group.push(' ');
        }
        (!names::is_point_to_point(operation)).then(|| self.collective(row.event(), operation, group.trim()))
    }

    fn collective(&mut self, event: Event, operation: &str, group: &str) -> Collective {
        let synchronizing = !event.unfinished && names::is_synchronizing(operation);
        let [group, operation] = [if group.is_empty() { operation } else { group }, operation].map(|text| {
            let shared = self.texts.get(text).cloned().unwrap_or_else(|| text.into());
            self.texts.insert(Arc::clone(&shared));
            shared
        });
        let identity = Identity { group, operation, step: None, sequence: 0, count: None };
        let (name, track, interval) = (event.name, event.track, Interval::of(event));
        Collective { identity, name, interval, track, device: None, synchronizing, flow: None }
    }

    /// The timelines, in the order of their processes. The reader is then ready for another catalog.
    pub fn finish(&mut self) -> Vec<Timeline> {
        let done = std::mem::replace(self, Reader::new(self.markers.clone(), self.detail));
        let mut timelines: Vec<_> = done.timelines.into_values().collect();
        timelines.sort_unstable_by_key(|timeline| (timeline.host, timeline.process));
        for timeline in &mut timelines {
            keep_outermost(&mut timeline.steps, |step| step.interval);
            for (step, place) in timeline.steps.iter_mut().zip(0..).filter(|(step, _)| step.number == u64::MAX) {
                step.number = place;
            }
            timeline.work.sort_unstable_by_key(|work| (work.device, work.interval));
            timeline.launches.sort_unstable_by_key(|launch| (launch.flow.0, launch.time_ns));
        }
        timelines.chunk_by_mut(|a, b| a.host == b.host).for_each(lend_steps);
        timelines.iter_mut().for_each(Timeline::number_collectives);
        done.windows.trim(&mut timelines);
        timelines
    }
}

/// Where one process marks the steps and others drive the GPUs, as in an inference server, the steps are theirs.
fn lend_steps(of_host: &mut [Timeline]) {
    let uses_gpu = |it: &Timeline| !(it.work.is_empty() && it.launches.is_empty());
    if !of_host.iter().any(uses_gpu) || of_host.iter().any(|it| uses_gpu(it) && !it.steps.is_empty()) {
        return;
    }
    if let Some(marker) = of_host.iter_mut().find(|it| !it.steps.is_empty()) {
        let steps = std::mem::take(&mut marker.steps);
        of_host.iter_mut().filter(|it| uses_gpu(it)).for_each(|it| it.steps.clone_from(&steps));
    }
}
