"""A fit for each of several k, from one phase one, and the scores that compare them."""

from typing import NamedTuple

import numpy as np

from .._assign import check_assign_options
from .._data.distances import compute_sq_distances, compute_sq_distances_to, iterate_chunks
from .._data.load import check_row_count, make_partition
from .._data.partition import Partition
from .._data.sampling import compute_variance
from .._plan.executor import execute_plan
from .._plan.observers import ProgressObserver
from .._plan.options import FitOptions
from .._plan.sweep import plan_shared_fit, plan_shared_stages
from .._runtime.progress import Progress
from .._runtime.threads import ThreadPool
from .._runtime.types import Array, Matrix, Seed
from .._stages.state import FitState
from .._validation.params import make_rng
from .batch import make_seeds, run_fits_in_parallel
from .fit import run_fit
from .silhouette import Silhouettes


class ScoredFit(NamedTuple):
    state: FitState  # without its labels
    weights: Array  # in working units
    sizes: Array
    inertia: float
    calinski_harabasz: float
    davies_bouldin: float


def run_sweep(
    rows: Partition, counts: list[int], options: FitOptions, seed: Seed, progress: Progress
) -> tuple[list[ScoredFit], Array, Array, Array]:
    """Return the fits, labels, silhouettes and standard errors for the ascending `counts`."""
    check_row_count(rows, max_count := counts[-1])
    check_assign_options(rows, options.assign, max_count)
    rng = make_rng(seed := make_seeds(seed, 1)[0])
    options = options._replace(n_clusters=max_count, compute_labels=True)
    shared = [  # the state after phase one, and one with the sample that the fits converge on
        execute_plan(plan, rows, FitState(rng), [ProgressObserver(progress)])
        for plan in plan_shared_stages(rows.info, options)
    ]
    compute_variance(rows)  # which caches the rows' spread for all fits
    unit_weight = rows.scaling.weight_scale  # a weight of 1, or the smallest if that is less
    if rows.weights is not None:
        unit_weight = rows.weights.min(initial=unit_weight, where=rows.weights > 0)
    labels = np.empty((len(counts), rows.n_rows), np.min_scalar_type(max_count))
    fits: list = [None] * len(counts)

    def fit_count(task_index: int, pool: ThreadPool) -> None:
        index = len(counts) - 1 - task_index  # the slowest first
        dataset, fit_options = rows.with_pool(pool), options._replace(n_clusters=counts[index])
        if shared:
            state = _fit_from_shared(dataset, fit_options, shared, FitState(make_rng(seed)))
        else:
            state = run_fit(dataset, fit_options, seed)
        result, state.cache.result = state.result, None
        labels[index] = result.labels.values
        scores = _compute_scores(dataset, result.centers, result.labels.values, unit_weight)
        inertia = result.compute_user_inertia()
        fits[index] = ScoredFit(state, result.weights, result.sizes, inertia, *scores)
        progress.add_steps()

    progress.start_phase(f"{len(counts)} fits")
    run_fits_in_parallel(fit_count, len(counts), rows.n_values, max_count, rows.pool)
    progress.start_phase("silhouettes")
    silhouettes = Silhouettes(rows, labels, [fit.weights for fit in fits], unit_weight)
    return fits, labels, *silhouettes.estimate_scores(fits[-1].state.centers, rng)


def _fit_from_shared(
    rows: Partition, options: FitOptions, shared: list[FitState], state: FitState
) -> FitState:
    samples = [each.sample and each.sample.with_pool(rows.pool) for each in shared]
    plans = plan_shared_fit(rows.info, (samples[0] or rows).info, options, len(shared) > 1)
    state.candidates = shared[0].candidates
    for plan, sample in zip(plans, [*samples, None], strict=True):
        state.sample, state.stage_index = sample, 0
        execute_plan(plan, rows, state)
    state.release_assigner()
    return state


def _compute_scores(
    rows: Partition, centers: Matrix, labels: Array, unit_weight: float
) -> tuple[float, float]:
    """Return the Calinski-Harabasz and Davies-Bouldin scores, about the clusters' exact means."""
    k, scaling = centers.shape[0], rows.scaling._replace(cosine=False)
    sums, weights = rows.compute_sums(labels, k)
    if len(used := np.flatnonzero(weights)) < 2:
        return np.nan, np.nan
    if rows.scaling.cosine:
        scaling = scaling._replace(magnitude=1)
    centers = centers.astype(np.float64)
    means = make_partition(centers, None, scaling, rows.pool).compute_means(sums, weights, centers)[
        0
    ]
    sq_distances = rows.compute_assigned_sq_distances(means, labels)
    within_inertia = (
        sq_distances.sum() if rows.weights is None else (sq_distances * rows.weights).sum()
    )
    distances = rows.apply_weights(np.sqrt(sq_distances, sq_distances))
    radii = np.bincount(labels, distances, k)[used] / weights[used]
    points = make_partition(means[used], weights[used], scaling, rows.pool)
    mean = points.compute_means(points.compute_total()[0], weights.sum(keepdims=True), means[:1])[0]
    between_inertia = points.apply_weights(compute_sq_distances_to(points, mean)).sum()
    max_ratios = np.empty(len(used))
    for part, chunk in iterate_chunks(points, len(used)):
        separations = np.sqrt(compute_sq_distances(chunk, points.X))
        separations[separations == 0] = np.inf
        max_ratios[part] = ((radii[part, None] + radii) / separations).max(1)
    with np.errstate(over="ignore"):
        dof_ratio = (rows.total_weight / unit_weight - len(used)) / (len(used) - 1)
        return (
            between_inertia / within_inertia * dof_ratio if within_inertia else np.inf,
            max_ratios.mean(),
        )
