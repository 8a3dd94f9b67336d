//! The value of one field.

use std::borrow::Cow;

use crate::{Catalog, FlowId, NameId, StackId, Type};

/// The value of a field; the variant must agree with the field's [`Type`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Any field may be left out of an event.
    Absent,
    Int(i64),
    Uint(u64),
    Address(u64),
    Float(f64),
    Bool(bool),
    Name(NameId),
    Text(&'a str),
    Stack(StackId),
    FlowOut(FlowId),
    FlowIn(FlowId),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn ty(&self) -> Option<Type> {
        Some(match self {
            Value::Absent => return None,
            Value::Int(_) => Type::Int,
            Value::Uint(_) => Type::Uint,
            Value::Address(_) => Type::Address,
            Value::Float(_) => Type::Float,
            Value::Bool(_) => Type::Bool,
            Value::Name(_) => Type::Name,
            Value::Text(_) => Type::Text,
            Value::Stack(_) => Type::Stack,
            Value::FlowOut(_) => Type::FlowOut,
            Value::FlowIn(_) => Type::FlowIn,
        })
    }

    /// Reads a field from its word. A text field's word is its offset in `text`, then its length.
    #[inline(always)]
    pub fn from_word(ty: Type, word: u64, text: &'a str) -> Self {
        match ty {
            Type::Int => Value::Int(word as i64),
            Type::Uint => Value::Uint(word),
            Type::Address => Value::Address(word),
            Type::Float => Value::Float(f64::from_bits(word)),
            Type::Bool => Value::Bool(word != 0),
            Type::Name => Value::Name(NameId(word as u32)),
            Type::Stack => Value::Stack(StackId(word as u32)),
            Type::FlowOut => Value::FlowOut(FlowId(word)),
            Type::FlowIn => Value::FlowIn(FlowId(word)),
            Type::Text => {
                let (start, length) = ((word >> 32) as usize, word as u32 as usize);
                text.get(start..start + length).map_or(Value::Absent, Value::Text)
            }
        }
    }

    /// The inverse of [`Value::from_word`]; a text is appended to `text`.
    #[inline(always)]
    pub fn to_word(self, text: &mut String) -> u64 {
        match self {
            Value::Absent => 0,
            Value::Int(value) => value as u64,
            Value::Uint(value) | Value::Address(value) => value,
            Value::Float(value) => value.to_bits(),
            Value::Bool(value) => value.into(),
            Value::Name(NameId(id)) | Value::Stack(StackId(id)) => id.into(),
            Value::FlowOut(flow) | Value::FlowIn(flow) => flow.0,
            Value::Text(value) => {
                let (start, value) = (text.len(), clean(value));
                text.push_str(&value);
                ((start as u64) << 32) | value.len() as u64
            }
        }
    }

    /// The value of an integer or flow field.
    #[inline]
    pub fn integer(self) -> Option<i64> {
        match self {
            Value::Int(value) => Some(value),
            Value::Uint(value) | Value::Address(value) => Some(value as i64),
            Value::FlowOut(flow) | Value::FlowIn(flow) => Some(flow.0 as i64),
            _ => None,
        }
    }

    /// The value of a numeric field.
    #[inline]
    pub fn number(self) -> Option<f64> {
        match self {
            Value::Int(value) => Some(value as f64),
            Value::Uint(value) => Some(value as f64),
            Value::Float(value) => Some(value),
            _ => None,
        }
    }

    /// The value of a name field, as its id.
    #[inline]
    pub fn name(self) -> Option<NameId> {
        if let Value::Name(name) = self { Some(name) } else { None }
    }

    /// The value of a stack field.
    #[inline]
    pub fn stack(self) -> Option<StackId> {
        if let Value::Stack(stack) = self { Some(stack) } else { None }
    }

    /// The value of a name or text field.
    #[inline]
    pub fn text(self, catalog: &'a Catalog) -> Option<&'a str> {
        match self {
            Value::Name(name) => Some(catalog.name(name)),
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Appends the form in which every exporter shows this value as text.
    #[inline]
    pub fn write_to(self, catalog: &Catalog, out: &mut String) {
        use std::fmt::Write;
        match self {
            Value::Absent => {}
            Value::Int(value) => out.push_str(itoa::Buffer::new().format(value)),
            Value::Uint(value) | Value::FlowOut(FlowId(value)) | Value::FlowIn(FlowId(value)) => {
                out.push_str(itoa::Buffer::new().format(value));
            }
            Value::Address(value) => _ = write!(out, "{value:#x}"),
            Value::Float(value) => _ = write!(out, "{value:?}"),
            Value::Bool(value) => out.push_str(if value { "true" } else { "false" }),
            Value::Name(_) | Value::Text(_) => out.extend(self.text(catalog)),
            Value::Stack(stack) => out.push_str(&catalog.folded_stack(stack)),
        }
    }
}

/// The longest name or text, in bytes.
const MAX_TEXT_BYTES: usize = 128 << 10;

/// Makes text the same in every output. SQLite's functions and Perfetto's queries stop at a NUL, so it
/// becomes its visible symbol; text past the limit is cut and ends in an ellipsis.
pub(crate) fn clean(text: &str) -> Cow<'_, str> {
    const ELLIPSIS: &str = "…";
    let mut text = Cow::Borrowed(text);
    if text.contains('\0') {
        text = text.replace('\0', "␀").into();
    }
    if text.len() > MAX_TEXT_BYTES {
        let kept = text.floor_char_boundary(MAX_TEXT_BYTES - ELLIPSIS.len());
        text = [&text[..kept], ELLIPSIS].concat().into();
    }
    text
}
