//! Walks a JSON file of any size, and gets past damage.
//!
//! Trace files are a few keys of interest around huge arrays of small objects. So this finds keys by searching,
//! which no damage elsewhere can upset, and hands each element of an array to a real parser. After an element
//! that does not parse, it resumes at the next brace where one does.

use std::io::Read;

use serde::de::DeserializeOwned;

use super::import::{Arg, Damage};

const READ_BYTES: usize = 256 << 10;
/// The largest element. A longer one counts as damage.
const MAX_VALUE_BYTES: usize = 32 << 20;
/// Room for a key, its colon and some white space.
const KEY_BYTES: usize = 128;
const TAIL_BYTES: usize = 4;

/// Why a value did not parse.
pub enum Fault {
    /// It goes on past the bytes given.
    Incomplete,
    Invalid(String),
}

pub struct JsonStream<R> {
    input: R,
    buffer: Vec<u8>,
    /// The part of the buffer that is read and not yet used.
    at: usize,
    end: usize,
    /// The offset in the file of the buffer's start.
    base: u64,
    ended: bool,
    /// The last few bytes read that are not white space, last first.
    tail: Vec<u8>,
    pub damage: Damage,
}

/// How an array ended.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Closed,
    /// The file ends between two elements.
    Unclosed,
    /// In damage, which has been reported.
    Lost,
}

impl<R: Read> JsonStream<R> {
    pub fn new(input: R) -> Self {
        let mut stream = JsonStream {
            input,
            buffer: Vec::new(),
            at: 0,
            end: 0,
            base: 0,
            ended: false,
            tail: Vec::new(),
            damage: Damage::default(),
        };
        if stream.window(3).starts_with("\u{feff}".as_bytes()) {
            stream.at = 3;
        }
        stream
    }

    pub fn offset(&self) -> u64 {
        self.base + self.at as u64
    }

    /// Moves on to an offset, or to the end of the file.
    pub fn seek(&mut self, offset: u64) {
        while self.offset() < offset && !self.window(1).is_empty() {
            self.at += (offset - self.offset()).min((self.end - self.at) as u64) as usize;
        }
    }

    /// The unused bytes: at least `wanted`, unless the file has fewer.
    #[inline]
    fn window(&mut self, wanted: usize) -> &[u8] {
        if self.end - self.at < wanted && !self.ended {
            self.refill(wanted);
        }
        &self.buffer[self.at..self.end]
    }

    #[cold]
    fn refill(&mut self, wanted: usize) {
        self.buffer.copy_within(self.at..self.end, 0);
        (self.base, self.end, self.at) = (self.offset(), self.end - self.at, 0);
        self.buffer.resize(self.buffer.len().max(wanted + READ_BYTES), 0);
        while self.end < wanted && !self.ended {
            match self.input.read(&mut self.buffer[self.end..]) {
                Ok(count) => {
                    let last = self.buffer[self.end..][..count].iter().rev().filter(|byte| !byte.is_ascii_whitespace());
                    self.tail = last.chain(&self.tail).take(TAIL_BYTES).copied().collect();
                    (self.end, self.ended) = (self.end + count, count == 0);
                }
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.damage.add(
                        format!("byte {}", self.base + self.end as u64),
                        format!("the rest cannot be read: {error}"),
                        0,
                    );
                    self.ended = true;
                }
            }
        }
    }

    /// The next byte that is not white space, which stays unused.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            let window = self.window(1);
            match window.iter().position(|byte| !byte.is_ascii_whitespace()) {
                Some(skipped) => {
                    self.at += skipped;
                    return Some(self.buffer[self.at]);
                }
                None if window.is_empty() => return None,
                None => self.at = self.end,
            }
        }
    }

    /// Once all is read: reports the file as cut short, unless it has these last bytes or that is known already.
    pub fn expect_ending(&mut self, ending: &[u8], last_array: Option<End>) {
        let closed = ending.iter().rev().eq(self.tail.iter().take(ending.len()));
        if last_array == Some(End::Unclosed) || (!closed && last_array != Some(End::Lost)) {
            self.damage.add(format!("byte {}", self.offset()), "the file is cut short", 0);
        }
    }

    /// The key that starts here, and the length up to its value.
    fn key_here(&mut self, keys: &[&'static str]) -> Option<(&'static str, usize)> {
        let window = self.window(KEY_BYTES);
        keys.iter().find_map(|&key| {
            let rest = window.strip_prefix(b"\"")?.strip_prefix(key.as_bytes())?.strip_prefix(b"\"")?;
            Some((key, window.len() - rest.trim_ascii_start().strip_prefix(b":")?.len()))
        })
    }

    /// Moves to the next of two bytes.
    fn skip_to(&mut self, one: u8, other: u8) -> Option<u8> {
        loop {
            let window = self.window(1);
            match memchr::memchr2(one, other, window) {
                Some(skipped) => {
                    self.at += skipped;
                    return Some(self.buffer[self.at]);
                }
                None if window.is_empty() => return None,
                None => self.at = self.end,
            }
        }
    }

    /// Moves to the value of the next of these keys, at any depth.
    pub fn find_key(&mut self, keys: &[&'static str]) -> Option<&'static str> {
        loop {
            self.skip_to(b'"', b'"')?;
            let found = self.key_here(keys);
            self.at += found.map_or(1, |(_, length)| length);
            if let Some((key, _)) = found {
                return Some(key);
            }
        }
    }

    /// Runs `parse` on the bytes from here, with more of them until it has enough. It returns how many it used.
    #[inline]
    fn parse(&mut self, parse: &mut impl FnMut(&[u8], u64) -> Result<usize, Fault>) -> Result<(), Fault> {
        let mut wanted = 1;
        loop {
            let offset = self.offset();
            let window = self.window(wanted);
            match parse(window, offset) {
                Ok(used) => {
                    self.at += used;
                    return Ok(());
                }
                Err(Fault::Incomplete) if window.len() > MAX_VALUE_BYTES => {
                    return Err(Fault::Invalid("it is longer than 32 MiB".into()));
                }
                Err(Fault::Incomplete) if window.len() >= wanted => {
                    wanted = (2 * window.len()).clamp(4096, MAX_VALUE_BYTES + 1)
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    /// The value that starts here; `None`, with nothing used, if it is no `T`.
    pub fn value<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut value = None;
        // A number at the very end of the bytes would look whole.
        self.window(KEY_BYTES);
        self.parse(&mut with_serde(|parsed| value = Some(parsed))).ok()?;
        value
    }

    /// The whole number that starts here, with every digit. Nothing is used.
    pub fn integer(&mut self) -> Option<i64> {
        self.peek()?;
        let digits = self.window(KEY_BYTES).split(|byte| b",}".contains(byte)).next()?;
        Arg::Text(std::str::from_utf8(digits).ok()?.trim().trim_matches('"')).integer()
    }

    /// Hands each element of the array that starts here to `parse`, with its offset. `None` if no array does.
    /// One of `outer_keys`, met while getting past damage, means that the array is over.
    pub fn elements(
        &mut self,
        outer_keys: &[&'static str],
        mut parse: impl FnMut(&[u8], u64) -> Result<usize, Fault>,
    ) -> Option<End> {
        self.peek().filter(|&byte| byte == b'[')?;
        self.at += 1;
        loop {
            match self.peek() {
                None => return Some(End::Unclosed),
                Some(b',') => self.at += 1,
                Some(b']') => {
                    self.at += 1;
                    return Some(End::Closed);
                }
                Some(_) => {
                    let Err(fault) = self.parse(&mut parse) else { continue };
                    let what = match fault {
                        Fault::Incomplete => "the file ends inside an event".to_owned(),
                        Fault::Invalid(why) => format!("an event is damaged: {why}"),
                    };
                    self.damage.add(format!("byte {}", self.offset()), what, 1);
                    if !self.resume(outer_keys, &mut parse) {
                        return Some(End::Lost);
                    }
                }
            }
        }
    }

    /// Finds and parses the next sound element. Elements that are passed on the way are counted too.
    fn resume(
        &mut self,
        outer_keys: &[&'static str],
        parse: &mut impl FnMut(&[u8], u64) -> Result<usize, Fault>,
    ) -> bool {
        // An element is taken to start where the damaged one's first bytes come again.
        let window = self.window(KEY_BYTES);
        let opening = window
            [..memchr::memchr(b':', &window[..window.len().min(KEY_BYTES)]).map_or(0, |colon| colon + 1)]
            .to_vec();
        loop {
            self.at = (self.at + 1).min(self.end);
            match self.skip_to(b'{', b'"') {
                None => return false,
                Some(b'"') if self.key_here(outer_keys).is_some() => return false,
                Some(b'"') => {}
                Some(_) => {
                    // An empty object is a sound element, but more likely a value inside the damaged one.
                    let has_key = self.window(KEY_BYTES)[1..].trim_ascii_start().starts_with(b"\"");
                    match has_key.then(|| self.parse(parse)) {
                        Some(Ok(())) => return true,
                        Some(Err(Fault::Invalid(why)))
                            if why != NOT_AN_EVENT
                                && !opening.is_empty()
                                && self.window(KEY_BYTES).starts_with(&opening) =>
                        {
                            self.damage.add(
                                format!("byte {}", self.offset()),
                                format!("an event is damaged: {why}"),
                                1,
                            );
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

/// The fault of an object that is sound JSON, but lacks what makes an element.
pub const NOT_AN_EVENT: &str = "it is not an event";

/// A parser for [`JsonStream::elements`] that hands each `T` to `take`.
pub fn with_serde<T: DeserializeOwned>(mut take: impl FnMut(T)) -> impl FnMut(&[u8], u64) -> Result<usize, Fault> {
    move |bytes, _| {
        let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
        match values.next() {
            Some(Ok(value)) => {
                take(value);
                Ok(values.byte_offset())
            }
            Some(Err(error)) if !error.is_eof() => {
                // Its own line and column count from the element, and would mislead.
                Err(Fault::Invalid(error.to_string().split(" at line ").next().unwrap_or_default().to_owned()))
            }
            _ => Err(Fault::Incomplete),
        }
    }
}

/// The first byte of a JSON text.
pub fn first_byte(head: &[u8]) -> Option<u8> {
    JsonStream::new(head).peek()
}

pub fn contains(head: &[u8], text: &str) -> bool {
    memchr::memmem::find(head, text.as_bytes()).is_some()
}
