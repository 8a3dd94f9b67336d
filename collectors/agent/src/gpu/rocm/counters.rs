//! `gpu-counters` on ROCm: the SDK's dispatch counting for chosen launches, or its device counting over time.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use tracebus_abi::{array, bytes};

use super::inspection::{self, STARTED_NS, Setup, WINDOWED};
use super::sdk::{self, DispatchInfo, Handle, check};
use super::{Library, work};
use crate::clock::boottime_ns;
use crate::gpu::library::function_table;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::{guarded, intern, lock};
use crate::protocol::gpu::Timing;
use crate::protocol::in_kernel;
use crate::sys;
use crate::transport::Thread;

/// A counter has a value for each instance of its block.
const MAX_VALUES: usize = 1 << 16;

#[repr(C)]
struct Info {
    id: Handle,
    name: *const c_char,
    description: *const c_char,
    more: [usize; 2],
    flags: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Value {
    instance: u64,
    value: f64,
    more: [u64; 3],
}

#[repr(C)]
pub struct Counted {
    size: u64,
    correlation: [u64; 2],
    times_ns: [u64; 2],
    info: DispatchInfo,
}

const _: () = assert!(size_of::<Info>() == 48 && size_of::<Value>() == 40);
const _: () = assert!(size_of::<Counted>() == 168 && offset_of!(Counted, info) == 40);

type OnCounters = unsafe extern "C" fn(Handle, *const Handle, usize, *mut c_void) -> c_int;
type OnLaunch = unsafe extern "C" fn(Counted, *mut Handle, *mut u64, *mut c_void);
type OnValues = unsafe extern "C" fn(Counted, *const Value, usize, u64, *mut c_void);
type OnStart = unsafe extern "C" fn(Handle, Handle, unsafe extern "C" fn(Handle, Handle) -> c_int, *mut c_void);

function_table!(Api {
    rocprofiler_iterate_agent_supported_counters(Handle, OnCounters, *mut c_void);
    rocprofiler_query_counter_info(Handle, u32, *mut c_void);
    rocprofiler_query_record_counter_id(u64, *mut Handle);
    rocprofiler_create_counter_config(Handle, *const Handle, usize, *mut Handle);
    rocprofiler_configure_callback_dispatch_counting_service(Handle, OnLaunch, *mut c_void, OnValues, *mut c_void);
    rocprofiler_configure_device_counting_service(Handle, Handle, Handle, OnStart, *mut c_void);
    rocprofiler_sample_device_counting_service(Handle, u64, u32, *mut Value, *mut usize);
});

pub struct Counter {
    id: Handle,
    pub name: String,
    pub description: String,
    /// It is computed from others, and may be a ratio.
    is_derived: bool,
}

/// The counters of one GPU.
pub fn supported(library: &Library, agent: Handle) -> Result<Vec<Counter>, String> {
    unsafe extern "C" fn collect(_: Handle, ids: *const Handle, count: usize, all: *mut c_void) -> c_int {
        // SAFETY: the SDK passes that many ids, and the vector below.
        unsafe { (*all.cast::<Vec<Handle>>()).extend(array(ids, count)) };
        sdk::SUCCESS
    }
    let (api, mut ids) = (Api::from_library(library.handle())?, Vec::<Handle>::new());
    // SAFETY: the callback runs during the call. The SDK fills in version 0 of the info, with static C strings.
    unsafe {
        let status = (api.rocprofiler_iterate_agent_supported_counters)(agent, collect, (&raw mut ids).cast());
        check("iterate_agent_supported_counters", status)?;
        let describe = |id| {
            let mut info: Info = std::mem::zeroed();
            check("query_counter_info", (api.rocprofiler_query_counter_info)(id, 1, (&raw mut info).cast()))?;
            let [name, description] = [info.name, info.description].map(|it| String::from_utf8_lossy(bytes(it)).into());
            Ok(Counter { id, name, description, is_derived: info.flags & 2 != 0 })
        };
        ids.into_iter().map(describe).collect()
    }
}

struct Counting {
    request: Request,
    api: Api,
    selection: Mutex<Selection>,
    /// By agent.
    configs: HashMap<Handle, Handle>,
    /// By id: the dictionary entry of the name, and whether it is derived.
    counters: HashMap<Handle, (u32, bool)>,
}

static COUNTING: OnceLock<Counting> = OnceLock::new();

pub(super) fn start(setup @ Setup { request, library, gpus }: Setup) -> Result<(), String> {
    let (api, names) = (Api::from_library(library.handle())?, request.setting::<String>("counters")?);
    let (mut configs, mut counters) = (HashMap::default(), HashMap::default());
    for gpu in gpus {
        let (supported, mut ids, mut config) = (supported(library, gpu.agent)?, Vec::new(), 0);
        for name in names.split(' ') {
            let counter = supported.iter().find(|it| it.name == name).ok_or(format!("a GPU has no counter {name}"))?;
            counters.insert(counter.id, (intern(name.as_bytes()), counter.is_derived));
            ids.push(counter.id);
        }
        // SAFETY: valid pointers, with the list's length.
        let status =
            unsafe { (api.rocprofiler_create_counter_config)(gpu.agent, ids.as_ptr(), ids.len(), &mut config) };
        check("create_counter_config", status)?;
        configs.insert(gpu.agent, config);
    }
    let selection = Mutex::new(request.selection()?);
    let counting = COUNTING.get_or_init(|| Counting { request, api, selection, configs, counters });
    let Ok(interval_us) = request.setting("interval_us") else {
        let context = library.api.new_context()?;
        let configure = counting.api.rocprofiler_configure_callback_dispatch_counting_service;
        // SAFETY: the callbacks live as long as the process.
        let status = unsafe { configure(context, on_launch, null_mut(), on_values, null_mut()) };
        check("configure_callback_dispatch_counting_service", status)?;
        return setup.run_always(context);
    };
    // A sample is of a whole context, so each device needs its own.
    let mut devices = Vec::new();
    for gpu in gpus {
        let context = library.api.new_context()?;
        let configure = counting.api.rocprofiler_configure_device_counting_service;
        // SAFETY: as above. Buffer 0 stands for none.
        check("configure_device_counting_service", unsafe { configure(context, 0, gpu.agent, on_start, null_mut()) })?;
        setup.run_in_windows(context);
        devices.push(Device { agent: gpu.agent, context, read_ns: 0, totals: Vec::new() });
    }
    let (thread, interval) = (std::thread::Builder::new().name("tracebus".into()), Duration::from_micros(interval_us));
    let spawned = sys::with_signals_blocked(|| thread.spawn(move || counting.sample(devices, interval)));
    spawned.map(drop).map_err(|error| error.to_string())
}

unsafe extern "C" fn on_launch(launch: Counted, config: *mut Handle, _: *mut u64, _: *mut c_void) {
    let Some(counting) = COUNTING.get() else { return };
    guarded(|| {
        let own = counting.configs.get(&launch.info.agent);
        if let Some(&own) = own.filter(|_| inspection::ask(&counting.selection, launch.info.kernel, Selection::chooses))
        {
            // SAFETY: the SDK passes a place for it.
            unsafe { *config = own };
            inspection::serialize(launch.info.id);
        }
    });
}

unsafe extern "C" fn on_values(launch: Counted, values: *const Value, count: usize, _: u64, _: *mut c_void) {
    let Some(counting) = COUNTING.get() else { return };
    Thread::current().hide_if_unknown();
    guarded(|| {
        let kernel = work::kernel(launch.correlation[0], launch.times_ns, &launch.info, Timing::Serialized);
        counting.request.introduce(&kernel);
        // SAFETY: the SDK passes that many values.
        counting.write(kernel.correlation, &counting.add_up(unsafe { array(values, count) }));
    });
}

unsafe extern "C" fn on_start(
    context: Handle,
    agent: Handle,
    set: unsafe extern "C" fn(Handle, Handle) -> c_int,
    _: *mut c_void,
) {
    let config = COUNTING.get().and_then(|counting| counting.configs.get(&agent));
    // SAFETY: the SDK asks for this call, here.
    config.into_iter().for_each(|&config| _ = unsafe { set(context, config) });
}

struct Device {
    agent: Handle,
    context: Handle,
    read_ns: u64,
    totals: Vec<(Handle, f64)>,
}

impl Counting {
    /// The sum of each counter's instances, in the order of their ids.
    fn add_up(&self, values: &[Value]) -> Vec<(Handle, f64)> {
        let mut sums = std::collections::BTreeMap::new();
        for value in values {
            let mut counter = 0;
            // SAFETY: a valid pointer.
            unsafe { (self.api.rocprofiler_query_record_counter_id)(value.instance, &mut counter) };
            *sums.entry(counter).or_default() += value.value;
        }
        sums.into_iter().filter(|(counter, _)| self.counters.contains_key(counter)).collect()
    }

    fn write(&self, correlation: u32, values: &[(Handle, f64)]) {
        let pairs = values.iter().map(|(counter, value)| [self.counters[counter].0.into(), value.to_bits()]);
        self.request.write_all(in_kernel::COUNTERS, correlation, &pairs.collect::<Vec<_>>());
    }

    fn sample(&self, mut devices: Vec<Device>, interval: Duration) {
        let mut values = vec![Value::default(); MAX_VALUES];
        while !devices.is_empty() {
            std::thread::sleep(interval);
            // The lock keeps the contexts from being stopped, and the SDK from ending, meanwhile.
            let windowed = lock(&WINDOWED);
            if windowed.is_running {
                guarded(|| devices.retain_mut(|it| self.request.or_report(self.read(it, &mut values)).is_some()));
            }
        }
    }

    /// The SDK counts from the start of the context. What was added since the last sample is written at that one's time.
    fn read(&self, device: &mut Device, values: &mut [Value]) -> Result<(), String> {
        let (mut count, sample) = (values.len(), self.api.rocprofiler_sample_device_counting_service);
        // SAFETY: there is room for that many values.
        check("sample_device_counting_service", unsafe {
            sample(device.context, 0, 0, values.as_mut_ptr(), &mut count)
        })?;
        let (totals, started_ns) = (self.add_up(&values[..count.min(values.len())]), STARTED_NS.load(Relaxed));
        let mut added = totals.clone();
        for ((counter, value), (_, before)) in added.iter_mut().zip(&device.totals) {
            *value -= if device.read_ns < started_ns || self.counters[counter].1 { 0.0 } else { *before };
        }
        inspection::introduce_device(self.request, device.agent, device.read_ns.max(started_ns));
        self.write(0, &added);
        (device.read_ns, device.totals) = (boottime_ns(), totals);
        Ok(())
    }
}
