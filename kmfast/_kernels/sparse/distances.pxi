# Exact distances: to the assigned center for inertia, and to all centers for `transform`.
# uses: common/costs common/group_by common/memory common/parallel exact matrix
from common.loop cimport *
from sparse.rows cimport *


cdef class SparseDistances(ParallelKernel):
    cdef SparseMatrix matrix, center_matrix
    cdef const Csr* rows
    cdef const Csr* centers
    cdef Norm* norms
    cdef int64_t* row_indices  # the rows, by cluster
    cdef int64_t* starts
    cdef const int* labels
    cdef double* out
    cdef double magnifier

    def __init__(self, SparseMatrix matrix, centers, pool):
        self.matrix, self.pool = matrix, pool
        self.center_matrix = SparseMatrix(centers, matrix.csr.scale)
        self.rows, self.centers = &matrix.csr, &self.center_matrix.csr
        self.norms = <Norm*>self.alloc_empty(sizeof(Norm) * self.centers.n)
        self.parallel_for_auto(
            <Task>SparseDistances.compute_norms, self.centers.n, estimate_cost(
                INSPECT, 1, self.centers.size
            )
        )

    cdef void compute_norms(self, intp start, intp stop, void* _) noexcept nogil:
        cdef intp j
        for j in range(start, stop):
            self.norms[j] = compute_norm(get_row(self.centers, j))

    cdef void* alloc_scratch(self) except? NULL:
        return self.scratch_zeros(8 * self.rows.d)  # a center by term; 0 between uses

    def compute_assigned(self, labels, double magnifier=1):
        """Return each row's squared distance to its assigned center."""
        cdef intp n = self.rows.n, k = self.centers.n
        out = np.empty(n)
        self.labels = <int*>self.borrow_array(labels, np.int32, n)
        self.out = <double*>get_address(out)
        self.magnifier = magnifier
        starts, row_indices = GroupRows(self.pool).group_rows(labels, k)
        self.starts = <int64_t*>get_address(starts)
        self.row_indices = <int64_t*>get_address(row_indices)
        cdef double work = estimate_cost(SCATTER, n, (self.rows.size + self.centers.size) / n)
        # A task scatters each of its centers into the table; `min_grain` amortizes that cost.
        cdef intp min_grain = 4 * self.centers.size // k * n // (self.rows.size + 1)
        cdef intp grain = max(self.get_grain(n, work), min_grain)
        self.parallel_for(<Task>SparseDistances.compute_assigned_range, n, grain, work)
        return out

    cdef void compute_assigned_range(self, intp start, intp stop, double* table) noexcept nogil:
        cdef Csr centers = self.centers[0]
        cdef Center center
        cdef Entries entries
        cdef intp p, j, last
        while start < stop:
            j = self.labels[self.row_indices[start]]
            entries, last = get_row(&centers, j), min(stop, <intp>self.starts[j + 1])
            center = make_center(entries, self.norms[j])
            center.table = table
            for p in range(entries.start, entries.stop):
                table[get_term(entries, p)] = get_value(entries, p)
            self.compute_cluster_distances(center, start, last, stop)
            if 16 * (entries.stop - entries.start) > centers.d:
                memset(table, 0, 8 * centers.d)
            else:
                for p in range(entries.start, entries.stop):
                    table[get_term(entries, p)] = 0
            start = last

    cdef void compute_cluster_distances(
        self, Center center, intp start, intp last, intp stop
    ) noexcept nogil:
        """Process row_indices[start:last], and prefetch up to `stop`."""
        cdef Csr rows = self.rows[0]
        cdef const int64_t* row_indices = self.row_indices
        cdef Entries row
        cdef intp m
        center.slots = NULL
        for m in range(start, last):
            prefetch_start(&rows, row_indices[min(m + 3 * CSR_PREFETCH_ROWS, stop - 1)])
            prefetch_entries(&rows, row_indices[min(m + CSR_PREFETCH_ROWS, stop - 1)])
            row = get_row(&rows, row_indices[m])
            self.out[row_indices[m]] = (
                compute_sq_distance(row, center) if self.magnifier == 1
                else merge_sq_distance(row, center.entries, self.magnifier)
            )

    def compute_all(self, double magnifier=1):
        """Return all (n, k) squared distances, for batches too small to amortize an index."""
        cdef intp i, j, k = self.centers.n
        out = np.empty((self.rows.n, k))
        cdef double* sq_distances = <double*>get_address(out)
        cdef Entries row, center
        with nogil:
            for j in range(k):
                for i in range(self.rows.n):
                    row, center = get_row(self.rows, i), get_row(self.centers, j)
                    sq_distances[i * k + j] = (
                        compute_sq_distance(row, make_center(center, self.norms[j]))
                        if magnifier == 1 else merge_sq_distance(row, center, magnifier)
                    )
        return out

    def convert_dots(self, real[:, ::1] dots, intp first, bint take_sqrt, double factor):
        """Convert `dots`, for the rows from `first` on, to distances times `factor`, in place.

        Pairs with catastrophic cancellation are recomputed exactly."""
        cdef double min_ratio = 0.0625 if real is float else 1e-4
        cdef double norm, sq_distance, threshold
        cdef Entries row
        cdef real* out
        cdef intp i, j, n_ambiguous, k = self.centers.n
        with nogil:
            for i in range(dots.shape[0]):
                row, out = get_row(self.rows, first + i), &dots[i, 0]
                norm, n_ambiguous = compute_sq_norm(row, 1), 0
                for j in range(k):
                    sq_distance = (norm + self.norms[j].high) - 2 * out[j]
                    threshold = min_ratio * (norm + self.norms[j].high)
                    n_ambiguous += sq_distance < threshold
                    out[j] = -1 if sq_distance < threshold else sq_distance
                for j in range(k if n_ambiguous else 0):
                    if out[j] < 0:
                        out[j] = self.recompute_sq_distance(row, j)
                for j in range(k):
                    if real is float:
                        out[j] = (sqrtf(out[j]) if take_sqrt else out[j]) * <float>factor
                    else:
                        out[j] = (sqrt(out[j]) if take_sqrt else out[j]) * factor

    cdef inline double recompute_sq_distance(self, Entries row, intp j) noexcept nogil:
        """Use binary search only if center j has at least 8 times as many entries as `row`."""
        cdef Entries center = get_row(self.centers, j)
        if center.stop - center.start < 8 * (row.stop - row.start):
            return merge_sq_distance(row, center, 1)
        return compute_sq_distance(row, make_center(center, self.norms[j]))
