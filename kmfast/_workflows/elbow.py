"""Finds the elbow of an inertia curve."""

import numpy as np

from .._runtime.types import Array

# Minimum ratio of the log-log slopes before and after an elbow. Unimodal data reaches 2, and
# overlapping groups 2.5.
MIN_SLOPE_RATIO = 2.2
INERTIA_NOISE = 0.02  # from local optima, as a fraction of the decrease in log inertia from k / 2


def find_elbow(counts: Array, inertia: Array) -> int | None:
    """Return the interior value of the ascending `counts` at which `inertia` bends most, or None.

    Without groups the inertia is close to a power of k, whose log-log slope is constant.
    """
    counts, inertia = counts[is_finite := np.isfinite(inertia)], inertia[is_finite]
    if len(counts) < 3 or not inertia[0]:
        return None
    # An increase is a local optimum, and values below the floor are rounding errors.
    log_inertia = np.log(np.maximum(np.minimum.accumulate(inertia) / inertia[0], 1e-24))
    log_counts = np.log(counts)
    elbow, best_ratio = None, MIN_SLOPE_RATIO
    for index, k in enumerate(counts[1:-1].tolist(), 1):
        # Use the slopes to all counts within a factor of 2, for robustness to one irregular step.
        first = min(int(np.searchsorted(counts, k / 2)), index - 1)
        last = max(int(np.searchsorted(counts, 2 * k, "right")) - 1, index + 1)
        drops, spans = np.abs(log_inertia - log_inertia[index]), np.abs(log_counts - np.log(k))
        drops[last] += INERTIA_NOISE * drops[first]
        before = drops[first:index] / spans[first:index]
        after = drops[index + 1 : last + 1] / spans[index + 1 : last + 1]
        if after.any() and (ratio := np.sqrt(before[-1] * before.min()) / after.max()) > best_ratio:
            elbow, best_ratio = k, ratio
    return elbow
