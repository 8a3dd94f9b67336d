//! How each chip lays out a sample's packet.

use tracebus_plugin_api::Result;
use tracebus_plugin_api::anyhow::bail;

use super::Packet;
use crate::amd::bits;
use crate::amd::pc_samples::{Sample, Snapshot};

/// The SDK's number for each of the hardware's.
const GFX9_TYPES: [usize; 16] = [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0, 0];
const GFX12_TYPES: [usize; 16] = [1, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16, 7, 2];
const GFX9_REASONS: [usize; 8] = [1, 2, 3, 4, 5, 6, 7, 8];
const GFX12_REASONS: [usize; 8] = [1, 2, 3, 6, 9, 5, 8, 4];
const GFX9_PIPES: [u32; 8] = [8, 7, 6, 2, 5, 4, 1, 0];
const GFX12_PIPES: [u32; 7] = [9, 7, 3, 2, 5, 4, 0];

/// The highest and lowest bit of the slot, SIMD, pipe, unit, array, engine, workgroup, VM, queue and micro-engine.
type Places = [(u32, u32); 10];
const GFX9_PLACES: Places =
    [(3, 0), (5, 4), (7, 6), (11, 8), (12, 12), (15, 13), (19, 16), (23, 20), (26, 24), (31, 30)];
const GFX12_PLACES: Places =
    [(4, 0), (15, 14), (21, 20), (13, 10), (16, 16), (19, 18), (27, 23), (31, 28), (8, 5), (17, 17)];

#[derive(Clone, Copy, PartialEq)]
pub enum Chip {
    Gfx9,
    Gfx950,
    /// Where its hardware ids and snapshots lie is not published.
    Gfx11,
    Gfx12,
}

impl Chip {
    /// From a name such as `gfx90a`, `gfx1201` or `gfx12`.
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.trim().to_ascii_lowercase();
        Ok(match lower.split(':').next().unwrap_or_default().strip_prefix("gfx").map(str::as_bytes) {
            Some([b'9', b'5', _]) => Chip::Gfx950,
            Some([b'9'] | [b'9', b'0' | b'4', _]) => Chip::Gfx9,
            Some([b'1', b'1'] | [b'1', b'1', _, _]) => Chip::Gfx11,
            Some([b'1', b'2'] | [b'1', b'2', b'0', _]) => Chip::Gfx12,
            _ => bail!("unknown chip `{name}`; the chips are gfx9 (such as gfx90a or gfx942), gfx950, gfx11 and gfx12"),
        })
    }

    /// The sample's address, and all that its packet says by itself; `None` if the hardware marked it invalid.
    pub fn decode(self, packet: &Packet, is_stochastic: bool) -> Option<(u64, Sample)> {
        let data = [36, 40, 44].map(|at| packet.u32(at));
        let snapshot = match self {
            Chip::Gfx9 | Chip::Gfx950 if is_stochastic => Some(gfx9_snapshot(data)?),
            Chip::Gfx12 if is_stochastic => Some(gfx12_snapshot(data)?),
            _ => None,
        };
        let (group_word, id) = (packet.u32(28), packet.u32(32));
        let (chiplet, places) = match self {
            Chip::Gfx9 | Chip::Gfx950 => (Some(bits(group_word, 13, 8)), &GFX9_PLACES[..]),
            Chip::Gfx11 => (None, &[][..]),
            Chip::Gfx12 => (None, &GFX12_PLACES[..]),
        };
        let mut hardware = [None; _];
        hardware[0] = chiplet;
        hardware[1..].iter_mut().zip(places).for_each(|(field, &(high, low))| *field = Some(bits(id, high, low)));
        let sample = Sample {
            exec_mask: Some(packet.u64(8)),
            workgroup: [16, 20, 24].map(|at| Some(packet.u32(at))),
            wave_in_group: Some(bits(group_word, 5, 0)),
            hardware,
            snapshot,
            ..Sample::default()
        };
        // In the middle of a macro instruction, the PC is already past its first half.
        let is_mid_macro = self == Chip::Gfx950 && is_stochastic && bits(data[1], 31, 31) == 1;
        Some((packet.u64(0).wrapping_sub(if is_mid_macro { 8 } else { 0 }), sample))
    }
}

/// Moves the hardware's bit for each pipe to the SDK's.
fn pipes(mask: u64, order: &[u32]) -> Option<u64> {
    Some(order.iter().enumerate().map(|(from, to)| ((mask >> from) & 1) << to).sum())
}

fn gfx9_snapshot([data, data1, _]: [u64; 3]) -> Option<Snapshot> {
    (bits(data, 0, 0) == 1 && bits(data, 26, 26) == 0).then(|| Snapshot {
        issued: bits(data, 1, 1) == 1,
        dual_issue: Some(bits(data, 2, 2) == 1),
        instruction_type: GFX9_TYPES[bits(data, 6, 3) as usize],
        reason: GFX9_REASONS[bits(data, 9, 7) as usize],
        arbiter: [bits(data, 17, 10), bits(data, 25, 18)].map(|mask| pipes(mask, &GFX9_PIPES)),
        wave_count: Some(bits(data1, 5, 0)),
        memory: [None; _],
    })
}

fn gfx12_snapshot([data, data1, data2]: [u64; 3]) -> Option<Snapshot> {
    (bits(data, 0, 0) == 1).then(|| Snapshot {
        issued: bits(data, 1, 1) == 1,
        dual_issue: None,
        instruction_type: GFX12_TYPES[bits(data, 5, 2) as usize],
        reason: GFX12_REASONS[bits(data, 8, 6) as usize],
        arbiter: [bits(data1, 12, 6), bits(data1, 20, 14)].map(|mask| pipes(mask, &GFX12_PIPES)),
        wave_count: Some(bits(data1, 5, 0)),
        memory: Snapshot::memory(data2),
    })
}
