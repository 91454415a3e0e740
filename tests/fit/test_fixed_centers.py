"""Centers that never move, on every kind of input."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from kmfast import KMeans, TimeSteps

from .. import reference

GROUP_CENTERS = np.array([[0, 0, 1], [20, 0, 1], [0, 20, 1], [20, 20, 1], [40, 40, 1]], float)
X, GROUPS = reference.make_blobs(GROUP_CENTERS, 200)
FIXED = np.array([[20.1, 0.3, 1], [-500.7, 0, 0]])  # one near a group, one that gets no row
FORMS = {
    "array": np.asarray,
    "float32": lambda rows: rows.astype(np.float32),
    "frame": pd.DataFrame,
    "sparse": sp.csr_array,
    "sparse float32": lambda rows: sp.csr_array(rows.astype(np.float32)),
    "dask": lambda rows: da.from_array(rows.astype(np.float32), (300, -1)),
}
pytestmark = pytest.mark.filterwarnings("error")


def run_reference(rows, centers, n_fixed):
    centers = centers.copy()
    for _ in range(300):
        labels = ((rows[:, None] - centers) ** 2).sum(2).argmin(1)
        for j in range(n_fixed, len(centers)):
            centers[j] = rows[labels == j].mean(0)
    return centers, labels


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("init", ["two-phase", "k-means++", "density", "random"])
def test_fit_does_not_move_fixed_centers(form, init):
    n_init = 1 if form == "dask" or init != "random" else 20
    model = KMeans(6, fixed_centers=FIXED, init=init, n_init=n_init, random_state=0)
    model.fit(FORMS[form](X))
    assert_array_equal(model.cluster_centers_[:2], FIXED)
    assert_array_equal(model.predict(FORMS[form](X)), model.labels_)
    assert model.cluster_sizes_[1] == 0
    if init != "random" or n_init > 1:
        assert reference.is_same_partition(np.asarray(model.labels_), GROUPS)


@pytest.mark.parametrize(
    ("form", "algorithm"),
    [
        *[("array", name) for name in ("lloyd", "hamerly", "elkan", "circle", "yinyang")],
        *[("sparse", name) for name in ("lloyd", "table", "block-max", "inverted-file")],
    ],
)
def test_every_algorithm_matches_reference(build, form, algorithm):
    rows = np.random.default_rng(0).random((500, 4))
    centers, labels = run_reference(rows, rows[:20], 3)
    for init in (rows[3:20], np.vstack([rows[-3:], rows[3:20]])):
        model = KMeans(20, fixed_centers=rows[:3], init=init, tol=0, algorithm=algorithm)
        assert_array_equal(model.fit(FORMS[form](rows)).labels_, labels)
        assert_allclose(model.cluster_centers_, centers, atol=1e-12)


@pytest.mark.parametrize("form", ["array", "sparse", "dask"])
def test_relocation_skips_fixed_centers(form):
    init = np.vstack([GROUP_CENTERS[[0, 2, 3]], [[900, 900, 900]]])
    model = KMeans(6, fixed_centers=FIXED, init=init).fit(FORMS[form](X))
    assert_array_equal(model.cluster_centers_[:2], FIXED)
    assert_array_equal(model.cluster_sizes_ > 0, [1, 0, 1, 1, 1, 1])


def test_dtype_stays_float32_if_exact():
    model = KMeans(6, fixed_centers=[[20, 0.5, 1]], time_steps=TimeSteps())
    assert model.fit(X.astype(np.float32)).cluster_centers_.dtype == np.float32
    assert_array_equal(model.cluster_centers_[0], [20, 0.5, 1])


@pytest.mark.parametrize("form", ["array", "float32", "sparse"])
@pytest.mark.parametrize("convert", [np.asarray, np.float32, sp.csr_array])
def test_cosine_keeps_fixed_directions(form, convert):
    model = KMeans(4, fixed_centers=convert(FIXED), metric="cosine").fit(FORMS[form](X))
    units = FIXED / np.linalg.norm(FIXED, axis=1, keepdims=True)
    assert_allclose(model.cluster_centers_[:2], units, atol=2e-7)
    assert_array_equal(model.predict(FORMS[form](X)), model.labels_)


@pytest.mark.parametrize(
    "fixed", [GROUP_CENTERS, GROUP_CENTERS[[0, 0, 0]], GROUP_CENTERS[:0], [[1e200, 0, 0]]]
)
def test_fit_accepts_degenerate_fixed_centers(fixed):
    model = KMeans(5, fixed_centers=fixed, random_state=0).fit(X.astype(np.float32))
    assert_array_equal(model.cluster_centers_[: len(fixed)], fixed)
    assert model.cluster_sizes_[len(fixed) :].all()


def test_swaps_skip_fixed_centers():
    rng = np.random.default_rng(0)
    rare = np.repeat(rng.normal(size=(8, 8)) * 400, 3, 0)
    rows = np.vstack([rng.normal(size=(60_000, 8)), rare])
    fixed = np.vstack([np.zeros(8), np.full(8, 1e3)])
    model = KMeans(12, fixed_centers=fixed, random_state=0).fit(rows)
    assert_array_equal(model.cluster_centers_[:2], fixed)
    assert model.transform(rare).min(1).max() < 1


def test_tree_init_uses_fixed_centers():
    rows = np.random.default_rng(0).normal(size=(20_000, 16)).astype(np.float32)
    baseline = KMeans(600, random_state=0).fit(rows)
    fixed = baseline.cluster_centers_[::2]
    model = KMeans(600, fixed_centers=fixed, random_state=1).fit(rows)
    assert_array_equal(model.cluster_centers_[:300], fixed)
    assert model.inertia_ < 1.03 * baseline.inertia_


@pytest.mark.parametrize(
    ("n_clusters", "fixed", "message"),
    [
        (4, GROUP_CENTERS, "5 centers, more than n_clusters=4"),
        (4, [[1, 2]], "2 features, but X has 3"),
        (4, [[1, np.nan, 2]], "fixed_centers contains NaN .* row 0, column 1"),
        (4, [1, 2, 3], "a row for each center"),
        ("auto", FIXED, "cannot be 'auto'"),
    ],
)
def test_invalid_fixed_centers_raise(n_clusters, fixed, message):
    with pytest.raises(ValueError, match=message):
        KMeans(n_clusters, fixed_centers=fixed).fit(X)


def test_fixed_center_columns_must_match():
    frame = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["x", "y"])
    depot = pd.DataFrame({"y": [5.0], "x": [1.0]})
    with pytest.raises(ValueError, match=r"columns of fixed_centers, \['y', 'x'\]"):
        KMeans(3, fixed_centers=depot).fit(frame)
    model = KMeans(3, fixed_centers=depot[["x", "y"]]).fit(frame)
    assert model.cluster_centers_[0].tolist() == [1, 5]
