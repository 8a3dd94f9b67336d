//! ROCTx. The agent has its functions, so they work with no ROCm runtime. A program that finds the library's
//! own with `dlsym` reaches the same code through rocprofiler-sdk.

use std::ffi::{c_char, c_int};

use tracebus_abi::bytes;

use crate::protocol::markers::Payload;
use crate::{sys, window};

type Text = *const c_char;

pub unsafe extern "C" fn mark(text: Text) {
    // SAFETY: the program passes a C string.
    super::mark(0, unsafe { bytes(text) }, Payload::None);
}

pub unsafe extern "C" fn push(text: Text) -> c_int {
    // SAFETY: the program passes a C string.
    super::push(0, unsafe { bytes(text) }, Payload::None)
}

pub extern "C" fn pop() -> c_int {
    super::pop(0)
}

pub unsafe extern "C" fn start(text: Text) -> u64 {
    // SAFETY: the program passes a C string.
    super::start(0, unsafe { bytes(text) }, Payload::None)
}

pub extern "C" fn stop(id: u64) {
    super::end(id);
}

pub unsafe extern "C" fn name_thread(name: Text) -> c_int {
    // SAFETY: the program passes a C string.
    super::name_thread(sys::tid(), unsafe { bytes(name) });
    0
}

pub unsafe extern "C" fn thread_id(tid: *mut u64) -> c_int {
    // SAFETY: the pointer is null or valid.
    unsafe { tid.as_mut() }.into_iter().for_each(|tid| *tid = sys::tid().into());
    0
}

pub extern "C" fn pause(tid: u64) -> c_int {
    if window::set_paused(tid as u32, true) { 0 } else { -1 }
}

pub extern "C" fn resume(tid: u64) -> c_int {
    if window::set_paused(tid as u32, false) { 0 } else { -1 }
}
