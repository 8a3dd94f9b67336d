//! Corrects the clocks of ranks by their collectives, which end at about the same time on all.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tracebus_analysis::Identity;
use tracebus_plugin_api::Sink;

use super::selection::Selection;
use super::stage::Staged;
use crate::text::{count, duration, some_of};

/// Changes the shift of each input that shares collectives with the first one that has any, directly or through
/// others.
pub fn on_collectives(staged: &mut [Staged], selection: &Selection, sink: &mut Sink) {
    let mut ranks = BTreeSet::new();
    // One rank twice is two runs, whose collectives have nothing in common.
    let is_new = |input: &&mut Staged| input.ranks.values().flatten().all(|&rank| ranks.insert(rank));
    let mut waiting: Vec<_> =
        staged.iter_mut().filter(|it| ends(it, selection).next().is_some()).filter(is_new).collect();
    let (mut known, mut aligned) = (HashMap::<Identity, (i64, bool)>::default(), 0);
    let (mut errors, mut furthest_ns) = (Vec::new(), 0);
    let shares =
        |it: &Staged, known: &HashMap<_, _>| ends(it, selection).any(|(identity, _)| known.contains_key(identity));
    while let Some(next) = waiting.iter().position(|input| aligned == 0 || shares(input, &known)) {
        let input = waiting.remove(next);
        let offset = |(identity, end_ns): (&Identity, i64)| Some(known.get(identity)?.0.saturating_sub(end_ns));
        let mut offsets: Vec<i64> = ends(input, selection).filter_map(offset).collect();
        offsets.sort_unstable();
        let median_ns = offsets.get(offsets.len() / 2).copied().unwrap_or(0);
        input.shift_ns = input.shift_ns.saturating_add(median_ns);
        errors.extend(offsets.iter().map(|offset_ns| offset_ns.abs_diff(median_ns)));
        (aligned, furthest_ns) = (aligned + 1, median_ns.unsigned_abs().max(furthest_ns));
        for (identity, end_ns) in ends(input, selection) {
            known.entry(identity.clone()).and_modify(|(_, shared)| *shared = true).or_insert((end_ns, false));
        }
    }
    errors.sort_unstable();
    let shared = known.values().filter(|(_, shared)| *shared).count() as u64;
    if let Some(&worst_ns) = errors.last() {
        let [furthest, worst, usual] = [furthest_ns, worst_ns, errors[errors.len() / 2]].map(duration);
        let error = match shared {
            1 => "one is too few to measure the remaining clock error".to_owned(),
            _ => format!("the remaining clock error is up to {worst} (median {usual})"),
        };
        let collectives = count(shared, "collective");
        sink.note(format!("{aligned} ranks were aligned on the ends of {collectives}, by up to {furthest}; {error}"));
    }
    if !waiting.is_empty() {
        let labels: Vec<_> = waiting.iter().map(|input| input.label.clone()).collect();
        sink.note(format!("no collective ties {} to the first rank, so the clock error is unknown", some_of(&labels)));
    } else if errors.is_empty() && staged.iter().filter(|it| it.ranks.values().any(Option::is_some)).count() > 1 {
        sink.note("the ranks were not aligned on collectives, so the error between their clocks is unknown");
    }
}

/// When its first host's collectives end, after its shift. Only those of the chosen steps count, since clocks drift.
fn ends<'a>(input: &'a Staged, selection: &'a Selection) -> impl Iterator<Item = (&'a Identity, i64)> {
    let all = input.ranks.keys().find_map(|host| input.survey.collectives.get(host)).into_iter().flatten();
    let is_chosen =
        |it: &Identity| selection.steps.as_ref().is_none_or(|all| it.step.is_some_and(|it| all.contains(&it)));
    all.filter(move |(identity, _)| is_chosen(identity))
        .map(|(identity, end_ns)| (identity, end_ns.saturating_add(input.shift_ns)))
}
