"""Validates users' rows and centers, and converts them to partitions and matrices."""

import math
from typing import Any

import numpy as np

from .._runtime import isa
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix
from .._validation.arrays import (
    as_matrix,
    as_weights,
    get_chunk_rows,
    get_result_dtype,
    make_not_finite_error,
)
from .._validation.frames import get_column_labels, is_dask
from .._validation.params import check_choice
from .base import Dataset
from .csr import CsrPartition
from .dense import DensePartition
from .partition import Partition
from .scaling import Scaling

METRICS = ("euclidean", "cosine")


def check_in_memory(X: Any) -> None:
    if is_dask(X):
        raise ValueError("This call needs X in memory, not in Dask. Pass X.compute() or a sample.")


def load_in_memory(X: Any, sample_weight: Any, metric: str, pool: ThreadPool) -> Partition:
    check_choice("metric", metric, METRICS)
    check_in_memory(X)
    matrix = as_matrix(X, pool, in_place=True)
    magnitude = compute_magnitude(matrix, pool, "X", X)
    return make_weighted_partition(matrix, sample_weight, metric, magnitude, pool)


def make_weighted_partition(
    X: Matrix, sample_weight: Any, metric: str, magnitude: float, pool: ThreadPool
) -> Partition:
    weights = as_weights(sample_weight, X.shape[0])
    max_weight = 1 if weights is None else weights.max()
    scaling = Scaling.from_magnitude(metric == "cosine", magnitude, max_weight)
    return make_partition(X, scaling.scale_weights(weights), scaling, pool)


def make_partition(
    X: Matrix, weights: Array | None, scaling: Scaling, pool: ThreadPool
) -> Partition:
    partition_type = DensePartition if isinstance(X, np.ndarray) else CsrPartition
    return partition_type(X, weights, scaling, pool)


def compute_magnitude(
    X: Matrix, pool: ThreadPool, name: str, frame: Any = None, row_offset: int = 0
) -> float:
    """Return the largest absolute value. If one is not finite, raise with its column label."""
    values = X if isinstance(X, np.ndarray) else X.data
    if values.dtype.char == "B":
        return 255.0
    if isa.core.is_native(values):
        magnitude = isa.core.Magnitude(pool).compute_magnitude(values)
    else:
        magnitudes: list[float] = []

        def measure_chunk(part: slice) -> None:
            chunk = as_matrix(values[part], serial_pool := ThreadPool(1))
            magnitudes.append(isa.core.Magnitude(serial_pool).compute_magnitude(chunk))

        pool.run_slices(measure_chunk, len(values), get_chunk_rows(values), values.size)
        magnitude = float(np.max(magnitudes))
    if not math.isfinite(magnitude):
        raise make_not_finite_error(X, name, get_column_labels(frame), row_offset)
    return magnitude


def check_row_count(dataset: Dataset, k: int) -> None:
    if dataset.n_rows < k:
        raise ValueError(f"n_samples={dataset.n_rows} should be >= n_clusters={k}.")
    if not dataset.total_weight:
        cause = " or is a zero row, which has no direction" if dataset.scaling.cosine else ""
        raise ValueError(f"Every row has a sample weight of zero{cause}.")


def load_centers(
    centers: Any, cosine: bool, pool: ThreadPool, name: str, dtype: np.dtype | None = None
) -> tuple[Matrix, float]:
    """Return validated centers, normalized if `cosine`, and their magnitude. They may be a view."""
    matrix = as_matrix(centers.compute() if is_dask(centers) else centers, pool, name)
    magnitude = compute_magnitude(matrix, pool, name)
    dtype = dtype or get_result_dtype(matrix.dtype)
    if cosine:
        rows = make_partition(matrix, None, Scaling.from_magnitude(True, magnitude), pool)
        inverse_norms: Any = rows.inverse_norms
        if not inverse_norms.all():
            index = inverse_norms.argmin()
            raise ValueError(f"Row {index} of {name} is zero: it has no direction.")
        # Fitted centers have unit length only up to rounding, and must not change.
        tolerance = (4 + rows.n_features * (rows.dtype.char == "d")) * np.finfo(rows.dtype).eps
        if np.abs(inverse_norms - 1).max() > tolerance:
            matrix = rows.get_rows_as_centers(np.arange(rows.n_rows))
        magnitude = 1.0
    if magnitude > float(np.finfo(dtype).max):
        raise ValueError(f"{name} contains a value too large for X's dtype, {dtype}.")
    return matrix.astype(dtype, copy=False), magnitude


def load_initial_centers(dataset: Dataset, init: Any, k: int) -> tuple[Matrix, float]:
    """Return the k centers of `init` in the dataset's format and dtype, and their magnitude."""
    cosine, pool = dataset.scaling.cosine, dataset.pool
    centers, magnitude = load_centers(init, cosine, pool, "init", dataset.dtype)
    for axis, size, noun in ((0, k, "clusters"), (1, dataset.n_features, "features of the data")):
        if centers.shape[axis] != size:
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number "
                f"of {noun} {size}."
            )
    return dataset.center_space.convert_centers(centers), magnitude


def load_fixed_centers(dataset: Dataset, value: Any, k: int) -> tuple[Matrix | None, float]:
    """Return `fixed_centers` in a dtype that represents them exactly, and their magnitude."""
    d, cosine, name = dataset.n_features, dataset.scaling.cosine, "fixed_centers"
    if getattr(value, "shape", None) == (0, d):
        return None, 0
    if np.ndim(value) != 2:
        raise ValueError(
            f"{name} must have a row for each center, got the shape {np.shape(value)}."
        )
    centers, magnitude = load_centers(value, cosine, dataset.pool, name)
    if centers.shape[1] != d:
        raise ValueError(f"{name} has {centers.shape[1]} features, but X has {d}.")
    if centers.shape[0] > k:
        raise ValueError(f"{name} has {centers.shape[0]} centers, more than n_clusters={k}.")
    with np.errstate(over="ignore"):
        rounded = centers.astype(dataset.dtype)
    if cosine and centers.dtype == np.float32 != dataset.dtype:
        centers = load_centers(rounded, True, dataset.pool, name)[0]  # unit length in float64
    elif cosine or not (rounded != centers).sum():  # scaling to unit length rounds in any case
        centers = rounded
    return dataset.center_space.convert_centers(centers), magnitude
