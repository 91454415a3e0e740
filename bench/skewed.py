"""Random skewed problems. Each of `GENERATORS` maps `(rng, n, d, k)` to `(X, sample_weight)`."""

from typing import Any

import numpy as np
from numpy.random import Generator


def draw_sizes(rng: Generator, n: int, k: int, exponent: float) -> Any:
    """Return the sizes of about `k` groups, which follow a power law and sum to about `n`."""
    group_count = max(round(k * rng.choice([0.5, 1, 1, 1, 1.5])), 2)
    weights = np.arange(1, group_count + 1) ** -exponent
    return np.maximum(n * weights / weights.sum(), rng.integers(1, 30)).astype(int)


def make_groups(rng: Generator, sizes: Any, d: int) -> Any:
    """Gaussians that range from overlapping to well separated, sorted by group or shuffled."""
    deviation = 10 ** rng.uniform(-0.7, 1.2)
    X = rng.uniform(-100, 100, (len(sizes), d)).repeat(sizes, 0)
    X += deviation * rng.standard_normal(X.shape)
    return rng.permutation(X) if rng.random() < 0.7 else X


def make_skewed_sizes(rng: Generator, n: int, d: int, k: int) -> Any:
    return make_groups(rng, draw_sizes(rng, n, k, rng.uniform(1, 3)), d), None


def make_skewed_weights(rng: Generator, n: int, d: int, k: int) -> Any:
    X = make_groups(rng, draw_sizes(rng, n, k, rng.uniform(0, 1.5)), d)
    spikes = np.ones(len(X))
    spikes[rng.choice(len(X), rng.integers(1, k + 1))] = 10 ** rng.uniform(4, 12)
    log_normal = rng.lognormal(0, rng.uniform(2, 6), len(X))
    return X, (spikes, log_normal, rng.pareto(rng.uniform(0.3, 1), len(X)))[rng.integers(3)]


def make_duplicates(rng: Generator, n: int, d: int, k: int) -> Any:
    distinct = make_groups(rng, draw_sizes(rng, k * rng.integers(2, 30), k, 0.5), d)
    weights = rng.permutation(np.arange(1, len(distinct) + 1) ** -rng.uniform(1, 2.5))
    return np.r_[distinct, rng.choice(distinct, n, p=weights / weights.sum())], None


def make_outliers(rng: Generator, n: int, d: int, k: int) -> Any:
    X = make_groups(rng, draw_sizes(rng, n, k, rng.uniform(0, 2)), d)
    if rng.random() < 0.3:
        return X + rng.standard_t(rng.uniform(1, 2.5), X.shape), None
    rows = rng.choice(len(X), rng.integers(1, k + 1))
    X[rows, rng.integers(d, size=len(rows))] = 10 ** rng.uniform(2.5, 8, len(rows))
    return X, None


def make_flat_image(rng: Generator, n: int, _: int, k: int) -> Any:
    """Pixels of a palette with skewed frequencies, and the blended pixels along edges."""
    counts = draw_sizes(rng, n, k, rng.uniform(1.5, 3))
    palette = rng.integers(256, size=(len(counts), 3))
    pixels = palette.repeat(counts, 0)
    edge_count = int(n * 10 ** rng.uniform(-3, -1)) + k
    alpha = rng.random((edge_count, 1))
    blends = alpha * rng.choice(pixels, edge_count) + (1 - alpha) * rng.choice(palette, edge_count)
    return np.r_[pixels, blends].astype(np.uint8), None


GENERATORS = {
    "sizes": make_skewed_sizes,
    "weights": make_skewed_weights,
    "duplicates": make_duplicates,
    "outliers": make_outliers,
    "images": make_flat_image,
}
