# k-means++ on narrow rows: one row per lane, scored against every candidate.
# uses: by_rows common/costs common/kmeanspp kmeanspp matrix row_panels
from common.result_blocks cimport *
from dense.packed cimport *

cdef enum:
    ROW_PANELS = 4  # times two candidates: as many accumulators as the tile uses

cdef struct NarrowScratch:
    Estimate estimate
    float* buffer  # for ROW_PANELS row panels


cdef class NarrowKMeansPP(DenseKMeansPP):
    cdef RowPanels row_panels

    def __init__(self, DenseMatrix matrix, min_sq_dist, weights, pool, bint caches_f32_rows):
        self.init_state(min_sq_dist, weights, pool)
        self.init_packed(matrix, False)
        if caches_f32_rows:
            cache_row_panels(&self.row_panels, self, matrix, GAIN_BLOCK * self.n_blocks)

    cdef void* alloc_scratch(self) except? NULL:
        cdef NarrowScratch* state = <NarrowScratch*>self.alloc_zeros(sizeof(NarrowScratch))
        state.buffer = <float*>self.alloc_empty(4 * W * ROW_PANELS * (self.packed.width + 1))
        return state

    cdef Estimate estimate_gains(self) except *:
        self.filter_cost = estimate_cost(SCORE, max(self.n_candidates, 8), self.rows.d)
        if not (self.row_panels.values and self.row_panels.loaded[0]):
            self.filter_cost += self.measure_cost / 3
        return DenseKMeansPP.estimate_gains(self)

    cdef const float* get_row_panels(self, intp first, float* buffer) noexcept nogil:
        """Return ROW_PANELS contiguous row panels, starting at row `first`."""
        cdef const float* row_panel = NULL
        cdef intp v, size = W * (self.rows.d + 1)
        for v in range(ROW_PANELS):
            row_panel = get_row_panel(
                &self.packed, self.rows, self.row_panels, first + v * W, buffer + v * size
            )
        return row_panel - (ROW_PANELS - 1) * size

    cdef void filter_block(self, intp start, intp stop, void* scratch) noexcept nogil:
        """By the margin in packed.pxd, sq_radius - score exceeds a row's gain by less than 2
        (f - 1) sq_radius + f norm_error_factor norm, where f is sq_upper_factor."""
        cdef NarrowScratch* state = <NarrowScratch*>scratch
        cdef PackedCenters packed = self.packed
        cdef Thresholds thresholds
        cdef vf gains[TRIALS]
        cdef vi marks[ROW_PANELS]
        cdef vf error, errors = vf_splat(0)
        cdef float tolerance = packed.sq_upper_factor * packed.norm_error_factor
        cdef const float* row_panels
        cdef intp group, first, c, v, d = packed.d
        self.load_thresholds(start, stop - start, &thresholds)
        for c in range(round_up(packed.k, 2)):
            gains[c] = vf_splat(0)
        for group in range(ceil_div(stop - start, ROW_PANELS * W)):
            first = group * ROW_PANELS * W
            row_panels = self.get_row_panels(start + first, state.buffer)
            for v in range(ROW_PANELS):
                marks[v] = vi_splat(0)
            for c in range(ceil_div(packed.k, 2)):
                score_pair(&packed, 2 * c, row_panels, &thresholds, first, gains + 2 * c, marks)
            for v in range(ROW_PANELS):
                vi_store_shorts(self.improves + start + first + v * W, marks[v])
                error = vf_load(thresholds.weights + first + v * W) * vf_fma(
                    vf_load(thresholds.sq_radius + first + v * W),
                    vf_splat(2 * (packed.sq_upper_factor - 1)),
                    vf_load(row_panels + (v * (d + 1) + d) * W) * vf_splat(tolerance),
                )
                errors = vf_where_less(vf_splat(0), vf_from_int(marks[v]), errors + error, errors)
        cdef double gain, factor = self.convert_from_f32(1), max_error = factor * vf_total(errors)
        for c in range(packed.k):
            gain = factor * vf_total(gains[c])
            state.estimate.high[c] += gain
            state.estimate.low[c] += max(gain - max_error, 0.0)


cdef inline void score_pair(
    const PackedCenters* packed, intp c, const float* row_panels, const Thresholds* thresholds,
    intp first, vf* gains, vi* marks,
) noexcept nogil:
    """Add to the gains of candidates c and c + 1, and mark the rows that they may improve."""
    cdef const float* values = get_lane(packed, c)
    cdef vf sums[ROW_PANELS][2]
    cdef vf column, threshold, gain
    cdef intp t, v, j, d = packed.d
    for v in range(ROW_PANELS):
        for j in range(2):
            sums[v][j] = vf_splat(packed.norms[c + j])
    for t in range(d):
        for v in range(ROW_PANELS):
            column = vf_load(row_panels + (v * (d + 1) + t) * W)
            for j in range(2):
                sums[v][j] = vf_fma(column, vf_splat(values[t * W + j]), sums[v][j])
    for v in range(ROW_PANELS):
        threshold = vf_load(thresholds.sq_radius + first + v * W)
        threshold = threshold - vf_load(row_panels + (v * (d + 1) + d) * W)
        for j in range(2):
            gain = vf_max(threshold - sums[v][j], vf_splat(0))
            gains[j] = vf_fma(gain, vf_load(thresholds.weights + first + v * W), gains[j])
            marks[v] = vi_where_less(vf_splat(0), gain, marks[v] | vi_splat(1 << c + j), marks[v])
