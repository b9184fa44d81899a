"""The operators of `torch.ops.nearwarp`, with the shapes that tracing needs, and their gradients.

An operator whose result has a size that depends on the data must wait for it, and is marked as unsafe for CUDA graphs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import _calls
from ._batches import (
    checked_clouds,
    equal_offsets,
    example_sizes,
    offsets_of,
    one_cloud,
    require_points,
    unchecked_clouds,
)
from ._calls import Clouds, distance_type, is_capturing

_HAS_OPERATORS = hasattr(torch.library, "infer_schema")
"""PyTorch has that from 2.5 on. With an older one, the operators are plain functions."""
_WAITS = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


def _is_unwatched(arguments: tuple[Any, ...]) -> bool:
    """Whether no compiler, tracer, transform, profiler or gradient needs to see a call with these arguments."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
        return False
    if torch._C._are_functorch_transforms_active() or torch._C._autograd._profiler_enabled():
        return False
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    return not any(type(each) is not Tensor or each.requires_grad or each.is_meta for each in tensors)


def _operator(fake: Callable[..., Any], tags: tuple[Any, ...] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function under its name. A call that nothing watches skips the dispatcher, which takes as long as a
    small search does."""

    def register(function: Callable[..., Any]) -> Any:
        if not _HAS_OPERATORS:
            return function
        name = f"nearwarp::{function.__name__}"
        schema = torch.library.infer_schema(function, mutates_args=())
        torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
        torch.library.impl(name, "default", function)
        torch.library.register_fake(name, fake)
        operator = getattr(torch.ops.nearwarp, function.__name__).default

        def call(*arguments: Any) -> Any:
            return function(*arguments) if _is_unwatched(arguments) else operator(*arguments)

        call.__name__ = function.__name__
        return call

    return register


def _refuse_capture(like: Tensor, function: str) -> None:
    if is_capturing(like):
        raise RuntimeError(f"{function} cannot be captured in a CUDA graph, since its size depends on the data")


def _fake_rows(points: Tensor, queries: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    shape = (points if queries is None else queries).shape[0], k
    return points.new_empty(shape, dtype=distance_type(points)), points.new_empty(shape, dtype=torch.int64)


def _fake_search(points: Tensor, _: Tensor, queries: Tensor | None, __: Any, k: int, *___: Any) -> Any:
    return _fake_rows(points, queries, k)


@_operator(_fake_search)
def segmented_knn(
    points: Tensor,
    offsets: Tensor,
    queries: Tensor | None,
    query_offsets: Tensor | None,
    k: int,
    pairs: int,
    cosine: bool,
    exclude_self: bool,
) -> tuple[Tensor, Tensor]:
    """The distances and the ids of each query's nearest points. The arguments are as in `Clouds`."""
    return _calls.nearest(Clouds(points, offsets, queries, query_offsets, pairs), k, cosine, exclude_self)


@_operator(_fake_search)
def ball_query(
    points: Tensor, offsets: Tensor, queries: Tensor, query_offsets: Tensor, k: int, pairs: int, radius: float
) -> tuple[Tensor, Tensor]:
    """The same for each query's first points that are nearer than `radius`."""
    edge = np.square((np.float64 if points.dtype == torch.float64 else np.float32)(radius))
    inside = float(np.nextafter(edge, edge.dtype.type(-1)))
    return _calls.first_within(Clouds(points, offsets, queries, query_offsets, pairs), inside, k)


def _save_for_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    points, _, queries = inputs[:3]
    ctx.save_for_backward(points, queries, output[1])
    ctx.later_inputs = len(inputs) - 3


def _save_unless_cosine(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *_, cosine, _ = inputs
    if cosine:
        ctx.mark_non_differentiable(output[0])
    _save_for_gradients(ctx, inputs, output)


def _gradients(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    """Those of squared distances."""
    points, queries, ids = ctx.saved_tensors
    asked = points if queries is None else queries
    # Padding has an id of -1, and so goes to this last row.
    padded = torch.nn.functional.pad(points.to(gradient.dtype), (0, 0, 0, 1))
    places = ids % padded.shape[0]
    pulls = 2 * gradient.masked_fill(ids < 0, 0)[..., None] * (asked[:, None] - padded[places])
    of_points = torch.zeros_like(padded).index_add(0, places.flatten(), -pulls.flatten(0, 1))[:-1]
    of_inputs = (of_points + pulls.sum(1), None, None) if queries is None else (of_points, None, pulls.sum(1))
    return of_inputs + (None,) * ctx.later_inputs


def _with_gradients(operator: Any, save: Callable[..., None]) -> Any:
    if _HAS_OPERATORS:
        torch.library.register_autograd(f"nearwarp::{operator.__name__}", _gradients, setup_context=save)
        return operator

    class Search(torch.autograd.Function):
        forward = staticmethod(operator)
        setup_context = staticmethod(save)
        backward = staticmethod(_gradients)

    return Search.apply


segmented_knn = _with_gradients(segmented_knn, _save_unless_cosine)
ball_query = _with_gradients(ball_query, _save_for_gradients)


@_operator(lambda x, y, batch_x, batch_y, k, needs_one: _fake_rows(x, y, k))
def batch_knn(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, k: int, needs_one: bool
) -> tuple[Tensor, Tensor]:
    """As `segmented_knn` with batch vectors, and with no gradient. `needs_one` refuses a query that has no points."""
    clouds = unchecked_clouds(x, y, batch_x, batch_y) if x.is_cuda else checked_clouds(x, y, batch_x, batch_y, None)
    found = _calls.nearest(clouds, k, cosine=False, exclude_self=False)
    if needs_one:
        require_points(clouds, 1, "an example has queries and no points")
    return found


def edges_of(ids: Tensor, count: int, flip: bool) -> Tensor:
    """The edges from each query to its row of `ids`, without the padding. The caller knows their `count`."""
    places = torch.arange(count, device=ids.device)
    points = ids.flatten()
    if count != ids.numel():
        places = (points < 0).byte().argsort(stable=True)[:count]
        points = points[places]
    # A GPU gives a row that has NaN too few results, and an index out of range would end the process's use of it.
    points = points.clamp(min=0)
    queries = places // max(ids.shape[1], 1)
    return torch.stack([points, queries] if flip else [queries, points])


def _fake_edges(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty((2, torch.library.get_ctx().new_dynamic_size()), dtype=torch.int64)


@_operator(_fake_edges, _WAITS)
def knn_edges(
    x: Tensor,
    y: Tensor | None,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    batch_size: int | None,
    k: int,
    cosine: bool,
    exclude_self: bool,
    flip: bool,
) -> Tensor:
    """The edges to each query's nearest points. A CUDA graph can hold it only if every query has `k` of them."""
    if is_capturing(x):
        clouds = unchecked_clouds(x, y, batch_x, batch_y)
        require_points(clouds, k + exclude_self, "in a CUDA graph, every example needs k neighbours for each query")
    else:
        clouds = checked_clouds(x, y, batch_x, batch_y, batch_size)
        if not _calls.goes_to_flat_index(clouds):
            return _calls.edges(clouds, k, None, cosine, exclude_self, flip)
    _, ids = _calls.nearest(clouds, k, cosine, exclude_self)
    return edges_of(ids, ids.numel(), flip)


@_operator(_fake_edges, _WAITS)
def radius_edges(
    x: Tensor,
    y: Tensor | None,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    batch_size: int | None,
    radius: float,
    cap: int | None,
    exclude_self: bool,
    flip: bool,
) -> Tensor:
    """The edges to each query's nearest points within a radius."""
    _refuse_capture(x, "a search by radius")
    if not radius >= 0:
        raise ValueError(f"r: is {radius}, and must not be negative")
    clouds = checked_clouds(x, y, batch_x, batch_y, batch_size)
    return _calls.edges(clouds, len(x) if cap is None else cap, radius**2, False, exclude_self, flip)


def _sample_counts(x: Tensor, sizes: NDArray[np.int64], ratio: float) -> NDArray[np.int64]:
    """They are rounded as torch_cluster rounds them, so that a model's layers keep their sizes."""
    real: Any = np.float64 if x.dtype == torch.float64 else np.float32
    return np.minimum(np.ceil(sizes.astype(real) * real(ratio)).astype(np.int64), sizes)


def _fake_samples(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _fake_samples_of_one(x: Tensor, ratio: float, _: Tensor | None) -> Tensor:
    if not isinstance(x.shape[0], int):
        return _fake_samples(x)
    return x.new_empty(int(_sample_counts(x, np.array(x.shape[0]), ratio)), dtype=torch.int64)


@_operator(_fake_samples_of_one)
def fps(x: Tensor, ratio: float, draws: Tensor | None) -> Tensor:
    """The farthest-point samples of one cloud. The first of `draws`, modulo its size, is the first sample."""
    count = int(_sample_counts(x, np.array(len(x)), ratio))
    return _calls.farthest(one_cloud(x, None), equal_offsets(1, count, x), count, draws)


@_operator(_fake_samples, _WAITS)
def batch_fps(x: Tensor, batch: Tensor, batch_size: int | None, ratio: float, draws: Tensor | None) -> Tensor:
    """The farthest-point samples of each example."""
    _refuse_capture(x, "fps with a batch vector")
    sizes = example_sizes(x, batch, batch_size)
    clouds = Clouds(x, offsets_of(sizes), None, None, None)
    sample_offsets = offsets_of(_sample_counts(x, sizes, ratio))
    return _calls.farthest(clouds, sample_offsets, int(sample_offsets[-1]), draws)
