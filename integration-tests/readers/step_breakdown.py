"""Splits the steps of a PyTorch trace with none of tracebus's code: by a sweep over the ends of its GPU events."""

import gzip
import json
import sys
from collections import Counter
from decimal import Decimal
from typing import Any

PARTS = ["compute_ns", "communication_ns", "copy_ns"]


def span(event: dict[str, Any]) -> tuple[int, int]:
    return round(event["ts"] * 1000), round(event["ts"] * 1000) + round(event["dur"] * 1000)


def part_of(event: dict[str, Any]) -> str | None:
    category = event.get("cat", "").lower()
    if category == "kernel":
        return "communication_ns" if "nccl" in event["name"].lower() else "compute_ns"
    return "copy_ns" if category.removeprefix("gpu_") in ("memcpy", "memset") else None


def split(step: dict[str, Any], events: list[dict[str, Any]]) -> dict[str, int]:
    start, end = span(step)
    edges = [(end, "idle_ns", 0)]
    for event in events:
        if part := part_of(event):
            edges += [(min(max(time, start), end), part, change) for time, change in zip(span(event), (1, -1))]
    totals = dict.fromkeys([*PARTS, "idle_ns"], 0)
    running: Counter[str] = Counter()
    now = start
    for time, part, change in sorted(edges):
        totals[next((it for it in PARTS if running[it] > 0), "idle_ns")] += time - now
        running[part] += change
        now = time
    return {"step": int(step["name"].split("#")[1]), "duration_ns": end - start, **totals}


with gzip.open(sys.argv[1]) as file:
    slices = [event for event in json.load(file, parse_float=Decimal)["traceEvents"] if event.get("ph") == "X"]
steps = [it for it in slices if it["name"].startswith("ProfilerStep#") and it["cat"] != "gpu_user_annotation"]
print(json.dumps([split(step, slices) for step in sorted(steps, key=span)]))
