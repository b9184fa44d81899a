"""Filters: which ids a search may return."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, id_list, to_numpy


class Filter:
    """The ids that a search may return. It serves any index, and stays valid as the index changes.

    Make one with `allow` or `deny`, and reuse it: its first search of an index works out which rows pass.
    """

    _parts: tuple[str, NDArray[np.uint64], bool]
    _native: _native.Filter

    @classmethod
    def allow(cls, ids: Array) -> Self:
        """Pass these alone: integers, a `range`, or booleans of which the one at `i` stands for id `i`."""
        return cls._of(*_form_of(ids), False)

    @classmethod
    def deny(cls, ids: Array) -> Self:
        """Pass all but these, which are given as for `allow`."""
        return cls._of(*_form_of(ids), True)

    @classmethod
    def _of(cls, form: str, words: NDArray[np.uint64], denies: bool) -> Self:
        made = cls()
        made._parts, made._native = (form, words, denies), _native.Filter(form, words, denies)
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, self._parts


def _form_of(ids: Array) -> tuple[str, NDArray[np.uint64]]:
    if isinstance(ids, range) and ids.step == 1:
        return "range", np.array([min(max(end, 0), 2**63) for end in (ids.start, ids.stop)], np.uint64)
    values = ids if isinstance(ids, set | frozenset) else to_numpy(ids)
    if isinstance(values, np.ndarray) and values.dtype == bool:
        bits = np.packbits(values, bitorder="little")
        return "bitset", np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view(np.uint64)
    return "list", id_list(values).copy()
