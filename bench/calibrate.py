"""The suite `calibrate`: checks of the choices that kmfast makes by itself, and of its builds."""

import sys
import tempfile
import time
import zipfile
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import scipy.sparse as sp

import kmfast

from . import peers
from .harness import Row, Runner, Suite, run_in_subprocess
from .workloads import Workload

SUITE = Suite()
DENSE_ALGORITHMS = ["lloyd", "hamerly", "elkan", "circle", "yinyang"]
SPARSE_ALGORITHMS = ["table", "block-max", "inverted-file"]
MIN_CLIFF_ROWS = 5000
MAX_CLIFF_ROWS = 500_000
CLIFF_STEP = 0.8
CLIFF_SEED_COUNT = 6  # the iteration count varies with the seed


@SUITE.add_table(
    "cliffs", "Fit time against the number of rows", "Workload, k",
    cases=[("photo", 64), ("patches4", 256), ("sift", 256)],
)  # fmt: skip
def measure_cliffs(runner: Runner, name: str, k: int) -> Row:
    """Default fits of nested random samples, from 500,000 rows down to 5,000 in steps of 0.8. Each
    time is the mean over six seeds. The worst ratio is the maximum of time(0.8 n) / time(n).
    Above 1, fewer rows took longer.
    """
    X, k = runner.load_problem(Workload(name, MAX_CLIFF_ROWS), k)
    row_counts = [len(X)]
    while row_counts[-1] > runner.limit_size(MIN_CLIFF_ROWS, len(X) // 2):
        row_counts.append(round(CLIFF_STEP * row_counts[-1]))
    # The seeds are the outer loop, so that a slow period of the machine affects all sizes alike.
    samples = np.empty((runner.limit_size(CLIFF_SEED_COUNT, 1), len(row_counts)))
    for seed, column in np.ndindex(samples.shape):
        start = time.perf_counter()
        kmfast.KMeans(k, random_state=seed).fit(X[: row_counts[column]])
        samples[seed, column] = time.perf_counter() - start
    durations = samples.mean(0).tolist()
    ratios = np.divide(durations[1:], durations[:-1])
    index = ratios.argmax()
    return {
        "Worst ratio": {"ratio": ratios[index], "row_counts": row_counts, "durations": durations},
        "n": {"count": row_counts[index]},
        "time(n)": {"seconds": durations[index]},
        "time(0.8 n)": {"seconds": durations[index + 1]},
    }


@SUITE.add_table(
    "algorithms", "The choice of a dense algorithm", "Workload, k", baseline="auto",
    cases=[
        ("photo", 16), ("flights", 256), ("patches", 64), ("fashion", 10), ("digits", 10),
        (Workload("uniform", 100_000, 40), 40),
    ],
    slow_cases=[
        ("photo", 256), ("flights", 12), ("patches", 12), ("patches", 256), ("fashion", 64),
        *((Workload(name, n, d, k), k) for name in ("clustered", "uniform") for n, d, k in [
            (2000, 4, 50), (200_000, 2, 1000), (200_000, 6, 100), (200_000, 12, 18),
            (100_000, 16, 200), (100_000, 32, 8), (50_000, 128, 30), (50_000, 128, 500),
        ]),
    ],
)  # fmt: skip
def measure_dense_algorithms(runner: Runner, workload: Any, k: int) -> Row:
    """Up to 30 iterations from one two-phase initialization, with `algorithm="auto"` as the
    baseline. A ratio below 1 means that another algorithm was faster.
    """
    return compare_algorithms(runner, *runner.load_problem(workload, k))


@SUITE.add_table(
    "sparse-algorithms", "The choice of a sparse algorithm", "Workload, k", baseline="auto",
    cases=[("wordnet", 10), ("wordnet", 600), ("linuxdoc", 500)],
    slow_cases=[
        ("wordnet", 200), ("linuxdoc", 50), ("gcide", 200), ("gcide", 400), ("gcide4", 2000),
        *((Workload("baskets", n, d, k), k) for n, d, k in [
            (300, 2000, 5), (5000, 2**18, 20), (5000, 20_000, 100), (50_000, 2**20, 1000),
            (100_000, 2000, 1500),
        ]),
    ],
)  # fmt: skip
def measure_sparse_algorithms(runner: Runner, workload: Any, k: int) -> Row:
    """Up to 10 iterations from one two-phase initialization, with `"auto"` as the baseline."""
    return compare_algorithms(runner, *runner.load_problem(workload, k))


def compare_algorithms(runner: Runner, X: Any, k: int) -> Row:
    algorithms, n_iter = (SPARSE_ALGORITHMS, 10) if sp.issparse(X) else (DENSE_ALGORITHMS, 30)
    init = kmfast.TwoPhase().candidates(X, k, random_state=0).reduce()
    models = {
        algorithm: kmfast.KMeans(k, init=init, max_iter=n_iter, tol=0, algorithm=algorithm)
        for algorithm in ["auto", *algorithms]
    }
    row = runner.compare_calls({name: partial(model.fit, X) for name, model in models.items()})
    row["auto"]["text"] = models["auto"].algorithm_
    return row


@SUITE.add_table(
    "time-steps", "Time steps", "Workload, k, algorithm", baseline="Without",
    slow_cases=[(w, 64, a) for w in ("photo", "patches", "flights") for a in DENSE_ALGORITHMS],
)  # fmt: skip
def measure_time_steps(runner: Runner, workload: Any, k: int, algorithm: str) -> Row:
    """Fits from random rows until no row moves, without and with `TimeSteps()`."""
    X, k = runner.load_problem(workload, k)
    params = {"init": peers.sample_distinct_rows(X, k), "tol": 0, "max_iter": 10**4}
    models = {
        column: kmfast.KMeans(k, algorithm=algorithm, time_steps=time_steps, **params)
        for column, time_steps in [("Without", None), ("With", kmfast.TimeSteps())]
    }
    calls = {column: partial(model.fit, X) for column, model in models.items()}
    row = runner.compare_calls(calls, lambda model: model.inertia_)
    baseline_count, count = (model.history_["n_distances"].sum() for model in models.values())
    return row | {"Distances": {"ratio": count / baseline_count}}


def measure_method(runner: Runner, method: str, workload: Workload, k: int) -> float:
    X, k = runner.load_problem(workload, k)
    model = kmfast.KMeans(k, random_state=0, max_iter=20).fit(X)
    return runner.measure_time(partial(getattr(model, method), X), 0.75)[0]


@SUITE.add_table(
    "wheel", "A wheel against the local build", "Call, workload, k", baseline="Local build",
    required_option="wheel",
    slow_cases=[
        *(("fit", Workload("clustered", n, d, 3 * k), k) for n, d, k in [
            (300_000, 3, 64), (100_000, 16, 200), (40_000, 128, 256), (10_000, 768, 64),
            (60_000, 32, 2000),
        ]),
        ("fit", Workload("baskets", 30_000, 20_000, 300), 100),
        *((method, Workload("clustered", 100_000, 32), 100) for method in ("predict", "transform")),
    ],
)  # fmt: skip
def measure_wheel(runner: Runner, *case: Any) -> Row:
    """The same call in two new processes, one of which imports kmfast from the wheel."""
    call = partial(measure_method, runner, *case)
    row = {"Local build": {"seconds": run_in_subprocess(call, "spawn")}}
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(runner.wheel) as wheel:
        wheel.extractall(directory)
        with mock.patch.object(sys, "path", [directory, *sys.path]):  # the child inherits it
            return row | {"Wheel": {"seconds": run_in_subprocess(call, "spawn")}}
