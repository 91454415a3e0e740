"""`compare`: times every algorithm against Lloyd's, on the user's data."""

import html
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from .._assign import check_assign_options, plan_dense, plan_sparse
from .._assign.base import AssignOptions
from .._assign.time_steps import TimeSteps
from .._data.load import check_row_count, load_in_memory
from .._plan.executor import plan_and_execute
from .._plan.initialization import plan_initialization
from .._plan.options import FitOptions
from .._runtime.persistence import Stored
from .._runtime.types import Seed
from .._stages.state import FitState
from .._validation.params import check_int, make_pool, make_rng
from .kmeans import KMeans

MIN_TIMED_SECONDS = 0.05  # a shorter fit is repeated, since one timing of it is mostly noise
FORMATS = {
    "variant": "{}",
    "seconds": "{:.3g}",
    "speedup": "{:.1f}x",
    "distances": "{:,}",
    "iterations": "{}",
    "inertia": "{:.6g}",
    "same_labels": "{}",
}


@dataclass(frozen=True, repr=False)
class Comparison(Stored):
    """The table that `compare` returns. It prints as text, and as HTML in a notebook.

    Attributes
    ----------
    rows : list of dict
        "variant", "seconds", "speedup", "distances", "iterations", "inertia" and "same_labels",
        with plain Lloyd first. `pandas.DataFrame(rows)` makes a frame of them.
    skipped : dict
        The reason for each algorithm that could not run.

    Examples
    --------
    >>> from kmfast import compare
    >>> table = compare([[0, 0], [0, 2], [9, 0], [9, 2]], 2, random_state=0)
    >>> table.rows[0]["variant"], table.rows[0]["inertia"]
    ('lloyd', 4.0)
    """

    rows: list[dict[str, Any]]
    skipped: dict[str, str]

    def __repr__(self) -> str:
        cells = [[name.replace("_", " ") for name in FORMATS]]
        cells += [
            [template.format(row[name]) for name, template in FORMATS.items()] for row in self.rows
        ]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, values, widths)])
            for name, *values in cells
        ]
        return "\n".join(lines + [f"Skipped: {reason}" for reason in self.skipped.values()])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def compare(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> Comparison:
    """Fit every algorithm that applies to X from one initialization, and time it.

    The parameters are those of `KMeans`. Conversion and initialization are not timed.

    Examples
    --------
    >>> from kmfast import compare
    >>> table = compare([[0, 0], [0, 2], [9, 0], [9, 2]], 2, random_state=0)
    >>> all(row["same_labels"] for row in table.rows)
    True
    """
    n_clusters = check_int("n_clusters", n_clusters, 1)
    with make_pool(n_threads) as pool:
        rows = load_in_memory(X, sample_weight, metric, pool)
        check_row_count(rows, n_clusters)
        centers = plan_and_execute(
            lambda info, options: plan_initialization(info, options).stages,
            rows, FitOptions(n_clusters), FitState(make_rng(random_state)),
        ).centers  # fmt: skip
    is_dense = isinstance(rows.X, np.ndarray)
    names = [*(plan_dense if is_dense else plan_sparse).ALGORITHMS, "auto"]
    methods = [*map(AssignOptions, names), *[AssignOptions("lloyd", TimeSteps())] * is_dense]
    model = KMeans(
        n_clusters, init=centers, max_iter=max_iter, tol=tol, metric=metric, n_threads=n_threads
    )
    table: list[dict[str, Any]] = []
    skipped = {}
    for method in methods:
        try:
            check_assign_options(rows, method, n_clusters)
        except ValueError as error:
            skipped[method.algorithm] = str(error)
            continue
        if method.algorithm == "elkan" and n_clusters == 1:
            continue
        model.set_params(algorithm=method.algorithm, time_steps=method.time_steps)
        times: list[float] = []
        while sum(times) < MIN_TIMED_SECONDS:
            start_time = perf_counter()
            model.fit(rows.X, sample_weight=sample_weight)
            times.append(perf_counter() - start_time)
        seconds = min(times)
        if not table:
            lloyd_labels, lloyd_seconds = model.labels_, seconds
        name = f"auto ({model.algorithm_})" if method.algorithm == "auto" else method.algorithm
        table.append({
            "variant": name + " with time steps" * (method.time_steps is not None),
            "seconds": seconds,
            "speedup": lloyd_seconds / seconds,
            "distances": int(model.history_["n_distances"].sum()),
            "iterations": model.n_iter_,
            "inertia": model.inertia_,
            "same_labels": np.array_equal(model.labels_, lloyd_labels),
        })  # fmt: skip
    return Comparison(table, skipped)
