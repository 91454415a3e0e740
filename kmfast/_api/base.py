"""The methods of a fitted model, and scikit-learn's estimator protocol, for every estimator."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from .._assign.time_steps import TimeSteps
from .._data.base import Dataset
from .._data.load import METRICS, load_centers
from .._data.sources import RowSource, is_lazy, open_source
from .._plan import presets
from .._plan.observers import Observer, ProgressObserver, VerbosePrinter
from .._plan.options import FitOptions, InitMethod, parse_init
from .._runtime import isa
from .._runtime.persistence import Stored
from .._runtime.progress import Progress
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix
from .._validation.frames import is_frame
from .._validation.params import (
    check_choice,
    check_count,
    check_flag,
    check_int,
    check_seed,
    make_pool,
)
from .._workflows.predict import (
    Predictor,
    compute_score,
    predict_labels,
    search_centers,
    search_rows,
    transform_rows,
)
from .attributes import check_same_columns, get_column_names, make_feature_attributes
from .export import export_centers
from .two_phase import TwoPhase

FITTED_ATTRIBUTES = frozenset({
    "algorithm_", "cluster_centers_", "cluster_sizes_", "converged_", "feature_names_in_",
    "history_", "inertia_", "labels_", "n_clusters_", "n_features_in_", "n_iter_", "n_steps_",
    "prices_", "sparse_centers_",
})  # fmt: skip
CENTER_PARAMS = ("init", "fixed_centers")  # parameters that may hold centers
NESTED_PARAMS = ("init", "time_steps")  # parameters that may be frozen dataclasses


class Model(Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    init: Any
    n_init: int | str
    max_iter: int
    verbose: int
    random_state: Any
    metric: str
    n_threads: int | None
    progress: bool

    @classmethod
    def from_centers(cls, centers: Any, *, metric: str = "euclidean") -> Self:
        """Return a model that predicts, transforms and scores with these centers, dense or sparse.

        The centers are copied. A DataFrame's columns become the feature names.
        """
        check_choice("metric", metric, METRICS)
        with ThreadPool(None) as pool:
            centers_copy = load_centers(centers, metric == "cosine", pool, "centers")[0].copy()
        model = cls(n_clusters=centers_copy.shape[0], metric=metric)
        model._commit_fit(centers_copy, make_feature_attributes(centers, centers_copy.shape[1]))
        return model

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's label."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if "labels_" in vars(self) else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        """Return the index of each row's nearest center, the lowest on a tie."""
        state = self.__dict__
        if self.metric == "euclidean" and "feature_names_in_" not in state:
            # Fast path: for a small X, assignment costs less than the validation of a query.
            centers = state.get("cluster_centers_")
            labels = isa.core.assign_small_batch(X, centers, make_pool(self.n_threads))
            if labels is not None and X.shape[1] == state.get("n_features_in_"):
                return labels
        return predict_labels(open_source(X), self._make_predictor())

    def transform(self, X: Any) -> Any:
        """Return each row's distance to each center: Euclidean, or 1 - cos."""
        return transform_rows(X, self._make_predictor())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of X: higher is better."""
        return compute_score(X, sample_weight, self._make_predictor())

    def nearest_centers(self, X: Any, n: int = 1) -> tuple[Any, Any]:
        """Find the n nearest centers of each row, without the memory that `transform` takes.

        Parameters
        ----------
        X : array, frame, sparse matrix or Dask collection
        n : int from 1 to the number of centers, default=1

        Returns
        -------
        distances : array of shape (n_samples, n)
            In `transform`'s units and dtype. Both results are lazy for Dask.
        indices : int32 array of shape (n_samples, n)
            Nearest first by float64 distance, the lowest index on a tie.

        Examples
        --------
        >>> from kmfast import KMeans
        >>> KMeans.from_centers([[0], [4], [9]]).nearest_centers([[5]], 2)
        (array([[1., 4.]]), array([[1, 2]], dtype=int32))
        """
        n = check_count(n, np.shape(self._get_centers())[0], "centers")
        distances, indices = search_centers(X, n, self._make_predictor())
        return distances, indices

    def nearest_rows(
        self, X: Any, n: int = 1, *, members_only: bool = False
    ) -> tuple[Array, Array]:
        """Find the n rows of X nearest to each center.

        Parameters
        ----------
        X : array, frame, sparse matrix or Dask collection
        n : int from 1 to the number of rows, default=1
        members_only : bool, default=False
            If true, only the rows that `predict` assigns to the center count, as suits a
            cluster's typical rows. If there are fewer than n, the remaining entries have
            index -1 and distance inf.

        Returns
        -------
        distances : array of shape (n_clusters, n)
            In `transform`'s units and dtype. Both results are NumPy arrays, for Dask too.
        indices : int64 array of shape (n_clusters, n)
            Positions in X, nearest first by float64 distance, the lowest on a tie.

        Examples
        --------
        >>> from kmfast import KMeans
        >>> KMeans.from_centers([[0], [9]]).nearest_rows([[7], [1], [10]], 2)[1].tolist()
        [[1, 0], [2, 0]]
        >>> model = KMeans.from_centers([[0], [9]])
        >>> model.nearest_rows([[7], [1], [10]], 2, members_only=True)[1].tolist()
        [[1, -1], [2, 0]]
        """
        n = check_int("n", n, 1)
        check_flag("members_only", members_only)
        return search_rows(X, n, members_only, self._make_predictor())

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn `KMeans` with these centers, for tools that require it.

        It has dense copies of the centers, and the feature names, `labels_`, `inertia_` and
        `n_iter_` where this model has them. Its own arithmetic may break a near tie differently.

        If the centers have an offset that would cancel digits in float32, as coordinates and
        timestamps do, the result is a `Pipeline`: a `StandardScaler` that subtracts the offset
        from dense rows, then the `KMeans` with the shifted centers.

        Examples
        --------
        >>> from kmfast import KMeans
        >>> KMeans.from_centers([[0.0], [9.0]]).to_sklearn().predict([[7.0]]).tolist()
        [1]
        """
        centers = self._get_centers()
        if self.metric != "euclidean":
            raise ValueError(
                f"scikit-learn's KMeans has no metric={self.metric!r}. For the same labels, export "
                "KMeans.from_centers(model.cluster_centers_) and give it rows of unit length."
            )
        seed = None if isinstance(self.random_state, np.random.Generator) else self.random_state
        attributes = {
            name: copy.copy(vars(self)[name])
            for name in ("feature_names_in_", "labels_", "inertia_", "n_iter_")
            if name in vars(self) and not is_lazy(vars(self)[name])
        }
        params = {"max_iter": self.max_iter, "random_state": seed}
        return export_centers(centers, params, attributes)

    def _get_centers(self) -> Matrix:
        """Return the dense centers if they exist, since the user may have edited them."""
        for name in ("cluster_centers_", "sparse_centers_"):
            if name in vars(self):
                return vars(self)[name]
        return check_is_fitted(self, "cluster_centers_")  # raises NotFittedError

    def _check_features(self, X: Any) -> None:
        """Call scikit-learn's slower validation only if the columns may differ from the fit's."""
        if "feature_names_in_" not in vars(self):
            if is_frame(X) or X.shape[1] != getattr(self, "n_features_in_", X.shape[1]):
                validate_data(self, X, reset=False, skip_check_array=True)
            return
        names, expected = get_column_names(X), np.asarray(self.feature_names_in_).tolist()
        if names != expected:
            validate_data(self, X, reset=False, skip_check_array=True)
            if names:
                raise ValueError(f"The feature names should match {expected}, in the same order.")

    def _make_predictor(self) -> Predictor:
        centers = self._get_centers()
        return Predictor(centers, self.metric, self.n_threads, self._check_features)

    def _make_options(self, n_init_for_random: int = presets.N_INIT_FOR_RANDOM) -> FitOptions:
        """Parse the validated parameters that the estimators share."""
        params, init, n_init = vars(self), parse_init(self.init), self.n_init
        if init.method is InitMethod.EXPLICIT and n_init not in ("auto", 1):
            message = "Explicit initial center position passed: performing only one init"
            warnings.warn(f"{message}, not n_init={n_init}.", RuntimeWarning, stacklevel=4)
        if init.method is InitMethod.EXPLICIT or n_init == "auto":
            is_random = init.method in (InitMethod.RANDOM, InitMethod.CALLABLE)
            n_init = n_init_for_random if is_random else 1
        return FitOptions(
            n_clusters=0 if params["n_clusters"] == "auto" else int(params["n_clusters"]),
            init=init,
            n_init=int(n_init),
            max_iter=int(self.max_iter),
            tol=None if params["tol"] == "auto" else float(params["tol"]),
            preset=presets.EFFORTS[params.get("effort", "medium")],
            compute_labels=bool(params.get("compute_labels", True)),
            fixed_centers=params.get("fixed_centers"),
        )

    @contextmanager
    def _start_fit(
        self, source: RowSource, sample_weight: Any
    ) -> Iterator[tuple[Dataset, dict[str, Any], list[Observer]]]:
        """Yield the validated rows, the attributes that describe their columns, and observers."""
        self._check_params()
        self._check_center_columns(source.X)
        with make_pool(self.n_threads) as pool, Progress(self.progress) as progress:
            dataset = source.load_dataset(sample_weight, self.metric, pool)
            observers: list[Observer] = [ProgressObserver(progress)] if self.progress else []
            observers += [VerbosePrinter()] if self.verbose else []
            yield dataset, make_feature_attributes(source.schema, dataset.n_features), observers

    def _check_center_columns(self, X: Any) -> None:
        for name in CENTER_PARAMS:
            check_same_columns(name, vars(self).get(name), X)

    def _check_params(self) -> None:
        parse_init(self.init)
        check_int("n_init", self.n_init, 1, alternatives=["auto"])
        check_int("max_iter", self.max_iter, 1)
        if not isinstance(self.verbose, np.bool_):
            check_int("verbose", self.verbose, 0)
        check_seed(self.random_state)
        check_choice("metric", self.metric, METRICS)
        check_flag("progress", self.progress)

    def _commit_fit(self, centers: Matrix, attributes: dict[str, Any]) -> None:
        """Replace the previous fit atomically, so that an interrupt cannot mix the two."""
        name = "cluster_centers_" if isinstance(centers, np.ndarray) else "sparse_centers_"
        unfitted = {key: value for key, value in vars(self).items() if key not in FITTED_ATTRIBUTES}
        self.__dict__ = unfitted | attributes | {name: centers, "n_clusters_": centers.shape[0]}

    def __getattr__(self, name: str) -> Any:
        # Not a property, which `inspect.getmembers` and so a notebook's display would trigger.
        if name == "cluster_centers_" and "sparse_centers_" in vars(self):
            return self.__dict__.setdefault(name, self.sparse_centers_.toarray())
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        """Omit lazy labels, whose graph refers to the data or to a cluster."""
        state = super().__getstate__()
        if is_lazy(state.get("labels_")):
            del state["labels_"]
        if is_lazy(state.get("init")):
            state["init"] = state["init"].compute()
        return state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        for name in NESTED_PARAMS if deep else ():
            if isinstance(option := params.get(name), (TwoPhase, TimeSteps)):
                params |= {f"{name}__{field}": value for field, value in vars(option).items()}
        return params

    def _get_params_html(self, *args: Any, **kwargs: Any) -> Any:
        """scikit-learn compares parameters with their defaults by `np.array_equal`, which raises
        for a sparse matrix and computes a Dask collection. Pass it their `repr` instead."""
        displayed = object.__new__(type(self))
        displayed.__dict__ = dict(vars(self))
        for name in CENTER_PARAMS:
            if sp.issparse(value := vars(self).get(name)) or is_lazy(value):
                setattr(displayed, name, repr(value))
        return super(Model, displayed)._get_params_html(*args, **kwargs)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `init__alpha`, for example, replaces the `TwoPhase` object."""
        for key in [
            key for key in params if key.partition("__")[0] in NESTED_PARAMS and "__" in key
        ]:
            name, _, field = key.partition("__")
            option = params.get(name, getattr(self, name, None))
            option = TwoPhase() if isinstance(option, str) and option == "two-phase" else option
            if isinstance(option, (TwoPhase, TimeSteps)) and field in vars(option):
                params[name] = dataclasses.replace(option, **{field: params.pop(key)})
            elif not hasattr(option, "set_params"):
                raise ValueError(f"Invalid parameter {field!r} for {name}={option!r:.60}.")
        return super().set_params(**params)

    @property
    def _n_features_out(self) -> int:
        return np.shape(self._get_centers())[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
