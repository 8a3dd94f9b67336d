//! What the planner needs to know of an ELF file.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache, SymbolKind, elf};
use tracebus_plugin_api::Result;
use tracebus_plugin_api::anyhow::{Context, bail, ensure};

pub type Elf<'a> = ElfFile64<'a, LittleEndian, &'a ReadCache<File>>;

/// Symbols and sections that give away a runtime which finds its own frames by their return addresses.
const STACK_WALKERS: [(&str, &str); 5] = [
    (".go.buildinfo", "Go"),
    ("caml_call_gc", "OCaml"),
    ("stg_returnToStackTop", "Haskell"),
    ("_ZN2v87Isolate3NewERKNS0_12CreateParamsE", "V8"),
    ("JVM_GC", "Java"),
];

/// A file that is left alone on purpose, as opposed to one that could not be read.
#[derive(Debug)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Compilers list the first bytes of functions here for tools. No code jumps there.
const SITE_LISTS: [&str; 2] = ["__patchable_function_entries", "__mcount_loc"];

pub fn open(path: &Path) -> Result<ReadCache<File>> {
    ensure!(std::fs::metadata(path)?.is_file(), "it is not a file");
    Ok(ReadCache::new(File::open(path)?))
}

pub fn parse(file: &ReadCache<File>) -> Result<Elf<'_>> {
    let elf = Elf::parse(file).context("it is not a 64-bit ELF file, or it is damaged")?;
    ensure!(elf.elf_header().e_machine(LittleEndian) == elf::EM_X86_64, "only x86-64 code can be traced");
    Ok(elf)
}

/// The segments that the loader maps, in the order of their addresses.
pub fn loaded<'a>(elf: &Elf<'a>) -> impl DoubleEndedIterator<Item = &'a elf::ProgramHeader64<LittleEndian>> + use<'a> {
    elf.elf_program_headers().iter().filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD)
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Section<'a> {
    /// The rest of the section that holds an address. The sections are in order.
    pub fn rest_at(sections: &[Section<'a>], address: u64) -> Option<Section<'a>> {
        let section = sections[..sections.partition_point(|it| it.address <= address)].last()?;
        let bytes = section.bytes.get((address - section.address) as usize..).filter(|it| !it.is_empty())?;
        Some(Section { address, bytes })
    }

    pub fn up_to(self, length: u64) -> Self {
        Section { bytes: &self.bytes[..self.bytes.len().min(length as usize)], ..self }
    }

    pub fn decoder(self) -> Decoder<'a> {
        Decoder::with_ip(64, self.bytes, self.address, DecoderOptions::NONE)
    }
}

#[derive(Default)]
pub struct Symbol {
    /// The best known comes first.
    pub names: Vec<String>,
    pub size: u64,
    pub global: bool,
}

impl Symbol {
    /// Labels in assembly have no size, and a cold or warm part belongs to the function that jumps to it.
    pub fn is_function(&self) -> bool {
        self.size > 0
            && !self.names.iter().any(|name| name.split('.').skip(1).any(|suffix| matches!(suffix, "cold" | "warm")))
    }
}

pub struct Binary<'a> {
    pub code: Vec<Section<'a>>,
    pub data: Vec<Section<'a>>,
    pub functions: BTreeMap<u64, Symbol>,
    /// The symbol that the loader puts in each of these places.
    pub imports: HashMap<u64, &'a str>,
    /// Words of the file that may be addresses in its code.
    pub pointers: Vec<u64>,
    /// Whether its code and data hold addresses as they are.
    pub fixed: bool,
    pub stripped: bool,
    /// Where the process starts.
    pub entry: u64,
    /// The first page that it leaves free.
    pub end: u64,
}

impl<'a> Binary<'a> {
    pub fn read(elf: &Elf<'a>) -> Result<Self> {
        let end = loaded(elf).map(|it| it.p_vaddr(LittleEndian).saturating_add(it.p_memsz(LittleEndian))).max();
        let end = end.filter(|end| (1..1 << 47).contains(end)).context("it has nothing to load")?;
        let mut binary = Binary {
            code: Vec::new(),
            data: Vec::new(),
            functions: BTreeMap::new(),
            imports: HashMap::default(),
            pointers: Vec::new(),
            fixed: elf.elf_header().e_type(LittleEndian) == elf::ET_EXEC,
            stripped: elf.symbol_table().is_none(),
            entry: elf.entry(),
            end: end.next_multiple_of(4096),
        };
        refuse_unsafe_kinds(elf)?;
        binary.read_sections(elf)?;
        binary.read_relocations(elf)?;
        binary.add_functions(elf);
        if let Some(file) = binary.stripped.then(|| debug_file(elf)).flatten() {
            binary.add_functions(&parse(&file).context("its debug file cannot be read")?);
            binary.stripped = false;
        }
        Ok(binary)
    }

    fn read_sections(&mut self, elf: &Elf<'a>) -> Result<()> {
        for section in elf.sections().filter(|section| (1..self.end).contains(&section.address())) {
            let header = section.elf_section_header();
            let is_code = header.sh_flags(LittleEndian).contains(elf::SHF_EXECINSTR);
            // GPU code can be most of a file, and holds no address of ours.
            let ignored = section.name().is_ok_and(|name| name.contains("fatbin") || SITE_LISTS.contains(&name));
            if header.sh_type(LittleEndian) == elf::SHT_PROGBITS && !ignored {
                let list = if is_code { &mut self.code } else { &mut self.data };
                list.push(Section { address: section.address(), bytes: section.data()? });
            }
        }
        for list in [&mut self.code, &mut self.data] {
            list.sort_by_key(|section| section.address);
        }
        Ok(())
    }

    fn read_relocations(&mut self, elf: &Elf<'a>) -> Result<()> {
        let symbols = elf.dynamic_symbol_table();
        for (place, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            let mut target = relocation.addend() as u64;
            if let (object::RelocationTarget::Symbol(index), Some(symbols)) = (relocation.target(), &symbols) {
                let symbol = symbols.symbol_by_index(index)?;
                target = target.wrapping_add(symbol.address());
                self.imports.extend(symbol.name().ok().filter(|_| symbol.is_undefined()).map(|name| (place, name)));
            }
            self.pointers.extend(Section::rest_at(&self.data, place).map(|_| target));
        }
        for header in elf.elf_section_table().iter() {
            let packed = header.relr(LittleEndian, elf.data())?.into_iter().flatten();
            let words = packed.filter_map(|place| Section::rest_at(&self.data, place)?.bytes.first_chunk());
            self.pointers.extend(words.copied().map(u64::from_le_bytes));
        }
        for section in self.data.iter().filter(|_| self.fixed) {
            let aligned = section.bytes.get(section.address.wrapping_neg() as usize % 8..).unwrap_or_default();
            let words = aligned.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            self.pointers.extend(words.filter(|&word| Section::rest_at(&self.code, word).is_some()));
        }
        Ok(())
    }

    fn add_functions(&mut self, elf: &Elf) {
        for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text) {
            let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
            let name = name.split('@').next().unwrap_or_default();
            if symbol.is_undefined() || name.is_empty() || Section::rest_at(&self.code, symbol.address()).is_none() {
                continue;
            }
            let function = self.functions.entry(symbol.address()).or_default();
            function.names.push(name.to_owned());
            if symbol.is_global() && !function.global {
                function.names.rotate_right(1);
            }
            (function.size, function.global) =
                (function.size.max(symbol.size()), function.global || symbol.is_global());
        }
    }

    /// The code from an address up to the next function.
    pub fn code_at(&self, address: u64) -> Option<Section<'a>> {
        let rest = Section::rest_at(&self.code, address)?;
        Some(rest.up_to(self.functions.range(address + 1..).next().map_or(u64::MAX, |(next, _)| next - address)))
    }
}

fn refuse_unsafe_kinds(elf: &Elf) -> Result<()> {
    let defined = elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| !symbol.is_undefined());
    for name in elf.sections().map(|section| section.name()).chain(defined.map(|symbol| symbol.name())).flatten() {
        if let Some((_, language)) = STACK_WALKERS.iter().find(|(mark, _)| *mark == name) {
            bail!(Refusal(format!("it holds the {language} runtime, which reads the return addresses on its stacks")));
        }
    }
    let changes_code = elf.elf_dynamic_table()?.iter().any(|entry| {
        entry.tag == elf::DT_TEXTREL || (entry.tag == elf::DT_FLAGS && entry.val & elf::DF_TEXTREL.0 != 0)
    });
    ensure!(!changes_code, Refusal("the loader changes its code; build it with -fPIC".into()));
    Ok(())
}

/// Where distributions put the symbols of a stripped file.
fn debug_file(elf: &Elf) -> Option<ReadCache<File>> {
    let digits: String = elf.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect();
    let (folder, name) = digits.split_at_checked(2)?;
    open(Path::new(&format!("/usr/lib/debug/.build-id/{folder}/{name}.debug"))).ok()
}
