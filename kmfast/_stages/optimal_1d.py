"""The optimal clustering of one column, which replaces the default initialization there."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .._data.base import Dataset, DatasetInfo
from .._data.partition import Partition
from .._runtime import isa
from .._runtime.types import Array
from .base import Stage, StageCost, StepStats
from .state import FitState


@dataclass(frozen=True)
class SolveColumn(Stage):
    """Gives ascending centers. Unless `is_exact`, values are binned, which adds at most 0.05%."""

    k: int
    is_exact: bool

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(info.n_rows * (100 if self.is_exact else 30), 32 * info.n_rows, 1)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        if rows := dataset.local:
            centers = solve_columns(*_get_column(rows), self.k, is_exact=self.is_exact)[0]
        else:
            summaries = filter(None, dataset.map_partitions(self._summarize_column))
            values, weights = map(np.hstack, zip(*summaries, strict=True))
            centers = solve_columns(values[None], weights[None], self.k, is_exact=True)[0]
        state.centers = dataset.center_space.convert_centers(centers.astype(dataset.dtype).T)
        return ()

    def _summarize_column(self, rows: Partition) -> tuple[Array, Array] | None:
        """Return the distinct or binned values, and their weights."""
        if not rows.total_weight:
            return None
        k = 1 if self.is_exact else self.k
        return solve_columns(*_get_column(rows), k, is_exact=self.is_exact)[1].get_summary()


def solve_columns(
    values: Array, weights: Array | None, k: int, *, is_exact: bool
) -> tuple[Array, "isa.core.ColumnOptimum"]:
    """Return k float64 centers for each row of the float32 or float64 `values`, and the kernel."""
    if weights is None:
        values = np.sort(values)
    else:
        order = np.argsort(values)
        values, weights = (np.take_along_axis(array, order, 1) for array in (values, weights))
        del order
    centers, kernel = np.empty((len(values), k)), isa.core.ColumnOptimum(values.shape[1], k)
    kernel.solve_columns(values, weights, is_exact, centers)
    return centers, kernel


def _get_column(rows: Partition) -> tuple[Array, Array | None]:
    values = (rows.X if isinstance(rows.X, np.ndarray) else rows.X.toarray())[:, 0]
    weights = rows.weights
    if values.dtype.kind == "u" and values.itemsize <= 2:  # counting is faster than sorting
        weights = np.bincount(values, weights) * 1.0
        values = np.arange(len(weights))
    return values.astype(rows.dtype, copy=False)[None], None if weights is None else weights[None]
