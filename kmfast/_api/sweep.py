"""`sweep`: a fit and its scores for each of several k."""

import copy
import html
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data.load import load_in_memory
from .._plan.options import InitMethod
from .._runtime.persistence import Stored
from .._runtime.progress import Progress
from .._runtime.types import Array
from .._validation.params import check_int, make_pool
from .._workflows.elbow import find_elbow
from .._workflows.sweep import ScoredFit, run_sweep
from .attributes import make_feature_attributes, make_history_attributes, warn_of_empty_clusters
from .kmeans import KMeans

SCORES = (
    "n_clusters", "inertia", "silhouette", "silhouette_error", "calinski_harabasz",
    "davies_bouldin", "smallest",
)  # fmt: skip
SIGNS = {"silhouette": 1, "calinski_harabasz": 1, "davies_bouldin": -1}  # 1 if higher is better


class Sweep(Stored):
    """What `sweep` returns. It prints as a table, with a star where a score is best.

    Attributes
    ----------
    scores : dict of arrays, one entry per k, in ascending order
        "n_clusters", "inertia", "silhouette", its standard error "silhouette_error" (0 if all rows
        were used), "calinski_harabasz", "davies_bouldin" (lower is better), and "smallest", the
        rows in the smallest cluster. Those that compare clusters are NaN if there is only one.
        `pandas.DataFrame(scores)` makes a frame of them.
    best : dict
        The k that "silhouette", "calinski_harabasz", "davies_bouldin" and "elbow" each favor, or
        None if a score is NaN throughout. The elbow is the k at which the curve of log inertia
        against log k flattens most abruptly. It is None if there is no such bend between the
        first and the last k, so start the range at 1 to test for two groups.

    Examples
    --------
    >>> from kmfast import sweep
    >>> result = sweep([[0], [1], [10], [11], [20], [21]], [2, 3, 4])
    >>> result.scores["inertia"].tolist(), result.best["elbow"]
    ([101.5, 1.5, 1.0], 3)
    """

    def __init__(
        self, scores: dict[str, Array], models: list[KMeans], labels: Array | None
    ) -> None:
        self.scores, self._models, self._labels = scores, models, labels
        signed_scores = {name: sign * scores[name] for name, sign in SIGNS.items()}
        counts = scores["n_clusters"]
        self.best = {
            name: None if np.isnan(signed_score).all() else int(counts[np.nanargmax(signed_score)])
            for name, signed_score in signed_scores.items()
        } | {"elbow": find_elbow(counts, scores["inertia"])}

    def model(self, n_clusters: int) -> KMeans:
        """Return a copy of the fitted `KMeans` whose scores are listed for this k."""
        counts = self.scores["n_clusters"].tolist()
        if n_clusters not in counts:
            raise ValueError(f"The sweep has no n_clusters={n_clusters!r}, only {counts}.")
        model = copy.deepcopy(self._models[index := counts.index(n_clusters)])
        if self._labels is not None:
            model.labels_ = self._labels[index].astype(np.int32)
        return model

    def __repr__(self) -> str:
        columns = []
        for name, values in self.scores.items():
            best = self.scores["n_clusters"] == self.best.get(
                "elbow" if name == "inertia" else name
            )
            template = _choose_format(name, values)
            cells = [name + " "]
            cells += [
                f"{value:{template}}" + " *"[is_best]
                for value, is_best in zip(values, best.tolist(), strict=True)
            ]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
        summary = ", ".join(f"{name} {k or 'none'}" for name, k in self.best.items())
        lines = [" ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        return "\n".join([*lines, f"* Favoured k: {summary}"])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def sweep(
    X: Any, n_clusters: Iterable[int] = range(2, 21), *, sample_weight: Any = None, **params: Any
) -> Sweep:
    """Fit each of several numbers of clusters, and score the fits.

    The scores are scikit-learn's. With over 5,120 rows, the silhouettes are estimated from samples.

    Parameters
    ----------
    X : array, frame or sparse matrix
    n_clusters : integers, default=range(2, 21)
    sample_weight : array of shape (n_samples,), optional
        A weight counts as repeated rows. If any are under 1, the smallest counts as one row.
    **params
        Those of `KMeans`, such as `random_state`, `metric` and `progress`. By default the fits
        share phase one. With ``effort="high"``, an `init` or an `n_init`, each is a separate fit.
        Under cosine the silhouette uses 1 - cos, and the other scores use rows of unit length.

    Returns
    -------
    Sweep

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kmfast import sweep
    >>> X, _ = make_blobs(500, 5, centers=4, random_state=0)
    >>> result = sweep(X, range(2, 9), random_state=0)
    >>> result.model(result.best["silhouette"]).cluster_sizes_.tolist()
    [125, 125, 125, 125]
    """
    if isinstance(n_clusters, (str, bytes)) or not np.iterable(n_clusters):
        raise ValueError(
            f"n_clusters must list the numbers to try, such as range(2, 21), got {n_clusters!r}."
        )
    base = KMeans(**params)
    base._check_params()
    options = base._make_fit_options()
    if options.init.method is InitMethod.EXPLICIT:
        raise ValueError("Centers as 'init' suit one k only. Name a method, or pass a callable.")
    base._check_center_columns(X)
    with make_pool(base.n_threads) as pool, Progress(base.progress) as progress:
        rows = load_in_memory(X, sample_weight, base.metric, pool)
        features = make_feature_attributes(X, rows.n_features)
        values = itertools.islice(n_clusters, rows.n_rows + 1000)  # more cannot all be valid
        if not (counts := sorted({check_int("n_clusters", k, 1) for k in values})):
            raise ValueError(f"n_clusters is empty: {n_clusters!r}.")
        fits, labels, silhouettes, errors = run_sweep(
            rows, counts, options, base.random_state, progress
        )
    warn_of_empty_clusters(fits[-1].sizes, base.fixed_centers, 3)
    columns = [
        counts, [fit.inertia for fit in fits], silhouettes, errors,
        [fit.calinski_harabasz for fit in fits], [fit.davies_bouldin for fit in fits],
        [fit.sizes.min() for fit in fits],
    ]  # fmt: skip
    models = [_make_model(fit, features, params) for fit in fits]
    scores = dict(zip(SCORES, map(np.array, columns), strict=True))
    return Sweep(scores, models, labels if base.compute_labels else None)


def _choose_format(name: str, values: Array) -> str:
    """Return one format for the whole column, so that its digits align."""
    if values.dtype.kind == "i":
        return ","
    if name not in ("inertia", "calinski_harabasz"):
        return ".3f"
    sizes = np.log10(values[np.isfinite(values) & (values > 0)])
    low, high = sizes.min(initial=4), sizes.max(initial=0)
    return f",.{int(np.ceil(4 - low))}f" if low > -2 and high < 12 else ".4e"


def _make_model(fit: ScoredFit, features: dict[str, Any], params: dict[str, Any]) -> KMeans:
    model, state = KMeans(len(fit.sizes), **params), fit.state
    attributes = {
        "inertia_": fit.inertia,
        "cluster_sizes_": fit.sizes,
        "algorithm_": state.algorithm,
    }
    model._commit_fit(state.centers, features | attributes | make_history_attributes(state))
    return model
