"""Train the centers of an IVF index, and hand them to faiss."""

import faiss
import numpy as np
from sklearn.datasets import load_sample_image

from kmfast import KMeans

photo = load_sample_image("china.jpg")
windows = np.lib.stride_tricks.sliding_window_view(photo, (4, 4, 3))[::2, ::2].reshape(-1, 48)
vectors = np.random.default_rng(0).permutation(windows).astype(np.float32)
queries, vectors = vectors[:500], vectors[500:]

model = KMeans(512, effort="low", compute_labels=False, random_state=0).fit(vectors)

quantizer = faiss.IndexFlatL2(48)
quantizer.add(model.cluster_centers_)
index = faiss.IndexIVFFlat(quantizer, 48, 512)  # trained already, since its quantizer is full
index.add(vectors)
index.nprobe = 8

sq_distances = index.search(queries, 10)[0]
tenth_sq_distance = faiss.knn(queries, vectors, 10)[0][:, -1:]
print(
    f"Recall@10 from 8 of 512 lists: {np.mean(sq_distances <= 1.001 * tenth_sq_distance + 1):.2f}"
)
