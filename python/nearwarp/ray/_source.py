"""A Ray Dataset or a folder of files, as blocks of rows that only workers ever hold."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import ray
from numpy.typing import NDArray

from .. import _native
from .._arrays import host_rows, id_list
from .._files import read_content
from .._settings import Metric
from ._cluster import Reply, fetch, reply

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
    metric: Metric
    """The one that was asked for, or else the one that the files name, or else `l2`."""


class _Facts(NamedTuple):
    """What the caller needs to know of a block."""

    rows: int
    dim: int
    column_names: list[str]
    metric: Metric | None


def read(
    source: Source, column: str | None, id_column: str | None, metric: Metric | None, numeric_order: bool | None
) -> Blocks:
    """Have workers read the source and check it."""
    made: list[Any]
    if isinstance(source, str | os.PathLike):
        files = _native.shard_files(Path(source).absolute(), {"numeric_order": numeric_order})
        made, facts = _read_files(files, {"column": column, "id_column": id_column, "metric": metric})
    else:
        made = [_read_batch.remote(batch, column, id_column) for batch in _batches(source)]
        facts = fetch([own for _, own in made])
    if len(dims := {own.dim for own in facts if own.rows}) != 1:
        raise ValueError(f"source: has rows of the dimensions {sorted(dims)}" if dims else "source: has no rows")
    *firsts, rows = itertools.accumulate((own.rows for own in facts if own.rows), initial=0)
    references = [block for (block, _), own in zip(made, facts) if own.rows]
    return Blocks(references, firsts, rows, dims.pop(), metric or facts[0].metric or "l2")


def _read_files(files: list[Path], settings: dict[str, Any]) -> tuple[list[Any], list[_Facts]]:
    """A table whose columns differ from the first one's is read again, to be matched to it by their names."""
    made: list[Any] = [_read_file.remote(file, settings) for file in files]
    facts = fetch([own for _, own in made])
    names: list[str] = next((own.column_names for own in facts if own.column_names), [])
    for number, own in enumerate(facts):
        if own.column_names not in ([], names):
            made[number] = _read_file.remote(files[number], {**settings, "column_order": names})
            fetch(made[number][1])
    return made, facts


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
def _read_file(path: Path, settings: dict[str, Any]) -> tuple[Block, Reply]:
    (rows, ids, column_names, metric), messages = reply(lambda: read_content(path, settings))
    check_finite(str(path), rows)
    facts = _Facts(len(rows), rows.shape[1], column_names, metric)
    return (rows, None if ids is None else id_list(ids)), Reply(facts, messages)


@ray.remote(num_returns=2)
def _read_batch(batch: dict[str, Any], column: str | None, id_column: str | None) -> tuple[Block, Reply]:
    if not any(map(len, batch.values())):
        return (np.empty((0, 0)), None), Reply(_Facts(0, 0, [], None), [])
    lists = [name for name, values in batch.items() if np.ndim(values[0]) == 1]
    if column is None and len(lists) != 1 or column is not None and column not in lists:
        raise ValueError(f"column: must name one of the columns of vectors, which are {lists}")
    if id_column is not None and id_column not in batch:
        raise ValueError(f"id_column: must name one of {list(batch)}")
    values = batch[column or lists[0]]
    if values.dtype == object and len({np.shape(row) for row in values}) > 1:
        raise ValueError(f"column: the rows of `{column or lists[0]}` differ in length, or some are null")
    rows, messages = reply(lambda: host_rows("source", np.stack(values) if values.dtype == object else values))
    ids = None if id_column is None else id_list(batch[id_column], "id_column")
    return (rows, ids), Reply(_Facts(len(rows), rows.shape[1], [], None), messages)
