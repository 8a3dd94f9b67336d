//! The counters of whole processes, but for context switches, which the kernel gives only by thread.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use nix::time::ClockId;
use nix::unistd::Pid;
use tracebus_plugin_api::Sink;

use super::series::{CPU, FAULTS, IO, MEMORY, Quantity, Series};
use super::{Reader, Scope, now_ns};
use crate::procfs;

const RATES: [(Quantity, &str); 7] = [
    (CPU, "process.cpu"),
    (FAULTS, "process.faults.minor"),
    (FAULTS, "process.faults.major"),
    (IO, "process.io.read"),
    (IO, "process.io.written"),
    (IO, "process.storage.read"),
    (IO, "process.storage.written"),
];

#[derive(Default)]
pub struct Processes(HashMap<i32, Process>);

struct Process {
    rates: [Series; RATES.len()],
    memory: Series,
}

impl Processes {
    pub fn close_all_but(&mut self, live: &[i32], sink: &mut Sink) {
        let live: HashSet<_> = live.iter().collect();
        for (_, mut process) in self.0.extract_if(|pid, _| !live.contains(pid)) {
            process.rates.iter_mut().chain([&mut process.memory]).for_each(|series| series.close(sink));
        }
    }

    fn update(&mut self, pid: i32, scope: &Scope, sink: &mut Sink) -> Option<()> {
        let folder = format!("/proc/{pid}");
        let stat = procfs::stat(&folder).filter(|stat| !scope.is_too_young(stat.start_ns, now_ns()))?;
        // This clock also has the time of the threads that have ended.
        let cpu = Duration::from(ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).and_then(ClockId::now).ok()?);
        let (now_ns, start_ns) = (now_ns(), stat.start_ns.max(scope.start_ns));
        let process = self.0.entry(pid).or_insert_with(|| Process {
            rates: RATES.map(|(quantity, name)| Series::new(quantity, name, start_ns)),
            memory: Series::new(MEMORY, "process.memory.resident", start_ns),
        });
        let track = |sink: &mut Sink| Some(scope.tasks.process_track(pid, sink));
        let totals =
            [cpu.as_nanos() as u64].into_iter().chain(stat.faults).chain(procfs::io(&folder).into_iter().flatten());
        process.rates.iter_mut().zip(totals).for_each(|(series, total)| series.count(total, now_ns, sink, track));
        let resident_bytes = match stat.resident_bytes {
            0 => procfs::stat(&procfs::memory_folder(pid)).map_or(0, |it| it.resident_bytes),
            bytes => bytes,
        };
        process.memory.set(resident_bytes as f64, now_ns, sink, track);
        Some(())
    }
}

impl Reader for Processes {
    type Task = i32;

    fn begin_round(&mut self, scope: &Scope, sink: &mut Sink) -> Vec<i32> {
        let live = scope.tasks.processes();
        self.close_all_but(&live, sink);
        live
    }

    fn read(&mut self, pid: i32, scope: &Scope, sink: &mut Sink) -> usize {
        self.update(pid, scope, sink).map_or(1, |()| 2)
    }
}
