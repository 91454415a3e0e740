"""An assigner for each partition of a dataset that is not local. Its state stays in the cache."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.base import Dataset, Labels, T
from .._data.partition import Partition
from .._runtime import isa
from .._runtime.types import Array, Matrix
from .._validation.csr import as_aligned
from .base import Assigner, AssignOptions, AssignStats
from .dense import DenseState
from .local import assign_rows, make_local_assigner
from .sparse import SparseState

# The cached states are discarded after this many passes. That costs one full pass, and limits how
# many tasks must be recomputed for a lost worker.
MAX_LINEAGE_PASSES = 24


class PartitionState(NamedTuple):
    """It is valid only for the row order and the build that it was computed with."""

    assigner_state: DenseState | SparseState
    centers: Matrix
    row_order_hash: int
    build_name: str


class PartitionedLabels(Labels):
    def __init__(self, dataset: Dataset, cache: Any) -> None:
        self.dataset, self._view = dataset, dataset.attach_cache(cache)

    def run_tasks(
        self,
        task: Callable[..., Any],
        broadcast: tuple[Any, ...],
        per_partition: Sequence[Any],
        sum_results: bool,
    ) -> Any:
        return self._view.run_tasks(_pass_labels, (task, *broadcast), per_partition, sum_results)


class PartitionedAssigner(Assigner):
    def __init__(self, dataset: Dataset, options: AssignOptions) -> None:
        self._dataset, self._options = dataset, options._replace(is_partitioned=True)
        self.algorithm, self._n_passes = options.algorithm, 0
        self._cache: Any = None
        self._centers: Matrix | None = None

    def assign_rows(self, centers: Matrix, all_rows: bool = True) -> AssignStats:
        cache = self._cache if self._n_passes % MAX_LINEAGE_PASSES else None
        # Without a state, the previous centers give the labels that `n_moved` is counted from.
        self._cache, totals = self._dataset.update_cache(
            _assign_partition, cache, self._centers, centers, self._options
        )
        self._sums, self._weights, self._sizes, counts, algorithms = totals
        self._centers, self._n_passes = centers, self._n_passes + 1
        self.labels = PartitionedLabels(self._dataset, self._cache)
        self.algorithm = max(algorithms, key=algorithms.count)
        return AssignStats(*counts.tolist())

    def get_sums(self) -> tuple[Matrix, Array]:
        return self._sums, self._weights

    def get_cluster_counts(self) -> tuple[Array, Array]:
        return self._weights, self._sizes


def _pass_labels(rows: Partition, cached: PartitionState, task: Callable[..., T], *args: Any) -> T:
    if cached.row_order_hash == rows.row_order_hash:
        return task(rows, as_aligned(cached.assigner_state.labels[: rows.n_rows], np.int32), *args)
    return task(rows, assign_rows(rows, cached.centers), *args)


def _assign_partition(
    rows: Partition,
    cached: PartitionState | None,
    previous_centers: Matrix | None,
    centers: Matrix,
    options: AssignOptions,
) -> tuple[PartitionState, tuple[Any, ...]]:
    key = rows.row_order_hash, isa.name
    state = copy.deepcopy(cached.assigner_state) if cached and cached[2:] == key else None
    assigner = make_local_assigner(rows, centers, options, state)
    if state is None and previous_centers is not None:
        assigner.assign_rows(previous_centers)
    counts = np.array(assigner.assign_rows(centers)[:2])
    sums = assigner.get_sums()[0].copy()
    summand = sums, *assigner.get_cluster_counts(), counts, [assigner.algorithm]
    return PartitionState(assigner.state, centers, *key), summand
