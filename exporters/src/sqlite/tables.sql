-- The tables of AMD's rocpd schema 3, in its column order. Every table also starts with `id` and, but for the
-- metadata, `guid`; schema.rs adds those, the suffix of the name, and the plain view over each table.
-- It also expands JSON, and a column's `-> table` into a foreign key.

metadata (tag TEXT NOT NULL, value TEXT NOT NULL);

string (string TEXT NOT NULL UNIQUE);

info_node (
    hash BIGINT NOT NULL UNIQUE, machine_id TEXT NOT NULL UNIQUE, system_name TEXT, hostname TEXT,
    "release" TEXT, version TEXT, hardware_name TEXT, domain_name TEXT);

info_process (
    nid INTEGER NOT NULL -> info_node, ppid INTEGER, pid INTEGER NOT NULL,
    init BIGINT, fini BIGINT, start BIGINT, "end" BIGINT, command TEXT, environment JSON, extdata JSON);

info_thread (
    nid INTEGER NOT NULL -> info_node, ppid INTEGER, pid INTEGER NOT NULL -> info_process, tid INTEGER NOT NULL,
    name TEXT, start BIGINT, "end" BIGINT, extdata JSON);

info_agent (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process,
    type TEXT CHECK (type IN ('CPU', 'GPU')),
    absolute_index INTEGER, logical_index INTEGER, type_index INTEGER, uuid INTEGER,
    name TEXT, model_name TEXT, vendor_name TEXT, product_name TEXT, user_name TEXT, extdata JSON);

info_queue (nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, name TEXT, extdata JSON);

info_stream (nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, name TEXT, extdata JSON);

info_pmc (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, agent_id INTEGER -> info_agent,
    target_arch TEXT CHECK (target_arch IN ('CPU', 'GPU')), event_code INT, instance_id INTEGER,
    name TEXT NOT NULL, symbol TEXT NOT NULL, description TEXT, long_description TEXT DEFAULT '',
    component TEXT, units TEXT DEFAULT '', value_type TEXT CHECK (value_type IN ('ABS', 'ACCUM', 'RELATIVE')),
    block TEXT, expression TEXT, is_constant INTEGER, is_derived INTEGER, extdata JSON);

info_code_object (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, agent_id INTEGER -> info_agent,
    uri TEXT, load_base BIGINT, load_size BIGINT, load_delta BIGINT,
    storage_type TEXT CHECK (storage_type IN ('FILE', 'MEMORY')), extdata JSON);

info_kernel_symbol (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process,
    code_object_id INTEGER NOT NULL -> info_code_object, kernel_name TEXT, display_name TEXT,
    kernel_object INTEGER, kernarg_segment_size INTEGER, kernarg_segment_alignment INTEGER,
    group_segment_size INTEGER, private_segment_size INTEGER,
    sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER, extdata JSON);

track (
    nid INTEGER NOT NULL -> info_node, pid INTEGER -> info_process, tid INTEGER -> info_thread,
    name_id INTEGER -> string, extdata JSON);

event (
    category_id INTEGER -> string, stack_id INTEGER, parent_stack_id INTEGER, correlation_id INTEGER,
    call_stack JSON, line_info JSON, extdata JSON);

arg (
    event_id INTEGER NOT NULL -> event, position INTEGER NOT NULL, type TEXT NOT NULL, name TEXT NOT NULL,
    value TEXT, extdata JSON);

pmc_event (
    event_id INTEGER -> event, pmc_id INTEGER NOT NULL -> info_pmc, value REAL DEFAULT 0.0,
    extdata JSONB DEFAULT '{}');

region (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, tid INTEGER NOT NULL -> info_thread,
    start BIGINT NOT NULL, "end" BIGINT NOT NULL, name_id INTEGER NOT NULL -> string, event_id INTEGER -> event,
    extdata JSON);

sample (track_id INTEGER NOT NULL -> track, timestamp BIGINT NOT NULL, event_id INTEGER -> event, extdata JSON);

kernel_dispatch (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, tid INTEGER -> info_thread,
    agent_id INTEGER NOT NULL -> info_agent, kernel_id INTEGER NOT NULL -> info_kernel_symbol,
    dispatch_id INTEGER NOT NULL, queue_id INTEGER NOT NULL -> info_queue, stream_id INTEGER NOT NULL -> info_stream,
    start BIGINT NOT NULL, "end" BIGINT NOT NULL, private_segment_size INTEGER, group_segment_size INTEGER,
    workgroup_size_x INTEGER NOT NULL, workgroup_size_y INTEGER NOT NULL, workgroup_size_z INTEGER NOT NULL,
    grid_size_x INTEGER NOT NULL, grid_size_y INTEGER NOT NULL, grid_size_z INTEGER NOT NULL,
    region_name_id INTEGER -> string, event_id INTEGER -> event, extdata JSON);

memory_copy (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, tid INTEGER -> info_thread,
    start BIGINT NOT NULL, "end" BIGINT NOT NULL, name_id INTEGER NOT NULL -> string,
    dst_agent_id INTEGER -> info_agent, dst_address INTEGER, src_agent_id INTEGER -> info_agent, src_address INTEGER,
    size INTEGER NOT NULL, queue_id INTEGER -> info_queue, stream_id INTEGER -> info_stream,
    region_name_id INTEGER -> string, event_id INTEGER -> event, extdata JSON);

memory_allocate (
    nid INTEGER NOT NULL -> info_node, pid INTEGER NOT NULL -> info_process, tid INTEGER -> info_thread,
    agent_id INTEGER -> info_agent, type TEXT CHECK (type IN ('ALLOC', 'FREE', 'REALLOC', 'RECLAIM')),
    level TEXT CHECK (level IN ('REAL', 'VIRTUAL', 'SCRATCH')), start BIGINT NOT NULL, "end" BIGINT NOT NULL,
    address INTEGER, size INTEGER NOT NULL, queue_id INTEGER -> info_queue, stream_id INTEGER -> info_stream,
    event_id INTEGER -> event, extdata JSON);
