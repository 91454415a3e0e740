# The k-means optimum of one column, by a search for the penalty at which k runs are best.
#
# The minimum inertia is convex in k, so each k is optimal for some penalty.
# uses: common/memory partition
from common.base cimport *

cdef enum:
    MAX_ESTIMATES = 12  # after these, only the slower, convergent chord rule is used
    MIN_VALUES_PER_CLUSTER = 1024  # binning saves time only above both limits
    MIN_BINNED_VALUES = 1 << 15

cdef extern from *:
    const double MIN_RELATIVE_WEIGHT "0x1p-200"  # relative to the maximum: inverses stay finite
    # If weight * width^2 <= t in every bin, not splitting bins adds at most sqrt(k t inertia), by
    # Cauchy-Schwarz over the k - 1 bins that the optimum would split.
    const double BIN_FRACTION "2e-7"  # k t / inertia, for under 0.05%

cdef struct Runs:
    int64_t* offsets
    intp count
    double inertia
    double penalty  # at which the runs are optimal


cdef class ColumnOptimum(Memory):
    """Solves problems of up to n values, one after another, on the calling thread."""

    cdef Partitioner partitioner
    cdef Values points, bins, solved
    cdef Runs coarse, fine, result
    cdef double* means
    cdef intp k
    cdef double scale, weight_scale

    def __init__(self, intp n, intp k):
        self.k, self.partitioner = k, make_partitioner(self, n)
        self.points = Values(<double*>self.alloc_empty(8 * n), <double*>self.alloc_empty(8 * n), 0)
        self.bins = Values(<double*>self.alloc_empty(8 * n), <double*>self.alloc_empty(8 * n), 0)
        self.coarse.offsets = <int64_t*>self.alloc_empty(8 * (n + 1))
        self.fine.offsets = <int64_t*>self.alloc_empty(8 * (n + 1))
        self.result.offsets = <int64_t*>self.alloc_empty(8 * (n + 1))
        self.means = <double*>self.alloc_empty(8 * max(n, k))

    def solve_columns(
        self, const real[:, ::1] values, const double[:, ::1] weights, bint exact,
        double[:, ::1] centers,
    ):
        """Write k ascending centers per row of sorted `values`; each needs a positive weight."""
        cdef const double* row_weights = NULL
        cdef intp p, j
        with nogil:
            for p in range(values.shape[0]):
                if weights is not None:
                    row_weights = &weights[p, 0]
                load_distinct_values(self, &values[p, 0], row_weights, values.shape[1])
                self.solved = self.points
                if self.points.n <= self.k:
                    self.pad_centers()
                else:
                    self.search_through_bins(exact)
                for j in range(self.k):
                    centers[p, j] = self.means[j] / self.scale

    def get_summary(self):
        """Return the weighted values or bins of the last problem. They also summarize it within a
        larger problem, whose centers give them no less inertia than their optimal centers."""
        return (
            np.divide(<double[:self.solved.n]>self.solved.values, self.scale),
            np.divide(<double[:self.solved.n]>self.solved.weights, self.weight_scale),
        )

    cdef void pad_centers(self) noexcept nogil:
        """With n <= k, extra centers repeat the value of maximum weight, as in the Lloyd loop."""
        cdef intp j, argmax = 0, n_extra = self.k - self.points.n
        for j in range(self.points.n):
            if self.points.weights[j] > self.points.weights[argmax]:
                argmax = j
        for j in range(self.k):
            self.means[j] = self.points.values[j if j < argmax else max(j - n_extra, argmax)]

    cdef int search_through_bins(self, bint exact) except -1 nogil:
        """Bins give centers within 0.05% of the optimum, and for the exact search its penalty."""
        cdef intp k = self.k
        cdef double bin_inertia = 0, estimate = self.init_single_run(self.points) / k / k
        cdef double limit, penalty = 5.4 * self.coarse.inertia / (k + 0.85) ** 3  # for normal data
        while self.points.n >= max(MIN_VALUES_PER_CLUSTER * k, <intp>MIN_BINNED_VALUES):
            limit = BIN_FRACTION * estimate / k / 2
            bin_inertia = self.fill_bins(limit)
            if 2 * self.bins.n > self.points.n:
                break
            estimate /= 1e6
            if self.bins.n > k:
                penalty = self.search_penalty(self.bins, penalty)
                estimate = self.result.inertia + bin_inertia
                if k * limit <= BIN_FRACTION * estimate:
                    if exact:
                        break
                    self.solved = self.bins
                    return 0
        self.search_penalty(self.points, penalty)
        return 0

    cdef double fill_bins(self, double limit) noexcept nogil:
        """Merge adjacent values while weight * width^2 <= `limit`; return the within-bin
        inertia."""
        cdef Values points = self.points
        cdef double origin, x, weight, total, sq_sum, bin_inertia = 0
        cdef intp i = 0, count = 0
        while i < points.n:
            origin, weight, total, sq_sum = points.values[i], 0, 0, 0
            while i < points.n:
                x = points.values[i] - origin
                if (weight + points.weights[i]) * x * x > limit:
                    break
                weight, total = weight + points.weights[i], total + points.weights[i] * x
                sq_sum += points.weights[i] * x * x
                i += 1
            self.bins.values[count] = min(origin + total / weight, points.values[i - 1])
            self.bins.weights[count] = weight
            bin_inertia, count = bin_inertia + max(sq_sum - total / weight * total, 0.0), count + 1
        self.bins.n = count
        return bin_inertia

    cdef double init_single_run(self, Values points) noexcept nogil:
        """Set `coarse` to one run of all `points`, and return its inertia."""
        self.coarse.offsets[0], self.coarse.offsets[1], self.coarse.count = 0, points.n, 1
        self.coarse.penalty = self.evaluate_runs(points, &self.coarse)
        return self.coarse.inertia

    cdef double search_penalty(self, Values points, double penalty) except -1 nogil:
        """Store the optimal k < points.n runs in `result` and `means`; return their penalty."""
        cdef intp i, attempt = 0, k = self.k
        cdef bint is_chord = False, is_new, is_bracketed
        self.init_single_run(points)
        self.fine.count, self.fine.inertia, self.fine.penalty = points.n, 0, 0
        while k > 1:
            if points.n > VALUES_GRAIN:
                with gil:
                    PyErr_CheckSignals()
            # The chord's slope gives a count between `coarse` and `fine`, unless all such counts
            # lie on the chord.
            is_bracketed = self.fine.penalty < penalty < self.coarse.penalty
            if is_chord or attempt >= MAX_ESTIMATES or not is_bracketed:
                penalty = max(self.coarse.inertia - self.fine.inertia, 0.0)
                penalty, is_chord = penalty / (self.fine.count - self.coarse.count), True
            self.result.count = find_partition(
                &self.partitioner, points, penalty, self.result.offsets
            )
            self.result.penalty, attempt = penalty, attempt + 1
            is_new = self.coarse.count < self.result.count < self.fine.count
            if is_chord and not is_new:
                break
            self.evaluate_runs(points, &self.result)
            if self.result.count == k:
                return penalty
            # For smooth data the penalty is proportional to 1 / count^3.
            penalty *= (<double>self.result.count / k) ** 3
            if self.coarse.count <= self.result.count < k:
                self.coarse, self.result = self.result, self.coarse
            elif k < self.result.count <= self.fine.count:
                self.fine, self.result = self.result, self.fine
            is_chord = self.fine.count - self.coarse.count <= (3 if is_new else 16)
        for i in range(points.n + 1 if k > 1 and self.fine.count == points.n else 0):
            self.fine.offsets[i] = i
        self.splice_runs()
        self.evaluate_runs(points, &self.result)
        return penalty

    cdef void splice_runs(self) noexcept nogil:
        """Build k runs from a prefix of `fine` and a suffix of `coarse`, joined where a fine run
        lies within a coarse one. If both are optimal at one penalty, so is the result."""
        cdef intp i, j = 0, k = self.k, n_extra = k - self.coarse.count
        while n_extra and self.fine.offsets[j + n_extra + 1] > self.coarse.offsets[j + 1]:
            j += 1
        self.result.count, self.result.offsets[0] = k, 0
        for i in range(1, k + 1):
            self.result.offsets[i] = (
                self.fine.offsets[i] if i <= j + n_extra else self.coarse.offsets[i - n_extra]
            )

    cdef double evaluate_runs(self, Values points, Runs* runs) noexcept nogil:
        """Compute `means` and `runs.inertia`."""
        cdef double origin, weight, total, sq_sum, inertia = 0
        cdef intp r, i
        for r in range(runs.count):
            origin, weight, total, sq_sum = points.values[runs.offsets[r]], 0, 0, 0
            for i in range(runs.offsets[r], runs.offsets[r + 1]):
                weight += points.weights[i]
                total += points.weights[i] * (points.values[i] - origin)
            total /= weight
            for i in range(runs.offsets[r], runs.offsets[r + 1]):
                sq_sum += points.weights[i] * (points.values[i] - origin - total) ** 2
            self.means[r] = min(origin + total, points.values[runs.offsets[r + 1] - 1])
            inertia += sq_sum
        runs.inertia = inertia
        return inertia


cdef void load_distinct_values(
    ColumnOptimum solver, const real* values, const double* weights, intp n
) noexcept nogil:
    """Load the distinct values of positive weight, scaled to maximize the range of squares."""
    cdef Values points = solver.points
    cdef double x, weight = 1, max_weight = 0
    cdef intp i, count = 0
    for i in range(n if weights else 0):
        max_weight = max(max_weight, weights[i])
    cdef double weight_scale = get_power_of_two(max_weight, 0)
    cdef double scale = get_power_of_two(max(fabs(values[0]), fabs(values[n - 1])), 400)
    for i in range(n):
        x = values[i] * scale
        if weights:
            if not weights[i]:
                continue
            weight = max(weights[i] * weight_scale, MIN_RELATIVE_WEIGHT)
        if count and x == points.values[count - 1]:
            points.weights[count - 1] += weight
        else:
            points.values[count], points.weights[count] = x, weight
            count += 1
    solver.points.n, solver.scale, solver.weight_scale = count, scale, weight_scale


def assign_columns(
    const real[:, ::1] values, const double[:, ::1] weights, const double[:, ::1] centers,
    int[:, ::1] labels, double[::1] inertia,
):
    """For each problem, the nearest of its ascending centers to each value, and the inertia."""
    cdef intp p, i, j, size, half, k = centers.shape[1]
    cdef const double* row_centers
    cdef double x, total, difference
    with nogil:
        for p in range(values.shape[0]):
            row_centers, total = &centers[p, 0], 0
            for i in range(values.shape[1]):
                x, j, size = values[p, i], 0, k
                while size > 1:
                    half = size // 2
                    j += half & -<intp>(row_centers[j + half] - x < x - row_centers[j + half - 1])
                    size -= half
                while seldom(j and row_centers[j - 1] == row_centers[j]):
                    j -= 1
                labels[p, i], difference = j, x - row_centers[j]
                if weights is None:
                    total += difference * difference
                elif weights[p, i]:
                    total += difference * weights[p, i] * difference
            inertia[p] = total
