"""Dask collections as lists of row blocks."""

from itertools import pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import numpy as np
import scipy.sparse as sp
from dask.array.core import concatenate, from_delayed
from dask.core import flatten
from dask.delayed import Delayed

from ...._runtime.threads import ThreadPool
from ...._runtime.types import Array, Matrix
from ...._validation.arrays import (
    as_matrix,
    as_weights,
    convert_weights,
    get_result_dtype,
    hash_rows,
)
from ...._validation.csr import as_dtype
from ...._validation.frames import is_dask, is_frame

CHANGED_BLOCK_MESSAGE = (
    "A block of X, or its sample_weight, was not the same when Dask computed it again. "
    "Call persist() on them first, or store them in files."
)


class Block(NamedTuple):
    """One read of a block. After a shuffle, each read may give the rows in a different order."""

    X: Matrix
    weights: Array | None
    content_hash: int  # of the weighted rows, in any order
    order_hash: int  # of their order

    def __reduce__(self) -> tuple[Any, ...]:
        """Align the buffers once, on deserialization, instead of in every pass."""
        return _restore_block, tuple(self)


def _restore_block(*fields: Any) -> Block:
    return Block(*align_buffers(fields))


def align_buffers(value: Any) -> Any:
    """Copy the unaligned arrays in `value`, as distributed returns from disk or the network."""
    if isinstance(value, np.ndarray):
        return value if value.flags.aligned else value.copy()
    if isinstance(value, (sp.csr_array, sp.csr_matrix)):
        is_aligned = all(array.flags.aligned for array in (value.data, value.indices, value.indptr))
        return value if is_aligned else value.copy()
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))(map(align_buffers, value))
    return value


def broadcast_value(value: Any) -> Any:
    """Return a graph node that many tasks can read, named without hashing its contents."""
    return dask.delayed(value, name=f"kmfast-{uuid4().hex}", traverse=False)


def get_row_blocks(X: Any) -> list[Any]:
    """Return a delayed matrix for each row block. It computes to None if the block is empty."""
    if getattr(X, "ndim", None) != 2:
        advice = " For one column, pass X.to_frame()." if hasattr(X, "to_frame") else ""
        raise ValueError(f"Expected a 2D Dask array or a Dask DataFrame, got {X!r}.{advice}")
    if is_frame(X):
        columns = broadcast_value(X.columns)
        return [dask.delayed(_convert_partition)(part, columns) for part in X.to_delayed()]
    return [dask.delayed(_join_column_chunks)(list(parts)) for parts in _get_delayed_chunks(X)]


def _get_delayed_chunks(array: Any) -> Array:
    """Return `array.to_delayed()`, which arrays lack if array.query-planning is set."""
    array = array.data if hasattr(type(array), "dims") else array  # of an xarray
    if hasattr(array, "to_delayed"):
        return array.to_delayed()
    array = array.optimize()
    graph = array.__dask_graph__()
    chunks = [Delayed(key, graph) for key in flatten(array.__dask_keys__())]
    return np.fromiter(chunks, object).reshape(array.numblocks)


def _convert_partition(partition: Any, columns: Any) -> Matrix | None:
    """Return a frame's partition as a matrix, with its columns in the order of `columns`."""
    actual = partition.columns
    if len(partition) and not actual.equals(columns):
        if not actual.is_unique or len(actual) != len(columns) or set(actual) != set(columns):
            raise ValueError(
                f"A partition of X has the columns {list(actual)}, but X has {list(columns)}."
            )
        partition = partition[columns]
    return _join_column_chunks([partition])


def _join_column_chunks(parts: list[Any]) -> Matrix | None:
    if parts[0].shape[0] == 0:
        return None
    parts = [part for part in parts if part.shape[1]] or parts
    if len(parts) > 1:
        parts = [as_matrix(part, ThreadPool(1)) for part in parts]  # joining would drop a mask
        is_sparse = any(map(sp.issparse, parts))
        parts = [sp.hstack(list(map(_convert_to_csr, parts))) if is_sparse else np.hstack(parts)]
    return as_matrix(parts[0], ThreadPool(1))


def _convert_to_csr(X: Matrix) -> Matrix:
    return X if sp.issparse(X) else sp.csr_array(X.astype(get_result_dtype(X.dtype), copy=False))


def convert_block(block: Block, dtype: np.dtype, is_sparse: bool) -> Block:
    """Return `block` in the format that all blocks share, with its hashes unchanged."""
    X = as_dtype(block.X, dtype)
    return block._replace(X=_convert_to_csr(X) if is_sparse else X)


def get_weighted_blocks(
    X: Any, weights: Any, persist: Any
) -> tuple[list[tuple[Any, Any]], list[int]]:
    """Return each block's delayed rows and weights, and its row count."""
    if _are_columns_of_one_frame(X, weights):
        # In one expression, since separate ones would each be shuffled into a different row order.
        paired = X.map_partitions(
            _pair_partitions, weights, columns=X.columns, meta=X._meta, enforce_metadata=False
        )
        pairs = persist(*paired.to_delayed())
        blocks, weights = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        lengths = dask.compute(*map(dask.delayed(_count_rows), blocks))
    else:
        blocks = persist(*get_row_blocks(X))
        lengths = dask.compute(*map(dask.delayed(_count_rows), blocks))
        weights = _split_weights(weights, lengths)
    return list(zip(blocks, weights, strict=True)), list(lengths)


def _are_columns_of_one_frame(X: Any, weights: Any) -> bool:
    if not (is_frame(X) and hasattr(weights, "to_dask_array")):
        return False
    if (X.ndim, weights.ndim) != (2, 1) or X.npartitions != weights.npartitions:
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    # Separate reads of one file count as aligned too, but Dask fuses their partitions differently.
    nodes = {node._name for node in X.expr.walk()}
    has_common_node = any(node._name in nodes for node in weights.expr.walk())
    is_aligned = are_co_aligned(X.expr, weights.expr)
    return has_common_node and is_aligned and _get_filter_names(X) == _get_filter_names(weights)


def _get_filter_names(collection: Any) -> set[str]:
    """Dask aligns a filtered frame with the unfiltered one by index, but rows pair by position."""
    return {
        node.predicate._name for node in collection.expr.walk() if "predicate" in node._parameters
    }


def _pair_partitions(partition: Any, weights: Any, columns: Any) -> tuple[Matrix | None, Array]:
    """Pair rows and weights by position, as for a frame in memory. The indexes are ignored."""
    if len(weights) != len(partition):
        raise ValueError(
            f"A partition of sample_weight has {len(weights)} rows, but X's has {len(partition)}."
        )
    return _convert_partition(partition, columns), convert_weights(weights)


def _count_rows(block: Matrix | None) -> int:
    return 0 if block is None else block.shape[0]


def _split_weights(weights: Any, lengths: tuple[int, ...]) -> list[Any]:
    """Split `weights` like the rows. Their values are checked where they are used."""
    if weights is None or not any(lengths) or np.isscalar(weights):
        return [weights] * len(lengths)
    offsets = np.cumsum([0, *lengths]).tolist()
    if not is_dask(weights):
        values: Any = as_weights(weights, offsets[-1])
        return [broadcast_value(values[start:stop]) for start, stop in pairwise(offsets)]
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have 1 dimension, but has {weights.ndim}.")
    # A Series' own lengths are those from before Dask fuses small files.
    chunks = list(map(dask.delayed(convert_weights), _get_delayed_chunks(weights)))
    is_known = not hasattr(weights, "to_dask_array") and not np.isnan(weights.size)
    sizes = weights.chunks[0] if is_known else dask.compute(*map(dask.delayed(len), chunks))
    if sum(sizes) != offsets[-1]:
        raise ValueError(
            f"sample_weight has the shape {(sum(sizes),)}, but X has {offsets[-1]} rows."
        )
    joined = concatenate(
        [from_delayed(chunk, (size,), float) for chunk, size in zip(chunks, sizes, strict=True)]
    )
    parts = iter(joined.rechunk((tuple(filter(None, lengths)),)).to_delayed())
    return [next(parts) if n else None for n in lengths]


def read_block(X: Matrix | None, weights: Any, length: int, first_row: int) -> Block:
    if X is None or X.shape[0] != length or np.shape(weights)[:1] not in ((), (length,)):
        raise ValueError(CHANGED_BLOCK_MESSAGE)
    X, weights = align_buffers(X), as_weights(weights, length, first_row)
    hashes = hash_rows(X)
    if weights is not None:
        hashes = hash_rows(np.column_stack([hashes, weights.view(np.uint64)]))
    return Block(X, weights, int(hashes.sum()), int(hash_rows(hashes[None])[0]))
