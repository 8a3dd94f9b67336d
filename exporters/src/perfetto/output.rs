//! Gathers packets into blocks, compresses them on all cores, and writes them in order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::Compression;
use super::fields::{packet, trace};
use super::wire::Wire;

/// Perfetto asks for compressed packets under 512 KB.
const BLOCK_BYTES: usize = 400 << 10;
const MAX_WORKERS: usize = 16;

type Job = (Vec<u8>, Sender<io::Result<Vec<u8>>>);

pub struct Output {
    file: File,
    block: Vec<u8>,
    /// `None` without compression.
    jobs: Option<Sender<Job>>,
    in_flight: VecDeque<Receiver<io::Result<Vec<u8>>>>,
    max_in_flight: usize,
}

impl Output {
    pub fn create(path: &Path, compression: Compression) -> io::Result<Self> {
        let workers = thread::available_parallelism()?.get().min(MAX_WORKERS);
        let (jobs, queue) = unbounded::<Job>();
        let jobs = (compression != Compression::None).then_some(jobs);
        for _ in jobs.iter().flat_map(|_| 0..workers) {
            let queue = queue.clone();
            thread::Builder::new().name("compress".into()).spawn(move || {
                queue.iter().for_each(|(block, done)| _ = done.send(compress(&block, compression)));
            })?;
        }
        let file = File::create(path)?;
        Ok(Output { file, block: Vec::new(), jobs, in_flight: VecDeque::new(), max_in_flight: 3 * workers })
    }

    #[inline(always)]
    pub fn packet(&mut self, contents: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.raw(|out| out.message(trace::PACKET, contents))
    }

    /// `packet` appends one whole packet.
    #[inline(always)]
    pub fn raw(&mut self, packet: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        packet(&mut self.block);
        if self.block.len() >= BLOCK_BYTES { self.end_block(self.max_in_flight) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_block(0)
    }

    #[inline(never)]
    fn end_block(&mut self, leave_in_flight: usize) -> io::Result<()> {
        let Some(jobs) = &self.jobs else { return self.file.write_all(&self.block).map(|()| self.block.clear()) };
        let (done, result) = bounded(1);
        // A copy, so that packets are always built in memory that no other core has read.
        jobs.send((self.block.clone(), done)).map_err(io::Error::other)?;
        self.block.clear();
        self.in_flight.push_back(result);
        for result in self.in_flight.drain(..self.in_flight.len().saturating_sub(leave_in_flight)) {
            self.file.write_all(&result.recv().map_err(io::Error::other)??)?;
        }
        Ok(())
    }
}

/// One packet that holds the block.
fn compress(block: &[u8], compression: Compression) -> io::Result<Vec<u8>> {
    let (field, bytes) = if compression == Compression::Zstd {
        (packet::ZSTD_PACKETS, zstd::bulk::compress(block, 1)?)
    } else {
        let mut encoder =
            flate2::write::ZlibEncoder::new(Vec::with_capacity(block.len() / 2), flate2::Compression::fast());
        encoder.write_all(block)?;
        (packet::DEFLATE_PACKETS, encoder.finish()?)
    };
    let mut out = Vec::with_capacity(bytes.len() + 16);
    out.message(trace::PACKET, |out| out.bytes(field, bytes));
    Ok(out)
}
