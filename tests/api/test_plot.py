import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from kmfast import KMeans, plot, select_centers, sweep

from .. import reference

matplotlib.use("agg")
X, GROUPS = reference.make_blobs([[0, 0], [30, 0], [0, 30]], [100, 400, 900])


def get_widths(discs):
    return 2 * discs._widths  # matplotlib 3.8 has no getter


@pytest.fixture
def ax():
    figure, ax = pyplot.subplots()
    yield ax
    figure.canvas.draw()
    pyplot.close(figure)


def test_aggregate_maps_weight_to_area_and_mean_to_color(ax):
    assert plot.aggregate(X, 3, color=GROUPS * 1.0, random_state=0, ax=ax) is ax
    discs = ax.collections[0]
    order = np.argsort(get_widths(discs))
    assert_allclose(get_widths(discs)[order] / get_widths(discs).min(), [1, 2, 3])
    assert_allclose(discs.get_array()[order], [0, 1, 2])
    assert_allclose(discs.get_offsets()[order], [X[j == GROUPS].mean(0) for j in range(3)])


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_aggregate_discs_do_not_overlap(ax, alpha):
    discs = plot.aggregate(X * [1, 1000], 60, alpha=alpha, random_state=0, ax=ax).collections[0]
    widths = get_widths(discs)
    positions = discs.get_offsets() * [1, widths[0] / (2 * discs._heights[0])]
    first, second = np.triu_indices(len(widths), 1)
    assert (pdist(positions) > (widths[first] + widths[second]) / 2).all()


@pytest.mark.parametrize(
    "data", [X[:, :1], X[:1], np.ones((50, 3)), np.tile(X, 3), sp.csr_array(np.tile(X, 3))]
)
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_aggregate_accepts_any_shape(ax, data):
    assert np.isfinite(
        plot.aggregate(data, 10, color=0, random_state=0, ax=ax).collections[0].get_offsets()
    ).all()


def test_column_names_are_not_parsed(ax):
    names = ["$\\nonsense{$", "from $5 to $9"]
    plot.aggregate(pd.DataFrame(X, columns=names), 5, color=names[0], ax=ax)
    assert [ax.get_xlabel(), ax.get_ylabel()] == names
    assert not ax.yaxis.label.get_parse_math()
    with pytest.raises(ValueError, match="names no column"):
        plot.aggregate(X, color="z", ax=ax)


def test_selection_shows_every_candidate(ax):
    result = select_centers(X, random_state=0)
    accepted, rejected = (dots.get_offsets() for dots in plot.selection(result, ax=ax).collections)
    assert len(accepted) == 3
    assert len(rejected) == len(result.picks) - 3
    assert accepted[:, 1].max() < 0 < rejected[:, 1].min()


def test_sweep_marks_best_k(ax):
    result = sweep(X, range(1, 8), random_state=0)
    assert plot.sweep(result, ax) is ax
    for axes, name, rule in zip(
        ax.figure.axes, ["inertia", "silhouette"], ["elbow", "silhouette"], strict=True
    ):
        assert_array_equal(axes.lines[0].get_ydata(), result.scores[name])
        k = result.best[rule]
        assert_array_equal(axes.collections[0].get_offsets(), [[k, result.scores[name][k - 1]]])
    assert ax.get_legend().get_texts()[1].get_text() == "silhouette: highest at k = 3"


def test_sweep_plot_accepts_missing_silhouette(ax):
    assert plot.sweep(sweep(X, [1]), ax).get_legend().get_texts()[1].get_text() == "silhouette"


def test_history_shows_distance_fraction(ax):
    model = KMeans(20, algorithm="hamerly", random_state=0).fit(X)
    work, moved = plot.history(model, ax=ax).lines
    assert_array_equal(work.get_ydata(), model.history_["n_distances"] / (20 * len(X)))
    assert moved.get_ydata()[0] == 1


def test_aggregate_colors_by_most_frequent_category(ax):
    names = np.array(["$a{$", "_b", "c"])[GROUPS]
    discs = plot.aggregate(X, 3, color=names, random_state=0, ax=ax).collections[0]
    legend = ax.get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["$a{$", "_b", "c"]
    colors = discs.get_facecolor()[np.argsort(get_widths(discs))]
    assert_allclose(colors, [patch.get_facecolor() for patch in legend.get_patches()])


def test_wrong_argument_type_raises():
    with pytest.raises(TypeError, match="select_centers, got a KMeans"):
        plot.selection(KMeans())
    with pytest.raises(TypeError, match="KMeans, got a list"):
        plot.history([])
    with pytest.raises(TypeError, match="sweep, got a KMeans"):
        plot.sweep(KMeans())


@pytest.mark.parametrize("dtype", [str, "category"])
def test_text_column_is_not_parsed_as_tex(dtype):
    table = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["x_1", "y%"])
    kinds = pd.Series(["$a", "b&"] * 100, dtype=dtype)
    with matplotlib.rc_context({"text.usetex": True}):
        ax = plot.aggregate(table.assign(the_kind=kinds), 9, color="the_kind")
        bar = plot.aggregate(table, 9, color="y%").figure.axes[1]
    texts = [ax.get_legend().get_title(), *ax.get_legend().get_texts(), bar.yaxis.label]
    assert [text.get_text() for text in texts] == ["the_kind", "$a", "b&", "y%"]
    assert not any(text.get_usetex() or text.get_parse_math() for text in texts)


@pytest.mark.parametrize("column_count", [2, 5])
@pytest.mark.parametrize(("outlier_count", "value"), [(1, 1e9), (70, -9999)])
def test_aggregate_excludes_outliers_from_limits(ax, column_count, outlier_count, value):
    rows = np.pad(X, [(0, 0), (0, column_count - 2)])
    rows[-outlier_count:, 0] = value
    plot.aggregate(rows, 3, random_state=0, ax=ax)
    assert 25 < np.ptp(ax.get_xlim()) < 70
    assert ax.texts[0].get_text().startswith(f"x: {outlier_count} row")
    assert pdist(ax.collections[0].get_offsets()).min() == pytest.approx(30, abs=1)


def test_aggregate_excludes_zero_weights_from_limits(ax):
    plot.aggregate(X, 5, sample_weight=GROUPS == 0, random_state=0, ax=ax)
    assert ax.get_xlim()[1] < 10
    assert not ax.texts


@pytest.mark.parametrize("label_count", [3, 40])
@pytest.mark.parametrize("is_column", [False, True])
def test_aggregate_colors_by_most_frequent_label(ax, label_count, is_column):
    labels = np.arange(len(X)) % label_count
    labels[np.arange(len(X)) % 7 < 4] = 2
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(cluster=labels)
    data, color = (frame, "cluster") if is_column else (X, labels)
    discs = plot.aggregate(data, 3, color=color, random_state=0, ax=ax).collections[0]
    assert discs.get_array() is None
    palette = pyplot.get_cmap("tab10" if label_count <= 10 else "tab20")
    assert_allclose(discs.get_facecolor(), [palette(2)] * 3)


def test_sweep_plot_reports_missing_elbow(ax):
    plot.sweep(sweep(X, range(3, 9), random_state=0), ax)
    assert ax.get_legend().get_texts()[0].get_text() == "inertia: no elbow"
    assert not len(ax.collections[0].get_offsets())
