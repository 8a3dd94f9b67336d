//! Events in bulk.
//!
//! A batch holds events of one kind as rows of 64-bit words:
//!
//! ```text
//! | track | name | start_ns | duration_ns | flags | field 0 | field 1 | ...
//! ```
//!
//! Bit N of `flags` says that field N is absent; bit 62 that the event has no time; bit 63 that it is
//! unfinished. Rows are in no particular order.

use crate::{Kind, KindId, NameId, TrackId, Value};

const UNTIMED: u64 = 1 << 62;
const UNFINISHED: u64 = 1 << 63;

/// What every event has, whatever its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub track: TrackId,
    pub name: NameId,
    /// Nanoseconds of `CLOCK_BOOTTIME` in a recording.
    pub start_ns: i64,
    pub duration_ns: u64,
    /// Only a row may lack a time.
    pub timed: bool,
    /// The slice was still open when its thread or the recording ended.
    pub unfinished: bool,
}

impl Event {
    /// A slice. An end before the start counts as the start.
    #[inline]
    pub fn span(track: TrackId, name: NameId, start_ns: i64, end_ns: i64) -> Self {
        let duration_ns = end_ns.max(start_ns).abs_diff(start_ns);
        Event { track, name, start_ns, duration_ns, timed: true, unfinished: false }
    }

    /// An instant, counter value or sample; or a row that belongs to the slice starting at `time_ns`.
    #[inline]
    pub fn at(track: TrackId, name: NameId, time_ns: i64) -> Self {
        Event::span(track, name, time_ns, time_ns)
    }

    /// A row that belongs to no slice.
    #[inline]
    pub fn untimed(track: TrackId, name: NameId) -> Self {
        Event { timed: false, ..Event::at(track, name, 0) }
    }

    #[inline]
    pub fn unfinished(self, unfinished: bool) -> Self {
        Event { unfinished, ..self }
    }

    #[inline]
    pub fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add_unsigned(self.duration_ns)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub kind: KindId,
    /// Words in a row.
    pub stride: usize,
    pub words: Vec<u64>,
    /// The values of text fields, end to end.
    pub text: String,
}

impl Batch {
    pub const TRACK: usize = 0;
    pub const NAME: usize = 1;
    pub const START: usize = 2;
    pub const DURATION: usize = 3;
    pub const FLAGS: usize = 4;
    /// The column of the first field.
    pub const FIELDS: usize = 5;

    /// A batch is sent on when it has this many words or bytes of text: it then still fits a core's cache.
    const FULL_WORDS: usize = 32 << 10;
    const FULL_TEXT_BYTES: usize = 256 << 10;

    pub fn new(id: KindId, kind: &Kind) -> Self {
        let stride = Batch::FIELDS + kind.fields.len();
        Batch { kind: id, stride, words: Vec::new(), text: String::new() }
    }

    pub fn len(&self) -> usize {
        self.words.len() / self.stride
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.words.len() + self.stride > Batch::FULL_WORDS || self.text.len() >= Batch::FULL_TEXT_BYTES
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.text.clear();
    }

    /// Appends an event.
    ///
    /// # Panics
    /// If the values do not match the fields of `kind`.
    #[inline(always)]
    pub fn push(&mut self, kind: &Kind, event: Event, values: &[Value]) {
        let mut flags = (u64::from(!event.timed) * UNTIMED) | (u64::from(event.unfinished) * UNFINISHED);
        let mut matches = values.len() == kind.fields.len();
        for (position, (value, field)) in values.iter().zip(&kind.fields).enumerate() {
            match value.ty() {
                Some(ty) => matches &= ty == field.ty,
                None => flags |= 1 << position,
            }
        }
        if !matches {
            mismatch(kind);
        }
        let head = [event.track.0.into(), event.name.0.into(), event.start_ns as u64, event.duration_ns, flags];
        // A short row is put together in registers, and takes one check of the capacity.
        let (first, rest) = values.split_at(values.len().min(5));
        let mut row = [0; Batch::FIELDS + 5];
        row[..Batch::FIELDS].copy_from_slice(&head);
        for (position, value) in first.iter().enumerate() {
            row[Batch::FIELDS + position] = value.to_word(&mut self.text);
        }
        self.words.extend_from_slice(&row[..Batch::FIELDS + first.len()]);
        for value in rest {
            self.words.push(value.to_word(&mut self.text));
        }
    }

    /// Removes the events that `keep` refuses.
    pub fn retain(&mut self, kind: &Kind, mut keep: impl FnMut(Row) -> bool) {
        let mut kept = 0;
        for at in (0..self.words.len()).step_by(self.stride) {
            if keep(Row { words: &self.words[at..at + self.stride], text: &self.text, kind }) {
                self.words.copy_within(at..at + self.stride, kept);
                kept += self.stride;
            }
        }
        self.words.truncate(kept);
    }

    /// Moves every event that has a time.
    pub fn shift(&mut self, by_ns: i64) {
        for row in self.words.chunks_exact_mut(self.stride).filter(|row| row[Batch::FLAGS] & UNTIMED == 0) {
            row[Batch::START] = (row[Batch::START] as i64).saturating_add(by_ns) as u64;
        }
    }

    #[inline]
    pub fn rows<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = Row<'a>> {
        self.words.chunks_exact(self.stride).map(move |words| Row { words, text: &self.text, kind })
    }
}

#[cold]
fn mismatch(kind: &Kind) -> ! {
    let types: Vec<_> = kind.fields.iter().map(|field| field.ty).collect();
    panic!("an event of the kind {} takes the values {types:?}", kind.name)
}

/// One event in a batch.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    words: &'a [u64],
    text: &'a str,
    kind: &'a Kind,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn event(&self) -> Event {
        let flags = self.words[Batch::FLAGS];
        Event {
            track: TrackId(self.words[Batch::TRACK] as u32),
            name: NameId(self.words[Batch::NAME] as u32),
            start_ns: self.words[Batch::START] as i64,
            duration_ns: self.words[Batch::DURATION],
            timed: flags & UNTIMED == 0,
            unfinished: flags & UNFINISHED != 0,
        }
    }

    /// The field at this position of the kind.
    #[inline(always)]
    pub fn value(&self, position: usize) -> Value<'a> {
        if self.words[Batch::FLAGS] & (1 << position) != 0 {
            return Value::Absent;
        }
        Value::from_word(self.kind.fields[position].ty, self.words[Batch::FIELDS + position], self.text)
    }

    /// The field that [`Kind::position`] found, if it found one.
    #[inline(always)]
    pub fn get(&self, position: Option<usize>) -> Value<'a> {
        let Some(position) = position else { return Value::Absent };
        self.value(position)
    }

    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        (0..self.kind.fields.len()).map(move |position| self.value(position))
    }
}
