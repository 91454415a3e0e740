"""scikit-learn's two k-means functions."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.extreme_values import encode_extreme_values
from .._data.load import check_row_count, load_in_memory
from .._runtime.types import Array, Seed
from .._stages.kmeanspp import select_rows_greedily
from .._validation.params import check_flag, check_int, get_thread_local_rng, make_pool
from .kmeans import KMeans


def k_means(
    X: Any,
    n_clusters: int | str,
    *,
    sample_weight: Any = None,
    return_n_iter: bool = False,
    **params: Any,
) -> tuple[Any, ...]:
    """Fit a `KMeans`, whose other parameters can all be given.

    Returns the centers, the labels and the inertia, and with `return_n_iter` the iterations.
    With `compute_labels=False`, the labels and the inertia are None.

    Examples
    --------
    >>> from kmfast import k_means
    >>> centers, labels, inertia = k_means([[0, 0], [0, 2], [9, 0], [9, 2]], 2, random_state=0)
    >>> centers[labels].tolist(), inertia
    ([[0.0, 1.0], [0.0, 1.0], [9.0, 1.0], [9.0, 1.0]], 4.0)
    """
    check_flag("return_n_iter", return_n_iter)
    model = KMeans(n_clusters, **params).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, vars(model).get("labels_"), vars(model).get("inertia_")
    return (*result, model.n_iter_) if return_n_iter else result


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
    metric: str = "euclidean",
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Select rows of X as centers by greedy k-means++, with scikit-learn's random draws.

    Each center is the best of `n_local_trials` candidates, ``2 + log(n_clusters)`` by default.
    `x_squared_norms` is not needed, and only its length is checked.

    Returns the centers, as a dense array, and their rows' indices.

    Examples
    --------
    >>> from kmfast import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0, 0], [0, 0], [9, 2]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0, 0.0], [9.0, 2.0]]
    """
    n_clusters = check_int("n_clusters", n_clusters, 1)
    n_local_trials = check_int("n_local_trials", n_local_trials, 1, alternatives=[None])
    rng = get_thread_local_rng(random_state)
    with make_pool(n_threads) as pool:
        rows = load_in_memory(X, sample_weight, metric, pool)
        check_row_count(rows, n_clusters)
        if (
            x_squared_norms is not None
            and (length := len(np.atleast_1d(x_squared_norms))) != rows.n_rows
        ):
            raise ValueError(
                f"The length of x_squared_norms {length} should be equal to the length of "
                f"n_samples {rows.n_rows}."
            )
        encoded = encode_extreme_values(rows, n_clusters, rng)
        indices = select_rows_greedily(
            encoded[0] if encoded else rows, n_clusters, rng, n_local_trials
        )
    centers = rows.get_rows_as_centers(indices)
    return centers.toarray() if sp.issparse(centers) else centers, indices
