"""A scatter plot, and its aggregation into 60 discs for three alphas. Writes aggregate.png."""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from sklearn.datasets import load_sample_image

from kmfast import plot

pixels = pd.DataFrame(
    load_sample_image("china.jpg").reshape(-1, 3), columns=["red", "green", "blue"]
)
points = pixels[["red", "blue"]]

figure, axes = pyplot.subplots(1, 4, figsize=(16, 4), layout="constrained")
axes[0].plot(*np.transpose(points.to_numpy()), ",")
axes[0].set(title=f"{len(points):,} pixels", xlabel="red", ylabel="blue", box_aspect=1)
for ax, alpha in zip(axes[1:], [1, 0.5, 0], strict=True):
    plot.aggregate(points, 60, alpha=alpha, color=pixels["green"], random_state=0, ax=ax)
    ax.set_title(f"alpha = {alpha}")
figure.savefig("aggregate.png", dpi=80)
print("Wrote aggregate.png")
