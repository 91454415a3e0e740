"""The interface through which Lloyd's loop finds the nearest centers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .._data.base import Labels
from .._data.partition import Partition
from .._runtime.types import Array, Matrix
from .._validation.limits import Limits
from .time_steps import TimeSteps


class AssignOptions(NamedTuple):
    algorithm: str = "auto"
    time_steps: TimeSteps | None = None
    n_passes: int = 1  # the expected number, which decides what is worth precomputing
    limits: Limits | None = None  # on the cluster sizes
    # If set, the assigner is rebuilt from its state for each pass, and the centers may use columns
    # that its rows do not.
    is_partitioned: bool = False


class AssignStats(NamedTuple):
    n_distances: int
    n_moved: int
    n_skipped: int = 0  # rows that the time steps skipped
    has_deferred_labels: bool = False  # whether rows of weight 0 may have inexact labels
    is_cyclic: bool = False  # whether an earlier pass gave the same labels


class Assigner(ABC):
    """The labels of one run, and the bounds or tables that speed up its next pass."""

    algorithm: str
    labels: Labels  # after the first pass

    @abstractmethod
    def assign_rows(self, centers: Matrix, all_rows: bool = True) -> AssignStats:
        """Label every row. Unless `all_rows`, labels that cannot affect the update may be stale."""

    def extrapolate_centers(self, means: Matrix) -> Matrix:
        """Return the centers for the next iteration, given the means of the last one."""
        return means

    @abstractmethod
    def get_sums(self) -> tuple[Matrix, Array]:
        """Return each cluster's weighted sum and its weight."""

    @abstractmethod
    def get_cluster_counts(self) -> tuple[Array, Array]:
        """Return each cluster's weight and its number of rows of positive weight."""


def count_clusters(rows: Partition, labels: Array, k: int) -> tuple[Array, Array]:
    """Return the result of `get_cluster_counts`, computed from the labels."""
    sizes = np.bincount(labels if rows.weights is None else labels[rows.weights > 0], None, k)
    return sizes * 1.0 if rows.weights is None else np.bincount(labels, rows.weights, k), sizes
