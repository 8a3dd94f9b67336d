//! A source that turns a `.ninja_log` into a timeline of the build.

use std::io::{BufRead, BufReader};

use tracebus_plugin_api::*;

settings! {
    /// The log of the Ninja build system.
    struct NinjaLog {}
}

register!(Plugin::source::<NinjaLog>("ninja-log"));

impl Source for NinjaLog {
    fn recognizes(&self, input: &dyn Input) -> bool {
        input.head().starts_with(b"# ninja log v")
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (kind, host) = (sink.kind(Kind::new("build.step", Shape::Slice)), input.add_host(sink));
        // Steps overlap freely; exporters give them lanes.
        let track = sink.track(Track::new(host, "build", Role::Group));
        for (line, number) in BufReader::new(input.open()?).lines().zip(1..).skip(1) {
            match step(&line?) {
                Some((start_ns, end_ns, output)) => {
                    let name = sink.name(output);
                    sink.emit(kind, Event::span(track, name, start_ns, end_ns), &[]);
                }
                None => sink.gap(format!("{}:{number}: this is not a build step", input.path().display()), 1, None),
            }
        }
        Ok(())
    }
}

/// A line has the start and end in milliseconds, a modification time, and the file made.
fn step(line: &str) -> Option<(i64, i64, &str)> {
    let mut cells = line.split('\t');
    let mut time_ns = || cells.next()?.parse::<i64>().ok()?.checked_mul(1_000_000);
    Some((time_ns()?, time_ns()?, cells.nth(1)?))
}
