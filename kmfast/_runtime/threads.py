"""The thread pool of one public call.

Worker threads start when a loop first needs them, sleep between loops and exit with the call, so a
forked child inherits none. They are implemented in _kernels/common/worker_pool.pxi.
"""

import math
import os
import sys
import time
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Self

import joblib

from . import isa
from .cgroups import read_cpu_limits
from .openmp import get_thread_limits, unpin_thread

MIN_THREAD_WORK_NS = 45_000  # per thread and loop, to amortize waking it
MIN_CALL_WORK_NS = 500_000  # per call, to amortize starting threads


@lru_cache(maxsize=1)
def _count_usable_cpus(second: int) -> int:
    """Cached for one `second`: reading the CPU quota takes as long as a small `predict`."""
    with unpin_thread():
        return min([joblib.cpu_count(), *read_cpu_limits()])


class ThreadPool:
    """The calling thread and its workers. Use it in a `with` block."""

    _workers: "isa.core.WorkerPool | None" = None
    _total_work_ns = 0.0  # of all loops so far

    def __init__(self, n_threads: int | None) -> None:
        self.n_threads = n_threads

    @cached_property
    def size(self) -> int:
        if self.n_threads is not None:
            return self.n_threads
        n_cpus = min([_count_usable_cpus(int(time.monotonic())), *get_thread_limits()])
        cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(n_cpus, int(cap) or n_cpus) if cap.isdecimal() else n_cpus

    def get_thread_count(self, nanoseconds: float) -> int:
        """Return the thread count for a loop that would take `nanoseconds` on one thread.

        Threads start serially, so the count grows with the square root of the call's total work.
        """
        if nanoseconds < 2 * MIN_THREAD_WORK_NS:
            return 1
        self._total_work_ns += nanoseconds
        if self._total_work_ns < MIN_CALL_WORK_NS:
            return 1
        work_ratio = self._total_work_ns / MIN_CALL_WORK_NS if MIN_CALL_WORK_NS else math.inf
        return int(min(self.size, nanoseconds / MIN_THREAD_WORK_NS, 4 * math.sqrt(work_ratio)))

    def run_loop(self, loop_address: int, n_workers: int) -> None:
        """Run a kernel's `Loop` on `n_workers` threads."""
        self._workers = self._workers or isa.core.WorkerPool(self.size)
        with unpin_thread():
            self._workers.run_loop(loop_address, n_workers)

    def run_slices(
        self, task: Callable[[slice], object], n: int, step: int, nanoseconds: float
    ) -> None:
        """Call `task`, which should mostly release the GIL, on slices of range(n)."""
        # During interpreter shutdown, a thread that requests the GIL never returns.
        if nanoseconds > MIN_CALL_WORK_NS and not sys.is_finalizing():
            return isa.core.PythonTaskRunner(self).run_slices(task, n, step, nanoseconds)
        for start in range(0, n, step):
            task(slice(start, start + step))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers = None
