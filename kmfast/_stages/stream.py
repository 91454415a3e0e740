"""The state that carries over from one mini-batch to the next."""

import math
from dataclasses import dataclass

import numpy as np

from .._assign.local import assign_rows
from .._data.base import LocalLabels
from .._data.extreme_values import encode_extreme_values
from .._data.means import compute_corrected_means
from .._data.partition import Partition
from .._data.sampling import draw_residuals
from .._data.scaling import MAX_USER_WEIGHT
from .._runtime.types import Array, Matrix, Rng
from .._validation.arrays import hash_rows
from .._validation.csr import as_dtype
from .swaps import find_swaps, get_residual_size

# A center without rows may be needed by later batches. It can be moved at no cost after this many
# rows per center, divided by `reassignment_ratio`.
EMPTY_TIMEOUT_ROWS = 10
# One round moves at most half of the centers. A batch is added only once a round gains less than
# this fraction of its inertia, since a center that has received two groups stays between them.
MIN_SWAP_ROUND_GAIN = 0.1
MAX_SWAP_ROUNDS = 16


@dataclass
class Stream:
    """Each center is the running mean of the rows that were assigned to it."""

    means: Matrix  # float64, since a small batch moves a heavy center by less than float32 resolves
    counts: Array  # each center's total weight
    rng: Rng
    n_rows: int = 0
    # These are in the user's units, and only decide when to search for swaps.
    min_merge_cost: float = 0  # at the last search
    min_mean_sq_distance: float = math.inf  # of any batch

    def update_from_batch(self, batch: Partition, reassignment_ratio: float) -> tuple[float, float]:
        """Return the batch's inertia before the step, and the centers' total squared shift."""
        k = len(self.counts)
        # Only swaps can give each pattern of extreme values the center that decoding needs.
        if reassignment_ratio and (
            encoded := encode_extreme_values(batch, k, self.rng, self.means)
        ):
            encoded_batch, codec = encoded
            self.means = codec.encode_matrix(self.means)
            result = self.update_from_batch(encoded_batch, reassignment_ratio)
            self.means = codec.decode_matrix(self.means)
            return result
        labels = assign_rows(batch, self.means)
        sq_distances = batch.compute_assigned_sq_distances(self.means, labels)
        initial_inertia = inertia = float(batch.apply_weights(sq_distances.copy()).sum())
        means, counts, shift = self._compute_step(batch, labels)
        self.n_rows += batch.n_rows
        has_expired_empty = (
            self.n_rows * reassignment_ratio >= EMPTY_TIMEOUT_ROWS * k and not counts.all()
        )
        is_movable = np.full(k, has_expired_empty)
        if batch.total_weight:
            mean_sq_distance = batch.scaling.to_user_mean(inertia / batch.total_weight)
            self.min_mean_sq_distance = min(self.min_mean_sq_distance, mean_sq_distance)
        for _ in range(MAX_SWAP_ROUNDS if reassignment_ratio and k > 1 else 0):
            if not (
                inertia
                and (has_expired_empty or self._can_reduce_inertia(batch, sq_distances, inertia))
            ):
                break
            centers = self.means if self.counts.any() else means  # the first batch moves them fully
            if not self._swap_centers(batch, centers, labels, counts, is_movable):
                break
            is_movable |= counts > 0  # if a swap has taken all of its rows, it is redundant
            labels = assign_rows(batch, self.means)
            (means, counts, _), shift = self._compute_step(batch, labels), math.inf
            sq_distances = batch.compute_assigned_sq_distances(self.means, labels)
            previous_inertia, inertia = inertia, batch.apply_weights(sq_distances.copy()).sum()
            if inertia > (1 - MIN_SWAP_ROUND_GAIN) * previous_inertia:
                break
        self.means, self.counts = means, counts
        return initial_inertia, shift

    def has_redundant_centers(self, dtype: np.dtype) -> bool:
        """Return whether a center has received no row, or equals another in `dtype`."""
        hashes = hash_rows(as_dtype(self.means, dtype))
        return not self.counts.all() or len(np.unique(hashes)) < len(hashes)

    def _compute_step(self, batch: Partition, labels: Array) -> tuple[Matrix, Array, float]:
        old_weights = batch.scaling.to_working_weights(self.counts)
        sums, weights = batch.compute_sums(labels, len(old_weights), (self.means, old_weights))
        counts = np.minimum(self.counts + batch.scaling.to_user_weights(weights), MAX_USER_WEIGHT)
        totals = (old_weights + weights) * (weights > 0)  # a weight of 0 leaves a center unchanged
        batch_labels = LocalLabels(batch, labels)
        means, shift = compute_corrected_means(batch_labels, sums, totals, self.means, old_weights)
        return means, counts, shift

    def _can_reduce_inertia(self, batch: Partition, sq_distances: Array, inertia: float) -> bool:
        """Return whether a new center could gain more than `min_merge_cost`.

        Two rows of one group have twice the squared distance of a row to its mean, so only the
        excess over that counts.
        """
        reference_sq_distance = inertia / batch.total_weight
        if self.min_mean_sq_distance < (
            current := batch.scaling.to_user_mean(reference_sq_distance)
        ):
            reference_sq_distance *= self.min_mean_sq_distance / current
        excess = batch.apply_weights(np.maximum(sq_distances - 2 * reference_sq_distance, 0)).sum()
        return batch.scaling.to_user_inertia(excess) > self.min_merge_cost

    def _swap_centers(
        self, batch: Partition, centers: Matrix, labels: Array, counts: Array, is_movable: Array
    ) -> bool:
        k, weights = len(counts), batch.scaling.to_working_weights(counts)
        weights[(weights == 0) & ~is_movable] = weights.mean()
        size = get_residual_size(batch, k)
        residuals = draw_residuals(LocalLabels(batch, labels), centers, size, self.rng)
        swaps = find_swaps(residuals, centers, weights, self.rng)
        self.min_merge_cost = batch.scaling.to_user_inertia(swaps.min_merge_cost)
        if swaps.centers is not None:
            self.means, self.counts = swaps.centers, np.bincount(swaps.roots, self.counts, k)
        return swaps.centers is not None
