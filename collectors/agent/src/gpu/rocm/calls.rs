//! Calls into HIP and ROCTx, as the SDK reports them on the calling thread.

use std::ffi::{c_char, c_void};
use std::sync::{LazyLock, Mutex, OnceLock};

use foldhash::HashMap;
use tracebus_abi::bytes;

use super::sdk::{self, CallbackRecord, MarkerArguments, PHASE_ENTER, Sdk};
use crate::config::{self, GpuCalls};
use crate::gpu::{enter_call, intern, lock, write};
use crate::markers::roctx;
use crate::protocol::gpu::{Call, Expect, Runtime};

/// Above the highest operation of HIP.
const OPERATIONS: i32 = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Submit,
    Wait,
    Other,
}

/// By operation: the dictionary entry of its name, and what it is for.
static FUNCTIONS: OnceLock<Vec<(u32, Purpose)>> = OnceLock::new();

/// Learns the calls of this version, and returns those to trace.
pub fn survey(api: &Sdk, calls: GpuCalls) -> Vec<i32> {
    let describe = |operation| {
        let (mut name, mut length) = (std::ptr::null(), 0);
        // SAFETY: the SDK stores a static C string, or fails and leaves null.
        let name = unsafe {
            (api.rocprofiler_query_buffer_tracing_kind_operation_name)(
                sdk::HIP_CALLS,
                operation,
                &mut name,
                &mut length,
            );
            String::from_utf8_lossy(bytes(name))
        };
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let purpose = match () {
            () if has(&["Launch", "hipMemcpy", "hipMemset", "hipDrvMemcpy"]) => Purpose::Submit,
            () if has(&["Synchronize", "hipStreamWait"]) => Purpose::Wait,
            () => Purpose::Other,
        };
        let wanted = !name.is_empty() && (purpose != Purpose::Other || calls == GpuCalls::All);
        (if wanted { intern(name.as_bytes()) } else { 0 }, purpose)
    };
    let functions = FUNCTIONS.get_or_init(|| (0..OPERATIONS).map(describe).collect());
    (0..OPERATIONS).filter(|&operation| functions[operation as usize].0 != 0).collect()
}

pub unsafe extern "C" fn on_hip_call(record: CallbackRecord, slot: *mut u64, _: *mut c_void) {
    let known = FUNCTIONS.get().and_then(|all| all.get(record.operation as usize)).filter(|it| it.0 != 0);
    // SAFETY: the slot lasts from enter to exit.
    let (Some(config), Some(&(function, purpose)), Some(slot)) = (config::get(), known, unsafe { slot.as_mut() })
    else {
        return;
    };
    if record.phase == PHASE_ENTER {
        *slot = enter_call(config, function, purpose == Purpose::Wait);
        return;
    }
    let expect = match (purpose, *slot) {
        (Purpose::Submit, 0) => Expect::Unwanted,
        (_, 0) => return,
        (Purpose::Submit, _) => Expect::Any,
        _ => Expect::Nothing,
    };
    let (correlation, start_ticks, end_ticks) = (record.correlation as u32, *slot, config.clock.ticks());
    write(Call { runtime: Runtime::Rocm, correlation, function, expect, result: 0, start_ticks, end_ticks }.encode());
}

pub unsafe extern "C" fn on_marker(record: CallbackRecord, _: *mut u64, _: *mut c_void) {
    /// Our id for each of the library's.
    static RANGES: LazyLock<Mutex<HashMap<u64, u64>>> = LazyLock::new(Mutex::default);
    // SAFETY: this is the payload of all three kinds. Where an operation takes a text, that comes first.
    unsafe {
        let Some(arguments) = record.payload.cast::<MarkerArguments>().as_ref() else { return };
        let text = arguments.first as *const c_char;
        match (record.kind, record.operation, record.phase == PHASE_ENTER) {
            (sdk::CALLBACK_MARKERS, 0, true) => roctx::mark(text),
            (sdk::CALLBACK_MARKERS, 1, false) => _ = roctx::push(text),
            (sdk::CALLBACK_MARKERS, 2, true) => _ = roctx::pop(),
            (sdk::CALLBACK_MARKERS, 3, false) => {
                let ours = roctx::start(text);
                lock(&RANGES).insert(arguments.result, ours);
            }
            (sdk::CALLBACK_MARKERS, 4, true) => roctx::stop(lock(&RANGES).remove(&arguments.first).unwrap_or(0)),
            (sdk::CALLBACK_MARKER_CONTROL, 0, true) => _ = roctx::pause(arguments.first),
            (sdk::CALLBACK_MARKER_CONTROL, 1, false) => _ = roctx::resume(arguments.first),
            (sdk::CALLBACK_MARKER_NAMES, 0, true) => _ = roctx::name_thread(text),
            _ => {}
        }
    }
}
