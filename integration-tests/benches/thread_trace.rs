//! AMD's thread trace. The input is a real MI355X capture, repeated along the time axis.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

use crate::imports::has_samples;
use crate::measure::{Bench, Target, medians, seconds};
use crate::support::{TRACEBUS, output_of, peak_megabytes, samples};

const FOLDER: &str = "amd-thread-trace/mi355x-hipkittens-d1";
const INSTRUCTIONS: f64 = 255_488.0;
const TOKEN_BYTES: [usize; 16] = [2, 8, 8, 4, 2, 6, 2, 2, 2, 2, 2, 8, 6, 4, 8, 6];
/// More than the capture lasts.
const COPY_CYCLES: u64 = 1 << 20;

/// Returns the file, and the setting that names its listing.
pub fn repeat(bench: &Bench, copies: u64) -> (PathBuf, String) {
    let mut bytes = std::fs::read(samples().join(FOLDER).join("382_26423_shader_engine_0_1.att")).unwrap();
    let starts =
        std::iter::successors(Some(8), |&at| bytes.get(at).map(|byte| at + TOKEN_BYTES[usize::from(byte & 15)]));
    let timestamps: Vec<_> = starts.filter(|&at| bytes.get(at).is_some_and(|byte| byte & 15 == 1)).collect();
    let path = bench.fresh("repeated.att");
    let mut out = BufWriter::new(File::create(&path).unwrap());
    for copy in 0..copies {
        out.write_all(&bytes[if copy == 0 { 0 } else { 8 }..]).unwrap();
        for &at in &timestamps {
            let token: &mut [u8; 8] = bytes[at..].first_chunk_mut().unwrap();
            *token = (u64::from_le_bytes(*token) + (COPY_CYCLES << 16)).to_le_bytes();
        }
    }
    out.flush().unwrap();
    let listing = samples().join(FOLDER).join("ui_output_agent_26423_dispatch_1/code.json");
    (path, format!("--set=sources.amd-thread-trace.listing={}", listing.display()))
}

pub fn speed(bench: &mut Bench) {
    const COPIES: u64 = 40;
    if !has_samples(bench, "Thread trace") {
        return;
    }
    let (input, listing) = repeat(bench, COPIES);
    // A report decodes on one thread, and writes nothing.
    let decode =
        || seconds(|| output_of(Command::new(TRACEBUS).args(["report", "--view=stalls", &listing]).arg(&input)));
    let convert = || {
        let mut convert = bench.tracebus("convert", &listing);
        seconds(|| output_of(convert.arg(&input)))
    };
    let [decoded, converted] = medians([&decode, &convert]).map(|seconds| COPIES as f64 * INSTRUCTIONS / seconds / 1e6);
    bench.report("Thread trace decoded, on one core", "", decoded, "M instructions/s", Target::AtLeast(20.0));
    bench.report("Thread trace to Perfetto", "", converted, "M instructions/s", Target::AtLeast(5.0));
}

/// Into a capture only: 5 GiB hold a billion instructions, a hundred times what Perfetto can show.
pub fn memory(bench: &mut Bench) {
    if has_samples(bench, "Peak memory for a thread trace") {
        let (input, listing) = repeat(bench, 3846);
        let peak = peak_megabytes(bench.tracebus("convert", &format!("--format none {listing}")).arg(input));
        bench.report("Peak memory to decode 5 GiB of thread trace", "", peak, "MB", Target::AtMost(256.0));
    }
}
