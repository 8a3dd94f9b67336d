//! The `amd-thread-trace` source.

mod code_json;
mod ui_output;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use tracebus_plugin_api::anyhow::Context;
use tracebus_plugin_api::kinds::PcSample;
use tracebus_plugin_api::{Event, Input, Plugin, Result, Sink, Source, TrackId, register, settings};

use crate::amd::att::{self, Anchor, Format, Gpu, Listing, Program, Stream, Timeline};
use crate::amd::pc_samples::{self, UNKNOWN_KERNEL};
use crate::sources::import::Import;
use ui_output::Decoded;

settings! {
    /// AMD's thread trace: raw .att files, the ui_output folders that rocprofv3 decodes them into, or a folder of both.
    struct Settings {
        /// The code.json that gives instructions their text. By default it is looked for beside each .att file and above.
        listing: Option<PathBuf> = None,
        /// Reads only waves and occupancy.
        occupancy_only: bool = false,
        /// Turns cycles into time at this rate, in place of the realtime records. With neither, 2000 is assumed.
        clock_mhz: Option<NonZeroU32> = None,
    }
}

register!(Plugin::source::<Settings>("amd-thread-trace"));

/// What rocprofv3's file names say.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct RunId {
    dispatch: Option<u64>,
    agent: Option<u64>,
    pid: Option<i64>,
    /// Of a file or folder that was renamed.
    name: Option<PathBuf>,
}

/// The trace of one dispatch on one device.
#[derive(Default)]
struct Run {
    /// Each with its engine, if its name gives that.
    traces: Vec<(Option<u64>, PathBuf)>,
    decoded: Option<PathBuf>,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl RunId {
    /// From `<pid>_<agent>_shader_engine_<engine>_<dispatch>.att`, where the user may choose what stands for the pid.
    fn of_trace(path: &Path) -> (RunId, Option<u64>) {
        let name = name_of(path);
        let parsed = name.rsplit_once("_shader_engine_").and_then(|(before, after)| {
            let ((engine, dispatch), mut before) = (after.split('.').next()?.split_once('_')?, before.rsplit('_'));
            let (agent, pid) = (before.next()?.parse().ok()?, before.next().and_then(|pid| pid.parse().ok()));
            Some((
                RunId { dispatch: Some(dispatch.parse().ok()?), agent: Some(agent), pid, name: None },
                engine.parse().ok(),
            ))
        });
        parsed.unwrap_or_else(|| (RunId { name: Some(path.into()), ..RunId::default() }, None))
    }

    fn of_decoded(path: &Path) -> RunId {
        let name = name_of(&path.canonicalize().unwrap_or(path.into()));
        let numbers = name.strip_prefix("ui_output_agent_").and_then(|rest| rest.split_once("_dispatch_"));
        match numbers.and_then(|(agent, dispatch)| agent.parse().ok().zip(dispatch.parse().ok())) {
            Some((agent, dispatch)) => RunId { dispatch: Some(dispatch), agent: Some(agent), ..RunId::default() },
            None => RunId { name: Some(path.into()), ..RunId::default() },
        }
    }

    fn decoded_folder(&self) -> Option<String> {
        Some(format!("ui_output_agent_{}_dispatch_{}", self.agent?, self.dispatch?))
    }
}

/// A damaged file still counts if it is named as a trace, so that its loss is reported.
fn is_trace(file: &dyn Input) -> bool {
    file.path().extension().is_some_and(|ending| ending == "att") || Format::of(file.head()).is_some()
}

fn runs(input: &dyn Input) -> Result<BTreeMap<RunId, Run>> {
    let mut paths = vec![input.path().to_owned()];
    if input.path().is_dir() && !ui_output::is_one(input.path()) {
        paths = std::fs::read_dir(input.path())?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        paths.retain(|path| !name_of(path).starts_with('.'));
        paths.sort();
    }
    let mut runs = BTreeMap::<RunId, Run>::new();
    for path in paths.iter().filter(|path| path.is_file() && input.sibling(path).is_ok_and(|file| is_trace(&*file))) {
        let (id, engine) = RunId::of_trace(path);
        runs.entry(id).or_default().traces.push((engine, path.clone()));
    }
    for folder in paths.into_iter().filter(|path| ui_output::is_one(path)) {
        let id = RunId::of_decoded(&folder);
        let raw = runs.range(&id..).next().map(|it| it.0).filter(|raw| RunId { pid: None, ..(*raw).clone() } == id);
        runs.entry(raw.cloned().unwrap_or(id)).or_default().decoded = Some(folder);
    }
    Ok(runs)
}

/// The runs whose raw traces lie in folders below. Those are inputs of their own, and find their listings up here.
fn find_deeper(folder: &Path, depth: usize, found: &mut BTreeSet<RunId>) {
    const MAX_DEPTH: usize = 3;
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if !path.is_dir() {
            found.extend((depth > 0).then(|| RunId { pid: None, ..RunId::of_trace(&path).0 }));
        } else if depth < MAX_DEPTH && !ui_output::is_one(&path) && !name_of(&path).starts_with('.') {
            find_deeper(&path, depth + 1, found);
        }
    }
}

impl Source for Settings {
    fn recognizes(&self, input: &dyn Input) -> bool {
        if input.path().is_dir() { runs(input).is_ok_and(|runs| !runs.is_empty()) } else { is_trace(input) }
    }

    fn includes(&self, entry: &Path) -> bool {
        let is_decoded_file = name_of(entry).ends_with(".json") && entry.parent().is_some_and(ui_output::is_one);
        is_decoded_file || ui_output::is_one(entry) || name_of(entry).starts_with("stats_ui_output_")
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (mut import, runs) = (Import::new(input, sink), runs(input)?);
        let (mut gpus, mut agents) = (BTreeMap::new(), indexmap::IndexSet::new());
        let usual_pid = runs.keys().find_map(|id| id.pid);
        let mut elsewhere = BTreeSet::new();
        find_deeper(input.path(), 0, &mut elsewhere);
        for (id, run) in runs.into_iter().filter(|(id, run)| !run.traces.is_empty() || !elsewhere.contains(id)) {
            let process = import.process(id.pid.or(usual_pid).unwrap_or(0));
            import.rename(process, "thread trace");
            let index = agents.insert_full(id.agent).0 as i64;
            let device = import.device(process, index);
            id.agent.into_iter().for_each(|agent| import.rename(device, &format!("GPU {index} (agent {agent})")));
            let gpu = gpus.entry(device).or_insert_with(|| Gpu::new(device));
            self.read_run(input, &id, &run, (device, gpu), import.sink)?;
        }
        Ok(())
    }
}

impl Settings {
    fn listing_path(&self, input: &dyn Input, id: &RunId, run: &Run) -> Option<PathBuf> {
        let decoded = run.decoded.as_ref().map(|folder| folder.join(code_json::FILE_NAME)).filter(|it| it.is_file());
        let searched =
            || code_json::find(&*input.sibling(&run.traces.first()?.1).ok()?, id.decoded_folder().as_deref());
        let named =
            self.listing.as_ref().map(|it| if it.is_dir() { it.join(code_json::FILE_NAME) } else { it.clone() });
        named.or(decoded).or_else(searched)
    }

    fn read_run(
        &self,
        input: &dyn Input,
        id: &RunId,
        run: &Run,
        place: (TrackId, &mut Gpu),
        sink: &mut Sink,
    ) -> Result<()> {
        let ((device, gpu), listing_path) = (place, self.listing_path(input, id, run));
        let (listing, sampled) = match &listing_path {
            Some(path) => code_json::read(input, path, sink)?,
            None => Default::default(),
        };
        let has_samples = sampled.iter().any(|columns| !columns.is_empty());
        if has_samples && run.traces.is_empty() {
            write_samples(&listing, &sampled, device, sink);
            return Ok(());
        }
        let traces = run.traces.iter().map(|(engine, path)| Ok((*engine, input.sibling(path)?)));
        let traces = traces.collect::<Result<Vec<_>>>()?;
        let is_gfx9 = traces.iter().any(|(_, file)| Format::engine(file.head()).is_some());
        let folder = listing_path.as_deref().and_then(Path::parent);
        let counter_names = folder.map(|folder| ui_output::counter_names(input, folder)).unwrap_or_default();
        let mut program = Program::new(listing);
        let mut stream = Stream {
            sink,
            anchor: Anchor::Realtime(gpu.end_ns),
            gpu,
            program: &mut program,
            label: "",
            engine: 0,
            dispatch: id.dispatch,
            clock_mhz: self.clock_mhz.map(NonZeroU32::get),
            occupancy_only: self.occupancy_only,
            counter_names: &counter_names,
        };
        // AMD's decoder finds more in RDNA's traces than ours.
        if let Some(folder) = run.decoded.as_ref().filter(|_| !is_gfx9) {
            let (decoded, label) = (Decoded::open(input, folder, stream.sink), folder.display().to_string());
            for engine in decoded.engines() {
                decoded.write(Timeline::new(stream.of_engine(engine, &label), decoded.realtime(engine)));
            }
        } else {
            for (engine, file) in traces {
                let (engine, label) = (engine.or(Format::engine(file.head())), file.path().display().to_string());
                att::decode(|| file.open(), stream.of_engine(engine.unwrap_or(0), &label)).context(label.clone())?;
            }
        }
        if !is_gfx9 && !self.occupancy_only {
            program.trust_listing();
        }
        gpu.write_totals(program, id.dispatch, sink);
        Ok(())
    }
}

/// The listing of a PC-sampling run has, for each line, the samples that issued, those that stalled, and those for
/// each reason.
fn write_samples(listing: &Listing, columns: &[Vec<Json>], device: TrackId, sink: &mut Sink) {
    let kind = sink.kind(PcSample::kind());
    for (line, columns) in listing.lines.iter().zip(columns) {
        let issued = (PcSample::ISSUED, columns.first().and_then(Json::as_u64));
        let stalled = columns.get(2).and_then(Json::as_array).into_iter().flatten().map(Json::as_u64);
        for (reason, count) in pc_samples::REASONS.into_iter().zip(stalled).chain([issued]) {
            let Some(count @ 1..) = count else { continue };
            let kernel = sink.name(line.kernel.map_or(UNKNOWN_KERNEL, |kernel| &listing.kernels[kernel]));
            let sample =
                PcSample { code: line.code(sink), reason: Some(sink.name(reason)), count, ..PcSample::default() };
            sink.emit(kind, Event::at(device, kernel, 0), &sample.values());
        }
    }
}
