"""The exact assignment within limits on the cluster sizes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .._assign.constrained import ConstrainedAssigner
from .._data.base import Dataset, DatasetInfo
from .base import Phase, StageCost, StepStats, estimate_pass_ns
from .lloyd import AssignmentStage, LloydResult
from .state import FitState


@dataclass(frozen=True)
class EnforceSizeLimits(AssignmentStage):
    """Computes the minimum-cost labels under the limits, and their dual prices."""

    phase = Phase.SIZE_LIMITS

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(4 * estimate_pass_ns(info, k), 64 * info.n_rows + 8 * k * k, 4)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        assigner = self.get_assignment(dataset, state).assigner
        assert isinstance(assigner, ConstrainedAssigner)
        assigner.enforce_limits(state.centers, state.cache.progress)
        counts = assigner.get_cluster_counts()
        state.cache.result = LloydResult(state.centers, assigner.labels, *counts)
        with np.errstate(over="ignore"):
            state.prices = assigner.prices / dataset.scaling.scale / dataset.scaling.scale
        return ()
