//! What /proc says about processes.

use foldhash::HashMap;

struct Status {
    name: String,
    parent: i32,
    running: bool,
    start_ticks: u64,
}

fn status(pid: i32) -> Option<Status> {
    let bytes = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let line = String::from_utf8_lossy(&bytes);
    // The name may itself hold parentheses and spaces.
    let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<_> = rest.split(' ').collect();
    // A process whose first thread has exited shows as a zombie while its other threads run.
    let running = !matches!(*fields.first()?, "Z" | "X") || fields.get(17)?.parse::<u32>().ok()? > 1;
    Some(Status {
        name: name.to_owned(),
        parent: fields.get(1)?.parse().ok()?,
        running,
        start_ticks: fields.get(19)?.parse().ok()?,
    })
}

/// The pid and start time of a running process, which no later one shares.
pub fn identity(pid: i32) -> Option<String> {
    status(pid).filter(|status| status.running).map(|status| format!("{pid} {}", status.start_ticks))
}

pub fn is_running(pid: i32) -> bool {
    // With `hidepid`, /proc does not show a process that has made itself undumpable.
    status(pid).map_or_else(
        || nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None) != Err(nix::errno::Errno::ESRCH),
        |it| it.running,
    )
}

/// The running descendants of this process, as "pid (name)".
pub fn descendants() -> Vec<String> {
    let mut children = HashMap::<i32, Vec<(i32, Status)>>::default();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && let Some(status) = status(pid)
        {
            children.entry(status.parent).or_default().push((pid, status));
        }
    }
    let (mut found, mut parents) = (Vec::new(), vec![std::process::id() as i32]);
    while let Some(parent) = parents.pop() {
        for (pid, status) in children.remove(&parent).unwrap_or_default() {
            parents.push(pid);
            found.extend(status.running.then(|| format!("{pid} ({})", status.name)));
        }
    }
    found
}
