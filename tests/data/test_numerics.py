"""Inputs on which rounding, overflow or an unhandled edge case gives a wrong clustering."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from kmfast import KMeans

from .. import reference

pytestmark = pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
SQUARE = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("centers", "spread", "dtype"),
    [
        ([48.85, 152.35] + 0.01 * SQUARE, 5e-4, np.float32),
        (1.8e9 + 10 * np.arange(4)[:, None], 0.5, np.float64),
        (SQUARE * [4e4, 1] - [2e4, 0], 0.05, np.float32),
    ],
    ids=["coordinates", "epoch seconds", "far pairs"],
)
def test_small_distances_at_large_offsets_are_exact(build, form, centers, spread, dtype):
    X, groups = reference.make_blobs(centers, 300, spread, dtype)
    model = KMeans(4, init=centers).fit(form(X))
    assert_array_equal(model.labels_, groups)
    assert_array_equal(model.predict(form(X)), groups)
    expected = reference.compute_sq_distances(X, model.cluster_centers_)
    assert_allclose(model.transform(form(X)), np.sqrt(expected), rtol=1e-5)
    assert -model.score(form(X)) == model.inertia_ == pytest.approx(expected.min(1).sum(), 1e-12)
    assert reference.is_same_partition(KMeans(4, random_state=0).fit(form(X)).labels_, groups)


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [
        (np.float32, 120),
        (np.float32, -125),
        (np.float64, 1020),
        (np.float64, 500),
        (np.float64, -1000),
    ],
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_extreme_magnitudes_are_rescaled(build, form, dtype, exponent, metric):
    X, groups = reference.make_blobs([[4, 4], [-4, 4], [4, -4]], 100, 0.2, dtype)
    scaled = form(np.ldexp(X, exponent))
    unscaled, model = (KMeans(3, random_state=0, metric=metric).fit(x) for x in (form(X), scaled))
    exponent *= metric == "euclidean"
    assert reference.is_same_partition(model.labels_, groups)
    assert_array_equal(model.predict(scaled), unscaled.labels_)
    assert_allclose(model.cluster_centers_, np.ldexp(unscaled.cluster_centers_, exponent), 1e-6)
    expected = np.ldexp(unscaled.transform(form(X)), exponent)
    assert_allclose(model.transform(scaled), expected, 1e-3, 1e-6 * (metric == "cosine"))
    with np.errstate(over="ignore"):
        assert model.inertia_ == pytest.approx(np.ldexp(unscaled.inertia_, 2 * exponent), 1e-5, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_data_value_does_not_affect_other_rows(build, form, dtype):
    X, groups = reference.make_blobs([[0], [5], [np.finfo(dtype).min]], [100, 100, 1], 0.1, dtype)
    model = KMeans(3, init=[[0], [5], [np.finfo(dtype).min]]).fit(form(X))
    assert_array_equal(model.labels_, groups)
    assert_array_equal(model.predict(form(X[groups < 2][:4])), groups[groups < 2][:4])
    assert model.inertia_ == pytest.approx(
        reference.compute_inertia(X, model.cluster_centers_, groups)
    )
    differences = abs(X[groups < 2] - model.cluster_centers_[:2].T)
    assert_allclose(model.transform(form(X))[groups < 2, :2], differences, 1e-4)


@pytest.mark.slow
def test_float32_sums_are_exact(form):
    X = np.tile(np.float32([[0.1], [0.7]]), (4_000_000, 1))
    model = KMeans(2, init=[[0], [1]], max_iter=2).fit(form(X))
    assert_array_equal(model.cluster_centers_, X[:2])


def test_moved_outlier_leaves_no_cancellation_error(build, form):
    X = form(np.array([[0.1], [0.2], [1e17], [1.5e17]]))
    model = KMeans(2, init=[[0.9e17], [1.5e17]], tol=0).fit(X)
    assert_array_equal(model.labels_, [0, 0, 1, 1])
    assert model.cluster_centers_[0, 0] == pytest.approx(0.15, rel=1e-14)


def test_relocated_outlier_leaves_no_cancellation_error(form):
    X = form(np.array([[0.1], [0.2], [1e17]]))
    model = KMeans(2, init=[[0], [-1e18]], max_iter=1).fit(X)
    assert_allclose(model.cluster_centers_, [[0.15], [1e17]], rtol=1e-14)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("init", ["two-phase", "k-means++", "random", "density"])
def test_fewer_distinct_rows_than_clusters_warns(form, init, dtype, metric):
    X = np.repeat(np.random.default_rng(5).random((5, 3)), 400, axis=0).astype(dtype)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(5\)"):
        model = KMeans(8, init=init, metric=metric, random_state=0).fit(form(X))
    assert model.n_iter_ < 10
    assert model.inertia_ < 1e-10


def test_empty_clusters_take_farthest_weighted_rows(form):
    X = form(np.array([[0.0], [4], [-4], [1], [900]]))
    model = KMeans(3, init=[[0], [1e4], [2e4]], max_iter=1).fit(X, sample_weight=[1, 1, 1, 1, 0])
    assert_array_equal(model.cluster_centers_, [[0.5], [4], [-4]])


@pytest.mark.parametrize("init", ["two-phase", "k-means++", "random", "density"])
def test_zero_weight_rows_are_ignored(form, init):
    X, groups = reference.make_blobs([[0], [6], [1e6]], 50, 0.1)
    model = KMeans(2, init=init, random_state=0).fit(form(X), sample_weight=groups < 2)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0, 6], atol=0.1)
    assert_array_equal(model.cluster_sizes_, [50, 50])


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_integer_weights_match_repeated_rows(form, scale):
    rng = np.random.default_rng(0)
    X, counts = rng.random((300, 3)), rng.integers(0, 4, 300)
    weighted = KMeans(6, init=X[:6], tol=0).fit(form(X), sample_weight=counts * scale)
    repeated = KMeans(6, init=X[:6], tol=0).fit(form(np.repeat(X, counts, axis=0)))
    assert_array_equal(np.repeat(weighted.labels_, counts), repeated.labels_)
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ / scale == pytest.approx(repeated.inertia_)
    assert weighted.n_iter_ == repeated.n_iter_


def test_cosine_handles_zero_rows_and_sums(form):
    X = form(np.array([[0.0, 0], [0, 3], [2, 0], [-2, 0]]))
    model = KMeans(2, init=[[0, 1], [0, -1]], metric="cosine", max_iter=1).fit(X)
    assert model.labels_[0] == 0
    assert model.cluster_sizes_.sum() == 3
    assert_array_equal(model.transform(X)[0], [1, 1])
    antipodal = KMeans(1, init=[[0, 5]], metric="cosine").fit(X[2:])
    assert_array_equal(antipodal.cluster_centers_, [[0, 1]])
    assert antipodal.inertia_ == 2
    with pytest.raises(ValueError, match="Row 0 of init is zero"):
        KMeans(2, init=X[:2], metric="cosine").fit(X)


def test_predict_does_not_round_across_dtypes(form):
    model = KMeans.from_centers(np.array([[1 - 1e-9], [1 + 1e-10]]))
    assert_array_equal(model.predict(form(np.ones((20, 1), np.float32))), 1)
    model = KMeans.from_centers(np.float32([[0], [2]]))
    assert_array_equal(model.predict(form(np.full((20, 1), 1 + 1e-12))), 1)


def test_ties_go_to_lowest_index(build, form):
    model = KMeans.from_centers(form(np.array([[1.0, 0], [2, 0]])))
    for n in (1, 40):
        assert_array_equal(model.predict(form(np.tile([1e18, 0], (n, 1)))), 0)


@pytest.mark.parametrize("size", [1e-40, 3.4e38])
def test_fit_handles_float32_extremes(form, size):
    X = np.float32(size) * np.eye(20, dtype=np.float32).repeat(20, axis=0)
    model = KMeans(20, init="density", random_state=0).fit(form(X))
    assert_array_equal(model.transform(form(X)).min(1), 0)
    assert np.isfinite(KMeans("auto", random_state=0).fit(form(X)).cluster_centers_).all()


@pytest.mark.parametrize("n", [3, 20])
def test_huge_row_does_not_hide_tiny_distance(build, form, n):
    X = np.array([[1e-140]] * n + [[1e300]])
    assert (KMeans.from_centers([[0], [1e-140]]).predict(form(X))[:n] == 1).all()


@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_subnormal_weight_gives_unit_center(build, form):
    X = np.array([[1, 0], [1, 1], [1, 1.001], [1, 1.002]] * 3)
    model = KMeans(4, init=X[:4], metric="cosine", max_iter=1)
    model.fit(form(X), sample_weight=[1, 1, 1e-322, 1] * 3)
    assert np.linalg.norm(model.cluster_centers_, axis=1) == pytest.approx(np.ones(4))
    assert (model.predict(form(X)) == model.labels_).all()


def test_float32_underflow_does_not_change_labels(build, form):
    X, centers = np.zeros((10, 2003), np.float32), np.zeros((2, 2003), np.float32)
    X[0, 0], X[1:, 3:] = 1.2e-4, 2e-23
    centers[0, 1], centers[0, 3:], centers[1, 2] = 6e-22, 2e-32, 6e-22 * (1 - 1e-5)
    assert (KMeans.from_centers(centers).predict(form(X))[1:] == 1).all()
