//! What the agent and the recorder agree on. Both come from one build, so nothing here is versioned.

pub mod gpu;
pub mod locks;
mod message;
pub mod plugins;
mod record;
mod region;
pub mod threads;

pub use message::{Announcement, MAX_TEXT_BYTES, News};
pub use record::{CHANNELS, Head, Record, channel, records};
pub use region::{CHUNK_BYTES, CHUNK_WORDS, Descriptor, Geometry, Header, Region, chunk_flag, chunk_state};

/// The environment variables that configure the agent.
pub mod variables {
    use std::ffi::CStr;

    pub const SOCKET: &CStr = c"TRACEBUS_AGENT_SOCKET";
    /// `tsc` or `boottime`.
    pub const CLOCK: &CStr = c"TRACEBUS_AGENT_CLOCK";
    /// `wait` or `drop`.
    pub const ON_FULL: &CStr = c"TRACEBUS_AGENT_ON_FULL";
    pub const BACKLOG_CHUNKS: &CStr = c"TRACEBUS_AGENT_BACKLOG_CHUNKS";
    /// `contended` or `all`.
    pub const LOCKS: &CStr = c"TRACEBUS_AGENT_LOCKS";
    /// The path of a CUPTI library to use if the program has loaded none.
    pub const CUPTI: &CStr = c"TRACEBUS_AGENT_CUPTI";

    /// A name as the recorder needs it.
    pub fn name(variable: &CStr) -> String {
        variable.to_string_lossy().into_owned()
    }
}
