"""The assigner for dense rows: one algorithm's kernel, and the incremental sums."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._data.base import LocalLabels
from .._data.dense import DensePartition, DenseSums
from .._runtime import isa
from .._runtime.types import Array
from .base import Assigner, AssignOptions, AssignStats, count_clusters
from .plan_dense import ALGORITHMS, KernelPlan, plan_kernel, round_up
from .precision import has_quantization_failed
from .time_steps import TimeSteps

NO_BOUNDS = np.zeros(0, np.float32)


@dataclass(slots=True)
class TimeStepState:
    """The arrays of _kernels/dense/assign/time_steps.pxi."""

    k_max: int
    exponents: Array
    periods: Array
    ages: Array
    drift: Array
    eta: float = 0


class DenseState:
    """The resumable state of an assigner. dense/assign/base.pxi documents the arrays."""

    passes, summed_pass = 0, -1
    upper = lower = radius = NO_BOUNDS
    time_steps: TimeStepState | None = None
    sums: DenseSums | None = None

    def __init__(
        self, rows: DensePartition, k: int, plan: KernelPlan, steps: TimeSteps | None = None
    ) -> None:
        self.plan, n = plan, round_up(rows.n_rows)
        self.labels, self.points = np.zeros(n, np.int32), np.zeros((k, round_up(rows.n_features)))
        if n_bounds := ALGORITHMS[plan.algorithm].count_bounds(-(-k >> plan.group_shift)):
            self.upper, self.radius = np.zeros(n, np.float32), np.zeros(k, np.float32)
            self.lower = np.zeros((n, n_bounds), np.float32)
        if steps is not None and steps.k_max:
            shape = 3, round_up(rows.n_rows, isa.core.TIME_STEP_BLOCK_ROWS)
            exponents, periods, ages = np.zeros(shape, np.uint8)
            drift = np.zeros((2**steps.k_max + 1, k + n_bounds), np.float32)
            self.time_steps = TimeStepState(steps.k_max, exponents, periods, ages, drift)


class DenseAssigner(Assigner):
    _sums_kernel: "isa.core.Sums | None" = None

    def __init__(
        self, rows: DensePartition, centers: Array, options: AssignOptions, state: DenseState | None
    ) -> None:
        if state is None:
            plan = plan_kernel(rows, centers, options, partial(count_reranked, centers))
            state = DenseState(rows, len(centers), plan, options.time_steps)
        self._rows, self._time_steps, self.state = rows, options.time_steps, state
        self.algorithm = state.plan.algorithm
        self.labels = LocalLabels(rows, state.labels[: rows.n_rows])
        self._build_kernel()

    def _build_kernel(self) -> None:
        plan = self._kernel_plan = self.state.plan
        kernel_type = isa.core.TwoLevel if plan.probes else ALGORITHMS[plan.algorithm].get_kernel()
        self.kernel = kernel_type(self._rows.matrix, self._rows.pool, self.state)

    def assign_rows(self, centers: Array, all_rows: bool = True) -> AssignStats:
        rows, state = self._rows, self.state
        if self._kernel_plan is not state.plan:
            self._build_kernel()
        stats = AssignStats(
            *self.kernel.assign_labels(centers, all_rows), self.kernel.has_deferred_labels
        )
        n_reranked = self.kernel.n_reranked
        if state.plan.quantized and has_quantization_failed(rows, n_reranked, stats.n_distances):
            state.plan = state.plan._replace(quantized=False)
        if state.time_steps and self._time_steps and state.passes == 1:
            mean_sq_distance = self.labels.compute_inertia(centers) / (rows.total_weight or 1)
            state.time_steps.eta = self._time_steps.eta * math.sqrt(mean_sq_distance)
        return stats

    def _update_sums(self) -> DenseSums:
        rows, state = self._rows, self.state
        sums = state.sums = state.sums or DenseSums.make_empty(len(state.points), rows.n_features)
        self._sums_kernel = self._sums_kernel or isa.core.Sums(rows.matrix, rows.pool, sums)
        if state.summed_pass == state.passes - 1:  # the kernel has logged that pass's moves
            self._sums_kernel.apply_moves(self.kernel)
        elif state.summed_pass != state.passes:
            self._sums_kernel.build_sums(self.labels.values)
        state.summed_pass = state.passes
        return sums

    def get_sums(self) -> tuple[Array, Array]:
        sums = self._update_sums()
        return sums.totals[:, : self._rows.n_features], sums.weights

    def get_cluster_counts(self) -> tuple[Array, Array]:
        if self.state.sums is None:
            return count_clusters(self._rows, self.labels.values, len(self.state.points))
        sums = self._update_sums()
        return sums.weights, sums.sizes


def count_reranked(centers: Array, rows: DensePartition) -> int:
    """Return the number of exact distances that an 8-bit scan of `rows` needs."""
    state = DenseState(rows, len(centers), KernelPlan("lloyd", quantized=True))
    kernel = isa.core.Lloyd(rows.matrix, rows.pool, state)
    kernel.assign_labels(centers)
    return kernel.n_reranked
