//! Prints what one slice costs a thread with Perfetto's own SDK, recording in the process: `peer SLICES`.

use std::time::Instant;

use perfetto_sdk::producer::{Backends, Producer, ProducerInitArgsBuilder};
use perfetto_sdk::tracing_session::TracingSession;
use perfetto_sdk::track_event::TrackEvent;
use perfetto_sdk::{track_event_begin, track_event_categories, track_event_end};

track_event_categories! {
    pub mod perfetto_te_ns {
        ("b", "The benchmark's slices", []),
    }
}

/// A `TraceConfig`: one buffer of 512 MiB, and the `track_event` source with the category above.
const CONFIG: &[u8] = b"\x0a\x04\x08\x80\x80\x20\x12\x15\x0a\x13\x0a\x0btrack_event\x8a\x07\x03\x12\x01b";

fn main() {
    let slices: u32 = std::env::args().nth(1).unwrap().parse().unwrap();
    // With the default shared buffer the SDK loses slices.
    Producer::init(ProducerInitArgsBuilder::new().backends(Backends::IN_PROCESS).shmem_size_hint_kb(32 << 10).build());
    TrackEvent::init();
    perfetto_te_ns::register().unwrap();
    let mut session = TracingSession::in_process().unwrap();
    session.setup(CONFIG);
    session.start_blocking();
    let start = Instant::now();
    for _ in 0..slices {
        track_event_begin!("b", "slice");
        track_event_end!("b");
    }
    let elapsed = start.elapsed();
    session.stop_blocking();
    let (sender, sizes) = std::sync::mpsc::channel();
    session.read_trace_blocking(move |data, _| sender.send(data.len()).unwrap());
    assert!(sizes.try_iter().sum::<usize>() > 20 * slices as usize, "the slices were not recorded");
    println!("{:.2}", elapsed.as_nanos() as f64 / f64::from(slices));
}
