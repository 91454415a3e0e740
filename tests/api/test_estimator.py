"""scikit-learn's protocol, and the methods of a fitted model."""

import io
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kmfast
from kmfast import BalancedKMeans, KMeans, MiniBatchKMeans, TimeSteps, TwoPhase

from .. import reference

X, GROUPS = reference.make_blobs([[0, 0, 0], [8, 0, 0], [0, 8, 0]], 50)
SEEDED_BY_ROW = "a random init depends on the row order; test_numerics checks an explicit init"


@parametrize_with_checks(
    [KMeans(), KMeans(metric="cosine", algorithm="yinyang"), MiniBatchKMeans(), BalancedKMeans()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": SEEDED_BY_ROW,
        "check_sample_weight_equivalence_on_sparse_data": SEEDED_BY_ROW,
    },
)
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_scikit_learn_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_seeded_fit_matches_scikit_learn(init, weighted, seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.standard_normal((2000, 6)), rng.random(2000) if weighted else None
    actual, expected = (
        module.KMeans(15, init=init, n_init=2, random_state=seed).fit(rows, sample_weight=weights)
        for module in (kmfast, sklearn.cluster)
    )
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert actual.n_iter_ == expected.n_iter_


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_clusters", value) for value in (0, 2.5, "many", None, 2**40)],
        *[("init", value) for value in ("kmeans", 3, None)],
        *[("tol", value) for value in (-1, np.nan, np.inf, "0")],
        *[("random_state", value) for value in (-1, "seed", 1.5)],
        ("n_init", 0),
        ("max_iter", 0),
        ("verbose", -1),
        ("copy_x", "yes"),
        ("algorithm", "full"),
        ("metric", "manhattan"),
        ("time_steps", True),
        ("n_threads", 0),
        ("progress", "bar"),
    ],
)
def test_invalid_parameter_raises(name, value):
    with pytest.raises(ValueError, match=f"'{name}'"):
        KMeans(**{name: value}).fit(X)


def test_failed_fit_leaves_model_unchanged():
    model = KMeans(3, random_state=0).fit(pd.DataFrame(X, columns=list("abc")))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 5), np.nan))
    with pytest.raises(ValueError, match="n_samples=2"):
        model.fit(X[:2, :2])
    assert pickle.dumps(model) == before
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_predict_uses_assigned_centers():
    fitted = KMeans(3, random_state=0).fit(X)
    with pytest.raises(NotFittedError):
        KMeans().predict(X)
    assigned = KMeans()
    assigned.cluster_centers_ = fitted.cluster_centers_.tolist()
    for model in (KMeans.from_centers(fitted.cluster_centers_), assigned):
        names = set(vars(model))
        assert_array_equal(model.predict(X), fitted.labels_)
        assert set(vars(model)) == names
    fitted.cluster_centers_[0] += 100
    assert 0 not in fitted.predict(X)
    fitted.cluster_centers_[1, 2] = np.nan
    with pytest.raises(ValueError, match=r"cluster_centers_ contains NaN .* row 1, column 2"):
        fitted.predict(X)
    with pytest.raises(ValueError, match="X has 2 features"):
        assigned.predict(X[:, :2])


def test_cosine_ignores_center_norms():
    model = KMeans.from_centers([[100, 0], [0.1, 0.1]], metric="cosine")
    assert_array_equal(model.predict([[1, 0.1], [50, 45]]), [0, 1])
    assert_allclose(model.transform([[0, 2]]), [[1, 1 - 0.5**0.5]])


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (KMeans(3, init=TwoPhase(0.5), time_steps=TimeSteps()), X),
        (KMeans(3, random_state=np.random.default_rng(0)), sp.csr_array(X)),
        (MiniBatchKMeans(3, random_state=0), X),
    ],
)
def test_pickle_contains_only_public_names(model, data):
    stored = pickle.dumps(model.fit(data), protocol=2)
    names = {name for op, name, _ in pickletools.genops(io.BytesIO(stored)) if op.name == "GLOBAL"}
    modules = {name.split()[0] for name in names}
    assert {m for m in modules if not m.startswith(("numpy", "scipy", "_"))} == {"kmfast"}
    assert_array_equal(pickle.loads(stored).predict(data), model.labels_)


def test_history_and_sizes_match_reference():
    model = KMeans(3, init=X[:3], tol=0).fit(X)
    assert list(model.history_) == ["n_distances", "n_moved", "shift", "seconds"]
    assert {len(column) for column in model.history_.values()} == {model.n_iter_}
    assert model.history_["n_moved"][-1] == model.history_["shift"][-1] == 0
    first = reference.run_lloyd(X, X[:3], 1)[0]
    assert model.history_["shift"][0] == pytest.approx(((first - X[:3]) ** 2).sum())
    assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_))


def test_output_requires_verbose_or_progress(capfd):
    KMeans(3).fit(X)
    assert capfd.readouterr() == ("", "")
    model = KMeans(3, init=X[:3], tol=0, verbose=1).fit(X)
    lines = capfd.readouterr().out.splitlines()
    assert lines[-2] == f"Iteration {model.n_iter_ - 1}, inertia {model.inertia_}."
    assert lines[-1].endswith("strict convergence.")
    KMeans(3, progress=True).fit(X)
    out, bar = capfd.readouterr()
    assert not out
    assert "kmfast seeding" in bar
    assert "kmfast iterating" in bar


def test_k_means_function_returns_fit():
    centers, labels, inertia, n_iter = kmfast.k_means(X, 3, random_state=0, return_n_iter=True)
    assert reference.is_same_partition(labels, GROUPS)
    assert inertia == pytest.approx(reference.compute_inertia(X, centers, labels))
    assert n_iter >= 1


def test_grid_search_accepts_pipeline():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}, n_jobs=2, cv=2).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 3}


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_compare_reports_identical_labels(form):
    table = kmfast.compare(form(X), 5, random_state=0)
    exact = [row for row in table.rows if "time steps" not in row["variant"]]
    assert len(exact) == 6
    assert exact[0]["variant"] == "lloyd"
    assert all(row["same_labels"] and row["inertia"] == exact[0]["inertia"] for row in exact)
    lines = str(table).splitlines()
    assert len(lines) == len(table.rows) + 1
    assert len({len(line) for line in lines}) == 1


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_fit_keeps_user_attributes(estimator):
    model = estimator(3).fit(sp.csr_array(X))
    model.scaler_ = "custom"
    assert model.fit(X).scaler_ == "custom"
    assert not hasattr(model, "sparse_centers_")


def test_nested_parameters_are_settable():
    model = KMeans(3).set_params(init__alpha=0.5, time_steps=TimeSteps(), time_steps__k_max=1)
    assert (model.init, model.time_steps) == (TwoPhase(0.5), TimeSteps(k_max=1))
    assert model.set_params(**model.get_params()).get_params()["init__alpha"] == 0.5
    search = GridSearchCV(KMeans(3), {"init__oversample": [2, 3]}, cv=2).fit(X)
    assert search.best_estimator_.init.oversample == search.best_params_["init__oversample"]
    with pytest.raises(ValueError, match="'alpha' for init='random'"):
        KMeans(init="random").set_params(init__alpha=1)
