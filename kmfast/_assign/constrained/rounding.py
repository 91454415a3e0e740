"""Brings weighted rows within the limits, after each split row has gone to one cluster.

Clusters are closed one by one. Each exchanges rows near its borders with the open clusters until
its weight is within its limits. The order ends at the clusters with capacity, which get the rest.
If that fails, a local search exchanges rows between any clusters. This is bin packing, so both may
fail where an assignment exists.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from ..._data.dense import DensePartition
from ..._data.distances import MAX_DISTANCE_VALUES, compute_sq_distances
from ..._runtime import isa
from ..._runtime.progress import Progress
from ..._runtime.types import Array
from ..._validation.limits import WEIGHT_TOLERANCE, Limits

# Successively wider searches: the partner clusters, and the rows of each kind that are combined.
SEARCHES = (8, 16), (16, 96), (64, 384)
MAX_PAIRS = 4  # of rows, that one search exchanges beside the cheapest prefix
EVEN_WEIGHT_DIVISOR = 32  # even loads may differ by the median weight over this
EXCHANGES_PER_CLUSTER = 200  # in the local search
MAX_FAILED_EXCHANGES = 2000  # since the lowest violation
MAX_EXCHANGE_ROWS = 64, 2048  # of the violating cluster, and of the others

Window = tuple[float, float]


def round_assignment(
    partition: DensePartition,
    centers: Array,
    prices: Array,
    labels: Array,
    limits: Limits,
    progress: Progress,
) -> Array:
    repair = _RoundingRepair(partition, centers, prices, limits)
    if not limits.is_even and repair.is_feasible(labels):
        return labels
    order = repair.get_closing_order(labels)
    for index, start in enumerate(repair.iterate_initial_labels(labels)):
        if repair.is_feasible(result := repair.rebalance_clusters(start.copy(), order, progress)):
            return result
        if index != 1 and not limits.is_even and repair.exchange_rows(result, progress):
            return result
        if repair.is_feasible(start):
            return start
    raise ValueError(
        f"Found no assignment of whole rows that meets size_min and size_max in all {len(centers)} "
        f"clusters. The heaviest row has {repair.weights.max() / repair.weights.sum():.3%} of the "
        "weight. Widen the limits, or split heavy rows into lighter copies."
    )


class _RoundingRepair:
    def __init__(
        self, partition: DensePartition, centers: Array, prices: Array, limits: Limits
    ) -> None:
        assert limits.weights is not None
        self._partition = partition
        self._centers = centers
        self._prices = prices
        self._k = len(centers)
        self.weights, self._even = limits.weights, limits.is_even
        self._rows = np.flatnonzero(self.weights)
        self._low = limits.low * (1 - WEIGHT_TOLERANCE)
        self._high = limits.high * (1 + WEIGHT_TOLERANCE)
        weights = self.weights[self._rows]
        self._weight_tolerance = max(weights.min() / 2, np.median(weights) / EVEN_WEIGHT_DIVISOR)

    def is_feasible(self, labels: Array) -> bool:
        loads = np.bincount(labels, self.weights, self._k)
        if self._even:
            return bool(np.ptp(loads) <= self.weights.max() + WEIGHT_TOLERANCE * loads.max())
        return bool(((self._low <= loads) & (loads <= self._high)).all())

    def get_closing_order(self, labels: Array) -> Array:
        """Order the clusters by descending graph distance from those with the most capacity."""
        partition, k, loads = self._partition, self._k, np.bincount(labels, self.weights, self._k)
        scan = isa.core.PricedScan(partition.matrix, partition.pool, self._rows, self._centers)
        pairs = scan.find_choices(self._prices)[0][:, :2].T
        borders = sp.csr_array((np.ones(pairs.shape[1]), pairs), (k, k))
        self._borders = borders + borders.T
        capacities = np.minimum(self._high - loads, loads - self._low) * (self._prices == 0)
        roots = (
            np.flatnonzero(capacities > capacities.max() / 2)
            if capacities.max() > 0
            else capacities.argmax()
        )
        depths = dijkstra(borders, False, roots, unweighted=True, min_only=True)
        return np.lexsort([capacities, -depths])

    def iterate_initial_labels(self, labels: Array) -> Iterator[Array]:
        """Yield `labels`, then two greedy packings by descending weight: into the cheapest cluster
        with capacity, and into the one with the largest deficit."""
        yield labels
        rows = self._rows[np.argsort(-self.weights[self._rows], kind="stable")]
        for by_cost in (True, False):
            labels = labels.copy()
            loads = np.zeros(self._k)
            step = 1 + MAX_DISTANCE_VALUES // self._k
            for part in np.split(rows, range(step, len(rows), step)):
                for row, costs in zip(
                    part, self._compute_costs(part, np.arange(self._k)), strict=True
                ):
                    deficit, capacities = self._low - loads, self._high - loads
                    priorities = -costs if by_cost else deficit if deficit.max() > 0 else capacities
                    has_capacity = capacities >= self.weights[row]
                    labels[row] = (
                        np.where(has_capacity, priorities, -np.inf)
                        if has_capacity.any()
                        else capacities
                    ).argmax()
                    loads[labels[row]] += self.weights[row]
            yield labels

    def rebalance_clusters(self, labels: Array, order: Array, progress: Progress) -> Array:
        rows = self._rows[np.argsort(labels[self._rows], kind="stable")]
        self._cluster_rows = np.split(rows, np.bincount(labels[rows], None, self._k).cumsum()[:-1])
        self._assigned_costs = (
            self._partition.compute_assigned_sq_distances(self._centers, labels)
            + self._prices[labels]
        )
        loads = np.bincount(labels, self.weights, self._k)
        for n_closed, a in enumerate(order[:-1], 1):
            other_indices = order[n_closed:]
            feasible, preferred = self._get_windows(a, other_indices, loads)
            for n_partners, width in SEARCHES:
                if _compute_violation(loads[a], preferred) == 0:
                    break
                moved, targets = self._choose_exchange(
                    a, other_indices, n_partners, width, loads[a], feasible, preferred
                )
                np.add.at(loads, labels[moved], -self.weights[moved])
                np.add.at(loads, targets, self.weights[moved])
                modified_clusters, labels[moved] = np.union1d(labels[moved], targets), targets
                for j in modified_clusters:
                    remaining = self._cluster_rows[j][labels[self._cluster_rows[j]] == j]
                    self._cluster_rows[j] = np.append(remaining, moved[targets == j])
                if _compute_violation(loads[a], feasible) == 0 and width > SEARCHES[0][1]:
                    break
            progress.add_steps()
        return labels

    def exchange_rows(self, labels: Array, progress: Progress) -> bool:
        """Move or swap single rows, in place, to lower the squared violations. Return the success.

        At a local minimum, it makes the least harmful exchange of a random row.
        """
        rng, loads = np.random.default_rng(0), np.bincount(labels, self.weights, self._k)
        window, min_total, n_failures = (self._low, self._high), np.inf, 0
        for _ in range(MAX_FAILED_EXCHANGES + EXCHANGES_PER_CLUSTER * self._k):
            violations = _compute_violation(loads, window) ** 2
            min_total, n_failures = (
                min(violations.sum(), min_total),
                (n_failures + 1) * (violations.sum() >= min_total),
            )
            if not violations.any() or n_failures > MAX_FAILED_EXCHANGES:
                break
            a = rng.choice(np.flatnonzero(violations))
            is_inside = labels[self._rows] == a
            inside, outside = (
                rng.permutation(self._rows[mask])[:count]
                for mask, count in zip((is_inside, ~is_inside), MAX_EXCHANGE_ROWS, strict=True)
            )
            # The last row of the tables gives no row, and their last k columns take none.
            targets = np.append(labels[outside], np.arange(self._k))
            flows = np.append(self.weights[inside], 0)[:, None] - np.append(
                self.weights[outside], np.zeros(self._k)
            )
            changes = (
                _compute_violation(loads[a] - flows, (self._low[a], self._high[a])) ** 2
                - violations[a]
            )
            changes += (
                _compute_violation(
                    loads[targets] + flows, (self._low[targets], self._high[targets])
                )
                ** 2
                - violations[targets]
            )
            changes[(flows == 0) | (targets == a)] = np.inf
            if (best := changes.min()) < 0:  # take the cheapest exchange that gains half as much
                clusters, costs = np.arange(self._k), np.zeros(changes.shape)
                member_costs = self._compute_costs(inside, clusters)
                costs[:-1] = member_costs[:, targets] - member_costs[:, [a]]
                costs[:, : len(outside)] += (
                    self._compute_costs(outside, clusters[[a]])[:, 0]
                    - self._prices[labels[outside]]
                )
                costs[:, : len(outside)] -= self._partition.take_rows(
                    outside
                ).compute_assigned_sq_distances(self._centers, labels[outside])
                i, j = np.unravel_index(
                    np.where(changes <= best / 2, costs, np.inf).argmin(), costs.shape
                )
            else:
                j = changes[i := rng.integers(len(changes))].argmin()
                if changes[i, j] == np.inf:
                    continue
            labels[inside[i : i + 1]], labels[outside[j : j + 1]] = targets[j], a
            loads[a], loads[targets[j]] = loads[a] - flows[i, j], loads[targets[j]] + flows[i, j]
            progress.add_steps()
        return self.is_feasible(labels)

    def _get_windows(self, a: int, other_indices: Array, loads: Array) -> tuple[Window, Window]:
        """Return the range of loads that keeps the other clusters feasible, and the range that
        leaves them their part of the remaining capacity."""
        total, count = loads[a] + loads[other_indices].sum(), len(other_indices) + 1
        if self._even:
            return (0, np.inf), (
                total / count - self._weight_tolerance,
                total / count + self._weight_tolerance,
            )
        min_load = total - self._high[other_indices].sum()
        max_load = total - self._low[other_indices].sum()
        low, high = max(self._low[a], min_load), min(self._high[a], max_load)
        current = min(max(loads[a], low), high)
        below = current + (min_load - current) * 2 / count
        above = current + (max_load - current) * 2 / count
        return (low, high), (max(low, below), min(high, above))

    def _choose_exchange(
        self,
        a: int,
        other_indices: Array,
        n_partners: int,
        width: int,
        load: float,
        feasible: Window,
        preferred: Window,
    ) -> tuple[Array, Array]:
        """Return the rows that leave or join cluster a, and their new clusters."""
        sq_separations = compute_sq_distances(
            self._partition.wrap_matrix(self._centers[[a]]), self._centers[other_indices]
        )[0]
        is_non_adjacent = self._borders[[a]].toarray()[0, other_indices] == 0
        partners = other_indices[np.lexsort([sq_separations, is_non_adjacent])[:n_partners]]
        inside = self._cluster_rows[a]
        outside = np.concatenate([self._cluster_rows[j] for j in partners])
        costs = self._compute_costs(inside, partners)
        rows = np.append(inside, outside)
        targets = np.append(partners[costs.argmin(1)], np.full(len(outside), a))
        after = np.append(costs.min(1), self._compute_costs(outside, np.array([a])))
        changes = np.append(-self.weights[inside], self.weights[outside])
        order = np.argsort(cost_changes := after - self._assigned_costs[rows], kind="stable")
        costs = cost_changes[order] * abs(changes[order])
        is_selected = order[
            _choose_changes(changes[order], costs, width, load, feasible, preferred)
        ]
        self._assigned_costs[rows[is_selected]] = after[is_selected]
        return rows[is_selected], targets[is_selected]

    def _compute_costs(self, rows: Array, clusters: Array) -> Array:
        costs = np.empty((len(rows), len(clusters)))
        step = 1 + MAX_DISTANCE_VALUES // self._partition.n_features
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            costs[part] = compute_sq_distances(
                self._partition.take_rows(rows[part]), self._centers[clusters]
            )
        costs += self._prices[clusters]
        return costs


def _compute_violation(loads: Array | float, window: Window) -> Array:
    return np.maximum(np.maximum(window[0] - loads, loads - window[1]), 0)


def _choose_changes(
    changes: Array, costs: Array, width: int, load: float, feasible: Window, preferred: Window
) -> Array:
    """Return the mask of the load `changes` to make, which are sorted by cost per weight.

    A prefix covers most of the difference. Then pairs are added or removed, while that helps.
    """
    is_selected = np.zeros(len(changes), bool)
    while True:
        deficit = min(max(load, preferred[0]), preferred[1]) - load
        prefix = np.flatnonzero(
            ~is_selected & (changes * np.sign(deficit) > 0) & (abs(changes) <= abs(deficit))
        )
        prefix = prefix[abs(changes[prefix]).cumsum() <= abs(deficit)]
        if len(prefix) < 2:
            break
        is_selected[prefix], load = True, load + changes[prefix].sum()
    for _ in range(MAX_PAIRS):
        if _compute_violation(load, preferred) == 0:
            break
        unselected = [
            np.flatnonzero(~is_selected & side)[:width] for side in (changes > 0, changes < 0)
        ]
        nearby_rows = np.concatenate([*unselected, np.flatnonzero(is_selected)[-width:]])
        signs = np.where(is_selected[nearby_rows], -1, 1)
        steps, extras = (np.append(0, values[nearby_rows] * signs) for values in (changes, costs))
        first, second = np.append([[0], [0]], np.triu_indices(len(steps), 1), 1)
        loads = load + steps[first] + steps[second]
        best = np.arange(len(loads))
        for window in (feasible, preferred):
            violations = _compute_violation(loads[best], window)
            best = best[violations == violations.min()]
        if not best[0]:
            break
        best_index = best[(extras[first[best]] + extras[second[best]]).argmin()]
        is_selected[
            [nearby_rows[index - 1] for index in (first[best_index], second[best_index]) if index]
        ] ^= True
        load = loads[best_index]
    return is_selected
