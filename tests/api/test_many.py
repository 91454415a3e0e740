"""`k_means_many`."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans, k_means, k_means_many

from .. import reference
from ..problems import DISTRIBUTIONS

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")
RNG = np.random.default_rng(0)
STACK = RNG.standard_normal((5, 60, 3))


@given(
    st.sampled_from(list(DISTRIBUTIONS)),
    st.sampled_from([1, 7, 90]),
    st.sampled_from([1, 2, 16, 90]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0, 1, 2]),
)
def test_columns_get_optimum_and_exact_labels(build, kind, n, k, dtype, weight_axes):
    rng, k = np.random.default_rng(n + k), min(n, k)
    X = DISTRIBUTIONS[kind](rng, n, 6).astype(dtype).T[:, :, None]
    weights = rng.integers(0, 3, (6, n)) + (np.arange(n) == 0)
    sample_weight = [None, weights[0], weights][weight_axes]
    weights = np.broadcast_to(1 if sample_weight is None else sample_weight, (6, n))
    actual = k_means_many(X, k, sample_weight=sample_weight, n_threads=3)
    assert actual[0].dtype == dtype
    for rows, row_weights, centers, labels, inertia in zip(X, weights, *actual, strict=True):
        assert (np.diff(centers[:, 0]) >= 0).all()
        assert_array_equal(labels, reference.compute_sq_distances(rows, centers).argmin(1))
        assert inertia == pytest.approx(
            reference.compute_inertia(rows, centers, labels, row_weights), 1e-12, 0
        )
        rounding = row_weights @ (n * np.spacing(rows[:, 0]).astype(float)) ** 2
        assert inertia == pytest.approx(
            k_means(rows, k, sample_weight=row_weights)[2], 1e-9, rounding
        )


@pytest.mark.parametrize("params", [{}, {"metric": "cosine"}, {"init": "random", "n_init": 2}])
@pytest.mark.parametrize("shape", [(5, 60, 3), (3, 9000, 12), (4, 50, 1)])
def test_each_result_matches_k_means(build, params, shape):
    X = np.random.default_rng(0).standard_normal(shape[::-1]).T[::-1]
    weights = np.random.default_rng(1).random(shape[:2])
    actual = k_means_many(X, 10, sample_weight=weights, random_state=2, n_threads=4, **params)
    for rows, row_weights, *result in zip(X, weights, *actual, strict=True):
        expected = k_means(rows, 10, sample_weight=row_weights, random_state=2, **params)
        for actual_part, expected_part in zip(result, expected, strict=True):
            assert_allclose(actual_part, expected_part, 1e-12 * (shape[2] == 1))


def test_generator_seed_is_thread_independent():
    X = np.random.default_rng(0).random((6, 9000, 12))
    first, second = (
        k_means_many(X, 10, max_iter=2, random_state=np.random.default_rng(0), n_threads=n)[0]
        for n in (1, 4)
    )
    assert_array_equal(first, second)


def test_codebook_inertia_is_at_most_faiss():
    X = np.random.default_rng(0).laplace(size=(26_000, 16)).astype(np.float32)
    stack = X.reshape(-1, 2, 8).transpose(1, 0, 2)
    centers, labels, inertia = k_means_many(stack, 256, effort="low", random_state=0, n_threads=4)
    unlabeled = k_means_many(
        stack, 256, effort="low", random_state=0, n_threads=1, compute_labels=False
    )
    assert_array_equal(unlabeled[0], centers)
    assert unlabeled[1:] == (None, None)
    reference.assert_nearest(stack[1], centers[1], labels[1])
    if sys.platform == "darwin":
        pytest.skip("faiss and scikit-learn each bundle libomp")
    import faiss

    quantizer = faiss.ProductQuantizer(16, 2, 8)
    quantizer.train(X)
    assert inertia.sum() <= np.square(quantizer.decode(quantizer.compute_codes(X)) - X).sum()


@pytest.mark.parametrize("kind", ["sorted", "far group", "repeats", "skewed weights"])
def test_codebook_sample_keeps_every_group(kind):
    group_centers = np.random.default_rng(0).uniform(0, 100, (48, 8))
    group_centers[0] *= 100 if kind == "far group" else 1
    sizes = [2 if kind == "far group" else 300, *[3000] * 47]
    X, groups = reference.make_blobs(group_centers, sizes, 0 if kind == "repeats" else 1)
    if kind == "sorted":
        X, groups = X[groups.argsort()], np.sort(groups)
    weights = 1 + RNG.pareto(2, len(X)) if kind == "skewed weights" else None
    labels = k_means_many(X[None], 48, sample_weight=weights, effort="low", random_state=0)[1]
    assert reference.is_same_partition(labels[0], groups)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, ">f8", object])
def test_dtype_does_not_change_result(d, dtype):
    X = RNG.integers(0, 200, (3, 40, d))
    actual, expected = (k_means_many(X.astype(t), 4, random_state=0) for t in (dtype, float))
    for actual_part, expected_part in zip(actual, expected, strict=True):
        assert_array_equal(actual_part, expected_part)


@pytest.mark.parametrize("d", [1, 3])
def test_fixed_centers_apply_to_every_problem(d):
    centers = k_means_many(STACK[:, :, :d], 4, fixed_centers=np.zeros((1, d)), random_state=0)[0]
    assert not centers[:, 0].any()


def test_init_stack_gives_one_init_per_problem():
    centers = k_means_many(list(STACK), 4, init=STACK[:, :4])[0]
    assert_array_equal(centers[3], KMeans(4, init=STACK[3, :4]).fit(STACK[3]).cluster_centers_)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_nonfinite_value_is_located(d, value, word):
    X = STACK[:, :, :d].copy()
    X[3, 7, -1] = value
    with pytest.raises(ValueError, match=f"problem 3: X contains {word}.* row 7, column {d - 1}"):
        k_means_many(X, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": STACK[0]}, r"3-D stack.*\(60, 3\)"),
        ({"X": STACK[None]}, "3-D stack"),
        ({"X": STACK[:0]}, "empty"),
        ({"X": [STACK[0], STACK[1, :9]]}, "one shape"),
        ({"X": np.ma.masked_greater(STACK, 2)}, "masked"),
        ({"X": STACK.astype(str)}, "text"),
        ({"n_clusters": 61}, "n_samples=60 should be >= n_clusters=61"),
        ({"n_clusters": "auto"}, "'n_clusters' parameter"),
        ({"sample_weight": np.ones(5)}, r"shape \(5,\)"),
        ({"sample_weight": np.ones((60, 5))}, "5 problems of 60 rows"),
        ({"sample_weight": 1 - 2 * np.eye(5, 60, -2)}, "problem 2: .* negative at row 0"),
        ({"sample_weight": np.eye(5, 60, 57)}, "problem 3: .* weight of zero"),
        ({"init": STACK[:4, :2]}, "4 problems, but X has 5"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        k_means_many(**{"X": STACK, "n_clusters": 2} | arguments)
