"""A dataset whose partitions are Dask blocks.

Each task is a pure function of a block, so Dask can recompute what a lost worker held. Only
centers, sums and samples are transferred, and no task relies on another task's order of the rows.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, Self

import dask
import numpy as np
import scipy.sparse as sp
from dask.base import get_scheduler
from dask.delayed import Delayed

from ...._runtime.threads import ThreadPool
from ...._runtime.types import Array, Matrix, Rng
from ...._validation.frames import is_frame
from ...base import Dataset, Partitioned, T
from ...load import compute_magnitude, make_partition
from ...partition import Partition
from ...scaling import Scaling
from .blocks import (
    CHANGED_BLOCK_MESSAGE,
    Block,
    align_buffers,
    broadcast_value,
    convert_block,
    get_weighted_blocks,
    read_block,
)

FAN_IN = 16  # results combined by one task


def load_dask(X: Any, sample_weight: Any, metric: str, pool: ThreadPool) -> "DaskDataset":
    # A cluster keeps the blocks, and spills them if necessary. Without one they are read in each
    # pass, since this process may not have the memory.
    is_on_cluster = hasattr(get_scheduler(collections=[X]), "__self__")
    persist: Callable[..., Any] = dask.persist if is_on_cluster else lambda *items: items
    pairs, lengths = get_weighted_blocks(X, sample_weight, persist)
    if not any(lengths):
        raise ValueError("X has no rows.")
    nonempty = np.flatnonzero(lengths)
    offsets = np.cumsum([0, *lengths])[nonempty].tolist()
    blocks = persist(
        *(
            dask.delayed(read_block)(*pairs[index], lengths[index], offset)
            for index, offset in zip(nonempty, offsets, strict=True)
        )
    )
    schema = broadcast_value(X._meta if is_frame(X) else None)
    statistics = dask.compute(*map(partial(dask.delayed(_inspect_block), schema), blocks, offsets))
    magnitudes, max_weights, first_rows, content_hashes = zip(*statistics, strict=True)
    if len({row.shape for row in first_rows}) > 1:
        raise ValueError("The blocks of X differ in their number of columns.")
    first_row = align_buffers(first_rows[0])
    if len({(sp.issparse(row), row.dtype) for row in first_rows}) > 1:
        dtype = np.result_type(*{row.dtype for row in first_rows})
        convert = partial(convert_block, dtype=dtype, is_sparse=any(map(sp.issparse, first_rows)))
        blocks = persist(*map(dask.delayed(convert, name="kmfast-convert"), blocks))
        first_row = convert(Block(first_row, None, 0, 0)).X
    scaling = Scaling.from_magnitude(metric == "cosine", max(magnitudes), max(max_weights))
    center_space = make_partition(first_row, None, scaling, pool)
    return DaskDataset(list(zip(blocks, content_hashes, strict=True)), sum(lengths), center_space)


def reduce_in_tree(combine: Callable[..., T], results: Sequence[Any]) -> T:
    """Combine delayed results on the workers, in a fixed order."""
    while len(results) > FAN_IN:
        groups = (results[i : i + FAN_IN] for i in range(0, len(results), FAN_IN))
        results = [dask.delayed(combine)(*group) for group in groups]
    return combine(*align_buffers(dask.compute(*results)))


class DaskDataset(Dataset):
    def __init__(
        self, blocks: list[tuple[Delayed, int]], n_rows: int, first_row: Partition
    ) -> None:
        """`blocks` has each delayed `Block` and its content hash."""
        self._blocks, self.n_rows, self._first_row = blocks, n_rows, first_row
        self._cache: Sequence[Delayed] | None = None
        self.n_features, self.dtype = first_row.n_features, first_row.dtype
        self.scaling, self.pool = first_row.scaling, first_row.pool
        self.total_weight, self.n_values, self._sq_weight = self.map_sum(
            lambda rows: (rows.total_weight, rows.n_values, np.square(rows.apply_weights()).sum())
        )

    @property
    def center_space(self) -> Partition:
        return self._first_row

    def count_effective_rows(self) -> float:
        return self.total_weight**2 / (self._sq_weight or 1)

    def rescale_for_centers(self, magnitude: float) -> Self:
        row = self._first_row.rescale_for_centers(magnitude)
        return self if row is self._first_row else type(self)(self._blocks, self.n_rows, row)

    def run_tasks(
        self,
        task: Callable[..., Any],
        broadcast: tuple[Any, ...],
        per_partition: Sequence[Any],
        sum_results: bool,
    ) -> Any:
        results = self._delay_tasks(task, self._cache, broadcast, per_partition)
        if sum_results:
            return reduce_in_tree(_add_tuples, results)
        return list(align_buffers(dask.compute(*results)))

    def update_cache(
        self, task: Callable[..., tuple[Any, T]], cache: Any, *broadcast: Any
    ) -> tuple[Any, T]:
        count = len(self._blocks)
        results: list[Any] = self._delay_tasks(task, cache or [None] * count, broadcast, (), nout=2)
        persisted = dask.persist(*(result[field] for field in (0, 1) for result in results))
        return persisted[:count], reduce_in_tree(_add_tuples, persisted[count:])  # type: ignore[return-value]

    def attach_cache(self, cache: Any) -> Partitioned:
        view = copy.copy(self)
        view._cache = cache
        return view

    def allocate_draws(
        self, count: int, get_totals: Callable[[], Array], rng: Rng
    ) -> list[tuple[int, Rng]]:
        counts = [self.n_rows] * len(self._blocks)
        if count < self.n_rows:
            totals = get_totals()
            fractions = totals / totals.sum() if totals.any() else np.eye(1, len(totals))[0]
            counts = [math.ceil(count * fraction) for fraction in fractions]
        seeds = (rng.random(len(counts)) * 2**53).astype(np.int64).tolist()
        return list(zip(counts, map(np.random.default_rng, seeds), strict=True))

    def concatenate_samples(self, samples: Sequence[Partition | None]) -> Partition:
        nonempty = list(filter(None, samples))
        X = self._first_row.stack_rows([sample.X for sample in nonempty])
        weights = np.concatenate([sample.apply_weights() for sample in nonempty])
        return self._first_row.wrap_matrix(X, weights)

    def _delay_tasks(
        self,
        task: Callable[..., Any],
        cache: Sequence[Delayed | None] | None,
        broadcast: tuple[Any, ...],
        per_partition: Sequence[Any],
        nout: int | None = None,
    ) -> list[Delayed]:
        run = dask.delayed(partial(_run_task, task, self.scaling), name="kmfast", nout=nout)
        shared, no_item = broadcast_value(broadcast), broadcast_value(())
        items = [broadcast_value((item,)) for item in per_partition] or [no_item] * len(
            self._blocks
        )
        return [
            run(*block, shared, items[index], *(cache or ())[index : index + 1])
            for index, block in enumerate(self._blocks)
        ]


def _inspect_block(schema: Any, block: Block, row_offset: int) -> tuple[float, float, Matrix, int]:
    """Validate the values. Return the magnitude, the largest weight, one row and the hash."""
    magnitude = compute_magnitude(block.X, ThreadPool(1), "X", schema, row_offset)
    max_weight = 1.0 if block.weights is None else block.weights.max()
    return magnitude, max_weight, block.X[:1].copy(), block.content_hash


def _run_task(
    task: Callable[..., T],
    scaling: Scaling,
    block: Block,
    content_hash: int,
    broadcast: tuple[Any, ...],
    item: tuple[Any, ...],
    *cached: Any,
) -> T:
    if block.content_hash != content_hash:
        raise ValueError(CHANGED_BLOCK_MESSAGE)
    rows = make_partition(block.X, scaling.scale_weights(block.weights), scaling, ThreadPool(1))
    rows.row_order_hash = block.order_hash
    item = copy.deepcopy(item)  # it may hold a random generator
    return task(rows, *align_buffers((*cached, *broadcast, *item)))


def _add_tuples(*terms: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(reduce(add, column) for column in zip(*terms, strict=True))
