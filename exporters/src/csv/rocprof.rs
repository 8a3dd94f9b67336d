//! GPU kinds under rocprofv3's file names and headers.

use std::path::{Path, PathBuf};

use csv::QuoteStyle;
use tracebus_plugin_api::kinds::{Direction, GPU_API, GPU_COPY, GPU_COUNTER, GPU_KERNEL};
use tracebus_plugin_api::{Batch, Catalog, Result, Shape};

use super::counters::Counters;
use super::generic::os_ids;
use super::statistics::Statistics;
use super::table::Table;

pub const FILE_STEMS: [&str; 6] =
    ["kernel_trace", "kernel_stats", "memory_copy_trace", "memory_copy_stats", "hip_api_trace", "hip_api_stats"];

const KERNEL_HEADER: &str = "Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name \
    Correlation_Id Start_Timestamp End_Timestamp LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count \
    Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X Grid_Size_Y Grid_Size_Z";
const COPY_HEADER: &str =
    "Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id Start_Timestamp End_Timestamp";
const API_HEADER: &str = "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp";

/// `<stem>_trace.csv` and `<stem>_stats.csv`, made when the first event comes.
struct Pair {
    stem: &'static str,
    header: &'static str,
    trace: Option<Table>,
    statistics: Statistics,
}

impl Pair {
    fn new(stem: &'static str, header: &'static str) -> Self {
        Pair { stem, header, trace: None, statistics: Statistics::default() }
    }

    fn open(&mut self, folder: &Path) -> Result<(&mut Table, &mut Statistics)> {
        let trace = match self.trace.take() {
            Some(trace) => trace,
            None => Table::create(
                folder,
                &format!("{}_trace", self.stem),
                QuoteStyle::NonNumeric,
                self.header.split_whitespace(),
            )?,
        };
        Ok((self.trace.insert(trace), &mut self.statistics))
    }

    fn finish(self, folder: &Path, catalog: &Catalog) -> Result<()> {
        let Some(trace) = self.trace else { return Ok(()) };
        trace.finish()?;
        self.statistics.write(folder, &format!("{}_stats", self.stem), catalog)
    }
}

pub struct GpuFiles {
    folder: PathBuf,
    kernels: Pair,
    copies: Pair,
    calls: Pair,
    counters: Counters,
    dispatches: i64,
}

impl GpuFiles {
    pub fn new(folder: &Path) -> Self {
        let (kernels, calls) = (Pair::new("kernel", KERNEL_HEADER), Pair::new("hip_api", API_HEADER));
        GpuFiles {
            folder: folder.into(),
            kernels,
            copies: Pair::new("memory_copy", COPY_HEADER),
            calls,
            counters: Counters::default(),
            dispatches: 0,
        }
    }

    /// False if the batch is of no GPU kind.
    pub fn write(&mut self, catalog: &Catalog, batch: &Batch) -> Result<bool> {
        let kind = catalog.kind(batch.kind);
        match (kind.name.as_str(), kind.shape) {
            (GPU_KERNEL, Shape::Slice) => self.write_kernels(catalog, batch)?,
            (GPU_COPY, Shape::Slice) => self.write_copies(catalog, batch)?,
            (GPU_API, Shape::Slice) => self.write_calls(catalog, batch)?,
            (GPU_COUNTER, Shape::Row) => self.counters.add(catalog, batch),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn finish(self, catalog: &Catalog) -> Result<()> {
        [self.kernels, self.copies, self.calls].into_iter().try_for_each(|pair| pair.finish(&self.folder, catalog))?;
        self.counters.finish(&self.folder, catalog)
    }

    fn write_kernels(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        let kind = catalog.kind(batch.kind);
        let (table, statistics) = self.kernels.open(&self.folder)?;
        let [launch_tid, correlation, dispatch_id, kernel_id] =
            ["launch_tid", "correlation", "dispatch_id", "kernel_id"].map(|name| kind.position(name));
        let sizes = "shared_bytes scratch_bytes registers accumulator_registers scalar_registers \
            workgroup_x workgroup_y workgroup_z grid_x grid_y grid_z";
        let sizes: Vec<_> = sizes.split_whitespace().map(|name| kind.position(name)).collect();
        for row in batch.rows(kind) {
            let event = row.event();
            let number = |position| row.get(position).integer().unwrap_or(0);
            let (queue, stream) = catalog.track(event.track).queue_numbers();
            self.dispatches += 1;
            table.text("KERNEL_DISPATCH").text(&agent(catalog.device_of(event.track).map_or(0, |(_, index)| index)));
            table
                .integer(queue)
                .integer(stream)
                .integer(number(launch_tid))
                .integer(row.get(dispatch_id).integer().unwrap_or(self.dispatches));
            table
                .integer(row.get(kernel_id).integer().unwrap_or(event.name.0.into()))
                .text(catalog.name(event.name))
                .integer(number(correlation));
            table.integer(event.start_ns).integer(event.end_ns());
            sizes.iter().for_each(|&position| _ = table.integer(number(position)));
            table.end_row()?;
            statistics.add(event.name, event.duration_ns);
        }
        Ok(())
    }

    fn write_copies(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        let kind = catalog.kind(batch.kind);
        let (table, statistics) = self.copies.open(&self.folder)?;
        let [correlation, source, target] =
            ["correlation", "source_agent", "target_agent"].map(|name| kind.position(name));
        for row in batch.rows(kind) {
            let event = row.event();
            let Direction { from_host, to_host } = Direction::of(catalog.name(event.name));
            let device = catalog.device_of(event.track).map_or(0, |(_, index)| index);
            let end = |known, is_host: bool| {
                row.get(known).integer().or((!is_host).then_some(device)).map_or("Host".to_owned(), agent)
            };
            let [from, to] = [from_host, to_host].map(|is_host| if is_host { "HOST" } else { "DEVICE" });
            table
                .text("MEMORY_COPY")
                .text(&format!("MEMORY_COPY_{from}_TO_{to}"))
                .integer(catalog.track(event.track).queue_numbers().1);
            table
                .text(&end(source, from_host))
                .text(&end(target, to_host))
                .integer(row.get(correlation).integer().unwrap_or(0));
            table.integer(event.start_ns).integer(event.end_ns()).end_row()?;
            statistics.add(event.name, event.duration_ns);
        }
        Ok(())
    }

    fn write_calls(&mut self, catalog: &Catalog, batch: &Batch) -> Result<()> {
        let kind = catalog.kind(batch.kind);
        let (table, statistics) = self.calls.open(&self.folder)?;
        let correlation = kind.position("correlation");
        for row in batch.rows(kind) {
            let event = row.event();
            let (name, (pid, tid)) = (catalog.name(event.name), os_ids(catalog, event.track));
            table.text(domain(name)).text(name).integer(pid.unwrap_or(0)).integer(tid.unwrap_or(0));
            table.integer(row.get(correlation).integer().unwrap_or(0)).integer(event.start_ns).integer(event.end_ns());
            table.end_row()?;
            statistics.add(event.name, event.duration_ns);
        }
        Ok(())
    }
}

pub fn agent(index: i64) -> String {
    format!("Agent {index}")
}

fn domain(function: &str) -> &'static str {
    const DOMAINS: [(&str, &str); 6] = [
        ("hip", "HIP_RUNTIME_API"),
        ("__hip", "HIP_COMPILER_API"),
        ("hsa_", "HSA_CORE_API"),
        ("cuda", "CUDA_RUNTIME_API"),
        ("cu", "CUDA_DRIVER_API"),
        ("cl", "OPENCL_API"),
    ];
    DOMAINS.iter().find(|(prefix, _)| function.starts_with(prefix)).map_or("GPU_API", |(_, domain)| domain)
}
