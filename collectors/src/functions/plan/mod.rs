//! The planner: decides which functions of a file get patched, and writes their trampolines. The agent applies a
//! plan in memory, and `rewrite` applies one to a copy of the file.

pub mod binary;
mod frames;
mod safety;
mod targets;
mod trampoline;

use std::collections::BTreeSet;

use iced_x86::Instruction;
use serde::{Deserialize, Serialize};
use tracebus_agent::protocol::functions::{MAGIC, PATCH_BYTES, PlanHead, SLOT_BYTES};
use tracebus_plugin_api::Result;

use super::choice::Choice;
use crate::demangle::readable;
use crate::stacks::{Step, Trampolines};
use binary::{Binary, Elf, Section, Symbol};
use frames::Frames;
use safety::{Checker, IMMOVABLE, Reason};
use targets::Targets;
use trampoline::Trampoline;

#[derive(Clone, Serialize, Deserialize)]
pub struct Function {
    pub symbol: String,
    pub address: u64,
    /// Empty if it has no trampoline, since it reports its own calls.
    pub steps: Vec<Step>,
}

pub struct Skipped {
    pub name: String,
    pub address: u64,
    pub reason: Reason,
}

#[derive(Default)]
pub struct Plan {
    /// The address that the trampolines were written for: just past the file's own.
    pub area: u64,
    pub code: Vec<u8>,
    distances: Vec<u64>,
    /// The first bytes of each patched function.
    originals: Vec<u64>,
    /// In the order of their ids: those that report their calls, then one for each trampoline.
    pub functions: Vec<Function>,
    /// Chosen, but not safe to patch.
    pub skipped: Vec<Skipped>,
    /// The functions that have a symbol.
    pub known: usize,
    pub stripped: bool,
    /// The patterns of `include` that fit a function.
    pub fitting: BTreeSet<String>,
}

impl Plan {
    pub fn make(elf: &Elf, choice: &Choice) -> Result<Plan> {
        let binary = Binary::read(elf)?;
        let mut plan = Plan { area: binary.end, code: MAGIC.to_vec(), stripped: binary.stripped, ..Plan::default() };
        plan.code.resize(SLOT_BYTES, 0);
        let checker = std::cell::LazyCell::new(|| Checker {
            binary: &binary,
            targets: Targets::find(&binary),
            frames: Frames::read(elf),
        });
        for (&address, symbol) in binary.functions.iter().filter(|(_, symbol)| symbol.is_function()) {
            plan.known += 1;
            let spellings = choice.spellings(symbol.names.iter().map(String::as_str));
            plan.fitting.extend(choice.include.fitting(&spellings).map(str::to_owned));
            let Some(code) = binary.code_at(address).filter(|_| choice.admits(&spellings)) else { continue };
            let code = code.up_to(symbol.size);
            let body: Vec<_> = code.decoder().into_iter().collect();
            if body.len() >= choice.least_instructions()
                && let Err(reason) = plan.add(&checker, symbol, code, &body)
            {
                plan.skipped.push(Skipped { name: readable(&symbol.names[0]), address, reason });
            }
        }
        plan.functions.sort_by_key(|function| !function.steps.is_empty());
        Ok(plan)
    }

    fn add(&mut self, checker: &Checker, symbol: &Symbol, code: Section, body: &[Instruction]) -> Result<(), Reason> {
        let mut function = Function { symbol: symbol.names[0].clone(), address: code.address, steps: Vec::new() };
        if !checker.reports_itself(body) {
            let head = checker.head(symbol, body)?;
            let trampoline = Trampoline::write(self.area, self.originals.len(), code, head).ok_or(IMMOVABLE)?;
            self.distances.extend(trampoline.distances.iter().map(|offset| (self.code.len() + offset) as u64));
            self.code.extend(trampoline.bytes);
            let mut original = [0; 8];
            original[..PATCH_BYTES].copy_from_slice(&code.bytes[..PATCH_BYTES]);
            self.originals.push(u64::from_le_bytes(original));
            function.steps = trampoline.steps;
        }
        self.functions.push(function);
        Ok(())
    }

    /// The plan of a file that has been rewritten: there is nothing left to patch.
    pub fn applied(area: u64, functions: Vec<Function>) -> Plan {
        Plan { area, known: functions.len(), functions, ..Plan::default() }
    }

    pub fn is_applied(&self) -> bool {
        self.code.is_empty()
    }

    /// The functions that report their calls, and those that have a trampoline.
    pub fn split(&self) -> (&[Function], &[Function]) {
        self.functions.split_at(self.functions.partition_point(|function| function.steps.is_empty()))
    }

    pub fn trampolines(&self) -> Trampolines {
        let functions = self.split().1.iter().map(|function| (function.address, function.steps.clone())).collect();
        Trampolines { functions, in_file: self.is_applied() }
    }

    /// As the agent reads it.
    pub fn encode(&self, first_id: usize) -> Vec<u8> {
        let (reporters, patched) = self.split();
        if self.functions.is_empty() {
            return PlanHead::default().encode().map(u64::to_ne_bytes).concat();
        }
        let head = PlanHead {
            first_id: first_id as u64,
            area: self.area,
            code: self.code.len() as u64 / 8,
            distances: self.distances.len() as u64,
            sites: 2 * self.originals.len() as u64,
            reporters: reporters.len() as u64,
        };
        let sites = patched.iter().zip(&self.originals).flat_map(|(function, &bytes)| [function.address, bytes]);
        let lists = self.distances.iter().copied().chain(sites).chain(reporters.iter().map(|it| it.address));
        let head = head.encode().into_iter().flat_map(u64::to_ne_bytes);
        head.chain(self.code.iter().copied()).chain(lists.flat_map(u64::to_ne_bytes)).collect()
    }
}
