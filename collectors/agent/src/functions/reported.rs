//! The hooks that code built with `-finstrument-functions` calls, even where a function was inlined.

use super::{files, hooks};
use crate::protocol::functions::op;
use crate::sys::next_functions;
use crate::transport::Thread;

type Code = usize;

next_functions! {
    fn __cyg_profile_func_enter(function: Code, caller: Code) -> ();
    fn __cyg_profile_func_exit(function: Code, caller: Code) -> ();
}

#[unsafe(naked)]
pub extern "C" fn enter() {
    std::arch::naked_asm!("mov rdx, rsp", "jmp {}", sym entered);
}

#[unsafe(naked)]
pub extern "C" fn exit() {
    std::arch::naked_asm!("mov rdx, rsp", "jmp {}", sym exited);
}

/// `place` is that of the hook's return address.
#[inline(always)]
fn record(op: u8, function: usize, place: usize) {
    if let Some(id) = files::reporter_id(function).filter(|_| !Thread::current().inside_tool.get()) {
        // Inside the caller's frame: above the return address of any function that it calls, and never equal to one.
        hooks::record(op, id, place + 1);
    }
}

unsafe extern "C-unwind" fn entered(function: usize, caller: usize, place: usize) {
    record(op::REPORTED_ENTER, function, place);
    // SAFETY: the program's arguments are passed on.
    unsafe { next::__cyg_profile_func_enter(function, caller) }
}

unsafe extern "C-unwind" fn exited(function: usize, caller: usize, place: usize) {
    record(op::REPORTED_EXIT, function, place);
    // SAFETY: the program's arguments are passed on.
    unsafe { next::__cyg_profile_func_exit(function, caller) }
}
