//! The `armnn` collector's variables and records.

use std::ffi::CStr;

/// The abstract name at which the recorder listens.
pub const SOCKET: &CStr = c"TRACEBUS_AGENT_ARMNN_SOCKET";
/// Set if profiling is to be turned on.
pub const FORCE: &CStr = c"TRACEBUS_AGENT_ARMNN_FORCE";

/// What the program asks for its socket. The kernel grants at most `net.core.wmem_max`.
pub const SEND_BUFFER_BYTES: i32 = 4 << 20;

/// Profiling was not turned on. The small value is the library's path, in the dictionary.
pub const UNKNOWN_LIBRARY: u8 = 0;
