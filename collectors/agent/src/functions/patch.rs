//! Fetches the plan for one loaded file, and carries it out.

use std::ops::Range;

use libc::Elf64_Phdr;

use super::memory::{self, ANY_ACCESS, Answer, CODE};
use super::{hooks, stubs, writer};
use crate::protocol::functions::{AreaHeader, Failure, MAGIC, PATCH_BYTES, PlanHead, Subject, jump, op, trampoline};
use crate::protocol::{Head, channel};
use crate::transport::Thread;

/// A file that the loader has mapped.
pub struct Loaded<'a> {
    pub bias: usize,
    pub headers: &'a [Elf64_Phdr],
}

/// What patching a file leaves behind.
#[derive(Default)]
pub struct Patched {
    /// The plan and the area.
    mappings: [Range<usize>; 2],
    /// Where the area is, and the id of its first trampoline.
    area: Option<(usize, u32)>,
    pub bias: usize,
    pub first_id: u32,
    pub reporters: &'static [u64],
}

impl Patched {
    /// Tells the recorder where the trampolines are, since samples land in them.
    pub fn announce(&self) {
        if let Some((area, first_id)) = self.area {
            let head = Head { channel: channel::FUNCTIONS, op: op::AREA, small: first_id };
            Thread::current().write(head, &[area as u64, writer::ticks(), self.bias as u64], 0);
        }
    }

    /// # Safety
    /// The file must have been unloaded.
    pub unsafe fn free(self) {
        // SAFETY: only the file's code led to this memory.
        self.mappings.iter().filter(|it| !it.is_empty()).for_each(|it| unsafe { memory::unmap(it.start, it.len()) });
    }
}

impl Loaded<'_> {
    /// The place and the flags of each segment, in the order of their addresses.
    fn segments(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    fn code(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, u32)> {
        self.segments().filter(|(_, flags)| flags & libc::PF_X != 0 && flags & libc::PF_R != 0)
    }

    /// The area that `tracebus instrument` added.
    pub fn own_area(&self) -> Option<usize> {
        let (last, _) = self.code().next_back().filter(|(range, _)| range.len() >= size_of::<AreaHeader>())?;
        // SAFETY: the segment is mapped, readable and long enough.
        (unsafe { *(last.start as *const [u8; 16]) } == MAGIC).then_some(last.start)
    }

    /// No other thread may run the file's code yet.
    pub fn patch(&self, subject: Subject, path: [&[u8]; 3], planner: &libc::sockaddr_un) -> Result<Patched, Failure> {
        let answer = Answer::to(&[&[subject as u8], path[0], path[1], path[2]], planner).ok_or(Failure::NoPlan)?;
        let mut head = [0; PlanHead::WORDS];
        answer.read(&mut head).ok_or(Failure::NoPlan)?;
        let head = PlanHead::decode(head);
        if head.area == 0 {
            return Ok(Patched::default());
        }
        stubs::prepare()?;
        let (code_bytes, words) = (head.code as usize * 8, (head.distances + head.sites + head.reporters) as usize);
        let extent = self.segments().map(|it| it.0).reduce(|all, next| all.start..next.end).ok_or(Failure::Changed)?;
        let area = match head.code {
            0 => self.own_area().ok_or(Failure::Changed)?,
            _ => memory::map_near(&extent, code_bytes).ok_or(Failure::NoRoom)?,
        };
        let lists = memory::map(0, words * 8 + 1).ok_or(Failure::NoRoom)?;
        // SAFETY: both were mapped just now, with these sizes; or the first is empty.
        let (code, words) = unsafe {
            use std::slice::from_raw_parts_mut;
            (from_raw_parts_mut(area as *mut u64, head.code as usize), from_raw_parts_mut(lists as *mut u64, words))
        };
        answer.read(code).and_then(|()| answer.read(words)).ok_or(Failure::NoPlan)?;
        let mappings = [lists..lists + size_of_val(words) + 1, area..area + code_bytes];
        let (distances, rest) = words.split_at(head.distances as usize);
        let (sites, reporters) = rest.split_at(head.sites as usize);
        let sites = sites.as_chunks().0;
        if !sites.iter().all(|&[address, bytes]| self.starts_with(address, bytes)) {
            return Err(Failure::Changed);
        }
        relocate(code, distances, self.bias.wrapping_add(head.area as usize).wrapping_sub(area) as i64)?;
        let first_id = (head.first_id + head.reporters) as u32;
        // SAFETY: the area starts with a header, and keeps the access that its code needs.
        unsafe {
            let pages = area..area + code_bytes.max(size_of::<AreaHeader>());
            memory::protect(pages.clone(), ANY_ACCESS)?;
            let hook = hooks::tracebus_enter as *const () as u64;
            (area as *mut AreaHeader).write(AreaHeader { magic: MAGIC, hook, first_id });
            memory::protect(pages, CODE)?;
        }
        if !sites.is_empty() {
            self.write_jumps(sites, area)?;
        }
        Ok(Patched {
            mappings,
            area: Some((area, first_id)),
            bias: self.bias,
            first_id: head.first_id as u32,
            reporters,
        })
    }

    fn starts_with(&self, address: u64, bytes: u64) -> bool {
        let at = self.bias.wrapping_add(address as usize);
        // SAFETY: read only if it lies in a readable segment.
        self.code().any(|(range, _)| range.contains(&at) && at + PATCH_BYTES <= range.end)
            && unsafe { *(at as *const [u8; PATCH_BYTES]) } == bytes.to_le_bytes()[..PATCH_BYTES]
    }

    fn write_jumps(&self, sites: &[[u64; 2]], area: usize) -> Result<(), Failure> {
        // SAFETY: the segments stay executable throughout, and each site was seen to lie in one.
        unsafe {
            self.code().try_for_each(|(range, _)| memory::protect(range, ANY_ACCESS))?;
            for (index, [address, _]) in sites.iter().enumerate() {
                let at = (self.bias as u64).wrapping_add(*address);
                *(at as *mut [u8; PATCH_BYTES]) = jump(at, trampoline(area as u64, index)).ok_or(Failure::NoRoom)?;
            }
            let read_only = self.code().filter(|(_, flags)| flags & libc::PF_W == 0);
            read_only.map(|it| it.0).try_for_each(|range| memory::protect(range, CODE))
        }
    }
}

/// Corrects the distances in code that lies `shift` bytes below where it was written for.
fn relocate(code: &mut [u64], distances: &[u64], shift: i64) -> Result<(), Failure> {
    // SAFETY: words may be written as bytes.
    let bytes = unsafe { code.align_to_mut::<u8>() }.1;
    let mut correct = |offset: u64| {
        let field = bytes.get_mut(offset as usize..)?.first_chunk_mut()?;
        *field = i32::try_from(i64::from(i32::from_le_bytes(*field)) + shift).ok()?.to_le_bytes();
        Some(())
    };
    distances.iter().try_for_each(|&offset| correct(offset)).ok_or(Failure::NoRoom)
}
