"""The suite `quality`: inertia, recovered clusters and recall."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster
from scipy.spatial.distance import cdist, pdist
from sklearn.neighbors import NearestNeighbors

import kmfast
from tests.fit.limited_problems import LIMIT_KINDS, make_limited_problem

from . import peers, skewed
from .harness import Row, Runner, Suite
from .workloads import Workload

SUITE = Suite()
MAX_WORK_BY_SCALE = {"small": 10**8, "large": 15 * 10**8}  # n_rows * k * (n_features + 16)
PROBLEM_COUNT_BY_SCALE = {"small": 12, "large": 44}
LIMITED_PROBLEM_COUNT = 30
INITIALIZATIONS = {
    "default": peers.fit_kmfast,
    '`init="density"`': partial(peers.fit_kmfast, init="density"),
    '`TwoPhase(rule="rank")`': partial(peers.fit_kmfast, init=kmfast.TwoPhase(rule="rank")),
    "scikit-learn": peers.fit_sklearn,
    "scikit-learn, best of 10": partial(peers.fit_sklearn, n_init=10),
    "bkmeans": peers.fit_bkmeans,
}


def summarize_ratios(ratios: list[float]) -> Row:
    """Summarize the ratios of kmfast's inertia to a reference, one for each problem."""
    changes = np.array(ratios) - 1
    return {
        "Problems": {"count": len(changes)},
        "Median": {"change": np.median(changes)},
        "Worst": {"change": changes.max(), "problem_index": int(changes.argmax())},
        "Over +5%": {"count": int((changes > 0.05).sum())},
    }


@SUITE.add_table(
    "min-inertia", "The lowest inertia", "Workload, k", baseline="high",
    cases=[("digits", 100), (Workload("flights", 20_000), 100), (Workload("sift", 10_000), 64)],
    slow_cases=[("flights", 100), ("patches", 256), ("fashion", 100)],
)  # fmt: skip
def measure_min_inertia(runner: Runner, workload: Any, k: int) -> Row:
    """`effort="high"`, the baseline, against the peers that spend time for a lower inertia."""
    X, k = runner.load_problem(workload, k)
    fits = {
        "high": partial(peers.fit_kmfast, effort="high"),
        "medium": peers.fit_kmfast,
        "bkmeans": peers.fit_bkmeans,
        "e-means, 20 epochs": partial(peers.fit_emeans, nepochs=20),
    }
    return runner.compare_fits(fits, X.astype(np.float32, copy=False), k)


@SUITE.add_table(
    "records", "Best known solutions", "Instance, k", required_option="records",
    cases=[
        ("u1060", 10), ("u1060", 50), ("u1060", 100), ("d15112", 25), ("skin", 25), ("liver", 50),
        ("image_segmentation", 50),
    ],
)  # fmt: skip
def measure_records(runner: Runner, name: str, k: int) -> Row:
    """Inertia against the best known, which is an upper bound on the optimum. u1060 and d15112 are
    from TSPLIB (Reinelt), and the others from the UCI repository. `--records` names a directory
    with `NAME.npy` and `records.json`, a list of objects with `set`, `k` and `best_known`. The
    figures of HG-means (Gribel and Vidal, 2019) are read from that file, and are not measured here.
    """
    records = json.loads((runner.records / "records.json").read_text())
    record = {(record["set"], record["k"]): record for record in records}[name, k]
    fits = {effort: partial(peers.fit_kmfast, effort=effort) for effort in ("medium", "high")}
    row = runner.compare_fits(fits, np.load(runner.records / f"{name}.npy"), k)
    if "hg_means_inertia" in record:
        row["HG-means"] = {"inertia": record["hg_means_inertia"]}
    return {c: v | {"change": v["inertia"] / record["best_known"] - 1} for c, v in row.items()}


@SUITE.add_table(
    "skewed", "Skewed problems", "Kind, scale",
    cases=[(kind, "small") for kind in skewed.GENERATORS],
    slow_cases=[(kind, "large") for kind in skewed.GENERATORS],
)  # fmt: skip
def measure_skewed(runner: Runner, kind: str, scale: str) -> Row:
    """The inertia of default fits against scikit-learn's, on random problems with skewed cluster
    sizes, heavy weights, duplicate rows, outliers or flat images. k ranges from 2 to 500, and each
    library's inertia is its median over three seeds.
    """
    problem_count, ratios = runner.limit_size(PROBLEM_COUNT_BY_SCALE[scale], 2), []
    for index in range(problem_count):
        rng = np.random.default_rng([0, list(skewed.GENERATORS).index(kind), index])
        k = runner.limit_size(round(2 * 250 ** (index / (problem_count - 1))), 4)
        d = int(rng.choice([1, 2, 3, 8, 20, 64]))
        n = min(10 ** rng.uniform(3.3, 6.3), 1e6, MAX_WORK_BY_SCALE[scale] / k / (d + 16), 2e7 / d)
        X, weights = skewed.GENERATORS[kind](rng, runner.limit_size(max(int(n), 8 * k), 200), d, k)
        medians = []
        for library in (kmfast, sklearn.cluster):
            models = [library.KMeans(k, random_state=seed) for seed in range(3)]
            centers = (model.fit(X, sample_weight=weights).cluster_centers_ for model in models)
            medians.append(np.median([peers.compute_inertia(X, c, weights) for c in centers]))
        ratios.append(medians[0] / medians[1])
    return summarize_ratios(ratios)


@SUITE.add_table(
    "planted-limits", "Size limits on separated groups", "Limits",
    cases=[(kind,) for kind in LIMIT_KINDS],
)  # fmt: skip
def measure_planted_limits(runner: Runner, kind: str) -> Row:
    """The inertia of `BalancedKMeans` against that of a planted solution which meets the limits, on
    random problems with separated groups. The planted solution is not always optimal.
    """
    ratios = []
    for seed in range(runner.limit_size(LIMITED_PROBLEM_COUNT, 1)):
        X, k, limits, planted_inertia = make_limited_problem(kind, seed)
        model = kmfast.BalancedKMeans(k, random_state=seed, **limits).fit(X)
        ratios.append(model.inertia_ / planted_inertia)
    return summarize_ratios(ratios)


@SUITE.add_table(
    "labeled-sets", "Runs that find every cluster", "Set, seeds", required_option="labeled_sets",
    cases=[(name, 30) for name in ("s1", "s3", "a1", "a3", "r15")], slow_cases=[("birch2", 10)],
)  # fmt: skip
def measure_labeled_sets(runner: Runner, name: str, seed_count: int) -> Row:
    """A run succeeds if the nearest-neighbor mapping between its centers and the true ones is
    one-to-one in both directions. These are the SIPU sets, by Fränti and others, from Gagolewski's
    clustering-data-v1 (SoftwareX 20:101270, 2022), where each set credits its authors.
    `--labeled-sets` names a directory with `NAME.data.gz` and `NAME.labels0.gz`.
    """
    X, labels = (np.loadtxt(runner.labeled_sets / f"{name}.{s}.gz") for s in ("data", "labels0"))
    expected = np.array([X[labels == label].mean(0) for label in np.unique(labels[labels > 0])])
    k, row = len(expected), {}
    X = X[:: len(X) // runner.limit_size(len(X), 10 * k)]
    for column in filter(runner.is_enabled, INITIALIZATIONS):
        seeds = range(runner.limit_size(seed_count, 1))
        distances = (cdist(INITIALIZATIONS[column](X, k, seed), expected) for seed in seeds)
        successes = [len(set(d.argmin(0))) == len(set(d.argmin(1))) == k for d in distances]
        row[column] = {"fraction": np.mean(successes)}
    return row | {'k from `"auto"`': {"text": f"{estimate_k(X, 'local')} (true: {k})"}}


def estimate_k(X: Any, gate: str) -> int:
    return kmfast.select_centers(X, gate, random_state=0).n_clusters


def generate_gaussian_mixtures(rng: np.random.Generator) -> Iterator[tuple[Any, int]]:
    for d in (2, 3, 5, 10, 30, 100):
        for k in (2, 3, 5, 10, 20, 50, 100, 150):
            width = 12 * k ** (1 / d) / (1 if d < 10 else np.sqrt(d / 6))
            centers = rng.random((1, d)) * width
            while len(centers) < k:
                extended = np.vstack([centers, rng.random(d) * width])
                centers = extended if pdist(extended).min() >= 6 else centers
            X = np.repeat(centers, rng.integers(30, 301, k), axis=0)
            yield rng.permutation(X + rng.standard_normal(X.shape)), k


def generate_single_clusters(rng: np.random.Generator) -> Iterator[tuple[Any, int]]:
    for shape in ((n, d) for d in (1, 2, 5, 30) for n in (300, 3000, 30_000)):
        yield rng.standard_normal(shape), 1
        yield 5 * rng.random(shape), 1
        yield rng.exponential(2, shape), 1
        yield rng.lognormal(1, 0.5, shape), 1


@SUITE.add_table(
    "auto-k", "Finding the number of clusters", "Sets, gate",
    cases=[(kind, "local") for kind in ("mixtures", "single", "rounded")],
    slow_cases=[(kind, "sequential") for kind in ("mixtures", "single", "rounded")],
)  # fmt: skip
def measure_auto_k(runner: Runner, kind: str, gate: str) -> Row:
    """How often `select_centers` returns the exact k. `n_clusters="auto"` uses the local gate. The
    mixtures have 2 to 150 unit Gaussians of 30 to 300 rows, with means at least 6 apart. The other
    sets are one normal, uniform, exponential or log-normal cluster, as drawn or rounded down.
    """
    generate = generate_gaussian_mixtures if kind == "mixtures" else generate_single_clusters
    successes = []
    for X, k in generate(np.random.default_rng(1)):
        successes.append(estimate_k(np.floor(X) if kind == "rounded" else X, gate) == k)
        if runner.is_smoke:
            break
    return {"Problems": {"count": len(successes)}, "Exact k": {"count": int(sum(successes))}}


@SUITE.add_table(
    "recall", "Centers for an inverted index", "Workload, k",
    cases=[("patches", 256), ("fashion", 256), ("tokens", 256), ("embed", 4096)],
    slow_cases=[("embed", 1024), ("sift", 1024)], slow_columns={("embed", 4096): ["faiss"]},
)  # fmt: skip
def measure_recall(runner: Runner, workload: Any, k: int) -> Row:
    """Recall@10 for 2,000 held-out rows, when as many rows are scanned as 3, 8 and 20 lists hold on
    average.
    """
    X, k = runner.load_problem(workload, k)
    queries, X = np.split(np.random.default_rng(0).permutation(X), [runner.limit_size(2000, 20)])
    neighbors = NearestNeighbors(algorithm="brute").fit(X).kneighbors(queries, 10)[1]
    fits = {"low": peers.fit_low_effort, "medium": peers.fit_kmfast, "faiss": peers.fit_faiss}
    row = {}
    for column in filter(runner.is_enabled, fits):
        model = kmfast.KMeans.from_centers(fits[column](X, k))
        labels, probes = model.predict(X), model.nearest_centers(queries, min(k, 128))[1]
        scanned_counts = np.bincount(labels, minlength=k)[probes].cumsum(1).mean(0)
        recalls = (labels[neighbors][:, :, None] == probes[:, None]).cumsum(2).mean((0, 1))
        budgets = np.array([3, 8, 20]) * len(X) / k
        row[column] = {"values": np.interp(budgets, scanned_counts, recalls).tolist()}
    return row
