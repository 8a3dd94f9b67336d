//! The `tracebus_host` table, over any [`Outlet`]. The agent and the recorder both hand it to plugins.

use std::ffi::CString;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use tracebus_abi::{self as abi, Text, array, bytes};

use crate::clock::boottime_ns;
use crate::protocol::plugins::{EVENT, EVENT_WORDS, GAP, NOTE, pack};

const MAX_KINDS: usize = 256;
const MAX_FIELDS: usize = 62;
/// With the most fields, an event then still fits a chunk.
const MAX_TEXT_BYTES: usize = 30_000;

/// Where a plugin's calls go.
#[allow(unused_variables)]
pub trait Outlet: Sync + 'static {
    /// The dictionary entry with these bytes.
    fn intern(&self, entry: &[u8]) -> u32;
    /// Writes a record whose body `fill` provides.
    fn write(&self, op: u8, small: u32, body_words: usize, fill: impl FnOnce(&mut [u64]));
    fn ticks(&self) -> u64;
    fn pid(&self) -> i32;
    /// The rest exist in the recorder only.
    fn set_variable(&self, name: &[u8], value: &[u8]) {}
    fn relay_definitions(&self, json: &[u8]) {}
    fn relay_batch(&self, kind: u32, words: &[u64], text: &[u8]) {}
}

/// What `emit` must know of a kind.
#[derive(PartialEq)]
struct Layout {
    entry: u32,
    fields: usize,
    /// A bit for each text field.
    texts: u64,
}

/// A pointer to the table is a pointer to this.
#[repr(C)]
pub struct Host<O> {
    table: abi::Host,
    pub outlet: O,
    /// A kind's id is its position here, plus one.
    kinds: [AtomicPtr<Layout>; MAX_KINDS],
    settings: Vec<(Vec<u8>, CString)>,
}

impl<O: Outlet> Host<O> {
    /// It is never freed: a plugin's threads may call it at any time.
    pub fn new<'a>(outlet: O, settings: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> &'static Self {
        let table = abi::Host {
            version: abi::ABI_VERSION,
            size: size_of::<abi::Host>() as u32,
            now_ns,
            ticks: Self::ticks,
            kind: Self::kind,
            name: Self::name,
            track: Self::track,
            stack: Self::stack,
            emit: Self::emit,
            gap: Self::gap,
            note: Self::note,
            setting: Self::setting,
            pid: Self::pid,
            set_variable: Self::set_variable,
            relay_definitions: Self::relay_definitions,
            relay_batch: Self::relay_batch,
        };
        let settings =
            settings.into_iter().filter_map(|(name, value)| Some((name.to_vec(), CString::new(value).ok()?))).collect();
        Box::leak(Box::new(Host {
            table,
            outlet,
            kinds: [const { AtomicPtr::new(ptr::null_mut()) }; MAX_KINDS],
            settings,
        }))
    }

    pub fn table(&'static self) -> *const abi::Host {
        ptr::from_ref(self).cast()
    }

    pub fn report_gap(&self, reason: &[u8], dropped: u64) {
        self.outlet.write(GAP, self.outlet.intern(&pack([reason])), 1, |body| body[0] = dropped);
    }

    /// Every function below is called with a table from [`Host::table`], and the arguments that the header asks for.
    #[inline(always)]
    unsafe fn of(table: *const abi::Host) -> &'static Self {
        // SAFETY: as just said.
        unsafe { &*table.cast() }
    }

    unsafe extern "C" fn ticks(table: *const abi::Host) -> i64 {
        // SAFETY: see `of`.
        unsafe { Self::of(table) }.outlet.ticks() as i64
    }

    /// 0 past a limit; events of that kind are then counted as malformed.
    unsafe extern "C" fn kind(
        table: *const abi::Host,
        name: Text,
        shape: u32,
        fields: *const abi::Field,
        count: usize,
    ) -> u32 {
        // SAFETY: see `of`. Layouts are never freed.
        unsafe {
            let (host, fields) = (Self::of(table), array(fields, count));
            if fields.len() > MAX_FIELDS {
                return 0;
            }
            let number = |number: u32| number.to_string().into_bytes();
            let parts = fields
                .iter()
                .flat_map(|field| [bytes(field.name).to_vec(), number(field.r#type), bytes(field.unit).to_vec()]);
            let entry = host.outlet.intern(&pack([bytes(name).to_vec(), number(shape)].into_iter().chain(parts)));
            let texts = fields.iter().enumerate().map(|(at, field)| u64::from(field.r#type == abi::TEXT) << at).sum();
            let layout = Box::into_raw(Box::new(Layout { entry, fields: fields.len(), texts }));
            for (slot, id) in host.kinds.iter().zip(1..) {
                match slot.compare_exchange(ptr::null_mut(), layout, AcqRel, Acquire) {
                    Ok(_) => return id,
                    Err(known) if *known == *layout => {
                        drop(Box::from_raw(layout));
                        return id;
                    }
                    Err(_) => {}
                }
            }
            drop(Box::from_raw(layout));
            0
        }
    }

    unsafe extern "C" fn name(table: *const abi::Host, text: Text) -> u32 {
        // SAFETY: see `of`.
        unsafe { Self::of(table).outlet.intern(&pack([bytes(text)])) }
    }

    unsafe extern "C" fn track(table: *const abi::Host, parent: u32, name: Text) -> u32 {
        // SAFETY: see `of`.
        unsafe { Self::of(table).outlet.intern(&pack([parent.to_string().as_bytes(), bytes(name)])) }
    }

    unsafe extern "C" fn stack(table: *const abi::Host, functions: *const Text, count: usize) -> u32 {
        // SAFETY: see `of`.
        unsafe { Self::of(table).outlet.intern(&pack(array(functions, count).iter().map(|&function| bytes(function)))) }
    }

    unsafe extern "C" fn emit(table: *const abi::Host, event: *const abi::Event, values: *const abi::Value) {
        // SAFETY: see `of`. Layouts are never freed.
        unsafe {
            let (host, event) = (Self::of(table), &*event);
            let layout =
                host.kinds.get((event.kind as usize).wrapping_sub(1)).and_then(|slot| slot.load(Acquire).as_ref());
            let layout = layout.filter(|layout| layout.fields == 0 || !values.is_null()).unwrap_or(&Layout {
                entry: 0,
                fields: 0,
                texts: 0,
            });
            let values = array(values, layout.fields);
            match layout.texts & !event.absent {
                0 => host.write_event(layout.entry, event, values, 0, |_| {}),
                texts => host.write_event_with_text(layout.entry, event, values, texts),
            }
        }
    }

    /// `finish` gets the words from the first field on.
    #[inline(always)]
    fn write_event(
        &self,
        kind: u32,
        event: &abi::Event,
        values: &[u64],
        text_words: usize,
        finish: impl FnOnce(&mut [u64]),
    ) {
        self.outlet.write(EVENT | event.flags as u8, kind, EVENT_WORDS + values.len() + text_words, |body| {
            let (common, rest) = body.split_at_mut(EVENT_WORDS);
            let place = u64::from(event.track) | (u64::from(event.name) << 32);
            common.copy_from_slice(&[place, event.start as u64, event.end as u64, event.absent]);
            rest.iter_mut().zip(values).for_each(|(word, value)| *word = *value);
            finish(rest);
        });
    }

    #[inline(never)]
    unsafe fn write_event_with_text(&self, kind: u32, event: &abi::Event, values: &[u64], texts: u64) {
        let (mut found, mut total) = ([&[][..]; MAX_FIELDS], 0);
        let positions = (0..values.len()).filter(|at| texts >> at & 1 != 0);
        for at in positions.clone() {
            // SAFETY: the value of a text field is a C string.
            let text = unsafe { bytes(values[at] as Text) };
            found[at] = &text[..text.len().min(MAX_TEXT_BYTES - total)];
            total += found[at].len();
        }
        self.write_event(kind, event, values, total.div_ceil(8), |rest| {
            let (fields, room) = rest.split_at_mut(values.len());
            let mut next = room.as_mut_ptr().cast::<u8>();
            for at in positions {
                fields[at] = found[at].len() as u64;
                // SAFETY: the room was sized for exactly these texts.
                unsafe {
                    ptr::copy_nonoverlapping(found[at].as_ptr(), next, found[at].len());
                    next = next.add(found[at].len());
                }
            }
        });
    }

    unsafe extern "C" fn gap(table: *const abi::Host, reason: Text, dropped: u64) {
        // SAFETY: see `of`.
        unsafe { Self::of(table).report_gap(bytes(reason), dropped) }
    }

    unsafe extern "C" fn note(table: *const abi::Host, text: Text) {
        // SAFETY: see `of`.
        unsafe { Self::of(table).outlet.write(NOTE, Self::name(table, text), 0, |_| {}) }
    }

    unsafe extern "C" fn setting(table: *const abi::Host, name: Text) -> Text {
        // SAFETY: see `of`.
        let (host, name) = unsafe { (Self::of(table), bytes(name)) };
        host.settings.iter().find(|setting| setting.0 == name).map_or(ptr::null(), |setting| setting.1.as_ptr())
    }

    unsafe extern "C" fn pid(table: *const abi::Host) -> i32 {
        // SAFETY: see `of`.
        unsafe { Self::of(table) }.outlet.pid()
    }

    unsafe extern "C" fn set_variable(table: *const abi::Host, name: Text, value: Text) {
        // SAFETY: see `of`.
        unsafe { Self::of(table).outlet.set_variable(bytes(name), bytes(value)) }
    }

    unsafe extern "C" fn relay_definitions(table: *const abi::Host, json: Text) {
        // SAFETY: see `of`.
        unsafe { Self::of(table).outlet.relay_definitions(bytes(json)) }
    }

    unsafe extern "C" fn relay_batch(table: *const abi::Host, kind: u32, words: *const u64, count: usize, text: Text) {
        // SAFETY: see `of`.
        unsafe { Self::of(table).outlet.relay_batch(kind, array(words, count), bytes(text)) }
    }
}

extern "C" fn now_ns(_: *const abi::Host) -> i64 {
    boottime_ns() as i64
}
