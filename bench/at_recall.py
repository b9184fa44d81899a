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

Point = tuple[float, float]


def time_at(points: list[Point], target: float) -> float:
    front: list[Point] = []
    for ms, recall in sorted(points):
        if not front or recall > front[-1][1]:
            front.append((ms, recall))
    for at, (ms, recall) in enumerate(front):
        if recall >= target:
            if at == 0 or recall == 1:
                return ms
            cheaper, lower = front[at - 1]
            share = math.log((1 - lower) / (1 - target)) / math.log((1 - lower) / (1 - recall))
            return cheaper * (ms / cheaper) ** share
    return math.inf


curves: dict[tuple[Any, ...], dict[tuple[Any, ...], list[Point]]] = defaultdict(lambda: defaultdict(list))
for point in map(json.loads, Path(sys.argv[1]).read_text().splitlines()):
    if point.get("setting") is not None:
        index = tuple(point.get(key) for key in ("dtype", "algo", "degree", "lists", "lut"))
        curves[point["data"], point["op"], point["batch"], point["k"]][index].append((point["ms"], point["recall"]))
for work, indexes in sorted(curves.items()):
    print(*work, *(f"{min(time_at(points, target) for points in indexes.values()):.3g}" for target in (0.95, 0.99)))
