//! Each thread's writer. [`Thread::write_with`] is the whole recording path.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use super::Link;
use crate::protocol::{CHUNK_BYTES, CHUNK_WORDS, Descriptor, Head, chunk_flag, chunk_state};
use crate::{functions, hooks, markers, stack, sys};

/// Per-thread state. It starts as all zeros, and has no destructor: locks are still taken after those ran.
pub struct Thread {
    // The function hooks append to the open chunk themselves.
    pub(crate) link: Cell<Option<&'static Link>>,
    pub(crate) descriptor: Cell<Option<&'static Descriptor>>,
    pub(crate) chunk: Cell<*mut u64>,
    pub(crate) used_words: Cell<usize>,
    /// 0 without an open chunk.
    pub(crate) capacity_words: Cell<usize>,
    order: Cell<u64>,
    dropped_since_chunk: Cell<bool>,
    /// Set during a write, against a signal handler that also writes.
    pub(crate) busy: Cell<bool>,
    /// Rounds of thread-key destructors seen.
    exit_rounds: Cell<u8>,
    /// The thread is doing the work of tracebus, so its locks and threads are not the program's.
    pub inside_tool: Cell<bool>,
    /// The thread belongs to tracebus.
    pub hidden: Cell<bool>,
    pub locks: hooks::locks::ThreadState,
    pub stack: stack::Bounds,
    pub markers: markers::ThreadState,
    pub functions: functions::ThreadState,
}

/// glibc runs thread-key destructors at most this often. Ours asks to be run again until the last round.
const EXIT_ROUNDS: u8 = 4;

// Initial-exec storage, which Rust cannot ask for: the usual kind may call the program's allocator.
#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".p2align 6",
    ".globl tracebus_thread",
    ".hidden tracebus_thread",
    "tracebus_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

impl Thread {
    #[inline(always)]
    #[cfg(target_arch = "x86_64")]
    pub fn current() -> &'static Thread {
        let thread: *const Thread;
        // SAFETY: the address of this thread's zeroed block above. `Thread` is not `Sync`, so it stays here.
        unsafe {
            std::arch::asm!(
                "mov {0}, qword ptr fs:[0]",
                "add {0}, qword ptr [rip + tracebus_thread@GOTTPOFF]",
                out(reg) thread,
                options(pure, readonly, nostack),
            );
            &*thread
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn current() -> &'static Thread {
        // SAFETY: all zeros is the initial state.
        thread_local!(static THREAD: Thread = const { unsafe { std::mem::zeroed() } });
        // SAFETY: it has no destructor, so it lasts as long as the thread. It is not `Sync`, so it stays here.
        unsafe { &*THREAD.with(ptr::from_ref) }
    }

    /// Commits a record. If it cannot, `events` are counted as dropped.
    #[inline(always)]
    pub fn write(&self, head: Head, body: &[u64], events: u64) {
        self.write_with(head, body.len(), events, |words| words.copy_from_slice(body));
    }

    /// The same, for a body that `fill` writes in place.
    #[inline(always)]
    pub fn write_with(&self, head: Head, body_words: usize, events: u64, fill: impl FnOnce(&mut [u64])) {
        if self.busy.replace(true) {
            return self.count_drop(head.channel, events);
        }
        compiler_fence(SeqCst);
        if (self.is_linked() && self.used_words.get() + body_words < self.capacity_words.get())
            || self.make_room(body_words)
        {
            self.append(head, body_words, fill);
            if self.exit_rounds.get() >= EXIT_ROUNDS {
                // Nothing will run later on this thread to hand the chunk back.
                self.close_chunk();
            }
        } else {
            self.count_drop(head.channel, events);
        }
        compiler_fence(SeqCst);
        self.busy.set(false);
    }

    /// Without a system call, once the thread has written a record.
    pub fn tid(&self) -> u32 {
        let open = self.descriptor.get().filter(|_| self.is_linked() && self.capacity_words.get() > 0);
        open.map_or_else(sys::tid, |descriptor| descriptor.tid.load(Relaxed))
    }

    /// Keeps a runtime's own thread out of the trace. A thread of the program has written its start by now.
    pub fn hide_if_unknown(&self) {
        self.hidden.set(self.hidden.get() || self.link.get().is_none());
    }

    /// False before the first record, and again after a fork.
    #[inline(always)]
    fn is_linked(&self) -> bool {
        self.link.get().map(ptr::from_ref) == Link::existing().map(ptr::from_ref)
    }

    #[inline(always)]
    fn append(&self, head: Head, body_words: usize, fill: impl FnOnce(&mut [u64])) {
        let used = self.used_words.get() + 1 + body_words;
        // SAFETY: the caller checked that there is an open chunk with room for the record.
        unsafe {
            let record = self.chunk.get().add(self.used_words.get());
            // The recorder's core has these lines from their last use, and the program's next atomic
            // instruction would wait for our stores to win them back.
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchw [{} + 768]", in(reg) record, options(nostack, preserves_flags, readonly));
            record.write(head.word(body_words));
            fill(std::slice::from_raw_parts_mut(record.add(1), body_words));
            self.descriptor.get().unwrap_unchecked().committed_words.store(used as u32, Release);
        }
        self.used_words.set(used);
    }

    #[cold]
    #[inline(never)]
    fn make_room(&self, body_words: usize) -> bool {
        body_words < CHUNK_WORDS && sys::keeping_errno(|| self.open_chunk()).is_some()
    }

    #[cold]
    fn count_drop(&self, channel: u8, events: u64) {
        self.dropped_since_chunk.set(true);
        if let Some(dropped) = Link::existing().and_then(|link| link.region.header().dropped.get(usize::from(channel)))
        {
            dropped.fetch_add(events, Relaxed);
        }
    }

    /// The link of this process, made if need be.
    pub fn connect(&self) -> Option<&'static Link> {
        if self.busy.replace(true) {
            return Link::existing();
        }
        let link = sys::keeping_errno(Link::get);
        self.busy.set(false);
        link
    }

    fn open_chunk(&self) -> Option<()> {
        let link = Link::get()?;
        if !self.is_linked() {
            // After a fork, the chunk in hand is the parent's.
            self.descriptor.set(None);
            self.capacity_words.set(0);
            self.link.set(Some(link));
            self.watch_for_exit();
        }
        self.close_chunk();
        let previous = self.descriptor.get();
        let claim = link.claim(previous.map(|chunk| (chunk, self.order.get())))?;
        let (descriptor, chunk) = (link.region.descriptor(claim.index), link.region.chunk(claim.index));
        let mut flags = u32::from(self.dropped_since_chunk.take()) * chunk_flag::AFTER_DROP;
        match previous {
            None => flags |= chunk_flag::FIRST,
            // Only a thread that filled one chunk is likely to touch every page of a fresh one.
            Some(_) if descriptor.order.load(Relaxed) == 0 => sys::populate(chunk.cast(), CHUNK_BYTES),
            Some(_) => {}
        }
        // Release: a recorder that sees this claim also sees the thread's earlier chunks complete.
        self.order.set(link.region.header().claims.fetch_add(1, Release) + 1);
        descriptor.order.store(self.order.get(), Relaxed);
        descriptor.tid.store(if self.hidden.get() { 0 } else { sys::tid() }, Relaxed);
        descriptor.flags.store(flags, Relaxed);
        descriptor.stall_ticks.iter().zip(claim.stall_ticks).for_each(|(place, ticks)| place.store(ticks, Relaxed));
        descriptor.exit_ticks.store(0, Relaxed);
        descriptor.committed_words.store(0, Relaxed);
        descriptor.state.store(chunk_state::OPEN, Release);
        self.descriptor.set(Some(descriptor));
        self.chunk.set(chunk);
        self.used_words.set(0);
        self.capacity_words.set(CHUNK_WORDS);
        Some(())
    }

    #[cold]
    fn close_chunk(&self) {
        if let (Some(link), Some(descriptor), 1..) =
            (self.link.get(), self.descriptor.get(), self.capacity_words.take())
        {
            link.region.header().filled.fetch_add(1, Relaxed);
            descriptor.state.store(chunk_state::FULL, Release);
        }
    }

    /// glibc stores the first 32 keys without allocating, and ours is among the first made.
    fn watch_for_exit(&self) {
        static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            // SAFETY: the pointer is valid, and the destructor lives as long as the process.
            (unsafe { libc::pthread_key_create(&mut key, Some(on_thread_exit)) } == 0).then_some(key)
        });
        if let Some(key) = *key {
            // SAFETY: the value is never dereferenced.
            unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
        }
    }

    fn exit(&self) {
        if self.exit_rounds.get() + 1 < EXIT_ROUNDS {
            self.exit_rounds.set(self.exit_rounds.get() + 1);
            return self.watch_for_exit();
        }
        self.locks.stop_waiting();
        functions::flush_at_end(self);
        hooks::threads::record_own_name(self);
        self.exit_rounds.set(EXIT_ROUNDS);
        self.busy.set(true);
        if let (Some(link), Some(descriptor), 1..) = (self.link.get(), self.descriptor.get(), self.capacity_words.get())
            && self.is_linked()
        {
            descriptor.exit_ticks.store(link.config.clock.ticks(), Relaxed);
            self.close_chunk();
        }
        self.busy.set(false);
    }

    /// Runs `work` as the tool: the locks it takes and the threads it starts stay out of the trace.
    #[inline]
    pub fn as_tool<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.inside_tool.replace(true);
        let result = work();
        self.inside_tool.set(before);
        result
    }
}

extern "C" fn on_thread_exit(_: *mut c_void) {
    sys::keeping_errno(|| Thread::current().exit());
}
