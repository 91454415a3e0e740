"""The protocol between stages, the planner and the executor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from .._data.base import Dataset, DatasetInfo

if TYPE_CHECKING:
    from .state import FitState

# Nanoseconds on one AVX2 thread. They are the same for every build, so that the CPU changes a
# fit's time but not its plan.
F32_PRODUCT_NS = 0.025  # one column of a row against one center
INT8_PRODUCT_NS = 0.011
MAX_F32_COLUMNS = 128  # beyond this, 8-bit scores save an increasing part of an exact pass
PAIR_NS = 0.15  # per row and center, independent of n_features
VALUE_NS = 0.35  # reading or adding one value
ROW_NS = 12
CALL_NS = 300_000  # the Python overhead of a stage that calls several kernels


class Phase(Enum):
    """The values are shown in the progress bar."""

    SELECTION = "choosing k"
    INITIALIZATION = "seeding"
    ITERATION = "iterating"
    SIZE_LIMITS = "enforcing the size limits"


class Condition(Enum):
    """A property of the data that a stage has detected. `run_if` refers to it."""

    HAS_VIEW = auto()  # an approximate precision resolves the clusters
    NEEDS_REASSIGNMENT = auto()  # splits have separated groups, whose other rows need a pass
    NEEDS_SWAP_SEARCH = auto()  # the centers may have missed a group
    NEEDS_ITERATIONS = auto()  # the centers are not final
    WAS_SWAPPED = auto()  # residual swaps have changed the centers
    WAS_RELOCATED = auto()  # the last update moved a center of an empty cluster


class StopReason(Enum):
    STABLE_LABELS = auto()
    SMALL_SHIFT = auto()  # under `tol`
    SMALL_GAIN = auto()
    MAX_ITER = auto()

    @property
    def is_converged(self) -> bool:
        return self in (StopReason.STABLE_LABELS, StopReason.SMALL_SHIFT)


class StepStats(NamedTuple):
    """One pass, or one batch. The first four fields are the entries of `history_`."""

    n_distances: int = 0
    n_moved: int = 0
    shift: float = 0  # the centers' total squared movement, in the user's units
    seconds: float = 0
    stop_reason: StopReason | None = None
    shift_threshold: float = 0  # from `tol`, in the user's units
    batch_inertia: float | None = None  # per unit of weight


class StageCost(NamedTuple):
    nanoseconds: float = 0  # on one thread
    n_bytes: float = 0  # beyond the rows and the centers
    n_scans: float = 0  # of the whole dataset


class ReplanRequired(Exception):
    """The data rules out the current plan. The fit starts again with other options."""


class PrecisionError(ReplanRequired):
    """No approximate precision resolves the clusters."""


class SkewedTreeError(ReplanRequired):
    """Quotas by weight have allocated most of a tree's centers to repeated rows."""


@dataclass(frozen=True, kw_only=True)
class Stage(ABC):
    """One step of a plan. Its fields are its parameters; all of its results go in the state."""

    phase: ClassVar[Phase] = Phase.INITIALIZATION
    run_if: Condition | None = None

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        """Return the cost for k clusters of the rows that `info` describes: the current sample."""
        return StageCost()

    def describe_sample(self, sample: DatasetInfo, dataset: DatasetInfo) -> DatasetInfo:
        """Return the info of the current sample after this stage."""
        return sample

    @abstractmethod
    def run_steps(self, dataset: Dataset, state: "FitState") -> Iterable[StepStats]:
        """Update `state`, and yield after each pass."""


def estimate_pass_ns(info: DatasetInfo, n_scored: float, is_approximate: bool = False) -> float:
    """Return the time to score each row against `n_scored` centers, and to add it to one."""
    f32_fraction = 0 if is_approximate else min(MAX_F32_COLUMNS / info.n_features, 1)
    product_ns = INT8_PRODUCT_NS + (F32_PRODUCT_NS - INT8_PRODUCT_NS) * f32_fraction
    row_ns = ROW_NS + PAIR_NS * n_scored
    return info.n_rows * row_ns + info.n_values * (VALUE_NS + product_ns * n_scored)
