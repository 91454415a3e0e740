"""The tree initialization, `effort`, and the stopping rule."""

import mmap
import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans, MiniBatchKMeans, TwoPhase

from .. import reference
from ..internals import arrays, budget, initialization, kmeanspp, presets, quantized_view, tree
from ..problems import problems
from .skewed import PROBLEMS

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")
EFFORTS = ["low", "medium", "high"]
GAUSSIAN = (
    np.random.default_rng(0).standard_normal((20_000, 24), np.float32) / np.arange(2, 26) ** 0.5
)


@pytest.fixture(autouse=True)
def force_tree(monkeypatch):
    monkeypatch.setattr(presets, "MIN_TREE_CLUSTERS", 2)
    monkeypatch.setattr(presets, "MAX_FLAT_CLUSTERS", 1)
    monkeypatch.setattr(initialization, "estimate_plan_ns", lambda *_: 1e18)


@given(problems(), st.sampled_from(EFFORTS), st.sampled_from([3, 300]))
def test_tree_is_thread_independent(build, monkeypatch, problem, effort, children):
    monkeypatch.setattr(tree, "MAX_CHILDREN", children)
    first, second = (
        KMeans(problem.k, effort=effort, metric=problem.metric, random_state=0, n_threads=n)
        .fit(problem.X, sample_weight=problem.weights)
        for n in (1, 5)
    )  # fmt: skip
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    reference.assert_nearest(problem.X, first.cluster_centers_, first.labels_, problem.metric)
    arguments = problem.X, first.cluster_centers_, first.labels_, problem.weights, problem.metric
    assert first.inertia_ == pytest.approx(
        reference.compute_inertia(*arguments), rel=1e-8, abs=1e-20
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_inertia_decreases_with_effort(build, metric):
    baseline = KMeans(100, init="k-means++", metric=metric, random_state=0).fit(GAUSSIAN)
    low, medium, high = (
        KMeans(100, effort=effort, metric=metric, random_state=0, n_threads=2)
        .fit(GAUSSIAN)
        .inertia_
        for effort in EFFORTS
    )
    assert high < medium < min(low, baseline.inertia_)
    assert low < 1.03 * baseline.inertia_


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("effort", EFFORTS[:2])
@pytest.mark.parametrize("copies", [1, 6])
def test_skewed_groups_get_centers(problem, effort, copies):
    X, groups, weights = problem()
    X = np.tile(X, copies)
    model = KMeans(groups.max() + 1, effort=effort, compute_labels=False, random_state=0)
    assert reference.is_same_partition(model.fit(X, sample_weight=weights).predict(X), groups)


@pytest.mark.parametrize("effort", EFFORTS[:2])
@pytest.mark.parametrize("form", [np.float32, lambda X: X * 1e200 + 1e203, lambda X: X + 1e9])
def test_many_separated_groups_get_centers(effort, form):
    X, groups = reference.make_blobs(np.random.default_rng(0).standard_normal((700, 32)), 30, 0.1)
    model = KMeans(700, effort=effort, random_state=0).fit(form(X))
    assert reference.is_same_partition(model.labels_, groups)


def test_groups_below_float32_precision_use_flat_init():
    group_centers = np.random.default_rng(0).standard_normal((60, 20))
    X, groups = reference.make_blobs(group_centers + 1e7 * (np.arange(60) % 2)[:, None], 100, 0.01)
    assert reference.is_same_partition(KMeans(60, random_state=0).fit(X).labels_, groups)


def test_rows_beyond_view_budget_get_swap_search(monkeypatch):
    monkeypatch.setattr(budget, "BASE_BYTES", 0)
    monkeypatch.setattr(quantized_view, "BUDGET_BYTES_PER_ROW", 2)
    X, groups = reference.make_blobs(30 * np.eye(20), [5000] * 17 + [3] * 3, 0.1)
    assert reference.is_same_partition(KMeans(20, random_state=0).fit(X).labels_, groups)


@pytest.mark.parametrize("effort", EFFORTS)
def test_compute_labels_does_not_change_centers(effort):
    labeled, unlabeled = (
        KMeans(50, effort=effort, compute_labels=compute_labels, random_state=0).fit(GAUSSIAN)
        for compute_labels in (True, False)
    )
    assert_array_equal(unlabeled.cluster_centers_, labeled.cluster_centers_)
    assert not {"labels_", "inertia_", "cluster_sizes_"} & vars(unlabeled).keys()
    assert_array_equal(unlabeled.fit_predict(GAUSSIAN), labeled.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(unlabeled)).predict(GAUSSIAN), labeled.labels_)


def test_converged_reports_stop_reason():
    model = KMeans(50, random_state=0)
    assert (model.fit(GAUSSIAN).converged_, model.n_iter_) == (False, 1)
    inertia = model.inertia_
    assert model.set_params(tol=0).fit(GAUSSIAN).converged_
    assert model.inertia_ < inertia
    means = [GAUSSIAN[model.labels_ == j].mean(0) for j in range(50)]
    assert_allclose(model.cluster_centers_, means, atol=1e-6)
    assert not model.set_params(max_iter=2).fit(GAUSSIAN).converged_


@pytest.mark.parametrize("init", ["k-means++", "random", GAUSSIAN[:30]], ids=len)
def test_effort_does_not_affect_other_inits(init):
    fits = [
        KMeans(30, init=init, n_init=1, random_state=0, **params).fit(GAUSSIAN[:3000])
        for params in ({"effort": "low"}, {"effort": "high"}, {"tol": 1e-4})
    ]
    assert len({model.inertia_ for model in fits}) == 1


@pytest.mark.parametrize(
    ("invalid", "message"),
    [({"effort": "max"}, "'low', 'medium', 'high'"), ({"tol": "x"}, "or 'auto'")],
)
def test_invalid_choice_lists_valid_values(invalid, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**invalid).fit(GAUSSIAN)


def test_memory_map_matches_array(monkeypatch):
    monkeypatch.setattr(arrays, "MAX_CONVERTED_BYTES", 0)
    X = np.frombuffer(mmap.mmap(-1, 2 * GAUSSIAN.size), np.int16).reshape(GAUSSIAN.shape)
    X[:] = 1000 * GAUSSIAN
    assert_array_equal(*(KMeans(80, random_state=0).fit(x).cluster_centers_ for x in (X, X.copy())))


def test_dask_and_minibatch_use_tree():
    inertia = KMeans(40, random_state=0).fit(GAUSSIAN).inertia_
    assert MiniBatchKMeans(40, random_state=0).fit(GAUSSIAN).inertia_ == inertia
    blocks = da.from_array(GAUSSIAN, (10_000, -1))
    assert KMeans(40, random_state=0, max_iter=10).fit(blocks).inertia_ < 1.005 * inertia


def test_tree_candidates_reduce_by_any_alpha():
    actual = pickle.loads(pickle.dumps(TwoPhase().candidates(GAUSSIAN, 60, random_state=0)))
    assert actual.centers.shape == (120, 24)
    assert actual.weights.sum() == len(GAUSSIAN)
    inertias = [KMeans.from_centers(actual.reduce(alpha)).score(GAUSSIAN) for alpha in (0, 1)]
    assert inertias[0] < inertias[1]


@given(st.lists(st.tuples(st.floats(0, 1e30), st.integers(1, 50)), min_size=1), st.data())
def test_center_counts_sum_to_total(nodes, data):
    weights, max_counts = map(np.array, zip(*nodes, strict=True))
    total = data.draw(st.integers(len(max_counts), max_counts.sum()))
    counts = tree.allocate_center_counts(weights, max_counts, total)
    assert counts.sum() == total
    assert ((counts >= 1) & (counts <= max_counts)).all()


def test_sparse_rows_get_batched_kmeans_plusplus(monkeypatch):
    monkeypatch.setattr(kmeanspp, "MAX_GREEDY_CENTERS", 16)
    X, groups = reference.make_blobs(20 * np.eye(60), 20, 0.1)
    model = KMeans(60, random_state=0).fit(sp.csr_array(X * (X > 0)))
    assert reference.is_same_partition(model.labels_, groups)


@pytest.mark.parametrize(("n", "spread"), [(2400, 0), (12_000, 3)])
def test_inertia_is_continuous_across_flat_limit(monkeypatch, n, spread):
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((n, 64)), np.exp(spread * rng.standard_normal(n))
    below_limit, above_limit = (
        KMeans(k, random_state=0).fit(X, sample_weight=weights) for k in (512, 513)
    )
    assert above_limit.inertia_ < 1.01 * below_limit.inertia_


@pytest.mark.parametrize("effort", EFFORTS)
def test_sampled_tree_keeps_rare_groups(monkeypatch, effort):
    X = np.random.default_rng(0).standard_normal((60_000, 16), np.float32)
    X[:20_000] += 20
    X[-3:] -= 300
    sizes, original = [], tree.iterate_views
    monkeypatch.setattr(
        tree,
        "iterate_views",
        lambda rows, *args: sizes.append(rows.n_rows) or original(rows, *args),
    )
    model = KMeans(3, effort=effort, random_state=0).fit(X)
    assert sorted(model.cluster_sizes_) == [3, 20_000, 39_997]
    assert max(sizes) < len(X) / 10
