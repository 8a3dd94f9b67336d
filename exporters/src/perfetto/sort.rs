//! An external merge sort of encoded events: by track, then start, then longest first.
//!
//! Sorted runs go to one unnamed file, as varints:
//!
//! ```text
//! run   = (track count item*)*
//! item  = change_of_start extent (2*length bytes | 2*number+1)      the latter for a shared body
//! ```

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use tracebus_plugin_api::TrackId;

use super::wire::{Wire, read_varint};

/// Small enough that the buffers stay in the processor's cache from run to run.
const RUN_BYTES: usize = 8 << 20;
/// Shared by the read buffers of all runs.
const MERGE_BYTES: usize = 16 << 20;
const MAX_HEAD_BYTES: usize = 50;

/// Orders items with the same start: rows come first, then slices from the longest, then points.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent(u64);

impl Extent {
    pub const POINT: Extent = Extent(0);
    pub const ROW: Extent = Extent(u64::MAX);

    #[inline]
    pub fn slice(duration_ns: u64) -> Self {
        Extent(duration_ns.min(u64::MAX - 2) + 1)
    }

    /// `None` for a point.
    #[inline]
    pub fn duration_ns(self) -> Option<u64> {
        self.0.checked_sub(1)
    }
}

pub struct Item<'a> {
    pub track: TrackId,
    pub start_ns: i64,
    pub extent: Extent,
    pub body: &'a [u8],
}

/// A body that many items have. It stays in memory.
#[derive(Clone, Copy)]
pub struct Shared(u32);

struct Entry {
    start_ns: i64,
    extent: Extent,
    /// The length or the number of its body, as a run has it.
    code: u32,
    /// Where a body of its own starts.
    at: u32,
}

pub struct Sorter {
    /// The entries of each track, and the tracks that have room for some.
    entries: Vec<Vec<Entry>>,
    touched: Vec<TrackId>,
    count: usize,
    bodies: Vec<u8>,
    shared: Vec<Vec<u8>>,
    file: File,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (entries, touched, bodies, shared, runs) = Default::default();
        Ok(Sorter { entries, touched, count: 0, bodies, shared, file: tempfile::tempfile_in(folder)?, runs })
    }

    #[inline(always)]
    pub fn push(&mut self, track: TrackId, start_ns: i64, extent: Extent, encode: impl FnOnce(&mut Vec<u8>)) {
        let at = self.bodies.len() as u32;
        encode(&mut self.bodies);
        self.add(track, Entry { start_ns, extent, code: (self.bodies.len() as u32 - at) << 1, at });
    }

    #[cold]
    pub fn share(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Shared {
        encode(self.shared.push_mut(Vec::new()));
        Shared(self.shared.len() as u32 - 1)
    }

    #[inline(always)]
    pub fn push_shared(&mut self, track: TrackId, start_ns: i64, extent: Extent, body: Shared) {
        self.add(track, Entry { start_ns, extent, code: body.0 << 1 | 1, at: 0 });
    }

    #[inline(always)]
    fn add(&mut self, track: TrackId, entry: Entry) {
        if track.index() >= self.entries.len() {
            self.entries.resize_with(track.index() + 1, Vec::new);
        }
        let entries = &mut self.entries[track.index()];
        if entries.capacity() == 0 {
            self.touched.push(track);
        }
        entries.push(entry);
        self.count += 1;
    }

    pub fn spill_if_full(&mut self) -> io::Result<()> {
        if self.count * size_of::<Entry>() + self.bodies.len() >= RUN_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        const WRITE_BYTES: usize = 128 << 10;
        let start = self.runs.last().map_or(0, |run| run.end);
        let (mut end, mut previous_ns) = (start, 0i64);
        let mut buffer = Vec::with_capacity(2 * WRITE_BYTES);
        let mut write = |buffer: &mut Vec<u8>| {
            end += buffer.len() as u64;
            self.file.write_all(buffer).map(|()| buffer.clear())
        };
        self.touched.sort_unstable();
        for track in std::mem::take(&mut self.touched) {
            let entries = &mut self.entries[track.index()];
            if entries.is_empty() {
                *entries = Vec::new();
                continue;
            }
            entries.sort_by_key(|entry| (entry.start_ns, Reverse(entry.extent)));
            buffer.varint(track.0.into());
            buffer.varint(entries.len() as u64);
            for &Entry { start_ns, extent, code, at } in &*entries {
                buffer.varint(start_ns.wrapping_sub(previous_ns) as u64);
                buffer.varint(extent.0);
                buffer.varint(code.into());
                if code & 1 == 0 {
                    buffer.extend_from_slice(&self.bodies[at as usize..][..code as usize >> 1]);
                }
                previous_ns = start_ns;
                if buffer.len() >= WRITE_BYTES {
                    write(&mut buffer)?;
                }
            }
            // The next run is likely to need as much, and fresh pages are slow.
            entries.shrink_to(2 * entries.len());
            entries.clear();
            self.touched.push(track);
        }
        write(&mut buffer)?;
        self.runs.push(start..end);
        self.bodies.clear();
        self.count = 0;
        Ok(())
    }

    /// Visits all items in order.
    pub fn merge(mut self, mut visit: impl FnMut(Item) -> io::Result<()>) -> io::Result<()> {
        self.spill()?;
        let read_bytes = (MERGE_BYTES / self.runs.len()).clamp(4 << 10, 128 << 10);
        let mut cursors: Vec<_> =
            self.runs.iter().map(|run| Cursor::new(&self.file, run.clone(), read_bytes)).collect();
        let mut queue = BinaryHeap::new();
        for (index, cursor) in cursors.iter_mut().enumerate() {
            if cursor.advance()? {
                queue.push(Reverse((cursor.key, index)));
            }
        }
        while let Some(Reverse((_, index))) = queue.pop() {
            // Runs rarely overlap, so one usually stays in the lead for long.
            let (cursor, runner_up) = (&mut cursors[index], queue.peek().map(|next| next.0));
            loop {
                let (track, start_ns, Reverse(extent)) = cursor.key;
                let body = match cursor.shared {
                    Some(number) => &self.shared[number],
                    None => &cursor.buffer[cursor.body.clone()],
                };
                visit(Item { track, start_ns, extent, body })?;
                if !cursor.advance()? {
                    break;
                } else if runner_up.is_some_and(|runner_up| runner_up < (cursor.key, index)) {
                    queue.push(Reverse((cursor.key, index)));
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Stands on one item of a run.
struct Cursor<'a> {
    file: &'a File,
    unread: Range<u64>,
    read_bytes: usize,
    buffer: Vec<u8>,
    key: (TrackId, i64, Reverse<Extent>),
    /// The items that follow on this track.
    left: u64,
    shared: Option<usize>,
    /// Empty if it is shared.
    body: Range<usize>,
}

impl<'a> Cursor<'a> {
    fn new(file: &'a File, unread: Range<u64>, read_bytes: usize) -> Self {
        Cursor {
            file,
            unread,
            read_bytes,
            buffer: Vec::new(),
            key: (TrackId(0), 0, Reverse(Extent::POINT)),
            left: 0,
            shared: None,
            body: 0..0,
        }
    }

    /// Moves to the next item; false at the end of the run.
    #[inline(always)]
    fn advance(&mut self) -> io::Result<bool> {
        let mut at = self.ensure(self.body.end, MAX_HEAD_BYTES)?;
        if at == self.buffer.len() {
            return Ok(false);
        }
        let mut varint = || read_varint(&self.buffer, &mut at);
        if self.left == 0 {
            (self.key.0, self.left) = (TrackId(varint() as u32), varint());
        }
        let (change_ns, extent, code) = (varint(), varint(), varint() as usize);
        (self.key.1, self.key.2) = (self.key.1.wrapping_add(change_ns as i64), Reverse(Extent(extent)));
        self.left -= 1;
        self.shared = (code & 1 == 1).then_some(code >> 1);
        let length = if self.shared.is_some() { 0 } else { code >> 1 };
        let at = self.ensure(at, length)?;
        self.body = at..at + length;
        Ok(true)
    }

    /// Makes `bytes` available from `at`, or as many as the run has left. Returns where `at` is now.
    #[inline(always)]
    fn ensure(&mut self, at: usize, bytes: usize) -> io::Result<usize> {
        if at + bytes <= self.buffer.len() || self.unread.is_empty() {
            Ok(at)
        } else {
            self.refill(at, bytes).map(|()| 0)
        }
    }

    #[cold]
    fn refill(&mut self, at: usize, bytes: usize) -> io::Result<()> {
        let kept = self.buffer.len() - at;
        let more = (bytes.max(self.read_bytes) as u64).min(self.unread.end - self.unread.start);
        self.buffer.copy_within(at.., 0);
        self.buffer.resize(kept + more as usize, 0);
        self.file.read_exact_at(&mut self.buffer[kept..], self.unread.start)?;
        self.unread.start += more;
        Ok(())
    }
}
