"""The result of a gate."""

from dataclasses import dataclass

import numpy as np

from .._data.partition import Partition
from .._runtime.types import Array, Matrix

MAX_FIRST_CANDIDATES = 256  # in a first search, unless the rows show more groups


@dataclass
class GateResult:
    centers: Matrix
    candidates: Matrix
    density: Array
    psi: Array
    is_accepted: Array
    hit_bound: bool

    @property
    def n_clusters(self) -> int:
        return self.centers.shape[0]


def make_untested_result(centers: Matrix, candidates: Matrix, hit_bound: bool) -> GateResult:
    """Return a result whose candidates are all accepted, with no density or psi."""
    missing = np.full(candidates.shape[0], np.nan)
    return GateResult(centers, candidates, missing, missing.copy(), np.isnan(missing), hit_bound)


def join_results(rows: Partition, first: GateResult, second: GateResult) -> GateResult:
    """Concatenate the results for two disjoint subsets of `rows`."""
    return GateResult(
        rows.stack_rows([first.centers, second.centers]),
        rows.stack_rows([first.candidates, second.candidates]),
        np.append(first.density, second.density),
        np.append(first.psi, second.psi),
        np.append(first.is_accepted, second.is_accepted),
        first.hit_bound or second.hit_bound,
    )
