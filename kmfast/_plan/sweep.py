"""Plans a sweep, whose fits share one phase one and one sample."""

from .._data.base import DatasetInfo
from .._stages.base import Stage
from .._stages.minibatch import RunSampleLloyd
from .._stages.samples import DrawCoreset
from .._stages.stopping import StopCriterion
from . import presets
from .initialization import InitPlan, has_exact_solution, plan_flat_candidates, plan_reduction
from .options import FitOptions
from .planner import plan_iterations


def plan_shared_stages(info: DatasetInfo, options: FitOptions) -> list[list[Stage]]:
    """Return no plan if the fits share nothing. Otherwise return phase one for the largest k and,
    on many rows, the draw of a second sample."""
    k, is_suitable = options.n_clusters, options.uses_default_init and not info.has_extreme_values
    if not is_suitable or options.preset is presets.HIGH or k > presets.MAX_SHARED_CLUSTERS:
        return []
    if has_exact_solution(info, options):
        return []
    size = int(min(presets.SWEEP_ROWS_PER_CENTER * k, info.max_sample_rows))
    plans: list[list[Stage]] = [list(plan_flat_candidates(info, k, options.init.value))]
    return [*plans, [DrawCoreset(size)]] if 4 * size <= info.n_rows else plans


def plan_shared_fit(
    info: DatasetInfo, sample: DatasetInfo, options: FitOptions, has_second_sample: bool
) -> list[list[Stage]]:
    """Return one fit's stages on each shared sample, and then on all rows."""
    n_rounds = options.preset.add_merge_rounds * has_second_sample
    plans = [plan_reduction(sample, options.n_clusters, options.init.value, n_rounds)]
    if has_second_sample:
        plans.append([RunSampleLloyd(StopCriterion(options.max_iter, presets.AUTO_TOL, True))])
    options = options._replace(
        preset=options.preset._replace(min_gain_work=presets.SWEEP_MIN_GAIN_WORK)
    )
    return [*plans, plan_iterations(info, options, InitPlan([], needs_swap_search=True))]
