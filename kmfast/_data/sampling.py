"""Stratified samples of weighted rows, and the variance that coresets are drawn by."""

from typing import NamedTuple

import numpy as np

from .._runtime import isa
from .._runtime.types import Array, Matrix, Rng
from .base import Dataset, Labels
from .distances import compute_sq_distances_to
from .partition import Partition


class Draws(NamedTuple):
    indices: Array  # distinct and ascending
    counts: Array  # how often each was drawn
    quantum: float  # the total importance that one draw represents


class ResidualSample(NamedTuple):
    """Rows whose weighted squared distances to their centers represent those of all rows."""

    rows: Partition
    sq_distances: Array
    inertia: float  # of all rows
    quantum: float  # the inertia that one draw represents, or 0 if `rows` are all rows


def draw_indices(importance: Array, count: int, rng: Rng, offset: float = 0) -> Draws:
    """Draw `count` indices with probabilities in proportion to `importance + offset`.

    There is one draw in each of `count` strata of equal probability, so no large part is missed.
    """
    uniforms = (np.arange(count) + rng.random(count)) / count
    indices, counts, total = isa.core.draw_stratified(importance, offset, uniforms)
    return Draws(indices, counts, total / count)


def subsample_indices(indices: Array, max_count: int, rng: Rng) -> Array:
    """Draw one of `indices` from each of `max_count` disjoint ranges, so that none repeats."""
    if len(indices) <= max_count:
        return indices
    edges = np.arange(max_count + 1) * len(indices) // max_count
    return indices[edges[:-1] + (rng.random(max_count) * np.diff(edges)).astype(np.int64)]


def compute_variance(dataset: Dataset) -> float:
    """Return the mean column variance of the rows of positive weight, each counted once."""
    _, inertias, weights = _compute_spreads(dataset, ignore_weights=True)
    return float(sum(inertias)) / sum(weights) / dataset.n_features


def draw_coreset(dataset: Dataset, size: int, rng: Rng) -> Partition:
    """Return about `size` weighted rows whose inertia is an unbiased estimate of the dataset's.

    It is a lightweight coreset (Bachem, Lucic and Krause 2018): half of the draws go by weight and
    half by weighted squared distance to the mean, so small distant groups are kept.
    """
    if size >= dataset.n_rows:
        return dataset.local or dataset.concatenate_samples(dataset.map_partitions(lambda p: p))
    mean, inertias, weights = _compute_spreads(dataset, ignore_weights=False)
    offset = float(sum(inertias)) / sum(weights) or 1.0
    draws = dataset.allocate_draws(size, lambda: np.add(inertias, offset * np.array(weights)), rng)
    samples = dataset.map_partitions(_draw_coreset, mean, offset, per_partition=draws)
    return dataset.concatenate_samples(samples)


def draw_residuals(
    labels: Labels, centers: Matrix, size: int, rng: Rng, offsets: Array | None = None
) -> ResidualSample:
    """Draw about `size` rows by weight * (squared distance to the assigned center + its offset)."""

    def get_totals() -> Array:
        one_draw = 1, np.random.default_rng(0)
        samples = labels.map_partitions(_draw_residuals, centers, offsets, one_draw)
        return np.array([sample.inertia for sample in filter(None, samples)])

    draws = labels.dataset.allocate_draws(size, get_totals, rng)
    samples = labels.map_partitions(_draw_residuals, centers, offsets, per_partition=draws)
    rows, sq_distances, inertias, quanta = zip(*filter(None, samples), strict=True)
    joined = labels.dataset.concatenate_samples(rows)
    return ResidualSample(joined, np.concatenate(sq_distances), sum(inertias), max(quanta))


def gather_rows(dataset: Dataset, size: int, rng: Rng, *, by_weight: bool = True) -> Partition:
    """Return all rows if they are local. Otherwise draw about `size`: by weight and unweighted, or
    uniformly and with their weights."""
    if dataset.local or size >= dataset.n_rows:
        return draw_coreset(dataset, dataset.n_rows, rng)
    weights = np.array(dataset.map_partitions(lambda partition: partition.total_weight), float)
    sizes = [size / dataset.n_rows] * len(weights)  # fractions, unless `by_weight`
    if by_weight:
        sizes = np.bincount(*draw_indices(weights, size, rng)[:2], len(weights)).tolist()
    rngs = [rng for _, rng in dataset.allocate_draws(size, lambda: weights, rng)]
    draws = list(zip(sizes, rngs, strict=True))
    samples = dataset.map_partitions(_gather_rows, by_weight, per_partition=draws)
    return dataset.concatenate_samples(samples)


def draw_by_weight(rows: Partition, size: int, rng: Rng) -> Partition:
    """Return `size` unweighted rows drawn by weight, or all of fewer unweighted rows."""
    if rows.weights is not None:
        return rows.take_rows(draw_systematic(rows.weights, size, rng))
    if size >= rows.n_rows:
        return rows
    uniforms = (np.arange(size) + rng.random(size)) / size
    return rows.take_rows((uniforms * rows.n_rows).astype(np.int64).clip(0, rows.n_rows - 1))


def draw_systematic(importance: Array, count: int, rng: Rng) -> Array:
    """Draw equally spaced indices, so that each occurs within 1 of its expected count."""
    uniforms = (np.arange(count) + rng.random()) / count
    return np.repeat(*isa.core.draw_stratified(np.asarray(importance, float), 0, uniforms)[:2])


def _compute_spreads(
    dataset: Dataset, ignore_weights: bool
) -> tuple[Matrix, list[float], list[float]]:
    """Return the mean (not normalized under cosine), and each partition's inertia and weight."""
    if (rows := dataset.local) and rows.cached_spread and rows.weights is None:
        mean = rows.cached_spread[0]
    else:
        total, weight = dataset.map_sum(lambda p: _reweight_rows(p, ignore_weights).compute_total())
        mean = total / weight / dataset.scaling.scale
    spreads = dataset.map_partitions(_compute_spread, mean, ignore_weights)
    return mean, [inertia for inertia, _ in spreads], [weight for _, weight in spreads]


def _reweight_rows(rows: Partition, ignore_weights: bool) -> Partition:
    if not ignore_weights or rows.weights is None:
        return rows
    return rows.wrap_matrix(rows.X, (rows.weights > 0) * 1.0)


def _get_sq_distances(rows: Partition, mean: Matrix) -> Array:
    if rows.cached_spread is None or rows.cached_spread[0] is not mean:
        rows.cached_spread = mean, compute_sq_distances_to(rows, mean)
    return rows.cached_spread[1]


def _compute_spread(rows: Partition, mean: Matrix, ignore_weights: bool) -> tuple[float, float]:
    rows = _reweight_rows(rows, ignore_weights)
    terms = _get_sq_distances(rows, mean)
    return (terms if rows.weights is None else terms * rows.weights).sum(), rows.total_weight


def _draw_coreset(
    rows: Partition, mean: Matrix, offset: float, draws: tuple[int, Rng]
) -> Partition | None:
    if not draws[0]:
        return None
    sq_distances = _get_sq_distances(rows, mean)
    if rows.weights is None:
        indices, counts, quantum = draw_indices(sq_distances, *draws, offset)
        return rows.take_rows(indices, counts * quantum / (sq_distances[indices] + offset))
    # A third of the draws are uniform, so that high-weight rows cannot dominate the sample.
    importance, has_weight = rows.apply_weights(sq_distances + offset), rows.weights > 0
    uniform_importance = importance.sum() / (2 * np.count_nonzero(has_weight) or 1)
    np.add(importance, uniform_importance, importance, where=has_weight)
    indices, counts, quantum = draw_indices(importance, *draws)
    return rows.take_rows(indices, counts * (quantum / importance[indices]) * rows.weights[indices])


def _draw_residuals(
    rows: Partition, labels: Array, centers: Matrix, offsets: Array | None, draws: tuple[int, Rng]
) -> ResidualSample | None:
    if not (count := draws[0]):
        return None
    sq_distances = rows.compute_assigned_sq_distances(centers, labels)
    if count >= rows.n_rows:
        inertia = float(rows.apply_weights(sq_distances.copy()).sum())
        return ResidualSample(rows, sq_distances, inertia, 0)
    sensitivities = sq_distances if offsets is None else sq_distances + offsets[labels]
    importance = sensitivities if rows.weights is None else sensitivities * rows.weights
    indices, counts, quantum = draw_indices(importance, *draws)
    sample = rows.take_rows(indices, counts * quantum / (sensitivities[indices] if quantum else 1))
    return ResidualSample(sample, sq_distances[indices], count * quantum, quantum)


def _gather_rows(rows: Partition, by_weight: bool, draws: tuple[float, Rng]) -> Partition | None:
    size, rng = draws
    if by_weight:
        return draw_by_weight(rows, int(size), rng) if size else None
    indices = rows.get_weighted_indices()
    count = min(int(np.ceil(size * rows.n_rows)), len(indices))
    indices = np.sort(rng.choice(indices, count, False))
    return rows.take_rows(indices, rows.apply_weights()[indices]) if count else None
