//! The events of a trace that tracebus wrote. A slice has its rows among its arguments, as `NAME.FIELD`.

use tracebus_plugin_api::kinds::armnn;
use tracebus_plugin_api::{Event, Kind, Shape, Sink};

use crate::sources::import::{Arg, OwnKinds, OwnedArguments};

/// Bounds the search for the kind of a row.
const MAX_ROW_KINDS: usize = 1024;

#[derive(Default)]
pub struct Own {
    pub kinds: OwnKinds,
    row_kinds: Vec<usize>,
}

impl Own {
    pub fn declare(&mut self, kinds: Vec<Kind>, sink: &mut Sink) {
        for (number, kind) in kinds.into_iter().enumerate() {
            if kind.shape == Shape::Row && !armnn::is_model(&kind) && self.row_kinds.len() < MAX_ROW_KINDS {
                self.row_kinds.push(number);
            }
            self.kinds.declare(kind, sink);
        }
    }

    pub fn emit(&mut self, number: usize, event: Event, arguments: &OwnedArguments, sink: &mut Sink) {
        let Some(kind) = self.kinds.get(number) else { return };
        if kind.shape == Shape::Row {
            let prefix = format!("{}.", sink.catalog().name(event.name));
            let fields = arguments.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)));
            let is_untimed = arguments.get("untimed") == Arg::Bool(true);
            let event = if is_untimed { Event::untimed(event.track, event.name) } else { event };
            return self.kinds.emit(number, event, fields, sink);
        }
        let others = arguments.iter().filter(|(key, _)| !self.row_kinds.is_empty() && kind.position(key).is_none());
        let mut rows = Vec::<(&str, Vec<(&str, Arg)>)>::new();
        for ((name, field), value) in others.filter_map(|(key, value)| Some((key.rsplit_once('.')?, value))) {
            match rows.last_mut().filter(|row| row.0 == name && row.1.iter().all(|it| it.0 != field)) {
                Some((_, fields)) => fields.push((field, value)),
                None => rows.push((name, vec![(field, value)])),
            }
        }
        self.kinds.emit(number, event, arguments.iter(), sink);
        for (name, fields) in rows {
            // The file does not name the kind of such a row. A wrong guess shows in the counts of the summary.
            let holds_all = |kind: &Kind| fields.iter().all(|&(key, value)| OwnKinds::fits(kind, key, value));
            let holders =
                self.row_kinds.iter().filter_map(|&it| Some((it, self.kinds.get(it).filter(|it| holds_all(it))?)));
            if let Some((number, _)) = holders.min_by_key(|(_, kind)| kind.fields.len()) {
                let row = Event::at(event.track, sink.name(name), event.start_ns);
                self.kinds.emit(number, row, fields, sink);
            }
        }
    }
}
