"""The registered operators, under PyTorch's own checks, its compiler, autocast and CUDA graphs."""

import gc
import weakref

import nearwarp
import nearwarp.torch as ours
import pytest
import torch
from nearwarp.torch import _batches, _calls
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def x(place):
    return torch.rand(240, 3, device=place)


@pytest.fixture
def batch(place):
    return torch.arange(240, device=place) // 80


def of_fixed_size(x, batch):
    clouds = x.view(3, 80, -1)
    lengths = batch[::80] + 70
    return [
        ours.knn_graph(x, 4),
        ours.knn_graph(x.repeat(1, 20), 60, cosine=True),
        ours.knn(x, x[:9], 4),
        *ours.segmented_knn_graph(x, 4, [80, 80, 80]),
        ours.fps(x, random_start=False),
        ours.nearest(x, x[::2], batch, batch[::2]),
        ours.knn_interpolate(x[::2], x[::2], x, batch[::2], batch),
        *ours.knn_points(clouds, clouds, lengths, lengths, K=4, return_nn=True),
        *ours.ball_query(clouds[:, :9], clouds, K=4),
    ]


def of_any_size(x, batch):
    samples = ours.fps(x, batch, random_start=False)
    return [
        samples,
        ours.knn_graph(x, 4, batch),
        ours.radius_graph(x, 0.2),
        ours.radius(x, x[samples], 0.2, batch, batch[samples]),
        ours.knn(x, x[samples], 4, batch, batch[samples]),
        *ours.segmented_knn_graph(x, 4, [3, 237]),
    ]


def test_every_operator_passes_opcheck(x, batch):
    points, queries = x.clone().requires_grad_(), x[:8].clone().requires_grad_()
    offsets, query_offsets = torch.tensor([[0, 2, 240], [0, 3, 8]], device=x.device)
    calls = [
        ("segmented_knn", (points, offsets, queries, query_offsets, 4, 999, False, False)),
        ("segmented_knn", (points, offsets, None, None, 4, 999, False, True)),
        ("ball_query", (points, offsets, queries, query_offsets, 4, 999, 0.3)),
        ("batch_knn", (x, x[::2], batch, batch[::2], 3, True)),
        ("knn_edges", (x, None, batch, None, None, 4, True, True, True)),
        ("radius_edges", (x, x[::2], batch, batch[::2], 3, 0.2, 9, False, False)),
        ("fps", (x, 0.5, batch + 7)),
        ("batch_fps", (x, batch, None, 0.5, None)),
    ]
    assert {name for name, _ in calls} == set(torch.ops.nearwarp)
    for name, arguments in calls:
        torch.library.opcheck(getattr(torch.ops.nearwarp, name).default, arguments)


def test_whatever_watches_a_call_sees_its_operator(x, batch):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        watched = ours.knn_graph(x, 4, batch)
    assert "nearwarp::knn_edges" in {event.name for event in profile.events()}
    assert_close(ours.knn_graph(x, 4, batch), watched)
    traced = make_fx(lambda rows: ours.knn_graph(rows, 4))(x)
    assert_close(traced(x.flip(0)), ours.knn_graph(x.flip(0), 4))
    assert ours.knn_graph(x.to("meta"), 4).shape == (2, 960)


@pytest.mark.parametrize("function", [of_fixed_size, of_any_size])
def test_a_whole_graph_is_compiled(x, batch, function):
    # On a CPU, the default back end would spend a minute in a C++ compiler.
    compiled = torch.compile(function, fullgraph=True, backend="inductor" if x.is_cuda else "aot_eager")
    x.requires_grad_()
    for points in x, x.flip(0):
        assert_close(compiled(points, batch), function(points, batch))


def test_one_compiled_graph_serves_many_sizes(x):
    def step(x):
        return ours.knn_graph(x, 4), ours.knn_points(x[None], x[None], K=2).dists, ours.fps(x, random_start=False)

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(x[:30].clone())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(x), step(x))


def test_autocast_changes_no_result(x, batch):
    with torch.autocast(x.device.type, torch.bfloat16):
        found = of_fixed_size(x, batch), of_any_size(x, batch), ours.knn(x.bfloat16(), x, 3)
    assert_close(found, (of_fixed_size(x, batch), of_any_size(x, batch), ours.knn(x.bfloat16().float(), x, 3)))


def test_all_memory_is_pytorch_s_and_is_given_back_at_once(x, batch, monkeypatch):
    device = nearwarp._device.resolve(x.device)
    device.release_scratch()
    before, lent, empty = device.memory_in_use, [], torch.empty

    def watched(*arguments, **settings):
        tensor = empty(*arguments, **settings)
        lent.append(weakref.ref(tensor))
        return tensor

    monkeypatch.setattr(torch, "empty", watched)
    gc.disable()
    try:
        results = of_fixed_size(x, batch) + of_any_size(x, batch)
        assert len(lent) > len(results) and not any(tensor() is not None for tensor in lent)
    finally:
        gc.enable()
    assert device.memory_in_use == before


@pytest.mark.parametrize(("raised", "seen"), [(torch.cuda.OutOfMemoryError, MemoryError), (KeyError, KeyError)])
def test_a_failure_to_allocate_is_reported(x, monkeypatch, raised, seen):
    def failing(*arguments, **settings):
        raise raised

    monkeypatch.setattr(torch, "empty", failing)
    with pytest.raises(seen):
        ours.knn_graph(x, 2)


def test_clouds_are_the_same_whether_or_not_they_are_checked(x):
    batch_x = torch.tensor([2] * 200 + [5] * 2 + [10**12] * 38, device=x.device)
    batch_y = torch.tensor([0, 2, 2, 3, 5, 10**12, 10**13], device=x.device)
    for sides in (x, x[:7], batch_x, batch_y), (x, None, batch_x, None), (x, x[:7], None, None):
        clouds = _batches.unchecked_clouds(*sides), _batches.checked_clouds(*sides, None)
        assert_close(*(_calls.nearest(own, 3, cosine=False, exclude_self=False) for own in clouds))


@needs_gpu
def test_calls_of_fixed_size_do_not_wait():
    x, batch = torch.rand(240, 3, device="cuda"), torch.arange(240, device="cuda") // 80
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        wanted = of_fixed_size(x.flip(0), batch)
        # A kernel that spins for about a second.
        torch.cuda._sleep(2_000_000_000)
        found = of_fixed_size(x.flip(0), batch)
        assert not torch.cuda.current_stream().query()
        assert_close(found, wanted)


@needs_gpu
def test_a_cuda_graph_follows_its_inputs():
    def step():
        return [*of_fixed_size(x, batch), ours.knn_graph(x, 4, batch)]

    x, batch = torch.rand(240, 3, device="cuda"), torch.arange(240, device="cuda") // 80
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step()
    for _ in range(2):
        x.uniform_()
        graph.replay()
        assert_close(found, step())
