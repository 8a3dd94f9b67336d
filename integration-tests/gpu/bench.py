"""tracebus beside torch.profiler on an NVIDIA GPU: `bench.py PATH_TO_TRACEBUS`."""

import os
import random
import select
import statistics
import subprocess
import sys
import tempfile
import time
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


def step_slowdown(record: list[str], folder: Path) -> None:
    """Step times drift, so live processes take turns in random order. Each contender runs as three."""
    contenders = {
        "untraced": lambda _: [*WORKER, "steps"],
        "peer": lambda copy: [*WORKER, "steps", str(folder / f"{copy}.json")],
        "ours": lambda copy: [*record, "-o", str(folder / f"steps{copy}"), "--", *WORKER, "steps"],
    }
    running = [(name, start(command(copy))) for name, command in contenders.items() for copy in range(3)]
    for _, process in running:
        answer(process)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, process in random.sample(running, len(running)):
            print(file=process.stdin, flush=True)
            times[name] += answer(process)
    for _, process in running:
        finish(process)
    untraced = statistics.median(times["untraced"])
    peer, ours = (100 * (statistics.median(times[name]) / untraced - 1) for name in ("peer", "ours"))
    what = f"slowdown of a PyTorch step of {untraced * 1e3:.1f} ms"
    report(what, f"torch.profiler, CUDA only, {peer:.1f} %", ours, "%", peer / 2)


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
        for measure in (step_slowdown, delivery):
            measure([sys.argv[1], "record", "--profile", "gpu", "--strict"], Path(scratch))
