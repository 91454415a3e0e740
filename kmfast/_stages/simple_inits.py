"""Initializations that take one stage: explicit centers, random rows and a user's function."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.base import Dataset
from .._data.load import load_initial_centers
from .._runtime.types import Matrix
from .base import Stage, StepStats
from .state import FitState


@dataclass(frozen=True)
class SetCenters(Stage):
    centers: Matrix = field(repr=False, compare=False)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        state.centers = self.centers
        return ()


@dataclass(frozen=True)
class InitRandom(Stage):
    """Draws distinct rows by weight. Rows repeat only if fewer than k have a positive weight."""

    k: int

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        rows = state.get_rows(dataset)
        probabilities = rows.apply_weights() / rows.total_weight
        count = min(self.k, int(np.count_nonzero(probabilities)))
        indices = state.rng.choice(rows.n_rows, count, replace=False, p=probabilities)
        state.centers = rows.get_rows_as_centers(np.resize(indices, self.k))
        return ()


@dataclass(frozen=True)
class InitFromCallable(Stage):
    k: int
    function: Callable[..., Any]

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        rows = state.get_rows(dataset)
        X = rows.X.astype(rows.dtype, copy=False)
        if isinstance(X, np.ndarray):
            X = X.view()
            X.flags.writeable = False
        centers = self.function(X, self.k, random_state=state.rng)
        state.centers, magnitude = load_initial_centers(dataset, centers, self.k)
        state.center_magnitude = max(state.center_magnitude, magnitude)
        return ()
