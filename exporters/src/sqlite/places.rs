//! The track tree in rocpd's terms: nodes, processes, threads, agents and queues.
//!
//! rocpd's views join every event to a node, a process and a thread, so a track that lacks one gets a
//! synthetic one. Ids are handed out as events need them; the rows are written last, when names are final.

use foldhash::HashMap;
use indexmap::IndexMap;
use rusqlite::{Connection, params};
use tracebus_plugin_api::{Catalog, Result, Role, TrackId};

use crate::unique::UniqueIds;

/// Row ids of a track's node and process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner {
    pub node: i64,
    pub process: i64,
}

/// With its index, if known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Agent {
    Cpu(Option<i64>),
    Gpu(i64),
}

struct Thread {
    id: i64,
    owner: Owner,
    tid: i64,
    /// Where its name and lifetime come from.
    track: Option<TrackId>,
}

#[derive(Default)]
pub struct Places {
    process_ids: UniqueIds,
    thread_ids: UniqueIds,
    /// By the track of the process; by the root, for tracks outside any process.
    processes: IndexMap<TrackId, Owner>,
    threads: Vec<Thread>,
    /// For each track seen so far: its owner, and its thread's row id once it has one.
    by_track: Vec<(Option<Owner>, Option<i64>)>,
    /// Positions in `threads`, by process row and tid.
    by_tid: HashMap<(i64, i64), usize>,
    /// Tracks that had GPU work, with the row of their agent.
    queues: IndexMap<TrackId, i64>,
    /// A row's id is its position. The track, if any, has its name.
    agents: IndexMap<(Owner, Agent), Option<TrackId>>,
}

impl Places {
    /// Gives rows to the processes and threads defined since the last call.
    pub fn update(&mut self, catalog: &Catalog) {
        for index in self.by_track.len()..catalog.tracks().len() {
            let id = TrackId(index as u32);
            self.by_track.push((None, None));
            match catalog.track(id).role {
                Role::Process { .. } => _ = self.owner(catalog, id),
                Role::Thread { tid } => {
                    let owner = self.owner(catalog, id);
                    // A kernel may have named this thread before its track was defined.
                    let early = self.by_tid.get(&(owner.process, tid)).filter(|&&at| self.threads[at].track.is_none());
                    let at = early.copied().unwrap_or_else(|| self.add_thread(owner, Some(tid)));
                    self.threads[at].track = Some(id);
                    self.by_track[index].1 = Some(self.threads[at].id);
                }
                _ => {}
            }
        }
    }

    #[inline]
    pub fn owner(&mut self, catalog: &Catalog, track: TrackId) -> Owner {
        *self.by_track[track.index()].0.get_or_insert_with(|| {
            let root = catalog.root_of(track);
            let (key, pid) = catalog.process_of(track).unwrap_or((root, 0));
            *self
                .processes
                .entry(key)
                .or_insert_with(|| Owner { node: root.0.into(), process: self.process_ids.claim(pid) })
        })
    }

    #[inline]
    pub fn thread(&mut self, catalog: &Catalog, track: TrackId) -> i64 {
        if let Some(id) = self.by_track[track.index()].1 {
            return id;
        }
        let id =
            catalog.thread_of(track).and_then(|(thread, _)| self.by_track[thread.index()].1).unwrap_or_else(|| {
                let owner = self.owner(catalog, track);
                let at = self.add_thread(owner, None);
                self.threads[at].track = Some(track);
                self.threads[at].id
            });
        *self.by_track[track.index()].1.insert(id)
    }

    /// The thread that launched work on a GPU track; a synthetic one if its tid is unknown.
    pub fn launcher(&mut self, catalog: &Catalog, track: TrackId, tid: Option<i64>) -> i64 {
        let Some(tid) = tid else { return self.thread(catalog, track) };
        let owner = self.owner(catalog, track);
        let at = self.by_tid.get(&(owner.process, tid)).copied().unwrap_or_else(|| self.add_thread(owner, Some(tid)));
        self.threads[at].id
    }

    /// Row ids of a GPU track's agent and queue. The stream has the queue's id, and the code object the agent's.
    pub fn queue(&mut self, catalog: &Catalog, track: TrackId) -> (i64, i64) {
        if let Some(&agent) = self.queues.get(&track) {
            return (agent, track.0.into());
        }
        let (owner, device) = (self.owner(catalog, track), catalog.device_of(track));
        let agent = self.agent(owner, Agent::Gpu(device.map_or(0, |(_, index)| index)));
        self.agents[agent as usize] = device.map(|(id, _)| id);
        self.queues.insert(track, agent);
        (agent, track.0.into())
    }

    pub fn agent(&mut self, owner: Owner, agent: Agent) -> i64 {
        let entry = self.agents.entry((owner, agent));
        let id = entry.index() as i64;
        entry.or_default();
        id
    }

    fn add_thread(&mut self, owner: Owner, tid: Option<i64>) -> usize {
        let id = self.thread_ids.claim(tid.unwrap_or(0));
        let tid = tid.unwrap_or(id);
        self.by_tid.insert((owner.process, tid), self.threads.len());
        self.threads.push(Thread { id, owner, tid, track: None });
        self.threads.len() - 1
    }

    pub fn write(mut self, database: &Connection, suffix: &str, catalog: &Catalog) -> Result<()> {
        let insert = |table: &str, columns: &str, values: &[&dyn rusqlite::ToSql]| {
            let marks = vec!["?"; values.len()].join(",");
            let sql = format!("INSERT OR IGNORE INTO rocpd_info_{table}{suffix} ({columns}) VALUES ({marks})");
            database.prepare_cached(&sql)?.execute(values)
        };
        for (id, (&(Owner { node, process }, agent), track)) in (0i64..).zip(&self.agents) {
            let (family, index) = match agent {
                Agent::Cpu(index) => ("CPU", index),
                Agent::Gpu(index) => ("GPU", Some(index)),
            };
            let name = track.map_or(family, |track| &catalog.track(track).name);
            let columns = "id, nid, pid, type, absolute_index, logical_index, type_index, name, product_name";
            insert("agent", columns, params![id, node, process, family, index, index, index, name, name])?;
            insert("code_object", "id, nid, pid, agent_id", params![id, node, process, id])?;
        }
        for queue in std::mem::take(&mut self.queues).into_keys() {
            let Owner { node, process } = self.owner(catalog, queue);
            let (queue_number, stream_number) = catalog.track(queue).queue_numbers();
            insert("queue", "id, nid, pid, name", params![queue.0, node, process, format!("Queue {queue_number}")])?;
            insert("stream", "id, nid, pid, name", params![queue.0, node, process, format!("Stream {stream_number}")])?;
        }
        let mut parents = HashMap::default();
        for (&id, &Owner { node, process }) in &self.processes {
            let host = &catalog.track(TrackId(node as u32)).name;
            insert("node", "id, hash, machine_id, hostname", params![node, node, format!("{host}#{node}"), host])?;
            if let Role::Host { rank, world_size, origin_ns } = catalog.track(TrackId(node as u32)).role {
                database
                    .prepare_cached("INSERT OR IGNORE INTO tracebus_host VALUES (?, ?, ?, ?)")?
                    .execute(params![node, rank, origin_ns, world_size])?;
            }
            let track = catalog.track(id);
            let (pid, parent, command) = match &track.role {
                Role::Process { pid, parent_pid, command } => (*pid, *parent_pid, command.as_str()),
                _ => (process, None, ""),
            };
            parents.insert(process, parent);
            let (command, start, end) =
                (if command.is_empty() { &track.name } else { command }, track.start_ns, track.end_ns);
            let columns = r#"id, nid, ppid, pid, init, fini, start, "end", command"#;
            insert("process", columns, params![process, node, parent, pid, start, end, start, end, command])?;
        }
        for Thread { id, owner, tid, track } in &self.threads {
            let track = track.map(|track| catalog.track(track));
            let (name, start, end) = track.map_or((None, None, None), |it| (Some(&it.name), it.start_ns, it.end_ns));
            let values = params![id, owner.node, parents[&owner.process], owner.process, tid, name, start, end];
            insert("thread", r#"id, nid, ppid, pid, tid, name, start, "end""#, values)?;
        }
        Ok(())
    }
}
