# The local gate's inner loop, which NumPy cannot vectorize. It reads only distances.
from common.base cimport *


def add_axis_densities(
    const double[:, ::1] sq_distances,
    const int[::1] labels,
    const double[:, ::1] pairwise_sq,
    const intp[:, ::1] pairs,
    const double[::1] sizes,
    double[:, ::1] densities,
):
    """For each pair, add the rows' density at its first center, midpoint and second center.

    `sq_distances` is (n_rows, k); `pairwise_sq` is (k, k) and nonzero for each pair. A row
    contributes if |t| <= 1.1 and its projection along the pair's axis onto the bisecting plane is
    nearest to one of the two centers."""
    cdef intp x, p, i, k, j, label, n_centers = sq_distances.shape[1]
    cdef double t, axis_sq
    cdef const double* d
    with nogil:
        for x in range(sq_distances.shape[0]):
            d, label = &sq_distances[x, 0], labels[x]
            for p in range(pairs.shape[0]):
                i, k = pairs[p, 0], pairs[p, 1]
                axis_sq = pairwise_sq[i, k]
                t = (d[i] - d[k]) / (2 * axis_sq)  # from the midpoint, in axis lengths
                if t * t > 1.1 * 1.1:
                    continue
                # Test the assigned center first: it is the most likely to be nearer.
                if label != i and label != k and (
                    d[label] + t * (axis_sq + pairwise_sq[label, i] - pairwise_sq[label, k]) < d[i]
                ):
                    continue
                for j in range(n_centers):
                    if j != i and j != k and (
                        d[j] + t * (axis_sq + pairwise_sq[i, j] - pairwise_sq[k, j]) < d[i]
                    ):
                        break
                else:
                    # Leave-one-out correction for the row's contribution to its center.
                    if label == i:
                        t += d[i] / (max(sizes[i] - 1, 1.0) * axis_sq)
                    elif label == k:
                        t -= d[k] / (max(sizes[k] - 1, 1.0) * axis_sq)
                    for j in range(3):
                        densities[p, j] += exp(-(t + 0.5 - 0.5 * j) ** 2 / (2 * 0.2 * 0.2))
