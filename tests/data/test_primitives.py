"""Inputs on which CPUs' instructions differ: NaN in a minimum, conversions, and 8-bit products."""

import ctypes
import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmfast import KMeans

from .. import reference

SIGNALING_NANS = {np.float16: 0x7C01, np.float32: 0x7F80_0001, np.float64: 0x7FF0_0000_0000_0001}


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("dtype", SIGNALING_NANS)
@pytest.mark.parametrize(("d", "k"), [(2, 3), (3, 40), (37, 4), (37, 70)])
def test_predict_rejects_nonfinite_value_in_any_lane(build, precision, dtype, d, k):
    """`predict` scores the rows before it has checked them."""
    rng = np.random.default_rng(0)
    model = KMeans.from_centers(rng.random((k, d)))
    clean = rng.random((67, d)).astype(dtype)
    signaling_nan = np.array(SIGNALING_NANS[dtype], f"u{clean.itemsize}").view(dtype)
    for i, value in enumerate([np.nan, signaling_nan, np.inf, -np.inf, -np.nan] * 16):
        X, row, column = clean.copy(), i % len(clean), i % d
        X[row, column] = value
        with pytest.raises(ValueError, match=rf"row {row}, column {column}\b"):
            model.predict(X)


@pytest.mark.parametrize("d", [1, 5])
def test_float16_and_uint8_are_read_exactly(build, d):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for values in (halves[np.isfinite(halves)], np.arange(256, dtype=np.uint8)):
        X = np.zeros((len(values), d), values.dtype)
        X[np.arange(len(X)), np.arange(len(X)) % d] = values
        actual = KMeans.from_centers(np.zeros((1, d))).transform(X)[:, 0]
        assert_array_equal(actual, abs(values))
        sides = KMeans.from_centers([[1.0] * d, [-1.0] * d]).predict(X)
        assert_array_equal(sides, values < 0)


@pytest.mark.parametrize("d", [33, 256, 1030])
def test_extreme_codes_give_exact_labels(build, precision, d):
    rng = np.random.default_rng(0)
    centers = rng.choice([-1.0, 1.0], (40, d))
    centers[0], centers[1] = 1, -1
    X = np.vstack([centers, -centers, rng.choice([-1.0, 1.0], (600, d))])  # not a small batch
    expected = reference.compute_sq_distances(X, centers).argmin(1)
    assert_array_equal(KMeans.from_centers(centers).predict(X), expected)


@pytest.mark.parametrize("d", [2, 17, 300])
def test_near_ties_give_exact_labels(build, precision, d):
    """The rows are so near a cluster boundary that float32 mislabels about half of them."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((24, d)) + 100
    first, second = centers[rng.integers(24, size=(2, 600))]
    X = (first + second) / 2 + (first - second) * rng.choice([-1e-9, 1e-9], (600, 1))
    expected = reference.compute_sq_distances(X, centers).argmin(1)
    assert_array_equal(KMeans.from_centers(centers).predict(X), expected)


@pytest.fixture
def flush_to_zero():
    """Subnormal numbers count as zero, as after loading a library built with -ffast-math."""
    # In glibc's fenv_t: MXCSR with FTZ and DAZ, or FPCR with FZ and FZ16.
    word, bits = {"x86_64": (7, 0x8040), "aarch64": (0, 0x1080000)}.get(platform.machine(), (0, 0))
    if not bits or platform.libc_ver()[0] != "glibc":
        pytest.skip("knows only glibc's fenv_t for x86-64 and ARM")
    libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(state)
    before, state[word] = state[word], state[word] | bits
    libm.fesetenv(state)
    assert np.float64(1e-300) * 1e-10 == 0
    yield
    state[word] = before
    libm.fesetenv(state)


@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_flush_to_zero_does_not_change_results(build, flush_to_zero):
    rows = np.tile(np.random.default_rng(0).random((3, 16)), (50, 1))
    assert KMeans(5, init=rows[:5], tol=0).fit(rows).n_iter_ <= 2
    halves = np.arange(1025, dtype=np.uint16).view(np.float16)[:, None]
    distances = KMeans.from_centers([[0.0]]).transform(halves)
    assert_array_equal(distances[:, 0], np.arange(1025) * 2.0**-24)
