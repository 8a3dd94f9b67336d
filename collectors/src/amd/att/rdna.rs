//! The stream of RDNA3 and RDNA4: packets of whole nibbles, told apart by their lowest bits. Waves show on all
//! workgroup processors, and instructions on one SIMD of one.

use super::MAX_CYCLE;
use super::bytes::{BLOCK_BYTES, Bytes};
use super::code::{Category, Executed};
use super::timeline::{Slot, Timeline, Trail};
use crate::amd::bits;

#[derive(Clone, Copy, PartialEq)]
enum Packet {
    Instruction,
    Valu,
    Immediate,
    ImmediateMask,
    WaveStart,
    WaveEnd,
    ShortDelta,
    DeltaOrMark,
    Other,
}

/// The size in bits, and the highest and lowest bit of the delta.
type Layout = (u32, Option<(u32, u32)>);

/// The lowest bits, and the layouts of RDNA3 and RDNA4.
const PACKETS: [(&str, Packet, [Layout; 2]); 24] = {
    use Packet::*;
    const fn both(size: u32, high: u32, low: u32) -> [Layout; 2] {
        [(size, Some((high, low))); 2]
    }
    [
        ("0000", Other, [(4, None); 2]),
        ("0010001", Other, [(64, None); 2]),
        ("010", Instruction, [(20, Some((6, 4))), (20, Some((5, 3)))]),
        ("011", Valu, both(12, 5, 3)),
        ("1101", Immediate, both(12, 6, 4)),
        ("00100", ImmediateMask, both(24, 7, 5)),
        ("01100", WaveStart, both(32, 6, 5)),
        ("10101", WaveEnd, both(20, 7, 5)),
        ("1000", ShortDelta, both(8, 7, 4)),
        ("0000001", DeltaOrMark, [(48, Some((47, 12))), (64, Some((63, 12)))]),
        // Of the rest only the time counts: readiness, execution, allocation, counters, registers and events.
        ("10100", Other, both(24, 7, 5)),
        ("1110", Other, both(8, 5, 4)),
        ("1111", Other, both(8, 5, 4)),
        ("00101", Other, [(20, Some((7, 5))), (24, Some((7, 5)))]),
        ("10110", Other, [(28, Some((7, 5))), (32, Some((9, 7)))]),
        ("1001", Other, both(64, 6, 4)),
        ("0100001", Other, both(72, 10, 8)),
        ("00110", Other, [(52, Some((7, 5))), (56, Some((9, 7)))]),
        ("11100", Other, [(48, Some((6, 5))), (40, Some((6, 5)))]),
        ("1010001", Other, both(24, 15, 7)),
        ("0110001", Other, both(48, 8, 7)),
        ("1110001", Other, both(64, 9, 7)),
        ("01100001", Other, both(24, 10, 8)),
        ("11100001", Other, both(32, 10, 8)),
    ]
};

/// The packet that starts with each byte. The patterns leave none out.
fn by_first_byte(is_rdna4: bool) -> [(Packet, Layout); 256] {
    std::array::from_fn(|byte| {
        let byte = format!("{byte:08b}");
        let matches = PACKETS.iter().filter(|(pattern, ..)| byte.ends_with(pattern));
        let &(_, packet, layouts) = matches.max_by_key(|(pattern, ..)| pattern.len()).unwrap_or(&PACKETS[0]);
        (packet, layouts[usize::from(is_rdna4)])
    })
}

/// `None` for what the other SIMD of the pair did in the units that they share.
fn category(op: u64, is_rdna4: bool) -> Option<Category> {
    Some(match (op, is_rdna4) {
        (0x00, _) => Category::Salu,
        (0x01, _) => Category::Smem,
        (0x03 | 0x05, _) => Category::Jump,
        (0x04, _) => Category::Next,
        (0x09, _) => Category::Message,
        (0x0b..=0x0f, _) | (0x8c..=0x8f, true) => Category::Valu,
        (0x13, _) => Category::Barrier,
        (0x1c..=0x20, _) => Category::Flat,
        (0x21..=0x28, _) | (0x2f..=0x36, true) => Category::Vmem,
        (0x29..=0x2e, _) => Category::Lds,
        (0x50..=0x66, false) | (0x50..=0x59 | 0x77..=0x78 | 0xbc..=0xdd, true) => return None,
        _ => Category::None,
    })
}

struct Decoder<'a> {
    timeline: Timeline<'a>,
    is_rdna4: bool,
    /// The traced unit and SIMD.
    traced: Slot,
    trails: [Option<Trail>; 32],
}

pub fn decode(header: u64, is_rdna4: bool, mut bytes: Bytes, mut timeline: Timeline) {
    timeline.knows_stalls = false;
    let traced = Slot { unit: unit(header, 15, 19, is_rdna4), simd: bits(header, 14, 13) as u8, slot: 0 };
    let mut decoder = Decoder { timeline, is_rdna4, traced, trails: Default::default() };
    let (packets, mut cycle, mut used_bits) = (by_first_byte(is_rdna4), 0, 0);
    while !decoder.timeline.faults.are_too_many() {
        let (next, available) = bytes.peek();
        let word = (u128::from_le_bytes(next) >> used_bits) as u64;
        let (packet, (size, delta)) = packets[word as usize & 255];
        if (used_bits + size).div_ceil(8) as usize > available {
            break;
        }
        (bytes.at, used_bits) = (bytes.at + (used_bits + size) as usize / 8, (used_bits + size) % 8);
        let mark_bit = if is_rdna4 { 7 } else { 9 };
        let is_mark = packet == Packet::DeltaOrMark && bits(word, mark_bit, mark_bit) == 1 && bits(word, 8, 8) == 0;
        let delta = delta.filter(|_| !is_mark).map_or(0, |(high, low)| bits(word, high, low));
        cycle = (cycle + delta as i64 + if packet == Packet::ShortDelta { 4 } else { 0 }).min(MAX_CYCLE);
        decoder.take(packet, word, cycle);
    }
    // A whole stream may end inside a packet of its padding, but not inside a block.
    let is_cut = !bytes.length().is_multiple_of(BLOCK_BYTES);
    decoder.timeline.explain_stop(&bytes, cycle, is_cut);
    decoder.timeline.finish(cycle);
}

/// The second shader array's processors follow the first's.
fn unit(word: u64, low: u32, array_bit: u32, is_rdna4: bool) -> u8 {
    let width = 3 + u32::from(is_rdna4);
    (bits(word, low + width - 1, low) | bits(word, array_bit, array_bit) << width) as u8
}

impl Decoder<'_> {
    #[inline(always)]
    fn take(&mut self, packet: Packet, word: u64, cycle: i64) {
        match packet {
            Packet::Instruction => {
                let low = if self.is_rdna4 { 7 } else { 8 };
                if let Some(category) = category(bits(word, 19, low + 5), self.is_rdna4) {
                    self.instruction(bits(word, low + 4, low), cycle, category);
                }
            }
            Packet::Valu => self.instruction(bits(word, 11, 7), cycle, Category::Valu),
            Packet::Immediate => self.instruction(bits(word, 11, 7), cycle, Category::Immed),
            Packet::ImmediateMask => (0..16)
                .filter(|slot| (word >> (8 + slot)) & 1 == 1)
                .for_each(|slot| self.instruction(slot, cycle, Category::Immed)),
            Packet::WaveStart => {
                let slot = if self.is_rdna4 { bits(word, 19, 15) } else { bits(word, 17, 13) } as u8;
                let slot = Slot { unit: unit(word, 10, 7, self.is_rdna4), simd: bits(word, 9, 8) as u8, slot };
                let kernel = self.timeline.stream.program.kernel_at(None, self.timeline.stream.sink);
                if self.timeline.start(slot, cycle, kernel) && self.is_traced(slot) {
                    self.trails[usize::from(slot.slot)] = Some(self.timeline.trail(slot, cycle, kernel));
                }
            }
            Packet::WaveEnd => {
                let unit = unit(word, 11, 8, self.is_rdna4);
                let slot = Slot { unit, simd: bits(word, 10, 9) as u8, slot: bits(word, 19, 15) as u8 };
                if self.is_traced(slot) {
                    self.trails[usize::from(slot.slot)] = None;
                }
                self.timeline.end(slot, cycle);
            }
            _ => {}
        }
    }

    fn is_traced(&self, slot: Slot) -> bool {
        Slot { slot: 0, ..slot } == self.traced
    }

    /// The stream says only when an instruction was issued.
    fn instruction(&mut self, slot: u64, start: i64, category: Category) {
        match &mut self.trails[slot as usize] {
            _ if self.timeline.stream.occupancy_only => {}
            Some(trail) => self.timeline.instruction(trail, Executed { start, duration: 1, stall: 0, category }, None),
            None => self.timeline.stray(Slot { slot: slot as u8, ..self.traced }, start),
        }
    }
}
