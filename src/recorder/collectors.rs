//! The running collectors. One that fails is reported and dropped, and the others go on.

use anyhow::{Context, Result, bail};
use tracebus_agent::protocol::CHANNELS;
use tracebus_plugin_api::{Claim, Collector, Launch, Notice, Sink, Stream, TrackId, contain};

use super::clock::now_ns;
use crate::profile::Profile;

struct Running {
    name: String,
    /// `None` once it has failed.
    collector: Option<Box<dyn Collector>>,
}

impl Running {
    fn call(&mut self, sink: &mut Sink, call: impl FnOnce(&mut dyn Collector, &mut Sink) -> Result<()>) {
        let Some(collector) = &mut self.collector else { return };
        sink.speak_for(&self.name);
        if let Err(error) = contain(|| call(collector.as_mut(), sink)) {
            sink.gap(format!("the collector failed, and recorded nothing after that: {error:#}"), 0, Some(now_ns()));
            let failed = self.collector.take();
            _ = contain(|| {
                drop(failed);
                Ok(())
            });
        }
    }
}

pub struct Collectors {
    running: Vec<Running>,
    by_channel: [Option<usize>; CHANNELS],
}

impl Collectors {
    pub fn start(profile: &Profile, launch: &mut Launch, sink: &mut Sink) -> Result<Self> {
        let mut collectors = Collectors { running: Vec::new(), by_channel: [None; CHANNELS] };
        refuse_clashes(profile)?;
        profile.collectors.iter().for_each(|(name, _)| sink.introduce(name));
        for (index, (name, config)) in profile.collectors.iter().chain(&profile.standby).enumerate() {
            sink.speak_for(name);
            launch.required = !profile.optional.contains(name);
            let collector = match contain(|| config.start(launch, sink)) {
                Err(error) if !launch.required => {
                    sink.note(format!("{name} was left out: {error:#}"));
                    None
                }
                started => Some(started.with_context(|| format!("the collector {name} cannot start"))?),
            };
            if let Some(channel) = launch.channel.take() {
                let owner = collectors.by_channel.get_mut(usize::from(channel)).filter(|owner| owner.is_none());
                *owner.with_context(|| format!("the collector {name} cannot have channel {channel}"))? = Some(index);
            }
            collectors.running.push(Running { name: name.clone(), collector });
        }
        Ok(collectors)
    }

    pub fn each(&mut self, sink: &mut Sink, call: impl Fn(&mut dyn Collector, &mut Sink) -> Result<()>) {
        self.running.iter_mut().for_each(|running| running.call(sink, &call));
    }

    pub fn notify(&mut self, notice: Notice, track: TrackId, time_ns: i64, sink: &mut Sink) {
        self.each(sink, |collector, sink| collector.notice(notice, track, time_ns, sink));
    }

    /// Records on a channel that no collector reads are passed over.
    pub fn receive(&mut self, channel: u8, stream: &Stream, records: &[u64], sink: &mut Sink) {
        if let Some(&Some(index)) = self.by_channel.get(usize::from(channel)) {
            self.running[index].call(sink, |collector, sink| collector.receive(stream, records, sink));
        }
    }

    /// The name of the collector that reads a channel.
    pub fn reader(&self, channel: usize) -> Option<&str> {
        self.by_channel[channel].map(|index| self.running[index].name.as_str())
    }
}

fn refuse_clashes(profile: &Profile) -> Result<()> {
    let claims =
        profile.collectors.iter().flat_map(|(name, it)| it.claims().into_iter().map(move |claim| (name, claim)));
    let mut claims: Vec<_> = claims.collect();
    claims.sort_by_key(|&(name, _)| name);
    for (at, &(name, claim)) in claims.iter().enumerate() {
        if let Some((other, _)) = claims[at + 1..].iter().find(|later| later.1 == claim) {
            let Claim { platform, resource } = claim;
            bail!(
                "{name} cannot run with {other} on {platform}: each needs {resource} alone; record them in separate runs"
            );
        }
    }
    Ok(())
}
