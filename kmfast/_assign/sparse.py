"""The assigner for sparse rows: one algorithm's kernel at a time, and the incremental sums."""

from functools import cached_property

import numpy as np

from .._data.base import LocalLabels
from .._data.columns import ColumnMap
from .._data.csr import CsrPartition, SparseSums
from .._runtime import isa
from .._runtime.types import Array, Csr
from . import plan_sparse
from .base import Assigner, AssignOptions, AssignStats, count_clusters


class SparseState:
    """The resumable state of an assigner. _kernels/sparse/assign documents the arrays."""

    passes = 0
    centers: Csr = None  # of the last pass, if its scores are valid for this algorithm
    max_norm = 0.0  # the largest norm of any center that those scores were computed for
    min_head_postings = 0  # the posting count from which a term gets a dense row; 0 for the default
    sums: SparseSums | None = None

    def __init__(self, n: int, algorithm: str) -> None:
        self.algorithm, self.labels = algorithm, np.zeros(n, np.int32)
        self.best_centers, self.scores = np.zeros(n, np.uint64), np.zeros(n, np.float32)


class SparseAssigner(Assigner):
    _summed_pass = -1

    def __init__(
        self, rows: CsrPartition, centers: Csr, options: AssignOptions, state: SparseState | None
    ) -> None:
        self._rows, self._column_map, self._k = rows, ColumnMap(), centers.shape[0]
        if not options.is_partitioned:
            self._rows, _, self._column_map = rows.compact_columns(centers)
        self._is_auto = options.algorithm not in plan_sparse.ALGORITHMS
        algorithm = options.algorithm
        if state is None and self._is_auto:
            algorithm = plan_sparse.choose_algorithm(self._rows, self._k)
        self.state = state or SparseState(rows.n_rows, algorithm)
        self.algorithm, self.labels = self.state.algorithm, LocalLabels(rows, self.state.labels)

    @cached_property
    def kernel(self) -> "isa.sparse.SparseAssigner":
        arguments = self._rows.matrix, self._k, self._rows.pool, self.state
        if self.state.algorithm == "table":
            return isa.sparse.TableAssigner(*arguments)
        if self.state.algorithm == "float64-table":
            return isa.sparse.DoubleTable(*arguments)
        if self.state.algorithm == "block-max":
            return isa.sparse.BlockMax(*arguments, self._rows.budget.get_group_table_bytes())
        return isa.sparse.FileAssigner(*arguments, self.state.algorithm != "lloyd")

    def assign_rows(self, centers: Csr, all_rows: bool = True) -> AssignStats:
        rows = self._rows
        next_algorithm = self.state.algorithm
        is_first_pass = not self.state.passes
        centers = self._column_map.compact_csr(centers)
        is_representative = self._is_auto and not plan_sparse.are_single_rows(centers, rows)
        if self._is_auto and not is_representative and is_first_pass:
            self._switch_algorithm(plan_sparse.choose_for_single_rows(next_algorithm, self._k))
        self.kernel.may_abort = self._is_auto
        n_distances, n_moved, _ = self.kernel.assign_labels(centers)
        if self.kernel.was_aborted:
            self._switch_algorithm("float64-table")
            next_algorithm = (
                "float64-table" if is_representative else next_algorithm
            )  # ties may abort
            n_distances, n_moved_later, _ = self.kernel.assign_labels(centers)
            n_moved += n_moved_later
        self.algorithm = self.state.algorithm
        has_failed = is_representative and plan_sparse.has_failed(
            next_algorithm,
            n_distances,
            self.kernel.n_ambiguous,
            rows.n_rows,
            self._k,
            is_first_pass,
        )
        self._switch_algorithm("inverted-file" if has_failed else next_algorithm)
        return AssignStats(n_distances, n_moved)

    def _switch_algorithm(self, algorithm: str) -> None:
        """Only the labels and the sums remain valid."""
        if algorithm != self.state.algorithm:
            self.state.algorithm, self.state.centers = algorithm, None
            vars(self).pop("kernel", None)

    @cached_property
    def _sums(self) -> tuple["isa.sparse.SparseSums", SparseSums]:
        sums = self.state.sums = self.state.sums or SparseSums.make_empty(
            self._k, self._rows.n_rows
        )
        return isa.sparse.SparseSums(self._rows.matrix, self._rows.pool, sums), sums

    def get_sums(self) -> tuple[Csr, Array]:
        kernel, sums = self._sums
        kernel.update_sums(self.state.labels)
        self._summed_pass = self.state.passes
        return self._column_map.expand_csr(sums.get_totals(self._rows.n_features)), sums.weights

    def get_cluster_counts(self) -> tuple[Array, Array]:
        if self._summed_pass == self.state.passes:
            return self._sums[1].weights, self._sums[1].sizes
        return count_clusters(self._rows, self.state.labels, self._k)
