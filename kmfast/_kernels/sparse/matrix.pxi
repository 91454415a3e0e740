# The kernels' view of a CSR matrix.
# uses: common/memory
from sparse.rows cimport *


cdef class SparseMatrix(Memory):
    """Wraps a validated, canonical CSR matrix in a Csr struct."""

    cdef Csr csr
    cdef double magnitude

    def __init__(self, X, double scale=1, double magnitude=1, inverse_norms=None, weights=None):
        cdef Csr* csr = &self.csr
        csr.n, csr.d = X.shape
        csr.wide_values, csr.wide_indices = X.data.itemsize == 8, X.indptr.itemsize == 8
        csr.values = self.borrow_array(X.data, np.float64 if csr.wide_values else np.float32)
        csr.terms = self.borrow_array(X.indices, X.indptr.dtype)
        csr.starts = self.borrow_array(X.indptr, np.int64 if csr.wide_indices else np.int32)
        csr.scale = scale
        csr.inverse_norms = <const double*>self.borrow_array(inverse_norms, np.float64, csr.n)
        csr.weights = <const double*>self.borrow_array(weights, np.float64, csr.n)
        self.magnitude, csr.size = magnitude, get_index(csr, csr.starts, csr.n)
        csr.prefetch_length = round_up(3 * csr.size // (2 * csr.n + 1) + 1, 16)

    cdef Csr make_f32_view(self, double f32_scale) noexcept nogil:
        """Native rows' products are summed before scaling, so scales must be in (1e-9, 1e9)."""
        cdef Csr csr = self.csr
        cdef double factor
        cdef intp i
        csr.f32_scale, csr.is_native = f32_scale, not (csr.wide_values or csr.wide_indices)
        for i in range(csr.n if csr.inverse_norms and csr.is_native else 1):
            factor = get_row(&csr, i).scale * f32_scale
            csr.is_native &= (factor == 0) | (factor > 1e-9) & (factor < 1e9)
        return csr

    def take_rows(self, const int64_t[::1] rows):
        """Return the (data, indices, indptr) of `rows`; faster than SciPy for a small batch."""
        cdef intp value_size = 4 << self.csr.wide_values, term_size = 4 << self.csr.wide_indices
        cdef intp r, size, count = len(rows)
        indptr = np.zeros(count + 1, np.int64)
        cdef int64_t* starts = <int64_t*>get_address(indptr)
        cdef Entries row
        for r in range(count):
            row = get_row(&self.csr, rows[r])
            starts[r + 1] = starts[r] + row.stop - row.start
        data = np.empty(starts[count], np.float64 if self.csr.wide_values else np.float32)
        indices = np.empty(starts[count], np.int64 if self.csr.wide_indices else np.int32)
        cdef char* values = <char*>get_address(data)
        cdef char* terms = <char*>get_address(indices)
        with nogil:
            for r in range(count):
                prefetch_entries(&self.csr, rows[min(r + CSR_PREFETCH_ROWS, count - 1)])
                row = get_row(&self.csr, rows[r])
                size = row.stop - row.start
                memcpy(values + starts[r] * value_size, get_values_ptr(row), size * value_size)
                memcpy(terms + starts[r] * term_size, get_terms_ptr(row), size * term_size)
        return data, indices, indptr


cdef intp get_max_row_length(const Csr* csr) noexcept nogil:
    cdef intp i, max_length = 0
    for i in range(csr.n):
        max_length = max(
            max_length, get_index(csr, csr.starts, i + 1) - get_index(csr, csr.starts, i)
        )
    return max_length
