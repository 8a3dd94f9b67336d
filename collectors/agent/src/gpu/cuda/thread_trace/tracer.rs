//! Patches the chosen kernels, waits for each launch, and writes its kernels, waves and instructions.

use std::collections::hash_map::Entry;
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
    waves: u64,
    table: Option<Table>,
}

impl Tracer {
    pub fn new(api: &'static Sanitizer, request: Request) -> Result<Self, String> {
        let (buffers, patched_modules, streams, offsets_ns, kernels, place) = Default::default();
        Ok(Tracer {
            api,
            request,
            selection: request.selection()?,
            is_detailed: request.setting("detailed")?,
            buffer_bytes: request.setting("buffer")?,
            patches: request.setting("patches")?,
            buffers,
            patched_modules,
            streams,
            offsets_ns,
            kernels,
            place,
        })
    }

    pub fn forget_context(&mut self, context: Handle) {
        self.buffers.remove(&(context as usize));
    }

    pub fn forget_module(&mut self, module: Handle) {
        self.patched_modules.remove(&(module as usize));
    }

    /// The first use of a context also loads the patch into it.
    fn buffer(&mut self, context: Handle, device: u32) -> Result<&mut Buffer, String> {
        let known = match self.buffers.entry(context as usize) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert((|| {
                let path = self.patches.join(patch_file(driver::device(device).architecture));
                let patch = std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                // SAFETY: the context is live, and the patch is a cubin.
                unsafe { checked!(self.api, sanitizerAddPatches(patch.leak().as_ptr(), context))? };
                Buffer::allocate(self.api, context, self.buffer_bytes)
            })()),
        };
        known.as_mut().map_err(|reason| reason.clone())
    }

    pub fn patch(&mut self, context: Handle, device: u32, module: Handle) -> Result<(), String> {
        self.buffer(context, device)?;
        if !self.patched_modules.insert(module as usize) {
            return Ok(());
        }
        // SAFETY: the module is live, and the patch is loaded in its context.
        unsafe {
            for (id, function) in
                WAVE_PATCHES.into_iter().chain(DETAIL_PATCHES.into_iter().filter(|_| self.is_detailed))
            {
                checked!(self.api, sanitizerPatchInstructions(id, module, function.as_ptr()))?;
            }
            checked!(self.api, sanitizerPatchModule(module))
        }
    }

    fn instrument(&mut self, launch: &LaunchData, waves: u64, stream: Handle) -> Result<Table, String> {
        self.patch(launch.context, launch.device, launch.module)?;
        let (api, mut entry_pc, mut size) = (self.api, 0, 0);
        // SAFETY: the handles and the name are those of a launch that is under way.
        unsafe {
            if self.is_detailed {
                checked!(api, sanitizerGetFunctionPcAndSize(launch.module, launch.symbol, &mut entry_pc, &mut size))?;
            }
            let (table, memory) = self.buffer(launch.context, launch.device)?.add_launch(waves, entry_pc, stream)?;
            checked!(api, sanitizerSetLaunchCallbackData(launch.launch, launch.function, stream, memory))?;
            Ok(table)
        }
    }

    /// A kernel that is launched outside a window must not write to the memory of an earlier launch.
    pub fn pass_over(&self, launch: &LaunchData, stream: Handle) {
        if self.patched_modules.contains(&(launch.module as usize)) {
            // SAFETY: the handles are those of a launch that is under way.
            unsafe { (self.api.sanitizerSetLaunchCallbackData)(launch.launch, launch.function, stream, 0) };
        }
    }

    /// The host cannot time the kernels of a graph one by one, so they are all instrumented.
    pub fn begin(&mut self, launch: &LaunchData, stream: Handle, correlation: u32, in_graph: bool) {
        // SAFETY: the name is a C string.
        let symbol = unsafe { bytes(launch.symbol) };
        let product = |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let waves = product(launch.blocks).saturating_mul(product(launch.block).div_ceil(LANES));
        let (is_chosen, request) = (self.selection.chooses(symbol), self.request);
        let table =
            (is_chosen || in_graph).then(|| request.or_report(self.instrument(launch, waves, stream))).flatten();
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
            timing: Timing::Host,
            ..Kernel::default()
        };
        let next = self.streams.len() as u32 + 1;
        let queue = *self.streams.entry(stream as usize).or_insert(next);
        let work =
            activity::work(symbol, [launch.device, queue], correlation, [boottime_ns(), 0], Task::Kernel(kernel));
        self.kernels.push(Launched { work, is_chosen, waves, table });
        self.place = (launch.context as usize, stream as usize);
    }

    pub fn end(&mut self) {
        let (context, stream) = (self.place.0, self.place.1 as Handle);
        // SAFETY: the stream is that of the launch which is ending.
        let waited = unsafe { checked!(self.api, sanitizerStreamSynchronize(stream)) };
        let (done_ns, mut instructions_offset_ns) = (boottime_ns(), None);
        self.request.or_report(waited);
        for Launched { mut work, is_chosen, waves: expected, table } in std::mem::take(&mut self.kernels) {
            work.end_ns = done_ns;
            let buffer = self.buffers.get(&context).and_then(|buffer| buffer.as_ref().ok());
            let waves =
                table.zip(buffer).and_then(|(table, buffer)| self.request.or_report(buffer.waves(table, stream)));
            let mut waves = waves.unwrap_or_default();
            let offset_ns = self.time_by_waves(&mut work, &mut waves);
            write(work.encode());
            if is_chosen {
                self.write_waves(&work, &waves, expected);
                instructions_offset_ns = offset_ns.or(instructions_offset_ns);
            }
        }
        let Some(Ok(buffer)) = self.buffers.get_mut(&context) else { return };
        if let Some(offset_ns) = instructions_offset_ns {
            if self.is_detailed {
                write_instructions(buffer, stream, offset_ns, self.request);
            }
            self.request.write(in_kernel::WAVES_END, 0, &[], 0);
        }
        buffer.clear();
    }

    /// Moves the waves to trace time, and fits the kernel to them. The host's times bound the device's from both
    /// sides; moving the offset no more than they demand follows drift.
    fn time_by_waves(&mut self, work: &mut Work, waves: &mut [Wave]) -> Option<i64> {
        let first_ns = waves.iter().map(|wave| wave.start_ns).min()?;
        let last_ns = waves.iter().map(|wave| wave.end_ns.max(wave.start_ns)).max()?;
        let [least, most] =
            [work.start_ns.wrapping_sub(first_ns), work.end_ns.wrapping_sub(last_ns)].map(|it| it as i64);
        let offset_ns = self.offsets_ns.entry(work.device).or_insert(most);
        *offset_ns = (*offset_ns).min(most).max(least);
        let moved = |time_ns: u64| if time_ns == 0 { 0 } else { time_ns.wrapping_add_signed(*offset_ns) };
        waves.iter_mut().for_each(|wave| (wave.start_ns, wave.end_ns) = (moved(wave.start_ns), moved(wave.end_ns)));
        (work.start_ns, work.end_ns) = (moved(first_ns), moved(last_ns));
        if let Task::Kernel(kernel) = &mut work.task {
            kernel.timing = Timing::Instrumented;
        }
        Some(*offset_ns)
    }

    fn write_waves(&self, kernel: &Work, waves: &[Wave], expected: u64) {
        self.request.introduce(kernel);
        self.request.write_all(
            in_kernel::WAVES,
            kernel.correlation,
            &waves.iter().map(Wave::encode).collect::<Vec<_>>(),
        );
        match expected - waves.len() as u64 {
            0 => {}
            missing if waves.is_empty() => self.request.problem("a chosen kernel ran without the patch", missing),
            missing => self.request.problem(&overflow("waves"), missing),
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
