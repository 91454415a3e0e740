"""Turns weighted and repeated rows into an unweighted sample of independent observations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.base import Dataset
from .._data.budget import MAX_SAMPLE_VALUES
from .._data.partition import Partition
from .._data.sampling import draw_systematic, gather_rows, subsample_indices
from .._runtime.types import Array, Matrix, Rng
from .._validation.arrays import hash_rows
from .dither import compute_half_ranges

SAMPLE_ROWS = 20_000
MIN_SAMPLE_ROWS = 512  # regardless of n_features
MIN_HEAVY_ROWS = 32  # minimum size of the second sample; a smaller one has false peaks
MAX_POOL_ROWS = 2**19  # maximum rows that are searched for duplicates
MAX_GRID_COLUMNS = 16  # each column needs a search; above this limit, adjacent bins are rare
MIN_STEP_RATIO = 0.55  # median, of successive steps: 1 on a grid, 1/3 for continuous values
MAX_WEIGHT_RATIO = 2  # maximum weight of a bin relative to its neighbors
NOISE_SCALE_FACTOR = 30  # the noise scale, as a multiple of the median deviation


class DistinctRows(NamedTuple):
    """The distinct rows of a dataset. Each array has one entry for each."""

    rows: Partition
    indices: Array  # into `rows`
    totals: Array  # the weight of all copies, in working units
    copy_counts: Array
    observation_weight: float  # the minimum weight that counts as one observation

    def take_subset(self, mask: Array) -> "DistinctRows":
        return self._replace(
            indices=self.indices[mask], totals=self.totals[mask], copy_counts=self.copy_counts[mask]
        )


class Evidence(NamedTuple):
    """Rows, and the number of observations that each represents."""

    rows: Partition
    indices: Array  # into `rows`
    counts: Array

    @property
    def max_rows(self) -> int:
        return int(np.clip(self.counts.sum(), 1, get_row_limit(self.rows)))

    def draw_sample(self, max_rows: int, rng: Rng) -> Partition:
        """Return each row about as often as its count, or less often to stay within `max_rows`."""
        rows, indices, size = self.rows, self.indices, min(self.max_rows, max_rows)
        if np.ptp(self.counts) or size > len(indices):
            return rows.take_rows(indices[draw_systematic(self.counts, size, rng)])
        return rows.take_rows(
            slice(None) if size == rows.n_rows else subsample_indices(indices, size, rng)
        )


def get_row_limit(rows: Partition) -> int:
    """Return the maximum number of rows in any sample of `rows`."""
    return int(min(MAX_POOL_ROWS, max(rows.max_sample_rows // 1.5, MIN_SAMPLE_ROWS)))


def gather_pool(data: Dataset, rng: Rng) -> tuple[Partition, Array]:
    """Return rows in memory, and the ascending indices of those that samples are drawn from."""
    size = max(SAMPLE_ROWS, min(MAX_POOL_ROWS, MAX_SAMPLE_VALUES // data.n_features))
    rows = gather_rows(data, size, rng, by_weight=False)  # prevents a high weight from filling it
    return rows, subsample_indices(rows.get_weighted_indices(), get_row_limit(rows), rng)


def merge_copies(rows: Partition, indices: Array) -> DistinctRows:
    """Merge the equal rows among `indices`, and add their weights."""
    weights = np.ones(len(indices)) if rows.weights is None else rows.weights[indices]
    hashes = hash_row_values(rows, indices)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    totals, copy_counts = np.bincount(inverse, weights)[order], np.bincount(inverse)[order]
    observation_weight = weights.min()
    if len(first) < len(indices):
        # The noise of a total is that of its weights, so duplicating all rows changes nothing.
        observation_weight = np.average(weights, weights=weights) * np.gcd.reduce(copy_counts)
    return DistinctRows(rows, indices[first[order]], totals, copy_counts, observation_weight)


def iterate_evidence(distinct: DistinctRows) -> Iterator[Evidence]:
    """Yield samples whose observation counts are supported by the distinct rows and weights.

    For uneven weights, a second sample of the high-weight rows reveals peaks in the weights.
    """
    rows, indices, totals, copy_counts, observation_weight = distinct
    if copy_counts.max() == 1 and not np.ptp(totals):
        yield Evidence(rows, indices, np.ones(len(indices)))
        return
    yield Evidence(
        rows, indices, estimate_observations(rows.take_rows(indices).X, totals, observation_weight)
    )
    heavy_counts = np.minimum(totals / np.average(totals, weights=totals), 1)
    if np.ptp(totals) and heavy_counts.sum() >= MIN_HEAVY_ROWS:
        yield Evidence(rows, indices, heavy_counts)


def hash_row_values(rows: Partition, indices: Array) -> Array:
    """Return a 64-bit hash of each of these rows, or under cosine of its direction."""
    hashes = []
    for part in np.array_split(indices, 1 + len(indices) * rows.X.size // rows.n_rows // 2**16):
        X = rows.get_rows_as_centers(part)
        values = X if isinstance(X, np.ndarray) else X.data
        # Multiples of a row differ in the last bits of their direction. And -0.0 + 0.0 is 0.0.
        values[:] = (values.astype(np.float32) if rows.scaling.cosine else values) + 0.0
        if not isinstance(X, np.ndarray):
            X.eliminate_zeros()
        hashes.append(hash_rows(X))
    return np.concatenate(hashes)


def estimate_observations(X: Matrix, weights: Array, min_weight: float) -> Array:
    """Return the number of observations, each of at least `min_weight`, in each distinct row.

    An isolated row counts at most once, since its duplicates do not measure the surrounding
    density. Rounded rows are histogram bins, whose counts are limited by those of adjacent bins.
    """
    adjacent = get_adjacent_weights(X, weights)
    # Slopes are signal. Noise is a bin's deviation from the range of its two neighbors.
    clipped = np.clip(weights, adjacent.min(0), adjacent.max(0))
    deviations = (weights - clipped) / (weights + clipped) * (weights - clipped)
    unit = min(max(NOISE_SCALE_FACTOR * np.median(deviations), min_weight), np.median(weights))
    # The second heaviest, so that two adjacent outlying weights do not support each other.
    support = np.sort(adjacent.reshape(-1, len(weights)), axis=0)[-2]
    return np.minimum(weights, np.maximum(unit, MAX_WEIGHT_RATIO * support)) / unit


def get_adjacent_weights(X: Matrix, weights: Array) -> Array:
    """Return the `weights` of each row's two grid neighbors per column, or zeros without a grid."""
    zeros = np.zeros((2, 1, len(weights)))
    columns = np.flatnonzero(compute_half_ranges(X))
    if not 0 < len(columns) <= MAX_GRID_COLUMNS:
        return zeros
    values = X[:, columns] if isinstance(X, np.ndarray) else X[:, columns].toarray()
    strides = hash_rows(columns[:, None])
    bins = np.zeros(len(weights), np.uint64)
    for column, stride in zip(values.T, strides, strict=True):
        distinct, ranks = np.unique(column, return_inverse=True)
        steps = np.diff(distinct / 2.0)
        low, high = np.sort([steps[:-1], steps[1:]], axis=0)
        if np.sum(low >= MIN_STEP_RATIO * high) < len(low) / 2:
            return zeros
        bins += ranks.astype(np.uint64) * stride
    order = np.argsort(bins)
    bins, weights = bins[order], weights[order]
    adjacent = np.empty((2 * len(strides), len(bins)))
    for out, step in zip(adjacent, np.append(strides, -strides), strict=True):
        positions = np.searchsorted(bins, bins + step) % len(bins)
        out[order] = weights[positions] * (bins[positions] == bins + step)
    return adjacent.reshape(2, -1, len(bins))
