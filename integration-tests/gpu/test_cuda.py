"""Needs an NVIDIA GPU, nvcc, PyTorch, pytest, and TRACEBUS and TRACE_PROCESSOR set to the two programs."""

import csv
import json
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TRACEBUS = os.environ["TRACEBUS"]

UNDER_TORCH_PROFILER = """
import runpy, sys, torch
trace, sys.argv = sys.argv[1], sys.argv[2:]
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
    runpy.run_path(sys.argv[0], run_name="__main__")
profiler.export_chrome_trace(trace)
"""


class Recording:
    def __init__(self, folder, *command, options=("--profile", "gpu")):
        self.folder = folder / "out"
        arguments = [TRACEBUS, "record", *options, "--format", "perfetto,sqlite,csv", "-o", self.folder, "--"]
        self.status = subprocess.run([*arguments, *map(str, command)], check=False, timeout=240).returncode
        self.summary = json.loads((self.folder / "summary.json").read_text())

    def sql(self, query):
        return sqlite3.connect(self.folder / "trace.db").execute(query).fetchall()

    def perfetto(self, query):
        shell = [os.environ["TRACE_PROCESSOR"], "-Q", query, self.folder / "trace.pftrace"]
        lines = subprocess.run(shell, capture_output=True, text=True, check=True).stdout.split()
        return [int(value) for value in lines[-1].split(",")]

    def kernels(self):
        """Their number, after checking that the formats agree and that each follows its launch."""
        (count,) = self.sql("SELECT count(*) FROM kernels")[0]
        linked = self.perfetto(
            "SELECT count(*), sum(k.ts >= source.ts) FROM slice k LEFT JOIN flow ON flow.slice_in = k.id "
            "LEFT JOIN slice source ON source.id = flow.slice_out WHERE k.category = 'gpu.kernel'"
        )
        assert linked == [count, count]
        joined = "SELECT count(*) FROM kernels k JOIN regions r ON r.stack_id = k.stack_id AND r.tid = k.tid"
        assert self.sql(f"{joined} WHERE r.category = 'gpu.api' AND r.start <= k.start") == [(count,)]
        with open(self.folder / "csv/kernel_trace.csv") as file:
            assert len(list(csv.DictReader(file))) == count
        assert self.perfetto("SELECT count(*) FROM stats WHERE value > 0 AND severity = 'error'") == [0]
        return count


@pytest.fixture(scope="session")
def launches(tmp_path_factory):
    program = tmp_path_factory.mktemp("build") / "launches"
    subprocess.run(["nvcc", "-arch=native", HERE / "launches.cu", "-o", program], check=True)
    return program


def test_pytorch_gives_the_kernels_that_torch_profiler_counts(tmp_path):
    script = [HERE / "train.py", "20"]
    subprocess.run([sys.executable, "-c", UNDER_TORCH_PROFILER, tmp_path / "peer.json", *script], check=True)
    events = json.loads((tmp_path / "peer.json").read_text())["traceEvents"]
    theirs = Counter(event["name"] for event in events if event.get("cat") == "kernel")
    run = Recording(tmp_path, sys.executable, *script)
    assert run.summary["complete"]
    assert run.kernels() == theirs.total()
    ours = dict(run.sql("SELECT name, total_calls FROM top_kernels"))
    assert sorted(ours.values()) == sorted(theirs.values())
    assert [name for name in ours if name.startswith("_Z")] == []


def test_two_dispatches_pass_amds_rules(tmp_path, launches):
    run = Recording(tmp_path, launches, "two")
    rules = Path(os.environ["TRACEBUS_SAMPLES"]) / "rules/two-dispatches-rules.json"
    subprocess.run([TRACEBUS, "validate", run.folder / "trace.db", "--rules", rules], check=True)
    assert run.kernels() == 2
    assert run.sql("SELECT count(DISTINCT tid), grid_x, workgroup_x FROM kernels") == [(2, 512, 256)]


def test_an_exit_right_after_the_launches_loses_none(tmp_path, launches):
    run = Recording(tmp_path, launches, "exit", 400)
    assert (run.summary["complete"], run.kernels()) == (True, 400)


def test_a_graph_gives_each_kernel_of_each_replay(tmp_path, launches):
    run = Recording(tmp_path, launches, "graph")
    assert (run.summary["complete"], run.kernels()) == (True, 512)


@pytest.mark.parametrize("setting", ["range=rest", "start=manual"])
def test_a_first_window_that_opens_during_a_capture_has_the_graphs_kernels(tmp_path, launches, setting):
    order = [f"{TRACEBUS} control {tmp_path / 'out'} start"] if setting == "start=manual" else []
    run = Recording(tmp_path, launches, "graph", *order, options=("--set", f"capture.{setting}"))
    assert (run.status, run.summary["gaps"], run.kernels()) == (0, [], 512)


def test_the_first_window_opens_while_the_program_launches(tmp_path):
    launching = "import time, torch; x = torch.zeros(1, device='cuda'); end = time.time() + 2\n"
    launching += f"import subprocess; subprocess.Popen(['{TRACEBUS}', 'control', '{tmp_path / 'out'}', 'start'])\n"
    launching += "count = 0\nwhile time.time() < end: x.add_(1); count += 1\nassert x.item() == count"
    run = Recording(tmp_path, sys.executable, "-c", launching, options=("--set", "capture.start=manual"))
    assert (run.status, run.summary["gaps"]) == (0, []) and run.summary["kinds"]["gpu.kernel"] > 10000


def test_after_sigkill_every_launch_is_written_or_counted(tmp_path, launches):
    run = Recording(tmp_path, launches, "kill", 2000)
    assert (run.status, run.summary["complete"]) == (137, False)
    assert run.kernels() + run.summary["collectors"]["gpu-dispatch"]["dropped"] == 2000
    ((lost_ns,),) = run.sql('SELECT (SELECT max("end") FROM kind_gpu_api) - (SELECT max("end") FROM kernels)')
    assert lost_ns < 200e6


def test_the_tools_threads_stay_out_of_the_trace(tmp_path, launches):
    def threads(name, *options):
        (tmp_path / name).mkdir()
        return len(Recording(tmp_path / name, launches, "two", options=options).sql("SELECT * FROM kind_thread"))

    without = threads("without", "--profile", "locks")
    assert threads("with", "--profile", "locks", "--set", "collectors.gpu-dispatch.enabled=true") == without


def test_a_busy_device_loses_only_its_last_200_ms_to_sigkill(tmp_path, launches):
    run = Recording(tmp_path, launches, "busy", 600)
    assert any("tail" in gap["reason"] for gap in run.summary["gaps"])
    ((lost_ns,),) = run.sql('SELECT (SELECT max("end") FROM kind_thread) - (SELECT max("end") FROM kernels)')
    assert lost_ns < 200e6


def test_copies_memsets_and_waits_are_linked_and_sized(tmp_path, launches):
    run = Recording(tmp_path, launches, "transfers")
    assert run.summary["complete"]
    copies = "SELECT c.name, c.size FROM memory_copies c JOIN regions r USING (stack_id) ORDER BY c.start"
    assert run.sql(copies) == [("Memcpy HtoD", 1000), ("Memcpy DtoD", 512), ("Memcpy DtoH", 100)]
    assert run.sql("SELECT bytes FROM kind_gpu_memset") == [(1024,)]
    assert run.sql("SELECT count(*) FROM kind_gpu_api WHERE name LIKE 'cuStreamSynchronize%'") == [(1,)]


def test_all_calls_include_the_runtimes(tmp_path, launches):
    run = Recording(tmp_path, launches, "two", options=("--set", "collectors.gpu-dispatch.calls=all"))
    assert (run.summary["complete"], run.kernels()) == (True, 2)
    nested = (
        "SELECT count(*) FROM kind_gpu_api a JOIN kind_gpu_api b ON a.tid = b.tid AND a.start < b.start "
        "AND a.\"end\" > b.\"end\" WHERE a.name LIKE 'cudaLaunchKernel%' AND b.name = 'cuLaunchKernel'"
    )
    assert run.sql(nested) == [(2,)]


@pytest.mark.parametrize(
    ("settings", "kernels"),
    [("start=api", 3), ("range=step", 1), ("range=step skip=3 count=2", 9), ("keep=1h", 21)],
)
def test_a_window_has_the_kernels_launched_in_it_however_late_they_run(tmp_path, launches, settings, kernels):
    options = [word for setting in settings.split() for word in ("--set", f"capture.{setting}")]
    run = Recording(tmp_path, launches, "window", options=options)
    assert (run.summary["complete"], run.kernels()) == (True, kernels)
    assert run.sql("SELECT DISTINCT region FROM kernels") == [("step",)]


def test_control_gives_exactly_the_launches_between_start_and_stop(tmp_path, launches):
    command = [TRACEBUS, "record", "--set", "capture.start=manual", "-o", tmp_path / "out", "--", launches, "loop"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as recorder:
        recorder.stdout.readline()
        for order in ("stop", "start", "stop", "start", "stop"):
            subprocess.run([TRACEBUS, "control", tmp_path / "out", order], check=True)
            print(file=recorder.stdin, flush=True)
            recorder.stdout.readline()
        subprocess.run([TRACEBUS, "convert", tmp_path / "out", "-o", tmp_path / "live"], check=True)
    for folder in ("live", "out"):
        summary = json.loads((tmp_path / folder / "summary.json").read_text())
        assert summary["kinds"]["gpu.kernel"] == 40000
    assert summary["complete"]


def test_the_programs_own_profiler_still_works_and_is_named(tmp_path):
    early = "import torch; torch.ones(1, device='cuda').item()" + UNDER_TORCH_PROFILER
    for name, script in [("early", early), ("late", UNDER_TORCH_PROFILER)]:
        (tmp_path / name).mkdir()
        trace = tmp_path / name / "peer.json"
        run = Recording(tmp_path / name, sys.executable, "-c", script, trace, HERE / "train.py", 2)
        assert run.status == 0 and any("torch.profiler" in gap["reason"] for gap in run.summary["gaps"])
        assert sum(event.get("cat") == "kernel" for event in json.loads(trace.read_text())["traceEvents"]) > 500


@pytest.mark.parametrize("job", ["loader", "compiled", "triton", "jax", "torchrun"])
def test_frameworks_give_the_kernels_that_their_own_profilers_count(tmp_path, job):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"] if job == "torchrun" else []
    command = [sys.executable, *launcher, HERE / "jobs.py", job]
    peer = subprocess.run([*command, tmp_path], check=True, stdout=subprocess.PIPE, text=True, timeout=240).stdout
    counts = [int(line.split()[1]) for line in peer.splitlines() if line.startswith("kernels ")]
    run = Recording(tmp_path, *command, options=("--set", "capture.range=measured"))
    assert (run.status, run.summary["complete"]) == (0, True)
    assert run.kernels() == sum(counts) > 0
    assert [count for (count,) in run.sql("SELECT count(*) FROM kernels GROUP BY pid")] == counts


def test_a_graph_from_before_the_first_window_is_traced_in_it_under_the_default_profile(tmp_path):
    script = """
import torch
x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(7):
        x.add_(1)
graph.replay()
torch.cuda.synchronize()
with torch.cuda.nvtx.range("served"):
    for _ in range(3):
        graph.replay()
assert x.tolist() == [28] * 8
"""
    run = Recording(tmp_path, sys.executable, "-c", script, options=("--set", "capture.range=served"))
    assert (run.status, run.summary["gaps"], run.kernels()) == (0, [], 21)
