//! What the threads did: calls, samples and NVTX.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::{GPU_API, MARKER};
use tracebus_plugin_api::{Frame, Result, Shape, StackId};

use super::{CALLS, MARKERS, OS_CALLS, Reader, SAMPLES, pid, tid};
use crate::sources::import::Arg;
use crate::sources::sqlite::Cell;

/// NVTX event types.
const MARKS: [i64; 2] = [34, 35];
const RANGES: [i64; 4] = [59, 60, 70, 71];
const THREAD_NAME: i64 = 39;
const DOMAIN_CREATED: i64 = 75;

impl Reader<'_> {
    pub fn calls(&mut self) -> Result<()> {
        let (call, os_call) = (self.import.kind(GPU_API, Shape::Slice), self.import.kind("os.call", Shape::Slice));
        let result = |value: Cell| ("result", value.int().filter(|&code| code != 0).into());
        self.database.scan(
            CALLS,
            "start end globalTid nameId correlationId returnValue",
            |[start, end, global, name, id, code]| {
                let (thread, name) = (self.thread(global), self.name(name));
                let flow = id.int().map(|id| self.import.flow(pid(global.or_zero()) as u64, id as u64));
                flow.inspect(|flow| self.launchers.add(flow.0, tid(global.or_zero())));
                self.span(thread, name, start, end)
                    .inspect(|&event| self.import.emit(call, event, [("correlation", flow.into()), result(code)]));
            },
        )?;
        let stacks = self.stacks("OSRT_CALLCHAINS")?;
        self.database.scan(
            OS_CALLS,
            "start end globalTid nameId callchainId returnValue",
            |[start, end, global, name, chain, code]| {
                let (thread, name) = (self.thread(global), self.name(name));
                let stack = stacks.get(&chain.or_zero()).map_or(Arg::Absent, |&stack| Arg::Stack(stack));
                self.span(thread, name, start, end)
                    .inspect(|&event| self.import.emit(os_call, event, [("stack", stack), result(code)]));
            },
        )
    }

    /// The stacks of a table of call chains, by id. Depth 0 is the leaf.
    fn stacks(&mut self, table: &str) -> Result<HashMap<i64, StackId>> {
        let (mut stacks, mut frames, mut current) = (HashMap::default(), Vec::new(), 0);
        self.database.scan_with(
            table,
            "id symbol module",
            "ORDER BY id, stackDepth DESC",
            |[id, symbol, module]| {
                if id.or_zero() != current && !frames.is_empty() {
                    stacks.insert(current, self.import.sink.stack(&std::mem::take(&mut frames)));
                }
                let [function, module] = [symbol, module].map(|id| self.string(id).unwrap_or_default().to_owned());
                frames.push(Frame { function, module, ..Frame::default() });
                current = id.or_zero();
            },
        )?;
        stacks.extend((!frames.is_empty()).then(|| (current, self.import.sink.stack(&frames))));
        Ok(stacks)
    }

    pub fn samples(&mut self) -> Result<()> {
        let (stacks, kind) = (self.stacks("SAMPLING_CALLCHAINS")?, self.import.kind("cpu.sample", Shape::Sample));
        self.database.scan(SAMPLES, "id start cpu globalTid", |[id, start, cpu, global]| {
            let stack = stacks.get(&id.or_zero()).copied();
            let leaf = stack.map_or("sample".to_owned(), |it| self.import.sink.catalog().leaf(it).function.clone());
            let (thread, name) = (self.thread(global), self.import.sink.name(&leaf));
            let fields = [("stack", stack.map_or(Arg::Absent, Arg::Stack)), ("cpu", cpu.arg())];
            self.span(thread, name, start, start).inspect(|&event| self.import.emit(kind, event, fields));
        })
    }

    /// Last, so that a range with no end can be closed at the end of everything else.
    pub fn markers(&mut self) -> Result<()> {
        let (range, mark) = (self.import.kind(MARKER, Shape::Slice), self.import.kind(MARKER, Shape::Instant));
        let mut domains = HashMap::default();
        let columns = "start end eventType text textId globalTid domainId int64Value uint64Value doubleValue";
        let order = format!("ORDER BY eventType != {DOMAIN_CREATED}, \"end\" IS NULL");
        self.database.scan_with(
            MARKERS,
            columns,
            &order,
            |[start, end, code, text, text_id, global, domain, payload @ ..]: [Cell; 10]| {
                let (own_text, code) = (text.text(), code.or_zero());
                let text = if own_text.is_empty() { self.string(text_id).unwrap_or_default() } else { own_text };
                let domain = (pid(global.or_zero()), domain.or_zero());
                if code == DOMAIN_CREATED {
                    domains.insert(domain, text.to_owned());
                } else if code == THREAD_NAME {
                    let thread = self.thread(global);
                    self.import.rename(thread, text);
                } else if MARKS.contains(&code) || RANGES.contains(&code) {
                    let (thread, name) = (self.thread(global), self.import.sink.name(text));
                    let (kind, end) = if MARKS.contains(&code) { (mark, start) } else { (range, end) };
                    let fields = [("domain", domains.get(&domain).map_or(Arg::Absent, |name| Arg::Text(name)))];
                    let fields = fields.into_iter().chain(payload.map(|value| ("payload", value.arg())));
                    self.span(thread, name, start, end).inspect(|&event| self.import.emit(kind, event, fields));
                }
            },
        )
    }
}
