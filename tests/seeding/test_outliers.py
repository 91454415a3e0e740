"""Outliers, sentinels and repeated rows must cost neither inertia nor much work."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from kmfast import KMeans, MiniBatchKMeans, k_means, k_means_many

from .. import reference
from ..internals import plan_dense


def make_normal_rows(row_count, column_count, dtype=np.float32):
    return np.random.default_rng(0).standard_normal((row_count, column_count), dtype)


@pytest.mark.parametrize("outlier", [3e4, 2**31 - 1, 1e12, 1e30])
@pytest.mark.parametrize("effort", ["low", "medium"])
def test_tree_finds_groups_despite_outlier(build, effort, outlier):
    sizes = 3 + 1000 // np.arange(1, 521)
    X, groups = reference.make_blobs(20 * make_normal_rows(520, 32), sizes, dtype=np.float32)
    row = np.argmax(groups == 0)
    X[row], groups[row] = outlier, 520
    model = KMeans(521, effort=effort, random_state=0).fit(X)
    assert reference.is_same_partition(model.labels_, groups)


@pytest.mark.parametrize("sentinel", [-9999, 2**31 - 1, 9.97e36])
@pytest.mark.parametrize("fraction", [0.2, 0.5, 0.8])
def test_tree_needs_few_exact_iterations_with_sentinel_column(fraction, sentinel):
    X = make_normal_rows(12_000, 16)
    X[np.random.default_rng(1).random(len(X)) < fraction, 0] = sentinel
    model = KMeans(520, random_state=0).fit(X)
    assert model.n_iter_ <= 8
    assert (
        model.inertia_ < KMeans(520, init="k-means++", max_iter=10, random_state=0).fit(X).inertia_
    )


def test_auto_tol_is_not_inflated_by_sentinel_in_half_of_rows():
    X = make_normal_rows(4000, 3, np.float64)
    X[::2, 0] = -99_999
    auto, exact = (KMeans(40, init=X[:40], tol=tol).fit(X).inertia_ for tol in ("auto", 0))
    assert auto < 1.005 * exact


@pytest.mark.parametrize("algorithm", plan_dense.ALGORITHMS)
def test_zero_weight_outliers_get_exact_labels(build, algorithm):
    X, weights = make_normal_rows(3000, 3, np.float64), np.arange(3000) % 2
    init = X[1:120:2].copy()
    expected = KMeans(60, init=init).fit(X[1::2])
    X[::2] *= 1e7
    model = KMeans(60, init=init, algorithm=algorithm).fit(X, sample_weight=weights)
    reference.assert_nearest(X, model.cluster_centers_, model.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    if algorithm == "lloyd":  # no float64 distance is computed for them during the iterations
        assert model.history_["n_distances"].max() < 1.6 * len(X) * 60


@pytest.mark.parametrize("algorithm", plan_dense.ALGORITHMS)
@pytest.mark.parametrize("value", [1e160, 1e300, -np.finfo(float).max])
def test_extreme_row_does_not_disable_float32_scores(build, value, algorithm):
    X = make_normal_rows(2000, 8, np.float64)
    expected = KMeans(50, init=X[1:51], tol=0, max_iter=5).fit(X[1:])
    X[0] = value
    model = KMeans(51, init=X[:51], tol=0, max_iter=5, algorithm=algorithm).fit(X)
    np.testing.assert_array_equal(model.labels_, np.append(0, expected.labels_ + 1))
    assert model.history_["n_distances"][0] < 1.1 * len(X) * 51


@pytest.mark.parametrize(("exponent", "n_clusters"), [(2, 64), (1.2, 150)])
def test_low_effort_separates_frequent_one_hot_categories(exponent, n_clusters):
    probabilities = np.arange(1.0, 301) ** -exponent
    categories = np.random.default_rng(0).choice(300, 8000, p=probabilities / probabilities.sum())
    rare_counts = np.sort(np.bincount(categories))[: 1 - n_clusters]
    optimum = rare_counts.sum() - np.square(rare_counts).sum() / rare_counts.sum()
    X = np.eye(300, dtype=np.float32)[categories]
    assert KMeans(n_clusters, effort="low", random_state=0).fit(X).inertia_ < 1.15 * optimum


@pytest.mark.parametrize("compute_labels", [True, False])
def test_codebook_center_equals_fill_value(compute_labels):
    X = make_normal_rows(30_000, 8)
    X[7] = 1e20
    params = {"effort": "low", "compute_labels": compute_labels, "random_state": 0}
    assert (k_means_many(X[None], 256, **params)[0][0] == X[7]).all(1).sum() == 1


@pytest.mark.parametrize("compute_labels", [True, False])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, **params: KMeans(256, effort="low", **params).fit(X),
        lambda X, **params: k_means(X, 256, **params),
        lambda X, **params: MiniBatchKMeans(256, **params).fit(X),
    ],
    ids=["low", "medium", "minibatch"],
)
def test_too_few_distinct_rows_warn(fit, compute_labels):
    X = np.tile(make_normal_rows(200, 32), (70, 1))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(200\)"):
        fit(X, compute_labels=compute_labels, random_state=0)


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_stream_recovers_from_constant_first_batch(noise):
    X, groups = reference.make_blobs(10 * make_normal_rows(60, 32), 50)
    model = MiniBatchKMeans(61, random_state=0).partial_fit(noise * X[:500])
    for batch in np.split(X, 3):
        model.partial_fit(batch)
    assert reference.is_same_partition(model.predict(X), groups)


def test_fit_without_exact_iterations_reports_no_algorithm():
    X = make_normal_rows(12_000, 16)
    model = KMeans(520, effort="low", compute_labels=False, random_state=0).fit(X)
    assert (model.n_iter_, model.algorithm_) == (0, None)
    assert MiniBatchKMeans(520, max_iter=2, random_state=0).fit(X).n_iter_ == 2
