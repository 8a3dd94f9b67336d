//! The `amd-pc-packets` source: the stream of 64-byte packets that the ROCm runtime hands to rocprofiler-sdk.
//!
//! A dispatch packet ties a place in a queue to a dispatch. An announcement says how many samples follow, of which
//! device and method. Samples have no type of their own, and name their dispatch by its place in the queue.

mod chip;

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::anyhow::{Context, bail, ensure};
use tracebus_plugin_api::kinds::Code;
use tracebus_plugin_api::{Event, Input, Plugin, Result, Sink, Source, register, settings};

use super::pc_sample_track;
use crate::amd::bits;
use crate::amd::pc_samples::{UNKNOWN_KERNEL, Writer};
use crate::sources::import::Import;
use chip::Chip;

settings! {
    /// AMD's raw PC-sampling packets of 64 bytes. It needs the setting `chip`.
    struct Settings {
        /// The GPU that wrote them, such as gfx90a, gfx942, gfx950, gfx1100 or gfx1201.
        chip: Option<String> = None,
        /// Where code was loaded. A sample inside one gets its id and an offset; any other keeps its address.
        code_objects: Vec<CodeObject> = Vec::new(),
    }
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CodeObject {
    id: u64,
    address: u64,
    size: u64,
}

register!(Plugin::source::<Settings>("amd-pc-packets"));

const PACKET_BYTES: usize = 64;
const ANNOUNCEMENT: u64 = 5;
const DISPATCH: u64 = 6;
const HOST_TRAP: u64 = 1;
const STOCHASTIC: u64 = 2;
/// A sample has 25 bits for the place in its queue.
const MAX_QUEUE_SIZE: u64 = 1 << 25;

struct Packet([u8; PACKET_BYTES]);

impl Packet {
    fn u32(&self, at: usize) -> u64 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.0[at + byte])).into()
    }

    fn u64(&self, at: usize) -> u64 {
        self.u32(at) | self.u32(at + 4) << 32
    }
}

struct Packets<R> {
    input: R,
    bytes: Vec<u8>,
    /// Where the next one starts.
    offset: u64,
}

impl<R: Read> Packets<R> {
    fn next(&mut self) -> Result<Option<Packet>> {
        let offset = self.offset;
        self.bytes.clear();
        let read = self.input.by_ref().take(PACKET_BYTES as u64).read_to_end(&mut self.bytes);
        self.offset += read.with_context(|| format!("byte {offset}"))? as u64;
        let whole = self.bytes.first_chunk().map(|bytes| Packet(*bytes));
        ensure!(
            whole.is_some() || self.bytes.is_empty(),
            "byte {offset}: the last packet is cut short; copy the file again"
        );
        Ok(whole)
    }
}

impl Source for Settings {
    /// The stream has no header. Once a chip is named, an unknown first packet earns an error that says so.
    fn recognizes(&self, input: &dyn Input) -> bool {
        let first = input.head().first_chunk().map(|bytes| u64::from(u32::from_le_bytes(*bytes)));
        first.is_some_and(|first| matches!(first, ANNOUNCEMENT | DISPATCH) || (self.chip.is_some() && first < 256))
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let remedy = "raw PC samples do not say which chip wrote them; add `--set sources.amd-pc-packets.chip=gfx942` or the like";
        let chip = Chip::named(self.chip.as_deref().context(remedy)?)?;
        let code_objects: BTreeMap<_, _> = self.code_objects.iter().map(|it| (it.address, it)).collect();
        let mut import = Import::new(input, sink);
        let (mut writer, kernel, process) =
            (Writer::new(import.sink), import.sink.name(UNKNOWN_KERNEL), import.process(0));
        import.rename(process, "PC sampling");
        let mut packets = Packets { input: BufReader::new(input.open()?), bytes: Vec::new(), offset: 0 };
        // By device and place: the dispatch, and its two correlation ids.
        let mut dispatches = HashMap::<(u64, u64), [u64; 3]>::default();
        let (mut invalid, mut uncorrelated, mut odd_queues) = (0, 0, 0);
        while let Some(control) = packets.next()? {
            let (offset, device) = (packets.offset - PACKET_BYTES as u64, control.u32(4));
            let (method, count) = match control.u32(0) {
                ANNOUNCEMENT => (control.u32(8), control.u64(16)),
                DISPATCH => {
                    let (doorbell, queue_size, write_index) = (control.u32(8), control.u64(16), control.u64(24));
                    odd_queues += u64::from(!(1..MAX_QUEUE_SIZE).contains(&queue_size));
                    if let Some(index) = write_index.checked_rem(queue_size) {
                        let place = bits(doorbell, 12, 3) << 32 | (index % MAX_QUEUE_SIZE);
                        dispatches.insert((device, place), [56, 40, 48].map(|at| control.u64(at)));
                    }
                    continue;
                }
                other => bail!(
                    "byte {offset}: unknown packet type {other}; only 5 (samples follow) and 6 (dispatch) are valid"
                ),
            };
            ensure!(
                matches!(method, HOST_TRAP | STOCHASTIC),
                "byte {offset}: unknown sampling method {method}; only 1 (host trap) and 2 (stochastic) are valid"
            );
            for read in 0..count {
                let past_the_end =
                    || format!("byte {offset}: the count of {count} samples runs past the end, after {read}");
                let packet = packets.next().with_context(past_the_end)?.with_context(past_the_end)?;
                let Some((pc, mut sample)) = chip.decode(&packet, method == STOCHASTIC) else {
                    invalid += 1;
                    continue;
                };
                let ids = dispatches.get(&(device, packet.u64(56))).copied();
                uncorrelated += u64::from(ids.is_none());
                let [dispatch, internal, external] = ids.unwrap_or_default().map(Some);
                let loaded =
                    code_objects.range(..=pc).next_back().map(|it| it.1).filter(|it| pc - it.address < it.size);
                let (code_object, pc) = loaded.map_or((0, pc), |it| (it.id, pc - it.address));
                sample.code = Code { code_object: Some(code_object), pc: Some(pc), ..Code::default() };
                (sample.dispatch, sample.correlation) = (dispatch, [internal, external]);
                let track = pc_sample_track(&mut import, process, device as i64);
                writer.write(
                    import.sink,
                    Event::at(track, kernel, packet.u64(48).try_into().unwrap_or(i64::MAX)),
                    &sample,
                );
            }
        }
        let path = input.path().display();
        sink.note("raw PC samples are stamped in ticks of the GPU's clock; each tick is shown as a nanosecond");
        if invalid > 0 {
            sink.gap(format!("{path}: the hardware marked {invalid} samples as invalid"), invalid, None);
        }
        if uncorrelated > 0 {
            sink.note(format!("{path}: {uncorrelated} samples match no dispatch packet, and have the ids 0"));
        }
        if odd_queues > 0 {
            sink.note(format!(
                "{path}: {odd_queues} dispatches have a queue size of 0 or over 25 bits, so samples may not find them"
            ));
        }
        Ok(())
    }
}
