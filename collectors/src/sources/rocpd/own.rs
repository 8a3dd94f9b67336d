//! A database that tracebus wrote. Its own tables say of which kind each event is and on which track, so the trace
//! comes back as it was.

use foldhash::HashMap;
use tracebus_plugin_api::anyhow::Context;
use tracebus_plugin_api::{
    Definition, Event, Frame, FrameId, Input, Relay, Result, Role, Shape, Sink, Track, TrackId, Type,
};

use crate::sources::import::{Arg, OwnKinds, OwnedArguments, numbers_in};
use crate::sources::sqlite::{Cell, Database};

/// What every query joins to its table `t`. A stretch starts wherever the kind or the track changes.
const EVENT: &str = "JOIN rocpd_event e ON e.id = t.event_id JOIN tracebus_stretch s \
    ON s.first_event_id = (SELECT max(first_event_id) FROM tracebus_stretch WHERE first_event_id <= t.event_id)";
const EVENT_COLUMNS: [&str; 4] = ["s.kind", "s.track", "s.absent", "e.extdata"];

const NAMED: &str = "JOIN rocpd_string n ON n.id = t.name_id";
const ON_TRACK: &str = "JOIN rocpd_track k ON k.id = t.track_id JOIN rocpd_string n ON n.id = k.name_id";
const LAUNCHER: &str = "JOIN rocpd_info_thread h ON h.id = t.tid";

/// The fields that rocpd has columns for.
const KERNEL: [(&str, &str); 15] = [
    ("correlation", "e.stack_id"),
    ("launch_tid", "h.tid"),
    ("dispatch_id", "dispatch_id"),
    ("symbol", "y.kernel_name"),
    ("scalar_registers", "y.sgpr_count"),
    ("registers", "y.arch_vgpr_count"),
    ("accumulator_registers", "y.accum_vgpr_count"),
    ("scratch_bytes", "private_segment_size"),
    ("shared_bytes", "group_segment_size"),
    ("workgroup_x", "workgroup_size_x"),
    ("workgroup_y", "workgroup_size_y"),
    ("workgroup_z", "workgroup_size_z"),
    ("grid_x", "grid_size_x"),
    ("grid_y", "grid_size_y"),
    ("grid_z", "grid_size_z"),
];
const COPY: [(&str, &str); 5] = [
    ("correlation", "e.stack_id"),
    ("launch_tid", "h.tid"),
    ("bytes", "size"),
    ("source_agent", "a.absolute_index"),
    ("target_agent", "b.absolute_index"),
];

pub fn read(database: &Database, input: &dyn Input, kinds: &mut OwnKinds, sink: &mut Sink) -> Result<()> {
    for json in definitions(database, "tracebus_kind")? {
        kinds.declare(serde_json::from_str(&json).context("its table tracebus_kind")?, sink);
    }
    let (first_track, mut relay) = (sink.catalog().tracks().len() as u32, Relay::default());
    for (id, json) in (0..).zip(definitions(database, "tracebus_track")?) {
        let mut track: Track = serde_json::from_str(&json).context("its table tracebus_track")?;
        if let (0, Role::Host { rank, .. }) = (id, &mut track.role) {
            *rank = rank.or(input.named_rank());
        }
        relay.define(Definition::Track(TrackId(id), track), sink)?;
    }
    let mut frames = HashMap::default();
    database.scan("tracebus_frame", "id function module file line", |[id, function, module, file, line]| {
        let [function, module, file] = [function, module, file].map(|cell| cell.text().to_owned());
        frames.insert(id.or_zero(), sink.frame(&Frame { function, module, file, line: line.or_zero() as u32 }));
    })?;
    let mut reader = Reader { database, kinds, sink, first_track, frames };
    reader.table::<7>("rocpd_region", "n.string start end", NAMED, &[])?;
    let symbol = format!("{LAUNCHER} JOIN rocpd_info_kernel_symbol y ON y.id = t.kernel_id");
    reader.table::<22>("rocpd_kernel_dispatch", "y.display_name start end", &symbol, &KERNEL)?;
    let agents = "JOIN rocpd_info_agent a ON a.id = t.src_agent_id JOIN rocpd_info_agent b ON b.id = t.dst_agent_id";
    reader.table::<12>("rocpd_memory_copy", "n.string start end", &format!("{NAMED} {LAUNCHER} {agents}"), &COPY)?;
    reader.table::<7>("rocpd_sample", "n.string timestamp timestamp", ON_TRACK, &[])?;
    reader.table::<7>("tracebus_row", "n.string timestamp timestamp", ON_TRACK, &[])
}

fn definitions(database: &Database, table: &str) -> Result<Vec<String>> {
    let mut all = Vec::new();
    database.scan_with(table, "json", "ORDER BY id", |[json]| all.push(json.text().to_owned())).map(|()| all)
}

struct Reader<'a> {
    database: &'a Database,
    kinds: &'a mut OwnKinds,
    sink: &'a mut Sink,
    first_track: u32,
    frames: HashMap<i64, FrameId>,
}

impl Reader<'_> {
    /// `heading` is the columns of the name, the start and the end.
    fn table<const N: usize>(
        &mut self,
        table: &str,
        heading: &str,
        joins: &str,
        fields: &[(&str, &str)],
    ) -> Result<()> {
        let columns: Vec<_> =
            EVENT_COLUMNS.into_iter().chain([heading]).chain(fields.iter().map(|field| field.1)).collect();
        // The order of the table tells which of two slices with the same times is the outer one.
        let rest = format!("{EVENT} {joins} ORDER BY t.{}", if table == "tracebus_row" { "event_id" } else { "id" });
        // A row that makes no event is missed in the counts of the summary.
        self.database.scan_with(table, &columns.join(" "), &rest, |row: [Cell; N]| _ = self.event(&row, fields))
    }

    fn event(&mut self, row: &[Cell], fields: &[(&str, &str)]) -> Option<()> {
        let (&[number, track, absent, extdata, name, start, end], columns) = row.split_first_chunk()?;
        let number = usize::try_from(number.int()?).ok()?;
        let track = self.first_track.checked_add(track.int()?.try_into().ok()?).map(TrackId)?;
        let kind = self.kinds.get(number).filter(|_| track.index() < self.sink.catalog().tracks().len())?;
        let name = self.sink.name(name.text());
        let event = match start.int().zip(end.int()) {
            Some((start_ns, end_ns)) => Event::span(track, name, start_ns, end_ns),
            None => (kind.shape == Shape::Row).then(|| Event::untimed(track, name))?,
        };
        let mut arguments = OwnedArguments::default();
        arguments.push_json(extdata.text())?;
        for field in kind.fields.iter().filter(|field| field.ty == Type::Stack) {
            if let Arg::Text(ids) = arguments.get(&format!("{}.frames", field.name)) {
                let frames: Option<Vec<_>> = numbers_in(ids).map(|id| self.frames.get(&id).copied()).collect();
                arguments.push(&field.name, Arg::Stack(self.sink.stack_of(frames?)));
            }
        }
        for ((key, _), cell) in fields.iter().zip(columns) {
            if kind.position(key).is_some_and(|position| absent.or_zero() & (1 << position) == 0) {
                arguments.push(key, cell.arg());
            }
        }
        self.kinds.emit(number, event, arguments.iter(), self.sink);
        Some(())
    }
}
