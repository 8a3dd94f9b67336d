//! The whole machine's CPU use and network traffic.

use tracebus_plugin_api::Sink;

use super::series::{CPU, NETWORK, Quantity, Series};
use super::{Group, now_ns};
use crate::procfs;

const RATES: [(Quantity, &str); 4] = [
    (CPU, "system.cpu"),
    (NETWORK, "system.network.received"),
    (NETWORK, "system.network.sent"),
    (NETWORK, "system.network.loopback"),
];

pub struct System([Series; RATES.len()]);

impl System {
    pub fn new(start_ns: i64) -> Self {
        let mut rates = RATES.map(|(quantity, name)| Series::new(quantity, name, start_ns));
        rates.iter_mut().zip(totals()).for_each(|(series, total)| series.start_at(total));
        System(rates)
    }

    pub fn read(&mut self, group: &mut Group, sink: &mut Sink) {
        let now_ns = now_ns();
        for (series, total) in self.0.iter_mut().zip(totals()) {
            series.count(total, now_ns, sink, |sink| Some(group.track(sink)));
        }
    }
}

/// A sandbox may hide either file, which leaves its series at 0.
fn totals() -> impl Iterator<Item = u64> {
    [procfs::system_cpu_ns().unwrap_or(0)].into_iter().chain(procfs::network().unwrap_or_default())
}
