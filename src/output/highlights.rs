//! The few lines that answer the first question: which kernels and which locks took the time.

use std::fmt;

use tracebus_plugin_api::{Catalog, Message};

use crate::bus::Tap;
use crate::tallies::{Tallies, Topic};
use crate::text;

const SHOWN: usize = 5;
const NAME_WIDTH: usize = 80;

#[derive(Default)]
pub struct Highlights {
    kernels: Tallies,
    locks: Tallies,
}

impl Tap for Highlights {
    fn take(&mut self, catalog: &Catalog, message: &Message) {
        let Message::Batch(batch) = message else { return };
        match Topic::of(catalog.kind(batch.kind)) {
            Some(Topic::Kernels) => self.kernels.take(catalog, batch),
            Some(Topic::Locks) => self.locks.take(catalog, batch),
            _ => {}
        }
    }
}

impl fmt::Display for Highlights {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (title, unit, tallies) in
            [("top kernels", "call", &self.kernels), ("most contended locks", "wait", &self.locks)]
        {
            if tallies.all.durations.count > 0 {
                write!(f, "\n  {title}:")?;
            }
            for (name, tally) in tallies.largest(SHOWN) {
                let name = if unit == "call" { text::readable(name) } else { name.to_owned() };
                let (total, count) = (text::duration(tally.total_ns()), text::count(tally.durations.count, unit));
                write!(f, "\n    {total:>9} {count:>15}  {}", text::shortened(&name, NAME_WIDTH))?;
            }
        }
        Ok(())
    }
}
