//! The track tree in Perfetto's terms.

use std::io;

use foldhash::HashMap;
use tracebus_plugin_api::{Catalog, Role, TrackId};

use super::encode::Series;
use super::fields::{packet, track};
use super::output::Output;
use super::wire::Wire;
use crate::unique::UniqueIds;

/// The uuids of Perfetto's tracks. The low two bits keep the families apart.
pub struct Uuid;

impl Uuid {
    /// Lane 0 is the track itself.
    #[inline]
    pub fn lane(track: TrackId, lane: usize) -> u64 {
        ((lane as u64) << 34) | (u64::from(track.0) << 2) | 1
    }

    pub fn series(index: usize) -> u64 {
        ((index as u64) << 2) | 2
    }

    pub const GAPS: u64 = 3;
}

pub fn write(output: &mut Output, uuid: u64, contents: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
    output.packet(|out| {
        out.uint(packet::SEQUENCE_ID, 1);
        out.message(packet::TRACK_DESCRIPTOR, |out| {
            out.uint(track::UUID, uuid);
            contents(out);
        });
    })
}

fn place(out: &mut Vec<u8>, parent: Option<TrackId>, name: &str) {
    parent.into_iter().for_each(|parent| out.uint(track::PARENT_UUID, Uuid::lane(parent, 0)));
    out.bytes(track::NAME, name);
}

/// What the descriptors cannot say, as JSON by uuid: the hosts, the parents of processes and devices, the lives
/// of processes and the numbers of queues. Also the kinds, in their order.
pub fn tree(catalog: &Catalog) -> String {
    let (mut hosts, mut world_sizes, mut parents) = (Vec::new(), Vec::new(), Vec::new());
    let (mut lives, mut queues) = (Vec::new(), Vec::new());
    for (id, track) in catalog.tracks() {
        if let Role::Process { .. } = track.role {
            lives.push((Uuid::lane(id, 0), (track.start_ns, track.end_ns)));
        }
        match (&track.role, track.parent) {
            (Role::Queue { .. }, _) => queues.push((Uuid::lane(id, 0), track.queue_numbers())),
            (Role::Host { rank, world_size, origin_ns }, _) => {
                hosts.push((Uuid::lane(id, 0), &track.name, rank, origin_ns));
                world_sizes.push(world_size);
            }
            (Role::Process { .. } | Role::Device { .. }, Some(parent)) => {
                parents.push((Uuid::lane(id, 0), Uuid::lane(parent, 0)))
            }
            _ => {}
        }
    }
    let kinds: Vec<_> = catalog.kinds().map(|(_, kind)| kind).collect();
    serde_json::json!({"hosts": hosts, "world_sizes": world_sizes, "parents": parents, "lives": lives, "queues": queues, "kinds": kinds}).to_string()
}

/// The pid that each process has in the file, and the tid of each thread.
pub type WrittenPids = HashMap<TrackId, i64>;

/// Whether Perfetto takes a track for a thread.
pub fn is_thread(catalog: &Catalog, track: TrackId) -> bool {
    matches!(catalog.track(track).role, Role::Thread { .. }) && catalog.process_of(track).is_some()
}

pub fn write_all<'a>(
    catalog: &Catalog,
    series: impl IntoIterator<Item = &'a Series>,
    output: &mut Output,
) -> io::Result<WrittenPids> {
    let several_hosts = catalog.tracks().filter(|(_, track)| matches!(track.role, Role::Host { .. })).count() > 1;
    let process_label = |process: TrackId| {
        let track = catalog.track(process);
        match track.parent.filter(|_| several_hosts) {
            Some(host) => format!("{}: {}", host_label(catalog, host), track.name),
            None => track.name.clone(),
        }
    };
    let (mut pids, mut tids, mut written_pids) = (UniqueIds::default(), UniqueIds::default(), HashMap::default());
    for (id, item) in catalog.tracks() {
        write(output, Uuid::lane(id, 0), |out| match (&item.role, catalog.process_of(id)) {
            (Role::Process { pid, command, .. }, _) => out.message(track::PROCESS, |out| {
                out.uint(track::PID, *written_pids.entry(id).or_insert(pids.claim(*pid)) as u64);
                out.bytes(track::PROCESS_NAME, process_label(id));
                if !command.is_empty() {
                    out.bytes(track::COMMAND_LINE, command);
                }
            }),
            (Role::Thread { tid }, Some((process, pid))) => out.message(track::THREAD, |out| {
                let written_pid = written_pids[&process];
                out.uint(track::PID, written_pid as u64);
                let written_tid = tids.claim(if *tid == pid { written_pid } else { *tid });
                out.uint(track::TID, *written_pids.entry(id).or_insert(written_tid) as u64);
                if !item.name.is_empty() {
                    out.bytes(track::THREAD_NAME, &item.name);
                }
            }),
            // Inside its process the UI would list a device below every idle thread; at the root it comes first.
            (Role::Device { .. }, Some((process, pid))) => {
                // The UI cuts the middle out of a long name.
                let rank = catalog.track(catalog.root_of(id)).rank().filter(|_| several_hosts);
                let rank = rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
                place(out, None, &format!("{rank}{} of {} {pid}", item.name, process_label(process)));
            }
            (Role::Host { .. }, _) => place(out, None, &host_label(catalog, id)),
            _ => place(out, item.parent, &item.name),
        })?;
    }
    for (index, series) in series.into_iter().enumerate() {
        let kind = catalog.kind(series.kind);
        let field = &kind.fields[series.field];
        write(output, Uuid::series(index), |out| {
            place(out, Some(series.track), &kind.series_name(catalog.name(series.name), series.field));
            out.message(track::COUNTER, |out| {
                if !field.unit.is_empty() {
                    out.bytes(track::UNIT_NAME, &field.unit);
                }
            });
        })?;
    }
    Ok(written_pids)
}

pub fn host_label(catalog: &Catalog, host: TrackId) -> String {
    let track = catalog.track(host);
    match track.role {
        Role::Host { rank: Some(rank), .. } => format!("rank {rank} ({})", track.name),
        _ => track.name.clone(),
    }
}

/// The UI draws siblings with one name as one track. A thread or process has no siblings, so its lanes are
/// its children.
pub fn write_lane(catalog: &Catalog, id: TrackId, lane: usize, output: &mut Output) -> io::Result<()> {
    let track = catalog.track(id);
    write(output, Uuid::lane(id, lane), |out| match track.role {
        Role::Host { .. } | Role::Process { .. } | Role::Thread { .. } => place(out, Some(id), "overlapping"),
        _ => place(out, track.parent, &track.name),
    })
}
