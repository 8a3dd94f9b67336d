//! Records: a head word, then as many more words as it says.
//!
//! ```text
//! bit 0         8         16            32                        64
//!     | channel | op      | words in all | 32 bits for the op's use |
//! ```

/// How many channels there are.
pub const CHANNELS: usize = 64;

/// Each collector has a channel of its own.
pub mod channel {
    pub const THREADS: u8 = 0;
    pub const LOCKS: u8 = 1;
    pub const GPU: u8 = 2;
    pub const MARKERS: u8 = 3;
    pub const CONTROL: u8 = 4;
    pub const ARMNN: u8 = 9;
    pub const GPU_COUNTERS: u8 = 10;
    pub const PC_SAMPLING: u8 = 11;
    pub const THREAD_TRACE: u8 = 12;
    pub const FUNCTIONS: u8 = 13;
    /// From here on, they go to loaded plugins.
    pub const FIRST_PLUGIN: u8 = 16;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub channel: u8,
    pub op: u8,
    pub small: u32,
}

impl Head {
    #[inline(always)]
    pub const fn word(self, body_words: usize) -> u64 {
        self.channel as u64 | ((self.op as u64) << 8) | ((body_words as u64 + 1) << 16) | ((self.small as u64) << 32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub head: Head,
    pub body: &'a [u64],
}

/// The records in `words`, up to the first whose length is impossible.
#[inline]
pub fn records(mut words: &[u64]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let head = *words.first()?;
        let (record, rest) = words.split_at_checked(usize::from((head >> 16) as u16))?;
        let body = record.get(1..)?;
        words = rest;
        Some(Record { head: Head { channel: head as u8, op: (head >> 8) as u8, small: (head >> 32) as u32 }, body })
    })
}
