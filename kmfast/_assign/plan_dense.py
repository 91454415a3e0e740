"""Chooses a dense algorithm from n, d, k and the memory budget.

`python -m bench calibrate` measures the crossovers.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._data.budget import check_algorithm_memory
from .._data.dense import DensePartition
from .._data.distances import compute_sq_distances
from .._runtime import isa
from .._runtime.types import Array
from .base import AssignOptions
from .grouping import Probes, choose_probes, order_centers
from .precision import (
    MAX_CACHED_F32_BYTES,
    MIN_TRIAL_PAIRS,
    TRIAL_ROWS,
    ScanKind,
    choose_quantization,
    get_f32_bytes,
    get_quantized_bytes,
    take_trial_rows,
)

MIN_TWO_LEVEL_CLUSTERS = 2048  # from this k, the distances between centers take too long
MAX_SCORED_CENTERS = 2**14  # for which a batch of rows holds scores at once
# The fractions of a full scan's time that the two-level pass must stay under to replace...
MAX_TIME_FRACTION_FOR_YINYANG = 0.2
MAX_TIME_FRACTION_FOR_LLOYD = 0.8
MAX_UNTESTED_CIRCLE_COLUMNS = 4  # up to this d, a few neighbors always enclose a cluster
MAX_CIRCLE_COLUMNS = 100  # beyond this its lists exceed the cache, and 8 bits save more
MIN_CIRCLE_TILE_STEPS = 64  # panels times columns: a shorter full scan is as fast as the circle
MIN_YINYANG_TILE_STEPS = 400  # a shorter full scan costs less than maintaining group bounds


def round_up(size: int, step: int = 0) -> int:
    """Round up to a multiple of `step`, by default of the vector width."""
    return size + -size % (step or isa.core.VECTOR_WIDTH)


class Algorithm(NamedTuple):
    get_kernel: Callable[[], type["isa.core.DenseAssigner"]]  # for the current build
    count_bounds: Callable[[int], int] = lambda k: 1  # lower bounds per row
    get_table_bytes: Callable[[int, int], int] = lambda k, d: 0


ALGORITHMS = {
    "lloyd": Algorithm(lambda: isa.core.Lloyd, lambda k: 0),
    "hamerly": Algorithm(lambda: isa.core.Hamerly),
    "elkan": Algorithm(lambda: isa.core.Elkan, round_up, lambda k, d: 4 * k * round_up(k)),
    "circle": Algorithm(
        lambda: isa.core.Circle,
        lambda k: 1,
        lambda k, d: 4 * k * min(round_up(k), isa.core.MAX_CIRCLE_NEIGHBORS) * (d + 1),
    ),
    "yinyang": Algorithm(lambda: isa.core.Yinyang, lambda k: round_up(_count_panels(k))),
}


class KernelPlan(NamedTuple):
    algorithm: str
    quantized: bool = False
    caches_f32_rows: bool = False
    center_order: Array | None = None  # in the panels
    probes: Probes | None = None  # if set, Lloyd's pass is the two-level one
    group_shift: int = 0  # a Yinyang group has 2 ** group_shift panels


def plan_kernel(
    rows: DensePartition,
    centers: Array,
    options: AssignOptions,
    count_reranked: Callable[[DensePartition], int],
) -> KernelPlan:
    n, d = rows.X.shape
    k = len(centers)
    algorithm = options.algorithm
    width = isa.core.VECTOR_WIDTH
    if algorithm == "auto":
        algorithm = choose_algorithm(rows, centers, options.n_passes)
    # A partition's state has no 8-bit copy, and the circle uses 8 bits only in its full scans.
    n_passes = 1 if options.is_partitioned or algorithm == "circle" else options.n_passes
    min_bytes = get_min_bytes(algorithm, n, d, k)
    quantized = options.algorithm != "lloyd" and choose_quantization(
        rows, k, ScanKind.NEAREST, n_passes, min_bytes, count_reranked
    )
    if options.algorithm == "auto" and k >= MIN_TWO_LEVEL_CLUSTERS and n > TRIAL_ROWS:
        n_scanned = n * min(options.n_passes, 4)
        probes, order, fraction = choose_probes(
            take_trial_rows(rows), n_scanned, centers, quantized
        )
        is_yinyang = algorithm == "yinyang"
        max_fraction = MAX_TIME_FRACTION_FOR_YINYANG if is_yinyang else MAX_TIME_FRACTION_FOR_LLOYD
        if fraction < max_fraction or k > MAX_SCORED_CENTERS:
            return KernelPlan("lloyd", quantized, False, order, probes)
        algorithm = algorithm if is_yinyang else "lloyd"
    if algorithm != "yinyang":
        is_reused = algorithm in ("lloyd", "hamerly") and options.n_passes > 2
        is_cached = is_reused and not options.is_partitioned
        if is_cached:
            is_cached = get_f32_bytes(rows) <= min(
                MAX_CACHED_F32_BYTES, rows.budget.get_copy_bytes()
            )
        return KernelPlan(algorithm, quantized, is_cached)
    shift, available, copy_bytes = 0, rows.budget.get_bound_bytes(), get_quantized_bytes(rows)
    if quantized and n_passes > 1 and copy_bytes <= rows.budget.get_copy_bytes(min_bytes):
        available -= copy_bytes
    while get_required_bytes(algorithm, n, d, -(-k >> shift)) > available and k >> shift > width**2:
        shift += 1
    order = order_centers(centers, width << shift)
    return KernelPlan(algorithm, quantized, False, order, None, shift)


def _count_panels(k: int) -> int:
    return -(-k // isa.core.VECTOR_WIDTH)


def choose_algorithm(rows: DensePartition, centers: Array, n_passes: int) -> str:
    (n, d), k = rows.X.shape, len(centers)
    if n_passes <= 2 or k == 1 or n < 4 * k:
        return "lloyd"
    n_panels, available = _count_panels(k), rows.budget.get_bound_bytes()
    is_circle_applicable = k < MIN_TWO_LEVEL_CLUSTERS and n >= 64 * k and d <= MAX_CIRCLE_COLUMNS
    if is_circle_applicable and get_required_bytes("circle", n, d, k) <= available:
        if d <= MAX_UNTESTED_CIRCLE_COLUMNS and n_panels > 1:
            return "circle"
        is_long_scan = n_panels > 2 and n_panels * d >= MIN_CIRCLE_TILE_STEPS
        if is_long_scan and n * k >= MIN_TRIAL_PAIRS and are_circles_small(rows, centers):
            return "circle"
    is_long_scan = n_panels > 2 and n_panels * d > MIN_YINYANG_TILE_STEPS
    return (
        "yinyang" if is_long_scan and get_min_bytes("yinyang", n, d, k) <= available else "hamerly"
    )


def are_circles_small(rows: DensePartition, centers: Array) -> bool:
    """Return whether few centers are within twice a row's distance of its nearest center."""
    sq_distances = compute_sq_distances(take_trial_rows(rows), centers)
    separations = compute_sq_distances(rows.wrap_matrix(centers[sq_distances.argmin(1)]), centers)
    counts = (separations <= 4 * sq_distances.min(1, keepdims=True)).sum(1)
    counts[counts >= isa.core.MAX_CIRCLE_NEIGHBORS] += len(centers)  # these also get a full scan
    return counts.mean() <= len(centers) / 4


def get_required_bytes(algorithm: str, n: int, d: int, k: int) -> int:
    """Return the bytes that `algorithm` needs beyond one label and two bounds per row."""
    n_bounds = ALGORITHMS[algorithm].count_bounds(k)
    return 4 * n * n_bounds * (n_bounds > 1) + ALGORITHMS[algorithm].get_table_bytes(k, d)


def get_min_bytes(algorithm: str, n: int, d: int, k: int) -> int:
    """Yinyang can enlarge its groups until it has one vector of bounds per row."""
    return get_required_bytes(algorithm, n, d, 1 if algorithm == "yinyang" else k)


def check_algorithm(algorithm: str, n: int, d: int, k: int) -> None:
    if algorithm == "auto":
        return
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm={algorithm!r} needs sparse X. Use 'auto' for dense X.")
    check_algorithm_memory(algorithm, get_min_bytes(algorithm, n, d, k), "hamerly")
