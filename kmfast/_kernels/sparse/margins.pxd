# Error bounds for the float32 scores of sparse centers.
#
# A center's score for a row is s = |c|^2 - 2 x.c, in float32. With m rounded operations per score
# and gamma = exp(m 2^-24) - 1, the error of |x|^2 + s is at most gamma (|c|^2 + 2 |x| |c|). As
# |c|^2 <= 2 |x|^2 + 2 D^2, that is at most gamma (5 |x|^2 + 4 D^2), which depends only on the row.
# The first bound, with the max |c| over all passes, is tighter unless a center is an outlier. The
# min of both bounds is used.
from common.base cimport *

cdef extern from *:
    const float UNDERFLOW "1e-28f"  # upper bound on a score's underflow error

cdef struct Tolerance:
    # Error bounds for W rows, one per lane.
    vf norm, gamma
    vf error  # 5 gamma |x|^2
    vf growth  # at least (1 + 4 gamma) / (1 - 4 gamma)
    vf max_error  # for any center

cdef struct Nearest:
    # The running argmin of the exact distances from one row.
    int center  # or -1
    int n_measured  # distances computed by binary search in the center
    double sq_distance
    double row_sq_norm  # negative until computed


cdef inline Tolerance make_tolerance(vf n_operations, vf norm, float max_norm) noexcept nogil:
    """Build the bounds for rows with squared norms `norm`, and centers with |c| <= `max_norm`."""
    cdef Tolerance tolerance
    # The 16 extra operations cover the conversions and the computation of the limits.
    cdef vf linear = (n_operations + vf_splat(16)) * vf_splat(5.97e-8)
    cdef vf gamma = vf_fma(linear, linear, linear)  # >= exp(linear) - 1 for gamma <= 0.125
    cdef vf overflow = vf_where_less(vf_splat(0.125), gamma, vf_splat(INFINITY), vf_splat(0))
    tolerance.norm, tolerance.gamma = norm, gamma
    tolerance.error = vf_fma(gamma * vf_splat(5), norm, vf_splat(UNDERFLOW))
    tolerance.growth = gamma * vf_fma(gamma, vf_splat(64), vf_splat(8)) + (vf_splat(1) + overflow)
    cdef vf magnitude = vf_splat(max_norm) * vf_fma(vf_sqrt(norm), vf_splat(2), vf_splat(max_norm))
    magnitude = vf_fma(norm, vf_splat(1e-8), magnitude)  # covers ties in float64
    tolerance.max_error = vf_fma(gamma, magnitude, vf_splat(UNDERFLOW)) + overflow
    return tolerance


cdef inline vf get_score_limit(Tolerance tolerance, vf score) noexcept nogil:
    """Return the score above which a center is provably farther than one with `score`."""
    cdef vf sq_distance = vf_max(tolerance.norm + score + tolerance.error, tolerance.error)
    return vf_min(
        sq_distance * tolerance.growth + tolerance.error - tolerance.norm,
        vf_fma(tolerance.max_error, vf_splat(2), score),
    )


cdef inline bint is_candidate(Tolerance tolerance, float score, float best) noexcept nogil:
    """Test whether `score` can tie or beat `best`. All lanes of `tolerance` must be equal."""
    return score <= vf_first_lane(get_score_limit(tolerance, vf_splat(best)))


cdef inline Nearest make_empty_nearest() noexcept nogil:
    return Nearest(-1, 0, INFINITY, -1)


cdef inline float to_f32_weight(double value, double scale) noexcept nogil:
    """Return -2 * value * scale in float32; nonzero whenever `value` is nonzero."""
    cdef float weight = value * (-2 * scale)
    return FLT_MIN if (weight == 0) & (value != 0) else weight
