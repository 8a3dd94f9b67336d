//! The source line of an instruction, for code that was built with line information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use foldhash::HashMap;
use tracebus_abi::bytes;

use super::api::{Checksum, Correlation, Lines, Place};
use crate::gpu::intern;

const LINE_TABLE: &[u8] = b".debug_line\0";

pub struct Sources {
    api: Lines,
    /// By checksum. They stay after their modules are unloaded, since samples come late.
    cubins: HashMap<u64, Box<[u8]>>,
    /// Dictionary entries, by cubin, function and offset.
    known: HashMap<(u64, u32, u64), u32>,
}

impl Sources {
    pub fn new(api: Lines) -> Self {
        Sources { api, cubins: HashMap::default(), known: HashMap::default() }
    }

    /// Keeps a copy, if it has lines. The large ones, of libraries, have none.
    pub fn add(&mut self, cubin: &[u8]) {
        let (start, cubin_bytes) = (cubin.as_ptr(), cubin.len());
        let mut request = Checksum { bytes: size_of::<Checksum>(), cubin_bytes, cubin: start, checksum: 0 };
        // SAFETY: each pointer comes with its length.
        let is_wanted = unsafe {
            !libc::memmem(start.cast(), cubin_bytes, LINE_TABLE.as_ptr().cast(), LINE_TABLE.len()).is_null()
                && (self.api.cuptiGetCubinCrc)(&mut request) == 0
        };
        if is_wanted {
            self.cubins.entry(request.checksum).or_insert_with(|| cubin.into());
        }
    }

    /// The dictionary entry of `FILE:LINE`; 0 if unknown.
    ///
    /// # Safety
    /// CUPTI must have filled in the place.
    pub unsafe fn line(&mut self, place: &Place) -> u32 {
        let Some(cubin) = self.cubins.get(&place.cubin) else { return 0 };
        *self.known.entry((place.cubin, place.function_index, place.pc)).or_insert_with(|| {
            let mut request = Correlation {
                bytes: size_of::<Correlation>(),
                cubin: cubin.as_ptr(),
                cubin_bytes: cubin.len(),
                function: place.function,
                pc: place.pc,
                ..Correlation::default()
            };
            // SAFETY: the strings that CUPTI returns are null, or ours to free.
            unsafe {
                let found = (self.api.cuptiGetSassToSourceCorrelation)(&mut request) == 0 && request.line != 0;
                let [folder, file] = [request.folder, request.file].map(|text| OsStr::from_bytes(bytes(text)));
                let source = format!("{}:{}", Path::new(folder).join(file).display(), request.line);
                [request.folder, request.file].into_iter().for_each(|text| libc::free(text.cast()));
                if found { intern(source.as_bytes()) } else { 0 }
            }
        })
    }
}
