//! Says inside the trace whether it is complete.

use std::io;

use tracebus_plugin_api::{Catalog, Summary};

use super::descriptors::{self, Uuid};
use super::encode::Span;
use super::fields::{annotation, event, packet, track};
use super::output::Output;
use super::wire::Wire;

/// `ChromeEventBundle.metadata`, which the UI lists under "Info and stats", and the fields of an entry.
const METADATA: u32 = 2;
const METADATA_NAME: u32 = 1;
const METADATA_TEXT: u32 = 2;
/// `TraceStats.buffer_stats`, and its `trace_writer_packet_loss`, for which the UI shows a warning.
const BUFFER_STATS: u32 = 1;
const PACKET_LOSS: u32 = 19;

pub fn write(catalog: &Catalog, span: Span, output: &mut Output) -> io::Result<()> {
    let summary = Summary::of(catalog);
    let metadata = [
        ("tracebus-complete", summary.complete.to_string()),
        ("tracebus-summary", serde_json::to_string(&summary)?),
        ("tracebus-time-shift-ns", span.shift_ns().to_string()),
        ("tracebus-tree", descriptors::tree(catalog)),
    ];
    output.packet(|out| {
        out.uint(packet::SEQUENCE_ID, 1);
        out.message(packet::CHROME_EVENTS, |out| {
            for (name, text) in metadata {
                out.message(METADATA, |out| {
                    out.bytes(METADATA_NAME, name);
                    out.bytes(METADATA_TEXT, text);
                });
            }
        });
    })?;
    if summary.complete {
        return Ok(());
    }
    output.packet(|out| {
        // A gap of unknown size still counts, or the reader would show no loss.
        let lost = summary.dropped().clamp(1, i64::MAX as u64);
        out.uint(packet::SEQUENCE_ID, 1);
        out.message(packet::TRACE_STATS, |out| out.message(BUFFER_STATS, |out| out.uint(PACKET_LOSS, lost)));
    })?;
    descriptors::write(output, Uuid::GAPS, |out| out.bytes(track::NAME, "tracebus: missing data"))?;
    summary.gaps.iter().try_for_each(|gap| {
        output.packet(|out| {
            out.uint(packet::SEQUENCE_ID, 1);
            out.uint(packet::TIMESTAMP, span.timestamp(gap.time_ns.unwrap_or(i64::MAX)));
            out.message(packet::TRACK_EVENT, |out| {
                out.uint(event::TYPE, event::INSTANT);
                out.uint(event::TRACK_UUID, Uuid::GAPS);
                out.bytes(event::CATEGORIES, "tracebus.gap");
                out.bytes(event::NAME, format!("{}: {}", gap.collector, gap.reason));
                out.message(event::ANNOTATIONS, |out| {
                    out.bytes(annotation::NAME, "dropped");
                    out.uint(annotation::UINT, gap.dropped);
                });
            });
        })
    })
}
