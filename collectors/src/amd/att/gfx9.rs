//! The stream of MI200, MI300 and MI350. Waves show on all units, and instructions on one.

use super::bytes::{BLOCK_BYTES, Bytes};
use super::clock::Realtime;
use super::follow::Follower;
use super::issue::Issues;
use super::registers::Registers;
use super::timeline::{Slot, Timeline};
use super::tokens::{self, HEADER_BYTES, Tokens};
use crate::amd::bits;

const SLOTS: u8 = 10;
const MISC_PACKET_LOST: u64 = 2;
const MISC_CONTEXT_SAVE: u64 = 6;
/// A wave has at most 64 lanes. A higher count marks one that comes back from a context save.
const MAX_LANES: u64 = 64;

/// A wave on the traced unit.
struct Traced {
    issues: Issues,
    follower: Follower,
}

impl Traced {
    #[inline(never)]
    fn retire(&mut self, all: bool, cycle: i64, timeline: &mut Timeline) {
        let given_up = self.issues.retire(all, |entry| self.follower.take(entry, timeline));
        for _ in 0..given_up {
            timeline.faults.add(
                "an instruction was issued, and the trace does not say which",
                cycle,
                timeline.ns(cycle),
            );
        }
        if given_up > 0 {
            self.follower.lose_place();
        }
    }
}

struct Decoder<'a> {
    timeline: Timeline<'a>,
    registers: Registers,
    traced_unit: u8,
    /// By SIMD and slot.
    traced: [[Option<Traced>; 16]; 4],
    phase: u64,
}

pub fn realtime(bytes: Bytes) -> Realtime {
    let mut registers = Registers::default();
    for (cycle, token) in Tokens::new(bytes) {
        if token & 15 == tokens::REG {
            registers.write(cycle, token);
        }
    }
    registers.realtime
}

pub fn decode(header: u64, bytes: Bytes, lacks_last_record: bool, timeline: Timeline) {
    // A unit's number has four bits. tinygrad puts the engine into those above them.
    let (traced_unit, has_detail) = (bits(header, 23, 20) as u8, !timeline.stream.occupancy_only);
    let mut decoder =
        Decoder { timeline, registers: Registers::default(), traced_unit, traced: Default::default(), phase: 0 };
    let mut tokens = Tokens::new(bytes);
    for (cycle, token) in tokens.by_ref() {
        match token & 15 {
            tokens::INST if has_detail => decoder.complete(cycle, token),
            tokens::ISSUE if has_detail => decoder.issue(cycle, token),
            tokens::INST | tokens::ISSUE => {}
            tokens::MISC if bits(token, 15, 13) == 0 => {}
            _ if decoder.timeline.faults.are_too_many() => break,
            _ => decoder.other(cycle, token),
        }
    }
    let Tokens { bytes, cycle, set_back, .. } = tokens;
    (0..4).flat_map(|simd| (0..SLOTS).map(move |slot| (simd, slot))).for_each(|(simd, slot)| {
        decoder.leave(Slot { unit: traced_unit, simd, slot }, cycle);
    });
    let mut timeline = decoder.timeline;
    set_back.into_iter().for_each(|cycle| timeline.damage("the clock runs backwards; the stream is damaged", cycle));
    let ends_inside_block = !(bytes.length() - HEADER_BYTES as u64).is_multiple_of(BLOCK_BYTES);
    timeline.explain_stop(&bytes, cycle, bytes.offset() < bytes.length() || (lacks_last_record && ends_inside_block));
    if let Some(interval) = decoder.registers.counter_interval.filter(|&interval| interval > 0) {
        timeline.stream.sink.note(format!("the thread trace gives {interval} as the interval of its counters"));
    }
    timeline.finish(cycle);
}

/// The second shader array's units follow the first's.
fn unit_of(token: u64) -> u8 {
    (bits(token, 9, 6) + 16 * bits(token, 5, 5)) as u8
}

impl Decoder<'_> {
    #[inline(always)]
    fn issue(&mut self, cycle: i64, token: u64) {
        let (simd, mut states) = (bits(token, 6, 5) as u8, bits(token, 27, 8));
        while states != 0 {
            let slot = states.trailing_zeros() as u8 / 2;
            let state = (states >> (2 * slot)) & 3;
            states ^= state << (2 * slot);
            let Some(wave) = &mut self.traced[usize::from(simd)][usize::from(slot & 15)] else {
                if state != 1 {
                    self.timeline.stray(Slot { unit: self.traced_unit, simd, slot }, cycle);
                }
                continue;
            };
            match state {
                1 => wave.issues.stall(cycle),
                2 => wave.issues.issue(cycle),
                _ => wave.issues.immediate(cycle),
            }
            if wave.issues.is_long() {
                wave.retire(false, cycle, &mut self.timeline);
            }
        }
    }

    /// That of a wave with no start was counted at its issue.
    #[inline(always)]
    fn complete(&mut self, cycle: i64, token: u64) {
        let simd = bits(token, 10, 9);
        if let Some(wave) = &mut self.traced[simd as usize][bits(token, 8, 5) as usize]
            && !wave.issues.complete(cycle, bits(token, 15, 11), simd, &mut self.phase)
            && self.timeline.faults.losses == 0
        {
            self.timeline.damage("an instruction was never issued; the stream is damaged", cycle);
        }
    }

    #[inline(never)]
    fn other(&mut self, cycle: i64, token: u64) {
        let slot = Slot { unit: unit_of(token), simd: bits(token, 15, 14) as u8, slot: bits(token, 13, 10) as u8 };
        let has_detail = !self.timeline.stream.occupancy_only;
        match token & 15 {
            tokens::WAVE_START | tokens::WAVE_END | tokens::SHADER_DATA if slot.slot >= SLOTS => {
                self.timeline.damage("a wave's slot does not exist; the stream is damaged", cycle);
            }
            tokens::WAVE_START => self.start(slot, cycle, token),
            tokens::WAVE_END => {
                self.leave(slot, cycle);
                self.timeline.end(slot, cycle);
            }
            tokens::REG => self.registers.write(cycle, token),
            tokens::REG_CS | tokens::REG_CS_PRIVATE => self.registers.write_compute(token),
            tokens::INST_PC => {
                if let Some(wave) = &mut self.traced[bits(token, 10, 9) as usize][bits(token, 8, 5) as usize] {
                    let target = self.registers.locate(4 * bits(token, 63, 16));
                    let line = self.timeline.stream.program.line_at(target);
                    wave.follower.add_target(line.filter(|_| bits(token, 15, 15) == 0));
                }
            }
            tokens::SHADER_DATA if has_detail => self.timeline.shader_data(slot, cycle, bits(token, 47, 16)),
            tokens::PERF if has_detail => {
                // The units are read in turn.
                let read = cycle - 4 * bits(token, 9, 6) as i64;
                let values = [12, 25, 38, 51].map(|low| bits(token, low + 12, low));
                self.timeline.counters(slot.unit, bits(token, 11, 10), read, values);
            }
            tokens::MISC if bits(token, 15, 13) == MISC_PACKET_LOST => {
                self.timeline.lost_packets(cycle);
                for wave in self.traced.iter_mut().flatten().flatten() {
                    wave.retire(true, cycle, &mut self.timeline);
                    wave.follower.lose_place();
                }
            }
            tokens::MISC if bits(token, 15, 13) == MISC_CONTEXT_SAVE => {
                self.timeline.stream.sink.note("waves were saved and restored; each stay on the GPU shows as a wave");
            }
            _ => {}
        }
    }

    fn start(&mut self, slot: Slot, cycle: i64, token: u64) {
        let (entry, stream) = (self.registers.entry(token), &mut self.timeline.stream);
        let kernel = stream.program.kernel_at(Some(entry).filter(|entry| entry.offset != 0), stream.sink);
        let line = stream.program.line_at(entry).filter(|_| bits(token, 28, 22) <= MAX_LANES);
        let is_traced = slot.unit == self.traced_unit && !stream.occupancy_only;
        if self.timeline.start(slot, cycle, kernel) && is_traced {
            self.leave(slot, cycle);
            let follower = Follower::new(self.timeline.trail(slot, cycle, kernel), line);
            self.traced[usize::from(slot.simd)][usize::from(slot.slot)] =
                Some(Traced { issues: Issues::default(), follower });
        }
    }

    /// Writes the remaining instructions of the wave in a slot, if it is traced.
    fn leave(&mut self, slot: Slot, cycle: i64) {
        let traced = &mut self.traced[usize::from(slot.simd)][usize::from(slot.slot)];
        if let Some(mut wave) = traced.take_if(|_| slot.unit == self.traced_unit) {
            wave.retire(true, cycle, &mut self.timeline);
            wave.follower.finish(&mut self.timeline);
        }
    }
}
