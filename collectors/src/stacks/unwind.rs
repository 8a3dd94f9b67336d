//! Walks from the innermost frame to the outermost.

use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder as _};
use tracebus_agent::protocol::stack::Registers;

use super::binary::Tables;
use super::{AddressSpace, Place};

const MAX_FRAMES: usize = 1024;
const MAX_GUESSES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The thread's first frame was reached.
    Root,
    /// The copy of the stack ended, or the tables did.
    Cut,
    /// A return address lies in no known code.
    Unmapped,
}

#[derive(Default)]
pub struct Unwinder {
    cache: CacheNative<MayAllocateDuringUnwind>,
    no_tables: Tables,
}

impl Unwinder {
    /// `stack` has the words from the stack pointer up. `places` gets the frames, innermost first.
    pub fn unwind(&mut self, space: &AddressSpace, start: Registers, stack: &[u64], places: &mut Vec<Place>) -> Ending {
        places.clear();
        let ending = self.walk(space, start, stack, places);
        if ending != Ending::Root {
            places.push(Place::Label("[truncated]"));
        }
        ending
    }

    /// The same without the frame pointer, which /proc does not give. Where a frame needs it, it is the first word
    /// of the stack that has a return address above it and leads to the root.
    pub fn unwind_guessing(&mut self, space: &AddressSpace, ip: u64, sp: u64, stack: &[u64], places: &mut Vec<Place>) {
        // Not 0, which ends a chain of frame pointers.
        let unknown = Registers { ip, sp, fp: 8, lr: 0 };
        if self.unwind(space, unknown, stack, places) == Ending::Root {
            return;
        }
        let (known, mut tried) = (places.len() - 1, Vec::new());
        let returns = stack.iter().skip(1).zip((sp..).step_by(8)).filter(|(word, _)| space.code_at(**word).is_some());
        for (_, fp) in returns.take(MAX_GUESSES) {
            if self.unwind(space, Registers { fp, ..unknown }, stack, &mut tried) == Ending::Root && tried.len() > known
            {
                return *places = tried;
            }
        }
    }

    fn walk(&mut self, space: &AddressSpace, start: Registers, stack: &[u64], places: &mut Vec<Place>) -> Ending {
        let mut read = |address: u64| stack.get((address.wrapping_sub(start.sp) / 8) as usize).copied().ok_or(());
        let first = if cfg!(target_arch = "x86_64") { start.ip } else { start.lr };
        let (mut registers, mut address) = (UnwindRegsNative::new(first, start.sp, start.fp), start.ip);
        while places.len() < MAX_FRAMES {
            // A return address is that of the instruction after the call, which may be in another line or function.
            let is_return = !places.is_empty();
            let Some(place) = space.code_at(address.wrapping_sub(is_return.into())) else { return Ending::Unmapped };
            places.push(place);
            let (tables, own) = match place {
                Place::File(binary, own) => (binary.tables(), own.wrapping_add(is_return.into())),
                _ => (&self.no_tables, address),
            };
            #[cfg(target_arch = "x86_64")]
            if let (Place::Generated { .. }, true, Ok(caller)) =
                (place, is_return, read(registers.sp().wrapping_add(8)))
                && registers.bp() != registers.sp()
                && matches!(space.code_at(caller), Some(Place::File(..)))
            {
                // Python's trampolines keep no frame pointer, and only align the stack.
                (registers, address) = (UnwindRegsNative::new(caller, registers.sp() + 16, registers.bp()), caller);
                continue;
            }
            let frame = FrameAddress::from_return_address(own).filter(|_| is_return);
            let frame = frame.unwrap_or(FrameAddress::InstructionPointer(own));
            match tables.unwind_frame(frame, &mut registers, &mut self.cache, &mut read) {
                Ok(Some(caller)) => address = caller,
                Ok(None) => return Ending::Root,
                Err(_) => return Ending::Cut,
            }
        }
        Ending::Cut
    }
}
