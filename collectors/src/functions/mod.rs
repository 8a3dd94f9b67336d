//! The `functions` collector, and the rewriter behind `tracebus instrument`.

mod account;
mod calls;
mod choice;
mod plan;
mod rewrite;
mod server;

use std::sync::Arc;

use foldhash::HashMap;
use tracebus_agent::protocol::functions::{FAILURES, MAX_AGENT_DEPTH, op};
use tracebus_agent::protocol::{channel, records, variables};
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::kinds::FUNCTION;
use tracebus_plugin_api::{
    Collector, CollectorConfig, Kind, Launch, NameId, Notice, Plugin, Result, Run, Shape, Sink, Stream, Time, TrackId,
    register, settings,
};

pub use choice::{Choice, DEFAULT_MIN_INSTRUCTIONS};
pub use rewrite::instrument;

use crate::demangle::readable;
use crate::stacks::{Detours, Trampolines};
use account::Account;
use calls::{Calls, Filter, MAX_OPEN};
use choice::Patterns;
use server::Server;

pub const NAME: &str = "functions";

settings! {
    /// The entry and exit of native functions, patched in as each program starts. x86-64 only.
    struct Settings {
        /// If not empty, trace only the functions whose names fit these patterns, at any size. `*` is any text.
        include: Vec<String> = Vec::new(),
        /// Never trace the functions whose names fit these patterns.
        exclude: Vec<String> = Vec::new(),
        /// Without `include`, trace the functions that have at least this many instructions.
        min_instructions: u32 = DEFAULT_MIN_INSTRUCTIONS,
        /// Patterns for the names or paths of shared libraries to trace besides the program, such as "libsolver*".
        libraries: Vec<String> = Vec::new(),
        /// Leave out the calls that lie inside this many traced ones; 0 for no limit.
        max_depth: u32 = 0,
        /// Leave out the calls that are shorter than this, such as "10us".
        min_duration: Option<Time> = None,
    }
}

register!(Plugin::collector::<Settings>(NAME));

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, _: &mut Sink) -> Result<Box<dyn Collector>> {
        ensure!(
            cfg!(target_arch = "x86_64"),
            "it patches x86-64 code, and this processor is {}; use cpu-sampling or markers instead",
            std::env::consts::ARCH
        );
        let scope = if self.libraries.is_empty() { "program" } else { "libraries" };
        launch.environment.push((variables::name(variables::FUNCTIONS), scope.into()));
        if self.max_depth as usize <= MAX_AGENT_DEPTH {
            launch.environment.push((variables::name(variables::FUNCTION_DEPTH), self.max_depth.to_string().into()));
        }
        Ok(Box::new(Functions { asked: true, ..Functions::start(self, launch)? }))
    }
}

/// Stands in for the collector where a profile does not mention it. It patches nothing, and leaves no mark on a
/// trace unless a rewritten executable runs.
pub struct RewrittenOnly;

impl CollectorConfig for RewrittenOnly {
    fn start(&self, launch: &mut Launch, _: &mut Sink) -> Result<Box<dyn Collector>> {
        Ok(Box::new(Functions::start(&Settings::default(), launch)?))
    }
}

/// Names are made at a function's first call, since most are never called.
struct Known {
    symbol: String,
    /// `Some(None)` if it is not wanted: a rewritten executable has its functions whatever the settings say.
    name: Option<Option<NameId>>,
}

struct Functions {
    settings: Settings,
    choice: Choice,
    /// Whether the profile names the collector.
    asked: bool,
    server: Server,
    account: Account,
    /// By id.
    known: Vec<Known>,
    /// By the id of the first.
    trampolines: HashMap<usize, Arc<Trampolines>>,
    filter: Option<Filter>,
    threads: HashMap<TrackId, Calls>,
    too_deep: u64,
}

impl Functions {
    fn start(settings: &Settings, launch: &mut Launch) -> Result<Self> {
        let choice = Choice::new(&settings.include, &settings.exclude, settings.min_instructions);
        let (libraries, socket) = (Patterns::new(&settings.libraries), launch.folder.join("plans"));
        launch.environment.push((variables::name(variables::PLANNER), socket.clone().into()));
        launch.channel = Some(channel::FUNCTIONS);
        let patterns = choice.include.texts().map(|it| ("include", it));
        Ok(Functions {
            account: Account::new(launch.host, patterns.chain(libraries.texts().map(|it| ("libraries", it)))),
            server: Server::start(socket, choice.clone(), libraries)?,
            settings: settings.clone(),
            choice,
            asked: false,
            known: Vec::new(),
            trampolines: HashMap::default(),
            filter: None,
            threads: HashMap::default(),
            too_deep: 0,
        })
    }

    /// Declares the kind only once there are calls.
    fn filter(&mut self, sink: &mut Sink) -> Filter {
        *self.filter.get_or_insert_with(|| Filter {
            kind: sink.kind(Kind::new(FUNCTION, Shape::Slice)),
            max_depth: if self.settings.max_depth == 0 { usize::MAX } else { self.settings.max_depth as usize },
            min_duration_ns: self.settings.min_duration.map_or(0, |time| time.ns),
        })
    }

    fn take_plans(&mut self, sink: &mut Sink) {
        for planned in self.server.planned.try_iter() {
            self.account.add(&planned, sink);
            let plan = planned.plan.unwrap_or_default();
            if let (reporters, [_, ..]) = plan.split() {
                self.trampolines.insert(self.known.len() + reporters.len(), plan.trampolines().into());
            }
            let rewritten = plan.is_applied();
            self.known.extend(plan.functions.into_iter().map(|function| {
                let unwanted = rewritten && !self.choice.admits(&self.choice.spellings([function.symbol.as_str()]));
                Known { symbol: function.symbol, name: unwanted.then_some(None) }
            }));
        }
    }
}

impl Collector for Functions {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        self.take_plans(sink);
        let filter = self.filter(sink);
        let calls = self.threads.entry(stream.thread).or_insert_with(|| Calls::new(stream.thread, filter));
        let pid = sink.catalog().pid_of(stream.process) as i32;
        for record in records(words) {
            let (&[subject, ticks, ref more @ ..], small) = (record.body, record.head.small) else { continue };
            let time_ns = stream.clock.to_ns(ticks);
            calls.advance(time_ns);
            match record.head.op {
                op::ENTER | op::TAIL | op::REPORTED_ENTER => {
                    let name = self
                        .known
                        .get_mut(small as usize)
                        .and_then(|known| *known.name.get_or_insert_with(|| Some(sink.name(&readable(&known.symbol)))));
                    calls.enter(record.head.op, subject, small, name, sink);
                }
                op::EXIT => calls.exit(subject, sink),
                op::REPORTED_EXIT => calls.reported_exit(small, sink),
                op::UNWOUND => calls.unwound(sink),
                op::JUMP => calls.jump(subject, small, sink),
                op::STUBS => Detours::change(pid, |detours| detours.first_stub = subject),
                op::STUB => Detours::change(pid, |detours| _ = detours.stubs.insert(small.into(), subject)),
                op::AREA => {
                    let area = more.first().copied().zip(self.trampolines.get(&(small as usize)).cloned());
                    Detours::change(pid, |detours| detours.areas.extend(area.map(|area| (subject, area))));
                }
                op::FAILED => {
                    let (file, why) = (stream.text(subject as u32), FAILURES.get(small as usize).unwrap_or(&""));
                    sink.gap(format!("functions of {file} are not traced: {why}"), 0, Some(time_ns));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        if let Some(mut calls) = self.threads.remove(&track) {
            // After dropped records, all that is known is that the calls lasted until the one before.
            calls.cut((notice != Notice::Skipped).then_some(time_ns), sink);
            self.too_deep += calls.lost;
        }
        if let Some((_, pid)) = sink.catalog().process_of(track).filter(|it| it.0 == track && !self.known.is_empty()) {
            Detours::end(pid as i32, time_ns);
        }
        Ok(())
    }

    fn stop(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        self.take_plans(sink);
        if self.asked {
            self.account.conclude(sink);
        }
        if self.too_deep > 0 {
            sink.gap(format!("some calls lay inside {MAX_OPEN} others"), self.too_deep, Some(run.now_ns));
        }
        Ok(())
    }
}
