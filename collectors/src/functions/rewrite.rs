//! Applies a plan to a copy of an executable.
//!
//! ```text
//! | the original, patched | area | functions, in JSON | section names | section headers |
//!                         '---- the added segment ----'
//! ```
//!
//! Nothing of the original moves, so its symbols and debug information stay right. There is no room for another
//! program header, so the segment takes that of a note. The note itself stays, with its section.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, U32, U64, bytes_of, bytes_of_slice, elf};
use tracebus_agent::protocol::functions::{AreaHeader, MAGIC, jump, trampoline};
use tracebus_plugin_api::Result;
use tracebus_plugin_api::anyhow::{Context, ensure};

use super::choice::Choice;
use super::plan::Plan;
use super::plan::binary::{self, Elf};

const LE: LittleEndian = LittleEndian;
const SECTION_NAME: &[u8] = b".tracebus\0";
const PAGE_BYTES: u64 = 4096;
/// Where the area says how long it is.
const LENGTH_AT: usize = size_of::<AreaHeader>();

/// The plan that a rewritten executable holds; `None` for any other file.
pub fn plan_in(elf: &Elf) -> Result<Option<Plan>> {
    let Some(last) = binary::loaded(elf).next_back().filter(|it| it.p_flags(LE).contains(elf::PF_X)) else {
        return Ok(None);
    };
    let Some(segment) = last.data(LE, elf.data()).ok().filter(|bytes| bytes.starts_with(&MAGIC)) else {
        return Ok(None);
    };
    let length = segment.get(LENGTH_AT..).and_then(<[u8]>::first_chunk).map(|&bytes| u64::from_le_bytes(bytes));
    let functions = length.and_then(|length| serde_json::from_slice(segment.get(length as usize..)?).ok());
    let functions = functions.context("its list of functions is damaged; instrument the original again")?;
    Ok(Some(Plan::applied(last.p_vaddr(LE), functions)))
}

/// Writes the rewritten executable into an empty file, and returns what was done.
pub fn instrument(executable: &Path, choice: &Choice, out: &mut File) -> Result<Plan> {
    let file = binary::open(executable)?;
    let elf = binary::parse(&file)?;
    ensure!(plan_in(&elf)?.is_none(), "it is instrumented already; start from the original");
    ensure!(
        elf.elf_program_headers().iter().any(|header| header.p_type(LE) == elf::PT_INTERP),
        "it is not a dynamically linked executable; a static one cannot be recorded, and a library is traced with collectors.functions.libraries"
    );
    let plan = Plan::make(&elf, choice)?;
    ensure!(plan.known > 0, "it has no function symbols; use a build that is not stripped");
    let offset = std::io::copy(&mut File::open(executable)?, out)?.next_multiple_of(PAGE_BYTES);
    for (index, function) in plan.split().1.iter().enumerate() {
        let patch = jump(function.address, trampoline(plan.area, index)).context("it spans more than 2 GiB")?;
        out.write_all_at(&patch, offset_of(&elf, function.address).context("its code lies outside its segments")?)?;
    }
    let mut segment = plan.code.clone();
    segment[LENGTH_AT..][..8].copy_from_slice(&(plan.code.len() as u64).to_le_bytes());
    serde_json::to_writer(&mut segment, &plan.functions)?;
    out.write_all_at(&segment, offset)?;
    let added = Added { offset, address: plan.area, size: segment.len() as u64 };
    added.write_program_headers(&elf, out)?;
    added.write_section_headers(&elf, out)?;
    Ok(plan)
}

fn offset_of(elf: &Elf, address: u64) -> Option<u64> {
    binary::loaded(elf).find_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr(LE)).filter(|&within| within < segment.p_filesz(LE))?;
        segment.p_offset(LE).checked_add(within)
    })
}

struct Added {
    offset: u64,
    address: u64,
    size: u64,
}

impl Added {
    fn write_program_headers(&self, elf: &Elf, out: &File) -> Result<()> {
        let mut headers = elf.elf_program_headers().to_vec();
        // The first is usually the note of properties, which has a second header.
        let note = headers.iter().position(|header| header.p_type(LE) == elf::PT_NOTE);
        headers.remove(note.context("it has no note whose program header could be used; link it with --build-id")?);
        let [address, size] = [self.address, self.size].map(|value| U64::new(LE, value));
        let header = elf::ProgramHeader64 {
            p_type: U32::new(LE, elf::PT_LOAD),
            p_flags: U32::new(LE, elf::PF_R | elf::PF_X),
            p_offset: U64::new(LE, self.offset),
            p_vaddr: address,
            p_paddr: address,
            p_filesz: size,
            p_memsz: size,
            p_align: U64::new(LE, PAGE_BYTES),
        };
        let last = headers.iter().rposition(|header| header.p_type(LE) == elf::PT_LOAD);
        headers.insert(last.map_or(0, |last| last + 1), header);
        Ok(out.write_all_at(bytes_of_slice(&headers), elf.elf_header().e_phoff(LE))?)
    }

    /// Without a section, `strip` would drop the segment's contents.
    fn write_section_headers(&self, elf: &Elf, out: &File) -> Result<()> {
        let mut file_header = *elf.elf_header();
        let mut headers: Vec<_> = elf.elf_section_table().iter().copied().collect();
        ensure!(headers.len() < 0xfe00, "it has more than 65,000 sections");
        let names_header =
            headers.get_mut(file_header.shstrndx(LE, elf.data())? as usize).context("it has no sections")?;
        let old_names = names_header.data(LE, elf.data())?;
        let (names, names_offset) = ([old_names, SECTION_NAME].concat(), self.offset + self.size);
        names_header.sh_offset.set(LE, names_offset);
        names_header.sh_size.set(LE, names.len() as u64);
        headers.push(elf::SectionHeader64 {
            sh_name: U32::new(LE, old_names.len() as u32),
            sh_type: U32::new(LE, elf::SHT_PROGBITS),
            sh_flags: U64::new(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR),
            sh_addr: U64::new(LE, self.address),
            sh_offset: U64::new(LE, self.offset),
            sh_size: U64::new(LE, self.size),
            sh_link: U32::new(LE, 0),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, PAGE_BYTES),
            sh_entsize: U64::new(LE, 0),
        });
        let headers_offset = (names_offset + names.len() as u64).next_multiple_of(8);
        file_header.e_shoff.set(LE, headers_offset);
        file_header.e_shnum.set(LE, headers.len() as u16);
        out.write_all_at(&names, names_offset)?;
        out.write_all_at(bytes_of_slice(&headers), headers_offset)?;
        Ok(out.write_all_at(bytes_of(&file_header), 0)?)
    }
}
