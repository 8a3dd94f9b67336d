//! Records of a loaded plugin's channel. One that runs in the recorder writes the same records, to a queue.
//!
//! Kinds, names, tracks and stacks are dictionary entries, each a [`pack`]ed list:
//!
//! | entry | parts |
//! |---|---|
//! | kind | name, shape, then name, type and unit of each field |
//! | name | the text |
//! | track | the parent's id, name |
//! | stack | each function |

/// The head holds the kind's entry. The body is `[track | name << 32, start, end, absent]`, a word for each
/// field, then the bytes of the text fields end to end; a text field's word is its length. The low bits of the
/// op are the event's flags.
pub const EVENT: u8 = 0x80;
pub const EVENT_WORDS: usize = 4;
/// The head holds the reason's entry, and the body the number of events lost.
pub const GAP: u8 = 0;
/// The head holds the note's entry.
pub const NOTE: u8 = 1;

/// Joins any bytes so that they can be told apart again, and adds no NUL.
pub fn pack<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Vec<u8> {
    parts
        .into_iter()
        .flat_map(|part| [format!("{}:", part.as_ref().len()).as_bytes(), part.as_ref()].concat())
        .collect()
}

/// The parts, up to any damage.
pub fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let colon = bytes.iter().position(|&byte| byte == b':')?;
        let length = std::str::from_utf8(&bytes[..colon]).ok()?.parse().ok()?;
        let part;
        (part, bytes) = bytes[colon + 1..].split_at_checked(length)?;
        Some(part)
    })
}

/// The variable that tells the agent to start a plugin on this channel. Its value is packed: the library's path,
/// the collector's index in it, then the name and value of each setting.
pub fn variable(channel: u8) -> String {
    format!("TRACEBUS_AGENT_PLUGIN_{channel}")
}
