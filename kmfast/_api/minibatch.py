"""`MiniBatchKMeans`: k-means from small batches and from streams."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from .._assign.base import count_clusters
from .._assign.local import assign_rows
from .._data.base import LocalLabels
from .._data.load import load_in_memory
from .._data.partition import Partition
from .._data.sources import MemorySource
from .._plan.options import BatchOptions, FitOptions, InitMethod
from .._plan.presets import MINIBATCH_N_INIT_FOR_RANDOM
from .._runtime.types import Matrix, Seed
from .._stages.stream import Stream
from .._validation.csr import as_dtype
from .._validation.params import check_flag, check_int, check_real, make_pool, make_rng
from .._workflows.fit import run_fit
from .._workflows.predict import MAX_CLUSTERS, Query
from .attributes import make_feature_attributes, warn_of_empty_clusters
from .base import Model

# The keys of the pickled attribute `_stream`, and the fields of `Stream` that they hold.
STREAM_SCHEMA = {
    "means": "means",  # None if they equal the centers
    "counts": "counts",
    "random": "rng",
    "n_rows": "n_rows",
    "least_cost": "min_merge_cost",
    "least_square": "min_mean_sq_distance",
}


class MiniBatchKMeans(Model):
    """K-means from small batches, as a replacement for `sklearn.cluster.MiniBatchKMeans`.

    Use it for streams. On data that can be read several times, `KMeans` gives a lower inertia.
    `fit` starts with up to ten of Lloyd's iterations on a sample, and ends there if X is so small
    that the sample is all of it.

    Parameters
    ----------
    n_clusters : int, default=8
    init, random_state, metric, n_threads, progress, verbose
        As in `KMeans`.
    max_iter : int, default=100
        The maximum number of batches, in passes over X.
    batch_size : int, default=1024
    compute_labels : bool, default=True
        Label all of X at the end. Otherwise `inertia_` is an estimate and `labels_` is not set.
    tol : float, default=0
        As in `KMeans`, for the shift in one step. 0 turns the test off.
    max_no_improvement : int or None, default=10
        Stop after this many consecutive steps without a new minimum of the smoothed batch inertia.
    init_size : int or None, default=None
        Rows drawn for the initialization. With None, a two-phase initialization draws its own
        sample, and the others get three batches or three rows per center.
    n_init : int or "auto", default="auto"
        Initializations tried; only the best is run. "auto" is 3 for "random" or a callable, else 1.
    reassignment_ratio : float, default=0.01
        0 turns swaps off. Otherwise a center moves to a batch's distant rows if that gains more
        than merging it with a neighbor costs. One without rows is moved at no cost after
        ``10 / reassignment_ratio`` rows per center.

    Attributes
    ----------
    cluster_centers_, sparse_centers_, labels_, inertia_, n_clusters_, n_features_in_
        As in `KMeans`. After `partial_fit` the labels and the inertia are the last batch's.
    n_steps_ : int
        Batches used, or the number that the iterations on all of a small X amount to.
    n_iter_ : int
        The passes over X that `fit`'s batches amount to.

    Examples
    --------
    >>> from kmfast import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, random_state=0)
    >>> for batch in ([[0, 0], [9, 0]], [[0, 2], [9, 2]]):
    ...     _ = model.partial_fit(batch)
    >>> sorted(model.cluster_centers_.tolist())
    [[0.0, 1.0], [9.0, 1.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "two-phase",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        n_threads: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.n_threads = n_threads
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X from random batches of it."""
        with self._start_fit(MemorySource(X), sample_weight) as (rows, attributes, observers):
            options = self._make_fit_options(is_streaming=False)
            state = run_fit(rows, options, self.random_state, observers)
            assert state.stream and state.n_batches is not None and isinstance(rows, Partition)
            n_drawn = state.n_batches * min(int(self.batch_size), rows.n_rows)
            attributes |= {"n_iter_": -(-n_drawn // rows.n_rows), "n_steps_": state.n_batches}
            if result := state.cache.result:
                attributes["inertia_"] = result.compute_user_inertia()
                attributes |= {"labels_": result.labels.values} if self.compute_labels else {}
            else:
                attributes["inertia_"] = state.inertia_estimate
            # An explicit center may be meant for later batches.
            if options.init.method is not InitMethod.EXPLICIT and (
                result or state.stream.has_redundant_centers(rows.dtype)
            ):
                labels = result.labels.values if result else assign_rows(rows, state.centers)
                warn_of_empty_clusters(count_clusters(rows, labels, options.n_clusters)[1], None, 3)
        self._commit_stream(state.stream, as_dtype(state.stream.means, rows.dtype), attributes)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step, with all of X as the batch. The first call also initializes from it."""
        self._check_params()
        with make_pool(self.n_threads) as pool:
            if vars(self).keys().isdisjoint(["cluster_centers_", "sparse_centers_"]):
                self._check_center_columns(X)
                rows = load_in_memory(X, sample_weight, self.metric, pool)
                attributes, dtype = make_feature_attributes(X, rows.n_features), rows.dtype
                state = run_fit(rows, self._make_fit_options(is_streaming=True), self.random_state)
                rows, stream = rows.rescale_for_centers(state.center_magnitude), state.stream
                assert stream is not None
            else:
                rows, centers = Query(X, self._make_predictor(), pool).load_rows(sample_weight)
                stream, dtype = self._restore_stream(centers), centers.dtype
                if rows.scaling.magnitude > float(np.finfo(dtype).max) and self.metric != "cosine":
                    raise ValueError(f"X contains a value too large for the {dtype} centers.")
                names = vars(self).keys() & {"feature_names_in_", "n_iter_"}
                attributes = {name: vars(self)[name] for name in names}
            stream.update_from_batch(rows, self.reassignment_ratio)
            attributes["n_features_in_"] = rows.n_features
            attributes["n_steps_"] = vars(self).get("n_steps_", 0) + 1
            centers = as_dtype(stream.means, dtype)
            if self.compute_labels:
                labels = LocalLabels(rows, assign_rows(rows, centers))
                attributes |= {
                    "labels_": labels.values,
                    "inertia_": labels.compute_user_inertia(centers),
                }
        self._commit_stream(stream, centers, attributes)
        return self

    def _make_fit_options(self, *, is_streaming: bool) -> FitOptions:
        batches = BatchOptions(
            int(self.batch_size), int(self.init_size or 0), self.max_no_improvement,
            self.reassignment_ratio, is_streaming,
        )  # fmt: skip
        return self._make_options(MINIBATCH_N_INIT_FOR_RANDOM)._replace(batches=batches)

    def _commit_stream(self, stream: Stream, centers: Matrix, attributes: dict[str, Any]) -> None:
        stored = {key: getattr(stream, name) for key, name in STREAM_SCHEMA.items()}
        stored["means"] = None if centers is stream.means else stream.means
        self._commit_fit(centers, attributes | {"_stream": stored})

    def _restore_stream(self, centers: Matrix) -> Stream:
        """Return the stored stream, with `centers`, which the user may have edited."""
        k, stored = centers.shape[0], vars(self).get("_stream")
        if stored is None or len(stored["counts"]) != k:
            return Stream(centers.astype(np.float64), np.zeros(k), make_rng(self.random_state))
        fields = {STREAM_SCHEMA[key]: value for key, value in stored.items()}
        fields["means"] = _restore_float64_means(centers, stored["means"])
        return Stream(**fields)

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 0 and "_counts" in state:
            state["_stream"] = {
                "means": None,
                "counts": state.pop("_counts"),
                "random": state.pop("_random"),
                "n_rows": state.pop("_rows_unchecked"),
            }
        return state

    def _check_params(self) -> None:
        super()._check_params()
        check_int("n_clusters", self.n_clusters, 1, MAX_CLUSTERS)
        check_real("tol", self.tol)
        check_int("batch_size", self.batch_size, 1)
        check_flag("compute_labels", self.compute_labels)
        check_int("max_no_improvement", self.max_no_improvement, 0, alternatives=[None])
        check_int("init_size", self.init_size, 1, alternatives=[None])
        check_real("reassignment_ratio", self.reassignment_ratio)


def _restore_float64_means(centers: Matrix, means: Matrix) -> Matrix:
    """Return the float64 `means` behind float32 `centers`, except for values that were edited."""
    if means is None or means.shape != centers.shape:
        return centers.astype(np.float64, copy=False)
    if isinstance(centers, np.ndarray):
        means = means if isinstance(means, np.ndarray) else means.toarray()
        return np.where(means.astype(np.float32) == centers, means, centers)
    means = sp.csr_array(means)
    parts = [(m.indptr, m.indices, m.data.astype(np.float32)) for m in (means, centers)]
    return means if all(map(np.array_equal, *parts)) else centers.astype(np.float64)
