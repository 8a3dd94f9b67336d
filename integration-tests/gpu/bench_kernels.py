"""What counters and PC sampling cost on an NVIDIA GPU, beside ncu: `bench_kernels.py PATH_TO_TRACEBUS [MEASURE...]`."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import WORKER, answer, build, finish, report, start, take_turns, wall_times

HERE = Path(__file__).parent
COUNTERS = [
    "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "sm__inst_executed.sum",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
]


def record(folder: Path, profile: str, *settings: str) -> list[str]:
    keys = [word for setting in settings for word in ("--set", f"collectors.{profile}.{setting}")]
    return [sys.argv[1], "record", "--profile", profile, *keys, "--strict", "--force", "-o", str(folder), "--"]


def counters_over_time(folder: Path) -> None:
    """The sampler sees the whole device, and adds nothing inside a program. So one traced program runs throughout, and
    a second recording samples the device in every other turn."""
    worker, untraced = start([*record(folder / "worker", "gpu"), *WORKER, "steps"]), start([*WORKER, "steps"])

    def step_time(process: subprocess.Popen[str]) -> float:
        print("\n", file=process.stdin, flush=True)
        return (answer(process)[0] + answer(process)[0]) / 2

    answer(worker), answer(untraced)
    points = []
    for _ in range(12):
        before = step_time(worker)
        sampler = start([*record(folder / "sampler", "gpu-counters", "interval_us=100"), "sh", "-c", "echo 0; cat"])
        answer(sampler)
        sampled = step_time(worker)
        finish(sampler)
        points.append(100 * (sampled - (before + step_time(worker)) / 2) / step_time(untraced))
    finish(worker)
    finish(untraced)
    report("PyTorch step, counters every 100 us, over tracing alone", "", statistics.median(points), "points", 2)
    print(f"The rounds gave {min(points):.1f} to {max(points):.1f}.")


def continuous_sampling(folder: Path) -> None:
    """One process at a time can sample, so the copies run one after another."""
    points, program = [], [*WORKER, "steps"]
    for _ in range(3):
        contenders = {
            "untraced": lambda _: program,
            "traced": lambda _: [*record(folder / "traced", "gpu"), *program],
            "sampled": lambda _: [*record(folder / "sampled", "pc-sampling"), *program],
        }
        times = {name: copies[0] for name, copies in take_turns(contenders, copies=1).items()}
        points.append(100 * (times["sampled"] - times["traced"]) / times["untraced"])
    report("PyTorch step, continuous PC sampling, over tracing alone", "", statistics.median(points), "points", 5)
    print(f"The rounds gave {min(points):.1f} to {max(points):.1f}.")


def counters_per_kernel(folder: Path) -> None:
    """Like tracebus, ncu is told to leave the clocks and the caches alone."""
    kernels = build("kernels", folder)
    ours = record(folder / "counted", "gpu-counters", "mode=kernel", "launches=all", f"counters={COUNTERS}")
    ncu = ["ncu", "--clock-control", "none", "--cache-control", "none", "--metrics", ",".join(COUNTERS)]
    ncu += ["--force-overwrite", "-o", str(folder / "peer")]
    for what, program, runs in [
        ("3 kernels", [kernels, "each", "1"], 5),
        ("300 kernels", [kernels, "each", "100"], 3),
        ("one PyTorch step", [sys.executable, str(HERE / "train.py"), "1"], 3),
    ]:
        alone, peer, counted = wall_times([program, [*ncu, *program], [*ours, *program]], runs)
        report(
            f"five counters of {what}, wall time", f"ncu, {peer:.2f} s; alone, {alone:.2f} s", counted, "s", peer / 2
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (counters_over_time, continuous_sampling, counters_per_kernel):
            if measure.__name__ in (sys.argv[2:] or [measure.__name__]):
                measure(Path(scratch))
