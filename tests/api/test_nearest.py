"""`nearest_centers` and `nearest_rows`."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from kmfast import KMeans, MiniBatchKMeans

from .. import reference
from ..internals import grouping, isa, neighbors, plan_dense
from ..problems import problems

RNG = np.random.default_rng(0)
INTEGERS = RNG.integers(0, 4, (900, 5))


@pytest.fixture
def precision(precision, monkeypatch):
    monkeypatch.setattr(neighbors, "_choose_quantization", lambda *_: precision == "8-bit")


def compute_distance_table(X, model):
    """Squared distances, and whether float64 holds them exactly."""
    centers = model.cluster_centers_
    table = reference.compute_sq_distances(X, centers, model.metric)
    if model.metric == "cosine":
        table[~reference.to_float64(X).any(1)] = 2
    values = np.concatenate([reference.to_float64(X), centers])
    return table, model.metric != "cosine" and (values % 1 == 0).all() and abs(values).max() < 1e6


def assert_ranked(actual, table, exact, metric):
    distances, indices = actual
    order = np.argsort(table, kind="stable")[:, : indices.shape[1]]
    if exact:
        assert_array_equal(indices, order)
    assert (np.diff(np.sort(indices)) > 0).all()
    sq_distances, tolerance = np.take_along_axis(table, indices, 1), 1e-14 * (metric == "cosine")
    assert_allclose(sq_distances, np.take_along_axis(table, order, 1), 1e-13, tolerance)
    expected = sq_distances / 2 if metric == "cosine" else np.sqrt(sq_distances)
    assert_allclose(distances, expected, 1e-6 if distances.itemsize == 4 else 1e-13, tolerance)


def check_searches(X, model, n):
    table, exact = compute_distance_table(X, model)
    actual = model.nearest_centers(X, min(n, table.shape[1]))
    assert_ranked(actual, table, exact, model.metric)
    assert_array_equal(actual[1][:, 0], model.predict(X))
    rows = model.nearest_rows(X, min(n, len(table)))
    assert_ranked(rows, table.T, exact, model.metric)
    assert actual[0].dtype == rows[0].dtype == model.transform(X).dtype


@given(st.one_of(problems(), problems(sparse=True)), st.sampled_from([1, 2, 5, 32, 100, 700]))
def test_results_match_float64_order(build, precision, problem, n):
    model = KMeans.from_centers(problem.init, metric=problem.metric)
    check_searches(problem.X, model.set_params(n_threads=3), n)


@given(problem=problems(large_k=True), n=st.sampled_from([2, 4, 60]))
def test_ball_probes_keep_every_neighbor(build, monkeypatch, problem, n):
    def plan_search(data, centers, n):
        order = grouping.order_centers(centers, isa.core.VECTOR_WIDTH)
        return plan_dense.KernelPlan(
            "lloyd", center_order=order, probes=grouping.Probes(uses_balls=True)
        )

    monkeypatch.setattr(neighbors, "_plan_search", plan_search)
    model = KMeans.from_centers(problem.init, metric=problem.metric)
    assert_ranked(
        model.nearest_centers(problem.X, n), *compute_distance_table(problem.X, model), model.metric
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("rows", [5, 60])
@pytest.mark.parametrize(
    ("unit", "outlier"), [(2.0**-600, 1), (2.0**-1000, 0), (2.0**900, 0), (1, 1e300)]
)
def test_search_handles_any_magnitude(build, form, rows, unit, outlier):
    X, centers = INTEGERS[:rows], INTEGERS[-20:]
    table = reference.compute_sq_distances(X, centers)
    model = KMeans.from_centers(form(np.vstack([centers * unit, np.full(5, outlier or 99 * unit)])))
    for n in (1, 4):
        distances, indices = model.nearest_centers(form(X * unit), n)
        assert_ranked((distances / unit, indices), table, True, "euclidean")
    distances, indices = model.nearest_rows(form(X * unit), 3)
    assert_ranked((distances[:-1] / unit, indices[:-1]), table.T, True, "euclidean")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 3, 40])
def test_search_handles_fill_values(build, precision, dtype, n):
    X = np.random.default_rng(0).random((300, 33)).astype(dtype)
    X[[3, 9, 200, 201], [0, 5, 0, 7]] = 9.97e36
    check_searches(X, KMeans.from_centers(X[:40]), n)
    check_searches(X[10:190], KMeans.from_centers(X[:40]), n)
    check_searches(X, KMeans.from_centers(X[10:50]), n)


@pytest.mark.parametrize(("n", "k", "d"), [(4000, 300, 40), (150_000, 2048, 2)])
def test_quantized_and_ball_searches_are_exact(n, k, d):
    X = np.random.default_rng(0).integers(0, 200, (n, d)).astype(np.uint8)
    model, subset = KMeans.from_centers(X[:k]), slice(None, None, n // 200)
    actual = [part[subset] for part in model.nearest_centers(X, 5)]
    assert_ranked(actual, *compute_distance_table(X[subset], model), "euclidean")
    actual = [part[-9:] for part in model.nearest_rows(X, 5)]
    assert_ranked(actual, reference.compute_sq_distances(X, X[k - 9 : k]).T, True, "euclidean")


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize(
    "form",
    [np.uint8, np.float16, np.asfortranarray, pd.DataFrame, sp.coo_matrix, np.ndarray.tolist],
)
def test_input_type_does_not_change_result(estimator, form):
    model = estimator(9, random_state=0).fit(INTEGERS)
    model.cluster_centers_ = model.cluster_centers_.round()
    for method in (model.nearest_centers, model.nearest_rows):
        assert_array_equal(method(form(INTEGERS), 3), method(INTEGERS * 1.0, 3))


def test_wide_sparse_rows_match_compact_rows(build):
    X = sp.csr_array(INTEGERS * 1.0)
    wide = sp.csr_array((X.data, X.indices * 10**6, X.indptr), (900, 2**23))
    for name in ("nearest_centers", "nearest_rows"):
        actual = (getattr(KMeans.from_centers(rows[:30]), name)(rows, 4) for rows in (X, wide))
        assert_array_equal(*actual)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("frame", [False, True])
def test_dask_matches_array(metric, frame):
    model = KMeans.from_centers(INTEGERS[:12] + 1.0, metric=metric)
    X = da.from_array(INTEGERS, ((2, 0, *[80] * 11, 18), (2, 3)))
    X = dd.from_pandas(pd.DataFrame(INTEGERS), npartitions=4) if frame else X
    lazy = model.nearest_centers(X, 3)
    assert [part.dtype for part in lazy] == [np.float64, np.int32]
    assert_array_equal(da.compute(*lazy), model.nearest_centers(INTEGERS, 3))
    assert_array_equal(model.nearest_rows(X, 100), model.nearest_rows(INTEGERS, 100))
    with pytest.raises(ValueError, match="n=901 is above the number of rows of X, 900"):
        model.nearest_rows(X, 901)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_memory_is_below_distance_matrix(form):
    X = form(np.sort(RNG.random((20_000, 2)), 0))
    model = KMeans.from_centers(X[::20]).set_params(n_threads=2)
    tracemalloc.start()
    try:
        model.nearest_centers(X, 3)
        assert_array_equal(model.nearest_rows(X, 3)[1][:, 0], np.arange(0, 20_000, 20))
        assert tracemalloc.get_traced_memory()[1] < 20_000 * 1000 / 2
    finally:
        tracemalloc.stop()


def test_invalid_input_raises():
    model = KMeans.from_centers(INTEGERS[:4])
    with pytest.raises(ValueError, match="n=5 is above the number of centers, 4"):
        model.nearest_centers(INTEGERS, 5)
    with pytest.raises(ValueError, match="n=3 is above the number of rows of X, 2"):
        model.nearest_rows(INTEGERS[:2], 3)
    for name in ("nearest_centers", "nearest_rows"):
        for n in (0, 1.5, None):
            with pytest.raises(ValueError, match="'n' parameter"):
                getattr(model, name)(INTEGERS, n)
        for n in (1, 2):
            with pytest.raises(ValueError, match=r"NaN .* row 900, column 0"):
                getattr(model, name)(np.vstack([INTEGERS, np.full(5, np.nan)]), n)
        with pytest.raises(ValueError, match="features"):
            getattr(model, name)(INTEGERS[:, :2])
        with pytest.raises(NotFittedError):
            getattr(KMeans(), name)(INTEGERS)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: da.from_array(X, (7, -1))])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n", [1, 4, 30])
def test_nearest_rows_members_only_matches_reference(form, metric, n):
    rows = np.tile(np.random.default_rng(0).random((30, 4)), (2, 1))  # ties between blocks
    centers = np.vstack([rows[:5] + 0.1, np.full(4, -9)])  # the last has no member
    table = cdist(rows, centers, metric).T
    table[table.argmin(0) != np.arange(6)[:, None]] = np.inf
    expected = np.sort(table)[:, :n]
    model = KMeans.from_centers(centers, metric=metric)
    distances, indices = model.nearest_rows(form(rows), n, members_only=True)
    assert_allclose(distances, expected, atol=1e-12)
    assert_array_equal(indices, np.where(expected < np.inf, table.argsort(1, "stable")[:, :n], -1))


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_nearest_rows_members_only_handles_any_magnitude(unit):
    model = KMeans.from_centers(np.array([[0.0], [10]]) * unit)
    rows = np.array([[3.0], [6], [1]]) * unit
    distances, indices = model.nearest_rows(rows, 2, members_only=True)
    assert indices.tolist() == [[2, 0], [1, -1]]
    assert_allclose(distances / unit, [[1, 3], [4, np.inf]])
    with pytest.raises(ValueError, match="members_only"):
        model.nearest_rows(rows, members_only="yes")
