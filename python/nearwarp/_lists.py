"""The lists of an IVF index."""

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, id_list, matrix
from ._native import Index as NativeIndex
from ._native import Lists as NativeLists


class InvertedLists:
    """The lists of an IVF index, as its `lists` gives them. `len` is their number, and they are numbered from 0.

    A list keeps its rows in the order that they came, except that the last ones fill the places of those that are
    removed. Each call sees the index as it is then.
    """

    def __init__(self, index: NativeIndex) -> None:
        """Use an index's `lists`."""
        self._native = NativeLists(index)

    def __len__(self) -> int:
        return self._native.count()

    def centroids(self) -> NDArray[np.float32]:
        """Copy each list's centroid to the host."""
        return self._native.centroids()

    def size(self, list: int) -> int:
        """Count the rows in a list."""
        return self._native.len(list)

    def imbalance(self) -> float:
        """Tell how uneven the lists are. It is 1 for even ones, and a search takes about this many times as long."""
        return self._native.imbalance()

    def ids(self, list: int) -> NDArray[np.int64]:
        """Copy the ids of a list's rows to the host."""
        return self._native.ids(list).view(np.int64)

    def rows(self, list: int) -> NDArray[np.float32]:
        """Copy a list's rows to the host. For an index of codes, these are the rows that the codes stand for."""
        return self._native.rows(list)

    def codes(self, list: int) -> NDArray[np.uint8]:
        """Copy the codes of a list of IVF-PQ or IVF-RaBitQ to the host. Their bytes are as in an index file."""
        values, row_bytes = self._native.codes(list)
        return values.reshape(-1, row_bytes)

    def add(self, list: int, rows: Array, ids: Array | None = None) -> None:
        """Add rows to the end of a list, whichever centroid is nearest. Only a search that probes it finds them."""
        self._native.add(list, matrix("rows", rows), None if ids is None else id_list(ids))

    def reclaim(self, exact: bool = False) -> int:
        """Give up spare room, all of it if `exact` and else what is beyond an eighth. Return the bytes freed."""
        return self._native.reclaim(exact)

    def reset(self) -> None:
        """Drop every row and free its memory. The training is kept, and ids count from 0 again."""
        self._native.reset()
