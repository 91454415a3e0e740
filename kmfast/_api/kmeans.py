"""The `KMeans` estimator."""

from typing import Any, Self

from .._assign import ALGORITHMS
from .._assign.base import AssignOptions
from .._assign.time_steps import TimeSteps
from .._data.sources import open_source
from .._plan.options import FitOptions, InitMethod, parse_init
from .._plan.presets import EFFORTS
from .._runtime.types import Seed
from .._validation.params import check_choice, check_flag, check_int, check_real
from .._workflows.fit import run_fit
from .._workflows.predict import MAX_CLUSTERS, Predictor, predict_labels
from .attributes import make_history_attributes, warn_of_empty_clusters
from .base import Model


class KMeans(Model):
    """K-means clustering, as a replacement for `sklearn.cluster.KMeans`.

    Each label is the nearest center by float64 distance, the lowest index on a tie. The algorithm
    and the number of threads never change the result.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" finds the number, and the initial centers, with `select_centers`.
    init : str, TwoPhase, array or callable, default="two-phase"
        "two-phase", "k-means++", "density", "random", a `TwoPhase`, the centers (dense or
        sparse), or a function ``init(X, n_clusters, random_state)`` that returns them. For one
        column, "two-phase" gives the optimum, with ascending centers.
    n_init : int or "auto", default="auto"
        Runs from different initializations; the lowest inertia is kept. "auto" is 10 for
        "random" or a callable, else 1.
    max_iter : int, default=300
    tol : float or "auto", default="auto"
        Stop when the centers' total squared shift is at most `tol` times the mean column variance.
        "auto" is 1e-4, of a variance without outlying clusters. After a two-phase initialization,
        if ``n_clusters * X.size >= 1e8``, it also stops when an iteration lowers the inertia by
        less than about 0.1% ("low") or 0.002% ("medium"). That stop phases in from 1e7.
    effort : "low", "medium" or "high", default="medium"
        "low" is the fastest, and "high" lowers the inertia by the last tenths of a percent. It
        affects only the two-phase initialization.
    compute_labels : bool, default=True
        Otherwise there is no last pass, and no `labels_`, `inertia_` or `cluster_sizes_`.
    fixed_centers : array of shape (m, n_features) or None, default=None
        Centers that never move, dense or sparse. They count in `n_clusters`, and come first in
        `cluster_centers_`, which is float64 if float32 would round them. Centers given as `init`
        may leave them out; otherwise the first m are replaced.
    verbose : int, default=0
        Print each iteration's inertia.
    random_state : int, RandomState, Generator or None, default=None
    copy_x : bool, default=True
        Has no effect: X is never written.
    algorithm : str, default="auto"
        For dense X: "lloyd", "hamerly", "elkan", "circle" or "yinyang". For sparse X: "lloyd",
        "table", "block-max", "inverted-file" or "float64-table"; the other names run as "auto".
    metric : "euclidean" or "cosine", default="euclidean"
    time_steps : TimeSteps or None, default=None
        Per-point update periods, for dense X.
    n_threads : int or None, default=None
        The maximum thread count. None is the number of usable cores, capped by OMP_NUM_THREADS and
        by threadpoolctl's limit.
    progress : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        After a sparse fit it is made from `sparse_centers_` on first use.
    sparse_centers_ : CSR array, after a sparse fit only
    labels_ : int32 array of shape (n_samples,)
    inertia_ : float
        The weighted sum of squared distances to the assigned centers, or of 1 - cos.
    n_iter_ : int
        Exact iterations. The passes of the initialization are not counted.
    converged_ : bool
        Whether no row moved or `tol` was met, rather than a stop by `effort` or `max_iter`.
    n_clusters_, n_features_in_ : int
    algorithm_ : str or None
        The assignment algorithm that ran, or None if `n_iter_` is 0.
    cluster_sizes_ : int array of shape (n_clusters,)
        The rows in each cluster, without those of zero weight.
    history_ : dict of arrays, one entry per iteration
        "n_distances", "n_moved", "shift" (the centers' total squared shift), "seconds".
    feature_names_in_ : array of str, if X had column names

    Examples
    --------
    >>> from kmfast import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist())
    [[0.0, 1.0], [9.0, 1.0]]
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        init: Any = "two-phase",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        effort: str = "medium",
        compute_labels: bool = True,
        fixed_centers: Any = None,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        metric: str = "euclidean",
        time_steps: TimeSteps | None = None,
        n_threads: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.effort = effort
        self.compute_labels = compute_labels
        self.fixed_centers = fixed_centers
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.time_steps = time_steps
        self.n_threads = n_threads
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X: an array, a frame, a sparse matrix, a memory map or a Dask collection."""
        source = open_source(X)
        with self._start_fit(source, sample_weight) as (dataset, attributes, observers):
            state = run_fit(dataset, self._make_fit_options(), self.random_state, observers)
            if result := state.cache.result:
                warn_of_empty_clusters(result.sizes, self.fixed_centers, 3)
            attributes |= make_history_attributes(state)
            attributes["algorithm_"] = state.algorithm
            if result and self.compute_labels:
                predictor = Predictor(state.centers, self.metric, self.n_threads, None)
                labels = (
                    result.labels.values if dataset.local else predict_labels(source, predictor)
                )
                inertia = result.compute_user_inertia()
                attributes |= {
                    "labels_": labels,
                    "inertia_": inertia,
                    "cluster_sizes_": result.sizes,
                }
        self._commit_fit(state.centers, attributes)
        return self

    def _make_fit_options(self) -> FitOptions:
        return self._make_options()._replace(assign=AssignOptions(self.algorithm, self.time_steps))

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 0:
            state |= {"effort": "medium", "compute_labels": True, "fixed_centers": None}
            if "n_iter_" in state:
                state["converged_"] = state["n_iter_"] < state["max_iter"]
        return state

    def _check_params(self) -> None:
        super()._check_params()
        check_int("n_clusters", self.n_clusters, 1, MAX_CLUSTERS, alternatives=["auto"])
        check_real("tol", self.tol, alternatives=["auto"])
        check_choice("effort", self.effort, EFFORTS)
        check_flag("compute_labels", self.compute_labels)
        check_flag("copy_x", self.copy_x)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if not (self.time_steps is None or isinstance(self.time_steps, TimeSteps)):
            raise ValueError(f"'time_steps' must be a TimeSteps or None, got {self.time_steps!r}.")
        init = parse_init(self.init)
        if self.n_clusters == "auto" and not (init.is_default or init.method is InitMethod.DENSITY):
            raise ValueError(
                "n_clusters='auto' finds the initial centers: leave 'init' at its default."
            )
        if self.n_clusters == "auto" and self.fixed_centers is not None:
            raise ValueError("fixed_centers count in n_clusters, so that cannot be 'auto'.")
