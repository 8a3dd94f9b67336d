//! Collectors that run inside the recorded program.

use std::ffi::CString;
use std::mem::MaybeUninit;

use tracebus_abi as abi;

use super::c_text;
use crate::{Event, Kind, NameId, Result, StackId, TrackId, Type, Value, contain};

/// The settings of a collector that runs inside the program. Its library is preloaded, so it can also
/// interpose the program's functions. It must be loaded through a profile, not linked.
pub trait ProgramCollector {
    /// Runs before `main` in each process. Keep the emitter, and use it from any thread.
    fn start(&self, emitter: Emitter) -> Result<()>;

    /// Runs when a process calls `exit`.
    fn stop(&self, #[allow(unused_variables)] emitter: Emitter) -> Result<()> {
        Ok(())
    }
}

/// Writes events straight into the memory that the program shares with the recorder.
///
/// Define kinds, names, tracks and stacks ahead of time. Emitting then neither locks nor allocates, unless an
/// event has a text field.
#[derive(Clone, Copy)]
pub struct Emitter(*const abi::Host);

// SAFETY: the host lasts as long as the process, and any thread may call it.
unsafe impl Send for Emitter {}
// SAFETY: as above.
unsafe impl Sync for Emitter {}

/// A reading of the cheapest clock there is. The recorder converts it.
#[derive(Clone, Copy, Debug)]
pub struct Ticks(i64);

/// A kind as an [`Emitter`] knows it: with its field types, so that no value is ever taken for a pointer.
#[derive(Clone, Copy, Debug)]
pub struct EmitterKind {
    id: u32,
    types: &'static [Type],
}

impl Emitter {
    /// The track of whichever thread emits the event.
    pub const THREAD: TrackId = TrackId(abi::THREAD);
    /// The track of the process.
    pub const PROCESS: TrackId = TrackId(abi::PROCESS);

    /// # Safety
    /// `host` must be a table that tracebus handed to the plugin.
    pub(super) unsafe fn new(host: *const abi::Host) -> Self {
        Emitter(host)
    }

    #[inline(always)]
    fn host(self) -> &'static abi::Host {
        // SAFETY: the promise made to `new`.
        unsafe { &*self.0 }
    }

    /// Trace time, for [`Emitter::emit`].
    #[inline]
    pub fn now_ns(self) -> i64 {
        // SAFETY: the call follows the header.
        unsafe { (self.host().now_ns)(self.0) }
    }

    /// The start of an [`Emitter::slice`].
    #[inline]
    pub fn ticks(self) -> Ticks {
        // SAFETY: the call follows the header.
        Ticks(unsafe { (self.host().ticks)(self.0) })
    }

    pub fn kind(self, kind: &Kind) -> EmitterKind {
        let texts: Vec<_> =
            kind.fields.iter().map(|field| (c_text(&field.name), field.ty, c_text(&field.unit))).collect();
        let fields: Vec<_> = texts
            .iter()
            .map(|(name, ty, unit)| abi::Field { name: name.as_ptr(), r#type: *ty as u32, unit: unit.as_ptr() })
            .collect();
        // SAFETY: the call follows the header, and every string outlives it.
        let id = unsafe {
            (self.host().kind)(self.0, c_text(&kind.name).as_ptr(), kind.shape as u32, fields.as_ptr(), fields.len())
        };
        EmitterKind { id, types: kind.fields.iter().map(|field| field.ty).collect::<Vec<_>>().leak() }
    }

    pub fn name(self, name: &str) -> NameId {
        // SAFETY: the call follows the header.
        NameId(unsafe { (self.host().name)(self.0, c_text(name).as_ptr()) })
    }

    /// A track below [`Emitter::THREAD`], [`Emitter::PROCESS`] or another made here.
    pub fn track(self, parent: TrackId, name: &str) -> TrackId {
        // SAFETY: the call follows the header.
        TrackId(unsafe { (self.host().track)(self.0, parent.0, c_text(name).as_ptr()) })
    }

    /// Outermost function first.
    pub fn stack(self, functions: &[&str]) -> StackId {
        let functions: Vec<_> = functions.iter().map(c_text).collect();
        let pointers: Vec<_> = functions.iter().map(|function| function.as_ptr()).collect();
        // SAFETY: the call follows the header, and every string outlives it.
        StackId(unsafe { (self.host().stack)(self.0, pointers.as_ptr(), pointers.len()) })
    }

    /// Writes a slice from `start` until now on the calling thread. This is the fastest way.
    #[inline(always)]
    pub fn slice(self, kind: EmitterKind, name: NameId, start: Ticks, values: &[Value]) {
        let end = self.ticks().0;
        self.write(
            kind,
            abi::Event {
                kind: kind.id,
                track: abi::THREAD,
                name: name.0,
                flags: abi::TICKS,
                start: start.0,
                end,
                absent: 0,
            },
            values,
        );
    }

    /// Writes any event, with times from [`Emitter::now_ns`] and one value for each field.
    #[inline(always)]
    pub fn emit(self, kind: EmitterKind, event: Event, values: &[Value]) {
        let flags = (u32::from(event.unfinished) * abi::UNFINISHED) | (u32::from(!event.timed) * abi::UNTIMED);
        let (start, end) = (event.start_ns, event.end_ns());
        self.write(
            kind,
            abi::Event { kind: kind.id, track: event.track.0, name: event.name.0, flags, start, end, absent: 0 },
            values,
        );
    }

    #[inline(always)]
    fn write(self, kind: EmitterKind, mut event: abi::Event, values: &[Value]) {
        let (mut words, mut texts) = ([MaybeUninit::uninit(); Kind::MAX_FIELDS], Vec::<CString>::new());
        for (position, (word, &value)) in words.iter_mut().zip(values).enumerate() {
            event.absent |= u64::from(matches!(value, Value::Absent)) << position;
            word.write(match value {
                Value::Text(text) => texts.push_mut(c_text(&*crate::value::clean(text))).as_ptr() as u64,
                _ => value.to_word(&mut String::new()),
            });
        }
        if values.len() != kind.types.len()
            || values.iter().zip(kind.types).any(|(value, &ty)| value.ty().is_some_and(|it| it != ty))
        {
            // The recorder counts it as malformed.
            event.kind = 0;
        }
        // SAFETY: the call follows the header: there is a value of the right type for each field.
        unsafe { (self.host().emit)(self.0, &event, words.as_ptr().cast()) }
    }

    /// Reports lost events, which marks the trace incomplete. `dropped` is 0 if the number is unknown.
    pub fn gap(self, reason: &str, dropped: u64) {
        // SAFETY: the call follows the header.
        unsafe { (self.host().gap)(self.0, c_text(reason).as_ptr(), dropped) }
    }

    /// Tells the user something that is no loss.
    pub fn note(self, note: &str) {
        // SAFETY: the call follows the header.
        unsafe { (self.host().note)(self.0, c_text(note).as_ptr()) }
    }

    /// Runs the plugin's part of an interposed function. An error or a panic is reported as a gap, where it
    /// would otherwise abort the program; and `errno` stays as it was.
    #[inline]
    pub fn guard(self, work: impl FnOnce() -> Result<()>) {
        // SAFETY: the location belongs to this thread, and lives as long as it does.
        let (errno, saved) = unsafe { (__errno_location(), *__errno_location()) };
        if let Err(error) = contain(work) {
            self.gap(&format!("the collector failed: {error:#}"), 0);
        }
        // SAFETY: as above.
        unsafe { *errno = saved };
    }
}

unsafe extern "C" {
    fn __errno_location() -> *mut std::ffi::c_int;
}
