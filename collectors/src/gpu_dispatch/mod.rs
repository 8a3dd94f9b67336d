//! The `gpu-dispatch` collector.

mod launches;
mod process;

use std::path::PathBuf;

use foldhash::HashMap;
use tracebus_agent::protocol::{channel, gpu, records, variables};
use tracebus_plugin_api::anyhow::Context;
use tracebus_plugin_api::kinds::{ApiCall, Kernel};
use tracebus_plugin_api::{
    AgentVariable, Collector, CollectorConfig, KindId, Launch, Notice, Plugin, Result, Run, Sink, Stream, TrackId,
    register, settings,
};

use process::Process;

settings! {
    /// CUDA and OpenCL kernels, each with an arrow from the call that launched it.
    struct Settings {
        /// The CUPTI library to load into a CUDA program that brings none. Without it, the loader's path and the
        /// CUDA toolkit are searched.
        cupti: Option<PathBuf> = None,
    }
}

register!(Plugin::collector::<Settings>("gpu-dispatch"));

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        if let Some(path) = &self.cupti {
            let path = path.canonicalize().with_context(|| format!("cannot find cupti = {path:?}"))?;
            launch.environment.push((variables::name(variables::CUPTI), path.into()));
        }
        launch.agent_variables.push(AgentVariable { name: "CUDA_INJECTION64_PATH", list: false });
        launch.agent_variables.push(AgentVariable { name: "OPENCL_LAYERS", list: true });
        launch.channel = Some(channel::GPU);
        let kinds = Kinds { call: sink.kind(ApiCall::kind()), kernel: sink.kind(Kernel::kind()) };
        Ok(Box::new(GpuDispatch { kinds, processes: HashMap::default() }))
    }
}

#[derive(Clone, Copy)]
struct Kinds {
    call: KindId,
    kernel: KindId,
}

struct GpuDispatch {
    kinds: Kinds,
    processes: HashMap<TrackId, Process>,
}

impl Collector for GpuDispatch {
    fn receive(&mut self, stream: &Stream, words: &[u64], sink: &mut Sink) -> Result<()> {
        let process = self.processes.entry(stream.process).or_insert_with(|| Process::new(stream.process, self.kinds));
        let tid = sink.catalog().thread_of(stream.thread).map(|(_, tid)| tid);
        for record in records(words) {
            match record.head.op {
                gpu::LAUNCH => {
                    gpu::Launch::decode(record).into_iter().for_each(|call| process.launch(call, tid, stream, sink))
                }
                gpu::KERNEL => {
                    gpu::Kernel::decode(record).into_iter().for_each(|kernel| process.kernel(kernel, stream, sink))
                }
                gpu::PROBLEM => {
                    process.problem(stream.text(record.head.small), record.body.first().copied().unwrap_or(0), sink)
                }
                gpu::NOTE => sink.note(stream.text(record.head.small)),
                _ => {}
            }
        }
        Ok(())
    }

    fn poll(&mut self, _: &Run, sink: &mut Sink) -> Result<()> {
        self.processes.values_mut().for_each(|process| process.retry_early_kernels(sink));
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        if let Some(process) = self.processes.remove(&track) {
            process.finish(notice == Notice::Exited, time_ns, sink);
        }
        Ok(())
    }
}
