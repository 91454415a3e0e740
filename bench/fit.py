"""The suite `fit`: time and inertia of fits and predictions, against the peers."""

from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster

import kmfast

from . import peers
from .harness import Row, Runner, Suite
from .workloads import Workload

SUITE = Suite()
LIBRARIES = {"kmfast": kmfast, "scikit-learn": sklearn.cluster}
MAX_SEED_COUNT = 3
MAX_SEED_LOOP_SECONDS = 1.25
BATCH_COUNT = 40
UNIT = Workload("unit", 80_000, 768, 3000)
GENERATED_PROBLEMS = [
    (54_000, 7, 15), (59_000, 14, 100), (129_000, 75, 200), (50_000, 768, 512), (200_000, 30, 8),
    (30_000, 200, 20), (100_000, 3, 500),
]  # fmt: skip
CORNER_FITS = [
    (Workload("one-hot", 100_000, 4298, dtype="float64"), 50),
    (Workload("clustered", 200, 100_000), 100),
    ("wordnet", 20),
]


def make_typed_cases(problems: list[tuple[int, int, int]]) -> list[tuple[Workload, int]]:
    dtypes = "float32", "float64"
    return [(Workload("clustered", n, d, k, dtype), k) for n, d, k in problems for dtype in dtypes]


@SUITE.add_table(
    "efforts", "Each effort against the fastest peers", "Workload, k", baseline="medium",
    cases=[
        ("patches", 256), ("fashion", 256), ("tokens", 1024), ("embed", 1024), ("embed", 4096),
        ("sift", 1024), ("sift", 8192), ("flights", 100), (UNIT, 2000),
        (Workload("clustered", 400_000, 96, 2000), 500),
    ],
    slow_columns={
        ("embed", 4096): ["faiss"], (UNIT, 2000): ["faiss", "high"],
        ("sift", 8192): ["high", "e-means", "faiss"],
    },
)  # fmt: skip
def measure_efforts(runner: Runner, workload: Any, k: int) -> Row:
    """Complete fits in float32, with `effort="medium"` as the baseline. `"low"` runs with
    `compute_labels=False`, and the other two include exact labels. e-means (from `faiss.contrib`),
    faiss and SuperKMeans have their defaults. SuperKMeans also runs with `hierarchical=True`, its
    default on large data, and with that plus `quantizer="rabitq"` and full-precision final centers,
    which needs a multiple of 8 columns. With few columns or few centers, faiss's small sample can
    make it faster than any effort, at a higher inertia. The generated workloads were not used for
    tuning.
    """
    X, k = runner.load_problem(workload, k)
    fits = {
        "low": peers.fit_low_effort,
        "medium": peers.fit_kmfast,
        "high": partial(peers.fit_kmfast, effort="high"),
        "e-means": peers.fit_emeans,
        "faiss": peers.fit_faiss,
    } | peers.get_superkmeans_modes(X.shape[1])
    return runner.compare_fits(fits, X.astype(np.float32, copy=False), k)


@SUITE.add_table("large-k", "Very many centers", "Workload, k", slow_cases=[("sift", 65_536)])
def measure_large_k(runner: Runner, workload: Any, k: int) -> Row:
    """`effort="low"` with `compute_labels=False`, against SuperKMeans."""
    X, k = runner.load_problem(workload, k)
    fits = {"kmfast": peers.fit_low_effort} | peers.get_superkmeans_modes(X.shape[1])
    return runner.compare_fits(fits, X, k)


@SUITE.add_table(
    "defaults", "Default fits against scikit-learn", "Workload, k, estimator",
    cases=[
        *((*case, "KMeans") for case in [
            ("photo", 64), ("flights", 12), ("patches", 256), ("fashion", 10), ("wordnet", 100),
            ("linuxdoc", 100), *CORNER_FITS,
        ]),
        *((*case, "MiniBatchKMeans") for case in [("photo", 64), ("patches", 256), ("gcide", 100)]),
    ],
    slow_cases=[("fashion", 256, "KMeans"), ("embed", 1024, "KMeans"), ("gcide", 100, "KMeans")],
)  # fmt: skip
def measure_defaults(runner: Runner, workload: Any, k: int, estimator: str) -> Row:
    """Complete fits with each library's defaults. The figures are means over three seeds, or over
    fewer where scikit-learn takes seconds.
    """
    X, k = runner.load_problem(workload, k)
    fits = {c: partial(peers.fit_estimator, getattr(m, estimator)) for c, m in LIBRARIES.items()}
    rows: list[Row] = []
    for seed in range(runner.limit_size(MAX_SEED_COUNT, 1)):
        rows.append(runner.compare_fits(fits, X, k, seed))
        if len(rows) * rows[0]["scikit-learn"]["seconds"] > MAX_SEED_LOOP_SECONDS:
            break
    return {
        column: {quantity: np.mean([row[column][quantity] for row in rows]) for quantity in cell}
        for column, cell in rows[0].items()
    }


@SUITE.add_table(
    "iterations", "Equal iterations, dense rows", "Workload, k, iterations",
    cases=[
        ("photo", 64, 50), ("flights", 12, 30), ("patches", 256, 50), ("fashion", 10, 50),
        ("digits", 10, 10), ("embed", 1024, 20), (*CORNER_FITS[1], 10),
        *((Workload("clustered", n, d, k // 3), k, 20) for n, d, k in GENERATED_PROBLEMS[:3]),
    ],
    slow_cases=[
        ("photo", 256, 50), ("fashion", 256, 25), ("embed", 4096, 10),
        (Workload("clustered", 50_000, 768, 170), 512, 20),
        (Workload("unit", 100_000, 1536, 3000), 1024, 10),
    ],
    slow_columns={
        ("embed", 1024, 20): ["scikit-learn", "scikit-learn Elkan"],
    },
)  # fmt: skip
def measure_dense_iterations(runner: Runner, workload: Any, k: int, n_iter: int) -> Row:
    """Every library starts from the same random rows, iterates over all rows and labels them.
    SuperKMeans accepts no initial centers, and its search is not exact. intelex is
    scikit-learn-intelex.
    """
    X, k = runner.load_problem(workload, k)
    fits = {
        "kmfast": peers.iterate_kmfast,
        "scikit-learn": peers.iterate_sklearn,
        "scikit-learn Elkan": partial(peers.iterate_sklearn, algorithm="elkan"),
        "intelex": peers.iterate_intelex,
        "faiss": peers.iterate_faiss,
        "SuperKMeans": peers.iterate_superkmeans,
    }
    if X.shape[1] > 10 * X.shape[0]:
        del fits["SuperKMeans"]  # it rotates the rows by an n_features x n_features matrix
    return runner.compare_fits(fits, X, peers.sample_distinct_rows(X, k), n_iter)


LARGE_SPARSE_CASES = [("gcide", 100, 10), ("wordnet", 1000, 10), ("linuxdoc", 1000, 10)]


@SUITE.add_table(
    "sparse-iterations", "Equal iterations, sparse rows", "Workload, k, iterations",
    cases=[("wordnet", 20, 10), (*CORNER_FITS[0], 10), *LARGE_SPARSE_CASES],
    slow_cases=[("gcide4", 5000, 3)],
    slow_columns=dict.fromkeys(
        [*LARGE_SPARSE_CASES, ("gcide4", 5000, 3)], ("scikit-learn", "intelex", "sparsekmeans")
    ),
)  # fmt: skip
def measure_sparse_iterations(runner: Runner, workload: Any, k: int, n_iter: int) -> Row:
    """Every library starts from the same random rows. The SciPy loop is Lloyd's algorithm as
    blocked sparse products on all cores. With many centers the packaged peers are slower than that
    loop, so they run only with `--slow`.
    """
    X, k = runner.load_problem(workload, k)
    fits = {
        "kmfast": peers.iterate_kmfast,
        "SciPy loop": peers.iterate_scipy,
        "scikit-learn": peers.iterate_sklearn,
        "intelex": peers.iterate_intelex,
        "sparsekmeans": peers.iterate_sparsekmeans,
    }
    return runner.compare_fits(fits, X, peers.sample_distinct_rows(X, k), n_iter)


@SUITE.add_table(
    "calls", "Prediction and k-means++", "Call, workload, k",
    cases=[
        *(("predict", *case) for case in make_typed_cases(GENERATED_PROBLEMS)),
        *(("kmeans_plusplus", *c) for c in make_typed_cases([(54_000, 7, 15), (10_000, 768, 50)])),
    ],
    slow_cases=[
        (method, *case) for method in ("transform", "score")
        for case in [*make_typed_cases(GENERATED_PROBLEMS[:3]), ("wordnet", 20)]
    ],
)  # fmt: skip
def measure_calls(runner: Runner, method: str, workload: Any, k: int) -> Row:
    """One call on all rows. This table and the next three hold the cases in which kmfast's
    advantage is smallest.
    """
    X, k = runner.load_problem(workload, k)
    init = peers.to_dense(peers.sample_distinct_rows(X, k))

    def create_call(library: Any) -> Any:
        if method == "kmeans_plusplus":
            return partial(library.kmeans_plusplus, X, k, random_state=0)
        model = library.KMeans(k, init=init, n_init=1, max_iter=2).fit(X[: 20 * k])
        return partial(getattr(model, method), X)

    return runner.compare_calls({column: create_call(m) for column, m in LIBRARIES.items()})


@SUITE.add_table(
    "small-batches", "Prediction on a few rows", "Columns, k, rows",
    cases=[
        (d, k, n) for d, k in [(768, 4096), (128, 1024), (32, 100), (8, 10)] for n in (1, 16, 256)
    ],
)  # fmt: skip
def measure_small_batches(runner: Runner, n_features: int, k: int, n_rows: int) -> Row:
    """`predict` against a NumPy product and argmin, which has the centers' norms precomputed and
    validates nothing.
    """
    X, k = runner.load_problem(Workload("clustered", k + n_rows, n_features, k), k)
    batch, centers = X[:n_rows], X[-k:]
    model, half_sq_norms = kmfast.KMeans.from_centers(centers), (centers**2).sum(1) / 2
    calls = {
        "kmfast": lambda: model.predict(batch),
        "NumPy": lambda: (half_sq_norms - batch @ centers.T).argmin(1),
    }
    return runner.compare_calls(calls)


@SUITE.add_table(
    "partial-fit", "Streams of sparse batches", "Workload, k, batch size",
    cases=[
        ("wordnet", 20, 1024), ("wordnet", 200, 1024), ("linuxdoc", 20, 256),
        (Workload("baskets", 50_000, 5000, 20), 20, 1024),
        (Workload("baskets", 50_000, 2**18, 10), 10, 1024),
    ],
)  # fmt: skip
def measure_partial_fit(runner: Runner, workload: Any, k: int, batch_size: int) -> Row:
    """`MiniBatchKMeans.partial_fit` on up to 40 consecutive batches."""
    X, k = runner.load_problem(workload, k)
    X = X[: BATCH_COUNT * batch_size]
    batches = [X[start : start + batch_size] for start in range(0, X.shape[0], batch_size)]

    def fit_batches(library: Any) -> Any:
        model = library.MiniBatchKMeans(k, random_state=0)
        for batch in batches:
            model.partial_fit(batch)
        return model

    calls = {column: partial(fit_batches, library) for column, library in LIBRARIES.items()}
    return runner.compare_calls(calls, lambda m: peers.compute_inertia(X, peers.get_centers(m)))


@SUITE.add_table(
    "fill-value", "One huge value", "Call", baseline="Without",
    cases=[("20 iterations",), ("default fit",), ("predict",)],
)  # fmt: skip
def measure_fill_value(runner: Runner, call_name: str) -> Row:
    """kmfast on 100,000 rows of 32 columns with k = 50, without and with one value of 9.97e36."""
    X, k = runner.load_problem(Workload("clustered", 100_000, 32, 50), 50)
    init, with_fill_value = peers.sample_distinct_rows(X, k), X.copy()
    with_fill_value[len(X) // 8, 7] = 9.97e36
    call = {
        "20 iterations": partial(peers.iterate_kmfast, init=init, n_iter=20),
        "default fit": partial(peers.fit_kmfast, k=k),
        "predict": kmfast.KMeans.from_centers(init).predict,
    }[call_name]
    calls = {"Without": partial(call, X), "With": partial(call, with_fill_value)}
    return runner.compare_calls(calls)
