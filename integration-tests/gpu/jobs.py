"""Jobs as users write them: `jobs.py JOB [FOLDER]`.

After a warm-up, each runs inside the NVTX range "measured". With a folder, the framework's own profiler watches that
part, and its count of kernels is printed.
"""

import gzip
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from train import make_step

Job = Callable[[], object]


def loader() -> Job:
    model = torch.nn.Linear(64, 8).cuda()
    data = torch.utils.data.TensorDataset(torch.randn(640, 64))
    batches = torch.utils.data.DataLoader(data, batch_size=32, num_workers=2, pin_memory=True)
    return lambda: [model(batch.cuda(non_blocking=True)).sum().backward() for (batch,) in batches]


def compiled() -> Job:
    layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 8)).cuda()
    model, batch = torch.compile(layers.requires_grad_(False), mode="reduce-overhead"), torch.randn(32, 64).cuda()
    return lambda: [model(batch).sum() for _ in range(10)]


def triton_job() -> Job:
    import triton
    import triton.language as tl

    def increment(pointer):  # type: ignore[no-untyped-def]  # Triton gives annotations a meaning of its own.
        at = pointer + tl.arange(0, 128)
        tl.store(at, tl.load(at) + 1)

    kernel, data = triton.jit(increment), torch.zeros(128, device="cuda")
    return lambda: [kernel[(1,)](data) for _ in range(100)]


def jax_job() -> Job:
    import jax

    step, data = jax.jit(lambda x: jax.numpy.tanh(x @ x).sum()), jax.numpy.ones((256, 256))
    return lambda: [step(data).block_until_ready() for _ in range(50)]


def torchrun() -> Job:
    torch.distributed.init_process_group("gloo")
    step = make_step()
    return lambda: [(step(), torch.distributed.barrier()) for _ in range(3)]


def count_with_torch(run: Job, folder: Path) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        run()
    trace = folder / f"{os.getpid()}.json"
    profiler.export_chrome_trace(str(trace))
    return sum(event.get("cat") == "kernel" for event in json.loads(trace.read_text())["traceEvents"])


def count_with_jax(run: Job, folder: Path) -> int:
    import jax

    with jax.profiler.trace(str(folder)):
        run()
    trace = next(folder.rglob("*.trace.json.gz"))
    events: list[dict[str, Any]] = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    return sum("kernel_details" in event.get("args", {}) for event in events)


def main(name: str, folder: str | None = None) -> None:
    jobs = {"loader": loader, "compiled": compiled, "triton": triton_job, "jax": jax_job, "torchrun": torchrun}
    job = jobs[name]()

    def run() -> None:
        job()
        if name != "jax":
            torch.cuda.synchronize()

    run()
    run()
    if folder:
        count = (count_with_jax if name == "jax" else count_with_torch)(run, Path(folder))
        os.write(1, f"kernels {count}\n".encode())
    else:
        with torch.cuda.nvtx.range("measured"):
            run()


if __name__ == "__main__":
    main(*sys.argv[1:])
