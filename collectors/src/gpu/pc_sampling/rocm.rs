//! ROCm's PC samples, which come one by one as rocprofiler-sdk's records.

use foldhash::HashMap;
use tracebus_agent::protocol::in_kernel::{self, SdkSample};
use tracebus_agent::protocol::{Record, channel};
use tracebus_plugin_api::kinds::Code;
use tracebus_plugin_api::{Collector, Event, Launch, Result, Role, Sink, Track, TrackId};

use super::{Mode, Settings};
use crate::amd::bits;
use crate::amd::pc_samples::{Sample, Snapshot, UNKNOWN_KERNEL, Writer};
use crate::gpu::in_kernel::{Decoder, InKernel, Names, Subject, request};
use crate::gpu::{Vendor, explain, rocm};

/// Each sample interrupts a wave, on every unit.
const USUAL_PERIOD: u64 = 1 << 20;
/// The highest and lowest bit of each part of the SDK's hardware id, in the order of a sample's.
const HARDWARE: [(u32, u32); 11] =
    [(5, 0), (12, 6), (14, 13), (18, 15), (22, 19), (23, 23), (28, 24), (35, 29), (41, 36), (45, 42), (47, 46)];

pub(super) fn start(settings: &Settings, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
    rocm::devices().map_err(explain)?;
    let (period, is_continuous) = (settings.period.unwrap_or(USUAL_PERIOD), settings.mode == Mode::Continuous);
    let more = [("continuous", is_continuous.to_string().into()), ("period", period.to_string().into())];
    request(launch, (channel::PC_SAMPLING, Vendor::Rocm), (&settings.kernels, &settings.launches), more);
    launch.environment.push(("ROCPROFILER_PC_SAMPLING_BETA_ENABLED".into(), "1".into()));
    // Samples belong to the window of their launch.
    sink.kind_beyond_windows(Writer::kind());
    Ok(InKernel::boxed(Samples { writer: Writer::new(sink), tracks: HashMap::default() }, None))
}

#[derive(Clone)]
struct Samples {
    writer: Writer,
    /// By device.
    tracks: HashMap<TrackId, TrackId>,
}

impl Decoder for Samples {
    fn decode(&mut self, record: Record, subject: Option<Subject>, names: &mut Names, sink: &mut Sink) {
        let (in_kernel::SDK_SAMPLES, Some(Subject { device, .. })) = (record.head.op, subject) else { return };
        let track =
            *self.tracks.entry(device).or_insert_with(|| sink.track(Track::new(device, "PC samples", Role::Group)));
        for sent in record.body.as_chunks().0.iter().map(|words| SdkSample(*words)) {
            let kernel = if sent.kernel() == 0 { sink.name(UNKNOWN_KERNEL) } else { names.get(sent.kernel(), sink) };
            let (time_ns, sample) = read(sent);
            self.writer.write(sink, Event::at(track, kernel, time_ns as i64), &sample);
        }
    }
}

/// The time and the rest of a record.
fn read(sent: SdkSample) -> (u64, Sample) {
    let words = |at: usize| -> [u64; 4] { std::array::from_fn(|word| sent.0[at + word]) };
    // Both layouts have these three runs of words, in different places.
    let (place, launch, group) = if sent.is_stochastic() { (2, 8, 6) } else { (1, 5, 9) };
    let ([id, code_object, pc, mask], [time_ns, dispatch, internal, external]) = (words(place), words(launch));
    let ([xy, z, ..], [_, flags, .., state]) = (words(group), sent.0);
    let snapshot = sent.is_stochastic().then(|| Snapshot {
        issued: bits(flags, 16, 16) == 1,
        instruction_type: bits(flags, 21, 17) as usize,
        reason: bits(state, 3, 0) as usize,
        wave_count: Some(z >> 32),
        dual_issue: Some(bits(state, 27, 27) == 1),
        arbiter: [Some(bits(state, 14, 5)), Some(bits(state, 25, 16))],
        memory: if flags & 1 == 1 { Snapshot::memory(state >> 32) } else { [None; _] },
    });
    let wave_in_group = if sent.is_stochastic() { bits(flags, 15, 8) } else { bits(z, 39, 32) };
    let sample = Sample {
        code: Code { code_object: Some(code_object), pc: Some(pc), ..Code::default() },
        dispatch: Some(dispatch),
        correlation: [Some(internal), Some(external)],
        exec_mask: Some(mask),
        workgroup: [bits(xy, 31, 0), bits(xy, 63, 32), bits(z, 31, 0)].map(Some),
        wave_in_group: Some(wave_in_group),
        hardware: HARDWARE.map(|(high, low)| Some(bits(id, high, low))),
        snapshot,
    };
    (time_ns, sample)
}
