//! Turns what a decoder finds, in cycles, into tracks and events.

use std::collections::BTreeMap;

use tracebus_plugin_api::kinds::{Instruction, Occupancy, Wave};
use tracebus_plugin_api::{ClockMap, Event, Kind, KindId, NameId, Shape, TrackId, Type, Value};

use super::bytes::Bytes;
use super::clock::Realtime;
use super::code::{Category, Executed, Flow};
use super::faults::Faults;
use super::stream::{Anchor, Stream};

/// A place for one wave.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub unit: u8,
    pub simd: u8,
    pub slot: u8,
}

struct OpenWave {
    kernel: NameId,
    cycle: i64,
    barrier_ns: Option<u64>,
    /// How often packets had been lost at its start.
    losses: u64,
}

/// What the instructions of one wave share.
pub struct Trail {
    slot: Slot,
    track: TrackId,
    /// The place of its kernel among the program's unlisted totals.
    kernel: usize,
    /// The latest end so far.
    busy_until: i64,
    barrier_ns: Option<u64>,
}

pub struct Timeline<'a> {
    pub stream: Stream<'a>,
    clock: ClockMap,
    shift_ns: i64,
    wave: KindId,
    instruction: KindId,
    occupancy: (KindId, NameId),
    categories: [NameId; Category::ALL.len()],
    /// Every slot that was used so far.
    slots: BTreeMap<Slot, Option<OpenWave>>,
    /// The waves on each unit, and on all.
    held: [u32; 256],
    held_in_all: u32,
    unlisted: u64,
    /// Whether a stall of 0 means none, and not that it is unknown.
    pub knows_stalls: bool,
    pub(super) faults: Faults,
}

impl<'a> Timeline<'a> {
    pub fn new(mut stream: Stream<'a>, realtime: Realtime) -> Self {
        let clock = realtime.into_map(&mut stream);
        Timeline {
            shift_ns: match stream.anchor {
                Anchor::Realtime(_) => 0,
                Anchor::Start(time_ns) | Anchor::FirstWave(time_ns) => time_ns.saturating_sub(clock.to_ns(0)),
            },
            clock,
            wave: stream.sink.kind(Wave::kind()),
            instruction: stream.sink.kind(Instruction::kind()),
            occupancy: (stream.sink.kind(Occupancy::kind()), stream.sink.name(Occupancy::NAME)),
            categories: Category::ALL.map(|category| stream.sink.name(&category.name())),
            slots: BTreeMap::new(),
            held: [0; _],
            held_in_all: 0,
            unlisted: 0,
            knows_stalls: true,
            faults: Faults::default(),
            stream,
        }
    }

    #[inline(always)]
    pub fn ns(&self, cycle: i64) -> i64 {
        self.clock.to_ns(cycle.max(0) as u64).saturating_add(self.shift_ns)
    }

    /// The track of the engine, or of the unit, SIMD and slot with these numbers.
    fn track(&mut self, numbers: &[u8]) -> TrackId {
        let Stream { gpu, sink, engine, .. } = &mut self.stream;
        let engine = gpu.track(gpu.device, "Engine", Some(*engine), sink);
        let levels = ["CU", "SIMD", "Slot"].into_iter().zip(numbers);
        levels.fold(engine, |parent, (label, &number)| gpu.track(parent, label, Some(number.into()), sink))
    }

    fn slot_track(&mut self, slot: Slot) -> TrackId {
        self.track(&[slot.unit, slot.simd, slot.slot])
    }

    #[cold]
    pub fn damage(&mut self, what: &'static str, cycle: i64) {
        self.faults.add_damage(what, cycle, self.ns(cycle));
    }

    /// An instruction on the traced unit, in a slot that has no wave.
    #[cold]
    pub fn stray(&mut self, slot: Slot, cycle: i64) {
        if self.slots.contains_key(&slot) && self.faults.losses == 0 {
            self.damage("an instruction belongs to no wave; the stream is damaged", cycle);
        } else {
            self.faults.add("an instruction's wave has no start in the trace", cycle, self.ns(cycle));
        }
    }

    pub fn lost_packets(&mut self, cycle: i64) {
        self.faults.add_loss(self.stream.label, cycle, self.ns(cycle), self.stream.sink);
    }

    /// `false` if the slot is taken, and its wave goes on.
    pub fn start(&mut self, slot: Slot, cycle: i64, kernel: NameId) -> bool {
        if let Anchor::FirstWave(time_ns) = self.stream.anchor {
            self.shift_ns = time_ns.saturating_sub(self.clock.to_ns(cycle as u64));
            self.stream.anchor = Anchor::Start(self.ns(0));
        }
        match self.slots.get(&slot) {
            Some(Some(earlier)) if earlier.losses == self.faults.losses => {
                self.damage("a wave starts in a slot that is taken; the stream is damaged", cycle);
                return false;
            }
            // Its end was among the lost packets.
            Some(Some(_)) => _ = self.close(slot, cycle, true),
            _ => self.count(slot.unit, cycle, 1),
        }
        self.slots.insert(slot, Some(OpenWave { kernel, cycle, barrier_ns: None, losses: self.faults.losses }));
        true
    }

    pub fn end(&mut self, slot: Slot, cycle: i64) {
        let was_used = self.slots.contains_key(&slot);
        if self.close(slot, cycle, false) {
            self.count(slot.unit, cycle, -1);
        } else if !was_used {
            self.stream.sink.note("waves that began before the thread trace are left out");
        } else if self.faults.losses == 0 {
            self.damage("a wave ends in a free slot; the stream is damaged", cycle);
        }
    }

    fn close(&mut self, slot: Slot, cycle: i64, unfinished: bool) -> bool {
        let Some(open) = self.slots.insert(slot, None).flatten() else { return false };
        let event = Event::span(self.slot_track(slot), open.kernel, self.ns(open.cycle), self.ns(cycle));
        let wave = Wave {
            dispatch: self.stream.dispatch,
            engine: Some(self.stream.engine),
            unit: slot.unit.into(),
            simd: Some(slot.simd.into()),
            slot: Some(slot.slot.into()),
            cycle: Some(open.cycle as u64),
            cycles: Some((cycle - open.cycle).max(0) as u64),
            barrier_ns: open.barrier_ns,
            ..Wave::default()
        };
        self.stream.sink.emit(self.wave, event.unfinished(unfinished), &wave.values());
        self.stream.gpu.end_ns = self.stream.gpu.end_ns.max(event.end_ns());
        true
    }

    fn count(&mut self, unit: u8, cycle: i64, change: i32) {
        let held = &mut self.held[usize::from(unit)];
        (*held, self.held_in_all) =
            (held.saturating_add_signed(change), self.held_in_all.saturating_add_signed(change));
        for (numbers, waves) in [(&[unit][..], *held), (&[], self.held_in_all)] {
            let event = Event::at(self.track(numbers), self.occupancy.1, self.ns(cycle));
            self.stream.sink.emit(self.occupancy.0, event, &Occupancy { waves: waves.into() }.values());
        }
    }

    /// For the instructions of a wave that has just started.
    pub fn trail(&mut self, slot: Slot, cycle: i64, kernel: NameId) -> Trail {
        let entry = self.stream.program.unlisted.entry(kernel);
        let kernel = entry.index();
        entry.or_default();
        Trail { slot, track: self.slot_track(slot), kernel, busy_until: cycle, barrier_ns: None }
    }

    /// Before the wave's end.
    pub fn leave(&mut self, trail: Trail) {
        if let Some(Some(wave)) = self.slots.get_mut(&trail.slot) {
            wave.barrier_ns = trail.barrier_ns;
        }
    }

    #[inline(always)]
    pub fn instruction(&mut self, trail: &mut Trail, executed: Executed, line: Option<usize>) {
        let (start_ns, end_ns) = (self.ns(executed.start), self.ns(executed.end()));
        let Stream { sink, program, .. } = &mut self.stream;
        let category = self.categories[executed.category as usize];
        let [cycle, cycles, stall] = [executed.start, executed.duration, executed.stall].map(|it| it.max(0) as u64);
        let (name, line, sum) = match line {
            Some(line) => {
                let step = &mut program.steps[line];
                let name = *step.name.get_or_insert_with(|| sink.name(&program.listing.lines[line].text));
                let waited_ns = if step.flow == Flow::Barrier { end_ns.abs_diff(start_ns) } else { 0 };
                trail.barrier_ns = Some(trail.barrier_ns.unwrap_or(0).saturating_add(waited_ns));
                step.category.get_or_insert(executed.category);
                (name, Some(step.number), &mut step.sum)
            }
            None => {
                self.unlisted += 1;
                (category, None, &mut program.unlisted[trail.kernel][executed.category as usize])
            }
        };
        sum.hits += 1;
        sum.latency = sum.latency.saturating_add(cycles);
        sum.stall = sum.stall.saturating_add(stall);
        sum.idle = sum.idle.saturating_add((executed.start - trail.busy_until).max(0) as u64);
        trail.busy_until = trail.busy_until.max(executed.end());
        let stall = self.knows_stalls.then_some(stall);
        // The totals give each line's address.
        let values = Instruction { category, pc: None, line, cycle: Some(cycle), cycles: Some(cycles), stall }.values();
        sink.emit(self.instruction, Event::span(trail.track, name, start_ns, end_ns), &values);
    }

    /// A value that a wave sent with `s_ttracedata`.
    pub fn shader_data(&mut self, slot: Slot, cycle: i64, value: u64) {
        let kind = Kind::new("gpu.shader_data", Shape::Instant).field("value", Type::Uint).field("cycle", Type::Uint);
        let (kind, name) = (self.stream.sink.kind(kind), self.stream.sink.name("shader data"));
        let event = Event::at(self.slot_track(slot), name, self.ns(cycle));
        self.stream.sink.emit(kind, event, &[Value::Uint(value), Value::Uint(cycle as u64)]);
    }

    /// What a bank of performance counters counted since it was last read.
    pub fn counters(&mut self, unit: u8, bank: u64, cycle: i64, values: [u64; 4]) {
        let (track, time_ns) = (self.track(&[unit]), self.ns(cycle));
        let Stream { sink, counter_names, .. } = &mut self.stream;
        let kind = sink.kind(Kind::new("gpu.trace_counter", Shape::Counter).field("value", Type::Uint));
        for (index, value) in (4 * bank as usize..).zip(values) {
            let name = sink.name(&counter_names.get(index).cloned().unwrap_or_else(|| format!("counter {index}")));
            sink.emit(kind, Event::at(track, name, time_ns), &[Value::Uint(value)]);
        }
    }

    /// Ends the stream, and the waves that are still open.
    pub fn finish(mut self, cycle: i64) {
        let open: Vec<Slot> = self.slots.iter().filter(|(_, wave)| wave.is_some()).map(|(&slot, _)| slot).collect();
        open.iter().for_each(|&slot| _ = self.close(slot, cycle, true));
        let (time_ns, Stream { sink, label, program, .. }) = (self.ns(cycle), self.stream);
        if !open.is_empty() {
            let why = "the stream is cut short, its buffer was full, or tracing stopped first";
            sink.gap(format!("{label}, cycle {cycle}: {} waves have no end; {why}", open.len()), 0, Some(time_ns));
        }
        if self.unlisted > 0 && !program.steps.is_empty() {
            sink.note(format!("{label}: {} instructions were not matched to the listing", self.unlisted));
        }
        self.faults.report(label, sink);
    }

    /// Says why the decoder stopped, unless it came to the stream's proper end.
    pub(super) fn explain_stop(&mut self, bytes: &Bytes, cycle: i64, is_cut: bool) {
        let why = match &bytes.error {
            _ if self.faults.are_too_many() => "the stream is too damaged to decode further".to_owned(),
            Some(error) => format!("the rest cannot be read: {error}"),
            None if is_cut => "the stream is cut short".to_owned(),
            None => return,
        };
        let time_ns = self.ns(cycle);
        self.stream.sink.gap(format!("{}, byte {}: {why}", self.stream.label, bytes.offset()), 0, Some(time_ns));
    }
}
