"""Plans the stages that give the initial centers."""

import math
from dataclasses import replace
from typing import NamedTuple

from .._data.base import DatasetInfo
from .._select_k.density import InitDensity
from .._stages.base import Condition, Stage
from .._stages.candidates import (
    DrawBoxPoints,
    FitCandidates,
    MergeCenters,
    RankCenters,
    RunAddMergeRounds,
    SeedCandidates,
)
from .._stages.ema import PassKind, QuantizeRows, RunEma
from .._stages.fixed_centers import InsertFixedCenters
from .._stages.kmeanspp import InitKMeansPP
from .._stages.lloyd import estimate_iteration_count, estimate_lloyd_ns
from .._stages.optimal_1d import SolveColumn
from .._stages.quantized_view import DecodeCenters
from .._stages.samples import DrawByWeight, DrawCoreset, ReleaseSample
from .._stages.simple_inits import InitFromCallable, InitRandom, SetCenters
from .._stages.split_merge import SplitMerge
from .._stages.tree import BuildTree, ExtractCandidates, MergeLeaves
from . import presets
from .options import FitOptions, InitMethod, TwoPhaseOptions
from .presets import EmaRounds


class InitPlan(NamedTuple):
    stages: list[Stage]
    needs_swap_search: bool = False  # because the initialization used only a sample
    is_checked: bool = False  # whether it sets `NEEDS_SWAP_SEARCH` and `NEEDS_ITERATIONS` itself
    may_be_final: bool = False  # whether the centers are final unless `NEEDS_ITERATIONS` is set
    min_iteration_gain: float = 0  # a lower limit on the preset's `min_iteration_gain`


def plan_initialization(info: DatasetInfo, options: FitOptions) -> InitPlan:
    if options.init.method in (InitMethod.EXPLICIT, InitMethod.SELECTED):  # with the fixed ones
        return InitPlan([SetCenters(options.init.value)])
    if options.n_fixed == options.n_clusters:
        return InitPlan([SetCenters(options.fixed_centers)])
    if has_exact_solution(info, options):
        plan = InitPlan([SolveColumn(options.n_clusters, is_column_exact(info.n_rows, options))])
    elif options.init.method is InitMethod.TWO_PHASE:
        plan = plan_two_phase(info, options)
        plan.stages.append(ReleaseSample())
    else:
        plan = InitPlan(_plan_simple_init(info, options))
    if options.fixed_centers is None:
        return plan
    plan.stages.append(InsertFixedCenters(options.fixed_centers))
    return plan._replace(may_be_final=False)


def has_exact_solution(info: DatasetInfo, options: FitOptions) -> bool:
    return info.n_features == 1 and not info.is_cosine and options.init.is_default


def is_column_exact(n_rows: int, options: FitOptions) -> bool:
    return n_rows <= options.preset.max_exact_column_rows


def _plan_simple_init(info: DatasetInfo, options: FitOptions) -> list[Stage]:
    k, (method, function) = options.n_clusters, options.init
    if method is InitMethod.CALLABLE:
        stage: Stage = InitFromCallable(k, function)
    elif method is InitMethod.KMEANSPP:
        stage = InitKMeansPP(k)
    else:
        stage = InitDensity(k) if method is InitMethod.DENSITY else InitRandom(k)
    if info.is_local:
        return [stage]
    size = max(presets.GATHERED_ROWS_PER_CENTER * k, presets.MIN_GATHERED_ROWS)
    return [DrawByWeight(size), stage, ReleaseSample()]


def plan_two_phase(info: DatasetInfo, options: FitOptions) -> InitPlan:
    """Choose between the flat plan and the tree by their estimated costs.

    The flat plan gives the lower inertia on small fits, so it is used up to `max_flat_ns`.
    """
    k, preset, flat = options.n_clusters, options.preset, plan_flat(info, options)
    if not _is_tree_applicable(info, options):
        return flat
    flat_ns = estimate_plan_ns(flat, info, options)
    excess = flat_ns / preset.max_flat_ns
    if preset.oversample_fraction:
        n_effective = min(info.effective_rows, options.init.value.sample_size or math.inf)
        row_excess = n_effective / (presets.MIN_EMA_ROWS_PER_CENTER * k)
        excess = min(excess, max(row_excess, excess / presets.FEW_ROWS_COST_FACTOR))
    if excess <= 1:
        return flat
    budget_ns = flat_ns / excess**presets.BUDGET_EXPONENT
    tree = plan_tree(info, options)
    tree_ns = estimate_plan_ns(tree, info, options)
    if tree_ns >= flat_ns and k <= presets.MAX_FLAT_CLUSTERS:
        return flat
    allows_ema = options.init.value.minimizes_inertia and k <= preset.max_ema_clusters
    if tree_ns >= budget_ns or not allows_ema:
        return tree
    round_ns = (estimate_plan_ns(plan_tree(info, options, 8), info, options) - tree_ns) / 8
    return plan_tree(info, options, round((budget_ns - tree_ns) / round_ns))


def estimate_plan_ns(plan: InitPlan, info: DatasetInfo, options: FitOptions) -> float:
    """Return the cost of the unconditional stages, and of the passes that follow them."""
    k, sample, total_ns = options.n_clusters, info, 0.0
    for stage in plan.stages:
        if stage.run_if in (None, Condition.HAS_VIEW):
            total_ns += stage.estimate_cost(sample, k).nanoseconds
            sample = stage.describe_sample(sample, info)
    needs_iterations = not (plan.may_be_final or options.batches)
    return total_ns + estimate_lloyd_ns(
        info, k, needs_iterations * estimate_iteration_count(info, k)
    )


def _is_tree_applicable(info: DatasetInfo, options: FitOptions) -> bool:
    k, two_phase = options.n_clusters, options.init.value
    if not options.allows_tree or info.is_sparse or k < presets.MIN_TREE_CLUSTERS:
        return False
    if two_phase.rule != "merge" or two_phase.start == "box":
        return False
    is_wide = info.n_features >= presets.MIN_EMA_COLUMNS or not options.preset.oversample_fraction
    return is_wide or k > presets.MAX_FLAT_CLUSTERS


def plan_flat(info: DatasetInfo, options: FitOptions) -> InitPlan:
    k, preset, two_phase = options.n_clusters, options.preset, options.init.value
    if k > presets.MAX_FLAT_CLUSTERS:
        oversample = 1 + preset.oversample_fraction * (two_phase.oversample - 1)
        two_phase = replace(two_phase, oversample=oversample)
    draw, seed, fit = plan_flat_candidates(info, k, two_phase)
    sample = draw.describe_sample(info, info)
    # Before mini-batches, run no add-and-merge rounds if the sample exceeds n_rows / 4.
    n_rounds = preset.add_merge_rounds * (not options.batches or 4 * sample.n_rows <= info.n_rows)
    stages = [draw, seed, fit, *plan_reduction(sample, k, two_phase, n_rounds)]
    is_dense = info.is_local and not info.is_sparse
    if (
        preset.always_runs_ema
        and two_phase.minimizes_inertia
        and is_dense
        and 1 < k < info.n_rows / 4
    ):
        stages += [ReleaseSample()] * (not preset.sample_rows_per_center)
        stages += [DrawCoreset(_get_tree_sample_size(info, options)), QuantizeRows()]
        stages += _plan_refinement(preset.ema_rounds, preset.min_swap_gain, Condition.HAS_VIEW)
        stages.append(DecodeCenters(run_if=Condition.HAS_VIEW))
    n_seen = min(
        _get_seeding_size(fit.count), info.max_sample_rows, two_phase.sample_size or math.inf
    )
    return InitPlan(stages, needs_swap_search=two_phase.minimizes_inertia and info.n_rows > n_seen)


def plan_flat_candidates(
    info: DatasetInfo, k: int, two_phase: TwoPhaseOptions
) -> tuple[DrawCoreset, Stage, FitCandidates]:
    count = _count_candidates(info, k, two_phase)
    size = max(presets.ROWS_PER_CANDIDATE * count, presets.MIN_SAMPLE_ROWS)
    if info.max_sample_rows < size < info.n_rows:  # a somewhat smaller sample, or no copy at all
        size = int(info.max_sample_rows) if 4 * info.max_sample_rows >= size else info.n_rows
    draw = DrawCoreset(int(two_phase.sample_size or size))
    if two_phase.start != "box":
        max_size = max(draw.describe_sample(info, info).max_sample_rows, 2 * count)
        seed: Stage = SeedCandidates(count, int(min(_get_seeding_size(count), max_size)))
    elif info.is_sparse:
        raise ValueError("start='box' would make dense centers for sparse X. Use 'k-means++'.")
    else:
        seed = DrawBoxPoints(count)
    return draw, seed, FitCandidates(count, presets.CANDIDATE_ITERATIONS)


def plan_reduction(
    sample: DatasetInfo, k: int, two_phase: TwoPhaseOptions, n_rounds: int
) -> list[Stage]:
    """Plan phase two, for candidates that were fitted to the rows that `sample` describes."""
    if two_phase.rule == "rank":
        return [RankCenters(k, two_phase.alpha)]
    max_pairs = presets.MAX_ADD_MERGE_WORK / sample.n_features
    has_rounds = (
        n_rounds
        and two_phase.alpha == 1
        and presets.MIN_ADD_MERGE_PAIRS <= sample.n_rows * k <= max_pairs
    )
    has_rounds = (
        has_rounds and presets.MIN_ADD_MERGE_CLUSTERS <= k <= _get_max_extra_centers(sample) / 2
    )
    return [MergeCenters(k, two_phase.alpha), *[RunAddMergeRounds(n_rounds)] * bool(has_rounds)]


def plan_tree(info: DatasetInfo, options: FitOptions, n_extra_rounds: int = 0) -> InitPlan:
    k, preset, two_phase = options.n_clusters, options.preset, options.init.value
    draw, build = plan_tree_candidates(info, options)
    if not two_phase.minimizes_inertia:
        return InitPlan([draw, build, ExtractCandidates(k), MergeCenters(k, two_phase.alpha)])
    stages: list[Stage] = [draw, build, *[ExtractCandidates(k), MergeLeaves(k)] * (build.count > k)]
    is_narrow = info.n_features < presets.MIN_EMA_COLUMNS and not preset.always_runs_ema
    rounds = () if is_narrow or k > preset.max_ema_clusters else preset.ema_rounds
    rounds = preset.ema_rounds[:1] * n_extra_rounds + rounds
    stages += _plan_refinement(rounds, preset.min_swap_gain, None)
    if sum(map(len, rounds)) < presets.MIN_PASSES_WITHOUT_REASSIGNMENT:
        min_gain, condition = presets.MEDIUM.min_swap_gain, Condition.NEEDS_REASSIGNMENT
        stages += _plan_refinement(presets.REASSIGNMENT_ROUNDS, min_gain, condition)
    has_all_rows = info.is_local and draw.size >= info.n_rows
    stages.append(DecodeCenters(presets.MAX_INERTIA_SKEW if has_all_rows else None))
    needs_iterations = preset.always_iterates or (is_narrow and preset.oversample_fraction > 0)
    # For a small n_rows / k, the merges alone reach the inertia of converged k-means++.
    min_gain = min(3 * (k / info.n_rows) ** 2, presets.MAX_FEW_ROWS_GAIN) * (
        not preset.always_runs_ema
    )
    return InitPlan(
        stages, not has_all_rows, has_all_rows, has_all_rows and not needs_iterations, min_gain
    )


def plan_tree_candidates(info: DatasetInfo, options: FitOptions) -> tuple[DrawCoreset, BuildTree]:
    k, preset, two_phase = options.n_clusters, options.preset, options.init.value
    count = k + math.ceil(preset.oversample_fraction * (_count_candidates(info, k, two_phase) - k))
    has_shortlists = k <= preset.max_ema_clusters and PassKind.SHORTLIST in preset.ema_rounds[0]
    max_skew = None if preset.oversample_fraction else presets.MAX_EVEN_TREE_SKEW
    build = BuildTree(k, count, preset.node_effort, has_shortlists, max_skew)
    return DrawCoreset(_get_tree_sample_size(info, options)), build


def _plan_refinement(
    rounds: EmaRounds, min_swap_gain: float, run_if: Condition | None
) -> list[Stage]:
    """Plan rounds of EMA passes, with a round of swaps between them and several after them."""
    stages: list[Stage] = []
    n_total, n_earlier = sum(map(len, rounds)), 0
    for passes in rounds:
        stages += [SplitMerge(min_swap_gain, run_if=run_if)] * bool(n_earlier)
        stages.append(RunEma(passes, n_earlier, n_total, run_if=run_if))
        n_earlier += len(passes)
    final_gain = min(presets.FINAL_SWAP_GAIN_FACTOR * min_swap_gain, presets.MAX_FINAL_SWAP_GAIN)
    return [*stages, SplitMerge(final_gain, presets.MAX_FINAL_SWAP_ROUNDS, run_if=run_if)]


def _get_tree_sample_size(info: DatasetInfo, options: FitOptions) -> int:
    k, size = options.n_clusters, presets.GATHERED_TREE_ROWS_PER_CENTER * options.n_clusters
    if info.is_local:
        sample_size = int(min(presets.TREE_SAMPLE_ROWS_PER_CENTER * k, info.max_sample_rows))
        should_subsample = info.n_rows > options.preset.max_tree_rows_per_center * k
        size = sample_size if should_subsample and sample_size >= size else info.n_rows
    return int(options.init.value.sample_size or size)


def _get_seeding_size(n_candidates: int) -> int:
    return max(presets.SEEDING_ROWS_PER_CANDIDATE * n_candidates, presets.MIN_SAMPLE_ROWS)


def _get_max_extra_centers(info: DatasetInfo) -> float:
    """Return how many centers beyond k the memory guarantee allows, at four times a row's size."""
    return max(info.max_sample_rows / 4, 1)


def _count_candidates(info: DatasetInfo, k: int, two_phase: TwoPhaseOptions) -> int:
    max_count = k + _get_max_extra_centers(info) if two_phase.oversample <= 2 else math.inf
    return math.ceil(min(float(two_phase.oversample) * k, info.n_rows, max_count))
