import nearwarp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(rows):
    return np.frombuffer(b"\0" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


FORMS = [
    np.asfortranarray,
    np.ndarray.tolist,
    unaligned,
    OnlyDlpack,
    lambda rows: OnlyDlpack(np.asfortranarray(rows)),
    lambda rows: OnlyDlpack(rows.astype(np.float64)),
    lambda rows: np.repeat(rows, 2, axis=0)[::2],
    lambda rows: rows[::-1].copy()[::-1],
    *(lambda rows, dtype=dtype: rows.astype(dtype) for dtype in [">f4", "f8", "f2", "i1", "u1", "i8", np.longdouble]),
]


@pytest.mark.parametrize("form", FORMS)
def test_any_array_reads_like_a_plain_one(random, truth, form):
    base, queries = (random.integers(0, 100, (rows, 5)).astype(np.float32) for rows in (60, 4))
    assert_array_equal(nearwarp.knn(form(base), form(queries), 3), truth(base, queries, 3))


def test_float64_is_rounded_to_the_nearest():
    rows = np.array([[0.1, 1 + 2**-24 + 2**-40]])
    assert_array_equal(nearwarp.FlatIndex.build(rows).get([0]), rows.astype(np.float32))


def test_shapes_at_the_edge(base, truth):
    assert nearwarp.knn(base, base[:0], 3).ids.shape == (0, 3)
    assert nearwarp.knn(base, base[0], 0).ids.shape == (1, 0)
    assert nearwarp.knn(base[:0], base[0], 2, metric="ip").distances.tolist() == [[-np.inf] * 2]
    assert_array_equal(nearwarp.knn_graph(base, 4).ids, truth(base, base, 5)[0][:, 1:])


def test_hamming_counts_the_bits_that_packbits_packed(random):
    bits = random.random((50, 77)) < 0.5
    found = nearwarp.knn(np.packbits(bits, axis=1), np.packbits(bits[:3], axis=1), 50, metric="hamming")
    counts = (bits[:3, None] != bits).sum(2)
    assert_array_equal(found.ids, counts.argsort(kind="stable"))
    assert_array_equal(found.distances, np.sort(counts))
    with pytest.raises(ValueError, match="packbits"):
        nearwarp.knn(bits, bits, 1, metric="hamming")


def test_select_k():
    values = np.array([[0.5, np.nan, -1, 2]])
    assert nearwarp.select_k(values, 5).ids.tolist() == [[2, 0, 3, 1, -1]]
    ids, best = nearwarp.select_k(values, 2, largest=True, ids=[[10, 11, 12, 13]])
    assert (ids.tolist(), best.tolist()) == ([[13, 10]], [[2, 0.5]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_segments_are_searched_apart(base, queries, truth, dtype):
    base, queries = base.astype(dtype), queries.astype(dtype)
    found = nearwarp.segmented_knn(base, [0, 100, 300], 3, queries=queries, query_offsets=np.int32([0, 4, 9]))
    assert_array_equal(found.ids, [*truth(base[:100], queries[:4], 3)[0], *truth(base[100:], queries[4:], 3)[0] + 100])
    assert found.distances.dtype == dtype
    assert_allclose(found.distances[:4], truth(base[:100], queries[:4], 3)[1], rtol=8 * np.finfo(dtype).eps)
    line = np.array([[0], [1], [3], [3]], dtype)
    near = nearwarp.segmented_range_search(line, [0, 3, 4], 4, exclude_self=True)
    assert (near.offsets.tolist(), near.ids.tolist()) == ([0, 1, 3, 4, 4], [1, 0, 2, 1])
    with pytest.raises(ValueError, match="offsets: position 1 is 9"):
        nearwarp.segmented_knn(line, [0, 9], 1)


def test_files_are_read_in_their_own_type(tmp_path, base):
    for at, part in enumerate(np.split(base.astype(np.float16), 3)):
        np.save(tmp_path / f"{at}.npy", part)
    assert_array_equal(nearwarp.read_vectors(tmp_path), base.astype(np.float16), strict=True)
