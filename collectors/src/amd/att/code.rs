//! The traced code: its listing if there is one, its kernels' names, and the totals of its instructions.

use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_plugin_api::kinds::{Code, InstructionTotal};
use tracebus_plugin_api::{Event, NameId, Sink, TrackId};

use crate::amd::pc_samples::UNKNOWN_KERNEL;

/// Up to BVH, with the numbers that AMD's tools give them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Category {
    None,
    Smem,
    Salu,
    Vmem,
    Flat,
    Lds,
    Valu,
    /// A branch that was taken.
    Jump,
    /// One that was not.
    Next,
    /// It needs no execution unit, as `s_waitcnt`.
    Immed,
    Context,
    Message,
    Bvh,
    Barrier,
}

impl Category {
    pub const ALL: [Category; 14] = {
        use Category::*;
        [None, Smem, Salu, Vmem, Flat, Lds, Valu, Jump, Next, Immed, Context, Message, Bvh, Barrier]
    };

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}

/// One execution of an instruction, in cycles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Executed {
    pub start: i64,
    pub duration: i64,
    pub stall: i64,
    pub category: Category,
}

impl Executed {
    #[inline(always)]
    pub fn end(&self) -> i64 {
        self.start + self.duration
    }
}

/// Code object 0 stands for none; the offset is then the whole address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    pub code_object: u64,
    pub offset: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub hits: u64,
    pub latency: u64,
    pub stall: u64,
    pub idle: u64,
}

/// An instruction in a listing.
pub struct Line {
    pub text: String,
    pub number: u64,
    pub source: String,
    pub address: Address,
    /// The place of its kernel's name in the listing.
    pub kernel: Option<usize>,
    /// The totals that the listing came with.
    pub given: Sum,
}

#[derive(Default)]
pub struct Listing {
    pub kernels: Vec<String>,
    pub lines: Vec<Line>,
}

/// How an instruction bears on the next one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Plain,
    /// With the line that it leads to, if the listing has that.
    Branch(Option<usize>),
    Barrier,
    Trap,
    End,
}

/// A line, as the decoder needs it for each execution.
pub(super) struct Step {
    pub flow: Flow,
    pub number: u64,
    pub name: Option<NameId>,
    pub category: Option<Category>,
    pub sum: Sum,
}

/// The code of one dispatch, across its engines.
#[derive(Default)]
pub struct Program {
    pub(super) listing: Listing,
    pub(super) steps: Vec<Step>,
    lines_by_address: HashMap<Address, usize>,
    /// The names of kernels, by their entry.
    pub names: HashMap<Address, NameId>,
    /// The kernel of all waves, if that is known.
    pub sole_kernel: Option<NameId>,
    /// By kernel and category: what has no place in the listing.
    pub(super) unlisted: IndexMap<NameId, [Sum; Category::ALL.len()]>,
}

impl Program {
    pub fn new(listing: Listing) -> Self {
        let lines_by_address: HashMap<_, _> = listing.lines.iter().map(|line| line.address).zip(0..).collect();
        let step = |line: &Line| {
            let mut words = line.text.split([' ', ',']).filter(|word| !word.is_empty());
            let flow = match words.next().unwrap_or_default() {
                "s_endpgm" => Flow::End,
                "s_trap" => Flow::Trap,
                "s_barrier" | "s_barrier_wait" => Flow::Barrier,
                name if name.starts_with("s_cbranch") || matches!(name, "s_branch" | "s_call_b64") => {
                    // A signed number of words, which listings print as unsigned.
                    let words = words.next_back().and_then(|operand| operand.parse::<i32>().ok());
                    let offset =
                        words.map(|words| line.address.offset.wrapping_add_signed(4 + 4 * i64::from(words as i16)));
                    Flow::Branch(
                        offset.and_then(|offset| lines_by_address.get(&Address { offset, ..line.address }).copied()),
                    )
                }
                _ => Flow::Plain,
            };
            Step { flow, number: line.number, name: None, category: None, sum: Sum::default() }
        };
        Program { steps: listing.lines.iter().map(step).collect(), listing, lines_by_address, ..Program::default() }
    }

    pub fn line_at(&self, address: Address) -> Option<usize> {
        self.lines_by_address.get(&address).copied()
    }

    /// The line with this number. Numbers rise through a listing.
    pub fn line_numbered(&self, number: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&number, |step| step.number).ok()
    }

    /// The name of the kernel that is entered at an address.
    pub fn kernel_at(&mut self, entry: Option<Address>, sink: &mut Sink) -> NameId {
        let (Some(entry), None) = (entry, self.sole_kernel) else {
            return self.sole_kernel.unwrap_or_else(|| sink.name(UNKNOWN_KERNEL));
        };
        let listed = self.line_at(entry).and_then(|line| self.listing.lines[line].kernel);
        *self.names.entry(entry).or_insert_with(|| match (listed, entry) {
            (Some(kernel), _) => sink.name(&self.listing.kernels[kernel]),
            (None, Address { code_object: 0, offset }) => sink.name(&format!("kernel at {offset:#x}")),
            (None, Address { code_object, offset }) => {
                sink.name(&format!("kernel at {offset:#x} of code object {code_object}"))
            }
        })
    }

    /// Takes the listing's own totals, for a trace that cannot be matched to it.
    pub fn trust_listing(&mut self) {
        if self.listing.lines.iter().any(|line| line.given.hits > 0) {
            self.steps.iter_mut().zip(&self.listing.lines).for_each(|(step, line)| step.sum = line.given);
            self.unlisted.clear();
        }
    }

    pub(super) fn write_totals(self, track: impl FnOnce(&mut Sink) -> TrackId, dispatch: Option<u64>, sink: &mut Sink) {
        let mut totals = Vec::new();
        for (line, step) in self.listing.lines.iter().zip(&self.steps).filter(|(_, step)| step.sum.hits > 0) {
            let kernel = sink.name(line.kernel.map_or(UNKNOWN_KERNEL, |kernel| &self.listing.kernels[kernel]));
            totals.push((kernel, line.code(sink), Some(line.number), step.category, step.sum));
        }
        for (kernel, sums) in self.unlisted {
            for (category, sum) in Category::ALL.into_iter().zip(sums).filter(|(_, sum)| sum.hits > 0) {
                let code = Code { instruction: Some(sink.name(&category.name())), ..Code::default() };
                totals.push((kernel, code, None, Some(category), sum));
            }
        }
        if totals.is_empty() {
            return;
        }
        let (kind, track) = (sink.kind(InstructionTotal::kind()), track(sink));
        for (kernel, code, line, category, Sum { hits, latency, stall, idle }) in totals {
            let category = category.map(|category| sink.name(&category.name()));
            let total = InstructionTotal { code, dispatch, line, category, hits, latency, stall, idle };
            sink.emit(kind, Event::untimed(track, kernel), &total.values());
        }
    }
}

impl Line {
    pub fn code(&self, sink: &mut Sink) -> Code {
        Code {
            instruction: Some(sink.name(&self.text)),
            source: (!self.source.is_empty()).then(|| sink.name(&self.source)),
            code_object: Some(self.address.code_object),
            pc: Some(self.address.offset),
        }
    }
}
