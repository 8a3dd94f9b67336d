//! One program image, from its start or exec to its end: reads its shared memory.
//!
//! `tracebus_agent::protocol::Region` describes the protocol. The program may have damaged anything there.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use foldhash::{HashMap, HashSet};
use tracebus_agent::protocol::gate::control;
use tracebus_agent::protocol::{CHUNK_WORDS, channel, chunk_flag, chunk_state, records};
use tracebus_plugin_api::{Event, Kind, NameId, Notice, Shape, Stream, TrackId};

use super::clock::now_ns;
use super::{Context, windows};
use crate::sys::Mapping;

pub struct Image {
    mapping: Mapping,
    process: TrackId,
    /// The first thread has this tid, and keeps its track across exec.
    main_tid: u32,
    pub main_thread: Option<TrackId>,
    threads: HashMap<u32, TrackId>,
    live_threads: HashSet<TrackId>,
    /// The innermost marker range of each thread that has one.
    ranges: HashMap<TrackId, NameId>,
    /// How far each chunk has been read.
    progress: Vec<Progress>,
    stalled_ns: u64,
    damaged_chunks: u64,
}

#[derive(Clone, Copy)]
struct Progress {
    order: u64,
    words: usize,
    thread: TrackId,
}

/// A chunk with something new, as it was when the pass began.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    order: u64,
    index: usize,
    committed_words: usize,
    full: bool,
}

impl Image {
    pub fn new(mapping: Mapping, process: TrackId, main_tid: u32, main_thread: Option<TrackId>) -> Self {
        let (threads, live_threads, ranges) = Default::default();
        Image {
            mapping,
            process,
            main_tid,
            main_thread,
            threads,
            live_threads,
            ranges,
            progress: Vec::new(),
            stalled_ns: 0,
            damaged_chunks: 0,
        }
    }

    /// Reads what has been committed, and returns the number of words.
    pub fn drain(&mut self, buffer: &mut [u64; CHUNK_WORDS], context: &mut Context) -> usize {
        let due = self.due_chunks();
        if !due.is_empty() {
            context.catch_up();
        }
        due.into_iter().map(|chunk| self.read_chunk(chunk, buffer, context)).sum()
    }

    /// Whether a GPU runtime is in this state of following the gate.
    pub fn has_runtime_in(&self, state: u64) -> bool {
        self.mapping.region.header().following.iter().any(|runtime| runtime.load(Acquire) == state)
    }

    fn due_chunks(&mut self) -> Vec<Due> {
        let (region, header) = (&self.mapping.region, self.mapping.region.header());
        header.heartbeat.fetch_add(1, Relaxed);
        let claims = header.claims.load(Acquire);
        let used = (header.chunks_used.load(Relaxed) as usize).min(region.geometry.chunks).max(self.progress.len());
        self.progress.resize(used, Progress { order: 0, words: 0, thread: self.process });
        let mut due = Vec::new();
        for (index, progress) in self.progress.iter().enumerate() {
            let descriptor = region.descriptor(index);
            let state = descriptor.state.load(Acquire);
            let (order, full) = (descriptor.order.load(Relaxed), state == chunk_state::FULL);
            let committed_words = descriptor.committed_words.load(Acquire) as usize;
            let has_news = full || (order, committed_words) != (progress.order, progress.words);
            if state != chunk_state::FREE && order <= claims && has_news {
                due.push(Due { order, index, committed_words, full });
            }
        }
        due.sort_unstable();
        due
    }

    fn read_chunk(&mut self, chunk: Due, buffer: &mut [u64; CHUNK_WORDS], context: &mut Context) -> usize {
        if self.progress[chunk.index].order != chunk.order {
            self.progress[chunk.index] =
                Progress { order: chunk.order, words: 0, thread: self.open_chunk(chunk.index, context) };
        }
        let (region, header) = (&self.mapping.region, self.mapping.region.header());
        let (descriptor, progress) = (region.descriptor(chunk.index), &mut self.progress[chunk.index]);
        let from = std::mem::replace(&mut progress.words, chunk.committed_words);
        let words = buffer.get_mut(from..chunk.committed_words).map(|words| {
            region.copy_chunk(chunk.index, from, words);
            &*words
        });
        let (thread, exit_ticks) = (progress.thread, descriptor.exit_ticks.load(Relaxed));
        if chunk.full {
            descriptor.state.store(chunk_state::FREE, Relaxed);
            header.free[chunk.index / 64].fetch_or(1 << (chunk.index % 64), Release);
            header.drained.fetch_add(1, Release);
            header.heartbeat.fetch_add(1, Relaxed);
        }
        let Context { sink, collectors, timebase, dumps, .. } = context;
        let dictionary = |entry| region.copy_entry(entry).unwrap_or_else(|| b"(name lost)".to_vec());
        let (process, range) = (self.process, Cell::new(self.ranges.remove(&thread)));
        let stream = Stream { process, thread, clock: &timebase.map, range: &range, dictionary: &dictionary };
        let mut rest = words.unwrap_or_default();
        while let Some(first) = records(rest).next() {
            let channel = first.head.channel;
            if let (channel::CONTROL, &[ticks, subject]) = (channel, first.body) {
                let (op, time_ns) = (first.head.op, timebase.map.to_ns(ticks));
                match op {
                    control::PAUSE | control::RESUME => {
                        windows::pause((process, subject as i64), op == control::PAUSE, thread, time_ns, sink);
                    }
                    _ => dumps.range_edge((process, subject), op == control::RANGE_BEGAN, time_ns),
                }
                rest = &rest[3..];
                continue;
            }
            let length = records(rest).take_while(|it| it.head.channel == channel).map(|it| 1 + it.body.len()).sum();
            collectors.receive(channel, &stream, &rest[..length], sink);
            rest = &rest[length..];
        }
        self.ranges.extend(range.get().map(|range| (thread, range)));
        self.damaged_chunks += u64::from(words.is_none() || !rest.is_empty());
        if chunk.full && exit_ticks != 0 && self.live_threads.remove(&thread) {
            collectors.notify(Notice::Exited, thread, timebase.map.to_ns(exit_ticks), sink);
        }
        words.map_or(0, <[u64]>::len)
    }

    /// Acts on what a descriptor says of the time before its chunk, and returns the writer's track.
    fn open_chunk(&mut self, index: usize, context: &mut Context) -> TrackId {
        let descriptor = self.mapping.region.descriptor(index);
        let (tid, flags) = (descriptor.tid.load(Relaxed), descriptor.flags.load(Relaxed));
        let stall_ticks = descriptor.stall_ticks.each_ref().map(|ticks| ticks.load(Relaxed));
        let thread = match self.threads.get(&tid) {
            _ if tid == 0 => self.process,
            Some(&known) if flags & chunk_flag::FIRST == 0 => known,
            _ => self.add_thread(tid, context),
        };
        if flags & chunk_flag::AFTER_DROP != 0 && tid != 0 {
            context.collectors.notify(Notice::Skipped, thread, now_ns(), context.sink);
        }
        if stall_ticks[0] != 0 && tid != 0 {
            let [start_ns, end_ns] = stall_ticks.map(|ticks| context.timebase.map.to_ns(ticks));
            let sink = context.own_sink();
            let event = Event::span(thread, sink.name("waiting for the recorder"), start_ns, end_ns);
            let kind = sink.kind(Kind::new("tracebus.stall", Shape::Slice));
            sink.emit(kind, event, &[]);
            self.stalled_ns = self.stalled_ns.saturating_add(event.duration_ns);
        }
        thread
    }

    fn add_thread(&mut self, tid: u32, context: &mut Context) -> TrackId {
        let mut define = || context.tasks.begin_thread(self.process, tid as i32, context.sink);
        let thread = if tid == self.main_tid { *self.main_thread.get_or_insert_with(define) } else { define() };
        self.threads.insert(tid, thread);
        self.live_threads.insert(thread);
        thread
    }

    /// Tells the program to stop waiting for us, and reads the rest. `replaced` means that it called exec.
    /// Returns how long its threads were stalled.
    pub fn finish(
        mut self,
        end_ns: Option<i64>,
        replaced: bool,
        buffer: &mut [u64; CHUNK_WORDS],
        context: &mut Context,
    ) -> u64 {
        self.mapping.region.header().closed.store(1, Relaxed);
        self.drain(buffer, context);
        let header = self.mapping.region.header();
        let orderly = replaced || (end_ns.is_some() && header.exiting.load(Relaxed) != 0);
        context.windows.release_for(header.holds.load(Relaxed), &context.timebase);
        let notice = |orderly| if orderly { Notice::Exited } else { Notice::Cut };
        context.dumps.process_ended(self.process, !orderly && end_ns.is_some());
        let end_ns = end_ns.unwrap_or_else(now_ns);
        windows::end_pauses(self.process, self.main_thread.unwrap_or(self.process), end_ns, context.sink);
        let mut threads: Vec<_> = self.threads.values().chain(&self.live_threads).copied().collect();
        threads.sort_unstable();
        threads.dedup();
        for thread in threads {
            context.collectors.notify(
                notice(orderly && Some(thread) == self.main_thread),
                thread,
                end_ns,
                context.sink,
            );
        }
        context.collectors.notify(notice(orderly), self.process, end_ns, context.sink);
        context.sink.update_track(self.process, |track| track.end_ns = Some(end_ns));
        self.report_losses(end_ns, context);
        self.stalled_ns
    }

    fn report_losses(&self, time_ns: i64, context: &mut Context) {
        let (header, catalog) = (self.mapping.region.header(), context.sink.catalog());
        let process = catalog.process_label(self.process);
        for (channel, dropped) in header.dropped.iter().map(|count| count.load(Relaxed)).enumerate() {
            if let Some(name) = context.collectors.reader(channel).filter(|_| dropped > 0) {
                context.sink.speak_for(name);
                let reason = format!(
                    "{process} dropped {dropped} events: its buffer was full; raise capture.buffer, or use capture.on_full = \"wait\""
                );
                context.sink.gap(reason, dropped, Some(time_ns));
            }
        }
        for (count, what) in [
            (self.damaged_chunks, "buffers were overwritten by the program, and are lost in part"),
            (header.lost_names.load(Relaxed), "names did not fit its dictionary"),
            (
                header.lost_children.load(Relaxed),
                "forked children could not reach the recorder: they changed user, or ran out of descriptors or address space",
            ),
            (
                header.lost_programs.load(Relaxed),
                "programs that it started could not reach the recorder: it had changed user, or run out of descriptors",
            ),
        ] {
            if count > 0 {
                context.own_sink().gap(format!("{process}: {count} {what}"), 0, Some(time_ns));
            }
        }
    }
}
