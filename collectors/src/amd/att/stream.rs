//! What the caller tells the decoder about a stream.

use foldhash::HashMap;
use tracebus_plugin_api::{Role, Sink, Track, TrackId};

use super::code::Program;

/// The tracks of one device, which all its streams share.
pub struct Gpu {
    pub(super) device: TrackId,
    /// By parent, label and number.
    tracks: HashMap<(TrackId, &'static str, Option<u64>), TrackId>,
    /// The end of its last wave.
    pub end_ns: i64,
}

impl Gpu {
    pub fn new(device: TrackId) -> Self {
        Gpu { device, tracks: HashMap::default(), end_ns: 0 }
    }

    pub(super) fn track(
        &mut self,
        parent: TrackId,
        label: &'static str,
        number: Option<u64>,
        sink: &mut Sink,
    ) -> TrackId {
        *self.tracks.entry((parent, label, number)).or_insert_with(|| {
            let name = number.map_or(label.to_owned(), |number| format!("{label} {number}"));
            sink.track(Track::new(parent, name, Role::Group))
        })
    }

    /// Once all engines of a dispatch are decoded.
    pub fn write_totals(&mut self, program: Program, dispatch: Option<u64>, sink: &mut Sink) {
        program.write_totals(|sink| self.track(self.device, "Instruction totals", None, sink), dispatch, sink);
    }
}

/// Where a stream lies in time.
#[derive(Clone, Copy)]
pub enum Anchor {
    /// On the GPU's realtime clock. A stream with no record of that starts at this time.
    Realtime(i64),
    Start(i64),
    FirstWave(i64),
}

/// What the trace of one shader engine belongs to, and what is wanted of it.
pub struct Stream<'a> {
    pub sink: &'a mut Sink,
    pub gpu: &'a mut Gpu,
    pub program: &'a mut Program,
    /// Names it in messages.
    pub label: &'a str,
    pub engine: u64,
    pub dispatch: Option<u64>,
    pub anchor: Anchor,
    /// Overrides the realtime records.
    pub clock_mhz: Option<u32>,
    pub occupancy_only: bool,
    /// Of the performance counters, in their order.
    pub counter_names: &'a [String],
}

impl Stream<'_> {
    /// Another engine's stream of the same dispatch.
    pub fn of_engine<'b>(&'b mut self, engine: u64, label: &'b str) -> Stream<'b> {
        Stream { sink: self.sink, gpu: self.gpu, program: self.program, label, engine, ..*self }
    }
}
