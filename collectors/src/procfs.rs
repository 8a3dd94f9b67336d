//! The files of /proc that the recorder and collectors read. `folder` is that of a process or a thread, which may
//! be gone.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use nix::unistd::{SysconfVar, sysconf};

static TICK_NS: LazyLock<u64> = LazyLock::new(|| 1_000_000_000 / system_constant(SysconfVar::CLK_TCK));
static PAGE_BYTES: LazyLock<u64> = LazyLock::new(|| system_constant(SysconfVar::PAGE_SIZE));

fn system_constant(name: SysconfVar) -> u64 {
    sysconf(name).ok().flatten().map_or(1, |value| value as u64)
}

/// Unlike `fs::read`, this asks for no size, which these files do not have, and reads no crumbs first.
fn read(path: &str) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The numbers in lines of the form `key: number`.
fn keyed<const N: usize>(path: &str, keys: [&str; N]) -> Option<[u64; N]> {
    let text = read(path)?;
    let value =
        |key| text.lines().rev().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok());
    Some(keys.map(|key| value(key).unwrap_or(0)))
}

fn numbers(words: &str) -> Vec<u64> {
    words.split_ascii_whitespace().map(|word| word.parse().unwrap_or(0)).collect()
}

pub struct Stat {
    pub name: String,
    pub is_running: bool,
    pub parent_pid: i32,
    pub start_ticks: u64,
    /// Rounded down to a clock tick.
    pub start_ns: i64,
    /// Minor, then major.
    pub faults: [u64; 2],
    pub threads: u64,
    pub resident_bytes: u64,
}

pub fn stat(folder: &str) -> Option<Stat> {
    let line = read(&format!("{folder}/stat"))?;
    // The name, which is field 2, may itself hold parentheses and spaces.
    let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
    let fields = numbers(rest);
    let field = |number: usize| fields.get(number - 3).copied();
    Some(Stat {
        name: name.to_owned(),
        // A process whose first thread has exited shows as a zombie while its other threads run.
        is_running: !rest.starts_with(['Z', 'X']) || field(20)? > 1,
        parent_pid: field(4)? as i32,
        start_ticks: field(22)?,
        start_ns: (field(22)? * *TICK_NS) as i64,
        faults: [field(10)?, field(12)?],
        threads: field(20)?,
        resident_bytes: field(24)? * *PAGE_BYTES,
    })
}

/// The folder that shows a process's memory. Its own is empty once its first thread has exited.
pub fn memory_folder(pid: i32) -> String {
    let own = format!("/proc/{pid}");
    let threads = std::fs::read_dir(format!("{own}/task")).into_iter().flatten().flatten();
    let mut folders = threads.map(|thread| thread.path().display().to_string());
    folders.find(|folder| stat(folder).is_some_and(|it| it.resident_bytes > 0)).unwrap_or(own)
}

/// A thread's time on a processor. `stat` has it only in ticks, which are too coarse for one period.
pub fn cpu_ns(folder: &str) -> Option<u64> {
    numbers(&read(&format!("{folder}/schedstat"))?).first().copied()
}

/// A thread's voluntary and involuntary context switches.
pub fn switches(folder: &str) -> Option<[u64; 2]> {
    keyed(&format!("{folder}/status"), ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"])
}

/// Bytes read and written by system calls, then those that reached storage.
pub fn io(folder: &str) -> Option<[u64; 4]> {
    keyed(&format!("{folder}/io"), ["rchar", "wchar", "read_bytes", "write_bytes"])
}

/// The time that all processors together spent on programs, the kernel and interrupts.
pub fn system_cpu_ns() -> Option<u64> {
    match numbers(read("/proc/stat")?.lines().next()?.strip_prefix("cpu")?)[..] {
        [user, nice, system, _idle, _waiting, interrupts, soft, ..] => {
            Some((user + nice + system + interrupts + soft) * *TICK_NS)
        }
        _ => None,
    }
}

/// Bytes received and sent on all interfaces but the loopback, then those that went through that one.
pub fn network() -> Option<[u64; 3]> {
    let mut totals = [0; 3];
    for (interface, columns) in read("/proc/net/dev")?.lines().filter_map(|line| line.rsplit_once(':')) {
        let columns = numbers(columns);
        let (received, sent) = (columns.first()?, columns.get(8)?);
        if interface.trim() == "lo" {
            totals[2] += sent;
        } else {
            (totals[0], totals[1]) = (totals[0] + received, totals[1] + sent);
        }
    }
    Some(totals)
}
