# Base class of the dense algorithms: center shifts, the loop over blocks, and the move log.
# uses: argmin common/costs common/memory common/parallel exact matrix packing row_panels scan tile
# uses: time_steps
from common.loop cimport *
from common.result_blocks cimport *
from dense.block cimport *

cdef enum:
    MAX_BLOCK_ROWS = 8192  # per task, so that its bounds and lists stay in cache


cdef class DenseAssigner(ParallelKernel):
    """Labels each row with its nearest center.

    A subclass sets `n_bounds` lower bounds per row and overrides `update_block`. Between passes,
    upper[i] is at least the distance from row i to its assigned center, in float32 units.
    """

    cdef DenseMatrix matrix, centers
    cdef const DenseRows* rows
    cdef PackedCenters packed
    cdef RowPanels row_panels
    cdef DenseRows input_centers, points
    cdef TimeStepper stepper
    cdef object state
    cdef intp k, n_bounds, block_size, passes
    cdef int* identity_offsets
    cdef bint is_packed, caches_f32_rows
    cdef double cost  # of the last pass
    cdef readonly intp n_reranked  # float64 candidate evaluations in the last pass
    # Whether the last pass left rows of weight 0 without float64 refinement. They move no center,
    # and as outliers they are ambiguous between most centers in every pass.
    cdef readonly bint has_deferred_labels
    # By row.
    cdef int* labels
    cdef float* upper
    cdef float* lower
    # By center.
    cdef float* shifts
    cdef int* position
    # By bound: its max decrease in the last center update.
    cdef float* max_drift
    cdef MoveLog log

    def __init__(self, DenseMatrix matrix, pool, state):
        plan = state.plan
        cdef intp j, n = matrix.rows.n, k = len(state.points)
        self.matrix, self.rows, self.k = matrix, &matrix.rows, k
        self.pool, self.state, self.passes = pool, state, state.passes
        make_packed(&self.packed, self, k, matrix, plan.quantized, plan.caches_f32_rows, False)
        self.caches_f32_rows = plan.caches_f32_rows and self.packed.route == BY_LANES
        self.packed.points = <double*>self.borrow_array(
            state.points, np.float64, k * self.packed.width
        )
        self.points = view_points_as_rows(self.packed.points, k, matrix.rows.d)
        if plan.center_order is not None:
            memcpy(
                self.packed.center_indices, self.borrow_array(plan.center_order, np.int32, k), 4 * k
            )
        self.position = <int*>self.alloc_empty(4 * k)
        for j in range(k):
            self.position[self.packed.center_indices[j]] = j
        self.cost = estimate_cost(SCORE, n * round_up(k, W), self.rows.d)
        self.cost += estimate_cost(LOAD, n, self.rows.cost)
        cdef intp block_rows = min(self.get_grain(n, self.cost), <intp>MAX_BLOCK_ROWS)
        self.block_size = round_up(block_rows, CLOCK_BLOCK_ROWS)
        self.identity_offsets = <int*>self.alloc_empty(4 * self.block_size)
        for j in range(self.block_size):
            self.identity_offsets[j] = j
        self.labels = <int*>self.borrow_array(state.labels, np.int32, round_up(n, W))
        self.shifts = <float*>self.alloc_zeros(4 * k)
        self.log = MoveLog(self.labels, NULL, NULL, self.block_size, ceil_div(n, self.block_size))
        self.log.counts = <int*>self.alloc_zeros(4 * self.log.n_blocks)
        self.init_state()
        cdef intp n_upper = round_up(n, W) * (self.n_bounds > 0)
        self.upper = <float*>self.borrow_array(state.upper, np.float32, n_upper)
        self.lower = <float*>self.borrow_array(state.lower, np.float32, n_upper * self.n_bounds)
        self.max_drift = <float*>self.alloc_zeros(4 * self.n_bounds)
        if state.time_steps is not None:
            self.stepper = TimeStepper(state.time_steps, n, k, self.n_bounds)

    @property
    def f32_scale(self):
        """The factor that converts a distance to the float32 units of the bounds."""
        return self.packed.affine.scale

    @property
    def out_of_range(self):
        """Whether a value was non-finite or too large for float32, which invalidates the labels."""
        cdef intp i
        cdef bint is_out_of_range = False
        for i in range(self.k):
            is_out_of_range |= not self.packed.norms[i] <= MAX_NORM
        for i in range(self.n_scratch):
            is_out_of_range |= (<Block*>self.scratch[i]).batch.out_of_range
        return is_out_of_range

    def assign_labels(self, centers, bint all_rows=True):
        """Label the rows. Return `(n_distances, n_moved, n_skipped)`."""
        cdef DenseMatrix center_matrix = DenseMatrix(centers, self.rows.scale)
        cdef intp j, worker, n_distances = 0, n_moved = 0, n_examined = 0, d = self.rows.d
        cdef Block* block
        self.input_centers, self.centers = center_matrix.rows, center_matrix
        self.packed.stored = &self.input_centers
        cdef double pack_cost = estimate_cost(PACK, self.k, d)
        self.parallel_for(<Task>DenseAssigner.load_centers, self.k, W, pack_cost)
        self.finish_packing()
        # Page faults cost more than a pass, so large row panels are cached from the second pass.
        if self.caches_f32_rows and (self.is_packed or self.rows.n * d < HUGE_PAGE_BYTES // 4):
            cache_row_panels(&self.row_panels, self, self.matrix, round_up(self.rows.n, W))
        self.is_packed = True
        if self.passes:
            if not self.log.entries:
                self.log.entries = <Move*>self.alloc_empty(sizeof(Move) * self.rows.n)
            self.prepare_pass()
            if self.stepper is not None:
                self.stepper.advance_clock(
                    self.passes, all_rows, self.shifts, self.max_drift, self.f32_scale
                )
        for worker in range(self.n_scratch):
            block = <Block*>self.scratch[worker]
            block.batch.n_distances = block.batch.n_reranked = block.n_examined = 0
        self.n_reranked = 0
        self.has_deferred_labels = (
            not all_rows and self.rows.weights and self.matrix.contains_outliers
        )
        self.parallel_for(<Task>DenseAssigner.run_block, self.rows.n, self.block_size, self.cost)
        for worker in range(self.n_scratch):
            block = <Block*>self.scratch[worker]
            n_distances += block.batch.n_distances + block.batch.n_reranked
            self.n_reranked += block.batch.n_reranked
            n_examined += block.n_examined
        self.finish_pass()
        for j in range(self.log.n_blocks):
            n_moved += self.log.counts[j]
        self.passes = self.state.passes = self.passes + 1
        self.cost = estimate_cost(BOUNDS, self.rows.n, self.n_bounds)
        self.cost += estimate_cost(SCORE, n_distances, d)
        return n_distances, n_moved, self.rows.n - n_examined

    cdef int init_state(self) except -1:
        """Set `n_bounds` and allocate the algorithm's tables."""
        return 0

    cdef int finish_packing(self) except -1:
        finish_packing(&self.packed)
        return 0

    cdef int prepare_pass(self) except -1:
        """Update the algorithm's tables and `max_drift` after the centers have moved."""
        return 0

    cdef void update_block(self, Block* block) noexcept nogil:
        """Update the block's labels and bounds."""

    cdef void store_lower_bounds(self, Block* block, intp r, intp batch_row) noexcept nogil:
        """If n_bounds > 1, set row r's lower bounds from the scores of `batch_row`."""

    cdef void finish_block(self, Block* block) noexcept nogil:
        pass

    cdef void finish_pass(self) noexcept nogil:
        pass

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_block(self.packed.count)

    cdef Block* alloc_block(self, intp n_panels) except NULL:
        cdef Block* block = <Block*>self.alloc_zeros(sizeof(Block))
        make_batch(&block.batch, self, &self.packed, max(self.block_size, self.k), n_panels)
        block.pending = <int*>self.alloc_empty(4 * (self.block_size + W))
        block.old_labels = <int*>self.alloc_zeros(4 * self.block_size)
        if self.stepper is not None:
            self.stepper.alloc_scratch(&block.due, self.block_size)
        return block

    cdef void load_centers(self, intp start, intp stop, Block* block) noexcept nogil:
        cdef intp position, j
        cdef double sq_distance
        cdef bint has_moved
        cdef Row center
        for position in range(start, stop):
            j = self.packed.center_indices[position]
            center = get_row(&self.input_centers, j)
            sq_distance = INFINITY  # in pass 0; reading untouched pages would fault twice
            if self.passes:
                sq_distance = compute_sq_distance(center, get_point(&self.packed, j), 1)
            has_moved = sq_distance > 0 or compute_sq_distance(
                center, get_point(&self.packed, j), MAGNIFICATION
            ) > 0
            self.shifts[j] = get_upper_bound(&self.packed, sq_distance) if has_moved else 0
            if has_moved or not self.is_packed:
                to_f64(center, <double*>get_point(&self.packed, j))
                pack_center(&self.packed, position, center, block.batch.scratch)

    cdef void run_block(self, intp start, intp stop, Block* block) noexcept nogil:
        cdef intp r
        cdef bint is_partial = self.stepper is not None and self.passes > 0
        block.start, block.count, block.offsets = start, stop - start, self.identity_offsets
        block.labels = self.labels + start
        block.batch.defers_zero_weights = self.has_deferred_labels
        if self.n_bounds:
            block.upper, block.lower = self.upper + start, self.lower + start * self.n_bounds
        if self.passes:  # reading untouched pages before writing them would fault twice
            memcpy(block.old_labels, block.labels, 4 * round_up(block.count, W))
        if self.passes and self.n_bounds:
            if is_partial:
                self.stepper.gather_due_rows(block)
            self.update_block(block)
            block.n_examined += block.count
        else:
            r = self.stepper.find_due_rows(block) if is_partial else block.count
            self.scan_rows(
                block, self.identity_offsets if r == block.count else block.due.offsets, r
            )
            block.n_examined += r
            is_partial = False
        self.finish_block(block)
        if is_partial:
            self.stepper.write_back(block)
        if self.rows.inverse_norms:
            for r in range(start, stop):
                if self.rows.inverse_norms[r] == 0:
                    self.labels[r] = 0
        if self.passes:
            self.list_moves(block, stop - start)

    cdef void scan_rows(self, Block* block, const int* pending, intp count) noexcept nogil:
        """Compare the pending rows with every center."""
        cdef Batch* batch = &block.batch
        cdef Int8Copy codes = self.matrix.codes
        cdef intp batch_row, r, n_done = 0, prefetch_distance = get_prefetch_distance(batch)
        if self.n_bounds <= 1 and self.packed.route != BY_TILE:
            count = scan_by_runs(
                block, self.rows, self.row_panels, pending, count, self.identity_offsets,
                self.n_bounds > 0
            )
            pending = block.pending
        while n_done < count:
            batch.count = 0
            for batch_row in range(n_done, min(count, n_done + batch.capacity)):
                if batch_row + prefetch_distance < count:
                    r = pending[batch_row + prefetch_distance]
                    prefetch_batch_row(batch, self.rows, codes, get_row_index(block, r))
                load_row(batch, self.rows, codes, get_row_index(block, pending[batch_row]))
            if pending == self.identity_offsets and block.offsets == self.identity_offsets:
                prefetch_next_batch(batch, self.rows, codes, block.start + n_done + batch.count)
            score_all(batch)
            argmin_with_bounds(batch, self.rows)
            for batch_row in range(batch.count):
                r = pending[n_done + batch_row]
                block.labels[r] = self.packed.center_indices[batch.winners[batch_row]]
                if self.n_bounds == 1:
                    block.upper[r], block.lower[r] = batch.upper[batch_row], batch.lower[batch_row]
                elif self.n_bounds:
                    block.upper[r] = batch.upper[batch_row]
                    self.store_lower_bounds(block, r, batch_row)
            n_done += batch.count

    cdef void list_moves(self, Block* block, intp count) noexcept nogil:
        cdef const int* labels = self.labels + block.start
        cdef intp v, i, r, n_changed = 0, n_moved = 0
        for v in range(ceil_div(count, W)):
            n_changed = append_lanes(
                block.pending, n_changed, v * W,
                vi_ne(vi_load(labels + v * W), vi_load(block.old_labels + v * W)),
            )
        for i in range(n_changed):
            r = block.pending[i]
            self.log.entries[block.start + n_moved] = Move(r, block.old_labels[r], labels[r])
            n_moved += get_weight(self.rows, block.start + r) > 0
        self.log.counts[block.start // self.block_size] = n_moved


cdef class Lloyd(DenseAssigner):
    """Stores no bounds, so every pass compares every row with every center."""
