"""Each algorithm against plain Lloyd: `pytest bench --benchmark-enable`."""

import numpy as np
import pytest

from kmfast import KMeans

from .calibrate import DENSE_ALGORITHMS
from .workloads import Workload, load_workload


@pytest.mark.parametrize("algorithm", DENSE_ALGORITHMS)
@pytest.mark.parametrize(("d", "k"), [(3, 16), (3, 256), (32, 16), (32, 256), (256, 256)])
def test_algorithm_matches_lloyd(benchmark, d, k, algorithm):
    X = load_workload(Workload("clustered", 30_000, d, k))
    model = KMeans(k, init=X[:k], max_iter=20, tol=0, algorithm="lloyd")
    expected = model.fit(X).labels_
    benchmark.group = f"d = {d}, k = {k}"
    assert np.array_equal(benchmark(model.set_params(algorithm=algorithm).fit, X).labels_, expected)
