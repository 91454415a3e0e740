"""The suite `features`: the calls beyond `KMeans.fit`, each against its own peer."""

from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster
from sklearn.metrics import silhouette_score

import kmfast

from . import peers
from .harness import Row, Runner, Suite
from .workloads import Workload

SUITE = Suite()
SUBSPACE_COUNT = 8
SUBSPACE_WIDTH = 8
QUERIES = [("nearest_centers", 1), ("nearest_centers", 32), ("nearest_rows", 10)]


@SUITE.add_table(
    "nearest", "Nearest centers and rows", "Workload, k, call, n",
    cases=[(*c, *q) for c in [("patches", 512), ("embed", 512), ("sift", 2048)] for q in QUERIES],
    slow_cases=[(name, 8192, *q) for name in ("patches", "embed", "sift") for q in QUERIES],
)  # fmt: skip
def measure_nearest(runner: Runner, name: str, k: int, method: str, n: int) -> Row:
    """The n nearest neighbors, between 100,000 rows and their fitted centers."""
    X, k = runner.load_problem(Workload(name, 100_000), k)
    centers, n = peers.fit_low_effort(X, k), min(n, k)

    def search_faiss() -> Any:
        import faiss

        return faiss.knn(X, centers, n) if method == "nearest_centers" else faiss.knn(centers, X, n)

    search = getattr(kmfast.KMeans.from_centers(centers), method)
    return runner.compare_calls({"kmfast": partial(search, X, n), "faiss.knn": search_faiss})


@SUITE.add_table(
    "sweep", "Choosing k", "Workload",
    cases=[("digits",), (Workload("flights", 10_000),), ("linuxdoc",)],
    slow_cases=[("flights",), ("patches",), ("photo",), (Workload("embed", 30_000),)],
)  # fmt: skip
def measure_sweep(runner: Runner, workload: Any) -> Row:
    """`sweep` for k from 2 to 20, against a loop of scikit-learn's `KMeans` and
    `silhouette_score(sample_size=5000)`. The inertia is the geometric mean over k. On small dense
    data, the last column is the largest difference from scikit-learn's exact silhouette.
    """
    X, max_k = runner.load_problem(workload, 20)
    counts = range(2, runner.limit_size(max_k, 3) + 1)
    run_sweep = partial(kmfast.sweep, X, counts, random_state=0)

    def run_sklearn_loop() -> list[Any]:
        models = [sklearn.cluster.KMeans(k, random_state=0).fit(X) for k in counts]
        for model in models:
            silhouette_score(X, model.labels_, sample_size=5000, random_state=0)
        return models

    def get_mean_inertia(result: Any) -> float:
        models = map(result.model, counts) if isinstance(result, kmfast.Sweep) else result
        inertias = [peers.compute_inertia(X, peers.get_centers(model)) for model in models]
        return np.exp(np.log(inertias).mean())

    calls = {"kmfast": run_sweep, "scikit-learn": run_sklearn_loop}
    row = runner.compare_calls(calls, get_mean_inertia)
    if isinstance(X, np.ndarray) and len(X) <= 10_000:
        result = run_sweep()
        expected = [silhouette_score(X, result.model(k).labels_) for k in counts]
        row["Silhouette error"] = {"values": [abs(result.scores["silhouette"] - expected).max()]}
    return row


@SUITE.add_table(
    "codebooks", "Product quantization", "Workload",
    cases=[(Workload("sift", 30_000),), (Workload("embed", 100_000),), ("sift",)],
)  # fmt: skip
def measure_codebooks(runner: Runner, workload: Any) -> Row:
    """`k_means_many` at `effort="low"` trains eight codebooks of 256 centers on 8-column slices.
    The baseline computes no labels, and neither does `faiss.ProductQuantizer.train`.
    """
    X, k = runner.load_problem(workload, 256)
    X = np.ascontiguousarray(X[:, : SUBSPACE_COUNT * SUBSPACE_WIDTH])
    stack = X.reshape(len(X), SUBSPACE_COUNT, SUBSPACE_WIDTH).transpose(1, 0, 2)

    def train_faiss() -> Any:
        import faiss

        quantizer = faiss.ProductQuantizer(X.shape[1], SUBSPACE_COUNT, k.bit_length() - 1)
        quantizer.train(X)
        return faiss.vector_to_array(quantizer.centroids).reshape(SUBSPACE_COUNT, k, -1)

    fit = partial(kmfast.k_means_many, stack, k, effort="low", random_state=0)
    calls = {
        "kmfast": lambda: fit(compute_labels=False)[0],
        "kmfast with labels": lambda: fit()[0],
        "faiss": train_faiss,
    }
    return runner.compare_calls(calls, lambda c: sum(map(peers.compute_inertia, stack, c)))


@SUITE.add_table(
    "one-column", "Optimal clustering of one column", "Values, k",
    cases=[
        *((Workload(name, 768, 2000), k) for name in ("normal", "heavy-tailed") for k in (4, 16)),
        *((Workload(name, 10**6, 1, dtype="float64"), k)
          for name in ("normal", "log-normal") for k in (4, 16)),
    ],
)  # fmt: skip
def measure_one_column(runner: Runner, workload: Workload, k: int) -> Row:
    """Each column is a separate problem, and both libraries find its optimum."""
    X, k = runner.load_problem(workload, k)
    stack = np.ascontiguousarray(X.T)[:, :, None]
    columns = stack[:, :, 0].astype(np.float64)

    def fit_ckmeans() -> Any:
        import ckmeans

        return [ckmeans.ckmeans(column, k) for column in columns]

    def get_inertia(result: Any) -> float:
        if isinstance(result, list):  # ckmeans returns each cluster's values
            centers = [np.array([[values.mean()] for values in groups]) for groups in result]
        else:
            centers = result[0]
        return sum(map(peers.compute_inertia, stack, centers))

    calls = {"kmfast": partial(kmfast.k_means_many, stack, k), "ckmeans": fit_ckmeans}
    return runner.compare_calls(calls, get_inertia)


def compare_balanced_fits(runner: Runner, X: Any, k: int, peer_fits: dict[str, Any]) -> Row:
    """Compare with `peer_fits`, at the inertia of the optimal assignment with equal sizes."""

    def get_inertia(centers: Any) -> float:
        labels = kmfast.BalancedKMeans.from_centers(centers).assign(X)
        blocks = (slice(start, start + 2**14) for start in range(0, len(X), 2**14))
        return sum(np.square(X[b] - centers[labels[b]], dtype=np.float64).sum() for b in blocks)

    calls = {"kmfast": partial(peers.fit_estimator, kmfast.BalancedKMeans, X, k)} | peer_fits
    return runner.compare_calls(calls, get_inertia if peer_fits else None)


@SUITE.add_table(
    "balanced", "Equal sizes against k-means-constrained", "Workload, k",
    cases=[(Workload("flights", 10_000), 10), (Workload("sift", 10_000), 10)],
    slow_cases=[
        (Workload("photo", 50_000), 10), (Workload("patches", 20_000), 30),
        (Workload("embed", 10_000), 100),
    ],
)  # fmt: skip
def measure_balanced(runner: Runner, workload: Any, k: int) -> Row:
    """`BalancedKMeans` against k-means-constrained with `n_init=1`. The inertia is that of the
    optimal assignment of equal sizes to each library's centers.
    """
    X, k = runner.load_problem(workload, k)

    def fit_constrained() -> Any:
        from k_means_constrained import KMeansConstrained

        limits = {"size_min": len(X) // k, "size_max": -(-len(X) // k)}
        return peers.fit_estimator(KMeansConstrained, X, k, n_init=1, **limits)

    return compare_balanced_fits(runner, X, k, {"k-means-constrained": fit_constrained})


@SUITE.add_table(
    "balanced-large", "Equal sizes against balanced e-means", "Workload, k",
    cases=[("embed", 256)], slow_cases=[("sift", 1000)],
)  # fmt: skip
def measure_balanced_large(runner: Runner, workload: Any, k: int) -> Row:
    """Balanced e-means does not meet the limits, so its centers are evaluated under exact ones,
    at no charge in time.
    """
    X, k = runner.load_problem(workload, k)

    def fit_balanced_emeans() -> Any:
        from faiss.contrib.e_means import NumpyEmeansBalanced

        return NumpyEmeansBalanced(X.shape[1], k).train(X)[0]

    return compare_balanced_fits(runner, X, k, {"e-means, balanced": fit_balanced_emeans})


@SUITE.add_table(
    "balanced-hard", "Equal sizes on hard inputs", "Workload, k",
    cases=[
        ("photo", 64), ("whitened", 64), (Workload("log-normal", 50_000, 3, dtype="float64"), 100),
        (Workload("separated", 50_000, 4, dtype="float64"), 100),
        (Workload("uniform", 4000, 2, dtype="float64"), 2000),
    ],
    slow_cases=[(Workload("uniform", 10**6, 2, dtype="float64"), 1000)],
)  # fmt: skip
def measure_balanced_hard(runner: Runner, workload: Any, k: int) -> Row:
    """The inputs that are slowest for the shortest-path solver of `BalancedKMeans`."""
    return compare_balanced_fits(runner, *runner.load_problem(workload, k), {})


@SUITE.add_table(
    "plane", "Many centers in the plane", "Workload, k",
    cases=[(Workload("uniform", 400_000, 2, dtype="float64"), 1000)],
    slow_cases=[(Workload("uniform", 400_000, 2, dtype="float64"), 10_000)],
)  # fmt: skip
def measure_plane(runner: Runner, workload: Workload, k: int) -> Row:
    """A default fit, against kmfast's own k-means++ run to convergence."""
    fits = {"kmfast": peers.fit_kmfast, "k-means++": partial(peers.fit_kmfast, init="k-means++")}
    return runner.compare_fits(fits, *runner.load_problem(workload, k))
