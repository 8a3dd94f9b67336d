//! The socket through which `tracebus control` reaches a recording: one word in, one line out.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use clap::ValueEnum;
use tracebus_agent::protocol::gate::following;

use super::Context;
use super::clock::now_ns;
use super::tree::Tree;

/// How long a reply waits for GPU runtimes to start, or to deliver their last work.
const PATIENCE_NS: i64 = 3_000_000_000;
const DONE: &str = "done";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Order {
    /// Open a window
    Start,
    /// End the window, and write what it holds
    Stop,
    /// Write what the flight recorder holds
    Dump,
}

/// Returns once the order has been carried out. `link` leads to the socket.
pub fn send(link: &Path, order: Order) -> Result<()> {
    let connect = || std::fs::read_link(link).and_then(UnixStream::connect);
    // A script may give its first order while the recorder is still starting.
    let early = (0..100).find_map(|_| connect().inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).ok());
    let connected = early.map_or_else(connect, Ok);
    let mut stream = connected.context("no recording of this user is running in it on this machine")?;
    let mut reply = String::new();
    stream.write_all(&[order as u8])?;
    _ = stream.read_to_string(&mut reply);
    ensure!(!reply.is_empty(), "the recording ended first");
    if reply != DONE {
        bail!(reply);
    }
    Ok(())
}

pub struct Control {
    listener: UnixListener,
    pub path: PathBuf,
    /// With the state that no process may be in any more, and a deadline.
    waiting: Vec<(UnixStream, Option<u64>, i64)>,
    ready: Vec<UnixStream>,
}

impl Control {
    pub fn open(folder: &Path) -> Result<Self> {
        // No longer than the agents' address, which is known to fit.
        let path = folder.join("orders");
        let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        listener.set_nonblocking(true)?;
        Ok(Control { listener, path, waiting: Vec::new(), ready: Vec::new() })
    }

    pub(super) fn take_orders(&mut self, context: &mut Context) {
        while let Ok((mut stream, _)) = self.listener.accept() {
            let mut word = [0];
            let read =
                stream.set_read_timeout(Some(Duration::from_secs(1))).and_then(|()| stream.read_exact(&mut word));
            let lagging = match read.ok().and(Order::value_variants().get(usize::from(word[0]))) {
                Some(Order::Start) => {
                    context.windows.open(&context.timebase);
                    Some(following::ASLEEP)
                }
                Some(Order::Stop) => {
                    context.windows.shut(&context.timebase);
                    Some(following::AWAKE)
                }
                Some(Order::Dump) if context.dumps.request("dump: on request") => None,
                _ => {
                    _ = stream.write_all(b"it is no flight recorder; record with --set capture.keep=10s");
                    continue;
                }
            };
            self.waiting.push((stream, lagging, now_ns() + PATIENCE_NS));
        }
    }

    /// Call this before a pass, which then reads all that the processes have delivered.
    pub(super) fn check(&mut self, tree: &Tree) {
        let done = self.waiting.extract_if(.., |(_, lagging, deadline_ns)| {
            !lagging.is_some_and(|state| tree.has_runtime_in(state)) || now_ns() > *deadline_ns
        });
        self.ready.extend(done.map(|(stream, ..)| stream));
    }

    /// Replies once the capture holds everything so far.
    pub(super) fn reply(&mut self, context: &mut Context) {
        for mut stream in self.ready.drain(..) {
            context.sink.flush();
            context.capture.after_writing(move || _ = stream.write_all(DONE.as_bytes()));
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
