//! The devices of one process: their tracks and their clocks.

use foldhash::HashMap;
use tracebus_agent::protocol::gpu::{Runtime, Work};
use tracebus_plugin_api::{Role, Sink, Stream, Track, TrackId};

use super::launches::Waiting;

#[derive(Default)]
pub struct Devices(HashMap<(Runtime, u32), Device>);

struct Device {
    track: TrackId,
    queues: HashMap<u32, TrackId>,
    /// Trace time minus the device's time, for runtimes with a clock of their own.
    offset_ns: Option<i64>,
}

impl Devices {
    pub fn device(&mut self, runtime: Runtime, index: u32, name: u32, stream: &Stream, sink: &mut Sink) -> TrackId {
        self.find(runtime, index, name, stream, sink).track
    }

    fn find(&mut self, runtime: Runtime, index: u32, name: u32, stream: &Stream, sink: &mut Sink) -> &mut Device {
        self.0.entry((runtime, index)).or_insert_with(|| {
            let word = if runtime == Runtime::OpenCl { "OpenCL device" } else { "GPU" };
            let name = format!("{word} {index} ({})", stream.text(name));
            let track = shared(Track::new(stream.process, name, Role::Device { index: index.into() }), sink);
            Device { track, queues: HashMap::default(), offset_ns: None }
        })
    }

    pub fn queue(&mut self, work: &Work, stream: &Stream, sink: &mut Sink) -> TrackId {
        let device = self.find(work.runtime, work.device, work.device_name, stream, sink);
        *device.queues.entry(work.queue).or_insert_with(|| {
            let name = match (work.runtime, work.queue) {
                (Runtime::Cuda, stream) => format!("Stream {stream}"),
                (Runtime::Rocm, 0) => "Copies".to_owned(),
                (_, queue) => format!("Queue {queue}"),
            };
            shared(
                Track::new(device.track, name, Role::Queue { queue: work.queue.into(), stream: work.queue.into() }),
                sink,
            )
        })
    }

    /// What to add to the work's times, so that they are trace time and never precede its call.
    ///
    /// OpenCL stamps "queued" inside the call, so each call bounds the offset from both sides; moving it no more
    /// than each bound demands follows drift. The other runtimes convert their clocks themselves, with some error.
    pub(super) fn clock_offset(&mut self, work: &Work, call: Option<Waiting>) -> Option<i64> {
        if work.runtime != Runtime::OpenCl {
            return Some(call.map_or(0, |call| call.start_ns.wrapping_sub_unsigned(work.start_ns).max(0)));
        }
        let offset_ns = &mut self.0.get_mut(&(work.runtime, work.device))?.offset_ns;
        if let Some(call) = call {
            let queued_ns = work.queued_ns.min(work.start_ns);
            let [least, most] = [call.start_ns, call.end_ns].map(|time| time.wrapping_sub_unsigned(queued_ns));
            *offset_ns = Some(offset_ns.unwrap_or(least).min(most).max(least));
        }
        *offset_ns
    }
}

/// The collectors that look inside kernels use the same tracks, and any of them may come first.
fn shared(track: Track, sink: &mut Sink) -> TrackId {
    let known = sink.catalog().tracks().find(|(_, known)| **known == track).map(|(id, _)| id);
    known.unwrap_or_else(|| sink.track(track))
}
