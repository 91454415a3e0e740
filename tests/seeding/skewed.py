"""Skewed problems. Each function returns the rows, their groups and their weights."""

import numpy as np

from .. import reference

GROUP_CENTERS = np.random.default_rng(0).uniform(-50, 50, (24, 6))


def make_rare_group():
    return *reference.make_blobs(GROUP_CENTERS[:8], [12_000] * 7 + [25], 0.1), None


def make_power_law_sizes():
    return *reference.make_blobs(
        GROUP_CENTERS, (60_000 / np.arange(1, 25) ** 2.6).astype(int), 0.2
    ), None


def make_sorted_rows():
    X, groups, _ = make_power_law_sizes()
    return X[groups.argsort()], np.sort(groups), None


def make_group_and_outlier():
    return *reference.make_blobs([[0, 0, 0], [900, 0, 0], [0, 3e7, 0]], [80_000, 15, 1]), None


def make_heavy_rows():
    X, groups = reference.make_blobs(GROUP_CENTERS[:6], 4000)
    weights = np.ones(len(X))
    weights[[np.argmax(groups == 0), np.argmax(groups == 1)]] = 1e10
    return X, groups, weights


def make_repeated_colors():
    return *reference.make_blobs(
        GROUP_CENTERS[:12, :3].round(), [50_000, 20_000] + [3] * 10, 0
    ), None


PROBLEMS = [
    make_rare_group,
    make_power_law_sizes,
    make_sorted_rows,
    make_group_and_outlier,
    make_heavy_rows,
    make_repeated_colors,
]
