"""`k_means_many`: a stack of problems in one call."""

from typing import Any

import numpy as np

from .._data.base import DatasetInfo
from .._data.load import check_in_memory, load_in_memory
from .._plan.initialization import has_exact_solution, is_column_exact
from .._plan.options import InitMethod
from .._plan.planner import choose_codebook_preset
from .._runtime.progress import Progress
from .._runtime.threads import ThreadPool
from .._runtime.types import Array
from .._validation.arrays import IMPUTE_ADVICE, as_numbers, as_weights
from .._validation.params import check_int, make_pool
from .._workflows.batch import StackResults, make_seeds, run_fits_in_parallel, solve_column_stack
from .._workflows.fit import run_fit
from .kmeans import KMeans


def k_means_many(
    X: Any, n_clusters: int, *, sample_weight: Any = None, **params: Any
) -> tuple[Array, Any, Any]:
    """Solve many k-means problems of one shape, which are shared among the threads.

    Problems of one column get their optimum, with ascending centers. With ``effort="low"``, large
    problems with at least 48 clusters are fitted to a sample of 256 rows per center, as suits the
    codebooks of a product quantizer. Any other result is that of `k_means` with these parameters.

    Parameters
    ----------
    X : array of shape (n_problems, n_samples, n_features), with any strides
    n_clusters : int
    sample_weight : array of shape (n_samples,) or (n_problems, n_samples), optional
    **params
        Those of `KMeans`. Centers given as `init` may also be a stack, with a set for each problem.

    Returns
    -------
    centers : array of shape (n_problems, n_clusters, n_features)
        A problem with too few distinct rows repeats a center, without a warning.
    labels : int32 array of shape (n_problems, n_samples), or None with ``compute_labels=False``
    inertia : array of shape (n_problems,), or None with ``compute_labels=False``

    Examples
    --------
    >>> import numpy as np
    >>> from kmfast import k_means_many
    >>> matrix = np.array([[1, 3, 8, 10], [5, 0, 5, 2]])
    >>> centers, labels, inertia = k_means_many(matrix[:, :, None], 2)
    >>> np.take_along_axis(centers[:, :, 0], labels, 1).tolist()
    [[2.0, 2.0, 9.0, 9.0], [5.0, 1.0, 5.0, 1.0]]
    """
    k = check_int("n_clusters", n_clusters, 1)
    model = KMeans(k, **params)
    model._check_params()
    options, X = model._make_fit_options(), _as_stack(X)
    count, n, d = X.shape
    if k > n:
        raise ValueError(f"n_samples={n} should be >= n_clusters={k}.")
    weights = _as_weight_stack(sample_weight, count, n)
    has_init_stack = options.init.method is InitMethod.EXPLICIT and np.ndim(model.init) == 3
    if has_init_stack and len(model.init) != count:
        raise ValueError(f"init has centers for {len(model.init)} problems, but X has {count}.")
    results = StackResults.allocate_for(X, k, options.compute_labels)

    def fit_problem(index: int, pool: ThreadPool) -> None:
        init = options.init._replace(value=model.init[index]) if has_init_stack else options.init
        try:
            rows = load_in_memory(
                X[index], None if weights is None else weights[index], model.metric, pool
            )
            problem_options = choose_codebook_preset(rows.info, options._replace(init=init))
            state = run_fit(rows, problem_options, seeds[index])
        except ValueError as error:
            raise ValueError(f"In problem {index}: {error}") from error
        results.centers[index] = state.centers
        if options.compute_labels:
            results.labels[index] = state.result.labels.values
            results.inertia[index] = state.result.compute_user_inertia()
        progress.add_steps()

    with make_pool(model.n_threads) as pool, Progress(model.progress) as progress:
        progress.start_phase(f"{count} problems")
        info = DatasetInfo(n, d, n * d, n, is_cosine=model.metric == "cosine")
        if options.uses_default_init and has_exact_solution(info, options):
            solve_column_stack(X, weights, is_column_exact(n, options), results, pool, progress)
        else:
            seeds = make_seeds(model.random_state, count)
            run_fits_in_parallel(fit_problem, count, n * d, k, pool)
    centers, labels, inertia = results
    return (centers, labels, inertia) if options.compute_labels else (centers, None, None)


def _as_stack(X: Any) -> Array:
    check_in_memory(X)
    if np.ma.is_masked(X):
        index = np.argwhere(np.ma.getmaskarray(X))[0].tolist()
        raise ValueError(f"X has a masked value at {index}. {IMPUTE_ADVICE}")
    if isinstance(X, (list, tuple)) and len(shapes := set(map(np.shape, X))) > 1:
        raise ValueError(f"The problems must be of one shape, but have {sorted(shapes)[:2]}.")
    if len(shape := np.shape(X)) != 3:
        advice = " To cluster the values of each row, pass X[:, :, None]." * (len(shape) == 2)
        raise ValueError(
            f"X must be a 3-D stack of problems x rows x columns, got the shape {shape}.{advice}"
        )
    if 0 in shape:
        raise ValueError(f"X is empty: it has the shape {shape}.")
    return as_numbers(np.asarray(X), "X")


def _as_weight_stack(weights: Any, count: int, n: int) -> Array | None:
    if weights is None:
        return None
    if np.ndim(weights) < 2:
        stack = np.broadcast_to(np.asarray(as_weights(weights, n)), (count, n))
    elif np.shape(weights) != (count, n):
        raise ValueError(
            f"sample_weight has the shape {np.shape(weights)}, but X has {count} problems of "
            f"{n} rows."
        )
    else:
        stack = np.empty((count, n))
        for index, row_weights in enumerate(np.asanyarray(weights)):
            try:
                stack[index] = as_weights(row_weights, n)
            except ValueError as error:
                raise ValueError(f"In problem {index}: {error}") from error
    if not (has_weight := stack.any(1)).all():
        raise ValueError(
            f"In problem {has_weight.argmin()}: Every row has a sample weight of zero."
        )
    return stack
