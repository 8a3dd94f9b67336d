//! Function tracing: the plan that the recorder makes for a file, and the records of the `functions` channel.
//!
//! A patched function starts with a jump to its trampoline. The trampolines of one file lie in one area:
//!
//! ```text
//! | AreaHeader | trampoline 0 | trampoline 1 | ...                  each SLOT_BYTES long
//!
//! trampoline:  if the header has no hook, go to BODY
//!              push rax; rax = BODY; jump to the hook
//!              its index, in 4 bytes
//!       BODY:  the instructions that the patch replaced, and a jump to the rest of the function
//! ```
//!
//! The hook calls BODY from a stub, to see it return. A stub stands for one return address, which it holds.
//!
//! The agent asks for a plan by sending a [`Subject`] and an absolute path to the planner's socket. The answer is
//! a [`PlanHead`], and the lists that it counts. Addresses in a plan are those of the file.

pub const SLOT_BYTES: usize = 64;
pub const BODY: usize = 28;
/// The length of the jump that is written over a function's start.
pub const PATCH_BYTES: usize = 5;
pub const MAGIC: [u8; 16] = *b"tracebus area 1\0";

/// Rewritten executables hold this and the trampolines, so a change to either needs a new [`MAGIC`].
#[repr(C)]
pub struct AreaHeader {
    pub magic: [u8; 16],
    /// 0 until an agent is there.
    pub hook: u64,
    /// The id of trampoline 0's function. Ids count through the whole recording.
    pub first_id: u32,
}

/// A jump from `from` to `to`; `None` if that is too far.
pub fn jump(from: u64, to: u64) -> Option<[u8; PATCH_BYTES]> {
    let [a, b, c, d] =
        i32::try_from((to.wrapping_sub(from) as i64).checked_sub(PATCH_BYTES as i64)?).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// Where a trampoline lies, in an area at this address.
pub fn trampoline(area: u64, index: usize) -> u64 {
    area + ((index + 1) * SLOT_BYTES) as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Program,
    Library,
}

/// The lengths of the lists that follow, in this order. Everything is in words.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanHead {
    pub first_id: u64,
    /// Where the trampolines were written for.
    pub area: u64,
    /// The area's contents. There are none to copy if the file has been rewritten.
    pub code: u64,
    /// The offset in the area of each 32-bit distance to the file's own code or data.
    pub distances: u64,
    /// For each trampoline, its function's address and then that function's first bytes.
    pub sites: u64,
    /// The addresses, in order, of functions that call the hooks of `-finstrument-functions`. Their ids come
    /// first, and then those of the trampolines.
    pub reporters: u64,
}

impl PlanHead {
    pub const WORDS: usize = 6;

    pub fn encode(self) -> [u64; Self::WORDS] {
        [self.first_id, self.area, self.code, self.distances, self.sites, self.reporters]
    }

    pub fn decode([first_id, area, code, distances, sites, reporters]: [u64; Self::WORDS]) -> Self {
        PlanHead { first_id, area, code, distances, sites, reporters }
    }
}

/// Every body starts with `[subject, ticks]`. A call's subject is the place of its return address.
pub mod op {
    /// The head has the function's id.
    pub const ENTER: u8 = 0;
    /// The same, for a function that was jumped to, and returns for the one that jumped.
    pub const TAIL: u8 = 1;
    pub const EXIT: u8 = 2;
    /// From the hooks of `-finstrument-functions`, with the id in the head. The subject is a stack pointer.
    pub const REPORTED_ENTER: u8 = 3;
    pub const REPORTED_EXIT: u8 = 4;
    /// An exception or a cancellation has left the innermost call.
    pub const UNWOUND: u8 = 5;
    /// A `longjmp` to this stack pointer. The head has how far up that is; 0 if it is on another stack.
    pub const JUMP: u8 = 6;
    /// The subject is a return address, and the head has the number of its new stub.
    pub const STUB: u8 = 7;
    /// The subject is the address of stub 0.
    pub const STUBS: u8 = 8;
    /// The subject is the address of an area, and the head has its first id. A third word says how far its file
    /// lies from the addresses that it gives itself.
    pub const AREA: u8 = 9;
    /// The subject is the dictionary entry of a file's path, and the head has a [`Failure`](super::Failure).
    pub const FAILED: u8 = 10;
}

/// ```text
///  0  add rsp, 8          drop the return address
///  4  call [rsp - 24]     the trampoline's body
///  8  push [original]     put it back
/// 14  jmp exit hook
/// 24  original
/// ```
pub mod stub {
    pub const BYTES: usize = 32;
    pub const COUNT: usize = 1 << 18;
    /// The offsets at which the stack lacks the original return address.
    pub const DROPPED: std::ops::Range<usize> = 4..14;
    pub const ORIGINAL: usize = 24;
}

/// The agent passes over calls below a depth limit up to this one. The recorder applies any limit.
pub const MAX_AGENT_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    NoPlan,
    NoRoom,
    Forbidden,
    Changed,
    TooManyFiles,
    Loader,
    TooManyCallers,
}

/// In the order of [`Failure`].
pub const FAILURES: [&str; 7] = [
    "its process could not reach the planner",
    "there is no free address space near it for the trampolines",
    "the system forbids making its code writable",
    "its code in memory differs from the file; a debugger or an update may have changed it",
    "its process has more than 4,096 libraries",
    "this dynamic loader cannot be watched, so libraries that are loaded later are left out",
    "its process calls traced functions from more than 262,143 places; trace fewer functions",
];
