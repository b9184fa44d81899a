"""k-means, with scikit-learn's conventions."""

import inspect
import secrets
import sys
from typing import Any, Self

import numpy as np

from . import _native
from ._arrays import Array, floats, matrix, returning
from ._columns import stacked
from ._device import DeviceLike, resolve
from ._settings import Metric


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`. It has the bases of scikit-learn's error of this name."""


class _ComplexError(TypeError, ValueError):
    """Our other calls refuse complex numbers with the first of these, and scikit-learn expects the second."""


class KMeans:
    """Lloyd's algorithm, as a scikit-learn estimator. Labels are exact, and fitted arrays are where the rows were."""

    cluster_centers_: Any
    """float32, clusters x dimension. Every later call uses what this then holds, so it may be assigned or changed."""
    labels_: Any
    """int32: each fitted row's cluster."""
    inertia_: float
    """The weighted sum of the rows' squared distances to their centres, or of their costs under another metric."""
    n_iter_: int
    """The rounds that were run."""
    n_features_in_: int
    """The dimension."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | None = 0,
        metric: Metric = "l2",
        balanced: bool = False,
        device: DeviceLike = None,
    ) -> None:
        """Keep the settings, which `fit` checks.

        `init` is `k-means++` (in its parallel form), `random`, or the centres themselves. Of `n_init` fits the best is
        kept; `auto` means 10 for `random`, and else 1. Rounds stop when the centres move less than `tol` times the
        data's variance. A `random_state` of None draws a new seed. `balanced` keeps the clusters near one size. Under
        `ip` and `cosine`, centres have unit length.
        """
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.metric = metric
        self.balanced = balanced
        self.device = device

    def fit(self, X: Array, y: object = None, sample_weight: Array | None = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        rows = _rows(X)
        init = self.init if isinstance(self.init, str) else floats(self.init)
        fits = (10 if isinstance(init, str) and init == "random" else 1) if self.n_init == "auto" else self.n_init
        settings = {"init": init, "n_init": fits, "max_iter": self.max_iter, "tol": self.tol, "balanced": self.balanced}
        device = resolve(self.device, rows)._native
        weights = _weights(sample_weight)
        if weights is not None and weights.size and not weights.any():
            raise ValueError("sample_weight: all weights are zero")
        centers, labels, self.inertia_, self.n_iter_ = _native.KMeans.fit(
            device, rows, weights, self.metric, self.n_clusters, {**settings, "seed": seed_of(self.random_state)}
        )
        self.cluster_centers_, self.labels_ = map(returning(X), (centers, labels))
        self.n_features_in_ = rows.shape[1]
        return self

    def predict(self, X: Array) -> Any:
        """Give each row's nearest centre; of several, the lowest."""
        rows = _rows(X)
        return returning(X)(self._fitted(rows).predict(rows))

    def transform(self, X: Array) -> Any:
        """Give each row's distance to each centre. As in scikit-learn, `l2` distances are not squared here."""
        rows = _rows(X)
        distances = returning(X)(self._fitted(rows).transform(rows))
        return distances**0.5 if self.metric == "l2" else distances

    def score(self, X: Array, y: object = None, sample_weight: Array | None = None) -> float:
        """Give minus the inertia of `X`."""
        rows = _rows(X)
        return -self._fitted(rows).cost(rows, _weights(sample_weight))

    def fit_predict(self, X: Array, y: object = None, sample_weight: Array | None = None) -> Any:
        """Fit, and give `labels_`."""
        return self.fit(X, y, sample_weight).labels_

    def fit_transform(self, X: Array, y: object = None, sample_weight: Array | None = None) -> Any:
        """Fit, and `transform` the same rows."""
        return self.fit(X, y, sample_weight).transform(X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the settings."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change settings."""
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"KMeans has no setting {min(unknown)}")
        vars(self).update(params)
        return self

    def _fitted(self, rows: _native.Tensor) -> _native.KMeans:
        """The model is made anew for each call, since nothing tells when the centres have been changed in place."""
        if not hasattr(self, "cluster_centers_"):
            # Whoever can catch scikit-learn's own error has imported it.
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error("this KMeans is not fitted yet: call `fit` first")
        centers = matrix("cluster_centers_", self.cluster_centers_)
        if rows.shape[1] != (dim := centers.shape[-1]):
            raise ValueError(f"X has {rows.shape[1]} features, but KMeans is expecting {dim} features as input")
        return _native.KMeans(resolve(self.device, centers, rows)._native, centers, self.metric)

    def __repr__(self) -> str:
        return f"KMeans(n_clusters={self.n_clusters})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags("clusterer", TargetTags(required=False), TransformerTags(preserves_dtype=["float32"]))


def seed_of(random_state: int | np.random.RandomState | None) -> int:
    """The seed that scikit-learn's `random_state` stands for."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return secrets.randbits(63) if random_state is None else random_state


def _rows(X: Array) -> _native.Tensor:
    """The errors have the words that scikit-learn's tools look for."""
    if isinstance(X, np.ndarray) and X.dtype.kind == "c":
        raise _ComplexError(f"X: Complex data not supported; its type is {X.dtype}, and real numbers are needed")
    if isinstance(X, np.ndarray) and X.dtype == object:
        X = stacked("X", X)
        X = X.astype(np.float64) if X.dtype == object else X
    rows = matrix("X", X)
    if len(rows.shape) != 2:
        raise ValueError(f"X: its shape is {rows.shape}, and rows by columns is needed. Reshape your data")
    if rows.shape[1] == 0:
        raise ValueError(f"X: it has 0 feature(s) (shape={tuple(rows.shape)}) while a minimum of 1 is required.")
    return rows


def _weights(sample_weight: Array | None) -> Any:
    return None if sample_weight is None else floats(sample_weight).ravel()
