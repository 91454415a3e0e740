"""Builds fitted scikit-learn estimators from centers, for `to_sklearn`."""

import warnings
from typing import Any

import numpy as np

from .._assign.neighbors import find_nearest_centers
from .._data.load import load_centers, load_in_memory
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix

# scikit-learn and ONNX compute |x|² - 2 x·c + |c|², whose rounding error is about eps * |c|².
# These errors are relative to the squared distance from c to the nearest other center.
MAX_NEGLIGIBLE_ERROR = 1e-4
MAX_TOLERATED_ERROR = 1e-2
MIN_ERROR_REDUCTION = 8  # centering data in the unit box gains a factor of 4
MAX_MEASURED_CENTERS = 4096


def export_centers(centers: Matrix, params: dict[str, Any], attributes: dict[str, Any]) -> Any:
    """Return scikit-learn's `KMeans(**params)` with `centers` and the fitted `attributes`.

    If the centers have a large offset, return it in a `Pipeline` that subtracts the offset.
    """
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    with ThreadPool(None) as pool:
        centers = load_centers(centers, False, pool, "cluster_centers_")[0]
        # A float64 model may be exported for float32 rows. The scaler refuses sparse rows, so a
        # sparse model gets it only if its own dtype requires it.
        dtype = np.dtype(np.float32) if isinstance(centers, np.ndarray) else centers.dtype
        centers = centers.copy() if isinstance(centers, np.ndarray) else centers.toarray()
        offset = choose_offset(centers, dtype, pool)
    model = KMeans(len(centers), **params)
    vars(model).update(attributes, cluster_centers_=centers, n_features_in_=centers.shape[1])
    model._n_features_out, model._n_threads = len(centers), pool.size  # its methods read these
    if offset is None:
        return model
    centers -= offset
    scaler = StandardScaler(with_std=False).set_output(transform="default")
    vars(scaler).update(mean_=offset, var_=None, scale_=None, n_features_in_=len(offset))
    if "feature_names_in_" in attributes:
        scaler.feature_names_in_ = vars(model).pop("feature_names_in_")
    return make_pipeline(scaler, model)


def choose_offset(centers: Array, dtype: np.dtype, pool: ThreadPool) -> Array | None:
    """Return the vector to subtract from `centers` and rows of `dtype`, or None if none is needed.

    Warn if no offset makes the labels reliable in the dtype of `centers`.
    """
    if len(centers) < 2:
        return None
    magnitude = float(np.abs(centers).max()) or 1.0
    points = np.divide(centers, magnitude, dtype=np.float64)
    measured = points[:: 1 + len(points) // MAX_MEASURED_CENTERS]
    rows = load_in_memory(measured, None, "euclidean", pool)
    sq_separations = find_nearest_centers(rows, points, 2).distances[:, 1] ** 2
    if not (is_distinct := sq_separations > 1e-200).any():
        return None
    measured, weights = measured[is_distinct], 1 / sq_separations[is_distinct]
    mean = np.average(measured, 0, weights)  # minimizes the sum of the relative errors
    uncentered, centered = (
        (np.square(measured - origin).sum(1) * weights).max() for origin in (0, mean)
    )
    error = uncentered * np.finfo(dtype).eps
    min_reduction = 2 if error > MAX_TOLERATED_ERROR else MIN_ERROR_REDUCTION
    needs_offset = error > MAX_NEGLIGIBLE_ERROR and uncentered > min_reduction * centered
    if (centered if needs_offset else uncentered) * np.finfo(
        centers.dtype
    ).eps > MAX_TOLERATED_ERROR:
        warnings.warn(
            f"Some centers are too close, relative to the range of all centers, for scikit-learn's "
            f"and ONNX's {centers.dtype} distances: the exported model may mislabel their rows."
            + " Export float64 centers, and pass float64 rows."
            * (centers.dtype == np.float32),
            RuntimeWarning,
            stacklevel=4,
        )
    if not needs_offset:
        return None
    # A float32 export rounds the offset, which would shift the rows against the centers. Keep all
    # digits only if float32 cannot resolve the centers in any case.
    offset = mean * magnitude
    with np.errstate(over="ignore"):
        rounded = offset.astype(np.float32)
    is_resolved = np.abs(rounded - offset) / magnitude <= np.ptp(measured, axis=0).max()
    return np.where(is_resolved, rounded, offset).astype(centers.dtype)
