//! Hands each event to the sorter as bytes, and remembers what those refer to.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashSet;
use indexmap::IndexSet;
use tracebus_plugin_api::{Batch, Catalog, Event, KindId, NameId, Shape, StackId, TrackId};

use super::body::Layout;
use super::fields::interned;
use super::flows::Branches;
use super::gpu::{self, WorkEncoder};
use super::repeats::Repeats;
use super::sort::{Extent, Sorter};

/// One line of a counter chart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Series {
    pub track: TrackId,
    pub name: NameId,
    pub kind: KindId,
    pub field: usize,
}

/// The first and last time in the trace.
#[derive(Clone, Copy)]
pub struct Span {
    first_ns: i64,
    last_ns: i64,
}

impl Default for Span {
    fn default() -> Self {
        Span { first_ns: i64::MAX, last_ns: i64::MIN }
    }
}

impl Span {
    /// What is added to every time, since Perfetto has no negative ones.
    pub fn shift_ns(self) -> u64 {
        self.first_ns.min(0).unsigned_abs()
    }

    /// The timestamp to write. A time outside the trace, such as that of an untimed row, moves to its edge.
    #[inline]
    pub fn timestamp(self, time_ns: i64) -> u64 {
        if self.first_ns > self.last_ns {
            return 0;
        }
        (time_ns.clamp(self.first_ns, self.last_ns) as u64).wrapping_add(self.shift_ns())
    }
}

/// What one track's events refer to. Interned ids belong to a sequence, so each must define its own.
#[derive(Default)]
pub struct Uses {
    pub kinds: Vec<KindId>,
    pub names: HashSet<NameId>,
    pub strings: HashSet<NameId>,
    pub stacks: HashSet<StackId>,
    pub sampled: HashSet<StackId>,
    /// The name and the symbol of each native kernel.
    pub kernels: IndexSet<(NameId, NameId), foldhash::fast::RandomState>,
}

impl Uses {
    #[inline(always)]
    pub fn of_kind(&mut self, kind: KindId) -> &mut Self {
        if !self.kinds.contains(&kind) {
            self.kinds.push(kind);
        }
        self
    }
}

#[derive(Default)]
pub struct Encoder {
    pub native_gpu: bool,
    pub branches: Branches,
    pub span: Span,
    pub series: IndexSet<Series, foldhash::fast::RandomState>,
    uses: Vec<Uses>,
    repeats: Repeats,
    field_names: IndexSet<String>,
}

pub const UNFINISHED_IID: u64 = 1;

pub fn name_iid(name: NameId) -> u64 {
    u64::from(name.0) + 1
}

/// Stacks share the table of string values with names.
pub fn stack_iid(stack: StackId) -> u64 {
    (1 << 33) + u64::from(stack.0)
}

fn field_iid(index: usize) -> u64 {
    UNFINISHED_IID + 1 + index as u64
}

impl Encoder {
    pub fn new(native_gpu: bool) -> Self {
        Encoder { native_gpu, ..Encoder::default() }
    }

    pub fn encode(&mut self, catalog: &Catalog, batch: &Batch, sorter: &mut Sorter) {
        let kind = catalog.kind(batch.kind);
        if tracebus_plugin_api::kinds::armnn::is_model(kind) {
            return;
        }
        self.uses.resize_with(catalog.tracks().len(), Uses::default);
        let field_iids: Vec<u64> =
            kind.fields.iter().map(|field| field_iid(self.field_names.insert_full(field.name.clone()).0)).collect();
        let native_gpu = self.native_gpu;
        let work = (native_gpu && gpu::is_work(kind)).then(|| WorkEncoder::new(catalog, batch.kind, &field_iids));
        let layout = Layout::new(batch.kind, kind, &field_iids, native_gpu);
        let (repeats, mut span) = (Repeats::suits(kind) && work.is_none(), self.span);
        for (row, words) in batch.rows(kind).zip(batch.words.chunks_exact(batch.stride)) {
            let event @ Event { track, start_ns, .. } = row.event();
            if event.timed {
                span = Span { first_ns: span.first_ns.min(start_ns), last_ns: span.last_ns.max(event.end_ns()) };
            }
            let extent = if kind.shape == Shape::Slice { Extent::slice(event.duration_ns) } else { Extent::POINT };
            let (uses, branches) = (&mut self.uses, &mut self.branches);
            let mut timed = |out: &mut Vec<u8>| layout.body(row, uses, branches).timed(catalog, out);
            if repeats && let Some(body) = self.repeats.body(batch.kind, words, || sorter.share(&mut timed)) {
                sorter.push_shared(track, start_ns, extent, body);
                continue;
            }
            match (&work, kind.shape) {
                (Some(work), _) => sorter.push(track, start_ns, Extent::slice(event.duration_ns), |out| {
                    work.encode(row, uses[track.index()].of_kind(batch.kind), out);
                }),
                (_, Shape::Counter) => layout.body(row, uses, branches).counter(&mut self.series, sorter),
                (_, Shape::Row) => {
                    sorter.push(track, if event.timed { start_ns } else { i64::MIN }, Extent::ROW, |out| {
                        layout.body(row, uses, branches).row(catalog, out);
                    });
                }
                _ => sorter.push(track, start_ns, extent, timed),
            }
        }
        self.span = span;
    }

    pub fn sampled(&self) -> HashSet<StackId> {
        self.uses.iter().flat_map(|uses| &uses.sampled).copied().collect()
    }

    pub fn uses(&self, track: TrackId) -> Option<&Uses> {
        self.uses.get(track.index())
    }

    /// The id and name of each argument that a track's events may have.
    pub fn annotation_names<'a>(&'a self, catalog: &Catalog, uses: &Uses) -> BTreeMap<u64, &'a str> {
        let fields = uses.kinds.iter().flat_map(|&kind| &catalog.kind(kind).fields);
        let fields = fields.filter_map(|field| self.field_names.get_full(&field.name));
        fields.map(|(index, name)| (field_iid(index), name.as_str())).chain([(UNFINISHED_IID, "unfinished")]).collect()
    }

    /// The table, id and text of everything that a track's events refer to.
    pub fn interned<'a>(&'a self, catalog: &'a Catalog, track: TrackId) -> Vec<(u32, u64, Cow<'a, str>)> {
        let uses = &self.uses[track.index()];
        let names = self.annotation_names(catalog, uses).into_iter();
        let kinds = uses.kinds.iter().map(|&id| (interned::CATEGORIES, u64::from(id.0) + 1, &*catalog.kind(id).name));
        let stacks = uses.stacks.iter().map(|&id| (interned::STRINGS, stack_iid(id), catalog.folded_stack(id).into()));
        let mut entries: Vec<_> = (names.map(|(iid, name)| (interned::ANNOTATION_NAMES, iid, name)).chain(kinds))
            .chain(uses.names.iter().map(|&id| (interned::EVENT_NAMES, name_iid(id), catalog.name(id))))
            .chain(uses.strings.iter().map(|&id| (interned::STRINGS, name_iid(id), catalog.name(id))))
            .map(|(table, iid, text)| (table, iid, text.into()))
            .chain(stacks)
            .collect();
        entries.sort_unstable();
        entries
    }
}
