"""Joins of some rows with themselves. The rows may be larger than the GPU."""

from typing import Any

from . import _native
from ._arrays import Array, matrix, returning
from ._device import DeviceLike, resolve
from ._results import Neighbors, Pairs
from ._settings import Metric, Progress


def knn_graph(
    base: Array,
    k: int,
    *,
    metric: Metric = "l2",
    exclude_self: bool = True,
    device: DeviceLike = None,
    scratch_limit: int | None = None,
    progress: Progress | None = None,
    recall: float | None = None,
) -> Neighbors:
    """Find the `k` nearest other rows to each row of `base`. Without `exclude_self`, it finds itself too.

    It is exact unless `recall` is given, which is the share of the true neighbours to find on average.
    """
    rows = matrix("base", base)
    settings = {"exclude_self": exclude_self, "scratch_limit": scratch_limit, "progress": progress, "recall": recall}
    return Neighbors(*map(returning(base), _native.knn(resolve(device, rows)._native, rows, None, k, metric, settings)))


def pairs_within(
    rows: Array,
    radius: float,
    *,
    metric: Metric = "l2",
    device: DeviceLike = None,
    result_limit: int | None = None,
    scratch_limit: int | None = None,
    progress: Progress | None = None,
) -> Pairs:
    """Find every pair of rows that are within `radius` of each other, exactly.

    For `l2` the radius is a squared distance, and for `ip` the least product. Its edge is included. Pairs that would
    take more than `result_limit` bytes, 4 GiB by default, are an error that says how many they are.
    """
    base = matrix("rows", rows)
    settings = {"result_limit": result_limit, "scratch_limit": scratch_limit, "progress": progress}
    found = _native.pairs_within(resolve(device, base)._native, base, radius, metric, settings)
    return Pairs(*map(returning(rows), found))


def duplicate_groups(
    rows: Array,
    radius: float,
    *,
    metric: Metric = "l2",
    device: DeviceLike = None,
    scratch_limit: int | None = None,
    progress: Progress | None = None,
) -> Any:
    """For each row, find the least row that a chain of pairs within `radius` connects it to, as int64.

    No pairs are stored, so a group may have any size. The radius is as in `pairs_within`.
    """
    groups, _ = _groups_and_keep(rows, radius, metric, device, {"scratch_limit": scratch_limit, "progress": progress})
    return returning(rows)(groups)


def deduplicate(
    rows: Array,
    radius: float,
    *,
    metric: Metric = "l2",
    device: DeviceLike = None,
    scratch_limit: int | None = None,
    progress: Progress | None = None,
) -> Any:
    """For each row, say whether to keep it: true unless an earlier row is within `radius`.

    `rows[deduplicate(rows, radius)]` has no two rows within the radius, which is as in `pairs_within`.
    """
    _, flags = _groups_and_keep(rows, radius, metric, device, {"scratch_limit": scratch_limit, "progress": progress})
    keep = returning(rows)(flags)
    # Our own array, which a caller with no array library gets, cannot be compared. It has 1 for true.
    return keep if isinstance(keep, _native.Array) else keep != 0


def _groups_and_keep(
    rows: Array, radius: float, metric: Metric, device: DeviceLike, settings: dict[str, Any]
) -> tuple[Any, Any]:
    base = matrix("rows", rows)
    return _native.groups_and_keep(resolve(device, base)._native, base, radius, metric, settings)
