//! What the devices did, from CUPTI's activity buffers.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::UNIX_EPOCH;

use tracebus_abi::bytes;

use super::SESSION;
use super::cupti::{self, Cupti, KernelRecord, TransferRecord};
use crate::clock::boottime_ns;
use crate::gpu::{guarded, intern, report_problem, write};
use crate::protocol::Head;
use crate::protocol::gpu::{self, Kernel, Runtime, Task, Timing, Work};

/// CUPTI hands back a buffer only when all the work in it has ended, which on a busy device means when it is
/// full. So each is sized for this much work, at the pace of the last one. Small ones cost more for each launch.
const BUFFER_NS: u64 = 40_000_000;
const BUFFER_BYTES: [usize; 2] = [1 << 10, 256 << 10];

static NEXT_BUFFER_BYTES: AtomicUsize = AtomicUsize::new(BUFFER_BYTES[0]);
/// Direct launches whose kernels have not been collected.
static RUNNING: AtomicU64 = AtomicU64::new(0);
/// During a forced flush, which also delivers work that has not ended, with no times.
static IS_FORCING: AtomicBool = AtomicBool::new(false);

pub fn prepare(api: &Cupti) -> Result<(), String> {
    extern "C" fn trace_time() -> u64 {
        boottime_ns()
    }
    // SAFETY: the callbacks live as long as the process.
    unsafe {
        api.check("cuptiActivityRegisterTimestampCallback", (api.cuptiActivityRegisterTimestampCallback)(trace_time))?;
        api.check("cuptiActivityRegisterCallbacks", (api.cuptiActivityRegisterCallbacks)(lend_buffer, take_buffer))
    }
}

/// A clock cannot be unregistered, so the next tool gets one that is the same as CUPTI's default.
pub fn restore_clock(api: &Cupti) {
    extern "C" fn real_time() -> u64 {
        UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
    }
    // SAFETY: the callback lives as long as the process.
    unsafe { (api.cuptiActivityRegisterTimestampCallback)(real_time) };
}

pub fn switch(api: &Cupti, on: bool) -> Result<(), String> {
    let (name, call) = if on {
        ("cuptiActivityEnable", api.cuptiActivityEnable)
    } else {
        ("cuptiActivityDisable", api.cuptiActivityDisable)
    };
    let kinds = [cupti::KIND_CONCURRENT_KERNEL, cupti::KIND_COPY, cupti::KIND_PEER_COPY, cupti::KIND_MEMSET];
    // SAFETY: takes only a number.
    kinds.into_iter().try_for_each(|kind| api.check(name, unsafe { call(kind) }))
}

#[inline]
pub fn expect_kernel() {
    RUNNING.fetch_add(1, Relaxed);
}

pub fn expect_none() {
    RUNNING.store(0, Relaxed);
}

pub fn flush(api: &Cupti, forced: bool) -> u64 {
    IS_FORCING.store(forced, Relaxed);
    // SAFETY: may be called from any thread that is not in a CUPTI callback.
    let status = unsafe { (api.cuptiActivityFlushAll)(if forced { cupti::FLUSH_FORCED } else { 0 }) };
    IS_FORCING.store(false, Relaxed);
    // What an earlier flush fails to deliver comes with a later one.
    if forced && let Err(reason) = api.check("cuptiActivityFlushAll", status) {
        report_problem(&format!("the last CUDA work may be missing: {reason}"), 0);
    }
    // Kernels of untraced calls take it below 0, and must not cancel later launches.
    let running = RUNNING.fetch_update(Relaxed, Relaxed, |count| ((count as i64) < 0).then_some(0));
    running.err().unwrap_or(0)
}

unsafe extern "C" fn lend_buffer(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    // SAFETY: CUPTI passes three valid pointers, and takes a null buffer as a refusal.
    guarded(|| unsafe {
        let bytes = NEXT_BUFFER_BYTES.load(Relaxed);
        (*buffer, *size, *max_records) = (libc::malloc(bytes).cast(), bytes, 0);
    });
}

unsafe extern "C" fn take_buffer(context: *mut c_void, stream: u32, buffer: *mut u8, size: usize, valid_bytes: usize) {
    let Some(session) = SESSION.get().filter(|_| !buffer.is_null()) else { return };
    let api = session.api;
    // SAFETY: the buffer is one that `lend_buffer` gave out, and CUPTI finds the records in it.
    guarded(|| unsafe {
        let (mut record, mut dropped, mut busy_ns, mut direct) = (null_mut(), 0, 0, 0);
        loop {
            let status = (api.cuptiActivityGetNextRecord)(buffer, valid_bytes, &mut record);
            if status == cupti::NO_MORE_RECORDS || valid_bytes == 0 {
                break;
            }
            if let Err(reason) = api.check("cuptiActivityGetNextRecord", status) {
                report_problem(&format!("the rest of a buffer of CUDA work is missing: {reason}"), 0);
                break;
            }
            let work = match *record {
                cupti::KIND_CONCURRENT_KERNEL => {
                    let record = record.cast::<KernelRecord>().read_unaligned();
                    direct += u64::from(record.graph == 0);
                    kernel(&record)
                }
                cupti::KIND_COPY | cupti::KIND_PEER_COPY | cupti::KIND_MEMSET => {
                    transfer(&record.cast::<TransferRecord>().read_unaligned())
                }
                _ => continue,
            };
            busy_ns += work.end_ns.saturating_sub(work.start_ns);
            if !session.inspection.as_ref().is_some_and(|inspection| inspection.claims(work)) {
                let ((head, body), is_untimed) = (work.encode(), work.end_ns == 0 && !IS_FORCING.load(Relaxed));
                write((if is_untimed { Head { op: gpu::UNTIMED, ..head } } else { head }, body));
            }
        }
        RUNNING.fetch_sub(direct, Relaxed);
        if let Some(paced) = (valid_bytes as u64 * BUFFER_NS).checked_div(busy_ns) {
            let paced = (paced as usize).min(2 * size);
            NEXT_BUFFER_BYTES.store(paced.clamp(BUFFER_BYTES[0], BUFFER_BYTES[1]) & !7, Relaxed);
        }
        if (api.cuptiActivityGetNumDroppedRecords)(context, stream, &mut dropped) == cupti::SUCCESS && dropped > 0 {
            // The recorder counts them, as launches without a kernel.
            report_problem("CUPTI dropped records", 0);
        }
        libc::free(buffer.cast());
    });
}

pub fn work(
    name: &[u8],
    [device, queue]: [u32; 2],
    correlation: u32,
    [start_ns, end_ns]: [u64; 2],
    task: Task,
) -> Work {
    let (runtime, name, device_name) = (Runtime::Cuda, intern(name), super::device_name(device));
    Work { runtime, correlation, name, device_name, device, queue, tid: 0, queued_ns: 0, start_ns, end_ns, task }
}

unsafe fn kernel(record: &KernelRecord) -> Work {
    let task = Task::Kernel(Kernel {
        grid: [0, 1, 2].map(|axis| u64::from(record.blocks[axis]) * u64::from(record.block[axis])),
        workgroup: record.block,
        shared_bytes: record.static_shared_bytes.saturating_add(record.dynamic_shared_bytes),
        scratch_bytes: record.local_bytes_per_thread,
        registers: record.registers.into(),
        timing: Timing::Undisturbed,
    });
    // SAFETY: CUPTI keeps the name for the life of the process.
    let name = unsafe { bytes(record.name) };
    work(name, [record.device, record.stream], record.correlation, [record.start_ns, record.end_ns], task)
}

fn transfer(record: &TransferRecord) -> Work {
    let name = match (record.kind, record.direction) {
        (cupti::KIND_MEMSET, _) => "Memset",
        (cupti::KIND_PEER_COPY, _) | (_, 10) => "Memcpy PtoP",
        (_, 1 | 3) => "Memcpy HtoD",
        (_, 2 | 4) => "Memcpy DtoH",
        (_, 9) => "Memcpy HtoH",
        (_, 5..=8) => "Memcpy DtoD",
        _ => "Memcpy",
    };
    let (bytes, [first, _, target, _, last]) = (record.bytes, record.rest);
    let (correlation, task) = match record.kind {
        cupti::KIND_MEMSET => (first, Task::Memset { bytes }),
        cupti::KIND_COPY => (first, Task::Copy { bytes, peers: None }),
        _ => (last, Task::Copy { bytes, peers: Some([first, target]) }),
    };
    work(name.as_bytes(), [record.device, record.stream], correlation, [record.start_ns, record.end_ns], task)
}
