"""Borrowing the arrays of any library, and giving results back as that library's."""

import sys
from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native

Array: TypeAlias = Any
"""A NumPy array, anything that `numpy.asarray` takes, or anything with `__dlpack__`."""

_ON_GPU = (2, 13)
"""DLPack's CUDA and managed memory."""
_LEGACY_STREAM = 1
_PLAIN: Final = ("C_CONTIGUOUS", "ALIGNED")
_ELEMENTS = frozenset(map(np.dtype, ["float32", "float16", "int8", "uint8"]))


def _torch_of(array: Array) -> Any:
    """PyTorch, if the array is one of its tensors. It is never imported here."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(array, torch.Tensor) else None


def _is_foreign(array: Array) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__")


def _borrow(name: str, array: Array) -> _native.Tensor:
    if torch := _torch_of(array):
        # The same handshake as `__dlpack__`'s, which takes several times as long: we wait for the current stream.
        stream = torch._C._cuda_getCurrentRawStream(array.get_device()) if array.is_cuda else 0
        return _native.Tensor(name, torch.utils.dlpack.to_dlpack(array), stream)
    stream = _LEGACY_STREAM if array.__dlpack_device__()[0] in _ON_GPU else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    return _native.Tensor(name, capsule, stream or 0)


def to_numpy(array: Array) -> NDArray[Any]:
    """The array on the host."""
    if torch := _torch_of(array):
        return np.asarray((array.float() if array.dtype == torch.bfloat16 else array).detach().cpu())
    if _is_foreign(array):
        is_on_gpu = array.__dlpack_device__()[0] in _ON_GPU
        return np.from_dlpack(array, device="cpu") if is_on_gpu else np.from_dlpack(array)
    return np.asarray(array)


def host_rows(name: str, array: Array, keeps_f64: bool = False) -> NDArray[Any]:
    """Contiguous rows of a type that the library takes. Any other is rounded to float32."""
    rows = to_numpy(array)
    if rows.dtype.kind not in "biuf":
        raise TypeError(f"{name}: its type is {rows.dtype}, and real numbers are needed")
    dtype = rows.dtype.newbyteorder("=")
    if dtype not in _ELEMENTS and not (keeps_f64 and dtype == np.float64):
        # What overflows becomes infinite, and is then refused by its row and column.
        with np.errstate(over="ignore"):
            return rows.astype(np.float32, order="C")
    return np.require(rows, dtype, _PLAIN)


def matrix(name: str, array: Array, keeps_f64: bool = False) -> _native.Tensor:
    """Rows that are borrowed where they lie, unless their type or their strides need a copy."""
    if _is_foreign(array):
        tensor = _borrow(name, array)
        has_type = tensor.has_element_type or keeps_f64 and tensor.is_f64
        if has_type and tensor.is_regular:
            return tensor
        if _torch_of(array):
            if array.is_complex():
                raise TypeError(f"{name}: its type is {array.dtype}, and real numbers are needed")
            return _borrow(name, (array.detach() if has_type else array.detach().float()).contiguous())
        if tensor.gpu is not None:
            return _borrow(name, (array if has_type else array.astype("float32")).copy())
    return _native.Tensor(name, host_rows(name, array, keeps_f64), 0)


def _integers(name: str, array: Array) -> NDArray[Any]:
    values = to_numpy(list(array) if isinstance(array, set | frozenset) else array)
    if values.dtype.kind not in "iu" and values.size:
        raise TypeError(f"{name}: its type is {values.dtype}, and integers below 2**63 are needed")
    return values


def id_list(array: Array, name: str = "ids") -> NDArray[np.uint64]:
    """Ids of any shape, one after another, on the host."""
    values = _integers(name, array).ravel()
    if values.size and values.min() < 0:
        raise ValueError(f"{name}: {values.min()} is negative")
    return np.require(values, np.uint64, _PLAIN)


def offset_list(name: str, array: Array) -> _native.Tensor:
    """Offsets as int64. A tensor's stay on its device."""
    if _torch_of(array) and array.dim() == 1 and not array.is_floating_point():
        return _borrow(name, array.long().contiguous())
    values = _integers(name, array)
    if values.ndim != 1:
        raise ValueError(f"{name}: its shape is {values.shape}, and one list of integers is needed")
    return _native.Tensor(name, np.require(values, np.int64, _PLAIN), 0)


def floats(array: Array) -> NDArray[np.float32]:
    """A contiguous float32 copy on the host, if it is not that already."""
    return np.require(to_numpy(array), np.float32, _PLAIN)


def returning(like: Array) -> Callable[[Any], Any]:
    """What turns a result into an array of the library that made `like`."""
    if torch := _torch_of(like):
        return torch.from_numpy if like.is_cpu else lambda result: torch.from_dlpack(result.capsule())
    library = sys.modules.get(type(like).__module__.partition(".")[0]) if _is_foreign(like) else None
    if _is_foreign(like) and hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    return getattr(library, "from_dlpack", lambda result: result)
