//! Puts the embedded agent where the dynamic loader can find it.
//!
//! The file stays after the run: a descendant that outlives the recorder still names it in `LD_PRELOAD`.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::getuid;
use tracebus_agent::protocol::AGENT_FILE_PREFIX;

use super::inbox::temporary_folders;

/// Each variant's checksum and contents.
const PLAIN: (&str, &[u8]) = (env!("AGENT_PLAIN_CHECKSUM"), include_bytes!(env!("AGENT_PLAIN")));
const LOCKS: (&str, &[u8]) = (env!("AGENT_LOCKS_CHECKSUM"), include_bytes!(env!("AGENT_LOCKS")));

pub fn install(intercept_locks: bool) -> Result<PathBuf> {
    let (checksum, contents) = if intercept_locks { LOCKS } else { PLAIN };
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let temporary = temporary_folders().map(|folder| folder.join(format!("tracebus-{}", getuid())));
    let mut folders = cache.map(|cache| cache.join("tracebus")).into_iter().chain(temporary);
    folders.find_map(|folder| install_in(&folder, &format!("{AGENT_FILE_PREFIX}{checksum}.so"), contents).ok()).context(
        "there is no place for the agent library; set XDG_CACHE_HOME to a writable folder that allows programs and has no space or colon in its path",
    )
}

fn install_in(folder: &Path, name: &str, contents: &[u8]) -> Result<PathBuf> {
    ensure!(is_preloadable(folder));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::symlink_metadata(folder)?;
    ensure!(metadata.is_dir() && metadata.uid() == getuid().as_raw() && metadata.mode() & 0o022 == 0);
    ensure!(!statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC));
    let path = folder.join(name);
    if fs::read(&path).ok().as_deref() != Some(contents) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// `LD_PRELOAD` has no way to quote these characters.
fn is_preloadable(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// The library's path if `LD_PRELOAD` can hold it, or else a link to it beside the agent.
pub fn preloadable(library: &Path, agent: &Path) -> Result<PathBuf> {
    if is_preloadable(library) {
        return Ok(library.to_owned());
    }
    let link = agent.with_file_name(format!("plugin-{:08x}.so", crc32fast::hash(library.as_os_str().as_bytes())));
    let made = tempfile::Builder::new()
        .make_in(agent.parent().unwrap_or(agent), |path| std::os::unix::fs::symlink(library, path))?;
    made.persist(&link).map_err(|failure| failure.error)?;
    Ok(link)
}
