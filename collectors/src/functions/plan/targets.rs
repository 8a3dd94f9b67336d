//! The addresses in a file's code that control can reach other than by falling through.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::binary::{Binary, Section};

/// Each list is sorted.
#[derive(Default)]
pub struct Targets {
    /// Of direct jumps and calls.
    direct: Vec<u64>,
    called: Vec<u64>,
    /// From jump tables and taken addresses. Other numbers can look the same.
    possible: Vec<u64>,
}

impl Targets {
    /// Decodes all code, also that between the functions that have symbols.
    pub fn find(binary: &Binary) -> Self {
        let mut targets = Targets { possible: binary.pointers.clone(), ..Targets::default() };
        let mut tables = Vec::new();
        let starts = binary.code.iter().map(|section| section.address).filter(|it| !binary.functions.contains_key(it));
        for code in starts.chain(binary.functions.keys().copied()).filter_map(|start| binary.code_at(start)) {
            let (mut jumps_indirectly, first_table) = (false, tables.len());
            for instruction in code.decoder() {
                jumps_indirectly |= instruction.flow_control() == FlowControl::IndirectBranch;
                if let Some(target) = direct_target(&instruction) {
                    targets.direct.push(target);
                    targets.called.extend(Some(target).filter(|_| instruction.is_call_near()));
                } else if let Some(address) = taken_address(&instruction, binary.fixed) {
                    let is_code = Section::rest_at(&binary.code, address).is_some();
                    if is_code { &mut targets.possible } else { &mut tables }.push(address);
                }
            }
            tables.truncate(if jumps_indirectly { tables.len() } else { first_table });
        }
        tables.sort_unstable();
        tables.dedup();
        for (index, &table) in tables.iter().enumerate() {
            let room = tables.get(index + 1).map_or(u64::MAX, |next| next - table);
            targets.possible.extend(relative_table(binary, table, room));
        }
        for list in [&mut targets.direct, &mut targets.called, &mut targets.possible] {
            list.sort_unstable();
        }
        targets
    }

    pub fn is_called(&self, address: u64) -> bool {
        self.called.binary_search(&address).is_ok()
    }

    /// Whether anything leads past the start of these instructions, and before their end.
    pub fn lead_into(&self, instructions: &[Instruction]) -> bool {
        let ([first, rest @ ..], Some(last)) = (instructions, instructions.last()) else { return false };
        let next = self.direct.get(self.direct.partition_point(|&target| target <= first.ip()));
        next.is_some_and(|&target| target < last.next_ip())
            || rest.iter().any(|instruction| self.possible.binary_search(&instruction.ip()).is_ok())
    }
}

pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target())
}

fn taken_address(instruction: &Instruction, fixed: bool) -> Option<u64> {
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Lea, _) if instruction.memory_base() == Register::RIP => Some(instruction.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) if fixed => {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}

/// Position-independent code keeps the cases of a switch as distances from their table. Nothing marks its end.
fn relative_table(binary: &Binary, table: u64, room: u64) -> impl Iterator<Item = u64> {
    let bytes = Section::rest_at(&binary.data, table).map_or(&[][..], |rest| rest.up_to(room).bytes);
    let cases = bytes.as_chunks().0.iter().map(move |&it| table.wrapping_add_signed(i32::from_le_bytes(it).into()));
    cases.take_while(|&case| Section::rest_at(&binary.code, case).is_some())
}
