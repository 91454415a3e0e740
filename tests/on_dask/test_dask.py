import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans, TimeSteps, select_centers

from .. import reference
from ..internals import partitioned

X = np.random.default_rng(0).standard_normal((3000, 4))
WEIGHTS = np.random.default_rng(1).integers(0, 3, 3000) * 1e6
BLOBS, GROUPS = reference.make_blobs([[0, 0], [20, 0], [0, 20], [9e3, 0]], [3000, 3000, 3000, 3])
FORMS = {
    "even chunks": lambda: da.from_array(X, (1000, 4)),
    "many blocks": lambda: da.from_array(X, (150, 4)),
    "empty blocks": lambda: da.from_array(X, ((0, 1, 0, 2999), 4)),
    "chunked columns": lambda: da.from_array(X, (1000, 3)),
    "unknown lengths": lambda: (x := da.from_array(X, (1000, 4)))[x[:, 0] < 99],
    "sparse": lambda: da.from_array(X, (1000, 2)).map_blocks(sp.csr_matrix),
    "empty column chunk": lambda: da.from_array(X, (1000, (1, 0, 3))),
    "unknown columns": lambda: (x := da.from_array(X, (1000, 2)))[:, x.std(0) > 0],
    "xarray": lambda: xarray.DataArray(da.from_array(X, (1000, 4))),
    "frame": lambda: dd.from_pandas(pd.DataFrame(X, columns=list("abcd")), 3),
}


def assert_matches_local(model, local):
    assert_array_equal(model.labels_.compute(), local.labels_)
    assert_allclose(model.cluster_centers_, local.cluster_centers_, atol=1e-12)
    assert_array_equal(model.history_["n_moved"], local.history_["n_moved"])
    assert_array_equal(model.cluster_sizes_, local.cluster_sizes_)
    assert model.inertia_ == pytest.approx(local.inertia_, rel=1e-12)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_any_chunking_matches_local_fit(monkeypatch, form, metric):
    monkeypatch.setattr(partitioned, "MAX_LINEAGE_PASSES", 4)
    init = np.vstack([X[:5], X[:1]])  # the repeat leaves a cluster empty
    blocks, weights = FORMS[form](), da.from_array(WEIGHTS, 700)
    local = KMeans(6, init=init, metric=metric, max_iter=10).fit(X, sample_weight=WEIGHTS)
    model = KMeans(6, init=init, metric=metric, max_iter=10).fit(blocks, sample_weight=weights)
    assert_matches_local(model, local)
    assert_array_equal(model.predict(blocks).compute(), local.labels_)
    assert_allclose(model.transform(blocks).compute(), local.transform(X), atol=1e-7)
    assert model.score(blocks, sample_weight=WEIGHTS) == pytest.approx(-local.inertia_)


@pytest.mark.parametrize("algorithm", ["hamerly", "elkan", "circle", "yinyang"])
def test_bounds_persist_between_tasks(algorithm):
    model, local = (
        KMeans(40, init=X[:40], algorithm=algorithm).fit(x) for x in (FORMS["even chunks"](), X)
    )
    assert_matches_local(model, local)
    assert model.history_["n_distances"][-2] < 0.8 * 40 * len(X)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_default_init_keeps_small_distant_group(form):
    blocks = da.from_array(BLOBS, (2000, 2)).map_blocks(form)
    assert reference.is_same_partition(
        KMeans(4, random_state=0).fit_predict(blocks).compute(), GROUPS
    )


@pytest.mark.parametrize(
    "params", [{"init": "k-means++"}, {"init": "density"}, {"n_clusters": "auto"}]
)
def test_other_inits_use_gathered_sample(params):
    rows, groups = reference.make_blobs([[0, 0], [20, 0], [0, 20]], 9000)
    model = KMeans(3, random_state=0).set_params(**params).fit(da.from_array(rows, (5000, 2)))
    assert reference.is_same_partition(model.labels_.compute(), groups)


def test_select_centers_accepts_dask():
    assert select_centers(da.from_array(X, (1000, 4)), random_state=0).n_clusters == 1


def test_errors_name_their_cause():
    frame = pd.DataFrame(X.copy(), columns=list("abcd"))
    frame.loc[2500, "c"] = np.nan
    with pytest.raises(ValueError, match="row 2500, column 'c'"):
        KMeans(2).fit(dd.from_pandas(frame, 3))
    with pytest.raises(ValueError, match="negative at row 2999"):
        KMeans(2).fit(FORMS["even chunks"](), sample_weight=np.r_[np.ones(2999), -1])
    with pytest.raises(ValueError, match=r"In block 2 .* row 500, column 2"):
        KMeans.from_centers(X[:2]).predict(da.from_array(frame.to_numpy(), (1000, 4))).compute()
    with pytest.raises(ValueError, match="masked value at row 5"):
        KMeans(2).fit(da.from_array(np.ma.masked_equal(X, X[5, 1]), (1000, 2)))
    with pytest.raises(ValueError, match="2D Dask array"):
        KMeans.from_centers(X[:2]).predict(da.ones(4))
    with pytest.raises(ValueError, match="time_steps"):
        KMeans(2, time_steps=TimeSteps()).fit(FORMS["even chunks"]())
    with pytest.raises(ValueError, match="X has 3 features"):
        KMeans(2).fit(X).predict(FORMS["even chunks"]()[:, :3])


@pytest.mark.slow
def test_fit_survives_worker_failure(monkeypatch):
    local = KMeans(12, init=X[:12], max_iter=30).fit(X)
    assign, killed = partitioned.PartitionedAssigner.assign_rows, []

    def assign_and_kill(self, *args):
        if self._n_passes == 5:
            keys_by_worker = client.has_what()
            worker_address = max(keys_by_worker, key=lambda address: len(keys_by_worker[address]))
            killed.append(client.run(os.getpid)[worker_address])
            os.kill(killed[0], 9)
        return assign(self, *args)

    cluster = LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
    )
    with (
        cluster,
        Client(cluster) as client,
        dask.config.set({"distributed.comm.timeouts.connect": 3}),
    ):
        blocks = da.from_array(X, (750, 4))
        assert_matches_local(KMeans(12, init=X[:12], max_iter=30).fit(blocks), local)
        monkeypatch.setattr(partitioned.PartitionedAssigner, "assign_rows", assign_and_kill)
        model = KMeans(12, init=X[:12], max_iter=30).fit(blocks)
        assert killed
        assert_matches_local(model, local)
        stored = pickle.dumps(model)
    assert b"dask" not in stored
    assert_array_equal(pickle.loads(stored).predict(X), local.labels_)


def test_oversized_table_raises():
    X = sp.csr_matrix(sp.eye(20_000, 2**27))
    blocks = da.from_array(X, chunks=(10_000, -1), asarray=False)
    with pytest.raises(ValueError, match="'table' needs"):
        KMeans(20_000, init=X, algorithm="table").fit(blocks)


def shuffle_block(block):
    return block[np.random.default_rng().permutation(block.shape[0])]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_nondeterministic_row_order_matches_local_fit(form):
    init = np.vstack([X[:5], X[:1], X[:1]])
    blocks = (
        da.from_array(X, (1000, 4)).map_blocks(form).map_blocks(shuffle_block, meta=form(X[:0]))
    )
    model, local = (KMeans(7, init=init, max_iter=6).fit(x) for x in (blocks, X))
    assert_allclose(model.cluster_centers_, local.cluster_centers_, atol=1e-12)
    assert_array_equal(model.history_["n_moved"], local.history_["n_moved"])
    assert model.inertia_ == pytest.approx(local.inertia_, rel=1e-12)


def make_shuffled_frame():
    table = pd.DataFrame(X, columns=list("abcd")).assign(w=WEIGHTS, key=np.arange(3000) % 50)
    return dd.from_pandas(table, 4).merge(dd.from_pandas(table[["key"]][:50], 3)).set_index("key")


def assert_weights_are_aligned(frame):
    local = KMeans(6, init=X[:6], max_iter=4).fit(X, sample_weight=WEIGHTS)
    rows = frame[list("abcd")]
    model = KMeans(6, init=X[:6], max_iter=4).fit(rows, sample_weight=frame.w)
    assert_allclose(model.cluster_centers_, local.cluster_centers_, atol=1e-12)
    assert model.score(rows, sample_weight=frame.w) == pytest.approx(-local.inertia_)


@pytest.mark.slow
def test_weights_stay_aligned_through_shuffle():
    assert_weights_are_aligned(make_shuffled_frame())
    with Client(processes=False, n_workers=2, dashboard_address=None):
        assert_weights_are_aligned(make_shuffled_frame())


def test_weights_from_parquet_stay_aligned(tmp_path):
    table = pd.DataFrame(X, columns=list("abcd")).assign(w=WEIGHTS)
    dd.from_pandas(table, 6).to_parquet(tmp_path)
    assert_weights_are_aligned(frame := dd.read_parquet(tmp_path))
    model = KMeans.from_centers(X[:3])
    assert model.score(FORMS["even chunks"](), sample_weight=frame.w) == pytest.approx(
        model.score(X, sample_weight=WEIGHTS)
    )


@pytest.mark.parametrize(
    ("change", "weights"),
    [
        (lambda block: block[: np.random.default_rng().integers(1, 1000)], None),
        (lambda block: block + np.random.default_rng().random(), None),
        (shuffle_block, WEIGHTS),
    ],
)
def test_nondeterministic_rows_raise(change, weights):
    blocks = da.from_array(X, (1000, 4)).map_blocks(change, chunks=((np.nan,) * 3, 4), meta=X[:0])
    with pytest.raises(ValueError, match="persist"):
        KMeans(3, init=X[:3]).fit(blocks, sample_weight=weights)


def test_dask_init_is_pickled_as_array():
    stored = pickle.dumps(KMeans(3, init=da.from_array(X[:3])).fit(X))
    assert b"dask" not in stored
    assert_array_equal(pickle.loads(stored).init, X[:3])


def test_heavy_row_does_not_hide_groups():
    rows = reference.make_blobs([[0, 0], [20, 0], [0, 20]], 200_000)[0]
    blocks, weights = da.from_array(rows, (150_000, 2)), np.r_[1e12, np.ones(len(rows) - 1)]
    assert select_centers(blocks, sample_weight=weights, random_state=0).n_clusters == 3
