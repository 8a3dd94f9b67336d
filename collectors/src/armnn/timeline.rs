//! Follows the entity model, and turns the lives of its entities into slices.
//!
//! ```text
//! network --child--> layer --child--> workload
//!    | execution_of    | connection      | execution_of
//!    v                 v                 v
//! inference          layer      workload_execution <--child-- inference
//! ```
//!
//! An event names neither its entity nor its class: an execution link after it does. Entities are forgotten when
//! they are done, so memory does not grow with the number of inferences.

use foldhash::{HashMap, HashSet};
use tracebus_plugin_api::kinds::armnn::{CONNECTION, INFERENCE, LAYER, NETWORK, WORKLOAD};
use tracebus_plugin_api::{Event, KindId, NameId, Shape, Sink, TrackId, Type, Value};

use super::packets::{Link, Relation};
use super::rows::{number, numbers};

/// Past this, links that wait for what they name are only counted.
const MAX_WAITING_LINKS: usize = 1 << 18;

/// The labels that have a meaning. Their GUIDs depend on the program's C++ library, so only their text tells.
#[derive(Clone, Copy, Default, PartialEq)]
enum Word {
    Name,
    Type,
    Backend,
    ProcessId,
    Child,
    Connection,
    ExecutionOf,
    Network,
    Layer,
    Inference,
    Execution,
    Start,
    End,
    #[default]
    Other,
}

impl Word {
    fn of(text: &str) -> Word {
        match text {
            "name" => Word::Name,
            "type" => Word::Type,
            "backendId" => Word::Backend,
            "processId" => Word::ProcessId,
            "child" => Word::Child,
            "connection" => Word::Connection,
            "execution_of" => Word::ExecutionOf,
            "network" => Word::Network,
            "layer" => Word::Layer,
            "inference" => Word::Inference,
            "workload_execution" => Word::Execution,
            "start_of_life" => Word::Start,
            "end_of_life" => Word::End,
            _ => Word::Other,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Moment {
    pub time_ns: i64,
    pub thread: TrackId,
}

#[derive(Clone, Copy, Default)]
struct Entity {
    ty: Word,
    name: Option<NameId>,
    backend: Option<NameId>,
    process_id: Option<NameId>,
    parent: Option<u64>,
    /// What it is an execution of.
    source: Option<u64>,
    start: Option<Moment>,
    family: Family,
}

/// What has happened to an entity since it was last declared.
#[derive(Clone, Copy, Default)]
struct Family {
    /// For a network, only layers that have a workload count.
    children: u32,
    /// A layer's place among those.
    place: u32,
    last_child: Option<u64>,
    has_run: bool,
}

pub struct Remains {
    pub is_in_inference: bool,
    /// Links and events that had no place in the model.
    pub strays: u64,
}

pub struct Timeline {
    track: TrackId,
    kinds: [KindId; 5],
    inference: NameId,
    labels: HashMap<u64, (Word, NameId)>,
    /// The label of each event class.
    classes: HashMap<u64, u64>,
    entities: HashMap<u64, Entity>,
    events: HashMap<u64, Moment>,
    connections: HashSet<(u64, u64)>,
    waiting: Vec<Link>,
    unresolved: u64,
}

impl Timeline {
    pub fn new(track: TrackId, sink: &mut Sink) -> Self {
        let kinds = [
            numbers(NETWORK, Shape::Slice, &["guid"]).field("process_id", Type::Name),
            numbers(INFERENCE, Shape::Slice, &["guid", "network"]),
            numbers(WORKLOAD, Shape::Slice, &["guid", "network", "inference", "layer"]).field("backend", Type::Name),
            numbers(LAYER, Shape::Row, &["guid", "network"]),
            numbers(CONNECTION, Shape::Row, &["producer", "consumer"]),
        ];
        let (labels, classes, entities, events, connections, waiting, unresolved) = Default::default();
        let (kinds, inference) = (kinds.map(|kind| sink.kind(kind)), sink.name("inference"));
        Timeline { track, kinds, inference, labels, classes, entities, events, connections, waiting, unresolved }
    }

    pub fn label(&mut self, guid: u64, text: &str, name: NameId) {
        self.labels.entry(guid).or_insert_with(|| (Word::of(text), name));
    }

    pub fn entity(&mut self, guid: u64) {
        self.entities.entry(guid).or_default().family = Family::default();
    }

    pub fn class(&mut self, guid: u64, label: u64) {
        self.classes.insert(guid, label);
    }

    pub fn event(&mut self, guid: u64, moment: Moment) {
        self.events.insert(guid, moment);
    }

    /// Threads fill their buffers side by side, so a link may name what has not come yet. It is tried again at the end.
    pub fn link(&mut self, link: Link, sink: &mut Sink) {
        if self.follow(link, sink).is_none() {
            if self.waiting.len() < MAX_WAITING_LINKS { self.waiting.push(link) } else { self.unresolved += 1 }
        }
    }

    fn follow(&mut self, Link { relation, head, tail, attribute, .. }: Link, sink: &mut Sink) -> Option<()> {
        if attribute == 0 || relation == Relation::Data {
            return Some(());
        }
        let attribute = if relation == Relation::Execution { *self.classes.get(&attribute)? } else { attribute };
        match (relation, self.labels.get(&attribute)?.0) {
            (Relation::Label, key) => {
                let (entity, (word, name)) = (self.entities.get_mut(&head)?, *self.labels.get(&tail)?);
                match key {
                    Word::Type => entity.ty = word,
                    Word::Name => entity.name = Some(name),
                    Word::Backend => entity.backend = Some(name),
                    Word::ProcessId => entity.process_id = Some(name),
                    _ => {}
                }
            }
            (Relation::Execution, class) => {
                let (entity, moment) = (self.entities.get_mut(&head)?, self.events.remove(&tail)?);
                match class {
                    Word::Start => entity.start = Some(moment),
                    Word::End => self.close(head, moment.time_ns, false, sink),
                    _ => {}
                }
            }
            (_, Word::Child) => self.adopt(head, tail, sink)?,
            (_, Word::ExecutionOf) => self.entities.get_mut(&tail)?.source = Some(head),
            (_, Word::Connection) if self.connections.insert((head, tail)) => {
                let event = Event::untimed(self.track, sink.name("connection"));
                sink.emit(self.kinds[4], event, &[head, tail].map(number));
            }
            _ => {}
        }
        Some(())
    }

    fn adopt(&mut self, head: u64, tail: u64, sink: &mut Sink) -> Option<()> {
        let (parent, child) = (*self.entities.get(&head)?, self.entities.get_mut(&tail)?);
        if child.parent.is_none() && child.ty == Word::Layer {
            let event = Event::untimed(self.track, child.name.unwrap_or_else(|| sink.name("")));
            sink.emit(self.kinds[3], event, &[tail, head].map(number));
        }
        child.parent.get_or_insert(head);
        if parent.ty != Word::Layer {
            return Some(());
        }
        let Family { children, mut place, last_child, .. } = parent.family;
        if let Some(network) = parent.parent.filter(|_| children == 0).and_then(|guid| self.entities.get_mut(&guid)) {
            place = network.family.children;
            network.family.children = place.saturating_add(1);
        }
        // If the timeline is turned on after loading, every layer claims all workloads. Both come in one order.
        if children == place {
            self.entities.get_mut(&tail)?.parent = Some(head);
        }
        self.entities.get_mut(&head)?.family =
            Family { children: children.saturating_add(1), place, last_child: Some(tail), has_run: false };
        // An input or output layer has a new workload for each inference.
        if let Some(last) = last_child.filter(|last| self.entities.get(last).is_some_and(|it| it.family.has_run)) {
            self.entities.remove(&last);
        }
        Some(())
    }

    fn close(&mut self, guid: u64, end_ns: i64, unfinished: bool, sink: &mut Sink) {
        let Some(entity) = self.entities.remove(&guid) else { return };
        let Some(Moment { time_ns, thread }) = entity.start else {
            // A network that was loaded before the timeline began has no start.
            self.unresolved += u64::from(entity.ty != Word::Network);
            return;
        };
        let span = |track, name| Event::span(track, name, time_ns, end_ns).unfinished(unfinished);
        let optional = |guid: Option<u64>| guid.map_or(Value::Absent, number);
        let text = |name: Option<NameId>| name.map_or(Value::Absent, Value::Name);
        let source = entity.source.and_then(|source| self.entities.get_mut(&source));
        match entity.ty {
            Word::Network => {
                let event = span(self.track, sink.name(&format!("network {guid}")));
                sink.emit(self.kinds[0], event, &[number(guid), text(entity.process_id)]);
            }
            Word::Inference => {
                source.into_iter().for_each(|network| network.start = network.start.or(entity.start));
                sink.emit(self.kinds[1], span(thread, self.inference), &[Some(guid), entity.source].map(optional));
            }
            Word::Execution => {
                let (layer, backend) = source.map_or((None, None), |workload| {
                    workload.family.has_run = true;
                    (workload.parent, workload.backend)
                });
                let known = layer.and_then(|layer| self.entities.get(&layer));
                let name = known.and_then(|layer| layer.name).unwrap_or_else(|| sink.name("<unknown layer>"));
                let network = optional(known.and_then(|layer| layer.parent));
                let values = [number(guid), network, optional(entity.parent), optional(layer), text(backend)];
                sink.emit(self.kinds[2], span(thread, name), &values);
            }
            _ => {}
        }
    }

    /// Closes what is still open, and says what was amiss.
    pub fn finish(mut self, end_ns: i64, sink: &mut Sink) -> Remains {
        for link in std::mem::take(&mut self.waiting) {
            self.unresolved += u64::from(self.follow(link, sink).is_none());
        }
        let is_in_inference = self.entities.values().any(|entity| entity.ty == Word::Inference);
        for ty in [Word::Execution, Word::Inference, Word::Network] {
            let open = self.entities.iter().filter(|(_, entity)| entity.ty == ty && entity.start.is_some());
            let mut open: Vec<u64> = open.map(|(&guid, _)| guid).collect();
            open.sort_unstable();
            open.into_iter().for_each(|guid| self.close(guid, end_ns, true, sink));
        }
        Remains { is_in_inference, strays: self.unresolved + self.events.len() as u64 }
    }
}
