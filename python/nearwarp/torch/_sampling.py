"""Going down to fewer points and back up, with the signatures of `torch_geometric.nn`."""

import torch
from torch import Tensor

from . import _operators
from ._graphs import as_rows

_LEAST_SQUARED_DISTANCE = 1e-16
"""It keeps the weight of a point at the query's own place finite."""


def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
) -> Tensor:
    """Sample the share `ratio` of each example's rows, rounded up. Each is the row farthest from those before it.

    Of several such rows it is the first. The first sample is the example's first row, or with `random_start`, one that
    PyTorch's generator draws.
    """
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio: is {ratio}, and must be above 0 and at most 1")
    draws = torch.randint(1 << 62, x.shape[:1], device=x.device) if random_start else None
    if batch is None:
        return _operators.fps(as_rows(x), float(ratio), draws)
    return _operators.batch_fps(as_rows(x), batch, batch_size, float(ratio), draws)


def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None) -> Tensor:
    """Give each row of `x` the nearest row of `y` in its example, which must have one."""
    _, ids = _operators.batch_knn(as_rows(y), as_rows(x), batch_y, batch_x, 1, True)
    # A GPU gives a row that has NaN no result, and an index out of range would end the process's use of it.
    return ids[:, 0].clamp(min=0)


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    k: int = 3,
    num_workers: int = 1,
) -> Tensor:
    """Give each row of `pos_y` the mean of the features `x` at its `k` nearest rows of `pos_x`.

    Their weights are one over their squared distances. The gradient reaches `x`, and not the positions.
    """
    distances, ids = _operators.batch_knn(as_rows(pos_x), as_rows(pos_y), batch_x, batch_y, k, False)
    # Padding is infinitely far, and so has no weight.
    weights = 1 / distances.clamp(min=_LEAST_SQUARED_DISTANCE)
    shares = (weights / weights.sum(1, keepdim=True))[..., None]
    neighbors = x.index_select(0, ids.clamp(min=0).flatten()).unflatten(0, ids.shape)
    return (shares * neighbors).sum(1).to(torch.promote_types(x.dtype, pos_x.dtype))
