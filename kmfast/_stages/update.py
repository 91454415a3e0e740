"""The update step of Lloyd's iterations: means, fixed centers and empty clusters."""

from typing import NamedTuple

import numpy as np

from .._assign.base import Assigner
from .._data.base import Labels
from .._data.means import compute_corrected_means
from .._data.partition import Partition
from .._runtime.types import Array, Matrix
from .relocation import relocate_empty_clusters


class Means(NamedTuple):
    centers: Matrix  # the same object as the old centers, if `is_unchanged`
    labels: Labels  # that they are the means of: the assigner's, unless rows were relocated
    weights: Array
    shift: float  # the total squared movement, in working units
    is_unchanged: bool


class CenterUpdate(NamedTuple):
    n_fixed: int = 0  # the first centers, which never move
    relocates_empty: bool = True

    def compute_means(self, assigner: Assigner, old_centers: Matrix) -> Means:
        labels, (sums, weights), n_fixed = assigner.labels, assigner.get_sums(), self.n_fixed
        k = len(weights)
        # `count_nonzero` is four times faster than `all`.
        if relocates := self.relocates_empty and np.count_nonzero(weights[n_fixed:]) < k - n_fixed:
            sizes = assigner.get_cluster_counts()[1]
            labels = relocate_empty_clusters(labels, old_centers, sizes, n_fixed)
            sums, weights = labels.map_sum(_compute_sums, k)
        divisors = np.append(np.zeros(n_fixed), weights[n_fixed:]) if n_fixed else weights
        centers, shift = compute_corrected_means(labels, sums, divisors, old_centers)
        if relocates and not weights[n_fixed:].all():
            # There are too few distinct rows, so empty clusters repeat the heaviest center.
            sources = np.where(weights > 0, np.arange(k), weights.argmax())
            sources[:n_fixed] = np.arange(n_fixed)
            centers = centers[sources]
            rows = labels.dataset.center_space.wrap_matrix(centers)
            shift = rows.compute_inertia(old_centers, np.arange(k, dtype=np.int32))
        is_unchanged = not shift and not (centers != old_centers).max()  # the shift can underflow
        return Means(old_centers if is_unchanged else centers, labels, weights, shift, is_unchanged)


def _compute_sums(rows: Partition, labels: Array, k: int) -> tuple[Matrix, Array]:
    return rows.compute_sums(labels, k)
