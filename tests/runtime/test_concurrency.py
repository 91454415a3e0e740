"""A fit inside a larger job: forks, threads, interrupts and global state."""

import multiprocessing
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from kmfast import KMeans, MiniBatchKMeans

from ..internals import ThreadPool, threads

X = np.random.default_rng(0).random((40_000, 16), dtype=np.float32)


def fit_labels(_=None):
    return KMeans(30, max_iter=10, random_state=0, n_threads=2).fit(X).labels_


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")
@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
def test_fit_works_in_forked_child():
    expected = fit_labels()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_labels).get(timeout=60), expected)


def test_concurrent_fits_agree():
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(fit_labels, range(8)):
            assert_array_equal(actual, fit_labels())


def test_concurrent_calls_share_model_and_array(build):
    """Without a GIL, these calls run in parallel, so the kernels must share no mutable state."""
    for rows in (X[:3000], sp.csr_array(X[:3000] * (X[:3000] > 0.6))):
        model = KMeans(20, max_iter=5, random_state=0, n_threads=3).fit(rows)
        calls = [
            lambda m, x: m.predict(x),
            lambda m, x: m.transform(x),
            lambda m, x: m.score(x),
            lambda m, x: clone(m).fit(x).cluster_centers_,
            lambda _, x: MiniBatchKMeans(20, max_iter=2, random_state=0).fit(x).cluster_centers_,
        ]
        expected = [call(model, rows) for call in calls]
        with ThreadPoolExecutor(8) as pool:
            futures = [pool.submit(call, model, rows) for call in calls * 8]
        for future, values in zip(futures, expected * 8, strict=True):
            assert_array_equal(future.result(), values)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
@pytest.mark.slow
def test_import_keeps_gil_disabled():
    code = "import kmfast, sys; sys.exit(sys._is_gil_enabled())"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fit_does_not_change_global_state():
    def get_global_state():
        return np.geterr(), dict(os.environ), np.random.get_state()[2]  # noqa: NPY002

    before = get_global_state()
    fit_labels()
    assert get_global_state() == before


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("init", ["random", "k-means++"])
@pytest.mark.slow
def test_interrupt_stops_long_fit(form, init):
    rows = form(np.random.default_rng(0).random((400_000, 32), dtype=np.float32))
    model = KMeans(2, n_threads=2).fit(rows[:10])
    before = model.labels_
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    start_time = time.monotonic()
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            model.set_params(n_clusters=50_000, init=init).fit(rows)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - start_time < 5
    assert model.labels_ is before


@pytest.mark.parametrize(("cap", "size"), [("1", 1), ("3,2", 3), ("99", 8), ("0", 8), ("", 8)])
def test_omp_num_threads_caps_default(monkeypatch, cap, size):
    monkeypatch.setattr(threads, "_count_usable_cpus", lambda _: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", cap)
    with threadpool_limits(8, "openmp"):
        assert (ThreadPool(None).size, ThreadPool(5).size) == (size, 5)


def get_default_pool_size():
    return ThreadPool(None).size


def test_joblib_workers_divide_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    sizes = joblib.Parallel(2)(joblib.delayed(get_default_pool_size)() for _ in range(2))
    assert sizes == [max(joblib.cpu_count() // 2, 1)] * 2


def test_threadpoolctl_caps_default():
    with threadpool_limits(1):
        assert (ThreadPool(None).size, ThreadPool(5).size) == (1, 5)


@pytest.mark.slow
def test_fit_works_at_interpreter_exit():
    code = """
import atexit, os, numpy, kmfast
def fit(X=numpy.random.rand(100_000, 8), KMeans=kmfast.KMeans, write=os.write):
    write(1, b"%d" % KMeans(9, max_iter=3, n_threads=2).fit(X).n_iter_)
atexit.register(fit)
class Last:
    __del__ = lambda self, model=kmfast.KMeans(9).fit(numpy.eye(9)), X=numpy.ones((10**6, 9)): (
        print(len(model.predict(X)))
    )
last = Last()
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert process.stdout.startswith(b"3")
