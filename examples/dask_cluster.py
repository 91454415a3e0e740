"""Fit a Dask array on two local workers, then use the model without them."""

import pickle

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from kmfast import KMeans

if __name__ == "__main__":
    with (
        LocalCluster(
            host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        noise = da.random.default_rng(0).standard_normal((1_000_000, 8), chunks=(250_000, 8))
        X = noise + 6 * (da.arange(1_000_000, chunks=250_000) % 5)[:, None]
        model = KMeans(5, random_state=0).fit(X)
        print("Rows in each cluster:", da.bincount(model.labels_).compute())
        stored = pickle.dumps(model)
    print("A new row's cluster:", pickle.loads(stored).predict(np.full((1, 8), 12.0)))
