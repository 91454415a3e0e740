# k-means++ on wide rows: the tile filters the candidates.
# uses: common/costs common/kmeanspp kmeanspp matrix tile
from dense.block cimport *

cdef struct WideScratch:
    Estimate estimate
    Batch batch


cdef class WideKMeansPP(DenseKMeansPP):
    cdef PackedCenters max_layout  # the layout for TRIALS candidates, which sizes the batches

    def __init__(self, DenseMatrix matrix, min_sq_dist, weights, pool, bint quantized):
        self.init_state(min_sq_dist, weights, pool)
        self.init_packed(matrix, quantized)
        self.max_layout = self.packed
        self.filter_cost = estimate_cost(SCORE, TRIALS, self.rows.d / (4 if quantized else 1))

    cdef void* alloc_scratch(self) except? NULL:
        cdef WideScratch* state = <WideScratch*>self.alloc_zeros(sizeof(WideScratch))
        make_batch(&state.batch, self, &self.max_layout, self.n, self.max_layout.count)
        state.batch.packed = &self.packed
        return state

    cdef void filter_block(self, intp start, intp stop, void* scratch) noexcept nogil:
        cdef WideScratch* state = <WideScratch*>scratch
        cdef Batch* batch = &state.batch
        cdef Int8Copy codes = self.matrix.codes
        cdef Thresholds thresholds
        cdef float min_gains[TRIALS]
        cdef float max_gains[TRIALS]
        cdef intp r, c, count = stop - start, n_done = 0
        self.load_thresholds(start, stop - start, &thresholds)
        fill_floats(min_gains, TRIALS, 0)
        fill_floats(max_gains, TRIALS, 0)
        while n_done < count:
            batch.count = 0
            for r in range(n_done, min(count, n_done + batch.capacity)):
                if r + PREFETCH_ROWS < count:
                    prefetch_batch_row(batch, self.rows, codes, start + r + PREFETCH_ROWS)
                load_row(batch, self.rows, codes, start + r)
            score_all(batch)
            for r in range(batch.count):
                c = n_done + r
                self.improves[start + c] = bound_gains(
                    batch, r, thresholds.sq_radius[c], thresholds.weights[c], min_gains, max_gains
                )
            n_done += batch.count
        for c in range(self.n_candidates):
            state.estimate.low[c] += self.convert_from_f32(min_gains[c])
            state.estimate.high[c] += self.convert_from_f32(max_gains[c])


cdef inline unsigned bound_gains(
    const Batch* batch, intp r, float sq_radius, float weight, float* min_gains, float* max_gains
) noexcept nogil:
    """Add row r's gain bounds. Return a bit mask of the candidates that may be nearer."""
    cdef float margin = get_margin(batch, r)
    cdef vf max_score = vf_splat(get_max_score(sqrtf(sq_radius), margin))
    cdef vf scores, lower, upper, high, low, norm = vf_splat(batch.stats[r].norm)
    cdef unsigned mask, marks = 0
    cdef intp v
    for v in range(batch.packed.count):
        scores = vf_load(get_scores(batch, r) + v * W)
        mask = vf_le(scores, max_score) & make_lane_mask(batch.packed.k - v * W)
        if mask:
            marks |= mask << v * W
            lower = vf_max(get_lower_bounds(scores, vf_splat(margin)), vf_splat(0))
            upper = get_upper_bounds(batch.packed, scores, norm, vf_splat(margin))
            high = vf_max(vf_splat(sq_radius) - lower * lower, vf_splat(0))
            low = vf_max(
                vf_splat(sq_radius * (ROUND_DOWN * ROUND_DOWN * ROUND_DOWN)) - upper * upper,
                vf_splat(0),
            )
            vf_store(max_gains + v * W, vf_fma(high, vf_splat(weight), vf_load(max_gains + v * W)))
            vf_store(min_gains + v * W, vf_fma(low, vf_splat(weight), vf_load(min_gains + v * W)))
    return marks
