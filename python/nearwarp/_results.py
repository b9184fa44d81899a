"""What searches return."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import to_numpy

MISSING: Final = -1
"""The id that pads a row with fewer than k results. Its distance is the worst there is."""


class Neighbors(NamedTuple):
    """k results for each query, best first and ties by ascending id. It unpacks as `ids, distances`."""

    ids: Any
    """int64, queries x k, padded with `MISSING`."""
    distances: Any
    """float32 of the same shape, or float64 from a segmented search of float64."""

    @property
    def keys(self) -> NDArray[np.object_] | None:
        """The key of each id, with None for padding, if the index has keys. They are looked up when first asked for."""
        return None


class Ranges(NamedTuple):
    """Any number of results for each query. Those of query `q` are from `offsets[q]` up to `offsets[q + 1]`."""

    offsets: Any
    """int64, one more than there are queries."""
    ids: Any
    """int64, query after query, best first."""
    distances: Any
    """One for each id."""

    @property
    def keys(self) -> NDArray[np.object_] | None:
        """The key of each id, if the index has keys."""
        return None


class Pairs(NamedTuple):
    """Pairs of rows, sorted by `first` and then by `second`."""

    first: Any
    """int64, the lower row of each pair."""
    second: Any
    """int64, the higher row."""
    distances: Any
    """float32, one for each pair."""


class Calibration(NamedTuple):
    """The settings that an index has found for one recall and one k."""

    k: int
    """The number of results."""
    recall: float
    """The recall that was asked for."""
    measured: float
    """The recall that the settings gave the sample, or with none, the best that the index's codes can give."""
    is_tuned: bool
    """Whether the sample was the queries that `tune` was given, and not the index's own rows."""
    settings: dict[str, float] | None
    """Keywords of `search`. There are none for an exact search, and this is None if the recall is out of reach."""


class _WithKeys:
    """Gives results the keys of their ids. The results still unpack as they do without."""

    look_up: Callable[[], NDArray[np.object_]]

    @cached_property
    def keys(self) -> NDArray[np.object_]:
        return self.look_up()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self), {"keys": self.keys}  # type: ignore[arg-type]


class _KeyedNeighbors(_WithKeys, Neighbors):
    pass


class _KeyedRanges(_WithKeys, Ranges):
    pass


def with_keys(found: Any, keys: _native.KeyTable | NDArray[np.object_] | None) -> Any:
    """`Neighbors` or `Ranges` that have these keys, or that look theirs up in this table."""
    if keys is None:
        return found
    keyed: _WithKeys = _KeyedNeighbors(*found) if isinstance(found, Neighbors) else _KeyedRanges(*found)
    keyed.look_up = lambda: keys if isinstance(keys, np.ndarray) else _look_up(keys, to_numpy(found.ids))
    return keyed


def _look_up(table: _native.KeyTable, ids: NDArray[Any]) -> NDArray[np.object_]:
    return table.keys_of(ids.astype(np.int64).ravel()).reshape(ids.shape)
