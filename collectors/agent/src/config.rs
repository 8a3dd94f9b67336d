//! What the recorder asked for, read once from the environment.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::clock::Clock;
use crate::protocol::variables;
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    Off,
    Contended,
    All,
}

pub struct Config {
    pub socket: libc::sockaddr_un,
    pub clock: Clock,
    pub drop_when_full: bool,
    /// Filled chunks that may wait for the recorder.
    pub backlog_chunks: u64,
    pub locks: LockMode,
}

static CONFIG: OnceLock<Option<Config>> = OnceLock::new();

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
    CONFIG.get_or_init(read).as_ref()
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
    })
}
