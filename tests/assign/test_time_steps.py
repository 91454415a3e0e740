"""Per-point time steps."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

from kmfast import KMeans, TimeSteps

from .. import reference
from ..internals import AssignOptions, ThreadPool, load_in_memory, make_assigner, plan_dense
from ..problems import BOUNDED_ALGORITHMS, assert_same_fit, fit_problem, problems

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct", "ignore:algorithm='elkan'")


def test_exponents_follow_update_rules(build):
    """Every row starts 1 from the center, so eta is 1 and r = 1 / move."""
    passes = [  # the center's move, then k_i and whether the first 64 rows are examined
        (0.01, 0, True),  # t = 1: r allows a rise, but t is odd
        (0.01, 1, True),  # t = 2: up
        (0.01, 1, False),
        (0.3, 1, True),  # t = 4: r = 3.3 is between dt and 2 dt, so it stays
        (0, 1, False),
        (0, 1, True),  # t = 6: no multiple of 4
        (0, 1, False),
        (0, 2, True),  # t = 8: up, by one only
        *[(0, 2, t % 4 == 0) for t in range(9, 16)],
        (0, 3, True),  # t = 16
        *[(0, 3, t % 8 == 0) for t in range(17, 33)],  # k_max holds at t = 32
        (0.4, 1, False),  # t = 33: r = 2.5 is from dt / 4 to dt / 2, so down by 2
        (5, 0, True),  # never below 0
    ]
    rows = load_in_memory(np.tile([[-1.0], [1.0]], (64, 1)), None, "euclidean", ThreadPool(1))
    center = np.zeros((1, 1))
    assigner = make_assigner(rows, center, AssignOptions("hamerly", TimeSteps(eta=1, k_max=3)))
    assigner.assign_rows(center)
    for t, (movement, exponent, examined) in enumerate(passes, 1):
        center = center + movement
        assigner.assign_rows(center, all_rows=False)
        assert assigner.state.time_steps.exponents[0] == exponent, t
        assert assigner.state.time_steps.periods[0] == 2**exponent
        assert (assigner.state.time_steps.ages[0] == 0) == examined
        if t == 31:  # the next 64 rows are offset by one pass
            assert assigner.state.time_steps.ages[64] == 0


@given(problems())
def test_all_algorithms_give_identical_fits(build, precision, problem):
    steps = TimeSteps(eta=0.5)
    lloyd = fit_problem(problem, algorithm="lloyd", time_steps=steps, n_threads=1)
    reference.assert_nearest(problem.X, lloyd.cluster_centers_, lloyd.labels_, problem.metric)
    for algorithm in BOUNDED_ALGORITHMS:
        assert_same_fit(
            fit_problem(problem, algorithm=algorithm, time_steps=steps, n_threads=2), lloyd
        )


@given(problems())
def test_k_max_zero_disables_time_steps(problem):
    assert_same_fit(fit_problem(problem, time_steps=TimeSteps(k_max=0)), fit_problem(problem))


def test_time_steps_reduce_distances_and_converge():
    X = np.random.default_rng(0).standard_normal((20_000, 2))
    baseline, stepped = (
        KMeans(30, init=X[:30], tol=0, max_iter=9999, algorithm="lloyd", time_steps=steps).fit(X)
        for steps in (None, TimeSteps())
    )
    n_distances = stepped.history_["n_distances"]
    assert n_distances.mean() < 0.5 * baseline.history_["n_distances"].mean()
    assert n_distances[-1] >= 30 * len(X)
    assert_array_equal(reference.run_lloyd(X, stepped.cluster_centers_, 1)[1], stepped.labels_)


@pytest.mark.parametrize("invalid", [{"eta": 0}, {"eta": np.nan}, {"k_max": 8}, {"k_max": 1.5}])
def test_invalid_parameter_raises(invalid):
    with pytest.raises(ValueError, match=repr(*invalid)):
        TimeSteps(**invalid)


@pytest.mark.parametrize("n", [64, 1000, 5003])
def test_float32_cache_does_not_change_fit(build, monkeypatch, n):
    rows = np.random.default_rng(n).random((n, 6))
    model = KMeans(9, init=rows[:9], algorithm="lloyd", time_steps=TimeSteps(eta=0.1), tol=0)
    expected = model.fit(rows).cluster_centers_, model.history_["n_moved"]
    monkeypatch.setattr(plan_dense, "MAX_CACHED_F32_BYTES", 0)
    assert_array_equal(model.fit(rows).cluster_centers_, expected[0])
    assert_array_equal(model.history_["n_moved"], expected[1])
