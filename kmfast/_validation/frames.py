"""Converts pandas and polars frames and Arrow tables to an array or a sparse matrix."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._runtime import isa
from .._runtime.threads import ThreadPool

MIN_COLUMNWISE_ROWS = 1024  # with more rows, a call per column is faster than NumPy's copy


def is_arrow(X: Any) -> bool:
    return type(X).__module__.startswith("pyarrow")


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns") and (hasattr(type(X), "dtypes") or is_arrow(X))


def get_column_labels(X: Any) -> list[Any] | None:
    if not is_frame(X):
        return None
    return X.column_names if is_arrow(X) else np.asarray(X.columns, object).tolist()


def cast_wide_integers(values: Any) -> Any:
    """Cast a polars Series of 128-bit integers, which NumPy lacks, to float64."""
    is_wide = type(getattr(values, "dtype", None)).__name__ in ("Int128", "UInt128")
    return values.cast(float) if is_wide else values


def convert_frame(
    frame: Any, pool: ThreadPool, name: str, as_numbers: Callable[..., np.ndarray]
) -> Any:
    """Missing values become NaN. `as_numbers(values, description)` converts one column."""
    if not is_arrow(frame):
        if not hasattr(frame, "to_numpy"):
            raise ValueError(f"{name} is a lazy frame. Collect it first.")
        dtypes_by_class = {
            type(dtype): dtype for dtype in frame.dtypes
        }  # polars is slow to hash a dtype
        if all(map(_is_numeric_dtype, dtypes_by_class.values())):
            return _convert_numeric_frame(frame, [kind.__name__ for kind in dtypes_by_class], pool)
    columns = []
    for label, dtype, values in _iterate_columns(frame):
        description = f"Column {label!r} of {name}"
        if sp.issparse(values):
            columns.append(values)
            continue
        if values.ndim != 1:
            raise ValueError(f"{description} holds {dtype}, not numbers.")
        try:
            columns.append(as_numbers(values, description))
            if str(dtype).startswith(("category", "dictionary")):
                raise ValueError(f"{description} holds categories. Cast it if they are quantities.")
        except (TypeError, ValueError) as error:
            if description in str(error):
                raise
            raise ValueError(f"{description} holds {dtype} values that are not numbers.") from error
    if any(map(sp.issparse, columns)):
        return _join_sparse(columns)
    return np.array(columns).T if columns else np.empty(frame.shape)


def _is_numeric_dtype(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())


def _convert_numeric_frame(frame: Any, dtype_names: list[str], pool: ThreadPool) -> np.ndarray:
    # These are polars' dtype names. Its `to_numpy` would make an extra copy.
    is_polars_float = dtype_names in (["Float32"], ["Float64"])
    if is_polars_float and len(frame) >= 4 * MIN_COLUMNWISE_ROWS:
        return isa.core.ColumnsToRows(pool).stack_columns([column.to_numpy() for column in frame])
    # polars would convert these to 128-bit integers, UInt64 if a signed column is present.
    if {"Int128", "UInt128", "UInt64"}.intersection(dtype_names):
        frame = frame.cast(float)
    return frame.to_numpy()


def _iterate_columns(frame: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each column's label, dtype and values: a vector, or one sparse row."""
    if is_arrow(frame):
        for label, column in zip(frame.column_names, frame.columns, strict=True):
            yield label, column.type, np.asarray(column)
    elif not hasattr(frame, "iloc"):
        for column in frame:
            yield column.name, column.dtype, cast_wide_integers(column).to_numpy()
    else:
        for label, column in frame.items():
            yield label, column.dtype, _get_pandas_values(column)


def _get_pandas_values(column: Any) -> Any:
    dtype = column.dtype
    if hasattr(dtype, "fill_value") and dtype.subtype.kind in "biuf":
        values, rows = column.array.sp_values, column.array.sp_index.to_int_index().indices
        if isinstance(dtype.fill_value, (int, float, np.number, np.bool_)) and not dtype.fill_value:
            return sp.csr_array((values, rows, [0, len(rows)]), (1, len(column)))
    values = column.to_numpy()
    return np.where(column.isna(), np.nan, values) if values.dtype.kind == "O" else values


def _join_sparse(columns: list[Any]) -> Any:
    """Return a sparse matrix, or an array if that takes less memory."""
    dtype = np.result_type(np.uint8, *{column.dtype for column in columns})
    dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
    rows = [c if sp.issparse(c) else sp.csr_array(c[None].astype(dtype)) for c in columns]
    joined = sp.vstack(rows, "csr", dtype).T
    return joined if 2 * joined.nnz < joined.shape[0] * joined.shape[1] else joined.toarray()


def is_dask(X: Any) -> bool:
    """Every xarray implements Dask's protocol, but only one backed by Dask has chunks."""
    kind = type(X)
    return hasattr(kind, "__dask_graph__") and (not hasattr(kind, "dims") or X.chunks is not None)
