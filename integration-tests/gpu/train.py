"""A launch-bound training loop that knows nothing of tracebus: `train.py STEPS`."""

import sys
from collections.abc import Callable

import torch


def make_step() -> Callable[[], None]:
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(128, 4, 256) for _ in range(4)]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(8, 32, 128, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()

    return step


if __name__ == "__main__":
    train = make_step()
    for _ in range(int(sys.argv[1])):
        train()
