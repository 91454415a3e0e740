# Sparse centers from sparse sums.
# uses: common/costs common/parallel exact matrix
from common.loop cimport *
from common.norms cimport *
from sparse.rows cimport *


cdef class SparseMeans(ParallelKernel):
    """Centers from sums: rounded to the old centers' dtype, and without zeros."""

    cdef SparseMatrix sums, old
    cdef const double* weights
    cdef double scale
    cdef bint cosine
    cdef Divisor* divisors
    cdef double* shifts
    cdef int64_t* starts
    cdef int64_t* sizes
    cdef int* terms
    cdef void* values

    def __init__(self, pool):
        self.pool = pool

    def compute_means(self, sums, weights, old, double scale, bint cosine):
        """Return the new centers' (data, indices, indptr), and the sum of their squared shifts."""
        self.sums, self.old = SparseMatrix(sums), SparseMatrix(old, scale)
        self.weights = <const double*>self.borrow_array(weights, np.float64)
        self.scale, self.cosine = scale, cosine
        cdef intp k = self.sums.csr.n
        sizes, shifts = np.zeros(k + 1, np.int64), np.empty(k)
        self.sizes = <int64_t*>self.borrow_array(sizes, np.int64)
        self.shifts = <double*>self.borrow_array(shifts, np.float64)
        self.divisors = <Divisor*>self.alloc_empty(sizeof(Divisor) * k)
        self.parallel_for_auto(
            <Task>SparseMeans.count_entries, k, estimate_cost(INSPECT, 1, self.sums.csr.size)
        )
        starts = np.cumsum(sizes)
        values, terms = np.empty(starts[k], old.dtype), np.empty(starts[k], np.int32)
        self.values = self.borrow_array(values, old.dtype)
        self.terms = <int*>self.borrow_array(terms, np.int32)
        self.starts = <int64_t*>self.borrow_array(starts, np.int64)
        self.parallel_for_auto(
            <Task>SparseMeans.write_centers, k, estimate_cost(SCATTER, 1, self.sums.csr.size)
        )
        return (values, terms, starts), float(shifts.sum())

    cdef void count_entries(self, intp start, intp stop, void* _) noexcept nogil:
        cdef const double* totals = <const double*>self.sums.csr.values
        cdef Entries row
        cdef intp j, p, size
        for j in range(start, stop):
            row, size = get_row(&self.sums.csr, j), 0
            for p in range(row.start, row.stop):
                size += totals[p] != 0
            self.divisors[j] = make_divisor(
                totals + row.start, row.stop - row.start, self.weights[j], self.scale, self.cosine
            )
            row = get_row(&self.old.csr, j)
            self.sizes[j + 1] = size if self.divisors[j].size else row.stop - row.start

    cdef void write_centers(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Csr centers = self.old.csr
        cdef Entries old, new
        cdef intp j
        centers.values, centers.terms, centers.wide_indices = self.values, self.terms, False
        for j in range(start, stop):
            old = get_row(&self.old.csr, j)
            new = Entries(&centers, self.starts[j], self.starts[j + 1], self.scale)
            if centers.wide_values:
                write_center(self, j, <double*>self.values + new.start)
            else:
                write_center(self, j, <float*>self.values + new.start)
            self.shifts[j] = compute_sq_shift(new, old)


cdef void write_center(SparseMeans kernel, intp j, real* values) noexcept nogil:
    cdef Csr sums = kernel.sums.csr
    cdef Entries row = get_row(&sums, j)
    cdef int* terms = kernel.terms + kernel.starts[j]
    cdef const double* totals = <const double*>sums.values
    cdef real buffer[WD]
    cdef Divisor divisor = kernel.divisors[j]
    cdef intp p, run_length, index = 0, size = kernel.starts[j + 1] - kernel.starts[j]
    cdef intp length = row.stop - row.start
    if not divisor.size:  # a zero sum leaves the center unchanged
        row = get_row(&kernel.old.csr, j)
        memcpy(values, get_values_ptr(row), sizeof(real) * size)
        for p in range(size):
            terms[p] = get_term(row, row.start + p)
        return
    while size - index >= WD:  # up to the next zero, which is skipped
        store_reals(values + index, divide_totals(vd_load(totals + row.start), divisor))
        if sums.wide_indices:
            for p in range(WD):
                terms[index + p] = get_term(row, row.start + p)
        else:
            memcpy(terms + index, get_terms_ptr(row), 4 * WD)
        run_length = first_bit(~vd_nonzero(vd_abs(vd_load(totals + row.start))))
        if size == length:  # no zeros: avoid a data dependency on `run_length`
            index, row.start = index + WD, row.start + WD
        else:
            index, row.start = index + run_length, row.start + run_length + (run_length < WD)
    for p in range(row.start, row.stop):
        if totals[p] != 0:
            store_reals(&buffer[0], divide_totals(vd_splat(totals[p]), divisor))
            values[index], terms[index] = buffer[0], get_term(row, p)
            index += 1


cdef inline double compute_sq_shift(Entries new, Entries old) noexcept nogil:
    """A vectorized `merge_sq_distance` for rows whose terms are nearly identical."""
    cdef vd difference, sq_differences = vd_splat(0)
    cdef double total = 0
    cdef intp v, run_length
    while min(new.stop - new.start, old.stop - old.start) > W and not old.csr.wide_indices:
        run_length = first_bit(
            1u << W | vi_ne(vi_load(get_terms_ptr(new)), vi_load(get_terms_ptr(old)))
        )
        for v in range(W // WD):
            difference = load_values(new, new.start + v * WD) - load_values(old, old.start + v * WD)
            difference = vd_first(difference, max(run_length - v * WD, 0))
            sq_differences = vd_fma(difference, difference, sq_differences)
        new.start += run_length
        old.start += run_length
        total += pop_sq_difference(&new, &old, 1)
    return total + vd_total(sq_differences) + merge_sq_distance(new, old, 1)
