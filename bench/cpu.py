#!/usr/bin/env python3
"""Time the device `cpu` beside its peers; one JSON line for each set and task, with each library's best time.

    cpu.py SIFT_FOLDER [--tasks exact graph] [--libraries nearwarp faiss]

The folder is `sift-1m` of make_data.py. All libraries use every core. `OPENBLAS_CORETYPE` should name the processor's
kernel (`Haswell` for AVX2, `SkylakeX` for AVX-512), since the OpenBLAS in Faiss does not recognise new processors.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import hard_data
import nearwarp
import numpy as np
from at_recall import Point, time_at
from cpu_rivals import LIBRARIES, K, Rival, Search, Work
from make_data import read_bin

ROWS = 200_000
QUERIES = 1_000
RECALL = 0.95
# A call is repeated until it has taken this many seconds in all, and its best time counts.
REPEATED_SECONDS = 0.3
# Probes, or widths of a beam.
EFFORTS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512)
TASKS = ("exact", "exact_1q", "kmeans", "ivf_build", "ivf", "codes", "reranked_codes", "graph")


def best_ms(call: Callable[[], Any], seconds: float = REPEATED_SECONDS) -> tuple[float, Any]:
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return 1000 * min(times), result


def recall_of(ids: Any, truth: Any) -> float:
    return float((np.asarray(ids, np.int64)[:, :, None] == truth[:, None, :]).any(axis=2).mean())


def ms_at_recall(search: Search, truth: Any) -> float:
    """Only the two efforts around the recall are timed with care."""
    tried: list[tuple[int, float]] = []
    for effort in EFFORTS:
        tried.append((effort, recall_of(search(effort), truth)))
        if tried[-1][1] >= RECALL:
            points: list[Point] = [(best_ms(partial(search, effort))[0], recall) for effort, recall in tried[-2:]]
            return time_at(points, RECALL)
        # Recall that has stopped growing is held back by the codes.
        if effort >= 64 and tried[-1][1] < tried[-2][1] + 0.001:
            break
    return math.inf


def measure(rival: Rival, truth: Any) -> Iterator[dict[str, Any]]:
    if rival.searches is None:
        yield {"setting": rival.setting, "ms": best_ms(rival.call, seconds=1)[0]}
        return
    build_ms, index = best_ms(rival.call)
    for setting, search in rival.searches(index).items():
        yield {"setting": f"{rival.setting} {setting}".strip(), "ms": ms_at_recall(search, truth), "build_ms": build_ms}


def compare(work: Work, task: str, libraries: list[str], truth: Any) -> dict[str, Any]:
    best: dict[str, Any] = {}
    for library in libraries:
        for rival in getattr(LIBRARIES[library], task, lambda _: [])(work):
            for found in measure(rival, truth):
                print(task, library, found, file=sys.stderr, flush=True)
                if found["ms"] < best.get(library, {"ms": math.inf})["ms"]:
                    best[library] = found
    peers = [found for library, found in best.items() if library != "nearwarp"]
    if peers and "nearwarp" in best:
        ours, peer = best["nearwarp"], min(peers, key=lambda found: found["ms"])
        best["ratio"] = ours["ms"] / peer["ms"]
        if task == "graph":
            best["build_ratio"] = ours["build_ms"] / peer["build_ms"]
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sift", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--hnsw-degrees", nargs="+", type=int, default=[16, 32], help="the values of M to try")
    arguments = parser.parse_args()
    device = nearwarp.Device("cpu")
    sets = {
        "sift": (read_bin(arguments.sift / "base.fbin")[:ROWS], read_bin(arguments.sift / "query.fbin")[:QUERIES]),
        "plain": hard_data.make("plain", ROWS, QUERIES, dim=384)[:2],
    }
    for name, (base, queries) in sets.items():
        work = Work(base, queries, device, arguments.hnsw_degrees)
        truth = nearwarp.knn(base, queries, K, device=device).ids.astype(np.int64)
        for task in arguments.tasks:
            about = {"data": name, "task": task, "threads": device.threads, "instructions": device.architecture}
            print(json.dumps(about | compare(work, task, arguments.libraries, truth)), flush=True)


if __name__ == "__main__":
    main()
