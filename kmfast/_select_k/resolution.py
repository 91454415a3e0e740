"""Repeats a search on more rows, if a small neighborhood shows groups that it missed.

Candidates that span several groups find no density minimum, so many groups look like one cluster.
"""

from dataclasses import replace

import numpy as np

from .._assign.local import assign_rows
from .._data.distances import compute_sq_distances_to
from .._data.partition import Partition
from .._data.sampling import subsample_indices
from .._runtime.progress import SILENT, Progress
from .._runtime.types import Matrix, Rng
from .evidence import MAX_POOL_ROWS, SAMPLE_ROWS, Evidence
from .local_gate import run_local_gate, search_density_minima
from .result import GateResult

MIN_PROBED_ROWS = 4096  # with fewer, the first search has a candidate per detectable group
MIN_PROBE_ROWS = 256
MAX_PROBE_ROWS = 768
FIRST_PROBE_DIVISOR = 24  # the largest neighborhood holds this fraction of the rows
PROBE_STEP = 3  # each further neighborhood is this many times smaller
MIN_PROBE_GROUPS = 5
MIN_PROBE_GROUP_ROWS = 16  # rows per two candidates, in a neighborhood
ROWS_PER_GROUP = 48  # sample size per estimated group, in the repeated search
MAX_GROUPS = 8192  # limit for the repeated search, whose time is quadratic in it
MAX_SEARCH_ROWS = 2**18
MAX_ESTIMATE_RATIO = 3  # an estimate over the count found, beyond which groups were missed


def search_evidence(
    evidence: Evidence, max_clusters: int | None, rng: Rng, progress: Progress
) -> GateResult:
    """Return the local gate's result, with `hit_bound` set if it cannot resolve all groups."""
    result = run_local_gate(evidence.draw_sample(SAMPLE_ROWS, rng), max_clusters, rng, progress)
    if evidence.max_rows < MIN_PROBED_ROWS or (
        result.hit_bound and result.n_clusters == max_clusters
    ):
        return result
    estimate = estimate_group_count(evidence.draw_sample(MAX_POOL_ROWS, rng), result.centers, rng)
    if evidence.max_rows > SAMPLE_ROWS and result.n_clusters * ROWS_PER_GROUP > 2 * SAMPLE_ROWS:
        estimate = max(estimate, result.n_clusters)  # some groups had too few rows in the sample
    if not estimate:
        return result
    if estimate <= MAX_GROUPS:
        size = int(np.clip(ROWS_PER_GROUP * estimate, SAMPLE_ROWS, MAX_SEARCH_ROWS))
        sample = evidence.draw_sample(size, rng)
        repeated = run_local_gate(sample, max_clusters, rng, progress, estimate)
        result = max(repeated, result, key=lambda candidate: candidate.n_clusters)
    is_incomplete = estimate > min(MAX_ESTIMATE_RATIO * result.n_clusters, MAX_GROUPS)
    return replace(result, hit_bound=result.hit_bound or is_incomplete)


def estimate_group_count(rows: Partition, centers: Matrix, rng: Rng) -> int:
    """Extrapolate the number of groups in `rows` from neighborhoods of one row.

    Return 0 if no neighborhood has clearly more groups than `centers` give it.
    """
    # The probed row is central in the largest cluster, since a boundary truncates groups.
    sample = rows.take_rows(subsample_indices(np.arange(rows.n_rows), MIN_PROBE_ROWS, rng))
    labels = assign_rows(sample, centers)
    members = np.flatnonzero(labels == np.bincount(labels).argmax())
    sq_radii = sample.compute_assigned_sq_distances(centers, labels)[members]
    probed = members[np.argsort(sq_radii)[len(members) // 8]]
    sq_distances = compute_sq_distances_to(rows, sample.get_rows_as_centers(np.array([probed])))
    size = max(rows.n_rows // FIRST_PROBE_DIVISOR, 2 * MIN_PROBE_ROWS)
    while size >= MIN_PROBE_ROWS:
        indices = np.flatnonzero(sq_distances <= np.partition(sq_distances, size)[size])
        neighborhood = rows.take_rows(subsample_indices(indices, MAX_PROBE_ROWS, rng))
        max_count = neighborhood.n_rows // MIN_PROBE_GROUP_ROWS
        count = search_density_minima(neighborhood, None, rng, SILENT, max_count).n_clusters
        known_count = len(np.unique(assign_rows(neighborhood, centers)))
        if count >= max(MIN_PROBE_GROUPS, 2 * known_count):
            return count * rows.n_rows // len(indices)
        size //= PROBE_STEP
    return 0
