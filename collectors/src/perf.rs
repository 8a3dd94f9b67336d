//! The system call that opens a perf event.
//!
//! An event with `inherit`, `disabled` and `enable_on_exec`, opened for pid 0 while collectors start, covers the
//! whole tree: that thread launches the program, and no thread of the recorder calls exec.

use std::fs::File;
use std::os::fd::FromRawFd;
use std::{fmt, io};

pub use perf_event_open_sys::bindings::{self, perf_event_attr};

/// The attributes of an event that follows the program and its descendants, in user mode only: an ordinary user may
/// not watch the kernel.
pub fn whole_tree(family: u32, config: u64) -> perf_event_attr {
    let mut attributes = perf_event_attr::default();
    (attributes.type_, attributes.config) = (family, config);
    attributes.set_inherit(1);
    attributes.set_disabled(1);
    attributes.set_enable_on_exec(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes
}

/// Opens an event on the thread `tid` (0 for this one), on one processor or on all.
pub fn open(mut attributes: perf_event_attr, tid: i32, cpu: Option<i32>) -> Result<File, OpenError> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attributes` is valid for the size that it states, and the kernel keeps no pointer to it.
    let descriptor =
        unsafe { perf_event_open_sys::perf_event_open(&mut attributes, tid, cpu.unwrap_or(-1), -1, flags) };
    if descriptor < 0 {
        return Err(OpenError::from(io::Error::last_os_error()));
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

#[derive(Debug)]
pub enum OpenError {
    /// The machine has no such event, as is usual for hardware events in a virtual machine.
    Unsupported,
    /// With the value of `kernel.perf_event_paranoid`.
    Forbidden(Option<i32>),
    Other(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.raw_os_error() == Some(libc::ENODEV) => OpenError::Unsupported,
            io::ErrorKind::NotFound | io::ErrorKind::Unsupported => OpenError::Unsupported,
            io::ErrorKind::PermissionDenied => {
                let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
                OpenError::Forbidden(level.ok().and_then(|level| level.trim().parse().ok()))
            }
            _ => OpenError::Other(error),
        }
    }
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SANDBOX: &str = "allow perf_event_open in the container's seccomp profile, or add CAP_PERFMON";
        match self {
            OpenError::Unsupported => write!(f, "this machine has no such perf event"),
            OpenError::Forbidden(Some(level @ 3..)) => write!(
                f,
                "perf events are forbidden: kernel.perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid=2`"
            ),
            OpenError::Forbidden(Some(level)) => {
                write!(f, "perf events are forbidden, although kernel.perf_event_paranoid is {level}; {SANDBOX}")
            }
            OpenError::Forbidden(None) => {
                write!(f, "perf events are forbidden, and kernel.perf_event_paranoid cannot be read; {SANDBOX}")
            }
            OpenError::Other(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                write!(f, "perf_event_open failed: {error}; raise `ulimit -n`")
            }
            OpenError::Other(error) => write!(f, "perf_event_open failed: {error}"),
        }
    }
}

impl std::error::Error for OpenError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_setting_its_value_and_the_remedy() {
        let [strict, sandboxed] = [4, 2].map(|level| OpenError::Forbidden(Some(level)).to_string());
        assert!(strict.contains("kernel.perf_event_paranoid is 4; run `sudo sysctl kernel.perf_event_paranoid=2`"));
        assert!(sandboxed.contains("kernel.perf_event_paranoid is 2; allow perf_event_open"));
    }
}
