"""The planner's parameters. They affect results, and are the same on every CPU."""

import math
from typing import NamedTuple

from .._stages.ema import PassKind
from .._stages.tree import NodeEffort

# A round is one full pass and then cheaper passes. Clusters are split and merged between rounds.
EmaRounds = tuple[tuple[PassKind, ...], ...]


def make_round(n_shortlist_passes: int) -> tuple[PassKind, ...]:
    return (PassKind.FULL, *[PassKind.SHORTLIST] * n_shortlist_passes)


class EffortPreset(NamedTuple):
    # The flat phase one.
    add_merge_rounds: int
    max_flat_ns: float  # above this estimated cost, the planner uses the tree
    # The tree.
    oversample_fraction: float  # of `TwoPhase.oversample`'s extra candidates that it builds
    node_effort: NodeEffort
    ema_rounds: EmaRounds
    min_swap_gain: float  # of the inertia, for a round of splits and merges
    # Lloyd's iterations, with tol="auto".
    min_iteration_gain: float  # of the inertia
    min_constrained_gain: float  # the same under size limits, from any initialization
    min_gain_work: float = 1e8  # k * n_values: below it, both gains fall quadratically
    # Exceptions.
    max_ema_clusters: float = math.inf  # if k exceeds this, skip the EMA passes
    max_exact_column_rows: float = 2**22  # above this, bin the values, which halves the time
    max_tree_rows_per_center: int = 2048  # above this, use a coreset and exact iterations
    always_runs_ema: bool = False  # also on narrow rows, and after a flat phase one
    always_iterates: bool = False  # also after EMA passes over all rows
    sample_rows_per_center: int = 0  # if set, the centers are fitted to a coreset of this size


LOW = EffortPreset(
    add_merge_rounds=0,
    max_flat_ns=1.2e7,
    oversample_fraction=0,
    node_effort=NodeEffort(rows_per_center=96, n_iterations=7),
    ema_rounds=(make_round(1),),
    min_swap_gain=1e-2,
    min_iteration_gain=1e-3,
    min_constrained_gain=1e-3,
    max_ema_clusters=1305,
    max_exact_column_rows=0,
)
MEDIUM = EffortPreset(
    add_merge_rounds=2,
    max_flat_ns=9e7,
    oversample_fraction=1,
    node_effort=NodeEffort(rows_per_center=32, n_iterations=3),
    ema_rounds=(make_round(2), make_round(3), make_round(3)),
    min_swap_gain=5e-4,
    min_iteration_gain=2e-5,
    min_constrained_gain=5e-5,
)
HIGH = EffortPreset(
    add_merge_rounds=8,
    max_flat_ns=4e8,
    oversample_fraction=1,
    node_effort=NodeEffort(rows_per_center=64, n_iterations=5),
    ema_rounds=(*[make_round(2)] * 14, 2 * make_round(3)),
    min_swap_gain=1e-5,
    min_iteration_gain=0,
    min_constrained_gain=0,
    max_exact_column_rows=math.inf,
    max_tree_rows_per_center=8192,
    always_runs_ema=True,
    always_iterates=True,
)
EFFORTS = {"low": LOW, "medium": MEDIUM, "high": HIGH}
# For large problems in `k_means_many(effort="low")`.
CODEBOOK = LOW._replace(
    node_effort=NodeEffort(rows_per_center=16, n_iterations=2),
    ema_rounds=(4 * make_round(0),),
    min_gain_work=0,
    max_ema_clusters=math.inf,
    always_runs_ema=True,
    sample_rows_per_center=256,  # fewer cost more inertia than further passes recover
)
MIN_CODEBOOK_ROWS_PER_CENTER = 64
MIN_CODEBOOK_WORK = 5e7  # k * n_values

AUTO_TOL = 1e-4
MIN_GAIN_WORK_FRACTION = 0.1  # of `min_gain_work`: a smaller fit converges in little time
N_INIT_FOR_RANDOM = 10  # with n_init="auto"

# The flat phase one.
ROWS_PER_CANDIDATE = 64  # the coreset size, which trades time for inertia
SEEDING_ROWS_PER_CANDIDATE = 16  # for k-means++, which makes far more passes
MIN_SAMPLE_ROWS = 1024
CANDIDATE_ITERATIONS = 3
# Outside these limits, add-and-merge rounds would take longer than the rest of the fit.
MIN_ADD_MERGE_CLUSTERS = 5
MIN_ADD_MERGE_PAIRS = 8000  # sample rows * k
MAX_ADD_MERGE_WORK = 1e10  # sample rows * k * d
MAX_FLAT_CLUSTERS = 512  # beyond this k, k-means++ takes most of the time

# The tree. Its node boundaries increase the inertia, which EMA passes recover.
MIN_TREE_CLUSTERS = 48
MIN_EMA_COLUMNS = 16  # on narrower rows, exact iterations are as fast
MIN_EMA_ROWS_PER_CENTER = 12  # with fewer, the flat plan has a lower inertia
FEW_ROWS_COST_FACTOR = 16  # on `max_flat_ns`, for fits with fewer
# Just past the switch from the flat plan, the tree gets extra rounds, up to a time budget. It is
# the flat plan's cost, divided by this power of that plan's excess over its limit. So the time
# falls slowly as rows are added, instead of dropping at the switch.
BUDGET_EXPONENT = 1.5
TREE_SAMPLE_ROWS_PER_CENTER = 1024  # beyond `max_tree_rows_per_center`
GATHERED_TREE_ROWS_PER_CENTER = 256  # from rows that are not local
MAX_FINAL_SWAP_ROUNDS = 16
# No pass follows the final swaps, so they need this multiple of `min_swap_gain`, up to a limit.
FINAL_SWAP_GAIN_FACTOR = 20
MAX_FINAL_SWAP_GAIN = 0.01
# Extra passes for a preset with few passes, if the final swaps separate groups.
REASSIGNMENT_ROUNDS = (make_round(0),) * 3
MIN_PASSES_WITHOUT_REASSIGNMENT = 5
# Limits on the ratio of the mean to the median cluster inertia.
MAX_INERTIA_SKEW = 10  # above this, residual swaps check the centers against all rows
MAX_EVEN_TREE_SKEW = 100  # above this, a tree without oversampling is rebuilt at medium effort
MAX_FEW_ROWS_GAIN = 0.005  # see `plan_tree`

# Other initializations, on rows that are not local.
GATHERED_ROWS_PER_CENTER = 64
MIN_GATHERED_ROWS = 2**14

# Mini-batches. Lloyd's iterations on a sample come first, and gain more than as many batches.
MINIBATCH_N_INIT_FOR_RANDOM = 3
WARM_UP_ROWS_PER_CENTER = 256
WARM_UP_ITERATIONS = 10
# The default stopping test takes at least this many steps. If batches of up to this size would
# draw as many rows as X has, Lloyd's iterations on all rows are faster.
MIN_MINIBATCH_STEPS = 12
MAX_SMALL_BATCH_ROWS = 1024
ITERATIONS_AFTER_SWAPS = 2

MAX_ALLOCATED_CLUSTERS = 4096  # under size limits; the stage's tables have k * k entries

# Sweeps.
MAX_SHARED_CLUSTERS = 128  # beyond this k, each fit's own tree is faster than a shared phase one
SWEEP_ROWS_PER_CENTER = 512  # size of the sample on which each fit converges first
SWEEP_MIN_GAIN_WORK = 1e7
