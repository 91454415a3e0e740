"""Greedy k-means++ (Arthur and Vassilvitskii 2007), over the `KMeansPP` kernel."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .._assign.local import assign_rows
from .._assign.precision import ScanKind, choose_quantization, get_f32_bytes
from .._data.base import Dataset, DatasetInfo
from .._data.csr import CsrPartition
from .._data.dense import DensePartition
from .._data.partition import Partition
from .._data.sampling import draw_indices
from .._runtime import isa
from .._runtime.progress import SILENT, Progress
from .._runtime.types import Array, Rng
from .base import Stage, StageCost, StepStats, estimate_pass_ns
from .state import FitState

# `select_rows_in_batches` selects one more center per pass for every this many existing ones, so
# two centers of one pass seldom compete for the same rows.
CENTERS_PER_BATCH_SLOT = 8
TRIALS_PER_CENTER = 4  # when several centers share a pass
MAX_GREEDY_CENTERS = 512  # beyond this, rounds grow geometrically, to bound the pass count
CENTERS_PER_ADDED_CENTER = 3
MAX_NARROW_COLUMNS = 256  # beyond this a few row panels exceed the L1 cache


@dataclass(frozen=True)
class InitKMeansPP(Stage):
    k: int

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(k * estimate_pass_ns(info, 2 + math.log(k)) / 4, 10 * info.n_rows)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        rows = state.get_rows(dataset)
        indices = select_rows_greedily(rows, self.k, state.rng, None, state.cache.progress)
        state.centers = rows.get_rows_as_centers(indices)
        return ()


def make_kmeanspp_kernel(
    rows: Partition, min_sq_distances: Array, max_centers: int
) -> "isa.core.KMeansPP":
    """The kernel updates `min_sq_distances`, each row's distance to the nearest selected row."""
    arguments = min_sq_distances, rows.weights, rows.pool
    if isinstance(rows, CsrPartition):
        return isa.sparse.SparseKMeansPP(rows.compact_columns()[0].matrix, *arguments)
    assert isinstance(rows, DensePartition)
    is_quantized = choose_quantization(rows, isa.core.MAX_TRIALS, ScanKind.NEAREST, max_centers)
    if is_quantized or rows.n_features > MAX_NARROW_COLUMNS:
        return isa.core.WideKMeansPP(rows.matrix, *arguments, is_quantized)
    is_cached = max_centers > 2 and get_f32_bytes(rows) <= rows.budget.get_copy_bytes()
    return isa.core.NarrowKMeansPP(rows.matrix, *arguments, is_cached)


def _select_first_center(
    rows: Partition, min_sq_distances: Array, max_centers: int, rng: Rng
) -> tuple["isa.core.KMeansPP", int]:
    if rows.weights is None:
        index = min(int(rng.random() * rows.n_rows), rows.n_rows - 1)
    else:
        index = int(draw_indices(rows.weights, 1, rng).indices[0])
    kernel = make_kmeanspp_kernel(rows, min_sq_distances, max_centers)
    kernel.select_first_center(index)
    return kernel, index


def select_rows_greedily(
    rows: Partition, k: int, rng: Rng, n_trials: int | None = None, progress: Progress = SILENT
) -> Array:
    """Return the indices of k rows. With a `RandomState`, they are scikit-learn's."""
    n_trials, step = n_trials or 2 + int(math.log(k)), isa.core.MAX_TRIALS - 1
    kernel, first_index = _select_first_center(rows, np.full(rows.n_rows, np.inf), k, rng)
    indices = [first_index]
    while len(indices) < k:
        candidates = kernel.sample_candidates(rng.random(n_trials))
        best: list[int] = []
        for start in range(0, n_trials, step):  # compare the best so far with the next group
            best += candidates[start : start + step]
            winners = kernel.select_candidates(best, len(best)) or [0]
            best = [best[winners[0]]]
        indices += best
        if len(indices) < k:  # the distances are not needed after the last center
            kernel.add_centers(winners)
        progress.add_steps()
    return np.array(indices)


def select_rows_in_batches(
    rows: Partition,
    count: int,
    rng: Rng,
    progress: Progress,
    min_sq_distances: Array | None = None,
    n_existing: int = 0,
) -> Array:
    """Return up to `count` row indices, several per pass; fewer if every row equals a center.

    `min_sq_distances` has the squared distances to `n_existing` centers, if there are any.
    """
    indices: list[int] = []
    if min_sq_distances is None:
        min_sq_distances = np.full(rows.n_rows, np.inf)
        kernel, first_index = _select_first_center(rows, min_sq_distances, count, rng)
        indices.append(first_index)
    else:
        kernel = make_kmeanspp_kernel(rows, min_sq_distances, count)
    n_greedy = min(count, MAX_GREEDY_CENTERS) - len(indices)
    for selected in iterate_greedy_batches(kernel, n_greedy, n_existing + len(indices), rng):
        indices += selected
        progress.add_steps(len(selected))
    while MAX_GREEDY_CENTERS <= len(indices) < count:
        size = min(len(indices) // CENTERS_PER_ADDED_CENTER, count - len(indices))
        if not (added := _select_round(rows, min_sq_distances, size, rng)):
            break
        indices += added
        progress.add_steps(len(added))
    return np.array(indices, np.int64)


def _select_round(rows: Partition, min_sq_distances: Array, size: int, rng: Rng) -> list[int]:
    """Draw several candidates per center, all at once, and keep the `size` that gain most."""
    if not (importance := rows.apply_weights(min_sq_distances.copy())).any():
        return []
    drawn = draw_indices(importance, TRIALS_PER_CENTER * size, rng).indices
    labels = assign_rows(rows, centers := rows.get_rows_as_centers(drawn))
    gains = np.maximum(min_sq_distances - rows.compute_assigned_sq_distances(centers, labels), 0)
    gains = np.bincount(labels, rows.apply_weights(gains), len(drawn))
    best = drawn[np.argsort(-gains, kind="stable")[: min(size, np.count_nonzero(gains))]]
    if len(best):
        centers = rows.get_rows_as_centers(best)
        sq_distances = rows.compute_assigned_sq_distances(centers, assign_rows(rows, centers))
        np.minimum(min_sq_distances, sq_distances, out=min_sq_distances)
    return best.tolist()


def iterate_greedy_batches(
    kernel: "isa.core.KMeansPP", count: int, n_existing: int, rng: Rng
) -> Iterator[dict[int, int]]:
    """Yield each pass's new centers, as a map from the row index to the candidate index."""
    max_batch_size = isa.core.MAX_TRIALS // TRIALS_PER_CENTER
    while count > 0:
        batch_size = min(1 + n_existing // CENTERS_PER_BATCH_SLOT, max_batch_size, count)
        candidates = kernel.sample_candidates(rng.random(batch_size * TRIALS_PER_CENTER))
        winners: dict[int, int] = {}
        for best in kernel.select_candidates(candidates, TRIALS_PER_CENTER):
            winners.setdefault(candidates[best], best)
        if not winners:
            return
        kernel.add_centers(list(winners.values()))
        yield winners
        count, n_existing = count - len(winners), n_existing + len(winners)
