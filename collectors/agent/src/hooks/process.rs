//! The start and end of the process, and the programs that it runs.
//!
//! Each new program is announced, so that the recorder can name one that never connects.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use libc::{FILE, pid_t, posix_spawn_file_actions_t, posix_spawnattr_t};
use tracebus_abi::bytes;

use super::{libraries, locks, threads};
use crate::protocol::{News, variables};
use crate::sys::{self, next_functions};
use crate::transport::{Link, Thread, announce};
use crate::{config, functions, gpu, plugins, window};

type Text = *const c_char;
type List = *const Text;
type Actions = *const posix_spawn_file_actions_t;
type Attributes = *const posix_spawnattr_t;

next_functions! {
    fn execv(path: Text, arguments: List) -> c_int;
    fn execvp(path: Text, arguments: List) -> c_int;
    fn execve(path: Text, arguments: List, environment: List) -> c_int;
    fn execvpe(path: Text, arguments: List, environment: List) -> c_int;
    fn fexecve(file: c_int, arguments: List, environment: List) -> c_int;
    fn posix_spawn(pid: *mut pid_t, path: Text, actions: Actions, attributes: Attributes, arguments: List, environment: List) -> c_int;
    fn posix_spawnp(pid: *mut pid_t, path: Text, actions: Actions, attributes: Attributes, arguments: List, environment: List) -> c_int;
    fn system(command: Text) -> c_int;
    fn popen(command: Text, mode: Text) -> *mut FILE;
    fn _exit(status: c_int) -> ();
}

/// The library's constructor.
pub extern "C" fn start() {
    sys::keeping_errno(|| {
        std::panic::set_hook(Box::new(|_| {}));
        next::resolve_all();
        super::armnn::next::resolve_all();
        super::mlock::next::resolve_all();
        threads::next::resolve_all();
        locks::resolve_all();
        if config::get().is_some() {
            if sys::tid() == sys::pid() as u32 {
                Thread::current().stack.set_for_main();
            }
            threads::record_start(Thread::current(), true);
            // SAFETY: the handler lives as long as the process.
            unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
            functions::start();
            plugins::start_all();
        }
    });
}

extern "C" fn after_fork_in_child() {
    // An earlier handler that took a lock has already connected the child.
    if Link::owned().is_none() {
        Link::forget_parent();
    }
    threads::free_parcels();
    locks::forget_waiters();
    libraries::allow_search(false);
    threads::record_start(Thread::current(), true);
    window::after_fork();
    functions::after_fork();
}

/// The library's destructor, and the last thing before `_exit`.
pub extern "C" fn finish() {
    if let Some(link) = Link::owned() {
        sys::keeping_errno(gpu::drain);
        functions::flush_at_end(Thread::current());
        threads::record_own_name(Thread::current());
        link.region.header().exiting.store(1, Relaxed);
    }
}

pub unsafe extern "C-unwind" fn _exit(status: c_int) {
    finish();
    // SAFETY: ends the process, as the program asked.
    unsafe { next::_exit(status) }
}

unsafe fn exec(path: Text, real: impl FnOnce() -> c_int) -> c_int {
    if Link::owned().is_some() {
        sys::keeping_errno(gpu::drain);
    }
    // SAFETY: the program passed it as a C string.
    announce(News::Exec, 0, unsafe { bytes(path) });
    let result = real();
    announce(News::ExecFailed, 0, b"");
    result
}

pub unsafe extern "C-unwind" fn execv(path: Text, arguments: List) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { exec(path, || next::execv(path, arguments)) }
}

pub unsafe extern "C-unwind" fn execvp(path: Text, arguments: List) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { exec(path, || next::execvp(path, arguments)) }
}

pub unsafe extern "C-unwind" fn execve(path: Text, arguments: List, environment: List) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { exec(path, || next::execve(path, arguments, environment)) }
}

pub unsafe extern "C-unwind" fn execvpe(path: Text, arguments: List, environment: List) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { exec(path, || next::execvpe(path, arguments, environment)) }
}

pub unsafe extern "C-unwind" fn fexecve(file: c_int, arguments: List, environment: List) -> c_int {
    // SAFETY: the program's arguments are passed on; a list has at least its final null.
    unsafe { exec(arguments.as_ref().copied().unwrap_or_default(), || next::fexecve(file, arguments, environment)) }
}

/// `execle`, once its variable arguments lie in one list: the environment follows their final null.
pub unsafe extern "C-unwind" fn execle(path: Text, arguments: List) -> c_int {
    // SAFETY: that is the contract of `execle`.
    unsafe {
        let count = (0..).take_while(|&index| !(*arguments.add(index)).is_null()).count();
        execve(path, arguments, *arguments.add(count + 1).cast())
    }
}

unsafe fn spawn(pid: *mut pid_t, path: Text, real: impl FnOnce(*mut pid_t) -> c_int) -> c_int {
    let mut child = 0;
    let result = real(&mut child);
    if result == 0 {
        // SAFETY: the program passed a C string, and a pointer that is null or valid.
        unsafe {
            pid.as_mut().into_iter().for_each(|pid| *pid = child);
            announce(News::Spawned, child, bytes(path));
        }
    }
    result
}

pub unsafe extern "C-unwind" fn posix_spawn(
    pid: *mut pid_t,
    path: Text,
    actions: Actions,
    attributes: Attributes,
    arguments: List,
    environment: List,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { spawn(pid, path, |pid| next::posix_spawn(pid, path, actions, attributes, arguments, environment)) }
}

pub unsafe extern "C-unwind" fn posix_spawnp(
    pid: *mut pid_t,
    path: Text,
    actions: Actions,
    attributes: Attributes,
    arguments: List,
    environment: List,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { spawn(pid, path, |pid| next::posix_spawnp(pid, path, actions, attributes, arguments, environment)) }
}

/// libc starts these shells without a call that can be hooked. They connect unless the environment was cleared.
unsafe fn announce_shell_if_lost(command: Text) {
    if !command.is_null() && [variables::SOCKET, c"LD_PRELOAD"].iter().any(|name| sys::variable(name).is_none()) {
        // SAFETY: the program passed it as a C string.
        announce(News::Spawned, 0, unsafe { bytes(command) });
    }
}

pub unsafe extern "C-unwind" fn system(command: Text) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        announce_shell_if_lost(command);
        next::system(command)
    }
}

pub unsafe extern "C-unwind" fn popen(command: Text, mode: Text) -> *mut FILE {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        announce_shell_if_lost(command);
        next::popen(command, mode)
    }
}
