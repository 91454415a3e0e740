"""Dense rows as the approximate kernels read them: in float32 units, and if possible in 8 bits."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeVar

import numpy as np

from .._assign.plan_dense import round_up
from .._assign.precision import ScanKind, choose_quantization
from .._data.base import Dataset
from .._data.dense import DensePartition
from .._data.means import compute_label_means
from .._data.partition import Partition
from .._data.sampling import subsample_indices
from .._runtime import isa
from .._runtime.types import Array, Matrix, Rng
from .base import Condition, Stage, StepStats
from .merge import MIN_CLUSTER_WEIGHT
from .state import FitState

MAX_RELATIVE_ERROR = 0.02  # a row's squared rounding error over its squared distance to its center
MAX_OUTLIER_ERROR_FRACTION = 0.05  # of the inertia: more would inflate the swaps' thresholds
ERROR_SAMPLE_SIZE = 4096  # rows
ORIGIN_SAMPLE_SIZE = 64
BYTES_PER_ROW = 96  # that the approximate stages hold, beside the shortlists
BUDGET_BYTES_PER_ROW = 56  # of the memory guarantee's terms
BUDGET_BYTES_PER_CENTER_VALUE = 16
SLICE_VALUES = 2**16  # that stay in cache
Kernel = TypeVar("Kernel", bound="isa.core.ApproximateSearch")


class Precision(Enum):
    """How approximate distances are computed, from the fastest to the most precise."""

    INT8 = auto()
    FLOAT32 = auto()  # |x|^2 + |c|^2 - 2 x.c, which cancels digits far from the origin
    FLOAT32_SUBTRACTION = auto()  # |x - c|^2


class ViewSpec(NamedTuple):
    row_indices: Array
    covers_all_rows: bool  # of positive weight
    precision: Precision


class ApproximateClustering(NamedTuple):
    centers: Array  # in float32 units, padded to a multiple of the vector width
    weights: Array
    row_indices: Array  # in any order
    labels: Array  # in that order, as are the distances
    sq_distances: Array


class GroupedRows(NamedTuple):
    """A clustering's rows, sorted by label."""

    offsets: Array  # of each cluster's rows
    row_indices: Array
    sq_distances: Array
    inertias: Array  # by cluster


class QuantizedView:
    def __init__(self, rows: Partition, spec: ViewSpec) -> None:
        assert isinstance(rows, DensePartition)
        self.rows, self.spec, self.row_indices = rows, spec, spec.row_indices
        self.subtracts = spec.precision is Precision.FLOAT32_SUBTRACTION
        self._affine = (
            _choose_subtraction_affine(rows, spec.row_indices) if self.subtracts else None
        )
        kernel = self.make_kernel(isa.core.ApproximateSearch)
        self.sq_norms, self._errors = kernel.compute_row_stats(spec.row_indices)
        self._origin, self.scale = kernel.affine

    def make_kernel(self, kernel_type: type[Kernel]) -> Kernel:
        is_quantized = self.spec.precision is Precision.INT8
        return kernel_type(self.rows.matrix, self.rows.pool, is_quantized, self._affine)

    def apply_weights(self, row_indices: Array, values: Array) -> Array:
        return values if self.rows.weights is None else values * self.rows.weights[row_indices]

    def group_rows(self, clustering: ApproximateClustering) -> GroupedRows:
        k, pool = len(clustering.weights), self.rows.pool
        offsets, indices, sq_distances = isa.core.GroupRows(pool).group_rows(
            clustering.labels, k, clustering.row_indices, clustering.sq_distances
        )
        kernel = isa.core.GroupTotals(pool)
        inertias = kernel.sum_groups(offsets, indices, sq_distances, self.rows.weights)
        return GroupedRows(offsets, indices, sq_distances, inertias)

    def compute_inertias(self, clustering: ApproximateClustering) -> Array:
        terms = self.apply_weights(clustering.row_indices, clustering.sq_distances)
        return np.bincount(clustering.labels, terms, len(clustering.weights))

    def compute_inertia_skew(self, clustering: ApproximateClustering) -> float:
        """Return the mean cluster inertia over the median one.

        If it is high, a few clusters may mix many small groups, of which a split separates one.
        """
        mean = (inertias := self.compute_inertias(clustering)).mean()
        return float(mean / max(np.median(inertias), 1e-9 * mean, MIN_CLUSTER_WEIGHT))

    def resolves_clusters(self, clustering: ApproximateClustering) -> bool:
        """Return whether rounding errors are small relative to the clusters' squared radii."""
        if self.subtracts:
            return self._preserves_row_differences(clustering)
        _, _, indices, _, sq_distances = clustering
        step = 1 + len(indices) // ERROR_SAMPLE_SIZE
        if not _is_error_small(self._errors[indices[::step]], sq_distances[::step]):
            return False
        # That test ignores outliers, whose rounding residuals can exceed the inertia.
        if self._errors.max() <= (cutoff := np.quantile(sq_distances[::step], 0.99)):
            return True
        errors = self._errors[indices]
        outlier_error = self.apply_weights(indices, errors * (errors > cutoff)).sum(dtype=float)
        inertia = self.apply_weights(indices, sq_distances * (errors <= cutoff)).sum(dtype=float)
        return bool(outlier_error <= MAX_OUTLIER_ERROR_FRACTION * inertia)

    def _preserves_row_differences(self, clustering: ApproximateClustering) -> bool:
        """Return whether float32 keeps the differences between the rows of one cluster.

        Equal values round equally, so a sentinel loses nothing, whatever its magnitude.
        """
        n, d = len(clustering.row_indices), self.rows.n_features
        sample = np.arange(0, n, 1 + n // min(ERROR_SAMPLE_SIZE, 2 + 16 * SLICE_VALUES // d))
        sample = sample[np.argsort(clustering.labels[sample], kind="stable")]
        if not (is_pair := np.diff(clustering.labels[sample]) == 0).any():
            return True
        values = self.rows.get_rows_as_centers(clustering.row_indices[sample])
        rounded = np.diff(self.encode_centers(values)[:, :d], axis=0)[is_pair]
        exact = np.diff(np.multiply(values, self.rows.scaling.scale, dtype=float), axis=0)[is_pair]
        limit = isa.core.MAX_F32_VALUE**2 / self.scale
        exact = exact.clip(-limit, limit) * self.scale
        return _is_error_small(np.square(exact - rounded).sum(1), np.square(exact).sum(1))

    def is_precise(self, clustering: ApproximateClustering) -> bool:
        """Return whether the total error of all rows, however distant or heavy, is small."""
        errors = self._errors if self.rows.weights is None else self._errors * self.rows.weights
        inertia = self.apply_weights(clustering.row_indices, clustering.sq_distances).sum(
            dtype=float
        )
        return bool(errors.sum(dtype=float) <= MAX_RELATIVE_ERROR * inertia)

    def encode_centers(self, centers: Matrix) -> Array:
        """Convert `centers` from the user's units to padded float32 units."""
        d, limit = self.rows.n_features, isa.core.MAX_F32_VALUE / self.scale
        output = np.zeros((centers.shape[0], round_up(d)), np.float32)

        def convert_slice(part: slice) -> None:
            values = np.multiply(centers[part], self.rows.scaling.scale, dtype=np.float64)
            values -= self._origin
            np.clip(values, -limit, limit, values)
            np.multiply(values, self.scale, output[part, :d], casting="same_kind")

        self.run_center_slices(convert_slice, len(output))
        return output

    def decode_centers(self, clustering: ApproximateClustering) -> Array:
        """Return the centers in the user's units. One without rows repeats the heaviest."""
        rows, k, d = self.rows, len(clustering.weights), self.rows.n_features
        output = np.empty((k, d), rows.dtype)
        sources = np.where(clustering.weights == 0, clustering.weights.argmax(), np.arange(k))
        limit = rows.scaling.working_magnitude  # rounding beyond it could overflow

        def convert_slice(part: slice) -> None:
            centers = np.divide(clustering.centers[sources[part], :d], self.scale, dtype=float)
            centers += self._origin
            if rows.scaling.cosine:
                centers[~centers.any(1), 0] = 1  # a mean with no direction
                centers /= np.linalg.norm(centers, axis=1, keepdims=True)
            np.clip(centers, -limit, limit, centers)
            np.divide(centers, rows.scaling.scale, output[part], casting="same_kind")

        self.run_center_slices(convert_slice, k)
        if not self.subtracts or self.is_precise(clustering):
            return output
        # These centers may be rounded or clamped, so take their rows' float64 means.
        labels, weights = np.zeros(rows.n_rows, np.int32), np.zeros(rows.n_rows)
        labels[clustering.row_indices] = clustering.labels
        weights[self.row_indices] = self.apply_weights(self.row_indices, np.ones(1))
        return compute_label_means(rows.wrap_matrix(rows.X, weights), labels, output)

    def run_center_slices(self, task: Callable[[slice], None], k: int) -> None:
        """Run NumPy's work on k centers on all threads, in slices that stay in cache."""
        d = self.rows.n_features
        self.rows.pool.run_slices(task, k, 1 + SLICE_VALUES // d, 2 * k * d)


def iterate_views(
    rows: Partition, k: int, has_shortlists: bool, rng: Rng
) -> Iterator[QuantizedView]:
    """Yield a view for each precision, of as many rows as the memory guarantee allows."""
    assert isinstance(rows, DensePartition)
    row_bytes = BYTES_PER_ROW + 4 * isa.core.SHORTLIST_SIZE * has_shortlists
    extra_bytes = (
        BUDGET_BYTES_PER_ROW * rows.n_rows + BUDGET_BYTES_PER_CENTER_VALUE * k * rows.n_features
    )
    all_indices = rows.get_weighted_indices()
    indices = subsample_indices(all_indices, rows.budget.get_max_rows(row_bytes, extra_bytes), rng)
    reserved_bytes = max(row_bytes * len(indices) - extra_bytes, 0)
    is_quantized = choose_quantization(rows, k, ScanKind.APPROXIMATE, 2, reserved_bytes)
    for precision in list(Precision)[not is_quantized :]:
        yield QuantizedView(rows, ViewSpec(indices, indices is all_indices, precision))


def set_view(state: FitState, view: QuantizedView, clustering: ApproximateClustering) -> None:
    state.cache.view, state.view_spec, state.clustering = view, view.spec, clustering
    state.set_condition(Condition.HAS_VIEW)


def get_view(dataset: Dataset, state: FitState) -> tuple[QuantizedView, ApproximateClustering]:
    assert state.view_spec is not None and state.clustering is not None
    state.cache.view = state.cache.view or QuantizedView(state.get_rows(dataset), state.view_spec)
    return state.cache.view, state.clustering


@dataclass(frozen=True)
class DecodeCenters(Stage):
    """Converts the approximate clustering to centers.

    With a `max_inertia_skew`, it also sets the conditions under which they are not final.
    """

    max_inertia_skew: float | None = None

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        view, clustering = get_view(dataset, state)
        state.centers = view.decode_centers(clustering)
        if self.max_inertia_skew is not None:
            is_complete = view.spec.covers_all_rows and clustering.weights.all()
            is_valid = is_complete and view.is_precise(clustering)
            is_valid = is_valid and view.compute_inertia_skew(clustering) <= self.max_inertia_skew
            state.set_condition(Condition.NEEDS_SWAP_SEARCH, not is_valid)
            needs_iterations = not is_valid or Condition.NEEDS_REASSIGNMENT in state.conditions
            state.set_condition(Condition.NEEDS_ITERATIONS, needs_iterations)
        return ()


def _choose_subtraction_affine(rows: DensePartition, row_indices: Array) -> tuple[Array, float]:
    """Return an origin and a scale that keep the digits of the values that are not sentinels.

    The origin is each column's median distinct value, so a sentinel counts once.
    """
    sample = rows.get_rows_as_centers(row_indices[:: 1 + len(row_indices) // ORIGIN_SAMPLE_SIZE])
    values = np.sort(np.multiply(sample, rows.scaling.scale, dtype=float), axis=0)
    steps = np.diff(values, axis=0, prepend=values[:1])
    ranks = np.cumsum(steps > 0, axis=0)
    origin = values[(ranks >= ranks[-1] // 2).argmax(0), np.arange(rows.n_features)]
    exponent = 40 - math.frexp(rows.scaling.working_magnitude)[1]
    if steps.any() and not rows.scaling.cosine:  # clamp the largest values rather than underflow
        exponent = max(exponent, -8 - math.frexp(np.quantile(steps[steps > 0], 0.25))[1])
    return origin, math.ldexp(1, min(exponent, 600))


def _is_error_small(errors: Array, sq_distances: Array) -> bool:
    """Compare their means, each winsorized at the 99th percentile."""
    mean_error, mean_sq_distance = (
        np.minimum(values, np.quantile(values, 0.99)).mean(dtype=np.float64)
        for values in (errors, sq_distances)
    )
    return bool(mean_error <= MAX_RELATIVE_ERROR * mean_sq_distance)
