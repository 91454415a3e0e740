"""The OpenMP runtimes in this process. kmfast runs no OpenMP, but scikit-learn loads a runtime.

Users limit threads by its settings. If they enable thread binding, it pins the thread that loads it
to the first OpenMP place, and new threads inherit that affinity.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


@cache
def _find_runtimes() -> list[Any]:
    """A runtime loaded after another has pinned the thread detects too few CPUs, and is ignored."""
    runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
    if not _is_binding_requested():
        return runtimes
    cpu_counts = [runtime.dynlib.omp_get_num_procs() for runtime in runtimes]
    return [r for r, count in zip(runtimes, cpu_counts, strict=True) if count == max(cpu_counts)]


def _is_binding_requested() -> bool:
    return hasattr(os, "sched_setaffinity") and any(map(os.environ.get, BINDING_VARIABLES))


def get_thread_limits() -> list[int]:
    return list(filter(None, (runtime.num_threads for runtime in _find_runtimes())))


@cache
def get_places() -> list[set[int]]:
    """Return the CPUs of each OpenMP place, or an empty list if threads are not bound."""
    for runtime in _find_runtimes() if _is_binding_requested() else ():
        library, places = runtime.dynlib, []
        if not hasattr(library, "omp_get_num_places"):  # before OpenMP 4.5
            continue
        for index in range(library.omp_get_num_places()):
            cpus = (ctypes.c_int * library.omp_get_place_num_procs(index))()
            library.omp_get_place_proc_ids(index, cpus)
            places.append(set(cpus))
        # omp_get_num_procs counts the initial affinity, which GOMP_CPU_AFFINITY may exceed.
        if places and len(set.union(*places)) <= library.omp_get_num_procs():
            return places
    return []


def unpin_thread() -> AbstractContextManager[None]:
    """If OpenMP has pinned this thread, let it and the threads that it starts use every place."""
    is_pinned = (places := get_places()) and os.sched_getaffinity(0) == places[0]
    return _use_all_places(places) if is_pinned else nullcontext()


@contextmanager
def _use_all_places(places: list[set[int]]) -> Iterator[None]:
    try:
        os.sched_setaffinity(0, set.union(*places))
        yield
    finally:
        os.sched_setaffinity(0, places[0])
