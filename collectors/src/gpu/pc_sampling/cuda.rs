//! CUDA's PC samples, which come as totals for each instruction and reason.

use indexmap::{IndexMap, IndexSet};
use tracebus_agent::protocol::in_kernel::{self, Sample};
use tracebus_agent::protocol::{Record, channel};
use tracebus_plugin_api::kinds::{Code, PcSample};
use tracebus_plugin_api::{
    Collector, Event, Kind, KindId, Launch, NameId, Result, Role, Shape, Sink, Track, TrackId, Type, Value,
};

use super::{Mode, Settings};
use crate::gpu::in_kernel::{Decoder, InKernel, Names, Subject, request};
use crate::gpu::{Lack, Vendor, cuda_devices_to_profile, explain};

/// CUPTI decodes about 20 million samples a second on a fast host, and silently loses what its buffer cannot hold.
const SAFE_SAMPLES_PER_SECOND: u64 = 10_000_000;
/// One launch is short, and has the buffer to itself.
const KERNEL_PERIOD: u64 = 1 << 12;
/// Fewer expected samples than this always fit the hardware's buffer.
const BUFFERED_SAMPLES: u64 = 1_000_000;
/// Continuous samples are added up for this long.
const INTERVAL_NS: u64 = 1_000_000_000;
/// A reason gets a counter once it has this share of an interval.
const CHARTED_PERCENT: f64 = 1.0;
const NOTE: &str = "the sampled kernels ran alone, which changed their timing";

fn safe_period() -> Result<u64, Lack> {
    let cycles = cuda_devices_to_profile()?.iter().map(|device| device.units * device.clock_hz).max().unwrap_or(0);
    Ok(cycles.div_ceil(SAFE_SAMPLES_PER_SECOND).next_power_of_two().max(KERNEL_PERIOD))
}

pub fn finding() -> Result<String, Lack> {
    Ok(format!("with the CUPTI that traces CUDA, every {} cycles", safe_period()?))
}

pub(super) fn start(settings: &Settings, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
    let (safe, is_continuous) = (safe_period().map_err(explain)?, settings.mode == Mode::Continuous);
    let period = settings.period.unwrap_or(if is_continuous { safe } else { KERNEL_PERIOD });
    let more = [("continuous", is_continuous.to_string().into()), ("period", period.to_string().into())];
    request(launch, (channel::PC_SAMPLING, Vendor::Cuda), (&settings.kernels, &settings.launches), more);
    sink.note(format!("each SM was sampled every {period} cycles"));
    let by_reason = if is_continuous {
        Kind::new("gpu.stall_share", Shape::Counter).field("share", Type::Float).unit("%")
    } else {
        Kind::new("gpu.stall", Shape::Row).field("samples", Type::Uint)
    };
    let samples = Samples {
        sample_kind: sink.kind_beyond_windows(PcSample::kind()),
        reason_kind: sink.kind_beyond_windows(by_reason),
        // Idle SMs and a lowered clock also give fewer samples, so the bar is lower where none should be lost.
        least_percent: if is_continuous && period < safe { 80 } else { 50 },
        tracks: IndexMap::new(),
        sums: IndexMap::new(),
        subject: None,
        charted: IndexSet::new(),
        totals: [0; 3],
        has_ended: false,
    };
    Ok(InKernel::boxed(samples, (!is_continuous).then_some(NOTE)))
}

/// The track of a device's samples, the kernel, the instruction and the reason.
type Key = (TrackId, NameId, Code, NameId);

#[derive(Clone)]
struct Samples {
    sample_kind: KindId,
    /// For the sums by reason: rows of a kernel, or counters.
    reason_kind: KindId,
    least_percent: u64,
    /// By device.
    tracks: IndexMap<TrackId, TrackId>,
    /// The samples, and those not issued, of one launch or one interval.
    sums: IndexMap<Key, [u64; 2]>,
    /// What the first of them is about.
    subject: Option<Subject>,
    /// The reasons that have a counter on a track.
    charted: IndexSet<(TrackId, NameId)>,
    /// In the program's code, in the driver's, and expected.
    totals: [u64; 3],
    has_ended: bool,
}

impl Samples {
    fn add(&mut self, samples: &[[u64; 4]], subject: Subject, names: &mut Names, sink: &mut Sink) {
        let launch = |subject: Subject| subject.kernel.map(|kernel| kernel.work.correlation);
        let is_other =
            |first: Subject| launch(first) != launch(subject) || subject.time_ns.abs_diff(first.time_ns) >= INTERVAL_NS;
        if self.subject.is_some_and(is_other) {
            self.emit(sink);
        }
        self.subject.get_or_insert(subject);
        let new_track = || sink.track(Track::new(subject.device, "PC samples", Role::Group));
        let track = *self.tracks.entry(subject.device).or_insert_with(new_track);
        for sample in samples.iter().map(Sample::decode) {
            let source = (sample.source != 0).then(|| names.get(sample.source, sink));
            let code = Code { source, pc: Some(sample.pc), ..Code::default() };
            let sum = self
                .sums
                .entry((track, names.get(sample.function, sink), code, names.get(sample.reason, sink)))
                .or_default();
            *sum = [sum[0] + u64::from(sample.count), sum[1] + u64::from(sample.not_issued)];
        }
    }

    fn emit(&mut self, sink: &mut Sink) {
        let Some(Subject { kernel, time_ns, .. }) = self.subject.take() else { return };
        let dispatch = kernel.map(|kernel| kernel.work.correlation.into());
        let mut by_reason = IndexMap::<_, IndexMap<_, u64>>::new();
        self.charted.iter().for_each(|&(track, reason)| _ = by_reason.entry(track).or_default().insert(reason, 0));
        self.sums.sort_by(|_, one, _, other| other.cmp(one));
        // A nanosecond apart, since Perfetto nests events that share a time, and drops those that lie too deep.
        for (((track, function, code, reason), [count, not_issued]), time_ns) in
            self.sums.drain(..).zip(time_ns..i64::MAX)
        {
            let sample = PcSample { code, dispatch, reason: Some(reason), count, not_issued: Some(not_issued) };
            sink.emit(self.sample_kind, Event::at(track, function, time_ns), &sample.values());
            *by_reason.entry(track).or_default().entry(reason).or_default() += count;
        }
        for (track, reasons) in by_reason {
            let all = reasons.values().sum::<u64>().max(1) as f64;
            for (reason, count) in reasons {
                let share = 100.0 * count as f64 / all;
                let (track, value) = match kernel {
                    Some(kernel) => (kernel.queue, Value::Uint(count)),
                    None if share < CHARTED_PERCENT && !self.charted.contains(&(track, reason)) => continue,
                    None => {
                        self.charted.insert((track, reason));
                        (track, Value::Float(share))
                    }
                };
                sink.emit(self.reason_kind, Event::at(track, reason, time_ns), &[value]);
            }
        }
    }
}

impl Decoder for Samples {
    fn decode(&mut self, record: Record, subject: Option<Subject>, names: &mut Names, sink: &mut Sink) {
        match (record.head.op, record.body, subject) {
            (in_kernel::SAMPLES, body @ [_, ..], Some(subject)) => self.add(body.as_chunks().0, subject, names, sink),
            (in_kernel::SAMPLE_TOTALS, more, _) => {
                self.totals.iter_mut().zip(more).for_each(|(total, &more)| *total = total.saturating_add(more));
                self.has_ended |= record.head.small == 1;
            }
            _ => {}
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> Option<(String, u64)> {
        self.emit(sink);
        let [placed, unplaced, expected] = self.totals;
        let received = placed.saturating_add(unplaced);
        if !self.has_ended {
            return Some(("it was stopped with PC samples still in CUPTI's buffers".to_owned(), 0));
        }
        if expected == 0 {
            return None;
        }
        let counts = format!(
            "{received} PC samples came, where the kernels' times suggest {expected}; {unplaced} of them were in \
            code that CUPTI or the driver adds, and are not shown"
        );
        // Beside another profiler, CUPTI gives no samples and no error.
        let can_tell = expected > BUFFERED_SAMPLES || received == 0;
        let is_short = can_tell && received < expected / 100 * self.least_percent;
        if !is_short {
            sink.note(counts);
            return None;
        }
        Some((format!("{counts}. Unless the kernels left SMs idle, the others were lost, so use a longer period"), 0))
    }
}
