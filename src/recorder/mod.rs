//! Runs the program, and moves what its processes write to shared memory onto the bus.

mod agent_file;
mod clock;
mod collectors;
pub mod control;
mod dumps;
mod image;
mod inbox;
mod launch;
mod schedule;
mod signals;
mod tree;
mod windows;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use tracebus_plugin_api::{Launch, Role, Run, Sink, Tasks, Track};

pub use signals::Signals;

use crate::capture::Remote;
use crate::profile::Profile;
use crate::sys::{self, Inherited};
use crate::{launcher, procfs, text};
use clock::{Timebase, now_ns};
use collectors::Collectors;
use control::Control;
use dumps::Dumps;
use inbox::Inbox;
use tree::Tree;
use windows::Windows;

/// The name under which the recorder reports its own gaps.
const RECORDER: &str = "recorder";

const FLUSH_PERIOD_NS: i64 = 250_000_000;
/// How long descendants may outlive the program.
const DESCENDANTS_NS: i64 = 2_000_000_000;
/// How long the program has to end after the user insisted.
const INSISTED_NS: i64 = 500_000_000;
/// The status after Ctrl-C, if the program did not end.
const INTERRUPTED: u8 = 130;

/// The program could not be started.
#[derive(Debug)]
pub struct CannotRun(pub std::io::Error);

impl std::fmt::Display for CannotRun {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for CannotRun {}

/// What reading a process's records needs.
struct Context<'a> {
    sink: &'a mut Sink,
    collectors: Collectors,
    tasks: Tasks,
    timebase: Timebase,
    windows: Windows,
    dumps: Dumps,
    capture: Remote,
}

impl Context<'_> {
    /// The sink, for the recorder's own kinds and gaps.
    fn own_sink(&mut self) -> &mut Sink {
        self.sink.speak_for(RECORDER);
        self.sink
    }

    fn catch_up(&mut self) {
        self.windows.catch_up(&mut self.timebase, self.sink);
    }

    fn serve_dumps(&mut self, read_until_ns: i64) {
        self.dumps.serve(read_until_ns, &mut self.windows, &self.capture, self.sink);
    }
}

/// Sets up what every recording needs, and says what that is.
pub fn check_machine() -> Result<String> {
    let (agent, _) = (agent_file::install(false)?, Inbox::open()?);
    Ok(format!("in dynamically linked programs, through {}", agent.display()))
}

/// Records `command` to its end and returns its status. `started` is called once it runs, with the path of
/// the control socket.
pub fn record(
    profile: &Profile,
    command: &[OsString],
    inherited: Inherited,
    signals: &mut Signals,
    sink: &mut Sink,
    capture: Remote,
    started: impl FnOnce(&Path) -> Result<()>,
) -> Result<u8> {
    let hostname = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let (rank, world_size) = launcher::place().map_or((None, None), |place| (Some(place.rank), place.world_size));
    let role = Role::Host { rank, world_size, origin_ns: Some(clock::origin_ns()) };
    let mut launch = Launch::new(sink.track(Track::new(None, hostname, role)));
    let inbox = Inbox::open()?;
    launch.folder = inbox.folder().into();
    let (collectors, timebase) = (Collectors::start(profile, &mut launch, sink)?, Timebase::new());
    let mut control = Control::open(inbox.folder())?;
    let windows = Windows::new(&profile.capture, inbox.folder(), &mut launch, &timebase, sink)?;
    let (tasks, dumps) = (launch.tasks.clone(), Dumps::new(&profile.capture));
    let mut context = Context { sink, collectors, tasks, timebase, windows, dumps, capture };
    let mut program = launch::command(command, &launch, &profile.capture, &inbox, context.timebase.source)?;
    inherited.restore_in(&mut program);
    // Orphans become our children, so that we know when the last descendant is gone.
    nix::sys::prctl::set_child_subreaper(true)?;
    let pid = program.spawn().map_err(CannotRun)?.id() as i32;
    if let Err(error) = started(&control.path) {
        context.own_sink().gap(format!("{error:#}"), 0, None);
    }
    context.sink.flush();

    let mut tree = Tree::new(launch.tasks.clone());
    tree.expect(pid, command[0].to_string_lossy().into_owned(), now_ns());
    let (mut status, mut deadline_ns) = (None, i64::MAX);
    let mut next_flush_ns = now_ns() + FLUSH_PERIOD_NS;
    let all_ended = loop {
        let mut ready =
            [inbox.as_fd(), signals.as_fd(), control.as_fd()].map(|file| PollFd::new(file, PollFlags::POLLIN));
        _ = poll(&mut ready, tree.patience_ms());
        if ready[2].any() == Some(true) {
            control.take_orders(&mut context);
        }
        let run = Run { pid, now_ns: now_ns() };
        if signals.handle(status.is_none().then_some(pid), run.now_ns) {
            deadline_ns = deadline_ns.min(run.now_ns + if status.is_none() { INSISTED_NS } else { 0 });
        }
        let all_ended = loop {
            match sys::reap() {
                Ok(Some((child, raw))) => {
                    tree.mark_ended(child, now_ns());
                    if child == pid {
                        let ended = ExitStatus::from_raw(raw);
                        status = ended.code().or(ended.signal().map(|signal| 128 + signal)).map(|code| code as u8);
                        deadline_ns = deadline_ns.min(run.now_ns + DESCENDANTS_NS);
                    }
                }
                Ok(None) => break false,
                Err(_) => break true,
            }
        };
        control.check(&tree);
        tree.pass(&inbox, &mut context);
        context.catch_up();
        context.collectors.each(context.sink, |collector, sink| collector.poll(&run, sink));
        context.serve_dumps(run.now_ns);
        control.reply(&mut context);
        if all_ended || run.now_ns >= deadline_ns {
            break all_ended;
        }
        if run.now_ns >= next_flush_ns {
            context.sink.flush();
            next_flush_ns = run.now_ns + FLUSH_PERIOD_NS;
        }
    };

    let left = if all_ended { Vec::new() } else { procfs::descendants() };
    if !left.is_empty() {
        let reason = format!("the recording ended with these processes still running: {}", text::some_of(&left));
        context.own_sink().gap(reason, 0, Some(now_ns()));
    }
    tree.finish(&inbox, &mut context);
    let run = Run { pid, now_ns: now_ns() };
    context.collectors.each(context.sink, |collector, sink| collector.stop(&run, sink));
    context.catch_up();
    context.windows.finish(context.sink);
    context.dumps.run_ended(status);
    context.serve_dumps(run.now_ns);
    Ok(status.unwrap_or(INTERRUPTED))
}
