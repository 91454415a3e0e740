"""Generated data. Each of `GENERATORS` takes `(rng, n_rows, n_features, n_groups)`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator

BASKET_LENGTH = 20


def make_clustered(rng: Generator, n: int, d: int, n_groups: int) -> Any:
    """Overlapping Gaussians in [0, 255], with variance that decreases by column."""
    X = rng.standard_normal((n, d), np.float32)
    X += 2 * rng.standard_normal((n_groups, d), np.float32)[rng.integers(0, n_groups, n)]
    X *= 12 / np.arange(1, d + 1, dtype=np.float32) ** 0.5
    X += 128
    return X.clip(0, 255, out=X)


def make_unit_vectors(rng: Generator, n: int, d: int, n_groups: int) -> Any:
    """Like sentence embeddings: weak topics and a slowly decaying spectrum, randomly rotated."""
    X = rng.standard_normal((n, d), np.float32)
    X += 0.7 * rng.standard_normal((n_groups, d), np.float32)[rng.integers(0, n_groups, n)]
    X /= np.arange(10, d + 10, dtype=np.float32) ** 0.5
    X = X @ np.linalg.qr(rng.standard_normal((d, d), np.float32))[0]
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def make_baskets(rng: Generator, n: int, d: int, n_groups: int) -> Any:
    """CSR rows whose terms follow Zipf's law. Half of a row's terms depend on its group."""
    terms = (d ** rng.random((n, BASKET_LENGTH))).astype(np.int32) - 1
    offsets = rng.integers(0, d, n_groups)[rng.integers(0, n_groups, (n, 1))]
    terms[:, ::2] = (terms[:, ::2] + offsets) % d
    indptr = np.arange(0, terms.size + 1, BASKET_LENGTH, dtype=np.int32)
    X = sp.csr_array((rng.random(terms.size, np.float32) + 0.5, terms.ravel(), indptr), (n, d))
    X.sum_duplicates()
    return X


def make_one_hot(rng: Generator, n: int, d: int, _: int) -> Any:
    """Seven one-hot encoded features, and an unscaled year in the last column."""
    sizes = np.maximum(np.array([5, 12, 30, 50, 200, 1000, 3000]) * (d - 1) // 4297, 1)
    indptr = np.arange(n + 1, dtype=np.int32)
    blocks = [
        sp.csr_array((np.ones(n), (size ** rng.random(n)).astype(np.int32) - 1, indptr), (n, size))
        for size in sizes
    ]
    return sp.hstack([*blocks, sp.csr_array(rng.integers(1990, 2025, (n, 1)) * 1.0)], "csr")


def make_separated(rng: Generator, n: int, d: int, _: int) -> Any:
    groups = rng.choice(5, n, p=[0.6, 0.25, 0.1, 0.04, 0.01])
    return 1e4 * rng.normal(size=(5, d))[groups] + rng.random((n, d))


GENERATORS: dict[str, Callable[[Generator, int, int, int], Any]] = {
    "clustered": make_clustered,
    "unit": make_unit_vectors,
    "baskets": make_baskets,
    "one-hot": make_one_hot,
    "separated": make_separated,
    "uniform": lambda rng, n, d, _: rng.random((n, d)),
    "normal": lambda rng, n, d, _: rng.standard_normal((n, d)),
    "heavy-tailed": lambda rng, n, d, _: rng.standard_t(3, (n, d)),
    "log-normal": lambda rng, n, d, _: rng.lognormal(0, 2, (n, d)),
}
