//! The thread that empties the rings in time, and that looks at every thread at each tick of the wall clock.
//!
//! It only copies. Unwinding reads files, which can take longer than a ring lasts.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_agent::clock::boottime_ns;
use tracebus_agent::protocol::AGENT_THREAD;
use tracebus_agent::protocol::stack::Registers;

use super::events::{Events, News, RawStack, Record};

#[derive(Default)]
struct Process {
    /// Whether each live thread is sampled.
    threads: IndexMap<i32, bool>,
    started: u32,
}

pub struct Reader {
    pub events: Events,
    /// The numbers of the threads to sample; all, if it is empty.
    pub chosen: Vec<u32>,
    pub own_threads: bool,
    pub wall_period_ns: Option<i64>,
    pub stack_bytes: usize,
}

/// What the wall clock's ticks came to, and what the kernel dropped.
#[derive(Default)]
pub struct Totals {
    pub taken: u64,
    pub missed: u64,
    /// Looks at a thread that /proc refused.
    pub refused: u64,
    pub lost: u64,
    /// The processor time of the program, and what its samples stand for.
    pub used_ns: u64,
    pub sampled_ns: u64,
}

impl Reader {
    /// Sends records in order of time, until `stop` is closed.
    pub fn run(mut self, out: SyncSender<Record>, stop: Receiver<()>) -> Totals {
        let (mut processes, mut records, mut ticks) = (HashMap::default(), Vec::new(), Totals::default());
        let (mut next_tick_ns, mut patience) = (boottime_ns() as i64, Duration::ZERO);
        loop {
            let is_last = stop.recv_timeout(patience) != Err(RecvTimeoutError::Timeout);
            // What another processor wrote before a record is certain to be there only up to this time.
            let now_ns = boottime_ns() as i64;
            self.events.read(&mut records);
            records.sort_by_key(|record| record.time_ns);
            for record in records.drain(..records.partition_point(|record| is_last || record.time_ns < now_ns)) {
                if let News::Sampled { .. } = record.news {
                    ticks.sampled_ns += self.events.period_ns;
                }
                self.follow(record, &mut processes).into_iter().for_each(|record| _ = out.send(record));
            }
            if is_last {
                let [used_ns, lost] = self.events.totals();
                return Totals { lost, used_ns, ..ticks };
            }
            patience = self.events.patience;
            if let Some(period_ns) = self.wall_period_ns {
                if now_ns >= next_tick_ns {
                    let missed = (now_ns - next_tick_ns) / period_ns;
                    (ticks.taken, ticks.missed) = (ticks.taken + 1, ticks.missed + missed as u64);
                    next_tick_ns += (missed + 1) * period_ns;
                    processes.iter().for_each(|(&pid, it)| ticks.refused += self.look_at(pid, it, &out));
                }
                patience = patience.min(Duration::from_nanos((next_tick_ns - boottime_ns() as i64).max(0) as u64));
            }
        }
    }

    /// Keeps track of the threads, and returns the record if it is wanted.
    fn follow(&self, mut record: Record, processes: &mut HashMap<i32, Process>) -> Option<Record> {
        match &record.news {
            News::Began { .. } | News::Named { by_exec: true, .. } => {
                let process = processes.entry(record.pid).or_default();
                if record.pid == record.tid {
                    *process = Process::default();
                }
                process.threads.insert(record.tid, self.chosen.is_empty() || self.chosen.contains(&process.started));
                process.started += 1;
            }
            News::Named { name, .. } if !self.own_threads && name == AGENT_THREAD.as_bytes() => {
                processes.get_mut(&record.pid)?.threads.insert(record.tid, false);
            }
            News::Ended => {
                let threads = &mut processes.get_mut(&record.pid)?.threads;
                threads.swap_remove(&record.tid);
                if threads.is_empty() {
                    processes.remove(&record.pid);
                    record.news = News::Gone;
                }
            }
            News::Sampled { .. } => {
                // A thread's start can be among lost records.
                let chosen = processes.get(&record.pid).and_then(|process| process.threads.get(&record.tid));
                chosen.copied().unwrap_or(self.chosen.is_empty()).then_some(())?;
            }
            _ => {}
        }
        Some(record)
    }

    /// /proc gives the stack and instruction pointers of a blocked thread without waking it. Returns the refusals.
    fn look_at(&self, pid: i32, process: &Process, out: &SyncSender<Record>) -> u64 {
        let (mut memory, mut refused) = (None, 0);
        for (&tid, _) in process.threads.iter().filter(|(_, chosen)| **chosen) {
            let time_ns = boottime_ns() as i64;
            let line = match std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")) {
                Ok(line) => line,
                Err(error) => {
                    refused += u64::from(error.kind() == std::io::ErrorKind::PermissionDenied);
                    continue;
                }
            };
            let mut last = line.split_whitespace().rev().map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
            let news = match (last.next().flatten(), last.next().flatten()) {
                (Some(0), _) => continue,
                (Some(ip), Some(sp)) => {
                    let memory = memory.get_or_insert_with(|| File::open(format!("/proc/{pid}/task/{tid}/mem")).ok());
                    let mut bytes = vec![0; self.stack_bytes];
                    let length = memory.as_ref().and_then(|it| it.read_at(&mut bytes, sp).ok()).unwrap_or(0);
                    let words = bytes[..length].as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
                    News::Blocked(RawStack { registers: Registers { ip, sp, ..Registers::default() }, words })
                }
                _ => News::Running,
            };
            _ = out.send(Record { time_ns, pid, tid, news });
        }
        refused
    }
}
