#!/usr/bin/env python3
"""Time what a service does from Python: single upserts, searches during a save, tenants, threads, and host rows.

python3 bench/live.py DATA [serve] [tenants] [threads] [link] [kept]

It prints one JSON line for each row of the scoreboard. DATA is a folder that make_data.py filled.
"""

import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nearwarp
import numpy as np
import torch

KINDS: tuple[Any, ...] = (nearwarp.FlatIndex, nearwarp.IvfFlatIndex, nearwarp.CagraIndex)
REPEATS = 5
UPSERTS = 200
K = 10
TENANTS = 1000
TENANT_UPSERTS = 50
THREADS = 16
THREAD_QUERIES = 300


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    kept = call()
    elapsed = time.perf_counter() - started
    del kept
    return 1e3 * elapsed


def median(call: Callable[[], object]) -> float:
    """The median of a few calls, after one to warm up."""
    call()
    return statistics.median(milliseconds(call) for _ in range(REPEATS))


def report(row: str, ms: float, **details: Any) -> None:
    rounded = {name: round(value, 3) for name, value in {"ms": ms, **details}.items()}
    print(json.dumps({"row": row, "device": nearwarp.Device().name, **rounded}), flush=True)


def load(folder: Path) -> tuple[Any, Any]:
    """The base and the queries, as ordinary NumPy arrays."""
    base, queries = (np.array(nearwarp.read_vectors(folder / name)) for name in ("base.fbin", "query.fbin"))
    return base, queries


def on_device(rows: Any) -> Any:
    """The rows in the memory of the automatic device."""
    return rows if nearwarp.Device().name == "cpu" else torch.from_numpy(rows).cuda()


def upsert_times(index: nearwarp.Index, rows: Any) -> list[float]:
    """Each of the rows takes the place of a random one."""
    ids = np.random.default_rng(0).choice(len(index), len(rows), replace=False)
    times = [milliseconds(lambda: index.upsert(row[None], [id])) for row, id in zip(rows, ids)]
    assert np.array_equal(index.get(ids), rows)
    return times


def slowest_search(index: nearwarp.Index, queries: Any) -> float:
    """The slowest one-query search while the index is saved, and a row is upserted in the middle of that."""
    index.search(queries[0], K)
    with tempfile.TemporaryDirectory() as folder:
        saver = threading.Thread(target=index.save, args=(Path(folder) / "index.nw",))
        writer = threading.Timer(0.05, index.upsert, (queries[:1], [6]))
        saver.start()
        writer.start()
        times = []
        while saver.is_alive():
            times.append(milliseconds(lambda: index.search(queries[0], K)))
        writer.join()
    return max(times)


def serve(data: Path) -> None:
    base, queries = load(data / "sift-1m")
    shared = on_device(base)
    upserts, slowest_upserts, stalls = {}, {}, {}
    for kind in KINDS:
        index = kind.build(shared)
        times = upsert_times(index, queries[:UPSERTS])
        upserts[kind.kind] = statistics.median(times)
        slowest_upserts[f"{kind.kind}_slowest"] = max(times)
        stalls[kind.kind] = slowest_search(index, queries)
    report("serve/upsert", max(upserts.values()), **upserts, **slowest_upserts)
    report("serve/stall", max(stalls.values()), **stalls)


def tenants(data: Path) -> None:
    """Each query of a batch searches its own tenant's rows, right after an upsert."""
    base, queries = load(data / "sift-1m")
    random = np.random.default_rng(0)
    owners, asking = (random.integers(TENANTS, size=len(rows)) for rows in (base, queries))
    names = [f"tenant-{number}" for number in asking]
    shared, batch, times = on_device(base), on_device(queries), {}
    for kind in KINDS:
        for form, labels, wanted in ("", owners, asking), ("_text", [f"tenant-{own}" for own in owners], names):
            index = kind.build(shared, labels=labels)
            times[f"{kind.kind}{form}_first"] = milliseconds(lambda: index.search(batch, K, labels=wanted))
            after_upserts = []
            for number in range(TENANT_UPSERTS):
                index.upsert(queries[number], [len(base) + number], labels=[wanted[number]])
                after_upserts.append(milliseconds(lambda: index.search(batch, K, labels=wanted)))
            times[kind.kind + form] = statistics.median(after_upserts)
            own = nearwarp.Filter.allow([len(base), *np.flatnonzero(owners == asking[0])])
            assert np.array_equal(
                index.search(queries, K, labels=wanted).ids[:1], index.search(queries[0], K, filter=own).ids
            )
    report("serve/tenants", max(times[kind.kind] for kind in KINDS), **times)


def threads(data: Path) -> None:
    """Threads that each ask single queries, and then one thread that asks them all."""
    base, queries = load(data / "sift-1m")
    shared, times = on_device(base), {}
    for kind in KINDS:
        index = kind.build(shared)

        def ask(first: int) -> None:
            for number in range(first * THREAD_QUERIES, (first + 1) * THREAD_QUERIES):
                index.search(queries[number % len(queries)], K)

        with ThreadPoolExecutor(THREADS) as pool:
            times[kind.kind] = median(lambda: list(pool.map(ask, range(THREADS))))
        times[f"{kind.kind}_one_thread"] = milliseconds(lambda: list(map(ask, range(THREADS))))
    report("serve/python-threads", max(times[kind.kind] for kind in KINDS), **times)


def link(data: Path) -> None:
    base, queries = load(data / "embed-1m")
    resident = nearwarp.knn(on_device(base), queries, K, metric="ip")
    assert np.array_equal(nearwarp.knn(base, queries, K, metric="ip").ids, resident.ids)
    report("link/knn", median(lambda: nearwarp.knn(base, queries, K, metric="ip")))
    report("link/ivf-build", median(lambda: nearwarp.IvfFlatIndex.build(base, metric="ip", n_lists=1024)))


def kept(data: Path) -> None:
    """The time of a search at the default settings, for each place of the rows."""
    base, queries = load(data / "sift-1m")
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "index.nw"
            built = kind.build(base)
            built.save(path)
            wanted = built.search(queries, K)
            for place in ("device", "host", "file"):
                index = nearwarp.open(path, keep_rows=place)
                assert np.array_equal(index.search(queries, K).distances, wanted.distances)
                ms = median(lambda: index.search(queries, K))
                report(f"kept/{kind.kind}-{place}", ms, device_megabytes=index.memory_size / 1e6)


def main() -> None:
    groups = {"serve": serve, "tenants": tenants, "threads": threads, "link": link, "kept": kept}
    for name in sys.argv[2:] or groups:
        groups[name](Path(sys.argv[1]))


if __name__ == "__main__":
    main()
