"""Stages that choose the rows on which the following stages initialize the centers."""

from collections.abc import Iterable
from dataclasses import dataclass

from .._data.base import Dataset, DatasetInfo
from .._data.budget import MAX_SAMPLE_VALUES
from .._data.partition import Partition
from .._data.sampling import draw_by_weight, draw_coreset, gather_rows
from .base import Stage, StageCost, StepStats, estimate_pass_ns
from .state import FitState


@dataclass(frozen=True)
class DrawCoreset(Stage):
    """Draws `size` rows from the current sample, in favor of the rows far from its mean."""

    size: int

    def draw_rows(self, source: Dataset, state: FitState) -> Partition:
        return draw_coreset(source, self.size, state.rng)

    def estimate_cost(self, info: DatasetInfo, k: int) -> StageCost:
        if self.size >= info.n_rows and info.is_local:
            return StageCost()
        sample = self.describe_sample(info, info)
        nanoseconds = estimate_pass_ns(info, 0) + estimate_pass_ns(sample, 0)
        return StageCost(nanoseconds, 8 * sample.n_values, 2 if info.is_local else 3)

    def describe_sample(self, sample: DatasetInfo, dataset: DatasetInfo) -> DatasetInfo:
        return sample.describe_sample(self.size, MAX_SAMPLE_VALUES)

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        rows = self.draw_rows(state.sample or dataset, state)
        state.sample = None if rows is dataset else rows
        return ()


@dataclass(frozen=True)
class DrawByWeight(DrawCoreset):
    """Draws `size` unweighted rows, with probabilities in proportion to their weights."""

    def draw_rows(self, source: Dataset, state: FitState) -> Partition:
        if rows := source.local:
            return draw_by_weight(rows, self.size, state.rng)
        return gather_rows(source, self.size, state.rng)


@dataclass(frozen=True)
class ReleaseSample(Stage):
    """Returns to the whole dataset, and frees what the initialization no longer needs."""

    def describe_sample(self, sample: DatasetInfo, dataset: DatasetInfo) -> DatasetInfo:
        return dataset

    def run_steps(self, dataset: Dataset, state: FitState) -> Iterable[StepStats]:
        state.sample = state.candidates = state.view_spec = state.clustering = None
        state.cache.view = None
        return ()
