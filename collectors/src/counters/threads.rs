//! The counters of threads, and their context switches summed by process.

use foldhash::{HashMap, HashSet};
use tracebus_plugin_api::{Sink, TrackId};

use super::series::{CPU, FAULTS, IO, Quantity, SWITCHES, Series};
use super::{Reader, Scope, now_ns};
use crate::procfs;

/// With the floor of each: every thread faults and switches a little.
const RATES: [(Quantity, &str, f64); 9] = [
    (CPU, "thread.cpu", 1.0),
    (FAULTS, "thread.faults.minor", 1000.0),
    (FAULTS, "thread.faults.major", 10.0),
    (SWITCHES, "thread.switches.voluntary", 100.0),
    (SWITCHES, "thread.switches.involuntary", 100.0),
    (IO, "thread.io.read", 1e5),
    (IO, "thread.io.written", 1e5),
    (IO, "thread.storage.read", 1e5),
    (IO, "thread.storage.written", 1e5),
];
const PROCESS_SWITCHES: [&str; 2] = ["process.switches.voluntary", "process.switches.involuntary"];

pub struct Threads {
    /// By pid and tid.
    threads: HashMap<(i32, i32), Thread>,
    processes: HashMap<i32, Process>,
    /// How many more threads may have tracks.
    room: usize,
}

struct Thread {
    rates: [Series; RATES.len()],
    track: Option<TrackId>,
    /// The only thread of a process would repeat that one's counters.
    has_siblings: bool,
}

struct Process {
    /// Each with the sum of its threads' switches.
    switches: [(Series, u64); 2],
}

impl Threads {
    pub fn new(room: usize, sink: &mut Sink) -> Self {
        if procfs::cpu_ns("/proc/self").is_none() {
            sink.note("threads have no counters, since this kernel has no /proc/PID/schedstat");
        }
        Threads { threads: HashMap::default(), processes: HashMap::default(), room }
    }

    pub fn close_all_but(&mut self, live: &[(i32, i32)], sink: &mut Sink) {
        let (threads, processes): (HashSet<_>, HashSet<_>) = live.iter().map(|&task| (task, task.0)).unzip();
        for (_, mut thread) in self.threads.extract_if(|task, _| !threads.contains(task)) {
            thread.rates.iter_mut().for_each(|series| series.close(sink));
            self.room += usize::from(thread.track.is_some());
        }
        for (_, mut process) in self.processes.extract_if(|pid, _| !processes.contains(pid)) {
            process.switches.iter_mut().for_each(|(series, _)| series.close(sink));
        }
    }

    /// Returns how many files it read.
    fn update(&mut self, (pid, tid): (i32, i32), scope: &Scope, sink: &mut Sink) -> Option<usize> {
        let folder = format!("/proc/{pid}/task/{tid}");
        let (cpu_ns, now_ns) = (procfs::cpu_ns(&folder)?, now_ns());
        // Nothing else changes while a thread does not run.
        if let Some(idle) = self.threads.get_mut(&(pid, tid)).filter(|it| it.rates[0].total() == cpu_ns) {
            idle.rates.iter_mut().for_each(|series| series.count(series.total(), now_ns, sink, |_| None));
            return Some(1);
        }
        let stat = procfs::stat(&folder).filter(|stat| !scope.is_too_young(stat.start_ns, now_ns))?;
        let (switches, start_ns) = (procfs::switches(&folder)?, stat.start_ns.max(scope.start_ns));
        let thread = self.threads.entry((pid, tid)).or_insert_with(|| Thread {
            rates: RATES.map(|(quantity, name, floor)| Series::new(quantity, name, start_ns).with_floor(floor)),
            track: None,
            has_siblings: false,
        });
        thread.has_siblings |= stat.threads > 1;
        let process = self.processes.entry(pid).or_insert_with(|| {
            let start_ns = procfs::stat(&format!("/proc/{pid}")).map_or(start_ns, |it| it.start_ns.max(scope.start_ns));
            Process { switches: PROCESS_SWITCHES.map(|name| (Series::new(SWITCHES, name, start_ns), 0)) }
        });
        for (((_, sum), total), before) in process.switches.iter_mut().zip(switches).zip(&thread.rates[3..]) {
            *sum += total.saturating_sub(before.total());
        }
        let totals = [cpu_ns].into_iter().chain(stat.faults).chain(switches);
        for (series, total) in thread.rates.iter_mut().zip(totals.chain(procfs::io(&folder).into_iter().flatten())) {
            series.count(total, now_ns, sink, |sink| {
                if thread.track.is_none() && thread.has_siblings {
                    match self.room.checked_sub(1) {
                        Some(room) => {
                            (self.room, thread.track) = (room, Some(scope.tasks.thread_track(pid, tid, sink)))
                        }
                        None => sink.note("some busy threads have no counters; raise collectors.counters.max_threads"),
                    }
                }
                thread.track
            });
        }
        Some(4)
    }
}

impl Reader for Threads {
    type Task = (i32, i32);

    fn begin_round(&mut self, scope: &Scope, sink: &mut Sink) -> Vec<(i32, i32)> {
        let of_process = |pid| scope.tasks.threads(pid).into_iter().map(move |tid| (pid, tid));
        let mut live: Vec<_> = scope.tasks.processes().into_iter().flat_map(of_process).collect();
        self.close_all_but(&live, sink);
        // The oldest threads are read first, and so get tracks first.
        live.reverse();
        live
    }

    fn read(&mut self, task: (i32, i32), scope: &Scope, sink: &mut Sink) -> usize {
        self.update(task, scope, sink).unwrap_or(2)
    }

    fn end_round(&mut self, scope: &Scope, sink: &mut Sink) {
        let now_ns = now_ns();
        for (&pid, process) in &mut self.processes {
            for (series, sum) in &mut process.switches {
                series.count(*sum, now_ns, sink, |sink| Some(scope.tasks.process_track(pid, sink)));
            }
        }
    }
}
