"""Sampling, interpolation and dense batches, held to plain PyTorch; and networks that are built from them."""

import math

import nearwarp.torch as ours
import pytest
import torch
from torch.testing import assert_close

SIZES = [70, 0, 1, 30]


def batch_of(sizes, place):
    return torch.repeat_interleave(torch.tensor(sizes)).to(place)


def squares(queries, points):
    return (queries[..., :, None, :] - points[..., None, :, :]).square().sum(-1)


class Plain:
    """What the originals are documented to give."""

    @staticmethod
    def apart(x, y, batch_x, batch_y):
        return squares(y, x).detach().masked_fill(batch_y[:, None] != batch_x, torch.inf)

    @staticmethod
    def fps(x, batch, ratio, random_start):
        samples = []
        for example in batch.unique():
            rows = (batch == example).nonzero()[:, 0]
            apart, taken = squares(x[rows], x[rows]), [0]
            while len(taken) < math.ceil(len(rows) * ratio):
                taken.append(int(apart[taken].amin(0).argmax()))
            samples.append(rows[taken])
        return torch.cat(samples)

    @staticmethod
    def radius(x, y, r, batch_x, batch_y, max_num_neighbors):
        best, points = Plain.apart(x, y, batch_x, batch_y).topk(max_num_neighbors, largest=False)
        return torch.stack([(best <= r * r).nonzero()[:, 0], points[best <= r * r]])

    @staticmethod
    def knn_graph(x, k, batch, loop):
        return Plain.radius(x, x, 1e9, batch, batch, k).flip(0)

    @staticmethod
    def knn_interpolate(x, pos_x, pos_y, batch_x, batch_y, k):
        best, points = Plain.apart(pos_x, pos_y, batch_x, batch_y).topk(k, largest=False)
        weights = 1 / best.clamp(min=1e-16)[..., None]
        return (weights * x[points]).sum(1) / weights.sum(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("dim", [3, 9])
def test_fps_takes_the_farthest_and_of_ties_the_first(place, dtype, dim):
    x, batch = torch.randint(4, (sum(SIZES), dim), device=place).to(dtype), batch_of(SIZES, place)
    assert_close(ours.fps(x, batch, 0.25, random_start=False), Plain.fps(x, batch, 0.25, False))
    assert_close(ours.fps(x, ratio=1, random_start=False), Plain.fps(x, 0 * batch, 1, False))


def test_fps_rounds_its_count_in_float32_and_draws_its_start(place):
    x, batch = torch.rand(sum(SIZES), 3, device=place), batch_of(SIZES, place)
    assert batch[ours.fps(x, batch, 0.1)].bincount().tolist() == [7, 0, 1, 3]
    assert len({int(ours.fps(x, batch)[-15]) for _ in range(9)}) > 2
    torch.manual_seed(1)
    first = ours.fps(x)
    torch.manual_seed(1)
    assert torch.equal(first, ours.fps(x)) and len(first.unique()) == 51
    assert ours.fps(x[:0]).shape == ours.fps(x[:0], batch[:0]).shape == (0,)
    with pytest.raises(ValueError, match="ratio"):
        ours.fps(x, ratio=1.5)


def test_nearest_and_interpolation(place):
    pos_x, batch_x = torch.rand(sum(SIZES), 3, device=place), 1000 * batch_of(SIZES, place)
    pos_y, batch_y = torch.rand(20, 3, device=place), 1000 * batch_of([9, 0, 2, 9], place)
    assert_close(ours.nearest(pos_y, pos_x, batch_y, batch_x), Plain.apart(pos_x, pos_y, batch_x, batch_y).argmin(1))
    assert_close(ours.nearest(pos_y, pos_x), squares(pos_y, pos_x).argmin(1))
    x = torch.rand(len(pos_x), 5, device=place, requires_grad=True)
    found, wanted = (kind.knn_interpolate(x, pos_x, pos_y, batch_x, batch_y, k=3) for kind in (ours, Plain))
    assert_close(found, wanted)
    assert_close(*(torch.autograd.grad(result.square().sum(), x) for result in (found, wanted)))


def test_nearest_refuses_an_example_with_no_points():
    with pytest.raises(RuntimeError, match="an example has queries and no points"):
        ours.nearest(torch.rand(2, 3), torch.rand(1, 3), torch.tensor([0, 1]), torch.tensor([0]))


@pytest.fixture
def dense(place):
    """Two batches of clouds, whose padding is NaN, and their lengths."""
    lengths = torch.tensor([6, 2, 0, 6], device=place), torch.tensor([40, 3, 9, 0], device=place)
    clouds = [torch.rand(4, size, 3, dtype=torch.float64, device=place) for size in (6, 40)]
    for cloud, own in zip(clouds, lengths):
        cloud[torch.arange(cloud.shape[1], device=place) >= own[:, None]] = torch.nan
    return *clouds, *lengths


@pytest.mark.parametrize("norm", [1, 2])
def test_knn_points_pads_with_zeros(dense, norm):
    p1, p2, *_ = dense
    apart = squares(p1, p2) if norm == 2 else (p1[:, :, None] - p2[:, None]).abs().sum(-1)
    best, places = apart.nan_to_num(torch.inf, torch.inf).topk(5, largest=False)
    dists, idx, knn = ours.knn_points(*dense, norm=norm, K=5, return_nn=True)
    assert_close((dists, idx), (best.masked_fill(best.isinf(), 0), places.masked_fill(best.isinf(), 0)))
    points = p2[torch.arange(4, device=p2.device)[:, None, None], idx]
    assert_close(knn, points.masked_fill(best.isinf()[..., None], 0))
    whole = ours.knn_points(p1[:1], p2[:1], norm=norm, K=50)
    assert_close(whole.idx[..., :5], idx[:1])
    assert whole.knn is None and not whole.dists[..., 40:].any()


def test_ball_query_takes_the_first_points_inside(dense):
    p1, p2, *_ = dense
    apart = squares(p1, p2)
    places = (~(apart < 0.25)).argsort(stable=True)[..., :4]
    is_outside = ~(apart.gather(2, places) < 0.25)
    dists, idx, knn = ours.ball_query(*dense, K=4, radius=0.5)
    assert_close((dists, idx), (apart.gather(2, places).masked_fill(is_outside, 0), places.masked_fill(is_outside, -1)))
    assert knn.shape == (4, 6, 4, 3) and not knn[is_outside].any() and 0 < is_outside.sum() < is_outside.numel()
    line = torch.tensor([[[0.0], [2.0], [1.0]]], device=p1.device)
    assert ours.ball_query(line[:, :1], line, K=3, radius=2).idx.tolist() == [[[0, 2, -1]]]


def test_distances_have_gradients(dense):
    p1, p2 = (cloud.nan_to_num().requires_grad_() for cloud in dense[:2])
    for search in (
        lambda p1, p2: ours.knn_points(p1, p2, *dense[2:], K=4, return_nn=True)[::2],
        lambda p1, p2: ours.ball_query(p1, p2, *dense[2:], K=4, radius=0.5)[::2],
    ):
        assert torch.autograd.gradcheck(search, (p1, p2), fast_mode=True, nondet_tol=1e-12)


def test_dense_misuse_is_refused():
    cloud = torch.rand(2, 5, 3)
    with pytest.raises(ValueError, match="same B and D"):
        ours.knn_points(cloud, cloud[:1])
    with pytest.raises(RuntimeError, match="lengths2: must fit"):
        ours.knn_points(cloud, cloud, lengths2=torch.tensor([5, 6]))
    with pytest.raises(ValueError, match="row 0, column 0"):
        ours.ball_query(cloud * torch.nan, cloud)


def dgcnn(geometric, search, pos, batch):
    x = pos
    for width in 16, 32:
        layer = geometric.EdgeConv(geometric.MLP([2 * x.shape[1], width], norm=None)).to(pos)
        x = layer(x, search.knn_graph(x, 8, batch, loop=True))
    return geometric.global_max_pool(x, batch)


def pointnet(geometric, search, pos, batch):
    samples = search.fps(pos, batch, ratio=0.25, random_start=False)
    centres, points = search.radius(pos, pos[samples], 0.4, batch, batch[samples], max_num_neighbors=16)
    layer = geometric.PointNetConv(geometric.MLP([3, 16], norm=None), add_self_loops=False).to(pos)
    coarse = layer((None, None), (pos, pos[samples]), torch.stack([points, centres]))
    return search.knn_interpolate(coarse, pos[samples], pos, batch[samples], batch, k=3)


@pytest.mark.parametrize("network", [dgcnn, pointnet])
def test_a_network_s_step_needs_only_another_import(place, network):
    geometric = pytest.importorskip("torch_geometric.nn")
    pos = torch.rand(160, 3, dtype=torch.float64, device=place, requires_grad=True)
    steps = []
    for search in ours, Plain:
        torch.manual_seed(0)
        output = network(geometric, search, pos, batch_of([100, 60], place))
        steps.append((output, *torch.autograd.grad(output.square().sum(), pos)))
    assert_close(*steps)
