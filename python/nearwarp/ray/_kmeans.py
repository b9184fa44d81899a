"""k-means over shards. Each round, actors send only each cluster's sum and count."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from .. import _native
from .._arrays import Array, floats, matrix
from .._device import resolve
from .._kmeans import KMeans, seed_of
from .._settings import Metric
from . import _cluster, _source
from ._cluster import fetch

_SEEDING_ROWS_PER_CLUSTER = 64


@ray.remote
class _Rows:
    """Some blocks, on the actor's device. They never change, so Ray can restart it."""

    def __init__(self, blocks: list[Any], firsts: list[int], metric: Metric) -> None:
        self.blocks = [block.rows for block in ray.get(blocks)]
        self.firsts, self.metric, self.device = firsts, metric, resolve(None)._native
        self.resident = _native.Resident(self.device, matrix("source", np.concatenate(self.blocks)))

    def moments(self) -> NDArray[np.float64]:
        """Each block's number of rows, mean and variance, by dimension."""
        for rows, first in zip(self.blocks, self.firsts):
            _source.check_finite("source", rows, first)
        counts = [np.full(rows.shape[1], len(rows)) for rows in self.blocks]
        return np.array(
            [(n, rows.mean(0, np.float64), rows.var(0, np.float64)) for n, rows in zip(counts, self.blocks)]
        )

    def pick(self, numbers: NDArray[np.int64]) -> list[tuple[int, NDArray[Any]]]:
        """Those of the rows with these ascending numbers that are here, after each block's first number."""
        owned = [numbers[(numbers >= first) & (numbers < first + len(rows))] for rows, first in self._placed()]
        return [(first, rows[own - first]) for (rows, first), own in zip(self._placed(), owned)]

    def seed(self, sample: NDArray[Any], settings: dict[str, Any]) -> NDArray[np.float32]:
        """The centres that a fit of the sample would start from."""
        return np.asarray(KMeans(**{**settings, "max_iter": 0, "n_init": 1}).fit(sample).cluster_centers_)

    def sums(self, centers: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The sum and the count of the rows nearest to each centre."""
        return self.resident.sums(self._model(centers))

    def cost(self, centers: NDArray[np.float32]) -> float:
        """These rows' part of the inertia."""
        return self.resident.cost(self._model(centers))

    def _placed(self) -> list[tuple[NDArray[Any], int]]:
        return list(zip(self.blocks, self.firsts))

    def _model(self, centers: NDArray[np.float32]) -> _native.KMeans:
        return _native.KMeans(self.device, matrix("init", centers), self.metric)


def kmeans(
    source: _source.Source,
    n_clusters: int,
    *,
    init: str | Array = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: int | None = 0,
    metric: Metric | None = None,
    n_shards: int | None = None,
    column: str | None = None,
    numeric_order: bool | None = None,
    actor_options: Mapping[str, Any] | None = None,
) -> KMeans:
    """Cluster a Ray Dataset or a folder of files, and return a fitted `nearwarp.KMeans` that has no `labels_`.

    The settings are those of `KMeans` and of `ShardedIndex.build`. Unless `init` gives the centres, they are seeded
    from a sample of 64 rows for each. A cluster that loses all its rows keeps its centre.
    """
    shards, options = _cluster.restartable(n_shards, actor_options)
    blocks = _source.read(source, _source.Columns(column), metric, numeric_order)
    metric = blocks.metric
    model = KMeans(n_clusters, init=init, max_iter=max_iter, tol=tol, random_state=seed_of(random_state), metric=metric)
    if not 1 <= n_clusters <= blocks.rows:
        raise ValueError(f"n_clusters: is {n_clusters}, and must be from 1 to the number of rows, {blocks.rows}")
    shards, maker = min(shards, len(blocks.references)), _Rows.options(**options)  # type: ignore[attr-defined]
    actors = [maker.remote(blocks.references[at::shards], blocks.firsts[at::shards], metric) for at in range(shards)]
    try:
        settled = tol * _variance(np.concatenate(fetch([actor.moments.remote() for actor in actors])))
        centers, model.n_iter_ = _start(model, actors, blocks), 0
        while model.n_iter_ < max_iter:
            before, centers = centers, _round(actors, centers, metric)
            model.n_iter_ += 1
            if np.square(centers - before, dtype=np.float64).sum() <= settled:
                break
        model.inertia_ = sum(fetch([actor.cost.remote(centers) for actor in actors]))
    finally:
        for actor in actors:
            ray.kill(actor)
    model.cluster_centers_, model.n_features_in_ = centers, blocks.dim
    return model


def _variance(moments: NDArray[np.float64]) -> float:
    counts, means, variances = moments.transpose(1, 0, 2)
    mean = np.average(means, axis=0, weights=counts)
    return float(np.average(variances + (means - mean) ** 2, weights=counts))


def _start(model: KMeans, actors: list[Any], blocks: _source.Blocks) -> NDArray[np.float32]:
    if isinstance(model.init, str):
        wanted = min(blocks.rows, _SEEDING_ROWS_PER_CLUSTER * model.n_clusters)
        numbers = np.sort(np.random.default_rng(seed_of(model.random_state)).choice(blocks.rows, wanted, replace=False))
        picked = dict(pair for own in fetch([actor.pick.remote(numbers) for actor in actors]) for pair in own)
        sample = np.concatenate([picked[first] for first in blocks.firsts])
        return np.asarray(fetch(actors[0].seed.remote(sample, model.get_params())))
    if (centers := floats(model.init)).shape != (model.n_clusters, blocks.dim):
        raise ValueError(f"init: its shape is {centers.shape}, and {model.n_clusters, blocks.dim} is needed")
    return centers


def _round(actors: list[Any], centers: NDArray[np.float32], metric: Metric) -> NDArray[np.float32]:
    shared = ray.put(centers)
    sums, counts = (np.sum(parts, axis=0) for parts in zip(*fetch([actor.sums.remote(shared) for actor in actors])))
    divisors = (counts if metric == "l2" else np.linalg.norm(sums, axis=1))[:, None]
    return np.divide(sums, divisors, out=centers.astype(np.float64), where=divisors > 0).astype(np.float32)
