"""Size limits hold, at the minimum cost, on any rows."""

import _thread
import pickle
import threading
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist
from sklearn.datasets import load_sample_image

from kmfast import BalancedKMeans, KMeans

from ..internals import items
from .limited_problems import LIMIT_KINDS, make_limited_problem

DISTRIBUTIONS = ["normal", "skewed", "grid", "mostly equal", "far groups", "sorted", "outlier"]
pytestmark = pytest.mark.filterwarnings("error", "ignore:Number of distinct")


def make_rows(kind, n, d, rng):
    X = rng.normal(size=(n, d))
    if kind == "skewed":
        X = np.exp(2 * X)
    elif kind == "grid":
        X = np.rint(X)
    elif kind == "mostly equal":
        X[rng.random(n) < 0.8] = 1
    elif kind == "far groups":
        X += 1e3 * rng.normal(size=(4, d))[rng.choice(4, n, p=[0.7, 0.2, 0.07, 0.03])]
    elif kind == "sorted":
        X.sort(0)
    elif kind == "outlier":
        X[0] = 1e4
    return X


def make_limits(form, n, k, rng):
    """Return the estimator's parameters, and the equivalent limits per cluster."""
    sizes, margin = 1 + rng.multinomial(n - k, np.ones(k) / k), rng.integers(0, 3, (2, k))
    low, high = {
        "equal": (None, None),
        "max": (None, -(-n // k) + margin[0, 0]),
        "min": (max(n // k - margin[0, 0], 0), None),
        "each": (np.maximum(sizes - margin[0], 0), sizes + margin[1]),
        "no slack": (sizes, sizes),
    }[form]
    params = {"size_min": low, "size_max": high}
    if form == "equal":
        low, high = n // k, -(-n // k)
    return (
        params,
        np.full(k, 0 if low is None else low),
        np.full(k, n + 1 if high is None else high),
    )


def compute_sq_distances(X, model):
    X = np.asarray(X, float)
    if model.metric == "cosine":
        X = X / np.linalg.norm(X, axis=1, keepdims=True)
    return cdist(X, model.cluster_centers_.astype(float), "sqeuclidean")


def compute_min_cost(sq_distances, low, high, weights=None):
    """Solve the linear program, which may split rows."""
    n, k = sq_distances.shape
    weights, unit = np.ones(n) if weights is None else weights, sq_distances.mean() or 1
    cluster_sums, row_sums = (
        sp.kron(np.ones((1, n)), sp.eye(k)),
        sp.kron(sp.eye(n), np.ones((1, k))),
    )
    limits = sp.vstack([cluster_sums, -cluster_sums]), np.append(high, -low)
    return linprog(sq_distances.ravel() / unit, *limits, row_sums, weights).x @ sq_distances.ravel()


def check_optimality(X, model, low, high):
    sq_distances, prices, labels = compute_sq_distances(X, model), model.prices_, model.labels_
    sizes, rows = np.bincount(labels, minlength=len(prices)), np.arange(len(labels))
    assert_array_equal(model.cluster_sizes_, sizes)
    assert ((low <= sizes) & (sizes <= high)).all()
    assert (sizes == high)[prices > 0].all()
    assert (sizes == low)[prices < 0].all()
    totals = sq_distances + prices
    rounding = 1e-11 * (sq_distances[rows, labels] + abs(prices).max()) + 1e-14 * (
        model.metric == "cosine"
    )
    assert (totals[rows, labels] <= totals.min(1) + rounding).all()
    cost = sq_distances[rows, labels].sum()
    assert model.inertia_ * (1 + (model.metric == "cosine")) == pytest.approx(cost, 1e-9, 1e-12)
    return cost, sq_distances


FORMS = ["equal", "max", "min", "each", "no slack"]
problems = st.tuples(
    st.sampled_from(DISTRIBUTIONS),
    st.sampled_from(FORMS),
    st.integers(1, 12),
    st.integers(0, 10**6),
)


@given(problems, st.integers(0, 150), st.sampled_from([1, 2, 5, 40]), st.booleans(), st.booleans())
def test_cost_matches_linear_program(build, problem, extra, d, is_float32, is_cosine):
    kind, form, k, seed = problem
    rng, n = np.random.default_rng(seed), k + extra
    X = (make_rows(kind, n, d, rng) + 0.25).astype(np.float32 if is_float32 else float)
    params, low, high = make_limits(form, n, k, rng)
    metric = "cosine" if is_cosine else "euclidean"
    model = BalancedKMeans(k, **params, metric=metric, random_state=seed).fit(X)
    cost, sq_distances = check_optimality(X, model, low, high)
    assert cost == pytest.approx(
        compute_min_cost(sq_distances, low, high), 1e-6, 1e-6 * sq_distances.mean()
    )


@given(problems, st.integers(0, 600))
def test_assign_matches_assignment_solver(build, problem, extra):
    kind, _, k, seed = problem
    rng, n = np.random.default_rng(seed), k + extra // 2
    X, sizes = make_rows(kind, n, 3, rng), make_limits("no slack", n, k, rng)[1]
    model = BalancedKMeans.from_centers(make_rows(kind, k, 3, rng))
    labels, sq_distances = model.assign(X, sizes, sizes), compute_sq_distances(X, model)
    assert_array_equal(np.bincount(labels, minlength=k), sizes)
    slots = sq_distances.repeat(sizes, 1)
    best = slots[linear_sum_assignment(slots)].sum()
    assert sq_distances[np.arange(n), labels].sum() == pytest.approx(best, 1e-10)


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("n", "d", "k", "form"),
    [(20_000, 3, 30, "equal"), (6000, 64, 40, "max"), (5000, 2, 260, "min"), (700, 4, 650, "each")],
)
def test_prices_certify_larger_fits(build, kind, n, d, k, form):
    rng = np.random.default_rng(0)
    X = make_rows(kind, n, d, rng).astype(np.float32)
    params, low, high = make_limits(form, n, k, rng)
    check_optimality(X, BalancedKMeans(k, **params, max_iter=4, random_state=0).fit(X), low, high)


def test_fit_handles_k_beyond_edge_table():
    X = np.random.default_rng(0).random((4200, 2))
    check_optimality(X, BalancedKMeans(4100, max_iter=1, init=X[:4100]).fit(X), 1, 2)


def test_fit_splits_repeated_pixels():
    pixels = load_sample_image("china.jpg")[::2].reshape(-1, 3).copy()
    pixels[:100_000] = 255
    model = BalancedKMeans(32, random_state=0).fit(pixels)
    check_optimality(pixels, model, len(pixels) // 32, -(-len(pixels) // 32))
    assert (model.cluster_centers_ == 255).all(1).sum() >= 100_000 // model.cluster_sizes_.max() - 1


def test_hash_collisions_do_not_merge_rows(monkeypatch):
    monkeypatch.setattr(items, "hash_rows", lambda rows: np.zeros(len(rows), np.uint64))
    X = make_rows("grid", 600, 2, np.random.default_rng(0))
    check_optimality(X, BalancedKMeans(6, random_state=0).fit(X), 100, 100)


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("fixed", [None, [[9.97e36, 0, 0]]])
def test_fit_handles_fill_values(build, dtype, fixed):
    X = np.random.default_rng(0).normal(size=(3000, 3)).astype(dtype)
    X[7, 1] = 9.97e36 * (fixed is None)
    model = BalancedKMeans(8, size_max=450, fixed_centers=fixed, random_state=0).fit(X)
    check_optimality(X, model, 0, 450)
    assert abs(model.prices_).max() < 100
    check_optimality(X, BalancedKMeans(8, fixed_centers=fixed, random_state=0).fit(X), 375, 375)


@pytest.mark.parametrize("scale", [2.0**-500, 2.0**500])
def test_scale_does_not_change_labels(scale):
    X = np.random.default_rng(0).normal(size=(600, 3))
    unscaled, scaled = (BalancedKMeans(6, init=X[:6] * s).fit(X * s) for s in (1, scale))
    assert_array_equal(scaled.labels_, unscaled.labels_)
    assert_allclose(scaled.prices_ / scale / scale, unscaled.prices_, atol=1e-4)


def test_inactive_limits_match_kmeans():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    unconstrained = KMeans(7, init=X[:7], tol=0).fit(X)
    model = BalancedKMeans(7, size_min=1, size_max=np.inf, init=X[:7], tol=0).fit(X)
    assert_array_equal(model.labels_, unconstrained.labels_)
    assert model.converged_
    assert not model.prices_.any()


@pytest.mark.parametrize("kind", ["normal", "mostly equal", "far groups"])
@pytest.mark.parametrize("weighted", [False, True])
def test_fit_is_thread_independent(build, kind, weighted):
    rng = np.random.default_rng(0)
    X, weights = make_rows(kind, 9000, 32, rng), rng.random(9000) if weighted else None
    serial, parallel = (
        BalancedKMeans(40, max_iter=5, n_threads=n, random_state=0).fit(X, sample_weight=weights)
        for n in (1, 5)
    )
    for name in ("labels_", "cluster_centers_", "prices_", "inertia_"):
        assert_array_equal(getattr(serial, name), getattr(parallel, name))


def test_input_type_does_not_change_fit(tmp_path):
    X = np.random.default_rng(0).integers(0, 50, (900, 3))
    np.save(tmp_path / "rows.npy", np.asfortranarray(X))
    expected = BalancedKMeans(9, random_state=0).fit(X.astype(float))
    frame = pd.DataFrame(X, columns=list("abc"))
    for rows in (X.astype(np.uint8), np.load(tmp_path / "rows.npy", "r"), frame):
        model = pickle.loads(pickle.dumps(BalancedKMeans(9, random_state=0).fit(rows)))
        assert_array_equal(model.labels_, expected.labels_)
        assert_array_equal(model.prices_, expected.prices_)
        assert_array_equal(model.predict(rows), compute_sq_distances(X, model).argmin(1))
        assert_array_equal(np.bincount(model.assign(rows[:90])), 10)


def test_zero_rows_count_under_cosine():
    X = np.random.default_rng(0).normal(size=(120, 3))
    X[::10] = 0
    assert_array_equal(np.bincount(BalancedKMeans(4, metric="cosine").fit_predict(X)), 30)


def test_fixed_centers_meet_limits():
    X, fixed = np.random.default_rng(0).random((900, 2), np.float32), [[0.1, 0.1], [3, 3]]
    model = BalancedKMeans(6, fixed_centers=fixed, n_init=2, random_state=0).fit(X)
    assert_array_equal(model.cluster_centers_[:2], fixed)
    check_optimality(X, model, 150, 150)


WEIGHTS = {
    "even": lambda n, rng: 1 + rng.random(n),
    "counts": lambda n, rng: rng.integers(0, 9, n) * 1.0,
    "skewed": lambda n, rng: np.minimum(rng.pareto(1.2, n), 25),
}


@given(problems, st.sampled_from(list(WEIGHTS)), st.sampled_from([0.002, 0.05, 0.3]))
def test_weighted_cost_is_near_linear_program(build, problem, spread, margin):
    kind, form, k, seed = problem
    rng, n = np.random.default_rng(seed), 60 * k
    X, weights = make_rows(kind, n, 2, rng), WEIGHTS[spread](n, rng)
    mean_weight = weights.sum() / k
    low = 0 if form == "max" else mean_weight * (1 - margin) - 1
    high = 2 * weights.sum() if form == "min" else mean_weight * (1 + margin) + 1
    model = BalancedKMeans(k, size_min=low, size_max=high, max_iter=20, random_state=seed)
    cluster_sums = np.bincount(model.fit_predict(X, sample_weight=weights), weights, k)
    assert low <= cluster_sums.min() <= cluster_sums.max() <= high
    sq_distances = compute_sq_distances(X, model)
    assert model.inertia_ == pytest.approx(weights @ sq_distances[np.arange(n), model.labels_])
    if kind in ("normal", "sorted"):
        best = compute_min_cost(sq_distances, np.full(k, low), np.full(k, high), weights)
        assert model.inertia_ <= best * (1.25 if spread == "skewed" else 1.05)


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
@pytest.mark.parametrize("spread", WEIGHTS)
def test_default_limits_balance_weights(kind, spread):
    rng = np.random.default_rng(0)
    X, weights = make_rows(kind, 3000, 2, rng), WEIGHTS[spread](3000, rng)
    labels = BalancedKMeans(12, random_state=0).fit_predict(X, sample_weight=weights)
    assert np.ptp(np.bincount(labels, weights, 12)) <= np.median(weights)


def test_heavy_row_gets_own_cluster():
    X, weights = np.random.default_rng(0).random((301, 2)), np.append(5000, np.ones(300))
    model = BalancedKMeans(4, random_state=0).fit(X, sample_weight=weights)
    assert sorted(model.cluster_sizes_) == [1, 100, 100, 100]


def test_zero_weight_rows_follow_prices():
    X, weights = np.random.default_rng(0).random((400, 2)), np.tile([0.1, 0.1, 0.1, 0], 100)
    model = BalancedKMeans(5, size_max=6, random_state=0).fit(X, sample_weight=weights)
    assert_array_equal(model.cluster_sizes_, 60)
    totals = compute_sq_distances(X, model) + model.prices_
    assert_allclose(totals[np.arange(400), model.labels_], totals.min(1), atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_weights_meet_tight_limits(seed):
    rng = np.random.default_rng(seed)
    for k, weights in [(2, [3, 3, 2, 2, 2]), (3, [7, 7, 7, 1, 2, 3, 3]), (8, [1, 2, 7] * 80)]:
        X, limit = rng.random((len(weights), 2)), sum(weights) / k
        labels = BalancedKMeans(k, size_max=limit).fit_predict(X, sample_weight=weights)
        assert_array_equal(np.bincount(labels, weights), limit)


@pytest.mark.parametrize(
    ("params", "weights", "message"),
    [
        ({"size_max": 3}, None, r"sum\(size_max\)=9 over n_clusters=3 .* 10 rows"),
        ({"size_max": 3.9}, None, r"sum\(size_max\)=9"),
        ({"size_min": [4, 4, 3]}, None, r"sum\(size_min\)=11 .* 10 rows"),
        (
            {"size_min": 4, "size_max": [5, 3, 5]},
            None,
            "size_min=4 is above size_max=3 in cluster 1",
        ),
        ({"size_max": [0, 9, 9]}, None, "size_max=0 of cluster 0"),
        ({"size_min": [2.2, 0, 0], "size_max": [2.8, 9, 9]}, None, "No whole rows"),
        ({"size_max": [5, 5]}, None, r"shape \(2,\), but there are 3 clusters"),
        *[({"size_min": invalid}, None, "'size_min'") for invalid in (-1, np.nan, "2", True)],
        ({"size_max": 8}, [1] * 9 + [9], "Row 9 weighs 9, above size_max=8"),
        ({"size_max": 4}, [1] * 9 + [4], r"sum\(size_max\)=12 .* 13 in weight"),
        ({"size_max": 10}, [6] * 4 + [0.5] * 6, "Found no assignment"),
        ({}, [0] * 10, "weight of zero"),
        ({"fixed_centers": np.ones((4, 2))}, None, "4 centers, more than n_clusters=3"),
    ],
)
def test_infeasible_limits_raise(params, weights, message):
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(3, **params).fit(np.arange(20).reshape(10, 2), sample_weight=weights)


@pytest.mark.parametrize(("form", "word"), [(sp.csr_array, "sparse"), (da.from_array, "Dask")])
def test_sparse_and_dask_input_raise(form, word):
    X = np.eye(6)
    for call in (BalancedKMeans(2).fit, BalancedKMeans.from_centers(X[:2]).assign):
        with pytest.raises(ValueError, match=word):
            call(form(X))


def test_progress_shows_size_limit_phase(capfd):
    BalancedKMeans(3, progress=True).fit(np.random.default_rng(0).random((50, 2)))
    assert "kmfast enforcing the size limits" in capfd.readouterr().err


def test_interrupt_stops_shortest_paths():
    rng = np.random.default_rng(0)
    model = BalancedKMeans.from_centers(rng.random((20_000, 2)) / 10)
    timer, start_time = threading.Timer(0.7, _thread.interrupt_main), time.perf_counter()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.assign(rng.random((20_000, 2)))
    finally:
        timer.cancel()
    assert time.perf_counter() - start_time < 30


@pytest.mark.parametrize("kind", LIMIT_KINDS)
@pytest.mark.parametrize("seed", range(30))
def test_inertia_is_near_planted_solution(kind, seed):
    problem = make_limited_problem(kind, seed)
    model = BalancedKMeans(problem.n_clusters, **problem.limits, random_state=seed).fit(problem.X)
    assert model.inertia_ <= 1.1 * problem.planted_inertia


@pytest.mark.parametrize("seed", range(10))
def test_skewed_weights_meet_limit_with_one_percent_margin(seed):
    rng = np.random.default_rng(seed)
    weights = np.concatenate([1000 * rng.dirichlet(np.full(8, 0.7)) for _ in range(10)])
    model = BalancedKMeans(10, size_max=1010, random_state=seed)
    labels = model.fit_predict(rng.random((80, 2)), sample_weight=weights)
    assert np.bincount(labels, weights).max() <= 1010


@pytest.mark.parametrize("value", [1e9, 1e20, 9.97e36])
@pytest.mark.parametrize("outlier_count", [1, 5])
def test_outliers_do_not_affect_assignment_of_other_rows(value, outlier_count):
    rng = np.random.default_rng(0)
    X, centers = rng.random((300, 2)), rng.random((6, 2))
    X[:outlier_count, 0] = centers[0, 0] = value
    labels = BalancedKMeans.from_centers(centers).assign(X, size_max=[outlier_count] + [60] * 5)
    assert not labels[:outlier_count].any()
    slots = cdist(X[outlier_count:], centers[1:], "sqeuclidean").repeat(60, 1)
    actual = np.square(X - centers[labels])[outlier_count:].sum()
    assert actual == pytest.approx(slots[linear_sum_assignment(slots)].sum(), 1e-9)
