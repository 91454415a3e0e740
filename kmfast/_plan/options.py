"""The estimators' parameters, parsed once into the planner's input."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from .._assign.base import AssignOptions
from .._runtime.types import Matrix, Rng, Seed
from .._validation.params import check_choice, make_rng
from .presets import MEDIUM, EffortPreset


@dataclass(frozen=True)
class TwoPhaseOptions:
    """The fields of the public `TwoPhase`, which documents and validates them."""

    alpha: float = 1.0
    oversample: float = 2
    rule: str = "merge"
    start: str = "k-means++"
    sample_size: int | None = None

    @property
    def minimizes_inertia(self) -> bool:
        """If false, the plan omits swaps and EMA passes, which would undo `alpha` or `rule`."""
        return self.alpha == 1 and self.rule == "merge"


class InitMethod(Enum):
    TWO_PHASE = "two-phase"
    KMEANSPP = "k-means++"
    DENSITY = "density"
    RANDOM = "random"
    EXPLICIT = 1
    CALLABLE = 2
    SELECTED = 3  # the centers that n_clusters="auto" has found


class Init(NamedTuple):
    method: InitMethod
    value: Any = None  # the `TwoPhaseOptions`, the centers or the function

    @property
    def is_default(self) -> bool:
        return self is DEFAULT_INIT


DEFAULT_INIT = Init(InitMethod.TWO_PHASE, TwoPhaseOptions())
NAMED_INITS = {m.value: Init(m) for m in InitMethod if isinstance(m.value, str)}
NAMED_INITS["two-phase"] = DEFAULT_INIT


class BatchOptions(NamedTuple):
    """The parameters that only `MiniBatchKMeans` has."""

    batch_size: int
    init_size: int  # 0 for the default
    max_no_improvement: int | None
    reassignment_ratio: float
    is_streaming: bool = False  # for `partial_fit`, which needs only the initial centers


class FitOptions(NamedTuple):
    n_clusters: int  # 0 if it is to be selected
    init: Init = DEFAULT_INIT
    n_init: int = 1
    max_iter: int = 300
    tol: float | None = None  # None for "auto"
    preset: EffortPreset = MEDIUM
    compute_labels: bool = True
    assign: AssignOptions = AssignOptions()
    fixed_centers: Matrix = None
    batches: BatchOptions | None = None
    allows_tree: bool = True

    @property
    def n_fixed(self) -> int:
        return 0 if self.fixed_centers is None else self.fixed_centers.shape[0]

    @property
    def uses_default_init(self) -> bool:
        return self.init.is_default and self.n_init == 1 and self.fixed_centers is None


def parse_init(init: Any) -> Init:
    """Return the object `DEFAULT_INIT` for every equivalent form of the default."""
    if isinstance(init, TwoPhaseOptions):
        is_default = vars(init) == vars(DEFAULT_INIT.value)
        return DEFAULT_INIT if is_default else Init(InitMethod.TWO_PHASE, init)
    if callable(init):
        return Init(InitMethod.CALLABLE, init)
    if isinstance(init, str) or not hasattr(init, "__len__"):
        check_choice("init", init, NAMED_INITS, ", a TwoPhase, an array or a callable")
        return NAMED_INITS[init]
    return Init(InitMethod.EXPLICIT, init)


def make_fit_rng(options: FitOptions, seed: Seed) -> Rng:
    """Return a `RandomState` for the methods that repeat scikit-learn's draws."""
    method = options.init.method
    if method is InitMethod.EXPLICIT and not options.batches:
        return make_rng(None)  # nothing is drawn, and seeding takes time
    return make_rng(seed, method in (InitMethod.KMEANSPP, InitMethod.RANDOM, InitMethod.CALLABLE))
