//! What all formats must agree on.

use std::process::Command;

use serde_json::{Value as Json, json};
use tracebus_plugin_api::kinds::Kernel;
use tracebus_plugin_api::{Event, Frame, Kind, Role, Shape, Track, Type, Value};

use crate::harness::{ALL_FORMATS, Scratch};
use crate::support::output_of;

fn awkward_texts() -> Vec<String> {
    let texts = [
        "a,b",
        "say \"hi\"",
        "two\nlines\r\n",
        "nul\0byte",
        "=1+1",
        "'=1",
        "-x",
        "@y",
        "operator\"\"s",
        "'); DROP TABLE x; --",
        "\x1b[2J",
        "é✓",
    ];
    texts.into_iter().map(String::from).chain(["long".repeat(1250)]).collect()
}

/// Undoes the apostrophe that keeps a spreadsheet from running a cell, after checking that it is there.
fn unguarded(cell: &str) -> &str {
    assert!(!cell.starts_with(['=', '+', '-', '@', '\t', '\r']), "a spreadsheet would run {cell:?}");
    cell.strip_prefix('\'')
        .filter(|rest| rest.trim_start_matches('\'').starts_with(['=', '+', '-', '@']))
        .unwrap_or(cell)
}

#[test]
fn awkward_text_is_the_same_in_every_format_and_stays_text() {
    let scratch = Scratch::new();
    let run = scratch.export(ALL_FORMATS, |sink, thread| {
        let (kind, kernel) =
            (sink.kind(Kind::new("text", Shape::Slice).field("value", Type::Text)), sink.kind(Kernel::kind()));
        let queue =
            sink.track(Track::new(sink.catalog().track(thread).parent, "queue", Role::Queue { queue: 1, stream: 1 }));
        for (start, text) in (0..).step_by(100).zip(awkward_texts()) {
            let name = sink.name(&text);
            sink.emit(kind, Event::span(thread, name, start, start + 1), &[Value::Text(&text)]);
            sink.emit(
                kernel,
                Event::span(queue, name, start, start + if text.contains('\x1b') { 99 } else { 1 }),
                &Kernel::default().values(),
            );
        }
    });
    let texts: Vec<_> = awkward_texts().iter().map(|text| text.replace('\0', "␀")).collect();
    let twice: Json = texts.iter().map(|text| json!([text, text])).collect();
    assert_eq!(
        run.perfetto("name, extract_arg(arg_set_id, 'debug.value')", "slice WHERE category = 'text' ORDER BY ts"),
        twice
    );
    assert_eq!(run.sqlite("SELECT name, value FROM kind_text ORDER BY start"), twice);
    assert_eq!(
        run.csv("text").iter().map(|row| json!([unguarded(&row["Name"]), unguarded(&row["value"])])).collect::<Json>(),
        twice
    );
    assert_eq!(run.sqlite("SELECT name, name FROM kernels ORDER BY start"), twice);
    assert_eq!(run.csv("kernel_trace").iter().map(|row| unguarded(&row["Kernel_Name"])).collect::<Vec<_>>(), texts);
    assert!(!run.stderr.contains('\x1b') && run.stderr.contains("\\u{1b}[2J"));
}

#[test]
fn awkward_names_of_kinds_and_fields_stay_names() {
    let scratch = Scratch::new();
    let run = scratch.export(ALL_FORMATS, |sink, thread| {
        let name = sink.name("event");
        for kind in ["../../escape", "summary", "it's \"x\"", "Same", "same"] {
            let kind = sink.kind(Kind::new(kind, Shape::Slice).field("a\"b'.c", Type::Int).field("=f", Type::Int));
            sink.emit(kind, Event::span(thread, name, 0, 1), &[Value::Int(1), Value::Int(2)]);
        }
    });
    assert_eq!(run.sqlite("SELECT \"a\"\"b'.c\", \"=f\" FROM kind_it_s__x_"), json!([[1, 2]]));
    for stem in ["_._.._escape", "summary_2", "it_s__x_", "Same", "same_2"] {
        assert_eq!(run.csv(stem)[0]["'=f"], "2");
    }
}

#[test]
fn every_shape_and_field_type_reaches_every_format() {
    let scratch = Scratch::new();
    let run = scratch.export(ALL_FORMATS, |sink, thread| {
        let (name, word, flow) = (sink.name("event"), sink.name("word"), sink.flow_scope().flow(5));
        let stack = sink.stack(&["outer", "inner"].map(Frame::named));
        let fields = [
            ("int", Value::Int(-3)),
            ("huge", Value::Uint(u64::MAX)),
            ("address", Value::Address(0xbeef)),
            ("float", Value::Float(0.25)),
            ("bool", Value::Bool(true)),
            ("interned", Value::Name(word)),
            ("text", Value::Text("free")),
            ("stack", Value::Stack(stack)),
            ("flow", Value::FlowOut(flow)),
        ];
        let shapes = [
            ("slice", Shape::Slice),
            ("instant", Shape::Instant),
            ("sample", Shape::Sample),
            ("counter", Shape::Counter),
            ("row", Shape::Row),
        ];
        for (time, (label, shape)) in (10..).step_by(10).zip(shapes) {
            let kind = fields
                .iter()
                .fold(Kind::new(label, shape), |kind, (name, value)| kind.field(*name, value.ty().unwrap()));
            let event = if shape == Shape::Row {
                Event::untimed(thread, name)
            } else {
                Event::span(thread, name, time, time + i64::from(time == 10))
            };
            let kind = sink.kind(kind);
            sink.emit(kind, event, &fields.map(|field| field.1));
        }
        let (detail, name) =
            (sink.kind(Kind::new("detail", Shape::Row).field("hits", Type::Uint)), sink.name("line 7"));
        sink.emit(detail, Event::at(thread, name, 10), &[Value::Uint(42)]);
    });
    let columns = ["int", "huge", "address", "float", "bool", "interned", "text", "stack", "flow"];
    let huge = u64::MAX.to_string();
    for kind in ["slice", "instant", "sample", "counter", "row"] {
        let typed = json!([[-3, huge, "0xbeef", 0.25, 1, "word", "free", "outer;inner", 5]]);
        assert_eq!(run.sqlite(&format!("SELECT {} FROM kind_{kind}", columns.join(","))), typed, "{kind}");
        assert_eq!(
            columns.map(|column| run.csv(kind)[0][column].clone()),
            ["-3", &huge, "0xbeef", "0.25", "true", "word", "free", "outer;inner", "5"]
        );
    }
    for (kind, prefix) in [("slice", "debug"), ("instant", "debug"), ("sample", "debug"), ("row", "debug.event")] {
        let arguments = columns.map(|column| format!("extract_arg(arg_set_id, '{prefix}.{column}')")).join(",");
        let typed = json!([[-3, huge, 0xbeef, 0.25, 1, "word", "free", "outer;inner", 5]]);
        assert_eq!(run.perfetto(&arguments, &format!("slice WHERE category = '{kind}'")), typed, "{kind}");
    }
    let series = "counter JOIN counter_track t ON t.id = track_id WHERE value < 1 ORDER BY name";
    assert_eq!(run.perfetto("name, ts, value", series), json!([["event.float", 40, 0.25], ["event.int", 40, -3.0]]));
    assert_eq!(
        run.perfetto("category, int_value", "slice JOIN args USING (arg_set_id) WHERE key LIKE '%hits'"),
        json!([["slice", 42]])
    );
    run.assert_no_perfetto_errors();
}

#[test]
fn a_gap_is_stated_in_every_format() {
    let scratch = Scratch::new();
    let run = scratch
        .export(ALL_FORMATS, |sink, _| sink.gap("the dog ate them", 12, Some(5)))
        .says(&["INCOMPLETE", "the dog ate them"]);
    assert_eq!(run.summary()["collectors"]["test"]["dropped"], 12);
    assert_eq!(run.perfetto("value", "stats WHERE severity = 'data_loss' AND value > 0"), json!([[12]]));
    assert_eq!(run.perfetto("name", "slice"), json!([["test: the dog ate them"]]));
    assert_eq!(
        run.sqlite("SELECT collector, reason, dropped FROM tracebus_gaps"),
        json!([["test", "the dog ate them", 12]])
    );
    assert!(run.csv("summary").iter().any(|row| row["Complete"] == "false" && row["Gap"] == "the dog ate them"));
}

#[test]
fn kernel_statistics_have_rocprofv3s_form() {
    let scratch = Scratch::new();
    let run = scratch.export("--format csv", |sink, thread| {
        let kind = sink.kind(Kernel::kind());
        for (name, duration) in [("big", 1_000_000), ("big", 3_000_000), ("tiny", 10)] {
            let name = sink.name(name);
            sink.emit(kind, Event::span(thread, name, 0, duration), &Kernel::default().values());
        }
    });
    let expected = "\"Name\",\"Calls\",\"TotalDurationNs\",\"AverageNs\",\"Percentage\",\"MinNs\",\"MaxNs\",\"StdDev\"\n\
        \"big\",2,4000000,2000000.000000,100.00,1000000,3000000,1414213.562373\n\
        \"tiny\",1,10,10.000000,2.500e-04,10,10,0.00000000e+00\n";
    assert_eq!(std::fs::read_to_string(run.folder.join("csv/kernel_stats.csv")).unwrap(), expected);
}

#[test]
#[ignore = "needs sqlite3"]
fn the_sqlite3_shell_reads_every_view() {
    let scratch = Scratch::new();
    let run = scratch
        .record("--profile locks --format sqlite", &[&crate::support::workload("scenarios"), "pairs", "3"])
        .complete();
    let shell =
        |query: &str| output_of(Command::new("sqlite3").arg("-readonly").arg(run.folder.join("trace.db")).arg(query));
    assert_eq!(
        shell("PRAGMA integrity_check; PRAGMA foreign_key_check; SELECT count(lock) FROM kind_lock_call"),
        "ok\n6\n"
    );
    let every_view = shell("SELECT 'SELECT count(*) FROM ' || name || ';' FROM sqlite_master WHERE type = 'view'");
    assert_eq!(shell(&every_view).lines().count(), every_view.lines().count());
}

#[test]
fn folded_stacks_say_when_there_are_no_samples() {
    let scratch = Scratch::new();
    let run = scratch.export("--format folded", |_, _| {}).says(&["stacks.folded is empty"]);
    assert_eq!(std::fs::read(run.folder.join("stacks.folded")).unwrap(), b"");
}

#[test]
fn counters_of_two_processes_with_one_dispatch_id_stay_apart_in_csv() {
    let scratch = Scratch::new();
    let header =
        "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Kernel_Name,Counter_Name,Counter_Value";
    for (pid, kernel) in [(7, "first"), (8, "second")] {
        let rows = format!("{header}\n1,1,2,1,{pid},{pid},{kernel},SQ_WAVES,{pid}00\n");
        scratch.write(&format!("{kernel}/{pid}_counter_collection.csv"), rows);
    }
    let rows = scratch.convert("out", "", &[&"first", &"second"]).complete().csv("counter_collection");
    let cells = |row: &std::collections::HashMap<String, String>| {
        format!("{} {} {}", row["Process_Id"], row["Kernel_Name"], row["Counter_Value"].parse::<f64>().unwrap())
    };
    assert_eq!(rows.iter().map(cells).collect::<Vec<_>>(), ["7 first 700", "8 second 800"]);
}
