# Initial passes over a compressed matrix: index validation, and inverse norms for cosine.
# uses: common/costs common/memory common/parallel exact matrix
from common.loop cimport *
from common.norms cimport *
from sparse.rows cimport *

ctypedef fused unsigned_index:
    uint32_t
    uint64_t

cdef struct IndexStats:
    uint64_t max_index  # unsigned, so a negative index exceeds all valid ones
    intp n_descents  # entries whose index is not above the one before it in their row


cdef inline void check_rows(
    const unsigned_index* starts, const unsigned_index* terms, intp count, IndexStats* stats
) noexcept nogil:
    """Count descents over all entries without branches, then subtract those at row starts."""
    cdef intp i, p, n_descents = 0, first = starts[0], last = starts[count]
    if first == last:
        return
    cdef unsigned_index max_index = terms[first]
    for p in range(first + 1, last):
        max_index = max(max_index, terms[p])
        n_descents += terms[p] <= terms[p - 1]
    for i in range(count):
        p = starts[i]
        if first < p < <intp>starts[i + 1]:
            n_descents -= terms[p] <= terms[p - 1]
    stats.max_index = max(stats.max_index, <uint64_t>max_index)
    stats.n_descents += n_descents


cdef class Structure(ParallelKernel):
    cdef const char* starts
    cdef const char* terms
    cdef bint wide_indices

    def __init__(self, pool):
        self.pool = pool

    def inspect_structure(self, indptr, indices):
        """Return the max unsigned index and whether all rows ascend. `indptr` must be valid."""
        cdef intp worker, n = len(indptr) - 1, size = len(indices)
        self.starts = <char*>self.borrow_array(indptr, indptr.dtype)
        self.wide_indices = indptr.itemsize == 8
        self.terms = <char*>self.borrow_array(indices, indptr.dtype)
        cdef intp grain = 1 + 64 * CSR_GRAIN * n // (size + 1)
        self.parallel_for(
            <Task>Structure.check_range, n, grain, estimate_cost(COPY, n, 4 * size / (n + 1))
        )
        max_index, n_descents = 0, 0
        for worker in range(self.n_scratch):
            max_index = max(max_index, (<IndexStats*>self.scratch[worker]).max_index)
            n_descents += (<IndexStats*>self.scratch[worker]).n_descents
        return max_index, n_descents == 0

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_zeros(sizeof(IndexStats))

    cdef void check_range(self, intp start, intp stop, IndexStats* stats) noexcept nogil:
        if self.wide_indices:
            check_rows(<uint64_t*>self.starts + start, <uint64_t*>self.terms, stop - start, stats)
        else:
            check_rows(<uint32_t*>self.starts + start, <uint32_t*>self.terms, stop - start, stats)


cdef class InverseNorms(ParallelKernel):
    """Computes 1 / |x| for each row, or 0 for a zero row."""

    cdef Csr rows
    cdef double* out

    def __init__(self, pool):
        self.pool = pool

    def compute_inverse_norms(self, SparseMatrix matrix):
        out = np.empty(matrix.csr.n)
        self.rows, self.out = matrix.csr, <double*>get_address(out)
        self.parallel_for_auto(
            <Task>InverseNorms.compute_range, self.rows.n, 5 * self.rows.n + self.rows.size
        )
        return out

    cdef void compute_range(self, intp start, intp stop, void* _) noexcept nogil:
        cdef double sq_norm, magnifier
        cdef intp i
        for i in range(start, stop):
            sq_norm = compute_sq_norm(get_row(&self.rows, i), 1)
            magnifier = get_norm_magnifier(sq_norm)
            if magnifier != 1:
                sq_norm = compute_sq_norm(get_row(&self.rows, i), magnifier)
            self.out[i] = invert_norm(sq_norm, magnifier)
