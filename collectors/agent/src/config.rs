//! What the recorder asked for, read once from the environment.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::clock::Clock;
use crate::protocol::functions::MAX_AGENT_DEPTH;
use crate::protocol::gate::Gate;
use crate::protocol::{armnn, variables};
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    Off,
    Contended,
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuCalls {
    Off,
    /// Those that launch, copy or wait.
    Work,
    All,
}

/// Whose functions are traced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FunctionScope {
    Rewritten,
    Program,
    /// The program, and the libraries that the recorder chooses.
    Libraries,
}

/// How the program takes part in choosing what is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    None,
    /// Its start and stop calls make the windows.
    Api,
    /// The named range does. A count of 0 has no end.
    Range {
        skip: u64,
        count: u64,
    },
    /// The recorder watches how long the named range takes.
    SlowRange,
}

pub struct Config {
    pub socket: libc::sockaddr_un,
    pub clock: Clock,
    pub drop_when_full: bool,
    /// Filled chunks that may wait for the recorder.
    pub backlog_chunks: u64,
    pub locks: LockMode,
    pub gpu_calls: GpuCalls,
    pub markers: bool,
    pub planner: Option<libc::sockaddr_un>,
    pub function_scope: FunctionScope,
    /// 0 for no limit.
    pub function_depth: usize,
    pub armnn_socket: Option<&'static [u8]>,
    pub armnn_force: bool,
    pub gate: &'static Gate,
    pub trigger: Trigger,
    pub range: Option<&'static [u8]>,
}

static CONFIG: OnceLock<Option<Config>> = OnceLock::new();

static LOCKS_ARE_CONTENDED: AtomicBool = AtomicBool::new(false);

/// One load, for the hooks of locks that nobody waits for. False until the settings have been read.
#[inline(always)]
pub fn traces_only_waits() -> bool {
    LOCKS_ARE_CONTENDED.load(Relaxed)
}

/// `None` if no recorder started this process.
#[inline(always)]
pub fn get() -> Option<&'static Config> {
    CONFIG.get().map_or_else(load, Option::as_ref)
}

#[cold]
fn load() -> Option<&'static Config> {
    // An allocator can take a lock while the dynamic loader runs, before there is an environment to read.
    if !sys::has_environment() {
        return None;
    }
    let config = CONFIG.get_or_init(|| sys::keeping_errno(read)).as_ref();
    config.inspect(|config| LOCKS_ARE_CONTENDED.store(config.locks == LockMode::Contended, Relaxed))
}

fn read() -> Option<Config> {
    let text = |name: &CStr| sys::variable(name).and_then(|value| value.to_str().ok());
    Some(Config {
        socket: sys::socket_address(sys::variable(variables::SOCKET)?)?,
        clock: if text(variables::CLOCK)? == "tsc" { Clock::Tsc } else { Clock::Boottime },
        drop_when_full: text(variables::ON_FULL)? == "drop",
        backlog_chunks: text(variables::BACKLOG_CHUNKS)?.parse().ok()?,
        locks: match text(variables::LOCKS) {
            Some("all") => LockMode::All,
            Some("contended") => LockMode::Contended,
            _ => LockMode::Off,
        },
        gpu_calls: match text(variables::GPU_CALLS) {
            Some("all") => GpuCalls::All,
            Some("work") => GpuCalls::Work,
            _ => GpuCalls::Off,
        },
        markers: text(variables::MARKERS).is_some(),
        planner: sys::variable(variables::PLANNER).and_then(sys::socket_address),
        function_scope: match text(variables::FUNCTIONS) {
            Some("libraries") => FunctionScope::Libraries,
            Some("program") => FunctionScope::Program,
            _ => FunctionScope::Rewritten,
        },
        function_depth: text(variables::FUNCTION_DEPTH).map_or(Ok(0), str::parse).ok()?.min(MAX_AGENT_DEPTH),
        trigger: match text(variables::TRIGGER).map(|words| words.split_once(' ').unwrap_or((words, ""))) {
            None => Trigger::None,
            Some(("api", _)) => Trigger::Api,
            Some(("slow", _)) => Trigger::SlowRange,
            Some((skip, count)) => Trigger::Range { skip: skip.parse().ok()?, count: count.parse().ok()? },
        },
        // A program may write its title over the original.
        range: sys::variable(variables::RANGE).and_then(|name| sys::lasting_copy(name.to_bytes())),
        armnn_socket: sys::variable(armnn::SOCKET).and_then(|name| sys::lasting_copy(name.to_bytes())),
        armnn_force: text(armnn::FORCE).is_some(),
        gate: Gate::map(sys::variable(variables::GATE)?)?,
    })
}
