"""Kernels of PyTorch, cuBLAS and Triton: `libraries.py results|phases`."""

import hashlib
import sys
import time

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def triton_add(a, b, out, BLOCK: tl.constexpr) -> None:  # type: ignore[no-untyped-def]
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at) + tl.load(b + at))


def results() -> None:
    """Prints a hash of each. The last comes from a graph."""
    torch.manual_seed(0)
    a, b = (torch.randn(512, 512, device="cuda") for _ in range(2))
    added = torch.empty_like(a)
    triton_add[(a.numel() // 1024,)](a, b, added, BLOCK=1024)
    computed = [a.softmax(1), a.sum(0), a @ b, (a.bfloat16() @ b.bfloat16()).float(), added]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        computed.append((a @ b).softmax(1).softmax(1))
    graph.replay()
    for result in computed:
        print(hashlib.sha256(result.cpu().numpy().tobytes()).hexdigest())


def phases() -> None:
    """A kernel that only moves memory and a matrix product, each with idle time around it."""
    large = torch.ones(1 << 29, device="cuda")
    square = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    for _ in range(5):
        for work in (large.neg, lambda: square @ square):
            work()
            torch.cuda.synchronize()
            time.sleep(0.02)


if __name__ == "__main__":
    {"results": results, "phases": phases}[sys.argv[1]]()
