//! A thread that reads a device, whose calls can block for longer than the recorder may.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use tracebus_plugin_api::Result;

/// A thread that is this many rounds ahead of the recorder waits.
const BACKLOG: usize = 256;

pub struct Background<T> {
    /// Dropping it ends the thread.
    running: Option<SyncSender<()>>,
    results: Receiver<T>,
}

impl<T: Send + 'static> Background<T> {
    /// Calls `read` at once, after each period, and once more at the end. It is given a way to send results, and
    /// returns false to end early.
    pub fn start(period: Duration, mut read: impl FnMut(&dyn Fn(T)) -> bool + Send + 'static) -> Result<Self> {
        let ((running, stopped), (sender, results)) = (mpsc::sync_channel(0), mpsc::sync_channel(BACKLOG));
        thread::Builder::new().name("gpu reader".into()).spawn(move || {
            let mut is_last = false;
            while read(&|result| _ = sender.send(result)) && !is_last {
                is_last = stopped.recv_timeout(period) == Err(RecvTimeoutError::Disconnected);
            }
            // The device is let go before the results end.
            drop(read);
        })?;
        Ok(Background { running: Some(running), results })
    }
}

impl<T> Background<T> {
    /// Those so far; after [`Background::stop`], all the rest.
    pub fn results(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(
            || if self.running.is_some() { self.results.try_recv().ok() } else { self.results.recv().ok() },
        )
    }

    pub fn stop(&mut self) {
        self.running = None;
    }
}

/// The thread must not be inside a vendor's library when the process exits.
impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.stop();
        self.results().for_each(drop);
    }
}
