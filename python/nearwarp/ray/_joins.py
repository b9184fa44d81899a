"""Joins of a set with itself, over several devices. The rows are cut into parts, and actors take pairs of parts."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
import ray
from numpy.typing import NDArray

from .. import _native
from .._arrays import matrix
from .._device import resolve
from .._results import MISSING, Neighbors, Pairs
from .._settings import Metric
from . import _cluster, _source
from ._cluster import Reply, fetch, reply

_PART_VALUES = 1 << 30
"""The most values in a part. An actor holds two parts in host memory."""
_PARTS_PER_ACTOR = 2
"""With this many, the pairs of parts share out about evenly."""
_PAIR_BYTES = 20
_DEFAULT_RESULT_LIMIT = 4 << 30


class JoinSettings(TypedDict, total=False):
    """The settings that every join takes. They are those of `ShardedIndex.build`."""

    metric: Metric | None
    n_shards: int | None
    column: str | None
    numeric_order: bool | None
    actor_options: Mapping[str, Any] | None


@dataclass
class _Part:
    """Consecutive rows, as the blocks that hold them. Each block comes with the number of its first row."""

    numbers: range
    blocks: list[tuple[Any, int]]

    def read(self) -> NDArray[Any]:
        start, stop = self.numbers.start, self.numbers.stop
        pieces = [ray.get(block)[0][max(start - first, 0) : stop - first] for block, first in self.blocks]
        rows = np.concatenate(pieces)
        _source.check_finite("source", rows, start)
        return rows


@ray.remote
class _Joiner:
    """It keeps nothing from one call to the next, so Ray can restart it and call again."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def graph(self, own: _Part, parts: list[_Part], k: int, settings: dict[str, Any]) -> Reply:
        """The nearest rows in all the parts to those of one."""
        return reply(lambda: self._graph(own, parts, k, settings))

    def _graph(self, own: _Part, parts: list[_Part], k: int, settings: dict[str, Any]) -> Neighbors:
        device = resolve(None)._native
        queries = matrix("source", own.read())
        best = _numbered(own, *_native.knn(device, queries, None, k, self.metric, settings))
        for part in parts:
            if part.numbers != own.numbers:
                base = matrix("source", part.read())
                found = _native.knn_at_recall(device, base, queries, k, self.metric, {"recall": settings["recall"]})
                ids, distances = map(np.hstack, zip(best, _numbered(part, *found)))
                best = Neighbors(*_native.merge(ids, distances, k, self.metric == "ip"))
        return best

    def pairs(self, parts: list[_Part], radius: float, result_limit: int) -> Pairs:
        """The pairs within one part, or between two."""
        rows, numbers, settings = _side_by_side(parts)
        settings["result_limit"] = result_limit
        first, second, distances = _native.pairs_within(resolve(None)._native, rows, radius, self.metric, settings)
        return Pairs(numbers[first], numbers[second], distances)

    def links(self, parts: list[_Part], radius: float) -> tuple[NDArray[np.int64], ...]:
        """The rows that those pairs connect to a lower row, the least such rows, and those that follow a near one."""
        rows, numbers, settings = _side_by_side(parts)
        groups, keep = _native.groups_and_keep(resolve(None)._native, rows, radius, self.metric, settings)
        is_linked = groups != np.arange(len(groups))
        return numbers[is_linked], numbers[groups[is_linked]], numbers[keep == 0]


def _numbered(part: _Part, ids: NDArray[np.int64], distances: NDArray[np.float32]) -> Neighbors:
    return Neighbors(np.where(ids == MISSING, MISSING, ids + part.numbers.start), distances)


def _side_by_side(parts: list[_Part]) -> tuple[_native.Tensor, NDArray[np.int64], dict[str, Any]]:
    """The rows of one part or two, their numbers, and the settings with which a join meets only their own pairs."""
    rows = matrix("source", np.concatenate([part.read() for part in parts]))
    numbers = np.concatenate([np.arange(part.numbers.start, part.numbers.stop) for part in parts])
    return rows, numbers, {"across": len(parts[0].numbers) if len(parts) == 2 else None}


@dataclass
class _Team:
    """The actors of one join, and the parts of its rows."""

    actors: list[Any]
    parts: list[_Part]

    def deal(self, method: str, calls: list[tuple[Any, ...]]) -> list[Any]:
        """References to the answers. The actors take the calls in turn."""
        return [getattr(actor, method).remote(*call) for actor, call in zip(itertools.cycle(self.actors), calls)]

    def pairs_of_parts(self) -> list[list[_Part]]:
        """Each two parts, and then each alone. Every pair of rows belongs to one of these."""
        return [*map(list, itertools.combinations(self.parts, 2)), *([part] for part in self.parts)]


@contextmanager
def _team(
    source: _source.Source,
    metric: Metric | None = None,
    n_shards: int | None = None,
    column: str | None = None,
    numeric_order: bool | None = None,
    actor_options: Mapping[str, Any] | None = None,
) -> Iterator[_Team]:
    count, options = _cluster.restartable(n_shards, actor_options)
    blocks = _source.read(source, _source.Columns(column), metric, numeric_order)
    for_actors = 1 if count == 1 else _PARTS_PER_ACTOR * count
    parts = _cut(blocks, min(max(for_actors, -(-blocks.rows * blocks.dim // _PART_VALUES)), blocks.rows))
    actors = [_Joiner.options(**options).remote(blocks.metric) for _ in range(count)]  # type: ignore[attr-defined]
    try:
        yield _Team(actors, parts)
    finally:
        for actor in actors:
            ray.kill(actor)


def _cut(blocks: _source.Blocks, count: int) -> list[_Part]:
    """This many parts of about equal size."""
    placed = list(zip(blocks.references, blocks.firsts, [*blocks.firsts[1:], blocks.rows]))
    bounds = [blocks.rows * part // count for part in range(count + 1)]
    return [
        _Part(range(start, stop), [(block, first) for block, first, end in placed if first < stop and end > start])
        for start, stop in itertools.pairwise(bounds)
    ]


def knn_graph(
    source: _source.Source,
    k: int,
    *,
    recall: float | None = None,
    exclude_self: bool = True,
    **settings: Unpack[JoinSettings],
) -> Neighbors:
    """As `nearwarp.knn_graph`, for a Ray Dataset or a folder of files. Ids are the numbers of its rows."""
    with _team(source, **settings) as team:
        asked = {"recall": recall, "exclude_self": exclude_self}
        found = fetch(team.deal("graph", [(part, team.parts, k, asked) for part in team.parts]))
    return Neighbors(*map(np.concatenate, zip(*found)))


def pairs_within(
    source: _source.Source, radius: float, *, result_limit: int | None = None, **settings: Unpack[JoinSettings]
) -> Pairs:
    """As `nearwarp.pairs_within`, for a Ray Dataset or a folder of files."""
    limit = _DEFAULT_RESULT_LIMIT if result_limit is None else result_limit
    found: list[Pairs] = []
    with _team(source, **settings) as team:
        for answer in team.deal("pairs", [(parts, radius, limit) for parts in team.pairs_of_parts()]):
            found.append(fetch(answer))
            if (count := sum(len(pairs.first) for pairs in found)) > limit // _PAIR_BYTES:
                room = f"result_limit, {limit} bytes, has room for {limit // _PAIR_BYTES}"
                raise ValueError(f"radius: holds at least {count} pairs, and {room}")
    first, second, distances = map(np.concatenate, zip(*found))
    order = np.lexsort((second, first))
    return Pairs(first[order], second[order], distances[order])


def duplicate_groups(source: _source.Source, radius: float, **settings: Unpack[JoinSettings]) -> NDArray[np.int64]:
    """As `nearwarp.duplicate_groups`, for a Ray Dataset or a folder of files."""
    rows, linked, targets, _ = _links(source, radius, settings)
    groups = np.arange(rows)
    while (is_apart := groups[linked] != groups[targets]).any():
        linked, targets = linked[is_apart], targets[is_apart]
        ends = groups[linked], groups[targets]
        # Each group is hung under the least that it is linked to, and every row then points at its root again.
        np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
        while not np.array_equal(above := groups[groups], groups):
            groups = above
    return groups


def deduplicate(source: _source.Source, radius: float, **settings: Unpack[JoinSettings]) -> NDArray[np.bool_]:
    """As `nearwarp.deduplicate`, for a Ray Dataset or a folder of files."""
    rows, _, _, dropped = _links(source, radius, settings)
    keep = np.ones(rows, bool)
    keep[dropped] = False
    return keep


def _links(source: _source.Source, radius: float, settings: JoinSettings) -> tuple[Any, ...]:
    """The number of rows, and then what `_Joiner.links` gives for all the pairs."""
    with _team(source, **settings) as team:
        found = fetch(team.deal("links", [(parts, radius) for parts in team.pairs_of_parts()]))
    return team.parts[-1].numbers.stop, *map(np.concatenate, zip(*found))
