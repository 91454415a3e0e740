"""Frames and sparse matrices as `init` and `fixed_centers`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.utils import estimator_html_repr

from kmfast import BalancedKMeans, KMeans, MiniBatchKMeans, k_means, sweep

from .. import reference

CENTERS = np.array([[0.0, 20], [20, 0]])
X, GROUPS = reference.make_blobs(CENTERS, 30)
CALLS = [
    lambda X, centers: KMeans(2, init=centers).fit(X),
    lambda X, centers: KMeans(2, fixed_centers=centers).fit(X),
    lambda X, centers: MiniBatchKMeans(2, init=centers).fit(X),
    lambda X, centers: MiniBatchKMeans(2, init=centers).partial_fit(X),
    lambda X, centers: BalancedKMeans(2, init=centers).fit(X),
    lambda X, centers: BalancedKMeans(2, fixed_centers=centers).fit(X),
    lambda X, centers: k_means(X, 2, init=centers),
    lambda X, centers: sweep(X, [2, 3], fixed_centers=centers),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("columns", [["a", "b"], [0, 1], [2020, 2021], [("a", 1), ("a", 2)]])
def test_fit_refuses_permuted_center_columns(call, columns):
    rows, centers = (pd.DataFrame(values, columns=columns) for values in (X, CENTERS))
    call(rows, centers)
    with pytest.raises(ValueError, match=r"The columns of (init|fixed_centers)"):
        call(rows, centers[columns[::-1]])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda X: dd.from_pandas(X, 2)])
def test_fit_checks_init_columns_across_libraries(convert):
    rows, centers = (pd.DataFrame(values, columns=["a", "b"]) for values in (X, CENTERS))
    assert_array_equal(KMeans(2, init=convert(centers)).fit(convert(rows)).labels_, GROUPS)
    swapped = centers[["b", "a"]]
    for data, init in [(convert(rows), swapped), (rows, convert(swapped))]:
        with pytest.raises(ValueError, match="The columns of init"):
            KMeans(2, init=init).fit(data)


def test_fit_takes_unnamed_init_columns_by_position():
    model = KMeans(2, init=pd.DataFrame(CENTERS)).fit(pd.DataFrame(X, columns=["a", "b"]))
    assert_array_equal(model.labels_, GROUPS)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csr_matrix, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("estimator", "name"),
    [(KMeans, "init"), (KMeans, "fixed_centers"), (MiniBatchKMeans, "init"),
     (BalancedKMeans, "init"), (BalancedKMeans, "fixed_centers")],
)  # fmt: skip
def test_html_repr_accepts_center_parameters(form, estimator, name):
    model = estimator(2, **{name: (centers := form(CENTERS))})
    assert name in estimator_html_repr(model)
    assert name in estimator_html_repr(model.fit(X))
    assert getattr(model, name) is centers
