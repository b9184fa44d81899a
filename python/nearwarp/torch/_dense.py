"""Searches of batches of B clouds that are padded to N points of D dimensions, with the signatures of PyTorch3D."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _operators
from ._batches import equal_offsets


class KNN(NamedTuple):
    """K results for each point of `p1`."""

    dists: Tensor
    """B x N x K distances, padded with zeros."""
    idx: Tensor
    """The B x N x K places of the results in their clouds of `p2`."""
    knn: Tensor | None
    """The B x N x K x D points themselves, padded with zeros, if they were asked for."""


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """Find the `K` nearest points of `p2` to each point of `p1`, nearest first. `idx` is padded with zeros.

    The lengths say how many points of each cloud count. Distances have gradients, and are squared unless `norm` is 1.
    That norm is left to `torch.cdist`, which holds all the distances at once.
    """
    if norm not in (1, 2):
        raise ValueError(f"norm: is {norm}, and must be 1 or 2")
    clouds = _DenseClouds(p1, p2, lengths1, lengths2)
    if norm == 1:
        distances, ids = clouds.nearest_by_l1(K)
    else:
        distances, ids = _operators.segmented_knn(*clouds.sides(), K, clouds.pairs(), False, False)
        if lengths1 is None and lengths2 is None and 0 < K <= p2.shape[1] and not return_nn:
            # There is no padding, and each operation that is spared takes about as long as a small search.
            shape = (*p1.shape[:2], K)
            return KNN(distances.view(shape), ids.view(shape) % p2.shape[1], None)
    return clouds.results(distances, ids, padding=0, return_nn=return_nn)


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """Find the first `K` points of `p2` that are nearer than `radius` to each point of `p1`, in their own order.

    `idx` is padded with -1. The rest is as in `knn_points`, and `skip_points_outside_cube` has no effect.
    """
    if not radius >= 0:
        raise ValueError(f"radius: is {radius}, and must not be negative")
    clouds = _DenseClouds(p1, p2, lengths1, lengths2)
    distances, ids = _operators.ball_query(*clouds.sides(), K, clouds.pairs(), float(radius))
    return clouds.results(distances, ids, padding=-1, return_nn=return_nn)


def _is_padding(cloud: Tensor, lengths: Tensor | None) -> Tensor:
    places = torch.arange(cloud.shape[1], device=cloud.device)
    return places >= _lengths_of(cloud, lengths)[:, None]


def _lengths_of(cloud: Tensor, lengths: Tensor | None) -> Tensor:
    return cloud.new_full(cloud.shape[:1], cloud.shape[1], dtype=torch.int64) if lengths is None else lengths


def _without_padding(name: str, cloud: Tensor, lengths: Tensor | None) -> Tensor:
    """The cloud with zeros for its padding, which may hold anything."""
    if lengths is None:
        return cloud
    if lengths.shape != cloud.shape[:1]:
        raise ValueError(f"{name}: its shape is {tuple(lengths.shape)}, and there are {cloud.shape[0]} clouds")
    torch._assert_async(((lengths >= 0) & (lengths <= cloud.shape[1])).all(), f"{name}: must fit in the clouds")
    return cloud.masked_fill(_is_padding(cloud, lengths)[..., None], 0)


class _DenseClouds:
    def __init__(self, p1: Tensor, p2: Tensor, lengths1: Tensor | None, lengths2: Tensor | None) -> None:
        if p1.dim() != 3 or p2.dim() != 3 or p1.shape[0] != p2.shape[0] or p1.shape[2] != p2.shape[2]:
            shapes = f"{tuple(p1.shape)} and {tuple(p2.shape)}"
            raise ValueError(f"p1 and p2: their shapes are {shapes}, and B x N x D with the same B and D is needed")
        self.queries = _without_padding("lengths1", p1, lengths1)
        self.points = _without_padding("lengths2", p2, lengths2)
        self.query_lengths = lengths1
        self.lengths = lengths2
        self.starts = equal_offsets(p2.shape[0], p2.shape[1], p2)

    def pairs(self) -> int:
        return self.queries.shape[0] * self.queries.shape[1] * self.points.shape[1]

    def sides(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The points and the queries, each with their offsets."""
        offsets = self.starts
        is_as_long = self.queries.shape[1] == self.points.shape[1]
        query_offsets = (
            offsets if is_as_long else equal_offsets(self.queries.shape[0], self.queries.shape[1], self.queries)
        )
        if self.lengths is not None or self.query_lengths is not None:
            # A cloud becomes three segments. The second has its padded points, and the third its padded queries.
            ends = offsets[:-1] + _lengths_of(self.points, self.lengths)
            query_ends = query_offsets[:-1] + _lengths_of(self.queries, self.query_lengths)
            offsets = _interleaved(offsets[:1], [ends, offsets[1:], offsets[1:]])
            query_offsets = _interleaved(query_offsets[:1], [query_ends, query_ends, query_offsets[1:]])
        return self.points.flatten(0, 1), offsets, self.queries.flatten(0, 1), query_offsets

    def nearest_by_l1(self, k: int) -> tuple[Tensor, Tensor]:
        """Distances and ids, as the operators give them."""
        is_query_padding = _is_padding(self.queries, self.query_lengths)[:, :, None]
        is_padding = is_query_padding | _is_padding(self.points, self.lengths)[:, None]
        distances = torch.cdist(self.queries, self.points, p=1).masked_fill(is_padding, torch.inf)
        distances, places = torch.nn.functional.pad(distances, (0, k), value=torch.inf).topk(k, largest=False)
        ids = (places + self.starts[:-1, None, None]).masked_fill(distances.isinf(), -1)
        return distances.flatten(0, 1), ids.flatten(0, 1)

    def results(self, distances: Tensor, ids: Tensor, padding: int, return_nn: bool) -> KNN:
        ids = ids.unflatten(0, self.queries.shape[:2])
        is_padding = ids < 0
        places = (ids - self.starts[:-1, None, None]).masked_fill(is_padding, padding)
        # Padding has an id of -1, and so gets this last row.
        neighbors = torch.nn.functional.pad(self.points.flatten(0, 1), (0, 0, 0, 1))[ids] if return_nn else None
        # A GPU does not refuse a query that has NaN. Its distances stay infinite, so that a loss shows the fault.
        is_zero = is_padding & self.queries.isfinite().all(-1, keepdim=True)
        return KNN(distances.view(ids.shape).masked_fill(is_zero, 0), places, neighbors)


def _interleaved(first: Tensor, ends: list[Tensor]) -> Tensor:
    return torch.cat([first, torch.stack(ends, 1).flatten()])
