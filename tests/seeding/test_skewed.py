"""The default initialization on rare groups, heavy weights, outliers and repeated rows."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kmfast import KMeans, MiniBatchKMeans

from .. import reference
from ..internals import isa, swaps
from .skewed import PROBLEMS, make_power_law_sizes


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(
    ("estimator", "form"),
    [
        (KMeans, np.asarray),
        (KMeans, sp.csr_array),
        (KMeans, lambda X: da.from_array(X, (30_000, -1))),
        (MiniBatchKMeans, np.float32),
    ],
    ids=["dense", "sparse", "dask", "mini-batch"],
)
def test_every_group_gets_center(problem, estimator, form):
    X, groups, weights = problem()
    for seed in range(2):
        model = estimator(groups.max() + 1, random_state=seed).fit(form(X), sample_weight=weights)
        assert reference.is_same_partition(np.asarray(model.labels_), groups)


def test_one_iteration_finds_every_group():
    X, groups, _ = make_power_law_sizes()
    assert reference.is_same_partition(
        KMeans(24, max_iter=1, random_state=0).fit_predict(X), groups
    )


@given(st.integers(1, 400), st.integers(0, 99), st.sampled_from([0, 0.5]))
def test_draw_stratified_follows_probabilities(build, n, seed, offset):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, 4, n) * (rng.random(n) < 0.3)
    values[rng.integers(n)] = 1
    uniforms = np.append(np.arange(999) / 999, 1 - 2.0**-53)
    drawn, counts, total = isa.core.draw_stratified(values, offset, uniforms)
    assert total == pytest.approx((values + offset).sum())
    assert (values + offset)[drawn].all()
    assert_allclose(np.bincount(drawn, counts, n), 999 * (values + offset) / total, atol=2)


@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_swaps_ignore_rounding_errors(monkeypatch):
    rng, searches = np.random.default_rng(0), []
    X = rng.standard_normal((900, 3))[rng.integers(900, size=60_000)]
    search = swaps.find_swaps
    monkeypatch.setattr(swaps, "find_swaps", lambda *args: searches.append(1) or search(*args))
    assert KMeans(1000, random_state=0).fit(X).inertia_ < 1e-20
    assert len(searches) < 8
