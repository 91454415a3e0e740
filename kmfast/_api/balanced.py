"""`BalancedKMeans`: k-means with limits on the clusters' sizes."""

from typing import Any, Self

import numpy as np

from .._assign.base import AssignOptions
from .._data.dense import DensePartition
from .._data.sources import MemorySource
from .._plan.executor import execute_plan
from .._plan.presets import EFFORTS
from .._runtime.types import Array, Seed
from .._stages.lloyd import LloydSpec
from .._stages.size_limits import EnforceSizeLimits
from .._stages.state import FitState
from .._validation.arrays import as_weights
from .._validation.limits import Limits, as_limits
from .._validation.params import (
    check_choice,
    check_flag,
    check_int,
    check_real,
    make_pool,
    make_rng,
)
from .._workflows.fit import run_fit
from .._workflows.predict import MAX_CLUSTERS, Query
from .attributes import make_history_attributes, warn_of_empty_clusters
from .base import Model


class BalancedKMeans(Model):
    """K-means whose clusters are of equal size, or within given limits.

    `labels_` meets the limits, and is the minimum-cost such assignment to the returned centers.
    With `sample_weight` the limits apply to total weight. Rows are not split, so the assignment may
    then slightly exceed the minimum cost.

    Parameters
    ----------
    n_clusters : int, default=8
    size_min, size_max : number, array of shape (n_clusters,) or None, default=None
        The minimum and maximum row count, or weight, for all clusters or each. With neither, sizes
        are equal to within one row, and weights as even as unsplit rows allow.
    tol : float or "auto", default="auto"
        As in `KMeans`. With "auto", the stop on a small gain applies after any initialization.
    fixed_centers, init, n_init, max_iter, effort, verbose, random_state, copy_x
        As in `KMeans`.
    metric, n_threads, progress
        As in `KMeans`.

    Attributes
    ----------
    prices_ : array of shape (n_clusters,)
        The dual variables, which prove optimality. Each label minimizes squared distance + price.
        A price is positive only where a cluster is full, and negative only where it is at its
        minimum. Under cosine the squared distance is 2 - 2 cos.
        With unequal weights they are the prices if rows could be split.
    cluster_centers_, labels_, inertia_, cluster_sizes_, n_iter_, converged_, history_
        As in `KMeans`, but a label need not be the nearest center, which `predict` gives.
    n_clusters_, n_features_in_, feature_names_in_
        As in `KMeans`.

    Examples
    --------
    >>> from kmfast import BalancedKMeans
    >>> model = BalancedKMeans(2, random_state=0).fit([[0], [1], [2], [9]])
    >>> sorted(model.cluster_centers_.tolist())
    [[0.5], [5.5]]
    >>> model.cluster_sizes_.tolist()
    [2, 2]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: Any = None,
        size_max: Any = None,
        fixed_centers: Any = None,
        init: Any = "two-phase",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        effort: str = "medium",
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        metric: str = "euclidean",
        n_threads: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.fixed_centers = fixed_centers
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.effort = effort
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.metric = metric
        self.n_threads = n_threads
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X: a dense array, a frame or a memory map."""
        with self._start_fit(MemorySource(X), sample_weight) as (rows, attributes, observers):
            options, k = self._make_options(), int(self.n_clusters)
            limits = _load_limits(rows, self.size_min, self.size_max, k, sample_weight)
            options = options._replace(assign=AssignOptions(limits=limits))
            state = run_fit(rows, options, self.random_state, observers)
            labels = state.result.labels.values
            sizes = np.bincount(
                labels if limits.weighted_rows is None else labels[limits.weighted_rows], None, k
            )
            warn_of_empty_clusters(sizes, self.fixed_centers, 3)
            attributes |= make_history_attributes(state) | {
                "labels_": labels,
                "inertia_": state.result.compute_user_inertia(),
                "cluster_sizes_": sizes,
                "prices_": state.prices,
            }
        self._commit_fit(state.centers, attributes)
        return self

    def assign(
        self, X: Any, size_min: Any = None, size_max: Any = None, sample_weight: Any = None
    ) -> Array:
        """Return the cheapest labels for new rows within these limits, for unchanged centers.

        The limits mean what they do in `fit`, so with neither the sizes are equal. The model's own
        are not used, since they were set for another number of rows.

        Examples
        --------
        >>> from kmfast import BalancedKMeans
        >>> model = BalancedKMeans.from_centers([[0], [10]])
        >>> model.assign([[1], [2], [3], [4]], size_max=3).tolist()
        [0, 0, 0, 1]
        """
        with make_pool(self.n_threads) as pool:
            rows, centers = Query(X, self._make_predictor(), pool).load_rows()
            limits = _load_limits(rows, size_min, size_max, centers.shape[0], sample_weight)
            plan = [EnforceSizeLimits(LloydSpec(AssignOptions(limits=limits)))]
            return execute_plan(plan, rows, FitState(make_rng(None), centers)).result.labels.values

    def _check_params(self) -> None:
        super()._check_params()
        check_int("n_clusters", self.n_clusters, 1, MAX_CLUSTERS)
        check_real("tol", self.tol, alternatives=["auto"])
        check_choice("effort", self.effort, EFFORTS)
        check_flag("copy_x", self.copy_x)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


def _load_limits(rows: Any, size_min: Any, size_max: Any, k: int, sample_weight: Any) -> Limits:
    if not isinstance(rows, DensePartition):
        raise ValueError(
            "Size limits need dense X, not sparse. Pass X.toarray(), or apply TruncatedSVD."
        )
    return as_limits(size_min, size_max, k, rows.n_rows, as_weights(sample_weight, rows.n_rows))
