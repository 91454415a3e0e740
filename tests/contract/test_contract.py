"""What every entry point must deliver on every planted problem, for each effort and init."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import kmfast

from . import entry_points
from .entry_points import WITH_EFFORT, WITHOUT_EFFORT
from .planted import BUILDERS, make_problem

MAX_INERTIA_RATIO = 1.05  # over the planted inertia
MAX_BATCH_INERTIA_RATIO = 1.25  # centers from batches are means of only some of their rows
EXPLICIT_INITS = {
    "array": lambda centers: centers,
    "frame": pd.DataFrame,
    "csr": sp.csr_array,
    "callable": lambda centers: lambda X, n_clusters, random_state: centers,
}

pytestmark = [
    pytest.mark.parametrize("problem_name", BUILDERS),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def check_result(problem, result):
    """Compare the labels and the inertia with float64, and return that inertia."""
    assert result.centers.shape == problem.centers.shape
    assert np.isfinite(result.centers).all()
    sq_distances = cdist(problem.X, result.centers, "sqeuclidean")
    min_sq_distances = sq_distances.min(1)
    if result.labels is not None:
        assigned = sq_distances[np.arange(len(problem.X)), result.labels]
        assert (assigned <= min_sq_distances * (1 + 1e-13)).all()
    weights = 1 if problem.weights is None else problem.weights
    inertia = (weights * min_sq_distances).sum()
    if result.inertia is not None:
        assert result.inertia == pytest.approx(inertia, rel=1e-6)
    return inertia


def check_planted_inertia(problem, entry_point, **params):
    max_ratio = MAX_BATCH_INERTIA_RATIO if entry_point in WITHOUT_EFFORT else MAX_INERTIA_RATIO
    result = entry_point(problem, random_state=0, **params)
    assert check_result(problem, result) <= max_ratio * problem.inertia


@pytest.mark.parametrize("effort", ["low", "medium", "high"])
@pytest.mark.parametrize("entry_point", WITH_EFFORT)
def test_default_init_finds_planted_groups(problem_name, entry_point, effort):
    check_planted_inertia(make_problem(problem_name, "small"), entry_point, effort=effort)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry_point", "effort"),
    [
        (entry_points.fit_kmeans, "medium"),
        (entry_points.fit_kmeans, "high"),
        (entry_points.fit_with_fixed_centers, "medium"),
        *((entry_point, "low") for entry_point in WITH_EFFORT),
    ],
)
def test_default_init_finds_many_planted_groups(problem_name, entry_point, effort):
    check_planted_inertia(make_problem(problem_name, "large"), entry_point, effort=effort)


@pytest.mark.parametrize("size", ["small", pytest.param("large", marks=pytest.mark.slow)])
@pytest.mark.parametrize("entry_point", WITHOUT_EFFORT)
def test_minibatch_default_init_finds_planted_groups(problem_name, entry_point, size):
    check_planted_inertia(make_problem(problem_name, size), entry_point)


@pytest.mark.parametrize("entry_point", WITH_EFFORT + WITHOUT_EFFORT)
def test_default_two_phase_object_equals_string(problem_name, entry_point):
    problem = make_problem(problem_name, "small")
    expected, actual = (
        entry_point(problem, init=init, random_state=1).centers
        for init in ("two-phase", kmfast.TwoPhase())
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("entry_point", WITH_EFFORT + WITHOUT_EFFORT)
def test_custom_two_phase_finds_planted_groups(problem_name, entry_point):
    init = kmfast.TwoPhase(oversample=3, sample_size=500)
    check_planted_inertia(make_problem(problem_name, "small"), entry_point, init=init)


@pytest.mark.parametrize("form", EXPLICIT_INITS)
@pytest.mark.parametrize("entry_point", WITH_EFFORT + WITHOUT_EFFORT)
def test_planted_centers_as_init_are_kept(problem_name, entry_point, form):
    problem = make_problem(problem_name, "small")
    init = EXPLICIT_INITS[form](problem.centers)
    if entry_point is entry_points.call_sweep:  # such centers suit only one of its values of k
        with pytest.raises(ValueError, match=r"one k only|shape of the initial centers"):
            entry_point(problem, init=init, n_init=1)
    else:
        check_planted_inertia(problem, entry_point, init=init, n_init=1)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("init", ["k-means++", "density", "random"])
@pytest.mark.parametrize("entry_point", WITH_EFFORT + WITHOUT_EFFORT)
def test_published_init_gives_exact_labels(problem_name, entry_point, init):
    problem = make_problem(problem_name, "small")
    check_result(problem, entry_point(problem, init=init, n_init=1, max_iter=3, random_state=0))


def test_kmeans_plusplus_selects_one_row_per_group(problem_name):
    problem = make_problem(problem_name, "small")
    _, rows = kmfast.kmeans_plusplus(
        problem.X,
        problem.n_clusters,
        sample_weight=problem.weights,
        n_local_trials=20,
        random_state=0,
    )
    assert len(set(problem.groups[rows])) == problem.n_clusters


def test_candidates_reduce_to_planted_groups(problem_name):
    problem = make_problem(problem_name, "small")
    candidates = kmfast.TwoPhase(sample_size=len(problem.X)).candidates(
        problem.X, problem.n_clusters, sample_weight=problem.weights, random_state=0
    )
    check_planted_inertia(problem, entry_points.fit_kmeans, init=candidates.reduce())


def test_auto_never_mixes_large_groups(problem_name):
    problem = make_problem(problem_name, "small")
    model = kmfast.KMeans("auto", random_state=0).fit(problem.X, sample_weight=problem.weights)
    selection = kmfast.select_centers(problem.X, sample_weight=problem.weights, random_state=0)
    assert model.n_clusters_ == selection.n_clusters
    weights = np.ones(len(problem.X)) if problem.weights is None else problem.weights
    is_counted = (np.bincount(problem.groups)[problem.groups] >= 100) & (weights > 0)
    pairs = set(zip(model.labels_[is_counted], problem.groups[is_counted], strict=True))
    assert len(pairs) == len({label for label, _ in pairs})


def test_queries_match_float64(problem_name):
    problem = make_problem(problem_name, "small")
    model = kmfast.KMeans.from_centers(problem.centers)
    score = model.score(problem.X, sample_weight=problem.weights)
    labels = model.predict(problem.X)
    check_result(problem, entry_points.FitResult(problem.centers, labels, -score))
    sq_distances = cdist(problem.X, problem.centers, "sqeuclidean")
    for indices, table in (
        (model.nearest_centers(problem.X, 3)[1], sq_distances),
        (model.nearest_rows(problem.X, 3)[1], sq_distances.T),
    ):
        actual = np.take_along_axis(table, indices, 1)
        np.testing.assert_allclose(actual, np.sort(table)[:, :3], rtol=1e-13)
