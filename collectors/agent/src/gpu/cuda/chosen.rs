//! Launches that a collector looks inside through CUPTI. Starting and stopping is slow, so chosen launches that
//! follow each other share a round. What is found is written when the kernel's activity record has come too, since
//! only that says where the kernel ran.

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;

use super::parameters::Handle;
use crate::clock::boottime_ns;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::{intern, lock, write};
use crate::protocol::gpu::{Task, Timing, Work};

/// The results of a round die with the process, so none lasts much longer than this.
const ROUND_NS: u64 = 200_000_000;

pub trait Inspector: Send {
    /// The most launches in a round.
    fn capacity(&self) -> usize;

    /// Just before the round's first launch.
    fn start(&mut self, context: Handle) -> Result<(), String>;

    /// Returns what it found in each launch.
    fn stop(&mut self, context: Handle) -> Result<Vec<Findings>, String>;

    /// The context is about to be destroyed.
    fn forget(&mut self, _context: Handle) {}
}

pub struct Findings {
    pub timing: Timing,
    /// For a kernel that CUPTI does not time.
    pub duration_ns: Option<u64>,
    /// Writes the records, given the correlation id.
    pub write: Box<dyn FnOnce(u32) + Send>,
}

/// The two halves of a chosen launch, which come in either order.
#[derive(Default)]
struct Launch {
    /// The dictionary entry of its kernel.
    name: u32,
    returned_ns: u64,
    work: Option<Work>,
    findings: Option<Findings>,
    is_written: bool,
}

pub struct Chosen {
    request: Request,
    /// Every launch holds this, so that no other thread's kernel is measured in place of a chosen one.
    turn: Mutex<Turn>,
    /// By correlation id.
    launches: Mutex<HashMap<u32, Launch>>,
}

struct Turn {
    selection: Selection,
    inspector: Box<dyn Inspector>,
    round: Option<Round>,
}

struct Round {
    context: usize,
    start_ns: u64,
    correlations: Vec<u32>,
}

thread_local! {
    /// Inside a launch.
    static HELD: RefCell<Option<MutexGuard<'static, Turn>>> = const { RefCell::new(None) };
}

impl Chosen {
    pub fn new(request: Request, inspector: impl Inspector + 'static) -> Result<Self, String> {
        let turn = Mutex::new(Turn { selection: request.selection()?, inspector: Box::new(inspector), round: None });
        Ok(Chosen { request, turn, launches: Mutex::default() })
    }

    /// `symbol` is `None` for work that must not be chosen.
    pub fn before_launch(&'static self, context: Handle, correlation: u32, symbol: Option<&[u8]>) {
        _ = HELD.try_with(|held| {
            let mut turn = held.take().unwrap_or_else(|| lock(&self.turn));
            let symbol = symbol.filter(|symbol| turn.selection.chooses(symbol));
            if symbol.is_none() || turn.round.as_ref().is_some_and(|round| round.context != context as usize) {
                self.end_round(&mut turn);
            }
            if symbol.is_some()
                && turn.round.is_none()
                && self.request.or_report(turn.inspector.start(context)).is_some()
            {
                turn.round =
                    Some(Round { context: context as usize, start_ns: boottime_ns(), correlations: Vec::new() });
            }
            if let Some(symbol) = symbol.filter(|_| turn.round.is_some()) {
                lock(&self.launches).insert(correlation, Launch { name: intern(symbol), ..Launch::default() });
            }
            held.replace(Some(turn));
        });
    }

    pub fn after_launch(&self, correlation: u32, succeeded: bool) {
        let Ok(Some(mut turn)) = HELD.try_with(RefCell::take) else { return };
        let capacity = turn.inspector.capacity();
        let Some(round) = &mut turn.round else { return };
        if succeeded {
            round.correlations.push(correlation);
            lock(&self.launches).entry(correlation).and_modify(|launch| launch.returned_ns = boottime_ns());
        } else {
            lock(&self.launches).remove(&correlation);
        }
        if round.correlations.len() >= capacity || boottime_ns() - round.start_ns > ROUND_NS {
            self.end_round(&mut turn);
        }
    }

    fn end_round(&self, turn: &mut Turn) {
        let Some(Round { context, correlations, .. }) = turn.round.take() else { return };
        let found = turn.inspector.stop(context as Handle).and_then(|found| match (found.len(), correlations.len()) {
            (measured, chosen) if measured == chosen || chosen == 0 => Ok(found),
            _ => Err("CUPTI measured other kernels than the chosen ones".to_owned()),
        });
        let found = found.inspect_err(|reason| self.request.problem(reason, correlations.len() as u64));
        // The kernels are written even so.
        let nothing = || Findings { timing: Timing::Serialized, duration_ns: None, write: Box::new(drop) };
        let found = found.into_iter().flatten().chain(std::iter::repeat_with(nothing));
        let mut launches = lock(&self.launches);
        for (correlation, findings) in correlations.into_iter().zip(found) {
            launches.entry(correlation).and_modify(|launch| {
                launch.findings = Some(findings);
                self.write_if_whole(launch);
            });
        }
    }

    /// Takes over the records of a chosen launch. Its replays, and CUPTI's own kernels, share its id and are left out.
    pub fn claims(&self, work: Work) -> bool {
        let mut launches = lock(&self.launches);
        let Some(launch) = launches.get_mut(&work.correlation) else { return false };
        if launch.name == work.name && launch.work.is_none() {
            launch.work = Some(work);
            self.write_if_whole(launch);
        }
        true
    }

    fn write_if_whole(&self, launch: &mut Launch) {
        let Some(mut work) = launch.work else { return };
        let Some(findings) = launch.findings.take() else { return };
        if let Task::Kernel(kernel) = &mut work.task {
            kernel.timing = findings.timing;
        }
        if let Some(duration_ns) = findings.duration_ns.filter(|_| work.start_ns == 0) {
            (work.start_ns, work.end_ns) = (launch.returned_ns, launch.returned_ns + duration_ns);
        }
        write(work.encode());
        self.request.introduce(&work);
        (findings.write)(work.correlation);
        launch.is_written = true;
    }

    pub fn forget(&self, context: Handle) {
        let mut turn = lock(&self.turn);
        self.end_round(&mut turn);
        turn.inspector.forget(context);
    }

    pub fn note_graph(&self) {
        self.request.note("kernels that a CUDA graph launches cannot be chosen one by one");
    }

    /// No more activity records will come. The program may be exiting from inside a launch.
    pub fn finish(&self) {
        self.turn.try_lock().into_iter().for_each(|mut turn| self.end_round(&mut turn));
        let missing = lock(&self.launches).drain().filter(|(_, launch)| !launch.is_written).count();
        if missing > 0 {
            self.request.problem("CUPTI gave no record of some chosen kernels", missing as u64);
        }
    }
}
