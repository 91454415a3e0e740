"""Separated groups with size limits that a planted solution meets."""

from typing import NamedTuple

import numpy as np

LIMIT_KINDS = (
    "size_max",
    "size_min",
    "equal",
    "max_per_cluster",
    "min_per_cluster",
    "both_per_cluster",
)


class LimitedProblem(NamedTuple):
    X: np.ndarray
    n_clusters: int
    limits: dict
    planted_inertia: float


def make_limited_problem(kind, seed):
    """Each group is cut along column 0 into planted clusters; the limits follow their sizes."""
    rng = np.random.default_rng([seed, LIMIT_KINDS.index(kind)])
    group_count, column_count = rng.integers(3, 13), rng.choice([2, 2, 3, 8, 20])
    is_per_cluster = kind.endswith("per_cluster")
    counts = np.minimum(
        rng.zipf(2.2 if is_per_cluster else 1.6, group_count), 4 if is_per_cluster else 20
    )
    ranges = {"size_max": (20, 51), "size_min": (50, 100), "equal": (50, 51)}
    sizes = rng.integers(*ranges.get(kind, (15, 200)), group_count).repeat(counts)
    groups = np.arange(group_count).repeat(counts).repeat(sizes)
    means = rng.uniform(-0.25, 0.25, (group_count, column_count))
    means[:, :2] += np.column_stack(np.divmod(rng.permutation(16)[:group_count], 4))
    X = rng.choice([20, 40, 300]) * means[groups] + rng.standard_normal((len(groups), column_count))
    X = X[np.lexsort([X[:, 0], groups])]
    inertia = sum(part.var(0).sum() * len(part) for part in np.split(X, sizes.cumsum()[:-1]))
    sizes, margin = rng.permutation(sizes), rng.choice([0, 0.03, 0.1])
    low, high = np.ceil(sizes * (1 - margin)), np.floor(sizes * (1 + margin))
    limits = {
        "size_max": {"size_max": 50},
        "size_min": {"size_min": 50},
        "equal": {},
        "max_per_cluster": {"size_max": high},
        "min_per_cluster": {"size_min": low},
        "both_per_cluster": {"size_min": low, "size_max": high},
    }[kind]
    return LimitedProblem(rng.permutation(X), len(sizes), limits, inertia)
