import nearwarp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def rows(base):
    """Every tenth row is a near-copy of the one before it."""
    base[10::10] = base[9:-1:10] + 1e-3
    return base


def test_pairs_groups_and_the_rows_to_keep_agree(rows):
    copies = np.arange(10, len(rows), 10)
    first, second, distances = nearwarp.pairs_within(rows, 0.01)
    assert_array_equal([first, second], [copies - 1, copies])
    assert_allclose(distances, np.square(rows[first] - rows[second]).sum(1), rtol=1e-5)

    groups = np.arange(len(rows))
    groups[copies] -= 1
    assert_array_equal(nearwarp.duplicate_groups(rows, 1e-4, metric="cosine"), groups)
    assert_array_equal(rows[nearwarp.deduplicate(rows, 0.01)], np.delete(rows, copies, axis=0))


def test_tensors_give_tensors(rows):
    torch = pytest.importorskip("torch")
    keep = nearwarp.deduplicate(torch.from_numpy(rows), 0.01)
    assert keep.dtype == torch.bool and keep.tolist() == nearwarp.deduplicate(rows, 0.01).tolist()
    assert nearwarp.pairs_within(torch.from_numpy(rows), 0.01).first.dtype == torch.int64


def test_a_graph_takes_a_recall(rows, truth):
    assert_array_equal(nearwarp.knn_graph(rows, 3, recall=1.0).ids, truth(rows, rows, 4)[0][:, 1:])
    with pytest.raises(ValueError, match="recall: is 2"):
        nearwarp.knn_graph(rows, 3, recall=2)


def test_too_many_pairs_are_refused_with_their_number():
    with pytest.raises(ValueError, match=r"about 4\.5e4 pairs"):
        nearwarp.pairs_within(np.ones((300, 2)), 0, result_limit=1000)


def test_the_command_s_groups_are_read_back_from_parquet(rows, command, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    np.save(tmp_path / "rows.npy", rows)
    command("dedup rows.npy --radius 0.01 -o groups.parquet")
    table = parquet.read_table(tmp_path / "groups.parquet").to_pydict()
    assert table["keep"] == nearwarp.deduplicate(rows, 0.01).tolist()
    assert table["group"] == nearwarp.duplicate_groups(rows, 0.01).tolist()
