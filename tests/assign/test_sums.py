"""Sums and sorts of inputs that are split into several tasks."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans

from ..internals import ThreadPool, isa, load_in_memory

THREADS = (1, 2, 7, 64)


def make_skewed_rows(n, d):
    rng = np.random.default_rng(n)
    X = np.sort(rng.lognormal(size=(n, d)), axis=0)
    X[:, 0] = rng.normal(size=n)
    X[n // 3] *= 1e9  # forces one sum to be recomputed
    return X, rng.lognormal(size=n) * (rng.random(n) < 0.9)


@pytest.mark.parametrize(("n", "d", "k"), [(50_000, 3, 4), (30_000, 40, 30), (20_000, 2, 700)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_sums_match_reference_on_any_threads(build, n, d, k, form):
    X, weights = make_skewed_rows(n, d)
    fits = [
        KMeans(k, init=X[:: n // k][:k], max_iter=max_iter, tol=0, n_threads=threads).fit(
            form(X), sample_weight=weights
        )
        for max_iter, threads in [(4, 1), *((5, threads) for threads in THREADS)]
    ]
    for fit in fits[2:]:
        assert_array_equal(fit.cluster_centers_, fits[1].cluster_centers_)
        assert fit.inertia_ == fits[1].inertia_
    members = sp.csr_array((weights, (fits[0].labels_, np.arange(n))), (k, n))
    assert members.sum(1).all()
    assert_allclose(fits[1].cluster_centers_, members @ X / members.sum(1)[:, None], 1e-9, 1e-11)


def test_sparse_total_matches_reference(build):
    X = sp.random_array((30_000, 50), density=0.4, format="csr", random_state=0)
    with ThreadPool(3) as pool:
        total, weight = load_in_memory(X, np.arange(30_000) % 3, "euclidean", pool).compute_total()
    assert_allclose(total.toarray()[0] / weight, np.arange(30_000) % 3 @ X / 30_000)


@pytest.mark.parametrize("k", [1, 9, 5000])
@pytest.mark.parametrize("threads", THREADS)
def test_group_rows_is_stable(build, k, threads):
    labels = (k * np.random.default_rng(0).random(40_001) ** 4).astype(np.int32)
    values = np.arange(len(labels), dtype=np.float32)
    with ThreadPool(threads) as pool:
        starts, order = isa.core.GroupRows(pool).group_rows(labels, k)
        assert_array_equal(isa.core.GroupRows(pool).group_rows(labels, k, values)[1], order)
    assert_array_equal(order, labels.argsort(kind="stable"))
    assert_array_equal(np.diff(starts), np.bincount(labels, minlength=k))


@pytest.mark.parametrize(("n", "count"), [(1000, 1), (1000, 10), (1003, 10), (7, 7)])
def test_each_batch_gets_one_row_per_stratum(build, n, count):
    offsets = np.random.default_rng(0).integers(0, count, -(-n // count))
    members, edges = isa.core.StratifiedBatcher(ThreadPool(3)).make_batches(
        np.arange(n), offsets, count
    )
    assert_array_equal(np.sort(members), np.arange(n))
    for batch, batch_rows in enumerate(np.split(members, edges[1:-1])):
        assert_array_equal(batch_rows % count, (batch + offsets[: len(batch_rows)]) % count)
        assert_array_equal(batch_rows // count, np.arange(len(batch_rows)))
