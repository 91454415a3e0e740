"""The worker threads' life cycle."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmfast import KMeans

from ..internals import ThreadPool

X = np.random.default_rng(0).random((40_000, 16), dtype=np.float32)
LARGE_WORK_NS = 1e12
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_each_item_runs_once_per_loop():
    counts = np.zeros(50, int)

    def increment_counts(part):
        counts[part] += 1

    with ThreadPool(23) as pool:
        for _ in range(100):
            pool.run_slices(increment_counts, len(counts), 3, LARGE_WORK_NS)
    assert_array_equal(counts, 100)


def test_every_worker_is_woken():
    barrier = threading.Barrier(23, timeout=60)
    thread_ids = set()
    with ThreadPool(23) as pool:
        for _ in range(3):
            pool.run_slices(
                lambda _: (barrier.wait(), thread_ids.add(threading.get_ident())),
                23,
                1,
                LARGE_WORK_NS,
            )
    assert len(thread_ids) == 23


def test_loops_can_be_nested():
    actual = []
    with ThreadPool(3) as pool:
        pool.run_slices(
            lambda _: pool.run_slices(actual.append, 4, 1, LARGE_WORK_NS), 5, 1, LARGE_WORK_NS
        )
    assert sorted(part.start for part in actual) == sorted([0, 1, 2, 3] * 5)


def test_worker_exception_reaches_caller():
    failed, caller = threading.Event(), threading.get_ident()

    def run_task(_):
        if threading.get_ident() == caller:
            failed.wait(60)
        else:
            failed.set()
            raise MemoryError

    with ThreadPool(3) as pool, pytest.raises(MemoryError):
        pool.run_slices(run_task, 3, 1, LARGE_WORK_NS)


def test_interrupt_waits_for_workers():
    barrier, finished, caller = threading.Barrier(2, timeout=60), [], threading.get_ident()

    def run_task(part):
        barrier.wait()
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        time.sleep(0.1)
        finished.append(part)

    with ThreadPool(2) as pool:
        with pytest.raises(KeyboardInterrupt):
            pool.run_slices(run_task, 100, 1, LARGE_WORK_NS)
        assert len(finished) == 1


def get_thread_states(existing):
    """Return the state of each thread that is not in `existing`: R if running, S if sleeping."""
    states = []
    for thread in set(os.listdir("/proc/self/task")) - existing:
        try:
            with open(f"/proc/self/task/{thread}/stat") as file:
                states.append(file.read().rpartition(")")[2].split()[0])
        except OSError:  # it has just ended
            continue
    return states


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@on_linux
def test_workers_sleep_between_loops_and_exit():
    existing = set(os.listdir("/proc/self/task"))
    with ThreadPool(6) as pool:
        pool.run_slices(id, 100, 1, LARGE_WORK_NS)
        wait_until(lambda: get_thread_states(existing) == ["S"] * 5)
    wait_until(lambda: not get_thread_states(existing))
    with pytest.raises(ValueError, match="NaN"):
        KMeans(3, n_threads=4).fit(np.vstack([*[X] * 20, X[:1] * np.nan]))
    wait_until(lambda: not get_thread_states(existing))


@on_linux
@pytest.mark.slow
def test_fit_continues_if_thread_cannot_start():
    code = """
import threading, numpy, kmfast
X = numpy.random.default_rng(0).random((40_000, 16))
fit = lambda: kmfast.KMeans(30, max_iter=10, random_state=0, n_threads=4).fit(X).inertia_
expected = fit()
threading.stack_size(2**60)
print(fit() == expected)
"""
    assert subprocess.check_output([sys.executable, "-c", code], timeout=120).strip() == b"True"


@on_linux
def test_no_thread_outlives_predict():
    model = KMeans.from_centers(X[:50]).set_params(n_threads=4)
    existing = set(os.listdir("/proc/self/task"))
    for _ in range(100):
        model.predict(X)
        assert set(os.listdir("/proc/self/task")) <= existing


@on_linux
@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
def test_forked_child_closes_an_inherited_pool():
    with ThreadPool(3) as pool:
        pool.run_slices(id, 100, 1, LARGE_WORK_NS)
        child = multiprocessing.get_context("fork").Process(target=pool.__exit__, daemon=True)
        child.start()
    child.join(60)
    assert child.exitcode == 0
