//! The verdict on a job, in words.

use std::fmt;

use serde::Serialize;
use tracebus_analysis::Breakdown;

use super::cause::Cause;
use super::lateness::Lateness;
use crate::text::{count, duration, percent, printable, some_of};
use crate::views::Table;

#[derive(Serialize)]
pub struct Findings {
    pub verdict: String,
    pub late_ranks: Vec<u32>,
    pub missing_ranks: Vec<u32>,
    pub doubled_ranks: Vec<u32>,
    pub warnings: Vec<String>,
    /// Those that at least two ranks share.
    pub collectives: u64,
    pub longest_wait: Option<LongestWait>,
    /// The blamed first, then by the waiting that they caused.
    pub ranks: Vec<Rank>,
    #[serde(skip)]
    pub top: usize,
}

#[derive(Serialize)]
pub struct LongestWait {
    pub wait_ns: u64,
    pub rank: u32,
    pub step: Option<u64>,
    pub collective: String,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub hostname: String,
    pub pid: Option<i64>,
    pub gpu: Option<String>,
    #[serde(flatten)]
    pub lateness: Lateness,
    /// Of the time from the end of its first collective to the end of its last.
    #[serde(flatten)]
    pub parts: Breakdown,
    #[serde(flatten)]
    pub cause: Option<Cause>,
}

impl Rank {
    fn late_share(&self) -> String {
        format!("{:.0}%", 100.0 * self.lateness.late as f64 / self.lateness.collectives.max(1) as f64)
    }

    fn sentence(&self) -> String {
        format!("rank {} is late in {} of collectives", self.rank, self.late_share())
    }

    fn place(&self) -> String {
        let parts = [Some(self.hostname.clone()), self.pid.map(|pid| format!("process {pid}")), self.gpu.clone()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

pub fn verdict(ranks: &[Rank], collectives: u64) -> String {
    let blamed: Vec<_> = ranks.iter().filter(|it| it.lateness.blamed).map(|it| it.rank.to_string()).collect();
    match blamed.len() {
        _ if collectives == 0 => "no verdict: no two ranks share a collective in which all must wait".to_owned(),
        0 => "no rank is late: none comes last more often than chance, at a cost that matters".to_owned(),
        1 => ranks[0].sentence(),
        _ => format!("ranks {} are late", some_of(&blamed)),
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.verdict)?;
        let shown = &self.ranks[..self.ranks.len().min(self.top)];
        for (it, cause) in shown.iter().filter_map(|it| Some((it, it.cause.as_ref()?))) {
            if self.late_ranks.len() > 1 {
                writeln!(f, "{}", it.sentence())?;
            }
            let Lateness { wait_ns, span_ns, .. } = it.lateness;
            writeln!(f, "  cause: {cause}")?;
            writeln!(
                f,
                "  cost: the others wait {} for it, {} of the run",
                duration(wait_ns),
                percent(wait_ns, span_ns)
            )?;
            writeln!(f, "  where: {}", printable(&it.place()))?;
        }
        for warning in self.warnings.iter().take(self.top.max(1)) {
            writeln!(f, "warning: {}", printable(warning))?;
        }
        if self.collectives == 0 {
            return writeln!(
                f,
                "Sends and receives are no collectives. Name ranges that are with --collective-marker."
            );
        }
        let mut table = Table::new(["rank", "late in", "waited for", "compute", "exposed comm", "idle", "where"]);
        for it in shown {
            let [wait, compute, communication, idle] =
                [it.lateness.wait_ns, it.parts.compute_ns, it.parts.communication_ns, it.parts.idle_ns].map(duration);
            table.row([it.rank.to_string(), it.late_share(), wait, compute, communication, idle, it.place()]);
        }
        write!(
            f,
            "\n{} of {}\n{table}",
            count(self.collectives, "collective"),
            count(self.ranks.len() as u64, "rank")
        )?;
        self.longest_wait.as_ref().map_or(Ok(()), |it| {
            let (wait, collective) = (duration(it.wait_ns), printable(&it.collective));
            writeln!(f, "\nThe longest wait is {wait}, for rank {} in {collective}", it.rank)
        })
    }
}
