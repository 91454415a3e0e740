"""Selects centers and their number: density peaks that a mutual-information gate accepts."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._assign.local import assign_rows
from .._data.base import Dataset
from .._runtime.progress import Progress
from .._runtime.types import Rng
from .._stages.base import Phase, Stage, StepStats
from .._stages.state import FitState
from .evidence import SAMPLE_ROWS, DistinctRows, gather_pool, iterate_evidence, merge_copies
from .point_masses import (
    drop_noisy_copies,
    find_dominant_points,
    find_isolated_points,
    is_point_set,
    select_points,
)
from .resolution import search_evidence
from .result import GateResult, join_results
from .sequential_gate import run_sequential_gate
from .sketch import needs_sketch, restore_columns, sketch_rows

MIN_GROUP_POINTS = 6  # minimum distinct rows per cluster, to exclude random groupings


@dataclass(frozen=True)
class SelectCenters(Stage):
    """Finds the number of clusters and their centers, for n_clusters="auto"."""

    phase = Phase.SELECTION

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        state.centers = search_centers(
            dataset, "local", None, 0, state.rng, state.cache.progress
        ).centers
        return ()


def search_centers(
    dataset: Dataset,
    gate: str,
    max_clusters: int | None,
    radius: float,
    rng: Rng,
    progress: Progress,
) -> GateResult:
    """Return up to `max_clusters` centers that `gate` keeps. Warn if a limit ended the search."""
    rows, indices = gather_pool(dataset, rng)
    if gate != "local":
        evidence = next(iterate_evidence(merge_copies(rows, indices)))
        sample = evidence.draw_sample(SAMPLE_ROWS, rng)
        result = run_sequential_gate(sample, max_clusters, radius, rng, progress)
    elif needs_sketch(rows, indices):
        sketch = sketch_rows(rows, indices)
        result = search_rows(
            merge_copies(sketch, np.arange(sketch.n_rows)), max_clusters, rng, progress
        )
        result = restore_columns(result, sketch, rows, indices)
    else:
        result = search_rows(merge_copies(rows, indices), max_clusters, rng, progress)
    if result.hit_bound:
        warnings.warn(
            f"The search for centers ended on its bound with {result.n_clusters}, so X may "
            "hold more clusters. The bound is `select_centers`' max_clusters, or else the "
            "number of centers that its sample can support.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result


def search_rows(
    distinct: DistinctRows, max_clusters: int | None, rng: Rng, progress: Progress
) -> GateResult:
    """Return the groups that the local gate finds, and the repeated points that are clusters."""
    distinct = drop_noisy_copies(distinct)
    if is_point_set(distinct):
        result = search_groups(distinct, max_clusters, rng, progress)
        sizes = np.bincount(assign_rows(distinct.rows.take_rows(distinct.indices), result.centers))
        has_groups = np.count_nonzero(sizes >= MIN_GROUP_POINTS) > 1
        return result if has_groups else select_points(distinct, max_clusters)
    is_isolated = find_isolated_points(distinct)
    if not is_isolated.any():
        result = search_groups(distinct, max_clusters, rng, progress)
        if result.n_clusters == 1 and (points := find_dominant_points(distinct)):
            return select_points(points, max_clusters)
        return result
    result = search_groups(distinct.take_subset(~is_isolated), max_clusters, rng, progress)
    if result.n_clusters == max_clusters:
        return replace(result, hit_bound=True)
    max_points = max_clusters and max_clusters - result.n_clusters
    return join_results(
        distinct.rows, result, select_points(distinct.take_subset(is_isolated), max_points)
    )


def search_groups(
    distinct: DistinctRows, max_clusters: int | None, rng: Rng, progress: Progress
) -> GateResult:
    """Return the result for the first sample with over one cluster, or else for the first."""
    results = []
    for evidence in iterate_evidence(distinct):
        results.append(result := search_evidence(evidence, max_clusters, rng, progress))
        if result.n_clusters > 1 or result.hit_bound:
            return result
    return results[0]
