"""Finds repeated points that are separate clusters, as opposed to the cells of a lattice.

The density search counts a repeated row once, so it cannot detect a cluster of zero variance.
"""

import numpy as np

from .._assign.neighbors import find_nearest_centers, find_nearest_rows
from .._runtime.types import Array
from .dither import compute_half_ranges
from .evidence import MAX_GRID_COLUMNS, DistinctRows
from .result import GateResult, make_untested_result

MIN_POINT_COUNT = 5  # copies, or weight
MAX_WEIGHTED_POINTS = 64  # with more distinct rows, large weights alone do not make them clusters
MAX_POINTS = 256
MIN_POINT_FRACTION = 0.01  # of the total weight, for a point among rows that are not repeated
MAX_NOISE_FRACTION = 0.05  # of the total weight, in single rows among repeated points
RADIUS_NEIGHBORS = 16  # the distance to this neighbor is the local scale of those rows
MIN_ISOLATION = 3  # a point's distance to those rows, over their local scale
MAX_CODE_STEP = 4  # between the few levels of an indicator or a code, standardized or not
MAX_COPY_DISTANCE = 0.1  # of a noisy copy to its point, over its distance to the next point
STEP_TOLERANCE = 0.05  # between steps that count as equal


def count_observations(distinct: DistinctRows) -> Array:
    """Return each row's number of copies or its total weight in user units, whichever is larger."""
    return np.maximum(distinct.copy_counts, distinct.rows.scaling.to_user_weights(distinct.totals))


def is_point_set(distinct: DistinctRows) -> bool:
    """Return whether there are at most MAX_POINTS distinct rows, not on a lattice, whose median
    count is at least MIN_POINT_COUNT."""
    point_count = len(distinct.indices)
    if not 1 < point_count <= MAX_POINTS:
        return False
    uses_weights = point_count <= MAX_WEIGHTED_POINTS
    counts = count_observations(distinct) if uses_weights else distinct.copy_counts
    return np.median(counts) >= max(MIN_POINT_COUNT, point_count / 2) and not is_lattice(distinct)


def find_dominant_points(distinct: DistinctRows) -> DistinctRows | None:
    """Return the repeated rows, if they are a point set and the other rows are negligible noise."""
    points = distinct.take_subset(distinct.copy_counts >= MIN_POINT_COUNT)
    is_dominant = points.totals.sum() >= (1 - MAX_NOISE_FRACTION) * distinct.totals.sum()
    return points if is_dominant and is_point_set(points) else None


def drop_noisy_copies(distinct: DistinctRows) -> DistinctRows:
    """Return `distinct` without the rarely repeated rows that are next to a dominant point."""
    if (points := find_dominant_points(distinct)) is None:
        return distinct
    rows, centers = distinct.rows, distinct.rows.get_rows_as_centers(points.indices)
    distances = find_nearest_centers(rows.take_rows(distinct.indices), centers, 2).distances
    is_distant = distances[:, 0] > MAX_COPY_DISTANCE * distances[:, 1]
    return distinct.take_subset(is_distant | (distinct.copy_counts >= MIN_POINT_COUNT))


def find_isolated_points(distinct: DistinctRows) -> Array:
    """Return a mask of the frequently repeated rows that are distant from all other rows."""
    rows, totals = distinct.rows, distinct.totals
    mask = totals >= MIN_POINT_FRACTION * totals.sum()
    if mask.any():
        mask &= totals >= MIN_POINT_COUNT * np.median(totals)
        mask &= count_observations(distinct) >= MIN_POINT_COUNT
    if not mask.any() or np.count_nonzero(~mask) <= RADIUS_NEIGHBORS:
        return np.zeros_like(mask)
    others = rows.take_rows(distinct.indices[~mask])
    nearest_indices = find_nearest_rows(others, rows.get_rows_as_centers(distinct.indices[mask]), 1)
    nearest = others.get_rows_as_centers(nearest_indices.indices[:, 0])
    radii = find_nearest_rows(others, nearest, RADIUS_NEIGHBORS + 1).distances
    mask[mask] = nearest_indices.distances[:, 0] / MIN_ISOLATION > radii[:, -1]
    return mask & (mask.sum() < 2 or not is_lattice(distinct.take_subset(mask)))


def select_points(points: DistinctRows, max_clusters: int | None) -> GateResult:
    """Return a center at each of the `max_clusters` heaviest `points`."""
    selected = np.sort(np.argsort(-points.totals, kind="stable")[:max_clusters])
    centers = points.rows.get_rows_as_centers(points.indices[selected])
    return make_untested_result(centers, centers.copy(), len(selected) < len(points.indices))


def is_lattice(points: DistinctRows) -> bool:
    """Return whether most `points` are one step from another, as counts and ratings are."""
    X = points.rows.take_rows(points.indices).X
    columns = np.flatnonzero(compute_half_ranges(X))
    if not 0 < len(columns) <= MAX_GRID_COLUMNS:
        return False
    halves = (X[:, columns] if isinstance(X, np.ndarray) else X[:, columns].toarray()) / 2.0
    levels, ranks = zip(*(np.unique(v, return_inverse=True) for v in halves.T), strict=True)
    half_steps = [np.diff(values.astype(np.float64)) for values in levels]
    if all(len(steps) == 1 and steps[0] > MAX_CODE_STEP / 2 for steps in half_steps):
        return False
    if len(columns) == 1:
        return has_regular_steps(half_steps[0])
    rank_differences = np.abs(np.array(ranks)[:, :, None] - np.array(ranks)[:, None])
    # Correlated counts may lie on a diagonal. Otherwise neighbors differ in one column only.
    has_unit_steps = all(len(steps) > 1 and np.median(steps) == 0.5 for steps in half_steps)
    distances = rank_differences.max(0) if has_unit_steps else rank_differences.sum(0)
    return bool((distances == 1).any(1).mean() >= 0.5)


def has_regular_steps(steps: Array) -> bool:
    """Return whether most of the halved `steps` are equal, or all change smoothly, as in a log."""
    if len(steps) == 1:
        return True
    equal_count = np.count_nonzero(steps / (1 + STEP_TOLERANCE) <= steps.min())
    changes = np.diff(np.log2(steps))
    is_smooth = ((changes >= 0).all() or (changes <= 0).all()) and abs(changes).max() <= 1
    # Fewer than 4 steps are often smooth by chance, so they must also be small.
    is_smoothness_reliable = len(steps) >= 4 or steps.max() <= MAX_CODE_STEP / 2
    return bool(equal_count >= max(2, len(steps) / 2) or (is_smooth and is_smoothness_reliable))
