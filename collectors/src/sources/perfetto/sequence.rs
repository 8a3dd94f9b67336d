//! The state that the packets of one sequence share: interned strings, defaults and clocks.

use foldhash::HashMap;
use tracebus_plugin_api::{Sink, StackId};

use super::samples::Callstacks;
use super::schema::{Annotation, ClockSnapshot, Entry, Interned, Scalar, text};
use crate::sources::import::{Arg, OwnedArguments};

const REALTIME: u32 = 1;
const BOOTTIME: u32 = 6;
const SEQUENCE_CLOCKS: std::ops::Range<u32> = 64..128;
/// Our exporter gives the text of a stack an id this far above that of its frames.
const STACK_TEXT_OFFSET: u64 = (1 << 33) - 1;

#[derive(Clone, Copy)]
struct Clock {
    /// Trace time minus this clock's, in nanoseconds.
    offset_ns: i64,
    unit_ns: i64,
    /// The last reading, if timestamps count from packet to packet.
    last: Option<i64>,
}

/// The clocks that all sequences share.
#[derive(Default)]
pub struct Clocks {
    primary: Option<u32>,
    known: HashMap<u32, Clock>,
}

impl Clocks {
    /// The wall-clock time at which trace time is 0.
    pub fn origin_ns(&self) -> Option<i64> {
        self.known.get(&REALTIME)?.offset_ns.checked_neg()
    }
}

#[derive(Default)]
pub struct Sequence {
    pub categories: HashMap<u64, String>,
    pub event_names: HashMap<u64, String>,
    annotation_names: HashMap<u64, String>,
    strings: HashMap<u64, String>,
    /// The strings that stand for stacks in our own traces.
    stacks: HashMap<u64, StackId>,
    pub launch_names: HashMap<u64, String>,
    pub callstacks: Callstacks,
    pub default_track: Option<u64>,
    pub default_clock: Option<u32>,
    clocks: HashMap<u32, Clock>,
}

impl Sequence {
    pub fn clear(&mut self) {
        *self = Sequence { clocks: std::mem::take(&mut self.clocks), ..Sequence::default() };
    }

    pub fn intern(&mut self, new: Interned) {
        self.callstacks.intern(&new);
        let tables = [
            (&mut self.categories, new.categories),
            (&mut self.event_names, new.event_names),
            (&mut self.annotation_names, new.annotation_names),
            (&mut self.strings, new.strings),
            (&mut self.launch_names, new.launch_names),
        ];
        for (table, entries) in tables {
            table.extend(entries.into_iter().map(|Entry { iid, text: bytes }| (iid, text(&bytes).into_owned())));
        }
    }

    pub fn synchronize(&mut self, snapshot: &ClockSnapshot, shared: &mut Clocks) {
        let primary = *shared.primary.get_or_insert(snapshot.primary.unwrap_or(BOOTTIME));
        let reading_ns =
            |clock: &super::schema::Clock| (clock.timestamp as i64).wrapping_mul(clock.unit_ns.unwrap_or(1) as i64);
        let through_other = |clock| Some(reading_ns(clock).wrapping_add(shared.known.get(&clock.id)?.offset_ns));
        let direct = snapshot.clocks.iter().find(|clock| clock.id == primary).map(reading_ns);
        let Some(now_ns) = direct
            .or_else(|| snapshot.clocks.iter().find_map(through_other))
            .or(snapshot.clocks.first().map(reading_ns))
        else {
            return;
        };
        for clock in &snapshot.clocks {
            let (unit_ns, last) =
                (clock.unit_ns.unwrap_or(1) as i64, clock.is_incremental.then_some(clock.timestamp as i64));
            let table = if SEQUENCE_CLOCKS.contains(&clock.id) { &mut self.clocks } else { &mut shared.known };
            table.insert(clock.id, Clock { offset_ns: now_ns.wrapping_sub(reading_ns(clock)), unit_ns, last });
        }
    }

    /// Every timestamp must pass through here, since it may advance its clock. `None` if that clock is unknown.
    pub fn time_ns(&mut self, timestamp: u64, clock: Option<u32>, shared: &mut Clocks) -> Option<i64> {
        let Some(id) = clock.or(self.default_clock) else { return Some(timestamp as i64) };
        let clock = match (SEQUENCE_CLOCKS.contains(&id), shared.known.get_mut(&id)) {
            (true, _) => self.clocks.get_mut(&id)?,
            (false, Some(clock)) => clock,
            (false, None) => return Some(timestamp as i64),
        };
        let reading = clock.last.unwrap_or(0).wrapping_add(timestamp as i64);
        clock.last = clock.last.and(Some(reading));
        Some(reading.wrapping_mul(clock.unit_ns).wrapping_add(clock.offset_ns))
    }

    /// Finds the frames of the arguments that are stacks.
    pub fn resolve_stacks(&mut self, annotations: &[Annotation], sink: &mut Sink) {
        for annotation in annotations.iter().flat_map(|it| it.entries.iter().chain([it])) {
            if let Some(Scalar::TextIid(iid @ STACK_TEXT_OFFSET..)) = annotation.value {
                self.stacks.extend(self.callstacks.resolve(iid - STACK_TEXT_OFFSET, sink).map(|stack| (iid, stack)));
            }
        }
    }

    /// Nested values get keys such as `outer.inner` and `list[0]`.
    pub fn read_annotations(&self, annotations: &[Annotation], prefix: &str, out: &mut OwnedArguments) {
        for annotation in annotations {
            let name = annotation
                .name_iid
                .and_then(|iid| self.annotation_names.get(&iid))
                .map_or_else(|| text(&annotation.name), Into::into);
            if prefix.is_empty() {
                self.read_value(annotation, &name, out)
            } else {
                self.read_value(annotation, &format!("{prefix}.{name}"), out)
            }
        }
    }

    fn read_value(&self, annotation: &Annotation, key: &str, out: &mut OwnedArguments) {
        match &annotation.value {
            Some(Scalar::Bool(value)) => out.push(key, Arg::Bool(*value)),
            Some(Scalar::Uint(value)) => out.push(key, Arg::Uint(*value)),
            Some(Scalar::Int(value)) => out.push(key, Arg::Int(*value)),
            Some(Scalar::Double(value)) => out.push(key, Arg::Float(*value)),
            Some(Scalar::Pointer(value)) => out.push(key, Arg::Address(*value)),
            Some(Scalar::Text(bytes) | Scalar::Json(bytes)) => out.push(key, Arg::Text(&text(bytes))),
            Some(Scalar::TextIid(iid)) if let Some(&stack) = self.stacks.get(iid) => out.push(key, Arg::Stack(stack)),
            Some(Scalar::TextIid(iid)) => out.push(key, self.strings.get(iid).map_or(Arg::Absent, |it| Arg::Text(it))),
            None => {
                self.read_annotations(&annotation.entries, key, out);
                annotation
                    .items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| self.read_value(item, &format!("{key}[{index}]"), out));
            }
        }
    }
}
