# The types, constants and utility functions that every kernel uses.

from libc.float cimport DBL_MAX, FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, NAN, exp, expm1, fabs, fabsf, frexp, isnan, ldexp, sqrt, sqrtf
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset

from simd cimport *

ctypedef Py_ssize_t intp

ctypedef fused real:
    float
    double

cdef enum:
    CACHE_LINE_BYTES = 64
    PREFETCH_BYTES = 4096  # max per row; the hardware prefetcher loads the remainder
    VALUES_GRAIN = 1 << 16  # values per task, in a loop that reads each once

cdef extern from *:
    # Factors that bound the rounding error of several float32 operations from above and below.
    const float ROUND_UP "(1 + 0x1p-21f)"
    const float ROUND_DOWN "(1 - 0x1p-21f)"
    # Squared distances below MIN_SQUARE may have underflowed, and are recomputed with the
    # differences scaled by MAGNIFICATION.
    const double MIN_SQUARE "0x1p-800"
    const double MAGNIFICATION "0x1p600"


cdef inline intp ceil_div(intp size, intp step) noexcept nogil:
    return <size_t>(size + step - 1) // <size_t>step


cdef inline intp round_up(intp size, intp step) noexcept nogil:
    return ceil_div(size, step) * step


cdef inline unsigned make_lane_mask(intp n) noexcept nogil:
    return (1u << min(n, <intp>W)) - 1


cdef inline void fill_floats(float* values, intp n, float value) noexcept nogil:
    cdef intp i
    for i in range(n):
        values[i] = value


cdef inline intp append_lanes(int* out, intp count, intp start, unsigned bits) noexcept nogil:
    """Append start + lane for each set bit, without a branch. `out` needs W padding slots."""
    vi_pack(out + count, vi_splat(start) + vi_lanes(), bits)
    return count + count_bits(bits)


cdef inline void prefetch_bytes(const void* start, intp size) noexcept nogil:
    cdef const char* line = <const char*>start
    cdef const char* last = line + min(size, <intp>PREFETCH_BYTES) - 1
    while line < last:
        prefetch(line)
        line += CACHE_LINE_BYTES
    prefetch(last)


cdef inline double get_power_of_two(double magnitude, int exponent) noexcept nogil:
    """Return the power of two that scales `magnitude` to just below 2 ** exponent."""
    cdef int current_exponent
    frexp(magnitude, &current_exponent)
    return ldexp(1, min(exponent - current_exponent, 1000))
