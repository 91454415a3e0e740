# Statistics of the input: the maximum absolute value, and row norms for the cosine metric.
# uses: common/costs common/memory common/parallel exact matrix
from common.loop cimport *
from common.norms cimport *
from dense.rows cimport *

ctypedef fused pattern:
    int16_t
    int32_t
    int64_t


cdef inline int64_t find_max_abs_bits(const pattern* values, intp n) noexcept nogil:
    """Without the sign bit, floats sort as their bit patterns do, with infinity and NaN last."""
    cdef pattern max_bits = 0, mask = <pattern>((<uint64_t>1 << 8 * sizeof(pattern) - 1) - 1)
    cdef intp i
    for i in range(n):
        max_bits = max(max_bits, <pattern>(values[i] & mask))
    return max_bits


cdef class Magnitude(ParallelKernel):
    """The largest absolute value in a float array, which is not finite if any value is not."""

    cdef const char* data
    cdef intp itemsize

    def __init__(self, pool):
        self.pool = pool

    def compute_magnitude(self, values):
        self.data, self.itemsize = <const char*>get_address(values), values.itemsize
        self.parallel_for(
            <Task>Magnitude.scan_values, values.size, VALUES_GRAIN,
            estimate_cost(LOAD, 1, values.nbytes),
        )
        cdef int64_t bits = 0
        cdef intp worker
        for worker in range(self.n_scratch):
            bits = max(bits, (<int64_t*>self.scratch[worker])[0])
        cdef char[8] raw
        memcpy(raw, &bits, 8)  # the low bytes come first on every supported CPU
        return float(np.frombuffer(raw[:self.itemsize], values.dtype)[0])

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_zeros(8)

    cdef void scan_values(self, intp start, intp stop, int64_t* max_bits) noexcept nogil:
        cdef const char* values = self.data + start * self.itemsize
        cdef int64_t bits
        if self.itemsize == 2:
            bits = find_max_abs_bits(<const int16_t*>values, stop - start)
        elif self.itemsize == 4:
            bits = find_max_abs_bits(<const int32_t*>values, stop - start)
        else:
            bits = find_max_abs_bits(<const int64_t*>values, stop - start)
        max_bits[0] = max(max_bits[0], bits)


cdef class InverseNorms(ParallelKernel):
    """1 /

    x

    for each row, or 0 if

    x

    is 0.
    """

    cdef DenseRows rows
    cdef double* origin
    cdef double* out

    def __init__(self, pool):
        self.pool = pool

    def compute_inverse_norms(self, DenseMatrix matrix):
        out = np.empty(matrix.rows.n)
        self.rows, self.out = matrix.rows, <double*>get_address(out)
        self.origin = <double*>self.alloc_zeros(8 * round_up(self.rows.d, W))
        cdef intp n = self.rows.n, d = self.rows.d
        self.parallel_for(
            <Task>InverseNorms.invert_norms, n, ceil_div(VALUES_GRAIN, d),
            estimate_cost(EXACT_DISTANCE, n, 4 * d),
        )
        return out

    cdef void invert_norms(self, intp start, intp stop, void* _) noexcept nogil:
        cdef double sq_norm, magnify
        cdef intp i
        for i in range(start, stop):
            sq_norm = compute_sq_distance(get_row(&self.rows, i), self.origin, 1)
            magnify = get_norm_magnifier(sq_norm)
            if magnify != 1:
                sq_norm = compute_sq_distance(get_row(&self.rows, i), self.origin, magnify)
            self.out[i] = invert_norm(sq_norm, magnify)
