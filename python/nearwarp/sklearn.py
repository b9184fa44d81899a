"""Nearest neighbours as scikit-learn estimators, with its names and its unsquared distances.

This module needs scikit-learn 1.6 or later. Rows are dense, and are searched in float32.
"""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ._arrays import Array
from ._device import DeviceLike
from ._index import FlatIndex
from ._joins import knn_graph
from ._kmeans import KMeans
from ._settings import Metric

__all__ = ["KMeans", "KNeighborsTransformer", "NearestNeighbors", "expected_failed_checks"]

_METRICS = {
    "minkowski": "euclidean",
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "sqeuclidean",
    "cosine": "cosine",
}
"""What each of scikit-learn's names stands for."""
_TYPES = [np.float64, np.float32, np.float16, np.int8, np.uint8]
"""Rows of any other type become the first."""


def expected_failed_checks(estimator: object) -> dict[str, str]:
    """Give the checks of `check_estimator` that cannot apply to one of these estimators, each with its reason."""
    if isinstance(estimator, KMeans):
        reason = "the first centres are drawn at random, so weighting rows gives other centres than repeating them"
        return {"check_sample_weight_equivalence_on_dense_data": reason}
    return {}


class _Neighbors(BaseEstimator):
    n_neighbors: int
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    recall: float | None
    device: DeviceLike

    def fit(self, X: Array, y: object = None) -> Self:
        """Index the rows of `X`. `y` is ignored."""
        if not isinstance(self.metric, str) or self.metric not in _METRICS:
            raise ValueError(f"metric: `{self.metric}` is not one of {', '.join(_METRICS)}")
        if self.metric == "minkowski" and self.p != 2 or self.metric_params:
            raise ValueError("p must be 2, and metric_params must be empty")
        self._fit_X = validate_data(self, X, dtype=_TYPES)
        self.effective_metric_ = _METRICS[self.metric]
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = len(self._fit_X)
        self._index = FlatIndex.build(self._fit_X, metric=self._own_metric(), device=self.device)
        return self

    def kneighbors(self, X: Array | None = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Give the distances and the places of each row's nearest fitted rows, nearest first.

        With no `X`, each fitted row gets its nearest others.
        """
        check_is_fitted(self)
        k = self._checked_k(n_neighbors, self.n_samples_fit_ - (X is None))
        if X is None:
            ids, costs = knn_graph(self._fit_X, k, metric=self._own_metric(), recall=self.recall, device=self.device)
        else:
            ids, costs = self._index.search(validate_data(self, X, dtype=_TYPES, reset=False), k)
        return (self._distances(costs), ids) if return_distance else ids

    def kneighbors_graph(
        self, X: Array | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """Give `kneighbors` as a sparse matrix of ones, or with the mode `distance`, of distances. Zeros are stored."""
        distances, ids = self.kneighbors(X, n_neighbors)
        return self._graph_of_rows(distances, ids, mode)

    def _own_metric(self) -> Metric:
        return "cosine" if self.effective_metric_ == "cosine" else "l2"

    def _distances(self, costs: NDArray[np.float32]) -> NDArray[np.float64]:
        wide = costs.astype(np.float64)
        return np.sqrt(wide) if self.effective_metric_ == "euclidean" else wide

    def _checked_k(self, given: int | None, most: int) -> int:
        k = self.n_neighbors if given is None else given
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors: is {k!r}, and must be an integer")
        if not 0 < k <= most:
            raise ValueError(f"n_neighbors: is {k}, and must be from 1 to {most}; n_samples = {self.n_samples_fit_}")
        return int(k)

    def _graph_of_rows(self, distances: NDArray[np.float64], ids: NDArray[np.int64], mode: str) -> csr_matrix:
        return self._graph(distances.ravel(), ids.ravel(), np.arange(len(ids) + 1) * ids.shape[1], mode)

    def _graph(
        self, distances: NDArray[np.float64], ids: NDArray[np.int64], offsets: NDArray[np.int64], mode: str
    ) -> csr_matrix:
        if mode not in ("connectivity", "distance"):
            raise ValueError(f"mode: `{mode}` is not one of connectivity and distance")
        values = distances if mode == "distance" else np.ones_like(distances)
        return csr_matrix((values, ids, offsets), shape=(len(offsets) - 1, self.n_samples_fit_))


class NearestNeighbors(_Neighbors):
    """Exact search by k or by radius, in place of scikit-learn's estimator of this name."""

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float | None = None,
        device: DeviceLike = None,
    ) -> None:
        """Keep the settings. `algorithm`, `leaf_size` and `n_jobs` are taken, and have no effect.

        The metric is `euclidean` under any of its names, `sqeuclidean` or `cosine`. With `recall`, the fitted rows'
        own nearest neighbours are approximate, as in `nearwarp.knn_graph`.
        """
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall
        self.device = device

    def radius_neighbors(
        self,
        X: Array | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Give each row an array of the distances, and one of the places, of the fitted rows within the radius.

        Its edge is included, and results are always nearest first. With no `X`, each fitted row gets the others.
        """
        distances, ids, offsets = self._within(X, radius)

        def by_row(values: NDArray[Any]) -> NDArray[np.object_]:
            return np.fromiter(np.split(values, offsets[1:-1]), dtype=object, count=len(offsets) - 1)

        return (by_row(distances), by_row(ids)) if return_distance else by_row(ids)

    def radius_neighbors_graph(
        self,
        X: Array | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> csr_matrix:
        """Give `radius_neighbors` as a sparse matrix, as `kneighbors_graph` does."""
        return self._graph(*self._within(X, radius), mode)

    def _within(
        self, X: Array | None, radius: float | None
    ) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
        """The distances, the places, and where each row's start."""
        check_is_fitted(self)
        radius = self.radius if radius is None else radius
        if not radius >= 0:
            raise ValueError(f"radius: is {radius}, and must not be negative")
        queries = self._fit_X if X is None else validate_data(self, X, dtype=_TYPES, reset=False)
        cost = radius**2 if self.effective_metric_ == "euclidean" else radius
        offsets, ids, costs = self._index.range_search(queries, cost)
        if X is None:
            kept = np.flatnonzero(ids != np.repeat(np.arange(len(queries)), np.diff(offsets)))
            offsets, ids, costs = np.searchsorted(kept, offsets), ids[kept], costs[kept]
        return self._distances(costs), ids, offsets


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):
    """Turns rows into a sparse graph of their nearest fitted rows, as scikit-learn's estimator of this name does."""

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float | None = None,
        device: DeviceLike = None,
    ) -> None:
        """Keep the settings, which are as in `NearestNeighbors`. The mode is `distance` or `connectivity`."""
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall
        self.device = device

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _row_length(self) -> int:
        """A fitted row is its own neighbour at distance 0, so the mode `distance` adds one for it."""
        return self._checked_k(None, self.n_samples_fit_ - (self.mode == "distance")) + (self.mode == "distance")

    def transform(self, X: Array) -> csr_matrix:
        """Give each row `n_neighbors` entries, nearest first, or one more in the mode `distance`."""
        check_is_fitted(self)
        return self.kneighbors_graph(X, self._row_length(), self.mode)

    def fit_transform(self, X: Array, y: object = None) -> csr_matrix:
        """Fit, and transform the same rows. Each comes first in its own row, even among its duplicates."""
        others = self.fit(X)._row_length() - 1
        ids = np.arange(self.n_samples_fit_)[:, None]
        distances = np.zeros(ids.shape)
        if others:
            other_distances, other_ids = self.kneighbors(None, others)
            distances = np.hstack([distances, other_distances])
            ids = np.hstack([ids, other_ids])
        return self._graph_of_rows(distances, ids, self.mode)
