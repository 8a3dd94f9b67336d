//! The hottest functions.

use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use serde::Serialize;
use tracebus_plugin_api::kinds::sampled_stacks;
use tracebus_plugin_api::{Batch, Catalog, StackId};

use super::{Answer, Table, View, ViewOptions};
use crate::text::percent;

#[derive(Default)]
pub struct Samples(HashMap<StackId, u64>);

#[derive(Serialize)]
struct Findings<'a> {
    samples: u64,
    functions: Vec<Function<'a>>,
}

#[derive(Default, Serialize)]
struct Function<'a> {
    function: &'a str,
    module: &'a str,
    /// Samples in which it was the innermost frame.
    self_samples: u64,
    /// Samples in which it was anywhere on the stack.
    total_samples: u64,
}

impl View for Samples {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        sampled_stacks(catalog, batch).for_each(|stack| *self.0.entry(stack).or_default() += 1);
    }

    fn finish(self: Box<Self>, catalog: &Catalog, options: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(!self.0.is_empty(), "there are no CPU samples; record with `--profile cpu`");
        let mut functions = HashMap::<_, Function>::default();
        for (&stack, &count) in &self.0 {
            // A recursive function counts once in each sample.
            let mut seen = HashSet::default();
            for (depth, (_, frame)) in catalog.stack(stack).enumerate() {
                let key @ (function, module) = (frame.function.as_str(), frame.module.as_str());
                let entry = functions.entry(key).or_insert(Function { function, module, ..Function::default() });
                entry.self_samples += if depth == 0 { count } else { 0 };
                entry.total_samples += if seen.insert(key) { count } else { 0 };
            }
        }
        let mut functions: Vec<_> = functions.into_values().collect();
        functions.sort_unstable_by_key(|it| (Reverse((it.self_samples, it.total_samples)), it.function, it.module));
        functions.truncate(options.top);
        answer.give(&Findings { samples: self.0.values().sum(), functions })
    }
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new(["self", "total", "samples", "module", "function"]);
        for it in &self.functions {
            table.row([
                percent(it.self_samples, self.samples),
                percent(it.total_samples, self.samples),
                it.self_samples.to_string(),
                it.module.rsplit('/').next().unwrap_or_default().to_owned(),
                it.function.to_owned(),
            ]);
        }
        write!(f, "Hottest functions, of {} samples\n{table}", self.samples)
    }
}
