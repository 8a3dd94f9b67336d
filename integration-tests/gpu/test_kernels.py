"""Counters, PC samples and thread traces. Needs what test_cuda.py needs, and leave to profile."""

import csv
import itertools
import json
import re
import subprocess
import sys

import pytest
from test_cuda import HERE, TRACEBUS, Recording

COPIED_BYTES = 256 << 20
WAVES = "(grid_x / workgroup_x) * (grid_y / workgroup_y) * (grid_z / workgroup_z)"
WAVES += " * ((workgroup_x * workgroup_y * workgroup_z + 31) / 32)"
LIBRARIES = [sys.executable, HERE / "libraries.py"]


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    program = tmp_path_factory.mktemp("build") / "kernels"
    subprocess.run(["nvcc", "-arch=native", "-lineinfo", HERE / "kernels.cu", "-o", program], check=True)
    return program


def options(profile, *settings):
    """A setting with no dot in its key is the collector's."""
    keys = [it if "." in it.split("=")[0] else f"collectors.{profile}.{it}" for it in settings]
    return ["--profile", profile, *(word for key in keys for word in ("--set", key))]


def record(folder, command, profile, *settings):
    run = Recording(folder, *command, options=options(profile, *settings))
    assert (run.status, run.summary["gaps"]) == (0, [])
    return run


def output(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def report(run, view):
    return json.loads(output(TRACEBUS, "report", run.folder, "--view", view, "--json"))


def source_line(mark):
    lines = (HERE / "kernels.cu").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if mark in line]
    return f"kernels.cu:{number}"


def assert_all_waves(run):
    """Returns the names of the kernels that have them."""
    expected = run.sql(f"SELECT name, sum({WAVES}) FROM kind_gpu_kernel WHERE timing = 'instrumented' GROUP BY 1")
    assert run.sql("SELECT name, count(*) FROM kind_gpu_wave WHERE NOT unfinished GROUP BY 1") == expected
    total = sum(count for _, count in expected)
    assert run.perfetto("SELECT count(*) FROM slice WHERE category = 'gpu.wave'") == [total]
    return [name for name, _ in expected]


def test_the_default_profile_has_telemetry_and_leaves_the_program_no_descriptor(tmp_path, kernels):
    run = Recording(tmp_path, kernels, "busy", 3000, options=())
    assert run.summary["complete"]
    columns = "count(*), max(power) - min(power), max(sm_clock), min(memory_clock), min(temperature)"
    ((count, rise, clock, memory_clock, temperature, used),) = run.sql(
        f"SELECT {columns}, max(memory_used) - min(memory_used) FROM kind_gpu_telemetry"
    )
    assert count >= 10 and rise > 50 and clock > 1000 and memory_clock > 1000 and 10 < temperature < 100
    assert used > 2 * COPIED_BYTES
    assert run.perfetto("SELECT count(*) FROM counter_track WHERE name = 'gpu.power'") == [1]
    both = options("gpu-counters", "collectors.gpu-telemetry.enabled=true")
    assert "nvidia" not in output(TRACEBUS, "record", *both, "-o", tmp_path / "fd", "--", "ls", "-l", "/proc/self/fd")


def test_counters_over_time_line_up_with_the_kernels(tmp_path):
    run = record(tmp_path, [*LIBRARIES, "phases"], "gpu-counters", "interval_us=100")

    def values(counter, kernel, start, end):
        inside = f"s.timestamp BETWEEN {start} AND {end} - 100000"
        samples = f"(SELECT timestamp, value FROM kind_gpu_counter_sample WHERE name LIKE '{counter}%' LIMIT -1) s"
        last = f"(SELECT * FROM kernels WHERE duration > 1e6 AND {kernel} ORDER BY start DESC LIMIT 3) k"
        return [value for (value,) in run.sql(f"SELECT value FROM {samples} CROSS JOIN {last} ON {inside}")]

    copy, matmul = "name LIKE '%neg%'", "name NOT LIKE '%at::native%'"
    during = ("k.start + 100000", 'k."end" - 100000')
    before, after = ("k.start - 2e6", "k.start - 100000"), ('k."end" + 100000', 'k."end" + 2e6')
    assert min(values("dram__read", copy, *during)) > 30 and max(values("sm__pipe_tensor", copy, *during)) < 1
    assert min(values("sm__pipe_tensor", matmul, *during)) > 60
    for idle in (before, after):
        assert max(values("dram__read", copy, *idle)) < 5 and max(values("sm__pipe_tensor", matmul, *idle)) < 1
    assert run.perfetto("SELECT count(*) FROM counter_track WHERE name LIKE 'pcie%'") == [2]


@pytest.mark.parametrize("counters", ["[]", '["dram__bytes_read.sum"]'])
def test_a_copy_of_256_mib_reads_268_mb(tmp_path, kernels, capfd, counters):
    expected = output(kernels, "each", 4)
    settings = ["mode=kernel", "kernels=^copy", "launches=2-3", f"counters={counters}"]
    run = record(tmp_path, [kernels, "each", 4], "gpu-counters", *settings)
    assert capfd.readouterr().out == expected and run.kernels() == 12
    read = run.sql("SELECT value FROM counters_collection WHERE counter_name = 'dram__bytes_read.sum' ORDER BY start")
    assert [value for (value,) in read] == [pytest.approx(COPIED_BYTES, rel=0.02)] * 2
    with open(run.folder / "csv/counter_collection.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["Counter_Name"] == "dram__bytes_read.sum"]
    assert [(float(row["Counter_Value"]), row["Grid_Size"]) for row in rows] == [(it, "270336") for (it,) in read]
    copies = run.sql("SELECT timing, duration FROM kind_gpu_kernel WHERE name LIKE 'copy%' ORDER BY start")
    assert [timing for timing, _ in copies] == [None, "replayed", "replayed", None]
    assert all(duration == pytest.approx(copies[3][1], rel=0.2) for _, duration in copies)


def test_another_threads_kernels_are_not_counted_for_a_chosen_one(tmp_path, kernels):
    run = record(tmp_path, [kernels, "threads", 8], "gpu-counters", "mode=kernel", "kernels=copy", "launches=all")
    read = run.sql("SELECT value FROM counters_collection WHERE counter_name = 'dram__bytes_read.sum'")
    assert [value for (value,) in read] == [pytest.approx(COPIED_BYTES, rel=0.02)] * 8


def test_many_launches_in_a_row_keep_their_own_counters_up_to_the_exit(tmp_path, kernels):
    run = record(tmp_path, [kernels, "each", 200], "gpu-counters", "mode=kernel", "launches=all")
    read = (
        "SELECT count(*), min(value), max(value) FROM counters_collection WHERE counter_name = 'dram__bytes_read.sum'"
    )
    assert run.sql(f"{read} AND kernel_name LIKE 'copy%'") == [
        pytest.approx((200, COPIED_BYTES, COPIED_BYTES), rel=0.02)
    ]
    ((count, _, most),) = run.sql(f"{read} AND kernel_name NOT LIKE 'copy%'")
    assert count == 400 and most < COPIED_BYTES / 50 and run.kernels() == 600


def test_a_replayed_kernel_is_written_once_with_the_time_of_one_pass(tmp_path, kernels, capfd):
    expected = output(kernels, "each", 2)
    counters = ["dram__bytes_read.sum", "sm__throughput.avg.pct_of_peak_sustained_elapsed"]
    run = record(tmp_path, [kernels, "each", 2], "gpu-counters", "mode=kernel", f"counters={counters}")
    assert capfd.readouterr().out == expected and run.kernels() == 6
    ((replayed,), (plain,)) = run.sql("SELECT duration FROM kernels WHERE name LIKE 'compute%' ORDER BY start")
    assert replayed == pytest.approx(plain, rel=0.1) and run.sql("SELECT count(*) FROM counters_collection") == [(6,)]


def test_the_kernels_of_libraries_have_counters_and_keep_their_results(tmp_path, capfd):
    expected = output(*LIBRARIES, "results")
    run = record(tmp_path, [*LIBRARIES, "results"], "gpu-counters", "mode=kernel")
    assert capfd.readouterr().out == expected
    counted = "SELECT kernel_name FROM counters_collection WHERE counter_name = 'sm__inst_executed.sum' AND value > 0"
    assert sorted(run.sql(counted)) == sorted(run.sql("SELECT DISTINCT name FROM kernels"))


def test_counters_are_listed_and_wrong_ones_are_refused_before_the_launch(tmp_path):
    listed = {line.split()[0]: line.split()[1] for line in output(TRACEBUS, "list", "counters").splitlines()}
    assert "kernel" in listed["dram__bytes_read"] and "time" in listed["pcie__read_bytes"] and len(listed) > 1000
    doctor = [line.split()[:2] for line in output(TRACEBUS, "doctor").splitlines()]
    assert all(["yes", name] in doctor for name in ("gpu-telemetry", "gpu-counters", "pc-sampling", "thread-trace"))
    missing = [TRACEBUS, "record", "--profile", "gpu-counters", "--", "./missing"]
    assert subprocess.run(missing, cwd=tmp_path, check=False).returncode == 127
    for settings, advice in [
        (["mode=kernel", "counters=['dram__byte_read.sum']"], "did you mean `dram__bytes_read.sum`?"),
        (["mode=kernel", "counters=['dram__bytes_read']"], "did you mean `dram__bytes_read.sum`?"),
        (["collectors.pc-sampling.enabled=true"], "gpu-counters cannot run with pc-sampling on CUDA"),
    ]:
        command = [TRACEBUS, "record", *options("gpu-counters", *settings), "--", "touch", "ran"]
        result = subprocess.run(command, cwd=tmp_path, check=False, capture_output=True, text=True)
        assert result.returncode == 125 and advice in result.stderr and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("settings", [["mode=continuous"], ["mode=kernel", "launches=1-3"]])
def test_memory_and_compute_bound_kernels_wait_for_different_reasons(tmp_path, kernels, settings):
    run = record(tmp_path, [kernels, "each", 300], "pc-sampling", *settings)
    lines = report(run, "stalls")["sampled"]["lines"]
    copy, compute = (next(it for it in lines if it["kernel"].startswith(name)) for name in ("copy", "compute"))
    assert copy["source"].endswith(source_line("waits for memory"))
    assert compute["source"].endswith(source_line("waits for arithmetic"))
    assert copy["stall_reason"] == "long_scoreboard"
    assert compute["stall_reason"] in ("not_selected", "math_pipe_throttle", "dispatch_stall")
    samples = "SELECT sum(extract_arg(arg_set_id, 'debug.count')) FROM slice WHERE category = 'gpu.pc_sample'"
    assert [tuple(run.perfetto(samples))] == run.sql("SELECT sum(count) FROM kind_gpu_pc_sample")
    assert run.kernels() == 900
    serialized = run.sql("SELECT count(*) FROM kind_gpu_kernel WHERE timing = 'serialized'")
    assert serialized == run.sql("SELECT count(DISTINCT dispatch) FROM kind_gpu_pc_sample")
    assert serialized == [(9 if "mode=kernel" in settings else 0,)]


def test_the_default_period_keeps_up_and_a_short_one_is_not_called_complete(tmp_path, kernels):
    run = record(tmp_path / "default", [kernels, "busy", 5000], "pc-sampling")
    (note,) = [note for note in run.summary["notes"] if "PC samples came" in note]
    came, expected, hidden = map(int, re.findall(r"\d+", note))
    assert came == pytest.approx(expected, rel=0.1)
    assert run.sql("SELECT sum(count) FROM kind_gpu_pc_sample") == [(came - hidden,)]
    run = Recording(tmp_path / "short", kernels, "busy", 5000, options=options("pc-sampling", "period=1024"))
    assert run.status == 0 and any("longer period" in gap["reason"] for gap in run.summary["gaps"])


def test_pc_samples_follow_the_window_and_a_kill_leaves_a_gap(tmp_path, kernels):
    run = record(tmp_path / "window", [kernels, "window", 50], "pc-sampling", "capture.start=api")
    assert run.sql("SELECT DISTINCT substr(name, 1, 4) FROM kind_gpu_pc_sample ORDER BY 1") == [("comp",), ("unev",)]
    run = Recording(tmp_path / "kill", kernels, "kill", 1000, options=options("pc-sampling"))
    assert any(gap["collector"] == "pc-sampling" for gap in run.summary["gaps"])


def test_pytorch_is_sampled_and_triton_has_its_lines(tmp_path):
    run = record(tmp_path / "step", [sys.executable, HERE / "train.py", 20], "pc-sampling")
    assert run.sql("SELECT count(DISTINCT name) > 20 FROM kind_gpu_pc_sample") == [(1,)]
    settings = ["mode=kernel", "kernels=triton_add", "period=1024"]
    run = record(tmp_path / "triton", [*LIBRARIES, "results"], "pc-sampling", *settings)
    assert "libraries.py:" in report(run, "stalls")["sampled"]["lines"][0]["source"]


@pytest.mark.parametrize("level", ["occupancy", "detailed"])
def test_our_kernels_have_all_their_waves_and_the_slow_block_is_found(tmp_path, kernels, capfd, level):
    expected = output(kernels, "each", 3)
    chosen = "kernels=." if level == "occupancy" else "kernels=compute|uneven"
    run = record(tmp_path, [kernels, "each", 3], "thread-trace", f"level={level}", "launches=2", chosen)
    assert capfd.readouterr().out == expected and run.kernels() == 9
    assert len(assert_all_waves(run)) == (3 if level == "occupancy" else 2)
    assert run.sql("SELECT timing FROM kind_gpu_kernel WHERE name LIKE 'uneven%' ORDER BY start") == [
        ("host",),
        ("instrumented",),
        ("host",),
    ]
    assert run.sql("SELECT name FROM kind_marker") == []
    assert any("changed the timing" in note for note in run.summary["notes"])
    slow = next(it for it in report(run, "waves")["slowest_blocks"] if it["kernel"].startswith("uneven"))
    assert slow["block"] == 5 and slow["duration_ns"] > 5 * slow["median_block_ns"]
    ((units, most, last),) = run.sql(
        "SELECT (SELECT count(DISTINCT unit) FROM kind_gpu_wave), max(waves), "
        "(SELECT waves FROM kind_gpu_occupancy ORDER BY timestamp DESC LIMIT 1) FROM kind_gpu_occupancy"
    )
    assert units > 100 and 8 * units <= most <= 64 * units and last == 0
    if level == "detailed":
        waited = "SELECT block, wave FROM kind_gpu_wave WHERE barrier_ns > 50000 ORDER BY 2"
        assert run.sql(waited) == [(5, 1), (5, 2)]
        counts = dict(run.sql("SELECT name, count(*) FROM kind_gpu_instruction GROUP BY 1"))
        once = dict.fromkeys(["barrier", "global load", "shared load", "shared store"], 36)
        assert counts == {**once, "global store": 36 + 8448}
        nested = "slice i JOIN slice w ON w.id = i.parent_id AND w.category = 'gpu.wave'"
        assert run.perfetto(f"SELECT count(*) FROM {nested} WHERE i.category = 'gpu.instruction'") == [8448 + 5 * 36]


@pytest.mark.parametrize("level", ["occupancy", "detailed"])
def test_the_kernels_of_libraries_have_all_their_waves_and_keep_their_results(tmp_path, capfd, level):
    expected = output(*LIBRARIES, "results")
    run = record(tmp_path, [*LIBRARIES, "results"], "thread-trace", f"level={level}", "launches=all")
    assert capfd.readouterr().out == expected
    names = assert_all_waves(run)
    assert [(name,) for name in names] == run.sql("SELECT name FROM kernels GROUP BY 1")
    assert "triton_add" in names and any("softmax" in name for name in names)
    assert len([name for name in names if "gemm" in name or "nvjet" in name]) >= 2


@pytest.mark.parametrize(
    ("mode", "settings"),
    [("window", ["capture.start=api"]), ("graph", []), ("threads", [])],
)
def test_every_launch_is_traced_in_a_window_a_graph_or_two_threads(tmp_path, kernels, capfd, mode, settings):
    command = [kernels, mode, 2 if mode == "graph" else 3]
    expected = output(*command)
    run = record(tmp_path, command, "thread-trace", "launches=all", *settings)
    assert capfd.readouterr().out == expected
    assert (run.kernels(), len(assert_all_waves(run))) == (6, 2)
    times = run.sql('SELECT start, "end" FROM kernels ORDER BY start')
    assert all(later[0] > earlier[1] - 5000 for earlier, later in itertools.pairwise(times))


def test_a_buffer_of_5120_mb_works_and_a_small_one_overflows_with_a_gap(tmp_path, kernels):
    # Instructions are stored from the end of the buffer, so these lie past 4 GiB.
    run = record(tmp_path / "large", [kernels, "small"], "thread-trace", "level=detailed", "buffer=5120 MB")
    assert run.summary["collectors"]["thread-trace"]["dropped"] == 0 and run.summary["kinds"]["gpu.instruction"] == 180
    settings = options("thread-trace", "level=detailed", "buffer=4 KiB")
    run = Recording(tmp_path / "small", kernels, "small", options=settings)
    (gap,) = run.summary["gaps"]
    assert "overflowed" in gap["reason"] and gap["dropped"] + run.summary["kinds"]["gpu.instruction"] == 180
    assert run.summary["kinds"]["gpu.wave"] == 36
    run = Recording(tmp_path / "waves", kernels, "busy", options=options("thread-trace", "buffer=4 KiB"))
    assert run.summary["kinds"]["gpu.wave"] + run.summary["collectors"]["thread-trace"]["dropped"] == 8448


def test_a_graphs_kernels_that_are_not_chosen_are_still_timed(tmp_path, kernels):
    run = record(tmp_path, [kernels, "graph", 2], "thread-trace", "level=detailed", "kernels=uneven")
    assert run.sql("SELECT count(*), min(duration) > 50000, timing FROM kind_gpu_kernel") == [(6, 1, "instrumented")]
    assert (run.summary["kinds"]["gpu.wave"], run.summary["kinds"]["gpu.instruction"]) == (36, 180)


def test_a_graph_that_overflows_the_buffer_keeps_the_waves_that_fit(tmp_path, kernels):
    run = Recording(tmp_path, kernels, "graph", 2, options=options("thread-trace", "launches=all", "buffer=4 KiB"))
    (gap,) = run.summary["gaps"]
    assert "overflowed" in gap["reason"] and run.summary["kinds"]["gpu.wave"] == 2 * 100
    assert gap["dropped"] == 2 * (2 * 8448 + 36 - 100)
