"""Reduces weighted centers to fewer by merging the cheapest pairs (Ward 1963)."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._data.distances import compute_sq_distances, compute_sq_distances_to
from .._data.means import compute_label_means
from .._data.partition import Partition
from .._runtime import isa
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix

MAX_GROUP_SIZE = 2048  # centers whose pairwise distances, 8 bytes each, are held together
SMALL_GROUP_SIZE = 256  # a faster size, for repeated merges
MIN_CLUSTER_WEIGHT = 1e-200  # for an empty cluster, since merge costs divide by weights


class Merges(NamedTuple):
    pairs: Array  # of shape (n_merges, 2): the center that remains, and the one that is removed
    costs: Array  # ascending increases of the inertia

    def count_improving_swaps(self, gains: Array) -> tuple[int, float]:
        """Match descending `gains` of new centers with the merges that free centers for them.

        Return how many gains exceed their costs, and by how much in total.
        """
        net_gains = gains[: len(self.costs)] - self.costs[: len(gains)]
        return int(np.count_nonzero(net_gains > 0)), float(net_gains[net_gains > 0].sum())


def merge_centers(
    centers: Partition,
    k: int,
    groups: list[Array] | None = None,
    alpha: float = 1,
    inertias: Array | None = None,
) -> tuple[Matrix, Array]:
    """Return k centers, and for each of `centers` the index of the one that it was merged into."""
    roots = find_roots(compute_merges(centers, k, groups, alpha, inertias).pairs, centers.n_rows)
    remaining = np.flatnonzero(roots == np.arange(centers.n_rows))
    labels = remaining.searchsorted(roots).astype(np.int32)
    return compute_label_means(centers, labels, centers.X[remaining]), labels


def compute_merges(
    centers: Partition,
    k: int,
    groups: list[Array] | None = None,
    alpha: float = 1,
    inertias: Array | None = None,
) -> Merges:
    """Return the merges that leave k centers. Each is within one of at most k `groups` of indices.

    With `alpha < 1`, a merge's cost includes the `inertias` of its clusters.
    """
    count, weights = centers.n_rows, centers.apply_weights()
    spreads = np.zeros(count) if inertias is None else inertias
    groups = groups or partition_centers(centers, k, MAX_GROUP_SIZE)
    results: list[Any] = [None] * len(groups)
    max_size = max(map(len, groups))
    is_parallel = len(groups) > 1 and max_size <= 4 * SMALL_GROUP_SIZE

    def merge_group(part: slice) -> None:
        group, rows = groups[part.start], centers
        if len(groups) > 1:
            pool = ThreadPool(1) if is_parallel else rows.pool
            rows = type(rows)(rows.X[group], None, rows.scaling, pool)
        sq_distances = compute_sq_distances(rows, rows.X)
        kernel = isa.core.WardMerge(sq_distances, weights[group], spreads[group], alpha, rows.pool)
        # Limit each group to a multiple of its proportional number of merges.
        max_merges = math.ceil(4 * (count - k) * len(group) / count) + 32
        pairs, costs = kernel.merge_clusters(min(count - k, len(group) - 1, max_merges))
        results[part.start] = group[pairs], np.maximum.accumulate(costs)  # sorting keeps the order

    nanoseconds = count * max_size * (10 + centers.n_features / 50) * is_parallel
    centers.pool.run_slices(merge_group, len(groups), 1, nanoseconds)
    pairs, costs = (
        results[0] if len(groups) == 1 else map(np.concatenate, zip(*results, strict=True))
    )
    order = np.argsort(costs, kind="stable")[: count - k]
    return Merges(pairs[order], costs[order])


def find_roots(pairs: Array, count: int) -> Array:
    """Return, for each of `count` centers, the center that contains it after these merges."""
    roots = list(range(count))
    for remaining, removed in pairs[::-1].tolist():
        roots[removed] = roots[remaining]
    return np.array(roots, np.int32)


def partition_centers(centers: Partition, max_groups: int, size: int) -> list[Array]:
    """Return at most `max_groups` compact groups of up to about `size` indices, by bisection."""
    groups = [np.arange(centers.n_rows)]
    while len(groups[0]) > size and 2 * len(groups) <= max_groups:
        groups = [half for group in groups for half in _bisect_group(centers, group)]
    return groups


def _bisect_group(centers: Partition, indices: Array) -> list[Array]:
    """Split at the median along the line between two distant members."""
    rows = centers.take_rows(indices)
    sample, ends = rows.take_rows(np.arange(0, rows.n_rows, 1 + rows.n_rows // 64)), []
    point = sample.get_rows_as_centers(np.zeros(1, int))
    for _ in range(2):
        farthest = compute_sq_distances_to(sample, point).argmax(0, keepdims=True)
        ends.append(compute_sq_distances_to(rows, point := sample.get_rows_as_centers(farthest)))
    return np.array_split(indices[np.argsort(ends[0] - ends[1], kind="stable")], 2)
