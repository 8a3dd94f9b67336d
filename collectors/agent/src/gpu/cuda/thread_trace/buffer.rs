//! The device memory that `patch.cu` writes to, for one launch or for all the kernels of one graph.
//!
//! ```text
//! | header | launch | its waves ... | launch | its waves ... |    free    | ... instructions |
//! ```
//!
//! Up to the free space, everything is a cell of five words, and a wave's id is the number of its cell. Each wave
//! has its own, so no number of instructions can crowd it out. Instructions have four words, and are added from
//! the end; the header counts them, with those that did not fit.
//!
//! All the kernels of a graph are given the launch of its last node. They find their own in a directory, by grid id.

use super::api::{Sanitizer, checked};
use crate::gpu::cuda::parameters::Handle;
use crate::protocol::in_kernel::Wave;

const CELL_BYTES: u64 = 40;
const INSTRUCTION_BYTES: u64 = 32;
/// As in `patch.cu`.
const DIRECTORY_SLOTS: u64 = 1 << 16;
/// Items that are copied to the host at a time.
const PIECE: u64 = 1 << 16;

pub struct Buffer {
    api: &'static Sanitizer,
    start: u64,
    bytes: u64,
    used_cells: u64,
    /// Inside a launch, only pinned memory can be copied to. It has room for one piece.
    pinned: usize,
    directory: u64,
    /// Its address; 0 if there is none yet.
    last_launch: u64,
}

/// The cells of one launch's waves.
#[derive(Clone, Copy)]
pub struct Table {
    first_cell: u64,
    pub waves: u64,
}

impl Buffer {
    pub fn allocate(api: &'static Sanitizer, context: Handle, bytes: u64) -> Result<Self, String> {
        let (mut pinned, mut directory) = (std::ptr::null_mut(), 0);
        let (mut start, bytes) = (0, bytes - bytes % INSTRUCTION_BYTES);
        // SAFETY: the context is live. The large piece comes last, so that no failure keeps it from the program.
        unsafe {
            checked!(api, sanitizerAllocHost(context, &mut pinned, (PIECE * CELL_BYTES) as usize))?;
            checked!(api, sanitizerAlloc(context, &mut directory, 8 * DIRECTORY_SLOTS as usize))?;
            checked!(api, sanitizerAlloc(context, &mut start, bytes as usize))
                .map_err(|reason| format!("{reason}; set a smaller collectors.thread-trace.buffer"))?;
        }
        Ok(Buffer { api, start, bytes, used_cells: 1, pinned: pinned as usize, directory, last_launch: 0 })
    }

    fn address(&self, cell: u64) -> u64 {
        self.start + cell * CELL_BYTES
    }

    fn instruction_capacity(&self) -> u64 {
        (self.bytes - self.used_cells * CELL_BYTES) / INSTRUCTION_BYTES
    }

    pub fn clear(&mut self) {
        (self.used_cells, self.last_launch) = (1, 0);
    }

    /// Makes room for as many of a launch's waves as fit. Also returns what its patch must be given. `node` is the
    /// grid id of a kernel in a graph.
    pub fn add_launch(
        &mut self,
        waves: u64,
        entry_pc: u64,
        node: Option<u64>,
        stream: Handle,
    ) -> Result<(Table, u64), String> {
        let Some(room) = (self.bytes / CELL_BYTES).checked_sub(self.used_cells + 1).filter(|&room| room > 0) else {
            // The earlier kernels of a graph reach the directory through what this one is given.
            return Ok((Table { first_cell: 0, waves: 0 }, self.last_launch));
        };
        let (launch, table) =
            (self.address(self.used_cells), Table { first_cell: self.used_cells + 1, waves: waves.min(room) });
        self.used_cells = table.first_cell + table.waves;
        self.zero(self.address(table.first_cell), table.waves * CELL_BYTES, stream)?;
        self.store(self.start, &[0, self.instruction_capacity(), self.start + self.bytes], stream)?;
        let [grid_id, directory] = node.map_or([0; 2], |grid_id| [grid_id, self.directory]);
        self.store(launch, &[self.start, table.waves, entry_pc, grid_id, directory], stream)?;
        let is_first = std::mem::replace(&mut self.last_launch, launch) == 0;
        if node.is_some() {
            // Grid ids are unique only within one launch of a graph.
            if is_first {
                self.zero(directory, 8 * DIRECTORY_SLOTS, stream)?;
            }
            self.store(directory + 8 * (grid_id % DIRECTORY_SLOTS), &[launch], stream)?;
        }
        Ok((table, launch))
    }

    fn zero(&self, address: u64, bytes: u64, stream: Handle) -> Result<(), String> {
        // SAFETY: the callers' ranges lie in our memory.
        unsafe { checked!(self.api, sanitizerMemset(address, 0, bytes as usize, stream)) }
    }

    fn store(&self, address: u64, words: &[u64], stream: Handle) -> Result<(), String> {
        // SAFETY: as above. The driver has copied pageable memory by the time it returns.
        unsafe {
            checked!(self.api, sanitizerMemcpyHostToDeviceAsync(address, words.as_ptr(), size_of_val(words), stream))
        }
    }

    fn read<const WORDS: usize>(
        &self,
        (start, count): (u64, u64),
        stream: Handle,
        mut take: impl FnMut(&mut [[u64; WORDS]]),
    ) -> Result<(), String> {
        for first in (0..count).step_by(PIECE as usize) {
            let (address, count) = (start + first * 8 * WORDS as u64, PIECE.min(count - first) as usize);
            let items = self.pinned as *mut [u64; WORDS];
            // SAFETY: the caller's range lies in the buffer, and no item is longer than a cell.
            unsafe {
                checked!(self.api, sanitizerMemcpyDeviceToHost(items.cast(), address, count * 8 * WORDS, stream))?;
                take(std::slice::from_raw_parts_mut(items, count));
            }
        }
        Ok(())
    }

    /// Those that started, on the device's clock.
    pub fn waves(&self, table: Table, stream: Handle) -> Result<Vec<Wave>, String> {
        let (mut waves, mut indices) = (Vec::new(), 0..);
        self.read((self.address(table.first_cell), table.waves), stream, |cells| {
            for (&[start_ns, end_ns, barrier_ns, _, place], index) in cells.iter().zip(&mut indices) {
                let (id, unit, slot) = (table.first_cell as u32 + index, place as u32, (place >> 32) as u32);
                waves.extend((start_ns != 0).then_some(Wave { id, index, unit, slot, start_ns, end_ns, barrier_ns }));
            }
        })?;
        Ok(waves)
    }

    /// Returns how many did not fit.
    pub fn instructions(&self, stream: Handle, take: impl FnMut(&mut [[u64; 4]])) -> Result<u64, String> {
        let mut all = 0;
        self.read((self.start, 1), stream, |header: &mut [[u64; 1]]| all = header[0][0])?;
        let kept = all.min(self.instruction_capacity());
        self.read((self.start + self.bytes - kept * INSTRUCTION_BYTES, kept), stream, take)?;
        Ok(all - kept)
    }
}
