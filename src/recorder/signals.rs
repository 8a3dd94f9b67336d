//! Signals sent to the recorder are meant for the program.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigSet, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::sys::Inherited;

/// Two interrupts this close together mean "stop recording", whatever the program makes of them.
const INSISTENCE_NS: i64 = 3_000_000_000;

pub struct Signals {
    file: SignalFd,
    last_interrupt_ns: Option<i64>,
}

impl Signals {
    pub fn take_over() -> Result<Self> {
        let set = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]);
        set.thread_block()?;
        let file = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Signals { file, last_interrupt_ns: None })
    }

    /// Passes waiting signals on to the program, if it still runs. True if the recording should end.
    pub fn handle(&mut self, program: Option<i32>, now_ns: i64) -> bool {
        let mut stop = false;
        while let Ok(Some(info)) = self.file.read_signal() {
            let signal = match Signal::try_from(info.ssi_signo as i32) {
                Ok(SIGCHLD) | Err(_) => continue,
                Ok(signal) => signal,
            };
            if signal == SIGINT {
                stop |= self.last_interrupt_ns.replace(now_ns).is_some_and(|last_ns| now_ns - last_ns < INSISTENCE_NS);
            }
            // The terminal's keys, and the program signalling its own group, have reached the program already.
            let has_it = (info.ssi_code == libc::SI_KERNEL && signal != SIGHUP) || Some(info.ssi_pid as i32) == program;
            match program {
                Some(pid) if !has_it => _ = kill(Pid::from_raw(pid), signal),
                Some(_) => {}
                None => stop = true,
            }
        }
        stop
    }

    /// Lets Ctrl-C end an export. The other signals stay blocked, so that a scheduler's warning does not.
    pub fn hand_back(mut self, inherited: Inherited) -> Result<()> {
        self.handle(None, 0);
        Ok(SigSet::from_iter([SIGINT, SIGQUIT].into_iter().filter(|&it| !inherited.signal_mask.contains(it)))
            .thread_unblock()?)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
