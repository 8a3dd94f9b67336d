//! Answers the agents' requests for plans. It has a thread of its own, since a large file takes seconds, and the
//! recorder must go on reading the other processes.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use foldhash::HashMap;
use tracebus_agent::protocol::functions::Subject;
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{Result, contain};

use super::choice::{Choice, Patterns};
use super::plan::Plan;
use super::plan::binary::{self, Refusal};
use super::rewrite;

/// The agent runs on these, or they unwind through its stubs, or they read their own return addresses.
const SYSTEM_LIBRARIES: [&str; 10] =
    ["ld-", "libc.", "libc-", "libpthread", "libdl", "libgcc_s.", "libunwind", "libasan", "libtsan", "liblsan"];
/// A process that has been stopped must not hold up the others.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// The outcome for one file. It arrives before any record of the file's functions is written.
pub struct Planned {
    pub path: PathBuf,
    /// The patterns of `libraries` that chose it.
    pub fitting: Vec<String>,
    pub plan: Result<Plan>,
}

pub struct Server {
    pub planned: Receiver<Planned>,
    socket: PathBuf,
}

/// A file's device, inode, size and time of change.
type Identity = (u64, u64, u64, i64, i64);

struct Planner {
    choice: Choice,
    libraries: Patterns,
    answers: HashMap<Identity, Arc<[u8]>>,
    next_id: usize,
    planned: Sender<Planned>,
}

impl Server {
    pub fn start(socket: PathBuf, choice: Choice, libraries: Patterns) -> Result<Self> {
        let (listener, (sender, planned)) = (UnixListener::bind(&socket)?, channel());
        let mut planner = Planner { choice, libraries, answers: HashMap::default(), next_id: 0, planned: sender };
        std::thread::Builder::new().name("planner".into()).spawn(move || {
            // An agent that gets no answer reports that itself.
            listener.incoming().flatten().take_while(|it| planner.serve(it).unwrap_or(true)).for_each(drop);
        })?;
        Ok(Server { planned, socket })
    }
}

const STOP: &[u8] = b"stop";

impl Drop for Server {
    fn drop(&mut self) {
        _ = UnixStream::connect(&self.socket).and_then(|mut stream| stream.write_all(STOP));
    }
}

impl Planner {
    /// Returns whether to go on.
    fn serve(&mut self, mut stream: &UnixStream) -> std::io::Result<bool> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut request = Vec::new();
        stream.take(MAX_REQUEST_BYTES).read_to_end(&mut request)?;
        if let Some((&subject, path)) = request.split_first().filter(|_| request != STOP) {
            let answer = self.answer(subject == Subject::Program as u8, Path::new(OsStr::from_bytes(path)));
            stream.write_all(&answer.unwrap_or_else(|| Plan::default().encode(0).into()))?;
        }
        Ok(request != STOP)
    }

    /// `None` if the file is not chosen.
    fn answer(&mut self, is_program: bool, path: &Path) -> Option<Arc<[u8]>> {
        let name = path.file_name()?.to_string_lossy().into_owned();
        let names = [name.clone(), path.to_string_lossy().into_owned()];
        let fitting: Vec<_> = self.libraries.fitting(&names).filter(|_| !is_program).map(str::to_owned).collect();
        // The kernel's library is no file, and ours is not the user's.
        let ignored = name.starts_with("linux-vdso") || name.starts_with("libtracebus-");
        (is_program || !(fitting.is_empty() || ignored)).then_some(())?;
        let identity = path.metadata().ok().map(|it| (it.dev(), it.ino(), it.size(), it.mtime(), it.mtime_nsec()));
        if let Some(answer) = identity.and_then(|identity| self.answers.get(&identity)) {
            return Some(answer.clone());
        }
        let is_system = !is_program && SYSTEM_LIBRARIES.iter().any(|prefix| name.starts_with(prefix));
        let plan = contain(|| {
            ensure!(!is_system, Refusal("tracebus itself runs on it".into()));
            let file = binary::open(path)?;
            let elf = binary::parse(&file)?;
            rewrite::plan_in(&elf)?.map_or_else(|| Plan::make(&elf, &self.choice), Ok)
        });
        let answer: Arc<[u8]> = plan.as_ref().unwrap_or(&Plan::default()).encode(self.next_id).into();
        self.next_id += plan.as_ref().map_or(0, |plan| plan.functions.len());
        self.answers.extend(identity.map(|identity| (identity, answer.clone())));
        _ = self.planned.send(Planned { path: path.to_owned(), fitting, plan });
        Some(answer)
    }
}
