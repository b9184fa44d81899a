"""Dividing rows into clouds, by their sizes or by batch vectors, which give each row's example."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._calls import Clouds, suits_flat_index

_UNSORTED = "batch: must be sorted, from 0 up to below the batch size"
_NO_LIMIT = 1 << 63


def equal_offsets(clouds: int, size: int, like: Tensor) -> Tensor:
    """The offsets of clouds of one size. They are made on the device, since a CUDA graph cannot copy them there."""
    return torch.arange(clouds + 1, device=like.device) * size


def one_cloud(x: Tensor, y: Tensor | None) -> Clouds:
    """All the points and all the queries as one cloud, whose offsets are found without waiting."""
    points = x.shape[0]
    if y is None:
        return Clouds(x, equal_offsets(1, points, x), None, None, points * points)
    return Clouds(x, equal_offsets(1, points, x), y, equal_offsets(1, y.shape[0], x), points * y.shape[0])


def offsets_of(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], sizes.cumsum()])


def _vector(name: str, rows: Tensor, batch: Tensor | None) -> Tensor:
    """A side's batch vector, on the device of its rows. Without one, all rows are in example 0."""
    if batch is None:
        return rows.new_zeros(rows.shape[0], dtype=torch.int64)
    if batch.shape != rows.shape[:1]:
        raise ValueError(f"{name}: its shape is {tuple(batch.shape)}, and there are {len(rows)} rows")
    is_ready = batch.dtype == torch.int64 and batch.device == rows.device
    return batch if is_ready else batch.to(rows.device, torch.int64)


def _by_example(x: Tensor, y: Tensor | None, batch_x: Tensor | None, batch_y: Tensor | None, limit: int) -> Clouds:
    if y is None:
        return Clouds(x, _vector("batch", x, batch_x), None, None, None, limit)
    return Clouds(x, _vector("batch_x", x, batch_x), y, _vector("batch_y", y, batch_y), None, limit)


def _has_only_zeros(clouds: Clouds) -> bool:
    """Whether all rows are in example 0. The last point usually tells."""
    return not any(clouds.offsets[-1:].tolist()) and not any(map(torch.any, clouds.divisions()))


def checked_clouds(
    x: Tensor, y: Tensor | None, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> Clouds:
    """Clouds whose search waits, and reports wrong batch vectors and values."""
    if batch_x is not None or batch_y is not None:
        clouds = _by_example(x, y, batch_x, batch_y, max(batch_size or _NO_LIMIT, 0))
        if y is not None and (batch_x is None or batch_y is None) and not _has_only_zeros(clouds):
            raise ValueError("batch_x and batch_y go together")
        if not (suits_flat_index(x) and _has_only_zeros(clouds)):
            return clouds
    return one_cloud(x, y)._replace(pairs=None)


def unchecked_clouds(x: Tensor, y: Tensor | None, batch_x: Tensor | None, batch_y: Tensor | None) -> Clouds:
    """Clouds whose search does not wait. A wrong batch vector fails an assertion, in the order of the stream."""
    if batch_x is None and batch_y is None:
        return one_cloud(x, y)
    clouds = _by_example(x, y, batch_x, batch_y, _NO_LIMIT)
    for batch in clouds.divisions():
        torch._assert_async((batch.diff(prepend=batch.new_zeros(1)) >= 0).all(), _UNSORTED)
    return clouds._replace(pairs=len(x) * len(x if y is None else y))


def example_sizes(x: Tensor, batch: Tensor, batch_size: int | None) -> NDArray[np.int64]:
    """The size of each example that has any rows. This waits for the batch vector."""
    runs = torch.unique_consecutive(_vector("batch", x, batch), return_counts=True)
    examples, sizes = torch.stack(runs).numpy(force=True)
    if (np.diff(examples, prepend=0) < 0).any() or (examples >= (batch_size or np.inf)).any():
        raise ValueError(_UNSORTED)
    return np.asarray(sizes)


def require_points(clouds: Clouds, least: int, message: str) -> None:
    """Fails, in the order of the stream, if a query has fewer than `least` points."""
    of_points, of_queries = clouds.offsets, clouds.divisions()[-1]
    if clouds.example_limit is None:
        is_enough = (of_points.diff() >= least) | (of_queries.diff() == 0)
    else:
        starts = torch.searchsorted(of_points.contiguous(), of_queries.contiguous())
        is_enough = torch.searchsorted(of_points.contiguous(), of_queries.contiguous(), right=True) - starts >= least
    torch._assert_async(is_enough.all(), message)
