//! The tree of places where events happen: host, process, then thread, or device and queue.

use serde::{Deserialize, Serialize};

use crate::TrackId;

/// What a track stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The root of one recording or input file.
    Host {
        /// Its place in a job of many ranks.
        rank: Option<u32>,
        /// The number of ranks in that job.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        world_size: Option<u32>,
        /// The wall-clock time, in nanoseconds since 1970, at which its timestamps are 0.
        origin_ns: Option<i64>,
    },
    /// A pid is a label, not an identity: hosts repeat it and kernels reuse it.
    Process {
        pid: i64,
        parent_pid: Option<i64>,
        command: String,
    },
    Thread {
        tid: i64,
    },
    /// A GPU as one process sees it.
    Device {
        index: i64,
    },
    /// A queue or stream of a device.
    Queue {
        queue: i64,
        stream: i64,
    },
    /// Any other row of the timeline.
    Group,
}

impl Role {
    /// A host of which nothing is known yet.
    pub const HOST: Role = Role::Host { rank: None, world_size: None, origin_ns: None };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Track {
    /// Defined before this track, and never changed.
    pub parent: Option<TrackId>,
    pub name: String,
    pub role: Role,
    /// When a process or thread began, if known.
    pub start_ns: Option<i64>,
    pub end_ns: Option<i64>,
}

impl Track {
    pub const MAX_DEPTH: usize = 32;

    /// The rank of a host that has one.
    pub fn rank(&self) -> Option<u32> {
        if let Role::Host { rank, .. } = self.role { rank } else { None }
    }

    /// The queue's and the stream's number; 0 for a track that is no queue.
    pub fn queue_numbers(&self) -> (i64, i64) {
        if let Role::Queue { queue, stream } = self.role { (queue, stream) } else { (0, 0) }
    }

    pub fn new(parent: impl Into<Option<TrackId>>, name: impl Into<String>, role: Role) -> Self {
        Track { parent: parent.into(), name: name.into(), role, start_ns: None, end_ns: None }
    }
}
