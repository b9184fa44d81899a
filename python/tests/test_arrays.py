"""The arrays of other libraries, in and out."""

import ml_dtypes
import nearwarp
import nearwarp.torch
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.fx.experimental.proxy_tensor import make_fx

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_jax_gets_the_right_ids_or_an_error(base, queries, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    wanted = nearwarp.knn(base, queries, 3).ids
    assert_array_equal(nearwarp.FlatIndex.build(base).search(jax.numpy.asarray(queries), 3).ids, wanted)
    index = nearwarp.FlatIndex.build(base, np.arange(300) + 2**40)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        index.search(jax.numpy.asarray(queries), 3)
    with jax.enable_x64(True):
        assert_array_equal(index.search(jax.numpy.asarray(queries), 3).ids, wanted + 2**40)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, x: make_fx(function)(x)])
def test_a_trace_never_keeps_a_graph_as_a_constant(trace):
    with pytest.raises(RuntimeError, match="cannot be traced"):
        trace(lambda x: nearwarp.knn_graph(x, 2).ids, torch.randn(9, 3))
    traced, other = trace(lambda x: nearwarp.torch.knn_graph(x, 2), torch.randn(9, 3)), torch.randn(9, 3)
    assert torch.equal(traced(other), nearwarp.torch.knn_graph(other, 2))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_the_types_of_ml_dtypes_are_taken(base, queries, dtype):
    narrow = base.astype(dtype)
    index = nearwarp.FlatIndex.build(narrow)
    assert index.params["storage"] == ("bf16" if dtype is ml_dtypes.bfloat16 else "f32")
    assert_array_equal(index.search(queries, 4), nearwarp.knn(narrow.astype(np.float32), queries, 4))


def test_a_negated_view_keeps_its_sign():
    negated = torch.tensor([[1j]]).conj().imag
    assert negated.is_neg() and nearwarp.knn([[1.0], [-1.0]], negated, 1).ids == 1


@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
def test_a_conversion_that_loses_the_values_is_refused_or_warned_of(base, library):
    with pytest.raises(ValueError, match="base: rounding to f32 would lose"):
        nearwarp.FlatIndex.build(library(base.astype(np.float64) * 1e-60))
    with pytest.warns(RuntimeWarning, match="base: rounding to f32") as caught:
        nearwarp.FlatIndex.build(library(np.arange(50)[:, None] + 2**40))
    assert caught[-1].filename == __file__
    with pytest.raises(ValueError, match="storage: rounding to i8 would lose"):
        nearwarp.FlatIndex.build(library(base / np.linalg.norm(base, axis=1, keepdims=True)), storage="int8")


def test_masked_values_are_refused(base):
    with pytest.raises(ValueError, match="masked"):
        nearwarp.FlatIndex.build(np.ma.masked_greater(base, 2))


def test_numpy_is_not_asked_for_what_its_first_version_lacks(monkeypatch):
    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, dl_device=None, **options):
            assert dl_device == (1, 0)
            return np.array([4, 5]).__dlpack__()

    newer = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda array: newer(array))
    assert nearwarp.FlatIndex.build([[0.0], [1.0]], OnGpu()).contains([5]).all()


def test_a_torch_device_with_no_index_is_the_current_one(base, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 7)
    monkeypatch.setattr("nearwarp._device.Device.__init__", lambda self, name: pytest.fail(name))
    with pytest.raises(pytest.fail.Exception, match="cuda:7"):
        nearwarp.FlatIndex.build(base, device=torch.device("cuda"))


@needs_gpu
def test_results_on_a_gpu_honour_dlpacks_options(base):
    class Foreign:
        """An array of no library that nearwarp knows, which therefore gets nearwarp's own results."""

        __module__ = "unknown"
        tensor = torch.tensor(base, device="cuda")
        __dlpack__, __dlpack_device__ = staticmethod(tensor.__dlpack__), staticmethod(tensor.__dlpack_device__)

    ids = nearwarp.knn(base, Foreign(), 1).ids
    shared, copied, on_host = (
        torch.from_dlpack(ids.__dlpack__(**options)) for options in ({}, {"copy": True}, {"dl_device": (1, 0)})
    )
    assert copied.is_cuda and copied.data_ptr() != shared.data_ptr() and on_host.is_cpu
    assert shared.tolist() == copied.tolist() == on_host.tolist() == [[row] for row in range(300)]
    for options in [{"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 9)}]:
        with pytest.raises(BufferError):
            ids.__dlpack__(**options)
