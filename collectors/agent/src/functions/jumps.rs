//! The `longjmp` family, which ends calls without returning from them.

use std::ffi::c_int;

use super::{hooks, stubs};
use crate::protocol::functions::op;
use crate::sys::next_functions;
use crate::transport::Thread;

/// The start of glibc's `jmp_buf`.
type Buffer = *const [usize; 8];

next_functions! {
    fn longjmp(buffer: Buffer, value: c_int) -> ();
    fn _longjmp(buffer: Buffer, value: c_int) -> ();
    fn siglongjmp(buffer: Buffer, value: c_int) -> ();
    fn __longjmp_chk(buffer: Buffer, value: c_int) -> ();
}

unsafe fn notice(buffer: Buffer) {
    let thread = Thread::current();
    if !stubs::are_in_use() || thread.inside_tool.get() {
        return;
    }
    let (guard, here): (usize, usize);
    // SAFETY: glibc keeps its pointer guard at this place in the thread's block, and the program passed a buffer.
    let target = unsafe {
        std::arch::asm!("mov {}, qword ptr fs:[0x30]", "mov {}, rsp", out(reg) guard, out(reg) here);
        (*buffer)[6].rotate_right(17) ^ guard
    };
    let state = &thread.functions;
    state.depth.set(state.open.iter().take(state.depth.get()).take_while(|place| place.get() >= target).count());
    // A handler that jumps out never returns to the write that it interrupted.
    thread.busy.set(false);
    hooks::record(op::JUMP, target.checked_sub(here).map_or(0, |up| up.try_into().unwrap_or(0)), target);
}

macro_rules! hooks {
    ($($name:ident)*) => {$(
        pub unsafe extern "C-unwind" fn $name(buffer: Buffer, value: c_int) {
            // SAFETY: the program's arguments are passed on.
            unsafe {
                notice(buffer);
                next::$name(buffer, value)
            }
        }
    )*};
}

hooks!(longjmp _longjmp siglongjmp __longjmp_chk);
