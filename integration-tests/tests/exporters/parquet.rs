//! The Parquet exporter and the SQL in `sql/`, read by DuckDB and Spark.

use std::path::Path;
use std::process::Command;

use serde_json::{Value as Json, json};
use tracebus_plugin_api::{Event, Kind, Shape, Type, Value};

use crate::harness::{Scratch, columns, samples};
use crate::support::job::{Fault, Job};
use crate::support::{output_of, python, python_packages, repository};

const QUERIES: [&str; 3] = ["top_kernels", "step_breakdown", "stragglers"];

fn duckdb<const N: usize>(folder: &Path, queries: [&str; N]) -> [Json; N] {
    let script = repository().join("integration-tests/readers/query_duckdb.py");
    let output = output_of(Command::new(python()).arg(script).args(queries).current_dir(folder));
    let mut results = output.lines().map(|line| serde_json::from_str(line).unwrap());
    queries.map(|_| results.next().unwrap())
}

fn query_text(name: &str) -> String {
    std::fs::read_to_string(repository().join(format!("sql/{name}.sql"))).unwrap()
}

pub fn duckdb_file(folder: &Path, name: &str) -> Json {
    let [rows] = duckdb(folder, [&query_text(name)]);
    rows
}

/// The rows of each query, from a cluster of two executor processes on loopback.
fn spark(scratch: &Scratch, folder: &str) -> [Json; 3] {
    let home = format!("{}/pyspark", python_packages());
    let mut submit = Command::new(format!("{home}/bin/spark-submit"));
    submit.args(["--master", "local-cluster[2,1,1024]"]).current_dir(scratch.path(""));
    submit.envs([("SPARK_HOME", &*home), ("PYSPARK_PYTHON", &python()), ("SPARK_SCALA_VERSION", "2.13")]);
    submit.envs([("SPARK_LOCAL_IP", "127.0.0.1"), ("SPARK_LOCAL_HOSTNAME", "localhost")]);
    submit.envs(["SPARK_LOCAL_DIRS", "SPARK_WORKER_DIR"].map(|name| (name, scratch.path("spark"))));
    // The optimising compiler costs more than it gains in so short a run.
    submit.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
    let settings = "driver.host=127.0.0.1 ui.enabled=false master.rest.enabled=false sql.shuffle.partitions=4 eventLog.enabled=true \
        eventLog.dir=. eventLog.compress=false eventLog.rolling.enabled=false scheduler.minRegisteredResourcesRatio=1 cores.max=2";
    submit.args(settings.split_whitespace().flat_map(|setting| ["--conf".to_owned(), format!("spark.{setting}")]));
    submit.arg(repository().join("sql/spark_driver.py")).arg(scratch.path(folder));
    let output = output_of(submit.args(QUERIES.map(|name| repository().join(format!("sql/{name}.sql")))));

    let files = scratch.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let log = files
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("app-"))
        .map(std::fs::read_to_string);
    let log: String = log.map(Result::unwrap).collect();
    let worked = |id| {
        log.lines().any(|it| it.contains("SparkListenerTaskEnd") && it.contains(&format!("\"Executor ID\":\"{id}\"")))
    };
    assert!(worked(0) && worked(1));
    QUERIES.map(|name| {
        let rows = output.lines().filter_map(|line| serde_json::from_str::<serde_json::Map<_, _>>(line).ok());
        rows.filter_map(|mut row| (row.shift_remove("query")? == name).then_some(Json::Object(row))).collect()
    })
}

#[test]
#[ignore = "needs Java and the Python tools"]
fn the_report_duckdb_and_spark_name_rank_37_of_512_with_equal_figures() {
    let scratch = Scratch::new();
    let job = Job { steps: 4, kernels_per_layer: 2, ..Job::new(512, &[(37, Fault::SlowerKernels)]) };
    job.write(&scratch.path("job"));
    let report = scratch.json("report job --view ranks", &[]);
    assert_eq!(
        [&report["verdict"], &report["late_ranks"]],
        [&json!("rank 37 is late in 100% of collectives"), &json!([37])]
    );
    scratch.run("convert job --format parquet -o out", &[]).complete();
    let by_duckdb = duckdb(&scratch.path("out"), QUERIES.map(query_text).each_ref().map(String::as_str));
    let [kernels, steps, stragglers] = &by_duckdb;
    let figures = "rank blamed late collectives wait_ns span_ns";
    assert_eq!(columns(stragglers, figures), columns(&report["ranks"], figures));
    let top = &scratch.json("report job", &[])["kernels"]["top"];
    assert_eq!(
        columns(kernels, "name calls total_ns min_ns max_ns"),
        columns(top, "name count total_ns min_ns max_ns")
    );
    for (part, total) in scratch.json("report job --view steps", &[])["total"].as_object().unwrap() {
        assert_eq!(*total, steps.as_array().unwrap().iter().map(|step| step[part].as_i64().unwrap()).sum::<i64>());
    }
    assert_eq!(spark(&scratch, "out"), by_duckdb);
}

#[test]
#[ignore = "needs the Python tools"]
fn the_query_and_the_report_blame_no_rank_of_512_when_none_is_late() {
    let scratch = Scratch::new();
    Job { steps: 4, kernels_per_layer: 2, ..Job::new(512, &[]) }.write(&scratch.path("job"));
    let report = scratch.json("report job --view ranks", &[]);
    assert!(report["late_ranks"] == json!([]) && report["ranks"][0]["late"] != 0);
    scratch.run("convert job --format parquet -o out", &[]).complete();
    let figures = "rank blamed late collectives wait_ns span_ns";
    assert_eq!(columns(&duckdb_file(&scratch.path("out"), "stragglers"), figures), columns(&report["ranks"], figures));
}

#[test]
#[ignore = "needs the Python tools"]
fn every_type_and_shape_keeps_its_values_as_a_kind_grows() {
    const TEXT: &str = "=a,\"b\"\n'; é";
    let scratch = Scratch::new();
    let run = scratch.export("--format parquet --set exporters.parquet.run=ä/b", |sink, thread| {
        let first = Kind::new("steps", Shape::Slice).field("Mixed Up", Type::Int).field("rank", Type::Uint);
        let mut second = first.clone().field("text", Type::Text).field("on", Type::Bool).field("share", Type::Float);
        second.fields[0].ty = Type::Name;
        let (first, second, name) = (sink.kind(first), sink.kind(second), sink.name(TEXT));
        sink.emit(first, Event::span(thread, name, -5, i64::MAX - 5), &[Value::Int(-1), Value::Uint(u64::MAX)]);
        let values = [Value::Name(name), Value::Absent, Value::Text(TEXT), Value::Bool(false), Value::Float(0.25)];
        sink.emit(second, Event::span(thread, name, 1, 2).unfinished(true), &values);
        let row = sink.kind(Kind::new("../fact", Shape::Row).field("number", Type::Int));
        (0..200_000).for_each(|number| sink.emit(row, Event::untimed(thread, name), &[Value::Int(number)]));
        sink.gap("lost", 3, None);
    });
    assert!(run.folder.join("parquet/steps_2/run=ä%2Fb/rank=0/part-0.parquet").exists());
    let [slices, rows, summary, empty] = duckdb(
        &run.folder,
        [
            "FROM tracebus('steps_2') ORDER BY start_ns",
            "SELECT count(start_ns) AS timed, sum(number) AS sum FROM tracebus('_._fact')",
            "FROM tracebus('summary')",
            "SELECT name FROM gpu_kernel UNION SELECT name FROM steps UNION SELECT name FROM collectives",
        ],
    );
    let expected = json!([
        [TEXT, -5, i64::MAX, false, "host", 10, "main", "-1", u64::MAX, null, null, null, 0],
        [TEXT, 1, 1, true, "host", 10, "main", TEXT, null, TEXT, false, 0.25, 0]
    ]);
    assert_eq!(
        columns(&slices, "name start_ns duration_ns unfinished host tid track mixed_up rank_2 text on share rank"),
        expected
    );
    assert_eq!(
        [rows, columns(&summary, "complete dropped"), empty],
        [json!([{"timed": 0, "sum": 19_999_900_000i64}]), json!([[false, 3]]), json!([])]
    );
}

#[test]
#[ignore = "needs TRACEBUS_SAMPLES"]
fn samples_keep_their_kernels_steps_and_groups() {
    let scratch = Scratch::new();
    let file = samples().join("chrome-json/a100_ddp_nccl.json.gz");
    let run = scratch.run("convert --format parquet -o ddp", &[file.to_str().unwrap()]).complete();
    let [kernels, collectives] = duckdb(
        &run.folder,
        [
            "SELECT run, count(*) AS calls, sum(duration_ns) AS total, max(in_msg_nelems) > 0 AS sized FROM gpu_kernel GROUP BY run",
            "SELECT step, group_name, count(*) AS n, max(sequence) AS last, count_if(synchronizing) AS waits FROM collectives GROUP BY ALL ORDER BY 1",
        ],
    );
    assert_eq!(kernels, json!([{"run": "ddp", "calls": 2700, "total": 162_532_340, "sized": true}]));
    assert_eq!(
        columns(&collectives, "step group_name n last waits"),
        json!([4, 5, 6].map(|step| json!([step, "0 [0, 1]", 7, 6, 5])))
    );
}
