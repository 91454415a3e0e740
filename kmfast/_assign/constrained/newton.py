"""Prices that nearly meet the limits, by damped Newton steps on each item's few cheapest centers.

A step is kept only if the dual rises. No exact result depends on these prices.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime import isa
from ..._runtime.types import Array
from .transport import Transport

MAX_STEPS = 12
MAX_STALLS = 4
STALL_RATIO = 0.8  # a step stalls if it leaves more than this fraction of the violation
# Multiples of a cluster's load over its items' mean margin, which approximates its own slope.
INITIAL_DAMPING = 0.2
MIN_DAMPING = 0.01
TRUST_REGION = 0.5  # of the depth of a cluster's choice lists: the maximum change of its price
MAX_COARSE_FRACTION = 0.1  # of the items, whose scores may be too coarse to use


class Estimate(NamedTuple):
    labels: Array  # by item
    prices: Array
    initial_violation: float  # the fraction of the weight outside the limits, at the input prices
    violation: float


class _Response(NamedTuple):
    changes: Array  # of the prices since the scan, as scores
    prices: Array
    loads: Array
    surplus: Array
    violation: float
    dual: float


def estimate_prices(
    problem: Transport, scan: "isa.core.PricedScan", prices: Array, max_violation: float
) -> Estimate | None:
    """Stop once the violation is at most `max_violation`. Return None for too coarse scores."""
    *lists, n_coarse = scan.find_choices(prices)
    n, k, unit = len(problem.row_indices), len(prices), scan.score_unit
    if n_coarse > MAX_COARSE_FRACTION * n:
        return None
    choices = isa.core.Choices(problem.rows.pool, lists[0], lists[1], problem.weights, k)
    labels, trial_labels, scan_prices = np.empty(n, np.int32), np.empty(n, np.int32), prices
    has_slack = problem.high - problem.low > problem.total / n

    def apply_changes(changes: Array, labels: Array) -> _Response:
        loads, extra = choices.compute_loads(changes.astype(np.float32), labels)
        prices = problem.normalize_prices(scan_prices + changes / unit)
        surplus = loads - problem.get_quotas(prices, loads)
        violation = (int(abs(surplus).sum()) + abs(int(surplus.sum()))) / 2 / problem.total
        # The cost of the labels, minus that at the scan, plus the priced violations.
        dual = extra / unit + (prices * surplus - scan_prices * loads).sum()
        return _Response(changes, prices, loads, surplus, violation, dual)

    first = best = apply_changes(np.zeros(k), labels)
    if first.violation <= max_violation:
        return Estimate(labels, first.prices, first.violation, first.violation)
    margins, depths = map(_fill_missing, choices.compute_mean_extras())
    damping, n_stalls, trial, max_changes = INITIAL_DAMPING, 0, first, TRUST_REGION * depths
    for _ in range(MAX_STEPS):
        if trial is best:
            choices.link_clusters(margins)
            damping_scale = np.maximum(best.loads, problem.total / k) / margins
            damping_scale[has_slack & (best.prices == 0) & (best.surplus == 0)] = np.inf
        step = choices.compute_newton_step(best.surplus * 1.0, damping * damping_scale)
        crosses_zero = has_slack & (np.sign(best.prices + step / unit) * np.sign(best.prices) < 0)
        changes = best.changes + np.where(crosses_zero, -best.prices * unit, step)
        trial = apply_changes(
            np.minimum(np.maximum(changes, -max_changes), max_changes), trial_labels
        )
        n_stalls += trial.violation > STALL_RATIO * best.violation
        if trial.dual > best.dual:
            best, labels, trial_labels = trial, trial_labels, labels
            damping = max(damping / 3, MIN_DAMPING)
        else:
            damping *= 16
        if best.violation <= max_violation or n_stalls == MAX_STALLS:
            break
    return Estimate(labels, best.prices, first.violation, best.violation)


def _fill_missing(means: Array) -> Array:
    """Return `means`, with the median for the clusters that have none."""
    if (is_known := means > 0).all():
        return means
    return np.where(is_known, means, np.median(means[is_known]) if is_known.any() else 1)
