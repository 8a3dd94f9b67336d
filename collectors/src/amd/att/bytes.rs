//! A stream as a moving window of bytes.

use std::io::{self, Read};

const READ_BYTES: usize = 256 << 10;
/// The hardware writes its buffer in blocks of this size.
pub const BLOCK_BYTES: u64 = 32;

pub struct Bytes {
    input: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// The first unused byte.
    pub at: usize,
    /// The offset in the stream of the buffer's start.
    base: u64,
    ended: bool,
    /// What ended the stream early.
    pub error: Option<io::Error>,
}

impl Bytes {
    pub fn new(input: Box<dyn Read + Send>) -> Self {
        Bytes { input, buffer: Vec::new(), at: 0, base: 0, ended: false, error: None }
    }

    pub fn offset(&self) -> u64 {
        self.base + self.at as u64
    }

    /// How many bytes were read so far.
    pub fn length(&self) -> u64 {
        self.base + self.buffer.len() as u64
    }

    /// The unused bytes: at least `wanted`, unless the stream has fewer.
    #[inline(always)]
    pub fn window(&mut self, wanted: usize) -> &mut [u8] {
        if self.at + wanted > self.buffer.len() && !self.ended {
            self.refill(wanted);
        }
        &mut self.buffer[self.at..]
    }

    /// The next `N` bytes, with zeros past the end, and how many bytes are at hand.
    #[inline(always)]
    pub fn peek<const N: usize>(&mut self) -> ([u8; N], usize) {
        let window = self.window(N);
        match window.first_chunk() {
            Some(bytes) => (*bytes, window.len()),
            None => (std::array::from_fn(|at| window.get(at).copied().unwrap_or(0)), window.len()),
        }
    }

    #[cold]
    fn refill(&mut self, wanted: usize) {
        self.buffer.drain(..self.at);
        (self.base, self.at) = (self.offset(), 0);
        let more = wanted.max(READ_BYTES);
        match self.input.by_ref().take(more as u64).read_to_end(&mut self.buffer) {
            Ok(count) => self.ended = count < more,
            Err(error) => (self.ended, self.error) = (true, Some(error)),
        }
    }
}
