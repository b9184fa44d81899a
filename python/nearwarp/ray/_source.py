"""A Ray Dataset or a folder of files, as blocks of rows that only workers ever hold."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import ray
from numpy.typing import NDArray

from .. import _native
from .._arrays import host_rows, id_list
from .._files import read_vectors, read_vectors_and_ids
from ._cluster import fetch

Source: TypeAlias = Any
"""A `ray.data.Dataset`, or the path of a file or a folder of files that every node can read."""

Block: TypeAlias = tuple[NDArray[Any], NDArray[np.uint64] | None]


@dataclass
class Blocks:
    """References to each block that has rows, with the number of its first row."""

    references: list[Any]
    firsts: list[int]
    rows: int
    dim: int


def read(source: Source, column: str | None, id_column: str | None) -> Blocks:
    """Have workers read the source and check it."""
    made: list[Any]
    if isinstance(source, str | os.PathLike):
        files = _native.shard_files(Path(source).absolute())
        made = [_read_file.remote(file, column, id_column) for file in files]
    else:
        made = [_read_batch.remote(batch, column, id_column) for batch in _batches(source)]
    shapes = fetch([shape for _, shape in made])
    if len(dims := {dim for rows, dim in shapes if rows}) != 1:
        raise ValueError(f"source: has rows of the dimensions {sorted(dims)}" if dims else "source: has no rows")
    *firsts, rows = itertools.accumulate((rows for rows, _ in shapes if rows), initial=0)
    return Blocks([block for (block, _), (rows, _) in zip(made, shapes) if rows], firsts, rows, dims.pop())


def _batches(dataset: Any) -> list[Any]:
    # Row numbers are ids, so blocks must come in the dataset's order.
    options = dataset.context.execution_options
    was_kept, options.preserve_order = options.preserve_order, True
    try:
        return list(dataset.to_numpy_refs())
    finally:
        options.preserve_order = was_kept


def check_finite(name: str, rows: NDArray[Any], first: int = 0) -> None:
    """Refuse a value by its place among all the rows, which a shard would not know."""
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(f"{name}: row {first + row}, column {column} is NaN or infinite")


@ray.remote(num_returns=2)
def _read_file(path: Path, column: str | None, id_column: str | None) -> tuple[Block, tuple[int, ...]]:
    if id_column is None:
        rows, ids = read_vectors(path, column=column), None
    else:
        rows, ids = read_vectors_and_ids(path, id_column, column=column)
    check_finite(str(path), rows)
    return (rows, None if ids is None else id_list(ids)), rows.shape


@ray.remote(num_returns=2)
def _read_batch(batch: dict[str, Any], column: str | None, id_column: str | None) -> tuple[Block, tuple[int, ...]]:
    if not any(map(len, batch.values())):
        return (np.empty((0, 0)), None), (0, 0)
    lists = [name for name, values in batch.items() if np.ndim(values[0]) == 1]
    if column is None and len(lists) != 1 or column is not None and column not in lists:
        raise ValueError(f"column: must name one of the columns of vectors, which are {lists}")
    if id_column is not None and id_column not in batch:
        raise ValueError(f"id_column: must name one of {list(batch)}")
    values = batch[column or lists[0]]
    if values.dtype == object and len({np.shape(row) for row in values}) > 1:
        raise ValueError(f"column: the rows of `{column or lists[0]}` differ in length, or some are null")
    rows = host_rows("source", np.stack(values) if values.dtype == object else values)
    return (rows, None if id_column is None else id_list(batch[id_column], "id_column")), rows.shape
