"""The published gate, which rejects the first candidate with positive mutual information."""

import math

import numpy as np
import scipy.sparse as sp

from .._data.distances import compute_sq_distances, iterate_chunks
from .._data.partition import Partition
from .._data.sampling import draw_by_weight
from .._data.scaling import Scaling
from .._runtime.progress import Progress
from .._runtime.types import Array, Rng
from .density import compute_gaussian, subtract_peaks
from .dither import compute_half_ranges
from .result import MAX_FIRST_CANDIDATES, GateResult

SEQUENTIAL_ROWS = 4096  # its density is quadratic in the rows


def run_sequential_gate(
    rows: Partition, max_clusters: int | None, radius: float, rng: Rng, progress: Progress
) -> GateResult:
    """Stop at the first candidate whose psi with an earlier one is positive."""
    rows = draw_by_weight(rows, SEQUENTIAL_ROWS, rng)
    points = rows.get_rows_as_centers(np.arange(rows.n_rows))
    half_ranges = compute_half_ranges(points)
    scales = 0.5 / np.where(half_ranges > 1e-300, half_ranges, np.inf)
    if sp.issparse(points):
        scaled = sp.csr_array(
            (points.data * scales[points.indices], points.indices, points.indptr), points.shape
        )
    else:
        scaled = points * scales
    box = type(rows)(
        scaled, None, Scaling.from_magnitude(False, float(abs(scaled).max())), rows.pool
    )
    density = np.zeros(box.n_rows)
    for _, chunk in iterate_chunks(box, box.n_rows):
        density += compute_gaussian(compute_sq_distances(chunk, scaled), radius**2 / 4).sum(0)
    candidates, peaks, psi = [], [], []
    sq_distances = np.empty((box.n_rows, 0))
    for peak_index, peak in subtract_peaks(
        box, density, np.full(box.n_rows, (1.5 * radius) ** 2 / 4)
    ):
        center = box.get_rows_as_centers(np.array([peak_index]))
        sq_distances = np.hstack([sq_distances, compute_sq_distances(box, center)])
        candidates.append(peak_index)
        peaks.append(peak)
        psi.append(compute_last_psi(sq_distances))
        progress.add_steps()
        if psi[-1] > 0 or len(candidates) > (max_clusters or MAX_FIRST_CANDIDATES):
            break
    is_accepted = ~(np.array(psi) > 0) & (
        np.arange(len(candidates)) < (max_clusters or MAX_FIRST_CANDIDATES)
    )
    centers = points[np.array(candidates)]
    hit_bound = not is_accepted[-1] and not psi[-1] > 0
    return GateResult(
        centers[np.flatnonzero(is_accepted)],
        centers,
        np.array(peaks),
        np.array(psi),
        is_accepted,
        hit_bound,
    )


def compute_last_psi(sq_distances: Array) -> float:
    """Return the largest psi between the last center and an earlier one, from fuzzy memberships."""
    if sq_distances.shape[1] == 1:
        return math.nan
    nearest = sq_distances.min(1, keepdims=True)
    memberships = np.divide(
        nearest, sq_distances, out=np.ones_like(sq_distances), where=sq_distances > 0
    )
    memberships /= memberships.sum(1, keepdims=True)
    marginals = memberships.mean(0)
    joint = (memberships[:, :-1] * memberships[:, -1:]).mean(0)
    ratio = joint / (marginals[:-1] * marginals[-1])
    return float((joint * np.log2(ratio, out=np.zeros_like(ratio), where=ratio > 0)).max())
