//! A file or folder given to `convert`, with gzip and zstd undone.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tracebus_plugin_api::{Input, check_unpacked};

use crate::output::Progress;

const HEAD_BYTES: u64 = 64 << 10;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    None,
    Gzip,
    Zstd,
}

pub struct PathInput<'a> {
    path: PathBuf,
    compression: Compression,
    head: OnceCell<Vec<u8>>,
    progress: &'a Progress,
    /// Where a decompressed copy may go.
    scratch: &'a Path,
    copy: OnceCell<NamedTempFile>,
}

impl<'a> PathInput<'a> {
    pub fn new(path: &Path, progress: &'a Progress, scratch: &'a Path) -> Result<Self> {
        let mut input = PathInput {
            path: path.to_owned(),
            compression: Compression::None,
            head: OnceCell::new(),
            progress,
            scratch,
            copy: OnceCell::new(),
        };
        let metadata = path.metadata()?;
        if !metadata.is_dir() {
            ensure!(metadata.is_file(), "it is not a regular file; save it to one first");
            let mut magic = Vec::new();
            File::open(path)?.take(4).read_to_end(&mut magic)?;
            input.compression = match magic[..] {
                [0x1f, 0x8b, ..] => Compression::Gzip,
                [0x28, 0xb5, 0x2f, 0xfd] => Compression::Zstd,
                _ => Compression::None,
            };
            input.head = input.read_head()?.into();
        }
        Ok(input)
    }

    fn read_head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        match self.decompress(|file| file)?.take(HEAD_BYTES).read_to_end(&mut head) {
            // A source meets any later damage again when it reads, and can say where it is.
            Err(error) if head.is_empty() => Err(error.into()),
            _ => Ok(head),
        }
    }

    /// Frees its head until that is wanted again, since thousands of inputs may wait for their turn.
    pub fn put_aside(self) -> Self {
        PathInput { head: OnceCell::new(), ..self }
    }

    pub fn is_compressed(&self) -> bool {
        self.compression != Compression::None
    }

    /// `watch` wraps the stored bytes.
    fn decompress<R: Read + Send + 'static>(&self, watch: impl FnOnce(File) -> R) -> Result<Box<dyn Read + Send>> {
        let stored = File::open(&self.path)?;
        let file = BufReader::with_capacity(BUFFER_BYTES, watch(stored.try_clone()?));
        let decoder: Box<dyn Read + Send> = match self.compression {
            Compression::None => return Ok(Box::new(file)),
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
        };
        Ok(Box::new(Unpacked { decoder, stored, unpacked_bytes: 0 }))
    }
}

struct Unpacked {
    decoder: Box<dyn Read + Send>,
    /// It shares its position with the file that the decoder reads.
    stored: File,
    unpacked_bytes: u64,
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if check_unpacked(0, self.unpacked_bytes).is_err() {
            check_unpacked(self.stored.stream_position()?, self.unpacked_bytes)?;
        }
        self.decoder.read(buffer).inspect(|&length| self.unpacked_bytes += length as u64)
    }
}

impl Input for PathInput<'_> {
    fn path(&self) -> &Path {
        &self.path
    }

    fn head(&self) -> &[u8] {
        self.head.get_or_init(|| self.read_head().unwrap_or_default())
    }

    fn open(&self) -> Result<Box<dyn Read + Send>> {
        self.decompress(|file| self.progress.watch(file))
    }

    fn plain_file(&self) -> Result<&Path> {
        if self.is_compressed() && self.copy.get().is_none() {
            let mut copy = NamedTempFile::new_in(self.scratch)?;
            io::copy(&mut self.open()?, &mut copy).context("cannot decompress it")?;
            _ = self.copy.set(copy);
        }
        Ok(self.copy.get().map_or(&self.path, |copy| copy.path()))
    }

    fn sibling(&self, path: &Path) -> Result<Box<dyn Input + '_>> {
        Ok(Box::new(
            PathInput::new(path, self.progress, self.scratch)
                .with_context(|| format!("cannot read {}", path.display()))?,
        ))
    }
}
