"""Dask collections whose partitions differ from their metadata, from each other or from weights."""

import os
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client
from distributed.protocol import deserialize_bytes, serialize_bytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from kmfast import KMeans, TwoPhase

from ..internals import dask_blocks

RNG = np.random.default_rng(0)
X = RNG.integers(1, 60, (240, 3)) * np.array([1.0, 2.0, 4.0])
WEIGHTS = RNG.uniform(0.1, 9, 240)
CENTERS = X[:3] + RNG.random((3, 3))
COLUMNS = ["x", "y", "z"]
TABLE = pd.DataFrame(X, columns=COLUMNS).assign(weight=WEIGHTS)


@pytest.fixture(autouse=True)
def synchronous_scheduler(request):
    with dask.config.set({} if "spill" in request.node.name else {"scheduler": "synchronous"}):
        yield


def assert_fit_and_score_match(collection, rows, sample_weight=None, weights=None):
    """Compare one Lloyd iteration and the score with a float64 reference."""
    weights = np.ones(len(rows)) if weights is None else np.asarray(weights)
    sq_distances = cdist(rows, CENTERS, "sqeuclidean")
    expected = [np.average(rows, 0, weights * (sq_distances.argmin(1) == j)) for j in range(3)]
    model = KMeans(3, init=CENTERS, max_iter=1).fit(collection, sample_weight=sample_weight)
    assert_allclose(model.cluster_centers_, expected)
    model.cluster_centers_ = CENTERS
    score = model.score(collection, sample_weight=sample_weight)
    assert score == pytest.approx(-weights @ sq_distances.min(1))
    return model


def assert_all_methods_match(collection, rows):
    model, distances = assert_fit_and_score_match(collection, rows), cdist(rows, CENTERS)
    assert_array_equal(model.predict(collection).compute(), distances.argmin(1))
    assert_allclose(model.transform(collection).compute(), distances, rtol=1e-6)
    assert_array_equal(model.nearest_centers(collection, 3)[1].compute(), distances.argsort(1))
    assert_allclose(model.nearest_rows(collection)[0][:, 0], distances.min(0), rtol=1e-6)
    candidates = TwoPhase().candidates(collection, 2, random_state=0)
    assert_allclose(candidates.weights @ candidates.centers, rows.sum(0), rtol=0.05)  # a sample


def test_partitions_match_columns_by_name(tmp_path):
    for index, columns in enumerate(["xyz", "zyx", "yzx"]):
        partition = TABLE[80 * index : 80 * (index + 1)][list(columns)]
        partition.to_csv(tmp_path / f"{index}.csv", index=False)
    assert_all_methods_match(dd.read_csv(tmp_path / "*.csv"), X)


def test_partition_with_other_columns_is_refused():
    parts = [dask.delayed(TABLE[COLUMNS]), dask.delayed(TABLE[["x", "y", "weight"]])]
    frame = dd.from_delayed(parts, meta=TABLE[COLUMNS][:0], verify_meta=False)
    with pytest.raises(ValueError, match=r"has the columns \['x', 'y', 'weight'\]"):
        KMeans(2).fit(frame)


@pytest.mark.parametrize(
    "reindex",
    [
        lambda rows: rows.reset_index(drop=True),
        lambda rows: rows.map_partitions(lambda part: part.set_axis(part.index[::-1])),
        lambda rows: rows.map_partitions(lambda part: part.set_axis([0] * len(part))),
    ],
)
def test_weights_pair_by_position(reindex):
    frame = dd.from_pandas(TABLE, 3).shuffle("x")
    assert_fit_and_score_match(reindex(frame[COLUMNS]), X, frame.weight, WEIGHTS)


def test_weights_from_parquet_pair_by_position(tmp_path):
    dd.from_pandas(TABLE, 8).to_parquet(tmp_path)
    weights = dd.read_parquet(tmp_path, columns=["weight"]).weight
    assert_fit_and_score_match(dd.read_parquet(tmp_path, columns=COLUMNS), X, weights, WEIGHTS)
    frame = dd.read_parquet(tmp_path)
    for source in (frame, frame[frame.x > 0], frame.assign(weight=frame.weight * 1)):
        rows = source[COLUMNS].reset_index(drop=True).map_partitions(pd.DataFrame.copy)
        assert_fit_and_score_match(rows, X, source.weight, WEIGHTS)
        assert_fit_and_score_match(source[COLUMNS], X, source.weight.fillna(0), WEIGHTS)


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: pd.Series(values, dtype="Float64"),
        lambda values: pd.Series(values, dtype="float64[pyarrow]"),
        lambda values: dd.from_pandas(pd.Series(values, dtype="Float64"), 4),
        lambda values: np.ma.masked_invalid(values),
        lambda values: da.ma.masked_invalid(da.from_array(values, 70)),
    ],
)
def test_nullable_weights_are_used_unless_missing(convert):
    blocks = da.from_array(X, (100, 3))
    assert_fit_and_score_match(blocks, X, convert(WEIGHTS), WEIGHTS)
    for method in (KMeans(2).fit, KMeans.from_centers(CENTERS).score):
        with pytest.raises(ValueError, match=r"sample_weight (has a masked|is not finite|holds a)"):
            method(blocks, sample_weight=convert(np.r_[WEIGHTS[1:], np.nan]))


def test_sparse_columns_with_varying_density():
    rows = X.copy()
    rows[:80, :2] = 0
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"x": pd.SparseDtype(float, 0)})
    assert_all_methods_match(dd.from_pandas(table, 3), rows)


@pytest.mark.parametrize("convert", [np.float32, np.uint8, sp.csr_array])
def test_blocks_with_different_formats(convert):
    def convert_first_block(block, block_id=None):
        return convert(block) if block_id[0] == 0 else block

    assert_all_methods_match(da.from_array(X, 80).map_blocks(convert_first_block, meta=X[:0]), X)


@pytest.mark.slow
def test_gcxs_blocks():
    sparse = pytest.importorskip("sparse")
    blocks = da.from_array(X, (80, 2)).map_blocks(
        lambda block: sparse.GCXS.from_scipy_sparse(sp.csr_array(block)), meta=X[:0]
    )
    assert_all_methods_match(blocks, X)


def test_series_is_refused():
    series, model = dd.from_pandas(TABLE, 2).x, KMeans.from_centers([[0.0]])
    for method in ("fit", "predict", "transform", "score", "nearest_centers", "nearest_rows"):
        with pytest.raises(ValueError, match="to_frame"):
            getattr(model, method)(series)
    with pytest.raises(ValueError, match="to_frame"):
        TwoPhase().candidates(series, 2, sample_weight=series)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_deserialized_block_is_aligned(convert):
    frames = serialize_bytes(dask_blocks.Block(convert(X), WEIGHTS, 1, 2))
    for padding in range(2):
        block = deserialize_bytes(memoryview(bytearray(padding) + frames)[padding:])
        assert (block.X.data if sp.issparse(block.X) else block.X).flags.aligned
        assert block.weights.flags.aligned


@pytest.mark.slow
def test_spilled_blocks(tmp_path):
    settings = {"distributed.worker.memory.target": 1e-9, "temporary-directory": str(tmp_path)}
    options = {
        "processes": False,
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
    }
    with dask.config.set(settings), Client(n_workers=1, memory_limit="64GB", **options):
        for convert, row_count in [(sp.csr_array, 120), (sp.csr_array, 240), (np.asarray, 120)]:
            blocks = da.from_array(X, (row_count, 3)).map_blocks(convert)
            assert_all_methods_match(blocks, X)
            assert_fit_and_score_match(blocks, X, WEIGHTS, WEIGHTS)


@pytest.mark.slow
def test_array_query_planning():
    code = f"""
from {__name__} import *
blocks = da.from_array(X / 2, (100, 2)) * 2
assert_all_methods_match(blocks, X)
assert_fit_and_score_match(blocks, X, da.from_array(WEIGHTS, 70), WEIGHTS)
assert_all_methods_match(dd.from_pandas(TABLE[COLUMNS], 2), X)
"""
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=300)
