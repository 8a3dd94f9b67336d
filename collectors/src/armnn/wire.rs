//! Reads the integers and strings of Arm NN's packets. All are little-endian, and none is aligned.

use std::fmt;

/// What is wrong with a stream, and at which of its bytes.
#[derive(Debug)]
pub struct Fault {
    pub offset: u64,
    pub what: String,
    /// More bytes would have mended it.
    pub is_short: bool,
}

impl Fault {
    #[cold]
    pub fn at(offset: u64, what: impl Into<String>) -> Box<Fault> {
        Box::new(Fault { offset, what: what.into(), is_short: false })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "byte {}: {}", self.offset, self.what)
    }
}

pub type Decoded<T> = Result<T, Box<Fault>>;

/// The rest of a packet.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    /// Of the next byte, in the stream.
    pub offset: u64,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(length).ok_or_else(|| self.short(length))?;
        (self.rest, self.offset) = (rest, self.offset + length as u64);
        Ok(taken)
    }

    #[cold]
    fn short(&self, length: usize) -> Box<Fault> {
        let what = format!("bad length: {length} bytes are needed, but the packet has {} more", self.rest.len());
        Box::new(Fault { offset: self.offset, what, is_short: true })
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.take(N).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    pub fn u16(&mut self) -> Decoded<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A count, which takes the upper half of a word.
    pub fn count(&mut self) -> Decoded<u32> {
        Ok(self.u32()? >> 16)
    }

    /// Reads an offset, and goes that far from `base`.
    pub fn follow(&mut self, mut base: Cursor<'a>) -> Decoded<Cursor<'a>> {
        let (offset, distance) = (self.offset, self.u32()?);
        base.take(distance as usize)
            .map_err(|_| Fault::at(offset, format!("the offset {distance} leaves its packet")))?;
        Ok(base)
    }

    /// A length that counts the final NUL, the ASCII text, and padding to a multiple of 4.
    #[inline]
    pub fn padded_string(&mut self) -> Decoded<&'a str> {
        let (offset, length) = (self.offset, self.u32()? as usize);
        let bytes = self.take(length.next_multiple_of(4)).map_err(|fault| Fault {
            offset,
            what: format!("bad string: its length of {length} leaves the packet"),
            ..*fault
        })?;
        match bytes[..length].split_last() {
            Some((0, text)) => ascii(text, offset),
            _ => Err(Fault::at(offset, "bad string: it does not end with NUL")),
        }
    }

    /// The bytes up to a NUL.
    pub fn plain_string(self) -> Decoded<String> {
        let end = memchr::memchr(0, self.rest).ok_or_else(|| Fault::at(self.offset, "bad string: it has no end"))?;
        Ok(String::from_utf8_lossy(&self.rest[..end]).into_owned())
    }
}

/// `offset` is that of the length, which comes before the text.
#[inline]
pub fn ascii(text: &[u8], offset: u64) -> Decoded<&str> {
    match text.iter().position(|byte| !(1..128).contains(byte)) {
        None => Ok(str::from_utf8(text).unwrap_or_default()),
        Some(at) => {
            let what = format!("bad string: it holds {:#04x}, at byte {}", text[at], offset + 4 + at as u64);
            Err(Fault::at(offset, what))
        }
    }
}
