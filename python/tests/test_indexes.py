import copy
import pickle

import nearwarp
import numpy as np
import pytest
from nearwarp import CagraIndex, Filter, FlatIndex, IvfFlatIndex, IvfPqIndex, IvfRabitqIndex
from numpy.testing import assert_allclose, assert_array_equal

THOROUGH = {"n_probes": 99, "itopk_size": 128, "refine_ratio": 20}
KINDS = [
    (FlatIndex, {}),
    (IvfFlatIndex, {"n_lists": 4}),
    (IvfPqIndex, {"n_lists": 4, "pq_bits": 5, "keep_rows": "device"}),
    (IvfRabitqIndex, {"n_lists": 4, "bits_per_dim": 5, "keep_rows": "device"}),
    (CagraIndex, {"graph_degree": 16}),
]


@pytest.fixture(params=KINDS, ids=lambda kind: kind[0].kind)
def build(request):
    kind, settings = request.param
    return lambda *arguments, **more: kind.build(*arguments, **{**settings, **more})


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_search_agrees_with_float64(build, base, queries, truth, metric):
    found = build(base, metric=metric).search(queries, 5, **THOROUGH)
    ids, distances = found
    assert (ids is found.ids, ids.dtype, distances.dtype, ids.flags.writeable) == (True, np.int64, np.float32, True)
    assert_array_equal(ids, truth(base, queries, 5, metric)[0])
    assert_allclose(distances, truth(base, queries, 5, metric)[1], rtol=1e-5, atol=1e-6)


def test_rows_are_changed_by_id(build, base, queries):
    index = build(base, np.arange(300) * 10)
    index.add(queries[:2])
    index.upsert(queries[2], [50])
    assert index.remove({0, 10, 11}) == 2
    index.compact()
    assert index.search(queries[:3], 1, **THOROUGH).ids.tolist() == [[2991], [2992], [50]]
    assert_array_equal(index.get([50, 20]), [queries[2], base[2]])
    assert (len(index), 50 in index, 10 in index, -1 in index) == (300, True, False, False)
    with pytest.raises(ValueError, match="20"):
        index.add(queries[0], [20])


def test_files_and_pickles_give_the_same_index(build, base, queries, tmp_path):
    index = build(base, metric="cosine")
    index.metadata = b"\0titles"
    index.save(tmp_path / "é.nw")
    for again in nearwarp.open(tmp_path / "é.nw"), pickle.loads(pickle.dumps(index)), copy.deepcopy(index):
        assert (type(again), again.params, again.metadata, again.dim) == (type(index), index.params, b"\0titles", 12)
        assert_array_equal(again.search(queries, 7), index.search(queries, 7))
    assert type(index).build(base, **index.params).params == index.params


def test_rows_may_be_on_the_host_or_stay_in_the_file(build, base, queries, tmp_path):
    index, on_host = build(base), build(base, keep_rows="host")
    index.save(tmp_path / "index.nw")
    in_file = nearwarp.open(tmp_path / "index.nw", keep_rows="file")
    assert [each.kept_rows for each in (index, on_host, in_file)] == ["device", "host", "file"]
    assert on_host.params["keep_rows"] == "host" and on_host.memory_size < index.memory_size
    for other in on_host, in_file:
        assert_array_equal(other.search(queries, 5, **THOROUGH), index.search(queries, 5, **THOROUGH))
    with pytest.raises(ValueError, match="cannot be changed"):
        in_file.add(queries)
    with pytest.raises(ValueError, match="not one of none, device, host and file"):
        nearwarp.open(tmp_path / "index.nw", keep_rows="disk")


def test_rows_that_do_not_fit_go_to_the_host(random):
    rows = random.normal(size=(8192, 32)).astype(np.float32)
    with pytest.warns(RuntimeWarning, match="kept in host memory"):
        index = FlatIndex.build(rows, device=nearwarp.Device(memory_limit=1_400_000))
    assert (index.kept_rows, index.search(rows[7], 1).ids) == ("host", 7)


def test_reserved_room_is_used(build, base):
    index = build(base)
    index.reserve(3000)
    reserved = index.memory_size
    index.add(base[:200] + 1)
    assert index.memory_size < 1.05 * reserved
    index.compact()
    assert index.memory_size < 0.6 * reserved
    with pytest.raises(ValueError, match="rows: -1"):
        index.reserve(-1)


def test_a_callback_may_use_its_own_index(base, queries):
    index = IvfFlatIndex.build(base, n_lists=4)
    wanted, sizes = index.search(queries, 3), set()
    assert_array_equal(index.search(queries, 3, progress=lambda *_: index.remove(wanted.ids[0])), wanted)
    index.retrain(progress=lambda *_: sizes.add(len(index)))
    assert sizes == {297}
    with pytest.raises(ValueError, match="cannot change an index while"):
        index.retrain(progress=lambda *_: index.remove([0]))


def test_lists_are_read_added_to_and_reset(base):
    index = IvfFlatIndex.build(base, centroids=base[:3])
    lists, nearest = index.lists, nearwarp.knn(base[:3], base, 1).ids[:, 0]
    assert (len(lists), lists.imbalance()) == (3, index.imbalance)
    assert_array_equal(lists.centroids(), base[:3])
    assert_array_equal(lists.ids(1), np.flatnonzero(nearest == 1), strict=True)
    assert_array_equal(lists.rows(1), base[nearest == 1])
    lists.add(2, base[:1], [900])
    assert (lists.ids(2)[-1], lists.size(2)) == (900, (nearest == 2).sum() + 1)
    with pytest.raises(ValueError, match="list: is 3, and there are 3"):
        lists.add(3, base[:1])
    with pytest.raises(ValueError, match="only IVF-PQ"):
        lists.codes(0)
    lists.reset()
    index.add(base[:1])
    assert (len(index), lists.ids(0).tolist(), lists.rows(1).shape, lists.reclaim(exact=True)) == (1, [0], (0, 12), 0)


def test_lists_of_codes_give_their_bytes_and_their_rows(base):
    index = IvfPqIndex.build(base, n_lists=2, pq_dim=4, pq_bits=6)
    codes = index.lists.codes(1)
    assert (codes.dtype, codes.shape) == (np.uint8, (index.lists.size(1), 3))
    assert_array_equal(index.lists.rows(1), index.get(index.lists.ids(1)))


def test_every_form_of_filter(base, queries):
    index, mask = FlatIndex.build(base), (np.arange(70) >= 5) & (np.arange(70) < 67)
    wanted = nearwarp.knn(base[5:67], queries, 4).ids + 5
    others = Filter.deny([*range(5), *range(67, 300)])
    for passing in Filter.allow(range(5, 67)), Filter.allow(mask), Filter.allow(set(range(5, 67))), others:
        assert_array_equal(index.search(queries, 4, filter=pickle.loads(pickle.dumps(passing))).ids, wanted)
    each = index.search(queries[:2], 2, filters=[Filter.allow([7]), Filter.allow([])])
    assert each.ids.tolist() == [[7, nearwarp.MISSING], [-1, -1]] and each.distances[1, 0] == np.inf


def test_a_radius_gives_offsets(base, queries, truth):
    ids, distances = truth(base, queries, 300)
    found = FlatIndex.build(base).range_search(queries, 14)
    assert_array_equal(np.diff(found.offsets), (distances <= 14).sum(1))
    assert_array_equal(found.ids, ids[distances <= 14])


def test_ivf_starts_empty_and_retrains(base, queries):
    index = IvfFlatIndex.train(base[:50], centroids=base[:3].astype(np.float64), storage="float16")
    index.add(base + 5)
    uneven = index.imbalance
    index.retrain(n_lists=5)
    assert (index.params["n_lists"], index.params["storage"], len(index)) == (5, "f16", 300)
    assert index.imbalance < uneven


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda index: index.search(np.ones((1, 3)), 1), ValueError, "queries: have dimension 3"),
        (lambda index: index.search(np.ones((1, 2, 12)), 1), ValueError, r"queries: its shape is \[1, 2, 12\]"),
        (lambda index: index.search(np.full(12, 1e300), 1), ValueError, "queries: row 0, column 0"),
        (lambda index: index.search([["a"] * 12], 1), TypeError, "real numbers"),
        (lambda index: index.search(np.ones(12), -1), ValueError, "k: -1"),
        (lambda index: index.search(np.ones(12), 1, nprobe=2), TypeError, "nprobe"),
        (lambda index: index.search(np.ones(12), 1, n_probes="2"), TypeError, "n_probes"),
        (lambda index: index.search(np.ones(12), 1, filter=[1]), TypeError, "Filter"),
        (lambda index: index.add(np.ones(12), [-1]), ValueError, "ids: -1 is negative"),
        (lambda index: index.remove([1.5]), TypeError, "integers"),
        (lambda index: index.save("/nowhere/index.nw"), OSError, "nowhere"),
        (lambda index: nearwarp.open("/nowhere/index.nw"), FileNotFoundError, "nowhere"),
        (lambda index: nearwarp.open(__file__), ValueError, "test_indexes.py"),
        (lambda index: FlatIndex.build(np.ones((2, 2)), metric="l1"), ValueError, "l2, ip, cosine and hamming"),
        (lambda index: FlatIndex.build(np.ones((2, 0))), ValueError, "no dimensions"),
        (lambda index: FlatIndex(), TypeError, "build"),
        (lambda index: FlatIndex.build(np.ones((99, 99)), device=nearwarp.Device(memory_limit=99)), MemoryError, "out"),
    ],
)
def test_errors_are_ordinary_exceptions(base, call, kind, words):
    index = FlatIndex.build(base)
    with pytest.raises(kind, match=words):
        call(index)
    assert len(index) == 300


def test_filter_and_filters_are_intersected(base, queries):
    tenants = [nearwarp.Filter.allow(range(30 * query, 30 * query + 30)) for query in range(9)]
    found = nearwarp.FlatIndex.build(base).search(
        queries, 2, filters=tenants, filter=nearwarp.Filter.allow(range(7, 300, 30))
    )
    assert found.ids.tolist() == [[30 * query + 7, -1] for query in range(9)]


def test_the_librarys_warnings_are_pythons(base):
    index = nearwarp.IvfPqIndex.build(base[:5], pq_bits=4)
    with pytest.warns(RuntimeWarning, match="`retrain`") as caught:
        index.add(base)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(RuntimeWarning, match="cannot win back"):
        index.retrain()
    with pytest.warns(RuntimeWarning, match="`progress` is ignored"):
        nearwarp.FlatIndex.build(base, progress=print)
