"""These start a real Ray on this machine."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nearwarp
import nearwarp.ray
import numpy as np
import pytest
import ray
from nearwarp.ray import ShardedIndex, ShardUnavailableError, kmeans
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def cluster():
    """Ray counts no GPU, and hides none. So all the actors share this machine's GPU, if it has one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")
        resources = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 1 << 28}
        ray.init("local", include_dashboard=False, log_to_driver=False, **resources)
        yield
        ray.shutdown()


@pytest.fixture
def folder(tmp_path, base):
    (tmp_path / "vectors").mkdir()
    for at, part in enumerate(np.split(base, [70, 70, 220])):
        np.save(tmp_path / "vectors" / f"{at}.npy", part)
    return tmp_path / "vectors"


def assert_same(sharded, single, queries, k=400):
    assert len(sharded) == len(single)
    for ours, theirs in zip(sharded.search(queries, k), single.search(queries, k)):
        assert_array_equal(ours, theirs, strict=True)


def kill(actor):
    """Returns once the actor is dead. `ray.kill` returns sooner, while the actor may still answer a call."""
    ray.kill(actor)
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(actor.__ray_call__.remote(lambda _: time.sleep(60)))


@pytest.mark.parametrize(("metric", "radius"), [("l2", 12), ("ip", 3)])
def test_exact_search_equals_one_index_with_ties(tmp_path, random, metric, radius):
    base, queries = (random.integers(-2, 3, (rows, 6)).astype(np.float32) for rows in (300, 600))
    np.save(tmp_path / "base.npy", base)
    single, odd = nearwarp.FlatIndex.build(base, metric=metric), nearwarp.Filter.allow(range(1, 300, 2))
    with ShardedIndex.build(tmp_path, metric=metric, n_shards=2, replicas=2) as sharded:
        assert_same(sharded, single, queries, 7)
        assert_same(sharded, single, queries[:0], 7)
        filters = [odd] * 400 + [nearwarp.Filter.allow([5])] * 200
        assert_array_equal(sharded.search(queries, 3, filters=filters), single.search(queries, 3, filters=filters))
        for ours, theirs in zip(*(index.range_search(queries, radius, filter=odd) for index in (sharded, single))):
            assert_array_equal(ours, theirs, strict=True)


def test_shards_of_packed_bits(tmp_path, random):
    base = random.integers(0, 256, (200, 4), np.uint8)
    np.save(tmp_path / "base.npy", base[:150])
    with ShardedIndex.build(tmp_path, metric="hamming", n_shards=2) as sharded:
        sharded.add(base[150:])
        assert_same(sharded, nearwarp.FlatIndex.build(base, metric="hamming"), base[:9], 7)


def test_a_dataset_with_ids_or_without(base, queries):
    rows = ray.data.from_items([{"key": 7 * at, "vector": row} for at, row in enumerate(base)], override_num_blocks=4)
    with ShardedIndex.build(rows, n_shards=3, id_column="key", kind="ivf-flat", n_lists=3) as sharded:
        sharded.retrain(n_lists=1)
        assert_same(sharded, nearwarp.FlatIndex.build(base, np.arange(300) * 7), queries)
    with ShardedIndex.build(rows.map_batches(lambda batch: batch), n_shards=2) as sharded:
        assert_array_equal(sharded.get(range(300)), base)
    with pytest.raises(ValueError, match=r"column: must name one of .*\['vector'\]"):
        ShardedIndex.build(rows, column="key")


def test_keys_labels_and_recall_are_those_of_one_index(tmp_path, base, queries):
    keys, labels = [f"doc/{at}" for at in range(300)], [["a", "b"][: at % 3] + ["c"] for at in range(300)]
    items = [{"name": key, "tags": own, "vector": row} for key, own, row in zip(keys, labels, base)]
    columns = {"id_column": "name", "label_column": "tags", "n_shards": 2}
    single = nearwarp.FlatIndex.build(base, keys=keys, labels=labels)
    with ShardedIndex.build(ray.data.from_items(items, override_num_blocks=3), kind="ivf-flat", **columns) as sharded:
        for index in sharded, single:
            index.upsert(queries[:3], keys=["new", "doc/1", 5], labels=["b", None, ["a", 1]])
            index.upsert(queries[3], [2])
            assert index.remove(keys=["doc/3", "gone"]) == 1
            for tags, words in [
                ({"keys": ["x", "doc/4"]}, "already in"),
                ({"keys": ["x", "x"]}, "twice"),
                ({}, "must be given"),
            ]:
                with pytest.raises(ValueError, match=words):
                    index.add(queries[:2], **tags)
        sharded.tune(queries, 5, recall=1.0)
        sharded.save(tmp_path)
    with ShardedIndex.open(tmp_path) as sharded:
        assert [[known.k for known in own] for own in sharded.calibrations] == [[5], [5]]
        for verb, arguments in ("keys", ()), ("labels", ()), ("labels_of", ([0, 1, 2, 301],)):
            assert getattr(sharded, verb)(*arguments) == getattr(single, verb)(*arguments)
        assert_array_equal(sharded.get(keys=[5, "doc/2"]), queries[2:4])
        settings = {"labels": ["a", "b", 1] * 3, "filter": ~nearwarp.Filter.label("c") | nearwarp.Filter.allow([4, 5])}
        ours, theirs = (index.search(queries, 5, recall=1.0, **settings) for index in (sharded, single))
        assert ours.keys.tolist() == theirs.keys.tolist() and None in ours.keys[2] and "new" in ours.keys[1]
    with pytest.raises(ValueError, match="'doc/0' appears twice"):
        ShardedIndex.build(ray.data.from_items(items + items[:1]), **columns)


@pytest.mark.parametrize("kind", ["ivf-pq", "ivf-rabitq", "cagra"])
def test_a_shard_may_start_with_no_rows(tmp_path, base, kind):
    np.save(tmp_path / "one.npy", base[:1])
    with ShardedIndex.build(tmp_path, kind=kind, n_shards=2) as sharded:
        sharded.add(base[1:40])
        assert sorted(sharded.search(base[0], 40).ids[0]) == list(range(40))


def test_killing_actors_loses_no_acknowledged_change(folder, base, queries, random, monkeypatch):
    monkeypatch.setattr("nearwarp.ray._index._MOST_LOG", (1 << 30, 5))
    single = nearwarp.FlatIndex.build(base)
    with ShardedIndex.build(folder, n_shards=2) as sharded:
        for turn in range(12):
            ids, rows = random.choice(330, 9, replace=False), random.normal(size=(9, 12))
            verb, arguments = [("add", [rows]), ("remove", [ids]), ("upsert", [rows, ids])][turn % 3]
            assert getattr(sharded, verb)(*arguments) == getattr(single, verb)(*arguments)
            if turn % 4 == 3 or turn == 6:
                kill(sharded.actors[turn % 2][0])
            if turn % 2:
                assert_same(sharded, single, queries)
        assert_array_equal(sharded.contains(range(400)), single.contains(range(400)))


def test_a_restored_shard_keeps_its_rows_where_they_were(folder, base, queries, tmp_path):
    single = nearwarp.FlatIndex.build(base)
    with ShardedIndex.build(folder, n_shards=1, keep_rows="host") as sharded:
        unreserved = sharded.memory_size
        sharded.reserve(2000)
        reserved = sharded.memory_size
        kill(sharded.actors[0][0])
        assert unreserved < reserved == sharded.memory_size
        sharded.save(tmp_path / "saved")
    with ShardedIndex.open(tmp_path / "saved", keep_rows="file") as sharded:
        assert_same(sharded, single, queries)
        with pytest.raises(ValueError, match="cannot be changed"):
            sharded.remove([0])
        assert len(sharded) == 300


def test_a_refused_change_leaves_every_shard_as_it_was(folder, base, queries):
    with ShardedIndex.build(folder, n_shards=2) as sharded:
        for rows, ids, words in [
            (queries[:2], [900, 5], "5 is already"),
            (queries[:2], [900, 900], "distinct"),
            (np.vstack([queries, [np.nan] * 12]), None, "row 9, column 0"),
            (np.vstack([queries, [1e30] * 12]), None, "column 0"),
        ]:
            with pytest.raises(ValueError, match=words):
                sharded.add(rows, ids)
        assert_same(sharded, nearwarp.FlatIndex.build(base), queries)


def test_searches_see_a_change_on_all_shards_or_none(folder):
    with ShardedIndex.build(folder, n_shards=2) as sharded:

        def work(turn):
            if turn % 3 == 0:
                return sharded.upsert(np.full((8, 12), 100 + turn), range(8))
            return len(set(sharded.search(np.full(12, 99), 8).distances[0]))

        work(0)
        assert set(ThreadPoolExecutor(3).map(work, range(30))) == {None, 1}


def test_a_lost_shard_is_an_error_unless_it_has_a_replica(folder, base, queries, tmp_path):
    single, saved = nearwarp.FlatIndex.build(base), tmp_path / "saved"
    with ShardedIndex.build(folder, n_shards=2, replicas=2) as sharded:
        sharded.save(saved)
        saved.rename(tmp_path / "away")
        kill(sharded.actors[1][0])
        for _ in range(3):
            assert_same(sharded, single, queries)
        kill(sharded.actors[1][1])
        with pytest.raises(ShardUnavailableError, match="shard 1"):
            sharded.search(queries, 1)
        (tmp_path / "away").rename(saved)
        assert_same(sharded, single, queries)


def test_a_save_replaces_the_last_only_once_it_is_whole(folder, base, queries, tmp_path, monkeypatch):
    single, saved = nearwarp.FlatIndex.build(base), tmp_path / "saved"
    with ShardedIndex.build(folder, n_shards=2) as sharded:
        sharded.save(saved)
        sharded.metadata = b"kept"
        assert sharded.remove([299]) == single.remove([299])
        sharded.save(saved)
        sharded.remove([0])
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("json.dumps", lambda *_, **__: 1 / 0)
            sharded.save(saved)
    assert len(list(saved.iterdir())) == 3
    with ShardedIndex.open(saved) as again:
        again.add(queries), single.add(queries)
        assert_same(again, single, queries)
        assert (again.metadata, again.kind, again.dim) == (b"kept", "flat", 12)


def test_the_first_format_of_folder_opens(tmp_path):
    saved = shutil.copytree(Path(__file__).with_name("v1-sharded"), tmp_path / "saved")
    with ShardedIndex.open(saved) as sharded:
        assert sharded.get(range(10)).tolist() == [[2 * at, 2 * at + 1] for at in range(10)]
    manifest = json.loads((saved / "manifest.json").read_text())
    for change, words in [({"format_version": 2}, "version is 2"), ({"files": ["../x.nw", "y.nw"]}, "files")]:
        (saved / "manifest.json").write_text(json.dumps(manifest | change))
        with pytest.raises(ValueError, match=words):
            ShardedIndex.open(saved)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_distributed_kmeans_equals_one_fit(folder, base, metric):
    settings = {"init": base[:6], "max_iter": 40, "tol": 0, "metric": metric}
    shared, single = kmeans(folder, 6, n_shards=2, **settings), nearwarp.KMeans(6, **settings).fit(base)
    assert_allclose(shared.cluster_centers_, single.cluster_centers_, atol=1e-6)
    assert_allclose(shared.inertia_, single.inertia_, rtol=1e-6)
    assert_array_equal(shared.predict(base), single.labels_)


def test_seeding_does_not_depend_on_the_shards(folder, base):
    one, three = (kmeans(folder, 4, n_shards=shards) for shards in (1, 3))
    assert_allclose(one.cluster_centers_, three.cluster_centers_, atol=1e-6)
    assert one.inertia_ < 1.05 * nearwarp.KMeans(4).fit(base).inertia_


def test_an_actor_that_the_memory_monitor_killed_is_replaced(folder, base, queries, monkeypatch):
    """The monitor needs a full machine, so the error with which it reports a kill is raised here in its place."""
    single, get, kills = nearwarp.FlatIndex.build(base), ray.get, []

    def get_unless_killed(references, **options):
        if kills:
            raise kills.pop()
        return get(references, **options)

    with ShardedIndex.build(folder, n_shards=1) as sharded:
        monkeypatch.setattr(ray, "get", get_unless_killed)
        for call in [lambda index: index.search(queries, 1), lambda index: index.remove([4])]:
            killed = sharded.actors[0][0]
            kills.append(ray.exceptions.OutOfMemoryError("killed"))
            assert_array_equal(call(sharded), call(single))
            assert sharded.actors[0][0] is not killed
        assert_same(sharded, single, queries)


def test_warnings_reach_the_caller(tmp_path, base, monkeypatch):
    monkeypatch.delenv("NEARWARP_DEVICE", raising=False)
    (tmp_path / "x_10.csv").write_text("y,x\n4,3.5\n")
    (tmp_path / "x_2.csv").write_text("x,y\n1.5,2\n")
    with pytest.warns(RuntimeWarning, match="num_gpus"):
        sharded = ShardedIndex.build(tmp_path, kind="ivf-flat", numeric_order=True)
    with sharded, pytest.warns(RuntimeWarning, match="`retrain`"):
        assert sharded.get([0, 1]).tolist() == [[1.5, 2], [3.5, 4]]
        sharded.add(base[:, :2])


def test_a_save_removes_what_a_killed_one_left(folder, tmp_path):
    (saved := tmp_path / "saved").mkdir()
    for name in ["shard-0000-0123456789abcdef.nw", "notes.txt"]:
        (saved / name).touch()
    with ShardedIndex.build(folder) as sharded:
        sharded.save(saved)
    kept = {"notes.txt", "manifest.json", *json.loads((saved / "manifest.json").read_text())["files"]}
    assert {path.name for path in saved.iterdir()} == kept


@pytest.mark.parametrize(("metric", "radius"), [("l2", 1), ("ip", 9)])
def test_joins_equal_those_of_one_device(tmp_path, random, metric, radius):
    rows = random.integers(-2, 3, (130, 4)).astype(np.float32)
    for at, part in enumerate(np.split(rows, [10, 90])):
        np.save(tmp_path / f"{at}.npy", part)
    shared = {"metric": metric, "n_shards": 2}
    for verb, size in [("knn_graph", 40), ("pairs_within", radius)]:
        ours = getattr(nearwarp.ray, verb)(tmp_path, size, **shared)
        for own, single in zip(ours, getattr(nearwarp, verb)(rows, size, metric=metric)):
            assert_array_equal(own, single, strict=True)
    groups = nearwarp.ray.duplicate_groups(tmp_path, radius, **shared)
    assert_array_equal(groups, nearwarp.duplicate_groups(rows, radius, metric=metric), strict=True)
    assert 1 < len(set(groups)) < 100
    keep = nearwarp.ray.deduplicate(tmp_path, radius, **shared)
    assert_array_equal(keep, nearwarp.deduplicate(rows, radius, metric=metric), strict=True)


def test_pairs_that_fit_in_each_part_but_not_together_are_refused(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((40, 2), np.float32))
    with pytest.raises(ValueError, match="holds at least 200 pairs, and result_limit, 3000 bytes"):
        nearwarp.ray.pairs_within(tmp_path, 0, result_limit=3000, n_shards=2)


def test_actors_with_no_gpu_take_the_cpu_when_asked(folder, base, queries, monkeypatch, recwarn):
    monkeypatch.delenv("NEARWARP_DEVICE", raising=False)
    options = {"num_gpus": 0, "num_cpus": 0.5, "runtime_env": {"env_vars": {"NEARWARP_SIMD": "plain"}}}
    with ShardedIndex.build(folder, n_shards=1, actor_options=options) as sharded:
        assert_array_equal(sharded.search(queries, 3), nearwarp.knn(base, queries, 3))
        describe = sharded.actors[0][0].__ray_call__.remote(lambda _: vars(nearwarp.Device()) | {"_native": None})
        facts = ray.get(describe)
    assert (facts["name"], facts["threads"], facts["architecture"]) == ("cpu", 1, "plain")
    assert not [each for each in recwarn if "no GPU" in str(each.message)]
