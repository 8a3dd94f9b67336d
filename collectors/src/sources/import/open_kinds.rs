//! Kinds whose fields are learnt from the file.
//!
//! Other tools give each event whatever arguments they like. Here a kind gains a field when a new argument
//! appears, and widens a field when a value does not fit; each change declares a new kind of the same name.
//! That keeps arguments typed and compact all the way, and exporters join kinds by name.

use foldhash::HashMap;
use smallvec::SmallVec;
use tracebus_plugin_api::{Event, Kind, KindId, Shape, Sink, Type, Value, kinds};

use super::Arg;

/// Further categories share the kind `other`.
const MAX_KINDS: usize = 256;
/// Strings are interned until they take this much memory, counting the tables that hold them.
const INTERNED_BYTES: usize = 24 << 20;
const BYTES_PER_INTERNED: usize = 120;
/// The last field holds, as a JSON object, the arguments that have no field.
const OVERFLOW: &str = "more_arguments";
/// These may hold access tokens.
const ENVIRONMENT: [&str; 6] = ["env", "envs", "environ", "environment", "env_vars", "environment_variables"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OpenKind(usize);

struct Growing {
    kind: Kind,
    /// `None` if the kind has changed since it was declared.
    declared: Option<KindId>,
    positions: HashMap<String, usize>,
    /// For each position, the one whose argument came next last time. Events tend to repeat their order.
    successors: [u8; Kind::MAX_FIELDS + 1],
}

#[derive(Default)]
pub struct OpenKinds {
    kinds: Vec<Growing>,
    by_name: HashMap<Shape, HashMap<String, OpenKind>>,
    interned_bytes: usize,
}

impl OpenKinds {
    pub fn find(&mut self, name: &str, shape: Shape) -> OpenKind {
        let by_name = self.by_name.entry(shape).or_default();
        if let Some(&known) = by_name.get(name) {
            return known;
        }
        let standard = kinds::standard(name).filter(|kind| kind.shape == shape);
        if self.kinds.len() >= MAX_KINDS && standard.is_none() && name != "other" {
            return self.find("other", shape);
        }
        let kind = standard.unwrap_or_else(|| Kind::new(name, shape));
        let positions =
            kind.fields.iter().enumerate().map(|(position, field)| (field.name.clone(), position)).collect();
        self.kinds.push(Growing { kind, declared: None, positions, successors: [0; Kind::MAX_FIELDS + 1] });
        *by_name.entry(name.to_owned()).or_insert(OpenKind(self.kinds.len() - 1))
    }

    /// Where two arguments have one name, the first counts.
    #[inline]
    pub fn emit<'a>(
        &mut self,
        kind: OpenKind,
        mut event: Event,
        arguments: impl IntoIterator<Item = (&'a str, Arg<'a>)>,
        sink: &mut Sink,
    ) {
        let growing = &mut self.kinds[kind.0];
        let mut values = SmallVec::<[Value; 32]>::from_elem(Value::Absent, growing.kind.fields.len());
        let (mut spelled, mut overflow) = (Vec::new(), None::<serde_json::Map<_, _>>);
        let mut previous = Kind::MAX_FIELDS;
        for (key, argument) in arguments {
            if matches!(argument, Arg::Absent) {
                continue;
            }
            let guess = usize::from(growing.successors[previous]);
            let position = if growing.kind.fields.get(guess).is_some_and(|field| field.name == key) {
                guess
            } else if let Some(&position) = growing.positions.get(key) {
                position
            } else if (key, argument) == ("unfinished", Arg::Bool(true)) {
                event.unfinished = true;
                continue;
            } else if ENVIRONMENT.iter().any(|name| name.eq_ignore_ascii_case(key)) {
                continue;
            } else if growing.kind.fields.len() >= Kind::MAX_FIELDS - 1 || key == OVERFLOW {
                overflow.get_or_insert_default().insert(key.to_owned(), argument.to_json());
                continue;
            } else {
                values.push(Value::Absent);
                growing.add_field(key, argument.natural_type())
            };
            (growing.successors[previous], previous) = (position as u8, position);
            if !matches!(values[position], Value::Absent) {
                continue;
            }
            let ty = growing.kind.fields[position].ty;
            values[position] = match (argument.as_type(ty), argument) {
                (Some(value), _) => value,
                (None, Arg::Text(text)) if ty == Type::Name && self.interned_bytes < INTERNED_BYTES => {
                    let known = sink.catalog().name_count();
                    let name = sink.name(text);
                    self.interned_bytes += usize::from(name.index() == known) * (text.len() + BYTES_PER_INTERNED);
                    Value::Name(name)
                }
                (None, _) => argument.as_type(growing.widen(position, argument)).unwrap_or_else(|| {
                    let json = argument.to_json();
                    spelled.push((position, json.as_str().map_or_else(|| json.to_string(), str::to_owned)));
                    Value::Absent
                }),
            };
        }
        if let Some(overflow) = overflow {
            let position =
                growing.positions.get(OVERFLOW).copied().unwrap_or_else(|| growing.add_field(OVERFLOW, Type::Text));
            values.resize(growing.kind.fields.len(), Value::Absent);
            spelled.push((position, serde_json::Value::from(overflow).to_string()));
        }
        let declared = *growing.declared.get_or_insert_with(|| {
            // Frees the batch of the kind that this one replaces.
            sink.flush();
            sink.kind(growing.kind.clone())
        });
        if spelled.is_empty() {
            return sink.emit(declared, event, &values);
        }
        let mut values: Vec<Value> = values.to_vec();
        spelled.iter().for_each(|(position, text)| values[*position] = Value::Text(text));
        sink.emit(declared, event, &values);
    }
}

impl Growing {
    fn add_field(&mut self, name: &str, ty: Type) -> usize {
        self.kind = self.kind.clone().field(name, ty);
        self.declared = None;
        *self.positions.entry(name.to_owned()).or_insert(self.kind.fields.len() - 1)
    }

    /// Gives a field a type that can hold the argument as well as what it held before.
    fn widen(&mut self, position: usize, argument: Arg) -> Type {
        let ty = &mut self.kind.fields[position].ty;
        let wider =
            if matches!((*ty, argument), (Type::Int | Type::Uint, Arg::Float(_))) { Type::Float } else { Type::Text };
        if std::mem::replace(ty, wider) != wider {
            self.declared = None;
        }
        wider
    }
}
