"""Phase one for many centers: hierarchical k-means, whose leaves are the candidates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.base import Dataset, DatasetInfo
from .._runtime import isa
from .._runtime.types import Array, Rng
from .base import (
    CALL_NS,
    PrecisionError,
    SkewedTreeError,
    Stage,
    StageCost,
    StepStats,
    estimate_pass_ns,
)
from .candidates import CandidateSet
from .ema import label_rows
from .merge import MAX_GROUP_SIZE, MIN_CLUSTER_WEIGHT, merge_centers
from .quantized_view import (
    ApproximateClustering,
    GroupedRows,
    QuantizedView,
    get_view,
    iterate_views,
    set_view,
)
from .state import FitState

MAX_CHILDREN = 300  # planned per node; with more, another level is faster
MAX_LEVELS = 8  # a node with over 2 * MAX_CHILDREN centers is split again, up to this depth
INNER_ROWS_PER_CHILD = 64  # in the sample of a node above the last level


class CenterTree(NamedTuple):
    leaf_offsets: Array  # node i of the last level has the candidates from leaf_offsets[i] on


class NodeEffort(NamedTuple):
    rows_per_center: int  # in a node's sample
    n_iterations: int


@dataclass(frozen=True)
class BuildTree(Stage):
    """Builds `count` candidates for k clusters, at the first precision that resolves them."""

    k: int
    count: int
    node_effort: NodeEffort
    has_shortlists: bool  # whether to reserve shortlist memory for later stages
    # If set, a node's quota goes by its weight alone, which gives clusters of even size, and this
    # is the largest acceptable skew of their inertias. Otherwise it goes by weight times radius.
    max_inertia_skew: float | None = None

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        n_levels = max(math.ceil(math.log(self.count, MAX_CHILDREN)), 2)
        n_children, (rows_per_center, n_iterations) = self.count ** (1 / n_levels), self.node_effort
        n_passes = (
            1 + n_levels + (1 + n_iterations) * min(rows_per_center * self.count / info.n_rows, 1)
        )
        nanoseconds = n_passes * estimate_pass_ns(info, 32 + n_children, is_approximate=True)
        nanoseconds += 6 * CALL_NS + 125 * info.n_rows
        return StageCost(nanoseconds, 96 * info.n_rows + info.n_values)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        leaves = None
        for view in iterate_views(state.get_rows(dataset), self.k, self.has_shortlists, state.rng):
            if len(view.row_indices) < self.k:
                break
            if leaves and not view.subtracts and not view.resolves_clusters(leaves):
                continue  # the previous precision's tree shows that this one would fail too
            leaves, state.tree = self._grow_tree(view, state)
            if view.resolves_clusters(leaves):
                if (
                    self.max_inertia_skew
                    and view.compute_inertia_skew(leaves) > self.max_inertia_skew
                ):
                    raise SkewedTreeError
                set_view(state, view, leaves)
                return ()
        raise PrecisionError

    def _grow_tree(
        self, view: QuantizedView, state: FitState
    ) -> tuple[ApproximateClustering, CenterTree]:
        """Return the leaves, of which some may be empty, and their tree."""
        indices, count = view.row_indices, min(self.count, len(view.row_indices))
        nodes = GroupedRows(
            np.array([0, len(indices)]), indices, view.sq_norms[indices], np.empty(0)
        )
        quotas = np.array([count])
        inner_effort = self.node_effort._replace(rows_per_center=INNER_ROWS_PER_CHILD)
        for depth in range(MAX_LEVELS):
            if not (is_split := quotas > 2 * MAX_CHILDREN * (depth > 0)).any():
                break
            n_levels = np.maximum(np.ceil(np.log(quotas) / math.log(MAX_CHILDREN)), 2)
            n_children = np.ceil(quotas ** (is_split / n_levels)).astype(np.int64)
            n_children += -n_children % 16 * (n_children > 8)  # fill the last panel
            level = solve_nodes(
                view, nodes, np.append(0, n_children.cumsum()), inner_effort, state.rng
            )
            nodes = view.group_rows(level)
            sizes, priorities = np.diff(nodes.offsets), level.weights * (nodes.inertias > 0)
            if self.max_inertia_skew is None:
                priorities = np.sqrt(level.weights * nodes.inertias)
            quotas = allocate_center_counts(priorities[sizes > 0], sizes[sizes > 0], count)
            nodes = nodes._replace(offsets=np.unique(nodes.offsets))
            state.cache.progress.add_steps()
        offsets = np.append(0, quotas.cumsum())
        return solve_nodes(view, nodes, offsets, self.node_effort, state.rng), CenterTree(offsets)


@dataclass(frozen=True)
class ExtractCandidates(Stage):
    """Converts the tree's leaves to the candidates of an exact phase two."""

    k: int

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        view, leaves = get_view(dataset, state)
        assert state.tree is not None
        offsets, count = state.tree.leaf_offsets, len(leaves.weights)
        is_grouped = len(offsets) <= self.k // 2 and np.diff(offsets).max() <= MAX_GROUP_SIZE
        state.candidates = CandidateSet(
            view.decode_centers(leaves),
            np.maximum(leaves.weights, MIN_CLUSTER_WEIGHT),
            np.zeros(1, np.int32),
            0,
            view.compute_inertias(leaves) / view.scale / view.scale,
            np.split(np.arange(count), offsets[1:-1]) if is_grouped else None,
        )
        return ()


@dataclass(frozen=True)
class MergeLeaves(Stage):
    """Merges the extracted candidates down to k, and relabels the approximate clustering."""

    k: int

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        return StageCost(estimate_pass_ns(info.describe_sample(2 * k, 0), 8 * math.sqrt(k)))

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        (view, leaves), candidates = get_view(dataset, state), state.candidates
        assert candidates is not None
        if len(leaves.weights) > self.k:
            weighted_centers = view.rows.wrap_matrix(candidates.centers, candidates.weights)
            centers, labels = merge_centers(weighted_centers, self.k, candidates.groups)
            state.clustering = leaves._replace(
                centers=view.encode_centers(centers),
                weights=np.bincount(labels, leaves.weights, self.k),
                labels=labels[leaves.labels],
            )
        state.candidates = None
        return ()


def solve_nodes(
    view: QuantizedView, nodes: GroupedRows, center_offsets: Array, effort: NodeEffort, rng: Rng
) -> ApproximateClustering:
    """Cluster the rows of each node i into the centers from `center_offsets[i]` on."""
    is_root = len(nodes.offsets) == 2
    indices = nodes.row_indices
    sq_distances = nodes.sq_distances.copy()
    uniforms = rng.random(center_offsets[-1])
    centers, weights, labels = view.make_kernel(isa.core.NodeSolver).cluster_nodes(
        indices, sq_distances, nodes.offsets, center_offsets, uniforms, *effort, not is_root
    )
    if not is_root:
        return ApproximateClustering(centers, weights, indices, labels, sq_distances)
    clustering = label_rows(view, centers[weights > 0], indices)  # on all threads
    padding = 0, len(weights) - len(clustering.weights)
    return clustering._replace(
        centers=np.pad(clustering.centers, (padding, (0, 0))),
        weights=np.pad(clustering.weights, padding),
    )


def allocate_center_counts(priorities: Array, max_counts: Array, total: int) -> Array:
    """Return integers from 1 to `max_counts` that sum to `total`, in proportion to `priorities`."""
    priorities = np.maximum(priorities / (priorities.max() or 1), 2.0**-40)
    low, high = -1.0, 41 + math.log2(total)
    for _ in range(50):  # bisect the logarithm of the common factor
        middle = (low + high) / 2
        is_feasible = np.clip(priorities * 2**middle, 1, max_counts).sum() <= total
        low, high = (middle, high) if is_feasible else (low, middle)
    fractional_counts = np.clip(priorities * 2**low, 1, max_counts)
    counts = fractional_counts.astype(np.int64)
    counts[np.argsort(counts - fractional_counts, kind="stable")[: total - counts.sum()]] += 1
    return counts
