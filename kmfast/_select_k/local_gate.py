"""The default gate: rejects candidates that no density minimum separates from their neighbors."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._assign.neighbors import find_nearest_centers
from .._data.distances import compute_sq_distances, iterate_chunks
from .._data.means import compute_label_means
from .._data.partition import Partition
from .._runtime import isa
from .._runtime.progress import Progress
from .._runtime.types import Array, Matrix, Rng
from .._stages.kmeanspp import select_rows_in_batches
from .._stages.lloyd import LloydResult, run_local_lloyd
from .density import count_small_groups, find_density_peaks
from .dither import dither_rows
from .evidence import hash_row_values
from .outliers import cover_rows, extract_rescaled_subset, find_outliers
from .result import MAX_FIRST_CANDIDATES, GateResult, join_results, make_untested_result

ROWS_PER_CANDIDATE = 8
MAX_RELIABLE_GROUPS = MAX_FIRST_CANDIDATES // 2  # that the first search finds reliably
MIN_GROWTH_RATIO = (
    1.05  # of k, for another round of candidates: less finds the last clusters, in more time
)
MAX_GROUP_FRACTION = (
    0.7  # of the candidate limit, beyond which `hit_bound` is set: less also flags correct counts
)
MAX_SEPARATION_RADII = (
    300  # beyond this, psi is not tested: less makes clusters of the end of a long tail
)
MAX_GLOBAL_CENTERS = (
    2 * MAX_FIRST_CANDIDATES
)  # with more, a row is compared only with nearby centers
CENTERS_PER_REGION = 64
NEIGHBORS_PER_CENTER = 12


def run_local_gate(
    rows: Partition, max_clusters: int | None, rng: Rng, progress: Progress, expected_count: int = 0
) -> GateResult:
    """Search outliers and inliers separately, so that outliers take no center from inliers.

    `expected_count` is an estimate of the number of groups, or 0 if there is none.
    """
    if rows.scaling.scale < 1:  # perhaps for huge rows that are not in this sample
        rows = extract_rescaled_subset(rows, np.ones(rows.n_rows, bool))
    is_outlier, sq_radius = find_outliers(rows)
    if not is_outlier.any():
        return search_density_minima(rows, max_clusters, rng, progress, expected_count)
    result = run_local_gate(
        extract_rescaled_subset(rows, ~is_outlier), max_clusters, rng, progress, expected_count
    )
    max_added = (max_clusters or rows.n_rows) - result.centers.shape[0]
    if not max_added:
        return replace(result, hit_bound=True)
    if is_outlier.sum() >= 2 * ROWS_PER_CANDIDATE:
        outlier_result = run_local_gate(
            extract_rescaled_subset(rows, is_outlier), max_clusters and max_added, rng, progress
        )
    else:  # too few to show a density minimum, so distance alone groups them
        outliers = rows.take_rows(np.flatnonzero(is_outlier))
        selected = cover_rows(outliers, 4 * sq_radius)
        candidates = outliers.get_rows_as_centers(selected[:max_added])
        outlier_result = make_untested_result(
            run_local_lloyd(outliers, candidates, 1).centers, candidates, len(selected) > max_added
        )
    return join_results(rows, result, outlier_result)


def search_density_minima(
    rows: Partition, max_clusters: int | None, rng: Rng, progress: Progress, expected_count: int
) -> GateResult:
    """Oversample centers, then prune those with no density minimum toward their neighbor."""
    dithered = dither_rows(rows, rng)
    # After dithering, the copies of one row could otherwise take several centers.
    n_distinct = len(np.unique(hash_row_values(rows, np.arange(rows.n_rows))))
    limit = max(min(rows.n_rows // ROWS_PER_CANDIDATE, n_distinct), 1)
    if expected_count:  # density candidates would take quadratic time
        group_count, count = 0, min(2 * expected_count, limit)
        candidates = dithered.get_rows_as_centers(
            select_rows_in_batches(dithered, count, rng, progress)
        )
        density = np.full(candidates.shape[0], np.nan)
        search = CenterPruning(
            dithered, candidates, density, max_clusters, progress, is_gradual=False
        )
    else:
        group_count = (
            count_small_groups(dithered, rows.n_rows // MAX_RELIABLE_GROUPS)
            if rows.n_rows > 4 * MAX_RELIABLE_GROUPS
            else 0
        )
        count = int(min(2 * math.sqrt(rows.n_rows), limit, MAX_FIRST_CANDIDATES))
        larger_count = min(2 * max(count, group_count, max_clusters or 0), limit)
        if group_count > count:
            count = larger_count
        search = CenterPruning(
            dithered, *find_density_peaks(dithered, count, rng, progress), max_clusters, progress
        )
        if (
            (search.k == 1 or search.k > count / 2)
            and larger_count > count
            and not search.hit_bound
        ):
            candidates, density = find_density_peaks(dithered, larger_count, rng, progress)
            search = CenterPruning(dithered, candidates, density, max_clusters, progress)
    previous_k = 1
    while MIN_GROWTH_RATIO * previous_k < search.k < limit and not search.hit_bound:
        previous_k = search.k
        search.add_candidates(min(search.k, limit - search.k), rng)
    # If nearly all candidates are accepted, some clusters may have had no candidate.
    is_saturated = 1 < search.k == limit < n_distinct or group_count > min(
        2 * search.k, MAX_GROUP_FRACTION * limit
    )
    lloyd_result = search.lloyd_result
    centers = compute_label_means(rows, lloyd_result.labels.values, lloyd_result.centers)
    is_accepted = np.isin(np.arange(len(search.psi)), search.candidate_indices)
    return GateResult(
        centers,
        search.candidates,
        search.density,
        search.psi,
        is_accepted,
        search.hit_bound or is_saturated,
    )


class CenterPruning:
    """One search, which prunes `candidates` until no remaining pair has a positive psi.

    If `is_gradual`, a round prunes only a quarter of the pairs with a positive psi.
    """

    def __init__(
        self,
        rows: Partition,
        candidates: Matrix,
        density: Array,
        max_clusters: int | None,
        progress: Progress,
        *,
        is_gradual: bool = True,
    ) -> None:
        self.rows = rows
        self.max_clusters = max_clusters
        self.progress = progress
        self.is_gradual = is_gradual
        self.candidates, self.density = candidates, density
        self.candidate_indices = np.arange(len(self.density))  # the candidate behind each center
        self.psi = np.full(self.k, np.nan)
        self.hit_bound = False
        self._prune_centers(self.candidates)

    @property
    def k(self) -> int:
        return len(self.candidate_indices)

    def add_candidates(self, count: int, rng: Rng) -> None:
        """Add candidates far from every center, since density peaks miss small clusters."""
        rows, lloyd_result = self.rows, self.lloyd_result
        min_sq_distances = rows.compute_assigned_sq_distances(
            lloyd_result.centers, lloyd_result.labels.values
        )
        added = select_rows_in_batches(rows, count, rng, self.progress, min_sq_distances, self.k)
        if len(added):
            extra, missing = rows.get_rows_as_centers(added), np.full(len(added), np.nan)
            self.candidate_indices = np.append(
                self.candidate_indices, len(self.psi) + np.arange(len(added))
            )
            self.candidates = rows.stack_rows([self.candidates, extra])
            self.density, self.psi = np.append(self.density, missing), np.append(self.psi, missing)
            self._prune_centers(rows.stack_rows([lloyd_result.centers, extra]))

    def _prune_centers(self, centers: Matrix) -> None:
        self.lloyd_result = run_local_lloyd(self.rows, centers, 5, self.progress)
        while self.k > 1 and len(remaining := self._find_remaining()) < self.k:
            self.candidate_indices = self.candidate_indices[remaining]
            self.lloyd_result = run_local_lloyd(
                self.rows, self.lloyd_result.centers[remaining], 3, self.progress
            )
        if self.k == 1:
            self.psi[self.candidate_indices] = np.nan

    def _find_remaining(self) -> Array:
        """Test each center against its nearest, and prune one center of the cheapest failed
        pairs."""
        lloyd_result = self.lloyd_result
        neighbors, pair_sq_distances = find_neighbors(self.rows, lloyd_result.centers)
        indices, nearest = np.arange(self.k), neighbors[:, 0]
        codes = np.minimum(indices, nearest) * self.k + np.maximum(indices, nearest)
        codes, first_indices, pair_indices = np.unique(
            codes, return_index=True, return_inverse=True
        )
        pairs = np.column_stack(np.divmod(codes, self.k))
        pair_sq_distances = pair_sq_distances[first_indices]
        values = compute_pair_psi(self.rows, lloyd_result, pairs, neighbors)
        values[
            are_well_separated(self.rows, lloyd_result, pair_sq_distances, pairs) & (values > 0)
        ] = 0
        self.psi[self.candidate_indices] = values[pair_indices.ravel()]
        failed_pairs = np.flatnonzero(values > 0)
        # A round costs O(k), so for a large k each round prunes all failed pairs.
        max_pruned = len(failed_pairs) // (
            4 if self.is_gradual and self.k <= 2 * MAX_FIRST_CANDIDATES else 1
        )
        if self.max_clusters is not None and (self.hit_bound or not len(failed_pairs)):
            # If k still exceeds `max_clusters`, prune by merge cost regardless of psi.
            self.hit_bound |= self.k > self.max_clusters
            failed_pairs = np.arange(len(pairs) * (self.k > self.max_clusters))
            max_pruned = (self.k - self.max_clusters) // 4
        first, second = pairs[failed_pairs].T
        a, b = lloyd_result.weights[first], lloyd_result.weights[second]
        merge_costs = a * b / np.maximum(a + b, 1) * pair_sq_distances[failed_pairs]
        paired_centers: set[int] = set()
        remaining = np.ones(self.k, bool)
        for pair in failed_pairs[np.argsort(merge_costs, kind="stable")]:
            if len(paired_centers) < 2 * max(max_pruned, 1) and paired_centers.isdisjoint(
                pairs[pair]
            ):
                paired_centers.update(pairs[pair])
                pruned = pairs[pair, 1]
                remaining[pruned], self.psi[self.candidate_indices[pruned]] = False, values[pair]
        return np.flatnonzero(remaining)


def find_neighbors(rows: Partition, centers: Matrix) -> tuple[Array, Array]:
    """Return each center's nearest other centers, nearest first, and its squared distance to the
    first. Up to MAX_GLOBAL_CENTERS, only the first is listed."""
    points, k = rows.wrap_matrix(centers), centers.shape[0]
    if k <= MAX_GLOBAL_CENTERS:
        sq_separations = compute_sq_distances(points, centers).astype(np.float64)
        np.fill_diagonal(sq_separations, np.inf)
        return sq_separations.argmin(1)[:, None], sq_separations.min(1)
    indices = find_nearest_centers(points, centers, NEIGHBORS_PER_CENTER + 1).indices
    # Among equal centers, a center need not be the first in its own list.
    neighbors = np.where(indices[:, 1:] == np.arange(k)[:, None], indices[:, :1], indices[:, 1:])
    return neighbors, points.compute_assigned_sq_distances(
        centers, np.ascontiguousarray(neighbors[:, 0])
    )


def iterate_regions(
    rows: Partition, lloyd_result: LloydResult, pairs: Array, neighbors: Array
) -> Iterator[tuple[Partition, Array, Array]]:
    """Partition `rows` by their centers' locations. Yield each part, its labels, and the ascending
    indices of the centers that its rows can affect."""
    k, labels = len(neighbors), lloyd_result.labels.values
    if k <= MAX_GLOBAL_CENTERS:
        yield rows, labels, np.arange(k)
        return
    seeds = lloyd_result.centers[np.arange(0, k, CENTERS_PER_REGION)]
    regions = run_local_lloyd(rows.wrap_matrix(lloyd_result.centers), seeds, 3).labels.values
    row_regions = regions[labels]
    for region in np.unique(row_regions):
        is_inside, row_indices = regions == region, np.flatnonzero(row_regions == region)
        center_indices = np.union1d(neighbors[is_inside], pairs[is_inside[pairs].any(1)])
        yield rows.take_rows(row_indices), labels[row_indices], center_indices


def are_well_separated(
    rows: Partition, lloyd_result: LloydResult, pair_sq_distances: Array, pairs: Array
) -> Array:
    """Return whether each pair of centers is many radii apart.

    Psi misses the density minimum next to a tiny cluster: its kernel widens with the distance.
    """
    sq_distances = rows.compute_assigned_sq_distances(
        lloyd_result.centers, lloyd_result.labels.values
    )
    mean_sq_distances = np.bincount(
        lloyd_result.labels.values, sq_distances, len(lloyd_result.weights)
    ) / np.maximum(lloyd_result.weights, 1)
    larger = pairs[np.arange(len(pairs)), lloyd_result.weights[pairs].argmax(1)]
    spread = np.maximum(
        mean_sq_distances[larger], np.median(mean_sq_distances[lloyd_result.labels.values])
    )
    return pair_sq_distances / MAX_SEPARATION_RADII**2 > spread


def compute_pair_psi(
    rows: Partition, lloyd_result: LloydResult, pairs: Array, neighbors: Array
) -> Array:
    """Return each pair's psi: positive unless its midpoint's density is clearly lower."""
    densities, is_tested = np.zeros((len(pairs), 3)), np.zeros(len(pairs), bool)
    for region, labels, center_indices in iterate_regions(rows, lloyd_result, pairs, neighbors):
        local_indices = np.full(len(neighbors), -1)
        local_indices[center_indices] = np.arange(len(center_indices))
        centers = lloyd_result.centers if region is rows else lloyd_result.centers[center_indices]
        sq_separations = compute_sq_distances(rows.wrap_matrix(centers), centers).astype(np.float64)
        np.fill_diagonal(sq_separations, 0)
        local_pairs, labels = local_indices[pairs], local_indices[labels].astype(np.int32)
        tested = np.flatnonzero(
            (local_pairs.min(1) >= 0) & (sq_separations[tuple(local_pairs.T)] > 0)
        )
        local_pairs = local_pairs[tested]
        sums = densities[tested]
        sizes = lloyd_result.weights[center_indices]
        # A quarter of the default chunk size stays in cache.
        for part, chunk in iterate_chunks(region, 4 * len(center_indices)):
            sq_distances = compute_sq_distances(chunk, centers).astype(np.float64, copy=False)
            isa.core.add_axis_densities(
                sq_distances, labels[part], sq_separations, local_pairs, sizes, sums
            )
        densities[tested], is_tested[tested] = sums, True
    first, middle, second = densities[is_tested].T
    joint = (np.sqrt(middle) + 1) ** 2  # raised by its own noise
    psi = np.full(len(pairs), np.inf)
    with np.errstate(divide="ignore"):
        psi[is_tested] = joint / rows.n_rows * np.log2(joint / np.sqrt(first * second))
    return psi
