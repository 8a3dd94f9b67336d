//! Offers the collectors registered in this library as `tracebus_collector` tables.
//!
//! One that runs in the recorder gets a sink of its own, whose messages are relayed to the host's.

use std::ffi::c_void;
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use anyhow::{bail, ensure};
use tracebus_abi::{self as abi, Text};

use super::{Emitter, c_text};
use crate::{
    Collector, Configured, Launch, Message, Part, Plugin, ProgramCollector, Result, Role, Run, Sink, Track, contain,
};

/// The most collectors in one library. `start` is not told which table it is in, so each needs its own copy.
const STARTS: [unsafe extern "C" fn(*const abi::Host, *mut *mut c_void) -> Text; 8] =
    [start::<0>, start::<1>, start::<2>, start::<3>, start::<4>, start::<5>, start::<6>, start::<7>];

fn collector(index: usize) -> Option<&'static Plugin> {
    let mut collectors: Vec<_> = Plugin::registered().filter(|plugin| plugin.part == Part::Collector).collect();
    collectors.sort_by_key(|plugin| plugin.name);
    collectors.get(index).copied()
}

/// The host keeps what it is given for good.
fn lasting(text: impl AsRef<[u8]>) -> Text {
    c_text(text).into_raw()
}

/// What `export_plugin!` returns.
#[doc(hidden)]
pub fn collector_table(index: u32) -> *const abi::Collector {
    let Some(plugin) = collector(index as usize) else { return ptr::null() };
    // This library has its own copy of the standard library. Panics are reported in the trace instead.
    std::panic::set_hook(Box::new(|_| {}));
    Box::leak(Box::new(abi::Collector {
        version: abi::ABI_VERSION,
        size: size_of::<abi::Collector>() as u32,
        name: lasting(plugin.name),
        description: ptr::null(),
        place: if plugin.in_program { abi::IN_PROGRAM } else { abi::IN_RECORDER },
        poll_period_ms: 0,
        settings: ptr::null(),
        setting_count: 0,
        start: Some(STARTS.get(index as usize).copied().unwrap_or(too_many)),
        poll: Some(poll),
        stop: Some(stop),
        schema: lasting(plugin.schema().to_string()),
        check: Some(check),
    }))
}

unsafe extern "C" fn check(table: *const abi::Collector, json: Text) -> Text {
    // SAFETY: the host passes one of our tables, and a C string.
    let (name, json) = unsafe { (abi::bytes((*table).name), abi::bytes(json)) };
    let plugin = (0..).map_while(collector).find(|plugin| plugin.name.as_bytes() == name);
    let fault =
        contain(|| Ok(plugin.and_then(|it| it.configure(&serde_json::from_slice(json).unwrap_or_default()).err())));
    fault.ok().flatten().and_then(|fault| serde_json::to_string(&fault).ok()).map_or(ptr::null(), lasting)
}

enum State {
    InRecorder(Box<dyn Collector>, Box<Sink>),
    InProgram(Box<dyn ProgramCollector>),
}

fn failure(work: impl FnOnce() -> Result<()>) -> Text {
    contain(work).map_or_else(|error| lasting(format!("{error:#}")), |()| ptr::null())
}

extern "C" fn too_many(_: *const abi::Host, _: *mut *mut c_void) -> Text {
    c"a library can offer 8 collectors at most".as_ptr()
}

unsafe extern "C" fn start<const INDEX: usize>(host: *const abi::Host, state: *mut *mut c_void) -> Text {
    // SAFETY: the host passes its table and a place for our state.
    failure(|| unsafe {
        let settings = serde_json::from_slice(abi::bytes(((*host).setting)(host, c"".as_ptr())))?;
        let started = match collector(INDEX).map(|plugin| plugin.configure(&settings)).transpose()? {
            Some(Configured::InProgram(collector)) => {
                collector.start(Emitter::new(host))?;
                State::InProgram(collector)
            }
            Some(Configured::Collector(config)) => {
                let mut sink = relaying_sink(host);
                // The host takes the first track for its own root.
                let mut launch = Launch::new(sink.track(Track::new(None, "", Role::Group)));
                let collector = config.start(&mut launch, &mut sink)?;
                let needs_agent =
                    launch.channel.is_some() || launch.intercept_locks || !launch.agent_variables.is_empty();
                ensure!(
                    !needs_agent && launch.preload.is_empty(),
                    "a loaded collector can set only the `environment` of the launch"
                );
                for (name, value) in launch.environment {
                    ((*host).set_variable)(host, c_text(name).as_ptr(), c_text(value.as_bytes()).as_ptr());
                }
                sink.flush();
                State::InRecorder(collector, Box::new(sink))
            }
            _ => bail!("this is not a collector"),
        };
        *state = Box::into_raw(Box::new(started)).cast();
        Ok(())
    })
}

unsafe fn relaying_sink(host: *const abi::Host) -> Sink {
    let address = host.expose_provenance();
    Sink::new(move |_, message| {
        let host = ptr::with_exposed_provenance::<abi::Host>(address);
        // SAFETY: the host lasts as long as the process, and the calls follow the header.
        unsafe {
            match message {
                Message::Definitions(all) => {
                    ((*host).relay_definitions)(host, c_text(serde_json::to_vec(&all).unwrap_or_default()).as_ptr())
                }
                Message::Batch(it) => {
                    ((*host).relay_batch)(host, it.kind.0, it.words.as_ptr(), it.words.len(), c_text(&it.text).as_ptr())
                }
            }
        }
    })
}

/// What was written before a failure is still passed on.
unsafe fn step(host: *const abi::Host, sink: &mut Sink, call: impl FnOnce(&Run, &mut Sink) -> Result<()>) -> Text {
    // SAFETY: the host passes its table.
    let run = unsafe { Run { pid: ((*host).pid)(host), now_ns: ((*host).now_ns)(host) } };
    let result = failure(|| call(&run, sink));
    sink.flush();
    result
}

unsafe extern "C" fn poll(host: *const abi::Host, state: *mut c_void) -> Text {
    // SAFETY: the host passes its table and the state from `start`, on one thread.
    unsafe {
        match &mut *state.cast() {
            State::InRecorder(collector, sink) => step(host, sink, |run, sink| collector.poll(run, sink)),
            State::InProgram(_) => ptr::null(),
        }
    }
}

unsafe extern "C" fn stop(host: *const abi::Host, state: *mut c_void) -> Text {
    // SAFETY: the host passes its table and the state from `start`, for the last time.
    unsafe {
        match *Box::from_raw(state.cast()) {
            State::InRecorder(mut collector, mut sink) => {
                step(host, &mut sink, move |run, sink| collector.stop(run, sink))
            }
            State::InProgram(collector) => failure(move || collector.stop(Emitter::new(host))),
        }
    }
}
