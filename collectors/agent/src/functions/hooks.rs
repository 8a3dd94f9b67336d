//! The code that runs at each entry and exit.
//!
//! It is assembly, in `hooks.s`, because it must keep every register: a compiler that sees both caller and callee keeps values
//! in any that the callee leaves alone. The usual path touches no vector register. The rest is in Rust, behind
//! `tracebus_slowly`, which saves them all.

use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{ThreadState, stubs, writer};
use crate::clock::Clock;
use crate::config::Config;
use crate::hooks::libraries;
use crate::protocol::functions::{AreaHeader, BODY, SLOT_BYTES, op, stub};
use crate::protocol::{Descriptor, Head, channel};
use crate::transport::{Link, Thread};

/// 0 for none.
static MAX_DEPTH: AtomicUsize = AtomicUsize::new(0);
static USES_TSC: AtomicBool = AtomicBool::new(false);
/// Whether `clock_gettime` is libc's own, which uses no vector register.
static HAS_PLAIN_CLOCK: AtomicBool = AtomicBool::new(false);
/// 0 on a processor without `xsave`.
static XSAVE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The state that `xsave` keeps: x87, SSE, AVX and AVX-512.
const XSAVE_MASK: u32 = 0xe7;
/// Signals that a fault raises stay open, or a stack overflow would pass by the program's handler.
const BLOCKED_SIGNALS: i64 = !(1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1));

pub fn configure(config: &Config) {
    static DONE: AtomicBool = AtomicBool::new(false);
    // A hypervisor takes microseconds over each `cpuid`.
    if DONE.swap(true, Relaxed) {
        return;
    }
    MAX_DEPTH.store(config.function_depth, Relaxed);
    USES_TSC.store(config.clock == Clock::Tsc, Relaxed);
    HAS_PLAIN_CLOCK.store(libraries::file_of(libc::clock_gettime as *const () as usize).starts_with(b"libc."), Relaxed);
    if std::arch::is_x86_feature_detected!("xsave") {
        let ends = [2, 5, 6, 7].map(|part| std::arch::x86_64::__cpuid_count(0xd, part)).map(|it| it.ebx + it.eax);
        XSAVE_BYTES.store(ends.into_iter().fold(576, u32::max) as usize, Relaxed);
    }
}

const fn head_word(op: u8) -> u64 {
    Head { channel: channel::FUNCTIONS, op, small: 0 }.word(2)
}

unsafe extern "C" {
    /// Trampolines jump here, with `rax` pushed and their body in it.
    pub fn tracebus_enter();
    /// Stubs jump here, with the real return address on the stack.
    pub fn tracebus_exit();
    fn tracebus_record(subject: usize, head: u64);
}

/// Writes a record with the time, from any context.
pub fn record(op: u8, small: u32, subject: usize) {
    // SAFETY: it follows the C convention, and writes only this thread's chunk.
    unsafe { tracebus_record(subject, head_word(op) | u64::from(small) << 32) }
}

std::arch::global_asm!(
    include_str!("hooks.s"),
    inside_tool = const offset_of!(Thread, inside_tool),
    depth = const offset_of!(Thread, functions) + offset_of!(ThreadState, depth),
    open = const offset_of!(Thread, functions) + offset_of!(ThreadState, open),
    deferred = const offset_of!(Thread, functions) + offset_of!(ThreadState, deferred),
    busy = const offset_of!(Thread, busy),
    link = const offset_of!(Thread, link),
    used_words = const offset_of!(Thread, used_words),
    capacity_words = const offset_of!(Thread, capacity_words),
    chunk = const offset_of!(Thread, chunk),
    descriptor = const offset_of!(Thread, descriptor),
    committed_words = const offset_of!(Descriptor, committed_words),
    slot = sym crate::transport::SLOT,
    slot_link = const Link::OFFSET_IN_SLOT,
    max_depth = sym MAX_DEPTH,
    uses_tsc = sym USES_TSC,
    has_plain_clock = sym HAS_PLAIN_CLOCK,
    boottime = const libc::CLOCK_BOOTTIME,
    xsave_bytes = sym XSAVE_BYTES,
    xsave_mask = const XSAVE_MASK,
    slot_bytes = const SLOT_BYTES,
    body = const BODY,
    first_id = const offset_of!(AreaHeader, first_id),
    stubs_bytes = const stub::BYTES * stub::COUNT,
    original = const stub::ORIGINAL,
    buckets = sym stubs::BUCKETS,
    bucket_mask = const stubs::BUCKET_COUNT - 1,
    make_stub = sym stubs::make,
    write = sym writer::write,
    enter = const head_word(op::ENTER),
    tail = const head_word(op::TAIL),
    exit = const head_word(op::EXIT),
    blocked_signals = const BLOCKED_SIGNALS,
    block = const libc::SIG_BLOCK,
    set_mask = const libc::SIG_SETMASK,
    sigprocmask = const libc::SYS_rt_sigprocmask,
);
