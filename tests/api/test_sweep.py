"""`sweep` gives scikit-learn's scores, for the models that it returns."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning

from kmfast import KMeans, sweep

from .. import reference
from ..problems import problems

X, GROUPS = reference.make_blobs(9 * np.eye(4, 5), [20, 50, 90, 140])
SCORES = ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin")


def assert_scores(result, rows, counts, metric):
    """Compare with scikit-learn's scores for row i repeated `counts[i]` times."""
    repeated = np.repeat(reference.to_float64(rows, metric), counts, 0)
    for index, k in enumerate(result.scores["n_clusters"]):
        model = result.model(k)
        assert_array_equal(model.labels_, model.predict(rows))
        labels = np.repeat(model.labels_, counts)
        expected = [
            reference.compute_inertia(repeated, model.cluster_centers_, labels, None, metric),
            metrics.silhouette_score(repeated, labels, metric=metric),
            metrics.calinski_harabasz_score(repeated, labels),
            metrics.davies_bouldin_score(repeated, labels),
        ]
        assert_allclose([result.scores[name][index] for name in SCORES], expected, 1e-5)
        assert result.scores["smallest"][index] == np.bincount(model.labels_[counts > 0]).min()


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_match_scikit_learn(form, metric, weighted):
    rows = form(np.vstack([X, np.full(5, -90)]))  # with a singleton cluster
    counts = (
        np.r_[np.random.default_rng(0).integers(0, 4, 300), 1] if weighted else np.ones(301, int)
    )
    result = sweep(
        rows,
        [9, 2, 5, 5],
        sample_weight=counts if weighted else None,
        metric=metric,
        random_state=0,
    )
    assert result.scores["n_clusters"].tolist() == [2, 5, 9]
    assert not result.scores["silhouette_error"].any()
    assert_scores(result, rows, counts, metric)


@pytest.mark.filterwarnings("error", "ignore:Number of distinct")
@given(st.one_of(problems(), problems(sparse=True)))
def test_sweep_is_thread_independent(build, problem):
    counts, options = (
        {1, min(3, problem.k), problem.k},
        {"metric": problem.metric, "random_state": 0},
    )
    first, second = (
        sweep(problem.X, counts, sample_weight=problem.weights, n_threads=n, **options)
        for n in (1, 5)
    )
    for name, values in first.scores.items():
        assert_array_equal(values, second.scores[name])
    assert not (abs(first.scores["silhouette"]) > 1 + 1e-12).any()
    model = first.model(problem.k)
    reference.assert_nearest(problem.X, model.cluster_centers_, model.labels_, problem.metric)


def compute_silhouette(rows, labels, weights):
    """For weights of at least 1, which count as repeats."""
    members = np.eye(labels.max() + 1)[labels] * weights[:, None]
    sums = np.vstack([cdist(part, rows) @ members for part in np.array_split(rows, 20)])
    cluster_weights, is_member = members.sum(0), members > 0
    inside = sums[is_member] / np.maximum(cluster_weights[labels] - 1, 1e-300)
    outside = np.where(is_member, np.inf, sums / cluster_weights).min(1)
    values = (outside - inside) / np.maximum(inside, outside) * (cluster_weights[labels] > 1)
    return np.average(values, weights=weights)


@pytest.mark.parametrize("kind", ["sorted", "outliers", "repeats", "skewed weights"])
def test_sampled_silhouettes_are_accurate(kind):
    rng, weights = np.random.default_rng(0), np.ones(8000)
    rows = reference.make_blobs(3 * np.eye(4), [7000, 900, 95, 5])[0]
    if kind == "sorted":
        rows = rows[rows[:, 0].argsort()]
    elif kind == "outliers":
        rows[:3] *= 300
    elif kind == "repeats":
        rows[::2] = rows[:10].repeat(400, 0)
    else:
        weights += rng.pareto(1, 8000)
    result, other = (
        sweep(rows, [3, 14], sample_weight=weights, random_state=0, n_threads=n) for n in (1, 4)
    )
    assert_array_equal(result.scores["silhouette"], other.scores["silhouette"])
    exact = [compute_silhouette(rows, result.model(k).labels_, weights) for k in (3, 14)]
    assert_allclose(result.scores["silhouette"], exact, atol=0.01)
    assert 0 < result.scores["silhouette_error"].max() < 0.005


@pytest.mark.parametrize("seed", range(4))
def test_small_group_gets_center(seed):
    group_centers = [[0, 0], [3000, 0], [0, 3000], [1000, 1000]]
    rows, groups = reference.make_blobs(group_centers, [30_000, 30_000, 30_000, 3], seed=seed)
    result = sweep(rows, [3, 4], random_state=seed)
    assert reference.is_same_partition(result.model(4).labels_, groups)


def test_every_score_finds_separated_groups():
    table = pd.DataFrame(reference.make_blobs(9 * np.eye(4), 60)[0], columns=list("abcd"))
    result = pickle.loads(pickle.dumps(sweep(table, range(1, 9), random_state=0)))
    assert result.best == dict.fromkeys([*SCORES[1:], "elbow"], 4)
    assert [line.count("*") for line in repr(result).splitlines()[1:9]] == [0, 0, 0, 4, 0, 0, 0, 0]
    assert np.isnan([result.scores[name][0] for name in SCORES[1:]]).all()
    result.model(4).cluster_centers_[:] = 0
    assert result.model(4).score(table) == pytest.approx(-result.scores["inertia"][3])
    assert list(result.model(4).feature_names_in_) == list("abcd")
    assert b"kmfast._" not in pickle.dumps([result, sweep])


@pytest.mark.parametrize(
    "params", [{"effort": "high"}, {"init": "k-means++"}, {"n_init": 3}, {"fixed_centers": X[:2]}]
)
def test_other_inits_match_estimator(params):
    result = sweep(X, [3, 7], random_state=1, **params)
    assert result.model(7).inertia_ == KMeans(7, random_state=1, **params).fit(X).inertia_


def test_model_has_all_fitted_attributes():
    model = sweep(X, [3, 7], random_state=1).model(7)
    assert vars(model).keys() == vars(KMeans(7).fit(X)).keys()
    assert len(model.history_["n_moved"]) == model.n_iter_


def test_fewer_distinct_rows_than_clusters_warns():
    with pytest.warns(ConvergenceWarning, match=r"\(3\) found smaller than n_clusters \(5\)"):
        sweep(np.repeat(X[:3], 10, 0), range(2, 6))


@pytest.mark.parametrize(("unit", "weight"), [(2.0**-500, 1), (2.0**490, 1), (1, 1e-9)])
def test_scale_does_not_change_scores(unit, weight):
    unscaled = sweep(X, [3, 6], sample_weight=1, random_state=0)
    scaled = sweep(X * unit, [3, 6], sample_weight=weight, random_state=0)
    for name in SCORES[1:]:
        assert_allclose(scaled.scores[name], unscaled.scores[name])


def test_progress_counts_fits(capsys):
    sweep(X, [2, 3], progress=True)
    assert "2 fits" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": range(5, 2)}, r"empty: range\(5, 2\)"),
        ({"n_clusters": [2, 301]}, "n_samples=300 should be >= n_clusters=301"),
        ({"n_clusters": range(2, 10**18)}, "n_samples=300 should be >="),
        ({"n_clusters": 5}, "must list the numbers"),
        ({"n_clusters": "auto"}, "must list the numbers"),
        ({"n_clusters": [0, 2]}, "'n_clusters' parameter"),
        ({"n_clusters": [2.5]}, "'n_clusters' parameter"),
        ({"init": X[:3]}, "one k only"),
        ({"effort": "most"}, "'effort' parameter"),
        ({"algorithm": "table"}, "needs sparse X"),
        ({"sample_weight": 0}, "weight of zero"),
        ({"X": da.from_array(X)}, "not in Dask"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        sweep(**{"X": X} | arguments)


def test_model_for_missing_k_raises():
    with pytest.raises(ValueError, match=r"no n_clusters=4, only \[2, 3\]"):
        sweep(X, [2, 3]).model(4)


@pytest.mark.parametrize("distribution", ["standard_normal", "random", "standard_exponential"])
@pytest.mark.parametrize("column_count", [1, 2, 3, 20])
def test_elbow_is_none_without_groups(distribution, column_count):
    rows = getattr(np.random.default_rng(0), distribution)((600, column_count))
    result = sweep(rows, range(1, 15), random_state=0)
    assert result.best["elbow"] is None
    assert repr(result).endswith("elbow none")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [(range(2, 16), 8), (range(7, 10), 8), ([2, 4, 8, 16], 8), (range(8, 16), None),
     (range(2, 9), None), (range(2, 7), None), ([8], None)],
)  # fmt: skip
def test_elbow_is_found_only_inside_range(counts, expected):
    rows = reference.make_blobs(12 * np.eye(8), 60)[0]
    assert sweep(rows, counts, random_state=0).best["elbow"] == expected


def test_calinski_harabasz_is_infinite_for_exact_fit():
    result = sweep(np.repeat([[0, 1], [4, 4], [9, 0]], 16, 0), [2, 3], random_state=0)
    assert result.scores["calinski_harabasz"][1] == np.inf
    assert result.best["calinski_harabasz"] == 3
    assert "inf*" in repr(result)
