"""Gives each separated group of rows the centers that its weight needs under size limits.

Lloyd's iterations cannot move a center across a gap. So the centers are grouped into connected
components, a local search on a model of the cost assigns the clusters' limits to the components,
and a few constrained iterations decide whether the result is better.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._assign.constrained import ConstrainedAssigner
from .._data.base import Dataset, DatasetInfo
from .._data.distances import compute_sq_distances
from .._data.partition import Partition
from .._data.sampling import draw_systematic
from .._runtime.types import Array, Rng
from .._validation.csr import make_csr
from .._validation.limits import Limits
from .base import StageCost, StepStats, estimate_pass_ns
from .lloyd import Assignment, AssignmentStage, LloydSpec, run_lloyd
from .state import FitState
from .stopping import StopCriterion

# The margins between clusters, in root mean square radii, at which components are separate.
SEPARATIONS = (1, 2, 4, 10, 30, 100)
# With fewer rows per cluster, the radii are so small that uniform data has many components.
MIN_ROWS_PER_CLUSTER = 8
MIN_SMALL_CLUSTER_SEPARATION = 10
# Of the lower limit. The iterations pull the centers of a lighter component to the other rows.
MAX_TAIL_LOAD_FRACTION = 0.1
MAX_SINGLE_CENTER_LOAD_FRACTION = 0.25  # the same, for a component with one center
MIN_VIOLATION_COST = 0.02  # minimum modeled gain for a trial, as a fraction of the inertia
MIN_TAIL_VIOLATION_COST = 0.25  # the same, if the minor components cannot fill one cluster
MAX_PACKED_CLUSTERS = 256  # which limits the depth of the recursion
MAX_PACKING_NODES = 100_000
TRIAL_ITERATIONS = 5


class Components(NamedTuple):
    center_labels: Array
    loads: Array  # in the limits' units
    inertias: Array  # with one center, in working units times the limits' units
    min_sq_separations: Array  # the squared distance to the nearest center of another component


@dataclass(frozen=True)
class AllocateCenters(AssignmentStage):
    """`spec` is the unconstrained one. It keeps the centers if no other allocation is better."""

    constrained_spec: LloydSpec

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_pass_ns(info, k), 12 * info.n_rows + 16 * k * k, 1)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterator[StepStats]:
        rows = state.get_rows(dataset)
        limits = self.constrained_spec.options.limits
        centers = state.centers
        assert limits is not None
        assignment, n_fixed = self.get_assignment(dataset, state), self.spec.update.n_fixed
        state.cache.assignment = None  # the next stage needs a constrained one
        assignment.assign_rows(centers)
        labels, min_inertia = assignment.assigner.labels.values, None
        weights = np.sign(rows.apply_weights()) if limits.weights is None else limits.weights
        for components in _find_components(rows, centers, labels, weights, limits):
            search = _AllocationSearch(components, limits, rows.n_features, n_fixed)
            for owners in search.find_allocations():
                if min_inertia is None:
                    state.centers, min_inertia = self._run_trial(rows, centers)
                trial_centers = _place_centers(rows, centers, labels, components, owners, state.rng)
                trial_centers[:n_fixed] = centers[:n_fixed]
                trial_centers, inertia = self._run_trial(rows, trial_centers)
                if inertia < min_inertia:
                    state.centers, min_inertia = trial_centers, inertia
                yield StepStats()

    def _run_trial(self, rows: Partition, centers: Array) -> tuple[Array, float]:
        """Return the centers after a few iterations, and their constrained inertia."""
        assignment = Assignment(rows, centers, self.constrained_spec)
        for _ in run_lloyd(assignment, centers, StopCriterion(TRIAL_ITERATIONS)):
            centers = assignment.compute_means().centers
        assert isinstance(assignment.assigner, ConstrainedAssigner)
        return centers, rows.compute_inertia(centers, assignment.assigner.solve_relaxation(centers))


def _find_components(
    rows: Partition, centers: Array, labels: Array, weights: Array, limits: Limits
) -> Iterator[Components]:
    """Yield each distinct grouping of the centers with at least two significant components."""
    k, sq_distances = len(centers), rows.compute_assigned_sq_distances(centers, labels)
    loads = np.bincount(labels, weights, k)
    inertias = np.bincount(labels, weights * sq_distances, k)
    separations = compute_sq_distances(rows.wrap_matrix(centers), centers).astype(float)
    radii = np.sqrt(inertias / np.maximum(loads, 1e-300))
    margins = np.sqrt(np.maximum(separations, separations.T)) - (radii + radii[:, None])
    unit = np.sqrt(inertias.sum() / loads.sum())
    # With limits per cluster, even adjacent clusters should get the limits that suit their sizes.
    groupings = [np.arange(k)] if np.ptp(limits.low) or np.ptp(limits.high) else []
    min_separation = MIN_SMALL_CLUSTER_SEPARATION * (rows.n_rows < MIN_ROWS_PER_CLUSTER * k)
    for separation in (value for value in SEPARATIONS if value >= min_separation):
        count, center_labels = _label_components(margins <= separation * unit)
        if count == 1:
            break
        if not groupings or count <= groupings[-1].max():
            groupings.append(center_labels)
    for center_labels in groupings:
        is_same, totals = center_labels == center_labels[:, None], np.bincount(center_labels, loads)
        is_single = np.bincount(center_labels) == 1
        fractions = np.where(is_single, MAX_SINGLE_CENTER_LOAD_FRACTION, MAX_TAIL_LOAD_FRACTION)
        if np.count_nonzero(totals >= fractions * limits.low.min()) < 2:
            continue
        between_inertias = (
            loads
            * ((separations * is_same) @ loads)
            / np.maximum(2 * totals[center_labels], 1e-300)
        )
        min_sq_separations = np.full(len(totals), np.inf)
        np.minimum.at(
            min_sq_separations, center_labels, np.where(is_same, np.inf, separations).min(1)
        )
        yield Components(
            center_labels,
            totals,
            np.bincount(center_labels, inertias + between_inertias),
            min_sq_separations,
        )


def _label_components(is_adjacent: Array) -> tuple[int, Array]:
    """SciPy's conversion of a dense graph would take longer than the rest of a small stage."""
    columns, offsets = is_adjacent.nonzero()[1].astype(np.int32), np.append(0, is_adjacent.sum(1))
    graph = make_csr((np.ones(len(columns)), columns, offsets.cumsum()), is_adjacent.shape)
    return connected_components(graph, connection="strong")  # which needs no transpose


class _AllocationSearch:
    """`owners[j]` is the component of cluster j. With m clusters, a component's modeled cost is its
    inertia times m ** (-2 / d), plus its squared separation per unit of limit violation."""

    def __init__(self, components: Components, limits: Limits, d: int, n_fixed: int) -> None:
        self._components = components
        self.owners = components.center_labels.copy()
        self._exponent = -2 / d
        self._demands = np.array([np.ones(len(self.owners)), limits.low, limits.high])
        self._movable = np.arange(n_fixed, len(self.owners))
        self._indices = np.arange(len(components.loads))

    def find_allocations(self) -> list[Array]:
        """Return the values of `owners` whose modeled cost is significantly lower."""
        (inertia, violation), loads = self._compute_totals(), self._components.loads
        is_tail = loads.sum() - loads.max() < self._demands[1].min()
        min_violation = (MIN_TAIL_VIOLATION_COST if is_tail else MIN_VIOLATION_COST) * inertia
        if violation <= min_violation or not len(self._movable):
            return []
        self._run_local_search()
        new_inertia, new_violation = self._compute_totals()
        max_cost = inertia + (1 - MIN_VIOLATION_COST) * violation
        allocations = [self.owners.copy()] * bool(new_inertia + new_violation < max_cost)
        # With equal limits the model is convex. Otherwise a perfect packing is easily missed, and
        # the model underestimates a violation whose rows must go beyond the nearest component.
        may_pack = np.ptp(self._demands, axis=1).any() and len(self._movable) <= MAX_PACKED_CLUSTERS
        if (
            may_pack
            and new_violation
            and _pack_clusters(loads, self._demands, self._movable, self.owners)
        ):
            allocations.append(self.owners.copy())
            self._run_local_search()
            allocations += [self.owners] * bool((self.owners != allocations[-1]).any())
        return allocations

    def _get_supplies(self) -> Array:
        """Return each component's cluster count, and the sums of their lower and upper limits."""
        return np.array(
            [np.bincount(self.owners, row, len(self._indices)) for row in self._demands]
        )

    def _compute_costs(self, indices: Array, supplies: Array) -> tuple[Array, Array]:
        loads, inertias, min_sq_separations = (field[indices] for field in self._components[1:])
        excess = np.maximum(np.maximum(supplies[1] - loads, loads - supplies[2]), 0)
        excess[excess <= 1e-9 * loads] = 0
        return inertias * np.maximum(supplies[0], 1) ** self._exponent, excess * min_sq_separations

    def _compute_totals(self) -> tuple[float, float]:
        inertias, violations = self._compute_costs(self._indices, self._get_supplies())
        return inertias.sum(), violations.sum()

    def _run_local_search(self) -> None:
        """Apply each component's best move or swap of a cluster, until none lowers the cost."""
        violations = self._compute_costs(self._indices, self._get_supplies())[1]
        pending = violations.argsort().tolist()
        while pending:
            g, supplies = pending.pop(), self._get_supplies()
            costs = np.add(*self._compute_costs(self._indices, supplies))
            is_inside = self.owners[self._movable] == g
            inside, outside = self._movable[is_inside], self._movable[~is_inside]
            inside = inside[
                np.unique(self._demands[1, inside] + 1j * self._demands[2, inside], True)[1]
            ]
            # Padding represents moves: the last row removes no cluster, the last columns add none.
            targets = np.append(self.owners[outside], self._indices)
            padded = np.pad(self._demands, ((0, 0), (0, 1)))
            flows = (
                padded[:, np.append(inside, -1), None]
                - padded[:, None, np.append(outside, 0 * self._indices - 1)]
            )
            changes = (
                np.add(*self._compute_costs(np.array([g]), supplies[:, g, None, None] - flows))
                - costs[g]
            )
            changes += (
                np.add(*self._compute_costs(targets, supplies[:, None, targets] + flows))
                - costs[targets]
            )
            changes[:, targets == g] = 0
            i, j = np.unravel_index(changes.argmin(), changes.shape)
            if changes[i, j] < -1e-9 * (costs[g] + costs[targets[j]]):
                self.owners[inside[i : i + 1]], self.owners[outside[j : j + 1]] = targets[j], g
                pending += [targets[j], g]


def _pack_clusters(loads: Array, demands: Array, movable: Array, owners: Array) -> bool:
    """Set `owners[movable]` so that no limit is violated, by a bounded depth-first search."""
    is_fixed, tolerance = np.isin(np.arange(len(owners)), movable, invert=True), 1e-9 * loads.sum()
    fixed_low, fixed_high = (np.bincount(owners, row * is_fixed, len(loads)) for row in demands[1:])
    components = [(g, loads[g] - fixed_low[g], loads[g] - fixed_high[g]) for g in loads.argsort()]
    clusters = sorted(zip(*demands[:0:-1, movable].tolist(), movable.tolist(), strict=True))[::-1]
    node_budget = iter(range(MAX_PACKING_NODES))

    def fill_component(
        index: int, unused: list, start: int, low: float, high: float, margins: Any
    ) -> bool:
        """`margins` is the remaining surplus of upper limits and deficit of lower limits."""
        component, max_low, min_high = components[index]
        if high >= min_high - tolerance and max_low - low <= margins[1]:
            remaining = margins[0] - (high - min_high), margins[1] - (max_low - low)
            is_last = index == len(components) - 1
            if not unused if is_last else fill_component(index + 1, unused, 0, 0, 0, remaining):
                return True
        for i in range(start, len(unused)):
            cluster_high, cluster_low, cluster = unused[i]
            is_repeat = i > start and unused[i - 1][:2] == (cluster_high, cluster_low)
            if (
                is_repeat
                or low + cluster_low > max_low + tolerance
                or high + cluster_high - min_high > margins[0]
            ):
                continue
            if next(node_budget, None) is None:
                break
            owners[cluster], others = component, unused[:i] + unused[i + 1 :]
            if fill_component(index, others, i, low + cluster_low, high + cluster_high, margins):
                return True
        return False

    margins = demands[2].sum() - loads.sum() + tolerance, loads.sum() - demands[1].sum() + tolerance
    return fill_component(0, clusters, 0, 0, 0, margins)


def _place_centers(
    rows: Partition, centers: Array, labels: Array, components: Components, owners: Array, rng: Rng
) -> Array:
    """Return centers for `owners`. A component whose count is unchanged keeps its centers. The
    others get rows drawn by weight, so that dense regions get more."""
    new_centers, weights = centers.copy(), rows.apply_weights()
    order = np.lexsort([labels, row_components := components.center_labels[labels]])
    groups = np.split(order, np.bincount(row_components, None, len(components.loads)).cumsum()[:-1])
    for component, indices in enumerate(groups):
        clusters, previous = owners == component, components.center_labels == component
        if (count := int(clusters.sum())) == np.count_nonzero(previous):
            new_centers[clusters] = centers[previous]
        elif count and weights[indices].any():
            new_centers[clusters] = rows.get_rows_as_centers(
                indices[draw_systematic(weights[indices], count, rng)]
            )
    return new_centers
