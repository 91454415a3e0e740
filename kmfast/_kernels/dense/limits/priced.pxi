# Scores rows against centers with prices. An item is a row that represents all its duplicates.
# uses: common/costs common/memory common/parallel exact matrix packing tile
from common.loop cimport *
from common.top2 cimport *
from dense.batch cimport *

cdef enum:
    N_CHOICES = 4  # centers listed per item
    PRICED_GRAIN = 1 << 24  # multiplications per task

cdef extern from *:
    const float SCORE_UNDERFLOW "0x1p-70f"  # covers MIN_MARGIN where ROUND_UP does not
    const float MAX_SCORE_ERROR "0.02f"  # relative to the score of an item's second choice


cdef class PricedCenters(ParallelKernel):
    """Scores items against the centers. Each thread's scratch starts with a Batch."""

    cdef DenseMatrix matrix
    cdef const DenseRows* rows
    cdef const int64_t* row_indices  # each item's row
    cdef PackedCenters packed
    cdef intp n, k
    cdef double unit  # a working squared distance of 1, as a score

    cdef int init_centers(
        self, DenseMatrix matrix, pool, row_indices, centers, bint quantized
    ) except -1:
        cdef DenseMatrix center_matrix = DenseMatrix(centers, matrix.rows.scale)
        self.matrix, self.rows, self.pool = matrix, &matrix.rows, pool
        self.row_indices = <int64_t*>self.borrow_array(row_indices, np.int64)
        self.n = len(row_indices)
        self.k = center_matrix.rows.n
        make_packed(&self.packed, self, self.k, matrix, quantized, False)
        self.packed.route, self.packed.center_rows = BY_TILE, NULL
        self.packed.points = <double*>self.alloc_zeros(8 * self.k * self.packed.width)
        self.unit = self.packed.affine.scale * self.packed.affine.scale
        cdef float* buffer = <float*>self.alloc_zeros(8 * self.packed.width)
        cdef intp j
        with nogil:
            for j in range(self.k):
                to_f64(get_row(&center_matrix.rows, j), <double*>get_point(&self.packed, j))
                pack_center(&self.packed, j, get_row(&center_matrix.rows, j), buffer)
        return 0

    cdef void* alloc_scratch(self) except? NULL:
        cdef Batch* batch = <Batch*>self.alloc_zeros(sizeof(Batch))
        make_batch(batch, self, &self.packed, MIN_BATCH_ROWS, self.packed.count)
        return batch

    cdef inline double compute_cost(self, intp item, intp j) noexcept nogil:
        cdef Row row = get_row(self.rows, self.row_indices[item])
        return compute_sq_distance(row, get_point(&self.packed, j), 1)

    cdef double estimate_pass_cost(self) noexcept nogil:
        cdef double score_cost = estimate_cost(SCORE, self.n * (self.k + 2 * W), self.rows.d)
        return score_cost + estimate_cost(LOAD, 2 * self.n, 0)


cdef class PricedScan(PricedCenters):
    """Finds the centers with the minimum squared distance + price."""

    cdef const double* prices
    cdef float* price_scores  # lower bounds on price - min_price, as scores
    cdef double min_price
    cdef bint exact
    cdef int* center_indices
    cdef void* values
    cdef int64_t n_coarse

    def __init__(self, DenseMatrix matrix, pool, row_indices, centers, bint quantized=False):
        self.init_centers(matrix, pool, row_indices, centers, quantized)
        self.price_scores = <float*>self.alloc_zeros(4 * W * self.packed.count)

    @property
    def score_unit(self):
        return self.unit

    def assign_items(self, prices):
        """Return each item's exact center and squared distance. Requires quantized=False."""
        labels, sq_distances = np.empty(self.n, np.int32), np.empty(self.n)
        self.run_scan(prices, labels, sq_distances, True)
        return labels, sq_distances

    def find_choices(self, prices):
        """Return each item's approximate minimum-cost centers, their scores minus the first's, and
        the count of items whose score error exceeds MAX_SCORE_ERROR."""
        centers = np.empty((self.n, N_CHOICES), np.int32)
        extras = np.empty((self.n, N_CHOICES), np.float32)
        self.run_scan(prices, centers, extras, False)
        return centers, extras, self.n_coarse

    cdef int run_scan(self, prices, center_indices, values, bint exact) except -1:
        self.prices, self.min_price = <double*>self.borrow_array(prices, np.float64), prices.min()
        self.center_indices, self.values = <int*>get_address(center_indices), get_address(values)
        self.exact = exact
        self.n_coarse = 0
        cdef intp j, grain = ceil_div(PRICED_GRAIN, (self.k + 16 * W) * (self.rows.d + 4 * W))
        for j in range(self.k):
            self.price_scores[j] = min((self.prices[j] - self.min_price) * self.unit, FLT_MAX / 4)
        return self.parallel_for(
            <Task>PricedScan.scan_items, self.n, round_up(grain, MIN_BATCH_ROWS),
            self.estimate_pass_cost(),
        )

    cdef void scan_items(self, intp start, intp stop, Batch* batch) noexcept nogil:
        cdef Int8Copy codes = self.matrix.codes
        cdef intp i, r, item, n_coarse = 0, prefetch_distance = get_prefetch_distance(batch)
        while start < stop:
            batch.count = 0
            for i in range(start, min(start + batch.capacity, stop)):
                if self.rows.d > W:
                    item = min(i + prefetch_distance, stop - 1)
                    prefetch_batch_row(batch, self.rows, codes, self.row_indices[item])
                load_row(batch, self.rows, codes, self.row_indices[i])
            score_all(batch)
            if self.exact:
                for r in range(batch.count):
                    self.assign_exact(start + r, get_scores(batch, r))
            else:
                for r in range(ceil_div(batch.count, W)):
                    n_coarse += self.list_choices(batch, r * W, start + r * W)
            start += batch.count
        fetch_add(&self.n_coarse, n_coarse)

    cdef inline vf add_prices(self, const float* scores, intp panel) noexcept nogil:
        return vf_load(scores + panel * W) + vf_load(self.price_scores + panel * W)

    cdef inline void assign_exact(self, intp item, const float* scores) noexcept nogil:
        """Evaluate the minimum-score center exactly, then each center its score does not
        exclude."""
        cdef Top2 top2 = empty_top2()
        cdef intp panel, j
        for panel in range(self.packed.count):
            top2 = top2_update(
                top2, self.add_prices(scores, panel), vi_splat(panel * W) + vi_lanes()
            )
        cdef intp first = get_argmin(top2, vf_reduce_min(top2.first)), best = first
        cdef double sq_distance, best_sq_distance = self.compute_cost(item, best)
        cdef double total = best_sq_distance + (self.prices[best] - self.min_price)
        cdef vf max_score = vf_splat(
            <float>(total * self.unit) * ROUND_UP * ROUND_UP + SCORE_UNDERFLOW
        )
        cdef unsigned mask = vf_le(top2.first, max_score)
        if seldom(mask & (mask - 1) or vf_le(top2.second, max_score)):
            for panel in range(self.packed.count):
                mask = vf_le(self.add_prices(scores, panel), max_score)
                mask &= make_lane_mask(self.k - panel * W)
                while mask:
                    j = panel * W + first_bit(mask)
                    mask &= mask - 1
                    sq_distance = self.compute_cost(item, j)
                    if sq_distance - best_sq_distance < self.prices[best] - self.prices[j]:
                        best, best_sq_distance = j, sq_distance
        self.center_indices[item], (<double*>self.values)[item] = best, best_sq_distance

    cdef intp list_choices(self, Batch* batch, intp first, intp item) noexcept nogil:
        """List the choices of W rows, from the two smallest scores in each lane.

        Return the count of rows whose choices rounding may affect.
        """
        cdef vf values[2][W]
        cdef vf indices[2][W]
        cdef vf min_scores[N_CHOICES]
        cdef vf centers[N_CHOICES]
        cdef vf value, index, lanes = vf_from_int(vi_lanes())
        cdef const float* scores
        cdef bint is_multi_panel = self.packed.count > 1
        cdef intp r, c, panel, rank, count = min(batch.count - first, <intp>W)
        for r in range(W):
            scores = get_scores(batch, first + min(r, count - 1))
            min_scores[0], min_scores[1] = self.add_prices(scores, 0), vf_splat(INFINITY)
            centers[0] = centers[1] = index = lanes
            for panel in range(1, self.packed.count):
                index = index + vf_splat(W)
                insert_sorted(min_scores, centers, 2, self.add_prices(scores, panel), index)
            for rank in range(2):
                values[rank][r], indices[rank][r] = min_scores[rank], centers[rank]
        for c in range(N_CHOICES):
            min_scores[c], centers[c] = vf_splat(INFINITY), vf_splat(0)
        for rank in range(1 + is_multi_panel):  # one vector per candidate, one lane per row
            transpose_vectors(values[rank], W)
            if is_multi_panel:
                transpose_vectors(indices[rank], W)
            for r in range(min(self.k, <intp>W)):
                index = indices[rank][r] if is_multi_panel else vf_splat(r)
                insert_sorted(min_scores, centers, N_CHOICES, values[rank][r], index)
        cdef int choices[N_CHOICES][W]
        cdef float extras[N_CHOICES][W]
        cdef float error
        for c in range(N_CHOICES):
            vi_store(choices[c], vi_from_float(centers[c]))
            value = min_scores[c] - min_scores[0] if c else min_scores[0]
            vf_store(extras[c], value)
        cdef intp n_coarse = 0
        for r in range(count):
            for c in range(N_CHOICES):
                self.center_indices[(item + r) * N_CHOICES + c] = choices[c][r]
                (<float*>self.values)[(item + r) * N_CHOICES + c] = extras[c][r] if c else 0
            error = batch.stats[first + r].margin * batch.stats[first + r].margin
            error += (batch.stats[first + r].norm + extras[0][r]) * (ROUND_UP - 1)
            n_coarse += error > MAX_SCORE_ERROR * get_scores(batch, first + r)[choices[1][r]]
        return n_coarse


cdef inline void insert_sorted(
    vf* min_scores, vf* indices, intp size, vf value, vf index
) noexcept nogil:
    """In each lane, insert `value` and its `index` into a sorted list."""
    cdef intp c
    for c in range(size):
        indices[c], index = (
            vf_where_less(value, min_scores[c], index, indices[c]),
            vf_where_less(value, min_scores[c], indices[c], index),
        )
        min_scores[c], value = vf_min(value, min_scores[c]), vf_max(value, min_scores[c])
