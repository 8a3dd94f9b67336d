//! Which processes still run.

use foldhash::HashMap;
use tracebus_collectors::procfs::{Stat, stat};

fn status(pid: i32) -> Option<Stat> {
    stat(&format!("/proc/{pid}"))
}

/// The pid and start time of a running process, which no later one shares.
pub fn identity(pid: i32) -> Option<String> {
    status(pid).filter(|status| status.is_running).map(|status| format!("{pid} {}", status.start_ticks))
}

pub fn is_running(pid: i32) -> bool {
    // With `hidepid`, /proc does not show a process that has made itself undumpable.
    status(pid).map_or_else(
        || nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None) != Err(nix::errno::Errno::ESRCH),
        |it| it.is_running,
    )
}

/// The running descendants of this process, as "pid (name)".
pub fn descendants() -> Vec<String> {
    let mut children = HashMap::<i32, Vec<(i32, Stat)>>::default();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && let Some(status) = status(pid)
        {
            children.entry(status.parent_pid).or_default().push((pid, status));
        }
    }
    let (mut found, mut parents) = (Vec::new(), vec![std::process::id() as i32]);
    while let Some(parent) = parents.pop() {
        for (pid, status) in children.remove(&parent).unwrap_or_default() {
            parents.push(pid);
            found.extend(status.is_running.then(|| format!("{pid} ({})", status.name)));
        }
    }
    found
}
