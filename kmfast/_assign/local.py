"""Assignment of the rows of one partition, dense or sparse."""

from typing import Any

import numpy as np

from .._data.csr import CsrPartition
from .._data.dense import DensePartition
from .._data.distances import MAX_UNPACKED_ROWS
from .._data.partition import Partition
from .._runtime import isa
from .._runtime.types import Array, Matrix
from .base import AssignOptions
from .dense import DenseAssigner
from .sparse import SparseAssigner


def make_local_assigner(
    rows: Partition, centers: Matrix, options: AssignOptions, state: Any = None
) -> DenseAssigner | SparseAssigner:
    """Return an assigner that starts from `centers`, or continues from another one's `state`."""
    if isinstance(rows, DensePartition):
        return DenseAssigner(rows, centers, options, state)
    assert isinstance(rows, CsrPartition)
    return SparseAssigner(rows, centers, options, state)


def assign_rows(rows: Partition, centers: Matrix) -> Array:
    """Return each row's nearest center, from a single pass with the kernel that suits its size."""
    labels = isa.core.assign_small_batch(rows.X, centers, rows.pool, rows.inverse_norms)
    if labels is None and rows.n_rows > MAX_UNPACKED_ROWS:
        assigner = make_local_assigner(rows, centers, AssignOptions())
        assigner.assign_rows(centers)
        return assigner.labels.values
    if labels is None:
        sq_distances = rows.compute_exact_sq_distances(centers)
        labels = sq_distances.argmin(1).astype(np.int32)
        if sq_distances.min() < isa.core.MIN_SQ_DISTANCE:
            has_underflow = sq_distances.min(1) < isa.core.MIN_SQ_DISTANCE
            magnified = rows.compute_exact_sq_distances(centers, isa.core.UNDERFLOW_SCALE)
            labels[has_underflow] = magnified.argmin(1)[has_underflow]
    if rows.inverse_norms is not None:
        labels[rows.inverse_norms == 0] = 0
    return labels


def assign_unchecked_rows(rows: DensePartition, centers: Array) -> Array | None:
    """Return the labels, or None if a value is not finite or far exceeds the rows' `magnitude`."""
    assigner = DenseAssigner(rows, centers, AssignOptions(), None)
    assigner.assign_rows(centers)
    return None if assigner.kernel.out_of_range else assigner.labels.values
