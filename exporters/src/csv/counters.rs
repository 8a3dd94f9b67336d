//! rocprofv3's `counter_collection.csv`, which repeats a kernel's details beside each of its counters.
//!
//! Kernels and counters come in any order. So the counters wait, and are joined to the finished kernel trace.

use std::path::Path;

use csv::{QuoteStyle, StringRecord};
use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_plugin_api::{Batch, Catalog, NameId, Result, Role, TrackId, Value};

use super::rocprof::agent;
use super::table::Table;

pub const STEM: &str = "counter_collection";
const HEADER: &str = "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id Kernel_Name \
    Workgroup_Size LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count Counter_Name Counter_Value \
    Start_Timestamp End_Timestamp";

/// A kernel's agent and queue, and a column with the value that it has there: its start, or else its dispatch id.
/// Kernels of several processes can share one.
type Key = (String, i64, &'static str, i64);

#[derive(Default)]
pub struct Counters(IndexMap<Key, IndexMap<TrackId, Kernel>>);

#[derive(Default)]
struct Kernel {
    pid: Option<i64>,
    /// For when it is not in the kernel trace.
    name: String,
    dispatch_id: Option<i64>,
    values: Vec<(NameId, Option<f64>)>,
}

impl Counters {
    pub fn add(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let [value, name, dispatch_id] = ["value", "kernel", "dispatch_id"].map(|name| kind.position(name));
        for row in batch.rows(kind) {
            let (event, dispatch_id) = (row.event(), row.get(dispatch_id).integer());
            let (column, number) = if event.timed {
                ("Start_Timestamp", event.start_ns)
            } else {
                ("Dispatch_Id", dispatch_id.unwrap_or(0))
            };
            let (device, queue) = place_of(catalog, event.track);
            let kernels = self.0.entry((device, queue, column, number)).or_default();
            let kernel = kernels.entry(event.track).or_insert_with(|| Kernel {
                pid: catalog.process_of(event.track).map(|(_, pid)| pid),
                name: row.get(name).text(catalog).unwrap_or_default().to_owned(),
                dispatch_id,
                values: Vec::new(),
            });
            kernel.values.push((event.name, row.get(value).number()));
        }
    }

    pub fn finish(mut self, folder: &Path, catalog: &Catalog) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut table = Table::create(folder, STEM, QuoteStyle::NonNumeric, HEADER.split_whitespace())?;
        let path = folder.join("kernel_trace.csv");
        if path.exists() {
            let mut queues = HashMap::<_, usize>::default();
            for (id, _) in catalog.tracks().filter(|(_, track)| matches!(track.role, Role::Queue { .. })) {
                *queues.entry(place_of(catalog, id)).or_default() += 1;
            }
            let mut trace = csv::Reader::from_path(path)?;
            let (header, mut record) = (trace.headers()?.clone(), StringRecord::new());
            while trace.read_record(&mut record)? {
                let cell = |column: &str| header.iter().position(|it| it == column).and_then(|at| record.get(at));
                let number = |column: &str| cell(column).and_then(|text| text.parse::<i64>().ok()).unwrap_or(0);
                let product = |size| {
                    ["X", "Y", "Z"].iter().fold(1i64, |all, axis| all.saturating_mul(number(&format!("{size}_{axis}"))))
                };
                for column in ["Start_Timestamp", "Dispatch_Id"] {
                    let place = (cell("Agent_Id").unwrap_or_default().to_owned(), number("Queue_Id"));
                    // Each process counts its dispatches from the start, and the kernel trace does not name it.
                    if column == "Dispatch_Id" && queues.get(&place) > Some(&1) {
                        continue;
                    }
                    let Some(kernels) = self.0.get_mut(&(place.0, place.1, column, number(column))) else { continue };
                    let details = |column| cell(column).map_or_else(|| product(column).to_string(), str::to_owned);
                    for kernel in kernels.values_mut() {
                        kernel.write(&mut table, catalog, |table, column| _ = table.verbatim(&details(column)))?;
                    }
                }
            }
        }
        let left = self.0.into_iter().flat_map(|(key, kernels)| kernels.into_values().map(move |it| (key.clone(), it)));
        for ((agent, queue, known, number), mut kernel) in left {
            let (name, dispatch_id) = (std::mem::take(&mut kernel.name), kernel.dispatch_id);
            kernel.write(&mut table, catalog, |table, column| {
                match column {
                    "Agent_Id" => table.text(&agent),
                    "Queue_Id" => table.integer(queue),
                    "Kernel_Name" => table.text(&name),
                    "Dispatch_Id" => table.optional(dispatch_id),
                    _ => table.optional((column == known).then_some(number)),
                };
            })?;
        }
        table.finish()
    }
}

/// A track's agent and queue.
fn place_of(catalog: &Catalog, track: TrackId) -> (String, i64) {
    (agent(catalog.device_of(track).map_or(0, |(_, index)| index)), catalog.track(track).queue_numbers().0)
}

impl Kernel {
    /// Writes each value once. `detail` writes the cell of any column that is about the kernel.
    fn write(&mut self, table: &mut Table, catalog: &Catalog, detail: impl Fn(&mut Table, &'static str)) -> Result<()> {
        for (name, value) in std::mem::take(&mut self.values) {
            for column in HEADER.split_whitespace() {
                match column {
                    "Process_Id" => _ = table.optional(self.pid),
                    "Counter_Name" => _ = table.text(catalog.name(name)),
                    "Counter_Value" => _ = table.value(value.map_or(Value::Absent, Value::Float), catalog),
                    _ => detail(table, column),
                }
            }
            table.end_row()?;
        }
        Ok(())
    }
}
