//! The `armnn` collector. It shares its decoder with the source in `file`.

mod counters;
mod file;
mod listener;
mod live;
mod packets;
mod rows;
mod stream;
mod timeline;
mod wire;

use std::io;

use foldhash::HashMap;
use tracebus_agent::protocol::{armnn, channel, records, variables};
use tracebus_plugin_api::anyhow::{Context, ensure};
use tracebus_plugin_api::{
    Collector, CollectorConfig, Launch, Notice, Plugin, Result, Role, Run, Sink, Stream, Tasks, TrackId, register,
    settings,
};

use listener::{Arrival, Listener};
use live::Live;

settings! {
    /// Arm NN's networks, inferences, layers and counters, through its external profiling protocol.
    struct Settings {
        /// Turn profiling on in a program that does not ask for it. Arm NN can then throw, as it does if a layer's
        /// name is not ASCII.
        force: bool = false,
        /// Milliseconds between two samples of Arm NN's counters, from 10 up; 0 for none.
        period_ms: u16 = 10,
    }
}

register!(Plugin::collector::<Settings>("armnn"));

const FORCE: &str = "--set collectors.armnn.force=true turns it on";
/// A dying process's socket closes before its end is noticed.
const DEATH_NOTICE_NS: i64 = 1_000_000_000;

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, _: &mut Sink) -> Result<Box<dyn Collector>> {
        ensure!(!(1..10).contains(&self.period_ms), "period_ms is {}; Arm NN's least is 10", self.period_ms);
        let listener = Listener::start().context("cannot listen for Arm NN")?;
        launch.environment.push((variables::name(armnn::SOCKET), listener.name.clone().into()));
        launch.environment.extend(self.force.then(|| (variables::name(armnn::FORCE), "1".into())));
        launch.channel = Some(channel::ARMNN);
        let (settings, tasks) = (self.clone(), launch.tasks.clone());
        Ok(Box::new(ArmNn {
            settings,
            tasks,
            listener,
            streams: Vec::new(),
            last_open_ns: HashMap::default(),
            was_reached: false,
        }))
    }
}

struct ArmNn {
    settings: Settings,
    tasks: Tasks,
    listener: Listener,
    streams: Vec<Live>,
    /// By pid: when a stream of the process was last seen open.
    last_open_ns: HashMap<i32, i64>,
    /// Whether a runtime has connected, or the reason why not is told.
    was_reached: bool,
}

impl ArmNn {
    fn welcome(&mut self, arrivals: Vec<io::Result<Arrival>>, sink: &mut Sink) {
        let period_us = Some(u32::from(self.settings.period_ms) * 1000).filter(|&period_us| period_us > 0);
        for arrival in arrivals {
            match arrival {
                Ok(Arrival::Connected(connection)) => {
                    self.streams.push(Live::new(connection, self.tasks.clone(), period_us));
                    self.was_reached = true;
                }
                Ok(Arrival::Refused) => sink.note("a process outside the recorded tree was kept off the Arm NN socket"),
                Err(error) => sink.gap(format!("an Arm NN runtime could not be accepted: {error}"), 0, None),
            }
        }
    }
}

impl Collector for ArmNn {
    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        self.welcome(self.listener.arrivals.try_iter().collect(), sink);
        self.last_open_ns.extend(self.streams.iter().map(|stream| (stream.pid(), run.now_ns)));
        self.streams.retain_mut(|stream| stream.poll(sink));
        Ok(())
    }

    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        for record in records(words).filter(|record| record.head.op == armnn::UNKNOWN_LIBRARY) {
            let library = stream.text(record.head.small);
            let known = "only the options of libarmnn.so.22 (20.08) are known; set m_ProfilingOptions in the program";
            sink.gap(format!("profiling was not forced on in {library}: {known}"), 0, None);
            self.was_reached = true;
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        if let Role::Process { pid, .. } = sink.catalog().track(track).role
            && let Some(open_ns) = self.last_open_ns.remove(&(pid as i32))
            && notice == Notice::Cut
            && time_ns - open_ns < DEATH_NOTICE_NS
        {
            sink.gap(format!("process {pid} was cut off, so what Arm NN had not sent yet is lost"), 0, Some(time_ns));
        }
        Ok(())
    }

    fn stop(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        self.listener.close();
        self.welcome(self.listener.arrivals.iter().collect(), sink);
        self.streams.iter_mut().for_each(|stream| stream.stop(sink));
        if !self.was_reached {
            let why = match self.settings.force {
                false => format!("if the program leaves its profiling off, {FORCE}"),
                true => "the program made none, links Arm NN statically, or sets m_FileOnly".to_owned(),
            };
            sink.gap(format!("no Arm NN runtime connected: {why}"), 0, None);
        }
        Ok(())
    }
}
