"""The number of clusters from the data."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from kmfast import KMeans, select_centers

from .. import reference
from ..internals import compute_last_psi, resolution

LINE_CENTERS = 10.0 * np.arange(12)[:, None] * [1, 0.5]


def count_clusters(X, **params):
    return select_centers(X, random_state=0, **params).n_clusters


@pytest.mark.parametrize(("d", "k"), [(1, 3), (2, 2), (2, 30), (10, 7), (100, 20)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_auto_finds_separated_groups(d, k, form):
    rng = np.random.default_rng(k)
    centers = rng.standard_normal((k, d)) * 4
    centers[:, 0] = 12 * np.arange(k)
    X, groups = reference.make_blobs(centers, rng.integers(40, 200, k))
    model = KMeans("auto", random_state=0).fit(form(X))
    assert model.n_clusters_ == k
    assert reference.is_same_partition(model.labels_, groups)


@pytest.mark.parametrize("d", [1, 2, 6])
@pytest.mark.parametrize("rounding", [np.asarray, np.round, lambda X: np.log1p(abs(X).round())])
@pytest.mark.parametrize("shape", ["standard_normal", "random", "standard_exponential"])
def test_unimodal_rows_are_one_cluster(d, rounding, shape):
    X = getattr(np.random.default_rng(0), shape)((3000, d)) * (5 if shape == "random" else 1)
    assert count_clusters(rounding(X)) == 1


def test_rounded_groups_stay_separate():
    assert count_clusters(reference.make_blobs(LINE_CENTERS[:4], 500)[0].round()) == 4
    X = np.random.default_rng(0).standard_normal((1000, 2))
    assert count_clusters(np.column_stack([X, 50 * (np.arange(1000) % 2)])) == 2


@pytest.mark.parametrize("gate", ["local", "sequential"])
def test_result_is_invariant_to_scale_and_shift(gate):
    X, _ = reference.make_blobs(LINE_CENTERS, 100)
    expected = select_centers(X, gate, random_state=0)
    for scale, shift in [(1e-200, 0), (1e200, 0), (3, 1e6)]:
        actual = select_centers(X * scale + shift, gate, random_state=0)
        assert_array_equal(actual.trace["kept"], expected.trace["kept"])
        assert_allclose((actual.centers - shift) / scale, expected.centers, atol=1e-6)


def test_zero_weights_exclude_groups():
    X, groups = reference.make_blobs(LINE_CENTERS[:4], 200)
    assert count_clusters(X, sample_weight=groups > 0) == 3
    assert count_clusters(X, sample_weight=(1 + groups) * 1e-9) == 4


def test_cosine_ignores_row_norms():
    X, _ = reference.make_blobs(10 * np.eye(3), 200)
    assert (
        count_clusters(X * np.random.default_rng(0).lognormal(0, 3, (600, 1)), metric="cosine") == 3
    )


def test_trace_has_entry_per_candidate():
    result = select_centers(reference.make_blobs(LINE_CENTERS, 100)[0], random_state=0)
    is_accepted, psi = result.trace["kept"], result.trace["psi"]
    assert is_accepted.sum() == result.n_clusters == 12
    assert len(is_accepted) == len(result.picks) == len(result.trace["density"])
    assert (psi[is_accepted] <= 0).all()
    assert (psi[~is_accepted] > 0).all()
    assert not result.hit_bound


@pytest.mark.parametrize(("gate", "max_clusters"), [("local", 1), ("local", 5), ("sequential", 1)])
def test_reaching_max_clusters_warns(gate, max_clusters):
    X, _ = reference.make_blobs(LINE_CENTERS, 100)
    with pytest.warns(ConvergenceWarning, match="bound"):
        result = select_centers(X, gate, max_clusters, random_state=0)
    assert result.hit_bound
    assert result.n_clusters == max_clusters


@pytest.mark.filterwarnings("error")
def test_sufficient_max_clusters_does_not_warn():
    assert count_clusters(reference.make_blobs(LINE_CENTERS, 100)[0], max_clusters=12) == 12


def test_sequential_gate_matches_worked_example():
    X, _ = reference.make_blobs([[0, 0], [10, 0], [5, 9]], 100, 0.5)
    result = select_centers(X, "sequential")
    assert result.trace["kept"].tolist() == [True, True, True, False]
    # Memberships (0.8, 0.2) and (0, 1): p(0) = 0.4, p(1) = 0.6 and p(0, 1) = 0.08.
    assert compute_last_psi(np.array([[1.0, 4], [9, 0]])) == pytest.approx(
        0.08 * np.log2(0.08 / 0.24)
    )


@pytest.mark.parametrize("gate", ["local", "sequential"])
@pytest.mark.parametrize("n", [1, 3, 500])
@pytest.mark.filterwarnings("error")
def test_identical_rows_are_one_cluster(gate, n):
    assert_array_equal(select_centers(np.full((n, 2), 3.0), gate).centers, [[3, 3]])


@pytest.mark.parametrize(
    "invalid", [{"gate": "x"}, {"max_clusters": 0}, {"radius": 0}, {"metric": "x"}]
)
def test_invalid_parameter_raises(invalid):
    with pytest.raises(ValueError, match=repr(*invalid)):
        select_centers(LINE_CENTERS, **invalid)


FIVE_CENTERS = np.array([[0, 0], [10, 0], [0, 10], [10, 10], [20, 5]])


@pytest.mark.parametrize("size", [300, -9999, 1e12, 1e300])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_outliers_get_separate_centers(size, form):
    X, groups = reference.make_blobs(FIVE_CENTERS, 600)
    X[0, 0], X[1, 1], groups[:2] = size, size, [5, 6]
    assert reference.is_same_partition(KMeans("auto", random_state=0).fit(form(X)).labels_, groups)


@pytest.mark.parametrize("outlier_count", [5, 40, 150])
@pytest.mark.filterwarnings("ignore:The search for centers")
def test_outliers_of_mixed_magnitude_preserve_groups(outlier_count):
    X, _ = reference.make_blobs(FIVE_CENTERS, 600)
    X[:outlier_count, 0] = np.geomspace(100, 1e6, outlier_count)
    centers = select_centers(X, random_state=0).centers
    inlier_centers = centers[centers[:, 0] < 50]
    assert len(inlier_centers) == 5
    assert np.linalg.norm(inlier_centers[:, None] - FIVE_CENTERS, axis=2).min(0).max() < 2


@pytest.mark.parametrize("max_clusters", [3, 5, 6])
def test_outliers_respect_max_clusters(max_clusters):
    X, _ = reference.make_blobs(FIVE_CENTERS, 100)
    X[:2, 0] = 9999, -9999
    with pytest.warns(ConvergenceWarning, match="bound"):
        result = select_centers(X, max_clusters=max_clusters, random_state=0)
    assert result.n_clusters == result.trace["kept"].sum() == max_clusters


@pytest.mark.parametrize(
    "make_weights",
    [
        lambda rng, n: np.r_[1e9, np.ones(n - 1)],
        lambda rng, n: np.where(rng.random(n) < 0.02, 1000, 1),
        lambda rng, n: rng.lognormal(0, 3, n),
        lambda rng, n: rng.zipf(1.5, n),
    ],
)
@pytest.mark.parametrize("k", [1, 5])
def test_heavy_weights_preserve_group_count(make_weights, k):
    X, _ = reference.make_blobs(FIVE_CENTERS[:k], 200)
    assert count_clusters(X, sample_weight=make_weights(np.random.default_rng(0), len(X))) == k


def test_weight_peaks_are_clusters():
    X = np.random.default_rng(0).uniform(-10, 10, (5000, 2))
    assert count_clusters(X, sample_weight=np.exp(-np.square(abs(X) - [3, 0]).sum(1) / 2)) == 2


@pytest.mark.parametrize("repeats", [np.full(150, 30), 1 + np.arange(150) ** 2 // 10])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_repeats_act_as_weights(repeats, form, metric):
    X, _ = reference.make_blobs(12 * np.eye(5), 30)
    repeated = X.repeat(repeats, 0)
    assert count_clusters(form(X), sample_weight=repeats, metric=metric) == 5
    assert count_clusters(form(repeated), metric=metric) == 5
    assert count_clusters(form(np.random.default_rng(0).permutation(repeated)), metric=metric) == 5


def test_repeats_in_dask_blocks_act_as_weights():
    da = pytest.importorskip("dask.array")
    X, _ = reference.make_blobs(FIVE_CENTERS, 30)
    assert count_clusters(da.from_array(X.repeat(300, 0), (10_000, 2))) == 5


def test_counts_of_rounded_rows_preserve_groups():
    X = reference.make_blobs([[0], [5], [10]], 3000)[0].round()
    cells, counts = np.unique(X, axis=0, return_counts=True)
    assert count_clusters(X) == count_clusters(cells, sample_weight=counts) == 3


@pytest.mark.parametrize("gate", ["local", "sequential"])
@pytest.mark.parametrize("n", [2, 3, 7, 40])
@pytest.mark.filterwarnings("ignore:The search for centers")
def test_no_more_clusters_than_distinct_rows(gate, n):
    X = np.random.default_rng(n).standard_normal((n, 3))
    assert count_clusters(X.repeat(200, 0), gate=gate) <= n


def test_many_groups_are_counted():
    centers = np.random.default_rng(0).uniform(-10, 10, (600, 10))
    result = select_centers(reference.make_blobs(centers, 14, 0.1)[0], random_state=0)
    assert (result.n_clusters, result.hit_bound) == (600, False)


def test_more_groups_than_the_sample_supports_hit_the_bound():
    centers = np.random.default_rng(0).uniform(-10, 10, (400, 10))
    with pytest.warns(ConvergenceWarning, match="bound"):
        assert select_centers(reference.make_blobs(centers, 5, 0.1)[0], random_state=0).hit_bound


def make_lattice(side_length, column_count):
    return np.indices([side_length] * column_count).reshape(column_count, -1).T


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("side_length", "column_count", "size"), [(23, 2, 26), (9, 3, 20)])
def test_select_centers_counts_grid_groups(side_length, column_count, size):
    centers = 6.5 * make_lattice(side_length, column_count)
    assert count_clusters(reference.make_blobs(centers, size)[0]) == pytest.approx(
        len(centers), rel=0.01
    )


def test_select_centers_warns_of_unresolved_groups(monkeypatch):
    monkeypatch.setattr(resolution, "MAX_GROUPS", 100)
    X, _ = reference.make_blobs(6 * make_lattice(24, 2), 24)
    with pytest.warns(ConvergenceWarning, match="bound"):
        assert select_centers(X, random_state=0).hit_bound


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(2, 1), (3, 2), (9, 1), (15, 4), (40, 30)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_select_centers_counts_repeated_points(shape, form):
    rng = np.random.default_rng(0)
    points, counts = rng.normal(0, 50, shape), rng.integers(30, 300, shape[0])
    assert count_clusters(form(points.repeat(counts, 0))) == len(points)
    assert count_clusters(form(points), sample_weight=counts) == len(points)


def test_select_centers_counts_repeated_points_among_other_rows():
    rng = np.random.default_rng(0)
    points = np.array([[-20, 3], [31, -17], [4, 45]]).repeat(100, 0)
    assert count_clusters(np.vstack([reference.make_blobs(FIVE_CENTERS, 200)[0], points])) == 8
    assert count_clusters(np.vstack([points, rng.normal(0, 20, (12, 2))])) == 3
    assert count_clusters(np.vstack([points, rng.normal(points[::25], 0.2)])) == 3
    with pytest.warns(ConvergenceWarning, match="bound"):
        assert count_clusters(points, max_clusters=2) == 2


@pytest.mark.parametrize(("levels", "column_count"), [(2, 1), (2, 3), (5, 1), (5, 2), (7, 2)])
@pytest.mark.parametrize("encode", [np.asarray, np.log1p, lambda X: (X - X.mean()) / X.std()])
def test_select_centers_finds_one_cluster_in_lattice(levels, column_count, encode):
    cells = encode(make_lattice(levels, column_count))
    assert (
        count_clusters(cells.repeat(80, 0))
        == count_clusters(cells, sample_weight=np.full(len(cells), 80))
        == 1
    )


def test_select_centers_counts_groups_beside_float64_maximum():
    X, _ = reference.make_blobs(FIVE_CENTERS, 200)
    X[:20] = np.finfo(np.float64).min
    assert count_clusters(X) == 6


def test_select_centers_does_not_copy_wide_rows():
    X = np.random.default_rng(0).random((100, 150_000))
    X[:30] += 1
    tracemalloc.start()
    result = select_centers(X, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes
    centers = result.centers[np.argsort(result.centers[:, 0])]
    assert_allclose(centers, [X[30:].mean(0), X[:30].mean(0)])
