"""Stores one object of each kind: `python tests/pickles/store.py DIRECTORY`, at a release.

`NAME.pkl` is the object, and `NAME.npz` its outputs at that release.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import kmfast
from kmfast import BalancedKMeans, KMeans, MiniBatchKMeans, TimeSteps, TwoPhase

# Four groups, made without random draws, which may differ between NumPy's versions.
X = (np.arange(720).reshape(240, 3) ** 2 % 97) / 32 + np.tile(20 * np.eye(4, 3) + 1, (60, 1))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
ROWS = {
    "dense": X,
    "float32": X.astype(np.float32),
    "frame": FRAME,
    "sparse": sp.csr_array(X),
    "cosine": X,
    "options": X,
    "stream": X,
}


def store_fixtures(directory):
    options = {"init": TwoPhase(0.5, 3), "time_steps": TimeSteps(0.1, 2)}
    params = {"cosine": {"metric": "cosine"}, "options": options}
    for name, rows in ROWS.items():
        if name == "stream":
            model = MiniBatchKMeans(4, random_state=0).partial_fit(X[:100]).partial_fit(X[100:130])
        else:
            model = KMeans(4, random_state=0, **params.get(name, {})).fit(rows)
        (directory / f"{name}.pkl").write_bytes(pickle.dumps(model))
        outputs = {"labels": model.predict(rows), "distances": model.transform(rows)}
        if name == "stream":
            outputs["resumed"] = model.partial_fit(X[130:]).cluster_centers_
        np.savez_compressed(directory / f"{name}.npz", printed=repr(model), **outputs)
    limited = BalancedKMeans(4, size_max=70, fixed_centers=X[:1], random_state=0).fit(X)
    (directory / "balanced.pkl").write_bytes(pickle.dumps(limited))
    np.savez_compressed(directory / "balanced.npz", labels=limited.labels_, prices=limited.prices_)
    candidates = TwoPhase().candidates(X, 4, random_state=0)
    (directory / "candidates.pkl").write_bytes(pickle.dumps(candidates))
    np.savez_compressed(directory / "candidates.npz", centers=candidates.reduce())
    results = {
        "sweep": kmfast.sweep(X, range(2, 6), random_state=0),
        "selection": kmfast.select_centers(X, random_state=0),
        "comparison": kmfast.compare(X, 4, random_state=0),
    }
    for name, result in results.items():
        (directory / f"{name}.pkl").write_bytes(pickle.dumps(result))
        np.savez_compressed(directory / f"{name}.npz", printed=repr(result))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    store_fixtures(Path(sys.argv[1]))
