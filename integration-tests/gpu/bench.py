"""tracebus beside torch.profiler on an NVIDIA GPU: `bench.py PATH_TO_TRACEBUS [MEASURE...]`."""

import json
import os
import random
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

WORKER = [sys.executable, str(Path(__file__).with_name("worker.py"))]
TURNS = 25


def report(what: str, peer: str, ours: float, unit: str, bound: float) -> None:
    print(f"| {what} | {peer} | {ours:.2f} {unit} | at most {bound:.2f} | {'met' if ours <= bound else 'MISSED'} |")


def start(command: list[str]) -> subprocess.Popen[str]:
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer(process: subprocess.Popen[str]) -> list[float]:
    assert process.stdout
    return [float(word) for word in process.stdout.readline().split()]


def finish(process: subprocess.Popen[str]) -> None:
    process.communicate()
    if process.returncode:
        sys.exit(f"{process.args!r} failed")


def take_turns(contenders: dict[str, Callable[[int], list[str]]], copies: int = 3) -> dict[str, list[float]]:
    """Times drift, so live processes take turns in random order. Returns the median of each copy."""
    running = [(name, start(command(copy))) for name, command in contenders.items() for copy in range(copies)]
    times: dict[int, list[float]] = {process.pid: [] for _, process in running}
    for _, process in running:
        answer(process)
    for _ in range(TURNS):
        for _, process in random.sample(running, len(running)):
            print(file=process.stdin, flush=True)
            times[process.pid] += answer(process)
    for _, process in running:
        finish(process)
    return {name: [statistics.median(times[it.pid]) for of, it in running if of == name] for name in contenders}


def ours_and_untraced(record: list[str], folder: Path, program: list[str]) -> dict[str, Callable[[int], list[str]]]:
    """A trace with no window is incomplete, so that contender is not strict."""
    before = [*(word for word in record if word != "--strict"), "--set", "capture.start=manual"]
    after = [*record, "--set", "capture.range=warm-up"]
    return {
        "untraced": lambda _: program,
        "ours": lambda copy: [*record, "--force", "-o", str(folder / f"open{copy}"), "--", *program],
        "before": lambda copy: [*before, "--force", "-o", str(folder / f"before{copy}"), "--", *program],
        "after": lambda copy: [*after, "--force", "-o", str(folder / f"after{copy}"), "--", *program],
    }


def wall_times(commands: list[list[str]], runs: int) -> list[float]:
    """The median of each, which take turns."""

    def seconds(command: list[str]) -> float:
        began = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return time.monotonic() - began

    rounds = [[seconds(command) for command in commands] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def build(name: str, folder: Path) -> str:
    if not (folder / name).exists():
        subprocess.run(
            ["nvcc", "-arch=native", Path(__file__).with_name(f"{name}.cu"), "-o", folder / name], check=True
        )
    return str(folder / name)


def start_up(_: list[str], folder: Path) -> None:
    for profile in ("default", "gpu"):
        record = [sys.argv[1], "record", "--profile", profile, "--strict", "--force", "-o", str(folder / "short"), "--"]
        program = [build("launches", folder), "two"]
        nothing, traced, untraced = wall_times([[*record, "true"], [*record, *program], program], runs=7)
        report(f"record -- true, profile {profile}", "", nothing * 1e3, "ms", 50)
        print(f"It adds {(traced - untraced) * 1e3:.0f} ms to a CUDA program of {untraced * 1e3:.0f} ms.")


def step_slowdown(record: list[str], folder: Path) -> None:
    contenders = ours_and_untraced(record, folder, [*WORKER, "steps"])
    times = take_turns({**contenders, "peer": lambda copy: [*WORKER, "steps", str(folder / f"{copy}.json")]})
    untraced = statistics.median(times["untraced"])
    slowdown = {name: 100 * (statistics.median(copies) / untraced - 1) for name, copies in times.items()}
    peer, ours = slowdown["peer"], slowdown["ours"]
    what = f"slowdown of a PyTorch step of {untraced * 1e3:.1f} ms"
    report(what, f"torch.profiler, CUDA only, {peer:.1f} %", ours, "%", peer / 2)
    noise = 100 * (max(times["untraced"]) - min(times["untraced"])) / untraced
    for when in ("before", "after"):
        report(f"the same {when} a window", "the spread of the untraced copies", slowdown[when], "%", noise)


def launch_cost(record: list[str], folder: Path) -> None:
    times = take_turns(ours_and_untraced(record, folder, [build("launches", folder), "loop"]))
    untraced, ours, before, after = (statistics.median(copies) / 1000 for copies in times.values())
    report(f"added to a launch of {untraced:.2f} us", "", ours - untraced, "us", 1.6)
    print(f"Before a window, {before - untraced:.2f} us are added; after one, {after - untraced:.2f} us.")
    kernels = json.loads((folder / "open0/summary.json").read_text())["kinds"]["gpu.kernel"]
    report("capture, per kernel with its call", "", (folder / "open0/capture.tbus").stat().st_size / kernels, "B", 30)


def delivery(record: list[str], folder: Path) -> None:
    def seconds(command: list[str]) -> tuple[float, float, float]:
        """From the end of the work to: the peer's file, the program's exit, the command's exit."""
        process = start(command)
        pid, done, exported = answer(process)
        select.select([os.pidfd_open(int(pid))], [], [])
        exited = time.monotonic()
        finish(process)
        return exported - done, exited - done, time.monotonic() - done

    peer = seconds([*WORKER, "kernels", str(folder / "kernels.json")])[0]
    untraced_exit = seconds([*WORKER, "kernels"])[1]
    runs = [seconds([*record, "-o", str(folder / f"kernels{run}"), "--", *WORKER, "kernels"]) for run in range(3)]
    ours = statistics.median(end - exited for _, exited, end in runs)
    report("200,000 kernels, exit to Perfetto file", f"torch.profiler, {peer:.2f} s", ours, "s", peer / 10)
    traced_exit = statistics.median(exited for _, exited, _ in runs)
    print(f"The exit itself took {traced_exit:.2f} s, and {untraced_exit:.2f} s untraced.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (start_up, launch_cost, step_slowdown, delivery):
            if measure.__name__ in (sys.argv[2:] or [measure.__name__]):
                measure([sys.argv[1], "record", "--profile", "gpu", "--strict"], Path(scratch))
