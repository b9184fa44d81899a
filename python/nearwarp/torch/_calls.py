"""Calling the library on PyTorch's current stream, and in PyTorch's memory."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _functions, _native
from .._arrays import Array, offset_list
from .._device import resolve
from .._settings import Metric

_MOST_SPATIAL_DIM = 4
"""Above this, one large cloud is searched sooner as a flat index."""
_LEAST_FLAT_ROWS = 1 << 14


class Clouds(NamedTuple):
    """Points and queries, and the offsets that divide them. With no queries, the points are searched for themselves."""

    points: Tensor
    offsets: Array
    queries: Tensor | None
    query_offsets: Array | None
    pairs: int | None
    """About how many pairs of a query and a point share a cloud. With this, a GPU checks no values and is not waited
    for."""
    example_limit: int | None = None
    """With this, batch vectors stand in for the offsets, and their examples are below it."""

    def divisions(self) -> list[Array]:
        return [self.offsets] if self.query_offsets is None else [self.offsets, self.query_offsets]

    def settings(self, exclude_self: bool = False) -> dict[str, Any]:
        return {"exclude_self": exclude_self, "assumed_pairs": self.pairs, "by_example": self.example_limit}

    def sides(self) -> tuple[Any, Any]:
        return _functions.segmented_sides(self.points, self.offsets, self.queries, self.query_offsets)


def distance_type(points: Tensor) -> torch.dtype:
    return torch.float64 if points.dtype == torch.float64 else torch.float32


def is_capturing(like: Tensor) -> bool:
    return like.is_cuda and torch.cuda.is_current_stream_capturing()


def suits_flat_index(points: Tensor) -> bool:
    """Whether the points, as one cloud, are searched sooner as a flat index."""
    is_large = points.shape[0] >= _LEAST_FLAT_ROWS and points.shape[-1] > _MOST_SPATIAL_DIM
    return is_large and points.dtype != torch.float64 and not is_capturing(points)


def goes_to_flat_index(clouds: Clouds) -> bool:
    return clouds.example_limit is None and len(clouds.offsets) == 2 and suits_flat_index(clouds.points)


class _Loan:
    """The device for one call, and the tensors that it has asked for as memory."""

    def __init__(self, like: Tensor) -> None:
        tensors: dict[int, Tensor] = {}
        place = like.device

        # This must not refer to the loan, since the collector cannot see a cycle that passes through native code.
        def allocate(size: int) -> int | None:
            try:
                tensor = torch.empty(size, dtype=torch.uint8, device=place)
            except torch.cuda.OutOfMemoryError:
                return None
            address = tensor.data_ptr()
            tensors[address] = tensor
            return address

        if like.is_cuda:
            name, stream = f"cuda:{place.index}", torch._C._cuda_getCurrentRawStream(place.index)
        else:
            name, stream = "emulator" if os.environ.get("NEARWARP_DEVICE") == "emulator" else "cpu", 0
        self.device = resolve(name)._native.lent(stream, allocate)
        self._tensors = tensors

    def take(self, result: tuple[int, list[int]], dtype: torch.dtype = torch.int64) -> Tensor:
        """A result as a tensor of its own, from its address and its shape."""
        address, shape = result
        memory = self._tensors[address]
        if 0 in shape:
            return memory.new_empty(shape, dtype=dtype)
        strides = [1] if len(shape) == 1 else [shape[1], 1]
        return memory.new_empty(0, dtype=dtype).set_(memory.untyped_storage(), 0, shape, strides)


def nearest(clouds: Clouds, k: int, cosine: bool, exclude_self: bool) -> tuple[Tensor, Tensor]:
    """The distances and the ids of each query's `k` nearest points, padded with infinity and -1."""
    points = clouds.points
    metric: Metric = "cosine" if cosine else "l2"
    if goes_to_flat_index(clouds):
        queries = points if clouds.queries is None else clouds.queries
        found = _functions.knn(points, queries, k, metric=metric, exclude_self=exclude_self)
        return found.distances, found.ids
    loan = _Loan(points)
    ids, distances = _native.segmented(loan.device, *clouds.sides(), k, None, metric, clouds.settings(exclude_self))
    return loan.take(distances, distance_type(points)), loan.take(ids)


def edges(clouds: Clouds, k: int, squared_radius: float | None, cosine: bool, exclude_self: bool, flip: bool) -> Tensor:
    """The edges to each query's `k` nearest points within any radius: queries over points, unless `flip` is set."""
    loan = _Loan(clouds.points)
    wanted, settings = (k, squared_radius, flip), clouds.settings(exclude_self)
    (found,) = _native.segmented_edges(loan.device, *clouds.sides(), wanted, "cosine" if cosine else "l2", settings)
    return loan.take(found)


def first_within(clouds: Clouds, squared_radius: float, k: int) -> tuple[Tensor, Tensor]:
    """As `nearest`, for each query's first `k` points within a radius."""
    loan = _Loan(clouds.points)
    ids, distances = _native.first_within(loan.device, *clouds.sides(), k, squared_radius, clouds.settings())
    return loan.take(distances, distance_type(clouds.points)), loan.take(ids)


def farthest(clouds: Clouds, sample_offsets: Array, count: int, draws: Tensor | None) -> Tensor:
    """The farthest-point samples of each cloud. `draws` has a number for each point, which chooses the first."""
    loan = _Loan(clouds.points)
    points, _ = clouds.sides()
    starts = offset_list("sample_offsets", sample_offsets)
    drawn = None if draws is None else offset_list("draws", draws)
    (ids,) = _native.farthest_points(loan.device, points, starts, count, drawn, clouds.settings())
    return loan.take(ids)
