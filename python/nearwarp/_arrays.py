"""Borrowing the arrays of any library, and giving results back as that library's."""

import sys
from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._columns import arrow_rows, is_arrow, stacked

Array: TypeAlias = Any
"""A NumPy array, anything that `numpy.asarray` takes, anything with `__dlpack__`, or a column of lists."""

_ON_HOST = (1, 0)
"""DLPack's name for the CPU."""
_ON_GPU = (2, 13)
"""DLPack's CUDA and managed memory."""
_LEGACY_STREAM = 1
_PLAIN: Final = ("C_CONTIGUOUS", "ALIGNED")
_ELEMENTS = frozenset(map(np.dtype, ["float32", "float16", "int8", "uint8"]))


_SAMPLE_SHAPE = (64, 16_384)
"""About the most rows and columns that are looked at to tell whether rounding to float32 loses the values."""


def _torch_of(array: Array) -> Any:
    """PyTorch, if the array is one of its tensors. It is never imported here."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(array, torch.Tensor) else None


def _is_foreign(array: Array) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__") and not is_arrow(array)


def _refuse_tracing(torch: Any) -> None:
    """A tracer sees only PyTorch's own operators, so it would keep this call's results as constants."""
    has_mode = torch._C._len_torch_dispatch_stack() > 0
    is_made_fx = has_mode and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    if is_made_fx or torch.jit.is_tracing():
        raise RuntimeError(
            "a call of nearwarp cannot be traced, since the trace would give these results for every input; "
            "call it outside the traced function, or use `nearwarp.torch` or `torch.compile`"
        )


def _borrow(name: str, array: Array) -> _native.Tensor:
    if torch := _torch_of(array):
        _refuse_tracing(torch)
        # DLPack has no way to say that a view is negated.
        array = array.resolve_neg() if array.is_neg() else array
        # The same handshake as `__dlpack__`'s, which takes several times as long: we wait for the current stream.
        stream = torch._C._cuda_getCurrentRawStream(array.get_device()) if array.is_cuda else 0
        return _native.Tensor(name, torch.utils.dlpack.to_dlpack(array), stream)
    stream = _LEGACY_STREAM if array.__dlpack_device__()[0] in _ON_GPU else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    return _native.Tensor(name, capsule, stream or 0)


class _OnHost:
    """Asks an array's producer for a copy on the host. NumPy's `from_dlpack` can only ask for that from version 2.1."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**{**options, "dl_device": _ON_HOST})

    def __dlpack_device__(self) -> tuple[int, int]:
        return _ON_HOST


def to_numpy(array: Array) -> NDArray[Any]:
    """The array on the host."""
    if torch := _torch_of(array):
        _refuse_tracing(torch)
        return np.asarray((array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True))
    if _is_foreign(array):
        is_on_gpu = array.__dlpack_device__()[0] in _ON_GPU
        return np.from_dlpack(_OnHost(array) if is_on_gpu else array)
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise ValueError("an array has masked values, which would be read as if they were not; fill or drop them")
    return np.asarray(array)


def _check_rounding(name: str, array: Array) -> None:
    """Refuse, or warn of, values that rounding to float32 would lose."""
    if array.ndim in (1, 2) and 0 not in array.shape:
        rows = array[None] if array.ndim == 1 else array
        steps = (max(length // most, 1) for length, most in zip(rows.shape, _SAMPLE_SHAPE))
        sample = to_numpy(rows[tuple(slice(None, None, step) for step in steps)])
        _native.check_rounding(name, np.require(sample, np.float64, _PLAIN))


def host_rows(name: str, array: Array, keeps_f64: bool = False) -> NDArray[Any]:
    """Contiguous rows of a type that the library takes. Any other is rounded to float32."""
    rows = arrow_rows(name, array)
    if rows is None:
        rows = stacked(name, to_numpy(array))
    if rows.dtype.kind not in "biuf":
        # The types of `ml_dtypes` are of no kind that NumPy knows.
        if not np.can_cast(rows.dtype, np.float32):
            if hasattr(array, "toarray"):
                raise TypeError(f"{name}: it is sparse, and dense rows are needed; call `toarray`")
            raise TypeError(f"{name}: its type is {rows.dtype}, and real numbers are needed")
        return np.require(rows, None if rows.dtype.name == "bfloat16" else np.float32, _PLAIN)
    dtype = rows.dtype.newbyteorder("=")
    if dtype in _ELEMENTS or keeps_f64 and dtype == np.float64:
        return np.require(rows, dtype, _PLAIN)
    # What overflows becomes infinite, and is then refused by its row and column.
    with np.errstate(over="ignore"):
        if dtype.itemsize > 2:
            _check_rounding(name, rows)
        return rows.astype(np.float32, order="C")


def matrix(name: str, array: Array, keeps_f64: bool = False) -> _native.Tensor:
    """Rows that are borrowed where they lie, unless their type or their strides need a copy."""
    # The checks below take a tenth of the time of a single query.
    if type(array) is np.ndarray and array.dtype in _ELEMENTS and array.flags.c_contiguous and array.flags.aligned:
        return _native.Tensor(name, array, 0)
    if _is_foreign(array):
        tensor = _borrow(name, array)
        has_type = tensor.has_element_type or keeps_f64 and tensor.is_f64
        if has_type and tensor.is_regular:
            return tensor
        if _torch_of(array):
            if array.is_complex():
                raise TypeError(f"{name}: its type is {array.dtype}, and real numbers are needed")
            if not has_type and array.element_size() > 2:
                _check_rounding(name, array)
            return _borrow(name, (array.detach() if has_type else array.detach().float()).contiguous())
        if tensor.gpu is not None:
            if array.dtype.kind == "c":
                raise TypeError(f"{name}: its type is {array.dtype}, and real numbers are needed")
            if not has_type and array.dtype.itemsize > 2:
                _check_rounding(name, array)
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
    if isinstance(like, np.ndarray):
        return lambda result: result
    if torch := _torch_of(like):
        return torch.from_numpy if like.is_cpu else lambda result: torch.from_dlpack(result.capsule())
    library = sys.modules.get(type(like).__module__.partition(".")[0]) if _is_foreign(like) else None
    if _is_foreign(like) and hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    if library is not None and library.__name__.partition(".")[0] == "jax":
        return lambda result: _unless_narrowed(result, library.from_dlpack(result))
    return getattr(library, "from_dlpack", lambda result: result)


def _unless_narrowed(result: Array, converted: Array) -> Array:
    """JAX makes int64 into int32 unless it is told otherwise. That is harmless only while the values fit."""
    if converted.dtype == np.int32 and (largest := to_numpy(result).max(initial=0)) >= 2**31:
        raise ValueError(
            f"the results hold {largest}, which JAX would cut to 32 bits; "
            'call `jax.config.update("jax_enable_x64", True)`, or give the queries as a NumPy array'
        )
    return converted
