# Exact distances: to the assigned center for inertia, and to all centers for a small batch.
# uses: common/costs common/memory common/parallel exact matrix
from common.loop cimport *
from common.result_blocks cimport *
from dense.rows cimport *


cdef class Distances(ParallelKernel):
    """Float64 distances by direct subtraction, one pair at a time."""

    cdef DenseRows rows, centers
    cdef DenseMatrix matrix, center_matrix
    cdef intp width, block_size
    cdef double* points
    cdef const int* labels
    cdef double* out
    cdef double magnify

    def __init__(self, DenseMatrix matrix, centers, pool):
        self.matrix, self.center_matrix = matrix, DenseMatrix(centers, matrix.rows.scale)
        self.pool = pool
        self.rows, self.centers = matrix.rows, self.center_matrix.rows
        self.width = round_up(self.rows.d, W)
        self.block_size = ceil_div(INERTIA_BLOCK, self.width)

    def compute_assigned(self, labels, double magnify=1):
        """Return each row's squared distance to its assigned center."""
        return self.run_pass(<Task>Distances.fill_assigned, labels, magnify, self.rows.n)

    def compute_inertia(self, labels, double magnify=1):
        """The weighted sum of `compute_assigned`, in blocks independent of the thread count."""
        n_blocks = ceil_div(self.rows.n, self.block_size)
        return float(self.run_pass(<Task>Distances.sum_block, labels, magnify, n_blocks).sum())

    cdef run_pass(self, Task task, labels, double magnify, intp size):
        cdef intp n = self.rows.n
        out = np.empty(size)
        self.points = <double*>self.alloc_empty(8 * self.width * self.centers.n)
        self.parallel_for_auto(
            <Task>Distances.convert_centers, self.centers.n,
            estimate_cost(COPY, self.centers.n, 16 * self.width),
        )
        self.labels = <int*>self.borrow_array(labels, np.int32, n)
        self.out = <double*>get_address(out)
        self.magnify = magnify
        self.parallel_for(
            task, n, self.block_size, estimate_cost(EXACT_DISTANCE, n, self.rows.cost)
        )
        return out

    cdef void convert_centers(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp j
        for j in range(start, stop):
            to_f64(get_row(&self.centers, j), self.points + j * self.width)

    cdef void sum_block(self, intp start, intp stop, void* _) noexcept nogil:
        cdef DenseRows rows = self.rows
        cdef const double* points = self.points
        cdef const int* labels = self.labels
        cdef double weight, magnify = self.magnify
        cdef vd total = vd_splat(0)
        cdef intp i, width = self.width
        for i in range(start, stop):
            weight = get_weight(&rows, i)
            if weight:  # the distance may have overflowed
                total = total + vd_splat(weight) * compute_sq_diffs(
                    get_row(&rows, i), points + labels[i] * width, magnify
                )
        self.out[start // self.block_size] = vd_total(total)

    cdef void fill_assigned(self, intp start, intp stop, void* _) noexcept nogil:
        cdef DenseRows rows = self.rows
        cdef const double* points = self.points
        cdef const int* labels = self.labels
        cdef double* out = self.out
        cdef double magnify = self.magnify
        cdef intp i, width = self.width
        for i in range(start, stop):
            out[i] = compute_sq_distance(get_row(&rows, i), points + labels[i] * width, magnify)

    def compute_all(self, double magnify=1):
        """Return the (n, k) squared distances, for n too small to amortize packing the centers."""
        cdef intp i, n = self.rows.n, k = self.centers.n, d = self.rows.d
        out = np.empty((n, k))
        self.points = <double*>self.alloc_empty(8 * self.width * n)
        for i in range(n):
            to_f64(get_row(&self.rows, i), self.points + i * self.width)
        self.out, self.magnify = <double*>get_address(out), magnify
        cdef double cost = estimate_cost(EXACT_DISTANCE, n * k, 2.5 * d)
        self.parallel_for(<Task>Distances.fill_all, k, ceil_div(VALUES_GRAIN, d), cost)
        return out

    cdef void fill_all(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp i, j
        for j in range(start, stop):
            for i in range(self.rows.n):
                self.out[i * self.centers.n + j] = compute_sq_distance(
                    get_row(&self.centers, j), self.points + i * self.width, self.magnify
                )
