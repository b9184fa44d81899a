#!/usr/bin/env python3
"""Time exact search, k-means, IVF-Flat and CAGRA on each set of hard_data.py; one JSON line a set."""

import json
import statistics
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any

import hard_data
import torch
from hundred_million import timed
from nearwarp import CagraIndex, FlatIndex, IvfFlatIndex, KMeans

ROWS = 1_000_000
QUERIES = 1_000
K = 10
CLUSTERS = 1_024
ROUNDS = 10
REPEATS = 3
# So few queries at a time get no second pass, and so check it.
CHECKED_QUERIES = 8


def median_ms(call: Callable[[], Any]) -> float:
    call()
    return statistics.median(timed(call)[0] for _ in range(REPEATS))


def missed(found: torch.Tensor, true: torch.Tensor, metric: str) -> float:
    """The share of the distances found that are worse than the true k-th."""
    is_worse = found < true[:, -1:] if metric == "ip" else found > true[:, -1:]
    return round(is_worse.float().mean().item(), 4)


def measure(base: torch.Tensor, queries: torch.Tensor, metric: Any) -> dict[str, float]:
    flat = FlatIndex.build(base, metric=metric)
    lists = IvfFlatIndex.build(base, metric=metric)
    kmeans = KMeans(CLUSTERS, init=base[:CLUSTERS].cpu().numpy(), max_iter=ROUNDS, tol=0)
    checked = flat.search(queries[:CHECKED_QUERIES], K).ids
    truth = flat.search(queries, K)
    assert torch.equal(truth.ids[:CHECKED_QUERIES], checked)
    graph_build_ms, graph = timed(lambda: CagraIndex.build(base, metric=metric))
    return {
        "exact_ms": median_ms(lambda: flat.search(queries, K)),
        "kmeans_ms": median_ms(lambda: kmeans.fit(base)),
        "ivf_build_ms": median_ms(lambda: IvfFlatIndex.build(base, metric=metric)),
        "ivf_search_ms": median_ms(lambda: lists.search(queries, K)),
        "ivf_missed": missed(lists.search(queries, K).distances, truth.distances, metric),
        "cagra_build_ms": graph_build_ms,
        "cagra_search_ms": median_ms(lambda: graph.search(queries, K)),
        "cagra_missed": missed(graph.search(queries, K).distances, truth.distances, metric),
    }


if __name__ == "__main__":
    sets = ThreadPool().map(lambda name: hard_data.make(name, ROWS, QUERIES), hard_data.NAMES)
    for name, (rows, asked, metric) in zip(hard_data.NAMES, sets, strict=True):
        times = measure(torch.from_numpy(rows).cuda(), torch.from_numpy(asked).cuda(), metric)
        print(json.dumps({"data": name, **times}), flush=True)
