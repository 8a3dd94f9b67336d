//! Perfetto's track descriptors, as our tree.

use foldhash::HashMap;
use serde::Deserialize;
use tracebus_plugin_api::{Kind, Track, TrackId};

use super::schema::{TrackDescriptor, text};
use crate::sources::import::{Import, numbers_in};

#[derive(Default)]
pub struct Tracks {
    descriptors: HashMap<u64, TrackDescriptor>,
    resolved: HashMap<u64, TrackId>,
    /// By pid, which is unique in the file.
    processes: HashMap<i64, TrackId>,
    /// The parents that our exporter keeps from Perfetto.
    parents: HashMap<u64, u64>,
    lives: HashMap<u64, Life>,
    queues: HashMap<u64, (i64, i64)>,
    /// The running totals of counters that are written as changes.
    totals: HashMap<u64, f64>,
    /// tracebus wrote the file, so some names have a meaning.
    pub ours: bool,
}

type Life = (Option<i64>, Option<i64>);

/// The metadata `tracebus-tree`.
#[derive(Default, Deserialize)]
struct Tree {
    /// The uuid, name, rank and origin of each.
    hosts: Vec<(u64, String, Option<u32>, Option<i64>)>,
    /// In the order of the hosts.
    #[serde(default)]
    world_sizes: Vec<Option<u32>>,
    parents: Vec<(u64, u64)>,
    /// The start and end of each process.
    #[serde(default)]
    lives: Vec<(u64, Life)>,
    /// The numbers of each queue and its stream.
    #[serde(default)]
    queues: Vec<(u64, (i64, i64))>,
    #[serde(default)]
    kinds: Vec<Kind>,
}

fn name_of(descriptor: &TrackDescriptor) -> String {
    text(if descriptor.name.is_empty() { &descriptor.static_name } else { &descriptor.name }).into_owned()
}

impl Tracks {
    /// Restores the hosts of one of our traces, and returns its kinds.
    pub fn plant(&mut self, tree_json: &[u8], import: &mut Import) -> Vec<Kind> {
        let tree: Tree = serde_json::from_slice(tree_json).unwrap_or_default();
        for (index, (uuid, name, rank, origin_ns)) in tree.hosts.into_iter().enumerate() {
            let host = if index == 0 { import.host } else { import.add_host(&name) };
            import.rename(host, &name);
            import.describe_host(rank, tree.world_sizes.get(index).copied().flatten(), origin_ns);
            self.resolved.insert(uuid, host);
        }
        self.parents.extend(tree.parents);
        self.lives.extend(tree.lives);
        self.queues.extend(tree.queues);
        tree.kinds
    }

    /// Writers repeat descriptors, and not always in full.
    pub fn describe(&mut self, mut new: TrackDescriptor, import: &mut Import) {
        let hidden_parent = self.parents.get(&new.uuid);
        new.parent = hidden_parent.copied().or(new.parent);
        if let Some(process) = &new.process {
            if let Some(&parent) = hidden_parent.and_then(|uuid| self.resolved.get(uuid)) {
                import.host = import.sink.catalog().root_of(parent);
            }
            let track = *self.processes.entry(process.pid).or_insert_with(|| import.process(process.pid));
            import.set_command(track, &text(&process.command.join(&b' ')));
            // Among several hosts, our exporter puts the host's label first.
            let (name, host) = (text(&process.name), hidden_parent.and_then(|uuid| self.descriptors.get(uuid)));
            let own_name = host.and_then(|host| name.strip_prefix(&name_of(host))?.strip_prefix(": "));
            import.rename(track, own_name.unwrap_or(&name));
            if let Some(&life) = self.lives.get(&new.uuid) {
                import.sink.update_track(track, |track| (track.start_ns, track.end_ns) = life);
            }
            self.resolved.insert(new.uuid, track);
        }
        if let Some(thread) = &new.thread {
            let track = self.thread(thread.pid, thread.tid, import);
            import.rename(track, &text(&thread.name));
            self.resolved.insert(new.uuid, track);
        }
        self.descriptors.entry(new.uuid).or_insert(new);
    }

    pub fn thread(&mut self, pid: i64, tid: i64, import: &mut Import) -> TrackId {
        let process = *self.processes.entry(pid).or_insert_with(|| import.process(pid));
        import.thread(process, tid)
    }

    #[inline]
    pub fn track(&mut self, uuid: Option<u64>, import: &mut Import) -> TrackId {
        self.resolve(uuid, 0, import)
    }

    fn resolve(&mut self, uuid: Option<u64>, depth: usize, import: &mut Import) -> TrackId {
        let Some(uuid) = uuid.filter(|&uuid| uuid != 0 && depth < Track::MAX_DEPTH) else { return import.host };
        // The further lanes of one of our tracks differ from it in the high bits.
        let uuid = if self.ours { uuid & ((1 << 34) - 1) } else { uuid };
        if let Some(&known) = self.resolved.get(&uuid) {
            return known;
        }
        let (name, parent) =
            self.descriptors.get(&uuid).map_or_else(|| (format!("track {uuid}"), None), |it| (name_of(it), it.parent));
        let parent = self.resolve(parent, depth + 1, import);
        let is_deepest = import.sink.catalog().ancestry(parent).count() + 2 >= Track::MAX_DEPTH;
        let track = self
            .special(uuid, &name, parent, import)
            .unwrap_or_else(|| if is_deepest { parent } else { import.group(parent, &name) });
        *self.resolved.entry(uuid).or_insert(track)
    }

    /// Tracks whose names say what they are.
    fn special(&self, uuid: u64, name: &str, parent: TrackId, import: &mut Import) -> Option<TrackId> {
        let catalog = import.sink.catalog();
        let (process, device) = (catalog.process_of(parent).map(|it| it.0), catalog.device_of(parent));
        if name.starts_with("THREAD ") {
            // rocprofv3: THREAD 1 (11801)
            return Some(import.thread(process?, numbers_in(name).nth(1)?));
        }
        if !self.ours {
            return None;
        }
        if let Some(((_, index), &(queue, stream))) = device.zip(self.queues.get(&uuid)) {
            let track = import.queue(process?, index, queue, stream);
            import.rename(track, name);
            return Some(track);
        }
        // rank 3: GPU 0 (product) of python 723, where the rank may be absent
        let (label, _) = name.split_once(" of ").filter(|_| self.parents.contains_key(&uuid))?;
        let label = label.strip_prefix("rank ").and_then(|rest| rest.split_once(": ")).map_or(label, |(_, own)| own);
        let track = import.device(process?, numbers_in(label).next()?);
        import.rename(track, label);
        Some(track)
    }

    /// The track that a counter is shown under, its name, and the value that a number on it stands for.
    pub fn counter(&mut self, uuid: u64, number: f64, import: &mut Import) -> (TrackId, String, f64) {
        let descriptor = self.descriptors.get(&uuid).cloned().unwrap_or_default();
        let counter = descriptor.counter.clone().unwrap_or_default();
        let total = self.totals.entry(uuid).or_default();
        *total = number * counter.multiplier.unwrap_or(1) as f64 + if counter.is_incremental { *total } else { 0.0 };
        let value = *total;
        (self.track(descriptor.parent, import), name_of(&descriptor), value)
    }
}
