//! One stub for each place that traced functions return to, and what unwinders need to pass through it.
//!
//! The stubs lie in this library's own image, so that its unwind tables can cover them. They are never changed or
//! freed, and a forked child inherits them.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};

use super::{hooks, memory, writer};
use crate::hooks::libraries;
use crate::protocol::functions::{Failure, jump, op, stub};
use crate::sys;
use crate::transport::Thread;

pub const BUCKET_COUNT: usize = 4 * stub::COUNT;

/// Finds a return address's stub, by linear probing from a quarter of the address: near callers share pages.
/// A bucket has the stub's offset, or 0.
pub static BUCKETS: AtomicPtr<[AtomicU32; BUCKET_COUNT]> = AtomicPtr::new(null_mut());
/// Stub 0 is not used.
static NEXT: AtomicUsize = AtomicUsize::new(1);
static PERSONALITY: AtomicPtr<c_void> = AtomicPtr::new(personality_entry as *mut c_void);

static SKEW: AtomicU8 = AtomicU8::new(1);

const SKEW_AT: usize = stub::ORIGINAL - 1;
const CODE: [u8; stub::DROPPED.end] = [0x48, 0x83, 0xc4, 8, 0xff, 0x54, 0x24, 0xe8, 0xff, 0x35, 10, 0, 0, 0];

unsafe extern "C" {
    fn _Unwind_RaiseException();
    static mut tracebus_stubs: [[u8; stub::BYTES]; stub::COUNT];
}

// A stub's frame is empty, but libgcc tells frames apart by their CFA, and aborts if two have the same. So a byte
// of the stub is added to the CFA, and the stack pointer has a rule of its own.
std::arch::global_asm!(
    // rsp + 8 * ((rip & 31) < 4 || (rip & 31) >= 14)
    ".macro tracebus_callers_rsp",
    ".cfi_escape 0x77, 0, 0x80, 0, 0x4f, 0x1a, 0x12, 0x30 + {dropped_start}, 0x2d",
    ".cfi_escape 0x16, 0x30 + {dropped_end}, 0x2a, 0x21, 0x33, 0x24, 0x22",
    ".endm",
    // (rip & -32) + offset
    ".macro tracebus_in_stub offset",
    ".cfi_escape 0x80, 0, 0x09, 0xe0, 0x1a, 0x23, \\offset",
    ".endm",
    ".pushsection .bss.tracebus_stubs, \"aw\", @nobits",
    ".p2align 12",
    ".globl tracebus_stubs",
    ".hidden tracebus_stubs",
    "tracebus_stubs:",
    ".cfi_startproc simple",
    ".cfi_personality 0x9b, {personality}",
    // DW_CFA_def_cfa_expression
    ".cfi_escape 0x0f, 26",
    "tracebus_callers_rsp",
    "tracebus_in_stub {skew}",
    ".cfi_escape 0x94, 1, 0x22",
    // DW_CFA_val_expression for rsp
    ".cfi_escape 0x16, 7, 16",
    "tracebus_callers_rsp",
    // DW_CFA_expression for the return address
    ".cfi_escape 0x10, 16, 7",
    "tracebus_in_stub {original}",
    ".zero {size}",
    ".cfi_endproc",
    ".popsection",
    personality = sym PERSONALITY,
    dropped_start = const stub::DROPPED.start,
    dropped_end = const stub::DROPPED.end,
    skew = const SKEW_AT,
    original = const stub::ORIGINAL,
    size = const stub::BYTES * stub::COUNT,
);

fn address(number: usize) -> usize {
    &raw const tracebus_stubs as usize + number * stub::BYTES
}

pub fn are_in_use() -> bool {
    !BUCKETS.load(Acquire).is_null()
}

/// Must succeed before a hook runs.
pub fn prepare() -> Result<(), Failure> {
    if !are_in_use() {
        // SAFETY: the pages hold the stubs alone.
        unsafe { memory::protect(address(0)..address(stub::COUNT), memory::ANY_ACCESS) }?;
        // That unwinder takes the CFA for the stack pointer, and tells frames apart by their code.
        if libraries::file_of(_Unwind_RaiseException as *const () as usize).starts_with(b"libunwind.so.8") {
            SKEW.store(0, Relaxed);
        }
        BUCKETS.store(sys::allocate(false).ok_or(Failure::NoRoom)?, Release);
        announce();
    }
    Ok(())
}

/// Tells the recorder of the stubs so far, since samples have them in place of return addresses.
pub fn announce() {
    writer::write_now(op::STUBS, 0, address(0) as u64);
    for number in 1..NEXT.load(Relaxed).min(stub::COUNT) {
        writer::write_now(op::STUB, number as u32, original(address(number) as u64));
    }
}

/// The return address that a word stands for; the word itself if it points into no stub.
#[inline(always)]
pub fn original(word: u64) -> u64 {
    match (word as usize).wrapping_sub(address(0)) / stub::BYTES {
        // SAFETY: the stubs are always readable.
        number @ ..stub::COUNT => unsafe { ((address(number) + stub::ORIGINAL) as *const u64).read_volatile() },
        _ => word,
    }
}

/// For `tracebus_slowly`: the address of a new stub for the return address in this place; 0 if all are taken.
pub unsafe extern "C" fn make(place: *const u64) -> usize {
    // SAFETY: the hook passes the top of the caller's stack.
    let (original, number) = (unsafe { *place }, NEXT.fetch_add(1, Relaxed));
    let exit = jump((address(number) + CODE.len()) as u64, hooks::tracebus_exit as *const () as u64);
    let Some(exit) = exit.filter(|_| number < stub::COUNT) else {
        if number == stub::COUNT {
            sys::keeping_errno(|| writer::report(Failure::TooManyCallers, b"a program"));
        }
        return 0;
    };
    // SAFETY: the stub is writable, and ours alone until a bucket names it. Hooks run only once there are buckets.
    let (stub, buckets) = unsafe { (&mut *(address(number) as *mut [u8; stub::BYTES]), &*BUCKETS.load(Acquire)) };
    stub[..CODE.len()].copy_from_slice(&CODE);
    stub[CODE.len()..][..exit.len()].copy_from_slice(&exit);
    stub[SKEW_AT] = SKEW.load(Relaxed);
    stub[stub::ORIGINAL..].copy_from_slice(&original.to_ne_bytes());
    writer::write_now(op::STUB, number as u32, original);
    // Threads that race here each add a stub, and either serves.
    let claim =
        |at: usize| buckets[at % BUCKET_COUNT].compare_exchange(0, (number * stub::BYTES) as u32, AcqRel, Relaxed);
    ((original as usize >> 2)..).find(|&at| claim(at).is_ok());
    address(number)
}

#[unsafe(naked)]
extern "C" fn personality_entry() {
    std::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym personality);
}

/// Ends a call at the moment that an exception or a cancellation leaves it.
extern "C" fn personality(_version: c_int, actions: c_int, unwinder: usize) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE_UNWIND: c_int = 8;
    static KNOWN: AtomicUsize = AtomicUsize::new(0);
    if actions & CLEANUP_PHASE != 0 {
        let thread = Thread::current();
        thread.functions.depth.set(thread.functions.depth.get().saturating_sub(1));
        // A handler that is unwound never returns to the write that it interrupted.
        thread.busy.set(false);
        hooks::record(op::UNWOUND, 0, 0);
    } else if KNOWN.load(Relaxed) != unwinder {
        // LLVM's unwinder takes a stub for its caller, which has the same stack pointer, and aborts if it has a
        // personality that declines the exception. Its search comes first, so there is time to withdraw.
        if libraries::file_of(unwinder).starts_with(b"libgcc_s.") {
            KNOWN.store(unwinder, Relaxed);
        } else {
            PERSONALITY.store(null_mut(), Relaxed);
        }
    }
    CONTINUE_UNWIND
}
