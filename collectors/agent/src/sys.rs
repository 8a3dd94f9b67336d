//! System calls, made directly: the libc wrappers may be cancellation points, or be replaced by the program.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

/// Makes a system call whose arguments are integers or pointers; `None` if it failed.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => {
        Some(libc::syscall(libc::$number $(, $argument as c_long)*)).filter(|&result| result != -1)
    };
}

unsafe extern "C" {
    static environ: *const *const c_char;
}

pub fn has_environment() -> bool {
    // SAFETY: libc defines the variable, and only its value is read.
    unsafe { !environ.is_null() }
}

/// Looks through `environ` itself, since bash replaces `getenv` with one that is not ready this early.
pub fn variable(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: `environ` is null, or a null-terminated array of C strings that libc never frees.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            if let Some([b'=', value @ ..]) = CStr::from_ptr(*entry).to_bytes_with_nul().strip_prefix(name.to_bytes()) {
                return CStr::from_bytes_with_nul(value).ok();
            }
            entry = entry.add(1);
        }
        None
    }
}

/// Runs `work` and puts `errno` back as it was.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location belongs to this thread and lives as long as it does.
    unsafe {
        let saved = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = saved;
        result
    }
}

pub fn errno() -> c_int {
    // SAFETY: the location belongs to this thread.
    unsafe { *libc::__errno_location() }
}

/// What libc's `syscall` does.
///
/// # Safety
/// That of the system call.
#[cfg(target_arch = "x86_64")]
pub unsafe fn raw_syscall(number: c_long, [a, b, c, d, e, f]: [c_long; 6]) -> c_long {
    let result: c_long;
    // SAFETY: the kernel's calling convention; `errno` belongs to this thread.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result, out("rcx") _, out("r11") _,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            options(nostack),
        );
        if (-4095..0).contains(&result) {
            *libc::__errno_location() = -result as c_int;
            return -1;
        }
    }
    result
}

pub fn pid() -> i32 {
    // SAFETY: takes no argument.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0) as i32
}

pub fn parent_pid() -> i32 {
    // SAFETY: takes no argument.
    unsafe { syscall!(SYS_getppid) }.unwrap_or(0) as i32
}

pub fn tid() -> u32 {
    // SAFETY: takes no argument.
    unsafe { syscall!(SYS_gettid) }.unwrap_or(0) as u32
}

pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

pub fn sleep_us(microseconds: i64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: microseconds * 1000 };
    // SAFETY: the first pointer is valid, and the second may be null.
    unsafe { syscall!(SYS_nanosleep, &raw const time, 0) };
}

/// Sleeps while a word in shared memory has this value, for less than a second.
pub fn futex_wait(word: *const u32, value: u32, timeout_ms: i64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: timeout_ms * 1_000_000 };
    // SAFETY: the kernel checks the first pointer, and the second is valid.
    unsafe { syscall!(SYS_futex, word, libc::FUTEX_WAIT, value, &raw const time) };
}

pub fn futex_wake(word: *const u32) {
    // SAFETY: the kernel checks the pointer.
    unsafe { syscall!(SYS_futex, word, libc::FUTEX_WAKE, c_int::MAX) };
}

/// A soft resource limit.
pub fn limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: the call only writes `limit`.
    unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limit) };
    limit.rlim_cur
}

/// A descriptor, closed when dropped.
pub struct Fd(pub c_int);

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        unsafe { syscall!(SYS_close, self.0) };
    }
}

/// Reads as much of a file as fits.
pub fn read_file<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a mut [u8]> {
    let mut length = 0;
    // SAFETY: the path is a C string, and the kernel writes within the buffer.
    unsafe {
        let file = Fd(syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC)? as c_int);
        while let more @ 1.. = syscall!(SYS_read, file.0, buffer.as_mut_ptr().add(length), buffer.len() - length)? {
            length += more as usize;
        }
    }
    buffer.get_mut(..length)
}

/// Lends the first 16 MB of a file, without the program's allocator.
pub fn with_whole_file<T>(path: &CStr, work: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
    type Buffer = [u8; 16 << 20];
    let buffer = allocate::<Buffer>(false)?;
    // SAFETY: fresh memory that no one else has, and that nothing refers to when it is unmapped.
    unsafe {
        let result = read_file(path, &mut *buffer).map(work);
        syscall!(SYS_munmap, buffer, size_of::<Buffer>());
        result
    }
}

/// Maps the start of a file for reading and writing, if it is that long.
pub fn map_file(path: &CStr, size_bytes: usize) -> Option<*mut u8> {
    // SAFETY: the path is a C string, and the mapping is new.
    unsafe {
        let file = Fd(syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC)? as c_int);
        syscall!(SYS_lseek, file.0, 0, libc::SEEK_END).filter(|&length| length as usize >= size_bytes)?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        syscall!(SYS_mmap, 0, size_bytes, protection, libc::MAP_SHARED, file.0, 0).map(|base| base as *mut u8)
    }
}

/// A sparse memory file that cannot shrink, so that no reader of it meets SIGBUS.
pub fn sealed_memory(size_bytes: usize) -> Option<Fd> {
    // SAFETY: the name is a C string; the rest are integers.
    unsafe {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        let file = Fd(syscall!(SYS_memfd_create, c"tracebus".as_ptr(), flags)? as c_int);
        syscall!(SYS_ftruncate, file.0, size_bytes)?;
        syscall!(SYS_fcntl, file.0, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK)?;
        Some(file)
    }
}

/// Maps a file with no access yet, so that a program's `mlockall` or core dump does not fill it.
pub fn reserve(file: &Fd, size_bytes: usize) -> Option<*mut u8> {
    // SAFETY: a new mapping, at an address that the kernel chooses.
    unsafe {
        let base = syscall!(SYS_mmap, 0, size_bytes, libc::PROT_NONE, libc::MAP_SHARED, file.0, 0)?;
        syscall!(SYS_madvise, base, size_bytes, libc::MADV_DONTDUMP);
        Some(base as *mut u8)
    }
}

/// Makes part of a reservation usable.
///
/// # Safety
/// The range must lie in a mapping from [`reserve`].
pub unsafe fn commit(start: *const u8, length: usize) -> Option<()> {
    // SAFETY: the range is ours, and rounding down to a page stays inside the mapping.
    unsafe {
        let slack = start as usize % libc::getauxval(libc::AT_PAGESZ) as usize;
        syscall!(SYS_mprotect, start.sub(slack), length + slack, libc::PROT_READ | libc::PROT_WRITE).map(drop)
    }
}

/// Faults pages in with one call instead of one trap each. Kernels before 5.14 refuse, which costs only time.
pub fn populate(start: *const u8, length: usize) {
    // SAFETY: this advice changes no contents.
    unsafe { syscall!(SYS_madvise, start, length, libc::MADV_POPULATE_WRITE) };
}

/// Zeroed memory for one `T` that is never freed. With `wipe_on_fork`, a child finds it zeroed again.
pub fn allocate<T>(wipe_on_fork: bool) -> Option<*mut T> {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping, at an address that the kernel chooses.
    unsafe {
        let base = syscall!(SYS_mmap, 0, size_of::<T>(), protection, flags, -1, 0)?;
        if wipe_on_fork {
            syscall!(SYS_madvise, base, size_of::<T>(), libc::MADV_WIPEONFORK);
        }
        Some(base as *mut T)
    }
}

/// A copy of up to 4096 bytes that is never freed, made without the program's allocator.
pub fn lasting_copy(bytes: &[u8]) -> Option<&'static [u8]> {
    // SAFETY: fresh, zeroed memory that no one else has.
    let copy = unsafe { &mut *allocate::<[u8; 4096]>(false)? }.get_mut(..bytes.len())?;
    copy.copy_from_slice(bytes);
    Some(copy)
}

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

/// Runs `work` with all signals blocked, so that threads it starts never take the program's signals.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are valid for the calls.
    unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// The function that a hook stands in front of, found on first use.
#[repr(C)]
pub struct Next {
    /// First, so that an export can jump through it.
    address: AtomicPtr<c_void>,
    name: &'static CStr,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Next { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline(always)]
    pub fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.resolve() } else { address }
    }

    /// Null before the first lookup.
    pub fn if_found(&self) -> *mut c_void {
        self.address.load(Relaxed)
    }

    #[cold]
    fn resolve(&self) -> *mut c_void {
        // SAFETY: both arguments are C strings.
        let address = keeping_errno(|| unsafe {
            // Before glibc 2.36, `dlsym` returns the old condition variables, whose objects differ.
            let name = self.name.to_bytes();
            if cfg!(target_arch = "x86_64") && name.starts_with(b"pthread_cond_") && !name.ends_with(b"clockwait") {
                libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), c"GLIBC_2.3.2".as_ptr())
            } else {
                libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr())
            }
        });
        self.address.store(address, Relaxed);
        address
    }
}

/// Declares a module `next` with the real function for each signature, and `next::resolve_all`.
///
/// The calls may unwind, since that is how glibc cancels a thread.
macro_rules! next_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(non_upper_case_globals)]
        pub mod next {
            use super::*;

            mod found {
                $(pub static $name: $crate::sys::Next = $crate::sys::Next::new($crate::sys::c_name!($name));)*
            }

            $(
                #[inline(always)]
                pub unsafe fn $name($($argument: $type),*) -> $result {
                    type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                    // SAFETY: the symbol has this signature, and the caller keeps its contract.
                    unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(found::$name.address())($($argument),*) }
                }
            )*

            /// Looks everything up now, since `dlsym` is not safe in a signal handler or after `vfork`.
            pub fn resolve_all() {
                $(found::$name.address();)*
            }
        }
    };
}

macro_rules! c_name {
    ($name:ident) => {
        match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => unreachable!(),
        }
    };
}

pub(crate) use {c_name, next_functions, syscall};
