"""The program that bench.py times: `worker.py steps|kernels [TORCH_PROFILER_TRACE]`."""

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Iterator

import torch
from train import make_step

STEPS_PER_TURN = 15
KERNELS = 200_000


@contextlib.contextmanager
def peer(trace: str | None, export: bool) -> Iterator[None]:
    if trace is None:
        yield
        return
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        yield
    if export:
        profiler.export_chrome_trace(trace)


def take_turns(trace: str | None) -> None:
    """For each line of input, runs some steps and prints their median time."""
    step = make_step()
    with torch.cuda.nvtx.range("warm-up"):
        for _ in range(10):
            step()
    # The main and autograd threads hand work to each other; on one core, that costs the same in every run.
    for task in os.listdir("/proc/self/task"):
        with open(f"/proc/self/task/{task}/comm") as name:
            if int(task) == os.getpid() or name.read().startswith("pt_autograd"):
                os.sched_setaffinity(int(task), {2})
    print(0, flush=True)
    for _ in sys.stdin:
        times = []
        with peer(trace, export=False):
            for _ in range(STEPS_PER_TURN):
                start = time.perf_counter()
                step()
                times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


def launch_many(trace: str | None) -> None:
    """Prints when the work was done, and when the peer's file was."""
    value = torch.zeros(1, device="cuda")
    with peer(trace, export=True):
        for _ in range(KERNELS):
            value.add_(1)
        torch.cuda.synchronize()
        done = time.monotonic()
    print(os.getpid(), done, time.monotonic(), flush=True)


if __name__ == "__main__":
    {"steps": take_turns, "kernels": launch_many}[sys.argv[1]](sys.argv[2] if len(sys.argv) > 2 else None)
