# Moving-average passes: after each batch, the centers move toward their recently assigned rows.
# uses: approximate common/costs
from common.loop cimport *
from common.top2 cimport *
from dense.batch cimport *

cdef enum:
    MAX_SEARCH_ROWS = 256  # per task
    UPDATE_ROWS = 256  # buffered before they are added, so that they can be prefetched

SHORTLIST_SIZE = SHORTLIST


cdef class EmaUpdater(ApproximateSearch):
    """A batch is a range of `row_indices`. Its searches, then updates, are tasks of one loop."""

    cdef Means means
    cdef intp k, n, n_searches, n_updates, line_bytes
    cdef int* shortlists
    cdef bint scores_all  # whether the pass scores all centers, or only each row's shortlist
    cdef char* lines  # row-major centers, for shortlist scoring
    cdef const int64_t* batches  # start and stop of each batch in `row_indices`
    cdef const double* decays  # by batch
    cdef double min_weight

    def init_means(self, row_indices, centers, weights, shortlists):
        """`centers` (padded, in float32 units) and `weights` are updated in place."""
        self.k, self.n = len(centers), len(row_indices)
        self.row_indices = <int64_t*>self.borrow_array(row_indices, np.int64)
        self.init_packed(&self.means.packed, self.k)
        self.means.values = <float*>self.borrow_array(
            centers, np.float32, self.k * self.layout.width
        )
        self.means.weights = <double*>self.borrow_array(weights, np.float64, self.k)
        self.shortlists = <int*>self.borrow_array(shortlists, np.int32, self.n * SHORTLIST)
        self.line_bytes = round_up(self.rows.d, 4 * W) if self.quantized else 4 * self.layout.width
        if self.shortlists:
            self.lines = <char*>self.alloc_zeros(round_up(self.k, W) * self.line_bytes)

    def run_pass(
        self, labels, sq_distances, batches, decays, double min_weight, bint scores_all,
        bint searches=True,
    ):
        """Label each batch if `searches`, then update the means if `decays` is not None.

        Before a batch is added, weights above `min_weight` are multiplied by its decay.
        """
        self.labels = <int*>self.borrow_array(labels, np.int32, self.n + W)
        self.sq_distances = <float*>self.borrow_array(sq_distances, np.float32, self.n)
        self.batches = <int64_t*>self.borrow_array(batches, np.int64)
        self.decays = <double*>self.borrow_array(decays, np.float64, len(batches))
        self.min_weight, self.scores_all = min_weight, scores_all
        cdef intp d = self.rows.d, size = np.diff(batches).max()
        cdef double row_cost = estimate_cost(
            SCORE, 4 * W + (self.k if scores_all and searches else 0), d / 4.0
        )
        cdef intp n_threads = self.pool.get_thread_count(self.n * row_cost)
        self.n_searches = searches * min(
            round_up(ceil_div(size, MAX_SEARCH_ROWS), n_threads), ceil_div(size, 2 * TILE)
        )
        self.n_updates = min(self.means.packed.count, n_threads) if self.decays else 0
        if searches:
            self.parallel_for(
                <Task>EmaUpdater.store_means, self.k, 4 * W, estimate_cost(PACK, self.k, d)
            )
        self.parallel_for(
            <Task>EmaUpdater.run_task, len(batches) * (self.n_searches + self.n_updates), 1,
            self.n * row_cost, self.n_searches + self.n_updates, self.n_searches,
        )

    cdef void run_task(self, intp task, intp _, Batch* batch) noexcept nogil:
        cdef intp b = task // (self.n_searches + self.n_updates)
        cdef intp part = task - b * (self.n_searches + self.n_updates)
        cdef intp first = self.batches[2 * b], last = self.batches[2 * b + 1]
        cdef intp n_tiles = ceil_div(last - first, TILE)
        batch.packed = &self.means.packed
        if part < self.n_searches:
            first, last = (
                first + n_tiles * part // self.n_searches * TILE,
                min(first + n_tiles * (part + 1) // self.n_searches * TILE, last),
            )
            if self.scores_all:
                self.search_panels(
                    batch, &self.means.packed, 0, self.means.packed.count, self.row_indices + first,
                    last - first, self.labels + first, self.sq_distances + first,
                    self.shortlists + first * SHORTLIST if self.shortlists else NULL,
                )
            else:
                self.search_shortlists(batch, first, last)
        else:
            part -= self.n_searches
            self.update_means(
                batch, first, last, self.decays[b],
                self.means.packed.count * part // self.n_updates * W,
                min(self.means.packed.count * (part + 1) // self.n_updates * W, self.k),
            )

    cdef void update_means(
        self, Batch* batch, intp first, intp last, double decay, intp low, intp high
    ) noexcept nogil:
        """Add rows [first, last), in order, to the means in [low, high)."""
        cdef int offsets[UPDATE_ROWS + W]
        cdef double* weights = self.means.weights
        cdef intp j, m, i, count, start, prefetch_distance = 1 + 4096 // batch.row_stride
        cdef vi labels
        for j in range(low, high):
            weights[j] = max(weights[j] * decay, min(weights[j], self.min_weight))
        while first < last:
            count, start = 0, first
            while first < last and count < UPDATE_ROWS and first - start < 1 << 30:
                labels = vi_load(self.labels + first)
                count = append_lanes(offsets, count, first - start, (
                    vi_ge(labels, vi_splat(low)) & ~vi_ge(labels, vi_splat(high))
                    & make_lane_mask(last - first)
                ))
                first += W
            for m in range(-prefetch_distance, count):
                if m + prefetch_distance < count:
                    i = self.row_indices[start + offsets[m + prefetch_distance]]
                    prefetch_copy(batch, self.rows, self.matrix.codes, i)
                if m >= 0:
                    i, j = self.row_indices[start + offsets[m]], self.labels[start + offsets[m]]
                    self.add_to_mean(batch, &self.means, j, i, get_weight(self.rows, i))
        if self.n_searches:
            self.store_means(low, high, batch)

    cdef void store_means(self, intp start, intp stop, Batch* batch) noexcept nogil:
        cdef PackedCenters packed = self.means.packed
        cdef RowStats stats
        cdef Row center
        cdef char* line
        cdef intp j, t
        packed.affine = self.identity
        for j in range(start, stop):
            if self.scores_all:
                self.pack_mean(batch, &self.means, j)
                continue
            center = self.get_center(&self.means, j, <float*>batch.point)
            line = self.lines + j * self.line_bytes
            if self.quantized:
                stats = quantize_row(&packed, center, CENTER_LEVELS, batch.scratch, line)
                for t in range(packed.d):
                    (<uint8_t*>line)[t] += CENTER_BIAS
            else:
                stats = load_floats(&packed, center, <float*>line)
            packed.norms[j], packed.steps[j] = stats.norm / W, -2 * stats.step

    cdef void search_shortlists(self, Batch* batch, intp first, intp last) noexcept nogil:
        cdef float partials[W * W]
        cdef const int* shortlist
        cdef Top2 best
        cdef float min_score
        cdef intp r, v
        while first < last:
            self.load_batch(batch, self.row_indices + first, last - first)
            for r in range(batch.count):  # a line may be longer than the row, whose load overruns
                prefetch(batch.values[r] + self.line_bytes - 1)
            for r in range(batch.count):
                best = empty_top2()
                for v in range(SHORTLIST // W):
                    shortlist = self.shortlists + (first + r) * SHORTLIST + v * W
                    score_lines(batch, r, self.lines, self.line_bytes, shortlist, partials)
                    best = top2_update(best, fold_lanes(partials, True), vi_load(shortlist))
                min_score = vf_reduce_min(best.first)
                self.labels[first + r] = get_argmin(best, min_score)
                self.sq_distances[first + r] = max(min_score + batch.stats[r].norm, <float>0)
            first += batch.count


cdef inline void score_lines(
    const Batch* batch, intp r, const char* lines, intp size, const int* centers, float* partials
) noexcept nogil:
    """For each of W centers, store a vector whose lanes sum to its score minus the row's norm."""
    cdef const PackedCenters* packed = batch.packed
    cdef const char* row = batch.values[r]
    cdef const char* line[4]
    cdef vi dots[4]
    cdef vf sums[4]
    cdef vf difference, step = vf_splat(batch.stats[r].step)
    cdef vi offset = vi_where_less(
        vf_from_int(vi_lanes()), vf_splat(1), vi_splat(batch.stats[r].offset), vi_splat(0)
    )
    cdef intp group, c, v
    for group in range(W // 4):
        for c in range(4):
            line[c], dots[c], sums[c] = lines + centers[4 * group + c] * size, offset, vf_splat(0)
        if packed.quantized:
            for v in range(size // (4 * W)):
                for c in range(4):
                    dots[c] = vi_dot(
                        dots[c], vi_load(line[c] + 4 * W * v), vi_load(row + 4 * W * v)
                    )
            for c in range(4):
                sums[c] = vf_from_int(dots[c]) * vf_splat(packed.steps[centers[4 * group + c]])
        elif packed.subtracts:
            step = vf_splat(1)
            for v in range(size // (4 * W)):
                for c in range(4):
                    difference = vf_load(<float*>line[c] + W * v) - vf_load(<float*>row + W * v)
                    sums[c] = vf_fma(difference, difference, sums[c])
        else:
            step = vf_splat(-2)
            for v in range(size // (4 * W)):
                for c in range(4):
                    sums[c] = vf_fma(
                        vf_load(<float*>line[c] + W * v), vf_load(<float*>row + W * v), sums[c]
                    )
        for c in range(4):
            vf_store(partials + (4 * group + c) * W, vf_fma(
                sums[c], step, vf_splat(packed.norms[centers[4 * group + c]])
            ))
