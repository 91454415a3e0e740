# The n nearest centers of each row, or rows of each center. Float64 dot products over the centers'
# posting lists bound the distances; exact distances are computed for the candidates.
# uses: common/costs common/neighbors common/row_search exact matrix
from common.loop cimport *
from sparse.rows cimport *

cdef struct SparseSearchScratch:
    RowSearchScratch search
    # For one row.
    double* lower  # by center
    double* by_term  # one center's values, valid for the row's terms

cdef enum:
    DENSE_TERM_RATIO = 8  # a term in over k / ratio centers is faster to read as a dense line


cdef class SparseNearest(RowSearch):
    cdef SparseMatrix matrix, center_matrix
    cdef SparseMatrix by_term  # the centers' transpose
    cdef Norm* norms
    cdef double work
    cdef int* slots  # by term: its index in `lines` if it is frequent, else 0
    cdef double* lines  # a value for each center
    cdef intp width

    def __init__(self, SparseMatrix matrix, centers, by_term, pool):
        cdef Entries postings
        cdef intp j, t, index
        self.matrix, self.pool = matrix, pool
        self.center_matrix = SparseMatrix(centers, matrix.csr.scale)
        self.by_term = SparseMatrix(by_term, matrix.csr.scale)
        self.k, self.n_rows, self.run_rows = self.center_matrix.csr.n, matrix.csr.n, 32
        self.work = estimate_cost(
            SCATTER, self.n_rows, self.k * (1 + matrix.csr.size / 8.0 / self.n_rows)
        )
        self.norms = <Norm*>self.alloc_empty(sizeof(Norm) * self.k)
        is_frequent = np.diff(by_term.indptr) * DENSE_TERM_RATIO > max(
            self.k, <intp>DENSE_TERM_RATIO
        )
        self.slots = <int*>self.borrow_array(
            is_frequent.cumsum(dtype=np.int32) * is_frequent, np.int32
        )
        self.width = round_up(self.k, WD)
        self.lines = <double*>self.alloc_zeros(8 * self.width * (1 + np.count_nonzero(is_frequent)))
        with nogil:
            for j in range(self.k):
                self.norms[j] = compute_norm(get_row(&self.center_matrix.csr, j))
            for t in range(self.by_term.csr.n):
                postings = get_row(&self.by_term.csr, t)
                for j in range(postings.start, postings.stop if self.slots[t] else 0):
                    index = self.slots[t] * self.width + get_term(postings, j)
                    self.lines[index] = get_value(postings, j)

    def search_centers(self, distances, indices, bint cosine, double scale):
        """Fill `distances` and `indices` with the nearest centers of each row."""
        self.ranks = make_ranks(self, distances, indices, cosine, scale)
        self.parallel_for(<Task>SparseNearest.rank_centers, self.n_rows, self.run_rows, self.work)

    cdef double prepare_search(self) except -1:
        return self.work

    cdef void* alloc_scratch(self) except? NULL:
        cdef SparseSearchScratch* scratch = <SparseSearchScratch*>self.alloc_search_scratch(
            sizeof(SparseSearchScratch), self.k if self.keys else 1
        )
        scratch.lower = <double*>self.alloc_zeros(8 * self.width)
        scratch.by_term = <double*>self.alloc_empty(8 * self.matrix.csr.d)
        return scratch

    cdef double compute_lower_bounds(self, Entries row, double* lower) noexcept nogil:
        """Write lower bounds on the row's squared distances to `lower`. Return a bound on their
        error, as a fraction of |x|^2 + |c|^2."""
        cdef Csr by_term = self.by_term.csr
        cdef Entries postings
        cdef const double* line
        cdef double value, norm = compute_sq_norm(row, 1)
        cdef double error = ldexp(row.stop - row.start + 32, -49)
        cdef intp j, p, q
        for j in range(self.k):
            lower[j] = (norm + self.norms[j].high) * (1 - error) - MIN_SQUARE
        for p in range(row.start, row.stop):
            postings, value = get_row(&by_term, get_term(row, p)), 2 * get_value(row, p)
            if self.slots[get_term(row, p)]:
                line = self.lines + self.slots[get_term(row, p)] * self.width
                for j in range(self.width):
                    lower[j] -= value * line[j]
            else:
                for q in range(postings.start, postings.stop):
                    lower[get_term(postings, q)] -= value * get_value(postings, q)
        return 2 * error

    cdef Neighbor make_neighbor(
        self, Entries row, intp j, intp index, double* values
    ) noexcept nogil:
        cdef Center center = make_center(get_row(&self.center_matrix.csr, j), self.norms[j])
        cdef Entries postings
        cdef bint has_term
        cdef intp p, q, t
        for p in range(row.start, row.stop):
            t = get_term(row, p)
            if self.slots[t]:
                values[t] = self.lines[self.slots[t] * self.width + j]
            else:
                postings = get_row(&self.by_term.csr, t)
                q = find_lower_bound(postings, postings.start, j)
                has_term = q < postings.stop and get_term(postings, q) == j
                values[t] = get_value(postings, q) if has_term else 0
        center.table = values
        cdef double sq_distance = compute_sq_distance(row, center)
        if sq_distance < MIN_SQUARE and row.scale:
            return Neighbor(
                MAGNIFIED + encode_key(merge_sq_distance(row, center.entries, MAGNIFICATION)), index
            )
        return Neighbor(encode_key(sq_distance if row.scale else 2), index)

    cdef void scan_rows(self, intp start, intp stop, RowSearchScratch* search) noexcept nogil:
        cdef SparseSearchScratch* scratch = <SparseSearchScratch*>search
        cdef double* lower = scratch.lower
        cdef Entries row
        cdef intp i, j
        for i in range(start, stop):
            row = get_row(&self.matrix.csr, i)
            self.compute_lower_bounds(row, lower)
            for j in range(self.k):
                if lower[j] <= search.by_center[j].sq_radius:
                    offer_neighbor(
                        search.by_center + j, self.ranks.n,
                        self.make_neighbor(row, j, i, scratch.by_term), search.sort_buffer,
                    )

    cdef void rank_centers(
        self, intp start, intp stop, SparseSearchScratch* scratch
    ) noexcept nogil:
        cdef Reservoir* reservoir = scratch.search.by_center
        cdef Neighbor* buffer = scratch.search.sort_buffer
        cdef double error, norm, upper
        cdef Entries row
        cdef intp i, j, n = self.ranks.n
        for i in range(start, stop):
            row = get_row(&self.matrix.csr, i)
            if not row.scale:
                store_tie(self.ranks, i, buffer)
                continue
            error, norm = self.compute_lower_bounds(row, scratch.lower), compute_sq_norm(row, 1)
            reservoir.count, reservoir.sq_radius = 0, INFINITY
            for j in range(self.k):
                upper = scratch.lower[j] + error * (norm + self.norms[j].high) + 2 * MIN_SQUARE
                if upper < reservoir.sq_radius:
                    offer_neighbor(reservoir, n, Neighbor(encode_key(upper), j), buffer)
            sort_neighbors(reservoir.entries, reservoir.count, buffer)
            reservoir.count, upper = 0, get_key_radius(reservoir.entries[n - 1].key)
            for j in range(self.k):
                if scratch.lower[j] <= upper:
                    offer_neighbor(
                        reservoir, n, self.make_neighbor(row, j, j, scratch.by_term), buffer
                    )
            sort_neighbors(reservoir.entries, reservoir.count, buffer)
            store_ranks(self.ranks, i, reservoir.entries)
