"""Neighbour graphs with the signatures and the edge order of `torch_geometric.nn`, and of DGL.

Edges are sorted by query, and then nearest first. `num_workers` is taken, and has no effect.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from . import _operators
from ._batches import equal_offsets, one_cloud
from ._operators import edges_of


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the `k` nearest rows of `x` to each row of `y` in its example, as 2 x E: rows of `y` over rows of `x`.

    A batch vector gives each row's example, and must be sorted.
    """
    batches = batch_x, batch_y, batch_size
    return _knn_edges(as_rows(x).to(y.device), as_rows(y), batches, k, bool(cosine), exclude_self=False, flip=False)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Link each row to its `k` nearest in its example, as 2 x E. Only with `loop` is it among them itself.

    Edges lead from a neighbour to its query, or with `flow="target_to_source"`, the other way.
    """
    return _knn_edges(as_rows(x), None, (batch, None, batch_size), k, bool(cosine), not loop, _is_flipped(flow))


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the rows of `x` within the distance `r` of each row of `y`, edge included, laid out as by `knn`.

    Of more than `max_num_neighbors`, the nearest are kept.
    """
    sides = as_rows(x).to(y.device), as_rows(y), batch_x, batch_y, batch_size
    return _operators.radius_edges(*sides, float(r), max_num_neighbors, False, False)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Link each row to those within the distance `r`, as `radius` finds them, laid out as by `knn_graph`."""
    sides = as_rows(x), None, batch, None, batch_size
    return _operators.radius_edges(*sides, float(r), max_num_neighbors, not loop, _is_flipped(flow))


def segmented_knn_graph(
    x: Tensor,
    k: int,
    segs: Sequence[int] | Tensor,
    algorithm: str | None = None,
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> tuple[Tensor, Tensor]:
    """Link each row to its `k` nearest in its segment, given each segment's size. Return sources and targets.

    As in DGL, an edge leads from a neighbour to its query, and `dist` is `euclidean` or `cosine`. Every `algorithm`
    gives the exact result.
    """
    if dist not in ("euclidean", "cosine"):
        raise ValueError(f"dist: `{dist}` is not one of euclidean and cosine")
    sizes = segs.tolist() if isinstance(segs, Tensor) else [int(size) for size in segs]
    if min([0, *sizes]) < 0 or sum(sizes) != len(x):
        raise ValueError(f"segs: none may be negative, and they must add up to the number of rows, {len(x)}")
    largest = max([0, *sizes])
    if largest * len(sizes) == len(x):
        offsets = equal_offsets(len(sizes), largest, x)
    else:
        offsets = torch.tensor([0, *itertools.accumulate(sizes)], device="cpu").to(x.device, non_blocking=True)
    k = min(k, max(largest - int(exclude_self), 0))
    pairs = sum([size * size for size in sizes])
    _, ids = _operators.segmented_knn(as_rows(x), offsets, None, None, k, pairs, dist == "cosine", bool(exclude_self))
    count = sum([size * min(k, size - int(exclude_self)) for size in sizes])
    sources, targets = edges_of(ids, count, flip=True)
    return sources, targets


def as_rows(x: Tensor) -> Tensor:
    """Rows that no gradient passes through. A vector is points on a line."""
    rows = x.detach() if x.requires_grad else x
    return rows[:, None] if x.dim() == 1 else rows


def _is_flipped(flow: str) -> bool:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow: `{flow}` is not one of source_to_target and target_to_source")
    return flow == "source_to_target"


def _knn_edges(
    x: Tensor,
    y: Tensor | None,
    batches: tuple[Tensor | None, Tensor | None, int | None],
    k: int,
    cosine: bool,
    exclude_self: bool,
    flip: bool,
) -> Tensor:
    k = min(k, max(x.shape[0] - int(exclude_self), 0))
    if batches[0] is not None or batches[1] is not None:
        return _operators.knn_edges(x, y, *batches, k, cosine, exclude_self, flip)
    cloud = one_cloud(x, y)
    _, ids = _operators.segmented_knn(x, cloud.offsets, y, cloud.query_offsets, k, cloud.pairs, cosine, exclude_self)
    return edges_of(ids, ids.numel(), flip)
