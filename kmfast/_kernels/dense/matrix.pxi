# A dense matrix, its 8-bit copy, and the map that takes its rows to float32.
# uses: common/memory exact layout
from dense.packed cimport *

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_IsContiguous

cdef enum:
    # NumPy type numbers. Except for float16, the supported types are <= DOUBLE_TYPE_NUM.
    DOUBLE_TYPE_NUM = 12
    HALF_TYPE_NUM = 23
    OUTLIER_RATIO = 1 << 10  # rows above this multiple of the typical size do not affect the origin
    # If the maximum value exceeds 2 ** CLAMPED_RANGE times the typical size, the map to float32
    # clamps, and scales that size to 2 ** TYPICAL_EXPONENT.
    CLAMPED_RANGE = 44
    TYPICAL_EXPONENT = 12


cdef Kind init_native_rows(X, DenseRows* rows) except *:
    """Set `rows.kind` and, if vector loads can read X directly, the data pointer and shape."""
    cdef Py_buffer view
    rows.kind = OTHER
    cdef int type_num = X.dtype.num
    if type_num > DOUBLE_TYPE_NUM and type_num != HALF_TYPE_NUM:  # may lack the buffer protocol
        return OTHER
    PyObject_GetBuffer(X, &view, PyBUF_RECORDS_RO)
    cdef char code = 0 if view.format[1] else view.format[0]  # unaligned or swapped: 2 characters
    if code in b"fdeB" and PyBuffer_IsContiguous(&view, b"C"):
        rows.kind = (
            FLOAT32 if code == b"f" else FLOAT64 if code == b"d" else UINT8 if code == b"B"
            else FLOAT16
        )
        rows.data = <const char*>view.buf
        if view.ndim == 2:
            rows.n, rows.d = view.shape[0], view.shape[1]
            rows.stride = rows.extent = rows.cost = rows.d * view.itemsize
    PyBuffer_Release(&view)
    return rows.kind


def is_native(X):
    """Whether vector loads can read X without conversion."""
    cdef DenseRows rows
    return init_native_rows(X, &rows) != OTHER


def get_quantized_row_bytes(intp d):
    """Return the bytes per row of an 8-bit copy."""
    return get_code_stride(d) + 1


cdef int copy_tail(DenseRows* rows, Memory memory) except -1:
    rows.n_direct = rows.n if rows.layout else max(0, rows.n - ceil_div(W, rows.d))
    cdef intp size = (rows.n - rows.n_direct) * rows.stride
    cdef char* tail = <char*>memory.alloc_empty(size + 8 * W)
    memset(tail + size, 0, 8 * W)
    rows.tail = <const char*>memcpy(tail, rows.data + rows.n_direct * rows.stride, size)
    return 0


cdef class DenseMatrix(Memory):
    """A real matrix as the kernels read it."""

    cdef DenseRows rows
    cdef Affine affine
    cdef double magnitude
    cdef Int8Copy codes
    cdef bint contains_outliers

    def __init__(self, X, double scale=1, double magnitude=1, inverse_norms=None, weights=None):
        cdef DenseRows* rows = &self.rows
        self.retained.append(X)
        if init_native_rows(X, rows) == OTHER:
            rows.n, rows.d = X.shape
            rows.data, rows.layout = <const char*><uintptr_t>X.ctypes.data, make_layout(X, self)
            rows.stride, rows.cost = X.strides[0], 24 * rows.d
            rows.extent = rows.d * rows.layout.step if rows.layout.step == X.itemsize else 1
        copy_tail(rows, self)
        rows.scale = scale
        rows.inverse_norms = <const double*>self.borrow_array(inverse_norms, np.float64, rows.n)
        rows.weights = <const double*>self.borrow_array(weights, np.float64, rows.n)
        self.magnitude = magnitude

    @property
    def has_outliers(self):
        """Whether the maximum value exceeds OUTLIER_RATIO times the typical row size."""
        self.find_affine()
        return self.contains_outliers

    def cache_quantized_rows(self):
        """Allocate an 8-bit copy, so that the filter quantizes each row only once."""
        if not self.codes.rows:
            self.codes.rows = <char*>self.alloc_empty(
                self.rows.n * get_code_stride(self.rows.d) + 4 * W
            )
            self.codes.quantized = <uint8_t*>self.alloc_zeros(self.rows.n)

    cdef Affine find_affine(self) except *:
        """Return the map whose origin is the mean of a row sample, excluding outliers."""
        if self.affine.origin:
            return self.affine
        cdef intp size = 8 * round_up(self.rows.d, W)
        cdef double* mean = <double*>self.alloc_zeros(size)
        cdef double* origin = <double*>self.alloc_zeros(size)
        cdef Row sample[ORIGIN_SAMPLE_ROWS]
        cdef intp i, count = sample_weighted_rows(&self.rows, sample)
        cdef double sizes[ORIGIN_SAMPLE_ROWS]
        cdef double total = 0
        memset(sizes, 0, sizeof(sizes))
        for i in range(count):
            sizes[i] = vd_total(add_row(sample[i], 1.0 / count, mean)) * count
        cdef double typical = compute_typical_size(sizes, count, self.magnitude)
        if typical:
            count = filter_sample(
                sample, sizes, count, OUTLIER_RATIO * typical, memset(mean, 0, size)
            )
        for i in range(count):
            sizes[i] = compute_sq_distance(sample[i], mean, 1)
            total += sizes[i]
        filter_sample(sample, sizes, count, 4 * total / count, origin)
        self.contains_outliers = typical and OUTLIER_RATIO * typical < self.magnitude
        if typical and typical < ldexp(self.magnitude, -CLAMPED_RANGE):
            # The limit keeps `PackedCenters.underflow` finite.
            total = min(get_power_of_two(typical, TYPICAL_EXPONENT), ldexp(1, 600))
            self.affine = Affine(origin, total, NULL, True)
        else:
            self.affine = self.make_affine(origin)
        return self.affine

    cdef Affine make_affine(self, double* origin) except *:
        """Return the map with this `origin`, which is rounded in place."""
        cdef Affine affine = Affine(
            origin, get_power_of_two(self.magnitude, F32_EXPONENT), NULL, False
        )
        cdef intp t
        if self.rows.scale == 1 and not self.rows.inverse_norms and 1e-30 < affine.scale < 1e30:
            affine.shift = <float*>self.alloc_zeros(4 * round_up(self.rows.d, W))
            for t in range(self.rows.d):
                (<float*>affine.shift)[t] = -origin[t] * affine.scale
                origin[t] = -affine.shift[t] / affine.scale
        return affine


cdef intp sample_weighted_rows(const DenseRows* rows, Row* sample) noexcept nogil:
    """Take the first weighted row in each of ORIGIN_SAMPLE_ROWS ranges; return the count."""
    cdef intp part, i, count = 0, n_parts = min(rows.n, <intp>ORIGIN_SAMPLE_ROWS)
    for part in range(n_parts):
        for i in range(part * rows.n // n_parts, (part + 1) * rows.n // n_parts):
            if get_weight(rows, i):
                sample[count], count = get_row(rows, i), count + 1
                break
    if n_parts and not count:
        sample[0], count = get_row(rows, 0), 1
    return count


cdef double compute_typical_size(const double* sizes, intp count, double magnitude) noexcept nogil:
    """The lower quartile of the positive `sizes`; 0 if none is below magnitude / OUTLIER_RATIO."""
    cdef intp i, other, rank, n_zeros = 0
    cdef bint has_small_row = False
    for i in range(count):
        n_zeros += sizes[i] == 0
        has_small_row |= 0 < sizes[i] < magnitude / OUTLIER_RATIO
    for i in range(count if has_small_row else 0):
        rank = 0
        for other in range(count):
            rank += (sizes[other] < sizes[i]) | (sizes[other] == sizes[i]) & (other < i)
        if rank == n_zeros + (count - n_zeros) // 4:
            return sizes[i] if sizes[i] < INFINITY else 0
    return 0


cdef intp filter_sample(
    Row* sample, const double* sizes, intp count, double max_size, void* mean
) noexcept nogil:
    """Filter `sample` by size <= `max_size` and accumulate its `mean`; return the new count."""
    cdef intp i, n_selected = 0
    for i in range(count):
        sample[n_selected] = sample[i]
        n_selected += sizes[i] <= max_size
    for i in range(n_selected):
        add_row(sample[i], 1.0 / n_selected, <double*>mean)
    return n_selected


cdef Affine make_identity_affine(Memory memory, intp d) except *:
    """For rows that are in float32 units already."""
    cdef intp width = round_up(d, W)
    return Affine(
        <double*>memory.alloc_zeros(8 * width), 1, <float*>memory.alloc_zeros(4 * width), False
    )
