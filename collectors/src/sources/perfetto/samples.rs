//! `PerfSample` packets, and the interned call stacks that they refer to.

use foldhash::HashMap;
use tracebus_plugin_api::kinds::CPU_SAMPLE;
use tracebus_plugin_api::{Event, Frame, Shape, Sink, StackId};

use super::events::Events;
use super::schema::{self, Interned, PerfSample, text};
use crate::sources::import::Arg;

/// The tables of one sequence.
#[derive(Default)]
pub struct Callstacks {
    texts: [HashMap<u64, String>; 3],
    mappings: HashMap<u64, Vec<u64>>,
    frames: HashMap<u64, schema::Frame>,
    stacks: HashMap<u64, Vec<u64>>,
    resolved: HashMap<u64, StackId>,
}

impl Callstacks {
    pub fn intern(&mut self, new: &Interned) {
        for (table, entries) in self.texts.iter_mut().zip([&new.functions, &new.mapping_paths, &new.source_paths]) {
            table.extend(entries.iter().map(|entry| (entry.iid, text(&entry.text).into_owned())));
        }
        self.mappings.extend(new.mappings.iter().map(|it| (it.iid, it.path_iids.clone())));
        self.frames.extend(new.frames.iter().map(|it| (it.iid, *it)));
        self.stacks.extend(new.callstacks.iter().map(|it| (it.iid, it.frame_iids.clone())));
    }

    fn frame(&self, iid: u64) -> Option<Frame> {
        let (frame, [functions, paths, files]) = (self.frames.get(&iid)?, &self.texts);
        let parts = self.mappings.get(&frame.mapping_iid).into_iter().flatten().filter_map(|part| paths.get(part));
        Some(Frame {
            function: functions.get(&frame.function_iid).filter(|name| !name.is_empty())?.clone(),
            module: parts.filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect(),
            file: files.get(&frame.file_iid).cloned().unwrap_or_default(),
            line: frame.line,
        })
    }

    pub fn resolve(&mut self, iid: u64, sink: &mut Sink) -> Option<StackId> {
        if let Some(frames) = self.stacks.remove(&iid) {
            let frames = frames.into_iter().take(Frame::MAX_DEPTH);
            let frames: Vec<_> =
                frames.map(|it| sink.frame(&self.frame(it).unwrap_or(Frame::named("[unknown]")))).collect();
            self.resolved.insert(iid, sink.stack_of(frames));
        }
        self.resolved.get(&iid).copied()
    }

    /// `None` if the packet has no stack, as when it only reports a loss.
    pub fn emit(&mut self, sample: &PerfSample, time_ns: i64, events: &mut Events) -> Option<()> {
        let stack = self.resolve(sample.callstack_iid, events.import.sink)?;
        let (thread, import) =
            (events.tracks.thread(sample.pid.into(), sample.tid.into(), &mut events.import), &mut events.import);
        let name = import.sink.name(&import.sink.catalog().leaf(stack).function.clone());
        let kind = import.kind(CPU_SAMPLE, Shape::Sample);
        import.emit(
            kind,
            Event::at(thread, name, time_ns),
            [("stack", Arg::Stack(stack)), ("cpu", sample.cpu.map(i64::from).into())],
        );
        Some(())
    }
}
