//! The system calls that patching needs.

use std::ffi::{CStr, c_int, c_long};
use std::ops::Range;

use crate::protocol::functions::Failure;
use crate::sys::{Fd, syscall};

const PAGE_BYTES: usize = 4096;
pub const CODE: c_int = libc::PROT_READ | libc::PROT_EXEC;
pub const ANY_ACCESS: c_int = CODE | libc::PROT_WRITE;

/// # Safety
/// Nothing may need an access to these pages that they lose.
pub unsafe fn protect(range: Range<usize>, access: c_int) -> Result<(), Failure> {
    let start = range.start & !(PAGE_BYTES - 1);
    // SAFETY: as the caller promises.
    unsafe { syscall!(SYS_mprotect, start, range.end - start, access) }.map(drop).ok_or(Failure::Forbidden)
}

/// Fresh, writable memory: at `wish` if that is free, or else anywhere.
pub fn map(wish: usize, size_bytes: usize) -> Option<usize> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: without MAP_FIXED, the kernel replaces no mapping.
    unsafe { syscall!(SYS_mmap, wish & !(PAGE_BYTES - 1), size_bytes, access, flags, -1, 0) }.map(|base| base as usize)
}

/// # Safety
/// The memory must be ours, and no longer in use.
pub unsafe fn unmap(start: usize, size_bytes: usize) {
    // SAFETY: as the caller promises.
    unsafe { syscall!(SYS_munmap, start, size_bytes) };
}

/// Fresh memory that 32-bit distances reach from all of a loaded file. Below the file comes first, since an
/// executable's heap grows above it.
pub fn map_near(file: &Range<usize>, size_bytes: usize) -> Option<usize> {
    const STEP: usize = 8 << 20;
    let below = (0..256).filter_map(|steps| file.start.checked_sub(size_bytes + PAGE_BYTES + steps * STEP));
    let above = (0..256).rev().map(|steps| file.end + steps * STEP);
    let reaches = |start: usize| (start + size_bytes).max(file.end) - start.min(file.start) <= i32::MAX as usize;
    below.chain(above).filter(|&wish| reaches(wish)).find_map(|wish| {
        let start = map(wish, size_bytes)?;
        if !reaches(start) {
            // SAFETY: mapped just now.
            unsafe { unmap(start, size_bytes) };
        }
        reaches(start).then_some(start)
    })
}

pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path is a C string, and the kernel writes within the buffer.
    let length = unsafe { syscall!(SYS_readlink, path.as_ptr(), buffer.as_mut_ptr(), buffer.len()) }?;
    buffer.get(..length as usize)
}

/// A connection that has carried one request. The caller has blocked signals.
pub struct Answer(Fd);

impl Answer {
    pub fn to(request: &[&[u8]], address: &libc::sockaddr_un) -> Option<Answer> {
        // A stopped recorder must not hold the program for ever.
        let patience = libc::timeval { tv_sec: 120, tv_usec: 0 };
        // SAFETY: every pointer is valid for its length.
        unsafe {
            let socket = Fd(syscall!(SYS_socket, libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0)? as c_int);
            for option in [libc::SO_SNDTIMEO, libc::SO_RCVTIMEO] {
                syscall!(
                    SYS_setsockopt,
                    socket.0,
                    libc::SOL_SOCKET,
                    option,
                    &raw const patience,
                    size_of_val(&patience)
                );
            }
            again(|| syscall!(SYS_connect, socket.0, std::ptr::from_ref(address), size_of_val(address)))?;
            for part in request {
                again(|| syscall!(SYS_sendto, socket.0, part.as_ptr(), part.len(), libc::MSG_NOSIGNAL, 0, 0))?;
            }
            syscall!(SYS_shutdown, socket.0, libc::SHUT_WR)?;
            Some(Answer(socket))
        }
    }

    pub fn read(&self, words: &mut [u64]) -> Option<()> {
        let (mut at, mut left) = (words.as_mut_ptr() as usize, size_of_val(words));
        while left > 0 {
            // SAFETY: the kernel writes within `words`.
            let count = again(|| unsafe { syscall!(SYS_read, self.0.0, at, left) }).filter(|&count| count > 0)?;
            (at, left) = (at + count as usize, left - count as usize);
        }
        Some(())
    }
}

/// A stop and a continue interrupt a call with a time limit, even with signals blocked.
fn again(call: impl Fn() -> Option<c_long>) -> Option<c_long> {
    let interrupted = || std::io::Error::last_os_error().raw_os_error() == Some(libc::EINTR);
    std::iter::repeat_with(call).find(|result| result.is_some() || !interrupted()).flatten()
}
