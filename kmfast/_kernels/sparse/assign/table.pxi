# Labels from a term-major table with a column for each center: one pass, with no branch on terms.
# uses: base common/costs matrix term_table
from common.loop cimport *
from common.top2 cimport *
from sparse.margins cimport *
from sparse.rows cimport *

cdef struct TableScratch:
    Counters counters
    BoundBatch batch


cdef class TableAssigner(SparseAssigner):
    cdef TermTable terms
    cdef int* center_indices
    cdef int n_columns[W]

    def __init__(self, SparseMatrix matrix, intp k, pool, state):
        SparseAssigner.__init__(self, matrix, k, pool, state)
        self.terms = TermTable(self.center_set, k, 1, 0, pool)
        self.center_indices = <int*>self.alloc_empty(4 * k)
        cdef intp j
        for j in range(k):
            self.center_indices[j] = j
        for j in range(W):
            self.n_columns[j] = k

    cdef void* alloc_scratch(self) except? NULL:
        cdef TableScratch* scratch = <TableScratch*>self.alloc_zeros(sizeof(TableScratch))
        scratch.batch.bounds = <float*>self.alloc_zeros(2 * W * self.terms.codes.stride)
        return scratch

    def assign_labels(self, centers):
        cdef intp n = self.rows.n, k = self.center_set.k
        self.center_set.load_centers(centers, self.state, False)
        self.terms.fill_codes(self.center_indices, k)
        cdef double item_cost = estimate_cost(TABLE_ROW, 1, k) + estimate_cost(
            TABLE_TERM, self.row_length, k
        )
        cdef intp grain = min(<intp>(1e5 / item_cost) + 1, self.get_grain(n, n * item_cost))
        self.parallel_for(<Task>TableAssigner.assign_range, n, round_up(grain, W), n * item_cost)
        return self.collect_counters()

    cdef void assign_range(self, intp start, intp stop, TableScratch* scratch) noexcept nogil:
        cdef intp batch_index, count
        for batch_index in range(ceil_div(stop - start, W)):
            if self.should_abort(&scratch.counters, W):
                return
            count = min(stop - start - batch_index * W, <intp>W)
            self.assign_batch(scratch, start + batch_index * W, count)
            scratch.counters.n_distances += count * self.center_set.k

    cdef inline void assign_batch(
        self, TableScratch* scratch, intp first, intp count
    ) noexcept nogil:
        cdef Codes codes = self.terms.codes
        cdef BoundBatch* batch = &scratch.batch
        cdef intp lane, n_moved = 0, width = codes.stride >> 1
        cdef int labels[W]
        cdef float limits[W]
        cdef Nearest nearest
        bound_rows(codes, self.rows_f32, False, first, count, self.n_columns, batch)
        cdef Top2 best = reduce_rows_top2(batch.bounds, width, ceil_div(self.center_set.k, W))
        vi_store(labels, best.index)
        for lane in range(W):  # the width of the min score's interval
            limits[lane] = -2 * codes.steps[labels[lane]] * get_code_margin(
                batch.lengths[lane], batch.norms[lane]
            )
        cdef Tolerance tolerance = make_tolerance(
            vf_load(batch.lengths), vf_load(batch.norms), self.center_set.max_norm
        )
        cdef vf limit = get_score_limit(tolerance, best.first + vf_load(limits))
        cdef unsigned ambiguous = vf_le(best.second, limit) & make_lane_mask(count)
        vf_store(limits, limit)
        scratch.counters.n_ambiguous += count_bits(ambiguous)
        while ambiguous:
            lane = first_bit(ambiguous)
            ambiguous &= ambiguous - 1
            nearest = self.refine_exact(first + lane, batch.bounds + lane * width, limits[lane])
            labels[lane] = nearest.center
            scratch.counters.n_measured += nearest.n_measured
        for lane in range(count):
            n_moved += self.set_label(first + lane, labels[lane])
        scratch.counters.n_moved += n_moved

    cdef Nearest refine_exact(self, intp i, const float* bounds, float limit) noexcept nogil:
        """The nearest center in float64, among those whose bounds are within the limit."""
        cdef Codes codes = self.terms.codes
        cdef Entries row = get_row(self.rows, i)
        cdef unsigned candidates, overlaps
        cdef vi pairs
        cdef intp v, p, lane, k = self.center_set.k
        cdef Nearest nearest = make_empty_nearest()
        for v in range(ceil_div(k, W)):
            candidates = vf_le(vf_load(bounds + v * W), vf_splat(limit)) & make_lane_mask(k - v * W)
            pairs = vi_splat(0)
            for p in range(row.start, row.stop if candidates else 0):
                pairs = pairs | vi_load(get_code_line(codes, get_term(row, p)) + v // 2 * 4 * W)
            overlaps = vi_ne(pairs & vi_splat(-65536 if v % 2 else 65535), vi_splat(0))
            overlaps |= candidates * self.terms.has_underflow  # code 0 may be a nonzero value
            while candidates:
                lane = first_bit(candidates)
                candidates &= candidates - 1
                self.center_set.compare_exact(&nearest, row, v * W + lane, overlaps >> lane & 1)
        return nearest
