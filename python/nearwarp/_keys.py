"""Keys and labels, from whatever holds them, in the forms that the native module takes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, id_list, to_numpy

Key: TypeAlias = str | int
"""A row's own name: a string of up to 1,024 bytes in UTF-8, or any 64-bit integer."""

Label: TypeAlias = str | int
"""The name of a group of rows, such as a tenant's. It has the same forms as a key."""

Names: TypeAlias = list[Any] | NDArray[np.int64]

_ONE = (str, int, np.integer)
_LISTS = (list, tuple, set, frozenset, np.ndarray)


def name_list(argument: str, names: Any) -> Names:
    """The items of a sequence, of an array of any library, or of a column of pandas, Polars or Arrow."""
    if isinstance(names, list):
        return names
    if isinstance(names, _ONE):
        return [names]
    for method in ("to_pylist", "to_list"):
        if hasattr(names, method):
            return list(getattr(names, method)())
    if hasattr(names, "__dlpack__"):
        array = to_numpy(names)
        is_signed = array.ndim == 1 and array.dtype.kind == "i"
        return array.astype(np.int64, copy=False) if is_signed else np.atleast_1d(array).tolist()
    if isinstance(names, bytes | Mapping) or not isinstance(names, Iterable):
        raise TypeError(f"{argument}: strings or integers are needed, and not {type(names).__name__}")
    return list(names)


def row_labels(labels: Any, rows: int) -> Names:
    """For each row None, one label, or a list of them. One label alone is for every row."""
    if isinstance(labels, _ONE):
        return [labels] * rows
    items = name_list("labels", labels)
    return items if isinstance(items, np.ndarray) else [_of_row(item) for item in items]


def _of_row(item: Any) -> Any:
    if isinstance(item, _ONE):
        return item
    if isinstance(item, _LISTS):
        return list(item)
    # These two are what pandas has for a cell with no value.
    is_missing = isinstance(item, float) and math.isnan(item) or type(item).__name__ == "NAType"
    return None if is_missing else item


def tags(
    shape: Sequence[int], ids: Array | None, keys: Any, labels: Any
) -> tuple[NDArray[np.uint64] | None, Names | None, Names | None]:
    """Whichever are given of the ids, the keys and the labels of new rows of this shape. One vector is one row."""
    rows = shape[0] if len(shape) > 1 else 1
    return (
        None if ids is None else id_list(ids),
        None if keys is None else name_list("keys", keys),
        None if labels is None else row_labels(labels, rows),
    )


def search_settings(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The settings with their labels as a list, or under `label` if there is one for all the queries."""
    labels = settings.get("labels")
    if labels is None:
        return settings
    if isinstance(labels, _ONE):
        return {**settings, "labels": None, "label": labels}
    return {**settings, "labels": name_list("labels", labels)}


def check_one_of(ids: Array | None, keys: Any) -> None:
    """Refuse a call that names its rows by both ids and keys, or by neither."""
    if (ids is None) == (keys is None):
        raise TypeError("either `ids` or `keys` must be given, and not both")
