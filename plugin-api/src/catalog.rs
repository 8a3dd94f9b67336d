//! What travels on the bus, and the tables that a reader builds from it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Batch, FrameId, Gap, Kind, KindId, NameId, Role, StackId, Track, TrackId};

/// One level of a call stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    /// The executable or library; empty if unknown.
    pub module: String,
    pub file: String,
    pub line: u32,
}

impl Frame {
    /// Inner frames past this depth are left out of a stack.
    pub const MAX_DEPTH: usize = 4096;

    /// A frame of which only the name is known.
    pub fn named(function: impl Into<String>) -> Self {
        Frame { function: function.into(), ..Frame::default() }
    }

    /// Whether it belongs to a standard library or a lock library, as far as its names tell.
    pub fn is_library(&self) -> bool {
        const FUNCTIONS: [&str; 7] =
            ["std::", "core::", "alloc::", "__gthread_", "parking_lot", "lock_api::", "absl::"];
        const PATHS: [&str; 5] = ["/libc.so", "/libstdc++", "/libc++", "/include/c++/", "/rustc/"];
        // A template's name starts with its result, and a Rust trait method's with its type.
        let function = self.function.trim_start_matches('<').trim_start_matches("void ");
        FUNCTIONS.iter().any(|start| function.starts_with(start))
            || PATHS.iter().any(|part| self.module.contains(part) || self.file.contains(part))
    }
}

/// The function, with its file's name and line if they are known.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.file.rsplit('/').next().unwrap_or_default(), self.line) {
            ("", _) | (_, 0) => write!(f, "{}", self.function),
            (file, line) => write!(f, "{} ({file}:{line})", self.function),
        }
    }
}

/// Everything on the bus that is not an event. Kinds, names, frames and stacks are numbered in their order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    /// A collector or source that took part, even if it has no events.
    Collector(String),
    Kind {
        collector: String,
        kind: Kind,
    },
    /// Defines the next track, or replaces an earlier one.
    Track(TrackId, Track),
    Name(Arc<str>),
    Frame(Arc<Frame>),
    /// The stack of the caller, if there is one, and a frame more. So stacks share their outer parts.
    Stack(Option<StackId>, FrameId),
    /// Something is missing from the trace.
    Gap(Gap),
    /// Something the user should know, although nothing is missing.
    Note(String),
}

/// What a sink sends on. Definitions always precede the batches that use them.
#[derive(Clone, Debug)]
pub enum Message<'a> {
    Definitions(Cow<'a, [Definition]>),
    Batch(Cow<'a, Batch>),
}

impl Message<'_> {
    pub fn into_owned(self) -> Message<'static> {
        match self {
            Message::Definitions(definitions) => Message::Definitions(definitions.into_owned().into()),
            Message::Batch(batch) => Message::Batch(Cow::Owned(batch.into_owned())),
        }
    }
}

/// All definitions so far. Looking up an id that it does not hold panics.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(crate) collectors: Vec<String>,
    pub(crate) kinds: Vec<CountedKind>,
    pub(crate) gaps: Vec<Gap>,
    pub(crate) notes: Vec<String>,
    tracks: Vec<Track>,
    names: Vec<Arc<str>>,
    frames: Vec<Arc<Frame>>,
    pub(crate) stacks: Vec<Call>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    caller: Option<StackId>,
    frame: FrameId,
    pub depth: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct CountedKind {
    pub collector: String,
    pub kind: Kind,
    pub events: u64,
}

impl Catalog {
    /// Takes in definitions, and counts events.
    pub fn apply(&mut self, message: &Message) {
        match message {
            Message::Definitions(definitions) => definitions.iter().for_each(|item| self.define(item.clone())),
            Message::Batch(batch) => self.kinds[batch.kind.index()].events += batch.len() as u64,
        }
    }

    pub fn define(&mut self, definition: Definition) {
        match definition {
            Definition::Collector(name) => self.collectors.push(name),
            Definition::Kind { collector, kind } => self.kinds.push(CountedKind { collector, kind, events: 0 }),
            Definition::Track(id, track) => match self.tracks.get_mut(id.index()) {
                Some(earlier) => *earlier = track,
                None => self.tracks.push(track),
            },
            Definition::Name(name) => self.names.push(name),
            Definition::Frame(frame) => self.frames.push(frame),
            Definition::Stack(caller, frame) => {
                let depth = caller.map_or(1, |caller| self.stacks[caller.index()].depth + 1);
                self.stacks.push(Call { caller, frame, depth });
            }
            Definition::Gap(gap) => self.gaps.push(gap),
            Definition::Note(note) => self.notes.push(note),
        }
    }

    #[inline]
    pub fn kind(&self, id: KindId) -> &Kind {
        &self.kinds[id.index()].kind
    }

    #[inline]
    pub fn track(&self, id: TrackId) -> &Track {
        &self.tracks[id.index()]
    }

    #[inline]
    pub fn name(&self, id: NameId) -> &str {
        &self.names[id.index()]
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    /// The frames of a stack, innermost first. There is at least one.
    pub fn stack(&self, id: StackId) -> impl Iterator<Item = (FrameId, &Frame)> {
        let calls =
            std::iter::successors(Some(self.stacks[id.index()]), |call| Some(self.stacks[call.caller?.index()]));
        calls.map(|call| (call.frame, self.frame(call.frame)))
    }

    /// The innermost frame of a stack.
    pub fn leaf(&self, id: StackId) -> &Frame {
        self.frame(self.stacks[id.index()].frame)
    }

    /// The innermost frame that is the program's own, or else the innermost.
    pub fn call_site(&self, id: StackId) -> &Frame {
        self.stack(id).map(|(_, frame)| frame).find(|frame| !frame.is_library()).unwrap_or(self.leaf(id))
    }

    /// The functions of a stack, outermost first, joined with `;`.
    pub fn folded_stack(&self, id: StackId) -> String {
        let mut functions: Vec<&str> = self.stack(id).map(|(_, frame)| frame.function.as_str()).collect();
        functions.reverse();
        functions.join(";")
    }

    pub fn kinds(&self) -> impl ExactSizeIterator<Item = (KindId, &Kind)> {
        self.kinds.iter().enumerate().map(|(index, entry)| (KindId(index as u32), &entry.kind))
    }

    /// Parents come before their children.
    pub fn tracks(&self) -> impl ExactSizeIterator<Item = (TrackId, &Track)> {
        self.tracks.iter().enumerate().map(|(index, track)| (TrackId(index as u32), track))
    }

    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    /// The track, then its parent, and so on up to the root.
    pub fn ancestry(&self, id: TrackId) -> impl Iterator<Item = (TrackId, &Track)> {
        std::iter::successors(Some(id), |&id| self.track(id).parent).map(|id| (id, self.track(id)))
    }

    /// The host that a track lies under.
    pub fn root_of(&self, id: TrackId) -> TrackId {
        self.ancestry(id).last().map_or(id, |(root, _)| root)
    }

    /// The process that a track lies in, with its pid.
    pub fn process_of(&self, id: TrackId) -> Option<(TrackId, i64)> {
        self.ancestry(id).find_map(|(id, track)| match track.role {
            Role::Process { pid, .. } => Some((id, pid)),
            _ => None,
        })
    }

    /// The pid of the process that a track lies in, or 0.
    pub fn pid_of(&self, id: TrackId) -> i64 {
        self.process_of(id).map_or(0, |(_, pid)| pid)
    }

    /// How a gap or a note names the track of a process.
    pub fn process_label(&self, process: TrackId) -> String {
        format!("process {} ({})", self.pid_of(process), self.track(process).name)
    }

    /// The thread that a track is or lies under, with its tid.
    pub fn thread_of(&self, id: TrackId) -> Option<(TrackId, i64)> {
        self.ancestry(id).find_map(|(id, track)| match track.role {
            Role::Thread { tid } => Some((id, tid)),
            _ => None,
        })
    }

    /// The tid of the thread that a track is or lies under, or 0.
    pub fn tid_of(&self, id: TrackId) -> i64 {
        self.thread_of(id).map_or(0, |(_, tid)| tid)
    }

    /// The device that a track is or lies under, with its index.
    pub fn device_of(&self, id: TrackId) -> Option<(TrackId, i64)> {
        self.ancestry(id).find_map(|(id, track)| match track.role {
            Role::Device { index } => Some((id, index)),
            _ => None,
        })
    }
}
