"""Print a hash of the centers of each of about 60 seeded fits.

Run `python -m tools.record_fits` before and after a refactoring, with the same build, and compare
the outputs with `diff`. The fits reach every stage of every estimator.
"""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp

import kmfast
from kmfast import BalancedKMeans, KMeans, MiniBatchKMeans, TwoPhase


def make_rows(row_count: int, column_count: int, dtype: type = np.float32) -> Any:
    """Return overlapping Gaussian groups with skewed sizes, and 20 far rows."""
    rng = np.random.default_rng(row_count)
    means = 2 * rng.standard_normal((200, column_count))
    X = means[rng.zipf(1.3, row_count) % 200] + rng.standard_normal((row_count, column_count))
    X[:: row_count // 20] += 12
    return X.astype(dtype)


def list_fits() -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield each fit's name, and a function that returns its centers."""
    small, narrow, wide = make_rows(2000, 10, float), make_rows(40_000, 3), make_rows(30_000, 64)
    sparse = sp.csr_array(wide[:6000] * (wide[:6000] > 2))
    weights = np.random.default_rng(0).lognormal(0, 0.5, len(wide))
    blocks = da.from_array(wide, (10_000, -1))
    sentinel = np.where(wide > 9, np.float32(2**31), wide)[:12_000, :16]

    def make_fit(estimator: Any, X: Any, k: Any, weights: Any = None, **params: Any) -> Any:
        model = estimator(k, random_state=0, **params)
        return lambda: model.fit(X, sample_weight=weights).cluster_centers_

    for effort in ("low", "medium", "high"):
        for name, X, k in [
            ("small", small, 12), ("narrow", narrow, 40), ("narrow tree", narrow, 600),
            ("wide flat", wide, 20), ("wide tree", wide, 600), ("sparse", sparse, 30),
            ("one column", narrow[:, :1], 9),
        ]:  # fmt: skip
            yield f"{name}, {effort}", make_fit(KMeans, X, k, effort=effort)
    for name, params in {
        "k-means++": {"init": "k-means++"}, "random": {"init": "random"},
        "density": {"init": "density"}, "explicit": {"init": small[:12]},
        "callable": {"init": lambda X, k, random_state: X[random_state.choice(len(X), k)]},
        "restarts": {"n_init": 3}, "rank": {"init": TwoPhase(rule="rank")},
        "alpha": {"init": TwoPhase(alpha=0.5)}, "box": {"init": TwoPhase(start="box")},
        "cosine": {"metric": "cosine"},
    }.items():  # fmt: skip
        yield name, make_fit(KMeans, small, 12, **params)
        if name in ("k-means++", "explicit", "restarts", "random"):
            yield f"mini-batch, {name}", make_fit(MiniBatchKMeans, small, 12, **params)
    yield "fixed centers", make_fit(KMeans, wide, 20, fixed_centers=wide[:3])
    yield "time steps", make_fit(KMeans, narrow, 40, time_steps=kmfast.TimeSteps())
    yield "auto", make_fit(KMeans, small, "auto")
    yield "tree, weights", make_fit(KMeans, wide, 600, weights)
    yield "tree, cosine", make_fit(KMeans, wide, 600, metric="cosine")
    yield "tree, no labels", make_fit(KMeans, wide, 600, compute_labels=False)
    yield "tree, tol", make_fit(KMeans, wide, 600, tol=1e-3)
    yield "tree, alpha", make_fit(KMeans, wide, 600, init=TwoPhase(alpha=0.5), max_iter=3)
    yield "tree, sentinel", make_fit(KMeans, sentinel, 520)
    yield "dask flat", make_fit(KMeans, blocks, 20, max_iter=5)
    yield "dask tree", make_fit(KMeans, blocks, 520, max_iter=3)
    yield "dask k-means++", make_fit(KMeans, blocks, 20, weights, init="k-means++", max_iter=3)
    yield "mini-batch", make_fit(MiniBatchKMeans, wide, 20)
    yield "mini-batch, tree", make_fit(MiniBatchKMeans, wide, 600)
    yield "mini-batch, init_size", make_fit(MiniBatchKMeans, wide, 20, weights, init_size=900)
    yield "balanced", make_fit(BalancedKMeans, small, 12)
    yield "balanced, weights", make_fit(BalancedKMeans, small, 12, weights[:2000], size_max=300)

    def fit_stream() -> Any:
        model = MiniBatchKMeans(30, random_state=0)
        for batch in np.split(wide, 10):
            model.partial_fit(batch)
        return model.cluster_centers_

    def make_reduction(k: int) -> Any:
        return lambda: TwoPhase().candidates(wide, k, random_state=0).reduce()

    stack = wide.reshape(len(wide), 8, 8).transpose(1, 0, 2)[:2]
    yield "stream", fit_stream
    yield "candidates, flat", make_reduction(20)
    yield "candidates, tree", make_reduction(600)
    yield "sweep", lambda: kmfast.sweep(narrow, [5, 9], random_state=0).model(5).cluster_centers_
    yield "many", lambda: kmfast.k_means_many(stack, 10, random_state=0)[0]
    yield "codebooks", lambda: kmfast.k_means_many(stack, 256, effort="low", random_state=0)[0]
    yield "kmeans_plusplus", lambda: kmfast.kmeans_plusplus(small, 12, random_state=0)[0]
    yield "select_centers", lambda: kmfast.select_centers(small, random_state=0).centers


def main() -> None:
    warnings.simplefilter("ignore")
    for name, fit in list_fits():
        print(hashlib.sha256(np.ascontiguousarray(fit()).data).hexdigest()[:16], name)


if __name__ == "__main__":
    main()
