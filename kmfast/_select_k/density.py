"""Selects candidates by subtractive density (Chiu 1994), with an adaptive radius per row."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .._data.base import Dataset
from .._data.distances import compute_sq_distances, compute_sq_distances_to, iterate_chunks
from .._data.partition import Partition
from .._data.sampling import draw_by_weight
from .._runtime.progress import Progress
from .._runtime.types import Array, Matrix, Rng
from .._stages.base import Stage, StepStats
from .._stages.state import FitState

DENSITY_ROWS = 2048  # the time is quadratic in this
N_PROBE_ROWS = 128  # rows whose neighborhoods `count_small_groups` examines
MIN_JUMP_RATIO = (
    1.3  # of consecutive distances, at a group's edge: less finds groups in uniform data
)
JUMP_ODDS = 100  # minimum odds against a distance ratio under a uniform distribution


@dataclass(frozen=True)
class InitDensity(Stage):
    k: int

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        centers = find_density_peaks(
            state.get_rows(dataset), self.k, state.rng, state.cache.progress
        )[0]
        state.centers = centers[np.arange(self.k) % centers.shape[0]]
        return ()


def subtract_peaks(rows: Partition, density: Array, sq_radii: Array) -> Iterator[tuple[int, float]]:
    """Yield the densest row and its density, lower the density around it, and so on.

    `sq_radii` is each row's squared radius. It ends when every row equals a yielded one.
    """
    while density[peak_index := int(density.argmax())] > -np.inf:
        peak = float(density[peak_index])
        yield peak_index, peak
        sq_distances = compute_sq_distances_to(
            rows, rows.get_rows_as_centers(np.array([peak_index]))
        )
        density -= max(peak, 0) * compute_gaussian(sq_distances, sq_radii[peak_index])
        density[sq_distances <= sq_distances[peak_index]] = -np.inf


def compute_gaussian(sq_distances: Array, sq_radii: Array | float) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        exponents = sq_distances / -sq_radii
        np.maximum(exponents, -60, out=exponents)  # below -60, exp is only slow
        return np.exp(exponents, out=exponents)


def find_density_peaks(
    rows: Partition, count: int, rng: Rng, progress: Progress
) -> tuple[Matrix, Array]:
    """Return up to `count` centers in the order of selection, and their densities."""
    size = int(min(DENSITY_ROWS, rows.max_sample_rows // 2))  # they are held as centers too
    sample = draw_by_weight(rows, min(max(size, 2 * count), max(rows.n_rows, count)), rng)
    centers = sample.get_rows_as_centers(np.arange(sample.n_rows))
    neighbor = min(max(2, sample.n_rows // count), sample.n_rows - 1)
    density, sq_radii = np.zeros(sample.n_rows), np.empty(sample.n_rows)
    for part, chunk in iterate_chunks(sample, sample.n_rows):
        sq_distances = compute_sq_distances(chunk, centers)
        floor = np.finfo(sq_distances.dtype).tiny
        neighbor_sq_distances = np.maximum(
            np.partition(sq_distances, neighbor, axis=1)[:, neighbor], floor
        )
        density += compute_gaussian(sq_distances, neighbor_sq_distances[:, None]).sum(0)
        sq_radii[part] = neighbor_sq_distances
    candidates, peaks = zip(*islice(subtract_peaks(sample, density, sq_radii), count), strict=True)
    progress.add_steps(len(candidates))
    return sample.get_rows_as_centers(np.array(candidates)), np.array(peaks)


def count_small_groups(rows: Partition, max_size: int) -> int:
    """Estimate the number of separated groups of up to `max_size` rows, if most rows are in one.

    Candidates that span several groups find no density minimum, so the gate would merge them.
    """
    ranks = np.arange(2, max_size)
    min_ratios = np.maximum(MIN_JUMP_RATIO, JUMP_ODDS ** (1 / ranks)) ** 2
    fractions = np.zeros(N_PROBE_ROWS)
    for probe, row in enumerate(np.linspace(0, rows.n_rows - 1, N_PROBE_ROWS).astype(np.int64)):
        sq_distances = compute_sq_distances_to(rows, rows.get_rows_as_centers(np.array([row])))
        sorted_sq_distances = np.sort(np.partition(sq_distances, max_size)[: max_size + 1])
        edges = ranks[sorted_sq_distances[ranks + 1] / min_ratios > sorted_sq_distances[ranks]]
        fractions[probe] = 1 / (edges[-1] + 1) if len(edges) else 0
    return round(rows.n_rows * fractions.mean()) if np.median(fractions) else 0
