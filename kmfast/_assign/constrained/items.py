"""Converts rows to the items of a transport problem, and its solution to row labels.

Equal rows tie everywhere, so no price separates them. As one item they move together.
"""

import math

import numpy as np

from ..._data.dense import DensePartition
from ..._data.distances import compute_sq_distances
from ..._runtime.types import Array
from ..._validation.arrays import get_chunk_rows, hash_rows
from ..._validation.limits import Limits
from .transport import Transport

WEIGHT_BITS = 37  # of the total weight, so that the limits of 2 ** 24 clusters add up in 64 bits
# Rows are grouped if this fraction of a sample repeats, or one row fills a quarter of a cluster.
MIN_REPEATED_FRACTION = 0.1
MIN_SAMPLE_ROWS = 512
SAMPLE_ROWS_PER_CLUSTER = 16
MAX_PRICE_RATIO = 2.0**24  # to the median squared distance: larger prices cancel its digits


class Items:
    def __init__(self, partition: DensePartition, limits: Limits) -> None:
        self._partition, self._limits = partition, limits
        rows = np.arange(partition.n_rows) if limits.weighted_rows is None else limits.weighted_rows
        weights, scale = np.ones(len(rows), np.int64), 1.0
        if limits.weights is not None:
            scale = math.ldexp(1, WEIGHT_BITS - math.frexp(limits.weights.sum())[1])
            weights = np.maximum(np.rint(limits.weights[rows] * scale), 1).astype(np.int64)
        # Item i represents `_rows[_offsets[i] : _offsets[i + 1]]`.
        self._rows, self._weights, self._offsets = rows, weights, None
        if _has_repeats(partition, rows, len(limits.low)):
            order, self._offsets = _group_equal_rows(partition, rows)
            self._rows, self._weights = rows[order], weights[order]
            first_indices = self._offsets[:-1]
            rows, weights = self._rows[first_indices], np.add.reduceat(self._weights, first_indices)
        self.problem = Transport.from_limits(
            partition, rows, weights, limits.low * scale, limits.high * scale
        )

    def solve_rows(self, centers: Array, prices: Array) -> tuple[Array, Array]:
        """Return the optimal row labels and their prices, starting from any `prices`.

        If the limits force rows into an outlier's cluster, the prices have its magnitude. Each set
        of clusters with similar prices is then solved again, with the rows that it has.
        """
        item_labels, split, prices = self.problem.solve_exactly(centers, prices)
        labels, limits = self.get_row_labels(item_labels, split), self._limits
        if not prices.any() or len(prices) < 3:
            return labels, prices
        sample = self._rows[:: 1 + len(self._rows) // 64]
        sq_distances = compute_sq_distances(self._partition.take_rows(sample), centers).min(1)
        max_step = MAX_PRICE_RATIO * float(np.median(sq_distances))
        order = prices.argsort()
        levels = np.split(order, 1 + np.flatnonzero(np.diff(prices[order]) > max_step))
        for clusters in levels if len(levels) > 1 and max_step else ():
            rows = np.sort(self._rows[np.isin(labels[self._rows], clusters)])
            if len(clusters) > 1 and len(rows):
                level = limits._replace(
                    low=limits.low[clusters], high=limits.high[clusters], weighted_rows=rows
                )
                offset = prices[clusters][abs(prices[clusters]).argmin()]
                level_labels, level_prices = Items(self._partition, level).solve_rows(
                    centers[clusters], prices[clusters] - offset
                )
                labels[rows] = clusters[level_labels[rows]]
                prices[clusters] = level_prices + offset
        return labels, prices

    def get_row_labels(self, labels: Array, split: Array | None = None) -> Array:
        """Each row of a split item, in order, goes to the piece that contains its midpoint."""
        offsets = self._offsets
        if offsets is not None:
            labels = labels.repeat(np.diff(offsets))
        if split is not None and len(split):
            for pieces in np.split(split, np.flatnonzero(np.diff(split[:, 0])) + 1):
                item = pieces[0, 0]
                part = (
                    slice(item, item + 1) if offsets is None else slice(*offsets[item : item + 2])
                )
                midpoints = self._weights[part].cumsum() - self._weights[part] // 2
                labels[part] = pieces[pieces[:, 2].cumsum().searchsorted(midpoints), 1]
        if offsets is None and self._limits.weighted_rows is None:
            return labels
        output = np.zeros(self._partition.n_rows, np.int32)
        output[self._rows] = labels
        return output


def _has_repeats(partition: DensePartition, rows: Array, k: int) -> bool:
    sample = rows[:: 1 + len(rows) // max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * k)]
    counts = np.unique(_hash_selected_rows(partition, sample), return_counts=True)[1]
    return (
        len(counts) < (1 - MIN_REPEATED_FRACTION) * len(sample)
        or counts.max() > len(sample) / k / 4 + 1
    )


def _hash_selected_rows(partition: DensePartition, rows: Array) -> Array:
    output = np.empty(len(rows), np.uint64)

    def hash_chunk(part: slice) -> None:
        output[part] = hash_rows(np.ascontiguousarray(partition.X[rows[part]], partition.dtype))

    partition.pool.run_slices(
        hash_chunk,
        len(rows),
        get_chunk_rows(partition.X),
        len(rows) * (10 + 2 * partition.n_features),
    )
    return output


def _group_equal_rows(partition: DensePartition, rows: Array) -> tuple[Array, Array]:
    """Return an order in which equal rows are adjacent, and the offsets of the groups.

    Groups are sorted by their first rows, so that a pass over them reads X in ascending order.
    """
    _, first_indices, groups = np.unique(_hash_selected_rows(partition, rows), True, True)
    representatives = first_indices[groups]

    repeats = np.flatnonzero(representatives != np.arange(len(rows)))

    def verify_chunk(part: slice) -> None:
        chunk = repeats[part]
        chunk = chunk[
            (partition.X[rows[chunk]] != partition.X[rows[representatives[chunk]]]).any(1)
        ]
        representatives[chunk] = chunk  # they share only a hash

    count = len(repeats)
    partition.pool.run_slices(
        verify_chunk, count, get_chunk_rows(partition.X), count * (30 + 2 * partition.n_features)
    )
    sizes = np.bincount(representatives)
    return np.argsort(representatives, kind="stable"), np.append(0, sizes[sizes > 0].cumsum())
