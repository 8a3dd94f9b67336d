//! The memory through which the kernel hands over the records of a perf event.
//!
//! ```text
//! | a page with `data_head` and `data_tail` | a ring of records, each a whole number of words |
//! ```
//!
//! The kernel moves the head, and never writes past the tail, which we move.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::perf::bindings::perf_event_mmap_page;

pub struct Ring {
    base: *mut perf_event_mmap_page,
    page_bytes: usize,
    ring_bytes: usize,
    /// Holds a record that wraps around.
    joined: Vec<u64>,
}

// SAFETY: this value owns the mapping.
unsafe impl Send for Ring {}

impl Ring {
    /// `ring_bytes` is a power of two, and at least a page. The mapping keeps the event open.
    pub fn map(event: &File, ring_bytes: usize) -> io::Result<Self> {
        // SAFETY: a query, and a new mapping at an address that the kernel chooses.
        let (page_bytes, base) = unsafe {
            let (page_bytes, protection) =
                (libc::sysconf(libc::_SC_PAGESIZE) as usize, libc::PROT_READ | libc::PROT_WRITE);
            let null = std::ptr::null_mut();
            (page_bytes, libc::mmap(null, page_bytes + ring_bytes, protection, libc::MAP_SHARED, event.as_raw_fd(), 0))
        };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Ring { base: base.cast(), page_bytes, ring_bytes, joined: Vec::new() })
    }

    /// Passes on each new record, with its header word.
    pub fn drain(&mut self, mut take: impl FnMut(&[u64])) {
        // SAFETY: both fields lie in the first page, and the kernel accesses them atomically.
        let [head, tail] = unsafe {
            [&raw mut (*self.base).data_head, &raw mut (*self.base).data_tail].map(|field| AtomicU64::from_ptr(field))
        };
        let (end, mut at, ring_words) =
            (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed), self.ring_bytes / 8);
        // SAFETY: callers stay in the ring, and between tail and head, which the kernel leaves alone.
        let words = |from: usize, count: usize| unsafe {
            std::slice::from_raw_parts(self.base.byte_add(self.page_bytes).cast::<u64>().add(from), count)
        };
        while at < end {
            let from = (at / 8) as usize % ring_words;
            let count = (words(from, 1)[0] >> 48) as usize / 8;
            if from + count <= ring_words {
                take(words(from, count));
            } else {
                self.joined.clear();
                self.joined.extend(words(from, ring_words - from).iter().chain(words(0, from + count - ring_words)));
                take(&self.joined);
            }
            at += count.max(1) as u64 * 8;
            tail.store(at, Ordering::Release);
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and no slice of it outlives `drain`.
        unsafe { libc::munmap(self.base.cast(), self.page_bytes + self.ring_bytes) };
    }
}
