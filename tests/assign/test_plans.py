"""The dense algorithm that is chosen under a memory limit."""

import numpy as np

from ..internals import ThreadPool, budget, load_in_memory, plan_dense


def test_large_memory_map_gets_algorithm_of_array(build, monkeypatch, tmp_path):
    monkeypatch.setattr(budget, "BASE_BYTES", 2**15)  # simulates millions of rows
    X = np.random.default_rng(0).random((5000, 128), np.float32)
    np.save(tmp_path / "X.npy", X)
    with ThreadPool(1) as pool:
        array, mapped = (
            load_in_memory(rows, None, "euclidean", pool)
            for rows in (X, np.load(tmp_path / "X.npy", mmap_mode="r"))
        )
        assert plan_dense.choose_algorithm(array, X[:300], 20) == "yinyang"
        assert plan_dense.choose_algorithm(mapped, X[:300], 20) == "yinyang"
        monkeypatch.setattr(budget, "get_memory_limit", lambda: 100 * len(X))
        assert plan_dense.choose_algorithm(mapped, X[:300], 20) == "hamerly"
