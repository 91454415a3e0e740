"""Passes in which centers are exponential moving averages of batches (Bessa et al. 2026, e-means).

A short averaging window moves the centers many times per pass, and its noise lets them leave
shallow local minima. The window grows from pass to pass, and each stage ends with plain means.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from .._data.base import Dataset, DatasetInfo
from .._runtime import isa
from .._runtime.types import Array, Rng
from .base import Stage, StageCost, StepStats, estimate_pass_ns
from .quantized_view import ApproximateClustering, QuantizedView, get_view, iterate_views, set_view
from .state import FitState

BATCH_ROWS_PER_CENTER = 4  # with fewer, packing the centers would dominate
MIN_BATCH_ROWS = 2048
# The first window, in rows per center, is the square root of the mean cluster size within this
# range. With a shorter one, the noise empties small clusters.
INITIAL_WINDOW_RANGE = 8, 64
FINAL_WINDOW_PASSES = 2
MIN_WINDOW_ROWS = 6  # for the smallest clusters
SHORTLIST_COST = 32  # of a pass over the shortlists, in centers of a full pass
UPDATE_ROW_NS = 50


class PassKind(Enum):
    FULL = auto()  # scores every center, and refreshes each row's shortlist
    SHORTLIST = auto()


class EmaSchedule(NamedTuple):
    row_indices: Array  # batch by batch
    batch_ranges: Array  # of shape (n_batches, 2)
    min_weight: float  # below which a center's weight does not decay
    first_rate: float  # decay rate per batch, at the start of the schedule
    last_rate: float


@dataclass(frozen=True)
class QuantizeRows(Stage):
    """Labels the sample with the current centers, at the first sufficient precision, if any."""

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        for view in iterate_views(state.get_rows(dataset), len(state.centers), True, state.rng):
            clustering = label_rows(view, view.encode_centers(state.centers), view.row_indices)
            if view.resolves_clusters(clustering) and view.is_precise(clustering):
                set_view(state, view, clustering)
                break
        return ()


@dataclass(frozen=True)
class RunEma(Stage):
    """Runs `passes`, of which the first must be full, as part of a longer decay schedule."""

    passes: tuple[PassKind, ...]
    n_earlier_passes: int
    n_total_passes: int

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        counts = [k if kind is PassKind.FULL else SHORTLIST_COST for kind in self.passes]
        nanoseconds = sum(
            estimate_pass_ns(info, count, is_approximate=True) for count in [*counts, 0]
        )
        nanoseconds = 0.7 * nanoseconds + UPDATE_ROW_NS * len(counts) * info.n_rows
        return StageCost(nanoseconds, 160 * info.n_rows + info.n_values)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterator[StepStats]:
        view, previous = get_view(dataset, state)
        if not self.n_earlier_passes:
            state.ema_schedule = _make_schedule(view, len(previous.weights), state.rng)
        assert state.ema_schedule is not None
        indices, ranges, min_weight, first_rate, last_rate = state.ema_schedule
        if PassKind.SHORTLIST in self.passes and state.cache.shortlists is None:
            state.cache.shortlists = np.empty((len(indices), isa.core.SHORTLIST_SIZE), np.int32)
        clustering, kernel, labels = _start_kernel(
            view, previous.centers, indices, state.cache.shortlists
        )
        n_batches, sq_distances = len(ranges), clustering.sq_distances
        for index, kind in enumerate(self.passes, self.n_earlier_passes):
            angles = (index + np.arange(n_batches) / n_batches) * math.pi / self.n_total_passes
            rates = last_rate + (first_rate - last_rate) * (1 + np.cos(angles)) / 2
            if index == self.n_earlier_passes:
                clustering.weights[:] = previous.weights / n_batches / rates[0]
            order, is_full = state.rng.permutation(ranges), kind is PassKind.FULL
            kernel.run_pass(labels, sq_distances, order, 1 - rates, min_weight, is_full)
            yield StepStats()
        kernel.run_pass(
            labels, sq_distances, np.array([[0, len(indices)]]), np.zeros(1), 0, True, False
        )
        state.clustering = clustering
        if index + 1 == self.n_total_passes:
            state.ema_schedule = state.cache.shortlists = None


def label_rows(view: QuantizedView, centers: Array, row_indices: Array) -> ApproximateClustering:
    """Assign the rows at `row_indices` to `centers` (in float32 units), without an update."""
    clustering, kernel, labels = _start_kernel(view, centers, row_indices, None)
    kernel.run_pass(
        labels, clustering.sq_distances, np.array([[0, len(row_indices)]]), None, 0, True
    )
    weights = None if view.rows.weights is None else view.rows.weights[row_indices]
    return clustering._replace(weights=np.bincount(clustering.labels, weights, len(centers)) * 1.0)


def _make_schedule(view: QuantizedView, k: int, rng: Rng) -> EmaSchedule:
    n, weights = len(view.row_indices), view.apply_weights(view.row_indices, np.ones(1))
    # Heavy rows make a batch as noisy as a smaller one, so there are fewer batches.
    n_effective = n * float(weights.mean() ** 2 / np.square(weights).mean())
    n_batches = max(int(n_effective / max(BATCH_ROWS_PER_CENTER * k, MIN_BATCH_ROWS)), 1)
    # Each range of `n_batches` rows gives one to every batch, in a random rotation. So a batch
    # spans all rows, however they are sorted, has no period, and is read in ascending order.
    rotations = (rng.random(-(-n // n_batches)) * n_batches).astype(np.int64)
    batcher = isa.core.StratifiedBatcher(view.rows.pool)
    indices, edges = batcher.make_batches(view.row_indices, rotations, n_batches)
    window = (
        np.clip(math.sqrt(n_effective / k), *INITIAL_WINDOW_RANGE) * k / n_effective * n_batches
    )
    return EmaSchedule(
        indices,
        np.column_stack([edges[:-1], edges[1:]]),
        MIN_WINDOW_ROWS * weights.mean() * n / n_effective,
        1 / max(window, 1),
        1 / max(window, FINAL_WINDOW_PASSES * n_batches),
    )


def _start_kernel(
    view: QuantizedView, centers: Array, row_indices: Array, shortlists: Array | None
) -> tuple[ApproximateClustering, "isa.core.EmaUpdater", Array]:
    """Return a clustering, the kernel that updates it in place, and its labels with padding."""
    n, kernel = len(row_indices), view.make_kernel(isa.core.EmaUpdater)
    labels, weights = np.zeros(n + isa.core.VECTOR_WIDTH, np.int32), np.zeros(len(centers))
    kernel.init_means(row_indices, centers, weights, shortlists)
    sq_distances = np.empty(n, np.float32)
    return (
        ApproximateClustering(centers, weights, row_indices, labels[:n], sq_distances),
        kernel,
        labels,
    )
