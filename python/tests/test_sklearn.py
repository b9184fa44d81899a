"""The estimators, held to scikit-learn's checks and to its own, and used by the libraries that take them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import sklearn.neighbors
from nearwarp.sklearn import KMeans, KNeighborsTransformer, NearestNeighbors, expected_failed_checks
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator


@pytest.mark.filterwarnings("ignore:Estimator KMeans does not inherit", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [KMeans(), KMeans(2), NearestNeighbors(), KNeighborsTransformer()], ids=repr)
def test_scikit_learn_s_checks_pass_but_for_those_declared(estimator):
    results = check_estimator(estimator, expected_failed_checks=expected_failed_checks(estimator))
    assert sum(result["status"] == "passed" for result in results) >= 35


@pytest.mark.parametrize(("metric", "radius"), [("minkowski", 3.1), ("sqeuclidean", 9.5), ("cosine", 0.4)])
@pytest.mark.parametrize("is_self", [False, True])
def test_neighbours_are_scikit_learn_s(base, queries, metric, radius, is_self):
    settings = {"n_neighbors": 7, "radius": radius, "metric": metric}
    ours = NearestNeighbors(**settings).fit(base)
    theirs = sklearn.neighbors.NearestNeighbors(**settings).fit(base.astype(float))
    asked = None if is_self else queries.astype(float)
    assert_allclose(ours.kneighbors(asked), theirs.kneighbors(asked), rtol=1e-5)
    for own, wanted in zip(ours.radius_neighbors(asked), theirs.radius_neighbors(asked, sort_results=True)):
        assert [len(row) for row in own] == [len(row) for row in wanted]
        assert_allclose(np.concatenate(own), np.concatenate(wanted), rtol=1e-5)
    for graph in "kneighbors_graph", "radius_neighbors_graph":
        for mode in "distance", "connectivity":
            own, wanted = (getattr(model, graph)(asked, mode=mode).toarray() for model in (ours, theirs))
            assert_allclose(own, wanted, rtol=1e-5)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_transformer_s_graph_is_scikit_learn_s(base, queries, mode):
    ours, theirs = (kind(mode=mode) for kind in (KNeighborsTransformer, sklearn.neighbors.KNeighborsTransformer))
    for step in lambda model: model.fit_transform(base), lambda model: model.transform(queries):
        own, wanted = step(ours), step(theirs)
        assert_array_equal(own.indices, wanted.indices)
        assert_allclose(own.data, wanted.data, atol=1e-5)


def test_a_row_comes_first_among_its_duplicates(base):
    graph = KNeighborsTransformer(n_neighbors=2).fit_transform(np.repeat(base[:4], 5, axis=0))
    assert graph.nnz == 60 and not graph.data.any()
    assert_array_equal(graph.indices[::3], range(20))


def test_it_feeds_a_pipeline_and_takes_a_recall(random):
    rows = random.normal(size=(200, 5)) + 30 * (np.arange(200) % 2)[:, None]
    steps = KNeighborsTransformer(n_neighbors=30, recall=0.99), DBSCAN(eps=5, metric="precomputed")
    assert_array_equal(make_pipeline(*steps).fit_predict(rows), np.arange(200) % 2)


def test_misuse_is_refused(base):
    for call, words in [
        (lambda: NearestNeighbors(metric="manhattan").fit(base), "`manhattan` is not one of"),
        (lambda: NearestNeighbors(p=1).fit(base), "p must be 2"),
        (lambda: NearestNeighbors().fit(base[:5]).kneighbors(), "must be from 1 to 4"),
        (lambda: NearestNeighbors(radius=-1).fit(base).radius_neighbors(), "radius"),
        (lambda: KNeighborsTransformer(mode="x").fit_transform(base), "mode"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def embed_with_scanpy_and_umap():
    import anndata
    import scanpy
    import umap

    cluster = np.arange(120) % 3
    rows = (np.random.default_rng(1).normal(size=(120, 10)) + 20 * np.eye(10)[cluster]).astype(np.float32)
    ours, theirs = anndata.AnnData(rows), anndata.AnnData(rows)
    scanpy.pp.neighbors(ours, transformer=KNeighborsTransformer(n_neighbors=10))
    scanpy.pp.neighbors(theirs, transformer=sklearn.neighbors.KNeighborsTransformer(n_neighbors=10))
    assert_allclose(ours.obsp["connectivities"].toarray(), theirs.obsp["connectivities"].toarray(), atol=1e-4)

    distances, ids = NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(rows)
    model = umap.UMAP(n_neighbors=10, precomputed_knn=(ids, distances), n_epochs=50, random_state=0)
    nearest = NearestNeighbors(n_neighbors=1).fit(model.fit_transform(rows)).kneighbors(return_distance=False)
    assert_array_equal(cluster[nearest[:, 0]], cluster)
    assert_array_equal(model._knn_indices, ids)


def test_scanpy_and_umap_take_our_neighbours():
    """Numba would take a minute to compile what these few rows need, and reads its settings once for a process."""
    settings = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, __file__], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


if __name__ == "__main__":
    embed_with_scanpy_and_umap()
