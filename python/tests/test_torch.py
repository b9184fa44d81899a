import gc
import subprocess
import sys

import nearwarp
import nearwarp.torch
import pytest
import torch
from torch.testing import assert_close

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def masked_distances(x, y, batch_x, batch_y, loop=True):
    distances = torch.cdist(y.double(), x.double(), compute_mode="donot_use_mm_for_euclid_dist")
    distances[batch_y[:, None] != batch_x] = torch.inf
    return distances if loop else distances.fill_diagonal_(torch.inf)


def edges(distances, k, radius=1e300):
    best, columns = distances.topk(min(k, distances.shape[1]), largest=False)
    return torch.stack([(best <= radius).nonzero()[:, 0], columns[best <= radius]])


def batch(sizes, place):
    return torch.repeat_interleave(torch.tensor(sizes)).to(place)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dim", [3, 40])
def test_graphs_agree_with_cdist_in_float64(place, dtype, dim):
    x, y = (torch.rand(rows, dim, dtype=dtype, device=place) for rows in (150, 30))
    of_x, of_y, r = batch([90, 0, 3, 57], place), batch([10, 5, 15], place), (dim / 7) ** 0.5
    across, within = masked_distances(x, y, of_x, of_y), masked_distances(x, x, of_x, of_x, loop=False)
    assert_close(nearwarp.torch.knn(x, y, 5, of_x, of_y), edges(across, 5))
    assert_close(nearwarp.torch.knn_graph(x, 5, of_x), edges(within, 5).flip(0))
    with_loops = nearwarp.torch.knn_graph(x, 5, of_x, loop=True, flow="target_to_source", batch_size=9)
    assert_close(with_loops, edges(masked_distances(x, x, of_x, of_x), 5))
    assert_close(nearwarp.torch.radius(x, y, r, of_x, of_y, 8), edges(across, 8, r))
    assert_close(nearwarp.torch.radius_graph(x, r, of_x), edges(within, 32, r).flip(0))
    assert_close(torch.stack(nearwarp.torch.segmented_knn_graph(x, 5, [90, 0, 3, 57])), with_loops.flip(0))


def test_one_large_cloud_and_cosine(place):
    x, y = torch.randn(1 << 14, 6, device=place), torch.randn(5, 6, device=place)
    unit = torch.nn.functional.normalize
    assert_close(nearwarp.torch.knn(x, y, 4), edges(torch.cdist(y.double(), x.double()), 4))
    for example in 0, 7:
        of_x, of_y = torch.full((len(x),), example, device=place), torch.full((5,), example, device=place)
        assert_close(nearwarp.torch.knn(x, y, 4, of_x, of_y), nearwarp.torch.knn(x, y, 4))
        of_x[9] += 1
        with pytest.raises(ValueError, match="sorted"):
            nearwarp.torch.knn(x, y, 4, of_x, of_y)
    assert_close(nearwarp.torch.knn(x[:99], y, 4, cosine=True), edges(torch.cdist(unit(y), unit(x[:99])), 4))


def test_odd_inputs(place):
    line = torch.tensor([0.0, 1, 5], device=place, requires_grad=True)
    assert nearwarp.torch.knn_graph(line, 9).tolist() == [[1, 2, 0, 2, 1, 0], [0, 0, 1, 1, 2, 2]]
    assert nearwarp.torch.knn_graph(line[:0], 2).shape == nearwarp.torch.radius_graph(line, 0.5).shape == (2, 0)
    with pytest.raises(ValueError, match="sorted"):
        nearwarp.torch.knn_graph(line, 1, torch.tensor([1, 0, 1], device=place))
    with pytest.raises(ValueError, match="segs"):
        nearwarp.torch.segmented_knn_graph(line, 1, [2])


FORMS = [
    lambda rows: rows,
    lambda rows: rows.T.contiguous().T,
    lambda rows: torch.cat([rows, rows], 1)[:, 5:],
    *(lambda rows, dtype=dtype: rows.to(dtype) for dtype in (torch.float64, torch.bfloat16, torch.half, torch.int64)),
]


@pytest.mark.parametrize("form", FORMS)
def test_results_come_back_where_the_queries_were(place, truth, form):
    base, queries = (torch.randint(100, (rows, 5), device=place).float() for rows in (80, 6))
    ids, distances = (torch.tensor(part, device=place) for part in truth(base.cpu(), queries.cpu(), 3))
    wanted, index = (ids, distances.float()), nearwarp.FlatIndex.build(form(base), torch.arange(80, device=place))
    assert_close(tuple(index.search(form(queries), 3)), wanted)
    assert_close(tuple(nearwarp.knn(form(base), form(queries), 3)), wanted)
    assert_close(nearwarp.select_k(form(queries), 2).distances, queries.topk(2, largest=False).values)
    assert_close(nearwarp.knn_graph(form(base), 2, exclude_self=False).ids[:, 0], torch.arange(80, device=place))
    assert index.range_search(form(queries), 900).ids.device == queries.device
    assert (index.search(queries.cpu().numpy(), 3).ids == ids.cpu().numpy()).all()
    model = nearwarp.KMeans(3).fit(form(base))
    assert_close(model.transform(base).argmin(1).int(), model.labels_)


def test_every_kind_and_a_nan(place):
    base = torch.randn(300, 8, device=place)
    for index in nearwarp.IvfFlatIndex.build(base, id_storage="host"), nearwarp.CagraIndex.build(base):
        assert_close(index.search(base[:7], 1).ids.view(-1), torch.arange(7, device=place))
        assert index.search(base[:0], 2).ids.shape == (0, 2)
        with pytest.raises(ValueError, match="queries: row 1, column 0"):
            index.search(torch.stack([base[0], base[1] * torch.nan]), 1)


@needs_gpu
def test_dropping_results_does_not_wait_for_the_gpu():
    device = nearwarp.Device("cuda:0")
    base = torch.randn(1000, 8, device="cuda")
    index = nearwarp.FlatIndex.build(base, device=device)
    device.release_scratch()
    before = device.memory_in_use
    results = [index.search(base[:5], 3) for _ in range(100)]
    # A kernel that spins for about a second.
    torch.cuda._sleep(2_000_000_000)
    del results
    assert not torch.cuda.current_stream().query()
    device.release_scratch()
    assert device.memory_in_use == before


@needs_gpu
def test_rows_are_shared_and_kept_alive():
    gc.collect()
    device, before = nearwarp.Device("cuda:0"), torch.cuda.memory_allocated()
    base = torch.randn(100_000, 64, device="cuda")
    index, first = nearwarp.FlatIndex.build(base, device=device), base[:1].cpu()
    device.release_scratch()
    assert device.memory_in_use < base.nbytes
    del base
    assert torch.cuda.memory_allocated() > before and index.search(first, 1).ids.item() == 0
    del index
    gc.collect()
    assert torch.cuda.memory_allocated() == before


@needs_gpu
def test_a_busy_stream_writes_the_queries_and_reads_the_results():
    base, stream = torch.randn(5000, 16, device="cuda"), torch.cuda.Stream()
    index, queries, kept = nearwarp.FlatIndex.build(base), torch.zeros(8, 16, device="cuda"), []
    torch.cuda.synchronize()
    for turn in range(100):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(2_000_000)
            queries.copy_(base[turn : turn + 8])
            ids = index.search(queries, 1).ids
            torch.cuda._sleep(2_000_000)
            kept.append(ids + 0)
            del ids
        index.search(base[-8:], 1)
    stream.synchronize()
    assert_close(torch.cat(kept, 1).T, torch.arange(107, device="cuda").unfold(0, 8, 1))


@needs_gpu
def test_cupy_on_its_own_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        base = cupy.random.rand(2000, 9)
        for rows in base, base.astype("float32"), cupy.asfortranarray(base.astype("float32")):
            assert (nearwarp.knn(rows, rows[:50], 1).ids[:, 0] == cupy.arange(50)).all()


@pytest.mark.parametrize("order", ["import torch, nearwarp", "import nearwarp; nearwarp.Device(); import torch"])
def test_either_may_be_imported_first(place, order):
    search = f"rows = torch.eye(4, device='{place}'); assert nearwarp.knn(rows, rows, 1).ids.sum() == 6"
    subprocess.run([sys.executable, "-c", f"{order}; {search}; index = nearwarp.FlatIndex.build(rows)"], check=True)
