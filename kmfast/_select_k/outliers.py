"""Finds the rows that are too distant from the others for a joint search."""

import numpy as np
import scipy.sparse as sp

from .._data.distances import compute_sq_distances_to
from .._data.partition import Partition
from .._runtime.types import Array
from .evidence import hash_row_values

INLIER_FRACTION = 0.9  # with less, the cut can fall between ordinary clusters
# Ratios between consecutive sorted distances, at which the rows are cut.
TAIL_JUMP_RATIO = 4  # beyond INLIER_FRACTION; a lower ratio would also cut long tails
INLIER_JUMP_RATIO = 100  # within INLIER_FRACTION; psi decides smaller jumps
MAX_RADIUS_RATIO = 20  # to the inliers' radius, if there is no such jump
MEDOID_SAMPLE_ROWS = 128  # from which the central row is chosen


def find_outliers(rows: Partition) -> tuple[Array, float]:
    """Return the mask of the outliers, and a squared radius that contains the other rows."""
    sample = rows.get_rows_as_centers(
        np.arange(0, rows.n_rows, 1 + rows.n_rows // MEDOID_SAMPLE_ROWS)
    )
    # The row with the lowest median distance: unlike a mean, outliers cannot move it.
    median_sq_distances = np.median(
        rows.wrap_matrix(sample).compute_exact_sq_distances(sample), axis=0
    )
    sq_distances = compute_sq_distances_to(rows, sample[[int(np.argmin(median_sq_distances))]])
    ordered = np.sort(sq_distances)
    if not ordered[rows.n_rows // 2] and ordered[-1]:
        # Next to values near the float64 maximum, the distances among ordinary rows underflow.
        hashes = hash_row_values(rows, np.flatnonzero(sq_distances == 0))
        if (hashes != hashes[0]).any():
            return sq_distances > 0, 0.0
    n_inliers = int(INLIER_FRACTION * rows.n_rows)
    min_ratios = (
        np.where(np.arange(rows.n_rows - 1) < n_inliers, INLIER_JUMP_RATIO, TAIL_JUMP_RATIO) ** 2
    )
    is_jump = (ordered[1:] / min_ratios > ordered[:-1]) & (ordered[:-1] > 0)
    is_jump[: rows.n_rows // 2] = False
    sq_radius = float(ordered[is_jump.argmax() if is_jump.any() else -1])
    sq_radius = min(sq_radius, MAX_RADIUS_RATIO**2 * float(ordered[n_inliers]) or sq_radius)
    return sq_distances > sq_radius, sq_radius


def extract_rescaled_subset(rows: Partition, mask: Array) -> Partition:
    """Return the rows in `mask`, in working units for their own magnitude."""
    X = rows.take_rows(np.flatnonzero(mask)).X
    magnitude = np.abs(X.data if sp.issparse(X) else X, dtype=np.float64).max(initial=0)
    return type(rows)(X, None, rows.scaling.with_magnitude(float(magnitude)), rows.pool)


def cover_rows(rows: Partition, sq_radius: float) -> Array:
    """Return farthest-first row indices, until every row is within `sq_radius` of one."""
    candidates: list[int] = []
    min_sq_distances = np.full(rows.n_rows, np.inf)
    while min_sq_distances.max() > sq_radius:
        candidates.append(int(min_sq_distances.argmax()))
        point = rows.get_rows_as_centers(np.array(candidates[-1:]))
        min_sq_distances = np.minimum(min_sq_distances, compute_sq_distances_to(rows, point))
        min_sq_distances[candidates] = 0  # overrides any rounding error
    return np.array(candidates)
