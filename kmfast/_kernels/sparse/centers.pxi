# The sparse centers of one pass, with the statistics that the assigners need.
# uses: common/costs common/parallel exact matrix
from common.loop cimport *
from sparse.margins cimport *
from sparse.rows cimport *

cdef enum:
    # Threads index disjoint slices of the terms. Each slice costs a binary search per center.
    MIN_SLICES = 8
    MAX_SLICES = 128
    MIN_SLICE_ENTRIES = 64  # mean per center and slice, to amortize the search
    SPARSE_F32_EXPONENT = 16  # no overflow for 2 ** 28 squares of centers 256 times larger


cdef class SparseCenters(ParallelKernel):
    """The centers' norms, which of them changed, and their exact distances to a row."""

    cdef SparseMatrix center_matrix
    cdef const Csr* centers
    cdef const Csr* old
    cdef intp k, d, n_changed, n_slices, slice_size, requested_slices, slice_step
    cdef intp n_row_entries
    cdef double scale, f32_scale
    cdef float max_norm  # in float32 units; over all passes if scores are cached
    cdef Norm* norms
    cdef double* max_abs  # by center
    cdef uint8_t* changed
    cdef int64_t* slice_starts  # by center: n_slices + 1 entry offsets

    def __init__(self, intp k, SparseMatrix matrix, pool):
        self.pool, self.k, self.d, self.scale = pool, k, matrix.csr.d, matrix.csr.scale
        self.n_row_entries = matrix.csr.size
        self.f32_scale = get_power_of_two(matrix.magnitude, SPARSE_F32_EXPONENT)
        self.norms = <Norm*>self.alloc_empty(sizeof(Norm) * k)
        self.max_abs, self.changed = <double*>self.alloc_empty(8 * k), <uint8_t*>self.alloc_empty(k)

    cdef int configure_slices(self, intp n_slices, intp step) except -1:
        """Request about `n_slices` slices, which start at multiples of `step`."""
        n_slices = max(
            n_slices, <intp>MIN_SLICES, <intp>self.pool.get_thread_count(self.n_row_entries)
        )
        self.requested_slices = min(n_slices, <intp>MAX_SLICES)
        self.slice_step = step
        self.slice_starts = <int64_t*>self.alloc_empty(8 * self.k * (self.requested_slices + 1))
        return 0

    cdef int load_centers(self, centers, state, bint detect_changes) except -1:
        """Set the pass's centers. Without `detect_changes`, all are flagged as changed."""
        cdef SparseMatrix previous = None
        cdef intp j
        if detect_changes and state.centers is not None:
            previous = SparseMatrix(state.centers, self.scale)
        self.center_matrix = SparseMatrix(centers, self.scale)
        self.centers = &self.center_matrix.csr
        self.old = NULL if previous is None else &previous.csr
        self.n_slices = min(
            self.requested_slices, 1 + self.center_matrix.csr.size // (MIN_SLICE_ENTRIES * self.k)
        )
        self.n_slices = max(
            self.n_slices, self.pool.get_thread_count(self.center_matrix.csr.size + self.d)
        )
        self.n_slices = min(self.n_slices, self.requested_slices)
        self.slice_size = round_up(ceil_div(self.d, self.n_slices), self.slice_step)
        cdef double work = estimate_cost(INSPECT, self.k, self.centers.size / self.k)
        self.parallel_for_auto(<Task>SparseCenters.compute_stats, self.k, work)
        self.n_changed, self.max_norm = 0, state.max_norm if detect_changes else 0
        for j in range(self.k):
            self.n_changed += self.changed[j]
            self.max_norm = max(self.max_norm, sqrtf(self.get_base_score(j)))
        state.centers, state.max_norm = centers, self.max_norm
        return 0

    cdef void compute_stats(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Entries new
        cdef int64_t* slice_starts
        cdef intp j, s
        for j in range(start, stop):
            new = get_row(self.centers, j)
            slice_starts = self.slice_starts + j * (self.n_slices + 1)
            self.norms[j], self.max_abs[j] = compute_norm(new), compute_max_abs(new)
            self.changed[j] = not self.old or not are_rows_equal(new, get_row(self.old, j))
            slice_starts[0], slice_starts[self.n_slices] = new.start, new.stop
            for s in range(1, self.n_slices):  # now, while the center is in cache
                slice_starts[s] = find_lower_bound(new, new.start, s * self.slice_size)

    cdef inline float get_base_score(self, intp j) noexcept nogil:
        """Center j's score for a row that shares no term with it."""
        return self.norms[j].high * self.f32_scale * self.f32_scale

    cdef inline intp get_length(self, intp j) noexcept nogil:
        return get_row(self.centers, j).stop - get_row(self.centers, j).start

    cdef inline Entries get_slice(
        self, const Csr* centers, intp j, intp prefetch_index, intp first_term
    ) noexcept nogil:
        """Return center j's slice starting at `first_term`; prefetch center `prefetch_index`'s."""
        cdef const int64_t* slice_starts = self.slice_starts + first_term // self.slice_size
        cdef const int64_t* span = slice_starts + prefetch_index * (self.n_slices + 1)
        prefetch_span(centers, span[0], min(span[1], span[0] + 64))
        slice_starts += j * (self.n_slices + 1)
        return Entries(centers, slice_starts[0], slice_starts[1], centers.scale)

    cdef bint compare_exact(
        self, Nearest* nearest, Entries row, intp j, bint overlaps
    ) noexcept nogil:
        """Compute the distance to center j, and return whether `nearest` was updated.

        If `overlaps` is False, center j must have no term in common with `row`."""
        cdef double sq_distance
        if overlaps:
            sq_distance = compute_sq_distance(row, self.get_center(j))
            nearest.n_measured += 1
        else:  # bitwise equal to the result of `compute_sq_distance`
            if nearest.row_sq_norm < 0:
                nearest.row_sq_norm = compute_sq_norm(row, 1)
            sq_distance = nearest.row_sq_norm + (self.norms[j].high + self.norms[j].low)
        return self.update_nearest(nearest, row, j, sq_distance)

    cdef inline Center get_center(self, intp j) noexcept nogil:
        return make_center(get_row(self.centers, j), self.norms[j])

    cdef inline bint update_nearest(
        self, Nearest* nearest, Entries row, intp j, double sq_distance
    ) noexcept nogil:
        cdef double candidate = sq_distance, best = nearest.sq_distance
        if candidate < MIN_SQUARE and best < MIN_SQUARE:
            candidate = merge_sq_distance(row, get_row(self.centers, j), MAGNIFICATION)
            best = merge_sq_distance(row, get_row(self.centers, nearest.center), MAGNIFICATION)
        if nearest.center >= 0 and (candidate > best or (candidate == best and j > nearest.center)):
            return False
        nearest.center, nearest.sq_distance = j, sq_distance
        return True
