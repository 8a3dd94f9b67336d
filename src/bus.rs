//! One sink, fanned out to exporters that each have a thread and a bounded queue, and to taps.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Sender, bounded};
use tracebus_plugin_api::{Catalog, Exporter, Message, Sink, contain};

/// Messages that an exporter may fall behind by, before the sink waits for it.
const QUEUE_LENGTH: usize = 16;

/// Reads the bus on the sink's own thread, while the events are still in its cache. For quick work only.
pub trait Tap: Send + 'static {
    fn take(&mut self, catalog: &Catalog, message: &Message);
}

#[derive(Default)]
pub struct Bus {
    taps: Vec<Arc<Mutex<dyn Tap>>>,
    /// `None` marks the proper end of the stream.
    queues: Vec<Sender<Option<Arc<Message<'static>>>>>,
}

pub struct Tapped<T>(Arc<Mutex<T>>);

impl<T> Tapped<T> {
    /// The tap, once the bus has run.
    pub fn into_inner(self) -> T {
        let tap = Arc::into_inner(self.0).expect("running the bus consumes it");
        tap.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Running(JoinHandle<Result<()>>);

impl Running {
    pub fn join(self) -> Result<()> {
        self.0.join().map_err(|_| anyhow!("its thread panicked"))?
    }
}

impl Bus {
    pub fn tap<T: Tap>(&mut self, tap: T) -> Tapped<T> {
        let tap = Arc::new(Mutex::new(tap));
        self.taps.push(tap.clone());
        Tapped(tap)
    }

    /// Starts an exporter. One that fails drops out, and the others go on.
    pub fn attach(&mut self, name: &str, mut exporter: Box<dyn Exporter>) -> Result<Running> {
        let (sender, queue) = bounded(QUEUE_LENGTH);
        self.queues.push(sender);
        let run = move || {
            let mut catalog = Catalog::default();
            while let Some(message) = queue.recv().context("the input failed")? {
                catalog.apply(&message);
                if let Message::Batch(batch) = &*message {
                    exporter.write(&catalog, batch)?;
                }
            }
            exporter.finish(&catalog)
        };
        Ok(Running(thread::Builder::new().name(name.replace('\0', "")).spawn(|| contain(run))?))
    }

    /// Runs `produce`, and returns its result with the final catalog. If it fails, so do the exporters.
    pub fn run<T>(self, produce: impl FnOnce(&mut Sink) -> Result<T>) -> Result<(T, Catalog)> {
        let (taps, queues) = (self.taps, self.queues.clone());
        let mut sink = Sink::new(move |catalog, message| {
            taps.iter().for_each(|tap| tap.lock().unwrap_or_else(PoisonError::into_inner).take(catalog, &message));
            if !queues.is_empty() {
                let message = Arc::new(message.into_owned());
                queues.iter().for_each(|queue| _ = queue.send(Some(message.clone())));
            }
        });
        let result = produce(&mut sink)?;
        sink.flush();
        self.queues.iter().for_each(|queue| _ = queue.send(None));
        Ok((result, sink.into_catalog()))
    }
}
