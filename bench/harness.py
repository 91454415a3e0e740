"""The definition of a benchmark table, and the timing function that all tables use."""

import inspect
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from . import peers
from .workloads import Workload, load_smoke_workload, load_workload

PAUSE_SECONDS = 0.2  # for the previous library's threads to stop spinning
MIN_TOTAL_SECONDS = 0.15
MAX_REPEATED_SECONDS = 2.0  # a longer call is timed once
MAX_SMOKE_CLUSTERS = 8

Case = tuple[Any, ...]  # the arguments of a table's function, after the `Runner`
Row = dict[str, dict[str, Any]]  # column -> quantity (a key of `report.FORMATS`) -> value
Calls = Mapping[str, Callable[[], Any]]


@dataclass(frozen=True)
class Runner:
    """The command line's options, and the operations that depend on them."""

    is_smoke: bool = False
    use_peers: bool = True
    labeled_sets: Path | None = None
    records: Path | None = None
    wheel: Path | None = None
    skipped_columns: Collection[str] = ()

    def limit_size(self, size: int, smoke_size: int) -> int:
        return min(size, smoke_size) if self.is_smoke else size

    def load_problem(self, workload: Workload | str, k: int) -> tuple[Any, int]:
        """Return `(X, n_clusters)` at this run's scale."""
        workload = Workload(workload) if isinstance(workload, str) else workload
        X = (load_smoke_workload if self.is_smoke else load_workload)(workload)
        return X, self.limit_size(k, MAX_SMOKE_CLUSTERS)

    def is_enabled(self, column: str) -> bool:
        is_optional = column.startswith(peers.OPTIONAL_PEERS)
        return column not in self.skipped_columns and (self.use_peers or not is_optional)

    def measure_time(
        self, call: Callable[[], Any], min_total_seconds: float = MIN_TOTAL_SECONDS
    ) -> tuple[float, Any]:
        """Return the minimum duration of repeated calls in seconds, and the last result.

        The first call is a warm-up, so a second follows unless it exceeds MAX_REPEATED_SECONDS.
        """
        time.sleep(0 if self.is_smoke else PAUSE_SECONDS)
        durations, total = [], 0.0
        while True:
            start = time.perf_counter()
            result = call()
            durations.append(time.perf_counter() - start)
            total += durations[-1]
            is_warm = len(durations) > 1 or total > MAX_REPEATED_SECONDS
            if self.is_smoke or (is_warm and total >= min_total_seconds):
                return min(durations), result

    def compare_calls(self, calls: Calls, get_inertia: Callable[[Any], Any] | None = None) -> Row:
        """Time each enabled call. `get_inertia` receives its result, outside the timing."""
        row = {}
        for column in filter(self.is_enabled, calls):
            seconds, result = self.measure_time(calls[column])
            row[column] = {"seconds": seconds}
            if get_inertia:
                row[column]["inertia"] = float(get_inertia(result))
        return row

    def compare_fits(self, fits: Mapping[str, Callable[..., Any]], X: Any, *args: Any) -> Row:
        """Time each `fit(X, *args)`, and compute the inertia of the centers that it returns."""
        calls = {column: lambda fit=fit: fit(X, *args) for column, fit in fits.items()}
        return self.compare_calls(calls, lambda centers: peers.compute_inertia(X, centers))


@dataclass(frozen=True)
class Table:
    """One table of the page. The docstring of `measure` is printed above it."""

    name: str
    title: str
    case_header: str
    measure: Callable[..., Row]
    cases: Sequence[Case] = ()
    slow_cases: Sequence[Case] = ()  # run only by name, or with --slow
    slow_columns: Mapping[Case, Collection[str]] = field(default_factory=dict)  # only with --slow
    baseline: str = "kmfast"  # the column that times and inertias are divided by
    required_option: str | None = None  # a path attribute of `Runner`

    @property
    def description(self) -> str:
        return inspect.getdoc(self.measure) or ""

    @property
    def cases_by_name(self) -> dict[str, Case]:
        return {get_case_name(case): case for case in [*self.cases, *self.slow_cases]}

    def select_cases(self, patterns: Sequence[str], include_slow: bool) -> dict[str, Case]:
        """Return the cases that match a pattern, `TABLE` or `TABLE/PREFIX`; all if none is given.

        A slow case needs `include_slow`, its full name, or the name of a table of slow cases only.
        """
        selected = {}
        for name, case in self.cases_by_name.items():
            path = f"{self.name}/{name}"
            is_match = not patterns or any(
                pattern == self.name or (f"{path}-".startswith(f"{pattern}-") and "/" in pattern)
                for pattern in patterns
            )
            is_named = path in patterns or (self.name in patterns and not self.cases)
            if is_named or (is_match and (include_slow or case in self.cases)):
                selected[name] = case
        return selected

    def run_case(self, runner: Runner, case: Case, include_slow: bool) -> Row:
        skipped_columns = () if include_slow else self.slow_columns.get(case, ())
        return self.measure(replace(runner, skipped_columns=skipped_columns), *case)


class Suite(list[Table]):
    def add_table(self, name: str, title: str, case_header: str, **options: Any) -> Callable:
        """Return a decorator that registers a function as the `measure` of a new `Table`."""

        def register_function(measure: Callable[..., Row]) -> Callable[..., Row]:
            self.append(Table(name, title, case_header, measure, **options))
            return measure

        return register_function


def get_case_name(case: Case) -> str:
    text = " ".join(map(str, case)).replace(",", "").replace(" \N{MULTIPLICATION SIGN} ", "x")
    return re.sub(r"\W+", "-", text)


def run_in_subprocess(call: Callable[[], Any], start_method: str = "forkserver") -> Any:
    """Return the result of the picklable `call`, run in a new process."""
    context = get_context(start_method)
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(call).result()
