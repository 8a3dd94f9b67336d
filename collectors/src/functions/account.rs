//! Tells the user what is traced in each file, and what is not.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use tracebus_plugin_api::{Event, Kind, Shape, Sink, TrackId, Type, Value};

use super::plan::Plan;
use super::plan::binary::Refusal;
use super::server::Planned;

const SKIPPED: &str = "function.skipped";
/// Skipped functions that a note names, for each reason.
const NAMED: usize = 8;

pub struct Account {
    host: TrackId,
    /// Patterns that have fitted nothing so far, and the setting of each.
    unused: BTreeSet<(&'static str, String)>,
    chosen: usize,
    stripped: Vec<String>,
}

impl Account {
    pub fn new<'a>(host: TrackId, patterns: impl Iterator<Item = (&'static str, &'a str)>) -> Self {
        let unused = patterns.map(|(setting, pattern)| (setting, pattern.to_owned())).collect();
        Account { host, unused, chosen: 0, stripped: Vec::new() }
    }

    pub fn add(&mut self, planned: &Planned, sink: &mut Sink) {
        let file = planned.path.display().to_string();
        planned.fitting.iter().for_each(|pattern| _ = self.unused.remove(&("libraries", pattern.clone())));
        let plan = match &planned.plan {
            Ok(plan) => plan,
            Err(error) if error.is::<Refusal>() => {
                return sink.note(format!("functions: {file} is left alone: {error}"));
            }
            Err(error) => return sink.gap(format!("{file} is not traced: {error:#}"), 0, None),
        };
        plan.fitting.iter().for_each(|pattern| _ = self.unused.remove(&("include", pattern.clone())));
        self.chosen += plan.functions.len() + plan.skipped.len();
        if plan.functions.is_empty() && plan.skipped.is_empty() {
            return self.stripped.extend(plan.stripped.then_some(file));
        }
        let (traced, known) = (plan.functions.len(), plan.known);
        let which = if plan.stripped { " that it exports, since it is stripped" } else { "" };
        sink.note(match plan.is_applied() {
            true => format!("functions: {file} is instrumented, and has {traced} to trace"),
            false => format!("functions: in {file}, {traced} of {known}{which} are traced{}", skips(plan)),
        });
        // Not named after the function, or Perfetto would count the row as a call of it.
        for skipped in &plan.skipped {
            let kind = Kind::new(SKIPPED, Shape::Row).field("function", Type::Text).field("reason", Type::Name);
            let kind = sink.kind(kind.field("file", Type::Name).field("address", Type::Address));
            let [name, reason, file] = ["skipped", skipped.reason, &file].map(|text| sink.name(text));
            let values =
                [Value::Text(&skipped.name), Value::Name(reason), Value::Name(file), Value::Address(skipped.address)];
            sink.emit(kind, Event::untimed(self.host, name), &values);
        }
    }

    /// For a run in which the user asked for functions.
    pub fn conclude(&self, sink: &mut Sink) {
        for (setting, pattern) in &self.unused {
            sink.note(format!("functions: nothing fits `{pattern}` in `{setting}`"));
        }
        if self.chosen == 0 {
            let stripped =
                self.stripped.first().map(|file| format!("; {file} is stripped, so use a build with symbols"));
            sink.note(format!(
                "functions: none was chosen; lower `min_instructions`, or set `include` or `libraries`{}",
                stripped.unwrap_or_default()
            ));
        }
    }
}

fn skips(plan: &Plan) -> String {
    let mut by_reason: IndexMap<&str, Vec<&str>> = IndexMap::new();
    plan.skipped.iter().for_each(|skipped| by_reason.entry(skipped.reason).or_default().push(&skipped.name));
    let lists = by_reason.iter().map(|(reason, names)| match names.len() {
        ..=NAMED => format!("; skipped ({reason}): {}", names.join(", ")),
        count => format!("; skipped ({reason}): {count}, listed as {SKIPPED}"),
    });
    lists.collect()
}
