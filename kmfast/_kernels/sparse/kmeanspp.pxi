# k-means++ on sparse rows: one pass computes each row's dot product with all candidates.
# uses: common/costs common/kmeanspp exact matrix
from sparse.rows cimport *


cdef class SparseKMeansPP(KMeansPP):
    cdef SparseMatrix matrix
    cdef const Csr* rows
    cdef int* slots  # by term: its line in `values`, or 0, the line of zeros
    cdef double* values  # a line of TRIALS for each term of the candidates
    cdef Center centers[TRIALS]
    cdef double norms[TRIALS]
    cdef intp n_loaded

    def __init__(self, SparseMatrix matrix, min_sq_dist, weights, pool):
        self.init_state(min_sq_dist, weights, pool)
        self.matrix, self.rows = matrix, &matrix.csr
        self.slots = <int*>self.borrow_array(np.zeros(self.rows.d, np.int32), np.int32)
        self.values = <double*>self.alloc_empty(
            8 * TRIALS * (1 + min(TRIALS * get_max_row_length(self.rows), self.rows.d))
        )
        memset(self.values, 0, 8 * TRIALS)
        self.filter_cost = self.measure_cost = estimate_cost(SCATTER, 1, matrix.csr.size / self.n)

    cdef int offer_candidates(self) except -1:
        cdef intp c, p, term, n_lines = 1
        cdef Entries row
        for c in range(self.n_loaded):
            row = self.centers[c].entries
            for p in range(row.start, row.stop):
                self.slots[get_term(row, p)] = 0
        self.n_loaded = self.n_candidates
        for c in range(self.n_candidates):
            row = get_row(self.rows, self.candidates[c])
            for p in range(row.start, row.stop):
                term = get_term(row, p)
                if not self.slots[term]:
                    self.slots[term] = n_lines
                    memset(self.values + n_lines * TRIALS, 0, 8 * TRIALS)
                    n_lines += 1
                self.values[<intp>self.slots[term] * TRIALS + c] = get_value(row, p)
            self.centers[c] = make_center(row, compute_norm(row))
            self.centers[c].slots, self.centers[c].table = self.slots, self.values + c
            self.centers[c].stride, self.norms[c] = TRIALS, self.centers[c].norm.high
        return 0

    cdef void filter_block(self, intp start, intp stop, void* scratch) noexcept nogil:
        # Specialize for the common case of one vector of candidates.
        if self.n_candidates <= WD:
            self.filter_vectors(start, stop, 1, <Estimate*>scratch)
        else:
            self.filter_vectors(start, stop, TRIALS // WD, <Estimate*>scratch)

    cdef inline void filter_vectors(
        self, intp start, intp stop, intp n_vectors, Estimate* estimate
    ) noexcept nogil:
        cdef vd dots[TRIALS]
        cdef vd norms, gain, error, low, high, weight
        cdef double* lows = estimate.low
        cdef double* highs = estimate.high
        cdef const double* line
        cdef double value, norm
        cdef Entries row
        cdef unsigned candidate_mask
        cdef intp i, p, v
        for i in range(start, stop):
            row, norm, candidate_mask = get_row(self.rows, i), 0, 0
            for v in range(n_vectors):
                dots[v] = vd_splat(0)
            for p in range(row.start, row.stop):
                line = self.values + <intp>self.slots[get_term(row, p)] * TRIALS
                value = get_value(row, p)
                norm += value * value
                for v in range(n_vectors):
                    dots[v] = vd_fma(vd_load(line + v * WD), vd_splat(value), dots[v])
            weight = vd_splat(self.get_weight(i))
            for v in range(n_vectors):
                norms = vd_splat(norm) + vd_load(self.norms + v * WD)
                # Twice the max rounding error.
                error = norms * vd_splat((row.stop - row.start + 16) * 4.5e-16)
                gain = vd_splat(self.min_sq_dist[i]) - (norms - (dots[v] + dots[v]))
                high = vd_positive_part(gain + error)
                candidate_mask |= vd_nonzero(high) << v * WD
                low = vd_positive_part(gain - error)
                vd_store(highs + v * WD, vd_fma(high, weight, vd_load(highs + v * WD)))
                vd_store(lows + v * WD, vd_fma(low, weight, vd_load(lows + v * WD)))
            self.improves[i] = candidate_mask & (1u << self.n_candidates) - 1

    cdef void compute_sq_distances(
        self, intp start, const int* rows, intp count, intp candidate, double* sq_distances
    ) noexcept nogil:
        cdef intp r
        for r in range(count):
            sq_distances[r] = compute_sq_distance(
                get_row(self.rows, start + rows[r]), self.centers[candidate]
            )
