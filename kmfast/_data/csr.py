"""Sparse rows, with sparse centers, over the kernels of `_sparse`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from .._runtime import isa
from .._runtime.types import Array, Csr, Matrix
from .._validation.csr import make_csr
from .budget import MemoryBudget
from .columns import ColumnMap
from .distances import MAX_DISTANCE_VALUES
from .partition import Partition, SumsState
from .scaling import Scaling

MIN_TASK_ENTRIES = 2**16  # that justify a thread
MAX_TASK_PRODUCTS = 2**23  # between checks for Ctrl-C, since every pair may be recomputed exactly
MAX_TRANSFORM_TABLE_BYTES = 2**25  # up to this size, `transform` multiplies by dense centers


@dataclass(slots=True)
class SparseSums(SumsState):
    summed: Array  # 1 + the label under which each row is in the sums, or 0
    parts: tuple[Array, Array, Array, Array]  # data, indices, indptr, and each entry's row count

    @classmethod
    def make_empty(cls, k: int, n: int) -> Self:
        parts = np.zeros(0), np.zeros(0, "i"), np.zeros(k + 1, np.int64), np.zeros(0, "I")
        return cls(np.zeros((k, isa.core.SUM_STATS_WIDTH)), np.zeros(n, np.int32), parts)

    def get_totals(self, d: int) -> Csr:
        return make_csr(self.parts[:3], (len(self.sum_stats), d))


class CsrPartition(Partition[Csr]):
    _column_map: ColumnMap | None = None
    _compact_rows: "CsrPartition | None" = None  # under `_column_map`, if it drops any column

    def compact_columns(self, centers: Csr = None) -> tuple["CsrPartition", Csr, ColumnMap]:
        """Return the rows and `centers` without the columns that neither uses, if many."""
        column_map = self._column_map
        compact = None if column_map is None or centers is None else column_map.compact_csr(centers)
        if column_map is None or (compact is None and centers is not None):
            self._compact_rows = None  # freed before its replacement is allocated
            matrices = [self.X] if centers is None else [self.X, centers]
            column_map = self._column_map = ColumnMap.from_matrices(matrices, self.pool)
            if (X := column_map.compact_csr(self.X)) is not self.X:
                self._compact_rows = self.wrap_matrix(X, self.weights)
            compact = None if centers is None else column_map.compact_csr(centers)
        return self._compact_rows or self, compact, column_map

    @property
    def budget(self) -> MemoryBudget:
        return MemoryBudget(self.n_rows, self.X.data.nbytes)

    @cached_property
    def matrix(self) -> "isa.sparse.SparseMatrix":
        scale, magnitude = self.scaling.scale, self.scaling.working_magnitude
        return isa.sparse.SparseMatrix(self.X, scale, magnitude, self.inverse_norms, self.weights)

    def _compute_inverse_norms(self) -> Array:
        matrix = isa.sparse.SparseMatrix(self.X)
        return isa.sparse.InverseNorms(self.pool).compute_inverse_norms(matrix)

    def _select_rows(self, indices: Array | slice) -> Csr:
        if isinstance(indices, slice):
            indices = np.arange(*indices.indices(self.n_rows))
        parts = self.matrix.take_rows(np.ascontiguousarray(indices, np.int64))
        return make_csr(parts, (len(indices), self.n_features))

    def get_rows_as_centers(self, indices: Array) -> Csr:
        return self._get_scaled_rows(indices, self.dtype, 1)

    def _get_scaled_rows(self, indices: Array | slice, dtype: np.dtype, scale: float) -> Csr:
        """Return these rows times `scale`, or under cosine at unit length."""
        rows = self._select_rows(indices)
        if self.inverse_norms is not None:
            rows.data = rows.data * np.repeat(self.inverse_norms[indices], np.diff(rows.indptr))
        rows = rows.astype(dtype, copy=False)
        return rows if scale == 1 else rows * scale

    def convert_centers(self, centers: Matrix) -> Csr:
        if not isinstance(centers, np.ndarray):
            return centers
        flat_indices = np.flatnonzero(centers != 0)
        indptr = np.searchsorted(flat_indices, np.arange(len(centers) + 1) * self.n_features)
        columns = (flat_indices % self.n_features).astype(np.int32)
        return make_csr((centers.ravel()[flat_indices], columns, indptr), centers.shape)

    def stack_rows(self, matrices: Sequence[Csr]) -> Csr:
        return sp.csr_array(sp.vstack(matrices, "csr"))

    def compute_sums(
        self, labels: Array, k: int, addends: tuple[Csr, Array] | None = None
    ) -> tuple[Csr, Array]:
        rows, centers, column_map = self.compact_columns(addends and addends[0])
        state = SparseSums.make_empty(k, self.n_rows)
        kernel = isa.sparse.SparseSums(rows.matrix, self.pool, state)
        if addends is not None:
            kernel.add_centers(centers, addends[1])
        kernel.update_sums(labels)
        return column_map.expand_csr(state.get_totals(rows.n_features)), state.weights

    def compute_total(self) -> tuple[Csr, float]:
        """One thread computes each cluster's sum, so ranges of rows are first summed separately."""
        n_ranges = math.isqrt(self.n_values // max(self.n_features, MIN_TASK_ENTRIES))
        if (n_ranges := min(n_ranges, self.n_rows)) < 2:
            return super().compute_total()
        labels = np.arange(n_ranges, dtype=np.int32).repeat(-(-self.n_rows // n_ranges))
        sums, weights = self.compute_sums(labels[: self.n_rows], n_ranges)
        ranges = CsrPartition(sums, None, Scaling(False, self.scaling.magnitude, 1, 1), self.pool)
        return ranges.compute_sums(np.zeros(n_ranges, np.int32), 1)[0], weights.sum()

    def compute_means(self, sums: Csr, weights: Array, old_centers: Csr) -> tuple[Csr, float]:
        parts, shift = isa.sparse.SparseMeans(self.pool).compute_means(
            sums, weights, old_centers, self.scaling.scale, self.scaling.cosine
        )
        return make_csr(parts, old_centers.shape), shift

    def compute_assigned_sq_distances(
        self, centers: Csr, labels: Array, magnify: float = 1
    ) -> Array:
        rows, centers, _ = self.compact_columns(centers)
        kernel = isa.sparse.SparseDistances(rows.matrix, centers, self.pool)
        return kernel.compute_assigned(labels, magnify)

    def compute_inertia(self, centers: Csr, labels: Array, magnify: float = 1) -> float:
        sq_distances = self.compute_assigned_sq_distances(centers, labels, magnify)
        if magnify != 1 and self.weights is not None:
            sq_distances[self.weights == 0] = 0  # these may have overflowed
        return float(self.apply_weights(sq_distances).sum())

    def compute_exact_sq_distances(self, centers: Csr, magnify: float = 1) -> Array:
        return isa.sparse.SparseDistances(self.matrix, centers, self.pool).compute_all(magnify)

    def compute_pairwise_distances(
        self, centers: Csr, *, use_float32: bool, take_root: bool, factor: float
    ) -> Array:
        """SciPy computes the dot products, without the GIL, and a kernel converts them."""
        rows, centers, _ = self.compact_columns(centers)
        (n, d), nnz, scale = rows.X.shape, rows.X.nnz, self.scaling.scale
        k, dtype = centers.shape[0], np.dtype(np.float32 if use_float32 else np.float64)
        table = (centers.astype(dtype) * scale).T
        is_dense = d * k * dtype.itemsize <= MAX_TRANSFORM_TABLE_BYTES and nnz > d // 4
        table = table.toarray(order="C") if is_dense else table.tocsr()
        kernel = isa.sparse.SparseDistances(rows.matrix, centers, self.pool)
        output = np.empty((n, k), dtype)

        def fill_rows(part: slice) -> None:
            dots = rows._get_scaled_rows(part, dtype, scale) @ table
            if is_dense:
                output[part] = dots
            else:
                dots.toarray(out=output[part])
            kernel.convert_dots(output[part], part.start, take_root, factor)

        step = min(max(MAX_DISTANCE_VALUES // k, 64), 8192, n // 4 + 256)
        step = min(step, 1 + MAX_TASK_PRODUCTS * n // (k * nnz + 1))
        self.pool.run_slices(fill_rows, n, step, n * k + nnz * (2 + k / 8))
        return output
