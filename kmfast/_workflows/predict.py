"""Compares rows with a fitted model's centers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._assign.local import assign_rows, assign_unchecked_rows
from .._assign.neighbors import (
    NearestRows,
    find_nearest_centers,
    find_nearest_members,
    find_nearest_rows,
    get_assigned_neighbors,
)
from .._data.base import LocalLabels
from .._data.budget import MAX_SAMPLE_VALUES
from .._data.dense import DensePartition
from .._data.distances import compute_user_distances
from .._data.load import (
    METRICS,
    check_in_memory,
    compute_magnitude,
    load_centers,
    make_weighted_partition,
)
from .._data.partition import Partition
from .._data.sources import RowSource, open_source
from .._runtime import isa
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix
from .._validation.arrays import as_matrix, get_result_dtype
from .._validation.frames import is_frame
from .._validation.params import check_choice, check_count, check_int, make_pool

MAX_CLUSTERS = 2**24  # keeps the indices into the kernels' score tables within 32 bits


class Predictor(NamedTuple):
    """The part of a model that a query needs."""

    centers: Any
    metric: str
    n_threads: int | None
    check_features: Callable[[Any], None] | None  # raises if the columns are not the model's


class Query:
    """Local rows and a model's centers, converted to compatible formats and units."""

    def __init__(self, X: Any, predictor: Predictor, pool: ThreadPool) -> None:
        centers, metric, _, check_features = predictor
        check_choice("metric", metric, METRICS)
        check_in_memory(X)
        centers, self._magnitude = load_centers(
            centers, metric == "cosine", pool, "cluster_centers_"
        )
        if check_features and is_frame(X):
            check_features(X)
        matrix = as_matrix(X, pool, in_place=True)
        if check_features and not is_frame(X):
            check_features(matrix)
        k, d = centers.shape
        if d != matrix.shape[1]:
            raise ValueError(f"X has {matrix.shape[1]} features, but the centers have {d}.")
        check_int("n_clusters", k, 1, MAX_CLUSTERS)
        # For dense rows, sparse centers are made dense, unless they would be far larger.
        is_mixed = isinstance(matrix, np.ndarray) and not isinstance(centers, np.ndarray)
        if is_mixed and k * d > max(matrix.size, MAX_SAMPLE_VALUES):
            matrix = sp.csr_array(matrix.astype(get_result_dtype(matrix.dtype), copy=False))
        self._X, self._matrix, self._centers, self._metric = X, matrix, centers, metric
        self._pool = pool

    def load_rows(
        self, sample_weight: Any = None, magnitude: float = 0
    ) -> tuple[Partition, Matrix]:
        """If a `magnitude` is given, the values are not checked."""
        matrix, pool = self._matrix, self._pool
        magnitude = magnitude or compute_magnitude(matrix, pool, "X", self._X)
        rows = make_weighted_partition(matrix, sample_weight, self._metric, magnitude, pool)
        return rows.rescale_for_centers(self._magnitude), rows.convert_centers(self._centers)

    def label_rows(self, sample_weight: Any = None) -> tuple[Partition, Matrix, Array]:
        """Assume that the rows are finite and of the centers' magnitude, which saves a
        validation pass. Validate and repeat if the scores are out of range."""
        X = self._matrix
        is_float = isinstance(X, np.ndarray) and X.dtype.char in "fd"
        is_large = is_float and len(X) > isa.core.MAX_SMALL_BATCH_ROWS
        if is_large and self._magnitude and self._metric != "cosine":
            rows, centers = self.load_rows(sample_weight, self._magnitude)
            assert isinstance(rows, DensePartition)
            if (labels := assign_unchecked_rows(rows, centers)) is not None:
                return rows, centers, labels
        rows, centers = self.load_rows(sample_weight)
        return rows, centers, assign_rows(rows, centers)


@dataclass(frozen=True)
class QueryTask:
    """Calls `function(query, sample_weight, *arguments)` on one block of rows."""

    predictor: Predictor
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()

    def prepare_for_partitions(self, schema: Any) -> "QueryTask":
        centers, metric, _, check_features = self.predictor
        if check_features and schema is not None:
            check_features(schema)
        with ThreadPool(None) as pool:  # copied, since the results are lazy
            centers = load_centers(centers, metric == "cosine", pool, "cluster_centers_")[0].copy()
        return replace(self, predictor=Predictor(centers, metric, 1, None))

    def __call__(self, X: Any, sample_weight: Any = None) -> Any:
        with make_pool(self.predictor.n_threads) as pool:
            return self.function(Query(X, self.predictor, pool), sample_weight, *self.arguments)

    def get_distance_dtype(self, is_float32: bool) -> type:
        return (
            np.float32 if is_float32 and self.predictor.centers.dtype == np.float32 else np.float64
        )


def predict_labels(source: RowSource, predictor: Predictor) -> Any:
    return source.map_rows(
        QueryTask(predictor, _compute_labels), lambda *_: [np.empty(0, np.int32)]
    )[0]


def transform_rows(X: Any, predictor: Predictor) -> Any:
    def get_empty_results(task: Any, is_float32: bool) -> list[Array]:
        return [np.empty((0, task.predictor.centers.shape[0]), task.get_distance_dtype(is_float32))]

    return open_source(X).map_rows(QueryTask(predictor, _compute_distances), get_empty_results)[0]


def compute_score(X: Any, sample_weight: Any, predictor: Predictor) -> float:
    task = QueryTask(predictor, _compute_inertia)
    return -open_source(X).reduce_rows(task, lambda first, second: first + second, sample_weight)


def search_centers(X: Any, n: int, predictor: Predictor) -> tuple[Any, ...]:
    def get_empty_results(task: Any, is_float32: bool) -> list[Array]:
        return [
            np.empty((0, n), dtype) for dtype in (task.get_distance_dtype(is_float32), np.int32)
        ]

    return tuple(
        open_source(X).map_rows(QueryTask(predictor, _search_centers, (n,)), get_empty_results)
    )


def search_rows(X: Any, n: int, members_only: bool, predictor: Predictor) -> tuple[Array, Array]:
    task = QueryTask(predictor, _search_rows, (n, members_only))
    result = open_source(X).reduce_rows(task, lambda first, second: first.join_with(second, n))
    check_count(n, result.n_rows, "rows of X")
    with np.errstate(over="ignore"):
        return result.distances.astype(result.dtype, copy=False), result.indices


def _compute_labels(query: Query, _: None) -> tuple[Array]:
    return (query.label_rows()[2],)


def _compute_distances(query: Query, _: None) -> tuple[Array]:
    rows, centers = query.load_rows()
    distances = compute_user_distances(rows, centers)
    with np.errstate(over="ignore"):
        return (distances.astype(np.result_type(rows.dtype, centers.dtype), copy=False),)


def _compute_inertia(query: Query, sample_weight: Any) -> float:
    rows, centers, labels = query.label_rows(sample_weight)
    return LocalLabels(rows, labels).compute_user_inertia(centers)


def _search_centers(query: Query, _: None, n: int) -> tuple[Array, Array]:
    if n == 1:
        return get_assigned_neighbors(*query.label_rows())
    return find_nearest_centers(*query.load_rows(), n)


def _search_rows(query: Query, _: None, n: int, members_only: bool) -> NearestRows:
    if members_only:
        rows, centers, labels = query.label_rows()
        return find_nearest_members(rows, centers, labels, min(n, rows.n_rows))
    rows, centers = query.load_rows()
    return find_nearest_rows(rows, centers, min(n, rows.n_rows))
