//! The kernels, with their counters, and the copies and allocations of AMD's databases.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_COPY, GPU_COUNTER, GPU_KERNEL};
use tracebus_plugin_api::{Result, Shape};

use super::{Reader, SPAN};
use crate::sources::amd::{self, GPU_ALLOCATION};
use crate::sources::import::{Arg, geometry, numbers_in};
use crate::sources::sqlite::Cell;

impl Reader<'_> {
    pub fn kernels(&mut self) -> Result<()> {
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
            let number = |name: Cell, id: Cell| numbers_in(name.text()).next().unwrap_or(id.or_zero());
            let track = self.import.queue(process, agent.or_zero(), number(queue, queue_id), number(stream, stream_id));
            let more = self.arguments([extdata]);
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
                name.text(),
                [start, end],
                fields.into_iter().chain(sizes).chain(more.iter()),
            );
            if has_counters {
                counted.insert((process, dispatch.or_zero()), track);
            }
        })?;
        self.database.scan("rocpd_info_agent", "absolute_index product_name", |[index, name]| {
            self.import.name_device(None, index.or_zero(), name.text())
        })?;
        let kernels = self.read;
        self.database.scan(
            "counters_collection",
            "nid pid dispatch_id start counter_name value",
            |[node, pid, dispatch, start, name, value]| {
                let process = self.process(node, pid);
                let track = counted.get(&(process, dispatch.or_zero())).copied().unwrap_or(process);
                self.emit(GPU_COUNTER, Shape::Row, track, name.text(), [start; 2], [("value", value.arg())]);
            },
        )?;
        self.read = kernels;
        Ok(())
    }

    pub fn copies(&mut self) -> Result<()> {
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
                let track = amd::copy_track(&mut self.import, process, name.text(), gpu(source), gpu(target));
                let fields = [
                    ("correlation", self.flow(process, stack_id).into()),
                    ("launch_tid", tid.arg()),
                    ("bytes", size.arg()),
                    ("source_agent", source.0.into()),
                    ("target_agent", target.0.into()),
                ];
                self.emit(GPU_COPY, Shape::Slice, track, name.text(), [start, end], fields);
            },
        )
    }

    pub fn allocations(&mut self) -> Result<()> {
        let columns = format!("{SPAN} type level size address agent_abs_index");
        self.database.scan(
            "memory_allocations",
            &columns,
            |[node, pid, tid, start, end, name, level, size, address, agent]| {
                let thread = self.thread(node, pid, tid);
                let address = address.int().map_or(Arg::Absent, |address| Arg::Address(address as u64));
                let fields =
                    [("level", level.arg()), ("bytes", size.arg()), ("address", address), ("agent", agent.arg())];
                self.emit(GPU_ALLOCATION, Shape::Slice, thread, name.text(), [start, end], fields);
            },
        )
    }
}
