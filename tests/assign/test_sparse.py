"""The sparse algorithms against the float64 reference."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import normalize

from kmfast import KMeans, TimeSteps

from .. import reference
from ..internals import (
    AssignOptions,
    Predictor,
    Query,
    ThreadPool,
    load_in_memory,
    load_initial_centers,
    make_assigner,
    plan_sparse,
)
from ..problems import Problem, assert_same_fit, fit_problem, problems

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")


def make_documents(n, d, length, seed=0, signed=False):
    """Unit rows whose terms follow Zipf's law, with a topic each."""
    rng = np.random.default_rng(seed)
    terms = (d ** rng.random((n, length))).astype(int) - 1
    terms[:, ::2] = (terms[:, ::2] + 37 * rng.integers(0, 200, (n, 1))) % d
    values = rng.random((n, length)) - 0.3 * signed
    X = sp.csr_array((values.ravel(), (np.repeat(np.arange(n), length), terms.ravel())), (n, d))
    return sp.csr_array(X.multiply(1 / np.sqrt(X.multiply(X).sum(1))[:, None]))


def check_passes(problem, algorithm, n_threads, n_passes=6, floor=None):
    """Check labels and sums after every pass."""
    with ThreadPool(n_threads) as pool:
        rows = load_in_memory(problem.X, problem.weights, problem.metric, pool)
        centers, magnitude = load_initial_centers(rows, problem.init, problem.k)
        rows = rows.rescale_for_centers(magnitude)
        assigner = make_assigner(rows, centers, AssignOptions(algorithm))
        if floor is not None:
            assigner.kernel.floor = floor
        points = reference.to_float64(problem.X, problem.metric) * rows.apply_weights()[:, None]
        points *= rows.scaling.scale  # sums are in working units
        for _ in range(n_passes):
            assigner.assign_rows(centers)
            reference.assert_nearest(problem.X, centers, assigner.labels.values, problem.metric)
            sums, weights = assigner.get_sums()
            members = (assigner.labels.values == np.arange(problem.k)[:, None]) * 1.0
            sizes = members @ abs(points)
            assert (abs(sums.toarray() - members @ points) <= 1e-12 * sizes.sum(1)[:, None]).all()
            assert not sums.toarray()[sizes == 0].any()
            old, (centers, shift) = centers, rows.compute_means(sums, weights, centers)
            shifts = (
                centers.astype("d") * rows.scaling.scale - old.astype("d") * rows.scaling.scale
            ).data
            assert shift == pytest.approx(shifts @ shifts, rel=1e-9, abs=1e-300)


@given(problems(sparse=True), st.sampled_from(plan_sparse.ALGORITHMS))
def test_each_pass_matches_reference(build, problem, algorithm):
    check_passes(problem, algorithm, 2)


@given(problems(sparse=True), st.integers(0, 17))
def test_inverted_file_is_exact_with_any_floor(build, problem, exponent):
    """The inverted file's weights are at most 2 ** 17."""
    check_passes(problem, "inverted-file", 2, floor=-(2.0**exponent))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("signed", [False, True])
def test_chosen_floor_reduces_product_count(build, signed, metric):
    X = sp.csr_array(
        normalize(
            make_documents(6000, 3000, 60, signed=signed)
            @ sp.diags_array(np.log1p(np.arange(3000)) + 0.1)
        )
    )
    X.sort_indices()
    products, labels = [], []
    for algorithm in ("inverted-file", "lloyd"):
        rows = load_in_memory(X, None, metric, ThreadPool(1))
        assigner = make_assigner(rows, X[:3000], AssignOptions(algorithm))
        assigner.assign_rows(X[:3000])
        products.append(assigner.kernel.n_products)
        labels.append(assigner.labels.values)
    assert products[0] < 0.7 * products[1]
    assert_array_equal(*labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("algorithm", ["auto", "table", "block-max"])
@pytest.mark.parametrize(
    ("dtype", "signed", "scale"), [("f", False, 1), ("d", True, 1), ("f", True, 1e-20)]
)
def test_passes_with_many_unchanged_centers_match_reference(
    build, algorithm, metric, dtype, signed, scale
):
    X = (make_documents(800, 50, 6, signed=signed) * scale).astype(dtype)
    X.sort_indices()
    check_passes(Problem(X, X[:270], None, metric), algorithm, 2, n_passes=8)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_block_max_skips_most_groups(build, metric):
    X = make_documents(5000, 3000, 20)
    fits = [
        KMeans(600, init=X[:600], algorithm=name, metric=metric).fit(X)
        for name in ("block-max", "lloyd")
    ]
    assert_same_fit(*fits)
    assert fits[0].history_["n_distances"][-1] < 0.1 * 5000 * 600


@pytest.mark.slow
def test_block_max_processes_rows_in_chunks():
    """Its bit masks for 1,251 groups cover about 107,000 rows."""
    X = make_documents(120_000, 2000, 4)
    fits = [
        KMeans(20_000, init=X[:20_000], algorithm=name, max_iter=1).fit(X)
        for name in ("block-max", "inverted-file")
    ]
    assert_same_fit(*fits)


@pytest.mark.parametrize("algorithm", plan_sparse.ALGORITHMS)
def test_differences_below_16_bit_step_are_resolved(build, algorithm):
    """One large value sets each center's step, and small values distinguish the rows."""
    rng = np.random.default_rng(0)
    X = sp.csr_array(np.c_[np.full(400, 1e4), rng.random((400, 30)) < 0.2])
    check_passes(Problem(X, X[:40], None, "euclidean"), algorithm, 2)


@given(problems(sparse=True))
def test_algorithms_and_threads_give_identical_fits(build, problem):
    first = fit_problem(problem, algorithm="lloyd", n_threads=1)
    for algorithm, n_threads in [("table", 2), ("block-max", 3), ("inverted-file", 7)]:
        assert_same_fit(fit_problem(problem, algorithm=algorithm, n_threads=n_threads), first)
    arguments = problem.X, first.cluster_centers_, first.labels_, problem.weights, problem.metric
    assert first.inertia_ == pytest.approx(
        reference.compute_inertia(*arguments), rel=1e-7, abs=1e-20
    )
    assert_array_equal(first.predict(problem.X), first.labels_)


@given(problems(sparse=True))
def test_transform_matches_reference(build, problem):
    model = fit_problem(problem, max_iter=2)
    tolerance = 2e-5 if problem.X.dtype == np.float32 else 1e-10
    actual = model.transform(problem.X)
    reference.assert_transform(actual, problem.X, model.sparse_centers_, problem.metric, tolerance)


@pytest.mark.parametrize("init", ["two-phase", "k-means++", "random", "density"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_fit_matches_dense_fit(init, metric):
    X = make_documents(600, 50, 20)
    fits = [KMeans(7, init=init, metric=metric, random_state=0).fit(x) for x in (X, X.toarray())]
    assert_array_equal(fits[0].labels_, fits[1].labels_)
    assert_allclose(fits[0].cluster_centers_, fits[1].cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_empty_columns_do_not_change_fit(build, metric, index):
    X, d = make_documents(900, 400, 12), 2**24
    columns = np.sort(np.random.default_rng(0).choice(d, 400, replace=False)).astype(index)
    wide = sp.csr_array((X.data, columns[X.indices], X.indptr.astype(index)), (900, d))
    compact, hashed = (KMeans(30, metric=metric, random_state=0, tol=0) for _ in range(2))
    compact.fit(X[:60]), hashed.fit(wide[:60])  # so that each has terms that the other lacks
    assert_array_equal(hashed.labels_, compact.labels_)
    assert_array_equal(hashed.sparse_centers_.indices, columns[compact.sparse_centers_.indices])
    assert_array_equal(hashed.sparse_centers_.data, compact.sparse_centers_.data)
    assert_array_equal(hashed.predict(wide[60:90]), compact.predict(X[60:90]))
    assert_allclose(hashed.transform(wide[60:90]), compact.transform(X[60:90]))
    assert hashed.score(wide[60:90]) == compact.score(X[60:90])


def test_fit_accepts_wide_empty_rows():
    X = sp.csr_array((20, 2**20))
    assert KMeans(2).fit(X).inertia_ == 0


def test_value_below_smallest_code_decides_label(build):
    centers = sp.csr_array([[1, 0, 1e-6, 0], [0, 1, 0, 1e-6]])
    X = sp.csr_array([[0, 0, 0, 1.0]] * 20)
    assigner = make_assigner(
        load_in_memory(X, None, "euclidean", ThreadPool(1)), centers, AssignOptions("table")
    )
    assigner.assign_rows(centers)
    assert assigner.labels.values.all()


def test_auto_switches_from_ambiguous_algorithm():
    rng = np.random.default_rng(0)
    X = sp.csr_array(np.c_[np.full(2000, 1e3), rng.random((2000, 200)) < 0.05])
    auto, table = (KMeans(8, init=X[:8], algorithm=name).fit(X) for name in ("auto", "table"))
    assert auto.algorithm_ == "float64-table"
    assert_same_fit(auto, table)


def test_centers_stay_sparse_until_accessed():
    X = make_documents(300, 2**20, 10)
    model = KMeans(40, random_state=0).fit(X)
    for method in (model.predict, model.transform, model.score):
        method(X)
    model.predict(X[:1].toarray())
    inspect.getmembers(model)
    model._repr_html_()
    model.get_feature_names_out()
    assert len(pickle.dumps(model)) < 10**5
    assert "cluster_centers_" not in vars(model)


def test_edited_dense_centers_apply_until_refit():
    X = make_documents(200, 30, 5)
    model = KMeans(3, random_state=0).fit(X)
    assert_array_equal(model.cluster_centers_, model.sparse_centers_.toarray())
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert_array_equal(model.predict(X), 2 - model.labels_)
    assert_array_equal(model.fit(X).predict(X), model.labels_)
    assert not hasattr(model.fit(X.toarray()), "sparse_centers_")


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_every_format_gives_same_labels(form):
    X = make_documents(60, 20, 5)
    expected = KMeans(4, random_state=0).fit(X).labels_
    for matrix in (X.asformat(form), sp.csr_matrix(X).asformat(form)):
        assert_array_equal(KMeans(4, random_state=0).fit(matrix).labels_, expected)


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_duplicate_entries_sum_without_overflow(form):
    data, columns = np.array([200, 1, 200, 3], np.uint8), np.array([1, 0, 1, 0])
    X = sp.csr_array((data, columns, [0, 3, 4, 4]), (3, 2))
    X = X if form == "csr" else sp.coo_array((data, ([0, 0, 0, 1], columns)), (3, 2))
    model = KMeans(3, init=[[1, 400], [3, 0], [0, 0]]).fit(X)
    assert model.inertia_ == 0
    assert_array_equal(X.data, data)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("array", "index", "value", "message"),
    [
        ("indices", 3, 10**6, "index 1000000 is out of range"),
        ("indices", 0, -1, "index -1 is out of range"),
        ("indptr", 2, 0, "indptr decreases"),
        ("indptr", 0, 1, "must start at 0"),
        ("indptr", -1, 10**6, "past the end"),
        ("data", 0, np.nan, "NaN .* at row 0, column 0"),
    ],
)
def test_malformed_matrix_raises(form, array, index, value, message):
    X = sp.csr_array(np.ones((6, 3))).asformat(form)
    getattr(X, array)[index] = value
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(X)


@pytest.mark.parametrize("algorithm", plan_sparse.ALGORITHMS)
def test_rows_without_common_terms_get_smallest_center(build, algorithm):
    centers = sp.csr_array(np.diag(np.r_[np.ones(20), 1 - 1e-12, np.ones(19)]) @ np.eye(40, 50))
    X = sp.csr_array(np.eye(50)[35:])
    assigner = make_assigner(
        load_in_memory(X, None, "euclidean", ThreadPool(1)), centers, AssignOptions(algorithm)
    )
    assigner.assign_rows(centers)
    assert_array_equal(assigner.labels.values, [35, 36, 37, 38, 39] + [20] * 10)


def test_unsupported_options_raise():
    X = make_documents(50, 10, 3)
    assert KMeans(3, algorithm="yinyang").fit(X).algorithm_ == "table"
    with pytest.raises(ValueError, match="needs sparse X"):
        KMeans(3, algorithm="inverted-file").fit(X.toarray())
    with pytest.raises(ValueError, match="time_steps needs dense X"):
        KMeans(3, time_steps=TimeSteps()).fit(X)
    with pytest.raises(ValueError, match="the limit is"):
        KMeans(1).fit(sp.csr_array((2, 2**40)))


@given(st.lists(st.lists(st.integers(0, 4), max_size=4), min_size=1, max_size=6), st.booleans())
def test_entries_are_made_canonical(build, rows, wide):
    index = np.int64 if wide else np.int32
    terms = np.array([term for row in rows for term in row], index)
    starts = np.cumsum([0, *map(len, rows)], dtype=index)
    X = sp.csr_array((np.ones(len(terms)), terms, starts), (len(rows), 5))
    loaded = load_in_memory(X, None, "euclidean", ThreadPool(2)).X
    assert loaded.indices.tolist() == [term for row in rows for term in sorted(set(row))]
    assert_array_equal(loaded.toarray(), X.toarray())


def test_malformed_lil_and_dia_raise():
    lists, diagonals = sp.lil_array(np.eye(20)), sp.dia_array(np.eye(20))
    lists.data[3], diagonals.offsets = [1.0] * 10**6, np.arange(9)
    for X in (lists, diagonals):
        with pytest.raises(ValueError, match=r"malformed LIL|number of diagonals"):
            KMeans(2).fit(X)


def test_dense_rows_stay_dense_for_sparse_centers():
    X = np.random.default_rng(0).integers(0, 255, (5000, 300), np.uint8)
    rows, _ = Query(
        X, Predictor(sp.csr_array(X[:4]), "euclidean", 1, len), ThreadPool(1)
    ).load_rows()
    assert rows.X is X


def make_one_hot_rows(column, n=1500):
    """Return one-hot columns and one column of another scale."""
    rng = np.random.default_rng(0)
    parts = [sp.eye_array(size).tocsr()[rng.integers(0, size, n)] for size in (5, 12, 40, 300)]
    return sp.csr_array(sp.hstack([*parts, column(rng, (n, 1))], "csr"))


UNSCALED = {
    "year": lambda rng, shape: sp.csr_array(rng.integers(1990, 2025, shape) * 1.0),
    "a few prices": lambda rng, shape: sp.csr_array(rng.integers(0, 3, shape) * 1e4),
    "fill values": lambda rng, shape: sp.csr_array((rng.random(shape) < 0.01) * 9.97e36),
}


@pytest.mark.parametrize("column", UNSCALED)
@pytest.mark.parametrize(
    ("planned", "k"), [("table", 20), ("block-max", 140), ("inverted-file", 60)]
)
def test_unscaled_column_selects_float64_table(build, monkeypatch, column, k, planned):
    monkeypatch.setattr(plan_sparse, "choose_algorithm", lambda *_: planned)
    X = make_one_hot_rows(UNSCALED[column])
    models = [
        KMeans(k, init=X[:k], max_iter=3, tol=0, algorithm=name).fit(X)
        for name in ("auto", "lloyd")
    ]
    assert models[0].algorithm_ == "float64-table"
    assert_array_equal(models[0].labels_, models[1].labels_)
    assert_array_equal(models[0].history_["n_moved"], models[1].history_["n_moved"])
    assert_array_equal(models[0].cluster_centers_, models[1].cluster_centers_)


def test_float64_table_processes_centers_in_chunks(build):
    X = make_documents(1200, 60, 8)
    check_passes(Problem(X, X[:1100], None, "euclidean"), "float64-table", 2, n_passes=2)
