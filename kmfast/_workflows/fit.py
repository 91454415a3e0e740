"""Runs a fit: one plan for each of `n_init` runs, of which the best is returned."""

import warnings
from collections.abc import Sequence

import numpy as np

from .._assign import check_assign_options
from .._assign.base import count_clusters
from .._data.base import Dataset, LocalLabels
from .._data.extreme_values import ExtremeValueCodec, encode_extreme_values
from .._data.load import check_row_count, load_fixed_centers, load_initial_centers
from .._plan.executor import execute_plan, plan_and_execute
from .._plan.observers import Observer
from .._plan.options import DEFAULT_INIT, FitOptions, Init, InitMethod, make_fit_rng
from .._plan.planner import plan_fit
from .._runtime.types import Rng, Seed
from .._select_k import SelectCenters
from .._stages.lloyd import AssignLabels, LloydResult, LloydSpec
from .._stages.state import FitState


def run_fit(
    dataset: Dataset, options: FitOptions, seed: Seed, observers: Sequence[Observer] = ()
) -> FitState:
    """Return the final state of the best run. The centers in `options` are not validated yet."""
    rng = make_fit_rng(options, seed)
    check_row_count(dataset, options.n_clusters)
    dataset, options = _load_centers(dataset, options)
    if encoded := encode_extreme_values(dataset, options.n_clusters, rng):
        state = _fit_encoded_rows(dataset, *encoded, options, rng, observers)
    else:
        state = _run_restarts(dataset, options, rng, observers)
    state.center_magnitude = max(state.center_magnitude, dataset.scaling.magnitude)
    return state


def _run_restarts(
    dataset: Dataset, options: FitOptions, rng: Rng, observers: Sequence[Observer]
) -> FitState:
    if options.assign.algorithm == "elkan" and options.n_clusters == 1:
        message = "algorithm='elkan' doesn't make sense for a single cluster, so 'lloyd' runs."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        options = options._replace(assign=options.assign._replace(algorithm="lloyd"))
    first_options = options
    if not options.n_clusters:
        centers = execute_plan([SelectCenters()], dataset, FitState(rng), observers).centers
        options = options._replace(n_clusters=centers.shape[0], init=DEFAULT_INIT)
        first_options = options._replace(init=Init(InitMethod.SELECTED, centers))
    check_assign_options(dataset, options.assign, options.n_clusters)
    n_runs, best = (1 if options.batches else options.n_init, None)  # batch plans have restarts
    for index in range(n_runs):
        for observer in observers:
            observer.on_run_start(index, n_runs)
        run_options = options if index else first_options
        state = plan_and_execute(plan_fit, dataset, run_options, FitState(rng), observers)
        state.release_assigner()
        if best is None or state.result.has_lower_inertia(best.result):
            best = state
    assert best is not None
    return best


def _load_centers(dataset: Dataset, options: FitOptions) -> tuple[Dataset, FitOptions]:
    """Validate `fixed_centers` and explicit initial centers, and rescale `dataset` for them."""
    k, (method, centers) = options.n_clusters, options.init
    if options.fixed_centers is not None:
        fixed_centers, magnitude = load_fixed_centers(dataset, options.fixed_centers, k)
        options = options._replace(fixed_centers=fixed_centers)
        dataset = dataset.rescale_for_centers(magnitude)
    if method is not InitMethod.EXPLICIT:
        return dataset, options
    if not (n_free := k - options.n_fixed):
        return dataset, options._replace(init=Init(method, options.fixed_centers))
    count = n_free if options.n_fixed and np.shape(centers)[:1] == (n_free,) else k
    centers, magnitude = load_initial_centers(dataset, centers, count)
    if options.n_fixed:
        centers = dataset.center_space.stack_rows([options.fixed_centers, centers[-n_free:]])
    return dataset.rescale_for_centers(magnitude), options._replace(init=Init(method, centers))


def _fit_encoded_rows(
    dataset: Dataset,
    encoded_rows: Dataset,
    codec: ExtremeValueCodec,
    options: FitOptions,
    rng: Rng,
    observers: Sequence[Observer],
) -> FitState:
    """Fit `encoded_rows`, then decode the centers and label `dataset`."""
    (method, init), fixed_centers = options.init, options.fixed_centers
    if method is InitMethod.EXPLICIT:
        options = options._replace(init=Init(method, codec.encode_matrix(init)))
    elif method is InitMethod.CALLABLE:
        options = options._replace(init=Init(method, codec.wrap_init_function(init)))
    if fixed_centers is not None:
        options = options._replace(fixed_centers=codec.encode_matrix(fixed_centers))
    state = _run_restarts(encoded_rows, options, rng, observers)
    state.centers = codec.decode_matrix(state.centers)
    if fixed_centers is not None:
        free_centers = state.centers[options.n_fixed :]
        state.centers = dataset.center_space.stack_rows([fixed_centers, free_centers])
    if state.stream:
        state.stream.means = state.centers
    if (rows := dataset.local) and options.assign.limits:
        labels = LocalLabels(rows, state.result.labels.values)
        counts = count_clusters(rows, labels.values, options.n_clusters)
        state.cache.result = LloydResult(state.centers, labels, *counts)
    else:
        labeled = FitState(rng, state.centers, history=state.history)
        state.cache.result = execute_plan([AssignLabels(LloydSpec())], dataset, labeled).result
    return state
