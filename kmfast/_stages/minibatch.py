"""The stages of a mini-batch fit (Sculley 2010): iterations on a sample, then random batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .._assign.base import AssignOptions
from .._assign.local import assign_rows
from .._data.base import Dataset, DatasetInfo
from .._data.partition import Partition
from .._data.sampling import compute_variance, draw_by_weight
from .._runtime.types import Array
from .base import Phase, Stage, StageCost, StepStats, estimate_pass_ns
from .lloyd import Assignment, LloydSpec, estimate_lloyd_ns, run_lloyd
from .state import FitState
from .stopping import StopCriterion
from .stream import Stream
from .update import CenterUpdate


@dataclass(frozen=True)
class StoreInitialization(Stage):
    """Stores the centers, so that `RunSampleLloyd` can compare several initializations."""

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        state.initial_centers.append(state.centers)
        return ()


@dataclass(frozen=True)
class RunSampleLloyd(Stage):
    """Iterates on the current sample from each stored initialization, and keeps the best centers.

    With a `batch_size`, it starts a stream whose counts are those of the sample's rows.
    """

    criterion: StopCriterion
    relocates_empty: bool = True
    batch_size: int = 0

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_lloyd_ns(info, k, min(self.criterion.max_iter, 20)))

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterator[StepStats]:
        rows, options = state.get_rows(dataset), AssignOptions(n_passes=self.criterion.max_iter + 1)
        spec, best = LloydSpec(options, CenterUpdate(0, self.relocates_empty)), None
        for centers in state.initial_centers or [state.centers]:
            assignment, n_iterations = Assignment(rows, centers, spec), 0
            for _ in run_lloyd(assignment, centers, self.criterion):
                n_iterations += 1
                yield StepStats()
            assignment.assign_rows(assignment.compute_means().centers)
            result = assignment.get_result()
            if best is None or result.inertia < best.inertia:
                best, best_assignment, n_best_iterations = result, assignment, n_iterations
        assert best is not None
        state.centers, state.initial_centers = best.centers, []
        if self.batch_size:
            weights = best.weights * (rows.n_rows / dataset.n_rows)
            state.stream = start_stream(state, rows.scaling.to_user_weights(weights))
            if rows is dataset:
                state.cache.result, state.cache.assignment = best, best_assignment
                state.n_batches = n_best_iterations * rows.n_rows // self.batch_size


@dataclass(frozen=True)
class StartStream(Stage):
    """Starts a stream from the centers, unless one exists, and estimates its inertia on one batch.

    The initialization counts as `n_passes` over the rows, shared equally among the centers.
    """

    batch_size: int
    n_passes: int = 0

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        if state.stream is None:
            k, rows = state.centers.shape[0], state.get_rows(dataset)
            weights = np.full(k, rows.total_weight / k * bool(self.n_passes))
            state.stream = start_stream(state, rows.scaling.to_user_weights(weights))
            if self.n_passes:
                batch = draw_by_weight(rows, self.batch_size, state.rng)
                inertia = batch.compute_inertia(state.centers, assign_rows(batch, state.centers))
                inertia *= rows.total_weight / batch.total_weight
                state.inertia_estimate = rows.scaling.to_user_inertia(inertia)
                state.n_batches = self.n_passes * rows.n_rows // self.batch_size
        return ()


@dataclass(frozen=True)
class RunMiniBatches(Stage):
    """Takes steps until `tol` or `max_no_improvement` is met. The fields are the estimator's."""

    phase = Phase.ITERATION
    batch_size: int
    max_iter: int
    tol: float
    max_no_improvement: int | None
    reassignment_ratio: float
    is_warm: bool  # whether the centers are near convergence, so that a slow descent is noise

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_pass_ns(info.describe_sample(32 * self.batch_size, 0), k))

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterator[StepStats]:
        rows, stream, size = state.get_rows(dataset), state.stream, self.batch_size
        assert stream is not None
        shift_threshold = self.tol * compute_variance(rows) if self.tol else -1.0
        cumulative_weights = None if rows.weights is None else np.cumsum(rows.weights)
        min_rate = min(2 * size / (rows.n_rows + 1), 1)  # the average spans about one pass
        smoothed, min_smoothed, n_stalled = 0.0, np.inf, 0
        for step in range(1, self.max_iter * rows.n_rows // size + 1):
            batch = _draw_batch(rows, cumulative_weights, np.sort(state.rng.random(size)))
            inertia, shift = stream.update_from_batch(batch, self.reassignment_ratio)
            mean_sq_distance = inertia / batch.total_weight
            rate = 1.0 if step <= 2 else max(min_rate, self.is_warm / (step - 1))
            smoothed += (mean_sq_distance - smoothed) * rate
            yield StepStats(batch_inertia=rows.scaling.to_user_mean(mean_sq_distance))
            if step == 1:  # its inertia only measures the initialization
                continue
            min_smoothed, n_stalled = (
                (smoothed, 0) if smoothed < min_smoothed else (min_smoothed, n_stalled + 1)
            )
            has_stalled = (
                self.max_no_improvement is not None and n_stalled >= self.max_no_improvement
            )
            if shift <= shift_threshold or has_stalled:
                break
        state.centers, state.cache.result = stream.means.astype(rows.dtype, copy=False), None
        state.n_batches = step
        state.inertia_estimate = rows.scaling.to_user_inertia(smoothed * rows.total_weight)


@dataclass(frozen=True)
class RestartStream(Stage):
    """Replaces the stream by the result of exact passes over all rows."""

    phase = Phase.ITERATION

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        state.stream = start_stream(state, dataset.scaling.to_user_weights(state.result.weights))
        return ()


def start_stream(state: FitState, counts: Array) -> Stream:
    return Stream(state.centers.astype(np.float64), counts, state.rng)


def _draw_batch(rows: Partition, cumulative_weights: Array | None, uniforms: Array) -> Partition:
    """Draw a row by weight for each of `uniforms`, without the pass that `draw_indices` makes."""
    if cumulative_weights is None:
        return rows.take_rows((uniforms * rows.n_rows).astype(np.int64))
    total = cumulative_weights[-1]
    indices = cumulative_weights.searchsorted(uniforms * total, "right")
    indices = np.minimum(indices, cumulative_weights.searchsorted(total))  # the last with weight
    return rows.take_rows(indices, np.full(len(uniforms), rows.total_weight / rows.n_rows))
