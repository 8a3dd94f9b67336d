//! Turns the records of CUDA's thread trace into waves, instructions and occupancy.

use std::rc::Rc;

use foldhash::HashMap;
use tempfile::TempDir;
use tracebus_agent::protocol::gpu::Task;
use tracebus_agent::protocol::{Record, in_kernel};
use tracebus_plugin_api::kinds::{Instruction, Occupancy, Wave};
use tracebus_plugin_api::{Event, KindId, NameId, Role, Sink, Track, TrackId, Type, Value};

use crate::gpu::in_kernel::{Decoder, Dispatch, Names, Subject};

const LANES: u64 = 32;

#[derive(Clone)]
pub struct Warps {
    /// The agent reads the patches from here for as long as it runs.
    _patches: Rc<TempDir>,
    is_detailed: bool,
    kinds: Kinds,
    categories: [NameId; in_kernel::Instruction::CATEGORIES.len()],
    occupancy: NameId,
    /// The parent of each device's SMs.
    groups: HashMap<TrackId, TrackId>,
    /// By device, SM and slot.
    tracks: HashMap<(TrackId, u32, Option<u32>), TrackId>,
    /// By the thread that writes them.
    launches: HashMap<TrackId, Launch>,
}

#[derive(Clone, Copy)]
struct Kinds {
    wave: KindId,
    instruction: KindId,
    occupancy: KindId,
}

/// What is kept until the last record of a launch, or of a graph.
#[derive(Clone, Default)]
struct Launch {
    /// The track of each wave, in the order of their ids.
    tracks: Vec<(u32, TrackId)>,
    /// A device, a time, and whether a wave starts or ends then.
    changes: Vec<(TrackId, i64, bool)>,
}

impl Warps {
    pub fn new(is_detailed: bool, patches: Rc<TempDir>, sink: &mut Sink) -> Self {
        let access = Instruction::kind()
            .field("lanes", Type::Uint)
            .field("address", Type::Address)
            .field("bytes", Type::Uint)
            .unit("bytes");
        let [wave, instruction, occupancy] =
            [Wave::kind(), access, Occupancy::kind()].map(|kind| sink.kind_beyond_windows(kind));
        Warps {
            _patches: patches,
            is_detailed,
            kinds: Kinds { wave, instruction, occupancy },
            categories: in_kernel::Instruction::CATEGORIES.map(|name| sink.name(name)),
            occupancy: sink.name(Occupancy::NAME),
            groups: HashMap::default(),
            tracks: HashMap::default(),
            launches: HashMap::default(),
        }
    }

    /// Instructions must nest in their own wave, so they need a track for each slot. Perfetto draws those of one
    /// SM as one, since they share its name.
    fn track(&mut self, device: TrackId, wave: &in_kernel::Wave, sink: &mut Sink) -> TrackId {
        *self.tracks.entry((device, wave.unit, self.is_detailed.then_some(wave.slot))).or_insert_with(|| {
            let group =
                *self.groups.entry(device).or_insert_with(|| sink.track(Track::new(device, "waves", Role::Group)));
            sink.track(Track::new(group, format!("SM {}", wave.unit), Role::Group))
        })
    }

    fn waves(&mut self, waves: &[[u64; 5]], device: TrackId, kernel: Dispatch, launch: &mut Launch, sink: &mut Sink) {
        let Task::Kernel(sizes) = kernel.work.task else { return };
        let in_block = sizes.workgroup.into_iter().map(u64::from).fold(1, u64::saturating_mul).div_ceil(LANES).max(1);
        for wave in waves.iter().map(in_kernel::Wave::decode) {
            let (track, is_unfinished) = (self.track(device, &wave, sink), wave.end_ns == 0);
            let end_ns = if is_unfinished { kernel.work.end_ns } else { wave.end_ns };
            let event = Event::span(track, kernel.name, wave.start_ns as i64, end_ns as i64).unfinished(is_unfinished);
            let fields = Wave {
                dispatch: Some(kernel.work.correlation.into()),
                block: Some(u64::from(wave.index) / in_block),
                wave: Some(u64::from(wave.index) % in_block),
                unit: wave.unit.into(),
                slot: Some(wave.slot.into()),
                barrier_ns: self.is_detailed.then_some(wave.barrier_ns),
                ..Wave::default()
            };
            sink.emit(self.kinds.wave, event, &fields.values());
            launch.tracks.push((wave.id, track));
            launch.changes.extend([(device, event.start_ns, true), (device, event.end_ns(), false)]);
        }
    }

    /// Those of a graph's kernels that were not chosen have no waves, and are left out.
    fn instructions(&self, instructions: &[[u64; 4]], launch: &Launch, sink: &mut Sink) {
        for it in instructions.iter().map(in_kernel::Instruction::decode) {
            let wave = launch.tracks.binary_search_by_key(&it.wave, |&(id, _)| id);
            let (Ok(wave), Some(&category)) = (wave, self.categories.get(usize::from(it.category))) else { continue };
            let (wait_ns, address, bytes) = match it.category {
                in_kernel::Instruction::BARRIER => (it.detail, Value::Absent, Value::Absent),
                _ => (0, Value::Address(it.detail), Value::Uint(it.bytes.into())),
            };
            let event = Event::span(
                launch.tracks[wave].1,
                category,
                it.start_ns as i64,
                it.start_ns.saturating_add(wait_ns) as i64,
            );
            let [a, b, c, d, e, f] =
                Instruction { category, pc: Some(it.pc), line: None, cycle: None, cycles: None, stall: None }.values();
            sink.emit(self.kinds.instruction, event, &[a, b, c, d, e, f, Value::Uint(it.lanes.into()), address, bytes]);
        }
    }

    fn occupancy(&self, mut changes: Vec<(TrackId, i64, bool)>, sink: &mut Sink) {
        changes.sort_unstable();
        let mut waves = 0;
        for moment in changes.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1)) {
            let starts = moment.iter().filter(|change| change.2).count() as u64;
            waves = waves + starts - (moment.len() as u64 - starts);
            sink.emit(
                self.kinds.occupancy,
                Event::at(moment[0].0, self.occupancy, moment[0].1),
                &Occupancy { waves }.values(),
            );
        }
    }
}

impl Decoder for Warps {
    fn decode(&mut self, record: Record, subject: Option<Subject>, names: &mut Names, sink: &mut Sink) {
        let thread = names.thread();
        let mut launch = self.launches.remove(&thread).unwrap_or_default();
        match (record.head.op, subject) {
            (in_kernel::WAVES, Some(Subject { device, kernel: Some(kernel), .. })) => {
                self.waves(record.body.as_chunks().0, device, kernel, &mut launch, sink);
            }
            (in_kernel::INSTRUCTIONS, _) => self.instructions(record.body.as_chunks().0, &launch, sink),
            (in_kernel::WAVES_END, _) => return self.occupancy(launch.changes, sink),
            _ => {}
        }
        self.launches.insert(thread, launch);
    }

    fn finish(&mut self, _: &mut Sink) -> Option<(String, u64)> {
        (!self.launches.is_empty()).then(|| ("it was stopped while the trace of a launch was being read".to_owned(), 0))
    }
}
