//! Where the unwind tables say that a function's return address is.

use std::collections::BTreeMap;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian, RegisterRule,
    UnwindContext, UnwindSection, X86_64,
};
use iced_x86::Register;
use object::{Object, ObjectSection};

use super::binary::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Frames<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    by_start: BTreeMap<u64, FrameDescriptionEntry<Bytes<'a>>>,
}

/// A register, and the distance from it.
pub type Place = (Register, i64);

impl<'a> Frames<'a> {
    /// Keeps the entries before any damage.
    pub fn read(elf: &Elf<'a>) -> Self {
        let found = elf.section_by_name(".eh_frame").and_then(|it| Some((it.address(), it.data().ok()?)));
        let (address, bytes) = found.unwrap_or_default();
        let (section, bases) = (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address));
        let (mut entries, mut by_start) = (section.entries(&bases), BTreeMap::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                by_start.extend(partial.parse(EhFrame::cie_from_offset).map(|it| (it.initial_address(), it)));
            }
        }
        Frames { section, bases, by_start }
    }

    /// The place of the return address from each address of a function on, where that is simple. The list is empty
    /// if the function starts inside another's entry, and `None` if no entry covers it.
    pub fn return_addresses(&self, function: u64) -> Option<Vec<(u64, Option<Place>)>> {
        let (&start, entry) = self.by_start.range(..=function).next_back().filter(|it| it.1.contains(function))?;
        let (mut context, mut places) = (UnwindContext::new(), Vec::new());
        let ordinary = start == function && !entry.is_signal_trampoline();
        if let (true, Ok(mut rows)) = (ordinary, entry.rows(&self.section, &self.bases, &mut context)) {
            while let Ok(Some(row)) = rows.next_row() {
                let place = match (row.cfa(), row.register(X86_64::RA)) {
                    (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(-8))) => {
                        let known = [(X86_64::RSP, Register::RSP), (X86_64::RBP, Register::RBP)];
                        known.iter().find(|it| it.0 == register).map(|it| (it.1, offset.wrapping_sub(8)))
                    }
                    _ => None,
                };
                places.extend((row.start_address() < row.end_address()).then_some((row.start_address(), place)));
            }
        }
        Some(places)
    }
}
