"""Cluster means without the rounding error of their sums, for clusters of huge values."""

import numpy as np
import scipy.sparse as sp

from .._runtime.types import Array, Matrix
from .base import Labels, LocalLabels
from .distances import compute_sq_norms
from .partition import Partition

# A center's rounding error can affect the inertia if magnitude >= MIN_CORRECTED_MAGNITUDE and its
# squared norm exceeds MIN_SQ_NORM_RATIO times the smallest one.
MIN_CORRECTED_MAGNITUDE = 2.0**40
MIN_SQ_NORM_RATIO = 2.0**40
MAX_SMALL_ROWS_PER_CENTER = 16  # up to this, as in merges, every center is corrected


def compute_corrected_means(
    labels: Labels,
    sums: Matrix,
    weights: Array,
    old_centers: Matrix,
    old_weights: Array | None = None,
) -> tuple[Matrix, float]:
    """Return `Partition.compute_means`, with outlying centers corrected by their mean residual.

    One unit in the last place of 1e30 exceeds any ordinary inertia. If `old_weights` is given,
    `sums` and `weights` include `old_centers` with those weights.
    """
    dataset, scaling, rows = labels.dataset, labels.dataset.scaling, labels.dataset.center_space
    means, shift = rows.compute_means(sums, weights, old_centers)
    if scaling.magnitude < MIN_CORRECTED_MAGNITUDE or scaling.cosine or means.dtype != np.float64:
        return means, shift
    sq_norms = compute_sq_norms(rows, means)
    # Nearly equal norms indicate a shared huge constant, such as a column of fill values.
    has_constant = (np.diff(ordered := np.sort(sq_norms)) < ordered[1:] / MIN_SQ_NORM_RATIO).any()
    is_small = len(weights) == 1 or dataset.n_rows <= MAX_SMALL_ROWS_PER_CENTER * len(weights)
    corrects_all = has_constant or is_small
    is_corrected = ((sq_norms / MIN_SQ_NORM_RATIO > ordered[0]) | corrects_all) & (weights > 0)
    if not is_corrected.any():
        return means, shift
    scaled_means = means * scaling.scale
    inverse_weights = is_corrected / np.where(is_corrected, weights, 1)
    corrected = scaled_means + labels.map_sum(_sum_residuals, scaled_means, inverse_weights)[0]
    if old_weights is not None:
        old_residuals = old_centers * scaling.scale - scaled_means
        corrected = corrected + sp.diags_array(old_weights * inverse_weights) @ old_residuals
    if not isinstance(corrected, np.ndarray):
        corrected.sort_indices()
    return rows.compute_means(corrected, np.sign(weights), old_centers)


def compute_label_means(rows: Partition, labels: Array, old_centers: Matrix) -> Matrix:
    """Return the corrected mean of each label's rows, or its old center if they have no weight."""
    sums, weights = rows.compute_sums(labels, old_centers.shape[0])
    return compute_corrected_means(LocalLabels(rows, labels), sums, weights, old_centers)[0]


def _sum_residuals(
    partition: Partition, labels: Array, means: Matrix, inverse_weights: Array
) -> tuple[Matrix]:
    factors, total = partition.apply_weights(inverse_weights[labels]), means * 0
    indices, step = np.flatnonzero(factors), int(partition.max_sample_rows) // 4 + 1
    for chunk in (indices[start : start + step] for start in range(0, len(indices), step)):
        rows = partition.get_rows_as_centers(chunk) * partition.scaling.scale
        coordinates, shape = (labels[chunk], np.arange(len(chunk))), (means.shape[0], len(chunk))
        averaging = sp.csr_array((factors[chunk], coordinates), shape)
        total = total + averaging @ (rows - means[labels[chunk]])
    return (total,)
