//! Plugins that go wrong. It is built both as a library to load and, by `faulty_tracebus.rs`, as a binary.

use std::path::Path;

use tracebus_plugin_api::anyhow::bail;
use tracebus_plugin_api::*;

settings! {
    /// Emits one event, then goes wrong.
    struct Faulty {
        /// `panic`, `error`, `values` or `start`.
        how: String = "panic".into(),
    }
}

settings! {
    /// Goes wrong inside the program.
    struct FaultyInside {}
}

register!(Plugin::collector::<Faulty>("faulty"));
register!(Plugin::in_program::<FaultyInside>("faulty-inside"));
register!(Plugin::exporter::<Faulty>("faulty"));
export_plugin!();

impl Faulty {
    fn go_wrong(&self) -> Result<()> {
        assert!(self.how != "panic", "on purpose");
        bail!("on purpose")
    }
}

struct Running(Faulty, TrackId);

impl CollectorConfig for Faulty {
    fn start(&self, launch: &mut Launch, _: &mut Sink) -> Result<Box<dyn Collector>> {
        if self.how == "start" {
            self.go_wrong()?;
        }
        launch.environment.push(("FROM_PLUGIN".into(), "set".into()));
        Ok(Box::new(Running(self.clone(), launch.host)))
    }
}

impl Collector for Running {
    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        let (kind, name) = (sink.kind(Kind::new("last.words", Shape::Instant)), sink.name("goodbye"));
        sink.emit(kind, Event::at(self.1, name, run.now_ns), &[]);
        if self.0.how == "values" {
            sink.emit(kind, Event::at(self.1, name, run.now_ns), &[Value::Int(1)]);
        }
        self.0.go_wrong()
    }
}

impl ProgramCollector for FaultyInside {
    fn start(&self, emitter: Emitter) -> Result<()> {
        let (kind, name) =
            (emitter.kind(&Kind::new("inside", Shape::Slice).field("text", Type::Text)), emitter.name("slice"));
        emitter.slice(kind, name, emitter.ticks(), &[Value::Text("fine")]);
        emitter.slice(kind, name, emitter.ticks(), &[Value::Int(1)]);
        emitter.guard(|| panic!("in a hook"));
        panic!("at the start")
    }
}

impl ExporterConfig for Faulty {
    fn open(&self, folder: &Path) -> Result<Box<dyn Exporter>> {
        std::fs::write(folder.join("half.txt"), "")?;
        Ok(Box::new(self.clone()))
    }
}

impl Exporter for Faulty {
    fn write(&mut self, _: &Catalog, _: &Batch) -> Result<()> {
        self.go_wrong()
    }

    fn finish(self: Box<Self>, _: &Catalog) -> Result<()> {
        Ok(())
    }
}
