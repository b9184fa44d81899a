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
from .._keys import Names, name_list, row_labels
from .._settings import Metric
from ._cluster import Reply, fetch, reply

Source: TypeAlias = Any
"""A `ray.data.Dataset`, or the path of a file or a folder of files that every node can read."""


class Block(NamedTuple):
    """Some rows, with whichever they have of ids, keys and labels. The last two are arrays of objects."""

    rows: NDArray[Any]
    ids: NDArray[np.uint64] | None = None
    keys: NDArray[np.object_] | None = None
    labels: NDArray[np.object_] | None = None

    def picked(self, positions: NDArray[Any]) -> "Block":
        """The rows at these positions."""
        rows, *others = self
        return Block(rows[positions], *(None if values is None else values[positions] for values in others))


class Columns(NamedTuple):
    """The names of a source's columns."""

    column: str | None
    id_column: str | None = None
    """It holds keys if it has text."""
    key_column: str | None = None
    label_column: str | None = None


def objects(items: Names | None) -> NDArray[np.object_] | None:
    """Keys or labels as an array with one item for each row, even if the items are lists."""
    return None if items is None else np.fromiter(items, object, len(items))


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
    forms: tuple[bool | None, bool | None] = (None, None)


def read(source: Source, columns: Columns, metric: Metric | None, numeric_order: bool | None) -> Blocks:
    """Have workers read the source and check it."""
    if columns.id_column is not None and columns.key_column is not None:
        raise ValueError("id_column: cannot be given together with key_column")
    made: list[Any]
    if isinstance(source, str | os.PathLike):
        files = _native.shard_files(Path(source).absolute(), {"numeric_order": numeric_order})
        naming = {"id_column": columns.key_column or columns.id_column, "ids_are_keys": columns.key_column is not None}
        settings = {"column": columns.column, "label_column": columns.label_column, "metric": metric, **naming}
        made, facts = _read_files(files, settings)
    else:
        made = [_read_batch.remote(batch, columns) for batch in _batches(source)]
        facts = fetch([own for _, own in made])
    if len(dims := {own.dim for own in facts if own.rows}) != 1:
        raise ValueError(f"source: has rows of the dimensions {sorted(dims)}" if dims else "source: has no rows")
    if any({True, False} <= set(forms) for forms in zip(*(own.forms for own in facts))):
        raise ValueError("source: its ids, keys or labels are integers in some parts, and text in others")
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
    (rows, ids, keys, labels, column_names, metric), messages = reply(lambda: read_content(path, settings))
    check_finite(str(path), rows)
    block = Block(rows, None if ids is None else id_list(ids), objects(keys), objects(labels))
    return block, Reply(_Facts(len(rows), rows.shape[1], column_names, metric, _forms(block)), messages)


@ray.remote(num_returns=2)
def _read_batch(batch: dict[str, Any], columns: Columns) -> tuple[Block, Reply]:
    if not any(map(len, batch.values())):
        return Block(np.empty((0, 0))), Reply(_Facts(0, 0, [], None), [])
    column, id_column, key_column, label_column = columns
    lists = [name for name, values in batch.items() if np.ndim(values[0]) == 1 and name != label_column]
    if column is None and len(lists) != 1 or column is not None and column not in lists:
        raise ValueError(f"column: must name one of the columns of vectors, which are {lists}")
    for setting, name in columns._asdict().items():
        if name is not None and name not in batch:
            raise ValueError(f"{setting}: must name one of {list(batch)}")
    if id_column is not None and isinstance(batch[id_column][0], str):
        id_column, key_column = None, id_column
    name = column or lists[0]
    rows, messages = reply(lambda: host_rows(f"a block of the column `{name}`", batch[name]))
    ids = None if id_column is None else id_list(batch[id_column], "id_column")
    keys = None if key_column is None else name_list("key_column", batch[key_column])
    labels = None if label_column is None else row_labels(batch[label_column], len(rows))
    block = Block(rows, ids, objects(keys), objects(labels))
    return block, Reply(_Facts(len(rows), rows.shape[1], [], None, _forms(block)), messages)


def _forms(block: Block) -> tuple[bool | None, bool | None]:
    """Whether the first key or id is text, and whether the first label is. It is None where the block has none."""
    keys: Any = next((names for names in (block.keys, block.ids) if names is not None), [])
    rows: Any = [] if block.labels is None else block.labels
    labels = (label for own in rows for label in (own if isinstance(own, list) else [own]) if label is not None)
    return next((isinstance(key, str) for key in keys), None), next((isinstance(own, str) for own in labels), None)
