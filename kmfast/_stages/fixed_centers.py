"""Inserts fixed centers into any initialization.

The initialization computes k centers without them. The fixed centers are added with a dominant
weight, and Ward's merges reduce the total to k. That removes the centers that are cheapest to
replace.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from .._assign.local import assign_rows
from .._data.base import Dataset, DatasetInfo
from .._data.partition import Partition
from .._runtime.types import Array, Matrix
from .base import Stage, StageCost, StepStats, estimate_pass_ns
from .merge import MIN_CLUSTER_WEIGHT, merge_centers
from .state import FitState

FIXED_CENTER_WEIGHT = 1e15  # relative to the total weight of the rows


@dataclass(frozen=True)
class InsertFixedCenters(Stage):
    fixed_centers: Matrix = field(repr=False, compare=False)

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_pass_ns(info, k), 4 * info.n_rows, 1)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        state.centers = insert_fixed_centers(dataset, self.fixed_centers, state.centers)
        return ()


def insert_fixed_centers(dataset: Dataset, fixed_centers: Matrix, centers: Matrix) -> Matrix:
    """Return as many centers as `centers` has, of which the first are `fixed_centers`."""
    n_fixed, k, rows = fixed_centers.shape[0], centers.shape[0], dataset.center_space
    fractions = dataset.map_sum(_compute_cluster_weights, centers)[0] / dataset.total_weight
    weights = np.append([FIXED_CENTER_WEIGHT] * n_fixed, np.maximum(fractions, MIN_CLUSTER_WEIGHT))
    merged, labels = merge_centers(
        rows.wrap_matrix(rows.stack_rows([fixed_centers, centers]), weights), k
    )
    totals = np.bincount(labels, weights, k)
    totals[labels[:n_fixed]] = 0  # two fixed centers may have merged, which leaves a surplus
    free_indices = np.sort(np.argsort(-totals, kind="stable")[: k - n_fixed])
    return rows.stack_rows([fixed_centers, merged[free_indices]])


def _compute_cluster_weights(rows: Partition, centers: Matrix) -> tuple[Array]:
    return (np.bincount(assign_rows(rows, centers), rows.weights, centers.shape[0]),)
