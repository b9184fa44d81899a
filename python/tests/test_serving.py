"""Keys, labels and recall."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import nearwarp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from nearwarp import Filter
from numpy.testing import assert_array_equal

KINDS = [nearwarp.FlatIndex, nearwarp.IvfFlatIndex, nearwarp.IvfPqIndex, nearwarp.IvfRabitqIndex, nearwarp.CagraIndex]
KEYS = [f"doc/{row}" for row in range(300)]
TENANTS = ["acme", "zeta", 7]
LABELS = [TENANTS[row % 3] for row in range(300)]


@pytest.mark.parametrize("kind", KINDS)
def test_results_have_keys_and_keep_to_labels(kind, base, queries):
    index = pickle.loads(pickle.dumps(kind.build(base, keys=KEYS, labels=LABELS)))
    found = index.search(queries, 101, labels=LABELS[:9])
    ids, _ = found
    assert ids.dtype == np.int64 and (ids[:, :100] % 3 == np.arange(9)[:, None] % 3).all()
    assert found.keys.tolist() == [[f"doc/{id}" for id in row[:100]] + [None] for row in ids]
    assert pickle.loads(pickle.dumps(found)).keys.tolist() == found.keys.tolist()
    assert (index.search(queries, 3, labels="nobody").ids == nearwarp.MISSING).all()
    within = index.range_search(queries[0], 1e9, labels=7)
    assert sorted(within.keys) == sorted(KEYS[2::3])


def test_every_verb_takes_keys(base):
    index = nearwarp.FlatIndex.build(base[:3], keys=["a", 2**64 - 1, -(2**63)], labels=[None, "x", ("x", "y")])
    index.add(base[3], keys="🦀\0", labels="z")
    index.upsert(base[4:6], keys=["b", "a"])
    assert index.keys() == ["a", 2**64 - 1, -(2**63), "🦀\0", "b"] and index.ids().tolist() == [0, 1, 2, 3, 4]
    assert index.labels_of(index.ids()) == [[], ["x"], ["x", "y"], ["z"], []] and index.labels() == ["x", "y", "z"]
    assert_array_equal(index.get(keys=["a", "b"]), base[[5, 4]])
    assert index.remove(keys=["a", "gone"]) == 1 and "a" not in index and "b" in index
    assert index.contains(keys=["a", "b"]).tolist() == [False, True] and index.ids_of(["a", "b"]).tolist() == [-1, 4]
    plain = nearwarp.FlatIndex.build(base)
    assert plain.keys() is None and plain.search(base[0], 1).keys is None and "a" not in plain


@pytest.mark.parametrize(
    "form", [tuple, np.array, pd.Series, pd.Categorical, pa.array, iter, lambda items: np.array(items, object)]
)
@pytest.mark.parametrize("names", [["b", "é", "a"], [5, -1, 2**62]])
def test_keys_and_labels_come_in_any_container(base, form, names):
    index = nearwarp.FlatIndex.build(base[:3], keys=form(names), labels=form(names))
    assert index.search(base[:3], 1, labels=form(names[::-1])).keys.ravel().tolist() == names[::-1]


def test_the_first_bad_label_of_a_search_is_named(base):
    index = nearwarp.FlatIndex.build(base[:3], labels=[0, 1, 2])
    with pytest.raises(TypeError, match="labels: None is neither"):
        index.search(base[:3], 1, labels=[1, None, 1.5])


def test_tensors_and_columns_with_gaps(base):
    labels = pd.Series([["a", "b"], None, np.nan, pd.NA, np.array([1, 2])])
    index = nearwarp.FlatIndex.build(base[:5], keys=torch.arange(5, 10), labels=labels)
    assert index.labels_of(range(5)) == [["a", "b"], [], [], [], [1, 2]]
    assert index.search(torch.from_numpy(base[:1]), 1, labels=torch.tensor([2])).keys.tolist() == [[9]]


@pytest.mark.parametrize(
    ("tags", "error", "words"),
    [
        ({"keys": [1.5, 2]}, TypeError, "keys: 1.5 is neither"),
        ({"keys": [True, 2]}, TypeError, "keys: True is neither"),
        ({"keys": ["a", None]}, TypeError, "keys: None is neither"),
        ({"keys": b"ab"}, TypeError, "not bytes"),
        ({"keys": "ab"}, ValueError, "there are 1 for 2 rows"),
        ({"keys": [2**64, 0]}, ValueError, "does not fit in 64 bits"),
        ({"keys": [10**50, 0]}, ValueError, "does not fit in 64 bits"),
        ({"keys": ["\ud800", "a"]}, ValueError, "surrogates"),
        ({"labels": [[["a"]], "b"]}, TypeError, "labels: "),
    ],
)
def test_what_is_no_key_is_refused(base, tags, error, words):
    with pytest.raises(error, match=words):
        nearwarp.FlatIndex.build(base[:2], **tags)


def test_filters_combine_and_are_pickled(base, queries):
    index = nearwarp.CagraIndex.build(base, labels=LABELS)

    def passed(**settings):
        return [sorted(set(row) - {-1}) for row in index.search(queries[:2], 300, **settings).ids.tolist()]

    unseen = Filter.label("acme") & ~Filter.allow(range(6, 300))
    chain = Filter.allow([])
    for id in range(2000):
        chain |= Filter.allow([100 * id])
    assert passed(filter=pickle.loads(pickle.dumps(unseen | chain))) == [[0, 3, 100, 200]] * 2
    assert passed(filters=[None, chain], labels=["zeta", 7], filter=Filter.deny(range(4, 200))) == [
        [1, *range(202, 300, 3)],
        [200],
    ]
    with pytest.raises(TypeError, match="labels: None is neither"):
        passed(labels=["acme", None])


def test_a_recall_is_tuned_and_its_settings_are_keywords(random, truth):
    base, queries = (random.normal(size=(rows, 8)).astype(np.float32) for rows in (5000, 400))
    index = nearwarp.IvfFlatIndex.build(base)
    index.tune(queries[:200], recall=0.9)
    (known,) = index.calibrations
    found = index.search(queries[200:], 10, recall=0.9).ids
    assert known.is_tuned and known.k == 10 and known.measured >= 0.9
    assert_array_equal(found, index.search(queries[200:], 10, **known.settings).ids)
    assert np.mean([np.isin(*both).mean() for both in zip(truth(base, queries[200:], 10)[0], found)]) > 0.88

    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.tune(progress=stop)
    assert index.calibrations == [known]


def test_threads_get_their_own_answers(base):
    index = nearwarp.FlatIndex.build(base, keys=KEYS, labels=LABELS)
    with ThreadPoolExecutor(16) as pool:
        keys = pool.map(lambda row: index.search(base[row], 1, labels=LABELS[row]).keys[0, 0], range(300))
    assert list(keys) == KEYS


@pytest.mark.parametrize("texts", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
def test_the_command_reads_and_writes_keys_in_parquet(tmp_path, command, base, texts):
    (tmp_path / "shards").mkdir()
    for name, rows, tags in ("a", slice(0, 2), [["x", "y"], None]), ("b", slice(2, 4), [[], ["y"]]):
        keys = pa.array(["=1", "é", "7", "8"][rows]).cast(texts)
        table = pa.table({"key": keys, "vector": base[rows].tolist(), "tags": tags})
        pq.write_table(table, tmp_path / "shards" / f"{name}.parquet")
    command("build shards --kind flat --id-column key --label-column tags -o a.nw")
    index = nearwarp.open(tmp_path / "a.nw")
    assert index.keys() == ["=1", "é", "7", "8"] and index.labels_of(range(4)) == [["x", "y"], [], [], ["y"]]
    np.save(tmp_path / "query.npy", base[:1])
    command("search a.nw query.npy -k 3 --label y -o out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["key"].to_pylist() == ["=1", "8", None]
