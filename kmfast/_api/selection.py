"""`select_centers`: centers and their number, from the data."""

from dataclasses import dataclass
from typing import Any

from .._data.extreme_values import encode_extreme_values
from .._data.load import check_row_count
from .._data.sources import open_source
from .._runtime.persistence import Stored
from .._runtime.progress import SILENT
from .._runtime.types import Array, Matrix, Seed
from .._select_k import search_centers
from .._validation.params import check_choice, check_int, check_real, make_pool, make_rng


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Stored):
    """The result of `select_centers`.

    Attributes
    ----------
    centers : array, or CSR array for sparse X
    trace : dict of arrays, one entry for each candidate in the order of selection
        "density" at its selection (NaN for a candidate added far from all centers);
        "psi", the value that last tested it, positive for a candidate
        that is too similar to another (NaN if none did); "kept", False if it was rejected.
    picks : array or CSR array
        The position of each candidate.
    hit_bound : bool
        Whether the search ended on its bound, so that the data may hold more clusters.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kmfast import select_centers
    >>> X, _ = make_blobs(600, centers=[[0, 0], [0, 20], [20, 0]], random_state=0)
    >>> result = select_centers(X, random_state=0)
    >>> result.centers.shape, result.hit_bound
    ((3, 2), False)
    """

    centers: Matrix
    trace: dict[str, Array]
    picks: Matrix
    hit_bound: bool

    @property
    def n_clusters(self) -> int:
        return self.centers.shape[0]

    def __repr__(self) -> str:
        return f"<Selection: {self.n_clusters} of {self.picks.shape[0]} picks kept>"


def select_centers(
    X: Any,
    gate: str = "local",
    max_clusters: int | None = None,
    radius: float = 0.5,
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    random_state: Seed = None,
    n_threads: int | None = None,
) -> Selection:
    """Find cluster centers and their number.

    Parameters
    ----------
    X : array, frame, sparse matrix or Dask collection
    gate : "local" or "sequential", default="local"
        "local" keeps centers that a density minimum separates from their neighbors, and gives
        outliers separate centers.
        "sequential" is the published method, which is much less accurate.
    max_clusters : int or None, default=None
        The maximum number of centers. None searches up to one for every 8 rows and about 8,000 in
        all ("local"), or up to 256 ("sequential").
        A result that hits the bound has `hit_bound` set, and warns.
    radius : float, default=0.5
        The sequential gate's cluster radius, with X scaled to the unit box.
    sample_weight, metric, random_state, n_threads
        As in `KMeans`. Weights are relative, a repeated row acts as a weight does, and no one row
        outweighs the rest. The exception is for a few distant points: one with 5 or more copies,
        or that much weight, can be a cluster of its own, unless the points lie on a lattice.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kmfast import select_centers
    >>> X, _ = make_blobs(600, centers=[[0, 0], [0, 20], [20, 0]], random_state=0)
    >>> select_centers(X, random_state=0).n_clusters
    3
    """
    check_choice("gate", gate, ("local", "sequential"))
    max_clusters = check_int("max_clusters", max_clusters, 1, alternatives=[None])
    check_real("radius", radius, positive=True)
    rng = make_rng(random_state)
    with make_pool(n_threads) as pool:
        dataset = open_source(X).load_dataset(sample_weight, metric, pool)
        check_row_count(dataset, 1)
        rows, codec = encode_extreme_values(dataset, 0, rng) or (dataset, None)
        result = search_centers(rows, gate, max_clusters, radius, rng, SILENT)
    centers, picks = (
        codec.decode_matrix(m) if codec else m for m in (result.centers, result.candidates)
    )
    trace = {"density": result.density, "psi": result.psi, "kept": result.is_accepted}
    return Selection(centers, trace, picks, result.hit_bound)
