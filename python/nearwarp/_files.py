"""Reading files of vectors, in every format that the `nearwarp` command reads."""

import os
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native

_DTYPES = {"f32": "float32", "f16": "float16", "i8": "int8", "u8": "uint8"}


class ReadSettings(TypedDict, total=False):
    """What settles a choice that a file leaves. The ValueError about an unclear file names the one that is needed."""

    column: str | None
    """The column or array that holds the vectors. For text, also several names or positions, as in `x,y,z`."""
    header: bool | None
    """Whether the first line of text is a header."""
    row_numbers: bool | None
    """Whether text has a column that numbers or labels its rows, to pass over."""
    decimal_comma: bool | None
    """Whether text writes a half as `0,5`."""


def read_vectors(path: str | os.PathLike[str], **settings: Unpack[ReadSettings]) -> NDArray[Any]:
    """Read a file of vectors, or a folder of them in name order. `ReadSettings` has `column` and the rest."""
    values, element, _ = _native.read_vectors(path, settings)
    return values.view(_DTYPES[element])


def read_vectors_and_ids(
    path: str | os.PathLike[str], id_column: str, **settings: Unpack[ReadSettings]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Read vectors as `read_vectors` does, and the integers of `id_column` beside them."""
    values, element, ids = _native.read_vectors(path, {**settings, "id_column": id_column})
    return values.view(_DTYPES[element]), np.asarray(ids)
