from collections.abc import Callable, Sequence

from numpy import ndarray

from ._assign.dense import DenseState
from ._data.dense import DenseSums
from ._runtime.threads import ThreadPool

VECTOR_WIDTH: int
MAX_CIRCLE_NEIGHBORS: int
MAX_TRIALS: int
MAX_SMALL_BATCH_ROWS: int
TIME_STEP_BLOCK_ROWS: int
SUM_STATS_WIDTH: int
MAX_F32_VALUE: float
MIN_SQ_DISTANCE: float
UNDERFLOW_SCALE: float

def get_quantized_row_bytes(d: int) -> int: ...
def is_native(X: ndarray) -> bool: ...
def draw_stratified(
    values: ndarray, offset: float, uniforms: ndarray
) -> tuple[ndarray, ndarray, float]: ...
def assign_small_batch(
    X: object, centers: object, pool: ThreadPool, inverse_norms: ndarray | None = None
) -> ndarray | None: ...
def hash_rows(X: ndarray) -> ndarray: ...
def project_on_main_axis(points: ndarray, row_indices: ndarray) -> ndarray: ...
def add_axis_densities(
    sq_distances: ndarray,
    labels: ndarray,
    pairwise_sq: ndarray,
    pairs: ndarray,
    sizes: ndarray,
    densities: ndarray,
) -> None: ...

class _Matrix:
    def __init__(
        self,
        X: object,
        scale: float = 1,
        magnitude: float = 1,
        inverse_norms: ndarray | None = None,
        weights: ndarray | None = None,
    ) -> None: ...

class _OnPool:
    def __init__(self, pool: ThreadPool) -> None: ...

class WorkerPool:
    def __init__(self, max_size: int) -> None: ...
    def run_loop(self, loop_address: int, n_workers: int) -> None: ...

class PythonTaskRunner(_OnPool):
    def run_slices(
        self, function: Callable[[slice], object], n: int, step: int, nanoseconds: float
    ) -> None: ...

class DenseMatrix(_Matrix):
    has_outliers: bool
    def cache_quantized_rows(self) -> None: ...

class Magnitude(_OnPool):
    def compute_magnitude(self, values: ndarray) -> float: ...

class InverseNorms(_OnPool):
    def compute_inverse_norms(self, matrix: DenseMatrix) -> ndarray: ...

class ColumnsToRows(_OnPool):
    def stack_columns(self, columns: Sequence[ndarray] | ndarray) -> ndarray: ...

class DenseAssigner:
    out_of_range: bool
    n_reranked: int
    has_deferred_labels: bool
    f32_scale: float
    def __init__(self, matrix: DenseMatrix, pool: ThreadPool, state: DenseState) -> None: ...
    def assign_labels(self, centers: ndarray, all_rows: bool = True) -> tuple[int, int, int]: ...

class Lloyd(DenseAssigner): ...
class TwoLevel(DenseAssigner): ...
class Hamerly(DenseAssigner): ...
class Circle(DenseAssigner): ...
class Elkan(DenseAssigner): ...
class Yinyang(DenseAssigner): ...

class Sums:
    def __init__(self, matrix: DenseMatrix, pool: ThreadPool, state: DenseSums) -> None: ...
    def build_sums(self, labels: ndarray) -> None: ...
    def apply_moves(self, source: DenseAssigner) -> None: ...

class DenseMeans(_OnPool):
    def compute_means(
        self, sums: ndarray, weights: ndarray, old: ndarray, scale: float, cosine: bool
    ) -> tuple[ndarray, float]: ...

class Distances:
    def __init__(self, matrix: DenseMatrix, centers: ndarray, pool: ThreadPool) -> None: ...
    def compute_assigned(self, labels: ndarray) -> ndarray: ...
    def compute_inertia(self, labels: ndarray, magnify: float = 1) -> float: ...
    def compute_all(self, magnify: float = 1) -> ndarray: ...

class Transform:
    def __init__(
        self, matrix: DenseMatrix, centers: ndarray, single: bool, pool: ThreadPool
    ) -> None: ...
    def compute_distances(self, take_sqrt: bool, factor: float) -> ndarray: ...

class WardMerge:
    def __init__(
        self,
        sq_distances: ndarray,
        weights: ndarray,
        spreads: ndarray,
        alpha: float,
        pool: ThreadPool,
    ) -> None: ...
    def merge_clusters(self, n_merges: int) -> tuple[ndarray, ndarray]: ...

class KMeansPP:
    def __init__(
        self,
        matrix: _Matrix,
        min_sq_dist: ndarray,
        weights: ndarray | None,
        pool: ThreadPool,
        *options: int,
    ) -> None: ...
    def select_first_center(self, first: int) -> None: ...
    def sample_candidates(self, uniforms: ndarray) -> list[int]: ...
    def select_candidates(self, candidates: list[int], size: int) -> list[int]: ...
    def add_centers(self, selected: list[int]) -> None: ...
    def get_gain(self, c: int) -> float: ...

class NarrowKMeansPP(KMeansPP): ...
class WideKMeansPP(KMeansPP): ...

SHORTLIST_SIZE: int

class GroupRows(_OnPool):
    def group_rows(self, labels: ndarray, k: int, *columns: ndarray) -> tuple[ndarray, ...]: ...

class GroupTotals(_OnPool):
    def sum_groups(
        self, starts: ndarray, row_indices: ndarray, values: ndarray, weights: ndarray | None
    ) -> ndarray: ...

class StratifiedBatcher(_OnPool):
    def make_batches(
        self, row_indices: ndarray, rotations: ndarray, n_batches: int
    ) -> tuple[ndarray, ndarray]: ...

class ApproximateSearch:
    affine: tuple[ndarray, float]
    def __init__(
        self,
        matrix: DenseMatrix,
        pool: ThreadPool,
        quantized: bool,
        affine: tuple[ndarray, float] | None,
    ) -> None: ...
    def compute_row_stats(self, row_indices: ndarray) -> ndarray: ...

class NodeSolver(ApproximateSearch):
    def cluster_nodes(
        self,
        row_indices: ndarray,
        sq_distances: ndarray,
        starts: ndarray,
        center_starts: ndarray,
        uniforms: ndarray,
        rows_per_center: int,
        n_iterations: int,
        labels_all: bool,
    ) -> tuple[ndarray, ndarray, ndarray]: ...

class EmaUpdater(ApproximateSearch):
    def init_means(
        self, row_indices: ndarray, centers: ndarray, weights: ndarray, shortlists: ndarray | None
    ) -> None: ...
    def run_pass(
        self,
        labels: ndarray,
        sq_distances: ndarray,
        batches: ndarray,
        decays: ndarray | None,
        min_weight: float,
        scores_all: bool,
        searches: bool = True,
    ) -> None: ...

def rank_sq_distances(
    sq_distances: ndarray,
    magnified: ndarray,
    inverse_norms: ndarray | None,
    scale: float,
    distances: ndarray,
    indices: ndarray,
) -> None: ...
def assign_columns(
    values: ndarray, weights: ndarray | None, centers: ndarray, labels: ndarray, inertia: ndarray
) -> None: ...

class NearestCenters:
    n_reranked: int
    def __init__(self, matrix: DenseMatrix, pool: ThreadPool, state: DenseState) -> None: ...
    def find_neighbors(self, centers: ndarray, distances: ndarray, indices: ndarray) -> None: ...

class RowSearch:
    def search_rows(
        self, distances: ndarray, indices: ndarray, cosine: bool, scale: float
    ) -> ndarray: ...

class NearestRows(RowSearch):
    def __init__(
        self, matrix: DenseMatrix, centers: ndarray, quantized: bool, pool: ThreadPool
    ) -> None: ...

class ColumnOptimum:
    def __init__(self, n: int, k: int) -> None: ...
    def solve_columns(
        self, values: ndarray, weights: ndarray | None, exact: bool, centers: ndarray
    ) -> None: ...
    def get_summary(self) -> tuple[ndarray, ndarray]: ...

class PricedScan:
    score_unit: float
    def __init__(
        self,
        matrix: DenseMatrix,
        pool: ThreadPool,
        row_indices: ndarray,
        centers: ndarray,
        quantized: bool = False,
    ) -> None: ...
    def assign_items(self, prices: ndarray) -> tuple[ndarray, ndarray]: ...
    def find_choices(self, prices: ndarray) -> tuple[ndarray, ndarray, int]: ...

class Choices:
    def __init__(
        self, pool: ThreadPool, centers: ndarray, extras: ndarray, weights: ndarray, k: int
    ) -> None: ...
    def compute_loads(self, changes: ndarray, labels: ndarray) -> tuple[ndarray, float]: ...
    def compute_mean_extras(self) -> ndarray: ...
    def link_clusters(self, margins: ndarray) -> None: ...
    def compute_newton_step(self, surplus: ndarray, damping: ndarray) -> ndarray: ...

class Pieces:
    def __init__(
        self, labels: ndarray, sq_distances: ndarray, weights: ndarray, k: int
    ) -> None: ...
    def get_assignment(self) -> tuple[ndarray, ndarray]: ...

class ShortestPaths:
    def __init__(
        self,
        matrix: DenseMatrix,
        pool: ThreadPool,
        row_indices: ndarray,
        centers: ndarray,
        pieces: Pieces,
    ) -> None: ...
    def solve_flow(
        self,
        prices: ndarray,
        min_quotas: ndarray,
        max_quotas: ndarray,
        quotas: ndarray,
        surplus: ndarray,
    ) -> None: ...
