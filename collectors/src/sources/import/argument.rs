//! The value of an argument in another tool's file, before it has a field.

use jiter::{Jiter, JiterError, Peek};
use tracebus_plugin_api::{FlowId, StackId, Type, Value};

/// A float holds every whole number below this.
const EXACT: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arg<'a> {
    Absent,
    Int(i64),
    Uint(u64),
    Address(u64),
    Float(f64),
    Bool(bool),
    Text(&'a str),
    Stack(StackId),
    Flow(FlowId),
}

impl From<Option<i64>> for Arg<'_> {
    fn from(value: Option<i64>) -> Self {
        value.map_or(Arg::Absent, Arg::Int)
    }
}

impl From<Option<FlowId>> for Arg<'_> {
    fn from(value: Option<FlowId>) -> Self {
        value.map_or(Arg::Absent, Arg::Flow)
    }
}

impl<'a> Arg<'a> {
    /// A JSON number, given as its digits. One that no type holds exactly stays text.
    pub fn from_number(digits: &'a str) -> Self {
        if digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            digits.parse().map(Arg::Int).or_else(|_| digits.parse().map(Arg::Uint)).unwrap_or(Arg::Text(digits))
        } else {
            digits.parse().map_or(Arg::Text(digits), Arg::Float)
        }
    }

    /// Some tools write their numbers as strings, and some write 12 as 12.0.
    pub fn integer(self) -> Option<i64> {
        match self {
            Arg::Int(value) => Some(value),
            Arg::Uint(value) | Arg::Address(value) => value.try_into().ok(),
            Arg::Float(value) => (value.fract() == 0.0 && value.abs() < EXACT as f64).then_some(value as i64),
            Arg::Text(text) => {
                let whole = text.split_once('.').filter(|(_, decimals)| decimals.bytes().all(|digit| digit == b'0'));
                whole.map_or(text, |(whole, _)| whole).parse().ok()
            }
            _ => None,
        }
    }

    pub fn number(self) -> Option<f64> {
        match self {
            Arg::Float(value) => Some(value),
            Arg::Uint(value) => Some(value as f64),
            Arg::Text(text) => text.parse().ok(),
            _ => self.integer().map(|value| value as f64),
        }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Arg::Text(text) = self { Some(text) } else { None }
    }

    pub(super) fn natural_type(self) -> Type {
        match self {
            Arg::Int(_) | Arg::Absent => Type::Int,
            Arg::Uint(_) => Type::Uint,
            Arg::Address(_) => Type::Address,
            Arg::Float(_) => Type::Float,
            Arg::Bool(_) => Type::Bool,
            Arg::Text(_) => Type::Name,
            Arg::Stack(_) => Type::Stack,
            Arg::Flow(_) => Type::FlowOut,
        }
    }

    pub fn to_json(self) -> serde_json::Value {
        match self {
            Arg::Absent => serde_json::Value::Null,
            Arg::Int(value) => value.into(),
            Arg::Uint(value) | Arg::Flow(FlowId(value)) => value.into(),
            Arg::Address(value) => format!("{value:#x}").into(),
            Arg::Float(value) if value.is_finite() => value.into(),
            Arg::Float(value) => value.to_string().into(),
            Arg::Bool(value) => value.into(),
            Arg::Text(text) => text.into(),
            Arg::Stack(stack) => stack.0.into(),
        }
    }

    /// `None` if a field of this type cannot hold it exactly, or needs it as a string.
    #[inline(always)]
    pub(super) fn as_type(self, ty: Type) -> Option<Value<'a>> {
        Some(match (ty, self) {
            (Type::Int, Arg::Int(value)) => Value::Int(value),
            (Type::Int, Arg::Uint(value)) => Value::Int(value.try_into().ok()?),
            (Type::Int, Arg::Float(_)) => Value::Int(self.integer()?),
            (Type::Uint, Arg::Float(_)) => Value::Uint(self.integer()?.try_into().ok()?),
            (Type::Uint, Arg::Int(value)) => Value::Uint(value.try_into().ok()?),
            (Type::Uint, Arg::Uint(value)) => Value::Uint(value),
            (Type::Address, Arg::Address(value)) => Value::Address(value),
            (Type::Float, Arg::Float(value)) => Value::Float(value),
            (Type::Float, Arg::Int(value)) if value.unsigned_abs() < EXACT => Value::Float(value as f64),
            (Type::Bool, Arg::Bool(value)) => Value::Bool(value),
            (Type::Text, Arg::Text(text)) => Value::Text(text),
            (Type::Stack, Arg::Stack(stack)) => Value::Stack(stack),
            (Type::FlowOut, Arg::Flow(flow)) => Value::FlowOut(flow),
            (Type::FlowIn, Arg::Flow(flow)) => Value::FlowIn(flow),
            _ => return None,
        })
    }
}

/// Arguments that must outlast the bytes they were read from, such as those of a slice that has not ended.
#[derive(Default)]
pub struct OwnedArguments {
    text: String,
    /// The end in `text` of each key, and of its value if that is text.
    items: Vec<(usize, Result<Arg<'static>, usize>)>,
}

impl OwnedArguments {
    pub fn push(&mut self, key: &str, value: Arg) {
        self.text.push_str(key);
        let key_end = self.text.len();
        self.text.extend(value.text());
        let value = match value {
            Arg::Text(_) => Err(self.text.len()),
            Arg::Absent => Ok(Arg::Absent),
            Arg::Int(value) => Ok(Arg::Int(value)),
            Arg::Uint(value) => Ok(Arg::Uint(value)),
            Arg::Address(value) => Ok(Arg::Address(value)),
            Arg::Float(value) => Ok(Arg::Float(value)),
            Arg::Bool(value) => Ok(Arg::Bool(value)),
            Arg::Stack(value) => Ok(Arg::Stack(value)),
            Arg::Flow(value) => Ok(Arg::Flow(value)),
        };
        self.items.push((key_end, value));
    }

    /// Adds the members of a JSON object. Nested values stay JSON text. `None` if it is neither that nor empty.
    pub fn push_json(&mut self, object: &str) -> Option<()> {
        if matches!(object, "" | "{}") { Some(()) } else { self.push_members(object).ok() }
    }

    fn push_members(&mut self, object: &str) -> Result<(), JiterError> {
        let mut json = Jiter::new(object.as_bytes()).with_allow_inf_nan();
        let (mut next, mut key) = (json.next_object()?, String::new());
        while let Some(name) = next {
            name.clone_into(&mut key);
            let (peek, start) = (json.peek()?, json.current_index());
            let value = match peek {
                Peek::Null => json.known_null().map(|()| Arg::Absent)?,
                Peek::True | Peek::False => Arg::Bool(json.known_bool(peek)?),
                Peek::String => Arg::Text(json.known_str()?),
                _ => {
                    json.known_skip(peek)?;
                    let text = &object[start..json.current_index()];
                    if matches!(peek, Peek::Array | Peek::Object) { Arg::Text(text) } else { Arg::from_number(text) }
                }
            };
            self.push(&key, value);
            next = json.next_key()?;
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Arg<'_>)> {
        self.items.iter().scan(0, |start, &(key_end, value)| {
            let key = &self.text[std::mem::replace(start, value.err().unwrap_or(key_end))..key_end];
            Some((key, value.unwrap_or_else(|end| Arg::Text(&self.text[key_end..end]))))
        })
    }

    pub fn get(&self, key: &str) -> Arg<'_> {
        self.iter().find(|item| item.0 == key && item.1 != Arg::Absent).map_or(Arg::Absent, |item| item.1)
    }
}

impl<'a> FromIterator<(&'a str, Arg<'a>)> for OwnedArguments {
    fn from_iter<I: IntoIterator<Item = (&'a str, Arg<'a>)>>(items: I) -> Self {
        let mut owned = OwnedArguments::default();
        items.into_iter().for_each(|(key, value)| owned.push(key, value));
        owned
    }
}
