//! Copies the running thread's stack into a record. Unwinding it is the recorder's work.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use crate::protocol::Head;
use crate::protocol::stack::{CodeMapping, Registers, StackCopy};
use crate::transport::Thread;
use crate::{functions, sys};

/// Two records of this size fit a chunk.
const MAX_BYTES: usize = 15 << 10;
/// No page is smaller.
const PAGE_BYTES: usize = 4096;

/// Addresses that are certain to lie in the thread's own stack; empty if that is unknown.
pub struct Bounds(Cell<(usize, usize)>);

impl Bounds {
    /// For the first thread. The kernel keeps the room of the stack's limit free, and at least 128 MB without one.
    pub fn set_for_main(&self) {
        unsafe extern "C" {
            static __libc_stack_end: usize;
        }
        // SAFETY: the loader defines the variable, and sets it before any other code runs.
        let top = unsafe { __libc_stack_end };
        self.0.set((top.saturating_sub(sys::limit(libc::RLIMIT_STACK).min(64 << 20) as usize), top));
    }

    /// For a new thread, from its outermost hook. glibc puts the thread's descriptor at the top of its stack.
    #[inline(always)]
    pub fn set_for_thread(&self, size_bytes: usize) {
        // SAFETY: the call has no requirements.
        let descriptor = unsafe { libc::pthread_self() } as usize;
        // Between this frame and the descriptor lie libc's two frames, then thread-local storage.
        let top = (registers().sp as usize + 1024).min(descriptor);
        self.0.set(((descriptor + 2 * PAGE_BYTES).saturating_sub(size_bytes), top));
    }

    /// On any other stack, such as a coroutine's, only the page in use is known to be there.
    fn readable_bytes(&self, sp: usize) -> usize {
        let (low, top) = self.0.get();
        if (low..top).contains(&sp) { top - sp } else { PAGE_BYTES - sp % PAGE_BYTES }
    }
}

#[inline(always)]
pub fn registers() -> Registers {
    let mut registers = Registers::default();
    // SAFETY: only reads registers.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
            out("rax") registers.ip, out("rcx") registers.sp, out("rdx") registers.fp,
            options(nomem, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x30",
            out("x0") registers.ip, out("x1") registers.sp, out("x2") registers.fp, out("x3") registers.lr,
            options(nomem, preserves_flags),
        );
    }
    registers
}

/// Writes a record of `body` and then the stack. `caller` is the program's code that called the hook.
#[inline(never)]
pub fn write(thread: &Thread, head: Head, body: &[u64], events: u64, caller: usize) {
    let (maps, registers) = (maps_with(thread, functions::original(caller as u64)), registers());
    let stack_words = thread.stack.readable_bytes(registers.sp as usize).min(MAX_BYTES) / 8;
    thread.write_with(head, body.len() + StackCopy::HEAD_WORDS + stack_words, events, |words| {
        let (start, rest) = words.split_at_mut(body.len());
        let (stack_head, stack) = rest.split_at_mut(StackCopy::HEAD_WORDS);
        start.copy_from_slice(body);
        stack_head.copy_from_slice(&StackCopy::head(maps, registers));
        for (index, word) in stack.iter_mut().enumerate() {
            // SAFETY: the bounds say that these words are mapped. Not `memcpy`, which a sanitizer would check.
            *word = functions::original(unsafe { (registers.sp as *const u64).add(index).read_volatile() });
        }
    });
}

/// The dictionary entry of the latest map, and its address ranges.
static MAPS: AtomicU32 = AtomicU32::new(0);
static RANGES: [[AtomicU64; 2]; 2048] = [const { [const { AtomicU64::new(0) }; 2] }; 2048];
/// Past this many bytes of maps, the recorder reads /proc itself, which works while the process lives.
static ROOM_BYTES: AtomicI64 = AtomicI64::new(4 << 20);
/// What a reading counts as at least, even one that fails.
const READING_BYTES: i64 = 4 << 10;

/// The next stack comes with a new map.
pub fn forget_maps() {
    RANGES[0][1].store(0, Relaxed);
}

/// A map that has `code` in it. The process may be gone by the time that the recorder needs one.
fn maps_with(thread: &Thread, code: u64) -> u32 {
    let entry = MAPS.load(Acquire);
    let ranges = RANGES.iter().map(|[start, end]| start.load(Relaxed)..end.load(Relaxed));
    let known = entry != 0 && ranges.take_while(|range| range.end != 0).any(|range| range.contains(&code));
    if known || ROOM_BYTES.fetch_sub(READING_BYTES, Relaxed) < 0 {
        return entry;
    }
    sys::keeping_errno(|| read_maps(thread)).inspect(|&entry| MAPS.store(entry, Release)).unwrap_or(entry)
}

#[cold]
fn read_maps(thread: &Thread) -> Option<u32> {
    sys::with_maps(|text, _| {
        ROOM_BYTES.fetch_sub(text.len() as i64, Relaxed);
        let (mut read, mut kept, mut ranges) = (0, 0, RANGES.iter());
        while let Some(length) = text[read..].iter().position(|&byte| byte == b'\n') {
            let line = read..read + length + 1;
            read = line.end;
            if let Some(CodeMapping { addresses, .. }) = CodeMapping::parse(&text[line.clone()]) {
                if let Some([start, end]) = ranges.next() {
                    start.store(addresses.start, Relaxed);
                    end.store(addresses.end, Relaxed);
                }
                text.copy_within(line, kept);
                kept += length + 1;
            }
        }
        ranges.take(1).for_each(|[_, end]| end.store(0, Relaxed));
        Some(thread.connect()?.add_entry(&text[..kept]))
    })?
}
