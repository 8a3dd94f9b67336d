//! One sink, fanned out to consumers that each have a thread and a bounded queue.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};
use tracebus_plugin_api::{Batch, Catalog, Message, Sink};

/// Messages that a consumer may fall behind by, before the sink waits for it.
const QUEUE_LENGTH: usize = 16;

/// `None` marks the proper end of the stream.
type Item = Option<Message>;

#[derive(Default)]
pub struct Bus {
    queues: Vec<Sender<Item>>,
}

/// A consumer's end of the bus.
pub struct Feed {
    queue: Receiver<Item>,
    pub catalog: Catalog,
}

/// A running consumer, and later its result.
pub struct Consumer<T>(JoinHandle<Result<T>>);

impl Bus {
    /// Starts a consumer. One that fails drops out, and the others go on.
    pub fn attach<T: Send + 'static>(
        &mut self,
        name: &str,
        consume: impl FnOnce(&mut Feed) -> Result<T> + Send + 'static,
    ) -> Result<Consumer<T>> {
        let (sender, queue) = bounded(QUEUE_LENGTH);
        self.queues.push(sender);
        let run = move || consume(&mut Feed { queue, catalog: Catalog::default() });
        Ok(Consumer(thread::Builder::new().name(name.replace('\0', "")).spawn(run)?))
    }

    /// Runs `produce`, and returns its result with the final catalog. If it fails, so do the consumers.
    pub fn run<T>(self, produce: impl FnOnce(&mut Sink) -> Result<T>) -> Result<(T, Catalog)> {
        let queues = self.queues.clone();
        let mut sink = Sink::new(move |message| queues.iter().for_each(|queue| _ = queue.send(Some(message.clone()))));
        let result = produce(&mut sink)?;
        sink.flush();
        self.queues.iter().for_each(|queue| _ = queue.send(None));
        Ok((result, sink.into_catalog()))
    }
}

impl Feed {
    /// The next message, already applied to the catalog; `None` at the end.
    pub fn receive(&mut self) -> Result<Option<Message>> {
        let message = self.queue.recv().context("the input failed")?;
        message.iter().for_each(|message| self.catalog.apply(message));
        Ok(message)
    }

    /// Hands every batch to `take`.
    pub fn for_each_batch(&mut self, mut take: impl FnMut(&Catalog, &Batch) -> Result<()>) -> Result<()> {
        while let Some(message) = self.receive()? {
            if let Message::Batch(batch) = message {
                take(&self.catalog, &batch)?;
            }
        }
        Ok(())
    }
}

impl<T> Consumer<T> {
    pub fn join(self) -> Result<T> {
        self.0.join().map_err(panic_error)?
    }
}

/// Runs a plugin's code, and turns its panic into an error.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(panic_error)?
}

fn panic_error(panic: Box<dyn Any + Send>) -> anyhow::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    anyhow!("it panicked: {}", text.unwrap_or("no message"))
}
