//! Memory from the kernel, past the program's allocator.

use std::ffi::{CStr, c_int};

use super::{Fd, syscall};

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

/// The same for much memory, which a program's `mlockall` of future mappings would fill, or refuse.
pub(super) fn allocate_unlocked<T>() -> Option<*mut T> {
    let page = allocate::<u8>(false)?;
    // SAFETY: the page is ours, and nothing refers to it. As a mapping grows, it stays unlocked.
    unsafe {
        syscall!(SYS_munlock, page, 1);
        let grown = syscall!(SYS_mremap, page, 1, size_of::<T>(), libc::MREMAP_MAYMOVE);
        if grown.is_none() {
            syscall!(SYS_munmap, page, 1);
        }
        grown.map(|base| base as *mut T)
    }
}

/// A copy of up to 4096 bytes that is never freed, made without the program's allocator.
pub fn lasting_copy(bytes: &[u8]) -> Option<&'static [u8]> {
    // SAFETY: fresh, zeroed memory that no one else has.
    let copy = unsafe { &mut *allocate::<[u8; 4096]>(false)? }.get_mut(..bytes.len())?;
    copy.copy_from_slice(bytes);
    Some(copy)
}
