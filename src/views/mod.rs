//! The views of `tracebus report`. Each is a module that reads the bus and ends with an answer.

mod layers;
mod locks;
mod model;
mod samples;
mod stalls;
mod table;
mod tree;
mod waves;

use std::fmt::Display;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::Serialize;
use tracebus_plugin_api::{Batch, Catalog};

pub use table::Table;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ViewName {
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
    #[arg(long, value_name = "NAME")]
    pub view: ViewName,
    /// The most rows to show in each ranking
    #[arg(long, default_value_t = 20, value_name = "N")]
    pub top: usize,
    /// In the view tree, add up equal paths of different threads
    #[arg(long)]
    pub merge_threads: bool,
}

impl ViewOptions {
    pub fn open(&self) -> Box<dyn View> {
        match self.view {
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

    /// Fails, naming the profile or collector to use, if the input has nothing for this view.
    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions) -> Result<Answer>;
}

/// The same findings for a terminal and for a program.
pub struct Answer {
    pub text: String,
    /// An object.
    pub json: serde_json::Value,
}

impl Answer {
    pub fn of(findings: &(impl Display + Serialize)) -> Result<Self> {
        Ok(Answer { text: findings.to_string(), json: serde_json::to_value(findings)? })
    }
}
