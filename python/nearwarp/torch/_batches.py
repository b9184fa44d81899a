"""Turning batch vectors, which give each row's example, into the offsets of clouds."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._calls import Clouds

_UNSORTED = "must be sorted, from 0 up to below the batch size"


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


def _sides(
    x: Tensor, y: Tensor | None, batch_x: Tensor | None, batch_y: Tensor | None
) -> list[tuple[str, Tensor, Tensor | None]]:
    """The name of each side's batch vector, its rows, and that vector."""
    sides = [("batch", x, batch_x)] if y is None else [("batch_x", x, batch_x), ("batch_y", y, batch_y)]
    for name, rows, batch in sides:
        if batch is not None and batch.shape != (len(rows),):
            raise ValueError(f"{name}: its shape is {tuple(batch.shape)}, and there are {len(rows)} rows")
    return sides


def _runs(name: str, rows: Tensor, batch: Tensor | None, batch_size: int | None) -> NDArray[np.int64]:
    """A 2 x E array. Its first row lists the examples that have any rows, and its second says how many each has."""
    if batch is None:
        return np.array([[0], [len(rows)]])
    runs = torch.stack(torch.unique_consecutive(batch.long(), return_counts=True)).numpy(force=True)
    examples = runs[0]
    if len(examples) and (examples[0] < 0 or (np.diff(examples) < 0).any() or examples[-1] >= (batch_size or np.inf)):
        raise ValueError(f"{name}: {_UNSORTED}")
    return runs


def counted_clouds(
    x: Tensor, y: Tensor | None, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> Clouds:
    """Clouds whose offsets are on the host, and whose values will be checked. This waits for the batch vectors."""
    runs = [_runs(*side, batch_size) for side in _sides(x, y, batch_x, batch_y)]
    if y is None:
        return Clouds(x, offsets_of(runs[0][1]), None, None, None)
    examples = np.union1d(runs[0][0], runs[1][0])
    if examples.any() and (batch_x is None or batch_y is None):
        raise ValueError("batch_x and batch_y go together")
    edges = np.append(examples, np.iinfo(np.int64).max)
    offsets, query_offsets = (offsets_of(sizes)[np.searchsorted(own, edges)] for own, sizes in runs)
    return Clouds(x, offsets, y, query_offsets, None)


def uncounted_clouds(x: Tensor, y: Tensor | None, batch_x: Tensor | None, batch_y: Tensor | None) -> Clouds:
    """Clouds whose offsets are found without waiting.

    The number of examples is unknown, so each row starts a cloud, and all but the last of an example are empty.
    """
    if batch_x is None and batch_y is None:
        return one_cloud(x, y)
    batches = []
    for name, rows, batch in _sides(x, y, batch_x, batch_y):
        own = rows.new_zeros(len(rows), dtype=torch.int64) if batch is None else batch.to(x.device, torch.int64)
        torch._assert_async((own[1:] >= own[:-1]).all(), f"{name}: {_UNSORTED}")
        batches.append(own.contiguous())
    end = batches[0].new_full((1,), torch.iinfo(torch.int64).max)
    edges = torch.cat([*batches, end]).sort().values
    offsets = [torch.searchsorted(batch, edges) for batch in batches]
    return Clouds(x, offsets[0], y, None if y is None else offsets[1], len(x) * len(batches[-1]))


def require_points(clouds: Clouds, least: int, message: str) -> None:
    """Fails, in the order of the stream, if a cloud has queries and fewer than `least` points."""
    sizes = torch.as_tensor(clouds.offsets).diff()
    asked = sizes if clouds.query_offsets is None else torch.as_tensor(clouds.query_offsets).diff()
    torch._assert_async(((sizes >= least) | (asked == 0)).all(), message)
