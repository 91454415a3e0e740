import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans, MiniBatchKMeans

from .. import reference

X, GROUPS = reference.make_blobs(12 * np.eye(5), 2000)
pytestmark = pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["two-phase", "k-means++"])
def test_fit_inertia_is_near_kmeans(form, metric, init):
    model = MiniBatchKMeans(5, init=init, metric=metric, random_state=0).fit(form(X))
    assert reference.is_same_partition(model.labels_, GROUPS)
    assert model.inertia_ < 1.005 * KMeans(5, metric=metric, random_state=0).fit(X).inertia_
    assert model.inertia_ == -model.score(form(X))
    estimate = model.set_params(compute_labels=False).fit(form(X))
    assert not hasattr(estimate, "labels_")
    assert estimate.inertia_ == pytest.approx(-estimate.score(form(X)), rel=0.1)


def test_centers_are_running_weighted_means(form):
    weights = np.random.default_rng(0).random(len(X)) * np.repeat([1, 1e6, 0, 1e3], 2500)
    model = MiniBatchKMeans(5, init=12 * np.eye(5))
    for part in np.split(np.arange(len(X)), 4):
        model = pickle.loads(pickle.dumps(model.partial_fit(form(X[part]), None, weights[part])))
    expected = [np.average(X, 0, weights * (j == GROUPS)) for j in range(5)]
    assert_allclose(model.cluster_centers_, expected)
    assert model.n_steps_ == 4


def test_single_row_batch_moves_one_center(form):
    model = MiniBatchKMeans(5, random_state=0).partial_fit(form(X[:500].astype(np.float32)))
    before = model.cluster_centers_.copy()
    moved = (model.partial_fit(X[-1:]).cluster_centers_ != before).any(1)
    assert_array_equal(np.flatnonzero(moved), model.labels_)
    assert model.cluster_centers_.dtype == np.float32


def test_reassignment_ratio_controls_relocation(form):
    for ratio, is_unmoved in [(0.01, False), (0, True)]:
        model = MiniBatchKMeans(2, init=[[0] * 5, [1e3] * 5], reassignment_ratio=ratio)
        assert (model.partial_fit(form(X)).cluster_centers_.max() == 1e3) == is_unmoved


def test_fit_samples_by_weight(form):
    model = MiniBatchKMeans(4, random_state=0).fit(form(X), sample_weight=GROUPS > 0)
    assert reference.is_same_partition(model.labels_[GROUPS > 0], GROUPS[GROUPS > 0])
    assert abs(model.cluster_centers_[:, 0]).max() < 0.5


@pytest.mark.parametrize("invalid", [np.full((9, 5), np.nan), X[:9, :4]])
def test_invalid_batch_leaves_model_unchanged(form, invalid):
    model = MiniBatchKMeans(5, random_state=0).partial_fit(form(X))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"NaN|4 features"):
        model.partial_fit(form(invalid))
    assert pickle.dumps(model) == before


def test_small_input_runs_full_iterations(form):
    noise = np.random.default_rng(0).random((1200, 5))
    params = {"init": "random", "n_init": 1, "max_iter": 4, "random_state": 0}
    model = MiniBatchKMeans(9, batch_size=100, **params).fit(form(noise))
    assert (model.n_iter_, model.n_steps_) == (4, 48)
    reference.assert_nearest(noise, model.cluster_centers_, model.labels_)
    assert model.inertia_ == -model.score(form(noise))
    assert model.set_params(compute_labels=False).fit(form(noise)).inertia_ == pytest.approx(
        -model.score(form(noise))
    )
    assert model.set_params(max_no_improvement=None, max_iter=20).fit(form(noise)).n_steps_ == 240


def test_explicit_init_does_not_stop_early(form):
    noise = np.random.default_rng(0).random((100_000, 2))
    warm, cold = (
        MiniBatchKMeans(12, init=init, batch_size=256, random_state=0).fit(form(noise))
        for init in ("two-phase", noise[:12])
    )
    assert warm.n_steps_ < 60 < cold.n_steps_


def test_max_iter_and_tol_stop_fit(form):
    model = MiniBatchKMeans(5, batch_size=2500, max_iter=3, max_no_improvement=None, random_state=0)
    assert (model.fit(form(X)).n_steps_, model.n_iter_) == (12, 3)
    assert model.set_params(tol=1.0).fit(form(X)).n_steps_ == 2


def test_extreme_inputs_keep_centers_finite(form):
    model = MiniBatchKMeans(1, random_state=0)
    for weight in (1e308, 1e308, 1e-300):
        model.partial_fit(form(np.ones((20, 1), np.float32)), sample_weight=weight)
    assert_array_equal(model.cluster_centers_, [[1]])
    with pytest.raises(ValueError, match="too large for the float32 centers"):
        model.partial_fit(form(np.full((20, 1), 1e42)))
    assert_array_equal(
        model.fit(form(np.ones((20, 1))), sample_weight=1e308).cluster_centers_, [[1]]
    )


def test_small_numpy_integers_do_not_overflow(form):
    model = MiniBatchKMeans(
        np.uint8(5), max_iter=np.int32(10**6), batch_size=np.uint8(200), random_state=0
    )
    assert reference.is_same_partition(model.fit(form(X)).labels_, GROUPS)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("weight", [1e-200, 1, 1e200])
def test_running_means_handle_extreme_values(form, scale, weight):
    model = MiniBatchKMeans(5, init=12 * scale * np.eye(5))
    for part in np.split(X, 2):
        model.partial_fit(form(part * scale), None, weight)
    expected = [X[j == GROUPS].mean(0) for j in range(5)]
    assert_allclose(model.cluster_centers_ / scale, expected)


def fit_batches(model, batches):
    for batch in batches:
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    return model


def test_center_of_rare_group_is_kept(form):
    group_centers = [[0, 0], [12, 0], [0, 12], [900, 900]]
    parts = [
        reference.make_blobs(group_centers, [500, 500, 500, 1], seed=seed) for seed in range(20)
    ]
    model = MiniBatchKMeans(4, random_state=0)
    for rows, groups in parts:
        assert reference.is_same_partition(model.partial_fit(form(rows)).labels_, groups)


@pytest.mark.parametrize("size", [100, 700, 2500])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sorted_stream_finds_every_group(form, size, metric):
    rows, groups = reference.make_blobs(30 * np.eye(12), 1000)
    rows, groups = rows[groups.argsort()], np.sort(groups)
    batches = (form(rows[i : i + size]) for i in range(0, len(rows), size))
    model = fit_batches(MiniBatchKMeans(12, metric=metric, random_state=0), batches)
    assert reference.is_same_partition(model.predict(rows), groups)


def test_small_batches_move_heavy_float32_center(form):
    rows = np.repeat(np.float32([[1000, 1], [1000.5, 1]]), [100_000, 300], axis=0)
    batches = map(form, np.split(rows, range(100_000, len(rows), 3)))
    model = fit_batches(MiniBatchKMeans(1, random_state=0), batches)
    assert_array_equal(model.cluster_centers_[0], rows.mean(0, float).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_partial_fit_continues_from_edited_centers(form, dtype):
    model, saved = MiniBatchKMeans(5, random_state=0), 12 * np.eye(5, dtype=dtype)[::-1]
    model.cluster_centers_ = saved.copy()
    for _ in range(2):
        model.partial_fit(form(X[GROUPS == 0][:500].astype(dtype)))
    assert_allclose(model.cluster_centers_, saved, atol=0.2)
    model.cluster_centers_[4, 1] = saved[4, 1] = 3
    assert_allclose(model.partial_fit(form(saved[:1])).cluster_centers_, saved, atol=0.2)


def test_partial_fit_keeps_fit_counters(form):
    model = MiniBatchKMeans(5, random_state=0).fit(form(X))
    before = model.n_iter_, model.n_steps_ + 1
    assert (model.partial_fit(form(X[:9])).n_iter_, model.n_steps_) == before
