//! The `perfetto` source: the packets of the file, and what each adds.

mod events;
mod gpu;
mod own;
mod samples;
mod schema;
mod sequence;
mod tracks;

use std::io::{BufRead, BufReader, Read};

use foldhash::HashMap;
use prost::Message;
use tracebus_plugin_api::anyhow::{Context, ensure};
use tracebus_plugin_api::{Input, Plugin, Result, Shape, Sink, Source, check_unpacked, register, settings};

use super::import::{Damage, Import};
use super::json::contains;
use events::Events;
use schema::{Packet, text};
use sequence::{Clocks, Sequence};

settings! {
    /// The track events and stack samples of a Perfetto trace, such as those of rocprofv3, rocprof-sys and tracebus.
    struct Perfetto {}
}

register!(Plugin::source::<Perfetto>("perfetto"));

/// Field 1, with a length: how every packet starts.
const PACKET_TAG: u8 = 0x0a;
const MAX_PACKET_BYTES: u64 = 64 << 20;
/// What a packet counts for beyond its contents, since empty ones take time too.
const PACKET_COST_BYTES: u64 = 64;
/// Marks a trace of ours even if its first packet, which may be long, is damaged further on.
const OUR_METADATA: &str = "\x0a\x11tracebus-complete";
const STATE_CLEARED: u32 = 1;

/// Reads the next packet's bytes, and returns how many the file had for it; 0 at its end.
fn next_packet(input: &mut impl BufRead, packet: &mut Vec<u8>) -> Result<u64> {
    let mut bytes = input.by_ref().bytes();
    let Some(tag) = bytes.next().transpose()? else { return Ok(0) };
    ensure!(tag == PACKET_TAG, "no packet starts here");
    let (mut length, mut head_bytes) = (0, 1);
    loop {
        let byte = bytes.next().context("the file ends inside a packet")??;
        length |= u64::from(byte & 0x7f) << (7 * (head_bytes - 1));
        head_bytes += 1;
        ensure!(length <= MAX_PACKET_BYTES && head_bytes <= 6, "a packet is larger than the limit of 64 MiB");
        if byte < 0x80 {
            break;
        }
    }
    packet.resize(length as usize, 0);
    input.read_exact(packet).ok().context("the file ends inside a packet")?;
    Ok(head_bytes + length)
}

impl Source for Perfetto {
    /// The format has no signature, but text that starts with a new line is not a run of packets.
    fn recognizes(&self, input: &dyn Input) -> bool {
        let (true, Ok(file)) = (input.head().starts_with(&[PACKET_TAG]), input.open()) else { return false };
        let (mut file, mut bytes) = (BufReader::new(file), Vec::new());
        let mut sound =
            || next_packet(&mut file, &mut bytes).is_ok_and(|length| length > 0) && Packet::decode(&*bytes).is_ok();
        contains(input.head(), OUR_METADATA)
            || (sound() && file.fill_buf().is_ok_and(|rest| rest.first().is_none_or(|&next| next == PACKET_TAG)))
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (sequences, clocks, damage) = Default::default();
        let events = Events::new(Import::new(input, sink));
        let mut reader = Reader {
            events,
            sequences,
            clocks,
            damage,
            shift_ns: 0,
            lost: 0,
            other_packets: 0,
            untimed: 0,
            unpacked_bytes: 0,
        };
        reader.packets(BufReader::with_capacity(128 << 10, input.open()?), None);
        let lone_ends = reader.events.finish();
        let Reader {
            events: Events { mut import, unread, unread_flows, tracks, own, .. },
            lost,
            other_packets,
            untimed,
            ..
        } = reader;
        import.describe_host(None, None, reader.clocks.origin_ns());
        let file = input.path().display();
        for (count, known, what) in [
            (lone_ends, true, "slices end without having begun"),
            (untimed, true, "events have no time, or one on an unknown clock"),
            (unread, true, "events are of a legacy type that tracebus does not read"),
            (
                other_packets,
                false,
                "packets hold kernel events, GPU stages or samples with no stack, which tracebus does not read",
            ),
            (if tracks.ours { 0 } else { lost }, false, "chunks or packets were lost while it was recorded"),
        ] {
            if count > 0 {
                import.sink.gap(format!("{file}: {count} {what}"), if known { count } else { 0 }, None);
            }
        }
        if unread_flows > 0 {
            import.sink.note(format!("{file}: {unread_flows} arrows were left out, since a slice keeps two"));
        }
        own.kinds.report_missing(input.path(), &[Shape::Row], import.sink);
        reader.damage.report(input.path(), import.sink);
        Ok(())
    }
}

struct Reader<'a> {
    events: Events<'a>,
    sequences: HashMap<u32, Sequence>,
    clocks: Clocks,
    damage: Damage,
    /// What our exporter added to every time.
    shift_ns: i64,
    lost: u64,
    other_packets: u64,
    untimed: u64,
    unpacked_bytes: u64,
}

impl Reader<'_> {
    /// `container` is the offset of the compressed packet that these came out of.
    fn packets(&mut self, mut input: impl BufRead, container: Option<u64>) {
        let (mut bytes, mut offset) = (Vec::new(), 0);
        loop {
            let here = container.unwrap_or(offset);
            match next_packet(&mut input, &mut bytes) {
                Ok(0) => return,
                Ok(length) => offset += length,
                Err(error) => return self.damage.add(format!("byte {here}"), format!("{error}; the rest is lost"), 0),
            }
            self.unpacked_bytes += container.map_or(0, |_| bytes.len() as u64 + PACKET_COST_BYTES);
            if let Err(error) = check_unpacked(here, self.unpacked_bytes) {
                return self.damage.add(format!("byte {here}"), format!("{error}; the rest is lost"), 0);
            }
            match Packet::decode(&*bytes) {
                Ok(packet) => self.packet(packet, here, container.is_some()),
                Err(error) => self.damage.add(format!("byte {here}"), format!("a packet is damaged: {error}"), 1),
            }
        }
    }

    fn packet(&mut self, packet: Packet, offset: u64, is_nested: bool) {
        let unpacked: Option<Box<dyn Read>> = match (&packet.deflate_packets, &packet.zstd_packets) {
            (Some(bytes), _) => Some(Box::new(flate2::bufread::ZlibDecoder::new(&bytes[..]))),
            (_, Some(bytes)) => zstd::Decoder::with_buffer(&bytes[..]).ok().map(|decoder| Box::new(decoder) as _),
            _ => None,
        };
        match unpacked {
            Some(_) if is_nested => {
                return self.damage.add(format!("byte {offset}"), "compressed packets are nested", 0);
            }
            // The box hides the reader's type, which would otherwise nest without end.
            Some(unpacked) => return self.packets(BufReader::with_capacity(128 << 10, unpacked), Some(offset)),
            None => {}
        }
        let sequence = self.sequences.entry(packet.sequence).or_default();
        if packet.state_cleared || packet.sequence_flags & STATE_CLEARED != 0 {
            sequence.clear();
        }
        if let Some(defaults) = packet.defaults {
            (sequence.default_clock, sequence.default_track) =
                (defaults.clock, defaults.track_event.and_then(|it| it.track));
        }
        packet.interned.into_iter().for_each(|interned| sequence.intern(*interned));
        packet.clock_snapshot.iter().for_each(|snapshot| sequence.synchronize(snapshot, &mut self.clocks));
        packet
            .track
            .into_iter()
            .for_each(|descriptor| self.events.tracks.describe(*descriptor, &mut self.events.import));
        let time_ns =
            packet.timestamp.and_then(|timestamp| sequence.time_ns(timestamp, packet.clock, &mut self.clocks));
        match (&packet.track_event, time_ns) {
            (Some(event), Some(time_ns)) => {
                self.events.take(event, time_ns.wrapping_sub(self.shift_ns), packet.sequence, sequence)
            }
            (Some(_), None) => self.untimed += 1,
            (None, _) => {}
        }
        if let Some(stage) = packet.gpu_stage {
            let duration_ns = stage.duration_ns;
            let event = self.events.tracks.ours.then(|| gpu::as_track_event(*stage, sequence)).flatten();
            match (event, time_ns) {
                (Some(event), Some(time_ns)) => {
                    self.events.take_whole(&event, time_ns.wrapping_sub(self.shift_ns), duration_ns, sequence)
                }
                (Some(_), None) => self.untimed += 1,
                (None, _) => self.other_packets += 1,
            }
        }
        if let Some(sample) = &packet.perf_sample {
            let time_ns = time_ns.map(|time_ns| time_ns.wrapping_sub(self.shift_ns));
            let emitted = time_ns.and_then(|time_ns| sequence.callstacks.emit(sample, time_ns, &mut self.events));
            self.other_packets += u64::from(emitted.is_none());
        }
        if let Some(statistics) = packet.statistics {
            let counts =
                statistics.buffers.iter().flat_map(|it| [it.chunks_overwritten, it.chunks_discarded, it.packet_loss]);
            self.lost = counts.fold(0, u64::saturating_add);
        }
        for entry in packet.chrome_events.iter().flat_map(|events| &events.metadata) {
            match &entry.name[..] {
                b"tracebus-summary" => {
                    self.events.tracks.ours = true;
                    self.events.own.kinds.inherit_gaps(&text(&entry.text), self.events.import.sink);
                }
                b"tracebus-tree" => {
                    let kinds = self.events.tracks.plant(&entry.text, &mut self.events.import);
                    self.events.own.declare(kinds, self.events.import.sink);
                }
                b"tracebus-time-shift-ns" => self.shift_ns = text(&entry.text).parse().unwrap_or(0),
                _ => {}
            }
        }
        self.other_packets += u64::from([packet.ftrace, packet.gpu_counters].iter().any(Option::is_some));
    }
}
