"""Decides whether a scan scores in 8 bits or in float32, and owns the 8-bit copy of the rows."""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from .._data.dense import DensePartition
from .._runtime import isa
from .._runtime.instruction_sets import BUILDS

MAX_QUANTIZED_COLUMNS = 2**15  # beyond this the 32-bit sums could overflow
MIN_APPROXIMATE_COLUMNS = 16  # with fewer, the tile does not dominate an approximate search
MIN_NEIGHBOR_COLUMNS = 32
MIN_NEIGHBOR_CENTERS = 64
MIN_NEIGHBOR_ROWS = 1024  # that amortize a trial
MIN_TILE_STEPS = 64  # panels times columns: a shorter tile does not dominate a scan
MIN_CENTERS_FOR_NARROW_ROWS = 256  # from this k, 8 bits are faster on half as many columns
MIN_CACHED_PRODUCTS = 2048  # k * d: with fewer, cached float32 rows are faster in the lanes
MAX_CACHED_F32_BYTES = 2**24  # a larger float32 copy would not stay in cache
QUANTIZATION_COST = 24  # of one row, relative to scoring it against one center
TRIAL_ROWS = 64
MIN_TRIAL_PAIRS = 2**20  # n * k: with fewer, a trial costs more than a wrong choice
MAX_RERANKED_PER_ROW = 0.05  # up to this rate, a fit never switches back to float32


class ScanKind(Enum):
    NEAREST = auto()  # exact: 8-bit scores exclude centers, and float64 reranks the others
    NEIGHBORS = auto()  # the same, for several nearest centers or rows
    APPROXIMATE = auto()  # 8-bit scores decide


def choose_quantization(
    rows: DensePartition,
    k: int,
    kind: ScanKind = ScanKind.NEAREST,
    n_passes: int = 1,
    reserved_bytes: int = 0,
    count_reranked: Callable[[DensePartition], int] | None = None,
) -> bool:
    """Return whether to score in 8 bits. If so, cache the quantized rows for later passes.

    `reserved_bytes` of the budget are in use. `count_reranked(trial_rows)` returns the number of
    exact distances that an 8-bit scan needs: one dominant column or heavy tails make it high.
    """
    n, d = rows.n_rows, rows.n_features
    if not BUILDS[isa.name].quantized_saving or d > MAX_QUANTIZED_COLUMNS:
        return False
    if n_passes > 1 and get_quantized_bytes(rows) > rows.budget.get_copy_bytes(reserved_bytes):
        n_passes = 1  # each pass would quantize the rows again
    if kind is ScanKind.APPROXIMATE:
        is_quantized = d >= MIN_APPROXIMATE_COLUMNS
    elif kind is ScanKind.NEIGHBORS:
        is_large = n >= MIN_NEIGHBOR_ROWS and k >= MIN_NEIGHBOR_CENTERS and n * k >= MIN_TRIAL_PAIRS
        is_quantized = is_large and d >= MIN_NEIGHBOR_COLUMNS and not rows.matrix.has_outliers
    else:  # an outlier would become a center, whose margin applies to every row
        is_quantized = is_tile_dominant(rows, k, n_passes) and not rows.matrix.has_outliers
    if is_quantized and count_reranked and n * max(k, isa.core.VECTOR_WIDTH) >= MIN_TRIAL_PAIRS:
        # Bounds leave about a fifth of the centers to be scored.
        n_scored = max(k / 5, min(k, isa.core.VECTOR_WIDTH)) if n_passes > 1 else k
        n_reranked = count_reranked(take_trial_rows(rows))
        is_quantized = is_reranking_cheap(n_reranked, n_scored * TRIAL_ROWS, d)
    if is_quantized and n_passes > 1:
        rows.matrix.cache_quantized_rows()
    return is_quantized


def is_tile_dominant(rows: DensePartition, k: int, n_passes: int) -> bool:
    """Return whether 8 bits should save more in `n_passes` than quantizing the rows costs."""
    build, d, n_panels = BUILDS[isa.name], rows.n_features, -(-k // isa.core.VECTOR_WIDTH)
    if d < build.min_quantized_columns / (2 if k >= MIN_CENTERS_FOR_NARROW_ROWS else 1):
        return False
    if k * d < MIN_CACHED_PRODUCTS and get_f32_bytes(rows) <= MAX_CACHED_F32_BYTES:
        return False
    saving = n_panels * isa.core.VECTOR_WIDTH * n_passes * build.quantized_saving
    return n_panels * d >= MIN_TILE_STEPS and saving > QUANTIZATION_COST


def is_reranking_cheap(n_reranked: int, n_scored: float, d: int) -> bool:
    """Return whether the exact distances take fewer cycles than the 8-bit scores save."""
    saving = n_scored / isa.core.VECTOR_WIDTH * d / 1.5 * BUILDS[isa.name].quantized_saving
    return n_reranked * (0.5 * d + 250) < saving


def has_quantization_failed(rows: DensePartition, n_reranked: int, n_distances: int) -> bool:
    """Centers that approach each other during a fit make more rows ambiguous than in the trial."""
    if n_reranked <= MAX_RERANKED_PER_ROW * rows.n_rows:
        return False
    return not is_reranking_cheap(n_reranked, n_distances - n_reranked, rows.n_features)


def take_trial_rows(rows: DensePartition) -> DensePartition:
    return rows.take_rows(np.arange(TRIAL_ROWS) * rows.n_rows // TRIAL_ROWS)


def get_quantized_bytes(rows: DensePartition) -> int:
    return rows.n_rows * isa.core.get_quantized_row_bytes(rows.n_features)


def get_f32_bytes(rows: DensePartition) -> int:
    return 4 * rows.n_rows * (rows.n_features + 1)
