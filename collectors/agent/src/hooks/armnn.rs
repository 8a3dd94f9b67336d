//! Leads Arm NN's profiling connection to this recording, turns its profiling on if asked, and keeps that
//! from ending the program.

use std::ffi::{CStr, CString, c_int, c_void};
use std::{mem, ptr, slice};

use libc::{sockaddr, sockaddr_un, socklen_t};

use crate::gpu::library;
use crate::protocol::{Head, armnn, channel};
use crate::transport::{Thread, intern};
use crate::{config, sys};

sys::next_functions! {
    fn connect(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int;
}

/// Arm NN's one address on every machine, padded with zeros to the full size.
const ARMNN_PATH: &[u8] = b"\0gatord_namespace\0";
/// `IRuntime::CreateRaw`, which `IRuntime::Create` calls too.
const CREATE_RAW: &CStr = c"_ZN5armnn8IRuntime9CreateRawERKNS0_15CreationOptionsE";

/// The one library whose `CreationOptions` are known, and a symbol that it has only with today's `std::string`.
const KNOWN_LIBRARY: &CStr = c"libarmnn.so.22";
const KNOWN_STRINGS: &CStr = c"_ZN5armnn9ExceptionC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

/// As long as Arm NN itself waits for a listener.
const PATIENCE_MS: c_int = 3000;

#[repr(C, align(8))]
struct Options([u8; 216]);

/// `m_EnableProfiling` and `m_TimelineEnabled`.
const SWITCHES: [usize; 2] = [56, 57];

pub unsafe extern "C-unwind" fn connect(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
    const PATH_OFFSET: usize = mem::offset_of!(sockaddr_un, sun_path);
    // SAFETY: the caller's address has `length` bytes, and ours is a whole `sockaddr_un`.
    unsafe {
        if length as usize == size_of::<sockaddr_un>()
            && !address.is_null()
            && let Some(name) = config::get().and_then(|config| config.armnn_socket)
            && let theirs = slice::from_raw_parts(address.cast::<u8>(), length as usize)
            && theirs.starts_with(&(libc::AF_UNIX as libc::sa_family_t).to_ne_bytes())
            && theirs[PATH_OFFSET..].starts_with(ARMNN_PATH)
        {
            let mut ours = sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
            ours.sun_path[1..].iter_mut().zip(name).for_each(|(to, &from)| *to = from as _);
            return connect_to_recorder(socket, &ours, length.min((PATH_OFFSET + 1 + name.len()) as socklen_t));
        }
        next::connect(socket, address, length)
    }
}

/// The recorder answers with its own end of the connection, which this process then keeps open for good: Arm NN
/// aborts the program if that end closes, as it would when the recorder goes first.
fn connect_to_recorder(socket: c_int, address: &sockaddr_un, length: socklen_t) -> c_int {
    let (size, mut byte, mut rights) = (armnn::SEND_BUFFER_BYTES, 0u8, [0usize; 4]);
    let mut part = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let mut answer = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
    // SAFETY: all zeros is a valid `msghdr`, and each pointer is valid for the length beside it.
    unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_SNDBUF, (&raw const size).cast(), size_of_val(&size) as _);
        if next::connect(socket, ptr::from_ref(address).cast(), length) != 0 {
            return -1;
        }
        let mut message: libc::msghdr = mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        (message.msg_control, message.msg_controllen) = (rights.as_mut_ptr().cast(), size_of_val(&rights));
        while libc::poll(&mut answer, 1, PATIENCE_MS) < 0 && *libc::__errno_location() == libc::EINTR {}
        if libc::recvmsg(socket, &mut message, libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC) == 1 {
            return 0;
        }
        *libc::__errno_location() = libc::ECONNREFUSED;
        -1
    }
}

pub unsafe extern "C-unwind" fn create_runtime(options: *const c_void, caller: usize) -> *mut c_void {
    let Some(address) = original(caller, CREATE_RAW) else { return ptr::null_mut() };
    // SAFETY: the symbol has this signature.
    let create: unsafe extern "C-unwind" fn(*const c_void) -> *mut c_void = unsafe { mem::transmute(address) };
    if config::get().is_some_and(|config| config.armnn_force) {
        if find(KNOWN_LIBRARY, CREATE_RAW) == Some(address) && find(KNOWN_LIBRARY, KNOWN_STRINGS).is_some() {
            // SAFETY: the options have this layout. Arm NN only reads them, and what the copy points to outlives it.
            unsafe {
                let mut copy = options.cast::<mem::MaybeUninit<Options>>().read();
                SWITCHES.iter().for_each(|&offset| copy.as_mut_ptr().cast::<u8>().add(offset).write(1));
                return create(copy.as_ptr().cast());
            }
        }
        let path = intern(library::shown_path_of(address as usize).as_bytes());
        Thread::current().write(Head { channel: channel::ARMNN, op: armnn::UNKNOWN_LIBRARY, small: path }, &[], 0);
    }
    // SAFETY: the caller's own call.
    unsafe { create(options) }
}

/// Arm NN has 15 buffers, and throws at the program when its sending thread has not freed one in time. This waits
/// for one instead. `buffer` is where x86-64 returns a `unique_ptr`.
#[cfg(target_arch = "x86_64")]
pub unsafe extern "C-unwind" fn reserve_buffer(
    buffer: *mut *mut c_void,
    manager: *mut c_void,
    size: u32,
    granted: *mut u32,
    caller: usize,
) -> *mut *mut c_void {
    use std::sync::OnceLock;
    use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

    type Reserve = unsafe extern "C-unwind" fn(*mut *mut c_void, *mut c_void, u32, *mut u32) -> *mut *mut c_void;
    const BUFFER_BYTES: u32 = 4096;
    const NAP_US: i32 = 50;
    static RESERVE: OnceLock<Option<Reserve>> = OnceLock::new();
    // Since a buffer was last granted. If the sending thread has stopped, only the first call is held up.
    static WAITED_US: AtomicI32 = AtomicI32::new(0);

    let may_wait = size <= BUFFER_BYTES && config::get().is_some_and(|config| config.armnn_socket.is_some());
    // SAFETY: the symbol has this signature, and a null `unique_ptr` needs no destructor before it is overwritten.
    unsafe {
        let find = || original(caller, c"_ZN5armnn9profiling13BufferManager7ReserveEjRj");
        let reserve = *RESERVE.get_or_init(|| find().map(|address| mem::transmute::<*mut c_void, Reserve>(address)));
        *buffer = ptr::null_mut();
        while let Some(reserve) = reserve {
            if !(*reserve(buffer, manager, size, granted)).is_null() {
                WAITED_US.store(0, Relaxed);
                break;
            }
            if !may_wait || WAITED_US.load(Relaxed) > PATIENCE_MS * 1000 {
                break;
            }
            sys::keeping_errno(|| sys::sleep_us(NAP_US.into()));
            WAITED_US.fetch_add(NAP_US, Relaxed);
        }
    }
    buffer
}

fn original(caller: usize, symbol: &CStr) -> Option<*mut c_void> {
    // After a tail call from a library that was loaded privately, the caller says nothing of where Arm NN is.
    let in_version = |version| find(&CString::new(format!("libarmnn.so.{version}")).ok()?, symbol);
    library::meant_by(caller, symbol).or_else(|| (0..100).find_map(in_version))
}

/// A symbol of a library that the program has loaded under this soname.
fn find(soname: &CStr, symbol: &CStr) -> Option<*mut c_void> {
    let library = library::open(soname, libc::RTLD_NOLOAD)?;
    // SAFETY: the handle is valid, and the name is a C string.
    Some(unsafe { libc::dlsym(library, symbol.as_ptr()) }).filter(|address| !address.is_null())
}
