"""Adapters that make kmfast and the other libraries do the same work. Each returns the centers.

`fit_*` takes `(X, k)` and uses the library's defaults. `iterate_*` takes `(X, init, n_iter)`, runs
that many iterations from the centers `init`, and labels every row.
"""

import contextlib
import importlib
import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp
import sklearn.cluster

import kmfast

# Prefixes of the column names that --no-peers skips.
OPTIONAL_PEERS = (
    "faiss", "e-means", "SuperKMeans", "intelex", "sparsekmeans", "bkmeans", "ckmeans",
    "k-means-constrained", "dask-ml",
)  # fmt: skip
OPTIONAL_PACKAGES = {
    "faiss-cpu": "faiss.contrib.e_means",
    "superkmeans": "superkmeans",
    "scikit-learn-intelex": "sklearnex.cluster",
    "sparsekmeans": "sparsekmeans",
    "bkmeans": "bkmeans",
    "ckmeans": "ckmeans",
    "k-means-constrained": "k_means_constrained",
    "dask-ml": "dask_ml.cluster",
}
MAX_DENSE_TABLE_CLUSTERS = 1000


def import_optional_peers() -> None:
    """Import the peers up front, so that no timing includes an import."""
    for module in OPTIONAL_PACKAGES.values():
        importlib.import_module(module)


def to_dense(matrix: Any) -> Any:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def sample_distinct_rows(X: Any, k: int) -> Any:
    rng = np.random.default_rng(0)
    sample = X[rng.permutation(X.shape[0])[: 4 * k]]
    fingerprints = sample @ rng.random(X.shape[1])
    return sample[np.sort(np.unique(fingerprints, return_index=True)[1])[:k]]


def compute_inertia(X: Any, centers: Any, sample_weight: Any = None) -> float:
    """Return the float64 inertia of `X` with each row at its nearest center."""
    return -float(kmfast.KMeans.from_centers(centers).score(X, sample_weight=sample_weight))


def get_centers(model: Any) -> Any:
    """Prefer `sparse_centers_`, since kmfast builds the dense centers only on first access."""
    return model.sparse_centers_ if hasattr(model, "sparse_centers_") else model.cluster_centers_


def fit_estimator(estimator: Any, X: Any, k: int, random_state: int = 0, **params: Any) -> Any:
    return get_centers(estimator(n_clusters=k, random_state=random_state, **params).fit(X))


fit_kmfast = partial(fit_estimator, kmfast.KMeans)
fit_sklearn = partial(fit_estimator, sklearn.cluster.KMeans)
fit_low_effort = partial(fit_kmfast, effort="low", compute_labels=False)


def fit_bkmeans(X: Any, k: int, random_state: int = 0) -> Any:
    from bkmeans import BKMeans

    return fit_estimator(BKMeans, X, k, random_state, m=min(k, 5))


def fit_emeans(X: Any, k: int, **params: Any) -> Any:
    from faiss.contrib.e_means import NumpyEmeans

    return NumpyEmeans(X.shape[1], k, **params).train(X)[0]


def fit_faiss(X: Any, k: int) -> Any:
    import faiss

    model = faiss.Kmeans(X.shape[1], k, min_points_per_centroid=1)  # only silences a warning
    model.train(X)
    return model.centroids


def fit_superkmeans(X: Any, k: int, **params: Any) -> Any:
    from superkmeans import SuperKMeans

    return SuperKMeans(k, X.shape[1], **params).train(X)


def get_superkmeans_modes(n_features: int) -> dict[str, Any]:
    hierarchical = partial(fit_superkmeans, hierarchical=True)
    modes = {"SuperKMeans": fit_superkmeans, "SuperKMeans hierarchical": hierarchical}
    if n_features % 8 == 0:  # required by the quantizer
        modes["SuperKMeans RaBitQ"] = partial(
            hierarchical, quantizer="rabitq", full_precision_final_centroids=True
        )
    return modes


def iterate_kmfast(X: Any, init: Any, n_iter: int, **params: Any) -> Any:
    return fit_kmfast(X, init.shape[0], init=init, max_iter=n_iter, tol=0, **params)


def iterate_sklearn(
    X: Any, init: Any, n_iter: int, estimator: Any = sklearn.cluster.KMeans, **params: Any
) -> Any:
    params |= {"init": to_dense(init), "n_init": 1, "max_iter": n_iter, "tol": 0}
    return fit_estimator(estimator, X, init.shape[0], **params)


def iterate_intelex(X: Any, init: Any, n_iter: int) -> Any:
    from sklearnex.cluster import KMeans

    return iterate_sklearn(X, init, n_iter, KMeans)


def iterate_faiss(X: Any, init: Any, n_iter: int) -> Any:
    import faiss

    X = X.astype(np.float32, copy=False)
    model = faiss.Kmeans(
        X.shape[1], len(init), niter=n_iter,
        max_points_per_centroid=len(X), min_points_per_centroid=1,
    )  # fmt: skip
    model.train(X, init_centroids=init.astype(np.float32))
    model.assign(X)
    return model.centroids


def iterate_superkmeans(X: Any, init: Any, n_iter: int) -> Any:
    """SuperKMeans accepts no initial centers, so only the length of `init` is used."""
    from superkmeans import SuperKMeans

    X = X.astype(np.float32, copy=False)
    model = SuperKMeans(
        len(init), X.shape[1], iters=n_iter, hierarchical=False, sampling_fraction=1.0,
        early_termination=False, max_points_per_cluster=len(X),
    )  # fmt: skip
    centers = model.train(X)
    can_prune = X.shape[1] >= 128 and len(init) > 256
    (model.assign_training_points if can_prune else model.assign)(X, centers)
    return centers


def iterate_sparsekmeans(X: Any, init: Any, n_iter: int) -> Any:
    import graphblas
    from sparsekmeans import LloydKmeans

    model = LloydKmeans(
        n_clusters=init.shape[0], max_iter=n_iter, tol=0, n_threads=joblib.cpu_count()
    )
    model._initialize_centroids = lambda _: graphblas.io.from_scipy_sparse(init.astype(float))
    with contextlib.redirect_stdout(io.StringIO()):
        model.fit(sp.csr_matrix(X))
    return graphblas.io.to_scipy_sparse(model.centroids)


def iterate_scipy(X: Any, init: Any, n_iter: int) -> Any:
    """Lloyd's algorithm as blocked SciPy products, which release the GIL, on all cores."""
    n, k = X.shape[0], init.shape[0]
    step = max(2**20 // k, 64)
    blocks = [X[i : i + step] for i in range(0, n, step)]

    def assign_labels(centers: Any) -> Any:
        half_sq_norms = np.asarray(centers.multiply(centers).sum(1)).ravel() / 2
        # Dense centers are faster while they fit in the cache or have few zeros.
        table = centers.T.tocsr()
        table = table.toarray() if k <= MAX_DENSE_TABLE_CLUSTERS else table
        labels = pool.map(lambda block: (to_dense(block @ table) - half_sq_norms).argmax(1), blocks)
        return np.concatenate(list(labels))

    centers = init
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for _ in range(n_iter):
            labels = assign_labels(centers)
            weights = (1 / np.bincount(labels, minlength=k)[labels]).astype(X.dtype)
            centers = sp.csr_matrix((weights, (labels, np.arange(n))), (k, n)) @ X
        assign_labels(centers)
    return centers
