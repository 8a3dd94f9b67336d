//! The `threads` collector.

use foldhash::HashMap;
use tracebus_agent::protocol::threads::{LABEL, START, unpack_name};
use tracebus_agent::protocol::{channel, records};
use tracebus_plugin_api::kinds::THREAD;
use tracebus_plugin_api::{
    Collector, CollectorConfig, Event, Kind, KindId, Launch, NameId, Notice, Plugin, Result, Run, Shape, Sink, Stream,
    Tasks, TrackId, register, settings,
};

settings! {
    /// The lifetime and name of every thread in the process tree.
    struct Settings {}
}

register!(Plugin::collector::<Settings>("threads"));

/// Names set with `prctl` reach no hook, so those of live threads are also read from /proc.
const NAME_CHECK_PERIOD_NS: i64 = 250_000_000;
const NAME_CHECKS_PER_PERIOD: usize = 256;

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        launch.channel = Some(channel::THREADS);
        Ok(Box::new(Threads {
            kind: sink.kind(Kind::new(THREAD, Shape::Slice)),
            main: sink.name("main"),
            start_thread: sink.name("start_thread"),
            live: HashMap::default(),
            names: HashMap::default(),
            next_check_ns: 0,
        }))
    }
}

struct Threads {
    kind: KindId,
    main: NameId,
    start_thread: NameId,
    live: HashMap<TrackId, Life>,
    /// By process and tid. A thread can be named by another before its own start is read.
    names: HashMap<(TrackId, i64), Naming>,
    next_check_ns: i64,
}

struct Life {
    name: NameId,
    start_ns: i64,
    checked_ns: i64,
}

#[derive(Default)]
struct Naming {
    track: Option<TrackId>,
    latest: Option<(i64, String)>,
}

impl Threads {
    fn rename(&mut self, key: (TrackId, i64), track: Option<TrackId>, time_ns: i64, name: String, sink: &mut Sink) {
        let naming = self.names.entry(key).or_default();
        naming.track = track.or(naming.track);
        if naming.latest.as_ref().is_none_or(|latest| latest.0 <= time_ns) {
            naming.latest = Some((time_ns, name));
        }
        if let (Some(track), Some((_, name))) = (naming.track, &naming.latest) {
            sink.update_track(track, |track| name.clone_into(&mut track.name));
        }
    }
}

impl Collector for Threads {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        let Some((_, own_tid)) = sink.catalog().thread_of(stream.thread) else { return Ok(()) };
        for record in records(words) {
            let &[ticks, low, high] = record.body else { continue };
            let (time_ns, name) = match record.head.op {
                LABEL => (i64::MAX, stream.text(ticks as u32)),
                _ => (stream.clock.to_ns(ticks), unpack_name([low, high])),
            };
            let tid = if record.head.op == START { own_tid } else { record.head.small.into() };
            if record.head.op == START {
                let name = if record.head.small == 1 { self.main } else { self.start_thread };
                self.live.insert(stream.thread, Life { name, start_ns: time_ns, checked_ns: time_ns });
                sink.update_track(stream.thread, |track| _ = track.start_ns.get_or_insert(time_ns));
            }
            let track = (tid == own_tid).then_some(stream.thread);
            self.rename((stream.process, tid), track, time_ns, name, sink);
        }
        Ok(())
    }

    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        if run.now_ns < self.next_check_ns {
            return Ok(());
        }
        self.next_check_ns = run.now_ns + NAME_CHECK_PERIOD_NS;
        let mut due: Vec<_> = self.live.iter().map(|(&track, life)| (life.checked_ns, track)).collect();
        due.sort_unstable();
        for &(_, track) in due.iter().take(NAME_CHECKS_PER_PERIOD) {
            self.live.entry(track).and_modify(|life| life.checked_ns = run.now_ns);
            if let Some(((process, pid), (_, tid))) =
                sink.catalog().process_of(track).zip(sink.catalog().thread_of(track))
                && let Some(name) = Tasks::name_of(pid as i32, tid as i32)
            {
                self.rename((process, tid), Some(track), run.now_ns, name, sink);
            }
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        if notice != Notice::Skipped
            && let Some(life) = self.live.remove(&track)
        {
            sink.emit(
                self.kind,
                Event::span(track, life.name, life.start_ns, time_ns).unfinished(notice == Notice::Cut),
                &[],
            );
            sink.update_track(track, |track| track.end_ns = Some(time_ns));
            if let Some(((process, _), (_, tid))) =
                sink.catalog().process_of(track).zip(sink.catalog().thread_of(track))
            {
                self.names.remove(&(process, tid));
            }
        }
        Ok(())
    }
}
