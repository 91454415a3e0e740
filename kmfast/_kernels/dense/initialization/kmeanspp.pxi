# k-means++ on dense rows: the base class of the narrow and wide filters.
# uses: common/costs common/kmeanspp exact matrix packing
from common.result_blocks cimport *
from dense.packed cimport *

cdef extern from *:
    const float MIN_SQ_RADIUS "0x1p-70f"  # covers MIN_MARGIN at any distance

cdef struct Thresholds:
    # A block's rows in float32.
    float sq_radius[GAIN_BLOCK]  # slightly above `min_sq_dist`; -inf past the last row
    float weights[GAIN_BLOCK]


cdef class DenseKMeansPP(KMeansPP):
    cdef DenseMatrix matrix
    cdef const DenseRows* rows
    cdef PackedCenters packed
    cdef float* pack_buffer
    cdef bint unbounded  # whether a row's distance is large enough for clamping to affect it

    cdef int init_packed(self, DenseMatrix matrix, bint quantized) except -1:
        self.matrix, self.rows = matrix, &matrix.rows
        make_packed(&self.packed, self, TRIALS, matrix, quantized, False)
        self.packed.points = <double*>self.alloc_zeros(8 * TRIALS * self.packed.width)
        self.pack_buffer = <float*>self.alloc_zeros(8 * self.packed.width)
        self.measure_cost = estimate_cost(EXACT_DISTANCE, 1, self.rows.cost)
        # Even a weight that float32 flushes to zero loses less than 2 ** -20 in float32 units.
        self.underflow += self.convert_from_f32(ldexp(self.n, -20))
        return 0

    cdef int offer_candidates(self) except -1:
        cdef intp c
        fill_floats(self.packed.norms, TRIALS, INFINITY)
        for c in range(self.n_candidates):
            to_f64(get_row(self.rows, self.candidates[c]), <double*>get_point(&self.packed, c))
            pack_center(&self.packed, c, get_row(self.rows, self.candidates[c]), self.pack_buffer)
        self.packed.k, self.packed.count = self.n_candidates, ceil_div(self.n_candidates, W)
        finish_packing(&self.packed)
        return 0

    cdef Estimate estimate_gains(self) except *:
        self.unbounded = False
        cdef Estimate gains = KMeansPP.estimate_gains(self)
        cdef intp c
        for c in range(self.n_candidates if self.unbounded else 0):
            gains.low[c], gains.high[c] = 0, INFINITY
        return gains

    cdef inline double convert_from_f32(self, double sq_distance) noexcept nogil:
        return sq_distance / (self.packed.affine.scale * self.packed.affine.scale)

    cdef inline void load_thresholds(
        self, intp start, intp count, Thresholds* thresholds
    ) noexcept nogil:
        cdef const double* min_sq_dist = self.min_sq_dist + start
        cdef const double* weights = self.weights
        cdef double scale = self.packed.affine.scale, factor = scale * scale * ROUND_UP * ROUND_UP
        cdef intp r
        for r in range(count):
            thresholds.sq_radius[r] = <float>(min_sq_dist[r] * factor) + MIN_SQ_RADIUS
        for r in range(count if self.packed.affine.clamps else 0):
            if thresholds.sq_radius[r] > MAX_UNCLAMPED_DISTANCE * MAX_UNCLAMPED_DISTANCE:
                thresholds.sq_radius[r], self.unbounded = INFINITY, True
        fill_floats(thresholds.sq_radius + count, GAIN_BLOCK - count, -INFINITY)
        fill_floats(thresholds.weights, GAIN_BLOCK, 1)
        for r in range(count if weights else 0):
            thresholds.weights[r] = weights[start + r]

    cdef void compute_sq_distances(
        self, intp start, const int* rows, intp count, intp candidate, double* sq_distances
    ) noexcept nogil:
        cdef DenseRows dense_rows = self.rows[0]
        cdef const double* point = get_point(&self.packed, candidate)
        cdef intp r, prefetch_distance = get_prefetch_rows(&dense_rows)
        for r in range(min(prefetch_distance, count)):
            prefetch_row(&dense_rows, start + rows[r])
        for r in range(count):
            prefetch_row(&dense_rows, start + rows[min(r + prefetch_distance, count - 1)])
            sq_distances[r] = compute_sq_distance(get_row(&dense_rows, start + rows[r]), point, 1)
