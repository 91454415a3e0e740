"""Fits data whose squared distances span more than float64's exponent range.

With a no-data value such as -1.8e308, the working scale makes the squared distances between
ordinary rows underflow to 0. So a fit runs on a copy in which extreme values are replaced by
smaller codes, and the codes in its centers are decoded.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix, Rng
from .._validation.arrays import as_matrix, hash_rows
from .base import Dataset
from .budget import MAX_SAMPLE_VALUES
from .load import make_partition
from .partition import Partition
from .sampling import draw_coreset

MAX_UNENCODED_VALUE = 2.0**400
MAX_PATTERNS_FOR_AUTO = 256


class ExtremeValueCodec(NamedTuple):
    """Maps the i-th of the ascending absolute `extreme_values` to (i + 2) * 2 ** 400."""

    extreme_values: Array

    def encode_matrix(self, matrix: Matrix) -> Matrix:
        matrix, values, is_extreme = _copy_values(matrix)
        codes = np.searchsorted(self.extreme_values, abs(values[is_extreme])) + 2
        values[is_extreme] = np.copysign(codes * MAX_UNENCODED_VALUE, values[is_extreme])
        return matrix

    def decode_matrix(self, matrix: Matrix) -> Matrix:
        matrix, values, is_extreme = _copy_values(matrix)
        indices = np.rint(abs(values[is_extreme]) / MAX_UNENCODED_VALUE).astype(np.int64) - 2
        extreme_values = self.extreme_values.take(indices, mode="clip")
        values[is_extreme] = np.copysign(extreme_values, values[is_extreme])
        return matrix

    def wrap_init_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return an `init` callable that shows `function` the original values."""

        def initialize_centers(X: Matrix, k: int, random_state: Rng) -> Matrix:
            centers = function(self.decode_matrix(X), k, random_state=random_state)
            return self.encode_matrix(as_matrix(centers, ThreadPool(1), "init"))

        return initialize_centers


def encode_extreme_values(
    dataset: Dataset, k: int, rng: Rng, centers: Matrix = None
) -> tuple[Partition, ExtremeValueCodec] | None:
    """Return the encoded rows (a coreset of them, unless they are local) and their codec.

    Return None unless the extreme values form fewer than k distinct patterns (k is 0 for
    "auto"). With a center for each, the distances between patterns do not affect the fit.
    """
    if not dataset.scaling.may_underflow:
        return None
    max_patterns = k - 1 if k else MAX_PATTERNS_FOR_AUTO
    size = MAX_SAMPLE_VALUES * dataset.n_rows // max(dataset.n_values, 1) + 16 * max_patterns
    rows = dataset.local or draw_coreset(dataset, size, rng)
    patterns, values, is_extreme = _copy_values(rows.X)
    extreme_values = values[is_extreme]
    if centers is not None:  # from earlier batches
        _, center_values, is_extreme_center = _copy_values(centers)
        extreme_values = np.append(extreme_values, center_values[is_extreme_center])
    codec = ExtremeValueCodec(np.unique(abs(extreme_values)))
    values[~is_extreme] = 0
    if not isinstance(patterns, np.ndarray):
        patterns.eliminate_zeros()
    n_patterns = len(np.unique(hash_rows(patterns)[rows.get_weighted_indices()]))
    if not len(extreme_values) or n_patterns > max_patterns:
        return None
    del patterns, values, is_extreme
    scaling = rows.scaling.with_magnitude((len(codec.extreme_values) + 2) * MAX_UNENCODED_VALUE)
    return make_partition(codec.encode_matrix(rows.X), rows.weights, scaling, rows.pool), codec


def _copy_values(matrix: Matrix) -> tuple[Matrix, Array, Array]:
    """Return a float64 copy, a view of its stored values, and the mask of the extreme ones."""
    matrix = matrix.astype(np.float64, "C") if isinstance(matrix, np.ndarray) else matrix.copy()
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return matrix, values, abs(values) > MAX_UNENCODED_VALUE
