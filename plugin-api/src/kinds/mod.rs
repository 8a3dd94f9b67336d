//! Kinds that several plugins share. Readers find their fields by name, since stored captures may have fewer.

pub mod armnn;
mod in_kernel;

use crate::{Batch, Catalog, FlowId, Kind, NameId, Shape, StackId, Type, Value};
pub use in_kernel::*;

pub const GPU_KERNEL: &str = "gpu.kernel";
pub const GPU_API: &str = "gpu.api";
pub const GPU_COPY: &str = "gpu.copy";
pub const GPU_MEMSET: &str = "gpu.memset";
/// A hardware counter's `value` for one kernel, as a row of that kernel that is named after the counter.
pub const GPU_COUNTER: &str = "gpu.counter";
/// The same for an interval of a whole device, as a counter that holds from the interval's start.
pub const GPU_COUNTER_SAMPLE: &str = "gpu.counter_sample";
/// The life of a thread.
pub const THREAD: &str = "thread";
/// The start or join of one.
pub const THREAD_CALL: &str = "thread.call";
pub const MARKER: &str = "marker";
pub const CPU_SAMPLE: &str = "cpu.sample";
pub const FUNCTION: &str = "function";
pub const LOCK_CALL: &str = "lock.call";
pub const LOCK_DEADLOCK: &str = "lock.deadlock";
pub const LOCK_RELEASE: &str = "lock.release";
pub const LOCK_HELD: &str = "lock.held";
/// A stretch of time in which a recording with windows was on.
pub const WINDOW: &str = "tracebus.window";

/// The fields that a GPU kind starts with. Sources add their formats' own.
pub fn standard(name: &str) -> Option<Kind> {
    match name {
        GPU_KERNEL => Some(Kernel::kind()),
        GPU_API => Some(ApiCall::kind()),
        GPU_COPY | GPU_MEMSET => Some(Transfer::kind(name)),
        _ => None,
    }
}

/// The stacks of the CPU samples in a batch.
pub fn sampled_stacks<'a>(catalog: &'a Catalog, batch: &'a Batch) -> impl Iterator<Item = StackId> {
    let kind = catalog.kind(batch.kind);
    let position = kind.position("stack").filter(|_| kind.name == CPU_SAMPLE);
    let rows = batch.rows(kind).take_while(move |_| position.is_some());
    rows.filter_map(move |row| row.get(position).stack())
}

/// Which ends of a copy are in host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Direction {
    pub from_host: bool,
    pub to_host: bool,
}

impl Direction {
    /// Every tool says it in the copy's name: `Memcpy HtoD`, `MemcpyH2D`, `MEMORY_COPY_HOST_TO_DEVICE`.
    pub fn of(name: &str) -> Self {
        let has = |marks: [&str; 5]| marks.iter().any(|mark| name.contains(mark));
        Direction {
            from_host: has(["Hto", "H2", "HOST_TO", "Host-to", "Host to"]),
            to_host: has(["toH", "2H", "TO_HOST", "to-Host", "to Host"]),
        }
    }
}

/// A kernel's run, on the track of its queue. The event's name is the readable one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kernel {
    /// The call that launched it.
    pub correlation: Option<FlowId>,
    /// In work-items, as rocpd counts: CUDA's blocks times its threads per block.
    pub grid: Option<[u64; 3]>,
    pub workgroup: Option<[u64; 3]>,
    /// The thread that launched it.
    pub launch_tid: Option<i64>,
    /// The name before demangling, where that differs.
    pub symbol: Option<NameId>,
    pub shared_bytes: Option<u64>,
    pub scratch_bytes: Option<u64>,
    /// Vector registers of each work-item.
    pub registers: Option<u64>,
}

impl Kernel {
    pub fn kind() -> Kind {
        Kind::new(GPU_KERNEL, Shape::Slice)
            .field("correlation", Type::FlowIn)
            .field("grid_x", Type::Uint)
            .field("grid_y", Type::Uint)
            .field("grid_z", Type::Uint)
            .field("workgroup_x", Type::Uint)
            .field("workgroup_y", Type::Uint)
            .field("workgroup_z", Type::Uint)
            .field("launch_tid", Type::Int)
            .field("symbol", Type::Name)
            .field("shared_bytes", Type::Uint)
            .unit("bytes")
            .field("scratch_bytes", Type::Uint)
            .unit("bytes")
            .field("registers", Type::Uint)
    }

    #[inline]
    pub fn values(&self) -> [Value<'static>; 12] {
        let uint = |value: Option<u64>| value.map_or(Value::Absent, Value::Uint);
        let axis = |size: Option<[u64; 3]>, axis: usize| uint(size.map(|size| size[axis]));
        [
            self.correlation.map_or(Value::Absent, Value::FlowIn),
            axis(self.grid, 0),
            axis(self.grid, 1),
            axis(self.grid, 2),
            axis(self.workgroup, 0),
            axis(self.workgroup, 1),
            axis(self.workgroup, 2),
            self.launch_tid.map_or(Value::Absent, Value::Int),
            self.symbol.map_or(Value::Absent, Value::Name),
            uint(self.shared_bytes),
            uint(self.scratch_bytes),
            uint(self.registers),
        ]
    }
}

/// A copy or a memset, on the track of its queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer {
    pub correlation: Option<FlowId>,
    pub launch_tid: Option<i64>,
    /// 0 if unknown.
    pub bytes: u64,
}

impl Transfer {
    pub fn kind(name: &str) -> Kind {
        let kind = Kind::new(name, Shape::Slice).field("correlation", Type::FlowIn).field("launch_tid", Type::Int);
        kind.field("bytes", Type::Uint).unit("bytes")
    }

    pub fn values(&self) -> [Value<'static>; 3] {
        let bytes = if self.bytes == 0 { Value::Absent } else { Value::Uint(self.bytes) };
        [
            self.correlation.map_or(Value::Absent, Value::FlowIn),
            self.launch_tid.map_or(Value::Absent, Value::Int),
            bytes,
        ]
    }
}

/// A call into a GPU runtime, on the track of the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct ApiCall {
    pub correlation: Option<FlowId>,
    /// The error code, if the call failed.
    pub result: Option<i64>,
}

impl ApiCall {
    pub fn kind() -> Kind {
        Kind::new(GPU_API, Shape::Slice).field("correlation", Type::FlowOut).field("result", Type::Int)
    }

    #[inline]
    pub fn values(&self) -> [Value<'static>; 2] {
        [self.correlation.map_or(Value::Absent, Value::FlowOut), self.result.map_or(Value::Absent, Value::Int)]
    }
}
