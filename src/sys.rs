//! The system calls that need `unsafe`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io::IoSliceMut;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg};
use nix::sys::stat::{Mode, umask};
use tracebus_agent::protocol::{Geometry, Region};

/// The state that tracebus changes in itself, and that a recorded program must get as it was.
#[derive(Clone, Copy)]
pub struct Inherited {
    umask: Mode,
    pub signal_mask: SigSet,
    dispositions: [(Signal, SigHandler); 3],
}

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's start-up code, which ignores SIGPIPE without saying how it was.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember_sigpipe() {
        // SAFETY: all zeros is a valid action, and the call only reads the disposition into it.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action
        };
        SIGPIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
    }
    remember_sigpipe
};

pub fn prepare_process() -> Inherited {
    let inherited_umask = umask(Mode::S_IWGRP | Mode::S_IWOTH);
    umask(inherited_umask | Mode::S_IWGRP | Mode::S_IWOTH);
    // A file-size limit must fail the write, not end the process; and an ignored SIGCHLD would hide statuses.
    let [file_size, child] = [(Signal::SIGXFSZ, SigHandler::SigIgn), (Signal::SIGCHLD, SigHandler::SigDfl)]
        // SAFETY: neither disposition is a function.
        .map(|(number, handler)| (number, unsafe { signal(number, handler) }.unwrap_or(SigHandler::SigDfl)));
    let pipe = if SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed) { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // Batches and blocks are freed and allocated thousands of times a second. Without this, glibc hands
    // their pages back to the kernel each time.
    // SAFETY: only sets thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
    }
    Inherited {
        umask: inherited_umask,
        signal_mask: SigSet::thread_get_mask().unwrap_or(SigSet::empty()),
        dispositions: [file_size, child, (Signal::SIGPIPE, pipe)],
    }
}

impl Inherited {
    pub fn restore_in(self, command: &mut Command) {
        // SAFETY: the closure makes only async-signal-safe calls, and restores dispositions that exec left.
        unsafe {
            command.pre_exec(move || {
                umask(self.umask);
                self.dispositions.iter().try_for_each(|&(number, handler)| signal(number, handler).map(drop))?;
                Ok(self.signal_mask.thread_set_mask()?)
            });
        }
    }
}

/// Reaps one child that has ended, and returns its pid and raw status. `Err` means that there are no children.
///
/// `nix` cannot report a death by a real-time signal.
pub fn reap() -> nix::Result<Option<(i32, i32)>> {
    let mut status = 0;
    // SAFETY: the pointer is valid for the call.
    let pid = nix::errno::Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
    Ok((pid > 0).then_some((pid, status)))
}

pub struct Datagram {
    pub length: usize,
    pub sender: Option<UnixCredentials>,
    pub file: Option<File>,
}

/// The next datagram, if one is waiting.
pub fn receive(socket: &UnixDatagram, buffer: &mut [u8]) -> Option<Datagram> {
    let mut control = nix::cmsg_space!(UnixCredentials, [i32; 1]);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let mut parts = [IoSliceMut::new(buffer)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags).ok()?;
    let mut datagram = Datagram { length: message.bytes, sender: None, file: None };
    for item in message.cmsgs().into_iter().flatten() {
        match item {
            ControlMessageOwned::ScmCredentials(sender) => datagram.sender = Some(sender),
            ControlMessageOwned::ScmRights(files) => {
                // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
                files.into_iter().for_each(|file| datagram.file = Some(unsafe { File::from_raw_fd(file) }));
            }
            _ => {}
        }
    }
    Some(datagram)
}

/// A process's region, mapped into the recorder.
pub struct Mapping {
    base: NonNull<c_void>,
    pub region: Region,
}

impl Mapping {
    pub fn new(file: &File) -> Result<Self> {
        let seals = SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS)?);
        ensure!(seals.contains(SealFlag::F_SEAL_SHRINK), "its memory is not sealed");
        let geometry = Geometry::within(file.metadata()?.len()).context("its memory is too small")?;
        let length = NonZeroUsize::new(geometry.size_bytes()).context("its memory is empty")?;
        // SAFETY: the file covers the geometry and cannot shrink, and the view ends with the mapping.
        unsafe {
            let base = mmap(None, length, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED, file, 0)?;
            Ok(Mapping { base, region: Region::new(base.as_ptr().cast(), geometry) })
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every borrow of the region has ended.
        _ = unsafe { munmap(self.base, self.region.geometry.size_bytes()) };
    }
}
