"""Chooses the backend for a user's X. No other module tests where the rows are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from .._runtime.threads import ThreadPool
from .._runtime.types import Array
from .._validation.frames import is_dask
from .base import Dataset, T
from .load import load_in_memory

Result = TypeVar("Result", covariant=True)


class RowTask(Protocol[Result]):
    def __call__(self, X: Any, sample_weight: Any = None) -> Result: ...

    def prepare_for_partitions(self, schema: Any) -> "RowTask[Result]":
        """Check `schema`, a local object with X's columns or None, and return a single-threaded
        task for validated parts of the rows."""


# Given the prepared task and whether X is float32, returns the task's arrays for no rows.
EmptyResults = Callable[[Any, bool], list[Array]]


class RowSource(ABC):
    """Rows that have not been validated, in any storage."""

    def __init__(self, X: Any) -> None:
        self.X = X

    @property
    def schema(self) -> Any:
        """A local object with the columns of X, or None if they are not known yet."""
        return self.X

    @abstractmethod
    def load_dataset(self, sample_weight: Any, metric: str, pool: ThreadPool) -> Dataset: ...

    @abstractmethod
    def map_rows(self, task: RowTask[Any], get_empty_results: EmptyResults) -> tuple[Any, ...]:
        """Return the task's tuple of arrays, which have one entry per row. They may be lazy."""

    @abstractmethod
    def reduce_rows(
        self, task: RowTask[T], combine: Callable[[T, T], T], sample_weight: Any = None
    ) -> T:
        """Return the task's results for consecutive parts of the rows, combined in order."""


class MemorySource(RowSource):
    def load_dataset(self, sample_weight: Any, metric: str, pool: ThreadPool) -> Dataset:
        return load_in_memory(self.X, sample_weight, metric, pool)

    def map_rows(self, task: RowTask[Any], get_empty_results: EmptyResults) -> tuple[Any, ...]:
        return task(self.X)

    def reduce_rows(
        self, task: RowTask[T], combine: Callable[[T, T], T], sample_weight: Any = None
    ) -> T:
        return task(self.X, sample_weight)


def open_source(X: Any) -> RowSource:
    if is_dask(X):
        from .backends.dask.source import DaskSource

        return DaskSource(X)
    return MemorySource(X)


def is_lazy(value: Any) -> bool:
    """Return whether `value` is a collection that is computed on demand."""
    return is_dask(value)
