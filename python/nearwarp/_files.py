"""Reading files of vectors, in every format that the `nearwarp` command reads."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._keys import Key, Label
from ._settings import Metric

_DTYPES = {"f32": "float32", "f16": "float16", "i8": "int8", "u8": "uint8"}


class ReadSettings(TypedDict, total=False):
    """What settles a choice that a file leaves. The ValueError about an unclear file names the one that is needed."""

    column: str | None
    """The column or array that holds the vectors. For a table, also several, as in `x,y,z`."""
    header: bool | None
    """Whether the first line of text is a header."""
    row_numbers: bool | None
    """Whether a table has a column that numbers or labels its rows, to pass over."""
    decimal_comma: bool | None
    """Whether text writes a half as `0,5`."""
    numeric_order: bool | None
    """Whether a folder's shards go by the numbers in their names, so that `x_2` comes before `x_10`."""
    metric: Metric | None
    """The metric that the rows will be used with, `l2` by default. There is a warning if the file names another."""


class Content(NamedTuple):
    """A file's rows, with what it says about them."""

    rows: NDArray[Any]
    ids: NDArray[np.int64] | None
    keys: list[Key] | None
    labels: list[list[Label]] | None
    column_names: list[str]
    metric: Metric | None


def read_content(path: str | os.PathLike[str], settings: Mapping[str, Any]) -> Content:
    """Read a file or a folder, with the settings of Rust's `ReadOptions`."""
    values, element, tags, column_names, metric = _native.read_vectors(path, dict(settings))
    return Content(values.view(_DTYPES[element]), *tags, column_names, metric)


def read_vectors(path: str | os.PathLike[str], **settings: Unpack[ReadSettings]) -> NDArray[Any]:
    """Read a file of vectors, or a folder of them in name order. `ReadSettings` has `column` and the rest."""
    return read_content(path, {**settings, "metric": settings.get("metric") or "l2"}).rows


def read_vectors_and_ids(
    path: str | os.PathLike[str], id_column: str | None = None, **settings: Unpack[ReadSettings]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Read vectors as `read_vectors` does, and `id_column` beside them: int64 for ids, or objects for keys of text.

    Word vectors have their words as keys, and a Faiss index has its own ids, so neither needs the column.
    """
    named = {"metric": settings.get("metric") or "l2", "id_column": id_column, "ids_are_keys": False}
    content = read_content(path, {**settings, **named})
    if content.keys is not None:
        return content.rows, np.array(content.keys, dtype=object)
    if content.ids is None:
        raise ValueError(f"{path}: it has no ids of its own; set `id_column`")
    return content.rows, content.ids
