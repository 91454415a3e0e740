"""Every public way to fit centers, behind one signature."""

from typing import NamedTuple

import dask.array as da
import numpy as np
import scipy.sparse as sp

import kmfast


class FitResult(NamedTuple):
    centers: np.ndarray
    labels: np.ndarray | None = None
    inertia: float | None = None


def get_fit_result(model):
    labels = np.asarray(model.labels_) if hasattr(model, "labels_") else None
    return FitResult(model.cluster_centers_, labels, getattr(model, "inertia_", None))


def fit_kmeans(problem, convert=np.asarray, **params):
    model = kmfast.KMeans(problem.n_clusters, **params)
    return get_fit_result(model.fit(convert(problem.X), sample_weight=problem.weights))


def fit_without_labels(problem, **params):
    return fit_kmeans(problem, compute_labels=False, **params)


def fit_sparse(problem, **params):
    return fit_kmeans(problem, sp.csr_array, **params)


def fit_dask(problem, **params):
    return fit_kmeans(problem, lambda X: da.from_array(X, (len(X) // 2, -1)), **params)


def fit_with_fixed_centers(problem, **params):
    return fit_kmeans(problem, fixed_centers=problem.centers[:2], **params)


def call_k_means(problem, **params):
    arguments = problem.X, problem.n_clusters
    return FitResult(*kmfast.k_means(*arguments, sample_weight=problem.weights, **params))


def call_k_means_many(problem, **params):
    arguments = problem.X[None], problem.n_clusters
    stacks = kmfast.k_means_many(*arguments, sample_weight=problem.weights, **params)
    return FitResult(*(stack[0] for stack in stacks))


def call_sweep(problem, **params):
    counts = [problem.n_clusters, problem.n_clusters + 1]
    result = kmfast.sweep(problem.X, counts, sample_weight=problem.weights, **params)
    return get_fit_result(result.model(problem.n_clusters))


def fit_balanced(problem, **params):
    total = len(problem.X) if problem.weights is None else problem.weights.sum()
    model = kmfast.BalancedKMeans(problem.n_clusters, size_max=total, **params)
    return get_fit_result(model.fit(problem.X, sample_weight=problem.weights))


def fit_minibatch(problem, **params):
    model = kmfast.MiniBatchKMeans(problem.n_clusters, batch_size=256, **params)
    return get_fit_result(model.fit(problem.X, sample_weight=problem.weights))


def fit_minibatch_with_init_size(problem, **params):
    return fit_minibatch(problem, init_size=500, **params)


def fit_stream(problem, **params):
    model = kmfast.MiniBatchKMeans(problem.n_clusters, **params)
    for rows in np.array_split(np.arange(len(problem.X)), 4):
        weights = None if problem.weights is None else problem.weights[rows]
        model.partial_fit(problem.X[rows], sample_weight=weights)
    return FitResult(model.cluster_centers_)


WITH_EFFORT = [
    fit_kmeans, fit_without_labels, fit_sparse, fit_dask, fit_with_fixed_centers, call_k_means,
    call_k_means_many, call_sweep, fit_balanced,
]  # fmt: skip
WITHOUT_EFFORT = [fit_minibatch, fit_minibatch_with_init_size, fit_stream]
