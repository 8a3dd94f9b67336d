//! The capture file: the bus, serialised.
//!
//! ```text
//! file  = "TRACEBUS" version:u32 frame*
//! frame = crc32:u32 type:u32 stored_bytes:u32 raw_bytes:u32 first_ns:i64 last_ns:i64 zstd(payload)
//! ```
//!
//! Integers are little-endian. The checksum covers the rest of the frame. A payload is a run of JSON
//! definitions, or one batch (see `columns`); an empty frame of the third type ends the file. Frames are
//! only appended, so the start of a capture is a capture.

mod columns;
mod reader;
mod ring;
mod writer;

pub use columns::Codec;
pub use reader::{Filter, read, read_filtered};
pub use ring::Limits;
pub use writer::{Remote, Writer};

/// The name of its source.
pub const SOURCE: &str = "capture";
pub const FILE_NAME: &str = "capture.tbus";

const MAGIC: &[u8; 8] = b"TRACEBUS";
const VERSION: u32 = 1;

const DEFINITIONS: u32 = 1;
const EVENTS: u32 = 2;
const END: u32 = 3;

/// The writer starts a new frame at this size. Only a single huge event or definition makes one larger.
const USUAL_PAYLOAD_BYTES: usize = 768 << 10;
const MAX_PAYLOAD_BYTES: usize = 16 << 20;

const HEAD_BYTES: usize = 32;
