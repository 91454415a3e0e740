"""Stopping criteria for Lloyd's iterations."""

from typing import NamedTuple

import numpy as np

from .._assign.base import AssignStats
from .._data.base import Dataset
from .._data.distances import compute_sq_distances_to
from .._data.sampling import compute_variance
from .base import StopReason
from .update import Means

# Outlying clusters inflate the variance if it exceeds this multiple of the one that the median
# distance between centers implies.
MAX_VARIANCE_RATIO = 1000


class StopCriterion(NamedTuple):
    """The iterations also end when no row moves."""

    max_iter: int
    tol: float = 0  # the total squared shift, relative to the mean column variance
    is_robust: bool = False  # whether outlying clusters are excluded from that variance
    min_relative_gain: float = 0  # of the inertia, in one iteration


class StopTest:
    """Applies a criterion to the iterations of one run."""

    def __init__(self, criterion: StopCriterion, dataset: Dataset) -> None:
        self._criterion, self._dataset, self._n_iterations = criterion, dataset, 0
        self._variance = compute_variance(dataset) if criterion.tol else 0.0
        self.shift_threshold, self._gain_threshold = criterion.tol * self._variance, 0.0
        self.needs_all_rows = False  # in the next pass

    def check_iteration(self, stats: AssignStats, means: Means) -> StopReason | None:
        """Return the reason to stop after this pass and this update, if there is one."""
        reason = self._find_reason(stats, means)
        self._n_iterations += 1
        # If `n_skipped > 0`, confirm convergence with a pass over all rows.
        self.needs_all_rows = reason is not None
        if reason is None or stats.n_skipped:
            return StopReason.MAX_ITER if self._n_iterations >= self._criterion.max_iter else None
        return reason

    def _find_reason(self, stats: AssignStats, means: Means) -> StopReason | None:
        criterion, dataset, shift = self._criterion, self._dataset, means.shift
        if self._n_iterations and (not stats.n_moved or stats.is_cyclic):
            return StopReason.STABLE_LABELS
        if criterion.is_robust and 0 < shift <= self.shift_threshold:
            self.shift_threshold = criterion.tol * self._compute_robust_variance(means)
        has_underflowed = criterion.is_robust and not shift
        if means.is_unchanged or (0 < self.shift_threshold >= shift and not has_underflowed):
            return StopReason.SMALL_SHIFT
        if criterion.min_relative_gain and not self._n_iterations:
            # A center's shift gains its weight times that shift, and light centers move most.
            mean_sq_distance = means.labels.compute_inertia(means.centers) / dataset.total_weight
            self._gain_threshold = (
                criterion.min_relative_gain * mean_sq_distance * len(means.weights)
            )
        return StopReason.SMALL_GAIN if shift < self._gain_threshold else None

    def _compute_robust_variance(self, means: Means) -> float:
        """Return the mean column variance, unless outlying clusters cause nearly all of it."""
        if (k := len(means.weights)) < 3:
            return self._variance
        centers = self._dataset.center_space.wrap_matrix(means.centers)
        largest_center = means.centers[means.weights.argmax(0, keepdims=True)]
        variances = np.sort(compute_sq_distances_to(centers, largest_center)) / centers.n_features
        # The lower rank applies if most centers differ from the heaviest by a sentinel.
        for rank, ratio in (k // 2, MAX_VARIANCE_RATIO), (max(k // 8, 1), 10 * MAX_VARIANCE_RATIO):
            if self._variance > ratio * variances[rank]:
                return variances[rank]
        return self._variance
