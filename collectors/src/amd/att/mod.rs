//! A decoder for AMD's thread trace, also called ATT or SQTT. A stream holds one shader engine.
//!
//! ```text
//! bytes -> tokens -> gfx9 -> issue (timing) -> follow (place in the listing) -> timeline -> sink
//! bytes -> rdna --------------------------------------------------------------> timeline -> sink
//! ```
//!
//! Each stage keeps a bounded number of entries for each wave, so memory does not grow with the stream.

mod bytes;
mod clock;
mod code;
mod faults;
mod follow;
mod gfx9;
mod issue;
mod rdna;
mod registers;
mod stream;
mod timeline;
mod tokens;

use std::io::Read;

use tracebus_plugin_api::Result;

pub use clock::Realtime;
pub use code::{Address, Category, Executed, Line, Listing, Program, Sum};
pub use stream::{Anchor, Gpu, Stream};
pub use timeline::{Slot, Timeline};

use super::bits;
use bytes::Bytes;

/// Far past any real trace, and low enough that sums of times cannot overflow.
pub const MAX_CYCLE: i64 = 1 << 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Gfx9,
    /// With the number of its layout.
    Rdna(u64),
}

impl Format {
    /// The format and the header of a stream that starts with these bytes.
    pub fn of(head: &[u8]) -> Option<(Format, u64)> {
        let header = u64::from_le_bytes(*head.first_chunk()?);
        let format = match (bits(header, 6, 0), bits(header, 12, 7), bits(header, 15, 13)) {
            (0 | 0x11, 0, 4..=6) => Format::Gfx9,
            (0x11, layout @ 1..=5, _) => Format::Rdna(layout),
            _ => return None,
        };
        Some((format, header))
    }

    /// The shader engine, if the header names it.
    pub fn engine(head: &[u8]) -> Option<u64> {
        Format::of(head).filter(|(format, _)| *format == Format::Gfx9).map(|(_, header)| bits(header, 31, 26))
    }
}

/// Decodes a stream. `open` is called twice for gfx9, whose last realtime record comes after all its events.
pub fn decode(open: impl Fn() -> Result<Box<dyn Read + Send>>, stream: Stream) -> Result<()> {
    let mut bytes = Bytes::new(open()?);
    let refusal = match Format::of(bytes.window(8)) {
        Some((Format::Gfx9, header)) => {
            let realtime =
                if stream.clock_mhz.is_none() { gfx9::realtime(Bytes::new(open()?)) } else { Realtime::default() };
            let lacks_last_record = realtime.pairs.len() == 1;
            gfx9::decode(header, bytes, lacks_last_record, Timeline::new(stream, realtime));
            return Ok(());
        }
        Some((Format::Rdna(layout @ (3 | 4)), header)) => {
            rdna::decode(header, layout == 4, bytes, Timeline::new(stream, Realtime::default()));
            return Ok(());
        }
        Some((Format::Rdna(5), _)) => "it is from an MI400, whose trace tracebus does not decode",
        Some(_) => "it is from gfx10, whose trace tracebus does not decode",
        None => "it does not start with the header of a thread trace",
    };
    let remedy = "convert the ui_output folder that rocprofv3 made of it";
    stream.sink.gap(format!("{}, byte 0: {refusal}; {remedy}", stream.label), 0, None);
    Ok(())
}
