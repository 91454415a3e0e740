"""The n nearest centers of each row, and the n nearest rows of each center."""

from typing import NamedTuple

import numpy as np

from .._data.csr import CsrPartition
from .._data.dense import DensePartition
from .._data.distances import MAX_UNPACKED_ROWS
from .._data.partition import Partition
from .._runtime import isa
from .._runtime.types import Array, Csr, Matrix
from .dense import DenseState
from .grouping import choose_probes
from .plan_dense import MIN_TWO_LEVEL_CLUSTERS, KernelPlan
from .precision import TRIAL_ROWS, ScanKind, choose_quantization, take_trial_rows

# Of the two-level pass's bounds, only balls save time here, and only within these limits.
MAX_BALL_COLUMNS = 16
MAX_BALL_TIME_FRACTION = 0.7
MIN_BALL_CENTERS_PER_NEIGHBOR = 64
MAX_UNPACKED_DENSE_ROWS = 24  # up to this count, exact distances are faster than packing
RERANK_COST_FRACTION = 1 / 3  # of that in a pass for labels, which first converts the row


class Neighbors(NamedTuple):
    """Nearest first, in the units of `transform`."""

    distances: Array
    indices: Array


class NearestRows(NamedTuple):
    distances: Array  # float64
    indices: Array
    keys: Array  # which order the distances that rounding has made equal
    n_rows: int  # that were searched
    dtype: np.dtype  # that `transform` would return

    def join_with(self, following: "NearestRows", n: int) -> "NearestRows":
        """Merge with `following`, and keep the `n` nearest rows per center."""
        shifted = np.where(following.indices < 0, -1, following.indices + self.n_rows)
        distances = np.hstack([self.distances, following.distances])
        indices, keys = np.hstack([self.indices, shifted]), np.hstack([self.keys, following.keys])
        order = np.lexsort((keys, distances))[:, :n]
        distances, indices, keys = (
            np.take_along_axis(a, order, 1) for a in (distances, indices, keys)
        )
        dtype = np.result_type(self.dtype, following.dtype)
        return NearestRows(distances, indices, keys, self.n_rows + following.n_rows, dtype)


def find_nearest_centers(rows: Partition, centers: Matrix, n: int) -> Neighbors:
    result = _allocate_neighbors(
        rows.n_rows, n, np.result_type(rows.dtype, centers.dtype), np.int32
    )
    is_sparse, (is_cosine, _, scale, _) = isinstance(rows, CsrPartition), rows.scaling
    if rows.n_rows <= (MAX_UNPACKED_ROWS if is_sparse else MAX_UNPACKED_DENSE_ROWS):
        sq_distances = magnified = rows.compute_exact_sq_distances(centers)
        if sq_distances.min() < isa.core.MIN_SQ_DISTANCE:
            magnified = rows.compute_exact_sq_distances(centers, isa.core.UNDERFLOW_SCALE)
        isa.core.rank_sq_distances(sq_distances, magnified, rows.inverse_norms, scale, *result)
    elif isinstance(rows, CsrPartition):
        _make_sparse_kernel(rows, centers).search_centers(*result, is_cosine, scale)
    else:
        assert isinstance(rows, DensePartition)
        _search_centers(rows, centers, _plan_search(rows, centers, n), result)
    return result


def get_assigned_neighbors(rows: Partition, centers: Matrix, labels: Array) -> Neighbors:
    """Return `find_nearest_centers` for n = 1, given the labels."""
    dtype = np.result_type(rows.dtype, centers.dtype)
    distances = _convert_to_distances(rows, centers, _compute_sq_distances(rows, centers, labels))
    with np.errstate(over="ignore"):
        return Neighbors(distances.astype(dtype, copy=False)[:, None], labels[:, None])


def find_nearest_rows(rows: Partition, centers: Matrix, n: int) -> NearestRows:
    kernel: isa.core.NearestRows | isa.sparse.SparseNearest
    if isinstance(rows, CsrPartition):
        kernel = _make_sparse_kernel(rows, centers)
    else:
        assert isinstance(rows, DensePartition)
        is_quantized = _choose_quantization(rows, centers, 1)
        kernel = isa.core.NearestRows(rows.matrix, centers, is_quantized, rows.pool)
    result = _allocate_neighbors(centers.shape[0], n, np.float64, np.int64)
    keys = kernel.search_rows(*result, rows.scaling.cosine, rows.scaling.scale)
    return NearestRows(*result, keys, rows.n_rows, np.result_type(rows.dtype, centers.dtype))


def find_nearest_members(rows: Partition, centers: Matrix, labels: Array, n: int) -> NearestRows:
    """Return each center's n nearest rows among those with its label, padded with -1 and inf."""
    k, scale = centers.shape[0], rows.scaling.scale
    sq_distances = _compute_sq_distances(rows, centers, labels)
    distances = _convert_to_distances(rows, centers, sq_distances.copy())
    # To limit the sort: if a cluster is split into n bins, n of its rows are within the largest of
    # the bins' minimum distances.
    minima = np.full(k * n, np.inf)
    np.minimum.at(minima, labels * np.int64(n) + np.arange(rows.n_rows) % n, distances)
    indices = np.flatnonzero(distances <= minima.reshape(k, n).max(1)[labels])
    with np.errstate(over="ignore"):  # comparable between partitions, and below the padding's key
        keys = np.minimum(sq_distances[indices] / scale / scale, np.finfo(np.float64).max)
    order = np.lexsort((keys, distances[indices], labels[indices]))
    indices, keys, clusters = indices[order], keys[order], labels[indices[order]]
    ranks = np.arange(len(indices)) - np.searchsorted(clusters, clusters)
    result = NearestRows(
        np.full((k, n), np.inf), np.full((k, n), -1, np.int64), np.full((k, n), np.inf),
        rows.n_rows, np.result_type(rows.dtype, centers.dtype),
    )  # fmt: skip
    is_listed = ranks < n
    for output, values in zip(result[:3], (distances[indices], indices, keys), strict=True):
        output[clusters[is_listed], ranks[is_listed]] = values[is_listed]
    return result


def _compute_sq_distances(rows: Partition, centers: Matrix, labels: Array) -> Array:
    """Return each row's squared distance to its center, in working units."""
    if isinstance(centers, np.ndarray) and rows.n_rows < len(centers):  # convert only those in use
        centers, labels = centers[labels], np.arange(rows.n_rows, dtype=np.int32)
    sq_distances = rows.compute_assigned_sq_distances(centers, labels)
    if rows.inverse_norms is not None:
        sq_distances[rows.inverse_norms == 0] = 2
    return sq_distances


def _convert_to_distances(rows: Partition, centers: Matrix, sq_distances: Array) -> Array:
    """Convert each row's squared distance to its nearest center to the user's units, in place."""
    if rows.inverse_norms is not None:
        return np.divide(sq_distances, 2, out=sq_distances)
    can_underflow = np.result_type(rows.dtype, centers.dtype) == np.float64
    underflowed = np.flatnonzero(can_underflow and sq_distances < isa.core.MIN_SQ_DISTANCE)
    distances = np.sqrt(sq_distances, out=sq_distances)
    if rows.scaling.scale != 1:
        with np.errstate(over="ignore"):
            distances /= rows.scaling.scale
    for start in range(0, len(underflowed), step := max(int(rows.max_sample_rows), 1)):
        batch = underflowed[start : start + step]
        distances[batch] = find_nearest_centers(rows.take_rows(batch), centers, 1).distances[:, 0]
    return distances


def _plan_search(rows: DensePartition, centers: Array, n: int) -> KernelPlan:
    has_many_centers = len(centers) >= max(
        MIN_TWO_LEVEL_CLUSTERS, MIN_BALL_CENTERS_PER_NEIGHBOR * n
    )
    if has_many_centers and rows.n_features <= MAX_BALL_COLUMNS and rows.n_rows > TRIAL_ROWS:
        probes, order, fraction = choose_probes(
            take_trial_rows(rows), 2 * rows.n_rows, centers, False
        )
        if probes.uses_balls and fraction < MAX_BALL_TIME_FRACTION:
            return KernelPlan("lloyd", center_order=order, probes=probes)
    return KernelPlan("lloyd", _choose_quantization(rows, centers, n))


def _choose_quantization(rows: DensePartition, centers: Array, n: int) -> bool:
    def count_reranked(trial_rows: DensePartition) -> int:
        output = _allocate_neighbors(trial_rows.n_rows, n, np.float64, np.int32)
        count = _search_centers(trial_rows, centers, KernelPlan("lloyd", True), output)
        return int(RERANK_COST_FRACTION * count)

    return choose_quantization(rows, len(centers), ScanKind.NEIGHBORS, 1, 0, count_reranked)


def _allocate_neighbors(count: int, n: int, dtype: type | np.dtype, index_dtype: type) -> Neighbors:
    return Neighbors(np.empty((count, n), dtype), np.empty((count, n), index_dtype))


def _search_centers(
    rows: DensePartition, centers: Array, plan: KernelPlan, output: Neighbors
) -> int:
    """Return the number of exact distances beyond those in `output`."""
    kernel = isa.core.NearestCenters(rows.matrix, rows.pool, DenseState(rows, len(centers), plan))
    kernel.find_neighbors(centers, *output)
    return kernel.n_reranked


def _make_sparse_kernel(rows: CsrPartition, centers: Csr) -> "isa.sparse.SparseNearest":
    compact_rows, centers, _ = rows.compact_columns(centers)
    return isa.sparse.SparseNearest(compact_rows.matrix, centers, centers.T.tocsr(), rows.pool)
