"""Lloyd's iterations (Lloyd 1982), for any dataset and assigner, and the stages that run them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import NamedTuple

from .._assign import make_assigner
from .._assign.base import AssignOptions, AssignStats
from .._data.base import Dataset, DatasetInfo, Labels
from .._data.partition import Partition
from .._runtime.progress import SILENT, Progress
from .._runtime.types import Array, Matrix
from .base import Condition, Phase, Stage, StageCost, StepStats, estimate_pass_ns
from .state import FitState
from .stopping import StopCriterion, StopTest
from .update import CenterUpdate, Means

SCORED_FRACTION = 0.2  # fraction of the centers that bounds do not prune, in later passes


class LloydSpec(NamedTuple):
    """The assignment and update options of a run's exact passes."""

    options: AssignOptions = AssignOptions()
    update: CenterUpdate = CenterUpdate()


@dataclass
class LloydResult:
    """Centers, and their exact labels."""

    centers: Matrix
    labels: Labels
    weights: Array
    sizes: Array

    @cached_property
    def inertia(self) -> float:
        """In working units."""
        return self.labels.compute_inertia(self.centers)

    def compute_user_inertia(self) -> float:
        return self.labels.compute_user_inertia(self.centers, self.inertia)

    def has_lower_inertia(self, other: "LloydResult") -> bool:
        """Compare with a tolerance, so that two runs with the same clusters tie."""
        ratio = other.labels.dataset.scaling.scale / self.labels.dataset.scaling.scale
        return self.inertia * ratio * ratio < other.inertia * (1 - 1e-12)


class Assignment:
    """An assigner and the results of its last pass, so that consecutive stages repeat no pass."""

    centers: Matrix = None  # of that pass
    stats = AssignStats(0, 0)
    seconds = 0.0
    _means: Means | None = None

    def __init__(self, dataset: Dataset, centers: Matrix, spec: LloydSpec) -> None:
        self.dataset, self._update = dataset, spec.update
        self.assigner = make_assigner(dataset, centers, spec.options)

    def assign_rows(self, centers: Matrix, all_rows: bool = True) -> AssignStats:
        is_inexact = self.stats.n_skipped or (all_rows and self.stats.has_deferred_labels)
        if centers is not self.centers or is_inexact:
            self.centers, self._means, start = centers, None, perf_counter()
            self.stats = self.assigner.assign_rows(centers, all_rows)
            self.seconds = perf_counter() - start
        return self.stats

    def compute_means(self) -> Means:
        if self._means is None:
            start = perf_counter()
            self._means = self._update.compute_means(self.assigner, self.centers)
            self.seconds += perf_counter() - start
        return self._means

    def get_result(self) -> LloydResult:
        counts = self.assigner.get_cluster_counts()
        return LloydResult(self.centers, self.assigner.labels, *counts)


def run_lloyd(
    assignment: Assignment, centers: Matrix, criterion: StopCriterion
) -> Iterator[StepStats]:
    """Assign and update until `criterion` is met. `assignment.compute_means()` has the centers."""
    stop_test, stop_reason = StopTest(criterion, assignment.dataset), None
    to_user_units = assignment.dataset.scaling.to_user_sq_distance
    while stop_reason is None:
        centers = assignment.assigner.extrapolate_centers(centers)
        stats = assignment.assign_rows(centers, stop_test.needs_all_rows)
        means = assignment.compute_means()
        centers, stop_reason = means.centers, stop_test.check_iteration(stats, means)
        yield StepStats(
            stats.n_distances, stats.n_moved, to_user_units(means.shift), assignment.seconds,
            stop_reason, to_user_units(stop_test.shift_threshold),
        )  # fmt: skip


def run_local_lloyd(
    rows: Partition, centers: Matrix, max_iter: int, progress: Progress = SILENT
) -> LloydResult:
    """Run `max_iter` iterations inside a stage, and label the rows."""
    assignment = Assignment(rows, centers, LloydSpec(AssignOptions(n_passes=max_iter + 1)))
    for _ in run_lloyd(assignment, centers, StopCriterion(max_iter)):
        progress.add_steps()
    assignment.assign_rows(assignment.compute_means().centers)
    return assignment.get_result()


def estimate_iteration_count(info: DatasetInfo, k: int) -> float:
    """Return the typical count after a two-phase initialization."""
    return min(1.2 * math.sqrt(info.n_rows / k), 30)


def estimate_lloyd_ns(info: DatasetInfo, k: int, n_iterations: float) -> float:
    later_pass = estimate_pass_ns(info, SCORED_FRACTION * k)
    return estimate_pass_ns(info, k) + n_iterations * later_pass


@dataclass(frozen=True)
class AssignmentStage(Stage):
    """A stage that makes exact passes over the dataset. The first one creates the assigner."""

    phase = Phase.ITERATION
    spec: LloydSpec

    def get_assignment(self, dataset: Dataset, state: FitState) -> Assignment:
        if state.cache.assignment is None or state.cache.assignment.dataset is not dataset:
            state.cache.assignment = Assignment(dataset, state.centers, self.spec)
        return state.cache.assignment


@dataclass(frozen=True)
class RunLloyd(AssignmentStage):
    criterion: StopCriterion

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        n_iterations = min(estimate_iteration_count(info, k), self.criterion.max_iter)
        return StageCost(estimate_lloyd_ns(info, k, n_iterations), 44 * info.n_rows, n_iterations)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterator[StepStats]:
        assignment, state.cache.result = self.get_assignment(dataset, state), None
        for stats in run_lloyd(assignment, state.centers, self.criterion):
            state.centers = assignment.compute_means().centers
            state.history.append(stats)
            yield stats
        was_relocated = assignment.compute_means().labels is not assignment.assigner.labels
        state.set_condition(Condition.WAS_RELOCATED, was_relocated)
        state.set_condition(Condition.NEEDS_ITERATIONS, False)


@dataclass(frozen=True)
class AssignLabels(AssignmentStage):
    """If no iteration has run, this pass counts as one, unless it leaves a cluster empty."""

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_pass_ns(info, k), 4 * info.n_rows, 1)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        assignment = self.get_assignment(dataset, state)
        stats = assignment.assign_rows(state.centers)
        state.cache.result = assignment.get_result()
        if state.history:
            return ()
        if not state.result.sizes.all():
            state.set_condition(Condition.NEEDS_ITERATIONS)
            return ()
        state.history.append(StepStats(stats.n_distances, stats.n_moved, 0, assignment.seconds))
        return state.history[:]
