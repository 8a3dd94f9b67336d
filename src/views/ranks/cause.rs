//! Why a rank is late: how its use of time differs from that of its peers.

use std::cmp::Reverse;
use std::fmt;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use serde::Serialize;
use tracebus_analysis::{Activity, Breakdown, Interval, Lane};
use tracebus_plugin_api::{Catalog, NameId};

use crate::text::{duration, printable};

/// A rank keeps the totals of this many kernels and ranges, so that its size does not grow with its trace.
const MAX_KERNELS: usize = 2048;
const MAX_RANGES: usize = 64;
/// A cause must explain this part of the waiting.
const CONVINCING_PART: u64 = 4;

/// What a rank did between its first collective and its last. That is the same stretch on every rank.
#[derive(Default)]
pub struct Usage {
    pub parts: Breakdown,
    has_gpu: bool,
    /// A hash of the name and grid of a kernel, with its calls and their time.
    kernels: Vec<(u64, Total)>,
    ranges: Vec<(String, u64)>,
}

#[derive(Clone, Copy, Default)]
struct Total {
    calls: f64,
    ns: f64,
}

impl Usage {
    pub fn of(catalog: &Catalog, lane: &Lane, window: Interval) -> Self {
        let (mut kernels, mut ranges) = (HashMap::<_, Total>::default(), HashMap::<NameId, u64>::default());
        let is_inside = |time_ns: i64| (window.start_ns..window.end_ns).contains(&time_ns);
        for work in lane.work.iter().filter(|it| it.activity == Activity::Compute && is_inside(it.interval.start_ns)) {
            let total = kernels.entry((work.name, work.items)).or_default();
            *total = Total { calls: total.calls + 1.0, ns: total.ns + work.interval.duration_ns() as f64 };
        }
        for slice in &lane.timeline.slices {
            let total_ns = ranges.entry(slice.name).or_default();
            *total_ns = total_ns.saturating_add(slice.interval.within(window).duration_ns());
        }
        let hash = |(name, items)| FixedState::default().hash_one((catalog.name(name), items));
        let mut kernels: Vec<_> = kernels.into_iter().map(|(key, total)| (hash(key), total)).collect();
        kernels.sort_unstable_by_key(|(hash, total)| (Reverse(total.ns as u64), *hash));
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable_by_key(|&(name, total_ns)| (Reverse(total_ns), name));
        Usage {
            parts: lane.split(window),
            has_gpu: lane.device.is_some(),
            kernels: kernels[..kernels.len().min(MAX_KERNELS)].to_vec(),
            ranges: ranges.iter().take(MAX_RANGES).map(|&(name, ns)| (catalog.name(name).to_owned(), ns)).collect(),
        }
    }

    fn busy_ns(&self) -> u64 {
        if self.has_gpu { self.parts.compute_ns + self.parts.copy_ns } else { 0 }
    }

    fn host_ns(&self) -> u64 {
        if self.has_gpu { self.parts.idle_ns } else { self.parts.compute_ns }
    }
}

/// What is usual in a group.
pub struct Peers<'a> {
    busy_ns: u64,
    host_ns: u64,
    /// The time of one call.
    kernels: HashMap<u64, f64>,
    ranges: HashMap<&'a str, u64>,
}

fn median<T: Copy + PartialOrd + Default>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    values.get(values.len() / 2).copied().unwrap_or_default()
}

impl<'a> Peers<'a> {
    pub fn of(peers: &[&'a Usage]) -> Self {
        let (mut kernels, mut ranges) = (HashMap::<_, Vec<_>>::default(), HashMap::<_, Vec<_>>::default());
        for peer in peers {
            peer.kernels.iter().for_each(|(key, total)| kernels.entry(*key).or_default().push(total.ns / total.calls));
            peer.ranges.iter().for_each(|(name, total_ns)| ranges.entry(name.as_str()).or_default().push(*total_ns));
        }
        Peers {
            busy_ns: median(peers.iter().map(|peer| peer.busy_ns()).collect()),
            host_ns: median(peers.iter().map(|peer| peer.host_ns()).collect()),
            kernels: kernels.into_iter().map(|(key, times)| (key, median(times))).collect(),
            ranges: ranges.into_iter().map(|(name, times)| (name, median(times))).collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Reason {
    SlowerKernels,
    MoreWork,
    HostGaps,
    /// None of those: it is held up in other communication.
    Communication,
}

/// The times are those that it has beyond its peers.
#[derive(Serialize)]
pub struct Cause {
    cause: Reason,
    slower_kernels_ns: i64,
    more_work_ns: i64,
    host_gaps_ns: i64,
    /// The range of the host that is longer than on its peers, if that explains most of the gaps.
    range: Option<String>,
    #[serde(skip)]
    has_gpu: bool,
}

impl Cause {
    pub fn of(own: &Usage, peers: &Peers, wait_ns: u64) -> Self {
        let at_usual_speed =
            |(key, total): &(u64, Total)| peers.kernels.get(key).map_or(total.ns, |ns| ns * total.calls);
        let usual_ns: f64 = own.kernels.iter().map(at_usual_speed).sum();
        let own_ns: f64 = own.kernels.iter().map(|(_, total)| total.ns).sum();
        // Kernels can overlap, so the part that is due to speed is taken of their union.
        let slower_kernels_ns = ((1.0 - usual_ns / own_ns) * own.parts.compute_ns as f64) as i64;
        let beyond = |own: u64, usual: u64| (own as f64 - usual as f64) as i64;
        let more_work_ns = beyond(own.busy_ns(), peers.busy_ns).saturating_sub(slower_kernels_ns);
        let host_gaps_ns = beyond(own.host_ns(), peers.host_ns);
        let (cause, _) = [
            (Reason::SlowerKernels, slower_kernels_ns),
            (Reason::MoreWork, more_work_ns),
            (Reason::HostGaps, host_gaps_ns),
            (Reason::Communication, (wait_ns / CONVINCING_PART) as i64),
        ]
        .into_iter()
        .max_by_key(|(_, ns)| *ns)
        .expect("there are reasons");
        let excess = |(name, ns): &(String, u64)| beyond(*ns, peers.ranges.get(name.as_str()).copied().unwrap_or(0));
        // Ranges are by falling length, so this is the innermost.
        let range = own.ranges.iter().rfind(|range| cause == Reason::HostGaps && excess(range) > host_gaps_ns / 2);
        let (range, has_gpu) = (range.map(|(name, _)| name.clone()), own.has_gpu);
        Cause { cause, slower_kernels_ns, more_work_ns, host_gaps_ns, range, has_gpu }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [slower, more, gaps] =
            [self.slower_kernels_ns, self.more_work_ns, self.host_gaps_ns].map(|ns| duration(ns.unsigned_abs()));
        match self.cause {
            Reason::SlowerKernels => {
                write!(f, "slower kernels: the same kernels take {slower} longer than on its peers")
            }
            Reason::MoreWork => write!(f, "more work: more or larger kernels and copies take {more} beyond its peers'"),
            Reason::HostGaps if self.has_gpu => {
                write!(f, "host gaps: its GPU is idle for {gaps} longer than its peers'")
            }
            Reason::HostGaps => write!(f, "host gaps: it spends {gaps} more between collectives than its peers"),
            Reason::Communication => {
                write!(
                    f,
                    "communication: its kernels and gaps are like its peers', so it waits for another rank or the network"
                )
            }
        }?;
        self.range.as_ref().map_or(Ok(()), |range| write!(f, ", mostly in `{}`", printable(range)))
    }
}
