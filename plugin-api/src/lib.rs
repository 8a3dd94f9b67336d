//! The event model of tracebus, and the traits that its plugins implement.
//!
//! Collectors and file sources write events to a [`Sink`]. The sink packs them into [`Batch`]es,
//! and the bus hands those to every [`Exporter`], together with a [`Catalog`] of the kinds, tracks
//! and names that they refer to.
//!
//! ```
//! use tracebus_plugin_api::{Event, Kind, Role, Shape, Track, Type, Value, testing::TestSink};
//!
//! let mut sink = TestSink::new();
//! let request = sink.kind(Kind::new("http.request", Shape::Slice).field("status", Type::Uint));
//! let track = sink.track(Track::new(None, "server", Role::Group));
//! let name = sink.name("GET /");
//! sink.emit(request, Event::span(track, name, 100, 350), &[Value::Uint(200)]);
//!
//! let events = sink.events();
//! assert_eq!(events[0].duration_ns, 250);
//! assert_eq!(events[0].fields["status"], "200");
//! ```

mod batch;
mod catalog;
mod clock;
mod collector;
mod exporter;
mod ids;
mod kind;
pub mod kinds;
mod loaded;
mod registry;
mod relay;
mod settings;
mod sink;
mod source;
mod suggest;
mod summary;
mod tasks;
pub mod testing;
mod track;
mod value;
mod windows;

pub use anyhow::{self, Result};
pub use batch::{Batch, Event, Row};
pub use catalog::{Catalog, Definition, Frame, Message};
pub use clock::ClockMap;
pub use collector::{AgentVariable, Claim, Collector, CollectorConfig, Launch, Notice, Run, Stream};
pub use exporter::{Exporter, ExporterConfig};
pub use ids::{FlowId, FlowScope, FrameId, KindId, NameId, StackId, TrackId};
pub use inventory::submit as register;
pub use kind::{Field, Kind, Shape, Type};
#[doc(hidden)]
pub use loaded::collector_table;
pub use loaded::{Emitter, EmitterKind, ProgramCollector, Ticks};
pub use registry::{Configured, Part, Plugin, contain};
pub use relay::Relay;
pub use settings::{SettingsError, Time, schema_of};
pub use sink::Sink;
pub use source::{Input, Source, check_unpacked, rank_in_name};
pub use suggest::suggest;
pub use summary::{Gap, Summary, Totals};
pub use tasks::Tasks;
pub use track::{Role, Track};
pub use value::Value;
pub use windows::{Spans, Windows};
pub use {schemars, serde, tracebus_abi as abi};
