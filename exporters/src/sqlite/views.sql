-- The 21 views of rocpd schema 3. Ids repeat when files are merged, so every join also matches the guid.

CREATE VIEW processes AS
SELECT node.id AS nid, node.machine_id, node.system_name, node.hostname,
    node."release" AS system_release, node.version AS system_version,
    process.guid, process.ppid, process.pid, process.init, process.start, process."end", process.fini, process.command
FROM rocpd_info_process process
JOIN rocpd_info_node node ON (node.id, node.guid) = (process.nid, process.guid);

CREATE VIEW threads AS
SELECT node.id AS nid, node.machine_id, node.system_name, node.hostname,
    node."release" AS system_release, node.version AS system_version,
    process.guid, process.ppid, process.pid, thread.tid, thread.start, thread."end", thread.name
FROM rocpd_info_thread thread
JOIN rocpd_info_process process ON (process.id, process.guid) = (thread.pid, thread.guid)
JOIN rocpd_info_node node ON (node.id, node.guid) = (thread.nid, thread.guid);

CREATE VIEW code_objects AS
SELECT object.id, object.guid, object.nid, process.pid, agent.absolute_index AS agent_abs_index,
    object.uri, object.load_base, object.load_size, object.load_delta, object.storage_type AS storage_type_str,
    json_extract(object.extdata, '$.size') AS code_object_size,
    json_extract(object.extdata, '$.storage_type') AS storage_type,
    json_extract(object.extdata, '$.memory_base') AS memory_base,
    json_extract(object.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object object
JOIN rocpd_info_agent agent ON (agent.id, agent.guid) = (object.agent_id, object.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (object.pid, object.guid);

CREATE VIEW kernel_symbols AS
SELECT symbol.id, symbol.guid, symbol.nid, process.pid, symbol.code_object_id, symbol.kernel_name, symbol.display_name,
    symbol.kernel_object, symbol.kernarg_segment_size, symbol.kernarg_segment_alignment,
    symbol.group_segment_size, symbol.private_segment_size,
    symbol.sgpr_count, symbol.arch_vgpr_count, symbol.accum_vgpr_count,
    json_extract(symbol.extdata, '$.size') AS kernel_symbol_size,
    json_extract(symbol.extdata, '$.kernel_id') AS kernel_id,
    json_extract(symbol.extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
    json_extract(symbol.extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
    json_extract(symbol.extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
    json_extract(symbol.extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
    json_extract(symbol.extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol symbol
JOIN rocpd_info_process process ON (process.id, process.guid) = (symbol.pid, symbol.guid);

CREATE VIEW regions AS
SELECT region.id, region.guid, category.string AS category, label.string AS name, region.nid, process.pid, thread.tid,
    region.start, region."end", region."end" - region.start AS duration,
    region.event_id, event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id,
    event.extdata, event.call_stack, event.line_info
FROM rocpd_region region
JOIN rocpd_event event ON (event.id, event.guid) = (region.event_id, region.guid)
JOIN rocpd_string label ON (label.id, label.guid) = (region.name_id, region.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (region.pid, region.guid)
JOIN rocpd_info_thread thread ON (thread.id, thread.guid) = (region.tid, region.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, region.guid);

CREATE VIEW region_args AS
SELECT region.id, region.guid, region.nid, process.pid, arg.type, arg.name, arg.value
FROM rocpd_region region
JOIN rocpd_arg arg ON (arg.event_id, arg.guid) = (region.event_id, region.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (region.pid, region.guid);

CREATE VIEW samples AS
SELECT sample.id, sample.guid, category.string AS category, label.string AS name, track.nid, process.pid, thread.tid,
    sample.timestamp, sample.event_id, event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id,
    event.extdata, event.call_stack, event.line_info
FROM rocpd_sample sample
JOIN rocpd_track track ON (track.id, track.guid) = (sample.track_id, sample.guid)
JOIN rocpd_event event ON (event.id, event.guid) = (sample.event_id, sample.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (track.pid, sample.guid)
JOIN rocpd_info_thread thread ON (thread.id, thread.guid) = (track.tid, sample.guid)
LEFT JOIN rocpd_string label ON (label.id, label.guid) = (track.name_id, sample.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, sample.guid);

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "END", 0 AS duration,
    event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS
SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW events_args AS
SELECT event.id AS event_id, category.string AS category, event.stack_id, event.parent_stack_id, event.correlation_id,
    arg.position AS arg_position, arg.type AS arg_type, arg.name AS arg_name, arg.value AS arg_value,
    event.call_stack, event.line_info, arg.extdata
FROM rocpd_arg arg
JOIN rocpd_event event ON (event.id, event.guid) = (arg.event_id, arg.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, arg.guid);

CREATE VIEW stream_args AS
SELECT arg.id AS argument_id, arg.event_id, arg.position AS arg_position, arg.type AS arg_type, arg.value AS arg_value,
    stream.id AS stream_id, stream.nid, process.pid, stream.name AS stream_name, stream.extdata
FROM rocpd_arg arg
JOIN rocpd_info_stream stream ON (stream.id, stream.guid) = (json_extract(arg.extdata, '$.stream_id'), arg.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (stream.pid, arg.guid)
WHERE arg.name = 'stream';

CREATE VIEW kernels AS
SELECT run.id, run.guid, thread.tid, category.string AS category, region.string AS region, symbol.display_name AS name,
    run.nid, process.pid, agent.absolute_index AS agent_abs_index, agent.logical_index AS agent_log_index,
    agent.type_index AS agent_type_index, agent.type AS agent_type, symbol.code_object_id,
    run.kernel_id, run.dispatch_id, run.stream_id, run.queue_id, queue.name AS queue, stream.name AS stream,
    run.start, run."end", run."end" - run.start AS duration,
    run.grid_size_x AS grid_x, run.grid_size_y AS grid_y, run.grid_size_z AS grid_z,
    run.workgroup_size_x AS workgroup_x, run.workgroup_size_y AS workgroup_y, run.workgroup_size_z AS workgroup_z,
    run.group_segment_size AS lds_size, run.private_segment_size AS scratch_size,
    symbol.arch_vgpr_count AS vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count,
    symbol.group_segment_size AS static_lds_size, symbol.private_segment_size AS static_scratch_size,
    event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id
FROM rocpd_kernel_dispatch run
JOIN rocpd_event event ON (event.id, event.guid) = (run.event_id, run.guid)
JOIN rocpd_info_kernel_symbol symbol ON (symbol.id, symbol.guid) = (run.kernel_id, run.guid)
JOIN rocpd_info_agent agent ON (agent.id, agent.guid) = (run.agent_id, run.guid)
JOIN rocpd_info_queue queue ON (queue.id, queue.guid) = (run.queue_id, run.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (queue.pid, run.guid)
JOIN rocpd_info_thread thread ON (thread.id, thread.guid) = (run.tid, run.guid)
JOIN rocpd_string region ON (region.id, region.guid) = (run.region_name_id, run.guid)
LEFT JOIN rocpd_info_stream stream ON (stream.id, stream.guid) = (run.stream_id, run.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, run.guid);

CREATE VIEW memory_copies AS
SELECT copy.id, copy.guid, category.string AS category, copy.nid, process.pid, thread.tid,
    copy.start, copy."end", copy."end" - copy.start AS duration, label.string AS name, region.string AS region_name,
    copy.stream_id, copy.queue_id, stream.name AS stream_name, queue.name AS queue_name, copy.size,
    target.name AS dst_device, target.absolute_index AS dst_agent_abs_index, target.logical_index AS dst_agent_log_index,
    target.type_index AS dst_agent_type_index, target.type AS dst_agent_type, copy.dst_address,
    source.name AS src_device, source.absolute_index AS src_agent_abs_index, source.logical_index AS src_agent_log_index,
    source.type_index AS src_agent_type_index, source.type AS src_agent_type, copy.src_address,
    event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id
FROM rocpd_memory_copy copy
JOIN rocpd_event event ON (event.id, event.guid) = (copy.event_id, copy.guid)
JOIN rocpd_string label ON (label.id, label.guid) = (copy.name_id, copy.guid)
JOIN rocpd_info_agent target ON (target.id, target.guid) = (copy.dst_agent_id, copy.guid)
JOIN rocpd_info_agent source ON (source.id, source.guid) = (copy.src_agent_id, copy.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (copy.pid, copy.guid)
JOIN rocpd_info_thread thread ON (thread.id, thread.guid) = (copy.tid, copy.guid)
LEFT JOIN rocpd_info_queue queue ON (queue.id, queue.guid) = (copy.queue_id, copy.guid)
LEFT JOIN rocpd_info_stream stream ON (stream.id, stream.guid) = (copy.stream_id, copy.guid)
LEFT JOIN rocpd_string region ON (region.id, region.guid) = (copy.region_name_id, copy.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, copy.guid);

CREATE VIEW memory_allocations AS
SELECT block.id, block.guid, category.string AS category, block.nid, process.pid, thread.tid,
    block.start, block."end", block."end" - block.start AS duration, block.type, block.level,
    agent.name AS agent_name, agent.absolute_index AS agent_abs_index, agent.logical_index AS agent_log_index,
    agent.type_index AS agent_type_index, agent.type AS agent_type, block.address, block.size,
    block.queue_id, queue.name AS queue_name, block.stream_id, stream.name AS stream_name,
    event.stack_id, event.parent_stack_id, event.correlation_id AS corr_id
FROM rocpd_memory_allocate block
JOIN rocpd_event event ON (event.id, event.guid) = (block.event_id, block.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (block.pid, block.guid)
JOIN rocpd_info_thread thread ON (thread.id, thread.guid) = (block.tid, block.guid)
LEFT JOIN rocpd_info_agent agent ON (agent.id, agent.guid) = (block.agent_id, block.guid)
LEFT JOIN rocpd_info_queue queue ON (queue.id, queue.guid) = (block.queue_id, block.guid)
LEFT JOIN rocpd_info_stream stream ON (stream.id, stream.guid) = (block.stream_id, block.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, block.guid);

CREATE VIEW scratch_memory AS
SELECT shown.id, shown.guid, shown.nid, shown.pid, shown.type AS operation,
    agent_name, agent_abs_index, agent_log_index, agent_type_index, agent_type, shown.queue_id, shown.tid,
    json_extract(block.extdata, '$.flags') AS alloc_flags, shown.start, shown."end", duration, shown.size, shown.address,
    corr_id AS correlation_id, shown.stack_id, shown.parent_stack_id, corr_id, category, event.extdata AS event_extdata
FROM memory_allocations shown
JOIN rocpd_memory_allocate block ON (block.id, block.guid) = (shown.id, shown.guid)
JOIN rocpd_event event ON (event.id, event.guid) = (block.event_id, shown.guid)
WHERE shown.level = 'SCRATCH'
ORDER BY shown.start;

CREATE VIEW pmc_info AS
SELECT counter.id, counter.guid, counter.nid, process.pid, agent.absolute_index AS agent_abs_index,
    counter.is_constant, counter.is_derived, counter.name, counter.description, counter.block, counter.expression
FROM rocpd_info_pmc counter
JOIN rocpd_info_agent agent ON (agent.id, agent.guid) = (counter.agent_id, counter.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (counter.pid, counter.guid);

CREATE VIEW pmc_events AS
SELECT reading.id, reading.guid, reading.pmc_id, reading.event_id, category.string AS category,
    symbol.display_name AS name, run.nid, process.pid, run.dispatch_id,
    run.start, run."end", run."end" - run.start AS duration, counter.name AS counter_name, reading.value AS counter_value
FROM rocpd_pmc_event reading
JOIN rocpd_info_pmc counter ON (counter.id, counter.guid) = (reading.pmc_id, reading.guid)
JOIN rocpd_event event ON (event.id, event.guid) = (reading.event_id, reading.guid)
JOIN rocpd_kernel_dispatch run ON (run.event_id, run.guid) = (reading.event_id, reading.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (run.pid, reading.guid)
LEFT JOIN rocpd_info_kernel_symbol symbol ON (symbol.id, symbol.guid) = (run.kernel_id, reading.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, reading.guid);

CREATE VIEW counters_collection AS
SELECT min(reading.id) AS id, reading.guid, run.dispatch_id, run.kernel_id, reading.event_id,
    event.correlation_id, event.stack_id, event.parent_stack_id, process.pid, thread.tid, run.agent_id,
    agent.absolute_index AS agent_abs_index, agent.logical_index AS agent_log_index,
    agent.type_index AS agent_type_index, agent.type AS agent_type, run.queue_id,
    run.grid_size_x, run.grid_size_y, run.grid_size_z, run.grid_size_x * run.grid_size_y * run.grid_size_z AS grid_size,
    symbol.display_name AS kernel_name, region.string AS kernel_region,
    run.workgroup_size_x, run.workgroup_size_y, run.workgroup_size_z,
    run.workgroup_size_x * run.workgroup_size_y * run.workgroup_size_z AS workgroup_size,
    run.group_segment_size AS lds_block_size, run.private_segment_size AS scratch_size,
    symbol.arch_vgpr_count AS vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count,
    counter.name AS counter_name, counter.symbol AS counter_symbol, counter.component, counter.description,
    counter.block, counter.expression, counter.value_type, counter.id AS counter_id, sum(reading.value) AS value,
    run.start, run."end", counter.is_constant, counter.is_derived, run."end" - run.start AS duration,
    category.string AS category, run.nid, event.extdata, symbol.code_object_id
FROM rocpd_pmc_event reading
JOIN rocpd_info_pmc counter ON (counter.id, counter.guid) = (reading.pmc_id, reading.guid)
JOIN rocpd_event event ON (event.id, event.guid) = (reading.event_id, reading.guid)
JOIN rocpd_kernel_dispatch run ON (run.event_id, run.guid) = (reading.event_id, reading.guid)
JOIN rocpd_info_agent agent ON (agent.id, agent.guid) = (run.agent_id, reading.guid)
JOIN rocpd_info_kernel_symbol symbol ON (symbol.id, symbol.guid) = (run.kernel_id, reading.guid)
JOIN rocpd_info_process process ON (process.id, process.guid) = (run.pid, reading.guid)
JOIN rocpd_info_thread thread ON (thread.id, thread.guid) = (run.tid, reading.guid)
LEFT JOIN rocpd_string region ON (region.id, region.guid) = (run.region_name_id, reading.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (event.category_id, reading.guid)
GROUP BY reading.guid, run.dispatch_id, counter.name, run.agent_id;

-- These two give microseconds, and their average is truncated to whole nanoseconds first.
CREATE VIEW top_kernels AS
WITH totals AS (
    SELECT symbol.display_name AS name, count(*) AS calls, sum(run."end" - run.start) AS ns
    FROM rocpd_kernel_dispatch run
    JOIN rocpd_info_kernel_symbol symbol ON (symbol.id, symbol.guid) = (run.kernel_id, run.guid)
    GROUP BY 1)
SELECT name, calls AS total_calls, ns / 1000.0 AS total_duration, (ns / calls) / 1000.0 AS average,
    ns * 100.0 / (SELECT sum(ns) FROM totals) AS percentage
FROM totals ORDER BY ns DESC;

CREATE VIEW top AS
WITH named AS (
    SELECT guid, name_id, "end" - start AS ns FROM rocpd_memory_copy
    UNION ALL SELECT guid, name_id, "end" - start FROM rocpd_region),
spans AS (
    SELECT label.string AS name, named.ns
    FROM named JOIN rocpd_string label ON (label.id, label.guid) = (named.name_id, named.guid)
    UNION ALL
    SELECT symbol.display_name, run."end" - run.start
    FROM rocpd_kernel_dispatch run
    JOIN rocpd_info_kernel_symbol symbol ON (symbol.id, symbol.guid) = (run.kernel_id, run.guid)),
totals AS (SELECT name, count(*) AS calls, sum(ns) AS ns FROM spans GROUP BY name)
SELECT name, calls AS total_calls, ns / 1000.0 AS total_duration, (ns / calls) / 1000.0 AS average,
    ns * 100.0 / (SELECT sum(ns) FROM totals) AS percentage
FROM totals ORDER BY ns DESC;

-- Overlapping work counts twice, so Busy can pass 1.
CREATE VIEW busy AS
WITH work AS (
    SELECT guid, agent_id, start, "end" FROM rocpd_kernel_dispatch
    UNION ALL SELECT guid, dst_agent_id, start, "end" FROM rocpd_memory_copy),
wall AS (SELECT max("end") - min(start) AS ns FROM work)
SELECT work.agent_id, agent.type, sum(work."end" - work.start) AS GpuTime, wall.ns AS WallTime,
    sum(work."end" - work.start) * 1.0 / wall.ns AS Busy
FROM work
JOIN rocpd_info_agent agent ON (agent.id, agent.guid) = (work.agent_id, work.guid)
CROSS JOIN wall
GROUP BY work.agent_id, work.guid;

-- Ours, beside rocpd's.

CREATE TABLE tracebus_summary (complete INTEGER NOT NULL, events INTEGER NOT NULL, dropped INTEGER NOT NULL, json TEXT NOT NULL);

CREATE TABLE tracebus_gaps (collector TEXT NOT NULL, reason TEXT NOT NULL, dropped INTEGER NOT NULL, timestamp BIGINT);

-- `origin` is the wall-clock time, in nanoseconds since 1970, at which the timestamps of a node are 0.
CREATE TABLE tracebus_host (nid INTEGER PRIMARY KEY, rank INTEGER, origin BIGINT, world_size INTEGER);

-- What rocpd has no place for, so that `convert` can restore the trace. Kinds and tracks are JSON, as in a capture.
CREATE TABLE tracebus_kind (id INTEGER PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE tracebus_track (id INTEGER PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE tracebus_frame (id INTEGER PRIMARY KEY, function TEXT, module TEXT, file TEXT, line INTEGER);

-- A row holds for the events up to the next one. `absent` has a bit for each field whose column holds only a filler.
CREATE TABLE tracebus_stretch (first_event_id INTEGER PRIMARY KEY, kind INTEGER, track INTEGER, absent INTEGER);

-- Events of the shape `row`, for which rocpd has no table. The timestamp is the start of the slice they belong to.
CREATE TABLE tracebus_row (event_id INTEGER PRIMARY KEY, track_id INTEGER NOT NULL, timestamp BIGINT);

CREATE VIEW tracebus_rows AS
SELECT item.event_id AS id, category.string AS category, label.string AS name, track.nid, process.pid, thread.tid,
    item.timestamp, event.extdata
FROM tracebus_row item
JOIN rocpd_event event ON event.id = item.event_id
JOIN rocpd_track track ON track.id = item.track_id
JOIN rocpd_string category ON category.id = event.category_id
JOIN rocpd_string label ON label.id = track.name_id
JOIN rocpd_info_process process ON process.id = track.pid
JOIN rocpd_info_thread thread ON thread.id = track.tid;
