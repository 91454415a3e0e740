"""A float64 k-means that shares no code with kmfast."""

import numpy as np
import scipy.sparse as sp


def to_float64(X, metric="euclidean"):
    X = np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)
    if metric == "cosine":
        norms = np.sqrt((X * X).sum(1, keepdims=True))
        X = X / np.where(norms > 0, norms, 1)
    return X


def compute_sq_distances(X, centers, metric="euclidean"):
    X = to_float64(X, metric)
    return np.stack([((X - center) ** 2).sum(1) for center in to_float64(centers)], 1)


def assert_nearest(X, centers, labels, metric="euclidean"):
    """Exact for small integers; otherwise up to the rounding of float64 additions."""
    table, labels = compute_sq_distances(X, centers, metric), np.asarray(labels)
    if metric == "cosine":
        is_zero = ~to_float64(X).any(1)
        assert not labels[is_zero].any()
        table, labels = table[~is_zero], labels[~is_zero]
    values = np.concatenate([to_float64(X), to_float64(centers)])
    if metric == "euclidean" and (values == values.round()).all() and abs(values).max() < 1e6:
        np.testing.assert_array_equal(labels, table.argmin(1))
    assigned = table[np.arange(len(table)), labels]
    tolerance = 4e-16 * (np.sqrt(assigned) + 1e-15) * 4 if metric == "cosine" else 0
    assert (assigned <= table.min(1) * (1 + 1e-14) + tolerance).all()


def assert_transform(actual, X, centers, metric, tolerance):
    expected = np.sqrt(compute_sq_distances(X, centers, metric))
    if metric == "cosine":
        expected = 1 - to_float64(X, "cosine") @ to_float64(centers).T
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * (metric == "cosine"))


def compute_inertia(X, centers, labels, weights=None, metric="euclidean"):
    terms = ((to_float64(X, metric) - to_float64(centers)[labels]) ** 2).sum(1)
    if metric == "cosine":
        terms = terms * to_float64(X).any(1) / 2
    return float((terms * (1 if weights is None else weights)).sum())


def run_lloyd(X, centers, max_iter, weights=None, metric="euclidean", tol=0.0):
    """Centers, labels and iterations, with scikit-learn's rules for stopping and empty clusters."""
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    X, k = to_float64(X, metric), centers.shape[0]
    centers = to_float64(centers, metric).astype(dtype)
    weights = np.ones(len(X)) if weights is None else weights
    is_weighted = weights > 0
    shift_threshold, previous_labels = tol * X[is_weighted].var(0).mean(), None
    for iteration in range(1, max_iter + 1):  # noqa: B007
        table = compute_sq_distances(X, centers)
        labels = table.argmin(1)
        members = labels.copy()
        empty = [j for j in range(k) if not weights[labels == j].any()]
        residuals = table.min(1) * is_weighted
        for j, row in zip(empty, np.argsort(-residuals, kind="stable"), strict=False):
            if residuals[row] > 0:
                members[row] = j
        cluster_weights = np.bincount(members, weights, k)
        updated = np.empty_like(centers)
        for j in range(k):
            is_member = members == (j if cluster_weights[j] else cluster_weights.argmax())
            total = (weights[is_member, None] * X[is_member]).sum(0)
            updated[j] = total / (
                np.sqrt(total @ total) if metric == "cosine" else weights[is_member].sum()
            )
        shift, centers = ((to_float64(updated) - centers) ** 2).sum(), updated
        if shift <= shift_threshold or (
            previous_labels is not None and (labels == previous_labels)[is_weighted].all()
        ):
            break
        previous_labels = labels
    return centers, compute_sq_distances(X, centers).argmin(1), iteration


def make_blobs(centers, sizes, spread=1.0, dtype=np.float64, seed=0):
    """Shuffled Gaussian groups, and each row's group."""
    centers, rng = np.asarray(centers, float), np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(len(centers)), sizes))
    noise = rng.standard_normal((len(groups), centers.shape[1]))
    return (centers[groups] + spread * noise).astype(dtype), groups


def is_same_partition(labels, groups):
    pairs = set(zip(np.asarray(labels).tolist(), groups.tolist(), strict=True))
    return len(pairs) == len(set(groups.tolist())) == len({label for label, _ in pairs})
