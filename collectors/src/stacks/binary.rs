//! An executable or library on disk.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use framehop::{ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative};
use object::{Object, ObjectSection, ObjectSegment, ReadCache};
use tracebus_agent::protocol::AGENT_FILE_PREFIX;

/// Works with the addresses that the file gives its code, so all processes share it.
pub type Tables = UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>;

pub struct Binary {
    pub path: PathBuf,
    /// It is the agent.
    pub is_ours: bool,
    segments: OnceLock<Vec<Segment>>,
    tables: OnceLock<Tables>,
}

struct Segment {
    file_offsets: Range<u64>,
    addresses: Range<u64>,
    is_code: bool,
}

/// By path and inode, since a build may write many programs to one path.
type Known = HashMap<(Vec<u8>, u64), &'static Binary>;

impl Binary {
    /// Nothing is read until it is needed.
    pub fn get(path: &[u8], inode: u64) -> &'static Binary {
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        KNOWN.lock().unwrap_or_else(PoisonError::into_inner).entry((path.into(), inode)).or_insert_with(|| {
            let path = PathBuf::from(OsStr::from_bytes(path));
            let is_ours =
                path.file_name().is_some_and(|name| name.as_bytes().starts_with(AGENT_FILE_PREFIX.as_bytes()));
            Box::leak(Box::new(Binary { path, is_ours, segments: OnceLock::new(), tables: OnceLock::new() }))
        })
    }

    fn read<T>(&self, read: impl FnOnce(&object::File<&ReadCache<File>>) -> T) -> Option<T> {
        // A process can map a device, and opening one may block.
        let file = self.path.is_file().then(|| File::open(&self.path).ok())??;
        Some(read(&object::File::parse(&ReadCache::new(file)).ok()?))
    }

    fn segments(&self) -> &[Segment] {
        self.segments.get_or_init(|| {
            let range = |start: u64, size: u64| start..start.saturating_add(size);
            let segments = self.read(|file| {
                let described = file.segments().map(|it| Segment {
                    file_offsets: range(it.file_range().0, it.file_range().1),
                    addresses: range(it.address(), it.size()),
                    is_code: it.permissions().executable(),
                });
                described.collect()
            });
            segments.unwrap_or_default()
        })
    }

    /// The address that the file gives the code at this offset. A mapping may start before its segment, at a page.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        let segment = self.segments().iter().find(|it| it.is_code && file_offset < it.file_offsets.end)?;
        Some(segment.addresses.start.wrapping_add(file_offset).wrapping_sub(segment.file_offsets.start))
    }

    /// Where the call that ends at this address goes, if it is a direct one.
    pub fn callee(&self, last_byte: u64) -> Option<u64> {
        const CALL: u8 = 0xe8;
        let start = last_byte.checked_sub(4).filter(|_| cfg!(target_arch = "x86_64"))?;
        let segment = self.segments().iter().find(|it| it.addresses.contains(&start))?;
        let (mut code, offset) = ([0; 5], segment.file_offsets.start.checked_add(start - segment.addresses.start)?);
        File::open(&self.path).ok()?.read_exact_at(&mut code, offset).ok()?;
        let [CALL, distance @ ..] = code else { return None };
        last_byte.checked_add_signed(1 + i64::from(i32::from_le_bytes(distance)))
    }

    /// Whether code or data of the file has this address.
    pub fn has(&self, address: u64) -> bool {
        self.segments().iter().any(|segment| segment.addresses.contains(&address))
    }

    /// Without tables, unwinding follows frame pointers.
    pub fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let sections = self.read(|file| {
                let range =
                    |name| file.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()));
                let data = |name| Some(file.section_by_name(name)?.uncompressed_data().ok()?.into_owned());
                let eh_frame = data(".eh_frame");
                ExplicitModuleSectionInfo {
                    text_svma: range(".text"),
                    got_svma: range(".got"),
                    eh_frame_svma: range(".eh_frame"),
                    eh_frame_hdr_svma: range(".eh_frame_hdr"),
                    eh_frame_hdr: data(".eh_frame_hdr"),
                    debug_frame: eh_frame.is_none().then(|| data(".debug_frame")).flatten(),
                    eh_frame,
                    ..ExplicitModuleSectionInfo::default()
                }
            });
            let mut tables = Tables::new();
            tables.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections.unwrap_or_default()));
            tables
        })
    }
}

impl PartialEq for Binary {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Binary {}

impl std::hash::Hash for Binary {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
