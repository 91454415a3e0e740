# The transposed tile, for small k or d: W rows are scored against one center at a time. This uses
# every lane and needs no cross-lane reduction, but yields only the two smallest scores. Ambiguous
# rows fall back to the tile kernel.
# uses: argmin
from common.top2 cimport *
from dense.batch cimport *


cdef inline const float* get_lane(const PackedCenters* packed, intp position) noexcept nogil:
    """Return a pointer to a center's first float32 value. Its values have stride W."""
    return <const float*>packed.values + <size_t>position // W * W * packed.d + <size_t>position % W


cdef inline Top2 score_centers(
    Top2 top2, const PackedCenters* packed, const float* row_panel, intp first, intp n_quads
) noexcept nogil:
    """Score 4 * n_quads <= 12 centers from position `first`, excluding the rows' norms."""
    cdef const float* values[3]
    cdef vf sums[12]
    cdef vf column
    cdef intp t, c
    for c in range(n_quads):
        values[c] = get_lane(packed, first + 4 * c)
    for c in range(4 * n_quads):
        sums[c] = vf_splat(packed.norms[first + c])
    for t in range(packed.d):
        column = vf_load(row_panel + t * W)
        for c in range(4 * n_quads):
            sums[c] = vf_fma(column, vf_splat(values[c // 4][t * W + c % 4]), sums[c])
    for c in range(4 * n_quads):
        top2 = top2_update(top2, sums[c], vi_splat(first + c))
    return top2


cdef inline unsigned argmin_by_rows(Batch* batch, const float* row_panel) noexcept nogil:
    """Label `row_panel` as the batch's first W rows. Return a mask of the ambiguous rows."""
    cdef const PackedCenters* packed = batch.packed
    cdef vf norms = vf_load(row_panel + packed.d * W)
    cdef Top2 best = empty_top2()
    cdef intp first = 0
    while packed.k - first > 12:
        best = score_centers(best, packed, row_panel, first, 2)
        first += 8
    if packed.k - first > 8:  # four accumulators would be latency-bound
        best = score_centers(best, packed, row_panel, first, 3)
    elif packed.k - first > 4:
        best = score_centers(best, packed, row_panel, first, 2)
    else:
        best = score_centers(best, packed, row_panel, first, 1)
    best.first, best.second = best.first + norms, best.second + norms
    return store_bounds(batch, 0, best, norms, vf_splat(MIN_MARGIN))
