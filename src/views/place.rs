//! Says which GPU of which rank a row is about.

use std::fmt;

use serde::Serialize;
use tracebus_analysis::Lane;
use tracebus_plugin_api::Catalog;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    pub rank: Option<u32>,
    /// For an imported file, its name.
    pub hostname: String,
    pub pid: Option<i64>,
    pub device: Option<i64>,
}

impl Place {
    pub fn of(catalog: &Catalog, lane: &Lane) -> Self {
        let host = catalog.track(lane.timeline.host);
        Place {
            rank: host.rank(),
            hostname: host.name.clone(),
            pid: catalog.process_of(lane.timeline.process).map(|(_, pid)| pid),
            device: lane.device.and_then(|device| catalog.device_of(device)).map(|(_, index)| index),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.rank, self.pid) {
            (Some(rank), _) => write!(f, "rank {rank}")?,
            (None, Some(pid)) => write!(f, "{} process {pid}", self.hostname)?,
            (None, None) => f.write_str(&self.hostname)?,
        }
        self.device.map_or(Ok(()), |device| write!(f, " GPU {device}"))
    }
}
