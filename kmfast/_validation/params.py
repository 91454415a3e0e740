"""Checks of parameters. Each raises a ValueError that names the parameter."""

import math
import threading
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._runtime.threads import ThreadPool
from .._runtime.types import Rng, Seed

_thread_state = threading.local()


def _make_error(
    name: str, expected: str, value: object, alternatives: Collection[object] = ()
) -> ValueError:
    choices = " or ".join([expected, *map(repr, alternatives)])
    return ValueError(f"The {name!r} parameter must be {choices}, got {value!r}.")


def check_int(
    name: str, value: Any, low: int, high: float = math.inf, alternatives: Collection[object] = ()
) -> Any:
    """Return `value`, as a Python integer if it is a NumPy integer, which could overflow."""
    if (value is None or isinstance(value, str)) and value in alternatives:
        return value
    if not (isinstance(value, (int, np.integer)) and low <= value <= high):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise _make_error(name, f"an integer {bounds}", value, alternatives)
    return int(value)


def check_count(n: Any, max_count: int, noun: str) -> int:
    if (n := check_int("n", n, 1)) > max_count:
        raise ValueError(f"n={n} is above the number of {noun}, {max_count}.")
    return n


def check_real(
    name: str,
    value: Any,
    high: float = math.inf,
    positive: bool = False,
    alternatives: Collection[str] = (),
) -> None:
    if isinstance(value, str) and value in alternatives:
        return
    if not (
        isinstance(value, (int, float, np.integer, np.floating))
        and 0 <= value <= high
        and value != math.inf
    ) or (positive and value == 0):
        expected = f"a number from 0 to {high}"
        if high == math.inf:
            expected = "a finite number " + ("above 0" if positive else "of at least 0")
        raise _make_error(name, expected, value, alternatives)


def check_choice(name: str, value: Any, choices: Collection[str], other: str = "") -> None:
    if not (isinstance(value, str) and value in choices):
        raise _make_error(name, "one of " + ", ".join(map(repr, choices)) + other, value)


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, (bool, np.bool_)):
        raise _make_error(name, "True or False", value)


def check_seed(seed: Any) -> None:
    if not isinstance(seed, (np.random.RandomState, np.random.Generator)):
        try:
            check_int("random_state", seed, 0, 2**32 - 1, alternatives=[None])
        except ValueError:
            expected = "an integer from 0 to 2**32 - 1, a RandomState, a Generator"
            raise _make_error("random_state", expected, seed, [None]) from None


def make_rng(seed: Seed, like_sklearn: bool = False) -> Rng:
    """A RandomState repeats scikit-learn's draws, but is slower to seed than a Generator."""
    check_seed(seed)
    if isinstance(seed, np.random.Generator):
        return seed
    if like_sklearn or not isinstance(seed, (int, np.integer)):
        return check_random_state(seed)
    # A separate stream: data made by default_rng(seed) must not be correlated with the draws.
    return np.random.default_rng([int(seed), 0x6B6D])


def make_pool(n_threads: Any) -> ThreadPool:
    return ThreadPool(
        None if n_threads is None else check_int("n_threads", n_threads, 1, alternatives=[None])
    )


def get_thread_local_rng(seed: Seed) -> Rng:
    """Return a seeded RandomState, for a call that neither stores it nor runs user code.

    Constructing one takes twice as long as k-means++ on a small table, so each thread caches one.
    """
    if not isinstance(seed, (int, np.integer)):
        return make_rng(seed)
    check_seed(seed)
    _thread_state.rng = getattr(_thread_state, "rng", None) or np.random.RandomState()
    _thread_state.rng.seed(seed)
    return _thread_state.rng
