"""The suite `resources`: threads, memory, memory maps and Dask."""

import re
import resource
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import numpy as np
import scipy.sparse as sp

import kmfast

from . import peers
from .harness import Row, Runner, Suite, run_in_subprocess
from .internals import ThreadPool
from .workloads import Workload

SUITE = Suite()
MAX_DATA_SEGMENT_BYTES = 1_200_000_000
DASK_BLOCK_COUNT = 4
MEMORY_FITS = {
    "default": peers.fit_kmfast,
    "low": peers.fit_low_effort,
    "balanced": partial(peers.fit_estimator, kmfast.BalancedKMeans),
}


def find_serial_sections(call: Any) -> Counter[str]:
    """Return the seconds that `call` spends outside parallel loops, by the next loop's caller."""
    sections: Counter[str] = Counter()
    run_loop = ThreadPool.run_loop

    def run_traced_loop(*args: Any) -> None:
        nonlocal section_start
        caller = sys._getframe(1).f_code.co_qualname
        sections[f"before `{caller}`"] += time.perf_counter() - section_start
        run_loop(*args)
        section_start = time.perf_counter()

    with mock.patch.object(ThreadPool, "run_loop", run_traced_loop):
        section_start = time.perf_counter()
        call()
    sections["after the last loop"] += time.perf_counter() - section_start
    return sections


@SUITE.add_table(
    "threads", "Threads and serial sections", "Workload, k", baseline="All threads",
    cases=[("photo", 64), ("patches", 256), ("embed", 1024), ("gcide", 100), ("gcide4", 5000)],
    slow_cases=[
        ("embed", 4096), ("sift", 1024), (Workload("uniform", 8_000_000, 6), 100),
        (Workload("uniform", 4_000_000, 100), 12), (Workload("baskets", 2_000_000, 100_000), 100),
    ],
)  # fmt: skip
def measure_threads(runner: Runner, workload: Any, k: int) -> Row:
    """Default fits, with all threads as the baseline. The serial fraction is the time outside
    parallel loops, divided by the time on one thread. It bounds the speed-up on more cores but does
    not predict it, since barriers and memory bandwidth also cost time. The last column sums the
    serial time by the function that starts the next loop, and shows the largest sum.
    """
    fit = partial(peers.fit_kmfast, *runner.load_problem(workload, k))
    row = runner.compare_calls({"All threads": fit, "One thread": partial(fit, n_threads=1)})
    sections = find_serial_sections(partial(fit, n_threads=max(joblib.cpu_count(), 2)))
    fractions = {name: s / row["One thread"]["seconds"] for name, s in sections.items()}
    longest = max(fractions, key=fractions.__getitem__)
    return row | {
        "Serial fraction": {"fraction": sum(fractions.values()), "sections": fractions},
        "Largest part": {"fraction": fractions[longest], "text": longest},
    }


def read_memory_status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_peak_memory(runner: Runner, workload: Any, k: int, fit_name: str) -> Row:
    X, k = runner.load_problem(workload, k)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    initial_bytes, start = read_memory_status("VmRSS"), time.perf_counter()
    MEMORY_FITS[fit_name](X, k)  # once only: a repetition would add its outputs to the peak
    seconds, peak_bytes = time.perf_counter() - start, read_memory_status("VmHWM") - initial_bytes
    n, d = X.shape
    data_bytes = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes
    row_bytes = 64 + (128 if fit_name == "balanced" else 0)
    center_bytes = 0 if sp.issparse(X) else 40 * k * d
    return {
        "X": {"bytes": data_bytes},
        "Peak beyond X": {"bytes": peak_bytes},
        "Limit": {"bytes": 256e6 + data_bytes / 2 + row_bytes * n + 400 * d + center_bytes},
        "Time": {"seconds": seconds},
    }


@SUITE.add_table(
    "memory", "Memory", "Workload, k, fit",
    cases=[
        ("photo", 256, "default"), ("embed", 4096, "default"), ("gcide", 5000, "default"),
        (Workload("clustered", 10**7, 16, 256), 256, "default"), ("embed", 256, "balanced"),
    ],
    slow_cases=[("sift", 1000, "balanced"), (Workload("clustered", 10**7, 32, 1000), 10**6, "low")],
)  # fmt: skip
def measure_memory(runner: Runner, *case: Any) -> Row:
    """The growth of the resident set during one fit in a new process, outputs included, and the
    limit of [the guarantee](api.md#guarantees).
    """
    return run_in_subprocess(partial(measure_peak_memory, runner, *case))


def measure_file_fit(runner: Runner, path: Path, k: int, is_mapped: bool) -> Row:
    if is_mapped:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_SEGMENT_BYTES, MAX_DATA_SEGMENT_BYTES))
    X = np.load(path, mmap_mode="r" if is_mapped else None)
    return runner.compare_fits({"Memory map" if is_mapped else "In memory": peers.fit_kmfast}, X, k)


@SUITE.add_table(
    "memory-map", "A file larger than the memory limit", "Workload, k", baseline="In memory",
    cases=[(Workload("clustered", 4_000_000, 128), 100)],
)  # fmt: skip
def measure_memory_map(runner: Runner, workload: Workload, k: int) -> Row:
    """A default fit of a mapped file in the page cache, under an `RLIMIT_DATA` of 1.2 GB. The
    baseline is the same fit in memory, without the limit.
    """
    X, k = runner.load_problem(workload, k)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "X.npy"
        np.save(path, X)
        measure = partial(measure_file_fit, runner, path, k)
        in_memory, mapped = (run_in_subprocess(partial(measure, flag)) for flag in (False, True))
    return in_memory | mapped


@SUITE.add_table(
    "dask", "Dask", "Workload, k, fit",
    slow_cases=[
        (Workload("clustered", 5_000_000, 16, 50), 50, "defaults"),
        (Workload("clustered", 5_000_000, 16, 50), 50, "20 iterations"),
        (Workload("clustered", 4000, 16, 50), 50, "20 iterations"),
    ],
)  # fmt: skip
def measure_dask(runner: Runner, workload: Workload, k: int, fit_name: str) -> Row:
    """Four persisted blocks on two local workers of one thread each. The small workload shows the
    scheduler's overhead.
    """
    import dask.array as da
    from distributed import Client, wait

    X, k = runner.load_problem(workload, k)
    params = {}
    if fit_name != "defaults":
        params = {"init": X[:k], "max_iter": runner.limit_size(20, 2), "tol": 0}

    def fit_dask_ml() -> Any:
        from dask_ml.cluster import KMeans

        return peers.fit_estimator(KMeans, blocks, k, **params)

    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": not runner.is_smoke}
    with Client(n_workers=2, threads_per_worker=1, protocol="tcp", **options) as client:
        parts = np.array_split(X, DASK_BLOCK_COUNT)
        futures = zip(client.scatter(parts, hash=False), parts, strict=True)
        blocks = da.concatenate([da.from_delayed(f, p.shape, p.dtype) for f, p in futures])
        wait(blocks := blocks.persist())
        peers.iterate_kmfast(blocks, X[:k], 1)  # the workers import kmfast
        calls = {
            "kmfast": partial(peers.fit_kmfast, blocks, k, **params),
            "kmfast in memory": partial(peers.fit_kmfast, X, k, **params),
            "dask-ml": fit_dask_ml,
        }
        return runner.compare_calls(calls, partial(peers.compute_inertia, X))
