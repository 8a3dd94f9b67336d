//! `include/tracebus.h` as Rust types. The header has the documentation, and a test keeps the two alike.
//!
//! This is a crate of its own so that the agent can use it without the rest of the plugin interface.

#![no_std]

use core::ffi::{CStr, c_char, c_void};

pub const ABI_VERSION: u32 = 1;
pub const ENTRY_SYMBOL: &CStr = c"tracebus_plugin";
pub type Entry = unsafe extern "C" fn(index: u32) -> *const Collector;

/// The one type that the host must know while it copies an event. Types and shapes are numbered in the order
/// of `Type` and `Shape` in `tracebus-plugin-api`.
pub const TEXT: u32 = 6;

pub const TICKS: u32 = 1;
pub const UNFINISHED: u32 = 2;
pub const UNTIMED: u32 = 4;

pub const THREAD: u32 = 0;
pub const PROCESS: u32 = u32::MAX;

pub const IN_RECORDER: u32 = 0;
pub const IN_PROGRAM: u32 = 1;

pub type Text = *const c_char;

#[repr(C)]
pub struct Field {
    pub name: Text,
    pub r#type: u32,
    pub unit: Text,
}

/// The bits of a `tracebus_value`.
pub type Value = u64;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Event {
    pub kind: u32,
    pub track: u32,
    pub name: u32,
    pub flags: u32,
    pub start: i64,
    pub end: i64,
    pub absent: u64,
}

#[repr(C)]
pub struct Host {
    pub version: u32,
    pub size: u32,
    pub now_ns: unsafe extern "C" fn(*const Host) -> i64,
    pub ticks: unsafe extern "C" fn(*const Host) -> i64,
    pub kind: unsafe extern "C" fn(*const Host, Text, u32, *const Field, usize) -> u32,
    pub name: unsafe extern "C" fn(*const Host, Text) -> u32,
    pub track: unsafe extern "C" fn(*const Host, u32, Text) -> u32,
    pub stack: unsafe extern "C" fn(*const Host, *const Text, usize) -> u32,
    pub emit: unsafe extern "C" fn(*const Host, *const Event, *const Value),
    pub gap: unsafe extern "C" fn(*const Host, Text, u64),
    pub note: unsafe extern "C" fn(*const Host, Text),
    pub setting: unsafe extern "C" fn(*const Host, Text) -> Text,
    pub pid: unsafe extern "C" fn(*const Host) -> i32,
    pub set_variable: unsafe extern "C" fn(*const Host, Text, Text),
    pub relay_definitions: unsafe extern "C" fn(*const Host, Text),
    pub relay_batch: unsafe extern "C" fn(*const Host, u32, *const u64, usize, Text),
}

#[repr(C)]
pub struct Setting {
    pub name: Text,
    pub r#type: u32,
    pub default_value: Text,
    pub description: Text,
}

/// `poll` and `stop`.
pub type Step = unsafe extern "C" fn(*const Host, *mut c_void) -> Text;

#[repr(C)]
pub struct Collector {
    pub version: u32,
    pub size: u32,
    pub name: Text,
    pub description: Text,
    pub place: u32,
    pub poll_period_ms: u32,
    pub settings: *const Setting,
    pub setting_count: usize,
    pub start: Option<unsafe extern "C" fn(*const Host, *mut *mut c_void) -> Text>,
    pub poll: Option<Step>,
    pub stop: Option<Step>,
    pub schema: Text,
    pub check: Option<unsafe extern "C" fn(*const Collector, Text) -> Text>,
}

/// The bytes of a string from the other side; none for a null pointer.
///
/// # Safety
/// `text` must be null, or a C string that lasts for `'a`.
#[allow(unsafe_code)]
pub unsafe fn bytes<'a>(text: Text) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// An array from the other side; empty for a null pointer.
///
/// # Safety
/// `items` must be null, or point to `count` items that last for `'a`.
#[allow(unsafe_code)]
pub unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if items.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(items, count) } }
}
