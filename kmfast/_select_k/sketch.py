"""Reduces very wide dense rows to fewer columns, so that the search's copies fit in memory."""

from dataclasses import replace

import numpy as np

from .._assign.local import assign_rows
from .._assign.neighbors import find_nearest_rows
from .._data.budget import MAX_SAMPLE_VALUES
from .._data.means import compute_label_means
from .._data.partition import Partition
from .._runtime.types import Array
from .result import GateResult

MAX_SKETCH_VALUES = MAX_SAMPLE_VALUES // 3
MIN_SKETCH_COLUMNS = 8192  # squared distances have a relative error of about sqrt(2 / columns)


def needs_sketch(rows: Partition, indices: Array) -> bool:
    return isinstance(rows.X, np.ndarray) and rows.n_features > get_sketch_width(len(indices))


def get_sketch_width(row_count: int) -> int:
    return max(MAX_SKETCH_VALUES // row_count, MIN_SKETCH_COLUMNS)


def sketch_rows(rows: Partition, indices: Array) -> Partition:
    """Return a count sketch of the rows at `indices`: sums of columns with random signs."""
    width = get_sketch_width(len(indices))
    buckets = np.arange(rows.n_features) % width
    # Divided by the number of columns in a bucket, so that no sum exceeds the rows' magnitude.
    bucket_size = -(-rows.n_features // width)
    factors = np.random.default_rng(0).choice([-1.0, 1.0], rows.n_features) / bucket_size
    sketch = np.empty((len(indices), width), rows.dtype)
    for output, index in zip(sketch, indices, strict=True):
        output[:] = np.bincount(buckets, rows.get_rows_as_centers(np.array([index]))[0] * factors)
    return rows.wrap_matrix(sketch, None if rows.weights is None else rows.weights[indices])


def restore_columns(
    result: GateResult, sketch: Partition, rows: Partition, indices: Array
) -> GateResult:
    """Convert the centers and candidates of a `result` for `sketch` to the columns of `rows`."""
    labels, weights = np.zeros(rows.n_rows, np.int32), np.zeros(rows.n_rows)
    labels[indices], weights[indices] = assign_rows(sketch, result.centers), sketch.apply_weights()
    centers, candidates = (
        rows.get_rows_as_centers(indices[find_nearest_rows(sketch, points, 1).indices[:, 0]])
        for points in (result.centers, result.candidates)
    )
    centers = compute_label_means(rows.wrap_matrix(rows.X, weights), labels, centers)
    return replace(result, centers=centers, candidates=candidates)
