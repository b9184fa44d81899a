"""Neighbour graphs with the signatures and the edge order of `torch_geometric.nn`, and of DGL.

Results are exact, and on the inputs' device. Edges are sorted by query, and then nearest first. float64 is searched in
float64. `num_workers` is taken, and has no effect.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _functions
from ._settings import Metric

__all__ = ["knn", "knn_graph", "radius", "radius_graph", "segmented_knn_graph"]

_MOST_SPATIAL_DIM = 4
"""Above this, one large cloud is searched sooner as a flat index."""
_LEAST_FLAT_ROWS = 1 << 14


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
    sides = _sides(x, y, batch_x, batch_y, batch_size)
    return torch.stack(_nearest(sides, k, "cosine" if cosine else "l2", exclude_self=False))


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
    sides = _one_side(x, batch, batch_size)
    return _directed(_nearest(sides, k, "cosine" if cosine else "l2", exclude_self=not loop), flow)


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
    return torch.stack(_within(_sides(x, y, batch_x, batch_y, batch_size), r, max_num_neighbors, exclude_self=False))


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
    return _directed(_within(_one_side(x, batch, batch_size), r, max_num_neighbors, exclude_self=not loop), flow)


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
    sizes = segs.tolist() if isinstance(segs, Tensor) else list(segs)
    if min(sizes, default=0) < 0 or sum(sizes) != len(x):
        raise ValueError(f"segs: none may be negative, and they must add up to the number of rows, {len(x)}")
    sides = {"points": _rows(x), "offsets": [0, *itertools.accumulate(sizes)]}
    targets, sources = _nearest(sides, k, "cosine" if dist == "cosine" else "l2", exclude_self)
    return sources, targets


def _rows(x: Tensor) -> Tensor:
    return x[:, None] if x.dim() == 1 else x


def _examples(batch_size: int | None, *batches: Tensor | None) -> int:
    given = [batch for batch in batches if batch is not None and len(batch)]
    return batch_size or max((int(batch[-1]) + 1 for batch in given), default=1)


def _offsets(name: str, x: Tensor, batch: Tensor | None, examples: int) -> Any:
    if batch is None:
        return [0] + [len(x)] * examples
    if batch.shape != (len(x),):
        raise ValueError(f"{name}: its shape is {tuple(batch.shape)}, and there are {len(x)} rows")
    if len(batch) and ((batch[1:] < batch[:-1]).any() | (batch[0] < 0) | (batch[-1] >= examples)):
        raise ValueError(f"{name}: must be sorted, from 0 up to below the batch size")
    return torch.searchsorted(batch.contiguous(), torch.arange(examples + 1, device=batch.device))


def _one_side(x: Tensor, batch: Tensor | None, batch_size: int | None) -> dict[str, Any]:
    return {"points": _rows(x), "offsets": _offsets("batch", x, batch, _examples(batch_size, batch))}


def _sides(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> dict[str, Any]:
    examples = _examples(batch_size, batch_x, batch_y)
    if examples > 1 and (batch_x is None or batch_y is None):
        raise ValueError("batch_x and batch_y go together")
    offsets = _offsets("batch_x", x, batch_x, examples), _offsets("batch_y", y, batch_y, examples)
    return {"points": _rows(x), "offsets": offsets[0], "queries": _rows(y), "query_offsets": offsets[1]}


def _nearest(sides: dict[str, Any], k: int, metric: Metric, exclude_self: bool) -> tuple[Tensor, Tensor]:
    """The queries and the points of the edges."""
    points = sides["points"]
    k = min(k, len(points))
    is_one_large = len(sides["offsets"]) == 2 and len(points) >= _LEAST_FLAT_ROWS
    if is_one_large and points.shape[-1] > _MOST_SPATIAL_DIM and points.dtype != torch.float64:
        ids = _functions.knn(points, sides.get("queries", points), k, metric=metric, exclude_self=exclude_self).ids
    else:
        ids = _functions.segmented_knn(k=k, metric=metric, exclude_self=exclude_self, **sides).ids
    places = (ids.view(-1) >= 0).nonzero().view(-1)
    return places // max(k, 1), ids.view(-1)[places]


def _within(sides: dict[str, Any], r: float, cap: int, exclude_self: bool) -> tuple[Tensor, Tensor]:
    if not r >= 0:
        raise ValueError(f"r: is {r}, and must not be negative")
    found = _functions.segmented_range_search(radius=float(r) ** 2, cap=cap, exclude_self=exclude_self, **sides)
    return torch.repeat_interleave(found.offsets.diff(), output_size=len(found.ids)), found.ids


def _directed(edges: tuple[Tensor, Tensor], flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow: `{flow}` is not one of source_to_target and target_to_source")
    return torch.stack(edges[::-1] if flow == "source_to_target" else edges)
