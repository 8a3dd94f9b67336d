//! Arm NN streams in files.

use std::io::{Cursor, Read};
use std::path::Path;
use std::process::Command;

use serde_json::{Value as Json, json};
use tracebus_plugin_api::testing::TestSink;
use tracebus_plugin_api::{Configured, Input, Part, Plugin, Result};

use crate::cpu::armnn::MODEL;
use crate::harness::{Scratch, samples};
use crate::support::{armnn_workload, output_of};

/// A file-only capture of `workloads/armnn.cpp`.
const RSQRT: &[u8] = include_bytes!("../../fixtures/armnn-rsqrt.bin");
const TIMELINE: u32 = 0x0401_0000;

struct Bytes<'a>(&'a [u8]);

impl Input for Bytes<'_> {
    fn path(&self) -> &Path {
        Path::new("stream.bin")
    }

    fn head(&self) -> &[u8] {
        self.0
    }

    fn open(&self) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Cursor::new(self.0.to_vec())))
    }

    fn plain_file(&self) -> Result<&Path> {
        unreachable!("a stream is read in order")
    }

    fn sibling(&self, _: &Path) -> Result<Box<dyn Input + '_>> {
        unreachable!("a stream is one file")
    }
}

fn decode(bytes: &[u8]) -> Result<TestSink> {
    let plugin = Plugin::registered().find(|it| (it.name, it.part) == ("armnn", Part::Source)).unwrap();
    let (Configured::Source(source), mut sink) = (plugin.configure(&json!({}))?, TestSink::new()) else {
        unreachable!()
    };
    source.read(&Bytes(bytes), &mut sink).map(|()| sink)
}

fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
}

/// Where each packet of the capture starts, and where it ends.
fn boundaries() -> Vec<usize> {
    std::iter::successors(Some(0), |&at| (at < RSQRT.len()).then(|| at + 8 + word(RSQRT, at + 4))).collect()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn message(start: &[u32], rest: &[u64]) -> Vec<u8> {
    words(start).into_iter().chain(rest.iter().flat_map(|word| word.to_le_bytes())).collect()
}

fn string(text: &str) -> Vec<u8> {
    [words(&[text.len() as u32 + 1]), text.into(), vec![0; 4 - text.len() % 4]].concat()
}

fn packet(header: u32, parts: &[Vec<u8>]) -> Vec<u8> {
    [words(&[header, parts.concat().len() as u32]), parts.concat()].concat()
}

#[test]
#[ignore = "needs Arm NN"]
fn a_file_only_capture_gives_the_model_of_a_live_run() {
    let scratch = Scratch::new();
    output_of(Command::new(armnn_workload()).arg("profiling=own.bin").current_dir(scratch.path("")));
    scratch.convert("out", "", &[&"own.bin"]).complete().assert_no_perfetto_errors();
    for input in ["own.bin", "out", "out/trace.db"] {
        assert_eq!(scratch.run("report --view model", &[input]).expect(0).stdout, MODEL, "{input}");
    }
}

#[test]
fn a_stream_cut_at_any_byte_keeps_every_whole_message() {
    // Where each timeline message ends, by the sizes in the protocol.
    let mut ends = Vec::new();
    for packet in boundaries().windows(2).filter(|packet| word(RSQRT, packet[0]) == TIMELINE as usize) {
        let mut at = packet[0] + 8;
        while at < packet[1] {
            at += [16 + word(RSQRT, at + 12.min(packet[1] - at - 4)).next_multiple_of(4), 12, 20, 40, 24]
                [word(RSQRT, at)];
            ends.push(at);
        }
    }
    assert_eq!(ends.len(), 22 + 11 + 2 + 42 + 9);
    let kinds = ["label", "entity", "event_class", "relationship", "event"].map(|kind| format!("armnn.{kind}"));
    for cut in 0..=RSQRT.len() {
        let mut sink = decode(&RSQRT[..cut]).unwrap();
        let kept = sink.events().iter().filter(|event| kinds.contains(&event.kind)).count();
        assert_eq!(kept, ends.partition_point(|&end| end <= cut), "cut at {cut}");
        let is_told = sink.summary().gaps.iter().any(|gap| gap.reason.contains(&format!("cut short at byte {cut}")));
        assert_eq!(is_told, !boundaries().contains(&cut), "cut at {cut}");
    }
    let events = decode(&RSQRT[..RSQRT.len() - 70]).unwrap().events();
    let of_kind = |kind| events.iter().filter(|it| it.kind == kind).map(|it| it.unfinished).collect::<Vec<_>>();
    assert_eq!((of_kind("armnn.inference"), of_kind("armnn.workload")), (vec![true], vec![false, false, true]));
}

#[test]
fn a_bad_magic_length_or_string_is_an_error_with_its_offset() {
    let (scratch, timeline) = (Scratch::new(), boundaries()[3]);
    // The first label's string.
    let text = timeline + 8 + 12;
    let cases: [(usize, &[u8], String); 7] = [
        (8, b"\x99", "byte 8: bad magic".into()),
        (8, b"EIT4", "byte 8: bad magic: the stream is big-endian".into()),
        (4, b"\xff\xff\xff\x7f", "byte 4: bad length".into()),
        (timeline + 4, b"\xff\xff\xff", format!("byte {}: bad length", timeline + 4)),
        (text, b"\xff\xff\xff\xff", format!("byte {text}: bad string")),
        (text + 4, b"\xc3", format!("byte {text}: bad string: it holds 0xc3, at byte {}", text + 4)),
        (text + 8, b"x", format!("byte {text}: bad string: it does not end with NUL")),
    ];
    for (offset, bytes, error) in cases {
        scratch.write("bad.bin", [&RSQRT[..offset], bytes, &RSQRT[offset + bytes.len()..]].concat());
        scratch.convert("out", "", &[&"bad.bin"]).expect(1).says(&["bad.bin", &error]);
    }
}

#[test]
fn random_damage_gives_events_or_an_offset() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..3000 {
        let mut bytes = RSQRT.to_vec();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..RSQRT.len())] = [0, 1, 0xff, random.u8(..)][random.usize(..4)];
        }
        match decode(&bytes) {
            Ok(mut sink) => assert!(!sink.events().is_empty() || !sink.summary().complete),
            Err(error) => assert!(error.to_string().starts_with("byte "), "{error}"),
        }
    }
}

#[test]
fn what_the_protocol_allows_beyond_a_usual_stream_is_read() {
    const WORDS: &str = "type name child execution_of network layer workload inference workload_execution \
        start_of_life end_of_life first second";
    let guid = |word: &str| 1000 + WORDS.split_whitespace().position(|it| it == word).unwrap() as u64;
    let link = |relation, head, tail, word| message(&[3, relation], &[0, head, tail, guid(word)]);
    let entity = |own, ty| [message(&[1], &[own]), link(3, own, guid(ty), "type")].concat();
    let event = |own, class: u64, time_ns| {
        [message(&[4], &[time_ns, 1 << 40, time_ns]), message(&[3, 1], &[0, own, time_ns, class])].concat()
    };
    let labels = WORDS.split_whitespace().map(|word| [message(&[0], &[guid(word)]), string(word)].concat());
    let classes = [(1, "start_of_life"), (2, "end_of_life")].map(|(class, word)| message(&[2], &[class, guid(word)]));
    // As after a late start, both layers claim both workloads.
    let mut structure = vec![entity(0, "network"), event(0, 1, 100)];
    for (layer, name) in [(1, "first"), (2, "second")] {
        structure.extend([entity(layer, "layer"), link(3, layer, guid(name), "name"), link(0, 0, layer, "child")]);
        structure.extend([3, 4].map(|own| [entity(own, "workload"), link(0, layer, own, "child")].concat()));
    }
    let mut run = vec![entity(5, "inference"), link(0, 0, 5, "execution_of"), event(5, 1, 200)];
    for (own, workload, start_ns) in [(6, 3, 210), (7, 4, 230)] {
        run.extend([
            entity(own, "workload_execution"),
            link(0, 5, own, "child"),
            link(0, workload, own, "execution_of"),
        ]);
        run.extend([event(own, 1, start_ns), event(own, 2, start_ns + 10)]);
    }
    // The inference's last link overtakes its event.
    let end = event(5, 2, 300);
    run.extend([end[28..].to_vec(), end[..28].to_vec(), event(0, 2, 400)]);
    let per_core = [words(&[7 | (8 << 16), 0, 0]), 0.5f64.to_le_bytes().into(), words(&[32, 32, 0]), string("busy")];
    let category =
        [words(&[0, 0, 0, 0, 1 << 16, 24, 4, 1 << 16, 20, 12]), string("cpu"), words(&[4]), per_core.concat()];
    let metadata = RSQRT[..boundaries()[1]].to_vec();
    let stream = [
        metadata.clone(),
        metadata,
        packet(0x0002_0000, &category),
        packet(0x0400_0000, &[vec![4, 8, 8], words(&[0])]),
        packet(TIMELINE | 3, &labels.chain(classes).collect::<Vec<_>>()),
        [words(&[TIMELINE, structure.concat().len() as u32 | (1 << 24), 77]), structure.concat()].concat(),
        packet(0x0c08_0000, &[words(&[1])]),
        packet(TIMELINE, &run),
        packet(0x0c00_0000, &[message(&[], &[500]), vec![8, 0], words(&[6])]),
    ];
    let scratch = Scratch::new();
    scratch.write("made.bin", stream.concat());
    let run = scratch.convert("out", "", &[&"made.bin"]).complete().says(&["0x0c080000 are passed over"]);
    assert_eq!(
        run.sqlite(
            "SELECT name, start, duration, tid = 1 << 40, extdata LIKE '%unfinished%' FROM regions ORDER BY start"
        ),
        json!([
            ["network 0", 100, 300, 0, 0],
            ["inference", 200, 100, 1, 0],
            ["first", 210, 10, 1, 0],
            ["second", 230, 10, 1, 0]
        ])
    );
    assert_eq!(
        run.sqlite("SELECT name, timestamp, value FROM kind_armnn_counter"),
        json!([["busy (core 1)", 500, 3.0]])
    );
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn samples_give_the_model_counts_and_events_of_arm_nns_own_decoder() {
    let scratch = Scratch::new();
    let files = std::fs::read_dir(samples().join("armnn")).unwrap().map(|entry| entry.unwrap().path());
    let stems: Vec<_> =
        files.filter_map(|path| Some(path.to_str()?.strip_suffix(".expected.txt")?.to_owned())).collect();
    assert!(stems.len() >= 4);
    for stem in stems {
        let (capture, expected) =
            (format!("{stem}.bin"), std::fs::read_to_string(format!("{stem}.expected.txt")).unwrap());
        let stream = &scratch.json("report --view model", &[&capture])["streams"][0];
        let entries = |object: &Json, prefix: &str| -> String {
            let numbers = object.as_object().unwrap().iter().filter(|(_, value)| value.is_number());
            numbers.map(|(key, value)| format!("{prefix}{key} {value}\n")).collect()
        };
        let counts = entries(&stream["counts"]["packets"], "packets ") + &entries(&stream["counts"], "");
        let model = scratch.run("report --view model", &[&capture]).expect(0).stdout;
        let events = stream["events"].as_array().unwrap().iter().map(|it| format!("{} {} {}\n", it[0], it[1], it[2]));
        let events: String = events.collect();
        assert_eq!(format!("{counts}--- model\n{model}--- events: guid timestamp tid\n{events}"), expected, "{stem}");

        let run = scratch.convert("out", "", &[&capture]).complete();
        run.assert_no_perfetto_errors();
        let order = "(SELECT (SELECT group_concat(name) FROM slice WHERE parent_id = it.id) AS layers FROM slice it
            WHERE category = 'armnn.inference') GROUP BY layers";
        let inferences = run.perfetto("layers, count(*)", order);
        if stem.contains("branch-") {
            assert_eq!(inferences, json!([["input,Rsqrt,relu,add,<Unnamed>,mul,softmax,output", 10]]), "{stem}");
        } else if stem.contains("rsqrt-") {
            assert_eq!(inferences, json!([["input,Rsqrt,output", 1]]), "{stem}");
        }
    }
}
