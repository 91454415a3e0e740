# Scoring for small k and large d: dot products along the rows, which need no transposition and use
# every lane. Like `argmin_by_rows`, it yields the two smallest scores.
# uses: argmin
from common.top2 cimport *
from dense.batch cimport *

cdef enum:
    DOT_ROWS = 4
    DOT_CENTERS = 2  # times DOT_ROWS: the same number of accumulators as the tile


cdef inline void compute_dot_tile(
    const float* rows, const float* centers, intp width, float* partials
) noexcept nogil:
    """Write each pair's per-lane partial sums to partials[center][row]."""
    cdef vf sums[DOT_CENTERS][DOT_ROWS]
    cdef intp v, r, c
    for c in range(DOT_CENTERS):
        for r in range(DOT_ROWS):
            sums[c][r] = vf_splat(0)
    for v in range(width // W):
        for c in range(DOT_CENTERS):
            for r in range(DOT_ROWS):
                sums[c][r] = vf_fma(
                    vf_load(rows + r * width + v * W), vf_load(centers + c * width + v * W),
                    sums[c][r],
                )
    for c in range(DOT_CENTERS):
        for r in range(DOT_ROWS):
            vf_store(partials + (c * W + r) * W, sums[c][r])


cdef unsigned argmin_by_dots(
    Batch* batch, const DenseRows* rows, intp prefetch_distance
) noexcept nogil:
    """Label the batch's first W rows. Return a mask of the ambiguous rows."""
    cdef const PackedCenters* packed = batch.packed
    cdef float partials[MAX_DOT_CENTERS * W * W]
    cdef float norms[W]
    cdef float* f32_rows = <float*>batch.buffer
    cdef intp group, r, c, width = packed.width
    for group in range(W // DOT_ROWS):
        for r in range(DOT_ROWS):
            prefetch_row(rows, batch.rows[group * DOT_ROWS + r + prefetch_distance])
            norms[group * DOT_ROWS + r] = long_to_f32(
                get_row(rows, batch.rows[group * DOT_ROWS + r]), packed.affine, f32_rows + r * width
            )
        for c in range(ceil_div(packed.k, DOT_CENTERS)):
            compute_dot_tile(
                f32_rows, packed.center_rows + c * DOT_CENTERS * width, width,
                partials + (c * DOT_CENTERS * W + group * DOT_ROWS) * W,
            )
    cdef vf scaled_norms = vf_load(norms) * vf_splat(packed.norm_factor)
    cdef Top2 best = empty_top2()
    for c in range(packed.k):
        best = top2_update(
            best, fold_lanes(partials + c * W * W, True) + vf_splat(packed.norms[c]), vi_splat(c)
        )
    best.first, best.second = best.first + scaled_norms, best.second + scaled_norms
    return store_bounds(batch, 0, best, scaled_norms, vf_splat(MIN_MARGIN))
