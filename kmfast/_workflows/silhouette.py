"""Silhouettes (Rousseeuw 1987) of several labelings of the same rows, from shared distances."""

import math

import numpy as np
import scipy.sparse as sp

from .._data.distances import compute_user_distances
from .._data.load import make_partition
from .._data.partition import Partition
from .._data.sampling import draw_indices
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix, Rng

SAMPLE_ROWS_PER_CLUSTER = 128  # with fewer, sampling noise biases the score downward
MIN_SAMPLE_ROWS = 2560
MAX_SAMPLE_ROWS = 8192
SAMPLES_PER_ROUND = 4
MAX_SAMPLES = 16
MAX_STANDARD_ERROR = 0.002
OVERSAMPLING = 8  # rows drawn per row used, so that a sample is stratified by cluster and radius
CHUNK_DISTANCES = 2**17  # that are summed while they are in cache
MAX_QUERY_STRIDE = 4  # used if the per-row silhouettes have a low variance, as for text
N_STRATIFYING_LABELINGS = 4  # whose small clusters are oversampled


class Silhouettes:
    """A weight counts as repeated rows, each of weight `unit_weight`."""

    def __init__(
        self, rows: Partition, labels: Array, weights: list[Array], unit_weight: float
    ) -> None:
        """For each labeling, the finest last: a row of `labels`, and the clusters' `weights`."""
        self._rows = rows
        self._labels = labels
        self._weights = weights
        self._unit_weight = unit_weight
        self._offsets = np.cumsum([0, *map(len, weights)])

    def estimate_scores(self, centers: Matrix, rng: Rng) -> tuple[Array, Array]:
        """Return the silhouettes and their standard errors, given the last labeling's `centers`."""
        rows, k, row_weights = self._rows, centers.shape[0], self._rows.apply_weights()
        size = max(min(SAMPLE_ROWS_PER_CLUSTER * k, MAX_SAMPLE_ROWS), MIN_SAMPLE_ROWS, 8 * k)
        if np.count_nonzero(row_weights) <= 2 * size:
            indices = np.flatnonzero(row_weights)
            scores = self._score_sample(indices, row_weights[indices], 1)[0]
            return scores, np.where(np.isnan(scores), np.nan, 0)
        densities = np.full(rows.n_rows, 1 / rows.total_weight)  # probability per unit of weight
        for index in np.linspace(len(self._weights) - 1, 0, N_STRATIFYING_LABELINGS).astype(int):
            weights = np.maximum(self._weights[index], 1e-30 * rows.total_weight)
            densities += (1 / (N_STRATIFYING_LABELINGS * len(weights) * weights)).take(
                self._labels[index]
            )
        importance = densities * row_weights
        estimates: list[Array] = []
        stride = MAX_QUERY_STRIDE if rows.weights is None else 1  # no heavy row may be skipped
        while True:
            indices, counts = self._draw_sample(importance, size, centers, rng)
            scores, deviation = self._score_sample(indices, counts / densities[indices], stride)
            if (
                not estimates
                and stride > 1
                and deviation > MAX_STANDARD_ERROR * math.sqrt(size / stride)
            ):
                stride = 1
                continue
            estimates.append(scores)
            if len(estimates) % SAMPLES_PER_ROUND:
                continue
            errors = np.std(estimates, 0, ddof=1) / np.sqrt(len(estimates))
            if len(estimates) >= MAX_SAMPLES or not (errors > MAX_STANDARD_ERROR).any():
                return np.mean(estimates, 0), errors

    def _draw_sample(
        self, importance: Array, size: int, centers: Matrix, rng: Rng
    ) -> tuple[Array, Array]:
        """Return distinct row indices, and how often each was drawn."""
        rows = self._rows
        indices = np.repeat(*draw_indices(importance, OVERSAMPLING * size, rng)[:2])
        labels = self._labels[-1, indices].astype(np.int32)
        n_chunks = 1 + len(indices) // int(rows.max_sample_rows + 1)
        sq_distances = np.hstack([
            rows.take_rows(indices[chunk]).compute_assigned_sq_distances(centers, labels[chunk])
            for chunk in np.array_split(np.arange(len(indices)), n_chunks)
        ])  # fmt: skip
        order = np.argsort(labels + sq_distances / (2 * sq_distances.max() or 1))
        selected = order[int(OVERSAMPLING * rng.random()) :: OVERSAMPLING]
        return np.unique(indices[selected], return_counts=True)

    def _score_sample(self, indices: Array, weights: Array, stride: int) -> tuple[Array, float]:
        """Return the silhouettes of these rows, which represent all in proportion to `weights`, and
        the largest standard deviation among the rows' own. Every `stride`-th row is scored."""
        rows, offsets, m = self._rows, self._offsets, len(indices)
        order = np.lexsort(self._labels[::-1, indices])
        indices, weights = indices[order], weights[order] / weights.sum()
        clusters = self._labels[:, indices] + offsets[:-1, None]  # distinct across the labelings
        totals = np.bincount(clusters.ravel(), np.tile(weights, len(clusters)), offsets[-1])
        # Rows that share a cluster in every labeling are summed once.
        starts = np.flatnonzero(np.r_[True, np.diff(clusters).any(0)])
        group_sums = sp.csr_array((weights, np.arange(m), np.r_[starts, m]), (len(starts), m))
        entries = clusters[:, starts].ravel(), np.tile(np.arange(len(starts)), len(clusters))
        cluster_sums = sp.csr_array((np.ones(len(entries[0])), entries), (offsets[-1], len(starts)))
        if rows.dtype == np.float32 and weights.min() > 1e-12:
            group_sums, cluster_sums = group_sums.astype("f"), cluster_sums.astype("f")
        sample = make_partition(rows.take_rows(indices).X, None, rows.scaling, ThreadPool(1))
        queries = np.arange(0, m, stride)
        indices, weights, clusters = indices[queries], weights[queries], clusters[:, queries]
        intra, inter = np.empty((2, *clusters.shape))
        inverse_totals = (1 / np.maximum(totals, 1e-300))[:, None]

        def sum_distances(part: slice) -> None:
            distances = compute_user_distances(sample, sample.get_rows_as_centers(queries[part]))
            sums = cluster_sums @ (group_sums @ distances)
            assigned = clusters[:, part], np.arange(sums.shape[1])
            intra[:, part], means = sums[assigned], sums * inverse_totals
            means[totals == 0] = means[assigned] = np.inf
            inter[:, part] = np.minimum.reduceat(means, offsets[:-1])

        step = max(CHUNK_DISTANCES // m // 32 * 32, 32 if isinstance(sample.X, np.ndarray) else 256)
        nanoseconds = len(queries) * (m + sample.n_values / 30)
        rows.pool.run_slices(sum_distances, len(queries), step, nanoseconds)
        cluster_weights = np.concatenate(self._weights)[clusters]
        others = totals[clusters] - weights
        row_weights = 1 if rows.weights is None else rows.weights[indices]
        with np.errstate(all="ignore"):
            intra = np.where(others > 0, intra / others, 0)
            # A row's repetitions are at distance 0.
            intra *= ((cluster_weights - row_weights) / (cluster_weights - self._unit_weight)).clip(
                0, 1
            )
            scores = np.nan_to_num((inter - intra) / np.maximum(intra, inter), nan=0)
        scores[cluster_weights <= self._unit_weight * (1 + 1e-9)] = 0  # a singleton
        is_defined = [np.count_nonzero(cluster_values) > 1 for cluster_values in self._weights]
        return np.where(is_defined, np.average(scores, 1, weights), np.nan), scores.std(1).max()
