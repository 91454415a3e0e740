"""Observers report on a running fit. They never change its result."""

from .._runtime.progress import Progress
from .._stages.base import Phase, Stage, StepStats, StopReason
from .._stages.lloyd import AssignmentStage
from .._stages.state import FitState


class Observer:
    def on_run_start(self, run_index: int, n_runs: int) -> None:
        """Called before each of a fit's `n_init` plans."""

    def on_stage_start(self, stage: Stage, state: FitState) -> None:
        """Called unless `run_if` skips the stage."""

    def on_step(self, stage: Stage, stats: StepStats, state: FitState) -> None:
        """Called after each pass or batch."""

    def on_stage_end(self, stage: Stage, state: FitState) -> None:
        """Called for skipped stages too. Here `state` can be pickled, and resumed later."""


class ProgressObserver(Observer):
    def __init__(self, progress: Progress) -> None:
        self._progress, self._suffix = progress, ""
        self._phase: Phase | None = None

    def on_run_start(self, run_index: int, n_runs: int) -> None:
        self._suffix = f", run {run_index + 1} of {n_runs}" * (n_runs > 1)

    def on_stage_start(self, stage: Stage, state: FitState) -> None:
        state.cache.progress = self._progress
        if stage.phase is not self._phase:
            self._phase = stage.phase
            self._progress.start_phase(stage.phase.value + self._suffix)

    def on_step(self, stage: Stage, stats: StepStats, state: FitState) -> None:
        self._progress.add_steps()


class VerbosePrinter(Observer):
    """Prints the lines that scikit-learn prints with `verbose`."""

    _phase: Phase | None = None

    def on_stage_start(self, stage: Stage, state: FitState) -> None:
        if self._phase is Phase.INITIALIZATION and stage.phase is Phase.ITERATION:
            print("Initialization complete")
        self._phase = stage.phase

    def on_step(self, stage: Stage, stats: StepStats, state: FitState) -> None:
        if stats.batch_inertia is not None:
            print(
                f"Minibatch step {state.step_index + 1}: mean batch inertia {stats.batch_inertia}."
            )
        elif isinstance(stage, AssignmentStage) and state.history and stats is state.history[-1]:
            assignment, iteration = state.cache.assignment, len(state.history) - 1
            assert assignment is not None
            inertia = assignment.assigner.labels.compute_user_inertia(assignment.centers)
            print(f"Iteration {iteration}, inertia {inertia}.")
            if stats.stop_reason is StopReason.STABLE_LABELS:
                print(f"Converged at iteration {iteration}: strict convergence.")
            elif stats.stop_reason is StopReason.SMALL_SHIFT:
                reason = f"center shift {stats.shift} within tolerance {stats.shift_threshold}"
                print(f"Converged at iteration {iteration}: {reason}.")
