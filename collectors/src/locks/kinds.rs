//! The kinds of events that `locks` writes.

use tracebus_agent::protocol::locks::{FUNCTIONS, Family};
use tracebus_plugin_api::kinds::{LOCK_CALL, LOCK_DEADLOCK, LOCK_HELD, LOCK_RELEASE, THREAD_CALL};
use tracebus_plugin_api::{Event, Kind, KindId, NameId, Shape, Sink, TrackId, Type, Value};

#[derive(Clone, Copy)]
pub struct Call {
    pub thread: TrackId,
    /// A position in `FUNCTIONS`.
    pub function: u8,
    pub lock: u64,
    pub start_ns: i64,
}

impl Call {
    #[inline(always)]
    pub fn family(self) -> Family {
        FUNCTIONS[usize::from(self.function)].1
    }
}

pub struct Kinds {
    pub call: KindId,
    /// The same name as `call`, whose many events would pay for these further fields.
    pub wait: KindId,
    pub held: KindId,
    pub release: KindId,
    pub acquire: KindId,
    pub deadlock: KindId,
    pub released: NameId,
    pub acquired: NameId,
    thread_call: KindId,
    functions: Vec<NameId>,
    /// In the order of the first families.
    holds: [NameId; 4],
}

/// A value that is left out unless it says something, so that the usual event carries few arguments.
#[inline(always)]
pub fn present(condition: bool, value: Value<'static>) -> Value<'static> {
    if condition { value } else { Value::Absent }
}

#[inline(always)]
pub fn result(error: u32) -> Value<'static> {
    present(error != 0, Value::Int(error.into()))
}

#[inline(always)]
pub fn lock_id(number: u64) -> Value<'static> {
    present(number != 0, Value::Uint(number))
}

impl Kinds {
    pub fn declare(sink: &mut Sink) -> Self {
        let of_lock = |name, shape| Kind::new(name, shape).field("lock", Type::Address);
        let described =
            |kind: Kind| kind.field("lock_id", Type::Uint).field("lock_name", Type::Name).field("stack", Type::Stack);
        let call = of_lock(LOCK_CALL, Shape::Slice).field("contended", Type::Bool).field("result", Type::Int);
        let wait = described(call.clone()).field("holder_tid", Type::Int).field("holder_stack", Type::Stack);
        let release = described(of_lock(LOCK_RELEASE, Shape::Instant)).field("caused", Type::Uint).unit("ns");
        let deadlock = described(of_lock(LOCK_DEADLOCK, Shape::Instant)).field("holder_tid", Type::Int);
        let arguments = ["arg0", "arg1", "arg2", "arg3"].into_iter();
        let thread_call =
            arguments.fold(Kind::new(THREAD_CALL, Shape::Slice), |it, name| it.field(name, Type::Address));
        Kinds {
            call: sink.kind(call),
            wait: sink.kind(wait),
            held: sink.kind(of_lock(LOCK_HELD, Shape::Slice).field("lock_id", Type::Uint)),
            release: sink.kind(release.field("handover", Type::FlowOut)),
            acquire: sink.kind(of_lock("lock.acquire", Shape::Instant).field("handover", Type::FlowIn)),
            deadlock: sink.kind(deadlock.field("cycle", Type::Uint).field("position", Type::Uint)),
            thread_call: sink.kind(thread_call.field("return", Type::Int)),
            released: sink.name("released"),
            acquired: sink.name("acquired"),
            functions: FUNCTIONS.iter().map(|(name, _)| sink.name(name)).collect(),
            holds: ["mutex held", "read lock held", "write lock held", "spin lock held"].map(|name| sink.name(name)),
        }
    }

    #[inline(always)]
    pub fn name_of(&self, call: Call) -> NameId {
        self.functions[usize::from(call.function)]
    }

    /// A condition wait takes back its mutex.
    #[inline(always)]
    pub fn name_of_hold(&self, family: Family) -> NameId {
        *self.holds.get(family as usize).unwrap_or(&self.holds[0])
    }

    pub fn emit_thread_call(&self, event: Event, arguments: [u64; 4], result: Option<u32>, sink: &mut Sink) {
        let [first, second, third, fourth] = arguments.map(|word| present(word != 0, Value::Address(word)));
        let result = result.map_or(Value::Absent, |result| Value::Int(result.into()));
        sink.emit(self.thread_call, event, &[first, second, third, fourth, result]);
    }

    pub fn emit_unfinished(&self, call: Call, time_ns: i64, sink: &mut Sink) {
        let event = Event::span(call.thread, self.name_of(call), call.start_ns, time_ns).unfinished(true);
        match call.family() {
            Family::Thread => self.emit_thread_call(event, [call.lock, 0, 0, 0], None, sink),
            _ => sink.emit(self.call, event, &[Value::Address(call.lock), Value::Absent, Value::Absent]),
        }
    }
}
