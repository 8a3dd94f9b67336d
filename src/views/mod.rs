//! The views of `tracebus report`. Each is a module that reads the bus and ends with an answer.

mod layers;
mod locks;
mod model;
mod operators;
mod overview;
mod place;
mod ranks;
mod samples;
mod stalls;
mod steps;
mod table;
mod tree;
mod waves;

use std::fmt::Display;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::Serialize;
use tracebus_analysis::Markers;
use tracebus_plugin_api::{Batch, Catalog, Summary};

use crate::text;
use place::Place;
pub use table::Table;

const ALL_ROWS: &str = "4294967295";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ViewName {
    /// The kernels, copies, calls, ranges and locks that took the most time, and whether the trace is whole
    Summary,
    /// Each step as compute, exposed communication, copies and idle time; and the longest GPU gaps
    Steps,
    /// GPU time by the operator or range that launched it
    Operators,
    /// The rank that the others wait for, and why
    Ranks,
    /// Locks by the waiting that they caused, with their holders' stacks, and deadlocks
    Locks,
    /// The slices of each thread by call path: count, sum, mean, extremes, deviation and self time
    Tree,
    /// The same by name alone, over all threads
    Flat,
    /// The layers of each Arm NN network, by time
    Layers,
    /// Arm NN's entities, with their links and events
    Model,
    /// The hottest functions, by CPU samples
    Samples,
    /// The hottest GPU kernels, source lines and instructions, and why they wait
    Stalls,
    /// How evenly each launch's waves filled the GPU: imbalance, tail, barrier waits and slow blocks
    Waves,
}

#[derive(Args)]
pub struct ViewOptions {
    /// The question to answer
    #[arg(long, default_value = "summary", value_name = "NAME")]
    pub view: ViewName,
    /// The most rows to show in each ranking. The views tree and flat show all, unless this is given
    #[arg(long, default_value_t = 20, value_name = "N")]
    #[arg(default_value_ifs = [("view", "tree", ALL_ROWS), ("view", "flat", ALL_ROWS)])]
    pub top: usize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// In the view tree, add up equal paths of different threads
    #[arg(long)]
    pub merge_threads: bool,
}

impl ViewOptions {
    pub fn open(&self, markers: Markers) -> Box<dyn View> {
        match self.view {
            ViewName::Summary => Box::new(overview::Overview::new(markers)),
            ViewName::Steps => Box::new(steps::Steps::new(markers, self.top)),
            ViewName::Operators => Box::new(operators::Operators::new(markers)),
            ViewName::Ranks => Box::new(ranks::Ranks::new(markers)),
            ViewName::Locks => Box::<locks::Locks>::default(),
            ViewName::Tree | ViewName::Flat => Box::new(tree::Tree::new(self.view == ViewName::Flat)),
            ViewName::Layers => Box::<layers::Layers>::default(),
            ViewName::Model => Box::<model::Model>::default(),
            ViewName::Samples => Box::<samples::Samples>::default(),
            ViewName::Stalls => Box::<stalls::Stalls>::default(),
            ViewName::Waves => Box::<waves::Waves>::default(),
        }
    }
}

pub trait View: Send {
    /// Takes events, in no order. Names of tracks may still change.
    fn take(&mut self, catalog: &Catalog, batch: &Batch);

    /// If so, each input has a catalog of its own, so that memory does not grow with their number. The view must
    /// then be done with a catalog's ids in [`View::end_input`].
    fn reads_inputs_apart(&self) -> bool {
        false
    }

    /// A catalog is complete. It comes with the name of its input, if it has only one.
    fn end_input(&mut self, _catalog: &Catalog, _input: Option<&str>) {}

    /// Fails, naming the profile or collector to use, if the input has nothing for this view.
    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()>;
}

/// Prints findings, for a terminal or for a program.
pub struct Answer<'a> {
    pub as_json: bool,
    /// Comes before the text.
    pub heading: String,
    /// Joins the JSON.
    pub summary: Option<&'a Summary>,
}

#[derive(Serialize)]
struct WithSummary<'a, T> {
    #[serde(flatten)]
    findings: &'a T,
    complete: bool,
    summary: &'a Summary,
}

impl Answer<'_> {
    /// As JSON, the findings must be an object.
    pub fn give(&self, findings: &(impl Display + Serialize)) -> Result<()> {
        text::print(&match (self.as_json, self.summary) {
            (false, _) => format!("{}{findings}", self.heading),
            (true, None) => serde_json::to_string_pretty(findings)? + "\n",
            (true, Some(summary)) => {
                serde_json::to_string_pretty(&WithSummary { findings, complete: summary.complete, summary })? + "\n"
            }
        })
    }
}
