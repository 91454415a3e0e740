"""Memory maps are read in place, and fits stay within the guarantee."""

import mmap
import tracemalloc

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from kmfast import KMeans, MiniBatchKMeans, kmeans_plusplus

from .. import reference
from ..internals import arrays, memory

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")


def measure_peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def make_memory_map(values, offset=0):
    out = np.frombuffer(mmap.mmap(-1, values.nbytes + offset), values.dtype, offset=offset)
    out[:] = values.ravel()
    return out.reshape(values.shape)


def make_arrow_view(X):
    return pa.array(X.astype(np.int16).ravel()).to_numpy().reshape(X.shape)


DTYPES = [*"bhHiIqQg", ">i2", ">i4", ">f4", ">f8", ml_dtypes.bfloat16]
MAPS = {
    **{np.dtype(t).str: (lambda X, t=t: make_memory_map(X.astype(t))) for t in DTYPES},
    "bool": lambda X: make_memory_map(X > 60),
    "fortran": lambda X: make_memory_map(X.T.astype(np.float32)).T,
    "columns": lambda X: make_memory_map(X.astype(np.float16))[:, 1:],
    "backwards": lambda X: make_memory_map(X.astype(np.uint8))[::-1, ::-1],
    "unaligned": lambda X: make_memory_map(X, 1),
    "arrow": make_arrow_view,
}


@pytest.mark.parametrize("form", MAPS)
@pytest.mark.parametrize(("d", "k", "metric"), [(3, 40, "euclidean"), (37, 20, "cosine")])
def test_memory_map_matches_array(build, precision, monkeypatch, form, d, k, metric):
    monkeypatch.setattr(arrays, "MAX_CONVERTED_BYTES", 0)
    X = MAPS[form](np.random.default_rng(0).random((3000, d)) * 120)
    actual, expected = (
        KMeans(k, metric=metric, max_iter=5, random_state=0).fit(x) for x in (X, X.copy())
    )
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_, strict=True)
    assert actual.inertia_ == expected.inertia_
    assert_array_equal(actual.predict(X), expected.labels_)
    assert_array_equal(actual.transform(X), actual.transform(X.copy()))
    assert_array_equal(*(kmeans_plusplus(x, 5, random_state=0)[0] for x in (X, X.copy())))


@pytest.mark.parametrize("form", ["|i1", "<u2", "bool", "fortran", "columns", "arrow"])
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_memory_map_is_not_copied(form, estimator):
    X = MAPS[form](np.random.default_rng(0).integers(120, size=(100_000, 150), dtype=np.int8))
    assert (
        measure_peak_bytes(lambda: estimator(4, max_iter=2, random_state=0).fit(X).predict(X))
        < X.nbytes
    )


def test_nan_in_memory_map_is_located():
    X = make_memory_map(np.ones((40, 30_000), np.float32)).T
    model = KMeans.from_centers(X[:2])
    X[29_000, 7] = np.nan
    for call in (model.fit, model.predict):
        with pytest.raises(ValueError, match="row 29000, column 7"):
            call(X)


@pytest.mark.parametrize(
    ("n", "d", "k", "dtype", "params"),
    [
        (120, 100_000, 60, np.float32, {}),
        (70, 100_000, 60, np.float64, {"n_init": 2, "metric": "cosine"}),
        (1_500_000, 16, 600, np.uint8, {"n_threads": 64}),
        (100_000, 64, 20_000, np.float64, {"n_threads": 64, "effort": "low"}),
        (10, 2**20, 2, np.uint8, {"n_threads": 64}),
        (100_000, 8, 20_000, np.float32, {"n_threads": 64, "init": "random", "n_init": 1}),
    ],
)
@pytest.mark.slow
def test_peak_memory_meets_guarantee(n, d, k, dtype, params):
    X = (np.random.default_rng(0).random((n, d), np.float32) * 200).astype(dtype)
    model = KMeans(k, max_iter=2, random_state=0, **params)
    used_bytes = (
        measure_peak_bytes(lambda: model.fit(X))
        - model.labels_.nbytes
        - model.cluster_centers_.nbytes
    )
    bytes_per_value = 40 if dtype == np.float32 else 64
    assert used_bytes < 2**28 + X.nbytes / 2 + 64 * n + 400 * d + bytes_per_value * k * d
    reference.assert_nearest(X[:3], model.cluster_centers_, model.labels_[:3], model.metric)


@pytest.mark.parametrize(("limits", "refused"), [([], False), ([200_000_000], True)])
def test_cgroup_limit_applies(monkeypatch, limits, refused):
    monkeypatch.setattr(memory, "read_memory_limits", lambda: limits)
    X = np.random.default_rng(0).random((60_000, 1))
    model = KMeans(1000, init=X[:1000], algorithm="elkan", max_iter=1)
    if refused:
        with pytest.raises(ValueError, match=r"memory limit is 0\.2 GB"):
            model.fit(X)
    else:
        assert model.fit(X).algorithm_ == "elkan"
