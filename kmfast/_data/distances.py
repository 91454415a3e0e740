"""Distances from every row of a partition to every center."""

from collections.abc import Iterator

import numpy as np

from .._runtime.types import Array, Matrix
from .partition import Partition
from .scaling import Scaling

MAX_UNPACKED_ROWS = 8  # up to this count, exact distances are faster than packing the centers
MAX_DISTANCE_VALUES = 2**19  # in one chunk of a distance matrix


def compute_sq_distances(rows: Partition, centers: Matrix) -> Array:
    """Return the (n_rows, k) squared distances, in working units."""
    return _compute_all_pairs(rows, centers, take_root=False)


def compute_user_distances(rows: Partition, centers: Matrix) -> Array:
    """Return the (n_rows, k) Euclidean distances in the user's units, or 1 - cos."""
    if rows.inverse_norms is not None:
        distances = _compute_all_pairs(rows, centers, take_root=False, factor=0.5)
        distances[rows.inverse_norms == 0] = 1
        return distances
    distances = _compute_all_pairs(rows, centers, take_root=True, factor=1 / rows.scaling.scale)
    if rows.scaling.scale < 1:  # the scale prevents overflow, but makes small distances underflow
        unscaled_rows = type(rows)(rows.X, None, Scaling.from_magnitude(False, 1), rows.pool)
        unscaled = _compute_all_pairs(unscaled_rows, centers, take_root=True)
        np.copyto(distances, unscaled, where=np.isfinite(unscaled) & (distances < 2.0**400))
    return distances


def _compute_all_pairs(
    rows: Partition, centers: Matrix, *, take_root: bool, factor: float = 1
) -> Array:
    if rows.n_rows > MAX_UNPACKED_ROWS:
        is_in_range = rows.scaling.cosine or 2.0**-20 <= rows.scaling.magnitude <= 2.0**40
        use_float32 = is_in_range and rows.dtype == centers.dtype == np.float32
        return rows.compute_pairwise_distances(
            centers, use_float32=use_float32, take_root=take_root, factor=factor
        )
    sq_distances = rows.compute_exact_sq_distances(centers)
    with np.errstate(over="ignore"):
        return (np.sqrt(sq_distances) if take_root else sq_distances) * factor


def compute_sq_distances_to(rows: Partition, point: Matrix) -> Array:
    return rows.compute_assigned_sq_distances(point, np.zeros(rows.n_rows, np.int32))


def compute_sq_norms(rows: Partition, centers: Matrix) -> Array:
    origin = rows.convert_centers(np.zeros((1, rows.n_features), rows.dtype))
    return compute_sq_distances_to(rows.wrap_matrix(centers), origin)


def iterate_chunks(rows: Partition, k: int) -> Iterator[tuple[slice, Partition]]:
    """Yield ranges of the rows that have about `MAX_DISTANCE_VALUES` distances to k centers."""
    step = max(MAX_DISTANCE_VALUES // k, 64)
    for start in range(0, rows.n_rows, step):
        part = slice(start, start + step)
        yield part, rows if step >= rows.n_rows else rows.take_rows(part)
