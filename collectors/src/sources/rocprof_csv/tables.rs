//! What the rows of each of rocprofv3's tables become.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, GPU_COPY, GPU_COUNTER, GPU_KERNEL};
use tracebus_plugin_api::{Event, Input, Result, Shape, TrackId};

use super::pc_samples;
use super::sheet::{Header, Row};
use crate::sources::amd::{self, Dispatches, GPU_ALLOCATION};
use crate::sources::import::{Arg, Damage, Import, geometry};

/// In the order of reading: kernels need the calls, and counters the kernels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Calls,
    Kernels,
    Counters,
    Copies,
    Allocations,
    PcSamples,
    /// It holds events, but is not read.
    OwnKind,
    /// The rest hold none.
    Agents,
    Statistics,
    OwnTracks,
    OwnSummary,
}

impl Table {
    pub fn of(header: &Header) -> Option<Table> {
        let marks = [
            // First, since the fields of a kind may have any name.
            ("Track_Id Parent_Id Role Rank", Table::OwnTracks),
            ("Track_Id Name Process_Id Thread_Id", Table::OwnKind),
            ("Complete Collector Gap", Table::OwnSummary),
            ("Sample_Timestamp", Table::PcSamples),
            ("Counter_Name", Table::Counters),
            ("Kernel_Name", Table::Kernels),
            ("Function", Table::Calls),
            ("Direction", Table::Copies),
            ("Operation", Table::Allocations),
            ("Logical_Node_Id", Table::Agents),
            ("TotalDurationNs", Table::Statistics),
            // Files that lack their usual mark, so that the error can name it.
            ("Counter_Value", Table::Counters),
            ("Kernel_Id Dispatch_Id", Table::Kernels),
            ("Domain Correlation_Id", Table::Calls),
            ("Source_Agent_Id", Table::Copies),
        ];
        let has_all = |columns: &str| columns.split(' ').all(|column| header.column(column).is_some());
        marks.into_iter().find(|(columns, _)| has_all(columns)).map(|(_, table)| table)
    }

    fn required_columns(self) -> &'static [&'static str] {
        match self {
            Table::Calls => &["Function", "Start_Timestamp", "End_Timestamp"],
            Table::Kernels => &["Kernel_Name", "Start_Timestamp", "End_Timestamp"],
            // Older ones have no times.
            Table::Counters => &["Kernel_Name", "Counter_Name", "Counter_Value"],
            Table::Copies => &["Direction", "Start_Timestamp", "End_Timestamp"],
            Table::Allocations => &["Start_Timestamp", "End_Timestamp"],
            _ => &[],
        }
    }

    pub fn has_events(self) -> bool {
        self < Table::OwnKind
    }
}

/// The files with one prefix.
pub struct Run {
    scope: u64,
    /// For rows that name no process.
    pid: Option<i64>,
    pids_by_tid: HashMap<i64, i64>,
    /// Counter tables repeat their kernel on each row, and stand in for a kernel trace if there is none.
    has_kernel_trace: bool,
    /// The track of each dispatch that has counters, by pid and id. A counter table does not give the stream.
    counted: HashMap<(i64, i64), Option<TrackId>>,
    /// Kept only if the run has PC samples.
    dispatches: Option<Dispatches>,
}

/// The columns that place any row.
const PLACE: &str = "Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp";
const KERNEL_NUMBERS: [(&str, &str); 7] = [
    ("shared_bytes", "LDS_Block_Size|Group_Segment_Size"),
    ("scratch_bytes", "Scratch_Size|Private_Segment_Size"),
    ("registers", "VGPR_Count"),
    ("accumulator_registers", "Accum_VGPR_Count"),
    ("scalar_registers", "SGPR_Count"),
    ("dispatch_id", "Dispatch_Id"),
    ("kernel_id", "Kernel_Id"),
];

struct Place {
    process: TrackId,
    tid: Option<i64>,
    link: [(&'static str, Arg<'static>); 2],
    times_ns: Option<(i64, i64)>,
}

impl Place {
    /// `false` if the row has no times.
    fn emit<'a>(
        &self,
        import: &mut Import,
        kind: &str,
        track: TrackId,
        name: &str,
        fields: impl IntoIterator<Item = (&'a str, Arg<'a>)>,
    ) -> bool {
        let Some(times_ns) = self.times_ns else { return false };
        import.slice(kind, track, name, times_ns, fields);
        true
    }
}

impl Run {
    pub fn new(scope: u64, pid: Option<i64>, has_samples: bool) -> Self {
        Run {
            scope,
            pid,
            pids_by_tid: HashMap::default(),
            has_kernel_trace: false,
            counted: HashMap::default(),
            dispatches: has_samples.then(Dispatches::default),
        }
    }

    /// Looks ahead at a counter table, which says what a kernel trace does not: the process of each thread.
    pub fn survey(&mut self, header: &Header, file: &dyn Input) -> Result<()> {
        let columns = header.columns("Process_Id Thread_Id Dispatch_Id");
        header.rows(file, drop, |row| {
            // A faulty row is reported when it is read.
            if let Ok([Some(pid), Some(tid), dispatch]) = row.integers(columns) {
                self.pids_by_tid.insert(tid, pid);
                self.counted.extend(dispatch.map(|dispatch| ((pid, dispatch), None)));
            }
            Ok(())
        })
    }

    fn place(&mut self, row: &Row, columns: [Option<usize>; 5], import: &mut Import) -> Result<Place> {
        let [pid, tid, id, start_ns, end_ns] = row.integers(columns)?;
        if let (Some(pid), Some(tid)) = (pid, tid) {
            self.pids_by_tid.insert(tid, pid);
        }
        let known = pid.or_else(|| self.pids_by_tid.get(&tid?).copied());
        let fallback = *self.pid.get_or_insert(known.or(tid).unwrap_or(0));
        let process = import.process(known.unwrap_or(fallback));
        let flow =
            id.filter(|&id| id != 0).map(|id| import.wide_flow((self.scope << 32) | u64::from(process.0), id as u64));
        Ok(Place {
            process,
            tid,
            link: [("correlation", flow.into()), ("launch_tid", tid.into())],
            times_ns: start_ns.zip(end_ns),
        })
    }

    pub fn read(&mut self, table: Table, header: &Header, file: &dyn Input, import: &mut Import) -> Result<()> {
        if let (Table::PcSamples, Some(dispatches)) = (table, &self.dispatches) {
            return pc_samples::read(header, file, (self.pid.unwrap_or(0), dispatches), import);
        }
        header.require(table.required_columns())?;
        let place_columns = header.columns(PLACE);
        let [name, domain, counter, value, address] = header
            .columns("Kernel_Name|Function|Direction|Operation|Product_Name Domain Counter_Name Counter_Value Address");
        let [tag] = header.columns("Kind|Domain");
        let queue_columns = header.columns("Agent_Id|Logical_Node_Id Queue_Id Stream_Id");
        let sizes = header.columns("Grid_Size_X|Grid_Size Grid_Size_Y Grid_Size_Z Workgroup_Size_X|Workgroup_Size Workgroup_Size_Y Workgroup_Size_Z");
        let numbers = KERNEL_NUMBERS.map(|(_, column)| header.columns::<1>(column)[0]);
        let memory_columns = header.columns("Source_Agent_Id Destination_Agent_Id Allocation_Size|Bytes");
        let (mut cut, mut untimed, mut last_dispatch) = (Damage::default(), Damage::default(), None);
        let mut totals = Vec::new();
        let visit = |row: &Row| {
            let name = row.text(name);
            if table == Table::Agents {
                row.integer(queue_columns[0])?.into_iter().for_each(|index| import.name_device(None, index, &name));
                return Ok(());
            }
            // An event with no name still has a tag, such as KERNEL_DISPATCH.
            if name.is_empty() && !row.text(tag).contains('_') {
                totals.push(row.line);
                return Ok(());
            }
            let place = self.place(row, place_columns, import)?;
            if place.times_ns.is_some_and(|(start_ns, end_ns)| end_ns < start_ns) {
                untimed.add(format_args!("line {}", row.line), "the row ends before it starts", 1);
                return Ok(());
            }
            let [agent, queue, stream] = row.integers(queue_columns)?;
            let timed = match table {
                Table::Calls => {
                    let (thread, domain) = (import.thread(place.process, place.tid.unwrap_or(0)), row.text(domain));
                    let kind = if domain.is_empty() { GPU_API } else { amd::kind_of(&domain) };
                    place.emit(import, kind, thread, &name, place.link.into_iter().take(usize::from(kind == GPU_API)))
                }
                Table::Copies => {
                    let [source, target, bytes] = row.integers(memory_columns)?;
                    let track = amd::copy_track(import, place.process, &name, source, target);
                    let fields =
                        [("bytes", bytes.into()), ("source_agent", source.into()), ("target_agent", target.into())];
                    place.emit(import, GPU_COPY, track, &name, place.link.into_iter().chain(fields))
                }
                Table::Allocations => {
                    let (track, address) = (import.group(place.process, "Allocations"), row.text(address));
                    let fields = [("bytes", row.integer(memory_columns[2])?.into()), ("agent", agent.into())];
                    place.emit(
                        import,
                        GPU_ALLOCATION,
                        track,
                        &name,
                        fields.into_iter().chain((!address.is_empty()).then(|| ("address", Arg::Text(&address)))),
                    )
                }
                _ => {
                    let track =
                        import.queue(place.process, agent.unwrap_or(0), queue.unwrap_or(0), stream.unwrap_or(0));
                    let (numbers, [x, y, z, wx, wy, wz]) = (row.integers(numbers)?, row.integers(sizes)?);
                    let key = numbers[5].map(|id| (import.sink.catalog().pid_of(place.process), id));
                    let track = match key.and_then(|key| self.counted.get_mut(&key)) {
                        Some(known) if table == Table::Kernels => *known.insert(track),
                        Some(&mut Some(known)) => known,
                        _ => track,
                    };
                    let is_new = table == Table::Kernels
                        || (!self.has_kernel_trace
                            && last_dispatch.replace((track, numbers)) != Some((track, numbers)));
                    if let (Some(dispatches), Some(id)) = (&mut self.dispatches, numbers[5]) {
                        dispatches.add(id, import.sink.name(&name), place.process, agent.unwrap_or(0));
                    }
                    // A counter table gives only the product of the three sizes.
                    let size = |x: Option<i64>, y: Option<i64>, z: Option<i64>| {
                        [x, y.or(x.and(Some(1))), z.or(x.and(Some(1)))]
                    };
                    let details =
                        KERNEL_NUMBERS.iter().zip(numbers).map(|((field, _), number)| (*field, number.into()));
                    let fields = place.link.into_iter().chain(geometry(size(x, y, z), size(wx, wy, wz))).chain(details);
                    let timed = is_new && place.emit(import, GPU_KERNEL, track, &name, fields);
                    if table == Table::Counters {
                        let (kind, counter) =
                            (import.kind(GPU_COUNTER, Shape::Row), import.sink.name(&row.text(counter)));
                        let event = place.times_ns.map_or(Event::untimed(track, counter), |(start_ns, _)| {
                            Event::at(track, counter, start_ns)
                        });
                        import.emit(
                            kind,
                            event,
                            [
                                ("value", Arg::Float(row.real(value)?)),
                                ("kernel", Arg::Text(&name)),
                                ("dispatch_id", numbers[5].into()),
                            ],
                        );
                    }
                    timed || table == Table::Counters
                }
            };
            if !timed {
                untimed.add(format_args!("line {}", row.line), "the row has no start or end", 1);
            }
            Ok(())
        };
        header.rows(file, |line| cut.add(format_args!("line {line}"), "the row is cut short", 1), visit)?;
        if let Some(first) = totals.first() {
            let (file, count) = (file.path().display(), totals.len());
            import
                .sink
                .note(format!("{file}, line {first}: a row with no name was skipped as a total ({count} in all)"));
        }
        self.has_kernel_trace |= table == Table::Kernels;
        [cut, untimed].into_iter().for_each(|damage| damage.report(file.path(), import.sink));
        Ok(())
    }
}
