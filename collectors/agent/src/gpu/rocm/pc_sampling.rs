//! `pc-sampling` on ROCm. The SDK samples whole devices, so samples of launches that are not chosen are left out here.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use tracebus_abi::array;

use super::inspection::{self, Setup};
use super::sdk::{self, CallbackRecord, DispatchInfo, Handle, RecordHeader, Sdk, check};
use super::work;
use crate::clock::boottime_ns;
use crate::gpu::library::function_table;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::{guarded, lock};
use crate::protocol::in_kernel::{self, SdkSample};
use crate::transport::Thread;

const CATEGORY: u32 = 2;
const INVALID_SAMPLE: u32 = 1;
const CALLBACK_DISPATCHES: u32 = 12;
const OPERATION_ENQUEUE: i32 = 1;
const METHOD_STOCHASTIC: u32 = 1;
const UNIT_CYCLES: u32 = 2;
const UNIT_TIME: u32 = 3;
/// Host traps are timed in microseconds.
const CYCLES_PER_US: u64 = 2048;
/// Far more launches than can be waiting in queues or for their samples.
const LAUNCHES_KEPT: usize = 1 << 16;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Configuration {
    size: u64,
    method: u32,
    unit: u32,
    least: u64,
    most: u64,
    flags: u64,
}

#[repr(C)]
struct Enqueued {
    size_and_times: [u64; 3],
    info: DispatchInfo,
}

const _: () = assert!(size_of::<Configuration>() == 40 && size_of::<Enqueued>() == 152);

type OnConfigurations = unsafe extern "C" fn(*const Configuration, usize, *mut c_void) -> c_int;

function_table!(Api {
    rocprofiler_query_pc_sampling_agent_configurations(Handle, OnConfigurations, *mut c_void);
    rocprofiler_configure_pc_sampling_service(Handle, Handle, u32, u32, u64, Handle, c_int);
});

struct Sampling {
    request: Request,
    sdk: &'static Sdk,
    is_continuous: bool,
    selection: Mutex<Selection>,
    buffers: Vec<Handle>,
    /// By dispatch: the dictionary entry of its kernel's name, if it is chosen.
    launches: Mutex<BTreeMap<u64, Option<u32>>>,
}

static SAMPLING: OnceLock<Sampling> = OnceLock::new();

pub(super) fn start(setup @ Setup { request, library, gpus }: Setup) -> Result<(), String> {
    unsafe extern "C" fn collect(found: *const Configuration, count: usize, all: *mut c_void) -> c_int {
        // SAFETY: the SDK passes that many, and the vector below.
        unsafe { (*all.cast::<Vec<Configuration>>()).extend(array(found, count)) };
        sdk::SUCCESS
    }
    let (api, sdk, period) = (Api::from_library(library.handle())?, &library.api, request.setting::<u64>("period")?);
    let (context, mut buffers) = (sdk.new_context()?, Vec::new());
    for gpu in gpus {
        let mut offered = Vec::<Configuration>::new();
        let query = api.rocprofiler_query_pc_sampling_agent_configurations;
        // SAFETY: the callback runs during the call. A failure leaves the list empty.
        unsafe { query(gpu.agent, collect, (&raw mut offered).cast()) };
        // Only stochastic samples say why a wave waits.
        let usable = offered.into_iter().filter(|it| matches!(it.unit, UNIT_CYCLES | UNIT_TIME));
        let Some(Configuration { method, unit, least, most, .. }) =
            usable.max_by_key(|it| it.method == METHOD_STOCHASTIC)
        else {
            let remedy = "it takes an MI200 or later, a recent amdgpu driver, and no other sampler";
            request.problem(&format!("GPU {} offers no PC sampling; {remedy}", gpu.index), 0);
            continue;
        };
        let (interval, word) = if unit == UNIT_TIME { (period / CYCLES_PER_US, "us") } else { (period, "cycles") };
        let (interval, buffer) = (interval.min(most).max(least), sdk.new_buffer(context, on_buffer, gpu.agent)?);
        // SAFETY: the handles are the SDK's.
        let status = unsafe {
            (api.rocprofiler_configure_pc_sampling_service)(context, gpu.agent, method, unit, interval, buffer, 0)
        };
        check("configure_pc_sampling_service", status)?;
        let how =
            if method == METHOD_STOCHASTIC { "stochastically" } else { "by host traps, which give no stall reasons," };
        request.note(&format!("GPU {} was sampled {how} every {interval} {word}", gpu.index));
        buffers.push(buffer);
    }
    let (is_continuous, selection) = (request.setting("continuous")?, Mutex::new(request.selection()?));
    SAMPLING.get_or_init(|| Sampling { request, sdk, is_continuous, selection, buffers, launches: Mutex::default() });
    let listen = sdk.rocprofiler_configure_callback_tracing_service;
    // SAFETY: a list of one, and a callback that lives as long as the process.
    let status = unsafe { listen(context, CALLBACK_DISPATCHES, &OPERATION_ENQUEUE, 1, on_enqueue, null_mut()) };
    check("configure_callback_tracing_service", status).map(|()| setup.run_in_windows(context))
}

pub fn flush() {
    let Some(sampling) = SAMPLING.get() else { return };
    // SAFETY: the buffers are ours.
    sampling.buffers.iter().for_each(|&buffer| _ = unsafe { (sampling.sdk.rocprofiler_flush_buffer)(buffer) });
}

unsafe extern "C" fn on_enqueue(record: CallbackRecord, _: *mut u64, _: *mut c_void) {
    // SAFETY: this is the payload of that kind.
    let enqueued = unsafe { record.payload.cast::<Enqueued>().as_ref() }.filter(|_| record.phase == sdk::PHASE_ENTER);
    let (Some(sampling), Some(Enqueued { info, .. })) = (SAMPLING.get(), enqueued) else { return };
    guarded(|| {
        let question = if sampling.is_continuous { Selection::matches } else { Selection::chooses };
        let name = inspection::ask(&sampling.selection, info.kernel, question).then(|| work::kernel_name(info.kernel));
        let mut launches = lock(&sampling.launches);
        launches.insert(info.id, name);
        if launches.len() > LAUNCHES_KEPT {
            launches.pop_first();
        }
    });
}

unsafe extern "C" fn on_buffer(
    _: Handle,
    _: Handle,
    headers: *const *const RecordHeader,
    count: usize,
    agent: *mut c_void,
    dropped: u64,
) {
    let Some(sampling @ Sampling { request, .. }) = SAMPLING.get() else { return };
    Thread::current().hide_if_unknown();
    guarded(|| {
        let (mut samples, mut invalid, mut unreadable) = (Vec::new(), 0, dropped);
        let launches = lock(&sampling.launches);
        // SAFETY: the SDK passes that many headers.
        for header in unsafe { array(headers, count).iter().filter_map(|header| header.as_ref()) } {
            // SAFETY: each payload starts with its size in bytes.
            let words = unsafe { header.payload.cast::<u64>().as_ref().map(|size| array(size, *size as usize / 8)) };
            match SdkSample::new(header.kind, words.unwrap_or_default()).filter(|_| header.category == CATEGORY) {
                // A launch from before the window has no name.
                Some(sample) => {
                    let name = launches.get(&sample.dispatch()).copied().unwrap_or(sampling.is_continuous.then_some(0));
                    samples.extend(name.map(|name| sample.of_kernel(name).0));
                }
                None if header.kind == INVALID_SAMPLE => invalid += 1,
                None => unreadable += 1,
            }
        }
        drop(launches);
        if !samples.is_empty() {
            inspection::introduce_device(*request, agent as Handle, boottime_ns());
            request.write_all(in_kernel::SDK_SAMPLES, 0, &samples);
        }
        let losses = [
            ("the hardware marked PC samples as invalid", invalid),
            ("rocprofiler-sdk dropped PC samples, or wrote ones of an unknown layout", unreadable),
        ];
        losses.into_iter().filter(|loss| loss.1 > 0).for_each(|(reason, count)| request.problem(reason, count));
    });
}
