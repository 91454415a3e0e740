"""Chooses a sparse algorithm. `python -m bench calibrate` measures the crossovers."""

from .._data.budget import check_algorithm_memory
from .._data.csr import CsrPartition
from .._runtime import isa
from .._runtime.types import Csr
from .base import AssignOptions

ALGORITHMS = ("lloyd", "table", "block-max", "inverted-file", "float64-table")
MAX_TABLE_BYTES = 48 * 2**20
# Nanoseconds per entry of X. Every pass fills the table; block-max's cost is independent of k.
TABLE_BYTE_COST = 1 / 30
TABLE_CENTER_COST = 1 / 50
BLOCK_MAX_COST = 7.5
MAX_AMBIGUOUS_FRACTION = 0.15  # of the rows: with more, the table's codes are too coarse
# Block-max is slower if it scores more centers per row than this constant plus this fraction of k.
MAX_SCORED_CENTERS = 80
MAX_SCORED_FRACTION = 0.25
FIRST_PASS_FACTOR = 1.5  # a pass without previous labels scores more centers
MIN_INVERTED_FILE_CLUSTERS = 256  # with fewer, even loose bounds leave little work


def get_table_bytes(d: int, k: int) -> int:
    n_lanes = 2 * isa.core.VECTOR_WIDTH
    return 2 * d * -(-k // n_lanes) * n_lanes


def check_options(rows: CsrPartition, options: AssignOptions, k: int) -> None:
    if options.time_steps is not None:
        raise ValueError("time_steps needs dense X: leave it at None for sparse X.")
    if options.algorithm == "table":
        d = (rows if options.is_partitioned else rows.compact_columns()[0]).n_features
        check_algorithm_memory("table", get_table_bytes(d, k), "block-max")


def choose_algorithm(rows: CsrPartition, k: int) -> str:
    table_bytes = get_table_bytes(rows.n_features, k)
    table_cost = TABLE_BYTE_COST * table_bytes / (rows.X.nnz + 1) + TABLE_CENTER_COST * k
    if table_bytes <= MAX_TABLE_BYTES and table_cost <= BLOCK_MAX_COST:
        return "table"
    group_bytes = 64 * min(rows.n_features, rows.X.nnz)
    return "block-max" if group_bytes <= rows.budget.get_group_table_bytes() else "inverted-file"


def are_single_rows(centers: Csr, rows: CsrPartition) -> bool:
    """Return whether `centers` are as sparse as rows, so that a pass predicts no later one."""
    return centers.nnz * rows.n_rows <= 2 * centers.shape[0] * rows.X.nnz


def choose_for_single_rows(algorithm: str, k: int) -> str:
    """Many centers that are single rows have short posting lists and loose group bounds."""
    return "inverted-file" if k >= MIN_INVERTED_FILE_CLUSTERS else algorithm


def has_failed(
    algorithm: str, n_distances: int, n_ambiguous: int, n: int, k: int, is_first_pass: bool
) -> bool:
    """Return whether a pass shows that the table's codes or the group bounds are too coarse."""
    max_scored = MAX_SCORED_CENTERS + MAX_SCORED_FRACTION * k
    max_scored *= FIRST_PASS_FACTOR if is_first_pass else 1
    has_loose_bounds = algorithm == "block-max" and n_distances / n > max_scored
    return has_loose_bounds or n_ambiguous > MAX_AMBIGUOUS_FRACTION * n
