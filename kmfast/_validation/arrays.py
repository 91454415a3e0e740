"""Converts array-like input to a matrix that the kernels can read, and validates weights."""

import mmap
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from .._runtime import isa
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix
from .csr import as_csr
from .frames import MIN_COLUMNWISE_ROWS, cast_wide_integers, convert_frame, is_arrow, is_frame

MAX_DENSE_COLUMNS = 2**22  # beyond this, float32 dot products have no useful error bound
MAX_SPARSE_COLUMNS = 2**28  # the inverted file has a few entries for every column
MAX_SPARSE_ROWS = 2**32 - 1  # posting counts have 32 bits
MAX_CONVERTED_BYTES = 2**22  # of a memory map: up to this size, a converted copy is faster
COPY_BYTES = 2**19  # per conversion task, so that a transpose stays in cache

FILE_NAME = re.compile(r"\S+\.(np[yz]|parquet|csv|arrow|h5|bin)")
SHARD_ADVICE = "Join shards with np.concatenate, or with dask.array.concatenate if they are large."
IMPUTE_ADVICE = "Drop such rows, or use an imputer such as SimpleImputer in a Pipeline."


def get_result_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if dtype.char == "f" or _is_extension_float(dtype) else np.float64)


def _is_extension_float(dtype: np.dtype) -> bool:
    """Return whether `dtype` is bfloat16 or another small type that a package adds to NumPy."""
    return dtype.isbuiltin == 2 and np.can_cast(dtype, np.float32)


def get_stored_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype that the kernels read fastest, among those that hold the values."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(dtype.char) if dtype.char in "fdeB" else get_result_dtype(dtype)


def is_mapped(X: Any) -> bool:
    """Return whether the values are in a memory map, or in an Arrow buffer, which may be one."""
    while type(X) is np.ndarray or not (X is None or isinstance(X, mmap.mmap) or is_arrow(X)):
        X = X.obj if isinstance(X, memoryview) else getattr(X, "base", None)
    return X is not None


def as_matrix(X: Any, pool: ThreadPool, name: str = "X", in_place: bool = False) -> Matrix:
    """Return X if the kernels can read it, else one converted copy. Values are checked later.

    If `in_place`, a large memory map is never converted.
    """
    if type(X) is not np.ndarray:
        X = convert_frame(X, pool, name, as_numbers) if is_frame(X) else X
        if type(X).__module__.startswith("sparse."):  # COO, GCXS or DOK of the package sparse
            _check_shape(X, name, MAX_SPARSE_COLUMNS, MAX_SPARSE_ROWS)
            X = X.todense() if X.fill_value else X.asformat("coo").tocsr()
        if sp.issparse(X):
            _check_shape(X, name, MAX_SPARSE_COLUMNS, MAX_SPARSE_ROWS)
            return as_csr(X, get_result_dtype(X.dtype), pool, name)
        X = _as_array(X, name)
    _check_shape(X, name, MAX_DENSE_COLUMNS)
    X = as_numbers(X, name)
    if isa.core.is_native(X):
        return X
    stored = get_stored_dtype(X.dtype)
    if in_place and X.size * stored.itemsize > MAX_CONVERTED_BYTES and is_mapped(X):
        return X.view(stored) if X.dtype.kind == "b" else X
    if (
        X.dtype == stored
        and stored.char in "fd"
        and len(X) >= MIN_COLUMNWISE_ROWS
        and X.T[0].flags.contiguous
    ):
        return isa.core.ColumnsToRows(pool).stack_columns(X.T)
    output = np.empty(X.shape, stored)

    def convert_slice(part: slice) -> None:
        with np.errstate(over="ignore"):  # the infinity is reported later, with its position
            output[part] = X[part]

    pool.run_slices(convert_slice, len(X), max(16, COPY_BYTES // output[0].nbytes), X.size)
    return output


def _as_array(X: Any, name: str) -> Array:
    if isinstance(X, (str, bytes, os.PathLike)):
        raise ValueError(
            f"{name} is a path or a string, {X!r:.60}, not rows. Load the file first: "
            "np.load(path, mmap_mode='r') maps an array, and dask.dataframe reads many files."
        )
    if isinstance(X, Iterator):
        raise ValueError(f"{name} is an iterator. Pass its batches to MiniBatchKMeans.partial_fit.")
    if isinstance(X, (list, tuple)) and X and len(getattr(X[0], "shape", ())) == 2:
        raise ValueError(f"{name} is a list of {len(X)} tables, not one table. {SHARD_ADVICE}")
    if isinstance(X, (list, tuple)) and X and isinstance(X[0], os.PathLike):
        raise ValueError(f"{name} is a list of paths, not rows. Load the files. {SHARD_ADVICE}")
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        position = ", column ".join(map(str, np.argwhere(np.ma.getmaskarray(X))[0]))
        advice = _get_missing_value_advice(X.shape, np.flatnonzero(np.ma.getmaskarray(X).all(0)))
        raise ValueError(f"{name} has a masked value at row {position}. {advice}")
    return np.asarray(cast_wide_integers(X))


def _get_missing_value_advice(
    shape: tuple[int, ...], empty_columns: Array, labels: Any = None, first_row: int = 0
) -> str:
    """Return the advice for missing values. `empty_columns` indexes columns that have no value."""
    if len(shape) != 2 or shape[0] == 1 or not len(empty_columns):
        return IMPUTE_ADVICE
    label = empty_columns[0] if labels is None else repr(labels[empty_columns[0]])
    rows = f"rows {first_row} to {first_row + shape[0] - 1}"
    return f"Column {label} is missing in all of {rows}. Drop that column, or fill it."


def _is_pandas_missing(value: Any) -> bool:
    return type(value).__name__ in ("NAType", "NaTType")


def get_chunk_rows(X: Array) -> int:
    """Return the number of rows that stay in cache as float64."""
    return max(16, COPY_BYTES // (8 * X.shape[1]))


def _check_shape(X: Any, name: str, max_columns: int, max_rows: float = np.inf) -> None:
    if X.ndim > 2:
        raise ValueError(
            f"{name} must be a table, but is an array with dim {X.ndim}, of the shape {X.shape}. "
            f"Use reshape(-1, {X.shape[-1]}) to cluster the vectors along its last axis, or "
            f"reshape({X.shape[0]}, -1) to cluster the items of the stack."
        )
    if X.dtype.kind in "US":
        if X.size and FILE_NAME.fullmatch(str(X.flat[0])):
            raise ValueError(f"{name} holds file names, not rows. Load the files. {SHARD_ADVICE}")
        raise ValueError(f"{name} holds text. Turn it into numbers, as TfidfVectorizer does.")
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c":
        # Raises with the messages that scikit-learn's users and checks expect.
        check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, input_name=name)
        raise ValueError(f"{name} must be a table of real numbers, got the shape {X.shape}.")
    for size, limit, noun in zip(
        X.shape, (max_rows, max_columns), ("rows", "columns"), strict=True
    ):
        if size > limit:
            raise ValueError(f"{name} has {size:,} {noun}; the limit is {limit:,}.")


def as_numbers(values: Array, name: str) -> Array:
    if values.dtype.kind in "biuf" or _is_extension_float(values.dtype):
        return values
    if values.dtype.kind == "O":
        for index, value in enumerate(values.flat):
            is_text = isinstance(value, (str, bytes))
            if isinstance(value, np.ndarray):  # older NumPy would take its only element
                raise ValueError(f"{name} holds arrays in its cells, not numbers.")
            if is_text or _is_pandas_missing(value):
                position = ", column ".join(map(str, np.unravel_index(index, values.shape)))
                if is_text:
                    raise ValueError(f"{name} holds text, {value!r} at row {position}.")
                is_empty = np.vectorize(_is_pandas_missing)(values).all(0)
                advice = _get_missing_value_advice(values.shape, np.flatnonzero(is_empty))
                raise ValueError(
                    f"{name} holds a missing value, {value!r} at row {position}. {advice}"
                )
        try:
            return values.astype(np.float64)
        except OverflowError as error:
            raise ValueError(f"{name} holds a number too large for float64.") from error
    nouns = {"M": "dates", "m": "durations", "c": "complex numbers", "V": "records"}
    raise ValueError(f"{name} holds {nouns.get(values.dtype.kind, 'text')}, not real numbers.")


def convert_weights(weights: Any) -> Array:
    """Return `weights` as float64, without checking their shape or range."""
    if isinstance(weights, np.ma.MaskedArray) and np.ma.is_masked(weights):
        raise ValueError("sample_weight has a masked value.")
    values = as_numbers(np.asarray(cast_wide_integers(weights)), "sample_weight")
    return values.astype(np.float64, copy=not values.flags.aligned)


def as_weights(weights: Any, n: int, first_row: int = 0) -> Array | None:
    """Return None, or n finite, non-negative float64 weights."""
    if weights is None:
        return None
    values = convert_weights(weights)
    if values.ndim == 0:
        values = np.full(n, values)
    if values.shape != (n,):
        raise ValueError(f"sample_weight has the shape {values.shape}, but X has {n} rows.")
    if not (values.min() >= 0 and values.max() < np.inf):
        row = np.argmin((values >= 0) & (values < np.inf))
        problem = "negative" if values[row] < 0 else "not finite"
        raise ValueError(f"sample_weight is {problem} at row {first_row + row}: {values[row]}.")
    return values


def make_not_finite_error(
    X: Matrix, name: str, columns: Any = None, first_row: int = 0
) -> ValueError:
    """Return the error for a matrix that is known to hold a NaN or an infinity."""
    if not isinstance(X, np.ndarray):
        index = int(np.argmin(np.isfinite(X.data)))
        row, column = int(np.searchsorted(X.indptr, index, "right")) - 1, int(X.indices[index])
        value = X.data[index]
    else:
        for start in range(0, len(X), step := get_chunk_rows(X)):
            with np.errstate(over="ignore"):
                values = X[start : start + step].astype(np.float64)
            if not (is_finite := np.isfinite(values)).all():
                break
        row, column = divmod(int(np.argmin(is_finite)), X.shape[1])
        value, row = values[row, column], start + row
    position = (
        f"row {first_row + row}, column {column if columns is None else repr(columns[column])}"
    )
    if np.isnan(value):
        advice = _get_missing_value_advice(X.shape, _find_nan_columns(X), columns, first_row)
        return ValueError(f"{name} contains NaN (a missing value) at {position}. {advice}")
    return ValueError(
        f"{name} contains infinity at {position}. Drop such rows, or clip the values."
    )


def _find_nan_columns(X: Matrix) -> Array:
    """Return the indices of the columns that are NaN in every row."""
    if not isinstance(X, np.ndarray):
        columns, counts = np.unique(X.indices[np.isnan(X.data)], return_counts=True)
        return columns[counts == X.shape[0]]
    columns = np.arange(X.shape[1])
    for start in range(0, len(X), step := get_chunk_rows(X)):
        columns = columns[np.isnan(X[start : start + step, columns]).all(0)]
    return columns


def hash_rows(X: Matrix) -> Array:
    """Return a 64-bit hash of each row's stored bytes."""
    if isinstance(X, np.ndarray):
        return isa.core.hash_rows(X)
    entries = hash_rows(X.data[:, None]) * (2 * X.indices.astype(np.uint64) + np.uint64(1))
    return hash_rows(np.diff(np.append(np.uint64(0), entries.cumsum())[X.indptr])[:, None])
