"""Hypothesis strategies for small, numerically difficult clustering problems."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kmfast import KMeans

from .internals import plan_dense

DISTRIBUTIONS = {
    "normal": lambda rng, n, d: rng.standard_normal((n, d)),
    "blobs": lambda rng, n, d: (
        6 * rng.standard_normal((9, d))[rng.integers(0, 9, n)] + rng.random((n, d))
    ),
    "ties": lambda rng, n, d: rng.integers(-2, 3, (n, d)) * 1.0,
    "duplicates": lambda rng, n, d: rng.random((5, d))[rng.integers(0, 5, n)],
    "offset": lambda rng, n, d: 1e4 + rng.random((n, d)) / 8,
    "far groups": lambda rng, n, d: rng.choice([-1e4, 1e4], (n, 1)) + rng.random((n, d)),
    "outliers": lambda rng, n, d: (
        rng.standard_normal((n, d)) * 10.0 ** (8 * (rng.random((n, 1)) < 0.02))
    ),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "one wide column": lambda rng, n, d: rng.random((n, d)) * np.r_[1e3, np.ones(d - 1)],
    "constant columns": lambda rng, n, d: np.where(rng.random(d) < 0.5, 7.0, rng.random((n, d))),
    "zero rows": lambda rng, n, d: rng.random((n, d)) * (rng.random((n, 1)) < 0.7),
    "tiny": lambda rng, n, d: 1e-30 * rng.standard_normal((n, d)),
    "huge": lambda rng, n, d: 1e28 * rng.standard_normal((n, d)),
}


@dataclass
class Problem:
    X: object
    init: object
    weights: object
    metric: str

    @property
    def k(self):
        return self.init.shape[0]


@st.composite
def problems(draw, sparse=False, kinds=tuple(DISTRIBUTIONS), large_k=False):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n = draw(st.sampled_from([700] if large_k else [1, 2, 7, 17, 65, 130, 333, 700]))
    d = draw(st.sampled_from([1, 3, 9, 40, 150] if sparse else [1, 2, 3, 8, 9, 17, 33, 70]))
    k = min(n, draw(st.sampled_from([270, 333] if large_k else [1, 2, 5, 16, 17, 35, 130, 270])))
    X = DISTRIBUTIONS[draw(st.sampled_from(kinds))](rng, n, d)
    if sparse:  # a few common terms and many rare ones
        X *= rng.random((n, d)) < draw(st.sampled_from([1.0, 3.0])) / np.arange(1, d + 1)
    X = X.astype(draw(st.sampled_from([np.float32, np.float64])))
    metric = draw(st.sampled_from(["euclidean", "euclidean", "cosine"]))
    weights = draw(st.sampled_from([None, rng.random(n) + 0.1, rng.integers(0, 3, n) * 1.0]))
    X[0, 0] = X[0, 0] or abs(X).max() or 1
    if weights is not None:
        weights[0] = 1
    usable = np.flatnonzero(X.any(1)) if metric == "cosine" else np.arange(n)
    init = X[rng.choice(usable, k, replace=len(usable) < k or draw(st.booleans()))]
    if draw(st.booleans()):
        init[-1] = 1000 * abs(X).max() if abs(X).max() < 1e30 else init[-1]  # an empty cluster
    if sparse:
        X, init = sp.csr_array(X), sp.csr_array(init)
        if draw(st.booleans()):
            X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return Problem(X, init, weights, metric)


BOUNDED_ALGORITHMS = [name for name in plan_dense.ALGORITHMS if name != "lloyd"]


def fit_problem(problem, max_iter=12, **params):
    model = KMeans(problem.k, init=problem.init, max_iter=max_iter, tol=0, metric=problem.metric)
    return model.set_params(**params).fit(problem.X, sample_weight=problem.weights)


def assert_same_fit(model, other):
    assert_array_equal(model.labels_, other.labels_)
    assert_array_equal(model.cluster_centers_, other.cluster_centers_)
    assert (model.n_iter_, model.inertia_) == (other.n_iter_, other.inertia_)
