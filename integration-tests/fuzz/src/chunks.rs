//! Gives each collector records that no agent would write.

use std::cell::Cell;

use arbitrary::{Result, Unstructured};
use tracebus_agent::protocol::Head;
use tracebus_plugin_api::{ClockMap, Configured, Launch, Notice, Part, Plugin, Role, Run, Sink, Stream, Track};

/// No process has it, so nothing is read from /proc.
const PID: i32 = i32::MAX;

/// Mostly small, so that the ids in different records meet.
fn word(bytes: &mut Unstructured) -> Result<u64> {
    Ok(match bytes.arbitrary::<u8>()? {
        small @ ..0xf0 => small.into(),
        0xff => u64::MAX,
        _ => bytes.arbitrary()?,
    })
}

pub fn receive(bytes: &[u8]) -> Option<()> {
    let (mut bytes, mut sink) = (Unstructured::new(bytes), Sink::new(|_, _| {}));
    let mut plugins: Vec<_> = Plugin::registered().filter(|plugin| plugin.part == Part::Collector).collect();
    // These take no records, and open sockets or perf events.
    plugins.retain(|plugin| !["armnn", "counters", "cpu-sampling"].contains(&plugin.name));
    plugins.sort_by_key(|plugin| plugin.name);
    let plugin = bytes.choose(&plugins).ok()?;
    let Ok(Configured::Collector(config)) = plugin.configure(&serde_json::json!({})) else { return None };
    let mut launch = Launch::new(sink.track(Track::new(None, "host", Role::Group)));
    let mut collector = config.start(&mut launch, &mut sink).ok()?;
    let (channel, process) = (launch.channel?, launch.tasks.process_track(PID, &mut sink));
    let threads = [process, launch.tasks.thread_track(PID, 1, &mut sink), launch.tasks.thread_track(PID, 2, &mut sink)];
    let (texts, clock): ([Vec<u8>; 3], _) = (bytes.arbitrary().ok()?, ClockMap::new(100, 100));
    let (range, dictionary) = (Cell::new(None), |entry: u32| texts[entry as usize % texts.len()].clone());
    let run = Run { pid: PID, now_ns: 200 };
    while !bytes.is_empty() {
        let (choice, op, length): (u8, u8, u8) = bytes.arbitrary().ok()?;
        let (thread, small) = (threads[usize::from(choice) % threads.len()], word(&mut bytes).ok()? as u32);
        let mut words = vec![Head { channel, op, small }.word(usize::from(length % 32))];
        words.extend((0..length % 32).map(|_| word(&mut bytes).unwrap_or(0)));
        let stream = Stream { process, thread, clock: &clock, range: &range, dictionary: &dictionary };
        match choice >> 4 {
            15 => collector.poll(&run, &mut sink),
            14 => collector.notice(
                [Notice::Exited, Notice::Cut, Notice::Skipped][usize::from(op) % 3],
                thread,
                150,
                &mut sink,
            ),
            _ => collector.receive(&stream, &words, &mut sink),
        }
        .ok()?;
    }
    threads.iter().rev().try_for_each(|&track| collector.notice(Notice::Cut, track, 200, &mut sink)).ok()?;
    collector.stop(&run, &mut sink).ok()
}
