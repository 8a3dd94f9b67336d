use serde_json::json;

use crate::harness::{ALL_FORMATS, Scratch, read_json};
use crate::support::workload;

fn recorded(scratch: &Scratch) -> Vec<u8> {
    scratch.record("--profile locks --format none", &[&workload("scenarios"), "pairs", "10000"]).complete();
    std::fs::read(scratch.path("out/capture.tbus")).unwrap()
}

#[test]
fn converting_a_capture_gives_what_record_gave() {
    let scratch = Scratch::new();
    let first = scratch
        .record(&format!("--profile locks {ALL_FORMATS}"), &[&workload("locks"), "shared", "2", "500"])
        .complete();
    let again = scratch.run(&format!("convert out -o again {ALL_FORMATS}"), &[]).complete();
    for file in ["trace.pftrace", "csv/lock.call.csv", "csv/tracks.csv", "capture.tbus"] {
        assert!(
            std::fs::read(first.folder.join(file)).unwrap() == std::fs::read(again.folder.join(file)).unwrap(),
            "{file}"
        );
    }
}

#[test]
fn a_cut_or_damaged_capture_keeps_what_came_before_and_says_so() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(3));
    let whole = recorded(&scratch);
    let mut kept_before = 0;
    for at in (12..whole.len()).step_by(whole.len() / 12).chain([whole.len() - 1]) {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << random.u8(..8);
        let kept = [&whole[..at], &damaged].map(|bytes| {
            scratch.write("bad.tbus", bytes);
            let run = scratch
                .run("convert bad.tbus -o bad --force --format none", &[])
                .expect(0)
                .says(&["INCOMPLETE", "from byte"]);
            run.summary()["kinds"]["lock.call"].as_u64().unwrap_or(0)
        });
        assert!(kept[0] == kept[1] && kept[0] >= kept_before);
        kept_before = kept[0];
    }
    assert_eq!(kept_before, 20_000);
}

/// The file is never made anew: every release must open it as it is.
#[test]
fn a_capture_of_format_version_1_opens_whole() {
    let (scratch, stored) = (Scratch::new(), crate::support::repository().join("integration-tests/fixtures/capture-1"));
    let run = scratch.convert("out", "", &[&stored.with_extension("tbus")]).complete();
    let expected = read_json(&stored.with_extension("json"));
    assert_eq!(run.summary()["kinds"], expected["kinds"]);
    for (query, rows) in expected["queries"].as_object().unwrap() {
        assert_eq!(run.sqlite(query), *rows, "{query}");
    }
}

#[test]
fn a_newer_capture_or_another_file_is_refused_and_leaves_no_output() {
    let scratch = Scratch::new();
    let mut newer = recorded(&scratch);
    newer[8] = 99;
    scratch.write("newer.tbus", newer);
    scratch.write("notes.txt", "hello");
    scratch.run("convert newer.tbus -o a/b", &[]).expect(1).says(&["newer.tbus", "version 99", "upgrade"]);
    scratch.run("convert notes.txt -o a/b", &[]).expect(1).says(&["notes.txt", "capture"]);
    scratch.run("convert absent -o a/b", &[]).expect(1).says(&["absent"]);
    assert!(!scratch.path("a").exists());
}

#[test]
fn a_capture_merged_with_its_own_copy_keeps_the_two_apart() {
    let scratch = Scratch::new();
    scratch.write("copy.tbus", recorded(&scratch));
    let run = scratch.run("convert out copy.tbus -o both --format perfetto,sqlite", &[]).complete();
    let per_process = "slice s JOIN thread_track t ON t.id = s.track_id JOIN thread USING (utid) WHERE s.category = 'lock.call' GROUP BY upid";
    assert_eq!(run.perfetto("count(*)", per_process), json!([[20000], [20000]]));
    assert_eq!(
        run.sqlite("SELECT count(*) FROM regions WHERE category = 'lock.call' GROUP BY nid"),
        json!([[20000], [20000]])
    );
}

#[test]
fn the_environment_is_stored_nowhere() {
    let scratch = Scratch::new();
    let words = format!("record -o out {ALL_FORMATS} --set exporters.perfetto.compression=none -- true");
    let run =
        scratch.finish(&words, scratch.command(&words).env("TOKEN", "hunter2hunter2").output().unwrap()).complete();
    run.assert_nowhere("hunter2");
}
