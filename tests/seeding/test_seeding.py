"""k-means++ and two-phase initializations."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from kmfast import KMeans, TwoPhase, kmeans_plusplus

from .. import reference
from ..internals import NAMED_INITS, ThreadPool, budget, kmeanspp, load_in_memory, merge, partition
from ..problems import problems

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")
GRID = 8.0 * np.stack(np.meshgrid(range(7), range(7)), -1).reshape(-1, 2)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("trials", [None, 1, 40])
def test_kmeans_plusplus_matches_scikit_learn(build, precision, form, trials):
    rng = np.random.default_rng(0)
    X, weights = form(rng.standard_normal((3000, 5))), rng.integers(0, 3, 3000)
    actual, expected = (
        draw(X, 30, sample_weight=weights, random_state=1, n_local_trials=trials)
        for draw in (kmeans_plusplus, sklearn.cluster.kmeans_plusplus)
    )
    assert_array_equal(actual[1], expected[1])
    assert_array_equal(actual[0], expected[0])


def test_kmeans_plusplus_is_thread_safe():
    def draw_indices(seed):
        return kmeans_plusplus(GRID, 30, random_state=seed)[1]

    seeds = [0, np.uint32(2**32 - 1), 1, 0] * 20
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            list(pool.map(draw_indices, seeds)), [draw_indices(RandomState(s)) for s in seeds]
        )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@pytest.mark.parametrize("d", [1, 300])
def test_gains_below_float32_precision_are_resolved(build, precision, form, scale, d):
    X = np.zeros((600, d))
    X[1:, -1] = scale * np.r_[1, -1 - 1e-11, 1e30, np.zeros(596)]
    with ThreadPool(2) as pool:
        rows = load_in_memory(form(X), None, "euclidean", pool)
        kernel = kmeanspp.make_kmeanspp_kernel(rows, np.full(600, np.inf), 3)
        kernel.select_first_center(0)
        assert kernel.select_candidates([1, 2, 2, 1, 1, 1, 0, 4], 2) == [1, 2, 4]


@given(st.one_of(problems(), problems(sparse=True)))
def test_kernel_tracks_min_distances(build, precision, problem):
    rng = np.random.default_rng(0)
    with ThreadPool(2) as pool:
        rows = load_in_memory(problem.X, problem.weights, problem.metric, pool)
        weights, min_sq_dist = rows.apply_weights(), np.full(rows.n_rows, np.inf)
        points = reference.to_float64(problem.X, problem.metric) * rows.scaling.scale
        kernel, indices = kmeanspp.make_kmeanspp_kernel(rows, min_sq_dist, 11), [0]
        kernel.select_first_center(0)
        tolerance = 1e-12 * (problem.metric == "cosine")
        for _ in range(5):
            candidates = kernel.sample_candidates(rng.random(9))
            assert weights[candidates].all()
            gains = np.maximum(
                min_sq_dist[:, None] - reference.compute_sq_distances(points, points[candidates]), 0
            )
            error = 1e-10 * (weights @ min_sq_dist) + tolerance
            gains = weights @ gains
            best_candidates = kernel.select_candidates(candidates, 3)
            actual = np.zeros(3)
            actual[np.array(best_candidates, int) // 3] = gains[best_candidates]
            assert_allclose(actual, gains.reshape(3, 3).max(1), atol=error)
            kernel.add_centers([2, 7])
            indices += candidates[2], candidates[7]
            assert_allclose(
                min_sq_dist,
                reference.compute_sq_distances(points, points[indices]).min(1),
                1e-10,
                tolerance,
            )


@given(
    st.one_of(problems(), problems(sparse=True)),
    st.sampled_from([*NAMED_INITS, TwoPhase(0.3, 1.5), TwoPhase(0.5, rule="rank")]),
)
def test_any_init_is_thread_independent(build, problem, init):
    first, second = (
        KMeans(problem.k, init=init, metric=problem.metric, max_iter=2, random_state=0, n_threads=n)
        .fit(problem.X, sample_weight=problem.weights)
        for n in (1, 7)
    )  # fmt: skip
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    reference.assert_nearest(problem.X, first.cluster_centers_, first.labels_, problem.metric)


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_merge_matches_greedy_reference(build, alpha):
    rng = np.random.default_rng(0)
    points, weights, spreads = (
        rng.random((30, 3)),
        rng.random(30) + 0.1,
        rng.random(30) / 9,
    )
    actual = merge.merge_centers(
        load_in_memory(points, weights, "euclidean", ThreadPool(1)), 8, None, alpha, spreads
    )
    clusters = list(zip(points, weights, spreads, strict=True))

    def compute_merge(i, j):
        (c, m, s), (e, n, t) = clusters[i], clusters[j]
        ward = m * n / (m + n) * ((c - e) ** 2).sum()
        return (
            alpha * ward + (1 - alpha) * (s + t),
            i,
            j,
            ((m * c + n * e) / (m + n), m + n, s + t + ward),
        )

    while len(clusters) > 8:
        _, i, j, clusters[i] = min(
            compute_merge(i, j) for j in range(len(clusters)) for i in range(j)
        )
        del clusters[j]
    assert_allclose(actual[0], [center for center, _, _ in clusters])


@pytest.mark.parametrize(("alpha", "expected"), [(1, [0, 30]), (0, [10, 13])])
def test_rank_keeps_outer_or_compact_candidates(alpha, expected):
    X = np.array([[-0.3], [0.3], [9.9], [10.1], [12.8], [13.2], [29.6], [30.4]])
    candidates = TwoPhase(rule="rank").candidates(X, 2, random_state=0)
    assert_allclose(candidates.weights, 2)
    assert_allclose(np.sort(candidates.reduce(alpha).ravel()), expected, atol=1e-12)


def test_candidates_reduce_like_fit():
    X, _ = reference.make_blobs(GRID, 200, 3)
    candidates = TwoPhase().candidates(X, 10, random_state=3)
    for alpha in (1, 0.2, 1):
        fitted = KMeans(10, init=TwoPhase(alpha), random_state=3).fit(X)
        assert_array_equal(KMeans(10, init=candidates.reduce(alpha)).fit(X).labels_, fitted.labels_)
    assert candidates.weights.sum() == pytest.approx(len(X), rel=0.05)


@pytest.mark.parametrize("init", ["two-phase", TwoPhase(start="box", oversample=6)])
@pytest.mark.parametrize("seed", range(5))
def test_single_run_finds_every_group(init, seed):
    X, groups = reference.make_blobs(GRID, 150, 0.7, seed=seed)
    assert reference.is_same_partition(
        KMeans(49, init=init, random_state=seed).fit(X).labels_, groups
    )


def test_merge_in_groups_finds_every_group(monkeypatch):
    monkeypatch.setattr(merge, "MAX_GROUP_SIZE", 40)
    X, groups = reference.make_blobs(GRID, 100, 0.3)
    model = KMeans(49, random_state=0).fit(X)
    assert len(set(zip(model.labels_, groups, strict=True))) <= 51


@pytest.mark.parametrize("seed", range(10))
def test_small_distant_group_gets_center(seed):
    X, groups = reference.make_blobs([[0, 0], [30, 0], [0, 2e4]], [25_000, 25_000, 3], seed=seed)
    assert reference.is_same_partition(KMeans(3, random_state=seed).fit(X).labels_, groups)


def test_two_phase_has_lower_inertia_than_ten_kmeans_plusplus_runs():
    X = load_digits().data
    baseline = KMeans(100, init="k-means++", n_init=10, random_state=0).fit(X)
    assert KMeans(100, random_state=0).fit(X).inertia_ < baseline.inertia_


@pytest.mark.parametrize("k", [39, 40])
def test_k_near_n_leaves_no_empty_cluster(k):
    assert (
        KMeans(k, random_state=0).fit(np.random.default_rng(0).random((40, 2))).cluster_sizes_.all()
    )


def test_callable_init_gets_read_only_rows():
    def init(X, n_clusters, random_state):
        assert not X.flags.writeable
        calls.append(random_state.randint(9))
        return X[:n_clusters]

    calls = []
    KMeans(3, init=init, random_state=0).fit(GRID)
    assert len(calls) == 10
    assert GRID.flags.writeable


@pytest.mark.parametrize(
    "invalid",
    [{"alpha": 1.1}, {"oversample": 0.5}, {"rule": "x"}, {"start": "x"}, {"sample_size": 0}],
)
def test_invalid_parameter_raises(invalid):
    with pytest.raises(ValueError, match=repr(*invalid)):
        TwoPhase(**invalid)


def test_candidates_copy_rows_and_pickle():
    X = np.random.default_rng(0).random((1000, 3))
    candidates = TwoPhase().candidates(X, np.uint8(130), random_state=0)
    expected = candidates.reduce()
    X[:] = np.nan
    assert_array_equal(pickle.loads(pickle.dumps(candidates)).reduce(), expected)


@pytest.mark.parametrize("init", ["two-phase", "density"])
@pytest.mark.parametrize("values", [2**16, 2**19])
def test_sample_memory_is_bounded_for_wide_rows(monkeypatch, init, values):
    monkeypatch.setattr(partition, "MAX_SAMPLE_VALUES", values)
    monkeypatch.setattr(budget, "BASE_BYTES", 0)
    X, groups = reference.make_blobs(40 * np.eye(12, 1000), 400)
    tracemalloc.start()
    try:
        model = KMeans(12, init=init, random_state=0, n_threads=1).fit(X)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 3
    finally:
        tracemalloc.stop()
    assert init == "density" or reference.is_same_partition(model.labels_, groups)
