//! What a plugin declares once about a family of events.

use serde::{Deserialize, Serialize};

/// How an event sits in time. Exporters know these five and nothing about particular kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// An interval.
    Slice,
    /// A moment.
    Instant,
    /// Values that hold until the next event with the same track and name. Each numeric field is a series.
    Counter,
    /// An observation of what was running at a moment.
    Sample,
    /// A fact with no time of its own. It may name the start of a slice on its track that it belongs to.
    Row,
}

impl Shape {
    /// In the order of their numbers in the C interface.
    pub const ALL: [Shape; 5] = [Shape::Slice, Shape::Instant, Shape::Counter, Shape::Sample, Shape::Row];
}

/// What a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Int,
    Uint,
    /// An unsigned integer shown in hexadecimal.
    Address,
    Float,
    Bool,
    /// An interned string, for values that repeat.
    Name,
    /// A string stored with the event, for values that do not repeat.
    Text,
    Stack,
    /// An arrow starts at this event.
    FlowOut,
    /// An arrow ends at this event.
    FlowIn,
}

impl Type {
    /// In the order of their numbers in the C interface.
    pub const ALL: [Type; 10] = {
        use Type::*;
        [Int, Uint, Address, Float, Bool, Name, Text, Stack, FlowOut, FlowIn]
    };

    /// Whether the field of a counter is a series.
    pub fn is_numeric(self) -> bool {
        matches!(self, Type::Int | Type::Uint | Type::Float)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    /// Such as `bytes` or `ns`; empty for none.
    pub unit: String,
}

/// A family of events with one shape and the same typed fields.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    /// Such as `lock.call`. It becomes the category in Perfetto and SQLite, and the CSV file's name.
    pub name: String,
    pub shape: Shape,
    pub fields: Vec<Field>,
}

impl Kind {
    /// One word marks the absent fields of an event, and has two other uses.
    pub const MAX_FIELDS: usize = 62;

    pub fn new(name: impl Into<String>, shape: Shape) -> Self {
        Kind { name: name.into(), shape, fields: Vec::new() }
    }

    /// Adds a field.
    pub fn field(mut self, name: impl Into<String>, ty: Type) -> Self {
        self.fields.push(Field { name: name.into(), ty, unit: String::new() });
        self
    }

    /// Sets the unit of the field added last.
    pub fn unit(mut self, unit: impl Into<String>) -> Self {
        if let Some(field) = self.fields.last_mut() {
            field.unit = unit.into();
        }
        self
    }

    /// The name of one series of a counter: the event's, followed by the field's if there are several.
    pub fn series_name(&self, event: &str, position: usize) -> String {
        match self.fields.iter().filter(|field| field.ty.is_numeric()).count() {
            1 => event.to_owned(),
            _ => format!("{event}.{}", self.fields[position].name),
        }
    }

    /// The position of the field with this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}
