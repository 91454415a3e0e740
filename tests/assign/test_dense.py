"""Every dense algorithm, build and thread count gives the result of Lloyd's algorithm."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans, TimeSteps

from .. import reference
from ..internals import (
    BUILDS,
    AssignOptions,
    MemoryBudget,
    ThreadPool,
    dense,
    force_quantization,
    isa,
    load_in_memory,
    load_initial_centers,
    make_assigner,
)
from ..problems import BOUNDED_ALGORITHMS, assert_same_fit, fit_problem, problems

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct", "ignore:algorithm='elkan'")


@given(problems(), st.permutations([1, *np.resize([2, 7], len(BOUNDED_ALGORITHMS)).tolist()]))
def test_algorithms_and_threads_give_identical_fits(build, precision, problem, threads):
    lloyd = fit_problem(problem, algorithm="lloyd", n_threads=1)
    reference.assert_nearest(problem.X, lloyd.cluster_centers_, lloyd.labels_, problem.metric)
    for algorithm, n_threads in zip([*BOUNDED_ALGORITHMS, "auto"], threads, strict=True):
        assert_same_fit(fit_problem(problem, algorithm=algorithm, n_threads=n_threads), lloyd)
    assert_array_equal(lloyd.set_params(n_threads=7).predict(problem.X), lloyd.labels_)
    assert_array_equal(lloyd.predict(problem.X[:3]), lloyd.labels_[:3])


@given(problems(), st.sampled_from(BOUNDED_ALGORITHMS), st.sampled_from([None, TimeSteps(eta=0.5)]))
def test_quantization_fallback_preserves_labels(build, monkeypatch, problem, algorithm, time_steps):
    force_quantization(monkeypatch, True)
    models = []
    for has_failed in (lambda *_: False, lambda _, __, n_distances: n_distances % 2):
        monkeypatch.setattr(dense, "has_quantization_failed", has_failed)
        models.append(fit_problem(problem, algorithm=algorithm, time_steps=time_steps))
    reference.assert_nearest(
        problem.X, models[1].cluster_centers_, models[1].labels_, problem.metric
    )
    if time_steps is None:
        assert_same_fit(*models)


@given(problems(kinds=("normal", "blobs", "heavy tails")))
def test_one_iteration_matches_reference(build, problem):
    if problem.metric == "cosine" and problem.X.shape[1] < 3:
        return  # directions repeat, so the last bit of a norm decides ties
    if problem.metric == "cosine" and problem.k == len(problem.X):
        return  # every residual is a rounding error, which relocation ignores
    model = fit_problem(problem, max_iter=1)
    centers = reference.run_lloyd(problem.X, problem.init, 1, problem.weights, problem.metric)[0]
    assert_allclose(model.cluster_centers_, centers, rtol=1e-6, atol=1e-6)
    arguments = problem.X, model.cluster_centers_, model.labels_, problem.weights, problem.metric
    assert model.inertia_ == pytest.approx(
        reference.compute_inertia(*arguments), rel=1e-8, abs=1e-20
    )


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.uint8])
def test_fit_matches_reference(build, dtype, metric, tol):
    rng = np.random.default_rng(1)
    X, weights = (200 * rng.random((900, 5))).astype(dtype), rng.integers(0, 4, 900) * 1.0
    model = KMeans(20, init=X[:20], tol=tol, metric=metric).fit(X, sample_weight=weights)
    centers, labels, n_iter = reference.run_lloyd(X, X[:20], 300, weights, metric, tol)
    assert model.n_iter_ == n_iter
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centers, rtol=1e-6)
    assert_array_equal(model.cluster_sizes_, np.bincount(labels[weights > 0]))


def check_bounds(problem, algorithm, time_steps):
    """Compare the bounds of each pass's examined rows with brute-force distances."""
    with ThreadPool(2) as pool:
        rows = load_in_memory(problem.X, problem.weights, problem.metric, pool)
        centers, magnitude = load_initial_centers(rows, problem.init, problem.k)
        rows = rows.rescale_for_centers(magnitude)
        assigner = make_assigner(rows, centers, AssignOptions(algorithm, time_steps, 100))
        for _ in range(10):
            assigner.assign_rows(centers, all_rows=False)
            state, labels = assigner.state, assigner.labels.values
            is_examined = reference.to_float64(problem.X).any(1) | (problem.metric != "cosine")
            if time_steps:
                is_examined &= state.time_steps.ages[: rows.n_rows] == 0
            distances = np.sqrt(reference.compute_sq_distances(problem.X, centers, problem.metric))
            distances *= assigner.kernel.f32_scale * rows.scaling.scale
            # The reference rounds its unit rows differently.
            tolerance = 1e-15 * assigner.kernel.f32_scale * (problem.metric == "cosine")
            assigned = np.arange(rows.n_rows), labels
            assert (state.upper[: rows.n_rows] >= distances[assigned] - tolerance)[
                is_examined
            ].all()
            distances[assigned] = np.inf
            plan = state.plan
            size = {"elkan": 1, "yinyang": isa.core.VECTOR_WIDTH << plan.group_shift}.get(
                algorithm, problem.k
            )
            ordered = distances if plan.center_order is None else distances[:, plan.center_order]
            nearest = np.minimum.reduceat(ordered, np.arange(0, problem.k, size), axis=1)
            assert (state.lower[: rows.n_rows, : nearest.shape[1]] <= nearest + tolerance)[
                is_examined
            ].all()
            sums, weights = assigner.get_sums()
            centers = rows.compute_means(sums, weights, centers)[0]


@given(problems(), st.sampled_from([None, TimeSteps(eta=0.5)]))
def test_bounds_hold_after_every_pass(build, precision, problem, time_steps):
    for algorithm in BOUNDED_ALGORITHMS:
        check_bounds(problem, algorithm, time_steps)


@given(problems(large_k=True))
def test_yinyang_handles_groups_of_panels(build, monkeypatch, problem):
    monkeypatch.setattr(MemoryBudget, "get_bound_bytes", lambda _: 0)
    assert_same_fit(
        fit_problem(problem, 4, algorithm="yinyang"), fit_problem(problem, 4, algorithm="lloyd")
    )
    check_bounds(problem, "yinyang", None)


@given(problems())
def test_transform_and_score_match_reference(build, problem):
    model = fit_problem(problem, max_iter=2)
    tolerance = 2e-6 if problem.X.dtype == np.float32 else 1e-13
    actual = model.transform(problem.X)
    assert actual.dtype == problem.X.dtype
    reference.assert_transform(actual, problem.X, model.cluster_centers_, problem.metric, tolerance)
    assert model.score(problem.X, sample_weight=problem.weights) == -model.inertia_


@pytest.mark.parametrize("algorithm", BOUNDED_ALGORITHMS)
def test_bounds_reduce_distance_count(build, algorithm):
    X, _ = reference.make_blobs(np.random.default_rng(0).random((100, 4)) * 30, 60)
    histories = {
        name: KMeans(100, init=X[:100], algorithm=name).fit(X).history_
        for name in (algorithm, "lloyd")
    }
    assert histories[algorithm]["n_distances"].sum() < 0.7 * histories["lloyd"]["n_distances"].sum()
    assert (histories["lloyd"]["n_distances"] >= 100 * len(X)).all()
    assert histories["lloyd"]["n_moved"][0] == len(X)
    assert_array_equal(histories[algorithm]["n_moved"], histories["lloyd"]["n_moved"])


def test_quantization_is_rejected_for_dominant_column(monkeypatch):
    monkeypatch.setitem(BUILDS, isa.name, BUILDS["vnni"])
    X = reference.make_blobs(np.random.default_rng(1).standard_normal((200, 200)), 100)[0]
    plans = []
    for scale in (1, 300):
        X[:, 0] *= scale
        rows = load_in_memory(X, None, "euclidean", ThreadPool(1))
        plans.append(make_assigner(rows, X[:256], AssignOptions(n_passes=100)).state.plan)
    assert [plan.quantized for plan in plans] == [True, False]


def test_algorithm_beyond_memory_limit_raises():
    X = np.zeros((20_000_000, 1), np.uint8)
    with pytest.raises(ValueError, match=r"'elkan' needs .* GB.*'hamerly'"):
        KMeans(1_000_000, algorithm="elkan").fit(X)


def test_precision_fixture_forces_quantization(precision):
    rows = load_in_memory(np.eye(20), None, "euclidean", ThreadPool(1))
    plan = make_assigner(rows, rows.X, AssignOptions()).state.plan
    assert plan.quantized == (precision == "8-bit")


def test_wide_rows_are_scored_in_column_blocks(build):
    X = np.random.default_rng(0).normal(size=(77, 5003)).astype("f")
    X[:, -3:] *= 100  # so that the last column block decides
    X = np.tile(X, (8, 1))[:-3]
    model = KMeans(37, init=X[:37], max_iter=2, algorithm="lloyd").fit(X)
    reference.assert_nearest(X, model.cluster_centers_, model.labels_, "euclidean")


@pytest.mark.parametrize("d", [31, 32, 100, 257])
def test_codes_of_equal_sign_do_not_overflow(build, precision, d):
    """These codes give the largest possible sums in a tile."""
    rng = np.random.default_rng(0)
    signs = np.vstack([np.ones((1, d)), rng.choice([-1.0, 1.0], (19, d))])
    centers = np.vstack([signs, -signs])
    X = centers[np.arange(640) // 2 % 40] * rng.uniform(0.97, 1, (640, d))
    X[1::2] *= -1  # which keeps the origin near 0
    model = KMeans(40, init=centers, max_iter=1, algorithm="hamerly").fit(X)
    reference.assert_nearest(X, model.cluster_centers_, model.labels_, "euclidean")
