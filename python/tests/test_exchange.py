"""Index files, held to the real faiss-cpu and hnswlib."""

import os
from pathlib import Path

import faiss
import hnswlib
import nearwarp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore:`n_probes` is ignored", "ignore:the file's nprobe is 1")

METRICS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT}
IDS = np.arange(300) * 7 + 2**40


def assert_same_search(ours, theirs, queries):
    if (lists := faiss.try_extract_index_ivf(theirs)) is not None:
        lists.nprobe = 2
    distances, ids = theirs.search(queries, 6)
    found = ours.search(queries, 6, n_probes=2)
    assert (len(ours), ours.dim) == (theirs.ntotal, theirs.d)
    assert_allclose(found.distances, distances, rtol=1e-4, atol=1e-4)
    assert_array_equal(found.ids, ids)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("kind", "ids", "settings"),
    [
        (nearwarp.FlatIndex, None, {}),
        (nearwarp.FlatIndex, IDS, {"storage": "float16"}),
        (nearwarp.IvfFlatIndex, IDS, {"n_lists": 5}),
        (nearwarp.IvfPqIndex, IDS, {"n_lists": 5, "pq_dim": 6}),
        (nearwarp.IvfPqIndex, None, {"n_lists": 5, "pq_dim": 6, "pq_bits": 5}),
        (nearwarp.IvfPqIndex, IDS, {"n_lists": 5, "pq_dim": 6, "keep_rows": "device"}),
    ],
)
def test_faiss_searches_what_we_export(tmp_path, base, queries, metric, kind, ids, settings):
    ours = kind.build(base, ids, metric=metric, **settings)
    ours.remove([IDS[3]])
    ours.export(tmp_path / "a.faiss", "faiss")
    assert_same_search(ours, faiss.read_index(str(tmp_path / "a.faiss")), queries)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("recipe", ["Flat", "IDMap2,Flat", "IVF5,Flat", "IDMap,IVF5,PQ6x5np", "IVF5,PQ6x6np,RFlat"])
def test_we_search_what_faiss_wrote(tmp_path, base, queries, metric, recipe):
    theirs = faiss.index_factory(12, recipe, METRICS[metric])
    theirs.train(base)
    if recipe.endswith("RFlat"):
        theirs.k_factor = 4
    if recipe == "IVF5,Flat":
        theirs.set_direct_map_type(faiss.DirectMap.Hashtable)
    theirs.add(base) if recipe == "Flat" or recipe.endswith("RFlat") else theirs.add_with_ids(base, IDS)
    faiss.write_index(theirs, str(tmp_path / "a.faiss"))
    assert_same_search(nearwarp.import_faiss(tmp_path / "a.faiss"), theirs, queries)


@pytest.mark.parametrize("k_factor", [1, 3])
def test_a_files_search_settings_become_the_defaults(tmp_path, base, queries, k_factor):
    theirs = faiss.index_factory(12, "IVF7,PQ3x4np,RFlat")
    theirs.train(base)
    theirs.add(base)
    theirs.k_factor, faiss.extract_index_ivf(theirs).nprobe = k_factor, 2
    faiss.write_index(theirs, str(tmp_path / "a.faiss"))
    nearwarp.import_faiss(tmp_path / "a.faiss").save(tmp_path / "a.nw")
    ours = nearwarp.open(tmp_path / "a.nw")
    distances, ids = theirs.search(queries, 6)
    assert_array_equal(ours.search(queries, 6).ids, ids)
    assert_allclose(ours.search(queries, 6).distances, distances, rtol=1e-5)
    ours.export(tmp_path / "b.faiss", "faiss")
    again = faiss.read_index(str(tmp_path / "b.faiss"))
    assert_array_equal(again.search(queries, 6)[1], ids)


def test_the_commands_keep_sparse_lists(tmp_path, command, base):
    theirs = faiss.index_factory(12, "IVF20,Flat")
    theirs.train(base)
    theirs.add(base[:3])
    faiss.write_index(theirs, str(tmp_path / "a.faiss"))
    command("import a.faiss -o a.nw")
    command("export a.nw --format faiss -o b.faiss")
    assert faiss.read_index(str(tmp_path / "b.faiss")).search(base[:3], 1)[1].tolist() == [[0], [1], [2]]
    command("export a.nw --format hnswlib -o b.bin", fails="a.nw: format: hnswlib cannot represent")


SCALAR = ["SQ8", "SQ4", "SQ6", "SQfp16", "SQbf16", "SQ8_direct", "SQ8_direct_signed", "IVF3,SQ8", "IDMap,SQ8"]
PRODUCT = ["PQ4x6np", "IVF2,PQ2x3np", "PQ3x4np,RFlat", "RR12,PQ4x4np", "OPQ4_8,IVF2,PQ4x4np", "OPQ8_16,Flat"]
GRAPHS = ["HNSW8", "HNSW8,SQ8", "HNSW8,PQ4x4np", "IVF4_HNSW8,Flat", "IDMap2,HNSW8"]


@pytest.mark.filterwarnings("ignore:.*it holds codes")
@pytest.mark.parametrize("recipe", SCALAR + PRODUCT + GRAPHS)
def test_the_rows_of_other_kinds_are_taken(tmp_path, base, recipe):
    path, ids = tmp_path / "a.faiss", IDS if recipe.startswith("IDMap") else np.arange(300)
    theirs = faiss.index_factory(12, recipe)
    if recipe.startswith("OPQ"):
        rotation = faiss.downcast_VectorTransform(theirs.chain.at(0))
        rotation.niter, rotation.niter_pq_0 = 1, 1
    theirs.train(base)
    theirs.add_with_ids(10 + base, ids) if ids is IDS else theirs.add(np.abs(base))
    faiss.write_index(theirs, str(path))
    if (lists := faiss.try_extract_index_ivf(theirs)) is not None:
        lists.make_direct_map()
    wanted = (theirs.index if ids is IDS else theirs).reconstruct_batch(np.arange(300))
    with pytest.warns(RuntimeWarning, match="go into a flat index"):
        assert_allclose(nearwarp.import_faiss(path).get(ids), wanted, atol=1e-4)
    assert_allclose(nearwarp.read_vectors(path), wanted, atol=1e-4)


def test_any_kind_is_built_from_a_faiss_file(tmp_path, command, base):
    theirs = faiss.index_factory(12, "IDMap,SQfp16", faiss.METRIC_INNER_PRODUCT)
    theirs.add_with_ids(base, IDS)
    faiss.write_index(theirs, str(tmp_path / "a.index"))
    assert "only near those that were added" in command("build a.index --kind cagra -o a.nw")
    ours = nearwarp.open(tmp_path / "a.nw")
    assert ours.metric == "ip"
    assert_array_equal(ours.get(IDS), base.astype(np.float16))


@pytest.mark.parametrize(("recipe", "words"), [("PCA4,Flat", "`Pcam`, and is no rotation"), ("PQ4x4fs", "IPfs")])
def test_what_we_cannot_represent_is_named(tmp_path, base, recipe, words):
    theirs = faiss.index_factory(12, recipe)
    theirs.train(base)
    faiss.write_index(theirs, str(tmp_path / "a.faiss"))
    with pytest.raises(ValueError, match=words):
        nearwarp.import_faiss(tmp_path / "a.faiss")


def load(index, path):
    index.export(path, "hnswlib")
    theirs = hnswlib.Index(index.metric, index.dim)
    theirs.load_index(str(path), max_elements=len(index) + 9)
    theirs.set_ef(64)
    return theirs


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_hnswlib_searches_a_changed_graph_and_adds_to_it(tmp_path, base, queries, metric):
    ours = nearwarp.CagraIndex.build(base, IDS, metric=metric, graph_degree=15)
    ours.remove(IDS[:20])
    theirs, wanted = (
        load(ours, tmp_path / "a.bin"),
        nearwarp.FlatIndex.build(base[20:], IDS[20:], metric=metric).search(queries, 3),
    )
    ids, distances = theirs.knn_query(queries, 3)
    assert_array_equal(ids, wanted.ids)
    assert_allclose(1 - distances if metric == "ip" else distances, wanted.distances, rtol=1e-4, atol=1e-5)
    assert theirs.__getstate__()[0]["max_level"] == 4
    theirs.add_items(9 * queries, range(9))
    assert theirs.knn_query(9 * queries, 1)[0].ravel().tolist() == list(range(9))


@pytest.mark.parametrize("metric", ["ip", "l2"])
def test_hnswlib_crosses_between_clusters_as_well_as_with_its_own_graph(tmp_path, random, truth, metric):
    """The queries lie between the clusters, so their neighbours are in several."""
    centres = 3 * random.normal(size=(20, 16))
    base = (centres[random.integers(20, size=1500)] + random.normal(size=(1500, 16))).astype(np.float32)
    queries = random.normal(size=(200, 16)).astype(np.float32)
    own = hnswlib.Index(metric, 16)
    own.init_index(len(base), M=8)
    own.add_items(base, num_threads=1)
    own.set_ef(64)
    exported = load(nearwarp.CagraIndex.build(base, metric=metric, graph_degree=16), tmp_path / "a.bin")
    wanted = truth(base, queries, 10, metric)[0]
    ours, theirs = ((index.knn_query(queries, 10)[0][:, :, None] == wanted[:, None]).sum() for index in (exported, own))
    assert ours >= theirs - 0.02 * wanted.size, (ours, theirs)


@pytest.mark.parametrize("rows", [0, 1, 2, 9])
def test_hnswlib_takes_a_tiny_graph(tmp_path, base, rows):
    theirs = load(nearwarp.CagraIndex.build(base[:rows]), tmp_path / "a.bin")
    theirs.add_items(base[rows : rows + 1], [rows])
    assert sorted(theirs.knn_query(base[0], rows + 1)[0][0]) == list(range(rows + 1))


@pytest.mark.skipif("NEARWARP_TEST_DATA" not in os.environ, reason="needs the published data")
def test_hnswlib_searches_published_data_as_well_as_with_its_own_graph(tmp_path):
    data = Path(os.environ["NEARWARP_TEST_DATA"])
    base, queries = (nearwarp.read_vectors(data / f"bigann10k.{part}.u8bin") for part in ("base", "query"))
    truth = nearwarp.read_vectors(data / "bigann10k.gt.ibin")[:, :10]
    own = hnswlib.Index("l2", 128)
    own.init_index(len(base), M=16)
    own.add_items(base, num_threads=1)
    own.set_ef(64)
    exported = load(nearwarp.CagraIndex.build(base, graph_degree=32, compression="none"), tmp_path / "a.bin")
    ours, theirs = (
        (index.knn_query(queries, 10)[0][:, :, None] == truth[:, None]).sum() / truth.size for index in (exported, own)
    )
    print(f"recall {ours}, and with its own graph {theirs}")
    assert ours >= max(0.95, theirs - 0.01)
