# Hamerly's bounds: one upper and one lower bound per row.
# uses: center_distances exact
from common.top2 cimport *
from dense.block cimport *

cdef enum:
    DRIFT_RUN_ROWS = 128  # rows per gather of Drift entries, so that they stay in L1

cdef struct Drift:
    # How the last update changes the bounds of one cluster's rows.
    float assigned_shift
    float max_other_shift  # max over the other centers nearer than `cutoff`
    float cutoff
    float min_separation  # lower bound on the distance to the nearest other center: 2 s


cdef class TwoBounds(CenterDistances):
    """Skips a row while no other center can be as near as its assigned center.

    Between passes: upper[i] >= d(x_i, assigned center), lower[i] <= d(x_i, any other center).
    """

    cdef Drift* drifts
    cdef intp max_shift_center
    cdef float second_max_shift

    cdef int init_state(self) except -1:
        self.n_bounds = 1
        self.drifts = <Drift*>self.alloc_empty(sizeof(Drift) * self.k)
        return 0

    cdef int prepare_pass(self) except -1:
        cdef intp j
        self.max_shift_center, self.second_max_shift = 0, 0
        for j in range(1, self.k):
            self.second_max_shift = max(
                self.second_max_shift, min(self.shifts[j], self.shifts[self.max_shift_center])
            )
            if self.shifts[j] > self.shifts[self.max_shift_center]:
                self.max_shift_center = j
        self.max_drift[0] = self.shifts[self.max_shift_center]
        return self.compare_centers()

    cdef void process_distances(self, intp center, float* separations, Block* block) noexcept nogil:
        cdef vf min_separation = vf_splat(INFINITY)
        cdef intp v
        for v in range(self.packed.count):
            min_separation = vf_min(min_separation, vf_load(separations + v * W))
        self.drifts[center] = Drift(
            self.shifts[center],
            self.second_max_shift if center == self.max_shift_center else self.max_drift[0],
            INFINITY,
            vf_reduce_min(min_separation),
        )

    cdef void collect_pending(self, Block* block) noexcept nogil:
        """Loosen the bounds, and list the rows whose bounds then overlap.

        A center at distance R from the assigned center is at least R - upper from the row.
        """
        cdef Drift drifts[DRIFT_RUN_ROWS]
        cdef const Drift* cluster_drifts = self.drifts
        cdef const int* labels = block.labels
        cdef float* uppers = block.upper
        cdef float* lowers = block.lower
        cdef int* pending = block.pending
        cdef vf drift[4]
        cdef vf upper, lower
        cdef intp run, r, v, i, size, count = block.count, n_pending = 0
        for run in range(ceil_div(count, DRIFT_RUN_ROWS)):
            size = min(count - run * DRIFT_RUN_ROWS, <intp>DRIFT_RUN_ROWS)
            for v in range(ceil_div(size, W)):
                r = run * DRIFT_RUN_ROWS + v * W
                prefetch(uppers + r + 2 * DRIFT_RUN_ROWS)
                prefetch(lowers + r + 2 * DRIFT_RUN_ROWS)
                for i in range(W):
                    memcpy(drifts + v * W + i, cluster_drifts + labels[r + i], sizeof(Drift))
            for v in range(ceil_div(size, W)):
                r = run * DRIFT_RUN_ROWS + v * W
                load_fields(drifts + v * W, drift)
                upper = (vf_load(uppers + r) + drift[0]) * vf_splat(ROUND_UP)
                lower = vf_min(drift[2] - upper, vf_load(lowers + r) - drift[1])
                lower = vf_max(drift[3] - upper, lower) * vf_splat(ROUND_DOWN)
                vf_store(uppers + r, upper)
                vf_store(lowers + r, lower)
                n_pending = append_lanes(
                    pending, n_pending, r, vf_le(lower, upper) & make_lane_mask(count - r)
                )
        block.n_pending = n_pending

    cdef void tighten_bounds(self, Block* block) noexcept nogil:
        """Make the pending rows' upper bounds exact, and drop rows whose bounds no longer
        overlap."""
        cdef intp i, r, label, n_remaining = 0
        cdef float upper
        # One exact distance costs about as much as one float32 panel or four quantized panels.
        if self.packed.count <= (8 if self.packed.quantized else 2):
            return
        for i in range(block.n_pending):
            if i + PREFETCH_ROWS < block.n_pending:
                prefetch_row(self.rows, get_row_index(block, block.pending[i + PREFETCH_ROWS]))
            r = block.pending[i]
            label = block.labels[r]
            upper = get_upper_bound(&self.packed, compute_sq_distance(
                get_row(self.rows, get_row_index(block, r)), get_point(&self.packed, label), 1
            ))
            block.upper[r] = upper
            block.lower[r] = max(
                block.lower[r], (self.drifts[label].min_separation - upper) * ROUND_DOWN
            )
            block.pending[n_remaining] = r
            n_remaining += block.lower[r] <= upper
        block.batch.n_distances += block.n_pending
        block.n_pending = n_remaining
