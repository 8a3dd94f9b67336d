//! The tables that are filled as events arrive, with the columns that they are given.

use super::rows::Rows;

/// The rows that wait for each table.
pub struct Tables {
    pub string: Rows,
    pub event: Rows,
    pub argument: Rows,
    pub region: Rows,
    pub track: Rows,
    pub sample: Rows,
    pub counter: Rows,
    pub reading: Rows,
    pub symbol: Rows,
    pub dispatch: Rows,
    pub copy: Rows,
    pub row: Rows,
    pub stretch: Rows,
    pub frame: Rows,
}

impl Tables {
    pub fn new(suffix: &str) -> Self {
        let rocpd = |table: &str, columns: &str| Rows::new(&format!("rocpd_{table}{suffix}"), columns);
        Tables {
            string: rocpd("string", "id, string"),
            event: rocpd("event", "category_id, stack_id, parent_stack_id, correlation_id, extdata"),
            argument: rocpd("arg", "event_id, position, type, name, value"),
            region: rocpd("region", r#"nid, pid, tid, start, "end", name_id, event_id"#),
            track: rocpd("track", "id, nid, pid, tid, name_id"),
            sample: rocpd("sample", "track_id, timestamp, event_id"),
            counter: rocpd("info_pmc", "id, nid, pid, name, symbol, units, value_type"),
            reading: rocpd("pmc_event", "event_id, pmc_id, value"),
            symbol: rocpd(
                "info_kernel_symbol",
                "id, nid, pid, code_object_id, kernel_name, display_name, sgpr_count, arch_vgpr_count, accum_vgpr_count",
            ),
            dispatch: rocpd(
                "kernel_dispatch",
                r#"nid, pid, tid, agent_id, kernel_id, dispatch_id, queue_id, stream_id, start, "end", region_name_id,
                event_id, private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y, workgroup_size_z,
                grid_size_x, grid_size_y, grid_size_z"#,
            ),
            copy: rocpd(
                "memory_copy",
                r#"nid, pid, tid, start, "end", name_id, src_agent_id, dst_agent_id, size, queue_id, stream_id,
                region_name_id, event_id"#,
            ),
            row: Rows::new("tracebus_row", "event_id, track_id, timestamp"),
            stretch: Rows::new("tracebus_stretch", "first_event_id, kind, track, absent"),
            frame: Rows::new("tracebus_frame", "id, function, module, file, line"),
        }
    }

    pub fn take(&mut self) -> Vec<Rows> {
        let Tables {
            string,
            event,
            argument,
            region,
            track,
            sample,
            counter,
            reading,
            symbol,
            dispatch,
            copy,
            row,
            stretch,
            frame,
        } = self;
        let all = [
            string, event, argument, region, track, sample, counter, reading, symbol, dispatch, copy, row, stretch,
            frame,
        ];
        all.into_iter().filter_map(Rows::take).collect()
    }
}
