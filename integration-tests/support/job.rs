//! Writes PyTorch traces of a simulated data-parallel job. Each step loads a batch, then runs layers of kernels, each
//! followed by an all-reduce that ends on all ranks at once. Every rank has a clock of its own.

use std::fmt::Write;
use std::path::Path;

pub const LAYERS: i64 = 5;
/// An all-reduce ends on each rank within this time.
pub const END_JITTER_NS: i64 = 2_000;
const LOAD_NS: i64 = 300_000;
const LAYER_NS: i64 = 1_000_000;
const TRANSFER_NS: i64 = 400_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    SlowerKernels,
    MoreWork,
    HostGaps,
}

#[derive(Clone)]
pub struct Job {
    pub ranks: i64,
    pub steps: i64,
    pub kernels_per_layer: i64,
    pub late: Vec<(i64, Fault)>,
    pub seed: u64,
}

#[derive(Default)]
struct Trace {
    events: String,
    clock_offset_ns: i64,
    calls: i64,
    now_ns: i64,
}

impl Trace {
    fn slice(
        &mut self,
        category: &str,
        name: &str,
        (pid, tid): (i64, i64),
        [start_ns, end_ns]: [i64; 2],
        arguments: &str,
    ) {
        let [ts, dur] =
            [start_ns + self.clock_offset_ns, end_ns - start_ns].map(|ns| format!("{}.{:03}", ns / 1000, ns % 1000));
        let place = format!(r#""pid": {pid}, "tid": {tid}, "ts": {ts}, "dur": {dur}"#);
        let separator = if self.events.is_empty() { "" } else { ",\n" };
        write!(
            self.events,
            r#"{separator}{{"ph": "X", "cat": "{category}", "name": "{name}", {place}, "args": {{{arguments}}}}}"#
        )
        .unwrap();
    }

    fn kernel(&mut self, name: &str, stream: i64, end_ns: i64, arguments: &str) {
        self.calls += 1;
        let (link, start_ns) = (format!(r#""correlation": {}"#, self.calls), self.now_ns);
        self.slice("cuda_runtime", "cudaLaunchKernel", (100, 100), [start_ns - 3_000, start_ns - 1_000], &link);
        self.slice("kernel", name, (0, stream), [start_ns, end_ns], &format!("{link}, {arguments}"));
        self.now_ns = end_ns;
    }
}

impl Job {
    pub fn new(ranks: i64, late: &[(i64, Fault)]) -> Self {
        Job { ranks, steps: 8, kernels_per_layer: 4, late: late.to_vec(), seed: 1 }
    }

    /// Writes `N.json` for each rank.
    pub fn write(&self, folder: &Path) {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let new_trace = |_| Trace { clock_offset_ns: random.i64(1_000_000..500_000_000), ..Trace::default() };
        let mut traces: Vec<_> = (0..self.ranks).map(new_trace).collect();
        for step in 0..self.steps {
            let starts: Vec<_> = traces.iter().map(|trace| trace.now_ns).collect();
            for layer in 0..LAYERS {
                traces.iter_mut().zip(0..).for_each(|(trace, rank)| self.compute(trace, rank, layer, &mut random));
                let end_ns = traces.iter().map(|trace| trace.now_ns).max().unwrap() + TRANSFER_NS;
                for trace in &mut traces {
                    let group = r#""Collective name": "allreduce", "Process Group Name": "0""#;
                    let name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";
                    trace.kernel(name, 20, end_ns + random.i64(0..END_JITTER_NS), group);
                }
            }
            for (trace, start_ns) in traces.iter_mut().zip(starts) {
                trace.slice(
                    "user_annotation",
                    &format!("ProfilerStep#{}", step + 5),
                    (100, 100),
                    [start_ns, trace.now_ns],
                    "",
                );
            }
        }
        std::fs::create_dir_all(folder).unwrap();
        for (rank, trace) in traces.iter().enumerate() {
            let info = format!(r#""distributedInfo": {{"rank": {rank}, "world_size": {}}}"#, self.ranks);
            let text =
                format!(r#"{{{info}, "baseTimeNanoseconds": 1700000000000000000, "traceEvents": [{}]}}"#, trace.events);
            std::fs::write(folder.join(format!("{rank}.json")), text).unwrap();
        }
    }

    fn compute(&self, trace: &mut Trace, rank: i64, layer: i64, random: &mut fastrand::Rng) {
        let has = |fault| self.late.contains(&(rank, fault));
        let mut about = |ns: i64| ns + random.i64(-ns / 20..=ns / 20);
        if layer == 0 {
            let end_ns = trace.now_ns + about(LOAD_NS) * if has(Fault::HostGaps) { 8 } else { 1 };
            trace.slice("user_annotation", "load batch", (100, 100), [trace.now_ns, end_ns - 5_000], "");
            trace.now_ns = end_ns;
        }
        for kernel in 0..self.kernels_per_layer {
            let (blocks, percent) = match () {
                () if has(Fault::MoreWork) => (120, 120),
                () if has(Fault::SlowerKernels) => (100, 120),
                () => (100, 100),
            };
            let end_ns = trace.now_ns + about(LAYER_NS / self.kernels_per_layer) * percent / 100;
            let size = format!(r#""grid": [{blocks}, 1, 1], "block": [128, 1, 1]"#);
            trace.kernel(&format!("void net::layer<{}>(float*)", kernel % 8), 7, end_ns, &size);
        }
    }
}
