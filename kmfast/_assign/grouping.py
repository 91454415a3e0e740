"""Orders centers so that each panel is compact, and chooses the two-level pass's panel bounds."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._data.dense import DensePartition
from .._data.distances import compute_sq_distances
from .._runtime import isa
from .._runtime.types import Array

MAX_PCA_CENTERS = 2048
AXIS_COUNTS = (16, 32, 48, 64, 96, 128, 192, 256, 384)  # to try
RADIUS_MARGIN = 1.03  # for rounding, and for a first guess that is not the nearest center
LISTED_PANEL_COST = 4  # for one row, relative to the same panel in a tile
PANEL_OVERHEAD = 5  # vector operations, beside those for the columns
MAX_TRIAL_CENTERS = 2048  # in complete panels, spread over all


class Probes(NamedTuple):
    """See _kernels/dense/assign/two_level.pxi."""

    uses_balls: bool = False
    axes: Array | None = None


def choose_probes(
    trial: DensePartition, n_rows: int, centers: Array, is_quantized: bool
) -> tuple[Probes, Array | None, float]:
    """Return the cheapest probes for the `trial` rows, the order of the centers that they need, and
    the fraction of a full scan's time that they take."""
    (k, d), width, values_per_lane = centers.shape, isa.core.VECTOR_WIDTH, 4 if is_quantized else 1
    panel_cost = d / values_per_lane + PANEL_OVERHEAD
    # In vector operations, of a third of a nanosecond each. This choice is made on one thread.
    scan_cost = n_rows * k / width * panel_cost
    n_threads = max(trial.pool.get_thread_count(scan_cost / 3), 2)
    if 2 * n_threads * (k * (10_000 + 75 * d) + 5 * d**3) > scan_cost:
        return Probes(), None, 1
    order, labels = order_centers(centers, width), compute_sq_distances(trial, centers).argmin(1)
    panels = order[: k - k % width].reshape(-1, width)[:: 1 + k // MAX_TRIAL_CENTERS]
    rows = trial.get_rows_as_centers(np.arange(trial.n_rows))
    scale = np.float64(max(np.abs(centers).max(), np.abs(rows).max()) or 1)
    rows, points = rows / scale, centers[panels.ravel()] / scale
    row_radii = RADIUS_MARGIN * np.linalg.norm(
        rows - centers[labels] / scale, axis=1, keepdims=True
    )
    options = [(1.0, Probes())]
    if not is_quantized:
        grouped = points.reshape(-1, width, d)
        radii = np.linalg.norm(grouped - grouped.mean(1, keepdims=True), axis=2).max(1)
        scored_fraction = np.mean(cdist(rows, grouped.mean(1)) - radii <= row_radii)
        options.append((2 / width + LISTED_PANEL_COST * scored_fraction, Probes(uses_balls=True)))
    if d >= 2 * AXIS_COUNTS[0]:
        axes = np.linalg.eigh(np.cov(points[:: 1 + len(points) // MAX_PCA_CENTERS].T))[1][:, ::-1]
        mean = rows.mean(0)
        rows, points = (rows - mean) @ axes, (points - mean) @ axes
    for m in (m for m in AXIS_COUNTS if 2 * m <= d):
        projections = (
            np.column_stack([x[:, : m - 1], np.linalg.norm(x[:, m - 1 :], axis=1)])
            for x in (rows, points)
        )
        bounds = cdist(*projections).reshape(len(rows), -1, width).min(2)
        fraction = (m / values_per_lane + PANEL_OVERHEAD + m * d / k) / panel_cost
        probes = Probes(axes=(axes[:, :m] * (np.arange(m) < m - 1)).astype("f", "C"))
        options.append((fraction + LISTED_PANEL_COST * np.mean(bounds <= row_radii), probes))
    fraction, probes = min(options, key=lambda option: option[0])
    return probes, order, fraction


def order_centers(centers: Array, size: int) -> Array:
    """Return an order in which each range of `size` is compact, by median cuts on the main axis."""
    k, d = centers.shape
    points = np.zeros((k, d + -d % isa.core.VECTOR_WIDTH), np.float32)
    np.divide(centers, max(centers.max(), -centers.min()) or 1, points[:, :d], casting="same_kind")
    order = np.arange(k, dtype=np.int32)
    ranges = [order]
    while ranges:
        if len(indices := ranges.pop()) > size:
            indices[:] = indices[
                isa.core.project_on_main_axis(points, indices).argsort(kind="stable")
            ]
            cut = -(-len(indices) // size) // 2 * size
            ranges += [indices[:cut], indices[cut:]]
    return order
