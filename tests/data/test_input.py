"""Data as users hold it: the same result as a clean array, or an error that names the cause."""

import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import xarray
from numpy.testing import assert_array_equal

from kmfast import KMeans

from .. import reference
from ..internals import ThreadPool, arrays

CLEAN = np.random.default_rng(0).integers(0, 100, (200, 3)).astype(np.float64)
NAMES = ["a", "b", "c"]


def make_unaligned(X):
    raw = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    raw[:] = X
    return raw


FORMS = {
    **{code: (lambda X, code=code: X.astype(code)) for code in [*"bBhHiIlLeg", ">f8", "O"]},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": make_unaligned,
    "list": np.ndarray.tolist,
    "masked": np.ma.masked_invalid,
    "matrix": lambda X: sp.csr_matrix(X).todense(),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "numbered columns": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: object}),
    "arrow": lambda X: pd.DataFrame(X).astype("int32[pyarrow]"),
    "arrow table": lambda X: pa.table(dict(zip(NAMES, X.T, strict=True))),
    "arrow batch": lambda X: pa.record_batch(dict(zip(NAMES, X.T.astype(int), strict=True))),
    "xarray": xarray.DataArray,
    "a column named _mask": lambda X: pd.DataFrame(X, columns=["a", "_mask", "base"]),
    "full sparse columns": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": lambda X: pl.DataFrame(X, NAMES).cast({"a": pl.UInt8, "b": pl.Decimal(9, 2)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_input_type_does_not_change_result(form):
    X = FORMS[form](CLEAN)
    expected, model = (KMeans(5, random_state=0).fit(x) for x in (CLEAN, X))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert_array_equal(model.predict(X), expected.labels_, strict=True)
    assert_array_equal(model.transform(X), expected.transform(CLEAN), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(4096, 2), (70_001, 3), (4111, 8), (4100, 17), (4097, 64)])
def test_column_major_input_is_transposed_exactly(build, dtype, n, d):
    X = np.random.default_rng(0).random((n, d)).astype(dtype)
    chunks = pl.concat([pl.DataFrame(X[:9]), pl.DataFrame(X[9:])], rechunk=False)
    with ThreadPool(3) as pool:
        for form in (np.asfortranarray(X), np.asfortranarray(X[:, ::-1])[:, ::-1], chunks):
            assert_array_equal(arrays.as_matrix(form, pool), X, strict=True)
    chunks[n - 1, 1] = None
    with pytest.raises(ValueError, match=f"missing value. at row {n - 1}, column 'column_1'"):
        KMeans(2).fit(chunks)


def test_missing_column_name_raises():
    model = KMeans(2).fit(pd.DataFrame(CLEAN, columns=NAMES))
    with pytest.raises(TypeError, match="Feature names are only supported"):
        model.predict(pd.DataFrame(CLEAN, columns=pd.Index(["a", "b", pd.NA], dtype="string")))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_single_polars_row_is_validated(dtype):
    frame = pl.DataFrame((CLEAN / 7).astype(dtype), NAMES)
    model = KMeans(5, random_state=0).fit(frame)
    assert_array_equal(model.transform(frame[:1]), model.transform(frame[:2])[:1], strict=True)
    frame[0, "b"] = None
    with pytest.raises(ValueError, match=r"missing value\) at row 0, column 'b'"):
        model.predict(frame[:1])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[1:2, ::-1])


@pytest.mark.parametrize(
    "form", [np.asarray, pd.DataFrame, lambda X: pd.DataFrame(X, dtype="boolean"), pl.DataFrame]
)
def test_booleans_are_zeros_and_ones(form):
    expected, model = (
        KMeans(4, random_state=0).fit(x) for x in (1.0 * (CLEAN > 50), form(CLEAN > 50))
    )
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)


def test_float16_is_read_exactly(build):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = values[np.isfinite(values)].reshape(-1, 1)
    assert_array_equal(KMeans.from_centers([[-70000.0]]).transform(X), X.astype(float) + 70000)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
def test_nonfinite_value_is_located(build, dtype, value, word):
    X = np.ones((70_001, 3), dtype)
    X[-1, -1] = value
    for call in (KMeans(1).fit, KMeans.from_centers(X[:2]).predict):
        with pytest.raises(ValueError, match=f"{word}.* at row 70000, column 2"):
            call(X)


@pytest.mark.parametrize(("d", "k"), [(1, 3), (12, 10), (200, 2), (70, 100)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predict_handles_values_beyond_center_range(build, precision, d, k, dtype):
    rng = np.random.default_rng(d)
    clean = rng.standard_normal((300, d)).astype(dtype)
    model = KMeans.from_centers(clean[:k])
    for row in (0, 157, 299):
        for value in (np.nan, -np.inf):
            X = clean.copy()
            X[row, -1] = value
            for call in (model.predict, model.score):
                with pytest.raises(ValueError, match=f"at row {row}, column {d - 1}"):
                    call(X)
    for exponent in range(-30, 36, 5):
        with_outlier = clean * np.where(np.arange(300) == 157, 10.0**exponent, 1)[:, None]
        for X in (with_outlier, clean * 10.0**exponent, np.full_like(clean, 10.0**exponent)):
            X = X.astype(dtype)
            reference.assert_nearest(X, clean[:k], model.predict(X), "euclidean")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1", "2", "3"], "'odd' of X holds text"),
        (np.array(["2020-01-01"] * 3, "M8[ms]"), "'odd' of X holds dates"),
        (np.array([1, 2, 3], "m8[ms]"), "'odd' of X holds durations"),
        ([[1], [2], [3]], "'odd' of X holds"),
        ([1, None, 3], "missing value.* row 1, column 'odd'"),
        ([True, None, False], "missing value.* row 1, column 'odd'"),
    ],
)
def test_invalid_column_is_named(frame, column, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(frame({"fine": [1.0, 2.0, 3.0], "odd": column}))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.array([1, pd.NA], "Int64"), "row 1, column 'odd'"),
        (pd.array([True, pd.NA], "boolean"), "row 1, column 'odd'"),
        (pd.Categorical(["x", "y"]), "'odd' of X holds text"),
        (pd.Categorical([10, 20]), "'odd' of X holds categories"),
        (pd.date_range("2020", periods=2, tz="UTC"), "'odd' of X holds"),
    ],
)
def test_invalid_pandas_extension_column_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(pd.DataFrame({"odd": column}))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(5), "Expected 2D array"),
        (np.ones((2, 4, 5)), r"dim 3.*reshape\(-1, 5\).*reshape\(2, -1\)"),
        ([CLEAN, CLEAN[:9]], "list of 2 tables.*dask"),
        ("rows.npy", "path.*np.load"),
        (Path("rows.npy"), "path.*np.load"),
        (["a.parquet", "b.parquet"], "file names"),
        (iter([CLEAN]), "partial_fit"),
        ([[np.nan]], "SimpleImputer"),
        (pa.table({"odd": pa.array([1]).dictionary_encode()}), "'odd' of X holds categories"),
        (pa.table({"odd": [1, None]}), "row 1, column 'odd'"),
        (np.ones((0, 2)), "0 sample"),
        (np.ones((2, 0)), "0 feature"),
        (np.ones((2, 2), complex), "Complex data"),
        ([["1", "2"]], "holds text"),
        (np.array([[1, "2"]], object), "text, '2' at row 0, column 1"),
        (np.array([[1, pd.NA]]), "missing value, <NA> at row 0, column 1"),
        (pl.LazyFrame({"a": [1]}), "lazy frame"),
        ([[10**400]], "too large"),
        (np.ma.masked_equal([[1, 2]], 2), "masked value at row 0, column 1"),
        (np.broadcast_to(1.0, (1, 2**23)), "the limit is 4,194,304"),
    ],
)
def test_invalid_input_raises(X, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "negative at row 1"),
        ([1, 1, np.nan], "not finite at row 2"),
        ([1, 1], "X has 3 rows"),
        ([0, 0, 0], "weight of zero"),
        (["1", "1", "1"], "holds text"),
    ],
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(CLEAN[:3], sample_weight=weights)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output_returns_named_frames(library):
    X = FORMS[library](CLEAN)
    model = KMeans(2, random_state=0).set_output(transform=library).fit(X)
    assert list(model.feature_names_in_) == NAMES
    assert list(model.transform(X).columns) == ["kmeans0", "kmeans1"]
    assert type(model.fit_transform(X)) is type(X)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(X[NAMES[::-1]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.uint8])
def test_read_only_file_is_not_copied(tmp_path, dtype):
    X = (np.random.default_rng(0).random((60_000, 24)) * 200).astype(dtype).repeat(10, axis=1)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        KMeans(5, algorithm="lloyd", max_iter=3, copy_x=False, n_threads=2).fit(mapped).predict(
            mapped
        )
        assert tracemalloc.get_traced_memory()[1] < X.size * 0.8
    finally:
        tracemalloc.stop()
    first, second = (KMeans(5, max_iter=5, random_state=0).fit(x) for x in (mapped, X))
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)


def test_arrow_column_names_are_checked():
    table = FORMS["arrow table"](CLEAN)
    model = KMeans(2).fit(table)
    assert list(model.feature_names_in_) == NAMES
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(table.select(NAMES[::-1]))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_small_floats_convert_to_float32(dtype):
    X = CLEAN.astype(dtype)
    expected, model = (KMeans(5, random_state=0).fit(x) for x in (X.astype(np.float32), X))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)


@pytest.mark.parametrize("dtype", [bool, float])
def test_sparse_columns_stay_sparse(dtype):
    frame = pd.DataFrame({"size": CLEAN[:, 0], "item": CLEAN[:, 1]})
    frame = pd.get_dummies(frame, columns=["item"], sparse=True, dtype=dtype)
    expected = KMeans(5, random_state=0).fit(sp.csr_array(frame.to_numpy(float)))
    model = KMeans(5, random_state=0).fit(frame)
    assert_array_equal(model.sparse_centers_.toarray(), expected.cluster_centers_, strict=True)
    assert_array_equal(model.predict(frame), expected.labels_)


def test_duplicate_boolean_entries_are_true():
    csr = sp.csr_array(([True] * 3, [0, 0, 1], [0, 2, 3]))
    for X in (csr, csr.tocoo(), sp.csc_array((csr.data, csr.indices, csr.indptr))):
        assert_array_equal(KMeans(1).fit(X).cluster_centers_, [[0.5, 0.5]])


@pytest.mark.parametrize("dtypes", [(pl.Int128, pl.Int8), (pl.UInt64, pl.Int64)])
@pytest.mark.parametrize("last_dtype", [pl.Int32, pl.Boolean])
def test_polars_wide_integers_convert_to_float64(dtypes, last_dtype):
    X = np.random.default_rng(0).integers(0, [100, 100, 2], (50, 3))
    frame = pl.DataFrame(X, dict(zip("abc", [pl.Int64] * 3, strict=True)))
    frame = frame.cast(dict(zip("abc", [*dtypes, last_dtype], strict=True)))
    model = KMeans(1).fit(frame, sample_weight=frame["a"])
    assert model.cluster_centers_[0] == pytest.approx(np.average(X, 0, X[:, 0]))


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        pd.DataFrame,
        sp.csr_array,
        np.ma.masked_invalid,
        lambda X: np.where(np.isnan(X), pd.NA, X),
    ],
)
def test_error_advises_dropping_an_empty_column(convert):
    X = np.ones((30, 3))
    X[0, 0] = X[:, 2] = np.nan
    with pytest.raises(ValueError, match=r"Column 2 is missing in all of rows 0 to 29\. Drop that"):
        KMeans(2).fit(convert(X))
    X[-1, 2] = 1
    with pytest.raises(ValueError, match="Drop such rows"):
        KMeans(2).fit(convert(X))
