//! A collector that charts the program's open files, which shows a descriptor leak long before it hits the limit.
//!
//! The same source is a library to load (`cargo build -p tracebus-plugin-api --example open_files`), and is linked
//! into the custom tracebus in `examples/custom` at the root of the repository.

use tracebus_plugin_api::*;

settings! {
    /// The number of files that the program has open.
    struct Settings {
        /// Milliseconds between two counts.
        period_ms: u32 = 50,
    }
}

register!(Plugin::collector::<Settings>("open-files"));
export_plugin!();

struct OpenFiles {
    kind: KindId,
    track: TrackId,
    name: NameId,
    period_ns: i64,
    next_ns: i64,
}

impl CollectorConfig for Settings {
    fn start(&self, launch: &mut Launch, sink: &mut Sink) -> Result<Box<dyn Collector>> {
        Ok(Box::new(OpenFiles {
            kind: sink.kind(Kind::new("open_files", Shape::Counter).field("count", Type::Uint).unit("files")),
            track: sink.track(Track::new(launch.host, "descriptors", Role::Group)),
            name: sink.name("open files"),
            period_ns: i64::from(self.period_ms) * 1_000_000,
            next_ns: 0,
        }))
    }
}

impl Collector for OpenFiles {
    fn poll(&mut self, run: &Run, sink: &mut Sink) -> Result<()> {
        // The folder is gone once the program has ended.
        if run.now_ns >= self.next_ns
            && let Ok(files) = std::fs::read_dir(format!("/proc/{}/fd", run.pid))
        {
            self.next_ns = run.now_ns + self.period_ns;
            sink.emit(self.kind, Event::at(self.track, self.name, run.now_ns), &[Value::Uint(files.count() as u64)]);
        }
        Ok(())
    }
}

#[test]
fn counts_the_files_of_the_given_process() -> Result<()> {
    let mut sink = testing::TestSink::new();
    let mut launch = Launch::new(sink.track(Track::new(None, "host", Role::Group)));
    let mut collector = Settings::default().start(&mut launch, &mut sink)?;
    let pid = std::process::id() as i32;
    collector.poll(&Run { pid, now_ns: 0 }, &mut sink)?;
    let _one_more = std::fs::File::open("/dev/null")?;
    collector.poll(&Run { pid, now_ns: 1 }, &mut sink)?;
    collector.poll(&Run { pid, now_ns: 50_000_000 }, &mut sink)?;
    let counts: Vec<u64> = sink.events().iter().map(|event| event.fields["count"].parse().unwrap()).collect();
    assert_eq!(counts, [counts[0], counts[0] + 1]);
    Ok(())
}
