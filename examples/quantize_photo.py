"""Reduce a photo to 64 colors, with kmfast and scikit-learn, and write it to quantized.png.

The photo ships with scikit-learn: "china.jpg" by danielbuechele, CC BY 2.0.
"""

import time

import numpy as np
import sklearn.cluster
from PIL import Image
from sklearn.datasets import load_sample_image

import kmfast

photo = load_sample_image("china.jpg")
pixels = photo.reshape(-1, 3)
print(f"{len(pixels):,} pixels into 64 colors, with the {kmfast.instruction_set()} build")

for name, KMeans in [("scikit-learn", sklearn.cluster.KMeans), ("kmfast", kmfast.KMeans)]:
    time.sleep(0.3)  # lets the last library's threads stop spinning
    start_time = time.perf_counter()
    model = KMeans(64, random_state=0).fit(pixels)
    print(f"{name:13} {time.perf_counter() - start_time:6.3f} s   inertia {model.inertia_:,.0f}")

palette = model.cluster_centers_.round().astype(np.uint8)
Image.fromarray(palette[model.labels_].reshape(photo.shape)).save("quantized.png")
print("Wrote quantized.png")
