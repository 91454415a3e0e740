"""Turns a dataset's description and the options into a list of stages.

Planning is pure: it reads no rows and draws no random numbers.
"""

from collections.abc import Sequence

from .._assign.base import AssignOptions
from .._data.base import DatasetInfo
from .._stages.allocation import AllocateCenters
from .._stages.base import Condition, PrecisionError, ReplanRequired, Stage
from .._stages.lloyd import AssignLabels, LloydSpec, RunLloyd
from .._stages.minibatch import (
    RestartStream,
    RunMiniBatches,
    RunSampleLloyd,
    StartStream,
    StoreInitialization,
)
from .._stages.samples import DrawByWeight, DrawCoreset, ReleaseSample
from .._stages.size_limits import EnforceSizeLimits
from .._stages.stopping import StopCriterion
from .._stages.swaps import SwapResiduals
from .._stages.tree import BuildTree, ExtractCandidates
from .._stages.update import CenterUpdate
from . import presets
from .initialization import (
    InitPlan,
    plan_flat_candidates,
    plan_initialization,
    plan_tree_candidates,
    plan_two_phase,
)
from .options import BatchOptions, FitOptions, InitMethod


def plan_fit(info: DatasetInfo, options: FitOptions) -> list[Stage]:
    """Plan one run, from the initialization to the labels."""
    if options.batches:
        return _plan_minibatch_fit(info, options, options.batches)
    if options.preset.sample_rows_per_center:
        return _plan_codebook_fit(info, options)
    initialization = plan_initialization(info, options)
    return initialization.stages + plan_iterations(info, options, initialization)


def plan_candidates(info: DatasetInfo, options: FitOptions) -> list[Stage]:
    """Plan phase one alone."""
    if any(isinstance(stage, BuildTree) for stage in plan_two_phase(info, options).stages):
        return [*plan_tree_candidates(info, options), ExtractCandidates(options.n_clusters)]
    return list(plan_flat_candidates(info, options.n_clusters, options.init.value))


def revise_options(options: FitOptions, error: ReplanRequired) -> FitOptions:
    """Return options whose plan does not raise `error`."""
    if isinstance(error, PrecisionError):
        return options._replace(allows_tree=False)
    return options._replace(preset=presets.MEDIUM)


def choose_codebook_preset(info: DatasetInfo, options: FitOptions) -> FitOptions:
    """Replace the low effort by the codebook preset, for a large problem with default options."""
    k, is_default = options.n_clusters, options.uses_default_init and options.tol is None
    is_large = k >= presets.MIN_TREE_CLUSTERS and k * info.n_values >= presets.MIN_CODEBOOK_WORK
    is_suitable = is_default and is_large and options.preset is presets.LOW
    return options._replace(preset=presets.CODEBOOK) if is_suitable else options


def plan_iterations(
    info: DatasetInfo, options: FitOptions, initialization: InitPlan
) -> list[Stage]:
    """Plan the exact passes that follow `initialization`."""
    criterion = _make_stop_criterion(info, options, initialization)
    spec = _make_spec(options, options.max_iter + 1)
    if options.assign.limits:
        return [
            *_plan_allocation(options, initialization, spec),
            RunLloyd(spec, criterion),
            EnforceSizeLimits(spec),
        ]
    stages = _plan_swap_search(initialization, spec, options.fixed_centers, updates_first=True)
    # Without labels, a last pass is still needed to tell whether a cluster stays empty.
    label_condition = (
        None if options.compute_labels or options.n_init > 1 else Condition.WAS_RELOCATED
    )
    assign = AssignLabels(_make_spec(options, 1), run_if=label_condition)
    if not initialization.may_be_final or options.tol is not None:
        return [*stages, RunLloyd(spec, criterion), assign]
    # The labels may show an empty cluster, which only iterations fill.
    iterate = RunLloyd(spec, criterion, run_if=Condition.NEEDS_ITERATIONS)
    return [*stages, iterate, assign, iterate, assign]


def _plan_allocation(options: FitOptions, initialization: InitPlan, spec: LloydSpec) -> list[Stage]:
    """Plan the stages between an initialization that ignores size limits and the iterations."""
    is_user_init = options.init.method in (InitMethod.EXPLICIT, InitMethod.CALLABLE)
    if is_user_init or not 1 < options.n_clusters <= presets.MAX_ALLOCATED_CLUSTERS:
        return []
    unconstrained = spec._replace(options=AssignOptions())
    swaps = _plan_swap_search(
        initialization, unconstrained, options.fixed_centers, updates_first=False
    )
    return [*swaps, AllocateCenters(unconstrained, spec)]


def _plan_codebook_fit(info: DatasetInfo, options: FitOptions) -> list[Stage]:
    """Fit a coreset as if it were all rows. The pass for the labels also finds missed groups."""
    k, rows_per_center = options.n_clusters, options.preset.sample_rows_per_center
    max_size = max(info.max_sample_rows, presets.MIN_CODEBOOK_ROWS_PER_CENTER * k)
    draw = DrawCoreset(int(min(rows_per_center * k, max_size)))
    initialization = plan_initialization(draw.describe_sample(info, info), options)
    stages = plan_iterations(info, options, initialization)
    if initialization.may_be_final and options.compute_labels and draw.size < info.n_rows:
        stages.insert(-2, SwapResiduals(_make_spec(options, 1), updates_first=False))
    return [draw, *initialization.stages, *stages]


def _plan_minibatch_fit(
    info: DatasetInfo, options: FitOptions, batches: BatchOptions
) -> list[Stage]:
    k, n, (method, two_phase) = options.n_clusters, info.n_rows, options.init
    is_two_phase, batch_size = method is InitMethod.TWO_PHASE, min(batches.batch_size, n)
    draw = DrawByWeight(max(batches.init_size or 3 * batches.batch_size, 3 * k))
    # A two-phase initialization draws its own sample, unless `init_size` is set.
    is_sampled = (
        method is not InitMethod.EXPLICIT
        and draw.size < n
        and (batches.init_size or not is_two_phase)
    )
    initialization = plan_initialization(
        draw.describe_sample(info, info) if is_sampled else info, options
    )
    stages = (
        [draw, *initialization.stages, ReleaseSample()] if is_sampled else initialization.stages
    )
    if options.n_init > 1:
        stages = [*stages, StoreInitialization()] * options.n_init
    may_be_final = initialization.may_be_final and not is_sampled and options.n_init == 1
    condition = Condition.NEEDS_ITERATIONS if may_be_final else None
    warm_up_size = 0
    if method is not InitMethod.EXPLICIT and (options.n_init > 1 or not batches.is_streaming):
        warm_up_size = _get_warm_up_size(n, k, draw.size, batches)
        max_iter = min(presets.WARM_UP_ITERATIONS, options.max_iter * n // min(warm_up_size, n))
        criterion = StopCriterion(max_iter, max(options.tol or 0, presets.AUTO_TOL), is_robust=True)
        # A two-phase center without sampled rows represents a rare cluster: do not relocate it.
        relocates_empty = warm_up_size >= n or not is_two_phase
        stages += [
            DrawCoreset(warm_up_size, run_if=condition),
            RunSampleLloyd(
                criterion,
                relocates_empty,
                0 if batches.is_streaming else batch_size,
                run_if=condition,
            ),
            ReleaseSample(),
        ]
    if batches.is_streaming:
        return [*stages, StartStream(batch_size)]
    n_passes = min(sum(map(len, options.preset.ema_rounds)), options.max_iter)
    stages.append(StartStream(batch_size, n_passes * may_be_final))
    # After passes over all rows, batches only add noise, unless the user has disabled stopping.
    may_stop = batches.max_no_improvement is not None
    if warm_up_size < n or not may_stop:
        stages.append(RunMiniBatches(
            batch_size, options.max_iter, options.tol or 0, batches.max_no_improvement,
            0 if is_two_phase else batches.reassignment_ratio,  # residual swaps replace them
            is_warm=warm_up_size > 0, run_if=condition if may_stop else None,
        ))  # fmt: skip
    if batches.init_size and is_two_phase and two_phase.minimizes_inertia:
        initialization = initialization._replace(needs_swap_search=True)
    spec, swap_condition = _make_spec(options, 1), Condition.WAS_SWAPPED
    if swap_search := _plan_swap_search(initialization, spec, None, updates_first=False):
        stages += [
            *swap_search,
            RunLloyd(spec, StopCriterion(presets.ITERATIONS_AFTER_SWAPS), run_if=swap_condition),
            AssignLabels(spec, run_if=swap_condition),
            RestartStream(run_if=swap_condition),
        ]
    return stages + [AssignLabels(spec)] * options.compute_labels


def _get_warm_up_size(n: int, k: int, init_size: int, batches: BatchOptions) -> int:
    if batches.init_size:
        return init_size
    max_small_rows = presets.MIN_MINIBATCH_STEPS * min(
        batches.batch_size, presets.MAX_SMALL_BATCH_ROWS
    )
    if n <= max_small_rows and not batches.is_streaming:
        return n
    return max(init_size, min(presets.WARM_UP_ROWS_PER_CENTER * k, n // 4))


def _plan_swap_search(
    initialization: InitPlan, spec: LloydSpec, fixed_centers: object, *, updates_first: bool
) -> Sequence[Stage]:
    if not (initialization.needs_swap_search or initialization.is_checked):
        return []
    run_if = None if initialization.needs_swap_search else Condition.NEEDS_SWAP_SEARCH
    return [SwapResiduals(spec, fixed_centers, updates_first, run_if=run_if)]


def _make_spec(options: FitOptions, n_passes: int) -> LloydSpec:
    return LloydSpec(options.assign._replace(n_passes=n_passes), CenterUpdate(options.n_fixed))


def _make_stop_criterion(
    info: DatasetInfo, options: FitOptions, initialization: InitPlan
) -> StopCriterion:
    """Set a gain threshold only for tol="auto", scaled by the fit's work."""
    if options.tol is not None:
        return StopCriterion(options.max_iter, options.tol)
    preset, min_gain = options.preset, 0.0
    is_refined = options.init.method in (InitMethod.TWO_PHASE, InitMethod.SELECTED)
    if options.assign.limits:
        min_gain = preset.min_constrained_gain
    elif is_refined and preset.min_iteration_gain:
        min_gain = max(preset.min_iteration_gain, initialization.min_iteration_gain)
    fraction = min(options.n_clusters * info.n_values / max(preset.min_gain_work, 1), 1)
    min_gain *= fraction**2 * (fraction >= presets.MIN_GAIN_WORK_FRACTION)
    return StopCriterion(options.max_iter, presets.AUTO_TOL, True, min_gain)
