//! Launches that a collector looks inside through CUPTI, one at a time. What it finds is written when the kernel's
//! activity record has come too, since only that says where the kernel ran.

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;

use super::parameters::Handle;
use crate::clock::boottime_ns;
use crate::gpu::request::Request;
use crate::gpu::selection::Selection;
use crate::gpu::{intern, lock, write};
use crate::protocol::gpu::{Task, Timing, Work};

pub trait Inspector: Send {
    /// Just before the launch.
    fn begin(&mut self, context: Handle) -> Result<(), String>;

    /// Just after it.
    fn end(&mut self, context: Handle) -> Result<Findings, String>;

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

enum Progress {
    Launching(Option<Work>),
    /// With the time at which the launch returned.
    Inspected(Findings, u64),
    /// Further records are of its replays.
    Written,
}

pub struct Chosen {
    request: Request,
    /// Every launch holds this, so that no other thread's kernel is measured in place of a chosen one.
    turn: Mutex<Turn>,
    /// By correlation id, each with the dictionary entry of its kernel.
    launches: Mutex<HashMap<u32, (u32, Progress)>>,
}

struct Turn {
    selection: Selection,
    inspector: Box<dyn Inspector>,
}

thread_local! {
    /// Inside a launch: the turn, and whether the launch is inspected.
    static HELD: RefCell<Option<(MutexGuard<'static, Turn>, bool)>> = const { RefCell::new(None) };
}

impl Chosen {
    pub fn new(request: Request, inspector: impl Inspector + 'static) -> Result<Self, String> {
        let turn = Mutex::new(Turn { selection: request.selection()?, inspector: Box::new(inspector) });
        Ok(Chosen { request, turn, launches: Mutex::default() })
    }

    /// `symbol` is `None` for a launch that must not be chosen.
    pub fn before_launch(&'static self, context: Handle, correlation: u32, symbol: Option<&[u8]>) {
        _ = HELD.try_with(|held| {
            let mut turn = held.take().map_or_else(|| lock(&self.turn), |(turn, _)| turn);
            let inspected = symbol.is_some_and(|symbol| turn.selection.chooses(symbol))
                && turn.inspector.begin(context).inspect_err(|reason| self.request.problem(reason, 0)).is_ok();
            if let Some(symbol) = symbol.filter(|_| inspected) {
                lock(&self.launches).insert(correlation, (intern(symbol), Progress::Launching(None)));
            }
            held.replace(Some((turn, inspected)));
        });
    }

    pub fn after_launch(&self, context: Handle, correlation: u32, succeeded: bool) {
        let Ok(Some((mut turn, true))) = HELD.try_with(RefCell::take) else { return };
        let (returned_ns, findings) = (boottime_ns(), turn.inspector.end(context));
        let findings = succeeded.then(|| self.request.or_report(findings)).flatten();
        let mut launches = lock(&self.launches);
        let Some((name, Progress::Launching(kernel))) = launches.remove(&correlation) else { return };
        match (kernel, findings) {
            (Some(kernel), Some(findings)) => {
                _ = launches.insert(correlation, (name, self.write(kernel, findings, returned_ns)))
            }
            (None, Some(findings)) => {
                _ = launches.insert(correlation, (name, Progress::Inspected(findings, returned_ns)))
            }
            (kernel, None) => kernel.into_iter().for_each(|kernel| write(kernel.encode())),
        }
    }

    /// Takes over the records of a chosen launch. CUPTI's own kernels and copies share its id, and are left out.
    pub fn claims(&self, work: Work) -> bool {
        let mut launches = lock(&self.launches);
        let Some((name, progress)) = launches.get_mut(&work.correlation) else { return false };
        if *name == work.name {
            *progress = match std::mem::replace(progress, Progress::Written) {
                Progress::Launching(first) => Progress::Launching(first.or(Some(work))),
                Progress::Inspected(findings, returned_ns) => self.write(work, findings, returned_ns),
                Progress::Written => Progress::Written,
            };
        }
        true
    }

    fn write(&self, mut work: Work, findings: Findings, returned_ns: u64) -> Progress {
        if let Task::Kernel(kernel) = &mut work.task {
            kernel.timing = findings.timing;
        }
        if let Some(duration_ns) = findings.duration_ns.filter(|_| work.start_ns == 0) {
            (work.start_ns, work.end_ns) = (returned_ns, returned_ns + duration_ns);
        }
        write(work.encode());
        self.request.introduce(&work);
        (findings.write)(work.correlation);
        Progress::Written
    }

    pub fn forget(&self, context: Handle) {
        lock(&self.turn).inspector.forget(context);
    }

    pub fn note_graph(&self) {
        self.request.note("kernels that a CUDA graph launches cannot be chosen one by one");
    }

    /// No more activity records will come.
    pub fn finish(&self) {
        let missing =
            lock(&self.launches).drain().filter(|(_, (_, progress))| !matches!(progress, Progress::Written)).count();
        if missing > 0 {
            self.request.problem("CUPTI gave no record of some chosen kernels", missing as u64);
        }
    }
}
