"""Removes the empty columns of wide sparse rows, of which hashed features leave millions.

The kernels keep several entries per column, and are fast only while those stay in cache.
"""

from dataclasses import dataclass
from typing import Self

from .._runtime import isa
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Csr
from .._validation.csr import make_csr

MIN_COMPACTED_COLUMNS = 2**17  # with fewer, finding the empty columns costs more than it saves


@dataclass
class ColumnMap:
    """Consecutive indices for the columns that are in use. The default is the identity."""

    _kernel: "isa.sparse.Columns | None" = None
    _n_features: int = 0
    _cached_indices: tuple[Array, Array] | None = None  # the last input, and its compact form

    @classmethod
    def from_matrices(cls, matrices: list[Csr], pool: ThreadPool) -> Self:
        d = matrices[0].shape[1]
        kernel = isa.sparse.Columns(matrices, pool) if d > MIN_COMPACTED_COLUMNS else None
        return cls(kernel, d) if kernel and 2 * len(kernel.used) <= d else cls()

    def compact_csr(self, matrix: Csr) -> Csr:
        """Return `matrix` with compact indices, or None if it uses a removed column."""
        if self._kernel is None:
            return matrix
        if self._cached_indices is None or self._cached_indices[0] is not matrix.indices:
            if (indices := self._kernel.compact_indices(matrix)).min(initial=0) < 0:
                return None
            self._cached_indices = matrix.indices, indices
        shape = matrix.shape[0], max(len(self._kernel.used), 1)
        return make_csr((matrix.data, self._cached_indices[1], matrix.indptr), shape)

    def expand_csr(self, matrix: Csr) -> Csr:
        if self._kernel is None:
            return matrix
        parts = matrix.data, self._kernel.expand_indices(matrix), matrix.indptr
        return make_csr(parts, (matrix.shape[0], self._n_features))
