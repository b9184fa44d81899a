"""The calls that need no index."""

from typing import Any, Unpack

from . import _native
from ._arrays import Array, id_list, matrix, offset_list, returning
from ._device import DeviceLike, resolve
from ._results import Neighbors, Ranges
from ._settings import Metric, Progress, SegmentedSettings


def knn(
    base: Array,
    queries: Array,
    k: int,
    *,
    metric: Metric = "l2",
    exclude_self: bool = False,
    device: DeviceLike = None,
    scratch_limit: int | None = None,
    progress: Progress | None = None,
) -> Neighbors:
    """Find the `k` nearest rows of `base` to each query, exactly. Ids are row numbers.

    `base` may be larger than the GPU. `exclude_self` keeps query i from finding row i.
    """
    rows, asked = matrix("base", base), matrix("queries", queries)
    settings = {"exclude_self": exclude_self, "scratch_limit": scratch_limit, "progress": progress}
    found = _native.knn(resolve(device, asked, rows)._native, rows, asked, k, metric, settings)
    return Neighbors(*map(returning(queries), found))


def select_k(
    values: Array, k: int, *, largest: bool = False, ids: Array | None = None, device: DeviceLike = None
) -> Neighbors:
    """Choose the `k` smallest or largest values of each row, best first, as `distances`. NaN comes last.

    A value's id is its column, unless `ids` has one for each value.
    """
    rows, given = matrix("values", values), None if ids is None else id_list(ids)
    return Neighbors(*map(returning(values), _native.select_k(resolve(device, rows)._native, rows, given, k, largest)))


def segmented_knn(
    points: Array,
    offsets: Array,
    k: int,
    *,
    queries: Array | None = None,
    query_offsets: Array | None = None,
    metric: Metric = "l2",
    device: DeviceLike = None,
    **settings: Unpack[SegmentedSettings],
) -> Neighbors:
    """Find the `k` nearest points to each query within its segment, exactly. Ids count over all the points.

    Segment s is the rows from `offsets[s]` up to `offsets[s + 1]`. With no `queries`, the points are searched for
    themselves, and `exclude_self=True` leaves each out of its own results. float64 is searched in float64.
    """
    return Neighbors(*_segmented(points, offsets, queries, query_offsets, (k, None), metric, device, settings))


def segmented_range_search(
    points: Array,
    offsets: Array,
    radius: float,
    *,
    cap: int | None = None,
    queries: Array | None = None,
    query_offsets: Array | None = None,
    metric: Metric = "l2",
    device: DeviceLike = None,
    **settings: Unpack[SegmentedSettings],
) -> Ranges:
    """Find the points within `radius` of each query in its segment, or at most the `cap` nearest of them.

    For `l2` the radius is a squared distance. Its edge is included. The rest is as in `segmented_knn`.
    """
    return Ranges(*_segmented(points, offsets, queries, query_offsets, (cap, radius), metric, device, settings))


def _segmented(
    points: Array,
    offsets: Array,
    queries: Array | None,
    query_offsets: Array | None,
    wanted: tuple[int | None, float | None],
    metric: str,
    device: DeviceLike,
    settings: SegmentedSettings,
) -> list[Any]:
    if wanted == (None, None):
        raise TypeError("k or the radius is None")
    searched, asked = segmented_sides(points, offsets, queries, query_offsets)
    chosen = resolve(device, searched[0], asked[0] if asked else None)._native
    found = _native.segmented(chosen, searched, asked, *wanted, metric, settings)
    return list(map(returning(points if queries is None else queries), found))


def segmented_sides(
    points: Array, offsets: Array, queries: Array | None, query_offsets: Array | None
) -> tuple[Any, Any]:
    """The points and any queries, each with its offsets, as the native module takes them."""
    if (queries is None) != (query_offsets is None):
        raise ValueError("queries and query_offsets go together")
    searched = matrix("points", points, keeps_f64=True), offset_list("offsets", offsets)
    if queries is None:
        return searched, None
    asked = matrix("queries", queries, keeps_f64=True), offset_list("query_offsets", query_offsets)
    if asked[0].is_f64 != searched[0].is_f64:
        raise ValueError("queries: must be float64 if the points are, and only then")
    return searched, asked
