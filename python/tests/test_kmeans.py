import pickle

import nearwarp
import numpy as np
import pytest
import sklearn.base
import sklearn.cluster
from nearwarp import KMeans
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def test_a_fit_agrees_with_scikit_learn(base, queries, random):
    settings, weights = {"n_clusters": 5, "init": base[:5], "n_init": 1, "tol": 0}, random.uniform(1, 2, 300)
    ours, theirs = (kind(**settings).fit(base, sample_weight=weights) for kind in (KMeans, sklearn.cluster.KMeans))
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-5)
    assert_allclose([ours.inertia_, ours.score(queries)], [theirs.inertia_, theirs.score(queries)], rtol=1e-5)
    assert_allclose(ours.transform(queries), theirs.transform(queries), rtol=1e-4)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(queries), theirs.predict(queries))


def test_it_is_an_estimator(base):
    model = sklearn.base.clone(KMeans(3, random_state=4)).set_params(n_clusters=4)
    pipeline = make_pipeline(StandardScaler(), model)
    assert_array_equal(pipeline.fit_predict(base), pipeline.predict(base))
    assert (len(set(model.labels_)), model.n_features_in_, model.get_params()["random_state"]) == (4, 12, 4)


def test_misuse_is_refused(base):
    with pytest.raises(AttributeError, match="not fitted"):
        KMeans().predict(base)
    for model, rows, words in [
        (KMeans(301), base, "n_clusters"),
        (KMeans(init="x"), base, "init"),
        (KMeans(1), [1], "X"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fit(rows)


def test_the_centres_may_be_assigned_or_changed_in_place():
    model = nearwarp.KMeans(2).fit([[0.0], [1.0], [10.0], [11.0]])
    model.cluster_centers_ = np.array([[0.0], [5.0], [10.0]])
    assert model.predict([[4.0], [9.0]]).tolist() == [1, 2]
    model.cluster_centers_[0] = 9
    assert model.predict([[9.0]]).tolist() == [0] and model.score([[9.0]]) == 0
