"""Applies a task to each block of a Dask array or frame."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import dask
import numpy as np
from dask.array.core import concatenate, from_delayed  # also work with array.query-planning

from ...._runtime.threads import ThreadPool
from ...._runtime.types import Array, Matrix
from ...._validation.frames import is_frame
from ...._validation.params import check_choice
from ...base import Dataset, T
from ...load import METRICS
from ...sources import EmptyResults, RowSource, RowTask
from .blocks import broadcast_value, get_row_blocks, get_weighted_blocks
from .dataset import load_dask, reduce_in_tree


class DaskSource(RowSource):
    @property
    def schema(self) -> Any:
        if self.X.ndim != 2 or np.isnan(self.X.shape[1]):
            return None
        return self.X._meta if is_frame(self.X) else np.empty((0, int(self.X.shape[1])))

    def load_dataset(self, sample_weight: Any, metric: str, pool: ThreadPool) -> Dataset:
        check_choice("metric", metric, METRICS)
        return load_dask(self.X, sample_weight, metric, pool)

    def map_rows(self, task: RowTask[Any], get_empty_results: EmptyResults) -> tuple[Any, ...]:
        task = task.prepare_for_partitions(self.schema)
        results, X = self._delay_tasks(task, None), self.X
        lengths = [np.nan] * len(results) if is_frame(X) else X.chunks[0]
        is_float32 = all(dtype == np.float32 for dtype in (X.dtypes if is_frame(X) else [X.dtype]))

        def concatenate_field(index: int, empty: Array) -> Any:
            fields = (dask.delayed(_get_field)(result, index, empty) for result in results)
            parts = [
                from_delayed(field, (length, *empty.shape[1:]), meta=empty)
                for field, length in zip(fields, lengths, strict=True)
            ]
            return concatenate(parts, allow_unknown_chunksizes=True)

        empty_results = get_empty_results(task, is_float32)
        return tuple(concatenate_field(*item) for item in enumerate(empty_results))

    def reduce_rows(
        self, task: RowTask[T], combine: Callable[[T, T], T], sample_weight: Any = None
    ) -> T:
        def combine_results(*results: T | None) -> T | None:
            nonempty = [result for result in results if result is not None]
            return reduce(combine, nonempty) if nonempty else None

        task = task.prepare_for_partitions(self.schema)
        result = reduce_in_tree(combine_results, self._delay_tasks(task, sample_weight))
        if result is None:
            raise ValueError("X has no rows.")
        return result

    def _delay_tasks(self, task: RowTask[Any], sample_weight: Any) -> list[Any]:
        if sample_weight is None:
            pairs = [(block, None) for block in get_row_blocks(self.X)]
        else:
            pairs = get_weighted_blocks(self.X, sample_weight, lambda *blocks: blocks)[0]
        node = broadcast_value(task)
        return [dask.delayed(_run_task)(node, index, *pair) for index, pair in enumerate(pairs)]


def _get_field(result: tuple[Array, ...] | None, index: int, empty: Array) -> Array:
    return empty if result is None else np.asarray(result[index], empty.dtype)


def _run_task(task: RowTask[T], index: int, block: Matrix | None, weights: Any) -> T | None:
    try:
        return None if block is None else task(block, weights)
    except ValueError as error:  # whose row indices are relative to the block
        raise ValueError(f"In block {index} of the rows: {error}") from error
