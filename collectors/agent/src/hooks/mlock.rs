//! Keeps the agent's memory out of a program's `mlockall`. The kernel holds all address space against
//! `ulimit -l`, so the region alone would make the call fail.

use std::ffi::c_int;
use std::ops::Range;

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};

use super::libraries;
use crate::sys::{self, next_functions, syscall};
use crate::transport::Link;

next_functions! {
    fn mlockall(flags: c_int) -> c_int;
}

pub unsafe extern "C-unwind" fn mlockall(flags: c_int) -> c_int {
    let errno = sys::errno();
    // SAFETY: the program's argument is passed on. Locking changes no contents, and `errno` is this thread's.
    unsafe {
        let result = next::mlockall(flags);
        let Some(Link { region, .. }) = Link::existing().filter(|_| flags & MCL_CURRENT != 0) else { return result };
        if result == 0 {
            sys::keeping_errno(|| syscall!(SYS_munlock, &raw const *region.header(), region.geometry.size_bytes()));
        } else if sys::errno() == libc::ENOMEM && sys::keeping_errno(|| lock_the_programs_own(flags)) == Some(true) {
            *libc::__errno_location() = errno;
            return if flags & MCL_FUTURE == 0 { 0 } else { next::mlockall(flags & !MCL_CURRENT) };
        }
        result
    }
}

/// False if that alone is past the limit.
fn lock_the_programs_own(flags: c_int) -> Option<bool> {
    sys::with_maps(|maps, buffer| {
        let mut ours = [libraries::agent_span(), buffer];
        ours.sort_unstable_by_key(|range| range.start);
        // The kernel joins neighbouring mappings, so ours may be parts of the program's.
        let theirs = [0..ours[0].start, ours[0].end..ours[1].start, ours[1].end..usize::MAX];
        let mappings = maps.split(|&byte| byte == b'\n').filter_map(addresses);
        let parts = mappings.flat_map(|it| theirs.clone().map(|room| it.start.max(room.start)..it.end.min(room.end)));
        let fits = parts.clone().map(|part| part.len() as u64).sum::<u64>() <= sys::limit(libc::RLIMIT_MEMLOCK);
        for part in parts.filter(|part| fits && !part.is_empty()) {
            // SAFETY: changes no contents. Like `mlockall`, this passes over pages that cannot be read.
            unsafe { syscall!(SYS_mlock2, part.start, part.len(), flags & MCL_ONFAULT != 0) };
        }
        fits
    })
}

/// Of a line of /proc/PID/maps, unless it is a region: this process's, or that of one that it was forked from.
fn addresses(line: &[u8]) -> Option<Range<usize>> {
    let mut numbers = line.split(|byte| b"- ".contains(byte));
    let mut number = || usize::from_str_radix(str::from_utf8(numbers.next()?).ok()?, 16).ok();
    Some(number()?..number()?).filter(|_| !line.ends_with(b"/memfd:tracebus (deleted)"))
}
