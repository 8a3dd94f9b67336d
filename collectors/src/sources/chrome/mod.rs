//! The `chrome-json` source. One thread parses (`parse`), and this one gives events their meaning (`events`,
//! with `gpu` for the dialects of PyTorch and TensorFlow).

mod events;
mod gpu;
mod non_finite;
mod parse;
mod time;
mod tracks;

use std::io::Read;
use std::sync::mpsc::{SyncSender, sync_channel};

use serde::Deserialize;
use tracebus_plugin_api::anyhow::{anyhow, ensure};
use tracebus_plugin_api::{Input, Plugin, Result, Sink, Source, register, settings};

use super::import::{Arg, Damage, Import};
use super::json::{JsonStream, contains, first_byte};
use events::Events;
use parse::Block;

settings! {
    /// Chrome trace JSON, as PyTorch's profiler, TensorFlow, JAX and VizTracer write it.
    struct ChromeJson {}
}

register!(Plugin::source::<ChromeJson>("chrome-json"));

/// The only top-level keys that are read: others can hold the whole environment. Any may follow the events.
const KEYS: [&str; 5] =
    ["traceEvents", "baseTimeNanoseconds", "distributedInfo", "deviceProperties", "viztracer_metadata"];

#[derive(Default)]
struct Outer {
    has_events: bool,
    base_ns: Option<i64>,
    rank: Option<u32>,
    world_size: Option<u32>,
    devices: Vec<DeviceProperties>,
    overflowed: bool,
    damage: Damage,
}

#[derive(Deserialize)]
struct DeviceProperties {
    id: f64,
    name: String,
}

impl Source for ChromeJson {
    fn recognizes(&self, input: &dyn Input) -> bool {
        let head = input.head();
        match first_byte(head) {
            Some(b'[') => contains(head, "\"ph\""),
            // The events may come after more than the head of other keys.
            Some(b'{') if !contains(head, "\"rocprofiler-sdk-tool\"") => {
                input.open().is_ok_and(|file| JsonStream::new(file).find_key(&KEYS[..1]).is_some())
            }
            _ => false,
        }
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (file, (sender, blocks)) = (input.open()?, sync_channel(4));
        let parser = std::thread::Builder::new().name("parse".into()).spawn(move || parse_file(file, &sender))?;
        let mut events = Events::new(Import::new(input, sink));
        // Each block is surveyed a step early, since a kernel may come just before its launch or its track's name.
        let mut waiting = None;
        for block in blocks {
            events.survey(&block);
            waiting.replace(block).inspect(|earlier| events.emit(earlier));
        }
        waiting.inspect(|last| events.emit(last));
        let outer = parser.join().map_err(|_| anyhow!("the parser panicked"))?;
        ensure!(outer.has_events, "`traceEvents` is not an array");
        let origin_ns = outer.base_ns.or(events.counts_from_1970().then_some(0));
        let (mut import, damage) = events.finish();
        import.describe_host(outer.rank, outer.world_size, origin_ns);
        // A kernel's device number is not always an id in this list, but a job's GPUs are nearly always alike.
        let alike = outer.devices.windows(2).all(|pair| pair[0].name == pair[1].name);
        match outer.devices.first() {
            Some(device) if alike => (0..64).for_each(|index| import.name_device(None, index, &device.name)),
            _ => outer.devices.iter().for_each(|device| import.name_device(None, device.id as i64, &device.name)),
        }
        [outer.damage, damage].into_iter().for_each(|damage| damage.report(input.path(), sink));
        if outer.overflowed {
            sink.gap(
                format!("{}: VizTracer's buffer overflowed, so the oldest events are missing", input.path().display()),
                0,
                None,
            );
        }
        Ok(())
    }
}

fn parse_file(file: impl Read, blocks: &SyncSender<Block>) -> Outer {
    let (mut stream, mut outer, mut block) = (JsonStream::new(file), Outer::default(), Block::default());
    let mut read_events = |stream: &mut JsonStream<_>| {
        stream.elements(&KEYS, |bytes, offset| {
            let used = block.parse_event(bytes, offset)?;
            if block.is_full() {
                _ = blocks.send(block.take());
            }
            Ok(used)
        })
    };
    // A bare array may lack its closing bracket.
    let (is_bare, mut end) = (read_events(&mut stream).is_some(), None);
    while let Some(key) = stream.find_key(&KEYS) {
        match key {
            "traceEvents" => end = read_events(&mut stream).or(end),
            "baseTimeNanoseconds" => outer.base_ns = stream.integer(),
            "deviceProperties" => outer.devices = stream.value().unwrap_or_default(),
            _ => {
                let value: serde_json::Value = stream.value().unwrap_or_default();
                let number = |key: &str| Arg::Float(value[key].as_f64()?).integer()?.try_into().ok();
                outer.rank = number("rank").or(outer.rank);
                outer.world_size = number("world_size").or(outer.world_size);
                outer.overflowed |= value["overflow"] == true;
            }
        }
    }
    if !is_bare {
        stream.expect_ending(b"}", end);
    }
    _ = blocks.send(block);
    Outer { has_events: is_bare || end.is_some(), damage: stream.damage, ..outer }
}
