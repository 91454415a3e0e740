# Labels from a term-major float64 table, for rows that float32 cannot resolve, such as an unscaled
# year column with one-hot columns. The table holds one slab of centers at a time.
#
# A score is |c|^2 - 2 x.c. With m terms in the row, its error is below (m + 16) 2^-51 (|x|^2 +
# |c|^2).
# uses: base centers common/costs exact matrix term_table
from common.loop cimport *
from common.norms cimport *
from sparse.margins cimport *
from sparse.rows cimport *

cdef enum:
    MAX_SLAB_BYTES = 1 << 25
    MAX_SLAB_CENTERS = 1024
    DOUBLE_TILE = 8  # vectors whose sums stay in registers


cdef class DoubleTable(SparseAssigner):
    cdef double* table  # `width` for each term
    cdef double* norms  # of the slab's centers; infinite past the last
    cdef intp width, first, last
    cdef Nearest* row_nearest  # by row, if there are several slabs

    def __init__(self, SparseMatrix matrix, intp k, pool, state):
        SparseAssigner.__init__(self, matrix, k, pool, state)
        cdef intp max_width = min(
            max(MAX_SLAB_BYTES // (8 * self.rows.d), 1), <intp>MAX_SLAB_CENTERS
        )
        self.width = round_up(ceil_div(k, ceil_div(k, max_width)), W)
        self.table = <double*>self.alloc_empty(8 * self.width * self.rows.d)
        self.norms = <double*>self.alloc_empty(8 * self.width)
        if self.width < k:
            self.row_nearest = <Nearest*>self.alloc_empty(sizeof(Nearest) * self.rows.n)
        self.center_set.configure_slices(8 * self.width * self.rows.d // SLICE_BYTES, 1)

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_zeros(CACHE_LINE_BYTES + 8 * self.width)  # Counters, then a row's scores

    def assign_labels(self, centers):
        cdef SparseCenters center_set = self.center_set
        cdef intp slab, j, n = self.rows.n, d = self.rows.d, k = center_set.k
        center_set.load_centers(centers, self.state, False)
        for slab in range(ceil_div(k, self.width)):
            self.first, self.last = slab * self.width, min((slab + 1) * self.width, k)
            for j in range(self.first, self.first + self.width):
                self.norms[j - self.first] = center_set.norms[j].high if j < k else INFINITY
            self.parallel_for(
                <Task>DoubleTable.fill_slice, d, center_set.slice_size,
                estimate_cost(SCATTER, 1, center_set.center_matrix.csr.size * self.width // k)
                + estimate_cost(LOAD, 1, 8 * self.width * d),
            )
            self.parallel_for_auto(
                <Task>DoubleTable.assign_range, n,
                estimate_cost(TABLE_ROW, n, self.width)
                + estimate_cost(TABLE_TERM, self.rows.size, 4 * self.width),
            )
        return self.collect_counters()

    cdef void fill_slice(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Csr centers = self.center_set.centers[0]
        cdef Entries entries
        cdef double* column
        cdef intp j, p, width = self.width
        memset(self.table + start * width, 0, 8 * width * (stop - start))
        for j in range(self.first, self.last):
            entries = self.center_set.get_slice(&centers, j, min(j + 2, self.last - 1), start)
            column = self.table + j - self.first
            for p in range(entries.start, entries.stop):
                column[get_term(entries, p) * width] = get_value(entries, p)

    cdef void assign_range(self, intp start, intp stop, Counters* counters) noexcept nogil:
        cdef Csr rows = self.rows[0]
        cdef Nearest nearest
        cdef intp i, n_moved = 0
        for i in range(start, stop):
            nearest = self.row_nearest[i] if self.first else make_empty_nearest()
            self.search_slab(
                get_row(&rows, i), <double*>(<char*>counters + CACHE_LINE_BYTES), &nearest
            )
            if self.last < self.center_set.k:
                self.row_nearest[i] = nearest
            else:
                n_moved += self.set_label(i, nearest.center)
        counters.n_moved += n_moved
        counters.n_distances += (stop - start) * (self.last - self.first)

    cdef inline void search_slab(
        self, Entries row, double* scores, Nearest* nearest
    ) noexcept nogil:
        cdef intp v, j, word, n_done = 0, n_vectors = self.width // WD
        cdef double error = (row.stop - row.start + 16) * 4.5e-16, norm = compute_sq_norm(row, 1)
        cdef vd maxima = vd_splat(-INFINITY)  # of the negated upper bounds
        while n_vectors - n_done >= DOUBLE_TILE:
            maxima = self.score_tile(row, n_done, DOUBLE_TILE, error, scores, maxima)
            n_done += DOUBLE_TILE
        if n_vectors - n_done == 6:
            maxima = self.score_tile(row, n_done, 6, error, scores, maxima)
        elif n_vectors - n_done == 4:
            maxima = self.score_tile(row, n_done, 4, error, scores, maxima)
        elif n_vectors > n_done:
            maxima = self.score_tile(row, n_done, 2, error, scores, maxima)
        cdef vd limit = vd_splat(
            min(-vd_reduce_max(maxima), nearest.sq_distance - norm) + 2 * error * norm + MIN_SQUARE
        )
        cdef uint64_t candidates
        cdef Center center
        for word in range(ceil_div(self.width, 64)):
            candidates = 0
            for v in range(min(n_vectors - word * 64 // WD, 64 // WD)):
                candidates |= <uint64_t>vd_le(vd_load(scores + word * 64 + v * WD), limit) << v * WD
            if self.center_set.k <= min(self.width, 64) and not candidates & candidates - 1:
                nearest.center = first_bit64(candidates)
                return
            while candidates:
                j = word * 64 + first_bit64(candidates)
                candidates &= candidates - 1
                center = self.center_set.get_center(self.first + j)
                center.table, center.stride = self.table + j, self.width
                self.center_set.update_nearest(
                    nearest, row, self.first + j, compute_sq_distance(row, center)
                )

    cdef inline vd score_tile(
        self, Entries row, intp first, intp count, double error, double* scores, vd maxima
    ) noexcept nogil:
        """Write lower bounds on `count` vectors of scores, excluding the error's |x|^2 term."""
        cdef vd sums[DOUBLE_TILE]
        cdef vd value, norms
        cdef const double* line
        cdef intp p, v
        for v in range(count):
            sums[v] = vd_splat(0)
        for p in range(row.start, row.stop):
            line = self.table + get_term(row, p) * self.width + first * WD
            value = vd_splat(2 * get_value(row, p))
            for v in range(count):
                sums[v] = vd_fma(vd_load(line + v * WD), value, sums[v])
        for v in range(count):
            norms = vd_load(self.norms + (first + v) * WD)
            vd_store(scores + (first + v) * WD, norms * vd_splat(1 - error) - sums[v])
            maxima = vd_max(maxima, sums[v] - norms * vd_splat(1 + error))
        return maxima
