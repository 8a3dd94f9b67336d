//! What the agent and the recorder agree on. Both come from one build, so nothing here is versioned.

pub mod armnn;
pub mod functions;
pub mod gate;
pub mod gpu;
pub mod in_kernel;
pub mod locks;
pub mod markers;
mod message;
pub mod plugins;
mod record;
mod region;
pub mod stack;
pub mod threads;

pub use message::{Announcement, MAX_TEXT_BYTES, News};
pub use record::{CHANNELS, Head, Record, channel, records};
pub use region::{CHUNK_BYTES, CHUNK_WORDS, Descriptor, Geometry, Header, Region, chunk_flag, chunk_state};

/// How the name of the agent's file starts.
pub const AGENT_FILE_PREFIX: &str = "libtracebus-agent-";

/// The name of the threads that the agent starts.
pub const AGENT_THREAD: &str = "tracebus-agent";

/// The environment variables that configure the agent.
pub mod variables {
    use std::ffi::CStr;

    pub const SOCKET: &CStr = c"TRACEBUS_AGENT_SOCKET";
    /// The path of the [`gate`](super::gate).
    pub const GATE: &CStr = c"TRACEBUS_AGENT_GATE";
    /// `api`, `slow`, or how many ranges to skip and to record, with a space between.
    pub const TRIGGER: &CStr = c"TRACEBUS_AGENT_TRIGGER";
    /// The name of the range that the trigger is about.
    pub const RANGE: &CStr = c"TRACEBUS_AGENT_RANGE";
    /// Set if markers are recorded.
    pub const MARKERS: &CStr = c"TRACEBUS_AGENT_MARKERS";
    /// `work` or `all`: which calls into GPU runtimes are recorded.
    pub const GPU_CALLS: &CStr = c"TRACEBUS_AGENT_GPU_CALLS";
    /// `tsc` or `boottime`.
    pub const CLOCK: &CStr = c"TRACEBUS_AGENT_CLOCK";
    /// `wait` or `drop`.
    pub const ON_FULL: &CStr = c"TRACEBUS_AGENT_ON_FULL";
    pub const BACKLOG_CHUNKS: &CStr = c"TRACEBUS_AGENT_BACKLOG_CHUNKS";
    /// `contended` or `all`.
    pub const LOCKS: &CStr = c"TRACEBUS_AGENT_LOCKS";
    /// The socket on which the recorder hands out plans for [`functions`](super::functions).
    pub const PLANNER: &CStr = c"TRACEBUS_AGENT_PLANNER";
    /// `program` or `libraries`: what to patch. If it is not set, only rewritten executables are traced.
    pub const FUNCTIONS: &CStr = c"TRACEBUS_AGENT_FUNCTIONS";
    pub const FUNCTION_DEPTH: &CStr = c"TRACEBUS_AGENT_FUNCTION_DEPTH";
    /// The path of a CUPTI library to use if the program has loaded none.
    pub const CUPTI: &CStr = c"TRACEBUS_AGENT_CUPTI";

    /// The variables through which runtimes find the agent.
    pub const CUDA_INJECTION: &str = "CUDA_INJECTION64_PATH";
    pub const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";
    pub const ROCM_TOOLS: &str = "ROCP_TOOL_LIBRARIES";
    pub const OPENCL_LAYERS: &str = "OPENCL_LAYERS";

    /// A name as the recorder needs it.
    pub fn name(variable: &CStr) -> String {
        variable.to_string_lossy().into_owned()
    }
}
