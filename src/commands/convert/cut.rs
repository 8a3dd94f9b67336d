//! Applies a selection to the events of one input.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tracebus_analysis::Interval;
use tracebus_plugin_api::kinds::WINDOW;
use tracebus_plugin_api::{Batch, Catalog, FlowScope, Kind, Shape, Sink, TrackId, Value};

use super::selection::Selection;
use super::survey::{Span, Survey};
use super::windows::Windows;
use crate::capture::Filter;

/// The selection, in one input's own ids and times.
pub struct Cut<'a> {
    selection: &'a Selection,
    shift_ns: i64,
    window: Span,
    /// The hosts that are kept, with the span of their chosen steps.
    hosts: BTreeMap<TrackId, Span>,
    /// The first and last flow that starts within those steps. Calls are numbered in order.
    launched: HashMap<FlowScope, (u64, u64)>,
    /// Whether each name matches.
    names: Vec<Option<bool>>,
    recorded: Windows,
}

impl<'a> Cut<'a> {
    pub fn new(
        selection: &'a Selection,
        hosts: impl Iterator<Item = TrackId>,
        survey: &Survey,
        window: Span,
        shift_ns: i64,
    ) -> Self {
        let steps = |host: TrackId| match &selection.steps {
            None => Some(Span::ALL),
            Some(wanted) => {
                let chosen = survey.steps.iter().filter(|((step, of), _)| wanted.contains(step) && *of == host);
                // The next step starts the moment that this one ends.
                chosen.map(|(_, span)| Span(span.0 + 1, span.1 - 1)).reduce(Span::union)
            }
        };
        let hosts = hosts.filter_map(|host| Some((host, steps(host)?))).collect();
        Cut {
            selection,
            shift_ns,
            window,
            hosts,
            launched: HashMap::default(),
            names: Vec::new(),
            recorded: Windows::default(),
        }
    }

    /// Says which times are left of an input that lasts `whole`, and whose tracks start at `first_track` in the sink.
    pub fn mark(&self, whole: Span, first_track: usize, sink: &mut Sink) {
        let window = Interval::new(self.window.0, self.window.1.saturating_add(1));
        for (&host, steps) in self.hosts.iter().filter(|_| self.selection.cuts_time()) {
            let steps = Interval::new(steps.0.saturating_sub(1), steps.1.saturating_add(1));
            let kept = Interval::new(whole.0, whole.1).within(window).within(steps);
            self.recorded.write(host, kept, (TrackId(first_track as u32 + host.0), self.shift_ns), sink);
        }
    }
}

impl Filter for Cut<'_> {
    fn edit(&mut self, catalog: &Catalog, kind: &Kind, batch: &mut Batch) {
        if self.selection.cuts_time() {
            self.recorded.take(catalog, kind, batch);
        }
        if kind.name == WINDOW && !self.selection.cuts_time() {
            batch.retain(kind, |row| self.hosts.contains_key(&catalog.root_of(row.event().track)));
            return batch.shift(self.shift_ns);
        }
        if !self.selection.keeps_kind(&kind.name) {
            return batch.clear();
        }
        self.names.resize(catalog.name_count(), None);
        let least_ns = self.selection.min_duration.filter(|_| kind.shape == Shape::Slice).unwrap_or(0) as u64;
        let correlation = kind.position("correlation");
        batch.retain(kind, |row| {
            let event = row.event();
            let Some(steps) = self.hosts.get(&catalog.root_of(event.track)) else { return false };
            let span = if event.timed { Span(event.start_ns, event.end_ns()) } else { Span::ALL };
            let was_launched = matches!(row.get(correlation), Value::FlowIn(flow)
                if self.launched.get(&flow.scope()).is_some_and(|&(first, last)| (first..=last).contains(&flow.0)));
            let matches = |pattern: &regex_lite::Regex| {
                *self.names[event.name.index()].get_or_insert_with(|| pattern.is_match(catalog.name(event.name)))
            };
            span.meets(self.window)
                && (span.meets(*steps) || was_launched)
                && event.duration_ns >= least_ns
                && self.selection.name.as_ref().is_none_or(matches)
        });
        batch.shift(self.shift_ns);
    }
}

/// A first pass that tells a cut which GPU work its steps launch, and keeps nothing.
pub struct Launches<'a, 'b>(pub &'a mut Cut<'b>);

impl Filter for Launches<'_, '_> {
    fn edit(&mut self, catalog: &Catalog, kind: &Kind, batch: &mut Batch) {
        let correlation = kind.position("correlation");
        for row in batch.rows(kind) {
            let event = row.event();
            let in_steps = |steps: &Span| steps.meets(Span(event.start_ns, event.start_ns));
            if let Value::FlowOut(flow) = row.get(correlation)
                && self.0.hosts.get(&catalog.root_of(event.track)).is_some_and(in_steps)
            {
                let range = self.0.launched.entry(flow.scope()).or_insert((flow.0, flow.0));
                *range = (range.0.min(flow.0), range.1.max(flow.0));
            }
        }
        batch.clear();
    }
}
