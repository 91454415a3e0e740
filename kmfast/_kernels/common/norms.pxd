# Norms and means without overflow or underflow, for dense and sparse rows.
from common.base cimport *

cdef struct Divisor:
    # A center is its sum / size * factor. If size == 0, the center is unchanged.
    double size, factor


cdef inline double get_norm_magnifier(double sq_norm) noexcept nogil:
    """Return the scale with which to recompute an underflowed or overflowed `sq_norm`, else 1."""
    if sq_norm < MIN_SQUARE:
        return ldexp(1, 600)
    return 1 if sq_norm < INFINITY else ldexp(1, -600)


cdef inline double invert_norm(double sq_norm, double magnifier) noexcept nogil:
    cdef double inverse = magnifier / sqrt(sq_norm) if sq_norm > 0 else 0
    return inverse if inverse < INFINITY else 0


cdef inline Divisor make_divisor(
    const double* totals, intp n, double weight, double scale, bint cosine
) noexcept nogil:
    """Return the divisor: `weight`, or under cosine the norm of `totals`."""
    if not (cosine and weight):
        return Divisor(weight, 1 / scale)
    cdef double sq_norm = 0, magnifier
    cdef intp t
    for t in range(n):
        sq_norm += totals[t] * totals[t]
    magnifier = get_norm_magnifier(sq_norm)
    if magnifier != 1:
        sq_norm = 0
        for t in range(n):
            sq_norm += (totals[t] * magnifier) * (totals[t] * magnifier)
    return Divisor(sqrt(sq_norm), magnifier)


cdef inline vd divide_totals(vd totals, Divisor divisor) noexcept nogil:
    """Return center values, clamped to +-DBL_MAX so that rounding cannot overflow."""
    cdef vd means = totals / vd_splat(divisor.size) * vd_splat(divisor.factor)
    return -vd_max(-vd_max(means, vd_splat(-DBL_MAX)), vd_splat(-DBL_MAX))


cdef inline vd load_reals(const real* values) noexcept nogil:
    if real is float:
        return vd_load_floats(values)
    else:
        return vd_load(values)


cdef inline void store_reals(real* values, vd lanes) noexcept nogil:
    if real is float:
        vd_store_floats(values, lanes)
    else:
        vd_store(values, lanes)


cdef inline double vd_reduce_max(vd values) noexcept nogil:
    cdef double lanes[WD]
    cdef intp lane, half = WD // 2
    vd_store(lanes, values)
    while half:
        for lane in range(half):
            lanes[lane] = max(lanes[lane], lanes[lane + half])
        half //= 2
    return lanes[0]


cdef inline double mask_value(bint condition, double value) noexcept nogil:
    """Return `value` if `condition`, else 0. Compilers emit a branch for the product form."""
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    bits &= -<int64_t>condition
    memcpy(&value, &bits, 8)
    return value
