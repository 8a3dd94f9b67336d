//! The perf events that sample the process tree, one for each processor, and their records.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::time::Duration;

use tracebus_agent::protocol::stack::Registers;
use tracebus_plugin_api::Result;
use tracebus_plugin_api::anyhow::bail;

use crate::perf::{self, OpenError, bindings::*};
use crate::perf_ring::Ring;

/// The registers that unwinding needs, by the kernel's numbers.
const REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0b111 << 6 } else { 0b1111 << 29 };
/// A ring lasts this long if it is not read, as far as the limits allow.
const RING_SECONDS: f64 = 0.25;
const ALL_RINGS_BYTES: usize = 64 << 20;
/// What any user may lock for each processor.
const USUAL_RING_BYTES: usize = 512 << 10;
/// A record has at most this size.
const MIN_RING_BYTES: usize = 64 << 10;

pub struct Record {
    pub time_ns: i64,
    pub pid: i32,
    pub tid: i32,
    pub news: News,
}

pub enum News {
    Mapped {
        addresses: std::ops::Range<u64>,
        file_offset: u64,
        inode: u64,
        path: Vec<u8>,
    },
    Began {
        parent_pid: i32,
    },
    Named {
        name: Vec<u8>,
        by_exec: bool,
    },
    Ended,
    /// The process has no thread left.
    Gone,
    Sampled {
        cpu: u32,
        in_kernel: bool,
        stack: Option<RawStack>,
    },
    /// At a tick of the wall clock. The stack has no frame pointer.
    Blocked(RawStack),
    /// At a tick of the wall clock, it ran or waited for a processor.
    Running,
    Lost(u64),
    Throttled,
}

pub struct RawStack {
    pub registers: Registers,
    pub words: Vec<u64>,
}

pub struct Events {
    files: Vec<File>,
    rings: Vec<Ring>,
    pub sees_kernel: bool,
    pub period_ns: u64,
    /// The words of a sample that hold the event's counts.
    count_words: usize,
    /// How often the rings must be read.
    pub patience: Duration,
}

impl Events {
    pub fn open(rate_hz: u32, stack_bytes: u32) -> Result<Self> {
        let mut attributes = perf::whole_tree(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK.into());
        let period_ns = 1_000_000_000 / u64::from(rate_hz);
        attributes.__bindgen_anon_1.sample_period = period_ns;
        attributes.sample_type =
            (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
                .into();
        (attributes.sample_regs_user, attributes.sample_stack_user) = (REGISTERS, stack_bytes);
        attributes.clockid = libc::CLOCK_BOOTTIME;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        let mut with_kernel = attributes;
        with_kernel.set_exclude_kernel(0);
        let ((events, count_words), sees_kernel) = match open_newest_form(with_kernel) {
            Err(OpenError::Forbidden(_)) => (open_newest_form(attributes)?, false),
            events => (events?, true),
        };
        let bytes_per_second = f64::from(rate_hz) * f64::from(stack_bytes + 128);
        let most_bytes = (ALL_RINGS_BYTES / events.len().max(1).next_power_of_two()).max(USUAL_RING_BYTES);
        let mut ring_bytes =
            ((bytes_per_second * RING_SECONDS) as usize).next_power_of_two().clamp(USUAL_RING_BYTES, most_bytes);
        loop {
            match events.iter().map(|event| Ring::map(event, ring_bytes)).collect() {
                Ok(rings) => {
                    let patience = Duration::from_secs_f64((ring_bytes as f64 / bytes_per_second / 8.0).min(0.02));
                    return Ok(Events { files: events, rings, sees_kernel, period_ns, count_words, patience });
                }
                Err(_) if ring_bytes > MIN_RING_BYTES => ring_bytes /= 2,
                Err(error) => bail!(
                    "no memory can be locked for samples ({error}); raise `ulimit -l`, or kernel.perf_event_mlock_kb"
                ),
            }
        }
    }

    /// The records of each processor are in order.
    pub fn read(&mut self, records: &mut Vec<Record>) {
        self.rings.iter_mut().for_each(|ring| ring.drain(|words| records.extend(parse(words, self.count_words))));
    }

    /// The processor time of the whole tree, and how many records did not fit. A ring tells of a loss only with its
    /// next record, which may never come. The second is 0 before Linux 6.0.
    pub fn totals(&self) -> [u64; 2] {
        self.files.iter().fold([0; 2], |sums, mut file| {
            let mut words = [[0; 8]; 2];
            _ = file.read(words.as_flattened_mut());
            std::array::from_fn(|at| sums[at] + u64::from_ne_bytes(words[at]))
        })
    }
}

/// Returns the events, and the words of counts in each of their samples.
fn open_newest_form(oldest: perf_event_attr) -> Result<(Vec<File>, usize), OpenError> {
    let counting_losses = perf_event_attr { read_format: PERF_FORMAT_LOST.into(), ..oldest };
    // Otherwise the kernel swaps the events of two threads at a switch between them, and a short thread ends with
    // the nearly full period of a busy one. Linux 6.12 allows this.
    let unswapped =
        perf_event_attr { sample_type: oldest.sample_type | u64::from(PERF_SAMPLE_READ), ..counting_losses };
    for (attributes, count_words) in [(unswapped, 2), (counting_losses, 0)] {
        match on_each_processor(attributes) {
            Err(OpenError::Other(error)) if error.kind() == ErrorKind::InvalidInput => {}
            events => return Ok((events?, count_words)),
        }
    }
    Ok((on_each_processor(oldest)?, 0))
}

/// The kernel maps an inherited event only if it is tied to one processor.
fn on_each_processor(attributes: perf_event_attr) -> Result<Vec<File>, OpenError> {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").map_err(OpenError::Other)?;
    let ranges = online.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().map(|cpu| perf::open(attributes, 0, Some(cpu))).collect()
}

fn halves(word: u64) -> (i32, i32) {
    (word as i32, (word >> 32) as i32)
}

fn c_string(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect()
}

/// The layouts are those of perf_event_open(2). All records but samples end in `[ids, time, cpu]`.
fn parse(record: &[u64], count_words: usize) -> Option<Record> {
    let (&header, body) = record.split_first()?;
    let (record_type, misc) = (header as u32, (header >> 32) as u16 as u32);
    if let (PERF_RECORD_SAMPLE, &[ids, time, cpu, ref rest @ ..]) = (record_type, body) {
        let (&abi, rest) = rest.get(count_words..)?.split_first()?;
        let ((pid, tid), in_kernel) = (halves(ids), misc & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL);
        let mut stack = (abi != 0).then(|| parse_stack(rest)).flatten();
        if abi == u64::from(PERF_SAMPLE_REGS_ABI_32) {
            // The unwinder would take pairs of its words for addresses.
            stack.iter_mut().for_each(|stack| stack.words.clear());
        }
        return Some(Record {
            time_ns: time as i64,
            pid,
            tid,
            news: News::Sampled { cpu: cpu as u32, in_kernel, stack },
        });
    }
    let (body, &[own_ids, time, _]) = body.split_last_chunk()?;
    let ((pid, tid), news) = match (record_type, body) {
        (PERF_RECORD_MMAP2, &[ids, start, length, file_offset, _, inode, _, _, ref path @ ..]) => {
            (halves(ids), News::Mapped { addresses: start..start + length, file_offset, inode, path: c_string(path) })
        }
        (PERF_RECORD_COMM, &[ids, ref name @ ..]) => {
            (halves(ids), News::Named { name: c_string(name), by_exec: misc & PERF_RECORD_MISC_COMM_EXEC != 0 })
        }
        (PERF_RECORD_FORK, &[pids, tids, _]) => {
            ((pids as i32, tids as i32), News::Began { parent_pid: halves(pids).1 })
        }
        (PERF_RECORD_EXIT, &[pids, tids, _]) => ((pids as i32, tids as i32), News::Ended),
        (PERF_RECORD_LOST, &[_, count]) => (halves(own_ids), News::Lost(count)),
        (PERF_RECORD_THROTTLE, _) => (halves(own_ids), News::Throttled),
        _ => return None,
    };
    Some(Record { time_ns: time as i64, pid, tid, news })
}

/// The registers, the room for the stack, that many bytes, and how many of them were filled.
fn parse_stack(words: &[u64]) -> Option<RawStack> {
    let (registers, rest) = match *words {
        [fp, sp, ip, ref rest @ ..] if cfg!(target_arch = "x86_64") => (Registers { ip, sp, fp, lr: 0 }, rest),
        [fp, lr, sp, ip, ref rest @ ..] => (Registers { ip, sp, fp, lr }, rest),
        _ => return None,
    };
    let words = if let [_, stack @ .., filled_bytes] = rest { stack.get(..*filled_bytes as usize / 8)? } else { &[] };
    Some(RawStack { registers, words: words.to_vec() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs perf events and Linux 6.0"]
    fn samples_that_did_not_fit_are_counted_before_a_record_tells_of_them() {
        let mut events = Events::open(4000, 63 << 10).unwrap();
        // It stops after a second of CPU time, which overfills the rings of all processors together.
        let burn = "ulimit -S -t 1; trap 'echo; kill -STOP $$' XCPU; while :; do :; done";
        let mut command = std::process::Command::new("sh");
        let mut child = command.args(["-c", burn]).stdout(std::process::Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let (lost, mut records) = (events.totals()[1], Vec::new());
        events.read(&mut records);
        child.kill().unwrap();
        child.wait().unwrap();
        let told: u64 = records.iter().map(|it| if let News::Lost(count) = it.news { count } else { 0 }).sum();
        assert!(lost > told, "{lost} lost, {told} told");
    }
}
