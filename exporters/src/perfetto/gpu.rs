//! Encodes kernels, copies and memsets as `GpuRenderStageEvent`s, the form that Perfetto's GPU views read.
//!
//! The queue and the rows that join a piece of work are known only after sorting, and its arguments must all
//! be in one message. So it waits in two parts, behind a byte that no track event starts with:
//!
//! ```text
//! | 0 | length of the heading | heading: fields of the event | fields of its launch |
//! ```

use tracebus_plugin_api::kinds::{GPU_COPY, GPU_KERNEL, GPU_MEMSET};
use tracebus_plugin_api::{Catalog, Kind, KindId, Role, Row, Shape, Value};

use super::encode::{UNFINISHED_IID, Uses, name_iid, stack_iid};
use super::fields::{Field, argument, event, launch, stage};
use super::flows;
use super::wire::Wire;

const MARK: u8 = 0;
/// Perfetto puts this before a track event's arguments. Here it lets the same queries work, and keeps an
/// event's own arguments apart from those of the views.
pub const OWN_PREFIX: &str = "debug.";
/// The arguments that the views look for.
pub const VIEW_ARGUMENTS: [&str; 7] =
    ["device", "stream", "grid_size", "workgroup_size", "thread_count", "registers_per_thread", "shared_mem_static"];

pub fn view_iid(index: usize) -> u64 {
    index as u64 + 1
}

/// The id of an argument's name, from the one it has in track events.
pub fn own_iid(annotation_iid: u64) -> u64 {
    VIEW_ARGUMENTS.len() as u64 + annotation_iid
}

/// Stages share their table with queues, which have the even ids.
pub fn stage_iid(kind: KindId) -> u64 {
    2 * u64::from(kind.0) + 1
}

pub fn is_work(kind: &Kind) -> bool {
    kind.shape == Shape::Slice && matches!(kind.name.as_str(), GPU_KERNEL | GPU_COPY | GPU_MEMSET)
}

/// Encodes the events of one kind.
pub struct WorkEncoder<'a> {
    catalog: &'a Catalog,
    kind: KindId,
    is_kernel: bool,
    field_iids: &'a [u64],
    correlation: Option<usize>,
    symbol: Option<usize>,
    registers: Option<usize>,
    shared_bytes: Option<usize>,
    grid: [Option<usize>; 3],
    workgroup: [Option<usize>; 3],
}

impl<'a> WorkEncoder<'a> {
    pub fn new(catalog: &'a Catalog, id: KindId, field_iids: &'a [u64]) -> Self {
        let kind = catalog.kind(id);
        WorkEncoder {
            catalog,
            kind: id,
            is_kernel: kind.name == GPU_KERNEL,
            field_iids,
            correlation: flows::correlation_in(kind),
            symbol: kind.position("symbol"),
            registers: kind.position("registers"),
            shared_bytes: kind.position("shared_bytes"),
            grid: ["grid_x", "grid_y", "grid_z"].map(|name| kind.position(name)),
            workgroup: ["workgroup_x", "workgroup_y", "workgroup_z"].map(|name| kind.position(name)),
        }
    }

    pub fn encode(&self, row: Row, uses: &mut Uses, out: &mut Vec<u8>) {
        out.extend([MARK, 0]);
        let start = out.len();
        self.heading(row, uses, out);
        out[start - 1] = (out.len() - start) as u8;
        self.for_views(row, out);
        let unfinished = row.event().unfinished.then_some((UNFINISHED_IID, Value::Bool(true)));
        for (iid, value) in self.field_iids.iter().copied().zip(row.values()).chain(unfinished) {
            write_argument(value, uses, out, |out| out.uint(argument::NAME_IID, own_iid(iid)));
        }
    }

    fn heading(&self, row: Row, uses: &mut Uses, out: &mut Vec<u8>) {
        let name = row.event().name;
        uses.names.insert(name);
        out.uint(stage::STAGE_IID, stage_iid(self.kind));
        out.uint(stage::NAME_IID, name_iid(name));
        if self.is_kernel {
            let symbol = if let Value::Name(symbol) = row.get(self.symbol) { symbol } else { name };
            out.uint(stage::KERNEL_IID, uses.kernels.insert_full((name, symbol)).0 as u64 + 1);
        }
        // Perfetto silently drops an event without an id. Events may share one, and each gets its arrow.
        let id = if let Value::FlowIn(flow) = row.get(self.correlation) { flows::id(flow) } else { 0 };
        out.uint(stage::EVENT_ID, id);
    }

    fn for_views(&self, row: Row, out: &mut Vec<u8>) {
        let number = |position| row.get(position).integer().and_then(|value| u64::try_from(value).ok());
        let size = |[x, y, z]: [Option<usize>; 3]| Some([number(x)?, number(y)?, number(z)?]);
        let (items, workgroup) = (size(self.grid), size(self.workgroup).filter(|size| !size.contains(&0)));
        // Perfetto's grid counts workgroups.
        let grid = items.zip(workgroup).map(|(items, group)| [0, 1, 2].map(|axis| items[axis].div_ceil(group[axis])));
        write_size(launch::GRID, grid, out);
        write_size(launch::WORKGROUP, workgroup, out);

        let total = |size: Option<[u64; 3]>| size?.into_iter().try_fold(1, u64::checked_mul)?.try_into().ok();
        let track = row.event().track;
        let values: [Option<i64>; VIEW_ARGUMENTS.len()] = [
            self.catalog.device_of(track).map(|(_, index)| index),
            if let Role::Queue { stream, .. } = self.catalog.track(track).role { Some(stream) } else { None },
            total(grid),
            total(workgroup),
            total(items),
            row.get(self.registers).integer(),
            row.get(self.shared_bytes).integer(),
        ];
        for (index, value) in values.into_iter().enumerate() {
            let Some(value) = value else { continue };
            out.message(launch::ARGUMENTS, |out| {
                out.uint(argument::NAME_IID, view_iid(index));
                out.uint(argument::INT, value as u64);
            });
        }
    }
}

/// Perfetto has 32 bits for an axis.
fn write_size(field: Field, size: Option<[u64; 3]>, out: &mut Vec<u8>) {
    if let Some(size) = size.filter(|size| size.iter().all(|&axis| u32::try_from(axis).is_ok())) {
        out.message(field, |out| (1..).zip(size).for_each(|(axis, length)| out.uint(axis, length)));
    }
}

/// These arguments have no type for truth values or addresses.
fn write_argument(value: Value, uses: &mut Uses, out: &mut Vec<u8>, name: impl FnOnce(&mut Vec<u8>)) {
    if matches!(value, Value::Absent) {
        return;
    }
    out.message(launch::ARGUMENTS, |out| {
        name(out);
        match value {
            Value::Absent => {}
            Value::Int(value) => out.uint(argument::INT, value as u64),
            Value::Uint(value) if value > i64::MAX as u64 => out.bytes(argument::STRING, value.to_string()),
            Value::Uint(value) => out.uint(argument::UINT, value),
            Value::FlowOut(flow) | Value::FlowIn(flow) => out.uint(argument::UINT, flow.0),
            Value::Address(value) => out.bytes(argument::STRING, format!("{value:#x}")),
            Value::Float(value) => out.fixed64(argument::DOUBLE, value.to_bits()),
            Value::Bool(value) => out.uint(argument::UINT, value.into()),
            Value::Text(text) => out.bytes(argument::STRING, text),
            Value::Name(name) => {
                uses.strings.insert(name);
                out.uint(argument::STRING_IID, name_iid(name));
            }
            Value::Stack(stack) => {
                uses.stacks.insert(stack);
                out.uint(argument::STRING_IID, stack_iid(stack));
            }
        }
    });
}

/// Makes a track event the start of the arrows to the work that it launched.
pub fn submit(row: Row, out: &mut Vec<u8>) {
    let mut launched =
        row.values().filter_map(|value| if let Value::FlowOut(flow) = value { Some(flow) } else { None }).peekable();
    if launched.peek().is_some() {
        out.message(event::GPU_CORRELATION, |out| {
            launched.for_each(|flow| out.uint(event::SUBMITTED_IDS, flows::id(flow)));
        });
    }
}

/// A row may turn out to belong to GPU work, so it is followed by the arguments for that, and their length.
pub fn extend_row(catalog: &Catalog, kind: &Kind, row: Row, uses: &mut Uses, out: &mut Vec<u8>) {
    let (start, name) = (out.len(), catalog.name(row.event().name));
    for (field, value) in kind.fields.iter().zip(row.values()) {
        write_argument(value, uses, out, |out| out.bytes(argument::NAME, format!("{OWN_PREFIX}{name}.{}", field.name)));
    }
    let length = (out.len() - start) as u32;
    out.extend(length.to_le_bytes());
}

/// The row as a track event has it, and what [`extend_row`] added.
pub fn split_row(body: &[u8]) -> (&[u8], &[u8]) {
    let (both, length) = body.split_last_chunk().expect("an extended row ends with a length");
    both.split_at(both.len() - u32::from_le_bytes(*length) as usize)
}

/// The heading and the launch, unless the body is a track event's.
#[inline(always)]
pub fn split_work(body: &[u8]) -> Option<(&[u8], &[u8])> {
    if let [MARK, length, both @ ..] = body { Some(both.split_at(usize::from(*length))) } else { None }
}
