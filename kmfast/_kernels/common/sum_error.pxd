# The criterion for rebuilding an incrementally updated sum.
from common.base cimport *

cdef enum:
    SUM_STATS_SIZE = 24  # doubles, so that threads share no cache line

cdef struct SumStats:
    # Totals added to ([0]) and removed from ([1]) a cluster's sum since its last rebuild.
    double weight[2]
    double count
    double padding[5]
    double size[2][8]  # lanes that add up to the weighted absolute values


cdef inline bint needs_rebuild(const SumStats* sum_stats) noexcept nogil:
    """Return whether the removed total exceeds 256 times the remainder. Below that ratio, which
    fits rarely exceed, the sum's error is within 8 bits of a rebuilt sum's."""
    cdef double removed = vd_total(vd_load(sum_stats.size[1]))
    return (
        removed > 256 * (vd_total(vd_load(sum_stats.size[0])) - removed)
        or sum_stats.weight[1] > 256 * (sum_stats.weight[0] - sum_stats.weight[1])
    )
