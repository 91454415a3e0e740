"""Converts `size_min` and `size_max` to limits per cluster, and rejects infeasible ones."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Array

MAX_ROWS = 2**30  # the solver indexes rows and their pieces in 32 bits
WEIGHT_TOLERANCE = 1e-12  # by which a total of fractional weights may exceed its limit


class Limits(NamedTuple):
    low: Array
    high: Array
    weights: Array | None  # in the limits' units. None if the limits count rows
    weighted_rows: Array | None  # the rows that have weight, unless all do
    is_even: bool = False  # whether loads need only be as even as possible


def as_limits(size_min: Any, size_max: Any, k: int, n: int, weights: Array | None) -> Limits:
    """Validate `size_min` and `size_max`. Equal `weights` give limits in rows, which are exact."""
    if n > MAX_ROWS:
        raise ValueError(f"X has {n:,} rows; with size limits the maximum is {MAX_ROWS:,}.")
    low, high = _as_limit("size_min", size_min, k, 0), _as_limit("size_max", size_max, k, np.inf)
    if (low > high).any():
        j = int(np.argmax(low > high))
        raise ValueError(f"size_min={low[j]:.12g} is above size_max={high[j]:.12g} in cluster {j}.")
    weighted_rows = None if weights is None or weights.all() else np.flatnonzero(weights)
    positive = np.ones(1) if weights is None else weights[weights > 0]
    if not len(positive):
        raise ValueError("Every row has a sample weight of zero.")
    is_even = size_min is None and size_max is None
    n = n if weighted_rows is None else len(weighted_rows)
    min_weight, max_weight = positive.min(), positive.max()
    scale = math.ldexp(1, min(1 - math.frexp(max_weight)[1], 1000))
    if weights is not None and is_even and min_weight < max_weight:
        weights = _cap_weights(weights * scale, k)
        load = np.full(k, weights.sum() / k)
        return Limits(load, load, weights, weighted_rows, True)
    if is_even:
        return Limits(np.full(k, n // k), np.full(k, -(-n // k)), None, weighted_rows)
    if high.min() < min_weight:
        raise ValueError(
            f"size_max={high.min():.12g} of cluster {high.argmin()} is less than "
            + ("one row." if weights is None else f"the smallest weight, {min_weight:.12g}.")
        )
    if weights is not None and max_weight > high.max():
        raise ValueError(
            f"Row {weights.argmax()} weighs {max_weight:.12g}, above size_max={high.max():.12g}. "
            "Rows are not split."
        )
    if np.count_nonzero(low) > n:
        raise ValueError(f"size_min asks for {np.count_nonzero(low)} clusters, of only {n} rows.")
    with np.errstate(over="ignore"):
        if weights is None or min_weight == max_weight:
            low = np.ceil(low / max_weight * (1 - WEIGHT_TOLERANCE))
            high = np.floor(high / max_weight * (1 + WEIGHT_TOLERANCE))
            _check_totals(
                low, high, n, "rows" + f" of weight {max_weight:.12g}" * bool(max_weight != 1)
            )
            return Limits(low, np.minimum(high, n + 1), None, weighted_rows)
        if (positive == np.rint(positive)).all():
            low, high = np.ceil(low), np.floor(high)
        _check_totals(low, high, positive.sum(), "in weight")
        weights = weights * scale
        return Limits(
            low * scale, np.minimum(high * scale, 2 * weights.sum()), weights, weighted_rows
        )


def _as_limit(name: str, value: Any, k: int, default: float) -> Array:
    values = np.asarray(default if value is None else value)
    if values.dtype.kind not in "iuf" or not (values >= 0).all():
        raise ValueError(
            f"The {name!r} parameter must be None, a number of at least 0, or one for each "
            f"cluster, got {value!r:.200}."
        )
    if values.shape not in ((), (k,)):
        raise ValueError(f"{name} has the shape {values.shape}, but there are {k} clusters.")
    return np.full(k, values, np.float64)


def _check_totals(low: Array, high: Array, total: float, unit: str) -> None:
    clusters, actual = f"over n_clusters={len(low)}", f"X's {total:.12g} {unit}."
    if high.sum() < total * (1 - WEIGHT_TOLERANCE):
        raise ValueError(f"sum(size_max)={high.sum():.12g} {clusters} is less than {actual}")
    if low.sum() > total * (1 + WEIGHT_TOLERANCE):
        raise ValueError(f"sum(size_min)={low.sum():.12g} {clusters} is more than {actual}")
    if (low > high).any():
        j = int(np.argmax(low > high))
        raise ValueError(f"No whole rows add up to between size_min and size_max in cluster {j}.")


def _cap_weights(weights: Array, k: int) -> Array:
    """A row heavier than the mean load gets a cluster to itself, so it counts as that load."""
    ordered = np.sort(weights[weights > 0])
    count = min(k, len(ordered))
    mean_loads = ordered.cumsum()[::-1][:count] / (count - np.arange(count))
    return np.minimum(weights, mean_loads.min())
