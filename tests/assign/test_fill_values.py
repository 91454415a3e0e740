"""Values that exceed the others by more than the precision of float32, as netCDF fill values do."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans, MiniBatchKMeans, kmeans_plusplus

ALGORITHMS = ["lloyd", "hamerly", "elkan", "circle", "yinyang"]


def make_filled_rows(fraction, value, d=7, n=1500):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + 6 * rng.normal(size=(30, d))[rng.integers(0, 30, n)]
    rows = rng.choice(np.arange(40, n), max(int(fraction * n), 1), replace=False)
    X[rows, rng.integers(0, 2, len(rows))] = value * rng.choice([1, 1, -1, 0.5], len(rows))
    return X.astype(np.float32 if value < 1e38 else float)


def assert_nearest(X, model):
    sq_distances = np.square(X[:, None].astype(float) - model.cluster_centers_).sum(2)
    assert_allclose(sq_distances[np.arange(len(X)), model.labels_], sq_distances.min(1), 1e-14)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.4])
@pytest.mark.parametrize("value", [1e9, 1e16, 9.97e36, 1e150])
def test_all_algorithms_find_nearest_centers(build, precision, fraction, value):
    X = make_filled_rows(fraction, value)
    models = [KMeans(40, init=X[:40], max_iter=8, tol=0, algorithm=a).fit(X) for a in ALGORITHMS]
    assert_nearest(X, models[0])
    for model in models:
        assert_array_equal(model.cluster_centers_, models[0].cluster_centers_)
        assert_array_equal(model.labels_, models[0].labels_)


def test_bounds_reduce_distance_count(build):
    histories = [
        KMeans(40, init=X[:40], max_iter=12, tol=0, algorithm="hamerly").fit(X).history_
        for X in (make_filled_rows(0, 1), make_filled_rows(0, 9.97e36))
    ]
    assert histories[1]["n_distances"][-1] < 0.3 * histories[0]["n_distances"][0]


@pytest.mark.parametrize("d", [7, 300])
@pytest.mark.parametrize("fraction", [0, 0.01])
def test_kmeans_plusplus_ignores_fill_magnitude(build, d, fraction):
    indices = [
        kmeans_plusplus(make_filled_rows(fraction, 2.0**power, d), 30, random_state=0)[1]
        for power in (40, 120)
    ]
    assert_array_equal(*indices)


@pytest.mark.parametrize(("k", "d", "n"), [(31, 7, 1500), (600, 20, 12_000)])
@pytest.mark.parametrize("effort", ["low", "medium", "high"])
def test_default_fit_isolates_fill_value(k, d, n, effort):
    clean, X = make_filled_rows(0, 1, d, n), make_filled_rows(0, 9.97e36, d, n)
    model = KMeans(k, effort=effort, random_state=0).fit(X)
    assert model.cluster_sizes_[model.labels_[np.abs(X).max(1).argmax()]] == 1
    assert model.inertia_ < 1.03 * KMeans(k - 1, effort=effort, random_state=0).fit(clean).inertia_


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: da.from_array(X, (250, 2))])
@pytest.mark.parametrize("value", [-9999, 9.97e36, -1e150, 1e200])
@pytest.mark.parametrize("weighted", [False, True])
def test_fill_rows_preserve_other_centers_and_inertia(form, value, weighted):
    X = np.random.default_rng(0).normal(size=(607, 2))
    X[600:] = value
    weights = np.random.default_rng(1).random(len(X)) if weighted else np.ones(len(X))
    model = KMeans(6, init=X[[0, 1, 2, 3, 4, -1]]).fit(form(X), sample_weight=weights)
    clean = KMeans(5, init=X[:5]).fit(X[:600], sample_weight=weights[:600])
    assert model.inertia_ == pytest.approx(clean.inertia_, 2e-3)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("value", [9.97e36, -1e150, 1e200])
def test_partial_fit_keeps_fill_center_exact(form, value):
    rng = np.random.default_rng(0)
    model = MiniBatchKMeans(6, random_state=0)
    for _ in range(8):
        X = rng.normal(size=(307, 2))
        X[300:, 0] = value
        model.partial_fit(form(X), sample_weight=rng.random(len(X)))
        assert model.cluster_centers_[model.labels_[-1], 0] == value
        assert model.inertia_ < 200


def test_numeric_tol_uses_total_variance():
    X = make_filled_rows(0, 9.97e36)
    init = np.vstack([X[:5], X[np.abs(X).max(1).argmax()]])
    assert KMeans(6, init=init, tol=1e-4).fit(X).n_iter_ == 1
