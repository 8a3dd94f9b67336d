//! Arm NN's entity model, in the form that its own tests print.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use serde::Serialize;
use tracebus_plugin_api::kinds::armnn;
use tracebus_plugin_api::{Batch, Catalog, NameId, TrackId};

use super::{Answer, View, ViewOptions};
use crate::text::printable;

/// By the track of each stream.
#[derive(Default)]
pub struct Model(BTreeMap<TrackId, Stream>);

#[derive(Default)]
struct Stream {
    counts: Counts,
    labels: HashMap<u64, NameId>,
    entities: BTreeSet<u64>,
    classes: HashMap<u64, u64>,
    links: Vec<Link>,
    /// GUID, time and tid.
    events: Vec<(u64, i64, i64)>,
}

struct Link {
    position: u64,
    relation: NameId,
    guid: u64,
    head: u64,
    tail: u64,
    attribute: u64,
}

#[derive(Default, Serialize)]
struct Counts {
    packets: BTreeMap<String, u64>,
    counters: u64,
    label_messages: u64,
    labels_distinct: usize,
    entity_messages: u64,
    entities_distinct: usize,
    event_classes: usize,
    relationships: usize,
    retention_links: usize,
    execution_links: usize,
    data_links: usize,
    label_links: usize,
    events: usize,
    /// Links to what the stream does not declare.
    model_errors: usize,
}

#[derive(Serialize)]
struct Findings<'a> {
    streams: Vec<Described<'a>>,
}

#[derive(Serialize)]
struct Described<'a> {
    process: &'a str,
    pid: i64,
    counts: Counts,
    model: Vec<String>,
    events: Vec<(u64, i64, i64)>,
}

impl View for Model {
    fn take(&mut self, catalog: &Catalog, batch: &Batch) {
        let kind = catalog.kind(batch.kind);
        let fields =
            ["guid", "label", "head", "tail", "attribute", "position", "thread", "count"].map(|it| kind.position(it));
        for row in batch.rows(kind).take_while(|_| armnn::is_model(kind)) {
            let [guid, label, head, tail, attribute, position, thread, count] =
                fields.map(|field| row.get(field).integer().unwrap_or(0) as u64);
            let event = row.event();
            let stream = self.0.entry(event.track).or_default();
            match kind.name.as_str() {
                armnn::LABEL => {
                    stream.counts.label_messages += 1;
                    stream.labels.entry(guid).or_insert(event.name);
                }
                armnn::ENTITY => {
                    stream.counts.entity_messages += 1;
                    stream.entities.insert(guid);
                }
                armnn::EVENT_CLASS => _ = stream.classes.insert(guid, label),
                armnn::RELATIONSHIP => {
                    stream.links.push(Link { position, relation: event.name, guid, head, tail, attribute })
                }
                armnn::EVENT => stream.events.push((guid, event.start_ns, thread as i64)),
                armnn::COUNTER_INFO => stream.counts.counters += 1,
                armnn::PACKETS => _ = stream.counts.packets.insert(catalog.name(event.name).into(), count),
                _ => {}
            }
        }
    }

    fn finish(self: Box<Self>, catalog: &Catalog, _: &ViewOptions, answer: &Answer) -> Result<()> {
        ensure!(
            !self.0.is_empty(),
            "there is no Arm NN model; record with `--profile armnn`, and name the output folder"
        );
        let streams = self.0.into_iter().map(|(track, stream)| stream.describe(track, catalog)).collect();
        answer.give(&Findings { streams })
    }
}

/// An entity's attributes, and its links by the order in which their families are printed.
#[derive(Default)]
struct Entity<'a> {
    attributes: BTreeMap<&'a str, &'a str>,
    connections: Vec<&'a Link>,
    children: Vec<u64>,
    executions: Vec<u64>,
    events: Vec<(u64, &'a str)>,
}

impl Stream {
    fn describe(mut self, track: TrackId, catalog: &Catalog) -> Described<'_> {
        self.links.sort_unstable_by_key(|link| link.position);
        self.events.sort_unstable();
        let (model, model_errors) = self.lines(catalog);
        let links = |relation| self.links.iter().filter(|link| catalog.name(link.relation) == relation).count();
        let counts = Counts {
            labels_distinct: self.labels.len(),
            entities_distinct: self.entities.len(),
            event_classes: self.classes.len(),
            relationships: self.links.len(),
            retention_links: links("retention"),
            execution_links: links("execution"),
            data_links: links("data"),
            label_links: links("label"),
            events: self.events.len(),
            model_errors,
            ..self.counts
        };
        let (process, pid) = catalog.process_of(track).unwrap_or((track, 0));
        Described { process: &catalog.track(process).name, pid, counts, model, events: self.events }
    }

    /// Also returns how many links could not be followed.
    fn lines(&self, catalog: &Catalog) -> (Vec<String>, usize) {
        let mut entities: BTreeMap<u64, Entity> = self.entities.iter().map(|&guid| (guid, Entity::default())).collect();
        let events: HashSet<u64> = self.events.iter().map(|event| event.0).collect();
        let label = |guid: &u64| self.labels.get(guid).map(|&name| catalog.name(name));
        let mut errors = 0;
        for link in &self.links {
            let entity_at_tail = || self.entities.contains(&link.tail).then_some(link.tail);
            let followed = entities.get_mut(&link.head).and_then(|head| {
                match catalog.name(link.relation) {
                    "label" => _ = head.attributes.entry(label(&link.attribute)?).or_insert(label(&link.tail)?),
                    "execution" => {
                        head.events.push((*events.get(&link.tail)?, label(self.classes.get(&link.attribute)?)?))
                    }
                    "retention" => match label(&link.attribute)? {
                        "connection" => head.connections.push(entity_at_tail().and(Some(link))?),
                        "child" => head.children.push(entity_at_tail()?),
                        "execution_of" => head.executions.push(entity_at_tail()?),
                        _ => {}
                    },
                    _ => {}
                }
                Some(())
            });
            errors += usize::from(followed.is_none());
        }
        let heading = |guid: &u64| {
            // The pid is left out, so that the models of two runs can be compared.
            let shown = |(&key, &value): (&&str, &&str)| {
                format!(" {key} = {}", if key == "processId" { "[processId]" } else { value })
            };
            format!("Entity [{guid}]{}", entities[guid].attributes.iter().map(shown).collect::<String>())
        };
        let mut lines = Vec::new();
        for (guid, entity) in &entities {
            lines.push(heading(guid));
            lines.extend(entity.connections.iter().map(|Link { guid, head, tail, .. }| {
                format!("   connection [{guid}] from entity [{head}] to entity [{tail}]")
            }));
            lines.extend(entity.children.iter().map(|child| format!("   child: {}", heading(child))));
            lines.extend(entity.executions.iter().map(|execution| format!("   execution: {}", heading(execution))));
            lines.extend(entity.events.iter().map(|(event, class)| format!("   event: [{event}] class [{class}]")));
        }
        (lines, errors)
    }
}

impl fmt::Display for Findings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for stream in &self.streams {
            if self.streams.len() > 1 {
                writeln!(f, "--- {} {}", printable(stream.process), stream.pid)?;
            }
            stream.model.iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        }
        Ok(())
    }
}
