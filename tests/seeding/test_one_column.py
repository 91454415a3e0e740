"""The default fit of one column is the optimum."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans

from ..problems import DISTRIBUTIONS

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")
COLUMNS = {
    name: lambda rng, n, kind=kind: kind(rng, n, 1)[:, 0] for name, kind in DISTRIBUTIONS.items()
} | {
    "even steps": lambda rng, n: np.arange(n) * 1.0,
    "epoch seconds": lambda rng, n: 1.7e9 + rng.integers(0, 3000, n),
    "seconds and zeros": lambda rng, n: (1.7e9 + rng.integers(0, 300, n)) * (rng.random(n) < 0.8),
    "fill values": lambda rng, n: (
        rng.normal(size=n) + rng.choice([0] * 30 + [-1e20, -3e38, 1e30], n)
    ),
    "many scales": lambda rng, n: np.exp(rng.uniform(-30, 30, n)),
}


def compute_min_inertia(values, weights, k):
    """Dynamic programming, with each segment's squared deviations relative to its first value."""
    order = np.argsort(values[weights > 0])
    x, w = values[weights > 0][order], weights[weights > 0][order]
    sq_distances = np.full((len(x) + 1, len(x) + 1), np.inf)
    for start in range(len(x)):
        differences, segment_weights = x[start:] - x[start], w[start:]
        cumulative_weights = segment_weights.cumsum()
        means = (segment_weights * differences).cumsum() / cumulative_weights
        added = (
            (differences[1:] - means[:-1]) ** 2
            * segment_weights[1:]
            * cumulative_weights[:-1]
            / cumulative_weights[1:]
        )
        sq_distances[start, start:] = np.r_[0, 0, added.cumsum()]
    best = sq_distances[0]
    for _ in range(k - 1):
        best = (best[:, None] + sq_distances).min(0)
    return best[-1]


@settings(max_examples=settings().max_examples * 4)
@given(
    st.sampled_from(list(COLUMNS)),
    st.sampled_from([1, 2, 9, 40, 150, 400]),
    st.sampled_from([1, 2, 3, 5, 16, 37, 120]),
    st.sampled_from(["none", "counts", "skewed"]),
    st.integers(0, 2**32 - 1),
)
def test_default_fit_is_optimal(build, kind, n, k, weighting, seed):
    rng, k = np.random.default_rng(seed), min(k, n)
    values = COLUMNS[kind](rng, n)
    weights = {
        "none": np.ones(n),
        "counts": np.r_[1, rng.integers(0, 4, n - 1)],
        "skewed": np.exp(rng.uniform(-12, 12, n)),
    }[weighting]
    model = KMeans(k).fit(values[:, None], sample_weight=None if weighting == "none" else weights)
    rounding = weights @ (n * np.spacing(values)) ** 2  # of a mean of equal values
    if kind == "fill values" and k > 3 and abs(values).min() < 10:
        rounding = 1e-20
    assert model.inertia_ == pytest.approx(compute_min_inertia(values, weights, k), 1e-9, rounding)
    assert (np.diff(model.cluster_centers_[:, 0]) >= -4 * np.spacing(abs(values).max())).all()


@pytest.mark.parametrize("kind", ["normal", "heavy tails", "outliers", "far groups", "even steps"])
@pytest.mark.parametrize("weighted", [False, True])
def test_low_effort_is_near_optimal(build, kind, weighted):
    rng = np.random.default_rng(0)
    X = COLUMNS[kind](rng, 70_000)[:, None]
    weights = rng.pareto(1, len(X)) if weighted else None
    low, exact, other = (
        KMeans(7, **params).fit(X, sample_weight=weights).inertia_
        for params in ({"effort": "low"}, {}, {"init": "k-means++", "tol": 0, "random_state": 0})
    )
    assert exact <= min(low, other) * (1 + 1e-12)
    assert low <= exact * 1.0005
    blocks = KMeans(7, effort="low").fit(da.from_array(X, 35_000), sample_weight=weights)
    assert blocks.inertia_ <= exact * 1.0005


def test_high_effort_is_optimal_on_many_values(build):
    n, k = 70_001, 7
    sizes = [n // k + (j < n % k) for j in range(k)]
    expected = sum(Fraction(size**3 - size, 12) for size in sizes)
    model = KMeans(k, effort="high").fit(1.7e9 + np.arange(n)[:, None])
    assert model.inertia_ == pytest.approx(float(expected), 1e-12)
    assert model.converged_


@pytest.mark.parametrize(
    "form",
    [np.uint8, np.uint16, np.int64, np.float32, sp.csr_array, lambda X: da.from_array(X, 70)],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_input_type_does_not_change_centers(form, weighted):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 256, (300, 1)) * 1.0
    weights = rng.random(300) if weighted else None
    models = [KMeans(9).fit(rows, sample_weight=weights) for rows in (X, form(X))]
    assert_allclose(*(model.cluster_centers_ for model in models), 1e-6)
    assert_array_equal(*(model.labels_ for model in models))


@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**1000])
def test_scale_does_not_change_labels(unit):
    X = np.random.default_rng(0).standard_normal((200, 1))
    assert_array_equal(KMeans(6).fit(X * unit).labels_, KMeans(6).fit(X).labels_)
