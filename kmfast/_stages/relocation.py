"""Moves the rows farthest from their centers into the empty clusters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._data.base import Labels, LocalLabels, T
from .._data.distances import compute_sq_norms
from .._data.partition import Partition
from .._runtime.types import Array, Matrix


def relocate_empty_clusters(labels: Labels, centers: Matrix, sizes: Array, n_fixed: int) -> Labels:
    """Return new labels. Clusters stay empty if too few rows differ from their centers."""
    sizes = np.maximum(sizes, np.arange(len(sizes)) < n_fixed)  # fixed centers may stay empty
    candidates, empty = labels.map_partitions(_find_farthest_rows, centers, sizes), sizes == 0
    partitions = np.repeat(np.arange(len(candidates)), [len(rows) for rows, _ in candidates])
    sq_distances = np.concatenate([sq_distances for _, sq_distances in candidates])
    partitions = partitions[np.argsort(-sq_distances, kind="stable")[: empty.sum()]]
    clusters = np.flatnonzero(empty)[: len(partitions)]
    targets = [clusters[partitions == index] for index in range(len(candidates))]
    if labels.dataset.local:
        return LocalLabels(labels.dataset, _move_rows(labels.values, candidates[0][0], targets[0]))
    return _RelocatedLabels(labels, centers, sizes, targets)


class _RelocatedLabels(Labels):
    """Each task finds its rows again, since a partition's rows may be read in another order."""

    def __init__(self, labels: Labels, centers: Matrix, sizes: Array, targets: list[Array]) -> None:
        self.dataset, self._labels, self._targets = labels.dataset, labels, targets
        self._arguments = centers, sizes

    def run_tasks(
        self,
        task: Callable[..., Any],
        broadcast: tuple[Any, ...],
        per_partition: Sequence[Any],
        sum_results: bool,
    ) -> Any:
        items = [(targets, per_partition[i : i + 1]) for i, targets in enumerate(self._targets)]
        arguments = *self._arguments, task, broadcast
        return self._labels.run_tasks(_pass_relocated_labels, arguments, items, sum_results)


def _pass_relocated_labels(
    rows: Partition,
    labels: Array,
    centers: Matrix,
    sizes: Array,
    task: Callable[..., T],
    broadcast: tuple[Any, ...],
    item: tuple[Array, Sequence[Any]],
) -> T:
    if len(item[0]):
        labels = _move_rows(labels, _find_farthest_rows(rows, labels, centers, sizes)[0], item[0])
    return task(rows, labels, *broadcast, *item[1])


def _move_rows(labels: Array, rows: Array, targets: Array) -> Array:
    labels = labels.copy()
    labels[rows[: len(targets)]] = targets
    return labels


def _find_farthest_rows(
    partition: Partition, labels: Array, centers: Matrix, sizes: Array
) -> tuple[Array, Array]:
    """Return one weighted row per empty cluster, farthest first, and their squared distances."""
    sq_distances = partition.compute_assigned_sq_distances(centers, labels)
    if partition.weights is not None:
        sq_distances[partition.weights == 0] = 0
    # The mean of m equal rows can differ from them by m rounding errors. Relocating one of them
    # would attract all of them, and empty their cluster again in every iteration.
    error = sizes * 2.0**-52 + partition.scaling.cosine * np.finfo(partition.dtype).eps
    sq_distances[sq_distances <= (error**2 * compute_sq_norms(partition, centers))[labels]] = 0
    count = min(int(np.sum(sizes == 0)), partition.n_rows)
    cutoff = np.partition(sq_distances, -count)[-count]
    rows = np.flatnonzero((sq_distances >= cutoff) & (sq_distances > 0))
    rows = rows[np.argsort(-sq_distances[rows], kind="stable")[:count]]
    return rows, sq_distances[rows]
