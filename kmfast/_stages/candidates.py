"""Two-phase seeding (JP3478967B2): oversample candidate clusters, then reduce them to k.

These stages are the flat phase one, which is k-means++ on a sample, and phase two. tree.py has
the other phase one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.base import Dataset, DatasetInfo
from .._data.budget import MAX_SAMPLE_VALUES
from .._data.distances import compute_sq_distances, iterate_chunks
from .._data.partition import Partition
from .._data.sampling import draw_coreset
from .._runtime.progress import Progress
from .._runtime.types import Array, Matrix, Rng
from .base import CALL_NS, Stage, StageCost, StepStats, estimate_pass_ns
from .kmeanspp import TRIALS_PER_CENTER, select_rows_in_batches
from .lloyd import estimate_lloyd_ns, run_local_lloyd
from .merge import merge_centers
from .state import FitState

ADD_MERGE_ITERATIONS = 2


class CandidateSet(NamedTuple):
    centers: Matrix
    weights: Array
    labels: Array  # of the sample's rows, unless `inertias` is set
    seed: float  # for phase two, so that repeated reductions are identical
    inertias: Array | None = None  # of a tree's candidates
    groups: list[Array] | None = None  # the candidates of each of its leaf nodes


@dataclass(frozen=True)
class SeedCandidates(Stage):
    """Selects `count` centers by k-means++ on a coreset of `size` rows of the current sample."""

    count: int
    size: int

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        sample = info.describe_sample(self.size, MAX_SAMPLE_VALUES)
        return StageCost(self.count / 4 * estimate_pass_ns(sample, 4 * TRIALS_PER_CENTER) / 2)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        rows = draw_coreset(state.get_rows(dataset), self.size, state.rng)
        indices = select_rows_in_batches(rows, self.count, state.rng, state.cache.progress)
        state.centers = rows.get_rows_as_centers(indices)
        return ()


@dataclass(frozen=True)
class DrawBoxPoints(Stage):
    """Draws `count` centers uniformly from the bounding box, as the published method does."""

    count: int

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        rows = state.get_rows(dataset)
        points = rows.get_rows_as_centers(rows.get_weighted_indices())
        fractions = state.rng.random((self.count, rows.n_features))
        points = (1 - fractions) * points.min(0) + fractions * points.max(0)
        points = rows.wrap_matrix(points.astype(rows.dtype))
        state.centers = points.get_rows_as_centers(np.arange(self.count))
        return ()


@dataclass(frozen=True)
class FitCandidates(Stage):
    """Runs Lloyd's iterations on the sample, and keeps the centers that have rows."""

    count: int
    n_iterations: int

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_lloyd_ns(info, self.count, self.n_iterations), 44 * info.n_rows)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        rows, progress = state.get_rows(dataset), state.cache.progress
        result = run_local_lloyd(rows, state.centers, self.n_iterations, progress)
        centers, weights, labels = result.centers, result.weights, result.labels.values
        if np.count_nonzero(weights) < len(weights):
            has_rows = weights > 0
            centers, weights = centers[np.flatnonzero(has_rows)], weights[has_rows]
            labels = (has_rows.cumsum(dtype=np.int32) - 1).clip(0)[labels]  # any, at weight 0
        state.candidates = CandidateSet(centers, weights, labels, state.rng.random())
        return ()


@dataclass(frozen=True)
class MergeCenters(Stage):
    """Merges the candidates down to k centers. With fewer candidates, centers repeat."""

    k: int
    alpha: float = 1

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_pass_ns(info.describe_sample(2 * k, 0), 4 * k), 32 * k * k)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        candidates = state.candidates
        assert candidates is not None
        if (count := len(candidates.weights)) <= self.k:
            state.centers = candidates.centers[np.arange(self.k) % count]
        else:
            state.centers = self.reduce_candidates(state.get_rows(dataset), candidates)
        return ()

    def reduce_candidates(self, rows: Partition, candidates: CandidateSet) -> Matrix:
        inertias = candidates.inertias
        if inertias is None and self.alpha < 1:
            inertias = _sum_distances(rows, candidates, 2)
        centers = rows.wrap_matrix(candidates.centers, candidates.weights)
        return merge_centers(centers, self.k, candidates.groups, self.alpha, inertias)[0]


@dataclass(frozen=True)
class RankCenters(MergeCenters):
    """Keeps the k candidates of lowest published cost: far from the others, and compact."""

    def reduce_candidates(self, rows: Partition, candidates: CandidateSet) -> Matrix:
        count, max_distance = len(candidates.weights), 0.0
        totals = np.empty(count)
        for part, chunk in iterate_chunks(rows.wrap_matrix(candidates.centers), count):
            distances = np.sqrt(compute_sq_distances(chunk, candidates.centers), dtype=np.float64)
            totals[part], max_distance = distances.sum(1), max(max_distance, distances.max())
        costs = self.alpha * (max_distance - totals / (count - 1))
        costs += (1 - self.alpha) * _sum_distances(rows, candidates, 1) / candidates.weights
        return candidates.centers[np.sort(np.argsort(costs, kind="stable")[: self.k])]


@dataclass(frozen=True)
class RunAddMergeRounds(Stage):
    n_rounds: int

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        run_ns = CALL_NS + 3000 * k + estimate_lloyd_ns(info, k, ADD_MERGE_ITERATIONS)
        return StageCost((1 + 4 * self.n_rounds) * run_ns)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        candidates = state.candidates
        assert candidates is not None
        if len(candidates.weights) > state.centers.shape[0]:
            rows, rng = state.get_rows(dataset), np.random.default_rng(int(candidates.seed * 2**53))
            state.centers = add_and_merge(
                rows, state.centers, self.n_rounds, rng, state.cache.progress
            )
        return ()


def add_and_merge(
    rows: Partition, centers: Matrix, n_rounds: int, rng: Rng, progress: Progress
) -> Matrix:
    """In each round, add k / 2 centers, iterate, and merge back to k. Return the best centers."""
    k = centers.shape[0]
    best = run_local_lloyd(rows, centers, ADD_MERGE_ITERATIONS, progress)
    for _ in range(n_rounds):
        sq_distances = rows.compute_assigned_sq_distances(best.centers, best.labels.values)
        indices = select_rows_in_batches(rows, (k + 1) // 2, rng, progress, sq_distances, k)
        if not len(indices):
            break
        centers = rows.stack_rows([best.centers, rows.get_rows_as_centers(indices)])
        result = run_local_lloyd(rows, centers, ADD_MERGE_ITERATIONS)
        if len(used := np.flatnonzero(result.weights)) <= k:
            break
        centers = merge_centers(rows.wrap_matrix(result.centers[used], result.weights[used]), k)[0]
        result = run_local_lloyd(rows, centers, ADD_MERGE_ITERATIONS, progress)
        best = result if result.has_lower_inertia(best) else best
    return best.centers


def _sum_distances(rows: Partition, candidates: CandidateSet, power: float) -> Array:
    """Return, for each candidate, the weighted sum of its rows' distances to this `power`."""
    sq_distances = rows.compute_assigned_sq_distances(candidates.centers, candidates.labels)
    return np.bincount(candidates.labels, rows.apply_weights(sq_distances ** (power / 2)))
