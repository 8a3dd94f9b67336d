//! What the collectors that look inside kernels share on ROCm: kernels by id, and contexts that follow the windows.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LazyLock, Mutex};

use foldhash::{HashMap, HashSet};

use super::sdk::{Gpu, Handle, Sdk, check};
use super::{Library, counters, pc_sampling, thread_trace, work};
use crate::clock::boottime_ns;
use crate::gpu::lock;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::protocol::gpu::Runtime;
use crate::protocol::{channel, in_kernel};
use crate::{config, window};

/// What a collector sets itself up with. Each makes its own contexts, since some services can share none.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub request: Request,
    pub library: &'static Library,
    pub gpus: &'a [Gpu],
}

impl Setup<'_> {
    /// For a service that asks about each launch.
    pub fn run_always(self, context: Handle) -> Result<(), String> {
        // SAFETY: the context is ours.
        check("start_context", unsafe { (self.library.api.rocprofiler_start_context)(context) })
    }

    pub fn run_in_windows(self, context: Handle) {
        lock(&WINDOWED).contexts.push((self.request, &self.library.api, context));
    }
}

pub struct Symbol {
    pub text: Box<[u8]>,
    pub code_object: u64,
    pub address: u64,
}

#[derive(Default)]
pub struct Loaded {
    /// By kernel id.
    pub symbols: HashMap<u64, Symbol>,
    /// By code object: what was added to its addresses.
    pub deltas: HashMap<u64, u64>,
}

#[derive(Default)]
pub struct Windowed {
    contexts: Vec<(Request, &'static Sdk, Handle)>,
    is_wanted: bool,
    is_draining: bool,
    pub is_running: bool,
}

static IS_ON: AtomicBool = AtomicBool::new(false);
/// These services cannot start before the runtime has, and it loads code before it launches any.
static RUNTIME_IS_UP: AtomicBool = AtomicBool::new(false);
pub static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(Mutex::default);
pub static WINDOWED: LazyLock<Mutex<Windowed>> = LazyLock::new(Mutex::default);
/// When those contexts were last started.
pub static STARTED_NS: AtomicU64 = AtomicU64::new(0);
/// Dispatches that the SDK runs alone, and whose records have not come yet.
static SERIALIZED: LazyLock<Mutex<HashSet<u64>>> = LazyLock::new(Mutex::default);

pub fn start(library: &'static Library, gpus: &[Gpu]) {
    type Start = fn(Setup) -> Result<(), String>;
    let collectors: [(u8, Start); 3] = [
        (channel::GPU_COUNTERS, counters::start),
        (channel::PC_SAMPLING, pc_sampling::start),
        (channel::THREAD_TRACE, thread_trace::start),
    ];
    for (channel, start) in collectors {
        let Some(request) = Request::of(channel, "rocm") else { continue };
        IS_ON.store(true, Relaxed);
        request.or_report(start(Setup { request, library, gpus }));
    }
}

pub fn load(change: impl FnOnce(&mut Loaded)) {
    if IS_ON.load(Relaxed) {
        change(&mut lock(&LOADED));
        if !RUNTIME_IS_UP.swap(true, Relaxed) {
            lock(&WINDOWED).follow();
        }
    }
}

pub fn switch(on: bool) {
    let mut windowed = lock(&WINDOWED);
    windowed.is_wanted = on;
    windowed.follow();
}

/// Only a stop makes the SDK hand over everything. If the process goes on after all, the next flush starts them again.
pub fn flush(forced: bool) {
    let mut windowed = lock(&WINDOWED);
    windowed.is_draining = forced;
    windowed.follow();
    drop(windowed);
    pc_sampling::flush();
}

impl Windowed {
    fn follow(&mut self) {
        let on = self.is_wanted && !self.is_draining && RUNTIME_IS_UP.load(Relaxed);
        if std::mem::replace(&mut self.is_running, on) == on {
            return;
        }
        if on {
            STARTED_NS.store(boottime_ns(), Relaxed);
        }
        for &(request, api, context) in &self.contexts {
            let (name, call) = if on {
                ("start_context", api.rocprofiler_start_context)
            } else {
                ("stop_context", api.rocprofiler_stop_context)
            };
            // SAFETY: the context is ours.
            request.or_report(check(name, unsafe { call(context) }));
        }
    }
}

/// Puts a question about a kernel's symbol to a selection. Outside a window the answer is no.
pub fn ask(selection: &Mutex<Selection>, kernel: u64, question: fn(&mut Selection, &[u8]) -> bool) -> bool {
    let symbols = &lock(&LOADED).symbols;
    let symbol = symbols.get(&kernel).map_or(&[][..], |symbol| &symbol.text);
    config::get().is_some_and(window::is_open) && question(&mut lock(selection), symbol)
}

pub fn serialize(dispatch: u64) {
    lock(&SERIALIZED).insert(dispatch);
}

/// Answers once for each dispatch.
pub fn was_serialized(dispatch: u64) -> bool {
    IS_ON.load(Relaxed) && lock(&SERIALIZED).remove(&dispatch)
}

/// Says which device the next records of this thread are about.
pub fn introduce_device(request: Request, agent: Handle, time_ns: u64) {
    let (index, name) = work::device(agent);
    request.write(in_kernel::DEVICE, 0, &[Runtime::Rocm as u64, index.into(), name.into(), time_ns], 0);
}
