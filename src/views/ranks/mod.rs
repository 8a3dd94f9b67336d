//! Which rank the others wait for, and why. Each input is reduced to a few totals before the next is read.

mod cause;
mod findings;
mod lateness;

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use tracebus_analysis::{Detail, Interval, Markers, Reader, Timeline, number_ranks};
use tracebus_plugin_api::{Batch, Catalog};

use super::{Answer, Place, View, ViewOptions};
use crate::roster::Roster;
use crate::text;
use cause::{Cause, Peers, Usage};
use findings::{Findings, LongestWait, Rank};
use lateness::Meetings;

/// A damaged file can claim billions.
const MAX_MISSING_LISTED: usize = 1 << 16;

pub struct Ranks {
    reader: Reader,
    roster: Roster,
    meetings: Meetings,
    members: Vec<Member>,
    /// The ranks among them.
    seen: HashSet<u32>,
}

struct Member {
    place: Place,
    gpu: Option<String>,
    usage: Usage,
}

impl Ranks {
    pub fn new(markers: Markers) -> Self {
        let (roster, meetings, members, seen) = Default::default();
        Ranks { reader: Reader::new(markers, Detail::Markers), roster, meetings, members, seen }
    }

    /// Adds a rank. Of several processes or GPUs, the last to come speaks for it.
    fn add(&mut self, catalog: &Catalog, timelines: &[Timeline]) {
        let collectives = || timelines.iter().flat_map(|it| &it.collectives).filter(|it| it.synchronizing);
        let Some(span) = collectives().map(|it| it.interval).reduce(Interval::hull) else { return };
        if catalog.track(timelines[0].host).rank().is_some_and(|rank| !self.seen.insert(rank)) {
            return;
        }
        let mut durations = IndexMap::new();
        for it in collectives() {
            let shortest_ns = durations.entry(&it.identity).or_insert(u64::MAX);
            *shortest_ns = it.interval.duration_ns().min(*shortest_ns);
        }
        self.meetings.add_member(durations, span.duration_ns());
        let window = Interval::new(collectives().map(|it| it.interval.end_ns).min().unwrap_or(0), span.end_ns);
        let lanes = timelines.iter().filter(|it| !it.collectives.is_empty()).flat_map(Timeline::lanes);
        self.members.extend(lanes.min_by_key(|lane| lane.split(window).communication_ns).map(|lane| Member {
            place: Place::of(catalog, &lane),
            gpu: lane.device.map(|device| catalog.track(device).name.clone()),
            usage: Usage::of(catalog, &lane, window),
        }));
    }

    fn ranks(&self) -> Vec<Rank> {
        let numbers = number_ranks(&self.members.iter().map(|member| member.place.rank).collect::<Vec<_>>());
        let judged: Vec<_> = (0..self.members.len()).map(|member| self.meetings.judge(member)).collect();
        let peers_in = |group: &str| {
            let peers = (0..judged.len()).filter(|&it| !judged[it].blamed && self.meetings.is_in_group(it, group));
            Peers::of(&peers.map(|peer| &self.members[peer].usage).collect::<Vec<_>>())
        };
        let mut groups = HashMap::default();
        let ranks = self.members.iter().zip(&judged).zip(numbers).map(|((member, lateness), rank)| {
            let group = lateness.group.as_deref().filter(|_| lateness.blamed);
            let peers = group.map(|group| &*groups.entry(group).or_insert_with(|| peers_in(group)));
            Rank {
                rank,
                hostname: member.place.hostname.clone(),
                pid: member.place.pid,
                gpu: member.gpu.clone(),
                lateness: lateness.clone(),
                parts: member.usage.parts,
                cause: peers.map(|peers| Cause::of(&member.usage, peers, lateness.wait_ns)),
            }
        });
        ranks.collect()
    }

    fn warnings(&self, ranks: &[Rank]) -> Vec<String> {
        let list = |what: &str, ranks: &mut dyn Iterator<Item = u32>| {
            let ranks: Vec<_> = ranks.map(|rank| rank.to_string()).collect();
            (!ranks.is_empty()).then(|| format!("{what}: {}", text::some_of(&ranks)))
        };
        let mut counts = HashMap::<u64, usize>::default();
        let count_of = |rank: &Rank| rank.lateness.collectives + rank.lateness.unmatched;
        ranks.iter().for_each(|rank| *counts.entry(count_of(rank)).or_default() += 1);
        let usual = counts.into_iter().max_by_key(|&(count, ranks)| (ranks, count)).map_or(0, |(count, _)| count);
        let unnumbered = self.members.iter().zip(ranks).filter(|(member, _)| member.place.rank.is_none());
        let others = [
            list("only the first input is used for the ranks", &mut self.roster.doubled()),
            list(
                "these ranks have no collective",
                &mut self.roster.present().into_iter().filter(|it| !self.seen.contains(it)),
            ),
            list(
                &format!(
                    "most ranks have {}, and these another number, so they may be cut short",
                    text::count(usual, "collective")
                ),
                &mut ranks.iter().filter(|rank| count_of(rank) != usual).map(|it| it.rank),
            ),
            list(
                "these ranks are not stated, and were numbered in the order of the inputs",
                &mut unnumbered.map(|(_, it)| it.rank),
            ),
        ];
        self.roster
            .missing_text()
            .into_iter()
            .chain(self.roster.oddities())
            .chain(others.into_iter().flatten())
            .collect()
    }
}

impl View for Ranks {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        self.reader.take(catalog, batch);
    }

    fn reads_inputs_apart(&self) -> bool {
        true
    }

    fn end_input(&mut self, catalog: &Catalog, input: Option<&str>) {
        self.roster.add(catalog, input);
        // With the launcher inside the recording, each process is a rank.
        let is_one_rank = |a: &Timeline, b: &Timeline| a.host == b.host && catalog.track(a.host).rank().is_some();
        self.reader.finish().chunk_by(is_one_rank).for_each(|timelines| self.add(catalog, timelines));
    }

    fn finish(self: Box<Self>, _: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(
            self.members.len().max(self.roster.present().len()) > 1,
            "this view compares ranks, and there are not two; give it the folder of the whole job"
        );
        let mut ranks = self.ranks();
        let longest_wait = self.meetings.longest_wait().map(|(wait_ns, identity, member)| LongestWait {
            wait_ns,
            rank: ranks[member].rank,
            step: identity.step,
            collective: identity.to_string(),
        });
        let warnings = self.warnings(&ranks);
        ranks.sort_by_key(|it| (Reverse((it.lateness.blamed, it.lateness.wait_ns)), it.rank));
        let collectives = self.meetings.matched();
        answer.give(&Findings {
            verdict: findings::verdict(&ranks, collectives),
            late_ranks: ranks.iter().filter(|it| it.lateness.blamed).map(|it| it.rank).collect(),
            missing_ranks: self.roster.missing().flatten().take(MAX_MISSING_LISTED).collect(),
            doubled_ranks: self.roster.doubled().collect(),
            warnings,
            collectives,
            longest_wait,
            ranks,
            top: options.top,
        })
    }
}
