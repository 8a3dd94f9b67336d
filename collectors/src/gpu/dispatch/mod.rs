//! The `gpu-dispatch` collector.

pub(crate) mod devices;
mod launches;
mod process;

use std::path::PathBuf;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracebus_agent::gpu::cuda::driver;
use tracebus_agent::protocol::{channel, gpu, records, variables};
use tracebus_plugin_api::anyhow::Context;
use tracebus_plugin_api::kinds::{ApiCall, Kernel, Transfer};
use tracebus_plugin_api::kinds::{GPU_COPY, GPU_MEMSET};
use tracebus_plugin_api::{
    AgentVariable, Collector, CollectorConfig, Event, KindId, Launch, NameId, Notice, Plugin, Result, Run, Sink,
    Stream, TrackId, Type, register, settings,
};

use crate::gpu::{Backend, explain};
use process::Process;

settings! {
    /// CUDA, ROCm and OpenCL kernels, copies and memsets, each with an arrow from the call that asked for it.
    struct Settings {
        /// Whose work to record. With auto it is that of every runtime that the program uses, OpenCL too.
        backend: Backend = Backend::Auto,
        /// Which CUDA and HIP calls to record: those that launch, copy or wait, or all.
        calls: Calls = Calls::Work,
        /// The CUPTI library to load into a CUDA program that brings none. Without it, the loader's path and the
        /// CUDA toolkit are searched.
        cupti: Option<PathBuf> = None,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Calls {
    Work,
    All,
}

register!(Plugin::collector::<Settings>("gpu-dispatch"));

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        if let Some(path) = &self.cupti {
            let path = path.canonicalize().with_context(|| format!("cannot find cupti = {path:?}"))?;
            launch.environment.push((variables::name(variables::CUPTI), path.into()));
        }
        let calls = if self.calls == Calls::All { "all" } else { "work" };
        launch.environment.push((variables::name(variables::GPU_CALLS), calls.into()));
        let cuda = AgentVariable { name: variables::CUDA_INJECTION, list: false };
        let [opencl, rocm] =
            [variables::OPENCL_LAYERS, variables::ROCM_TOOLS].map(|name| AgentVariable { name, list: true });
        launch.agent_variables.extend(match self.backend {
            Backend::Auto => vec![cuda, opencl, rocm],
            Backend::Cuda => driver::devices().map(|_| vec![cuda]).map_err(explain)?,
            Backend::Rocm => vec![rocm],
        });
        launch.channel = Some(channel::GPU);
        let agents = Transfer::kind(GPU_COPY).field("source_agent", Type::Int).field("target_agent", Type::Int);
        let work = [Kernel::kind(), agents, Transfer::kind(GPU_MEMSET)];
        let [kernel, copy, memset] = work.map(|kind| kind.field("range", Type::Name));
        let work = [kernel.field("timing", Type::Name), copy, memset];
        // Work belongs to the window that its call was made in, however late it runs.
        let [kernel, copy, memset] = work.map(|kind| sink.kind_beyond_windows(kind));
        let kinds = Kinds { call: sink.kind_beyond_windows(ApiCall::kind()), kernel, copy, memset };
        Ok(Box::new(GpuDispatch { kinds, processes: HashMap::default(), blocked: HashMap::default() }))
    }
}

#[derive(Clone, Copy)]
struct Kinds {
    call: KindId,
    kernel: KindId,
    copy: KindId,
    memset: KindId,
}

struct GpuDispatch {
    kinds: Kinds,
    processes: HashMap<TrackId, Process>,
    /// By thread: the call that it waits in, and since when.
    blocked: HashMap<TrackId, Option<(NameId, i64)>>,
}

impl Collector for GpuDispatch {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        let process = self.processes.entry(stream.process).or_insert_with(|| Process::new(stream.process, self.kinds));
        let (blocked, tid) = (self.blocked.entry(stream.thread).or_default(), sink.catalog().thread_of(stream.thread));
        for record in records(words) {
            let (small, first) = (record.head.small, record.body.first().copied().unwrap_or(0));
            match record.head.op {
                gpu::CALL => {
                    *blocked = None;
                    if let Some(call) = gpu::Call::decode(record) {
                        process.call(call, tid.map(|(_, tid)| tid), stream, sink);
                    }
                }
                gpu::BLOCKING => *blocked = Some((process.name(small, stream, sink).0, stream.clock.to_ns(first))),
                gpu::WORK => gpu::Work::decode(record).into_iter().for_each(|work| process.work(work, stream, sink)),
                gpu::UNTIMED => gpu::Work::decode(record).into_iter().for_each(|work| process.untimed_work(&work)),
                gpu::UNSEEN_CAPTURE => process.excuse_launches(stream.clock.to_ns(first)),
                gpu::PROBLEM => process.problem(stream.text(small), first, sink),
                gpu::NOTE => sink.note(stream.text(small)),
                _ => {}
            }
        }
        Ok(())
    }

    fn poll(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        self.processes.values_mut().for_each(|process| process.retry_early_work(sink));
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        if let Some((name, start_ns)) = self.blocked.remove(&track).flatten().filter(|_| notice != Notice::Skipped) {
            let event = Event::span(track, name, start_ns, time_ns).unfinished(true);
            sink.emit(self.kinds.call, event, &ApiCall::default().values());
        }
        if let Some(process) = self.processes.remove(&track) {
            process.finish(notice == Notice::Exited, time_ns, sink);
        }
        Ok(())
    }
}
