"""What searches return."""

from typing import Any, Final, NamedTuple

MISSING: Final = -1
"""The id that pads a row with fewer than k results. Its distance is the worst there is."""


class Neighbors(NamedTuple):
    """k results for each query, best first and ties by ascending id. It unpacks as `ids, distances`."""

    ids: Any
    """int64, queries x k, padded with `MISSING`."""
    distances: Any
    """float32 of the same shape, or float64 from a segmented search of float64."""


class Ranges(NamedTuple):
    """Any number of results for each query. Those of query `q` are from `offsets[q]` up to `offsets[q + 1]`."""

    offsets: Any
    """int64, one more than there are queries."""
    ids: Any
    """int64, query after query, best first."""
    distances: Any
    """One for each id."""


class Pairs(NamedTuple):
    """Pairs of rows, sorted by `first` and then by `second`."""

    first: Any
    """int64, the lower row of each pair."""
    second: Any
    """int64, the higher row."""
    distances: Any
    """float32, one for each pair."""
