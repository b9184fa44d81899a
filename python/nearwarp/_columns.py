"""Columns of lists, from Arrow, pandas and Polars, as rows. None of those libraries is imported here."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_arrow(array: Any) -> bool:
    pyarrow = sys.modules.get("pyarrow")
    return pyarrow is not None and isinstance(array, pyarrow.Array | pyarrow.ChunkedArray)


def _check_lengths(name: str, lengths: NDArray[Any]) -> None:
    """A length of -1 stands for a cell that has no list."""
    if (lengths < 0).any():
        raise ValueError(f"{name}: row {lengths.argmin()} is null, or no list")
    if len(odd := np.flatnonzero(lengths != lengths[:1])):
        raise ValueError(f"{name}: row {odd[0]} has {lengths[odd[0]]} values, and row 0 has {lengths[0]}")


def arrow_rows(name: str, column: Any) -> NDArray[Any] | None:
    """The rows of an Arrow column of lists, or of a pandas column that holds one. One chunk is not copied."""
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow is None:
        return None
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = pyarrow.array(column)
    if not is_arrow(column):
        return None
    if isinstance(column, pyarrow.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pyarrow.ExtensionArray):
        column = column.storage
    if isinstance(column, pyarrow.DictionaryArray):
        column = column.dictionary_decode()
    if not hasattr(column, "value_lengths"):
        return None
    lengths = column.value_lengths().fill_null(-1).to_numpy()
    _check_lengths(name, lengths)
    dim = lengths[0] if len(column) else getattr(column.type, "list_size", 0)
    # A null among the values becomes NaN, and is then refused by its row and column.
    return np.asarray(column.flatten().to_numpy(zero_copy_only=False)).reshape(len(column), dim)


def stacked(name: str, cells: NDArray[Any]) -> NDArray[Any]:
    """The rows of an array of objects that are lists, which is how NumPy sees such a column. Any other is unchanged."""
    if cells.dtype != object or cells.ndim not in (1, 2) or cells.size != len(cells):
        return cells
    lengths = np.array([len(cell) if isinstance(cell, list | tuple | np.ndarray) else -1 for cell in cells.flat])
    if not (lengths >= 0).any():
        return cells
    _check_lengths(name, lengths)
    return np.array(cells.ravel().tolist())
