//! The layers of each Arm NN network, by time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use serde::{Serialize, Serializer};
use tracebus_plugin_api::kinds::armnn::{INFERENCE, WORKLOAD};
use tracebus_plugin_api::{Batch, Catalog, TrackId};

use super::{Answer, Table, View, ViewOptions};
use crate::tallies::Tally;
use crate::text::{duration, percent, printable};

/// By process and GUID.
#[derive(Default)]
pub struct Layers(BTreeMap<(TrackId, u64), (Tally, BTreeMap<u64, Layer>)>);

fn times<S: Serializer>(tally: &Tally, serializer: S) -> Result<S::Ok, S::Error> {
    let figures =
        [tally.durations.count, tally.total_ns(), tally.mean_ns(), tally.durations.min_ns, tally.durations.max_ns];
    serializer.collect_map(["count", "total_ns", "mean_ns", "min_ns", "max_ns"].into_iter().zip(figures))
}

#[derive(Serialize)]
struct Layer {
    name: String,
    guid: u64,
    backend: String,
    #[serde(flatten, serialize_with = "times")]
    times: Tally,
}

#[derive(Serialize)]
struct Findings<'a> {
    networks: Vec<Network<'a>>,
}

#[derive(Serialize)]
struct Network<'a> {
    process: &'a str,
    pid: i64,
    guid: u64,
    #[serde(serialize_with = "times")]
    inferences: Tally,
    layers: Vec<Layer>,
}

impl View for Layers {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let [network, layer, backend] = ["network", "layer", "backend"].map(|field| kind.position(field));
        for row in batch.rows(kind).take_while(|_| [INFERENCE, WORKLOAD].contains(&kind.name.as_str())) {
            let (event, guid_in) = (row.event(), |field| row.get(field).integer().unwrap_or(-1) as u64);
            if event.unfinished {
                continue;
            }
            let process = catalog.process_of(event.track).map_or(event.track, |(process, _)| process);
            let (inferences, layers) = self.0.entry((process, guid_in(network))).or_default();
            let new_layer = || Layer {
                name: catalog.name(event.name).into(),
                guid: guid_in(layer),
                backend: row.get(backend).text(catalog).unwrap_or_default().into(),
                times: Tally::default(),
            };
            let times = match kind.name.as_str() {
                INFERENCE => inferences,
                _ => &mut layers.entry(guid_in(layer)).or_insert_with(new_layer).times,
            };
            times.add(event.duration_ns, 0);
        }
    }

    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(!self.0.is_empty(), "there are no Arm NN inferences; record with `--profile armnn`");
        let mut networks = Vec::new();
        for ((process, guid), (inferences, layers)) in self.0 {
            let mut layers: Vec<_> = layers.into_values().collect();
            layers.sort_by_key(|layer| Reverse(layer.times.total_ns()));
            layers.truncate(options.top);
            let pid = catalog.pid_of(process);
            networks.push(Network { process: &catalog.track(process).name, pid, guid, inferences, layers });
        }
        networks.sort_by_key(|network| Reverse(network.inferences.total_ns()));
        networks.truncate(options.top);
        answer.give(&Findings { networks })
    }
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, Network { process, pid, guid, inferences, layers }) in self.networks.iter().enumerate() {
            let mut table = Table::new(["share", "total", "runs", "mean", "min", "max", "back end", "guid", "layer"]);
            for Layer { name, guid, backend, times } in layers {
                let [total, mean, min, max] =
                    [times.total_ns(), times.mean_ns(), times.durations.min_ns, times.durations.max_ns].map(duration);
                let (share, runs) =
                    (percent(times.total_ns(), inferences.total_ns()), times.durations.count.to_string());
                table.row([share, total, runs, mean, min, max, backend.clone(), guid.to_string(), name.clone()]);
            }
            let (gap, process) = (if index > 0 { "\n" } else { "" }, printable(process));
            let (count, mean) = (inferences.durations.count, duration(inferences.mean_ns()));
            write!(f, "{gap}Network {guid} of {process} {pid}: inferences {count}, mean {mean}\n{table}")?;
        }
        Ok(())
    }
}
