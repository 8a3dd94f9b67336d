//! The recorder's half of a collector that runs inside the program: it asks the agent to start it, and decodes
//! what it writes.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};
use foldhash::HashMap;
use tracebus_agent::protocol::plugins::{pack, variable};
use tracebus_agent::protocol::{CHANNELS, channel};
use tracebus_plugin_api::{Collector, Launch, Notice, Sink, Stream, TrackId};

use super::Config;
use super::decoder::Decoder;

pub fn start(config: &Config, launch: &mut Launch) -> Result<Box<dyn Collector>> {
    let is_free = |channel: &u8| launch.environment.iter().all(|(name, _)| *name != variable(*channel));
    let channel =
        (channel::FIRST_PLUGIN..CHANNELS as u8).find(is_free).context("too many collectors run inside the program")?;
    let (path, index) = (&config.collector.path, config.collector.index.to_string());
    let settings = config.settings.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    let order = pack([path.as_os_str().as_bytes(), index.as_bytes()].into_iter().chain(settings));
    launch.environment.push((variable(channel), OsString::from_vec(order)));
    launch.preload.push(path.clone());
    launch.channel = Some(channel);
    Ok(Box::new(InProgram(HashMap::default())))
}

/// A decoder for each process.
struct InProgram(HashMap<TrackId, Decoder>);

impl Collector for InProgram {
    fn receive(&mut self, stream: &Stream, records: &[u64], sink: &mut Sink) -> Result<()> {
        self.0.entry(stream.process).or_default().decode(stream, records, sink);
        Ok(())
    }

    fn notice(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) -> Result<()> {
        if notice != Notice::Skipped {
            self.0.remove(&track).into_iter().for_each(|decoder| decoder.finish(time_ns, sink));
        }
        Ok(())
    }
}
