//! The memory that one process shares with the recorder.
//!
//! ```text
//! | Header | one Descriptor per chunk | dictionary | chunk 0 | chunk 1 | ...
//! ```
//!
//! A chunk goes round these states:
//!
//! ```text
//!           a thread takes its bit from `free`,         the thread moves on,
//!           or a new index from `chunks_used`           or exits
//!   FREE -------------------------------------> OPEN -----------------------> FULL
//!     ^                                                                        |
//!     +---------------- the recorder has read it all, and sets its bit --------+
//! ```
//!
//! The owning thread writes a descriptor while it is FREE, publishes it by storing OPEN, and publishes each
//! record by a release store to `committed_words`. The recorder reads OPEN chunks too, so a committed
//! record is safe whatever happens to the program. It reads chunks by `order`, and only those claimed
//! before its pass began: the earlier chunks of their threads are then complete.
//!
//! The dictionary holds strings that many records refer to. It only grows, and an entry is written before
//! its number is handed out, so the recorder can look one up whenever it meets it.
//!
//! The program can scribble on all of this. The recorder copies first, and checks every index and length.

use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::CHANNELS;

pub const CHUNK_BYTES: usize = 32 << 10;
pub const CHUNK_WORDS: usize = CHUNK_BYTES / 8;
const HEADER_BYTES: usize = 64 << 10;
const DICTIONARY_BYTES_PER_CHUNK: usize = 2 << 10;
const BYTES_PER_CHUNK: usize = size_of::<Descriptor>() + DICTIONARY_BYTES_PER_CHUNK + CHUNK_BYTES;
/// The file is sparse, so unused chunks cost only address space.
const MAX_CHUNKS: usize = 128 << 10;

pub mod chunk_state {
    pub const FREE: u32 = 0;
    pub const OPEN: u32 = 1;
    pub const FULL: u32 = 2;
}

pub mod chunk_flag {
    /// The first chunk of a thread, whose tid may have been another's.
    pub const FIRST: u32 = 1;
    /// The thread dropped records since its last chunk.
    pub const AFTER_DROP: u32 = 2;
}

#[repr(C)]
pub struct Header {
    /// Written by the process: chunks claimed so far, in all.
    pub claims: AtomicU64,
    /// Chunks that became FULL, in all.
    pub filled: AtomicU64,
    /// No chunk at or past this index has been touched.
    pub chunks_used: AtomicU64,
    pub dictionary_words: AtomicU64,
    /// Strings that did not fit the dictionary.
    pub lost_names: AtomicU64,
    /// Forked children that could not reach the recorder.
    pub lost_children: AtomicU64,
    /// Programs that it started, and could not tell the recorder of.
    pub lost_programs: AtomicU64,
    /// Not 0 once the process has called `exit` or `_exit`.
    pub exiting: AtomicU64,
    /// The window that it holds in the high half, and how often in the low. The recorder releases what is left.
    pub holds: AtomicU64,
    /// For CUDA and for ROCm, one of [`following`](super::gate::following); 0 if it is not in use.
    pub following: [AtomicU64; 2],
    /// Events dropped, by channel.
    pub dropped: [AtomicU64; CHANNELS],
    /// Written by the recorder: FULL chunks that it has freed, in all.
    pub drained: AtomicU64,
    /// Goes up with each pass of the recorder.
    pub heartbeat: AtomicU64,
    /// Not 0 once the recorder has stopped reading for good.
    pub closed: AtomicU64,
    /// A bit for each used chunk that is FREE again. Taking the lowest keeps the working set warm.
    pub free: [AtomicU64; MAX_CHUNKS / 64],
}

/// A cache line of its own, since its thread writes it with every record.
#[repr(C, align(64))]
pub struct Descriptor {
    pub state: AtomicU32,
    pub committed_words: AtomicU32,
    /// 0 for a thread of tracebus.
    pub tid: AtomicU32,
    pub flags: AtomicU32,
    /// The value of `claims` that this chunk took.
    pub order: AtomicU64,
    /// When the thread began and stopped waiting for this chunk; 0 if it did not wait.
    pub stall_ticks: [AtomicU64; 2],
    /// When the thread exited, if this is its last chunk; else 0.
    pub exit_ticks: AtomicU64,
}

const _: () = assert!(size_of::<Header>() <= HEADER_BYTES && size_of::<Descriptor>() == 64);

/// The size of a region, from which all offsets follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub chunks: usize,
}

impl Geometry {
    /// The largest region that fits; `None` if even the smallest does not.
    pub fn within(size_bytes: u64) -> Option<Self> {
        let chunks = size_bytes.saturating_sub(HEADER_BYTES as u64) / BYTES_PER_CHUNK as u64;
        let chunks = chunks.min(MAX_CHUNKS as u64) as usize / 64 * 64;
        (chunks > 0).then_some(Geometry { chunks })
    }

    pub fn size_bytes(self) -> usize {
        HEADER_BYTES + self.chunks * BYTES_PER_CHUNK
    }

    pub fn dictionary_words(self) -> usize {
        self.chunks * DICTIONARY_BYTES_PER_CHUNK / 8
    }

    fn dictionary_offset(self) -> usize {
        HEADER_BYTES + self.chunks * size_of::<Descriptor>()
    }

    fn chunk_offset(self, index: usize) -> usize {
        self.dictionary_offset() + self.dictionary_words() * 8 + index * CHUNK_BYTES
    }
}

/// A view of a mapped region. Its methods panic on an index past the geometry.
pub struct Region {
    base: *mut u8,
    pub geometry: Geometry,
}

// SAFETY: the memory is shared by design; all access is atomic or a plain copy.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// # Safety
    /// `base` must be a mapping of the geometry's size that outlives the view, and each part must be
    /// accessible before it is used.
    pub unsafe fn new(base: *mut u8, geometry: Geometry) -> Self {
        Region { base, geometry }
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the header starts the mapping, and any bits are valid atomics.
        unsafe { &*self.base.cast() }
    }

    pub fn descriptor(&self, index: usize) -> &Descriptor {
        assert!(index < self.geometry.chunks);
        // SAFETY: in bounds and aligned, and any bits are valid atomics.
        unsafe { &*self.base.add(HEADER_BYTES).cast::<Descriptor>().add(index) }
    }

    pub fn chunk(&self, index: usize) -> *mut u64 {
        assert!(index < self.geometry.chunks);
        self.base.wrapping_add(self.geometry.chunk_offset(index)).cast()
    }

    /// The first word of the dictionary. An entry is its length in bytes, then the bytes; its number is
    /// the offset of those bytes in words, so 0 is never an entry.
    pub fn dictionary(&self) -> *mut u64 {
        self.base.wrapping_add(self.geometry.dictionary_offset()).cast()
    }

    /// Fills `out` from a chunk, starting at the word `from`.
    pub fn copy_chunk(&self, index: usize, from: usize, out: &mut [u64]) {
        assert!(from + out.len() <= CHUNK_WORDS);
        // SAFETY: in bounds, and any bits are valid words.
        unsafe { ptr::copy_nonoverlapping(self.chunk(index).add(from), out.as_mut_ptr(), out.len()) };
    }

    /// A copy of a dictionary entry; `None` if there is no such entry.
    pub fn copy_entry(&self, entry: u32) -> Option<Vec<u8>> {
        let entry = entry as usize;
        let room_words = self.geometry.dictionary_words().checked_sub(entry).filter(|_| entry > 0)?;
        // SAFETY: the length word and the bytes after it were checked to lie in the dictionary.
        unsafe {
            let length = self.dictionary().add(entry - 1).read_volatile() as usize;
            let mut bytes = vec![0; Some(length).filter(|&length| length <= room_words * 8)?];
            ptr::copy_nonoverlapping(self.dictionary().add(entry).cast(), bytes.as_mut_ptr(), length);
            Some(bytes)
        }
    }
}
