"""Planted problems: separated groups, with one kind of irregularity each."""

from dataclasses import dataclass
from functools import cache

import numpy as np

# (n_samples, n_features, n_groups). Over 512 groups, every effort initializes with a tree.
SHAPES = {"small": (6000, 6, 12), "large": (12_000, 16, 520)}
FLOAT64_NO_DATA = -np.finfo(np.float64).max


@dataclass
class PlantedProblem:
    X: np.ndarray
    groups: np.ndarray
    weights: np.ndarray | None = None

    def finalize(self):
        """Set `n_clusters`, and the float64 means and inertia of the planted groups."""
        weights = np.ones(len(self.X)) if self.weights is None else self.weights
        X, groups, weights = self.X[weights > 0], self.groups[weights > 0], weights[weights > 0]
        _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
        origins = X[first_rows].astype(float)  # subtracted first, so that no sum overflows
        offsets, mean_offsets = X - origins[groups], np.zeros_like(origins)
        np.add.at(mean_offsets, groups, offsets * weights[:, None])
        mean_offsets /= np.bincount(groups, weights)[:, None]
        self.n_clusters, self.centers = len(origins), (origins + mean_offsets).astype(X.dtype)
        self.inertia = weights @ np.square(offsets - mean_offsets[groups]).sum(1)
        return self


def make_zipf_groups(shape, dtype=np.float32):
    """Unit Gaussians whose sizes fall as 1 / rank ** 2, down to 3 rows."""
    row_count, column_count, group_count = shape
    rng = np.random.default_rng(row_count)
    probabilities = np.arange(1.0, group_count + 1) ** -2
    groups = rng.choice(group_count, row_count, p=probabilities / probabilities.sum())
    groups[: 3 * group_count] = np.arange(group_count).repeat(3)
    groups = rng.permutation(groups)
    means = 200 * rng.standard_normal((group_count, column_count))
    X = means[groups] + rng.standard_normal((row_count, column_count))
    return PlantedProblem(X.astype(dtype), groups)


def add_outliers(problem, values):
    """Overwrite rows of the largest group; equal values form one new group."""
    rows = np.flatnonzero(problem.groups == 0)[: len(values)]
    problem.X[rows] = np.reshape(values, (len(values), -1))
    new_groups = np.unique(problem.X[rows], axis=0, return_inverse=True)[1].ravel()
    problem.groups[rows] = problem.groups.max() + 1 + new_groups
    return problem


def add_sentinel_column(problem, sentinel):
    """Put `sentinel` in column 0 of most rows of the two largest groups, which splits them."""
    is_missing = (problem.groups < 2) & (np.arange(len(problem.X)) % 4 > 0)
    problem.X[is_missing, 0] = sentinel
    problem.groups[is_missing] += problem.groups.max() + 1
    return problem


def make_scattered_outliers(shape):
    rng, count = np.random.default_rng(1), shape[2] // 4
    values = rng.standard_normal((count, shape[1])) * 10 ** rng.uniform(6, 25, (count, 1))
    return add_outliers(make_zipf_groups(shape), values)


def make_constant_column(shape):
    problem = make_zipf_groups(shape, float)
    problem.X[:, 0] = 9.97e36
    return problem


def make_repeated_rows(shape):
    problem = make_zipf_groups(shape)
    first_rows = np.unique(problem.groups, return_index=True)[1]
    is_repeated = np.arange(len(problem.X)) % 200 > 0
    problem.X[is_repeated] = problem.X[first_rows[problem.groups[is_repeated]]]
    return problem


def make_zero_weight_outliers(shape):
    problem = make_zipf_groups(shape)
    is_ignored = (problem.groups < 2) & (np.arange(len(problem.X)) % 2 == 0)
    problem.X[is_ignored] *= 1e6
    problem.weights = 1.0 - is_ignored
    return problem


def make_skewed_weights(shape):
    problem = make_zipf_groups(shape)
    problem.weights = np.random.default_rng(2).lognormal(0, 1.5, len(problem.X))
    return problem


def make_sorted_rows(shape):
    problem = make_zipf_groups(shape)
    return PlantedProblem(problem.X[np.argsort(problem.groups)], np.sort(problem.groups))


BUILDERS = {
    "rare_groups": make_zipf_groups,
    "sorted_rows": make_sorted_rows,
    "repeated_rows": make_repeated_rows,
    "skewed_weights": make_skewed_weights,
    "zero_weight_outliers": make_zero_weight_outliers,
    "one_outlier": lambda shape: add_outliers(make_zipf_groups(shape), [2**31 - 1]),
    "equal_outliers": lambda shape: add_outliers(make_zipf_groups(shape), [1e20] * 60),
    "scattered_outliers": make_scattered_outliers,
    "sentinel_column": lambda shape: add_sentinel_column(make_zipf_groups(shape), -999_999),
    "fill_value_column": lambda shape: add_sentinel_column(make_zipf_groups(shape, float), 9.97e36),
    "constant_column": make_constant_column,
    "no_data_rows": lambda shape: add_outliers(
        make_zipf_groups(shape, float), [FLOAT64_NO_DATA] * 30
    ),
}


@cache
def make_problem(name, size):
    return BUILDERS[name](SHAPES[size]).finalize()
