//! The processes and threads of a recording, for collectors that know them by the kernel's ids.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use indexmap::IndexSet;

use crate::{Role, Sink, Track, TrackId};

/// A handle on the recorder's table of processes and threads. Clone it from [`Launch::tasks`](crate::Launch::tasks).
///
/// Each has one track, whoever asks for it first. An id keeps its track after its task has ended, until the
/// kernel gives it to another.
#[derive(Clone, Debug)]
pub struct Tasks {
    host: TrackId,
    table: Arc<Mutex<Table>>,
}

#[derive(Debug, Default)]
struct Table {
    live: IndexSet<i32>,
    processes: HashMap<i32, Entry>,
    threads: HashMap<(TrackId, i32), Entry>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    track: TrackId,
    /// The next task to begin with this id is another one.
    taken: bool,
}

impl Tasks {
    pub(crate) fn new(host: TrackId) -> Self {
        Tasks { host, table: Arc::default() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pids of the live processes. A program that the agent cannot enter is among them, but its children are not.
    pub fn processes(&self) -> Vec<i32> {
        self.table().live.iter().copied().collect()
    }

    /// The tids of a process's live threads, as /proc lists them now.
    pub fn threads(&self, pid: i32) -> Vec<i32> {
        let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// The name of a live thread, as /proc gives it now.
    pub fn name_of(pid: i32, tid: i32) -> Option<String> {
        let name = std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
        Some(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned())
    }

    /// The track of a process, which is defined if it has none yet.
    pub fn process_track(&self, pid: i32, sink: &mut Sink) -> TrackId {
        let define = || {
            let name = Self::name_of(pid, pid).unwrap_or_default();
            let role = Role::Process { pid: pid.into(), parent_pid: None, command: name.clone() };
            Entry { track: sink.track(Track::new(self.host, name, role)), taken: false }
        };
        self.table().processes.entry(pid).or_insert_with(define).track
    }

    /// The track of a thread, which is defined if it has none yet.
    pub fn thread_track(&self, pid: i32, tid: i32, sink: &mut Sink) -> TrackId {
        let process = self.process_track(pid, sink);
        let define = || {
            let name = Self::name_of(pid, tid).unwrap_or_default();
            Entry { track: define_thread(process, tid, name, sink), taken: false }
        };
        self.table().threads.entry((process, tid)).or_insert_with(define).track
    }

    /// The host calls this, not plugins.
    pub fn begin_process(&self, pid: i32) {
        let mut table = self.table();
        if table.live.insert(pid) && table.processes.get(&pid).is_some_and(|entry| entry.taken) {
            table.processes.remove(&pid);
        }
    }

    /// The host calls this, not plugins.
    pub fn end_process(&self, pid: i32) {
        let mut table = self.table();
        table.live.swap_remove(&pid);
        table.processes.entry(pid).and_modify(|entry| entry.taken = true);
    }

    /// The track of a thread that the agent announces. The host calls this, not plugins.
    pub fn begin_thread(&self, process: TrackId, tid: i32, sink: &mut Sink) -> TrackId {
        let mut table = self.table();
        let early = table.threads.get(&(process, tid)).filter(|entry| !entry.taken);
        let track = early.map_or_else(|| define_thread(process, tid, String::new(), sink), |entry| entry.track);
        table.threads.insert((process, tid), Entry { track, taken: true });
        track
    }
}

fn define_thread(process: TrackId, tid: i32, name: String, sink: &mut Sink) -> TrackId {
    sink.track(Track::new(process, name, Role::Thread { tid: tid.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestSink;

    #[test]
    fn a_task_has_one_track_whoever_asks_first_and_a_reused_id_gets_another() {
        let mut sink = TestSink::new();
        let tasks = Tasks::new(sink.track(Track::new(None, "host", Role::Group)));
        let (thread, process) = (tasks.thread_track(-5, 6, &mut sink), tasks.process_track(-5, &mut sink));
        tasks.begin_process(-5);
        assert_eq!((tasks.processes(), tasks.begin_thread(process, 6, &mut sink)), (vec![-5], thread));
        let second = tasks.begin_thread(process, 6, &mut sink);
        tasks.end_process(-5);
        assert_eq!((tasks.processes(), tasks.thread_track(-5, 6, &mut sink)), (vec![], second));
        tasks.begin_process(-5);
        assert!(second != thread && tasks.process_track(-5, &mut sink) != process);
    }
}
