#!/usr/bin/env python3
"""Time IVF-PQ, IVF-RaBitQ and CAGRA on 100 million rows; one JSON line a case. It needs a GPU with 80 GB.

hundred_million.py nearwarp TRUTH.pt   also times exact search, and writes the true neighbours
hundred_million.py cuvs TRUTH.pt       reads them
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from stream_data import Stream

ROWS = 100_000_000
QUERIES = 10_000
LISTS = 32_768
CODE_BYTES = 48
BITS = 4
DATA = "deep-100m"
# Codes return this many estimates, and are scored by the true ten among them.
CANDIDATES = 40


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    torch.cuda.synchronize()
    started = time.perf_counter()
    result = call()
    torch.cuda.synchronize()
    return round((time.perf_counter() - started) * 1e3, 2), result


def report(op: str, **fields: Any) -> None:
    print(json.dumps({"data": DATA, "op": op, **fields}), flush=True)


def sweep(data: str, op: str, search: Callable[[int], Any], truth: torch.Tensor) -> None:
    for effort in (16, 32, 48, 64, 80, 96, 128, 192, 256):
        search(effort)
        ms, ids = timed(lambda: search(effort))
        hits = (torch.as_tensor(ids, device="cuda")[:, :, None] == truth[:, None, :]).any(1)
        recall = round(hits.float().mean().item(), 4)
        report(op, data=data, setting=effort, ms=ms, recall=recall, candidates=ids.shape[1])
        if recall > 0.96:
            break


def exact(base: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    from nearwarp import FlatIndex

    index = FlatIndex.build(base)
    index.search(queries, 10)
    ms, found = timed(lambda: index.search(queries, 10))
    report("nearwarp_exact", ms=ms)
    return found.ids


def codes(base: torch.Tensor, queries: torch.Tensor, truth: torch.Tensor) -> None:
    from nearwarp import IvfPqIndex, IvfRabitqIndex

    ms, index = timed(lambda: IvfPqIndex.build(base, n_lists=LISTS, pq_dim=CODE_BYTES))
    report("nearwarp_ivf_pq_build", lists=LISTS, code_bytes=CODE_BYTES, ms=ms)
    sweep(DATA, "nearwarp_ivf_pq", lambda probes: index.search(queries, CANDIDATES, n_probes=probes).ids, truth)
    ms, index = timed(lambda: IvfRabitqIndex.build(base, n_lists=LISTS, bits_per_dim=BITS, id_storage="device32"))
    report("nearwarp_rabitq_build", lists=LISTS, bits=BITS, ms=ms, bytes_per_row=index.memory_size / ROWS)
    sweep(DATA, "nearwarp_rabitq", lambda probes: index.search(queries, CANDIDATES, n_probes=probes).ids, truth)


def graph(base: torch.Tensor, queries: torch.Tensor, truth: torch.Tensor) -> None:
    from nearwarp import CagraIndex

    ms, index = timed(lambda: CagraIndex.build(base))
    report("nearwarp_cagra_build", ms=ms, bytes_per_row=index.memory_size / ROWS)
    sweep(DATA, "nearwarp_cagra", lambda beam: index.search(queries, 10, itopk_size=beam).ids, truth)


def nearwarp(base: torch.Tensor, queries: torch.Tensor, truth_path: str) -> None:
    truth = exact(base, queries)
    torch.save(truth, truth_path)
    codes(base, queries, truth)
    graph(base, queries, truth)


def cuvs(base: torch.Tensor, queries: torch.Tensor, truth_path: str) -> None:
    import cupy
    import rmm
    from cuvs.common import Resources
    from cuvs.neighbors import ivf_pq

    rmm.mr.set_current_device_resource(rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 38 << 30))
    resources = Resources()
    params = ivf_pq.IndexParams(n_lists=LISTS, pq_dim=CODE_BYTES, kmeans_trainset_fraction=0.08)
    ms, index = timed(lambda: ivf_pq.build(params, base, resources=resources))
    report("ivf_pq_build", lists=LISTS, code_bytes=CODE_BYTES, ms=ms)
    ids = cupy.empty((QUERIES, CANDIDATES), "int64")
    distances = cupy.empty((QUERIES, CANDIDATES), "float32")

    def search(probes: int) -> Any:
        how = ivf_pq.SearchParams(n_probes=probes, lut_dtype=cupy.float16, internal_distance_dtype=cupy.float16)
        ivf_pq.search(how, index, queries, CANDIDATES, neighbors=ids, distances=distances, resources=resources)
        return ids

    sweep(DATA, "ivf_pq", search, torch.load(truth_path))


if __name__ == "__main__":
    library, path = sys.argv[1:]
    stream = Stream()
    {"nearwarp": nearwarp, "cuvs": cuvs}[library](stream.rows(ROWS), stream.queries(QUERIES), path)
