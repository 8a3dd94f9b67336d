//! A progress bar that appears only on a terminal, and only when the work turns out to be long.

use std::io::Read;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: ProgressBar,
    ticker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn start(total_bytes: u64) -> Self {
        let bar = ProgressBar::with_draw_target(Some(total_bytes), ProgressDrawTarget::hidden());
        let style = ProgressStyle::with_template("tracebus: {msg} [{wide_bar}] {percent}% {elapsed}");
        bar.set_style(style.expect("the template is valid").progress_chars("=> "));
        bar.set_message("exporting");
        let (stop, stopped) = bounded::<()>(0);
        let shown = bar.clone();
        let ticker = thread::spawn(move || {
            if stopped.recv_timeout(DELAY) == Err(RecvTimeoutError::Timeout) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    if Some(shown.position()) >= shown.length() {
                        shown.set_message("all read; sorting and writing");
                    }
                    shown.tick();
                }
                shown.finish_and_clear();
            }
        });
        Progress { bar, ticker: Some((stop, ticker)) }
    }

    /// Adds to the bytes that are to be read.
    pub fn expect(&self, bytes: u64) {
        self.bar.inc_length(bytes);
    }

    /// Advances the bar by what is read.
    pub fn watch<R: Read>(&self, input: R) -> impl Read + use<R> {
        self.bar.wrap_read(input)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            _ = ticker.join();
        }
    }
}
