//! The `rocpd` source. It reads AMD's files through the schema's views, by column name, which hides most differences
//! between versions. Our own files are read in `own`.

mod gpu;
mod own;

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, MARKER};
use tracebus_plugin_api::{Event, FlowId, Input, Plugin, Result, Shape, Sink, Source, TrackId, register, settings};

use super::amd;
use super::import::{Arg, Import, OwnKinds, OwnedArguments};
use super::sqlite::{Cell, Database};

settings! {
    /// A rocpd database, from rocprofv3, rocprof-sys or tracebus.
    struct Rocpd {}
}

register!(Plugin::source::<Rocpd>("rocpd"));

impl Source for Rocpd {
    fn recognizes(&self, input: &dyn Input) -> bool {
        Database::has_tables(input, &["rocpd_metadata", "rocpd_info_process"])
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (database, mut kinds) = (Database::open(input)?, OwnKinds::default());
        if database.count("tracebus_kind")? > 0 {
            own::read(&database, input, &mut kinds, sink)?;
        } else {
            read_views(&database, input, sink)?;
        }
        database.scan("tracebus_summary", "json", |[json]| kinds.inherit_gaps(json.text(), sink))?;
        kinds.report_missing(input.path(), &Shape::ALL, sink);
        Ok(())
    }
}

fn read_views(database: &Database, input: &dyn Input, sink: &mut Sink) -> Result<()> {
    let file = input.path().display();
    database.scan_with(
        "rocpd_metadata",
        "value",
        "WHERE tag = 'schema_version' AND CAST(value AS INT) > 3",
        |[version]| {
            let version = version.arg().to_json();
            sink.note(format!("{file} has rocpd's schema {version}; tracebus reads what schema 3 has"));
        },
    )?;
    let mut reader =
        Reader { database, import: Import::new(input, sink), hosts: HashMap::default(), read: 0, garbled: 0 };
    reader.places()?;
    type Step<'a> = fn(&mut Reader<'a>) -> Result<()>;
    let steps: [(&str, Step); 5] = [
        ("rocpd_region", Reader::regions),
        ("rocpd_kernel_dispatch", Reader::kernels),
        ("rocpd_memory_copy", Reader::copies),
        ("rocpd_memory_allocate", Reader::allocations),
        ("rocpd_sample", Reader::samples),
    ];
    for (table, step) in steps {
        step(&mut reader)?;
        // The views join each row to its thread, agent and so on, and hide those that lack one.
        if let hidden @ 1.. = database.count(table)?.saturating_sub(std::mem::take(&mut reader.read)) {
            let reason = format!("{file}: some rows of {table} have no time, or refer to rows that are missing");
            reader.import.sink.gap(reason, hidden, None);
        }
    }
    if let garbled @ 1.. = reader.garbled {
        sink.gap(format!("{file}: {garbled} events lack arguments, since their `extdata` is no JSON object"), 0, None);
    }
    Ok(())
}

struct Reader<'a> {
    database: &'a Database,
    import: Import<'a>,
    /// By node.
    hosts: HashMap<i64, TrackId>,
    /// Rows of the current table that became events.
    read: u64,
    /// Events whose arguments do not parse.
    garbled: u64,
}

/// The columns that say where and when a row is.
const SPAN: &str = "nid pid tid start end";

impl Reader<'_> {
    fn process(&mut self, node: Cell, pid: Cell) -> TrackId {
        self.import.host = self.hosts.get(&node.or_zero()).copied().unwrap_or(self.import.host);
        self.import.process(pid.or_zero())
    }

    fn thread(&mut self, node: Cell, pid: Cell, tid: Cell) -> TrackId {
        let process = self.process(node, pid);
        self.import.thread(process, tid.or_zero())
    }

    /// `stack_id` is what links a call to its GPU work.
    fn flow(&mut self, process: TrackId, stack_id: Cell) -> Option<FlowId> {
        stack_id.int().filter(|&id| id != 0).map(|id| self.import.wide_flow(process.0.into(), id as u64))
    }

    fn arguments<const N: usize>(&mut self, objects: [Cell; N]) -> OwnedArguments {
        let mut arguments = OwnedArguments::default();
        self.garbled += objects.iter().filter(|json| arguments.push_json(json.text()).is_none()).count() as u64;
        arguments
    }

    fn emit<'b>(
        &mut self,
        kind: &str,
        shape: Shape,
        track: TrackId,
        name: &str,
        times: [Cell; 2],
        fields: impl IntoIterator<Item = (&'b str, Arg<'b>)>,
    ) {
        let (kind, name) = (self.import.kind(kind, shape), self.import.sink.name(name));
        let event = match times.map(Cell::int) {
            [Some(start_ns), Some(end_ns)] => Event::span(track, name, start_ns, end_ns),
            _ if shape == Shape::Row => Event::untimed(track, name),
            _ => return,
        };
        self.read += 1;
        self.import.emit(kind, event, fields);
    }

    /// A process's `environment` and `extdata` hold secrets, and are never read.
    fn places(&mut self) -> Result<()> {
        self.database.scan("rocpd_info_node", "id hostname", |[id, name]| {
            let host = if self.hosts.is_empty() { self.import.host } else { self.import.add_host("") };
            self.import.rename(host, name.text());
            self.hosts.insert(id.or_zero(), host);
        })?;
        self.database.scan("processes", "nid pid command start end", |[node, pid, command, start, end]| {
            let process = self.process(node, pid);
            self.import.set_command(process, command.text());
            self.import.sink.update_track(process, |track| (track.start_ns, track.end_ns) = (start.int(), end.int()));
        })?;
        self.database.scan("threads", &format!("{SPAN} name"), |[node, pid, tid, start, end, name]| {
            let thread = self.thread(node, pid, tid);
            self.import.rename(thread, name.text());
            self.import.sink.update_track(thread, |track| (track.start_ns, track.end_ns) = (start.int(), end.int()));
        })
    }

    fn regions(&mut self) -> Result<()> {
        // JSON cannot hold a BLOB.
        let with_arguments = "LEFT JOIN (SELECT event_id, guid, \
            json_group_object(name, iif(typeof(value) = 'blob', '0x' || lower(hex(value)), value)) AS json \
            FROM rocpd_arg GROUP BY 1, 2) a ON (a.event_id, a.guid) = (t.event_id, t.guid)";
        let (column, join) =
            if self.database.count("rocpd_arg")? > 0 { ("a.json", with_arguments) } else { ("none", "") };
        let columns = format!("{SPAN} category name stack_id extdata {column}");
        let mut last = (String::new(), String::new());
        self.database.scan_with(
            "regions",
            &columns,
            join,
            |[node, pid, tid, start, end, category, name, stack_id, extdata, more]| {
                let (process, thread) = (self.process(node, pid), self.thread(node, pid, tid));
                let fields = self.arguments([extdata, more]);
                if last.0 != category.text() {
                    last = (category.text().to_owned(), amd::kind_of(category.text()).to_owned());
                }
                let (kind, name) = (if last.1.is_empty() { "region" } else { &last.1 }, name.text());
                let name = fields.get("message").text().filter(|_| kind == MARKER).unwrap_or(name);
                let flow = (kind == GPU_API).then(|| self.flow(process, stack_id)).flatten();
                self.emit(
                    kind,
                    Shape::Slice,
                    thread,
                    name,
                    [start, end],
                    [("correlation", flow.into())].into_iter().chain(fields.iter()),
                );
            },
        )
    }

    /// A sample with counter values is those values; any other is an instant. A counter's track may have no
    /// thread, which the `samples` view requires.
    fn samples(&mut self) -> Result<()> {
        let values = "JOIN rocpd_track k ON (k.id, k.guid) = (t.track_id, t.guid) JOIN rocpd_info_process p ON (p.id, p.guid) = (k.pid, t.guid) \
            JOIN rocpd_pmc_event v ON (v.event_id, v.guid) = (t.event_id, t.guid) JOIN rocpd_info_pmc c ON (c.id, c.guid) = (v.pmc_id, t.guid) \
            LEFT JOIN rocpd_string s ON (s.id, s.guid) = (k.name_id, t.guid) ORDER BY t.guid, t.id";
        let mut last = None;
        self.database.scan_with(
            "rocpd_sample",
            "id timestamp p.nid p.pid s.string c.name v.value",
            values,
            |[id, time, node, pid, track, counter, value]| {
                let (process, track, counter) = (self.process(node, pid), track.text(), counter.text());
                // Whichever name says more: a track's usually has the device as well as the counter.
                self.import.count(
                    process,
                    if counter.starts_with(track) { counter } else { track },
                    time.or_zero(),
                    value.arg(),
                );
                self.read += u64::from(last.replace(id.int()) != Some(id.int()));
            },
        )?;
        // With a pair of columns, `NOT IN` would pass over all readings for each sample.
        let plain = "LEFT JOIN (SELECT DISTINCT event_id, guid FROM rocpd_pmc_event) v \
            ON (v.event_id, v.guid) = (t.event_id, t.guid) WHERE v.event_id IS NULL";
        let columns = "nid pid tid timestamp category name extdata";
        self.database.scan_with("samples", columns, plain, |[node, pid, tid, time, category, name, extdata]| {
            let (thread, fields) = (self.thread(node, pid, tid), self.arguments([extdata]));
            let kind = amd::kind_of(category.text());
            let name = fields.get("message").text().filter(|_| kind == MARKER).unwrap_or(name.text());
            self.emit(kind, Shape::Instant, thread, name, [time; 2], fields.iter());
        })
    }
}
