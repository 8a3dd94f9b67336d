//! Plugins that read another tool's files.

use std::io::Read;
use std::path::Path;

use crate::{Result, Role, Sink, Track, TrackId};

/// A reader of one file format, with its settings from the profile. Every source is on unless turned off.
pub trait Source {
    /// Whether the input is in this source's format, judging by its content.
    fn recognizes(&self, input: &dyn Input) -> bool;

    /// Whether reading a folder that it recognises takes care of this entry in it, which is no input by itself.
    fn includes(&self, _entry: &Path) -> bool {
        false
    }

    /// Reads the input. Report damage that costs some events with [`Sink::gap`]; an error fails the conversion.
    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()>;
}

/// A file or folder given to `tracebus convert`. Compression has been taken care of.
pub trait Input {
    /// As the user named it.
    fn path(&self) -> &Path;

    /// The first 64 KiB of a file; empty for a folder.
    fn head(&self) -> &[u8];

    /// The contents of a file, from the start.
    fn open(&self) -> Result<Box<dyn Read + Send>>;

    /// The path of a file with those contents, for a library that needs to seek.
    fn plain_file(&self) -> Result<&Path>;

    /// Another file, such as one inside this folder.
    fn sibling(&self, path: &Path) -> Result<Box<dyn Input + '_>>;

    /// The rank in the name of the file, or else of its folder.
    fn named_rank(&self) -> Option<u32> {
        self.path().iter().rev().take(2).find_map(|name| rank_in_name(&name.to_string_lossy()))
    }

    /// Defines the root track for what is read from this input. Most formats do not store a rank.
    fn add_host(&self, sink: &mut Sink) -> TrackId {
        let name = self.path().file_name().unwrap_or(self.path().as_os_str()).to_string_lossy();
        sink.track(Track::new(None, name, Role::Host { rank: self.named_rank(), world_size: None, origin_ns: None }))
    }
}

/// Refuses a decompression bomb. Real traces shrink by a factor of less than 100.
pub fn check_unpacked(stored_bytes: u64, unpacked_bytes: u64) -> std::io::Result<()> {
    if unpacked_bytes <= stored_bytes.saturating_mul(500).saturating_add(256 << 20) {
        return Ok(());
    }
    Err(std::io::Error::other(
        "it unpacks to more than the limit of 256 MiB plus 500 times its size; if it is sound, store it uncompressed",
    ))
}

/// The number in a name such as `rank-3`, `run_rank3.sqlite` or `rank_3.json`.
pub fn rank_in_name(name: &str) -> Option<u32> {
    name.match_indices("rank").find_map(|(at, word)| {
        let after = &name[at + word.len()..];
        let digits = after.strip_prefix(['-', '_']).unwrap_or(after).split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok().filter(|_| !name[..at].ends_with(char::is_alphabetic))
    })
}
