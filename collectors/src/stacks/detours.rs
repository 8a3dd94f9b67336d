//! Takes the trampolines and stubs of function tracing out of a sample, which then unwinds as if nothing were
//! patched. The agent does the same for the stacks that it copies itself.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tracebus_agent::protocol::functions::{SLOT_BYTES, stub};
use tracebus_agent::protocol::stack::Registers;

use super::{AddressSpace, Place};

/// Samples are unwound a moment after they were taken, when their program may have ended.
const KEEP_ENDED_NS: i64 = 5_000_000_000;

/// From this offset of a trampoline on, a thread is as if `resume` bytes into the function, with `pushed` more
/// bytes on its stack.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Step {
    pub offset: u8,
    pub resume: u8,
    pub pushed: u8,
}

/// The trampolines of one file.
pub struct Trampolines {
    /// For each, its function's address in the file, and its steps.
    pub functions: Vec<(u64, Vec<Step>)>,
    pub in_file: bool,
}

/// What is patched into one program image.
#[derive(Default)]
pub struct Detours {
    pub first_stub: u64,
    /// The return address of each stub, by its number.
    pub stubs: HashMap<u64, u64>,
    /// By address, with the distance that the file was moved by when it was loaded.
    pub areas: BTreeMap<u64, (u64, Arc<Trampolines>)>,
    end_ns: Option<i64>,
}

/// The images of each pid, oldest first.
fn images() -> MutexGuard<'static, HashMap<i32, Vec<Detours>>> {
    static IMAGES: LazyLock<Mutex<HashMap<i32, Vec<Detours>>>> = LazyLock::new(Mutex::default);
    IMAGES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Detours {
    pub fn change(pid: i32, change: impl FnOnce(&mut Detours)) {
        let mut all = images();
        let images = all.entry(pid).or_default();
        let mut live = images.pop_if(|image| image.end_ns.is_none()).unwrap_or_default();
        change(&mut live);
        images.push(live);
    }

    /// The process has ended, or called exec.
    pub fn end(pid: i32, time_ns: i64) {
        let mut all = images();
        if let Some(image) = all.get_mut(&pid).and_then(|images| images.last_mut()).filter(|it| it.end_ns.is_none()) {
            image.end_ns = Some(time_ns);
            all.retain(|_, images| {
                images.retain(|image| image.end_ns.is_none_or(|end_ns| time_ns - end_ns < KEEP_ENDED_NS));
                !images.is_empty()
            });
        }
    }

    /// `stack` has the words from the stack pointer up.
    pub fn undo(space: &AddressSpace, time_ns: i64, registers: &mut Registers, stack: &mut Vec<u64>) {
        let all = images();
        let at_that_time = |pid| all.get(&pid)?.iter().find(|image| image.end_ns.is_none_or(|end| time_ns <= end));
        // A forked child runs for a moment before it has told of what it inherited.
        let images = [at_that_time(space.pid), space.forked_from.and_then(at_that_time)];
        if images.iter().all(Option::is_none) {
            return;
        }
        let stub_at = |address| images.iter().flatten().find_map(|image| image.stub_at(address));
        stack.iter_mut().for_each(|word| *word = stub_at(*word).map_or(*word, |(original, _)| original));
        // A thread in a stub is as if in the caller's call instruction.
        let in_stub = stub_at(registers.ip)
            .map(|(original, offset)| (original.wrapping_sub(1), if stub::DROPPED.contains(&offset) { 0 } else { 8 }));
        let in_trampoline = || images.iter().flatten().find_map(|image| image.trampoline_at(registers.ip, space));
        if let Some((ip, pushed)) = in_stub.or_else(in_trampoline) {
            (registers.ip, registers.sp) = (ip, registers.sp.wrapping_add(pushed.into()));
            stack.drain(..stack.len().min(usize::from(pushed) / 8));
        }
    }

    /// A stub's return address, and the offset into it.
    #[inline]
    fn stub_at(&self, address: u64) -> Option<(u64, usize)> {
        let offset =
            Some(address.wrapping_sub(self.first_stub) as usize).filter(|&it| it < stub::COUNT * stub::BYTES)?;
        Some((*self.stubs.get(&((offset / stub::BYTES) as u64))?, offset % stub::BYTES))
    }

    fn trampoline_at(&self, address: u64, space: &AddressSpace) -> Option<(u64, u8)> {
        let (start, (bias, trampolines)) = self.areas.range(..=address).next_back()?;
        let (slot, offset) = ((address - start) as usize / SLOT_BYTES, (address - start) as usize % SLOT_BYTES);
        let (function, steps) = trampolines.functions.get(slot.checked_sub(1)?)?;
        let step = steps.iter().rfind(|step| usize::from(step.offset) <= offset)?;
        // Another file may have taken the place of one that was unloaded.
        (trampolines.in_file || matches!(space.code_at(address), Some(Place::Generated { .. })))
            .then(|| (bias.wrapping_add(*function).wrapping_add(step.resume.into()), step.pushed))
    }
}
