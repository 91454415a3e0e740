"""The operations that dense and sparse rows in this process share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Csr, Matrix, Rng
from .._validation.arrays import get_result_dtype
from .base import Dataset, LocalLabels, Partitioned, T
from .budget import MAX_SAMPLE_VALUES
from .scaling import Scaling

M = TypeVar("M", Array, Csr)


@dataclass(slots=True)
class SumsState:
    """Each cluster's added and removed totals, laid out as in _kernels/common/sum_error.pxd."""

    sum_stats: Array

    @property
    def weights(self) -> Array:
        return self.sum_stats[:, 0] - self.sum_stats[:, 1]

    @property
    def sizes(self) -> Array:
        return self.sum_stats[:, 2].astype(np.int64)


class Partition(Dataset, Generic[M]):
    """Rows in this process's memory, or mapped into it. Centers have the format of `X`.

    It is also the in-memory backend: a dataset of one partition.
    """

    cached_spread: tuple[Matrix, Array] | None = None  # a point, and each row's squared distance
    row_order_hash = 0  # differs between reads that return the rows in different orders

    def __init__(self, X: M, weights: Array | None, scaling: Scaling, pool: ThreadPool) -> None:
        """`weights` are in working units."""
        self.X: M = X
        self.scaling, self.pool, (self.n_rows, self.n_features) = scaling, pool, X.shape
        self.dtype, self.n_values = get_result_dtype(X.dtype), X.size
        self.max_sample_rows = MAX_SAMPLE_VALUES * self.n_rows // max(self.n_values, 1)
        self.inverse_norms = self._compute_inverse_norms() if scaling.cosine else None
        if self.inverse_norms is not None and not self.inverse_norms.all():
            weights = (self.inverse_norms > 0) * (1.0 if weights is None else weights)
        self.weights = weights
        self.total_weight = self.n_rows if weights is None else float(weights.sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.X, self.weights, self.scaling, ThreadPool(1))

    @property
    def local(self) -> Self:
        return self

    @property
    def center_space(self) -> Self:
        return self

    def count_effective_rows(self) -> float:
        if self.weights is None:
            return self.n_rows
        return self.total_weight**2 / (float(np.einsum("i,i", self.weights, self.weights)) or 1)

    def rescale_for_centers(self, magnitude: float) -> Self:
        if (scaling := self.scaling.rescale_for_centers(magnitude)) is self.scaling:
            return self
        return type(self)(self.X, self.weights, scaling, self.pool)

    def run_tasks(
        self,
        task: Callable[..., Any],
        broadcast: tuple[Any, ...],
        per_partition: Sequence[Any],
        sum_results: bool,
    ) -> Any:
        result = task(self, *broadcast, *per_partition)
        return result if sum_results else [result]

    def update_cache(
        self, task: Callable[..., tuple[Any, T]], cache: Any, *broadcast: Any
    ) -> tuple[Any, T]:
        return task(self, cache, *broadcast)

    def attach_cache(self, cache: Any) -> Partitioned:
        return LocalLabels(self, cache)

    def allocate_draws(
        self, count: int, get_totals: Callable[[], Array], rng: Rng
    ) -> list[tuple[int, Rng]]:
        return [(count, rng)]

    def concatenate_samples(self, samples: Sequence["Partition | None"]) -> "Partition":
        assert samples[0] is not None
        return samples[0]

    def wrap_matrix(self, X: M, weights: Array | None = None) -> Self:
        """Return other rows with this partition's format, scaling and thread pool."""
        return type(self)(X, weights, self.scaling, self.pool)

    def with_pool(self, pool: ThreadPool) -> Self:
        """Return the same rows with separate kernel state, for use on another thread."""
        if pool is self.pool:
            return self
        partition = type(self)(self.X, self.weights, self.scaling, pool)
        partition.cached_spread = self.cached_spread
        return partition

    def take_rows(self, indices: Array | slice, weights: Array | None = None) -> Self:
        return self.wrap_matrix(self._select_rows(indices), weights)

    def apply_weights(self, values: Array | None = None) -> Array:
        """Multiply one value per row by its weight, in place. By default, return the weights."""
        values = np.ones(self.n_rows) if values is None else values
        if self.weights is not None:
            values *= self.weights
        return values

    def get_weighted_indices(self) -> Array:
        """Return the indices of the rows of positive weight."""
        return np.arange(self.n_rows) if self.weights is None else np.flatnonzero(self.weights)

    def compute_total(self) -> tuple[M, float]:
        """Return the weighted sum of all rows, and their total weight."""
        sums, weights = self.compute_sums(np.zeros(self.n_rows, np.int32), 1)
        return sums, weights[0]

    @abstractmethod
    def _compute_inverse_norms(self) -> Array: ...

    @abstractmethod
    def _select_rows(self, indices: Array | slice) -> M: ...

    @abstractmethod
    def get_rows_as_centers(self, indices: Array) -> M:
        """Return these rows in the result dtype, and under cosine at unit length."""

    @abstractmethod
    def convert_centers(self, centers: Matrix) -> M:
        """Return validated dense or sparse `centers` in this partition's format."""

    @abstractmethod
    def stack_rows(self, matrices: Sequence[M]) -> M: ...

    @abstractmethod
    def compute_sums(
        self, labels: Array, k: int, addends: tuple[M, Array] | None = None
    ) -> tuple[M, Array]:
        """Return each cluster's weighted sum and weight. `addends` is `(centers, factors)`, whose
        products are added to the sums."""

    @abstractmethod
    def compute_means(self, sums: M, weights: Array, old_centers: M) -> tuple[M, float]:
        """Return the centers and their total squared shift. A center of weight 0 does not move."""

    @abstractmethod
    def compute_assigned_sq_distances(self, centers: M, labels: Array) -> Array: ...

    @abstractmethod
    def compute_inertia(self, centers: M, labels: Array, magnify: float = 1) -> float: ...

    @abstractmethod
    def compute_exact_sq_distances(self, centers: M, magnify: float = 1) -> Array:
        """Return the (n_rows, k) squared distances, each computed separately in float64."""

    @abstractmethod
    def compute_pairwise_distances(
        self, centers: M, *, use_float32: bool, take_root: bool, factor: float
    ) -> Array:
        """Return `factor` times the (n_rows, k) distances, or their squares."""
