"""Converts any SciPy sparse matrix to canonical CSR, and validates its structure."""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._runtime import isa
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Csr, Matrix


@lru_cache(maxsize=16)
def _get_csr_template(shape: tuple[int, ...]) -> dict[str, Any]:
    return vars(sp.csr_array(shape)) | {"indptr": None}


def make_csr(parts: tuple[Array, Array, Array], shape: tuple[int, ...]) -> Csr:
    """Wrap valid `parts`. SciPy's checks would take longer than a small iteration."""
    output: Any = object.__new__(sp.csr_array)
    vars(output).update(_get_csr_template(shape))
    output.data, indices, indptr = parts
    index_dtype = indices.dtype if len(indices) < 2**31 else np.int64
    output.indices = indices.astype(index_dtype, copy=False)
    output.indptr = indptr.astype(index_dtype, copy=False)
    return output


def as_dtype(matrix: Matrix, dtype: Any) -> Matrix:
    """Copy only the values, if necessary. SciPy's `astype` would check and copy the indices."""
    if isinstance(matrix, np.ndarray) or matrix.dtype == dtype:
        return matrix.astype(dtype, copy=False)
    return make_csr((matrix.data.astype(dtype), matrix.indices, matrix.indptr), matrix.shape)


def as_aligned(values: Array, dtype: Any) -> Array:
    """Return a contiguous, aligned array. `np.require` has ten times the overhead."""
    return values.astype(dtype, "C", copy=not values.flags.aligned)


def as_csr(X: Any, dtype: np.dtype, pool: ThreadPool, name: str) -> Csr:
    """Return canonical CSR of `dtype`, sharing X's arrays where it can."""
    if X.format != "csr":
        X = _convert_format(X, dtype, pool, name)
    indices, indptr, is_canonical = _check_structure(X, pool, name)
    data = as_aligned(X.data[: len(indices)], dtype if is_canonical else _get_sum_dtype(X, dtype))
    output = make_csr((data, indices, indptr), X.shape)
    if not is_canonical:
        output = output.copy()
        output.sum_duplicates()
        output.data = as_aligned(output.data, dtype)
    return output


def _convert_format(X: Any, dtype: np.dtype, pool: ThreadPool, name: str) -> Csr:
    if X.format in ("csc", "bsr"):
        _check_structure(X, pool, name)
    elif X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
        raise ValueError(f"{name} is a malformed LIL matrix: its rows and data differ in length.")
    elif X.format == "dia":
        X = sp.dia_array((X.data, X.offsets), X.shape)  # which checks them
    X = X.tocoo()
    data = X.data.astype(_get_sum_dtype(X, dtype), copy=False)
    return sp.coo_array((data, (X.row, X.col)), X.shape).tocsr()  # which checks the indices


def _get_sum_dtype(X: Any, dtype: np.dtype) -> np.dtype:
    """Duplicate entries are summed as floats, to avoid overflow. Booleans are combined by OR."""
    return X.dtype if X.dtype.kind == "b" else dtype


def _check_structure(X: Any, pool: ThreadPool, name: str) -> tuple[Array, Array, bool]:
    """Return `indices` and `indptr` in one dtype, and whether each row's indices increase.

    SciPy's own routines trust these arrays, its check of them writes to X, and its flags may be
    stale.
    """
    major, minor = X.shape[::-1] if X.format == "csc" else X.shape
    if X.format == "bsr":
        major, minor = major // X.blocksize[0], minor // X.blocksize[1]
    indptr, indices = X.indptr, X.indices
    if indptr.dtype.kind not in "iu" or indices.dtype.kind not in "iu" or indices.ndim != 1:
        problem = "indptr and indices must be vectors of integers"
    elif X.data.ndim != (3 if X.format == "bsr" else 1):
        problem = f"data has {X.data.ndim} dimensions"
    elif indptr.shape != (major + 1,) or indptr[0] != 0:
        problem = f"indptr must start at 0 and have {major + 1} entries"
    elif (decreases := indptr[1:] < indptr[:-1]).any():
        problem = f"indptr decreases after entry {decreases.argmax()}"
    elif indptr[-1] > min(len(indices), len(X.data)):
        problem = "indptr points past the end of indices or data"
    else:
        index_dtype = (
            np.int32 if indices.dtype == indptr.dtype == np.int32 and minor < 2**31 else np.int64
        )
        indices = as_aligned(indices[: indptr[-1]], index_dtype)
        indptr = as_aligned(indptr, index_dtype)
        max_index, is_canonical = isa.sparse.Structure(pool).inspect_structure(indptr, indices)
        if max_index < minor:
            return indices, indptr, is_canonical
        problem = (
            f"the index {indices[np.argmax((indices < 0) | (indices >= minor))]} is out of range"
        )
    raise ValueError(f"{name} is a malformed {X.format.upper()} matrix: {problem}.")
