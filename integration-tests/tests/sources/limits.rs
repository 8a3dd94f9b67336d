//! Inputs past the limits that the manual states are refused by name, and not worked through.

use std::io::Write;

use serde_json::json;

use crate::harness::{Run, Scratch};
use crate::support::workload;

fn convert(name: &str, contents: impl AsRef<[u8]>) -> Run {
    let scratch = Scratch::new();
    scratch.write(name, contents);
    scratch.run(&format!("convert {name} -o out"), &[])
}

/// Unpacks to `start`, and then a terabyte of `filler`.
fn bomb(start: &[u8], filler: &[u8]) -> Vec<u8> {
    let pack = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).unwrap();
    [pack(start), pack(&filler.repeat((64 << 20) / filler.len())).repeat(1 << 14)].concat()
}

/// A field of a protobuf message, with its length.
fn field(tag: &[u8], contents: &[u8]) -> Vec<u8> {
    let mut bytes = tag.to_vec();
    protobuf::CodedOutputStream::vec(&mut bytes).write_bytes_no_tag(contents).unwrap();
    bytes
}

const EVENT: &str = r#"{"ph":"X","name":"kept","pid":1,"tid":1,"ts":1,"dur":1}"#;

#[test]
fn a_compressed_file_that_unpacks_without_end_is_refused() {
    let start = format!(r#"{{"traceEvents":[{EVENT}],"rest":""#);
    convert("json.zst", bomb(start.as_bytes(), b"x")).expect(0).says(&["INCOMPLETE", "500 times its size"]);
    let database = Scratch::new();
    database.record("--profile locks --format sqlite", &["true"]).complete();
    let start = std::fs::read(database.path("out/trace.db")).unwrap();
    convert("db.zst", bomb(&start, &[0])).expect(1).says(&["db.zst", "500 times its size"]);

    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&[start, vec![0; 64 << 20]].concat()).unwrap();
    convert("db.gz", member.finish().unwrap().repeat(100)).expect(1).says(&["db.gz", "500 times its size"]);
}

#[test]
fn perfetto_packets_that_unpack_without_end_or_are_too_large_are_refused() {
    let (packet, zstd_packets, unknown) = (b"\x0a", b"\xaa\x08", b"\xfa\x7f");
    let filler = field(packet, &field(unknown, &[0; 1 << 20]));
    let compressed = field(packet, &field(zstd_packets, &bomb(b"", &filler)[..1 << 20]));
    convert("bomb.pftrace", &compressed).expect(1).says(&["500 times its size"]);
    let nested = field(packet, &field(zstd_packets, &zstd::bulk::compress(&compressed, 1).unwrap()));
    convert("nested.pftrace", nested).expect(1).says(&["nested"]);
    convert("huge.pftrace", [&field(packet, b"")[..], b"\x0a\xff\xff\xff\xff\x0f"].concat())
        .expect(1)
        .says(&["limit of 64 MiB"]);
}

#[test]
fn a_json_event_that_is_too_deep_or_too_long_costs_only_itself() {
    for value in ["[".repeat(100_000) + &"]".repeat(100_000), format!("\"{}\"", "x".repeat(33 << 20))] {
        let run = convert("trace.json", format!(r#"[{EVENT},{{"ph":"X","args":{{"a":{value}}}}},{EVENT}]"#));
        run.expect(0).says(&["INCOMPLETE", "2 events"]);
    }
}

#[test]
fn a_capture_frame_or_a_rule_file_past_its_limit_is_refused() {
    let frame = [0, 1, 100, u32::MAX, 0, 0, 0, 0].map(u32::to_le_bytes);
    convert("huge.tbus", [b"TRACEBUS\x01\0\0\0", frame.as_flattened()].concat()).says(&["a frame is too large"]);
    let scratch = Scratch::new();
    let deep = format!(r#"{{"required_tables":[{{"validation_queries":[{{"expected_result":{}"#, "[".repeat(100_000));
    for (rules, message) in [(deep, "recursion limit"), (" ".repeat(17 << 20), "limit of 16 MiB")] {
        scratch.write("rules.json", rules);
        scratch.run("validate trace.db --rules rules.json", &[]).expect(1).says(&["rules.json", message]);
    }
}

#[test]
fn sixty_four_inputs_merge_with_few_open_files() {
    let scratch = Scratch::new();
    scratch.record("--profile locks --format none", &[&workload("scenarios"), "pairs", "10"]).complete();
    let capture = std::fs::read(scratch.path("out/capture.tbus")).unwrap();
    (0..64).for_each(|number| scratch.write(&format!("inputs/{number}.tbus"), &capture));
    let mut command = std::process::Command::new("prlimit");
    command.args(["--nofile=32", crate::support::TRACEBUS]).current_dir(scratch.path(""));
    let words = "convert inputs -o merged --format perfetto,sqlite";
    let run = scratch.finish(words, command.args(words.split(' ')).output().unwrap()).complete();
    assert_eq!(
        run.sqlite("SELECT count(DISTINCT nid), count(*) FROM regions WHERE category = 'lock.held'"),
        json!([[64, 640]])
    );
    assert_eq!(run.perfetto("count(*)", "slice WHERE category = 'lock.held'"), json!([[640]]));
}

#[test]
fn a_database_whose_view_never_ends_or_gives_a_huge_value_is_refused() {
    let scratch = Scratch::new();
    let numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n";
    let steps = "limit of 20 million steps";
    for (file, view, message) in [
        ("endless", format!("{numbers}) SELECT i AS id, '' AS value FROM n WHERE i < 0"), steps),
        ("crossed", format!("{numbers} LIMIT 9999) SELECT count(*) AS id, '' AS value FROM n, n b, n c"), steps),
        ("huge", "SELECT 1 AS id, hex(zeroblob(40e6)) AS value".to_owned(), "limit of 64 MiB"),
    ] {
        let database = rusqlite::Connection::open(scratch.path(file)).unwrap();
        database.execute_batch(&format!("CREATE VIEW StringIds AS {view}")).unwrap();
        scratch.convert("out", "", &[&file]).expect(1).says(&[file, "StringIds", message]);
        let query = json!({"description": "", "error_message": "", "query": "SELECT value, id FROM StringIds", "expected_result": 0});
        let rule = json!({"name": "StringIds", "required_columns": [], "min_rows": 0, "validation_queries": [query]});
        scratch.write("rules.json", json!({"required_tables": [rule]}).to_string());
        scratch.run("validate --rules rules.json --", &[file]).expect(1).prints(&["FAIL", message]);
    }
}
