"""Residual swaps: add a center where rows are far from all centers, and merge the cheapest pair.

This applies two-phase seeding's add-and-merge to the residuals of all rows. It finds the groups
that a sample has missed, and reuses redundant centers.
"""

from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._assign.local import assign_rows
from .._data.base import Dataset, DatasetInfo, Labels
from .._data.distances import compute_sq_norms
from .._data.means import compute_label_means
from .._data.sampling import ResidualSample, draw_residuals
from .._runtime.progress import SILENT
from .._runtime.types import Array, Matrix, Rng
from .base import Condition, StageCost, StepStats, estimate_pass_ns
from .candidates import add_and_merge
from .fixed_centers import insert_fixed_centers
from .kmeanspp import CENTERS_PER_BATCH_SLOT, iterate_greedy_batches, make_kmeanspp_kernel
from .lloyd import AssignmentStage
from .merge import (
    MAX_GROUP_SIZE,
    MIN_CLUSTER_WEIGHT,
    SMALL_GROUP_SIZE,
    compute_merges,
    find_roots,
    partition_centers,
)
from .state import FitState

RESIDUAL_ROWS_PER_CENTER = 16  # fewer would miss small gains
MIN_RESIDUAL_ROWS = 512
# A group that a sample misses affects the inertia only if its rows are in the tail: beyond this
# multiple of the mean squared distance.
TAIL_SQ_DISTANCE_RATIO = 8
MIN_TAIL_FRACTION = 0.01  # of the inertia, for a search
HEAVY_TAIL_FRACTION = 0.25  # from which add-and-merge rounds follow a failed search
MAX_REJECTED_CANDIDATES = 8  # consecutively
MIN_RELATIVE_GAIN = 1e-3  # minimum gain for another pass, as a fraction of the inertia
MAX_SWAP_ROUNDS = 32  # gains are estimates, so termination needs a limit
ROUNDING_SAMPLE_SIZE = 4  # rows


class Swaps(NamedTuple):
    centers: Matrix | None  # None if no swap gains
    roots: Array  # for each old center, the new one that has its rows
    min_merge_cost: float


@dataclass(frozen=True)
class SwapResiduals(AssignmentStage):
    """Swaps centers until the residuals show no gain. Its last pass is the next stage's first."""

    fixed_centers: Matrix = field(default=None, repr=False, compare=False)
    updates_first: bool = True  # if false, the first search needs only labels, and no sums

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_pass_ns(info, 0), 8 * info.n_rows, 1 if info.is_local else 2)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterator[StepStats]:
        assignment, inertia = self.get_assignment(dataset, state), np.inf
        for index in range(MAX_SWAP_ROUNDS if state.centers.shape[0] > 1 else 0):
            assignment.assign_rows(state.centers, all_rows=index > 0 or not self.updates_first)
            if index or self.updates_first:
                centers, labels, weights = assignment.compute_means()[:3]
            else:
                result = assignment.get_result()
                centers, labels, weights = result.centers, result.labels, result.weights
            centers, inertia = _improve_centers(labels, centers, weights, inertia, state.rng)
            if centers is None:
                return
            if self.fixed_centers is not None:
                centers = insert_fixed_centers(dataset, self.fixed_centers, centers)
            state.centers, state.cache.result = centers, None
            state.conditions |= {Condition.WAS_SWAPPED, Condition.NEEDS_ITERATIONS}
            yield StepStats()
            if not inertia:
                return


def _improve_centers(
    labels: Labels, centers: Matrix, weights: Array, previous_inertia: float, rng: Rng
) -> tuple[Matrix | None, float]:
    """Return better centers or None, and the inertia that the next search must improve on."""
    dataset, k = labels.dataset, len(weights)
    size = get_residual_size(dataset, k)
    residuals = draw_residuals(labels, centers, size, rng)
    inertia, sq_distances = residuals.inertia, residuals.sq_distances
    is_tail = sq_distances > TAIL_SQ_DISTANCE_RATIO * inertia / dataset.total_weight
    tail_inertia = residuals.rows.apply_weights(sq_distances * is_tail).sum()
    if not inertia < previous_inertia or tail_inertia <= MIN_TAIL_FRACTION * inertia:
        return None, inertia
    swapped = find_swaps(residuals, centers, weights, rng).centers
    is_heavy = tail_inertia > HEAVY_TAIL_FRACTION * inertia and 4 * size <= dataset.max_sample_rows
    if swapped is not None or not is_heavy or _is_rounding_error(residuals, centers, weights):
        return swapped, inertia
    # The initialization's sample had too few tail rows, so refine on the residual sample.
    offsets = inertia / k / np.maximum(weights, MIN_CLUSTER_WEIGHT * inertia)
    sample = draw_residuals(labels, centers, 4 * size, rng, offsets).rows
    return add_and_merge(sample, centers, 2, rng, SILENT), 0


def get_residual_size(dataset: Dataset, k: int) -> int:
    size = min(max(RESIDUAL_ROWS_PER_CENTER * k, MIN_RESIDUAL_ROWS), dataset.max_sample_rows)
    return int(max(size, MAX_REJECTED_CANDIDATES))


def find_swaps(residuals: ResidualSample, centers: Matrix, weights: Array, rng: Rng) -> Swaps:
    """Centers that are not swapped keep their indices and their values."""
    k, rows, inertia = len(weights), residuals.rows, residuals.inertia
    cluster_weights = np.maximum(weights, MIN_CLUSTER_WEIGHT)
    clusters, n_remaining = rows.wrap_matrix(centers, cluster_weights), k - min(k // 2, rows.n_rows)
    group_size = MAX_GROUP_SIZE if rows.n_rows >= k else SMALL_GROUP_SIZE
    merges = compute_merges(
        clusters, n_remaining, partition_centers(clusters, n_remaining, group_size)
    )
    min_cost = merges.costs[0]
    indices, gains = _select_rows(residuals, merges.costs, rng) if min_cost < inertia else ([], [])
    count, net_gain = merges.count_improving_swaps(np.array(gains))
    if net_gain <= MIN_RELATIVE_GAIN * inertia or _is_rounding_error(residuals, centers, weights):
        return Swaps(None, np.arange(k), min_cost)
    pairs = merges.pairs[:count]
    roots, paired_centers = find_roots(pairs, k), np.unique(pairs)
    remaining, labels = np.unique(roots[paired_centers], return_inverse=True)
    merging = clusters.take_rows(paired_centers, cluster_weights[paired_centers])
    merged = compute_label_means(merging, labels.astype(np.int32), centers[remaining])
    added = rows.get_rows_as_centers(np.array(indices[:count])).astype(centers.dtype)
    sources = np.arange(k)
    sources[np.append(remaining, pairs[:, 1])] = k + np.arange(len(paired_centers))
    return Swaps(rows.stack_rows([centers, merged, added])[sources], roots, min_cost)


def _select_rows(
    residuals: ResidualSample, costs: Array, rng: Rng
) -> tuple[list[int], list[float]]:
    """Return the rows whose gains as centers may exceed these merge `costs`, and the gains."""
    max_count = len(costs) + MAX_REJECTED_CANDIDATES
    kernel = make_kmeanspp_kernel(residuals.rows, residuals.sq_distances, max_count)
    best: list[tuple[float, int]] = []  # negated gains, and row indices
    n_rejected, n_existing = 0, 128 * CENTERS_PER_BATCH_SLOT  # which fills every pass
    for winners in iterate_greedy_batches(kernel, max_count, n_existing, rng):
        for row, candidate in winners.items():
            gain = kernel.get_gain(candidate) - residuals.quantum  # a row's own draw is no evidence
            if gain > costs[min(len(best), len(costs) - 1)] or (best and gain > -best[-1][0]):
                insort(best, (-gain, row))
                n_rejected = 0
            else:
                n_rejected += 1
        if n_rejected >= MAX_REJECTED_CANDIDATES:
            break
    del best[len(costs) :]
    return [row for _, row in best], [-loss for loss, _ in best]


def _is_rounding_error(residuals: ResidualSample, centers: Matrix, weights: Array) -> bool:
    """Return whether the rows differ from their centers only by rounding."""
    tolerance, rows = 4 * float(np.finfo(centers.dtype).eps), residuals.rows
    if residuals.inertia > tolerance**2 * (weights @ compute_sq_norms(rows, centers)):
        return False
    # One outlier satisfies that bound, so compare the largest residuals value by value.
    order = np.argsort(-rows.apply_weights(residuals.sq_distances.copy()))
    sample, scale = rows.take_rows(order[:ROUNDING_SAMPLE_SIZE]), rows.scaling.scale
    values = sample.get_rows_as_centers(np.arange(sample.n_rows)) * scale
    assigned = centers[assign_rows(sample, centers)] * scale
    return bool((abs(values - assigned) - abs(assigned) * tolerance).max() <= 0)
