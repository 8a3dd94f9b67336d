//! How evenly each launch's waves filled the GPU: imbalance, tail, barrier waits and slow blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde::Serialize;
use tracebus_plugin_api::kinds::GPU_WAVE;
use tracebus_plugin_api::{Batch, Catalog, NameId, TrackId};

use super::{Answer, Table, View, ViewOptions};
use crate::text::{duration, or_dash, percent, readable, share};

const SLOWEST_KEPT: usize = 1000;
const LONE_WAVES_KEPT: usize = 1 << 16;

/// By device, kernel and dispatch.
#[derive(Default)]
pub struct Waves(HashMap<(TrackId, NameId, Option<i64>), Tally>);

#[derive(Default)]
struct Tally {
    waves: u64,
    wave_ns: u64,
    /// Of the waves whose barriers were traced: their waits, and their lives.
    barriers_ns: Option<(u64, u64)>,
    blocks: HashMap<i64, Block>,
    /// Waves whose block is unknown. Each counts as one.
    lone: Vec<Block>,
    digest: Digest,
}

/// What is kept of any number of blocks.
#[derive(Default)]
struct Digest {
    /// The stretches in which each unit held a wave, by unit and time.
    busy: Vec<Block>,
    /// How many took each time.
    durations: BTreeMap<u64, usize>,
    slowest: Vec<Block>,
}

impl Digest {
    fn add(&mut self, blocks: Vec<Block>) {
        blocks.iter().for_each(|block| *self.durations.entry(block.duration_ns()).or_default() += 1);
        self.slowest.extend(&blocks);
        self.slowest.sort_by_key(|block| (Reverse(block.duration_ns()), block.start_ns, block.block));
        self.slowest.truncate(SLOWEST_KEPT);
        self.busy.extend(blocks);
        self.busy.sort_by_key(|block| (block.place(), block.start_ns));
        self.busy.dedup_by(|next, last| {
            let touches = next.place() == last.place() && next.start_ns <= last.end_ns;
            last.end_ns = last.end_ns.max(if touches { next.end_ns } else { i64::MIN });
            touches
        });
    }

    fn median_ns(&self) -> u64 {
        let (half, mut seen) = (self.durations.values().sum::<usize>() / 2, 0);
        let median = self.durations.iter().find(|&(_, count)| {
            seen += count;
            seen > half
        });
        median.map_or(0, |(&duration_ns, _)| duration_ns)
    }
}

/// From the start of its first wave to the end of its last.
#[derive(Clone, Copy, Serialize)]
struct Block {
    block: Option<i64>,
    engine: Option<u32>,
    unit: u32,
    simd: Option<u8>,
    start_ns: i64,
    end_ns: i64,
}

impl Block {
    fn place(&self) -> (Option<u32>, u32) {
        (self.engine, self.unit)
    }

    fn duration_ns(&self) -> u64 {
        self.end_ns.abs_diff(self.start_ns)
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.block.iter().try_for_each(|block| write!(f, "block {block} on "))?;
        self.engine.iter().try_for_each(|engine| write!(f, "engine {engine}, "))?;
        write!(f, "unit {}", self.unit)?;
        self.simd.iter().try_for_each(|simd| write!(f, ", SIMD {simd}"))
    }
}

#[derive(Serialize)]
struct Launch<'a> {
    kernel: &'a str,
    dispatch: Option<i64>,
    start_ns: i64,
    duration_ns: u64,
    waves: u64,
    /// 0 if the hardware does not tell them apart.
    blocks: usize,
    units: usize,
    /// The time for which the busiest unit held a wave, over the mean of all that held one.
    imbalance: f64,
    /// From when half of the units were done.
    tail_ns: u64,
    /// The lives of all waves, added up.
    wave_ns: u64,
    barrier_ns: Option<u64>,
    /// Of the lives of the waves whose barriers were traced.
    barrier_share: Option<f64>,
    median_block_ns: u64,
}

#[derive(Serialize)]
struct Slow<'a> {
    kernel: &'a str,
    dispatch: Option<i64>,
    #[serde(flatten)]
    block: Block,
    duration_ns: u64,
    median_block_ns: u64,
}

#[derive(Serialize)]
struct Findings<'a> {
    waves: u64,
    launch_count: usize,
    launches: Vec<Launch<'a>>,
    /// By how much longer than the median of their launch they took.
    slowest_blocks: Vec<Slow<'a>>,
}

impl View for Waves {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let positions = ["dispatch", "block", "engine", "unit", "simd", "barrier_ns"].map(|name| kind.position(name));
        for row in batch.rows(kind).take_while(|_| kind.name == GPU_WAVE) {
            let (event, [dispatch, block, engine, unit, simd, barrier_ns]) =
                (row.event(), positions.map(|position| row.get(position).integer()));
            let device = catalog.device_of(event.track).map_or(catalog.root_of(event.track), |(device, _)| device);
            let tally = self.0.entry((device, event.name, dispatch)).or_default();
            tally.waves += 1;
            tally.wave_ns = tally.wave_ns.saturating_add(event.duration_ns);
            if let Some(barrier_ns) = barrier_ns {
                let (waits, lives) = tally.barriers_ns.unwrap_or_default();
                tally.barriers_ns =
                    Some((waits.saturating_add(barrier_ns as u64), lives.saturating_add(event.duration_ns)));
            }
            let (engine, unit) = (engine.map(|engine| engine as u32), unit.unwrap_or(0) as u32);
            let wave = Block {
                block,
                engine,
                unit,
                simd: simd.map(|simd| simd as u8),
                start_ns: event.start_ns,
                end_ns: event.end_ns(),
            };
            match block {
                Some(block) => {
                    let block = tally.blocks.entry(block).or_insert(wave);
                    (block.start_ns, block.end_ns) = (block.start_ns.min(wave.start_ns), block.end_ns.max(wave.end_ns));
                }
                None => tally.lone.push(wave),
            }
            if tally.lone.len() >= LONE_WAVES_KEPT.max(tally.digest.busy.len()) {
                tally.digest.add(std::mem::take(&mut tally.lone));
            }
        }
    }

    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(!self.0.is_empty(), "there are no waves; record with `--profile thread-trace`");
        let (mut launches, mut slowest_blocks) = (Vec::new(), Vec::new());
        for ((_, kernel, dispatch), tally) in self.0 {
            let (launch, blocks) = tally.conclude(catalog.name(kernel), dispatch);
            let Launch { kernel, median_block_ns, .. } = launch;
            let slow = blocks.into_iter().take(options.top).filter(|block| block.duration_ns() > median_block_ns);
            let slow =
                slow.map(|block| Slow { kernel, dispatch, block, duration_ns: block.duration_ns(), median_block_ns });
            slowest_blocks.extend(slow);
            launches.push(launch);
        }
        let (waves, launch_count) = (launches.iter().map(|launch| launch.waves).sum(), launches.len());
        launches.sort_by_key(|launch| (Reverse(launch.duration_ns), launch.start_ns, launch.dispatch));
        launches.truncate(options.top);
        slowest_blocks.sort_by_key(|slow| (Reverse(slow.duration_ns - slow.median_block_ns), slow.block.start_ns));
        slowest_blocks.truncate(options.top);
        answer.give(&Findings { waves, launch_count, launches, slowest_blocks })
    }
}

impl Tally {
    /// Also returns the slowest blocks.
    fn conclude(self, kernel: &str, dispatch: Option<i64>) -> (Launch<'_>, Vec<Block>) {
        let (mut digest, block_count) = (self.digest, self.blocks.len());
        digest.add(self.lone.into_iter().chain(self.blocks.into_values()).collect());
        let by_unit = digest.busy.chunk_by(|one, other| one.place() == other.place());
        let (busy_ns, mut ends_ns): (Vec<f64>, Vec<i64>) = by_unit
            .map(|unit| (unit.iter().map(|it| it.duration_ns() as f64).sum::<f64>(), unit[unit.len() - 1].end_ns))
            .unzip();
        ends_ns.sort_unstable();
        let (units, all_busy_ns) = (ends_ns.len(), busy_ns.iter().sum::<f64>());
        let start_ns = digest.busy.iter().map(|block| block.start_ns).min().unwrap_or(0);
        let launch = Launch {
            kernel,
            dispatch,
            start_ns,
            duration_ns: ends_ns[units - 1].abs_diff(start_ns),
            waves: self.waves,
            blocks: block_count,
            units,
            imbalance: busy_ns.iter().map(|busy| busy * units as f64 / all_busy_ns).fold(1.0, f64::max),
            tail_ns: ends_ns[units - 1].abs_diff(ends_ns[(units - 1) / 2]),
            wave_ns: self.wave_ns,
            barrier_ns: self.barriers_ns.map(|(waits, _)| waits),
            barrier_share: self.barriers_ns.map(|(waits, lives)| waits as f64 / lives.max(1) as f64),
            median_block_ns: digest.median_ns(),
        };
        (launch, digest.slowest)
    }
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table =
            Table::new(["time", "waves", "blocks", "units", "imbalance", "tail", "barriers", "dispatch", "kernel"]);
        for it in &self.launches {
            table.row([
                duration(it.duration_ns),
                it.waves.to_string(),
                or_dash((it.blocks > 0).then_some(it.blocks)),
                it.units.to_string(),
                format!("{:.2}x", it.imbalance),
                percent(it.tail_ns, it.duration_ns),
                or_dash(it.barrier_share.map(share)),
                or_dash(it.dispatch),
                readable(it.kernel),
            ]);
        }
        write!(f, "Longest launches, of {} with {} waves\n{table}", self.launch_count, self.waves)?;
        let Some(first) = self.slowest_blocks.first() else { return Ok(()) };
        let mut table = Table::new(["time", "of median", "which", "dispatch", "kernel"]);
        for it in &self.slowest_blocks {
            table.row([
                duration(it.duration_ns),
                format!("{:.2}x", it.duration_ns as f64 / it.median_block_ns.max(1) as f64),
                it.block.to_string(),
                or_dash(it.dispatch),
                readable(it.kernel),
            ]);
        }
        write!(f, "\nSlowest {}\n{table}", if first.block.block.is_some() { "blocks" } else { "waves" })
    }
}
