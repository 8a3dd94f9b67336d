//! Finds the ranks that others wait for. `sql/stragglers.sql` does the same sums; change both together.
//!
//! All ranks leave a synchronizing collective at once, so the one that came last has the shortest time in it. Only
//! durations are compared, and never two clocks.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Serialize;
use smallvec::SmallVec;
use tracebus_analysis::Identity;

/// A rank is late in a collective if the others' mean time there is longer than its own by more than this part.
const LATE_PART: u64 = 20;
/// It is blamed only if their waits for it add up to this part of its run,
const COSTLY_PART: u64 = 100;
/// and if chance would make any rank of the job late so often in fewer jobs than this.
const CHANCE: f64 = 0.01;

/// One collective, over the ranks so far.
#[derive(Default)]
struct Meeting {
    ranks: u64,
    total_ns: u64,
    shortest_ns: u64,
    /// The members that have the shortest time.
    last: SmallVec<[u32; 2]>,
}

impl Meeting {
    /// How long the others waited on average, if that makes the last one late.
    fn wait_ns(&self) -> Option<u64> {
        let others = self.ranks - self.last.len() as u64;
        let wait_ns = self.total_ns.saturating_sub(self.shortest_ns.saturating_mul(self.ranks)).checked_div(others)?;
        (wait_ns > self.shortest_ns / LATE_PART).then_some(wait_ns)
    }
}

/// Members are numbered in the order in which they are added.
#[derive(Default)]
pub struct Meetings {
    meetings: IndexMap<Identity, Meeting, foldhash::fast::RandomState>,
    /// Each member's meetings, and the time from its first collective to its last.
    members: Vec<(Vec<u32>, u64)>,
}

#[derive(Clone, Default, Serialize)]
pub struct Lateness {
    /// Those that it shares with another rank, and the rest.
    pub collectives: u64,
    pub unmatched: u64,
    pub late: u64,
    /// How long the others waited for it, on average over them.
    pub wait_ns: u64,
    pub span_ns: u64,
    pub blamed: bool,
    /// The group that waited longest for it.
    #[serde(skip)]
    pub group: Option<Arc<str>>,
}

impl Meetings {
    pub fn add_member(&mut self, durations: IndexMap<&Identity, u64>, span_ns: u64) {
        let member = self.members.len() as u32;
        let own = durations.into_iter().map(|(identity, duration_ns)| {
            let entry = self.meetings.entry(identity.clone());
            let (place, meeting) = (entry.index() as u32, entry.or_default());
            if meeting.ranks == 0 || duration_ns < meeting.shortest_ns {
                (meeting.shortest_ns, meeting.last) = (duration_ns, SmallVec::new());
            }
            meeting.last.extend((duration_ns == meeting.shortest_ns).then_some(member));
            (meeting.ranks, meeting.total_ns) = (meeting.ranks + 1, meeting.total_ns.saturating_add(duration_ns));
            place
        });
        self.members.push((own.collect(), span_ns));
    }

    pub fn matched(&self) -> u64 {
        self.meetings.values().filter(|meeting| meeting.ranks > 1).count() as u64
    }

    /// The collective with the longest wait, and a member that caused it.
    pub fn longest_wait(&self) -> Option<(u64, &Identity, usize)> {
        let waits =
            self.meetings.iter().filter_map(|(identity, it)| Some((it.wait_ns()?, identity, it.last[0] as usize)));
        waits.max_by_key(|(wait_ns, ..)| *wait_ns)
    }

    pub fn is_in_group(&self, member: usize, group: &str) -> bool {
        self.members[member].0.iter().any(|&place| self.at(place).0.group.as_ref() == group)
    }

    fn at(&self, place: u32) -> (&Identity, &Meeting) {
        self.meetings.get_index(place as usize).expect("no meeting is removed")
    }

    pub fn judge(&self, member: usize) -> Lateness {
        let (places, span_ns) = &self.members[member];
        let mut it = Lateness { span_ns: *span_ns, ..Lateness::default() };
        let (mut by_size, mut groups) = ([Trials::default(); u64::BITS as usize], HashMap::<_, u64>::default());
        for (identity, meeting) in places.iter().map(|&place| self.at(place)) {
            *(if meeting.ranks > 1 { &mut it.collectives } else { &mut it.unmatched }) += 1;
            let Some(wait_ns) = meeting.wait_ns() else { continue };
            let is_last = meeting.last.binary_search(&(member as u32)).is_ok();
            let (late, own_ns) = if is_last { (1, wait_ns) } else { (0, 0) };
            let expected = meeting.last.len() as f64 / meeting.ranks as f64;
            by_size[wait_ns.leading_zeros() as usize].add(Trials { count: 1, expected, late, wait_ns: own_ns });
            let of_group = groups.entry(&identity.group).or_default();
            *of_group = of_group.saturating_add(own_ns);
        }
        it.group = groups.into_iter().max_by_key(|&(group, wait_ns)| (wait_ns, group)).map(|(group, _)| group.clone());
        // From the longest waits down, since a rank that is very late once a step would be lost among the small ones.
        let (mut longer, bar) = (Trials::default(), (self.members.len() as f64 / CHANCE).ln());
        for trials in by_size {
            longer.add(trials);
            it.blamed |= longer.wait_ns >= span_ns / COSTLY_PART && longer.surprise() > bar;
        }
        Lateness { late: longer.late, wait_ns: longer.wait_ns, ..it }
    }
}

/// Collectives of one rank in which it or another was late.
#[derive(Clone, Copy, Default)]
struct Trials {
    count: u64,
    /// How often chance would make it the late one.
    expected: f64,
    late: u64,
    wait_ns: u64,
}

impl Trials {
    fn add(&mut self, other: Trials) {
        self.count += other.count;
        self.expected += other.expected;
        self.late += other.late;
        self.wait_ns = self.wait_ns.saturating_add(other.wait_ns);
    }

    /// Chernoff's bound: the chance of being late so often is at most exp(-surprise).
    fn surprise(&self) -> f64 {
        let (count, late) = (self.count as f64, self.late as f64);
        let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        if late > self.expected { term(late, self.expected) + term(count - late, count - self.expected) } else { 0.0 }
    }
}
