#!/usr/bin/env python3
"""Time the peers (cuVS, FlashLib, PyTorch) on a data set written by make_data.py; one JSON line a case.

    peers.py DIR/NAME GROUP [GROUP ...]
    cuVS (pip cuvs-cu13):    exact kmeans ivf_flat ivf_sq ivf_pq cagra cagra_f16 cagra_int8
    FlashLib (pip flashlib): flash_exact flash_kmeans flash_ivf_flat flash_ivf_pq flash_cagra flash_segmented
    PyTorch alone:           torch_exact select segmented

Vectors, queries and results stay in GPU memory. A time is the median wall clock of a
synchronised call after a warm-up. Recall is against the float32 ground truth, also where the
peer is handed float16 copies. IVF-PQ is asked for 40 candidates and scored by the share of the
true 10 among them, so the peers' times leave out the re-ranking that a user would add.
"""

import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy
import torch
from make_data import METRIC, read_bin

folder = Path(sys.argv[1])
metric = METRIC.get(folder.name, "inner_product")
base = torch.from_numpy(read_bin(folder / "base.fbin")).cuda()
queries = torch.from_numpy(read_bin(folder / "query.fbin")).cuda()
truth = torch.from_numpy(read_bin(folder / "groundtruth.ibin", "<i4")).cuda()
rows, dim = base.shape
# A power of two changes no ranking, and keeps SIFT's distances inside float16's range.
SCALE = 256 if base.max() > 100 else 1
base /= SCALE
queries /= SCALE
CODE_BYTES = dim // 2 if dim <= 128 else dim // 4
LISTS = 1024 if rows <= 2_000_000 else 8192
DTYPES = {"f32": torch.float32, "f16": torch.float16}


def timed(call: Callable[[], Any], repeats: int = 3, warm: bool = True) -> tuple[float, Any]:
    result = call() if warm else None
    times = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return round(statistics.median(times) * 1e3, 4), result


def recall(ids: torch.Tensor, k: int) -> float:
    expected = truth[: len(ids), :k]
    return round((ids[:, :, None] == expected[:, None, :]).any(1).float().mean().item(), 4)


def report(op: str, **fields: Any) -> None:
    print(json.dumps({"data": folder.name, "op": op, **fields}), flush=True)


def resources() -> Any:
    import rmm
    from cuvs.common import Resources

    rmm.mr.set_current_device_resource(rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 16 << 30))
    return Resources()


def outputs(batch: int, k: int, id_type: str = "int64") -> dict[str, Any]:
    return {"neighbors": cupy.empty((batch, k), id_type), "distances": cupy.empty((batch, k), "float32")}


def sweep(
    op: str,
    search: Callable[..., None],
    settings: Sequence[Any],
    dtype: str,
    batch: int,
    k: int,
    id_type: str = "int64",
    widen: int = 1,
    **fields: Any,
) -> None:
    """Walk `settings` from cheap to dear until recall is near 1."""
    asked, out = cupy.asarray(queries.to(DTYPES[dtype])), outputs(batch, k * widen, id_type)
    for setting in settings:
        first = asked[:batch]
        ms, _ = timed(lambda: search(setting, first, k, out), 3 if batch > 100 else 50)
        found = []
        for start in range(0, max(batch, 300), batch):
            search(setting, asked[start : start + batch], k, out)
            torch.cuda.synchronize()
            found.append(torch.from_numpy(out["neighbors"].get().astype("int64")).cuda())
        reached = recall(torch.cat(found), k)
        report(op, dtype=dtype, batch=batch, k=k, setting=setting, ms=ms, recall=reached, **fields)
        if reached >= 0.995 or ms > 400:
            break


def exact() -> None:
    from cuvs.neighbors import brute_force

    res = resources()
    for dtype in DTYPES:
        data = base.to(DTYPES[dtype])
        index = brute_force.build(data, metric=metric, resources=res)

        def search(_: Any, asked: Any, k: int, out: dict[str, Any]) -> None:
            brute_force.search(index, asked, k, resources=res, **out)

        for batch, k in [(10_000, 10), (10_000, 100), (1, 10)]:
            sweep("exact", search, [None], dtype, batch, k)


def inertia(centroids: Any) -> float:
    centroids = torch.as_tensor(centroids, device="cuda").float()
    return SCALE**2 * sum(
        torch.cdist(part, centroids).amin(1).double().square().sum().item() for part in base.split(100_000)
    )


def kmeans() -> None:
    """Ten Lloyd iterations from the first rows as centroids; then the balanced kind that IVF trains."""
    from cuvs.cluster import kmeans as km

    res = resources()
    for clusters in (1024, 8192):
        params = km.KMeansParams(n_clusters=clusters, init_method="Array", max_iter=10, tol=1e-30, n_init=1)
        ms, fit = timed(lambda: km.fit(params, base, base[:clusters].clone(), resources=res), 1, clusters == 1024)
        report("kmeans_lloyd", clusters=clusters, ms=ms, iterations=fit[2], inertia=inertia(fit[0]))
        params = km.KMeansParams(n_clusters=clusters, hierarchical=True, hierarchical_n_iters=20)
        ms, fit = timed(lambda: km.fit(params, base, resources=res), 1, clusters == 1024)
        report("kmeans_balanced", clusters=clusters, ms=ms, inertia=inertia(fit[0]))


PROBES = [2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]


def ivf_flat() -> None:
    from cuvs.neighbors import ivf_flat as ivf

    res = resources()
    for lists in (LISTS, LISTS * 4):
        for dtype in DTYPES:
            data = base.to(DTYPES[dtype])
            params = ivf.IndexParams(n_lists=lists, metric=metric)
            ms, index = timed(lambda: ivf.build(params, data, resources=res), 1, lists == LISTS)
            report("ivf_flat_build", dtype=dtype, lists=lists, ms=ms)

            def search(probes: Any, asked: Any, k: int, out: dict[str, Any]) -> None:
                ivf.search(ivf.SearchParams(n_probes=probes), index, asked, k, resources=res, **out)

            sweep("ivf_flat", search, PROBES, dtype, 10_000, 10, lists=lists)


def ivf_sq() -> None:
    """IVF with 8 bits a value."""
    from cuvs.neighbors import ivf_sq as ivf

    res = resources()
    params = ivf.IndexParams(n_lists=4 * LISTS, metric=metric)
    ms, index = timed(lambda: ivf.build(params, base, resources=res), 1, warm=False)
    report("ivf_sq_build", lists=4 * LISTS, ms=ms)

    def search(probes: Any, asked: Any, k: int, out: dict[str, Any]) -> None:
        ivf.search(ivf.SearchParams(n_probes=probes), index, asked, k, resources=res, **out)

    sweep("ivf_sq", search, PROBES[5:14:2], "f32", 10_000, 10, lists=4 * LISTS)


def ivf_pq() -> None:
    import numpy as np
    from cuvs.neighbors import ivf_pq as ivf

    res = resources()
    for lists in (LISTS, LISTS * 4):
        params = ivf.IndexParams(n_lists=lists, metric=metric, pq_dim=CODE_BYTES)
        ms, index = timed(lambda: ivf.build(params, base, resources=res), 1, lists == LISTS)
        report("ivf_pq_build", lists=lists, code_bytes=CODE_BYTES, ms=ms)
        for lut in (np.float16, np.uint8):

            def search(probes: Any, asked: Any, k: int, out: dict[str, Any]) -> None:
                how = ivf.SearchParams(n_probes=probes, lut_dtype=lut, internal_distance_dtype=np.float16)
                ivf.search(how, index, asked, 4 * k, resources=res, **out)

            sweep("ivf_pq", search, PROBES[3::2], "f32", 10_000, 10, widen=4, lists=lists, lut=lut.__name__)


def cagra_f16() -> None:
    cagra([("f16", "nn_descent", 64), ("f16", "nn_descent", 32)] if rows <= 2_000_000 else [("f16", "ivf_pq", 64)])


def cagra(builds: Sequence[tuple[str, str, int]] = (("f32", "ivf_pq", 64), ("f32", "nn_descent", 64))) -> None:
    from cuvs.neighbors import cagra as graph

    res = resources()
    for dtype, algo, degree in builds:
        data = base.to(DTYPES[dtype])
        params = graph.IndexParams(
            metric=metric, build_algo=algo, graph_degree=degree, intermediate_graph_degree=2 * degree
        )
        graph.build(params, data[:50_000], resources=res)
        ms, index = timed(lambda: graph.build(params, data, resources=res), 1, warm=False)
        report("cagra_build", dtype=dtype, algo=algo, degree=degree, ms=ms)

        def search(setting: Any, asked: Any, k: int, out: dict[str, Any]) -> None:
            how = graph.SearchParams(itopk_size=setting[0], search_width=setting[1], max_iterations=setting[2])
            graph.search(how, index, asked, k, resources=res, **out)

        fields: dict[str, Any] = {"id_type": "uint32", "algo": algo, "degree": degree}
        sizes = (32, 64, 96, 128, 192, 256, 384, 512)
        for width in (1, 2, 4):
            early = [(32, width, steps // width) for steps in (12, 16, 20, 24, 32)]
            sweep("cagra", search, early + [(size, width, 0) for size in sizes], dtype, 10_000, 10, **fields)
        sweep("cagra", search, [(size, 2, 0) for size in sizes[3:]], dtype, 10_000, 100, **fields)
        sweep("cagra", search, [(size, 1, 0) for size in sizes], dtype, 1, 10, **fields)


def cagra_int8() -> None:
    """Rows and queries are rounded to 8 bits. The score is the share of the true 10 among 20 candidates."""
    from cuvs.neighbors import cagra as graph

    res = resources()
    if base.min() >= 0:
        data, asked = ((vectors * 256).round().to(torch.uint8) for vectors in (base, queries))
    else:
        scale = 127 / base[:100_000].abs().max()
        data, asked = ((vectors * scale).round().clamp(-127, 127).to(torch.int8) for vectors in (base, queries))
    ms, index = timed(lambda: graph.build(graph.IndexParams(build_algo="nn_descent"), data, resources=res), 1, False)
    report("cagra_int8_build", ms=ms)
    out = outputs(10_000, 20, "uint32")
    early = [(32, 16), (32, 20), (32, 24), (32, 32), (64, 48)]
    for width in (1, 2):
        for size, steps in early + [(size, 0) for size in (64, 96, 128, 192, 256)]:
            how = graph.SearchParams(itopk_size=size, search_width=width, max_iterations=steps // width)
            ms, _ = timed(lambda: graph.search(how, index, asked, 20, resources=res, **out))
            reached = recall(torch.from_numpy(out["neighbors"].get().astype("int64")).cuda(), 10)
            report("cagra_int8", batch=10_000, k=10, setting=[size, width, steps // width], ms=ms, recall=reached)
            if reached > 0.992:
                break


def flash_sweep(
    op: str, search: Callable[..., Any], settings: Sequence[Any], batch: int = 10_000, k: int = 10, **fields: Any
) -> None:
    for setting in settings:
        ms, (_, ids) = timed(lambda: search(setting, batch, k))
        reached = recall(ids, k)
        report(op, batch=batch, k=k, setting=setting, ms=ms, recall=reached, **fields)
        if reached >= 0.995 or ms > 400:
            break


def flash_exact() -> None:
    from flashlib import flash_knn

    for dtype, kind in reversed(DTYPES.items()):
        data, asked = base.to(kind), queries.to(kind)
        for batch, k in [(10_000, 10), (1, 10), (10_000, 100)]:
            flash_sweep("flash_exact", lambda _, n, k: flash_knn(asked[:n], data, k), [None], batch, k, dtype=dtype)


def flash_kmeans() -> None:
    import flashlib

    for dtype, kind in reversed(DTYPES.items()):
        data = base.to(kind)
        for clusters in (1024, 8192):
            ms, fit = timed(
                lambda: flashlib.flash_kmeans(
                    data, clusters, max_iters=10, init_centroids=data[None, :clusters].clone()
                ),
                1,
            )
            report("flash_kmeans", dtype=dtype, clusters=clusters, ms=ms, iterations=fit[2], inertia=inertia(fit[1]))


def flash_ivf_flat() -> None:
    import flashlib

    for dtype, kind in reversed(DTYPES.items()):
        data, asked = base.to(kind), queries.to(kind)
        for lists in (LISTS, LISTS * 4):
            ms, index = timed(lambda: flashlib.flash_ivf_flat_build(data, lists), 1)
            report("flash_ivf_flat_build", dtype=dtype, lists=lists, ms=ms)

            def search(probes: Any, _: int, k: int) -> Any:
                return flashlib.flash_ivf_flat_search(index, asked, k, nprobe=probes)

            flash_sweep("flash_ivf_flat", search, PROBES[3::2], dtype=dtype, lists=lists)


def flash_ivf_pq() -> None:
    import flashlib

    ms, index = timed(lambda: flashlib.flash_ivf_pq_build(base, LISTS, m=CODE_BYTES), 1)
    report("flash_ivf_pq_build", lists=LISTS, code_bytes=CODE_BYTES, ms=ms)

    def search(probes: Any, _: int, k: int) -> Any:
        return flashlib.flash_ivf_pq_search(index, queries, 4 * k, nprobe=probes)

    flash_sweep("flash_ivf_pq", search, PROBES[3::2], lists=LISTS)


def flash_cagra() -> None:
    import flashlib

    ms, index = timed(lambda: flashlib.flash_cagra_build(base, graph_degree=32), 1)
    report("flash_cagra_build", degree=32, ms=ms)

    def search(setting: Any, _: int, k: int) -> Any:
        return flashlib.flash_cagra_search(index, queries, k, itopk_size=setting[0], search_width=setting[1])

    flash_sweep("flash_cagra", search, [(16, 1), (32, 1), (64, 1), (128, 2), (256, 4), (512, 4)], degree=32)


CLOUDS = [(256, 1024, 3, 20), (256, 1024, 64, 20), (8, 100_000, 3, 16)]


def flash_segmented() -> None:
    from flashlib import flash_knn

    for segments, points, width, k in CLOUDS:
        clouds = torch.rand(segments, points, width, device="cuda")
        ms, _ = timed(lambda: flash_knn(clouds, clouds, k))
        report("flash_segmented", segments=segments, points=points, dim=width, k=k, ms=ms)


def torch_exact() -> None:
    bias = base.square().sum(1) * (-0.5 if metric == "sqeuclidean" else 0.0)
    for batch in (10_000, 1):
        parts = queries[:batch].split(500)
        ms, ids = timed(lambda: torch.cat([torch.addmm(bias, part, base.T).topk(10).indices for part in parts]))
        report("torch_exact", batch=batch, k=10, ms=ms, recall=recall(ids, 10))


def select() -> None:
    for batch, length, k in [
        (10_000, 16_384, 10),
        (10_000, 16_384, 256),
        (100, 1_000_000, 100),
        (1, 100_000_000, 1024),
    ]:
        scores = torch.randn(batch, length, device="cuda")
        report("torch_topk", batch=batch, length=length, k=k, ms=timed(lambda: scores.topk(k), 9)[0])


def segmented() -> None:
    for segments, points, width, k in CLOUDS:
        clouds = torch.rand(segments, points, width, device="cuda")
        parts = clouds.split(4096, dim=1)
        ms, _ = timed(lambda: [torch.cdist(part, clouds).topk(k, largest=False) for part in parts])
        report("torch_segmented", segments=segments, points=points, dim=width, k=k, ms=ms)


for group in sys.argv[2:]:
    try:
        globals()[group]()
    except Exception:
        traceback.print_exc()
        report("failed", group=group)
