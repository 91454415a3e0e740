"""The state that stages pass to each other."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._data.base import Dataset
from .._data.partition import Partition
from .._runtime.progress import SILENT, Progress
from .._runtime.types import Array, Matrix, Rng
from .base import Condition, StepStats

if TYPE_CHECKING:
    from .candidates import CandidateSet
    from .ema import EmaSchedule
    from .lloyd import Assignment, LloydResult
    from .quantized_view import ApproximateClustering, QuantizedView, ViewSpec
    from .stream import Stream
    from .tree import CenterTree


@dataclass(slots=True)
class FitCache:
    """The part of a state that is not serialized, since stages can rebuild it."""

    progress: Progress = SILENT  # for work inside a pass
    view: "QuantizedView | None" = None
    shortlists: Array | None = None
    assignment: "Assignment | None" = None
    result: "LloydResult | None" = None  # the exact labels for the state's centers


@dataclass
class FitState:
    """Can be pickled between stages. It includes `rng`, so a resumed fit is identical."""

    rng: Rng
    centers: Matrix = None
    center_magnitude: float = 0  # if centers came from the user, and may exceed the rows'
    conditions: set[Condition] = field(default_factory=set)
    stage_index: int = 0  # of the stage that is running, or the next one
    step_index: int = 0  # within that stage
    history: list[StepStats] = field(default_factory=list)  # of the exact iterations
    algorithm: str | None = None  # of the last exact pass, once the assigner is released
    n_weighted_rows: int = 0  # that it assigned
    # Initialization.
    sample: Partition | None = None  # None if the stages work on the whole dataset
    candidates: "CandidateSet | None" = None
    initial_centers: list[Matrix] = field(default_factory=list)  # of several initializations
    view_spec: "ViewSpec | None" = None
    tree: "CenterTree | None" = None
    clustering: "ApproximateClustering | None" = None
    ema_schedule: "EmaSchedule | None" = None
    # Mini-batches and size limits.
    stream: "Stream | None" = None
    n_batches: int | None = None  # that were drawn, or that the passes amount to
    inertia_estimate: float | None = None  # in the user's units, as are the prices
    prices: Array | None = None
    cache: FitCache = field(default_factory=FitCache)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": FitCache()}

    def get_rows(self, dataset: Dataset) -> Partition:
        """Return the current sample. A plan without one requires a local `dataset`."""
        rows = self.sample or dataset.local
        assert rows is not None
        return rows

    def set_condition(self, condition: Condition, is_set: bool = True) -> None:
        (self.conditions.add if is_set else self.conditions.discard)(condition)

    def release_assigner(self) -> None:
        """Free the assigner's bounds, and keep its labels."""
        if assignment := self.cache.assignment:
            self.algorithm, self.cache.assignment = assignment.assigner.algorithm, None
            self.n_weighted_rows = (self.cache.result or assignment.get_result()).sizes.sum()

    @property
    def result(self) -> "LloydResult":
        assert self.cache.result is not None
        return self.cache.result

    @property
    def is_converged(self) -> bool:
        reason = self.history[-1].stop_reason if self.history else None
        return reason is not None and reason.is_converged
