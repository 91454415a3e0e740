"""Dense rows, in memory or memory-mapped, over the kernels of `_core`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._runtime import isa
from .._runtime.types import Array, Matrix
from .._validation.arrays import get_stored_dtype, is_mapped
from .budget import MemoryBudget
from .partition import Partition, SumsState

COPY_TASK_BYTES = 2**19


@dataclass(slots=True)
class DenseSums(SumsState):
    totals: Array  # padded to a multiple of the cache line

    @classmethod
    def make_empty(cls, k: int, d: int) -> Self:
        return cls(np.zeros((k, isa.core.SUM_STATS_WIDTH)), np.zeros((k, -(-d // 8) * 8)))


class DensePartition(Partition[Array]):
    @cached_property
    def budget(self) -> MemoryBudget:
        return MemoryBudget(self.n_rows, self.X.nbytes, is_mapped(self.X))

    @cached_property
    def matrix(self) -> "isa.core.DenseMatrix":
        scale, magnitude = self.scaling.scale, self.scaling.working_magnitude
        return isa.core.DenseMatrix(self.X, scale, magnitude, self.inverse_norms, self.weights)

    def _compute_inverse_norms(self) -> Array:
        return isa.core.InverseNorms(self.pool).compute_inverse_norms(isa.core.DenseMatrix(self.X))

    def _select_rows(self, indices: Array | slice) -> Array:
        if isinstance(indices, slice):
            return self.X[indices]
        output = np.empty((len(indices), self.n_features), get_stored_dtype(self.X.dtype))
        is_native = isa.core.is_native(self.X)

        def copy_rows(part: slice) -> None:
            if is_native:
                self.X.take(indices[part], 0, output[part], "clip")  # "raise" would buffer
            else:  # `take` would first copy all of X
                output[part] = self.X[indices[part]]

        step = 1 + COPY_TASK_BYTES // (self.n_features * output.itemsize)
        self.pool.run_slices(copy_rows, len(output), step, output.nbytes / 5)
        return output

    def get_rows_as_centers(self, indices: Array) -> Array:
        rows = self.X[indices].astype(self.dtype, copy=False)
        if self.inverse_norms is not None:
            rows = rows * self.inverse_norms[indices, None]
        return rows.astype(self.dtype, copy=False)

    def convert_centers(self, centers: Matrix) -> Array:
        return centers if isinstance(centers, np.ndarray) else centers.toarray()

    def stack_rows(self, matrices: Sequence[Array]) -> Array:
        return np.concatenate(matrices)

    def compute_sums(
        self, labels: Array, k: int, addends: tuple[Array, Array] | None = None
    ) -> tuple[Array, Array]:
        state, scale = DenseSums.make_empty(k, self.n_features), self.scaling.scale
        isa.core.Sums(self.matrix, self.pool, state).build_sums(labels)
        sums = state.totals[:, : self.n_features]
        if addends is not None:
            centers, factors = addends
            sums += (centers if scale == 1 else centers.astype(float) * scale) * factors[:, None]
        return sums, state.weights

    def compute_means(self, sums: Array, weights: Array, old_centers: Array) -> tuple[Array, float]:
        kernel, scaling = isa.core.DenseMeans(self.pool), self.scaling
        return kernel.compute_means(sums, weights, old_centers, scaling.scale, scaling.cosine)

    def compute_assigned_sq_distances(self, centers: Array, labels: Array) -> Array:
        return isa.core.Distances(self.matrix, centers, self.pool).compute_assigned(labels)

    def compute_inertia(self, centers: Array, labels: Array, magnify: float = 1) -> float:
        return isa.core.Distances(self.matrix, centers, self.pool).compute_inertia(labels, magnify)

    def compute_exact_sq_distances(self, centers: Array, magnify: float = 1) -> Array:
        return isa.core.Distances(self.matrix, centers, self.pool).compute_all(magnify)

    def compute_pairwise_distances(
        self, centers: Array, *, use_float32: bool, take_root: bool, factor: float
    ) -> Array:
        kernel = isa.core.Transform(self.matrix, centers, use_float32, self.pool)
        return kernel.compute_distances(take_root, factor)
