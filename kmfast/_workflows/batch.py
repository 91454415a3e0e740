"""Runs many problems of one shape in parallel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._runtime import isa
from .._runtime.progress import Progress
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Seed
from .._stages.optimal_1d import solve_columns
from .._validation.arrays import get_result_dtype, make_not_finite_error
from .._validation.csr import as_aligned
from .._validation.params import make_rng

COLUMN_TASK_VALUES = 2**16  # values per thread task, for problems of one column
COLUMN_VALUE_NS = 30
# Fits run in parallel within these limits on k * n_values. Smaller ones are mostly Python, which
# holds the GIL. Larger ones use all threads themselves, and would delay Ctrl-C.
MIN_PARALLEL_WORK = 1e6
MAX_PARALLEL_WORK = 4e9
MAX_PARALLEL_VALUES = 2**24  # since each running fit has its own bounds and copies


class StackResults(NamedTuple):
    centers: Array
    labels: Array
    inertia: Array

    @staticmethod
    def allocate_for(X: Array, k: int, compute_labels: bool) -> "StackResults":
        count, n, d = X.shape
        centers = np.empty((count, k, d), get_result_dtype(X.dtype))
        return StackResults(
            centers, np.empty((count, n * compute_labels), np.int32), np.empty(count)
        )


def solve_column_stack(
    X: Array,
    weights: Array | None,
    is_exact: bool,
    results: StackResults,
    pool: ThreadPool,
    progress: Progress,
) -> None:
    """Fill `results` for problems of one column, many per kernel call."""
    (count, n, _), k = X.shape, results.centers.shape[1]

    def solve_slice(part: slice) -> None:
        with np.errstate(over="ignore"):
            values = as_aligned(X[part, :, 0], results.centers.dtype)
        if not (is_finite := np.isfinite(values)).all():
            problem = part.start + int(is_finite.all(1).argmin())
            raise ValueError(f"In problem {problem}: {make_not_finite_error(X[problem], 'X')}")
        part_weights = None if weights is None else as_aligned(weights[part], np.float64)
        results.centers[part, :, 0] = solve_columns(values, part_weights, k, is_exact=is_exact)[0]
        if results.labels.size:
            centers = results.centers[part, :, 0].astype(np.float64)
            outputs = results.labels[part], results.inertia[part]
            isa.core.assign_columns(values, part_weights, centers, *outputs)
        progress.add_steps(len(values))

    step = 1 + min(COLUMN_TASK_VALUES // n, count // (4 * pool.size))
    pool.run_slices(solve_slice, count, step, X.size * COLUMN_VALUE_NS)


def make_seeds(seed: Seed, count: int) -> list[int]:
    """An integer seeds every fit. A generator is read first, so that threads cannot reorder it."""
    if isinstance(seed, (int, np.integer)):
        return [int(seed)] * count
    return (make_rng(seed).random(count) * 2**32).astype(np.int64).tolist()


def run_fits_in_parallel(
    fit: Callable[[int, ThreadPool], None], count: int, n_values: int, k: int, pool: ThreadPool
) -> None:
    """Call `fit(index, pool)` for each index up to `count`, for problems of `n_values` values."""
    is_parallel = (
        n_values <= MAX_PARALLEL_VALUES and MIN_PARALLEL_WORK <= n_values * k <= MAX_PARALLEL_WORK
    )
    if count == 1 or not is_parallel:
        for index in range(count):
            fit(index, pool)
        return

    def fit_problem(part: slice) -> None:
        with ThreadPool(max(pool.size // count, 1)) as problem_pool:
            fit(part.start, problem_pool)

    pool.run_slices(fit_problem, count, 1, count * n_values * k)
