//! Whether the time of one kernel, range or lock has changed.
//!
//! Each side's calls are cut, in their order, into the same number of parts, and each part is compared with its
//! counterpart. Pairing cancels what differs within a run, such as shapes and warm-up. The change is the median of
//! the pairs' ratios by time, so a few disturbed calls do not move it, and their scatter gives the noise.

use serde::Serialize;

use super::series::{Piece, regroup};
use crate::tallies::Topic;

const MAX_PARTS: usize = 32;
/// By chance, this many of the largest differences have one given sign once in a thousand times.
const SAME_SIGNS: usize = 10;
/// This many of them may be disturbed calls.
const DISTURBED: usize = 3;
/// Each is this many times the difference that a quarter of the parts stay within. For normal noise, that is 2.5 sigma.
const STANDS_OUT: f64 = 8.0;
/// Fewer have no scatter to speak of.
pub const MIN_PARTS: usize = 3;
/// The scatter is the deviation that this share of the pairs stay within. For normal noise that is about one sigma.
const SCATTER_SHARE: f64 = 0.68;
/// Sigma times this, over the root of the count, is the standard error of a median.
const MEDIAN_ERROR: f64 = 1.2533;
/// The noise is this many standard errors, and more for few parts.
const ERRORS: f64 = 3.0;
/// The noise that is assumed of a kernel with too few calls. A GPU is far steadier than a host.
const KERNEL_NOISE: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    New,
    Gone,
    /// Past the threshold, but within the noise, in only a few of its calls, or with too few to know the noise.
    Unsure,
    Same,
}

#[derive(Serialize)]
pub struct Comparison {
    pub verdict: Verdict,
    pub before_ns: u64,
    pub after_ns: u64,
    pub before_count: u64,
    pub after_count: u64,
    pub change_percent: Option<f64>,
    pub noise_percent: Option<f64>,
}

/// What a change must exceed.
#[derive(Clone, Copy)]
pub struct Bar {
    pub percent: f64,
    pub least_ns: u64,
}

/// Of values with their weights.
fn quantile(share: f64, mut values: Vec<(f64, f64)>) -> f64 {
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = values.iter().map(|(_, weight)| weight).sum::<f64>() * share;
    let middle = values.iter().find(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    middle.map_or(0.0, |(value, _)| *value)
}

fn noise_of(standard_error: f64, parts: f64) -> f64 {
    ERRORS * (1.0 + 8.0 / parts) * standard_error
}

/// The logarithm of the ratio of the times, and of its noise.
fn estimate(topic: Topic, before: &[Piece], after: &[Piece]) -> (f64, Option<f64>) {
    let [calls_before, calls_after] = [before, after].map(|pieces| Piece::sum(pieces).count as f64);
    let parts = before.len().min(after.len()).min(MAX_PARTS);
    let [old, new] =
        [before, after].map(|all| regroup(all, parts).map(|it| (it.total_ns as f64 / it.count as f64).max(1.0)));
    // A pair weighs as its shorter side, so that a disturbed call gains no weight.
    let ratios: Vec<_> = old.zip(new).map(|(old, new)| ((new / old).ln(), old.min(new))).collect();
    let middle = quantile(0.5, ratios.clone());
    let [weight, squares] = [1, 2].map(|power| ratios.iter().map(|(_, weight)| weight.powi(power)).sum::<f64>());
    let telling_parts = weight * weight / squares;
    let noise = if telling_parts.round() >= MIN_PARTS as f64 {
        let scatter =
            quantile(SCATTER_SHARE, ratios.iter().map(|(ratio, weight)| ((ratio - middle).abs(), *weight)).collect());
        Some(noise_of(MEDIAN_ERROR * scatter / telling_parts.sqrt(), telling_parts))
    } else {
        (topic == Topic::Kernels).then_some(KERNEL_NOISE.ln_1p())
    };
    (middle + (calls_after / calls_before).ln(), noise)
}

/// The same for a lock, whose pieces are stretches of time. How its waiting falls into waits is chance, so only the
/// sums count.
fn estimate_waits(before: &[Piece], after: &[Piece]) -> (f64, Option<f64>) {
    let [old, new] = [before, after].map(Piece::sum);
    let parts = before.len().min(after.len());
    let shares =
        |pieces, all: Piece| regroup(pieces, parts).map(move |it| it.total_ns as f64 / all.total_ns.max(1) as f64);
    let error = shares(before, old).zip(shares(after, new)).map(|(old, new)| (new - old).powi(2)).sum::<f64>().sqrt();
    let noise = (old.count.min(new.count) >= MIN_PARTS as u64).then(|| noise_of(error, parts as f64));
    ((new.total_ns.max(1) as f64 / old.total_ns.max(1) as f64).ln(), noise)
}

/// The change in time that is left without the few largest differences, if the largest all go one way and stand
/// out. The median misses a change in a minority of the calls, such as a stall at every tenth step.
fn one_sided_change(before: &[Piece], after: &[Piece]) -> Option<f64> {
    let parts = before.len().min(after.len());
    let pairs = regroup(before, parts).zip(regroup(after, parts));
    let mut changes: Vec<_> = pairs.map(|(old, new)| new.total_ns as f64 - old.total_ns as f64).collect();
    changes.sort_by(|a, b| b.abs().total_cmp(&a.abs()));
    let (largest, left_ns) = (changes.get(..SAME_SIGNS)?, changes.iter().skip(DISTURBED).sum::<f64>());
    let least_ns = STANDS_OUT * changes[parts - 1 - parts / 4].abs();
    largest
        .iter()
        .all(|change| change * left_ns.signum() > least_ns)
        .then(|| left_ns / Piece::sum(before).total_ns.max(1) as f64)
}

pub fn compare(topic: Topic, before: &[Piece], after: &[Piece], bar: Bar) -> Comparison {
    let (old, new) = (Piece::sum(before), Piece::sum(after));
    let estimate =
        || if topic == Topic::Locks { estimate_waits(before, after) } else { estimate(topic, before, after) };
    let mut estimated = (old.count > 0 && new.count > 0).then(estimate);
    let percent = |logarithm: f64| (logarithm.exp_m1() * 1e4).round() / 100.0;
    let matters =
        |change: f64| change.abs() * 100.0 > bar.percent && change.abs() * old.total_ns as f64 >= bar.least_ns as f64;
    let of_totals = new.total_ns as f64 / old.total_ns as f64 - 1.0;
    let verdict = match estimated {
        None if old.total_ns.max(new.total_ns) < bar.least_ns => Verdict::Same,
        // A lock is in the trace only if it is waited for.
        None if topic == Topic::Locks && old.count.max(new.count) >= MIN_PARTS as u64 => {
            if old.count == 0 {
                Verdict::Slower
            } else {
                Verdict::Faster
            }
        }
        None if old.count == 0 => Verdict::New,
        None => Verdict::Gone,
        Some((change, Some(noise))) if matters(change.exp_m1()) && change > noise => Verdict::Slower,
        Some((change, Some(noise))) if matters(change.exp_m1()) && change < -noise => Verdict::Faster,
        Some(_) if topic != Topic::Locks && one_sided_change(before, after).is_some_and(matters) => {
            estimated = Some((of_totals.ln_1p(), None));
            if of_totals > 0.0 { Verdict::Slower } else { Verdict::Faster }
        }
        Some((change, _)) if matters(change.exp_m1()) || matters(of_totals) => Verdict::Unsure,
        Some(_) => Verdict::Same,
    };
    Comparison {
        verdict,
        before_ns: old.total_ns,
        after_ns: new.total_ns,
        before_count: old.count,
        after_count: new.count,
        change_percent: estimated.map(|(change, _)| percent(change)),
        noise_percent: estimated.and_then(|(_, noise)| noise).map(percent),
    }
}
