//! Whether a function can be patched without changing what it does.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use tracebus_agent::protocol::functions::PATCH_BYTES;

use super::binary::{Binary, Section, Symbol};
use super::frames::{Frames, Place};
use super::targets::{Targets, direct_target};

/// Why a function is skipped.
pub type Reason = &'static str;

const TOO_SHORT: Reason = "too short";
const JUMPED_INTO: Reason = "a jump into its first bytes";
const UNKNOWN_CODE: Reason = "unknown code";
const NOT_AN_ENTRY: Reason = "not entered by a call";
const USES_RETURN_ADDRESS: Reason = "uses its return address";
pub const IMMOVABLE: Reason = "its first instructions cannot be moved";

/// Thunks of compilers, which treat return addresses in ways of their own.
const SPECIAL_PREFIXES: [&str; 4] = ["__x86_", "__llvm_retpoline", "__morestack", "__splitstack"];
/// What these do depends on the file that they return to.
const CALLER_SENSITIVE: [&str; 4] = ["dlopen", "dlmopen", "dlsym", "dlvsym"];

pub struct Checker<'a> {
    pub binary: &'a Binary<'a>,
    pub targets: Targets,
    pub frames: Frames<'a>,
}

impl Checker<'_> {
    /// Whether it was built with `-finstrument-functions`.
    pub fn reports_itself(&self, body: &[Instruction]) -> bool {
        body.iter().any(|instruction| self.import(instruction) == Some("__cyg_profile_func_enter"))
    }

    /// The instructions that the patch replaces.
    pub fn head<'b>(&self, symbol: &Symbol, body: &'b [Instruction]) -> Result<&'b [Instruction], Reason> {
        let start = body.first().ok_or(TOO_SHORT)?.ip();
        let places = self.frames.return_addresses(start);
        let is_entry = match &places {
            Some(places) => places.first() == Some(&(start, Some((Register::RSP, 0)))),
            None => self.targets.is_called(start) || symbol.global,
        };
        // Some versions of glibc's `_start` describe an ordinary frame at first.
        if !is_entry || start == self.binary.entry {
            return Err(NOT_AN_ENTRY);
        }
        if body.iter().any(Instruction::is_invalid) {
            return Err(UNKNOWN_CODE);
        }
        let last = body.iter().position(|it| it.next_ip() >= start + PATCH_BYTES as u64).ok_or(TOO_SHORT)?;
        let head = &body[..=last];
        // A jump back to the very start is harmless, but would count as a call.
        let loops = body.iter().any(|it| !it.is_call_near() && direct_target(it) == Some(start));
        // After a call it is the return that leads there, and after a jump or a return, something unknown.
        let resumes = body[..last]
            .iter()
            .any(|it| !matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch));
        if loops || resumes || self.targets.lead_into(head) {
            return Err(JUMPED_INTO);
        }
        let places = places.unwrap_or_else(|| vec![(start, Some((Register::RSP, 0))), (body[0].next_ip(), None)]);
        if symbol.names.iter().any(|name| SPECIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
            || body.iter().any(|instruction| self.uses_return_address(instruction, &places))
        {
            return Err(USES_RETURN_ADDRESS);
        }
        Ok(head)
    }

    fn uses_return_address(&self, instruction: &Instruction, places: &[(u64, Option<Place>)]) -> bool {
        if (instruction.mnemonic(), instruction.memory_index()) == (Mnemonic::Mov, Register::None) {
            let place = places[..places.partition_point(|it| it.0 <= instruction.ip())].last().and_then(|it| it.1);
            return place == Some((instruction.memory_base(), instruction.memory_displacement64() as i64));
        }
        let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        !is_call && self.import(instruction).is_some_and(|name| CALLER_SENSITIVE.contains(&name))
    }

    /// The other file's function that a call or a jump leads to, directly or through the linkage table.
    fn import(&self, instruction: &Instruction) -> Option<&str> {
        let branch = match direct_target(instruction) {
            Some(target) if self.binary.functions.contains_key(&target) => return None,
            Some(target) => {
                let code = Section::rest_at(&self.binary.code, target)?;
                code.decoder()
                    .into_iter()
                    .take(2)
                    .find(|it| it.mnemonic() != Mnemonic::Endbr64)
                    .filter(Instruction::is_jmp_near_indirect)?
            }
            None => Some(*instruction).filter(|it| it.is_call_near_indirect() || it.is_jmp_near_indirect())?,
        };
        let through_slot = branch.op0_kind() == OpKind::Memory && branch.is_ip_rel_memory_operand();
        self.binary.imports.get(&branch.ip_rel_memory_address()).copied().filter(|_| through_slot)
    }
}
