"""Swaps for many centers at once: split each cluster in two, and merge the cheapest pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .._data.base import Dataset, DatasetInfo
from .._data.dense import DensePartition
from .._data.scaling import Scaling
from .._runtime.types import Array, Rng
from .base import CALL_NS, Condition, Stage, StageCost, StepStats, estimate_pass_ns
from .merge import (
    MAX_GROUP_SIZE,
    MIN_CLUSTER_WEIGHT,
    SMALL_GROUP_SIZE,
    Merges,
    compute_merges,
    find_roots,
    partition_centers,
)
from .quantized_view import SLICE_VALUES, ApproximateClustering, QuantizedView, get_view
from .state import FitState
from .tree import NodeEffort, solve_nodes

SPLIT_EFFORT = NodeEffort(rows_per_center=16, n_iterations=2)
MAX_SWAPPED_FRACTION = 1 / 8  # of the centers, in one round
MERGE_SCALE = 2.0**-20  # from float32 units to units in which float32 distances cannot overflow
# A split has separated two groups if it gains this fraction of its cluster's inertia, and this
# multiple of the mean cluster's. One group never gains that, except in few columns.
MIN_SEPARATION_FRACTION = 0.5
MIN_SEPARATION_RATIO = 2
MIN_SEPARATION_COLUMNS = 16
MIN_REASSIGNMENT_GAIN = 0.01  # of the inertia, from separations


@dataclass(frozen=True)
class SplitMerge(Stage):
    """Runs rounds while each gains `min_relative_gain` of the inertia, or separates groups."""

    min_relative_gain: float
    max_rounds: int = 1  # with more, no pass follows, so it sets `NEEDS_REASSIGNMENT`

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        merge_ns = estimate_pass_ns(info.describe_sample(k, 0), min(k, MAX_GROUP_SIZE // 2))
        split_ns = estimate_pass_ns(info, 0) + 80 * info.n_rows + 6000 * k
        return StageCost(CALL_NS + merge_ns + split_ns)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterator[StepStats]:
        total_gain = 0.0
        for _ in range(self.max_rounds):
            view, clustering = get_view(dataset, state)
            swapped, gain = split_and_merge(view, clustering, self.min_relative_gain, state.rng)
            if swapped is None:
                break
            state.clustering, total_gain = swapped, total_gain + gain
            yield StepStats()
        if self.max_rounds > 1:
            state.set_condition(Condition.NEEDS_REASSIGNMENT, total_gain > MIN_REASSIGNMENT_GAIN)


def split_and_merge(
    view: QuantizedView, clustering: ApproximateClustering, min_relative_gain: float, rng: Rng
) -> tuple[ApproximateClustering | None, float]:
    """Return a better clustering or None, and the fraction of the inertia that separations gain."""
    k, grouped = len(clustering.weights), view.group_rows(clustering)
    halves = solve_nodes(view, grouped, 2 * np.arange(k + 1), SPLIT_EFFORT, rng)
    first, second = halves.weights[::2], halves.weights[1::2]
    weights, sq_separations = np.maximum(first + second, MIN_CLUSTER_WEIGHT), np.empty(k)

    def compute_separations(part: slice) -> None:
        differences = halves.centers[::2][part] - halves.centers[1::2][part]
        sq_separations[part] = np.einsum("ij,ij->i", differences, differences)

    view.run_center_slices(compute_separations, k)
    gains = first * second / weights * sq_separations
    pairs, costs = _compute_merges(view, clustering.centers, weights)
    splits = np.argsort(-gains, kind="stable")[: len(costs)]
    # A cluster that is to be split is not merged, except with an empty one.
    is_allowed = ~np.isin(pairs, splits[gains[splits] > costs]).any(1)
    is_allowed |= weights[pairs].min(1) == MIN_CLUSTER_WEIGHT
    merges = Merges(pairs[is_allowed], costs[is_allowed])
    count, net_gain = merges.count_improving_swaps(gains[splits])
    splits, inertias = splits[:count], grouped.inertias
    thresholds = merges.costs[:count] + MIN_SEPARATION_RATIO * inertias.mean()
    is_separation = gains[splits] > np.maximum(
        MIN_SEPARATION_FRACTION * inertias[splits], thresholds
    )
    separation_gain = gains[splits][is_separation].sum() / (inertias.sum() or 1)
    separation_gain *= view.rows.n_features >= MIN_SEPARATION_COLUMNS
    exceeds_min_gain = net_gain > min_relative_gain * inertias.sum() * clustering.weights.all()
    if not (count and (exceeds_min_gain or separation_gain)):
        return None, separation_gain
    swapped = _apply_swaps(view, halves, grouped.sq_distances, merges.pairs[:count], splits)
    return swapped, separation_gain


def _compute_merges(view: QuantizedView, centers: Array, weights: Array) -> Merges:
    k, points = len(weights), centers[:, : view.rows.n_features] * np.float32(MERGE_SCALE)
    clusters = DensePartition(
        points, weights, Scaling.from_magnitude(False, 2.0**30), view.rows.pool
    )
    n_empty = int(np.count_nonzero(weights == MIN_CLUSTER_WEIGHT))
    n_remaining = k - max(int(MAX_SWAPPED_FRACTION * k), min(n_empty, k // 2), 1)
    size = k if k <= MAX_GROUP_SIZE // 2 else SMALL_GROUP_SIZE * (2 if k <= MAX_GROUP_SIZE else 1)
    pairs, costs = compute_merges(
        clusters, n_remaining, partition_centers(clusters, n_remaining, size)
    )
    return Merges(pairs, costs / MERGE_SCALE**2)


def _apply_swaps(
    view: QuantizedView,
    halves: ApproximateClustering,
    sq_distances: Array,
    pairs: Array,
    splits: Array,
) -> ApproximateClustering:
    """Give each split's second half the index that a merge has freed, and rejoin the others."""
    k = len(halves.weights) // 2
    targets = find_roots(pairs, k).repeat(2)
    targets[2 * splits + 1] = pairs[:, 1]
    weights = np.bincount(targets, halves.weights, k)
    # In float32, the weighted mean of two equal sentinels can differ from them.
    half_centers = halves.centers.astype(float) if view.subtracts else halves.centers
    fractions = halves.weights / np.maximum(weights, MIN_CLUSTER_WEIGHT)[targets]
    coordinates = targets, np.arange(2 * k)
    averaging = sp.csr_array((fractions.astype(half_centers.dtype), coordinates), (k, 2 * k))
    centers, is_split = np.empty_like(halves.centers[:k]), np.isin(np.arange(2 * k) >> 1, splits)

    def join_halves(part: slice) -> None:
        centers[part] = averaging[part] @ half_centers

    def relabel_rows(part: slice) -> None:
        labels = halves.labels[part]
        np.copyto(sq_distances[part], halves.sq_distances[part], where=is_split.take(labels))
        labels[:] = targets.take(labels)

    view.run_center_slices(join_halves, k)
    view.rows.pool.run_slices(relabel_rows, len(sq_distances), SLICE_VALUES, 4 * len(sq_distances))
    return ApproximateClustering(centers, weights, halves.row_indices, halves.labels, sq_distances)
