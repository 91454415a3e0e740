# Greedy k-means++ for dense and sparse rows: sample candidates, and select the max gain.
# uses: parallel
from common.loop cimport *
from common.result_blocks cimport *

cdef enum:
    TRIALS = 16  # candidates evaluated in one pass over the rows
    GAIN_GRAIN_NS = 10000  # duration of one task

cdef double SUM_ERROR = 1e-4  # relative; exceeds the float32 rounding error of a block's sum

MAX_TRIALS = TRIALS

cdef struct Estimate:
    # Bounds on each candidate's gain: its decrease of the weighted sum of `min_sq_dist`.
    double low[TRIALS]
    double high[TRIALS]


cdef class KMeansPP(ParallelKernel):
    """Maintains each row's float64 squared distance to the nearest selected center.

    A subclass's filter bounds the candidates' gains. Exact gains are computed only if the bounds
    leave the argmax ambiguous. Each thread's scratch starts with an Estimate."""

    cdef intp n, n_blocks, n_candidates, n_selected
    cdef const double* weights
    cdef double* min_sq_dist
    cdef uint16_t* improves  # by row: one bit for each candidate that may be nearer
    cdef int64_t candidates[TRIALS]
    cdef unsigned active_mask  # a bit for each candidate that is being evaluated or selected
    cdef double* gains  # by block and candidate
    cdef double* totals  # by block: the weighted sum of `min_sq_dist`
    cdef double* prefix_sums
    cdef double underflow  # max underflow error of an estimate
    cdef double filter_cost, measure_cost  # nanoseconds per row

    cdef int init_state(self, min_sq_dist, weights, pool) except -1:
        cdef intp block
        self.pool, self.n = pool, len(min_sq_dist)
        self.n_blocks = ceil_div(self.n, GAIN_BLOCK)
        self.min_sq_dist = <double*>self.borrow_array(min_sq_dist, np.float64)
        self.weights = <const double*>self.borrow_array(weights, np.float64, self.n)
        self.improves = <uint16_t*>self.alloc_zeros(2 * GAIN_BLOCK * self.n_blocks)
        self.gains = <double*>self.alloc_empty(8 * TRIALS * self.n_blocks)
        self.totals = <double*>self.alloc_empty(8 * self.n_blocks)
        self.prefix_sums = <double*>self.alloc_empty(8 * self.n_blocks)
        self.underflow = MIN_SQUARE
        for block in range(self.n_blocks):
            self.sum_block(block)
        return 0

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_zeros(sizeof(Estimate))

    cdef int offer_candidates(self) except -1:
        """Prepare the subclass's data for the current `candidates`."""
        raise NotImplementedError

    cdef void filter_block(self, intp start, intp stop, void* scratch) noexcept nogil:
        """Set one block's `improves`, and add the block's gain bounds to the thread's Estimate."""

    cdef void compute_sq_distances(
        self, intp start, const int* rows, intp count, intp candidate, double* sq_distances
    ) noexcept nogil:
        """Write the exact squared distances from rows start + rows[:count] to `candidate`."""

    def select_first_center(self, intp first):
        """Select row `first` as the first center. `min_sq_dist` must be infinite."""
        self.candidates[0], self.n_candidates = first, 1
        self.offer_candidates()
        memset(self.improves, 1, 2 * self.n)
        self.add_centers([0])

    def sample_candidates(self, const double[::1] uniforms):
        """Sample a row for each of `uniforms` in [0, 1), in proportion to weight * min_sq_dist."""
        cdef intp block, trial
        cdef double total = 0
        for block in range(self.n_blocks):
            total += self.totals[block]
            self.prefix_sums[block] = total
        return [self.find_row(uniforms[trial] * total) for trial in range(len(uniforms))]

    def select_candidates(self, list candidates, intp size):
        """Split up to MAX_TRIALS `candidates` into groups of `size`. Return the index in
        `candidates` of each group's first max gain, omitting groups with zero gain."""
        cdef intp c, first, best
        self.n_candidates = len(candidates)
        for c in range(self.n_candidates):
            self.candidates[c] = candidates[c]
        self.offer_candidates()
        cdef Estimate gains = self.estimate_gains()
        self.active_mask = 0
        for first in range(0, self.n_candidates, size):
            self.active_mask |= self.get_ambiguous_mask(&gains, first, first + size)
        if self.active_mask:
            self.compute_exact_gains(&gains)
        selected = []
        for first in range(0, self.n_candidates, size):
            best = find_argmax(gains.low, first, first + size)
            if gains.low[best] > 0:
                selected.append(best)
        return selected

    def add_centers(self, list selected):
        """Add the current candidates with the ascending indices `selected` as centers."""
        self.active_mask = 0
        for candidate in selected:
            self.active_mask |= 1u << <int>candidate
        self.run_over_rows(<Task>KMeansPP.update_blocks, self.estimate_row_cost())
        self.n_selected += len(selected)

    def get_gain(self, intp c):
        """Return the last exact gain computed for candidate c."""
        cdef intp block
        cdef double total = 0
        for block in range(self.n_blocks):
            total += self.gains[block * TRIALS + c]
        return total

    cdef int run_over_rows(self, Task task, double row_cost) except -1:
        cdef intp grain = GAIN_BLOCK * (1 + <intp>(GAIN_GRAIN_NS / (GAIN_BLOCK * row_cost)))
        return self.parallel_for(task, self.n, grain, self.n * row_cost)

    cdef double estimate_row_cost(self) noexcept:
        """Assumes that a candidate is the nearest center for about 2 / (2 + n_selected) of rows."""
        return count_bits(self.active_mask) * (0.2 + self.measure_cost * 2 / (2 + self.n_selected))

    cdef Estimate estimate_gains(self) except *:
        cdef Estimate total
        cdef Estimate* partial
        cdef intp worker, c
        cdef double error
        memset(&total, 0, sizeof(Estimate))
        self.run_over_rows(<Task>KMeansPP.filter_blocks, self.filter_cost)
        for worker in range(self.n_scratch):
            partial = <Estimate*>self.scratch[worker]
            for c in range(self.n_candidates):
                total.low[c] += partial.low[c]
                total.high[c] += partial.high[c]
            memset(partial, 0, sizeof(Estimate))
        for c in range(self.n_candidates):
            error = SUM_ERROR * total.high[c] + self.underflow
            total.low[c] -= error
            total.high[c] += error
        return total

    cdef unsigned get_ambiguous_mask(self, const Estimate* gains, intp first, intp last) noexcept:
        """Return a bit for each possible argmax in [first, last), or 0 if it is unambiguous."""
        cdef intp c, best = find_argmax(gains.low, first, last)
        cdef unsigned mask = 0
        for c in range(first, last):
            mask |= <unsigned>(gains.high[c] >= gains.low[best]) << c
        return 0 if count_bits(mask) == 1 and gains.low[best] > 0 else mask

    cdef int compute_exact_gains(self, Estimate* gains) except -1:
        """Set `gains.low` to the exact gain for the candidates in `active_mask`."""
        cdef intp c
        self.run_over_rows(<Task>KMeansPP.compute_block_gains, self.estimate_row_cost())
        for c in range(self.n_candidates):
            if self.active_mask >> c & 1:
                gains.low[c] = self.get_gain(c)
        return 0

    cdef inline double get_weight(self, intp i) noexcept nogil:
        return self.weights[i] if self.weights else 1

    cdef intp find_row(self, double target) noexcept nogil:
        """Return the first row of positive weight whose prefix sum is >= `target`."""
        cdef intp i, middle, block = 0, last = self.n_blocks - 1, row_index = -1
        while block < last:
            middle = (block + last) // 2
            if self.prefix_sums[middle] < target:
                block = middle + 1
            else:
                last = middle
        cdef double total = self.prefix_sums[block - 1] if block else 0
        for i in range(block * GAIN_BLOCK, self.n):
            if self.get_weight(i) > 0:
                row_index = i
                total += self.get_weight(i) * self.min_sq_dist[i]
                if total >= target:
                    break
        return row_index

    cdef void sum_block(self, intp block) noexcept nogil:
        cdef intp i, start = block * GAIN_BLOCK, stop = min(start + GAIN_BLOCK, self.n)
        cdef vd terms, total = vd_splat(0)
        for i in range((stop - start) // WD):
            terms = vd_load(self.min_sq_dist + start + i * WD)
            if self.weights:
                terms = terms * vd_load(self.weights + start + i * WD)
            total = total + terms
        self.totals[block] = vd_total(total)
        for i in range(stop - (stop - start) % WD, stop):
            self.totals[block] += self.get_weight(i) * self.min_sq_dist[i]

    cdef void filter_blocks(self, intp start, intp stop, void* scratch) noexcept nogil:
        while start < stop:
            self.filter_block(start, min(start + GAIN_BLOCK, stop), scratch)
            start += GAIN_BLOCK

    cdef intp compute_marked_distances(
        self, intp block, intp c, int* rows, double* sq_distances
    ) noexcept nogil:
        """List the block's rows that candidate c may be nearer to, with their distances."""
        cdef const uint16_t* improves = self.improves + block * GAIN_BLOCK
        cdef intp v, count = 0
        for v in range(GAIN_BLOCK // W):
            count = append_lanes(rows, count, v * W, vi_ne(
                vi_load_shorts(improves + v * W) & vi_splat(1 << c), vi_splat(0)
            ))
        if count:
            self.compute_sq_distances(block * GAIN_BLOCK, rows, count, c, sq_distances)
        return count

    cdef void compute_block_gains(self, intp start, intp stop, void* _) noexcept nogil:
        cdef int rows[GAIN_BLOCK + W]
        cdef double sq_distances[GAIN_BLOCK]
        cdef double gain, total
        cdef intp block, c, r, i
        for block in range(start // GAIN_BLOCK, ceil_div(stop, GAIN_BLOCK)):
            for c in range(self.n_candidates):
                if self.active_mask >> c & 1:
                    total = 0
                    for r in range(self.compute_marked_distances(block, c, rows, sq_distances)):
                        i = block * GAIN_BLOCK + rows[r]
                        gain = max(self.min_sq_dist[i] - sq_distances[r], 0.0)
                        total += self.get_weight(i) * gain
                        self.improves[i] ^= (gain == 0) << c
                    self.gains[block * TRIALS + c] = total

    cdef void update_blocks(self, intp start, intp stop, void* _) noexcept nogil:
        cdef int rows[GAIN_BLOCK + W]
        cdef double sq_distances[GAIN_BLOCK]
        cdef double* min_sq_dist
        cdef unsigned pending_mask
        cdef intp block, c, r, i
        cdef bint changed
        cdef double gain, weight
        for block in range(start // GAIN_BLOCK, ceil_div(stop, GAIN_BLOCK)):
            min_sq_dist = self.min_sq_dist + block * GAIN_BLOCK
            pending_mask, changed = self.active_mask, False
            while pending_mask:
                gain, c = 0, first_bit(pending_mask)
                for r in range(self.compute_marked_distances(block, c, rows, sq_distances)):
                    i = rows[r]
                    changed |= sq_distances[r] < min_sq_dist[i]
                    sq_distances[r] = min(min_sq_dist[i], sq_distances[r])
                    weight = self.get_weight(block * GAIN_BLOCK + i)
                    gain += weight * (min_sq_dist[i] - sq_distances[r])
                    min_sq_dist[i] = sq_distances[r]
                self.gains[block * TRIALS + c] = gain
                pending_mask &= pending_mask - 1
            if changed:
                self.sum_block(block)


cdef inline intp find_argmax(const double* gains, intp first, intp last) noexcept nogil:
    cdef intp c, best = first
    for c in range(first, last):
        if gains[c] > gains[best]:
            best = c
    return best
