"""The assigner for clusters of limited size.

With a price on each center, the labels that minimize squared distance + price are the cheapest for
the sizes that they produce. So the task is to find the prices.
"""

import zlib

import numpy as np

from ..._data.base import LocalLabels
from ..._data.dense import DensePartition
from ..._runtime.progress import SILENT, Progress
from ..._runtime.types import Array
from ..._validation.limits import Limits
from ..base import Assigner, AssignStats, count_clusters
from ..precision import ScanKind, choose_quantization
from .items import Items
from .newton import estimate_prices
from .rounding import round_assignment

MIN_ITEMS_PER_CLUSTER = 8  # with fewer, the loads are too coarse for Newton's method
# Fractions of the total weight that may violate the limits during the iterations.
TARGET_FRACTION_OF_MOVED = 0.2  # of the fraction that the last iteration moved
MAX_TARGET_FRACTION = 0.02
ACCEPTED_FRACTION = 0.01
MAX_INITIAL_FRACTION = 0.2  # maximum violation before Newton's steps, for the choice lists
MAX_SCANS = 12  # for one estimate
MIN_SCAN_GAIN = 0.1
EXTRAPOLATION_FACTOR = 0.75  # of a center's shift; from 1 on, it would oscillate indefinitely
OSCILLATION_DAMPING = 0.7  # of `_approximation`, at each oscillation
MIN_APPROXIMATION = 0.3  # below this, only exact iterations follow
MAX_EDGE_TABLE_BYTES = 2**27  # of the shortest-path solver
ESTIMATE_BYTES_PER_ROW = 64


class ConstrainedAssigner(Assigner):
    """`assign_rows` nearly meets the limits, which suffices for the update. `enforce_limits` is
    exact."""

    algorithm = "limited"

    def __init__(self, rows: DensePartition, limits: Limits, n_passes: int = 1) -> None:
        self._rows, self._limits, self._items = rows, limits, Items(rows, limits)
        k, self._n_items = len(limits.low), len(self._items.problem.row_indices)
        self._k, self.prices = k, np.zeros(k)  # in working units
        self.labels = LocalLabels(rows, np.full(rows.n_rows, -1, np.int32))
        self._can_estimate = k > 1 and self._n_items >= MIN_ITEMS_PER_CLUSTER * k
        self._backoff_count = self._n_failures = 0
        self._moved_fraction, self._label_hashes = 1.0, set[int]()
        self._approximation = 1.0  # scales the extrapolation and the accepted violation
        self._previous_centers: Array | None = None
        self._previous_shifts: Array | None = None
        self._solved_centers: Array | None = None  # for which the labels are optimal
        self._can_extrapolate = rows.scaling.magnitude < float(np.finfo(rows.dtype).max) / 16
        reserved_bytes = ESTIMATE_BYTES_PER_ROW * rows.n_rows + min(8 * k * k, MAX_EDGE_TABLE_BYTES)
        self._is_quantized = self._can_estimate and choose_quantization(
            rows, k, ScanKind.NEAREST, n_passes, reserved_bytes
        )

    def extrapolate_centers(self, means: Array) -> Array:
        """Return `means`, extrapolated along the last shift.

        Limits slow convergence, since a cluster boundary can move only together with the others.
        Extrapolation and the accepted violations can cause oscillation. Each oscillation reduces
        both, until only exact iterations remain, which converge.
        """
        rows, scale = self._rows, self._rows.scaling.scale
        if self._previous_centers is not None:
            shifts = np.multiply(means, scale, dtype=float)
            shifts -= np.multiply(self._previous_centers, scale, dtype=float)
            if self._previous_shifts is not None and (shifts * self._previous_shifts).sum() < 0:
                self._approximation *= OSCILLATION_DAMPING * (
                    self._approximation > MIN_APPROXIMATION
                )
            self._previous_shifts = shifts
            is_moving = self._k < self._moved_fraction * rows.n_rows < rows.n_rows
            if is_moving and self._approximation and self.prices.any() and self._can_extrapolate:
                points = np.multiply(means, scale, dtype=float)
                points += self._approximation * EXTRAPOLATION_FACTOR * shifts
                means = rows.compute_means(points, shifts.any(1) * 1.0, means)[0]
        self._previous_centers = means
        return means

    def assign_rows(self, centers: Array, all_rows: bool = True) -> AssignStats:
        self._solved_centers, item_labels = None, None
        if self._approximation:
            target = min(TARGET_FRACTION_OF_MOVED * self._moved_fraction, MAX_TARGET_FRACTION)
            item_labels = self._estimate_labels(centers, self._approximation * target)
        labels = (
            self.solve_relaxation(centers)
            if item_labels is None
            else self._items.get_row_labels(item_labels)
        )
        n_moved = int(np.count_nonzero(labels != self.labels.values))
        self.labels, self._moved_fraction = LocalLabels(self._rows, labels), n_moved / len(labels)
        # Estimated prices and rounded weights can make the labels cycle.
        is_cyclic = (key := zlib.crc32(labels.data) + (n_moved << 32)) in self._label_hashes
        self._label_hashes.add(key)
        return AssignStats(self._n_items * self._k, n_moved, is_cyclic=is_cyclic)

    def enforce_limits(self, centers: Array, progress: Progress = SILENT) -> None:
        """Set the cheapest labels that meet the limits."""
        labels, limits = self.labels.values, self._limits
        if self._solved_centers is None or not np.array_equal(centers, self._solved_centers):
            self._estimate_labels(centers, 0)
            progress.add_steps()
            labels = self.solve_relaxation(centers)
        if limits.weights is not None:
            labels = round_assignment(self._rows, centers, self.prices, labels, limits, progress)
        if limits.weighted_rows is not None:
            unweighted = np.delete(np.arange(len(labels)), limits.weighted_rows)
            scan = self._items.problem._replace(row_indices=unweighted).make_scan(centers)
            labels[unweighted] = scan.assign_items(self.prices)[0]
        self.labels = LocalLabels(self._rows, labels)

    def solve_relaxation(self, centers: Array) -> Array:
        """Return the optimal labels if rows could be split. A split row gets one of its labels."""
        labels, self.prices = self._items.solve_rows(centers, self.prices)
        self._solved_centers = centers
        return labels

    def _estimate_labels(self, centers: Array, target: float) -> Array | None:
        """Improve the prices. Return the items' labels if about `target` of the weight violates
        the limits. Consecutive failures cause an exponential backoff."""
        self._backoff_count -= 1
        if self._backoff_count >= 0 or not self._can_estimate:
            return None
        problem, last_violation, verified_prices = self._items.problem, np.inf, self.prices
        max_violation = max(target, self._k / self._n_items / 2)
        scan = problem.make_scan(centers, self._is_quantized)
        accepted = max(2 * max_violation, self._approximation * ACCEPTED_FRACTION)
        max_initial = MAX_INITIAL_FRACTION if target else MAX_TARGET_FRACTION
        for _ in range(MAX_SCANS):
            estimate = estimate_prices(problem, scan, self.prices, max_violation)
            if estimate is None and self._is_quantized:
                self._is_quantized = False
                return self._estimate_labels(centers, target)
            if (
                estimate is None
                or estimate.initial_violation > (1 - MIN_SCAN_GAIN) * last_violation
            ):
                if estimate and estimate.initial_violation > last_violation:
                    self.prices = verified_prices
                break
            verified_prices, self.prices = self.prices, estimate.prices
            last_violation = estimate.initial_violation
            if estimate.violation <= accepted and last_violation <= max_initial:
                self._n_failures = 0
                return estimate.labels
            del estimate
        self._backoff_count, self._n_failures = 2**self._n_failures - 1, self._n_failures + 1
        return None

    def get_sums(self) -> tuple[Array, Array]:
        sums, weights = self._rows.compute_sums(self.labels.values, self._k)
        if not weights.all():  # a relocation must not be extrapolated
            self._previous_centers = None
        return sums, weights

    def get_cluster_counts(self) -> tuple[Array, Array]:
        return count_clusters(self._rows, self.labels.values, self._k)
