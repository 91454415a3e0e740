"""Labels for small batches, computed without packing the centers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kmfast import KMeans

from ..internals import ThreadPool, isa


def find_nearest(X, centers):
    differences = X[:, None].astype(float) - centers.astype(float)
    return np.square(differences).sum(2).argmin(1)


@given(
    shape=st.tuples(st.integers(1, 90), st.integers(1, 70), st.integers(1, 300)),
    dtypes=st.tuples(st.sampled_from("fdB"), st.sampled_from("fd")),
    kind=st.sampled_from(["uniform", "ties", "near ties", "offset", "outlier", "huge", "tiny"]),
    n_threads=st.sampled_from([1, 3]),
    seed=st.integers(0, 99),
)
def test_small_batch_labels_match_reference(build, shape, dtypes, kind, n_threads, seed):
    (n, d, k), rng = shape, np.random.default_rng(seed)
    X, centers = rng.random((n, d)) * 200, rng.random((k, d)) * 200
    if kind == "ties":
        X, centers = X // 70, centers // 70
    elif kind == "near ties":
        centers = centers[np.arange(k) % 3] + 1e-4 * rng.random((k, d))
    elif kind != "uniform" and dtypes[0] != "B":
        factor = {"huge": 1e30, "tiny": 1e-30}.get(kind, 1)
        X, centers = (points * factor + 1e8 * (kind == "offset") for points in (X, centers))
        X[0] += 1e6 * (kind == "outlier")
    X, centers = X.astype(dtypes[0]), centers.astype(dtypes[1])
    labels = isa.core.assign_small_batch(X, centers, ThreadPool(n_threads))
    if labels is None:  # a row that equals two centers falls back to the general path
        assert kind in ("ties", "offset")
        labels = KMeans.from_centers(centers).predict(X)
    assert_array_equal(labels, find_nearest(X, centers))


@pytest.mark.parametrize("n", [1, 100])
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_predict_uses_and_validates_edited_centers(build, n, dtype, value):
    X = np.random.default_rng(0).random((n + 203, 37)).astype(dtype)
    X, model = X[:n], KMeans.from_centers(X[n:])
    model.predict(X)
    model.cluster_centers_[-1] = X[-1]
    assert model.predict(X)[-1] == 202
    model.cluster_centers_[77, -1] = value
    with pytest.raises(ValueError, match=r"cluster_centers_ contains .* row 77, column 36"):
        model.predict(X)
    model.cluster_centers_[77, -1], X[-1, -1] = 0, value
    with pytest.raises(ValueError, match=f"X contains .* row {n - 1}, column 36"):
        model.predict(X)


@pytest.mark.parametrize("n", [2, 100])
def test_cosine_labels_match_large_batch(build, n):
    X = np.random.default_rng(0).normal(size=(2000, 40)).astype("f")
    X[1] = 0
    model = KMeans.from_centers(X[-300:], metric="cosine")
    assert_array_equal(model.predict(X[:n]), model.predict(X)[:n])
