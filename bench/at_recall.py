#!/usr/bin/env python3
"""at_recall.py POINTS.jsonl: each operation's best time at recall 0.95 and 0.99, in milliseconds.

Within one index and batch shape, take the points that no other beats in both time and recall, and interpolate
between the two neighbours around the target: log time against log(1 - recall).
"""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

# A time in milliseconds, and a recall.
Point = tuple[float, float]
# A data set, an operation, the queries in a batch, and k.
Work = tuple[str, str, int, int]
INDEX_SETTINGS = ("dtype", "algo", "degree", "lists", "lut", "bits", "mode")


def frontier(points: list[Point]) -> list[Point]:
    """The points that no other beats in both time and recall, fastest first."""
    front: list[Point] = []
    for ms, recall in sorted(points):
        if not front or recall > front[-1][1]:
            front.append((ms, recall))
    return front


def time_at(points: list[Point], target: float) -> float:
    front = frontier(points)
    for at, (ms, recall) in enumerate(front):
        if recall >= target:
            if at == 0 or recall == 1:
                return ms
            cheaper, lower = front[at - 1]
            share = math.log((1 - lower) / (1 - target)) / math.log((1 - lower) / (1 - recall))
            return cheaper * (ms / cheaper) ** share
    return math.inf


def read_curves(path: Path) -> dict[Work, list[list[Point]]]:
    """For each kind of work, the points of each index that was tried."""
    curves: dict[Work, dict[tuple[Any, ...], list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in map(json.loads, path.read_text().splitlines()):
        if point.get("setting") is not None:
            work = (point["data"], point["op"], point.get("batch", 10_000), point.get("k", 10))
            index = tuple(point.get(key) for key in INDEX_SETTINGS)
            curves[work][index].append((point["ms"], point["recall"]))
    return {work: list(indexes.values()) for work, indexes in curves.items()}


if __name__ == "__main__":
    for work, indexes in sorted(read_curves(Path(sys.argv[1])).items()):
        print(*work, *(f"{min(time_at(points, target) for points in indexes):.3g}" for target in (0.95, 0.99)))
