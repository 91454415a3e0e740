"""The fitted attributes and warnings that several estimators share."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from .._runtime.types import Array
from .._stages.state import FitState
from .._validation.frames import get_column_labels, is_frame

HISTORY_KEYS = ("n_distances", "n_moved", "shift", "seconds")


def get_column_names(X: Any) -> list[str] | None:
    """Return a frame's labels if all are strings. scikit-learn 1.6 misses Arrow's and polars'."""
    names = get_column_labels(X) or []
    return names if set(map(type, names)) == {str} else None


def make_feature_attributes(X: Any, n_features: int) -> dict[str, Any]:
    """Return what scikit-learn records of X's columns, without changing a model."""
    if not is_frame(X):
        return {"n_features_in_": n_features}
    recorder = BaseEstimator()
    validate_data(recorder, X, skip_check_array=True)
    if names := get_column_names(X):
        recorder.feature_names_in_ = np.array(names, object)
    return vars(recorder) | {"n_features_in_": n_features}


def check_same_columns(name: str, centers: Any, X: Any) -> None:
    """Raise if `centers`, the value of parameter `name`, and X are frames whose columns differ."""
    actual, expected = get_column_labels(centers), get_column_labels(X)
    if not actual or not expected:
        return
    actual_text, expected_text = list(map(str, actual)), list(map(str, expected))
    # pandas' default labels 0, 1, ... name no column, unless the other frame permutes them.
    is_unnamed = any(labels == list(range(len(labels))) for labels in (actual, expected))
    if is_unnamed and sorted(actual_text) != sorted(expected_text):
        return
    if actual_text != expected_text and actual != expected:
        raise ValueError(f"The columns of {name}, {actual}, should be X's, {expected}.")


def make_history_attributes(state: FitState) -> dict[str, Any]:
    columns = np.array([stats[:4] for stats in state.history]).reshape(-1, 4).T
    history = dict(zip(HISTORY_KEYS, [*columns[:2].astype(np.int64), *columns[2:]], strict=True))
    history["n_moved"][:1] = state.n_weighted_rows
    return {"n_iter_": len(state.history), "converged_": state.is_converged, "history_": history}


def warn_of_empty_clusters(sizes: Array, fixed_centers: Any, stacklevel: int) -> None:
    """Warn if a cluster without a fixed center has size 0 in `sizes`."""
    if not sizes[0 if fixed_centers is None else np.shape(fixed_centers)[0] :].all():
        warnings.warn(
            f"Number of distinct clusters ({(sizes > 0).sum()}) found smaller than "
            f"n_clusters ({len(sizes)}). Possibly due to duplicate points in X.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
