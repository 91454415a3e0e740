# State common to the sparse assigners: labels, centers and counters.
# uses: centers common/parallel matrix
from sparse.rows cimport *

cdef enum:
    # Costs relative to a product in the float64 table: an exact term, and filling a table entry.
    EXACT_COST = 64
    FILL_COST = 3
    MIN_EXACT_BUDGET = 256

cdef struct Counters:
    # The first field of each assigner's scratch struct.
    intp n_distances, n_products, n_moved, n_ambiguous, n_measured, n_rows


cdef class SparseAssigner(ParallelKernel):
    """Base class. A subclass defines `assign`, which labels every row with its nearest center."""

    cdef SparseMatrix matrix
    cdef const Csr* rows
    cdef Csr rows_f32  # the view for float32 scores
    cdef double row_length
    cdef SparseCenters center_set
    cdef object state
    cdef int* labels
    cdef readonly intp n_products, n_ambiguous  # last pass: inverted file only, table only
    # If `may_abort`, a pass aborts once the exact distance computations exceed their budget.
    cdef public bint may_abort
    cdef readonly bint was_aborted
    cdef double exact_budget  # exact distances per row

    def __init__(self, SparseMatrix matrix, intp k, pool, state):
        self.matrix, self.rows, self.pool, self.state = matrix, &matrix.csr, pool, state
        self.center_set = SparseCenters(k, matrix, pool)
        self.rows_f32 = matrix.make_f32_view(self.center_set.f32_scale)
        self.row_length = matrix.csr.size / <double>matrix.csr.n
        self.exact_budget = k * (1 + FILL_COST * self.rows.d / (self.rows.size + 1.0)) / EXACT_COST
        self.labels = <int*>self.borrow_array(state.labels, np.int32, matrix.csr.n)

    cdef tuple collect_counters(self):
        """Reset the counters, and return (n_distances, n_moved, n_skipped); n_skipped is 0."""
        cdef intp worker, n_distances = 0, n_moved = 0
        cdef Counters* counters
        self.n_products, self.n_ambiguous = 0, 0
        for worker in range(self.n_scratch):
            counters = <Counters*>self.scratch[worker]
            n_distances += counters.n_distances
            n_moved += counters.n_moved
            self.n_products += counters.n_products
            self.n_ambiguous += counters.n_ambiguous
            counters[0] = Counters(0, 0, 0, 0, 0, 0)
        self.state.passes += not self.was_aborted
        return min(n_distances, self.rows.n * self.center_set.k), n_moved, 0

    cdef inline bint should_abort(self, Counters* counters, intp n_rows) noexcept nogil:
        """Call before each batch of `n_rows` rows."""
        cdef double budget = MIN_EXACT_BUDGET + counters.n_rows * self.exact_budget
        if self.may_abort and counters.n_measured > budget:
            self.was_aborted = True
        counters.n_rows += n_rows
        return self.was_aborted

    cdef inline bint set_label(self, intp i, int label) noexcept nogil:
        """Return whether the label of row i changed and its weight is positive."""
        label *= has_direction(self.rows, i)
        cdef bint moved = (label != self.labels[i]) & (get_weight(self.rows, i) > 0)
        self.labels[i] = label
        return moved
