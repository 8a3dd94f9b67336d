//! Reading files without keeping a descriptor.

use std::ffi::{CStr, c_int};
use std::ops::Range;

use super::{allocate_unlocked, syscall};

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

/// Lends the first 16 MB of the process's memory map, and the addresses of the memory that holds it, which is not
/// the program's allocator's. /proc/self would be empty once the first thread has exited.
pub fn with_maps<T>(work: impl FnOnce(&mut [u8], Range<usize>) -> T) -> Option<T> {
    type Buffer = [u8; 16 << 20];
    let buffer = allocate_unlocked::<Buffer>()?;
    let addresses = buffer as usize..buffer as usize + size_of::<Buffer>();
    // SAFETY: fresh memory that no one else has, and that nothing refers to when it is unmapped.
    unsafe {
        let result = read_file(c"/proc/thread-self/maps", &mut *buffer).map(|text| work(text, addresses));
        syscall!(SYS_munmap, buffer, size_of::<Buffer>());
        result
    }
}
