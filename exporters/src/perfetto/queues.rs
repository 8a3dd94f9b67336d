//! The GPUs, processes and queues that native GPU packets refer to.

use std::io;

use foldhash::HashMap;
use tracebus_plugin_api::kinds::GPU_KERNEL;
use tracebus_plugin_api::{Catalog, KindId, TrackId};

use super::descriptors::{self, WrittenPids};
use super::encode::{Encoder, Uses};
use super::fields::{Field, interned, packet, stage};
use super::gpu;
use super::output::Output;
use super::wire::Wire;

/// `GpuInfo.gpus`, and the name of one.
const GPUS: Field = 1;
const GPU_NAME: Field = 1;
/// The category of stages that the kernel views show.
const COMPUTE: u64 = 2;

/// A track with GPU work.
pub struct Queue {
    track: TrackId,
    name: String,
    gpu_id: usize,
    /// The id of its process's context, and the pid.
    context: Option<(u64, i64)>,
}

pub type Queues = HashMap<TrackId, Queue>;

/// Lists the GPUs. The processes of a host share one where they agree on its index and name.
pub fn write_all(catalog: &Catalog, encoder: &Encoder, pids: &WrittenPids, output: &mut Output) -> io::Result<Queues> {
    let has_work = |&track: &TrackId| encoder.uses(track).is_some_and(|it| work_kinds(catalog, it).next().is_some());
    let tracks: Vec<_> = catalog.tracks().map(|(id, _)| id).filter(|id| encoder.native_gpu && has_work(id)).collect();
    let Some(&first) = tracks.first() else { return Ok(Queues::default()) };
    let gpu_of = |track| {
        let device = catalog.device_of(track).map(|(device, index)| (index, catalog.track(device).name.as_str()));
        (catalog.root_of(track), device.unwrap_or((i64::MAX, "unknown GPU")))
    };
    let mut gpus: Vec<_> = tracks.iter().map(|&track| gpu_of(track)).collect();
    gpus.sort_unstable();
    gpus.dedup();
    let several_hosts = gpus.iter().any(|gpu| gpu.0 != gpus[0].0);
    output.packet(|out| {
        out.uint(packet::SEQUENCE_ID, 1);
        out.message(packet::GPU_INFO, |out| {
            for &(host, (_, name)) in &gpus {
                let host = if several_hosts { descriptors::host_label(catalog, host) + ": " } else { String::new() };
                out.message(GPUS, |out| out.bytes(GPU_NAME, host + name));
            }
        });
    })?;
    // The UI would draw the like-named queues of two processes as one.
    let several_processes = tracks.iter().any(|&track| catalog.process_of(track) != catalog.process_of(first));
    let queue = |track| {
        let (name, process) = (&catalog.track(track).name, catalog.process_of(track));
        let name = match process.filter(|_| several_processes) {
            Some((process, pid)) => format!("{name} of {} {pid}", catalog.track(process).name),
            None => name.clone(),
        };
        let context = process.map(|(process, _)| (u64::from(process.0) + 1, pids[&process]));
        Queue { track, name, gpu_id: gpus.partition_point(|&gpu| gpu < gpu_of(track)), context }
    };
    Ok(tracks.iter().map(|&track| (track, queue(track))).collect())
}

fn work_kinds<'a>(catalog: &'a Catalog, uses: &'a Uses) -> impl Iterator<Item = KindId> {
    uses.kinds.iter().copied().filter(|&kind| gpu::is_work(catalog.kind(kind)))
}

impl Queue {
    fn iid(&self) -> u64 {
        2 * u64::from(self.track.0) + 2
    }

    /// The fields of an event that say where it ran.
    pub fn place(&self, out: &mut Vec<u8>) {
        out.uint(stage::GPU_ID, self.gpu_id as u64);
        out.uint(stage::QUEUE_IID, self.iid());
        self.context.into_iter().for_each(|(iid, _)| out.uint(stage::CONTEXT, iid));
    }

    /// The entries of `InternedData` that the queue's work needs, beyond the names that track events have too.
    pub fn interned(&self, catalog: &Catalog, encoder: &Encoder) -> Vec<Vec<u8>> {
        let Some(uses) = encoder.uses(self.track) else { return Vec::new() };
        let mut entries = Vec::new();
        let mut add = |table, iid, contents: &dyn Fn(&mut Vec<u8>)| {
            let mut entry = Vec::new();
            entry.message(table, |out| {
                out.uint(interned::IID, iid);
                contents(out);
            });
            entries.push(entry);
        };
        if let Some((iid, pid)) = self.context {
            add(interned::GPU_CONTEXTS, iid, &|out| out.uint(interned::PID, pid as u64));
        }
        add(interned::GPU_SPECIFICATIONS, self.iid(), &|out| out.bytes(interned::TEXT, &self.name));
        for kind in work_kinds(catalog, uses) {
            let name = &catalog.kind(kind).name;
            add(interned::GPU_SPECIFICATIONS, gpu::stage_iid(kind), &|out| {
                out.bytes(interned::TEXT, name);
                out.uint(interned::CATEGORY, if name == GPU_KERNEL { COMPUTE } else { 0 });
            });
        }
        for (iid, &(name, symbol)) in (1..).zip(&uses.kernels) {
            add(interned::KERNELS, iid, &|out| {
                out.bytes(interned::TEXT, catalog.name(symbol));
                out.bytes(interned::DEMANGLED_NAME, catalog.name(name));
            });
        }
        for (index, name) in gpu::VIEW_ARGUMENTS.into_iter().enumerate() {
            add(interned::ARGUMENT_NAMES, gpu::view_iid(index), &|out| out.bytes(interned::TEXT, name));
        }
        for (iid, name) in encoder.annotation_names(catalog, uses) {
            let name = format!("{}{name}", gpu::OWN_PREFIX);
            add(interned::ARGUMENT_NAMES, gpu::own_iid(iid), &|out| out.bytes(interned::TEXT, &name));
        }
        entries
    }
}
