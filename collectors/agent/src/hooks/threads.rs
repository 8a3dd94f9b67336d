//! The start and the name of each thread. Its end is marked on its last chunk.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use libc::{pthread_attr_t, pthread_t};

use super::libraries;
use super::locks::Call;
use crate::config;
use crate::protocol::locks::Function;
use crate::protocol::threads::{NAME, START, pack_name};
use crate::protocol::{Head, channel};
use crate::sys::{self, next_functions};
use crate::transport::Thread;

type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

next_functions! {
    fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: *mut c_void) -> c_int;
    fn thrd_create(thread: *mut pthread_t, routine: Routine, argument: *mut c_void) -> c_int;
    fn pthread_setname_np(thread: pthread_t, name: *const c_char) -> c_int;
}

/// Carries a start routine to its thread. A fixed pool, since allocators start threads too.
struct Parcel {
    /// Null while the parcel is free.
    routine: AtomicPtr<c_void>,
    argument: AtomicPtr<c_void>,
    hidden: AtomicBool,
    stack_bytes: AtomicUsize,
}

static PARCELS: [Parcel; 1024] = [const {
    Parcel {
        routine: AtomicPtr::new(std::ptr::null_mut()),
        argument: AtomicPtr::new(std::ptr::null_mut()),
        hidden: AtomicBool::new(false),
        stack_bytes: AtomicUsize::new(0),
    }
}; 1024];

impl Parcel {
    fn take(routine: Routine) -> &'static Parcel {
        let claim = |parcel: &&Parcel| {
            parcel.routine.compare_exchange(std::ptr::null_mut(), routine as *mut c_void, Acquire, Relaxed).is_ok()
        };
        loop {
            match PARCELS.iter().find(claim) {
                Some(parcel) => return parcel,
                // Each is freed as soon as its thread first runs.
                None => sys::keeping_errno(|| sys::sleep_us(100)),
            }
        }
    }

    fn free(&self) {
        self.routine.store(std::ptr::null_mut(), Release);
    }
}

/// In a forked child, the threads that parcels were waiting for do not exist.
pub(super) fn free_parcels() {
    PARCELS.iter().filter(|parcel| !parcel.routine.load(Relaxed).is_null()).for_each(Parcel::free);
}

pub unsafe extern "C-unwind" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
    caller: usize,
) -> c_int {
    let call = Call::begin_if_on(Function::pthread_create, thread as usize, caller);
    // SAFETY: the program's arguments are passed on.
    let result = unsafe {
        let real = |run, given| next::pthread_create(thread, attributes, run, given);
        create(routine, argument, stack_bytes(attributes), caller, real)
    };
    call.map_or(result, |call| call.end_with(result, [attributes as usize, routine as usize, argument as usize]))
}

/// A C11 routine returns an `int`, in the register that `run` passes on.
pub unsafe extern "C-unwind" fn thrd_create(
    thread: *mut pthread_t,
    routine: Routine,
    argument: *mut c_void,
    caller: usize,
) -> c_int {
    let call = Call::begin_if_on(Function::thrd_create, thread as usize, caller);
    // SAFETY: the program's arguments are passed on.
    let result = unsafe {
        create(routine, argument, stack_bytes(std::ptr::null()), caller, |run, given| {
            next::thrd_create(thread, run, given)
        })
    };
    call.map_or(result, |call| call.end_with(result, [routine as usize, argument as usize, 0]))
}

/// The size of the stack that a thread gets with these attributes, which may be null.
unsafe fn stack_bytes(attributes: *const pthread_attr_t) -> usize {
    let mut size_bytes = 0;
    // SAFETY: the attributes are the program's, or all zeros, which glibc reads as the defaults.
    unsafe { libc::pthread_attr_getstacksize(attributes.as_ref().unwrap_or(&std::mem::zeroed()), &mut size_bytes) };
    size_bytes
}

fn create(
    routine: Routine,
    argument: *mut c_void,
    stack_bytes: usize,
    caller: usize,
    real: impl Fn(Routine, *mut c_void) -> c_int,
) -> c_int {
    crate::functions::start();
    let library = libraries::file_of(routine as usize);
    crate::gpu::opencl::notice_thread_of(library);
    if libraries::is_rocm_runtime(library) {
        return real(routine, argument);
    }
    let parcel = Parcel::take(routine);
    parcel.argument.store(argument, Relaxed);
    parcel.stack_bytes.store(stack_bytes, Relaxed);
    let hidden =
        Thread::current().inside_tool.get() || [caller, routine as usize].into_iter().any(libraries::is_tool_code);
    parcel.hidden.store(hidden, Relaxed);
    let result = real(run, std::ptr::from_ref(parcel).cast_mut().cast());
    if result != 0 {
        parcel.free();
    }
    result
}

unsafe extern "C-unwind" fn run(parcel: *mut c_void) -> *mut c_void {
    // SAFETY: `create` above passes a static parcel that holds a routine.
    let (parcel, routine) = unsafe {
        let parcel = &*parcel.cast::<Parcel>();
        (parcel, std::mem::transmute::<*mut c_void, Routine>(parcel.routine.load(Relaxed)))
    };
    let (argument, hidden) = (parcel.argument.load(Relaxed), parcel.hidden.load(Relaxed));
    let thread = Thread::current();
    thread.stack.set_for_thread(parcel.stack_bytes.load(Relaxed));
    parcel.free();
    thread.hidden.set(hidden);
    thread.inside_tool.set(hidden);
    record_start(thread, false);
    // SAFETY: the program's own routine and argument.
    unsafe { routine(argument) }
}

fn record(thread: &Thread, op: u8, small: u32, name: impl FnOnce() -> [u8; 16]) {
    if let Some(config) = config::get().filter(|_| !thread.hidden.get()) {
        let ticks = config.clock.ticks();
        let [low, high] = pack_name(name());
        thread.write(Head { channel: channel::THREADS, op, small }, &[ticks, low, high], u64::from(op == START));
    }
}

pub(super) fn record_start(thread: &Thread, first: bool) {
    record(thread, START, first.into(), sys::thread_name);
}

/// Catches names set with `prctl`, which no hook sees.
pub(crate) fn record_own_name(thread: &Thread) {
    record(thread, NAME, sys::tid(), sys::thread_name);
}

/// `None` if the thread has ended.
pub(super) unsafe fn tid_of(thread: pthread_t) -> Option<u32> {
    let mut clock = 0;
    // SAFETY: the caller passes a thread. The kernel's ABI makes its CPU clock from the complement of its tid.
    (unsafe { libc::pthread_getcpuclockid(thread, &mut clock) } == 0).then_some(!(clock >> 3) as u32)
}

pub unsafe extern "C-unwind" fn pthread_setname_np(target: pthread_t, name: *const c_char) -> c_int {
    // SAFETY: the program's arguments are passed on; the name is a C string if that call succeeded.
    unsafe {
        let result = next::pthread_setname_np(target, name);
        if result == 0
            && let Some(tid) = tid_of(target)
        {
            let mut padded = [0; 16];
            padded.iter_mut().zip(CStr::from_ptr(name).to_bytes()).for_each(|(to, from)| *to = *from);
            record(Thread::current(), NAME, tid, || padded);
        }
        result
    }
}
