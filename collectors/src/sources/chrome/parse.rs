//! One event's JSON, to a flat form that is cheap to hand to another thread.

use std::borrow::Cow;
use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::non_finite::{Respelled, respell};
use super::time::nanoseconds;
use crate::sources::import::Arg;
use crate::sources::json::{Fault, NOT_AN_EVENT};

const EVENTS_PER_BLOCK: usize = 2048;
const TEXT_PER_BLOCK: usize = 1 << 20;

/// A place in a block's text.
#[derive(Clone, Copy, Default)]
pub struct Span(u32, u32);

/// A pid, a tid or the id of a flow. Producers write the same number with and without quotes.
#[derive(Clone, Copy)]
pub enum Id {
    Number(i64),
    Text(Span),
}

#[derive(Clone, Copy)]
enum Stored {
    /// One that has no text.
    Plain(Arg<'static>),
    Text(Span),
}

pub struct RawEvent {
    pub offset: u64,
    pub phase: u8,
    /// Of an instant: `g`, `p` or `t`.
    pub scope: u8,
    /// Some bytes in it were not UTF-8, and have been replaced.
    pub repaired: bool,
    pub name: Span,
    pub category: Span,
    pub pid: Id,
    pub tid: Id,
    pub id: Option<Id>,
    /// Of a slice that is also an end of a flow.
    pub bound_flow: Option<Id>,
    pub time_ns: Option<i64>,
    pub duration_ns: Option<i64>,
    arguments: Range<u32>,
}

#[derive(Default)]
pub struct Block {
    pub events: Vec<RawEvent>,
    arguments: Vec<(Span, Stored)>,
    text: String,
    /// The text of the event being parsed, until it is known to be UTF-8.
    pending: Vec<u8>,
    /// Most files have no escapes, so strings are searched for them only once an event has had one.
    has_escapes: bool,
}

impl Block {
    pub fn is_full(&self) -> bool {
        self.events.len() >= EVENTS_PER_BLOCK || self.text.len() >= TEXT_PER_BLOCK
    }

    pub fn take(&mut self) -> Block {
        let room = Block {
            events: Vec::with_capacity(self.events.len()),
            arguments: Vec::with_capacity(self.arguments.len() * 5 / 4),
            text: String::with_capacity(self.text.len() * 5 / 4),
            pending: std::mem::take(&mut self.pending),
            has_escapes: false,
        };
        std::mem::replace(self, room)
    }

    #[inline]
    pub fn text(&self, span: Span) -> &str {
        self.text.get(span.0 as usize..span.1 as usize).unwrap_or_default()
    }

    #[inline]
    pub fn arguments(&self, event: &RawEvent) -> impl Iterator<Item = (&str, Arg<'_>)> + Clone {
        self.arguments[event.arguments.start as usize..event.arguments.end as usize].iter().map(|&(key, value)| {
            (
                self.text(key),
                match value {
                    Stored::Plain(plain) => plain,
                    Stored::Text(span) => Arg::Text(self.text(span)),
                },
            )
        })
    }

    pub fn argument(&self, event: &RawEvent, key: &str) -> Arg<'_> {
        self.arguments(event).find(|argument| argument.0 == key).map_or(Arg::Absent, |argument| argument.1)
    }

    /// Adds the event that `bytes` start with, and returns its length.
    pub fn parse_event(&mut self, bytes: &[u8], offset: u64) -> Result<usize, Fault> {
        let first_argument = self.arguments.len();
        let parsed =
            self.read_object(bytes, offset).and_then(|(event, used)| match std::str::from_utf8(&self.pending) {
                Ok(text) => {
                    self.text.push_str(text);
                    self.events.extend(event);
                    Ok(used)
                }
                Err(_) => {
                    self.arguments.truncate(first_argument);
                    let Cow::Owned(repaired) = String::from_utf8_lossy(&bytes[..used]) else {
                        return Err(Fault::Invalid("it is not UTF-8".into()));
                    };
                    self.parse_event(repaired.as_bytes(), offset)?;
                    self.events.last_mut().into_iter().for_each(|event| event.repaired = true);
                    Ok(used)
                }
            });
        parsed.or_else(|fault| {
            self.arguments.truncate(first_argument);
            self.parse_respelled(bytes, offset, fault)
        })
    }

    #[cold]
    fn parse_respelled(&mut self, bytes: &[u8], offset: u64, fault: Fault) -> Result<usize, Fault> {
        let Fault::Invalid(_) = fault else { return Err(fault) };
        match respell(bytes) {
            Respelled::Object(copy, used) => self.parse_event(&copy, offset).map(|_| used).or(Err(fault)),
            Respelled::Incomplete => Err(Fault::Incomplete),
            Respelled::No => Err(fault),
        }
    }

    /// No event for `{}`, with which TensorFlow ends its array.
    fn read_object(&mut self, bytes: &[u8], offset: u64) -> Result<(Option<RawEvent>, usize), Fault> {
        let first = self.arguments.len() as u32;
        let (none, zero) = (Span::default(), Id::Number(0));
        let mut event = RawEvent {
            offset,
            phase: 0,
            scope: b't',
            repaired: false,
            name: none,
            category: none,
            pid: zero,
            tid: zero,
            id: None,
            bound_flow: None,
            time_ns: None,
            duration_ns: None,
            arguments: first..first,
        };
        self.pending.clear();
        let mut json = Jiter::new(bytes).with_allow_inf_nan();
        let has_keys = self.read_members(&mut json, &mut event).map_err(|error| fault(&error, bytes.len()))?;
        if !self.has_escapes && memchr::memchr(b'\\', &self.pending).is_some() {
            self.has_escapes = true;
            self.arguments.truncate(first as usize);
            return self.read_object(bytes, offset);
        }
        event.arguments.end = self.arguments.len() as u32;
        if has_keys && event.phase == 0 {
            return Err(Fault::Invalid(NOT_AN_EVENT.into()));
        }
        Ok((has_keys.then_some(event), json.current_index()))
    }

    #[inline(always)]
    fn read_members(&mut self, json: &mut Jiter, event: &mut RawEvent) -> Result<bool, JiterError> {
        let mut key = json.next_object_bytes()?;
        let has_keys = key.is_some();
        while let Some(name) = key {
            match name {
                b"ph" => event.phase = json.next_bytes()?.first().copied().unwrap_or(0),
                b"name" => event.name = self.read_text(json)?,
                b"cat" => event.category = self.read_text(json)?,
                b"pid" => event.pid = self.read_id(json)?,
                b"tid" => event.tid = self.read_id(json)?,
                b"id" | b"id2" => event.id = Some(self.read_id(json)?),
                b"bind_id" => event.bound_flow = Some(self.read_id(json)?),
                b"ts" => event.time_ns = nanoseconds(scalar(json)?),
                b"dur" => event.duration_ns = nanoseconds(scalar(json)?),
                b"s" => event.scope = scalar(json)?.first().copied().unwrap_or(0),
                b"args" => self.read_arguments(json)?,
                _ => json.next_skip()?,
            }
            key = json.next_key_bytes()?;
        }
        Ok(has_keys)
    }

    #[inline(always)]
    fn store(&mut self, bytes: &[u8]) -> Span {
        let start = self.text.len() + self.pending.len();
        self.pending.extend_from_slice(bytes);
        Span(start as u32, (start + bytes.len()) as u32)
    }

    /// `contents` are what the file has between the quotes.
    #[inline(always)]
    fn store_string(&mut self, contents: &[u8]) -> Span {
        match self.has_escapes.then(|| unescaped(contents)).flatten() {
            Some(text) => self.store(text.as_bytes()),
            None => self.store(contents),
        }
    }

    #[inline(always)]
    fn read_text(&mut self, json: &mut Jiter) -> Result<Span, JiterError> {
        Ok(match json.peek()? {
            Peek::String => self.store_string(json.known_bytes()?),
            _ => match scalar(json)? {
                value if memchr::memchr2(b'\n', b'\r', value).is_some() => self.store(&on_one_line(value)),
                value => self.store(value),
            },
        })
    }

    #[inline(always)]
    fn read_id(&mut self, json: &mut Jiter) -> Result<Id, JiterError> {
        let bytes = scalar(json)?;
        let with_point = || Arg::Text(std::str::from_utf8(bytes).ok()?).integer();
        let number = atoi_simd::parse::<i64, false, false>(bytes).ok().or_else(with_point);
        Ok(number.map_or_else(|| Id::Text(self.store_string(bytes)), Id::Number))
    }

    #[inline(always)]
    fn read_arguments(&mut self, json: &mut Jiter) -> Result<(), JiterError> {
        if json.peek()? != Peek::Object {
            return json.next_skip();
        }
        let mut key = json.next_object_bytes()?;
        while let Some(name) = key {
            let name = self.store_string(name);
            let value = match json.peek()? {
                Peek::Null => json.known_null().map(|()| Stored::Plain(Arg::Absent))?,
                peek @ (Peek::True | Peek::False) => Stored::Plain(Arg::Bool(json.known_bool(peek)?)),
                Peek::String | Peek::Array | Peek::Object => Stored::Text(self.read_text(json)?),
                peek => self.number(json.known_number_bytes(peek)?),
            };
            self.arguments.push((name, value));
            key = json.next_key_bytes()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, digits: &[u8]) -> Stored {
        if let Ok(value) = atoi_simd::parse::<i64, false, false>(digits) {
            return Stored::Plain(Arg::Int(value));
        }
        match Arg::from_number(std::str::from_utf8(digits).unwrap_or_default()) {
            Arg::Uint(value) => Stored::Plain(Arg::Uint(value)),
            Arg::Float(value) => Stored::Plain(Arg::Float(value)),
            _ => Stored::Text(self.store(digits)),
        }
    }
}

/// `None` if there is nothing to undo, or the string is not sound.
fn unescaped(contents: &[u8]) -> Option<String> {
    memchr::memchr(b'\\', contents)?;
    serde_json::from_slice(&[b"\"", contents, b"\""].concat()).ok()
}

/// An indented array or object, as PyTorch writes it: `[[8, 4], []]`.
#[cold]
fn on_one_line(value: &[u8]) -> Vec<u8> {
    let (mut line, mut in_string, mut is_escaped) = (Vec::new(), false, false);
    for &byte in value {
        match byte {
            b',' | b':' if !in_string => line.extend([byte, b' ']),
            _ if in_string || !byte.is_ascii_whitespace() => line.push(byte),
            _ => {}
        }
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    line
}

/// The contents of a string, or any other value as it is written.
#[inline(always)]
fn scalar<'a>(json: &'a mut Jiter) -> Result<&'a [u8], JiterError> {
    match json.peek()? {
        Peek::String => json.known_bytes(),
        peek if peek.is_num() => json.known_number_bytes(peek),
        peek => {
            let start = json.current_index();
            json.known_skip(peek)?;
            Ok(json.slice_to_current(start))
        }
    }
}

fn fault(error: &JiterError, length: usize) -> Fault {
    match &error.error_type {
        JiterErrorType::JsonError(
            JsonErrorType::EofWhileParsingList
            | JsonErrorType::EofWhileParsingObject
            | JsonErrorType::EofWhileParsingString
            | JsonErrorType::EofWhileParsingValue,
        ) => Fault::Incomplete,
        // A number, word or escape that the end of the bytes cuts in two.
        _ if error.index + 1 >= length => Fault::Incomplete,
        other => Fault::Invalid(other.to_string()),
    }
}
