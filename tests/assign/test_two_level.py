"""The exact pass for many centers, with each kind of probe."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kmfast import KMeans, TimeSteps

from .. import reference
from ..internals import ThreadPool, grouping, isa, load_in_memory, plan_dense, take_trial_rows
from ..problems import assert_same_fit, fit_problem, problems

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")


def force_probes(monkeypatch, kind):
    def choose_probes(trial, n_rows, centers, quantized):
        axes, order = None, grouping.order_centers(centers, isa.core.VECTOR_WIDTH)
        if kind == "projection" and trial.n_features >= 32:
            axes = np.linalg.qr(np.random.default_rng(0).standard_normal((trial.n_features, 16)))[0]
            axes = (axes * (np.arange(16) < 15)).astype(np.float32, "C")
        return grouping.Probes(kind == "balls" and not quantized, axes), order, 0

    monkeypatch.setattr(plan_dense, "MIN_TWO_LEVEL_CLUSTERS", 1)
    monkeypatch.setattr(plan_dense, "choose_probes", choose_probes)


@pytest.mark.parametrize("kind", ["balls", "projection", "centers"])
@given(st.one_of(problems(), problems(large_k=True)), st.sampled_from([None, TimeSteps(0.5)]))
def test_two_level_matches_lloyd(build, precision, monkeypatch, kind, problem, time_steps):
    force_probes(monkeypatch, kind)
    model = fit_problem(problem, 3, n_threads=3, time_steps=time_steps)
    assert_same_fit(model, fit_problem(problem, 3, algorithm="lloyd", time_steps=time_steps))
    reference.assert_nearest(problem.X, model.cluster_centers_, model.labels_, problem.metric)


@pytest.mark.parametrize("kind", ["balls", "projection", "centers"])
def test_predict_rejects_nan(build, precision, monkeypatch, kind):
    force_probes(monkeypatch, kind)
    X = np.random.default_rng(0).standard_normal((900, 40))
    model, X[700] = KMeans.from_centers(X[:300]), 1e30
    reference.assert_nearest(X, X[:300], model.predict(X))
    X[500, 3] = np.nan
    with pytest.raises(ValueError, match="row 500, column 3"):
        model.predict(X)


@pytest.mark.parametrize(("d", "rank"), [(2, 2), (96, 12)])
def test_chosen_probes_prune_panels(build, d, rank):
    rng = np.random.default_rng(0)
    X = (rng.random((30_000, rank)) @ rng.standard_normal((rank, d))).astype(np.float32)
    trial = take_trial_rows(load_in_memory(X, None, "euclidean", ThreadPool(1)))
    probes, _, fraction = grouping.choose_probes(trial, 10**7, X[1::7], False)
    assert (probes.uses_balls, probes.axes is None) == (d == 2, d == 2)
    assert fraction < max(0.5, 2 / isa.core.VECTOR_WIDTH + 0.1)  # the balls alone cost 2 / width
    auto, lloyd = (KMeans(4000, init=X[:4000], max_iter=2, algorithm=a) for a in ("auto", "lloyd"))
    assert_array_equal(auto.fit(X).labels_, lloyd.fit(X).labels_)


@pytest.mark.filterwarnings("error")
def test_choose_probes_does_not_overflow():
    X, centers = np.split(np.random.default_rng(0).standard_normal((50_100, 20)), [48_000])
    X[0] *= 1e160
    trial = load_in_memory(X[1:100], None, "euclidean", ThreadPool(1)).wrap_matrix(X[:100])
    assert grouping.choose_probes(trial, 10**9, centers, False)[2] <= 1
