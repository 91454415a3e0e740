"""The interface through which stages read weighted rows and their labels, wherever they are."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from .._runtime import isa
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix, Rng
from .scaling import Scaling

if TYPE_CHECKING:
    from .partition import Partition

T = TypeVar("T")


class DatasetInfo(NamedTuple):
    """Everything that the planner may know about a dataset."""

    n_rows: int
    n_features: int
    n_values: int  # that are stored
    effective_rows: float  # Kish's effective sample size of the weights
    max_sample_rows: float = math.inf  # that may be copied within the memory guarantee
    is_sparse: bool = False
    is_cosine: bool = False
    is_local: bool = True  # whether the rows are one partition in this process
    has_extreme_values: bool = False  # see `extreme_values.py`

    def describe_sample(self, size: int, max_values: int) -> "DatasetInfo":
        """Describe a local sample of `size` rows, from which `max_values` may be copied."""
        size = min(size, self.n_rows)
        return self._replace(
            n_rows=size,
            n_values=self.n_values * size // self.n_rows,
            effective_rows=min(self.effective_rows, size),
            max_sample_rows=max_values * self.n_rows // max(self.n_values, 1),
            is_local=True,
        )


class Partitioned(ABC):
    """Local rows are one partition, so code written over partitions serves all backends."""

    def map_partitions(
        self, task: Callable[..., T], *broadcast: Any, per_partition: Sequence[Any] = ()
    ) -> list[T]:
        """Return `task(partition, *broadcast)` for each partition. If `per_partition` is given, the
        partition's item of it is the last argument."""
        return self.run_tasks(task, broadcast, per_partition, sum_results=False)

    def map_sum(self, task: Callable[..., T], *broadcast: Any) -> T:
        """Add the tuples that `map_partitions` would return, field by field, in a fixed order."""
        return self.run_tasks(task, broadcast, (), sum_results=True)

    @abstractmethod
    def run_tasks(
        self,
        task: Callable[..., Any],
        broadcast: tuple[Any, ...],
        per_partition: Sequence[Any],
        sum_results: bool,
    ) -> Any: ...


class Dataset(Partitioned):
    """Validated, weighted rows. Tasks must be pure, since a backend may run them again."""

    n_rows: int
    n_features: int
    n_values: int
    total_weight: float
    dtype: np.dtype  # of the centers
    scaling: Scaling
    pool: ThreadPool
    max_sample_rows: float = math.inf

    @property
    def local(self) -> "Partition | None":
        """All rows, if they are one partition in this process."""
        return None

    @property
    @abstractmethod
    def center_space(self) -> "Partition":
        """A local partition of the same format and scaling, for arithmetic on centers."""

    @cached_property
    def info(self) -> DatasetInfo:
        return DatasetInfo(
            self.n_rows, self.n_features, self.n_values, self.count_effective_rows(),
            self.max_sample_rows, not isinstance(self.center_space.X, np.ndarray),
            self.scaling.cosine, self.local is not None, self.scaling.may_underflow,
        )  # fmt: skip

    @abstractmethod
    def count_effective_rows(self) -> float:
        """Return sum(weights) ** 2 / sum(weights ** 2)."""

    @abstractmethod
    def rescale_for_centers(self, magnitude: float) -> Self:
        """Return these rows in working units that also suit centers of this `magnitude`."""

    @abstractmethod
    def update_cache(
        self, task: Callable[..., tuple[Any, T]], cache: Any, *broadcast: Any
    ) -> tuple[Any, T]:
        """Run `value, summand = task(partition, old_value, *broadcast)` for each partition.

        The values stay with their partitions. Return a handle to them, which is the next call's
        `cache` (None at first), and the sum of the summands.
        """

    @abstractmethod
    def attach_cache(self, cache: Any) -> Partitioned:
        """Return a view whose tasks get each partition's cached value as their second argument."""

    @abstractmethod
    def allocate_draws(
        self, count: int, get_totals: Callable[[], Array], rng: Rng
    ) -> list[tuple[int, Rng]]:
        """Return each partition's part of `count` draws, in proportion to `get_totals()`, and its
        generator."""

    @abstractmethod
    def concatenate_samples(self, samples: Sequence["Partition | None"]) -> "Partition":
        """Join the samples that the partitions returned."""


class Labels(Partitioned):
    """A cluster index for each row. Tasks get the partition's labels as their second argument."""

    dataset: Dataset
    values: Array  # only if `dataset.local`

    def compute_inertia(self, centers: Matrix, magnify: float = 1) -> float:
        """Return the weighted sum of the assigned squared distances, in working units."""
        return self.map_sum(_compute_inertia, centers, magnify)[0]

    def compute_user_inertia(self, centers: Matrix, inertia: float | None = None) -> float:
        """Return the inertia in the user's units. `inertia` is that in working units, if known."""
        scaling = self.dataset.scaling
        inertia = self.compute_inertia(centers) if inertia is None else inertia
        if inertia < isa.core.MIN_SQ_DISTANCE and scaling.scale < 1:
            magnified = self.compute_inertia(centers, isa.core.UNDERFLOW_SCALE)
            if magnified < math.inf:  # otherwise the weights are small, and nothing underflowed
                return scaling.to_user_inertia(magnified, isa.core.UNDERFLOW_SCALE)
        return scaling.to_user_inertia(inertia)


class LocalLabels(Labels):
    def __init__(self, dataset: Dataset, values: Array) -> None:
        self.dataset, self.values = dataset, values

    def run_tasks(
        self,
        task: Callable[..., Any],
        broadcast: tuple[Any, ...],
        per_partition: Sequence[Any],
        sum_results: bool,
    ) -> Any:
        result = task(self.dataset, self.values, *broadcast, *per_partition)
        return result if sum_results else [result]


def _compute_inertia(
    partition: "Partition", labels: Array, centers: Matrix, magnify: float
) -> tuple[float]:
    return (partition.compute_inertia(centers, labels, magnify),)
