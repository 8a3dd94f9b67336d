//! The `rocpd` source. It reads the schema's views, by column name, which hides most differences between versions.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{CPU_SAMPLE, GPU_API, GPU_COPY, GPU_COUNTER, GPU_KERNEL, MARKER};
use tracebus_plugin_api::{
    Event, FlowId, Frame, Input, Plugin, Result, Shape, Sink, Source, TrackId, register, settings,
};

use super::amd::{self, GPU_ALLOCATION};
use super::import::{Arg, Import, OwnedArguments, geometry, numbers_in};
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
        let database = Database::open(input)?;
        let mut reader =
            Reader { database: &database, import: Import::new(input, sink), hosts: HashMap::default(), read: 0 };
        reader.places()?;
        let file = input.path().display();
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
                reader.import.sink.gap(
                    format!("{file}: some rows of {table} have no time, or refer to rows that are missing"),
                    hidden,
                    None,
                );
            }
        }
        reader.rows()?;
        database.scan("tracebus_summary", "json", |[json]| reader.import.inherit_gaps(&json.text()))
    }
}

struct Reader<'a> {
    database: &'a Database,
    import: Import<'a>,
    /// By node.
    hosts: HashMap<i64, TrackId>,
    /// Rows of the current table that became events.
    read: u64,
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
            self.import.rename(host, &name.text());
            self.hosts.insert(id.or_zero(), host);
        })?;
        self.database.scan("tracebus_host", "nid rank world_size origin", |[node, rank, size, origin]| {
            self.import.host = self.hosts.get(&node.or_zero()).copied().unwrap_or(self.import.host);
            let [rank, size] = [rank, size].map(|cell| cell.int().and_then(|number| number.try_into().ok()));
            self.import.describe_host(rank, size, origin.int());
        })?;
        self.database.scan("processes", "nid pid command start end", |[node, pid, command, start, end]| {
            let process = self.process(node, pid);
            self.import.set_command(process, &command.text());
            self.import.sink.update_track(process, |track| (track.start_ns, track.end_ns) = (start.int(), end.int()));
        })?;
        self.database.scan("threads", &format!("{SPAN} name"), |[node, pid, tid, start, end, name]| {
            let thread = self.thread(node, pid, tid);
            self.import.rename(thread, &name.text());
            self.import.sink.update_track(thread, |track| (track.start_ns, track.end_ns) = (start.int(), end.int()));
        })
    }

    fn regions(&mut self) -> Result<()> {
        let with_arguments = "LEFT JOIN (SELECT event_id, guid, json_group_object(name, value) AS json FROM rocpd_arg GROUP BY 1, 2) a \
            ON (a.event_id, a.guid) = (t.event_id, t.guid)";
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
                let mut fields = OwnedArguments::default();
                [extdata, more].iter().for_each(|json| fields.push_json(&json.text()));
                if last.0 != category.text() {
                    last = (category.text().into_owned(), amd::kind_of(&category.text()).to_owned());
                }
                let (kind, name) = (if last.1.is_empty() { "region" } else { &last.1 }, name.text());
                let name = fields.get("message").text().filter(|_| kind == MARKER).unwrap_or(&name);
                let linked = kind == GPU_API || fields.get("correlation") != Arg::Absent;
                let flow = linked.then(|| self.flow(process, stack_id)).flatten();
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

    fn kernels(&mut self) -> Result<()> {
        let columns = "name stack_id agent_abs_index queue stream queue_id stream_id dispatch_id s.kernel_name e.extdata \
            lds_size scratch_size vgpr_count accum_vgpr_count sgpr_count grid_x grid_y grid_z workgroup_x workgroup_y workgroup_z";
        let joins = "JOIN rocpd_kernel_dispatch d ON (d.id, d.guid) = (t.id, t.guid) JOIN rocpd_event e ON (e.id, e.guid) = (d.event_id, t.guid) \
            JOIN rocpd_info_kernel_symbol s ON (s.id, s.guid) = (t.kernel_id, t.guid)";
        let mut counted = HashMap::default();
        let has_counters = self.database.count("rocpd_pmc_event")? > 0;
        self.database.scan_with("kernels", &format!("{SPAN} {columns}"), joins, |row: [Cell; 26]| {
            let [
                node,
                pid,
                tid,
                start,
                end,
                name,
                stack_id,
                agent,
                queue,
                stream,
                queue_id,
                stream_id,
                dispatch,
                symbol,
                extdata,
                rest @ ..,
            ] = row;
            let [shared, scratch, registers, accumulators, scalars, x, y, z, wx, wy, wz] = rest;
            let process = self.process(node, pid);
            let number = |name: Cell, id: Cell| numbers_in(&name.text()).next().unwrap_or(id.or_zero());
            let track = self.import.queue(process, agent.or_zero(), number(queue, queue_id), number(stream, stream_id));
            let mut more = OwnedArguments::default();
            more.push_json(&extdata.text());
            let fields = [
                ("correlation", self.flow(process, stack_id).into()),
                ("launch_tid", tid.arg()),
                ("symbol", Some(symbol.arg()).filter(|&symbol| symbol != name.arg()).unwrap_or(Arg::Absent)),
                ("shared_bytes", shared.arg()),
                ("scratch_bytes", scratch.arg()),
                ("registers", registers.arg()),
                ("accumulator_registers", accumulators.arg()),
                ("scalar_registers", scalars.arg()),
                ("dispatch_id", dispatch.arg()),
            ];
            let sizes = geometry([x, y, z].map(Cell::int), [wx, wy, wz].map(Cell::int));
            self.emit(
                GPU_KERNEL,
                Shape::Slice,
                track,
                &name.text(),
                [start, end],
                fields.into_iter().chain(sizes).chain(more.iter()),
            );
            if has_counters {
                counted.insert((process, dispatch.or_zero()), track);
            }
        })?;
        self.database.scan("rocpd_info_agent", "absolute_index product_name", |[index, name]| {
            self.import.name_device(None, index.or_zero(), &name.text())
        })?;
        let kernels = self.read;
        self.database.scan(
            "counters_collection",
            "nid pid dispatch_id start counter_name value",
            |[node, pid, dispatch, start, name, value]| {
                let process = self.process(node, pid);
                let track = counted.get(&(process, dispatch.or_zero())).copied().unwrap_or(process);
                self.emit(GPU_COUNTER, Shape::Row, track, &name.text(), [start; 2], [("value", value.arg())]);
            },
        )?;
        self.read = kernels;
        Ok(())
    }

    fn copies(&mut self) -> Result<()> {
        let columns =
            format!("{SPAN} name stack_id size src_agent_abs_index dst_agent_abs_index src_agent_type dst_agent_type");
        self.database.scan(
            "memory_copies",
            &columns,
            |[node, pid, tid, start, end, name, stack_id, size, source, target, from, to]| {
                let process = self.process(node, pid);
                let [source, target] =
                    [(source, from), (target, to)].map(|(index, kind)| (index.int(), kind.text() == "GPU"));
                let gpu = |(index, is_gpu): (Option<i64>, bool)| index.filter(|_| is_gpu);
                let track = amd::copy_track(&mut self.import, process, &name.text(), gpu(source), gpu(target));
                let fields = [
                    ("correlation", self.flow(process, stack_id).into()),
                    ("launch_tid", tid.arg()),
                    ("bytes", size.arg()),
                    ("source_agent", source.0.into()),
                    ("target_agent", target.0.into()),
                ];
                self.emit(GPU_COPY, Shape::Slice, track, &name.text(), [start, end], fields);
            },
        )
    }

    fn allocations(&mut self) -> Result<()> {
        let columns = format!("{SPAN} type level size address agent_abs_index");
        self.database.scan(
            "memory_allocations",
            &columns,
            |[node, pid, tid, start, end, name, level, size, address, agent]| {
                let thread = self.thread(node, pid, tid);
                let address = address.int().map_or(Arg::Absent, |address| Arg::Address(address as u64));
                let fields =
                    [("level", level.arg()), ("bytes", size.arg()), ("address", address), ("agent", agent.arg())];
                self.emit(GPU_ALLOCATION, Shape::Slice, thread, &name.text(), [start, end], fields);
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
                // AMD's tracks name the device as well as the counter; our counters name the field as well as the track.
                self.import.count(
                    process,
                    if counter.starts_with(&*track) { &counter } else { &track },
                    time.or_zero(),
                    value.arg(),
                );
                self.read += u64::from(last.replace(id.int()) != Some(id.int()));
            },
        )?;
        let plain =
            "WHERE (t.event_id, t.guid) NOT IN (SELECT event_id, guid FROM rocpd_pmc_event WHERE event_id IS NOT NULL)";
        self.point_events("samples", plain, Shape::Instant)
    }

    fn rows(&mut self) -> Result<()> {
        // Those that are a kernel's counters have been read with it.
        let others =
            "WHERE t.id NOT IN (SELECT extdata ->> 'row' FROM rocpd_pmc_event WHERE extdata ->> 'row' IS NOT NULL)";
        self.point_events("tracebus_rows", others, Shape::Row)
    }

    fn point_events(&mut self, view: &str, condition: &str, shape: Shape) -> Result<()> {
        self.database.scan_with(
            view,
            "nid pid tid timestamp category name extdata",
            condition,
            |[node, pid, tid, time, category, name, extdata]| {
                let (thread, mut fields) = (self.thread(node, pid, tid), OwnedArguments::default());
                fields.push_json(&extdata.text());
                let (category, name) = (category.text(), name.text());
                let name = fields.get("message").text().filter(|_| amd::kind_of(&category) == MARKER).unwrap_or(&name);
                // Our own samples have their stack as folded text.
                let folded = fields.get("stack").text().filter(|_| category == CPU_SAMPLE);
                let stack =
                    folded.map(|it| self.import.sink.stack(&it.split(';').map(Frame::named).collect::<Vec<_>>()));
                let fields =
                    fields.iter().map(|(key, value)| (key, stack.filter(|_| key == "stack").map_or(value, Arg::Stack)));
                self.emit(
                    amd::kind_of(&category),
                    stack.map_or(shape, |_| Shape::Sample),
                    thread,
                    name,
                    [time; 2],
                    fields,
                );
            },
        )
    }
}
