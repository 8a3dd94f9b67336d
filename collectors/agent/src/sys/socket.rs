//! Datagrams to the recorder.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr};

use super::{Fd, errno, syscall};

pub fn socket_address(path: &CStr) -> Option<libc::sockaddr_un> {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    let path = path.to_bytes_with_nul();
    address.sun_path.get_mut(..path.len())?.iter_mut().zip(path).for_each(|(to, &from)| *to = from as c_char);
    Some(address)
}

/// Sends one datagram made of `parts`, with a descriptor if given. Waits a bounded time for room.
pub fn send(to: &libc::sockaddr_un, parts: [&[u8]; 2], file: Option<&Fd>) -> Option<()> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, c_int);

    let mut parts = parts.map(|part| libc::iovec { iov_base: part.as_ptr() as *mut c_void, iov_len: part.len() });
    let timeout = libc::timeval { tv_sec: 10, tv_usec: 0 };
    // SAFETY: all zeros is valid for both C structs, and every pointer outlives the calls.
    unsafe {
        let socket = Fd(syscall!(SYS_socket, libc::AF_UNIX, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0)? as c_int);
        let (level, option) = (libc::SOL_SOCKET, libc::SO_SNDTIMEO);
        syscall!(SYS_setsockopt, socket.0, level, option, &raw const timeout, size_of_val(&timeout));
        let (mut message, mut rights): (libc::msghdr, Rights) = mem::zeroed();
        message.msg_name = ptr::from_ref(to).cast_mut().cast();
        message.msg_namelen = size_of_val(to) as _;
        message.msg_iov = parts.as_mut_ptr();
        message.msg_iovlen = parts.len();
        if let Some(file) = file {
            rights.0.cmsg_len = libc::CMSG_LEN(size_of::<c_int>() as _) as _;
            (rights.0.cmsg_level, rights.0.cmsg_type, rights.1) = (libc::SOL_SOCKET, libc::SCM_RIGHTS, file.0);
            message.msg_control = (&raw mut rights).cast();
            message.msg_controllen = size_of::<Rights>();
        }
        while syscall!(SYS_sendmsg, socket.0, &raw const message, libc::MSG_NOSIGNAL).is_none() {
            if errno() != libc::EINTR {
                return None;
            }
        }
    }
    Some(())
}
