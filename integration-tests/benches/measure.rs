//! Timing, and the table of results.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use tempfile::TempDir;

use crate::support::TRACEBUS;

const ROUNDS: usize = 7;

pub struct Bench {
    folder: TempDir,
}

pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Bench {
    pub fn start() -> Self {
        println!("| measure | peer | tracebus | target | |\n|---|---|---|---|---|");
        Bench { folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A path with nothing at it, so that no timing includes deleting the last round's files.
    pub fn fresh(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        _ = std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path));
        path
    }

    /// A `record` or `convert` that fails if anything is dropped.
    pub fn tracebus(&self, subcommand: &str, options: &str) -> Command {
        let mut command = Command::new(TRACEBUS);
        command.args([subcommand, "--strict", "-o"]).arg(self.fresh("out")).args(options.split_whitespace());
        command
    }

    /// A figure that has no target.
    pub fn show(&self, what: &str, figure: &str) {
        println!("| {what} | | {figure} | | |");
    }

    pub fn report(&self, what: &str, peer: &str, ours: f64, unit: &str, target: Target) {
        let (words, bound, met) = match target {
            Target::AtMost(bound) => ("at most", bound, ours <= bound),
            Target::AtLeast(bound) => ("at least", bound, ours >= bound),
        };
        println!(
            "| {what} | {peer} | {ours:.2} {unit} | {words} {bound:.2} | {} |",
            if met { "met" } else { "MISSED" }
        );
    }
}

/// The median of each contender. They take turns, so that a slow spell of the machine hits all alike.
pub fn medians<const N: usize>(contenders: [&dyn Fn() -> f64; N]) -> [f64; N] {
    medians_of(ROUNDS, contenders)
}

pub fn medians_of<const N: usize>(rounds: usize, contenders: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| contenders.map(|measure| measure())).collect();
    std::array::from_fn(|contender| {
        let mut figures: Vec<f64> = rounds.iter().map(|round| round[contender]).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    })
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed().as_secs_f64()
}
