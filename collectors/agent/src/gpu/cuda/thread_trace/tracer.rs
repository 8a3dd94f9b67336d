//! Patches the chosen kernels, waits for each launch, and writes its kernels, waves and instructions.

use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use tracebus_abi::bytes;

use super::api::{DETAIL_PATCHES, LaunchData, Sanitizer, WAVE_PATCHES, checked};
use super::buffer::{Buffer, Table};
use super::tools::patch_file;
use crate::clock::boottime_ns;
use crate::gpu::cuda::parameters::Handle;
use crate::gpu::cuda::{activity, driver};
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::write;
use crate::protocol::gpu::{Kernel, Task, Timing, Work};
use crate::protocol::in_kernel::{self, Wave};

const LANES: u64 = 32;

pub struct Tracer {
    api: &'static Sanitizer,
    request: Request,
    selection: Selection,
    is_detailed: bool,
    buffer_bytes: u64,
    patches: PathBuf,
    /// By context.
    devices: HashMap<usize, u32>,
    buffers: HashMap<usize, Result<Buffer, String>>,
    patched_modules: HashSet<usize>,
    /// The Sanitizer API has no numbers for streams, so they are counted.
    streams: HashMap<usize, u32>,
    /// By device: trace time minus its time.
    offsets_ns: HashMap<u32, i64>,
    /// The kernels of the launch that is under way, and its context and stream.
    kernels: Vec<Launched>,
    place: (usize, usize),
}

struct Launched {
    /// Its start is when it was handed to the driver.
    work: Work,
    is_chosen: bool,
    in_graph: bool,
    waves: u64,
    table: Option<Table>,
}

impl Tracer {
    pub fn new(api: &'static Sanitizer, request: Request) -> Result<Self, String> {
        let (devices, buffers, patched_modules, streams, offsets_ns, kernels, place) = Default::default();
        Ok(Tracer {
            api,
            request,
            selection: request.selection()?,
            is_detailed: request.setting("detailed")?,
            buffer_bytes: request.setting("buffer")?,
            patches: request.setting("patches")?,
            devices,
            buffers,
            patched_modules,
            streams,
            offsets_ns,
            kernels,
            place,
        })
    }

    pub fn add_context(&mut self, context: Handle, device: u32) {
        self.devices.insert(context as usize, device);
    }

    pub fn forget_context(&mut self, context: Handle) {
        self.buffers.remove(&(context as usize));
    }

    /// Patches a module that has a kernel of a chosen name. Inside a launch, that would wait for the launch's lock.
    pub fn add_module(&mut self, context: Handle, module: Handle, cubin: &[u8]) {
        if kernel_names(cubin).any(|symbol| self.selection.matches(symbol)) {
            let patched = self.patch(context, module);
            self.request.or_report(patched);
        }
    }

    pub fn forget_module(&mut self, module: Handle) {
        self.patched_modules.remove(&(module as usize));
    }

    /// The first use of a context also loads the patch into it.
    fn buffer(&mut self, context: Handle) -> Result<&mut Buffer, String> {
        let prepare = || {
            let device = driver::device(self.devices.get(&(context as usize)).copied().unwrap_or(0));
            let path = self.patches.join(patch_file(device.architecture));
            let patch = std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            // SAFETY: the context is live, and the patch is a cubin.
            unsafe { checked!(self.api, sanitizerAddPatches(patch.leak().as_ptr(), context))? };
            Buffer::allocate(self.api, context, self.buffer_bytes)
        };
        self.buffers.entry(context as usize).or_insert_with(prepare).as_mut().map_err(|reason| reason.clone())
    }

    fn patch(&mut self, context: Handle, module: Handle) -> Result<(), String> {
        self.buffer(context)?;
        let details = DETAIL_PATCHES.into_iter().filter(|_| self.is_detailed);
        // SAFETY: the module is live, and the patch is loaded in its context.
        unsafe {
            for (id, function) in WAVE_PATCHES.into_iter().chain(details) {
                checked!(self.api, sanitizerPatchInstructions(id, module, function.as_ptr()))?;
            }
            checked!(self.api, sanitizerPatchModule(module))?;
        }
        self.patched_modules.insert(module as usize);
        Ok(())
    }

    fn instrument(&mut self, launch: &LaunchData, waves: u64, stream: Handle, in_graph: bool) -> Result<Table, String> {
        let (api, mut entry_pc, mut size) = (self.api, 0, 0);
        if self.is_detailed {
            // SAFETY: the handle and the name are those of a launch that is under way.
            unsafe {
                checked!(api, sanitizerGetFunctionPcAndSize(launch.module, launch.symbol, &mut entry_pc, &mut size))?
            };
        }
        let (table, memory) =
            self.buffer(launch.context)?.add_launch(waves, entry_pc, in_graph.then_some(launch.grid_id), stream)?;
        self.give(launch, memory, stream).map(|()| table)
    }

    fn give(&self, launch: &LaunchData, memory: u64, stream: Handle) -> Result<(), String> {
        // SAFETY: the handles are those of a launch that is under way.
        unsafe { checked!(self.api, sanitizerSetLaunchCallbackData(launch.launch, launch.function, stream, memory)) }
    }

    fn is_patched(&self, launch: &LaunchData) -> bool {
        self.patched_modules.contains(&(launch.module as usize))
    }

    /// A kernel that is not traced must not write to the memory of an earlier launch.
    pub fn pass_over(&self, launch: &LaunchData, stream: Handle) {
        if self.is_patched(launch) {
            self.request.or_report(self.give(launch, 0, stream));
        }
    }

    /// The host cannot time the kernels of a graph one by one, so all those that are patched are instrumented.
    pub fn begin(&mut self, launch: &LaunchData, stream: Handle, correlation: u32, in_graph: bool) {
        // SAFETY: the name is a C string.
        let symbol = unsafe { bytes(launch.symbol) };
        let product = |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let waves = product(launch.blocks).saturating_mul(product(launch.block).div_ceil(LANES));
        let (is_chosen, request) = (self.selection.chooses(symbol), self.request);
        // A graph may span devices, and only the buffer of the context that launched it is read.
        let context = if in_graph { launch.graph_context } else { launch.context };
        let is_traced = (is_chosen || in_graph) && self.is_patched(launch) && launch.context == context;
        let table = is_traced.then(|| request.or_report(self.instrument(launch, waves, stream, in_graph))).flatten();
        if table.is_none() {
            self.pass_over(launch, stream);
        }
        if !in_graph {
            // SAFETY: the stream is live.
            unsafe { (self.api.sanitizerStreamSynchronize)(stream) };
        }
        let kernel = Kernel {
            grid: [0, 1, 2].map(|axis| u64::from(launch.blocks[axis]) * u64::from(launch.block[axis])),
            workgroup: launch.block,
            ..Kernel::default()
        };
        let next = self.streams.len() as u32 + 1;
        let queue = *self.streams.entry(stream as usize).or_insert(next);
        let work =
            activity::work(symbol, [launch.device, queue], correlation, [boottime_ns(), 0], Task::Kernel(kernel));
        self.kernels.push(Launched { work, is_chosen, in_graph, waves, table });
        self.place = (context as usize, stream as usize);
    }

    pub fn end(&mut self) {
        let (context, stream, request) = (self.place.0, self.place.1 as Handle, self.request);
        // SAFETY: the stream is that of the launch which is ending.
        let waited = unsafe { checked!(self.api, sanitizerStreamSynchronize(stream)) };
        let (done_ns, kernels) = (boottime_ns(), std::mem::take(&mut self.kernels));
        request.or_report(waited);
        let mut buffer = self.buffers.get_mut(&context).and_then(|buffer| buffer.as_mut().ok());
        let read = |kernel: &Launched| request.or_report(buffer.as_ref()?.waves(kernel.table?, stream));
        let waves: Vec<_> = kernels.iter().map(|kernel| read(kernel).unwrap_or_default()).collect();
        let offset_ns = span(waves.iter().flatten()).zip(kernels.last()).map(|([first_ns, last_ns], kernel)| {
            // The host's times bound the device's from both sides; moving no more than they demand follows drift.
            let [least, most] =
                [kernel.work.start_ns.wrapping_sub(first_ns), done_ns.wrapping_sub(last_ns)].map(|it| it as i64);
            let offset_ns = self.offsets_ns.entry(kernel.work.device).or_insert(most);
            *offset_ns = (*offset_ns).min(most).max(least);
            *offset_ns
        });
        let has_chosen = kernels.iter().any(|kernel| kernel.is_chosen);
        for (kernel, mut waves) in kernels.into_iter().zip(waves) {
            let moved =
                |time_ns: u64| if time_ns == 0 { 0 } else { time_ns.wrapping_add_signed(offset_ns.unwrap_or(0)) };
            waves.iter_mut().for_each(|wave| (wave.start_ns, wave.end_ns) = (moved(wave.start_ns), moved(wave.end_ns)));
            kernel.write(&waves, done_ns, request);
        }
        if let (Some(buffer), Some(offset_ns), true) = (&buffer, offset_ns, has_chosen) {
            if self.is_detailed {
                write_instructions(buffer, stream, offset_ns, request);
            }
            request.write(in_kernel::WAVES_END, 0, &[], 0);
        }
        buffer.iter_mut().for_each(|buffer| buffer.clear());
    }
}

/// From the first start to the last end.
fn span<'a>(waves: impl Iterator<Item = &'a Wave>) -> Option<[u64; 2]> {
    let spans = waves.map(|wave| [wave.start_ns, wave.end_ns.max(wave.start_ns)]);
    spans.reduce(|one, other| [one[0].min(other[0]), one[1].max(other[1])])
}

impl Launched {
    fn write(mut self, waves: &[Wave], done_ns: u64, request: Request) {
        let (timing, times_ns) = match span(waves.iter()) {
            Some(times_ns) => (Timing::Instrumented, times_ns),
            None if self.in_graph => (Timing::Unknown, [self.work.start_ns; 2]),
            None => (Timing::Host, [self.work.start_ns, done_ns]),
        };
        [self.work.start_ns, self.work.end_ns] = times_ns;
        if let Task::Kernel(kernel) = &mut self.work.task {
            kernel.timing = timing;
        }
        write(self.work.encode());
        if !self.is_chosen {
            return;
        }
        request.introduce(&self.work);
        request.write_all(in_kernel::WAVES, self.work.correlation, &waves.iter().map(Wave::encode).collect::<Vec<_>>());
        match self.waves - waves.len() as u64 {
            0 => {}
            missing if self.table.is_some_and(|table| table.waves < self.waves) => {
                request.problem(&overflow("waves"), missing)
            }
            missing => request.problem("a chosen kernel ran without the patch, or did not run to its end", missing),
        }
    }
}

fn write_instructions(buffer: &Buffer, stream: Handle, offset_ns: i64, request: Request) {
    let lost = buffer.instructions(stream, |instructions| {
        instructions.iter_mut().for_each(|[start_ns, ..]| *start_ns = start_ns.wrapping_add_signed(offset_ns));
        request.write_all(in_kernel::INSTRUCTIONS, 0, instructions);
    });
    if let Some(lost @ 1..) = request.or_report(lost) {
        request.problem(&overflow("instructions"), lost);
    }
}

fn overflow(what: &str) -> String {
    format!("{what} overflowed the buffer on the device; set a larger collectors.thread-trace.buffer")
}

/// Each function has a section of its own, named after it.
fn kernel_names(cubin: &[u8]) -> impl Iterator<Item = &[u8]> {
    cubin.split(|&byte| byte == 0).filter_map(|text| text.strip_prefix(b".text."))
}
