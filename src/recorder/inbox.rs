//! The socket on which processes announce themselves, in a folder that only this user can enter.

use std::fs::{File, Permissions};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::getuid;
use tempfile::TempDir;
use tracebus_agent::protocol::{Announcement, MAX_TEXT_BYTES, News};

use crate::sys;

pub struct Inbox {
    socket: UnixDatagram,
    folder: TempDir,
}

pub struct Letter {
    /// The sender, as the kernel says.
    pub pid: i32,
    pub announcement: Announcement,
    pub text: Vec<u8>,
    pub memory: Option<File>,
}

const SOCKET: &str = "agents";

/// Where private files can go. A cluster's TMPDIR is often too long for a socket's address, or unable to hold one.
pub fn temporary_folders() -> [PathBuf; 4] {
    [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()]
}

impl Inbox {
    pub fn open() -> Result<Self> {
        let inbox = temporary_folders().iter().find_map(|parent| Inbox::open_in(parent).ok());
        inbox
            .context("cannot make a socket in TMPDIR, /tmp, /var/tmp or /dev/shm; set TMPDIR to a short, writable path")
    }

    fn open_in(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("tracebus-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let socket = UnixDatagram::bind(folder.path().join(SOCKET))?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        Ok(Inbox { socket, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join(SOCKET)
    }

    /// The next letter, if one is waiting. Memory is taken only from this user or root; a process that has
    /// changed user, and kept the right to enter the folder, can still say what it runs.
    pub fn receive(&self) -> Option<Letter> {
        let mut buffer = [0; Announcement::BYTES + MAX_TEXT_BYTES];
        loop {
            let datagram = sys::receive(&self.socket, &mut buffer)?;
            if let Some((sender, (announcement, text))) =
                datagram.sender.zip(Announcement::decode(&buffer[..datagram.length]))
                && (announcement.news != News::Hello || [0, getuid().as_raw()].contains(&sender.uid()))
            {
                return Some(Letter { pid: sender.pid(), announcement, text: text.to_vec(), memory: datagram.file });
            }
        }
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
