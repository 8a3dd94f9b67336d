//! Kernels and copies, which have tables of their own.

use tracebus_plugin_api::kinds::{Direction, GPU_COPY, GPU_KERNEL};
use tracebus_plugin_api::{Catalog, Event, Kind, NameId, Shape, Type, Value};

use super::events::Events;
use super::places::{Agent, Owner};

/// The fields that have columns of their own, in the order that `kernel` and `copy` take them.
pub const KERNEL_FIELDS: &str = "correlation launch_tid dispatch_id symbol scalar_registers registers accumulator_registers \
    scratch_bytes shared_bytes workgroup_x workgroup_y workgroup_z grid_x grid_y grid_z";
pub const COPY_FIELDS: &str = "correlation launch_tid bytes source_agent target_agent";

pub type SymbolKey = (i64, NameId, Option<NameId>, [Option<i64>; 3]);

/// The position of the field for each of those columns. A field of a type that its column cannot hold has none.
pub fn columns(kind: &Kind) -> Vec<Option<usize>> {
    let names = match (kind.name.as_str(), kind.shape) {
        (GPU_KERNEL, Shape::Slice) => KERNEL_FIELDS,
        (GPU_COPY, Shape::Slice) => COPY_FIELDS,
        _ => "",
    };
    let fits = |name: &str, ty: Type| match name {
        "correlation" => matches!(ty, Type::FlowIn | Type::FlowOut),
        "symbol" => ty == Type::Name,
        _ => matches!(ty, Type::Int | Type::Uint),
    };
    names.split_whitespace().map(|name| kind.position(name).filter(|&at| fits(name, kind.fields[at].ty))).collect()
}

impl Events {
    pub fn kernel(&mut self, catalog: &Catalog, owner: Owner, event: Event, range: i64, values: [Value; 15]) {
        let [_, launch_tid, dispatch_id, symbol, scalar, vector, accumulator, scratch, shared, sizes @ ..] = values;
        let (agent, queue) = self.places.queue(catalog, event.track);
        let thread = self.places.launcher(catalog, event.track, launch_tid.integer());
        let registers = [scalar, vector, accumulator].map(Value::integer);
        let symbol = if let Value::Name(symbol) = symbol { Some(symbol) } else { None };
        let next = self.symbols.len() as i64 + 1;
        let symbol = *self.symbols.entry((agent, event.name, symbol, registers)).or_insert_with(|| {
            self.tables.symbol.integers([next, owner.node, owner.process, agent]);
            self.tables.symbol.text(catalog.name(symbol.unwrap_or(event.name))).text(catalog.name(event.name));
            registers.into_iter().for_each(|count| _ = self.tables.symbol.optional(count));
            next
        });
        self.dispatches += 1;
        let rows = self.tables.dispatch.integers([
            owner.node,
            owner.process,
            thread,
            agent,
            symbol,
            dispatch_id.integer().unwrap_or(self.dispatches),
        ]);
        rows.integers([queue, queue, event.start_ns, event.end_ns(), range, self.events]);
        rows.optional(scratch.integer())
            .optional(shared.integer())
            .integers(sizes.map(|size| size.integer().unwrap_or(0)));
    }

    pub fn copy(&mut self, catalog: &Catalog, owner: Owner, event: Event, range: i64, values: [Option<i64>; 5]) {
        let [_, launch_tid, bytes, source, target] = values;
        let (own_gpu, queue) = self.places.queue(catalog, event.track);
        let (thread, name) = (self.places.launcher(catalog, event.track, launch_tid), self.name(catalog, event.name));
        let Direction { from_host, to_host } = Direction::of(catalog.name(event.name));
        let agents = [(from_host, source), (to_host, target)].map(|end| match end {
            (true, index) => self.places.agent(owner, Agent::Cpu(index)),
            (false, Some(index)) => self.places.agent(owner, Agent::Gpu(index)),
            (false, None) => own_gpu,
        });
        let rows = self.tables.copy.integers([owner.node, owner.process, thread, event.start_ns, event.end_ns(), name]);
        rows.integers(agents).integers([bytes.unwrap_or(0), queue, queue, range, self.events]);
    }
}
