//! Which ranks of a job are there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tracebus_plugin_api::{Catalog, Role};

use crate::text;

#[derive(Default)]
pub struct Roster {
    /// The inputs that hold each rank.
    holders: BTreeMap<u32, Vec<String>>,
    world_sizes: BTreeSet<u32>,
}

impl Roster {
    /// Adds the hosts of a catalog, under the name of its input or else their own.
    pub fn add(&mut self, catalog: &Catalog, input: Option<&str>) {
        for (_, track) in catalog.tracks() {
            if let Role::Host { rank: Some(rank), world_size, .. } = track.role {
                self.holders.entry(rank).or_default().push(input.unwrap_or(&track.name).to_owned());
                self.world_sizes.extend(world_size);
            }
        }
    }

    pub fn present(&self) -> BTreeSet<u32> {
        self.holders.keys().copied().collect()
    }

    /// A job has the ranks from 0 up to its size, or at least up to the highest that is there.
    pub fn missing(&self) -> impl Iterator<Item = Range<u32>> {
        let starts = [0].into_iter().chain(self.holders.keys().map(|rank| rank.saturating_add(1)));
        let ends = self.holders.keys().chain(self.world_sizes.last()).copied();
        starts.zip(ends).map(|(start, end)| start..end).filter(|range| !range.is_empty())
    }

    pub fn doubled(&self) -> impl Iterator<Item = u32> {
        self.holders.iter().filter(|(_, inputs)| inputs.len() > 1).map(|(&rank, _)| rank)
    }

    pub fn missing_text(&self) -> Option<String> {
        let spell =
            |it: Range<u32>| if it.len() == 1 { it.start.to_string() } else { format!("{}-{}", it.start, it.end - 1) };
        let ranges: Vec<_> = self.missing().map(spell).collect();
        (!ranges.is_empty()).then(|| format!("no input has the ranks {}", text::some_of(&ranges)))
    }

    /// Signs that the inputs are of more than one run.
    pub fn oddities(&self) -> Vec<String> {
        let sizes: Vec<_> = self.world_sizes.iter().map(u32::to_string).collect();
        let mixed =
            (sizes.len() > 1).then(|| format!("the inputs are of jobs with {} ranks", sizes.join(" and with ")));
        let doubled = self.doubled().map(|rank| {
            let inputs = &self.holders[&rank];
            format!("rank {rank} is there {} times: {}", inputs.len(), text::some_of(inputs))
        });
        mixed.into_iter().chain(doubled).collect()
    }
}
