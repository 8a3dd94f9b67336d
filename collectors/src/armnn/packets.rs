//! The layouts of Arm NN's packets.
//!
//! ```text
//! packet = header:u32 length:u32 [sequence:u32] body
//! ```
//!
//! The top 6 bits of a header are its family. The timeline's family keeps a stream id in the header's low byte, and
//! its length in 24 bits, above which one bit announces a sequence number.

use super::wire::{Cursor, Decoded, Fault, ascii};

pub const METADATA: u32 = 0x0000_0000;
pub const ACKNOWLEDGEMENT: u32 = 0x0001_0000;
pub const COUNTER_DIRECTORY: u32 = 0x0002_0000;
pub const COUNTER_SELECTION: u32 = 0x0004_0000;
pub const TIMELINE_DIRECTORY: u32 = 0x0400_0000;
pub const TIMELINE: u32 = 0x0401_0000;
pub const COUNTER_CAPTURE: u32 = 0x0c00_0000;

pub const MAGIC: u32 = 0x4549_5434;
/// The largest body, unless the metadata names another size.
pub const USUAL_BODY_BYTES: usize = 4096;
const MAX_BODY_BYTES: usize = 1 << 20;
const TIMELINE_FAMILY: u32 = 1;

/// Reads what precedes a body, and returns the header and the body's length.
#[inline]
pub fn frame(cursor: &mut Cursor, max_body_bytes: usize) -> Decoded<(u32, usize)> {
    let (offset, mut header, mut length) = (cursor.offset, cursor.u32()?, cursor.u32()?);
    let is_numbered = header >> 26 == TIMELINE_FAMILY && length & (1 << 24) != 0;
    if header >> 26 == TIMELINE_FAMILY {
        (header, length) = (header & !0xff, length & !(1 << 24));
    }
    if length as usize > max_body_bytes {
        let what =
            format!("bad length: the packet at byte {offset} claims {length} bytes, and the most is {max_body_bytes}");
        return Err(Fault::at(offset + 4, what));
    }
    cursor.take(if is_numbered { 4 } else { 0 })?;
    Ok((header, length as usize))
}

/// A packet for the program.
pub fn command(header: u32, body: &[u8]) -> Vec<u8> {
    [&header.to_le_bytes(), &(body.len() as u32).to_le_bytes(), body].concat()
}

pub struct Metadata {
    pub max_body_bytes: usize,
    pub pid: u32,
    /// Such as `Armnn 22.0`, which is the version of the library's ABI.
    pub software: String,
    pub process_name: String,
    /// The headers of all packets that the program knows.
    pub headers: Vec<u32>,
}

impl Metadata {
    pub fn read(body: Cursor) -> Decoded<Self> {
        let mut cursor = body;
        match cursor.u32()? {
            MAGIC => {}
            magic if magic.swap_bytes() == MAGIC => {
                return Err(Fault::at(body.offset, "bad magic: the stream is big-endian, which is not supported"));
            }
            magic => return Err(Fault::at(body.offset, format!("bad magic: {magic:#010x} in place of {MAGIC:#010x}"))),
        }
        let (major, max_body_bytes, pid) = (cursor.u32()? >> 22, cursor.u32()? as usize, cursor.u32()?);
        if major != 1 {
            return Err(Fault::at(body.offset + 4, format!("the protocol's version is {major}, and only 1 is known")));
        }
        let mut text = || cursor.follow(body)?.plain_string();
        let (_info, _hardware, software, process_name) = (text()?, text()?, text()?, text()?);
        let mut versions = cursor.follow(body)?;
        let headers = (0..versions.count()?).map(|_| Ok(versions.u64()? as u32)).collect::<Decoded<_>>()?;
        let max_body_bytes = max_body_bytes.clamp(USUAL_BODY_BYTES, MAX_BODY_BYTES);
        Ok(Metadata { max_body_bytes, pid, software, process_name, headers })
    }
}

/// Checks the timeline directory, and returns the size of a thread id.
pub fn thread_id_bytes(mut body: Cursor) -> Decoded<usize> {
    let (offset, [_version, guid_bytes, thread_bytes]) = (body.offset, body.array()?);
    if guid_bytes != 8 || ![4, 8].contains(&thread_bytes) {
        let what = format!("bad length: GUIDs of {guid_bytes} bytes and thread ids of {thread_bytes} are not known");
        return Err(Fault::at(offset + 1, what));
    }
    for later in (0..body.u32()?).rev() {
        body.u32()?;
        (0..3).try_for_each(|_| body.padded_string().map(drop))?;
        // Arm NN sends this packet 4 bytes short, which cuts its last string.
        let mut last = body;
        if later == 0 && (last.u32()? as usize).next_multiple_of(4) == last.rest.len() + 4 {
            ascii(last.rest, body.offset)?;
        } else {
            body.padded_string()?;
        }
    }
    Ok(thread_bytes.into())
}

/// How two things in the model are related.
#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    Retention,
    Execution,
    Data,
    Label,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub relation: Relation,
    pub guid: u64,
    pub head: u64,
    pub tail: u64,
    /// A label or an event class; 0 for none.
    pub attribute: u64,
}

pub enum Message<'a> {
    Label { guid: u64, text: &'a str },
    Entity { guid: u64 },
    EventClass { guid: u64, label: u64 },
    Link(Link),
    Event { guid: u64, ticks: u64, tid: i64 },
}

impl<'a> Message<'a> {
    #[inline(always)]
    pub fn read(body: &mut Cursor<'a>, thread_id_bytes: usize) -> Decoded<Self> {
        let offset = body.offset;
        Ok(match body.u32()? {
            0 => Message::Label { guid: body.u64()?, text: body.padded_string()? },
            1 => Message::Entity { guid: body.u64()? },
            2 => Message::EventClass { guid: body.u64()?, label: body.u64()? },
            3 => {
                let relations = [Relation::Retention, Relation::Execution, Relation::Data, Relation::Label];
                let number = body.u32()?;
                let unknown = || Fault::at(offset + 4, format!("{number} is no kind of relationship"));
                let relation = *relations.get(number as usize).ok_or_else(unknown)?;
                let (guid, head, tail, attribute) = (body.u64()?, body.u64()?, body.u64()?, body.u64()?);
                Message::Link(Link { relation, guid, head, tail, attribute })
            }
            4 => {
                let ticks = body.u64()?;
                let tid = if thread_id_bytes == 8 { body.u64()? as i64 } else { body.u32()?.into() };
                Message::Event { ticks, tid, guid: body.u64()? }
            }
            id => return Err(Fault::at(offset, format!("{id} is no timeline message; a length before it may be bad"))),
        })
    }
}
