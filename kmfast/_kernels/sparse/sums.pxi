# The sparse update: each cluster's sum is a sparse row, changed by the rows that moved.
# uses: common/costs common/group_by common/memory common/parallel matrix
from common.loop cimport *
from common.norms cimport *
from common.sum_error cimport *
from sparse.marks cimport *
from sparse.rows cimport *

cdef enum:
    MERGE_BATCH = 512  # terms per batch

cdef struct TermSum:
    double total
    double count  # of rows with the term; at 0 the term and its rounding error are dropped

cdef struct Accumulator:
    # The net change of one cluster's sum, by term. All zeros between uses.
    TermSum* term_sums
    uint32_t* marks
    int* words

cdef struct Sum:
    # A cursor over the remaining entries of an input sum or of an output buffer.
    int* terms
    double* totals
    uint32_t* counts
    intp size


cdef class SparseSums(ParallelKernel):
    """Each cluster is processed by one thread, which applies its moves in row order."""

    cdef SparseMatrix matrix
    cdef const Csr* rows
    cdef object state
    cdef tuple pinned_arrays  # read by the workers; must outlive an interrupt
    cdef intp k
    cdef int* previous  # 1 + each row's label in the sums, or 0
    cdef SumStats* sum_stats
    cdef const int* labels
    cdef uint8_t* is_stale  # by cluster: whether its sum is being rebuilt
    cdef bint is_rebuilding
    cdef CountingSort by_cluster
    cdef int64_t* events  # by cluster: i for an added row, ~i for a removed row
    cdef int64_t* event_starts
    cdef const Csr* initial_centers
    cdef const double* factors
    # Index 0: the old sums; index 1: the new sums.
    cdef int64_t* starts[2]
    cdef Sum sums[2]

    def __init__(self, SparseMatrix matrix, pool, state):
        cdef intp k = len(state.sum_stats)
        self.matrix, self.rows, self.k, self.pool, self.state = matrix, &matrix.csr, k, pool, state
        self.previous = <int*>self.borrow_array(state.summed, np.int32, matrix.csr.n)
        self.sum_stats = <SumStats*>self.borrow_array(
            state.sum_stats, np.float64, k * SUM_STATS_SIZE
        )
        self.is_stale = <uint8_t*>self.alloc_empty(k)
        self.by_cluster = CountingSort(pool, 2 * LABEL_BLOCK)

    cdef tuple alloc_sums(self, starts):
        size = starts[self.k]
        return np.empty(size), np.empty(size, np.int32), starts, np.empty(size, np.uint32)

    cdef void* alloc_scratch(self) except? NULL:
        cdef Accumulator* accumulator = <Accumulator*>self.alloc_empty(sizeof(Accumulator))
        accumulator.term_sums = <TermSum*>self.scratch_zeros(sizeof(TermSum) * self.rows.d)
        accumulator.marks = <uint32_t*>self.alloc_zeros(4 * get_word_count(self.rows.d))
        accumulator.words = <int*>self.alloc_empty(4 * (get_word_count(self.rows.d) + W))
        return accumulator

    def add_centers(self, centers, const double[::1] factors):
        """Initialize sum j to centers[j] * factors[j]. These terms are never dropped."""
        cdef SparseMatrix center_matrix = SparseMatrix(centers, self.rows.scale)
        totals = np.empty(center_matrix.csr.size)
        self.initial_centers, self.factors = &center_matrix.csr, &factors[0]
        self.sums[0].totals = <double*>get_address(totals)
        self.parallel_for_auto(
            <Task>SparseSums.scale_centers, self.k, estimate_cost(INSPECT, 1, len(totals))
        )
        self.state.parts = (
            totals, centers.indices.astype(np.int32, copy=False), centers.indptr.astype(np.int64),
            np.ones(len(totals), np.uint32),
        )

    cdef void scale_centers(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Csr csr = self.initial_centers[0]
        cdef double* totals = self.sums[0].totals
        cdef double factor
        cdef Entries center
        cdef intp j, p
        for j in range(start, stop):
            center, factor, self.sum_stats[j].count = get_row(&csr, j), self.factors[j], 1
            for p in range(center.start, center.stop):
                totals[p] = get_value(center, p) * factor

    def update_sums(self, labels):
        """Update the sums to match `labels`."""
        self.labels = <int*>self.borrow_array(labels, np.int32, self.rows.n)
        self.is_rebuilding = False
        self.retained.pop()  # the caller holds a reference to `labels`
        self.apply_moves()
        cdef intp j
        for j in range(self.k):
            self.is_stale[j] = self.sum_stats[j].count > 0 and needs_rebuild(self.sum_stats + j)
            self.is_rebuilding |= self.is_stale[j]
            if self.is_stale[j] or self.sum_stats[j].count == 0:
                memset(self.sum_stats + j, 0, sizeof(SumStats))
        if self.is_rebuilding:
            self.apply_moves()

    cdef int bind_sums(self, intp generation, tuple sums) except -1:
        self.sums[generation] = Sum(
            <int*>get_address(sums[1]), <double*>get_address(sums[0]),
            <uint32_t*>get_address(sums[3]), 0
        )
        self.starts[generation] = <int64_t*>get_address(sums[2])
        return 0

    cdef inline Sum get_sum(self, intp generation, intp j) noexcept nogil:
        cdef Sum result = advance_sum(self.sums[generation], self.starts[generation][j])
        result.size = self.starts[generation][j + 1] - self.starts[generation][j]
        result.size *= generation == 1 or self.sum_stats[j].count > 0
        return result

    cdef intp list_moves(self, intp block, int64_t* events, int* clusters) noexcept nogil:
        cdef int rows[LABEL_BLOCK + 1]
        cdef intp r, m, start = block * LABEL_BLOCK, n_moved = 0, count = 0
        cdef const int* labels = self.labels + start
        cdef const int* previous = self.previous + start
        cdef bint is_rebuilding = self.is_rebuilding
        for r in range(min(self.rows.n - start, <intp>LABEL_BLOCK)):
            rows[n_moved] = r
            if is_rebuilding:
                n_moved += self.is_stale[labels[r]]
            else:
                n_moved += previous[r] != labels[r] + 1
        for m in range(n_moved):
            r = rows[m]
            if get_weight(self.rows, start + r) > 0:
                events[count], clusters[count] = ~(start + r), previous[r] - 1
                count += (previous[r] > 0) & (not is_rebuilding)
                events[count], clusters[count] = start + r, labels[r]
                count += 1
        return count

    cdef int apply_moves(self) except -1:
        cdef intp n = self.rows.n
        self.by_cluster.sort_by_key(
            <Lister>SparseSums.list_moves, <void*>self, ceil_div(n, LABEL_BLOCK), self.k, n
        )
        self.events, self.event_starts = self.by_cluster.values, self.by_cluster.starts
        cdef intp n_events = self.event_starts[self.k]
        old, sizes = self.state.parts, np.zeros(self.k + 1, np.int64)
        self.pinned_arrays = old, sizes
        self.bind_sums(0, old)
        self.starts[1] = <int64_t*>get_address(sizes)
        cdef double work = estimate_cost(MARK_TERMS, n_events, self.rows.size // n)
        work += self.starts[0][self.k] + estimate_cost(CLEAR_MARKS, self.k, self.rows.d)
        self.parallel_for_auto(<Task>SparseSums.count_terms, self.k, work)
        self.state.parts = self.alloc_sums(np.cumsum(sizes))
        self.bind_sums(1, self.state.parts)
        self.parallel_for_auto(<Task>SparseSums.add_terms, self.k, 3 * work)
        self.pinned_arrays = self.by_cluster.value_array = None
        return 0

    cdef void count_terms(self, intp start, intp stop, Accumulator* accumulator) noexcept nogil:
        """Count the terms of each new sum, including those whose count will drop to 0."""
        cdef uint32_t* marks = accumulator.marks
        cdef intp j, p, e, size
        cdef Csr rows = self.rows[0]
        cdef Entries row
        cdef Sum old
        for j in range(start, stop):
            old = self.get_sum(0, j)
            size = old.size
            if self.event_starts[j] < self.event_starts[j + 1]:
                size = 0
                for e in range(self.event_starts[j], self.event_starts[j + 1]):
                    self.prefetch_event(e)
                    if self.events[e] >= 0:
                        row = get_row(&rows, self.events[e])
                        for p in range(row.start, row.stop):
                            size += not is_marked(marks, get_term(row, p))
                            set_mark(marks, get_term(row, p))
                for p in range(old.size):
                    size += (old.counts[p] > 0) & (not is_marked(marks, old.terms[p]))
                memset(marks, 0, 4 * get_word_count(rows.d))
            self.starts[1][j + 1] = size

    cdef inline intp get_event_row(self, intp e) noexcept nogil:
        cdef int64_t event = self.events[min(e, self.event_starts[self.k] - 1)]
        return max(event, ~event)

    cdef inline void prefetch_event(self, intp e) noexcept nogil:
        prefetch_start(self.rows, self.get_event_row(e + 3 * CSR_PREFETCH_ROWS))
        prefetch_entries(self.rows, self.get_event_row(e + CSR_PREFETCH_ROWS))

    cdef void add_terms(self, intp start, intp stop, Accumulator* accumulator) noexcept nogil:
        cdef Sum old, new
        cdef intp j, e
        for j in range(start, stop):
            old, new = self.get_sum(0, j), self.get_sum(1, j)
            if self.event_starts[j] == self.event_starts[j + 1]:
                copy_entries(new, old, old.size)
                continue
            for e in range(self.event_starts[j], self.event_starts[j + 1]):
                self.prefetch_event(e)
                self.accumulate_event(
                    self.events[e], self.get_event_row(e + 2), self.sum_stats + j, accumulator
                )
                if self.events[e] >= 0:
                    self.previous[self.events[e]] = j + 1
            e = self.event_starts[j + 1] - self.event_starts[j]
            if 2 * e * self.rows.size > old.size * self.rows.n:  # short runs to copy
                accumulate_sum(old, accumulator[0])
                old.size = 0
            merge_sums(old, accumulator[0], get_word_count(self.rows.d), new)

    cdef inline void accumulate_event(
        self, intp event, intp prefetch_index, SumStats* sum_stats, Accumulator* accumulator
    ) noexcept nogil:
        """Add or subtract the event's row, and prefetch the sums of row `prefetch_index`."""
        cdef bint is_removal = event < 0
        cdef intp p, term, i = max(event, ~event)
        cdef Csr rows = self.rows[0]  # a local copy, which the stores below cannot alias
        cdef Entries row = get_row(&rows, i)
        cdef uint32_t* marks = accumulator.marks
        cdef double value, size = 0, weight = get_weight(self.rows, i), sign = 1 - 2 * is_removal
        cdef TermSum* term_sums = accumulator.term_sums
        cdef intp prefetch_offset = get_row(&rows, prefetch_index).start - row.start
        cdef intp last = max(get_row(&rows, prefetch_index).stop - 1, 0)
        for p in range(row.start, row.stop):
            prefetch(term_sums + get_term(row, min(p + prefetch_offset, last)))
            term, value = get_term(row, p), get_value(row, p) * (sign * weight)
            term_sums[term].total += value
            term_sums[term].count += sign
            set_mark(marks, term)
            size += fabs(value)
        sum_stats.size[is_removal][0] += size
        sum_stats.weight[is_removal] += weight
        sum_stats.count += sign


cdef inline Sum advance_sum(Sum entries, intp count) noexcept nogil:
    return Sum(
        entries.terms + count, entries.totals + count, entries.counts + count, entries.size - count
    )


cdef inline void copy_entries(Sum new, Sum old, intp count) noexcept nogil:
    memcpy(new.terms, old.terms, 4 * count)
    memcpy(new.totals, old.totals, 8 * count)
    memcpy(new.counts, old.counts, 4 * count)


cdef inline void copy_terms_below(Sum* old, Sum* new, int term) noexcept nogil:
    """Copy the entries with terms below `term` from `old` to `new`, except those with count 0."""
    cdef unsigned end_mask
    cdef intp run_length
    while old.size and old.terms[0] < term:
        if min(old.size, new.size) >= W:
            copy_entries(new[0], old[0], W)
            end_mask = vi_ge(vi_load(old.terms), vi_splat(term))
            run_length = first_bit(end_mask | ~vi_ne(vi_load(old.counts), vi_splat(0)))
        else:
            run_length = old.counts[0] > 0
            if run_length:
                copy_entries(new[0], old[0], 1)
        old[0], new[0] = advance_sum(old[0], max(run_length, 1)), advance_sum(new[0], run_length)


cdef void accumulate_sum(Sum old, Accumulator accumulator) noexcept nogil:
    """Add `old` to `accumulator`, leaving entries with count 0 unmarked."""
    cdef uint32_t bit
    cdef intp p, term
    for p in range(old.size):
        term = old.terms[p]
        accumulator.term_sums[term].total += old.totals[p]
        accumulator.term_sums[term].count += old.counts[p]
        bit = <uint32_t>(old.counts[p] > 0) << (term & WORD_BITS - 1)
        accumulator.marks[<size_t>term // WORD_BITS] |= bit


cdef void merge_sums(Sum old, Accumulator accumulator, intp n_words, Sum new) noexcept nogil:
    """Write `old` + `accumulator` to `new`, and clear `accumulator`."""
    cdef int terms[MERGE_BATCH + 2 * WORD_BITS]
    cdef TermSum term_sum
    cdef bint is_present
    cdef intp t, count, n_done = 0
    n_words = list_nonzero_words(accumulator.marks, 0, n_words, accumulator.words)
    while n_done < n_words:
        count = 0
        while n_done < n_words and count < MERGE_BATCH:
            count = append_marks(terms, count, accumulator.marks, accumulator.words[n_done])
            accumulator.marks[accumulator.words[n_done]] = 0
            n_done += 1
        for t in range(count):
            prefetch(accumulator.term_sums + terms[min(t + 16, count - 1)])
            copy_terms_below(&old, &new, terms[t])
            term_sum = accumulator.term_sums[terms[t]]
            accumulator.term_sums[terms[t]] = TermSum(0, 0)
            if old.size:
                is_present = old.terms[0] == terms[t]
                term_sum.total += mask_value(is_present, old.totals[0])
                term_sum.count += old.counts[0] * is_present
                old = advance_sum(old, is_present)
            new.terms[0], new.counts[0] = terms[t], <uint32_t>term_sum.count
            new.totals[0] = mask_value(term_sum.count > 0, term_sum.total)
            new = advance_sum(new, 1)
    copy_terms_below(&old, &new, 0x7fffffff)
