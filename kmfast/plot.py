"""Plots of data and of fits. Each function draws on a matplotlib Axes and returns it."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from ._api.kmeans import KMeans
from ._api.selection import Selection
from ._api.sweep import Sweep
from ._api.two_phase import TwoPhase
from ._data.distances import compute_sq_distances_to
from ._data.load import load_in_memory
from ._runtime.threads import ThreadPool
from ._runtime.types import Array, Matrix, Seed
from ._validation.arrays import as_matrix, as_weights
from ._validation.frames import get_column_labels
from ._validation.params import check_int

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.collections import EllipseCollection
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ImportError("kmfast.plot needs matplotlib, which the extra 'plot' installs.") from error

__all__ = ["aggregate", "history", "selection", "sweep"]

MAX_MARKS = 5000  # more would be indistinguishable
MAX_CATEGORIES = 20  # in a legend; with more, colors repeat
PROJECTION_ROWS = 20_000  # the sample size for PCA
MAX_RADIUS = 0.08  # of a mark, as a fraction of the axis ranges
# (q, factor): outliers are beyond the quantiles q and 1 - q by factor times their distance.
OUTLIER_FENCES = ((0.01, 1.5), (0.1, 20))


def aggregate(
    X: Any,
    n_marks: int = 100,
    *,
    alpha: float = 1.0,
    color: Any = None,
    sample_weight: Any = None,
    random_state: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw an overplotted scatter plot as one disc per cluster, whose area is proportional to the
    cluster's weight. No two discs overlap.

    Far outliers do not set the axis limits. They are drawn as crosses on the border, and counted.

    Parameters
    ----------
    X : array, frame or sparse matrix
        More than two columns are projected on their first two principal axes.
    n_marks : int, default=100
        The maximum number of discs.
    alpha : float from 0 to 1, default=1.0
        As in `TwoPhase`: lower values equalize the clusters' sums of squares.
    color : column name, column index or one value per row, optional
        Colors each disc by its rows' mean, or by their most frequent category or string.
        Booleans, and integers that are numbered like cluster labels, are categories: pass floats
        for their mean.
    sample_weight, random_state
        As in `KMeans`.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kmfast import plot
    >>> X, _ = make_blobs(600, random_state=0)
    >>> ax = plot.aggregate(X, 40, random_state=0)
    >>> _ = ax.set_title("600 rows as 40 discs")
    """
    n_marks = check_int("n_marks", n_marks, 1, MAX_MARKS)
    X, color, color_name = _split_color_column(X, color)
    with ThreadPool(None) as pool:
        matrix = as_matrix(load_in_memory(X, None, "euclidean", pool).X, pool)
    weights = as_weights(sample_weight, matrix.shape[0])
    names = get_column_labels(X)
    color_values, color_label = _get_color_values(matrix, names, color)
    points, axis_names = _project_rows(matrix, names, weights)
    is_counted = np.ones(len(points), bool) if weights is None else weights > 0
    is_outlier = _find_outliers(points[:, 0], weights) | _find_outliers(points[:, 1], weights)
    outliers, is_drawn = points[is_outlier & is_counted], ~is_outlier & is_counted
    points, weights = points[is_drawn], None if weights is None else weights[is_drawn]
    # Cluster in display coordinates, so that the columns' units have no effect.
    low, span = points.min(0), np.ptp(points, axis=0)
    span[span == 0] = 1
    points = (points - low) / span
    count = min(n_marks, len(points))
    candidates = TwoPhase().candidates(
        points, count, sample_weight=weights, random_state=random_state
    )
    centers = np.unique(candidates.reduce(alpha), axis=0)
    # More iterations would undo the effect of alpha.
    labels = KMeans(len(centers), init=centers, max_iter=2).fit_predict(points, None, weights)
    cluster_weights = np.bincount(labels, weights)
    is_nonempty = cluster_weights > 0

    def compute_means(values: Array) -> Array:
        return (
            np.bincount(labels, values if weights is None else values * weights)[is_nonempty]
            / cluster_weights[is_nonempty]
        )

    positions = np.column_stack([compute_means(points[:, 0]), compute_means(points[:, 1])])
    radii = np.sqrt(cluster_weights[is_nonempty] / cluster_weights.max())
    first, second = np.triu_indices(len(radii), 1)
    radii *= np.min(0.98 * pdist(positions) / (radii[first] + radii[second]), initial=MAX_RADIUS)

    ax = ax or pyplot.subplots(layout="constrained")[1]
    discs = EllipseCollection(
        2 * radii * span[0], 2 * radii * span[1], 0, units="xy",
        offsets=low + positions * span, offset_transform=ax.transData, linewidths=0,
    )  # fmt: skip
    ax.add_collection(discs, autolim=False)
    if color_values is not None and color_values.dtype.kind != "f":
        disc_indices = np.cumsum(is_nonempty)[labels] - 1
        _color_by_category(
            ax, discs, color_values[is_drawn], disc_indices, weights, color_name or color_label
        )
    elif color_values is not None:
        discs.set_array(compute_means(color_values[is_drawn]))
        bar = ax.figure.colorbar(discs, ax=ax, shrink=0.7)
        bar.set_label(color_label, parse_math=False, usetex=False)
    margin = 0.02 + radii.max()
    (left, bottom), (right, top) = low - margin * span, low + (1 + margin) * span
    ax.set(xlim=(left, right), ylim=(bottom, top), box_aspect=1)
    if len(outliers):
        _draw_outliers(ax, np.clip(outliers, (left, bottom), (right, top)))
    _set_axis_labels(ax, *axis_names)
    return ax


def selection(result: Selection, *, ax: Axes | None = None) -> Axes:
    """Show the candidates of `select_centers` in order, each at the psi of its last test.

    Candidates above the line were rejected as part of a neighbor. Untested ones are on the line.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kmfast import plot, select_centers
    >>> X, _ = make_blobs(600, random_state=0)
    >>> ax = plot.selection(select_centers(X, random_state=0))
    """
    if not isinstance(result, Selection):
        raise TypeError(f"Expected the result of select_centers, got a {type(result).__name__}.")
    ax = ax or pyplot.subplots()[1]
    psi, is_accepted = result.trace["psi"], result.trace["kept"]
    sizes = np.abs(psi[np.isfinite(psi) & (psi != 0)])
    largest, linear_threshold = (sizes.max(), np.quantile(sizes, 0.1)) if len(sizes) else (1.0, 1.0)
    heights = np.nan_to_num(psi, posinf=2 * largest, neginf=-2 * largest)
    order = np.arange(1, len(psi) + 1)
    ax.axhline(0, color="0.6", linewidth=1)
    ax.scatter(
        order[is_accepted], heights[is_accepted], 24, label=f"accepted ({is_accepted.sum()})"
    )
    ax.scatter(
        order[~is_accepted],
        heights[~is_accepted],
        18,
        "0.5",
        marker="x",
        label=f"rejected ({(~is_accepted).sum()})",
    )
    ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(linear_threshold)))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    _set_axis_labels(ax, "candidate, by decreasing density", "ψ (below 0: separated)")
    return ax


def history(model: KMeans, *, ax: Axes | None = None) -> Axes:
    """Show, for each iteration, the fraction of the n * k distances that was computed, and the
    fraction of the rows that changed cluster.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kmfast import KMeans, plot
    >>> X, _ = make_blobs(600, random_state=0)
    >>> ax = plot.history(KMeans(10, init="random", random_state=0).fit(X))
    """
    if not isinstance(model, KMeans):
        raise TypeError(f"Expected a fitted KMeans, got a {type(model).__name__}.")
    check_is_fitted(model, "history_")
    ax = ax or pyplot.subplots()[1]
    if not model.n_iter_:
        raise ValueError(
            "This fit needed no iteration after its initialization, so it has no history."
        )
    n = model.history_["n_moved"][0]
    iterations = np.arange(1, model.n_iter_ + 1)
    distance_fractions = model.history_["n_distances"] / (n * model.n_clusters_)
    ax.plot(iterations, distance_fractions, ".-", label=f"distances evaluated ({model.algorithm_})")
    ax.plot(iterations, model.history_["n_moved"] / n, ".-", label="rows moved")
    ax.set_yscale("log", nonpositive="mask")
    ax.set(
        xlim=(0, model.n_iter_ + 1),
        ylim=(min(ax.get_ylim()[0], 0.01), 1.5 * max(distance_fractions.max(), 1)),
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    ax.legend()
    _set_axis_labels(ax, "iteration", "fraction")
    return ax


def sweep(result: Sweep, ax: Axes | None = None) -> Axes:
    """Show the inertia and the silhouette against k, and circle the best k of each.

    The silhouette has a band of two standard errors, and its own axis on the right.

    Examples
    --------
    >>> import kmfast
    >>> from kmfast import plot
    >>> plot.sweep(kmfast.sweep([[0], [1], [10], [11], [20], [21]], [2, 3, 4])).get_ylabel()
    'inertia'
    """
    if not isinstance(result, Sweep):
        raise TypeError(f"Expected the result of sweep, got a {type(result).__name__}.")
    ax = ax or pyplot.subplots(layout="constrained")[1]
    right, scores, handles = ax.twinx(), result.scores, []
    counts, silhouettes = scores["n_clusters"], scores["silhouette"]
    for axes, name, rule, style, color in [
        (ax, "inertia", "elbow", "o-", "C0"),
        (right, "silhouette", "silhouette", "s--", "C1"),
    ]:
        best, criterion = result.best[rule], "elbow" if rule == "elbow" else "highest"
        missing_label = "inertia: no elbow" if rule == "elbow" else name
        label = missing_label if best is None else f"{name}: {criterion} at k = {best}"
        handles += axes.plot(counts, scores[name], style, color=color, markersize=4, label=label)
        selected = counts == best
        axes.scatter(counts[selected], scores[name][selected], 180, "none", edgecolors=color, lw=2)
        axes.set_ylabel(name, color=color)
        axes.margins(y=0.08)
    spread = 2 * scores["silhouette_error"]
    right.fill_between(
        counts, silhouettes - spread, silhouettes + spread, color="C1", alpha=0.2, linewidth=0
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.set_xlabel("number of clusters, k")
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _find_outliers(values: Array, weights: Array | None) -> Array:
    """Return a mask of the `values` beyond `OUTLIER_FENCES`, both by row count and by weight."""
    sorted_values = np.sort(values if weights is None else values[weights > 0])
    samples = [sorted_values]
    if weights is not None:
        order = np.argsort(values)
        cumulative = np.cumsum(weights[order] / weights.max())
        positions = (np.arange(1000) + 0.5) / 1000 * cumulative[-1]
        samples.append(values[order[np.searchsorted(cumulative, positions)]])
    mask = np.zeros(len(values), bool)
    for quantile, factor in OUTLIER_FENCES:
        low = min(sample[int(quantile * len(sample))] for sample in samples)
        high = max(sample[-1 - int(quantile * len(sample))] for sample in samples)
        if high > low:
            mask |= np.maximum(low - values, values - high) / factor > high - low
    return mask


def _draw_outliers(ax: Axes, positions: Array) -> None:
    ax.plot(*np.unique(positions, axis=0).T, "x", color="0.3", markersize=5, clip_on=False)
    text = f"x: {len(positions):,} {'row' if len(positions) == 1 else 'rows'} beyond the axes"
    ax.text(1, 1.015, text, transform=ax.transAxes, ha="right", va="bottom", color="0.3", size=8)


def _color_by_category(
    ax: Axes,
    discs: EllipseCollection,
    color_values: Array,
    disc_indices: Array,
    weights: Array | None,
    title: str,
) -> None:
    names, codes = np.unique(color_values, return_inverse=True)
    weights = np.ones(len(codes)) if weights is None else weights
    modes = np.ravel(sp.csr_array((weights, (disc_indices, codes))).argmax(1))
    palette = pyplot.get_cmap("tab10" if len(names) <= 10 else "tab20")
    discs.set_facecolor(palette(modes % palette.N).tolist())
    if len(names) > MAX_CATEGORIES:
        return
    # The names are set afterwards, since older legends leave out those that start with "_".
    handles = [Patch(color=palette(i)) for i in range(len(names))]
    legend = ax.legend(handles, [""] * len(names), loc="upper left", bbox_to_anchor=(1, 1))
    legend.set_title(title)
    for text, name in zip([legend.get_title(), *legend.get_texts()], [title, *names], strict=True):
        text.set(text=str(name), parse_math=False, usetex=False)


def _set_axis_labels(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def _get_columns(matrix: Matrix, indices: list[int]) -> Array:
    selected = matrix[:, indices]
    return (selected if isinstance(selected, np.ndarray) else selected.toarray()).astype(np.float64)


def _project_rows(
    matrix: Matrix, names: list[Any] | None, weights: Array | None
) -> tuple[Array, list[str]]:
    """Return two coordinates for each row, and the axis labels."""
    n, d = matrix.shape
    labels = [str(name) for name in names] if names else [f"column {i}" for i in range(min(d, 2))]
    if d == 1:
        return np.column_stack([_get_columns(matrix, [0]), np.zeros(n)]), [labels[0], ""]
    if d == 2 or n < 3:
        return _get_columns(matrix, [0, 1]), labels[:2]
    indices = np.arange(n) if weights is None else np.flatnonzero(weights)
    indices = indices if len(indices) >= 3 else np.arange(n)
    indices = indices[:: -(-len(indices) // PROJECTION_ROWS)]
    sample = matrix[indices]
    # One outlier would determine a principal axis.
    with ThreadPool(None) as pool:
        rows = load_in_memory(sample, None, "euclidean", pool)
        origin = np.median(sample, 0)[None] if isinstance(sample, np.ndarray) else np.zeros((1, d))
        radii = np.sqrt(
            compute_sq_distances_to(rows, rows.convert_centers(origin.astype(rows.dtype)))
        )
    is_outlier = _find_outliers(radii, None if weights is None else weights[indices])
    pca = PCA(2, random_state=0).fit(sample[np.flatnonzero(~is_outlier)])
    fractions = np.nan_to_num(pca.explained_variance_ratio_)
    labels = [
        f"principal axis {i + 1} ({fraction:.0%} of the variance)"
        for i, fraction in enumerate(fractions)
    ]
    return np.asarray(pca.transform(matrix), np.float64), labels


def _split_color_column(X: Any, color: Any) -> tuple[Any, Any, str]:
    """If `color` names a text or category column, remove it from X and return its values."""
    names = get_column_labels(X) or []
    if color is None or np.ndim(color) or not names:
        return X, color, ""
    is_index = (
        color not in names and isinstance(color, (int, np.integer)) and 0 <= color < len(names)
    )
    name = names[color] if is_index else color
    if name not in names or not _are_categories(X[name]):
        return X, color, ""
    others = [other for other in names if other != name]
    if len(others) < 2 and np.asarray(X[name]).dtype.kind in "biu" and not _is_categorical(X[name]):
        return X, X[name], str(name)  # the labels are a coordinate too
    return X.select(others) if hasattr(type(X), "select") else X[others], X[name], str(name)


def _is_categorical(values: Any) -> bool:
    return str(getattr(values, "dtype", "")) == "category"


def _are_categories(values: Any) -> bool:
    """Return whether `values` are text, categories, booleans, or integers like cluster labels."""
    array = np.asarray(values)
    if array.dtype.kind in "OUSb" or _is_categorical(values):
        return True
    if array.dtype.kind not in "iu" or not array.size:
        return False
    # Labels start at 0 or 1, or at -1 for noise. In a subset, they may be non-consecutive.
    count, low, high = len(np.unique(array)), int(array.min()), int(array.max())
    return low >= -1 and (count <= MAX_CATEGORIES or (low <= 1 and high < 2 * count))


def _get_color_values(
    matrix: Matrix, names: list[Any] | None, color: Any
) -> tuple[Array | None, str]:
    if color is None:
        return None, ""
    if np.ndim(color):
        values = np.asarray(color)
        if values.shape != matrix.shape[:1]:
            raise ValueError(
                f"color has the shape {values.shape}, but X has {matrix.shape[0]} rows."
            )
        if _are_categories(color):
            values = values if values.dtype.kind in "biu" else values.astype(str)
            return values, str(getattr(color, "name", None) or "")
        if not np.isfinite(values := values.astype(np.float64)).all():
            raise ValueError(f"color is not finite at row {np.isfinite(values).argmin()}.")
        return values, str(getattr(color, "name", None) or "")
    if names and color in names:
        return _get_columns(matrix, [names.index(color)])[:, 0], str(color)
    if isinstance(color, str):
        raise ValueError(f"color={color!r} names no column of X.")
    check_int("color", color, 0, matrix.shape[1] - 1)
    return _get_columns(matrix, [color])[:, 0], str(names[color]) if names else f"column {color}"
