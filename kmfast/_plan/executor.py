"""Runs a plan, and reports its stages and steps to observers."""

from collections.abc import Callable, Sequence

from .._data.base import Dataset, DatasetInfo
from .._stages.base import ReplanRequired, Stage
from .._stages.state import FitState
from .observers import Observer
from .options import FitOptions
from .planner import revise_options

Planner = Callable[[DatasetInfo, FitOptions], list[Stage]]


def execute_plan(
    plan: Sequence[Stage], dataset: Dataset, state: FitState, observers: Sequence[Observer] = ()
) -> FitState:
    """Run the stages from `state.stage_index` on, and return `state`, updated in place."""
    for stage in plan[state.stage_index :]:
        if stage.run_if is None or stage.run_if in state.conditions:
            if state.center_magnitude:
                dataset = dataset.rescale_for_centers(state.center_magnitude)
            for observer in observers:
                observer.on_stage_start(stage, state)
            for stats in stage.run_steps(dataset, state):
                for observer in observers:
                    observer.on_step(stage, stats, state)
                state.step_index += 1
        state.stage_index, state.step_index = state.stage_index + 1, 0
        for observer in observers:
            observer.on_stage_end(stage, state)
    return state


def plan_and_execute(
    planner: Planner,
    dataset: Dataset,
    options: FitOptions,
    state: FitState,
    observers: Sequence[Observer] = (),
) -> FitState:
    """Execute the planner's plan. If the data rules it out, start again with revised options."""
    while True:
        try:
            return execute_plan(planner(dataset.info, options), dataset, state, observers)
        except ReplanRequired as error:
            options = revise_options(options, error)
            state = FitState(state.rng)
