//! The hardware's own thread trace on ROCm. The agent leaves each stream in a file, which is decoded once its
//! process has ended: that can take longer than the recorder may pause.

use std::collections::BTreeMap;
use std::fs::File;
use std::rc::Rc;

use foldhash::HashMap;
use indexmap::IndexMap;
use tempfile::TempDir;
use tracebus_agent::protocol::in_kernel::{self, TraceFile};
use tracebus_agent::protocol::{Record, channel};
use tracebus_plugin_api::anyhow::{Context, Error, ensure};
use tracebus_plugin_api::kinds::{Instruction, Occupancy, Wave};
use tracebus_plugin_api::{Collector, Launch, NameId, Result, Sink, TrackId};

use super::{Level, Settings};
use crate::amd::att::{self, Address, Anchor, Gpu, Program, Stream};
use crate::gpu::in_kernel::{Decoder, InKernel, Names, Subject, request};
use crate::gpu::selection::Kernels;
use crate::gpu::{Vendor, explain, rocm};

/// A kernel that has its arguments preloaded is entered this far past its symbol.
const PRELOAD_BYTES: u64 = 256;
const NOTE: &str = "the traced kernels ran alone, which changed their timing";

pub(super) fn start(settings: &Settings, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
    ensure!(settings.unit < 16, "the unit is out of range; use 0 to 15");
    rocm::devices().map_err(explain)?.0.check_thread_trace().map_err(Error::msg)?;
    let folder =
        tempfile::Builder::new().prefix("tracebus-att-").tempdir().context("cannot make a folder; set TMPDIR")?;
    let is_detailed = settings.level == Level::Detailed;
    let is_whole_device = settings.kernels == Kernels::default() && settings.launches.are_all();
    let engines = settings.engines.map_or(if is_detailed { 1 } else { u32::MAX }, u32::from);
    let more = [
        ("folder", folder.path().into()),
        ("detailed", is_detailed.to_string().into()),
        ("whole_device", is_whole_device.to_string().into()),
        ("buffer", settings.buffer.as_u64().to_string().into()),
        ("engines", engines.to_string().into()),
        ("unit", settings.unit.to_string().into()),
    ];
    request(launch, (channel::THREAD_TRACE, Vendor::Rocm), (&settings.kernels, &settings.launches), more);
    // Waves belong to the window of their launch.
    [Wave::kind(), Instruction::kind(), Occupancy::kind()].into_iter().for_each(|it| _ = sink.kind_beyond_windows(it));
    let (files, launches, names) = Default::default();
    let traces = Traces { folder: Rc::new(folder), is_detailed, is_whole_device, files, launches, names };
    Ok(InKernel::boxed(traces, (!is_whole_device).then_some(NOTE)))
}

#[derive(Clone)]
struct Traces {
    folder: Rc<TempDir>,
    is_detailed: bool,
    is_whole_device: bool,
    /// By device and dispatch, each with a time. For the whole device that is the start of its window.
    files: IndexMap<(TrackId, u64), Vec<(TraceFile, i64)>>,
    /// By dispatch: its kernel and its start.
    launches: BTreeMap<u64, (NameId, i64)>,
    names: HashMap<Address, NameId>,
}

impl Decoder for Traces {
    fn decode(&mut self, record: Record, subject: Option<Subject>, _: &mut Names, _: &mut Sink) {
        let Some(Subject { device, time_ns, kernel }) = subject else { return };
        match (record.head.op, record.body, kernel) {
            (in_kernel::TRACE_FILE, &[pid, stamp, engine, dispatch], _) => {
                let file = TraceFile { pid, stamp, engine, dispatch };
                self.files.entry((device, dispatch)).or_default().push((file, time_ns));
            }
            (in_kernel::TRACED_KERNEL, &[dispatch, code_object, offset], Some(kernel)) => {
                self.launches.insert(dispatch, (kernel.name, time_ns));
                self.names.insert(Address { code_object, offset }, kernel.name);
                let preloaded = Address { code_object, offset: offset.wrapping_add(PRELOAD_BYTES) };
                self.names.entry(preloaded).or_insert(kernel.name);
            }
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> Option<(String, u64)> {
        let mut gpus = HashMap::default();
        for (&(device, dispatch), files) in &self.files {
            let (gpu, mut program) = (gpus.entry(device).or_insert_with(|| Gpu::new(device)), Program::default());
            let launch = self.launches.remove(&dispatch).filter(|_| !self.is_whole_device);
            match launch {
                Some((kernel, _)) => program.sole_kernel = Some(kernel),
                None => program.names.clone_from(&self.names),
            }
            let dispatch = (!self.is_whole_device).then_some(dispatch);
            for &(file, time_ns) in files {
                let of_dispatch = dispatch.map(|dispatch| format!(" in dispatch {dispatch}")).unwrap_or_default();
                let (path, label) =
                    (self.folder.path().join(file.name()), format!("engine {}{of_dispatch}", file.engine));
                let stream = Stream {
                    sink,
                    gpu,
                    program: &mut program,
                    label: &label,
                    engine: file.engine,
                    dispatch,
                    anchor: launch.map_or(Anchor::Start(time_ns), |(_, start_ns)| Anchor::FirstWave(start_ns)),
                    clock_mhz: None,
                    occupancy_only: !self.is_detailed,
                    counter_names: &[],
                };
                if let Err(error) = att::decode(|| Ok(Box::new(File::open(&path)?)), stream) {
                    sink.gap(format!("the trace of {label} is gone: {error}"), 0, None);
                }
                _ = std::fs::remove_file(path);
            }
            gpu.write_totals(program, dispatch, sink);
        }
        let is_lacking = !self.launches.is_empty() && (!self.is_whole_device || self.files.is_empty());
        is_lacking.then(|| ("it ended before rocprofiler-sdk handed over all of its thread trace".to_owned(), 0))
    }
}
