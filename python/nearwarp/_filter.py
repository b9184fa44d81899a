"""Filters: which rows a search may return."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, id_list, to_numpy
from ._keys import Label
from ._native import Filter as NativeFilter


class Filter:
    """The rows that a search may return. It serves any index, and stays valid as the index changes.

    Make one with `allow`, `deny` or `label`, and combine those with `&`, `|` and `~`. Reuse it: its first search of an
    index works out which rows pass.
    """

    _recipe: tuple[Callable[..., Any], tuple[Any, ...]]
    """The call that makes the filter again, for a pickle."""
    _native: NativeFilter

    @classmethod
    def allow(cls, ids: Array) -> Self:
        """Pass these alone: integers, a `range`, or booleans of which the one at `i` stands for id `i`."""
        return cls._of(*_form_of(ids), False)

    @classmethod
    def deny(cls, ids: Array) -> Self:
        """Pass all but these, which are given as for `allow`."""
        return cls._of(*_form_of(ids), True)

    @classmethod
    def label(cls, label: Label) -> Self:
        """Pass the rows that have this label. A label that the index does not know passes none."""
        return cls._made(NativeFilter.label(label), cls.label, label)

    @classmethod
    def _of(cls, form: str, words: NDArray[np.uint64], denies: bool) -> Self:
        return cls._made(NativeFilter(form, words, denies), cls._of, form, words, denies)

    @classmethod
    def _made(cls, native: NativeFilter, function: Callable[..., Any], *arguments: Any) -> Self:
        made = cls()
        made._native, made._recipe = native, (function, arguments)
        return made

    def __and__(self, other: "Filter") -> "Filter":
        return self._joined(operator.and_, NativeFilter.both, other)

    def __or__(self, other: "Filter") -> "Filter":
        return self._joined(operator.or_, NativeFilter.either, other)

    def __invert__(self) -> "Filter":
        return self._made(self._native.inverted(), operator.invert, self)

    def _joined(self, join: Callable[..., Any], native_join: Callable[..., NativeFilter], other: "Filter") -> Any:
        if not isinstance(other, Filter):
            return NotImplemented
        # A chain of one operator stays flat, since a pickle of nested filters could pass the limit on recursion.
        function, arguments = self._recipe
        parts = arguments[1] if function is functools.reduce and arguments[0] is join else (self,)
        return self._made(native_join(self._native, other._native), functools.reduce, join, (*parts, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _form_of(ids: Array) -> tuple[str, NDArray[np.uint64]]:
    if isinstance(ids, range) and ids.step == 1:
        return "range", np.array([min(max(end, 0), 2**63) for end in (ids.start, ids.stop)], np.uint64)
    values = ids if isinstance(ids, set | frozenset) else to_numpy(ids)
    if isinstance(values, np.ndarray) and values.dtype == bool:
        bits = np.packbits(values, bitorder="little")
        return "bitset", np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view(np.uint64)
    return "list", id_list(values).copy()
