#!/usr/bin/env python3
"""Write the benchmark data sets, with exact ground truth, in big-ann-benchmarks layout.

    make_data.py DIR [NAME ...]      (default: all; needs a GPU, torch, opencv, scikit-image)

DIR/NAME/ gets base.fbin, query.fbin (10,000 rows) and groundtruth.ibin (100 ids a query).
Every file is two little-endian u32 (rows, columns) followed by the rows.

sift-1m    1M x 128   squared L2      real SIFT descriptors of warped sample photographs
embed-1m   1M x 768   inner product   synthetic unit vectors shaped like text embeddings
deep-10m   10M x 96   squared L2      synthetic unit vectors shaped like image features
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

QUERIES = 10_000
TRUTH_K = 100
METRIC = {"sift-1m": "sqeuclidean", "embed-1m": "inner_product", "deep-10m": "sqeuclidean"}


def write_bin(path: Path, rows: Array) -> None:
    with open(path, "wb") as out:
        np.array(rows.shape, "<u4").tofile(out)
        np.ascontiguousarray(rows).tofile(out)


def read_bin(path: Path, dtype: str = "<f4") -> Array:
    shape = np.fromfile(path, "<u4", 2)
    return np.fromfile(path, dtype, offset=8).reshape(shape)


def sift_of_view(seed: int) -> Array:
    """Descriptors of two photographs, each warped at random, blended into one view."""
    import cv2
    import skimage

    cv2.setNumThreads(1)
    rng = np.random.default_rng(seed)
    folder = Path(skimage.__file__).parent / "data"
    photos = sorted(p for p in folder.iterdir() if p.suffix in (".png", ".jpg") and p.stat().st_size > 70_000)
    size = 640
    frame = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    layers = []
    for pick in rng.choice(len(photos), 2, replace=False):
        photo = cv2.imread(str(photos[pick]), cv2.IMREAD_GRAYSCALE)
        corners = (frame + rng.uniform(-0.3, 0.3, (4, 2))) * photo.shape[::-1]
        warp = cv2.getPerspectiveTransform(corners.astype(np.float32), frame * size)
        layers.append(cv2.warpPerspective(photo, warp, (size, size), borderMode=cv2.BORDER_REFLECT))
    share = rng.uniform(0.5, 0.8)
    view = cv2.equalizeHist(cv2.addWeighted(layers[0], share, layers[1], 1 - share, 0))
    found = cv2.SIFT_create().detectAndCompute(view, None)[1]
    return np.zeros((0, 128), np.float32) if found is None else found


def sift(rows: int) -> tuple[Array, Array]:
    def collect(pool: Pool, first_seed: int, wanted: int) -> Array:
        parts: list[Array] = []
        seed = first_seed
        while sum(map(len, parts)) < wanted:
            parts += pool.map(sift_of_view, range(seed, seed + 64))
            seed += 64
        found = np.concatenate(parts)
        return found[np.random.default_rng(first_seed).permutation(len(found))[:wanted]]

    with multiprocessing.get_context("spawn").Pool(16) as pool:
        return collect(pool, 0, rows), collect(pool, 1_000_000, QUERIES)


def manifold(rows: int, dim: int, latent: int, seed: int) -> tuple[Array, Array]:
    """Overlapping topics of unequal size, bent into `dim` dimensions, with a decaying spectrum."""
    import torch

    gen = torch.Generator("cuda").manual_seed(seed)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, generator=gen, device="cuda")

    def decay(count: int, power: float) -> torch.Tensor:
        return torch.arange(1, count + 1, device="cuda") ** -power

    topics, topic_share = normal(2000, latent), decay(2000, 0.7)
    bend, lift = normal(latent, 1024) / latent**0.5, normal(1024, dim) / 32
    rotation = torch.linalg.qr(normal(dim, dim)).Q
    shift = normal(dim) / dim**0.5

    def draw(count: int) -> Array:
        topic = torch.multinomial(topic_share, count, True, generator=gen)
        point = (0.8 * topics[topic] + normal(count, latent)) * decay(latent, 0.25) * 2
        point = (torch.tanh(point @ bend) @ lift + 0.1 * normal(count, dim)) * decay(dim, 0.3)
        point = torch.nn.functional.normalize(point @ rotation) + 0.4 * shift
        return torch.nn.functional.normalize(point).cpu().numpy()

    return np.concatenate([draw(250_000) for _ in range(rows // 250_000)]), draw(QUERIES)


def ground_truth(host_base: Array, host_queries: Array, metric: str) -> Array:
    """Shortlist in float32, then order in float64."""
    import torch

    base, queries = torch.from_numpy(host_base).cuda(), torch.from_numpy(host_queries).cuda()
    bias = base.square().sum(1) * (-0.5 if metric == "sqeuclidean" else 0.0)
    best = []
    for batch in queries.split(250):
        short = torch.addmm(bias, batch, base.T).topk(2 * TRUTH_K).indices
        near, query = base[short].double(), batch.double()[:, None]
        cost = (near - query).square().sum(2) if metric == "sqeuclidean" else -(near * query).sum(2)
        best.append(short.gather(1, cost.argsort(dim=1, stable=True)[:, :TRUTH_K]))
    return torch.cat(best).int().cpu().numpy()


def write_set(folder: Path, base: Array, queries: Array, metric: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_bin(folder / "base.fbin", base)
    write_bin(folder / "query.fbin", queries)
    write_bin(folder / "groundtruth.ibin", ground_truth(base, queries, metric))


MAKERS: dict[str, Callable[[], tuple[Array, Array]]] = {
    "sift-1m": lambda: sift(1_000_000),
    "embed-1m": lambda: manifold(1_000_000, 768, latent=48, seed=1),
    "deep-10m": lambda: manifold(10_000_000, 96, latent=24, seed=2),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or MAKERS:
        started = time.time()
        base, queries = MAKERS[name]()
        write_set(Path(sys.argv[1]) / name, base, queries, METRIC[name])
        checksum = np.abs(base[::1000]).sum(dtype="f8")
        print(f"{name}: {base.shape}, checksum {checksum:.2f}, {time.time() - started:.0f} s", flush=True)
