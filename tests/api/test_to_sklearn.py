"""`to_sklearn`, and the ONNX export that it is for."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kmfast import BalancedKMeans, KMeans, MiniBatchKMeans

from .. import reference

X = reference.make_blobs(9 * np.eye(4), 50)[0]


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pipeline_exports_to_onnx(estimator, dtype):
    rows = X.astype(dtype)
    pipeline = make_pipeline(StandardScaler(), estimator(4, random_state=0)).fit(rows)
    exported = to_onnx(make_pipeline(pipeline[0], pipeline[1].to_sklearn()), rows[:1])
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    labels, distances = session.run(None, {"X": rows})
    assert_array_equal(labels, pipeline.predict(rows))
    assert_allclose(distances, pipeline.transform(rows), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "form", [np.float32, sp.csr_array, lambda X: pd.DataFrame(X, columns=list("abcd"))]
)
def test_export_is_complete_scikit_learn_model(form):
    rows = form(X)
    model = KMeans(4, random_state=np.random.default_rng(0)).fit(rows)
    other = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert type(other) is sklearn.cluster.KMeans
    assert_array_equal(other.predict(rows), other.labels_)
    assert_allclose(other.transform(rows), model.transform(rows), atol=1e-4)
    assert other.score(rows) == pytest.approx(-other.inertia_, 1e-5)
    assert_array_equal(other.get_feature_names_out(), model.get_feature_names_out())
    assert clone(other).fit(rows).n_clusters == 4


def test_export_copies_edited_centers():
    model = KMeans(4, random_state=0).fit(X)
    model.cluster_centers_ = centers = X[:3].copy()
    other = model.to_sklearn()
    assert_array_equal(other.predict(X), model.predict(X))
    assert not np.shares_memory(other.cluster_centers_, centers)


def test_cosine_and_unfitted_models_raise():
    with pytest.raises(ValueError, match="no metric='cosine'"):
        KMeans(2, metric="cosine").fit(X).to_sklearn()
    with pytest.raises(NotFittedError):
        KMeans().to_sklearn()


def run_onnx(model, rows):
    serialized = to_onnx(model, rows[:1]).SerializeToString()
    session = onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])
    return session.run(None, {"X": rows})[0]


def assert_nearly_nearest(rows, centers, labels):
    distances = cdist(rows, centers)
    assert (distances[np.arange(len(rows)), labels] <= 1.001 * distances.min(1)).all()


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans, BalancedKMeans])
@pytest.mark.parametrize(
    ("offset", "spread", "dtype"),
    [([-33.9, 151.2], 0.02, np.float32), ([1.7e9, 0], 3, np.float64), (1.7e18, 1e5, np.float64)],
)
def test_to_sklearn_subtracts_offset(estimator, offset, spread, dtype):
    rows = np.random.default_rng(0).normal(offset, spread, (800, 2)).astype(dtype)
    frame = pd.DataFrame(rows, columns=["a", "b"])
    model = estimator(9, random_state=0).fit(frame)
    exported = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert list(exported.feature_names_in_) == ["a", "b"]
    assert_array_equal(exported.get_feature_names_out(), [f"kmeans{i}" for i in range(9)])
    assert_allclose(exported.transform(frame), model.transform(frame), atol=0.01 * spread)
    for labels in (exported.predict(frame), run_onnx(exported, rows)):
        assert_nearly_nearest(rows, model.cluster_centers_, labels)


def test_to_sklearn_exports_float64_model_for_float32_rows():
    rows = np.random.default_rng(0).normal([48.1, 11.6], 0.01, (800, 2))
    rows[0] = 0  # a sentinel, whose center must not set the offset
    pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False), KMeans(9)).fit(rows)
    rows = rows.astype(np.float32)
    labels = run_onnx(make_pipeline(pipeline[0], pipeline[1].to_sklearn()), rows)
    assert_nearly_nearest(rows, pipeline[1].cluster_centers_, labels)


@pytest.mark.parametrize(("column_count", "k"), [(1, 1), (1, 64), (3, 256)])
def test_to_sklearn_returns_kmeans_for_unit_box(column_count, k):
    rows = np.random.default_rng(0).random((2000, column_count), np.float32)
    assert type(KMeans(k, random_state=0).fit(rows).to_sklearn()) is sklearn.cluster.KMeans


def test_to_sklearn_warns_if_no_offset_suffices():
    centers = np.float32([[40, -74], [40.001, -74], [35, 139], [35.001, 139]])
    with pytest.warns(RuntimeWarning, match="Export float64 centers"):
        KMeans.from_centers(centers).to_sklearn()
