//! What a database or Perfetto trace that tracebus exported says of itself: its kinds, and its summary. With the
//! kinds, each argument gets back the type that it had.

use std::path::Path;

use foldhash::HashMap;
use tracebus_plugin_api::{Event, FlowId, FlowScope, Kind, KindId, Shape, Sink, Summary, Type, Value};

use super::Arg;

struct Declared {
    id: KindId,
    kind: Kind,
    events: u64,
}

/// Kinds are known by their number in the file.
#[derive(Default)]
pub struct OwnKinds {
    kinds: Vec<Declared>,
    scopes: HashMap<FlowScope, FlowScope>,
    /// `None` in another tool's file.
    summary: Option<Summary>,
}

impl OwnKinds {
    /// Adds the next kind.
    pub fn declare(&mut self, mut kind: Kind, sink: &mut Sink) {
        kind.fields.truncate(Kind::MAX_FIELDS);
        self.kinds.push(Declared { id: sink.kind(kind.clone()), kind, events: 0 });
    }

    pub fn get(&self, number: usize) -> Option<&Kind> {
        self.kinds.get(number).map(|declared| &declared.kind)
    }

    /// What the exported trace lacked, it still lacks.
    pub fn inherit_gaps(&mut self, summary_json: &str, sink: &mut Sink) {
        let Ok(summary) = serde_json::from_str::<Summary>(summary_json) else { return };
        for gap in &summary.gaps {
            sink.gap(format!("{}: {}", gap.collector, gap.reason), gap.dropped, gap.time_ns);
        }
        summary.notes.iter().for_each(|note| sink.note(note));
        self.summary = Some(summary);
    }

    /// Writes an event of a kind that [`get`](Self::get) knows. Of the arguments for one field, the first that fits
    /// counts.
    pub fn emit<'a>(
        &mut self,
        number: usize,
        mut event: Event,
        arguments: impl IntoIterator<Item = (&'a str, Arg<'a>)>,
        sink: &mut Sink,
    ) {
        let Declared { id, kind, events } = &mut self.kinds[number];
        let values = &mut [Value::Absent; Kind::MAX_FIELDS][..kind.fields.len()];
        for (key, argument) in arguments {
            let Some(position) = kind.position(key) else {
                event.unfinished |= key == "unfinished";
                continue;
            };
            if values[position] != Value::Absent {
                continue;
            }
            let mut flow =
                |flow: FlowId| self.scopes.entry(flow.scope()).or_insert_with(|| sink.flow_scope()).flow(flow.0);
            values[position] = match (kind.fields[position].ty, typed(kind.fields[position].ty, argument)) {
                (Type::Name, Some(Value::Text(text))) => Value::Name(sink.name(text)),
                (_, Some(Value::FlowOut(stored))) => Value::FlowOut(flow(stored)),
                (_, Some(Value::FlowIn(stored))) => Value::FlowIn(flow(stored)),
                (_, value) => value.unwrap_or(Value::Absent),
            };
        }
        *events += 1;
        sink.emit(*id, event, values);
    }

    /// Whether a kind has a field of this name that can hold the argument.
    pub fn fits(kind: &Kind, key: &str, argument: Arg) -> bool {
        kind.position(key).is_some_and(|position| typed(kind.fields[position].ty, argument).is_some())
    }

    /// Reports the events of these shapes that the summary counts, and that were not written.
    pub fn report_missing(&self, file: &Path, shapes: &[Shape], sink: &mut Sink) {
        let (Some(summary), file) = (&self.summary, file.display()) else { return };
        if self.kinds.is_empty() && summary.events() > 0 {
            let reason = "does not describe its kinds, so its rows, stacks and GPU tracks are not restored";
            return sink.gap(format!("{file} {reason}; convert its capture"), 0, None);
        }
        // The summary counts by name, whatever the shape.
        let mut written = HashMap::<&str, Option<u64>>::default();
        for Declared { kind, events, .. } in &self.kinds {
            let sum = written.entry(&kind.name).or_insert(Some(0));
            *sum = sum.filter(|_| shapes.contains(&kind.shape)).map(|sum| sum + events);
        }
        let missing = summary.kinds.iter().filter_map(|(name, count)| {
            let missing = count.checked_sub((*written.get(name.as_str())?)?).filter(|&missing| missing > 0)?;
            Some((name.as_str(), missing))
        });
        let (names, counts): (Vec<_>, Vec<_>) = missing.unzip();
        if !names.is_empty() {
            let reason = format!("{file} lacks events of {}; convert its capture", names.join(", "));
            sink.gap(reason, counts.into_iter().fold(0, u64::saturating_add), None);
        }
    }
}

/// Undoes the forms that the exports have for what they cannot hold. A name is still text, and a flow the file's.
fn typed(ty: Type, argument: Arg) -> Option<Value> {
    let unsigned = || match argument {
        Arg::Int(value) => Some(value as u64),
        Arg::Uint(value) | Arg::Address(value) => Some(value),
        Arg::Text(text) => text.strip_prefix("0x").map_or(text.parse(), |digits| u64::from_str_radix(digits, 16)).ok(),
        _ => None,
    };
    match (ty, argument) {
        (Type::Int, _) => argument.integer().map(Value::Int),
        (Type::Uint, _) => unsigned().map(Value::Uint),
        (Type::Address, _) => unsigned().map(Value::Address),
        (Type::Float, _) => argument.number().map(Value::Float),
        (Type::Bool, Arg::Uint(value)) => Some(Value::Bool(value != 0)),
        (Type::Name, _) => argument.text().map(Value::Text),
        (Type::FlowOut, _) => unsigned().map(|flow| Value::FlowOut(FlowId(flow))),
        (Type::FlowIn, _) => unsigned().map(|flow| Value::FlowIn(FlowId(flow))),
        _ => argument.as_type(ty),
    }
}
