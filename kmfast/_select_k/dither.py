"""Dithers rounded values, so that the quantization intervals are not detected as clusters."""

import numpy as np
import scipy.sparse as sp

from .._data.partition import Partition
from .._runtime.types import Array, Rng

MAX_DITHERED_COLUMNS = 64  # those of the largest range; with more, rounding error is negligible
MAX_STEP_RATIO = 3  # to the adjacent intervals: a larger one separates groups
MAX_STEP_ASYMMETRY = 10  # of a value's two steps: more would spread a cluster's edge


def dither_rows(rows: Partition, rng: Rng) -> Partition:
    """Spread each value evenly over its step, halfway to the next values up and down.

    In a continuous column that step is negligible, so all columns are treated alike.
    """
    X = rows.X.astype(rows.dtype, copy=False)
    ranges = compute_half_ranges(X)
    columns = np.sort(np.argsort(-ranges, kind="stable")[:MAX_DITHERED_COLUMNS])
    columns = columns[ranges[columns] > 0]
    if not len(columns):
        return rows
    # In units of the widest range, so that nothing overflows.
    max_range = ranges.max()
    values = (X[:, columns].toarray() if sp.issparse(X) else X[:, columns]) / max_range
    below, above = np.zeros_like(values), np.zeros_like(values)
    is_binary = np.zeros(len(columns), bool)
    for column in range(len(columns)):
        distinct, ranks = np.unique(values[:, column], return_inverse=True)
        steps = compute_steps(distinct)
        below[:, column], above[:, column] = steps[ranks], steps[ranks + 1]
        is_binary[column] = len(distinct) <= 2
    # An outlier between two clusters makes both intervals look like steps.
    below, above = (
        np.minimum(below, MAX_STEP_ASYMMETRY * above),
        np.minimum(above, MAX_STEP_ASYMMETRY * below),
    )
    # A binary column has no step size. If its range exceeds that of the other columns, its two
    # values are separate groups.
    if not is_binary.all():
        width = 2 * values[:, ~is_binary].std(0).max()
        below[:, is_binary] = above[:, is_binary] = np.minimum(above[:, is_binary], width)
    noise = (rng.random(values.shape) * (below + above) - below) * (max_range / 2)
    noise = noise.astype(rows.dtype)
    with np.errstate(over="ignore"):
        if sp.issparse(X):
            starts = np.arange(rows.n_rows + 1) * len(columns)
            X = X + sp.csr_array((noise.ravel(), np.tile(columns, rows.n_rows), starts), X.shape)
        else:
            X = X.copy()
            X[:, columns] += noise
    np.nan_to_num(X.data if sp.issparse(X) else X, copy=False)  # what overflowed becomes finite
    return rows.wrap_matrix(X)


def compute_steps(distinct: Array) -> Array:
    """Return the step before each of the sorted values, and the one after the last."""
    intervals = np.diff(distinct)
    if len(intervals) < 2:
        return np.full(len(distinct) + 1, intervals.sum())
    mirrored = np.pad(intervals, 1, "reflect")
    adjacent = np.maximum(mirrored[:-2], mirrored[2:])
    return np.pad(np.where(intervals > MAX_STEP_RATIO * adjacent, adjacent, intervals), 1, "edge")


def compute_half_ranges(X: Array) -> Array:
    """Return half of each column's range, in float64, since the range could overflow."""
    high, low = X.max(axis=0), X.min(axis=0)
    if sp.issparse(X):
        high, low = high.toarray().ravel(), low.toarray().ravel()
    return high.astype(np.float64) / 2 - low.astype(np.float64) / 2
