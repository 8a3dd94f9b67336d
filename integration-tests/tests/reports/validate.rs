use serde_json::{Value as Json, json};

use crate::harness::{Run, Scratch, samples};

fn validate(tables: Json) -> Run {
    let scratch = Scratch::new();
    let database = rusqlite::Connection::open(scratch.path("t.db")).unwrap();
    database.execute_batch("CREATE TABLE t_a (x); INSERT INTO t_a VALUES (5), (6); CREATE VIEW t_b AS SELECT 9 AS x; CREATE TABLE empty (x)").unwrap();
    let before = std::fs::read(scratch.path("t.db")).unwrap();
    scratch.write("rules.json", format!("\u{feff}{:#}", json!({"required_tables": tables})).replace('\n', "\r\n"));
    let run = scratch.run("validate t.db --rules rules.json", &[]);
    assert!(
        std::fs::read(scratch.path("t.db")).unwrap() == before
            && std::fs::read_dir(scratch.path("")).unwrap().count() == 2
    );
    run
}

fn query(sql: &str, comparison: &str, expected: Json) -> Json {
    json!({"description": "d", "error_message": "oops", "query": sql, "comparison": comparison, "expected_result": expected, "unknown": 1})
}

/// Whether each query passed.
fn verdicts(queries: Vec<Json>) -> Vec<bool> {
    let run = validate(json!([{"name": "t_a", "required_columns": ["x"], "validation_queries": queries}]));
    run.stdout.lines().filter(|line| line.contains(": d")).map(|line| line.starts_with("ok")).collect()
}

#[test]
fn every_comparison_has_the_actual_value_on_the_left() {
    for (comparison, expected) in [
        ("equals", [false, true, false]),
        ("not_equals", [true, false, true]),
        ("greater_than", [true, false, false]),
        ("less_than", [false, false, true]),
        ("greater_than_or_equal", [true, true, false]),
        ("less_than_or_equal", [false, true, true]),
    ] {
        assert_eq!(
            verdicts([json!(4), json!(5.0), json!(6)].map(|it| query("SELECT 5", comparison, it)).into()),
            expected,
            "{comparison}"
        );
    }
}

#[test]
fn the_count_column_wins_no_row_is_null_and_a_failure_stops_nothing() {
    let none = "SELECT x FROM empty";
    let queries = vec![
        query("SELECT 1, count(*) AS count FROM {table_name}", "equals", json!(2)),
        query(none, "equals", json!(0)),
        query(none, "not_equals", json!(0)),
        query(none, "less_than", json!(1)),
        query("SELEKT", "equals", json!(0)),
        query("DELETE FROM t_a", "not_equals", json!(1)),
        query("VACUUM INTO 'copy.db'", "not_equals", json!(1)),
        query("SELECT 'a'", "equals", json!("a")),
    ];
    assert_eq!(verdicts(queries), [true, false, true, false, false, false, false, true]);
}

#[test]
fn tables_are_checked_for_presence_columns_and_rows() {
    let rule = |extra: Json| {
        let mut rule = json!({"required_columns": ["x"]});
        rule.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        validate(json!([rule]))
    };
    assert!(rule(json!({"name_prefix": "t_"})).expect(0).stdout.ends_with("2 passed, 0 failed\n"));
    rule(json!({"name": "empty", "min_rows": 0})).expect(0);
    for (extra, reason) in [
        (json!({"name": "empty"}), "0 rows"),
        (json!({"name": "t_a", "min_rows": 3}), "needs 3"),
        (json!({"name": "t_a", "required_columns": ["X"]}), "lacks the columns X"),
        (json!({"name_prefix": "u_"}), "no such table"),
    ] {
        assert!(rule(extra).expect(1).stdout.contains(reason), "{reason}");
    }
    rule(json!({})).expect(1).says(&["rules.json", "name_prefix"]);
    rule(json!({"name": "t_a", "validation_queries": [query("SELECT 1", "about", json!(1))]})).expect(1).says(&[
        "rules.json",
        "about",
        "line",
    ]);
    validate(json!([])).expect(1).says(&["empty"]);
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn the_database_in_the_samples_fails_the_rules_that_it_should() {
    let database = samples().join("rocpd/gfx1250_results.db");
    for (rules, reason) in [("default-rules", "FAIL  regions"), ("two-dispatches-rules", "'hipKernelLaunch' not found")]
    {
        let rules = samples().join(format!("rules/{rules}.json"));
        let run =
            Scratch::new().run("validate", &[database.to_str().unwrap(), "--rules", rules.to_str().unwrap()]).expect(1);
        assert!(run.stdout.contains(reason), "{}", run.stdout);
    }
}

fn validate_two_rows(scratch: &Scratch, file: &str) -> Run {
    let rule = json!({"name": "t", "required_columns": ["x", "twice"], "min_rows": 2});
    scratch.write("rules.json", json!({"required_tables": [rule]}).to_string());
    scratch.run(&format!("validate {file} --rules rules.json"), &[])
}

#[test]
fn rows_in_the_log_are_read_through_a_link_and_no_file_is_left_behind() {
    let scratch = Scratch::new();
    let writer = rusqlite::Connection::open(scratch.path("t.db")).unwrap();
    let sql = "PRAGMA journal_mode = WAL; CREATE TABLE t (x, twice AS (2 * x)); INSERT INTO t VALUES (5), (6)";
    writer.execute_batch(sql).unwrap();
    std::os::unix::fs::symlink("t.db", scratch.path("link.db")).unwrap();
    validate_two_rows(&scratch, "link.db").expect(0);
    drop(writer);
    validate_two_rows(&scratch, "t.db").expect(0);
    assert!(!scratch.path("t.db-shm").exists());
}

#[test]
fn a_half_written_transaction_is_refused_with_the_remedy() {
    let scratch = Scratch::new();
    let writer = rusqlite::Connection::open(scratch.path("t.db")).unwrap();
    let sql =
        "CREATE TABLE t (x, twice); PRAGMA cache_size = 1; BEGIN; INSERT INTO t VALUES (zeroblob(1e6), 0), (1, 2)";
    writer.execute_batch(sql).unwrap();
    for ending in ["db", "db-journal"] {
        std::fs::copy(scratch.path(&format!("t.{ending}")), scratch.path(&format!("cut.{ending}"))).unwrap();
    }
    validate_two_rows(&scratch, "cut.db").expect(1).says(&["stopped in a transaction"]);
}

#[test]
fn an_infinity_is_a_number() {
    assert_eq!(verdicts(vec![query("SELECT 9e999", "greater_than", json!(1e300))]), [true]);
}
