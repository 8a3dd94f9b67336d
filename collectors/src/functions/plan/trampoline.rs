//! Writes one trampoline, in the layout of `tracebus_agent::protocol::functions`.

use std::mem::offset_of;

use iced_x86::{FlowControl, Instruction, Register};
use tracebus_agent::protocol::functions::{AreaHeader, BODY, SLOT_BYTES, trampoline};

use super::binary::Section;
use crate::stacks::Step;

const PUSH_RAX: u8 = 0x50;
const LEA_RAX: [u8; 3] = [0x48, 0x8d, 0x05];
const JUMP: u8 = 0xe9;
const TRAP: u8 = 0xcc;

#[derive(Default)]
pub struct Trampoline {
    address: u64,
    function: u64,
    pub bytes: Vec<u8>,
    /// The offsets of the distances to the file's own code and data.
    pub distances: Vec<usize>,
    pub steps: Vec<Step>,
}

impl Trampoline {
    /// `head` has the first instructions of `code`. `None` if one cannot be moved, or they do not fit.
    pub fn write(area: u64, index: usize, code: Section, head: &[Instruction]) -> Option<Self> {
        let mut new = Trampoline { address: trampoline(area, index), function: code.address, ..Trampoline::default() };
        let (hook, body) = (area + offset_of!(AreaHeader, hook) as u64, new.address + BODY as u64);
        new.step(code.address, 0);
        // cmp qword ptr [hook], 0; je body
        new.relative(&[0x48, 0x83, 0x3d], hook, &[0])?;
        new.bytes.extend([0x74, (BODY - new.bytes.len() - 2) as u8, PUSH_RAX]);
        new.step(code.address, 8);
        new.relative(&LEA_RAX, body, &[])?;
        // jmp [hook]
        new.relative(&[0xff, 0x25], hook, &[])?;
        new.bytes.extend(u32::try_from(index).ok()?.to_le_bytes());
        head.iter().try_for_each(|instruction| new.moved(instruction, code))?;
        let last = head.last()?;
        if matches!(last.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
            new.step(last.next_ip(), 0);
            new.relocatable(&[JUMP], last.next_ip(), &[])?;
        }
        (new.bytes.len() <= SLOT_BYTES).then(|| {
            new.bytes.resize(SLOT_BYTES, TRAP);
            new
        })
    }

    fn step(&mut self, resume: u64, pushed: u8) {
        self.steps.push(Step { offset: self.bytes.len() as u8, resume: (resume - self.function) as u8, pushed });
    }

    /// Adds an instruction that holds the distance from its end to `target`.
    fn relative(&mut self, before: &[u8], target: u64, after: &[u8]) -> Option<()> {
        let end = self.address + (self.bytes.len() + before.len() + 4 + after.len()) as u64;
        let distance = i32::try_from(target.wrapping_sub(end) as i64).ok()?;
        self.bytes.extend([before, &distance.to_le_bytes(), after].concat());
        Some(())
    }

    /// The same, for a target that does not move with the area.
    fn relocatable(&mut self, before: &[u8], target: u64, after: &[u8]) -> Option<()> {
        self.distances.push(self.bytes.len() + before.len());
        self.relative(before, target, after)
    }

    fn moved(&mut self, instruction: &Instruction, code: Section) -> Option<()> {
        let bytes = &code.bytes[(instruction.ip() - code.address) as usize..][..instruction.len()];
        let target = instruction.near_branch_target();
        self.step(instruction.ip(), 0);
        match instruction.flow_control() {
            FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => self.copy(instruction, bytes),
            _ if instruction.is_jmp_short_or_near() => self.relocatable(&[JUMP], target, &[]),
            _ if instruction.is_jcc_short_or_near() => {
                self.relocatable(&[0x0f, 0x7f + instruction.condition_code() as u8], target, &[])
            }
            _ if instruction.is_call_near() => {
                self.push_return_address(instruction)?;
                self.relocatable(&[JUMP], target, &[])
            }
            _ if instruction.is_call_near_indirect() && instruction.memory_base() != Register::RSP => {
                self.push_return_address(instruction)?;
                // The byte after the opcode tells a call from a jump.
                let mut jump = bytes.to_vec();
                jump[bytes.iter().position(|&byte| byte == 0xff)? + 1] ^= 0x30;
                self.copy(instruction, &jump)
            }
            _ => None,
        }
    }

    fn copy(&mut self, instruction: &Instruction, bytes: &[u8]) -> Option<()> {
        if !instruction.is_ip_rel_memory_operand() {
            self.bytes.extend(bytes);
            return Some(());
        }
        let mut decoder = Section { address: instruction.ip(), bytes }.decoder();
        let decoded = decoder.decode();
        let (before, rest) = bytes.split_at(decoder.get_constant_offsets(&decoded).displacement_offset());
        let after = rest.get(4..).filter(|_| instruction.memory_base() == Register::RIP)?;
        self.relocatable(before, instruction.ip_rel_memory_address(), after)
    }

    /// A moved call must return to the function itself, which has the unwind tables and exception handlers.
    fn push_return_address(&mut self, call: &Instruction) -> Option<()> {
        for pushed in [8, 16] {
            self.bytes.push(PUSH_RAX);
            self.step(call.ip(), pushed);
        }
        self.relocatable(&LEA_RAX, call.next_ip(), &[])?;
        // mov [rsp + 8], rax; pop rax
        self.bytes.extend([0x48, 0x89, 0x44, 0x24, 8, 0x58]);
        self.step(call.ip(), 8);
        Some(())
    }
}
