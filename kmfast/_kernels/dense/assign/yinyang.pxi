# Yinyang's bounds: a lower bound for every row and group of panels.
# uses: argmin base tile
from common.top2 cimport *
from dense.block cimport *

cdef extern from *:
    # Above this fraction of candidate groups, a full scan of a row is faster than panel lists.
    const float MAX_LISTED_FRACTION "0.55f"

cdef struct PanelLists:
    # A batch whose rows each need some of the panels, and for each panel the rows that need it.
    Batch batch
    int* pending
    int* block_rows  # by batch row: its index in the block
    int* lengths
    int* entries  # (slot index within the row) * MAX_BATCH_ROWS + batch_row
    intp stride
    float* slot_bounds  # by slot


cdef class Yinyang(DenseAssigner):
    """Skips each group in which no center can be as near as the assigned center.

    Between passes: lower[i, g] <= d(x_i, any center of group g except the assigned one). A group
    has 2 ** group_shift panels; group_shift > 0 only if memory is limited.
    """

    cdef intp group_shift, n_groups

    cdef int init_state(self) except -1:
        self.group_shift = self.state.plan.group_shift
        self.n_groups = ceil_div(self.packed.count, 1 << self.group_shift)
        self.n_bounds = round_up(self.n_groups, W)
        return 0

    cdef void* alloc_scratch(self) except? NULL:
        cdef Block* block = <Block*>DenseAssigner.alloc_scratch(self)
        cdef PanelLists* lists = <PanelLists*>self.alloc_zeros(sizeof(PanelLists))
        make_batch(&lists.batch, self, &self.packed, self.block_size, self.packed.count, True)
        lists.stride = lists.batch.capacity + W  # maps the lists to different cache sets
        lists.pending = <int*>self.alloc_empty(4 * (self.block_size + 1))
        lists.block_rows = <int*>self.alloc_empty(4 * lists.batch.capacity)
        lists.lengths = <int*>self.alloc_zeros(4 * self.packed.count)
        lists.entries = <int*>self.alloc_empty(4 * self.packed.count * lists.stride)
        lists.slot_bounds = <float*>self.alloc_empty(4 * (lists.batch.slot_capacity + W))
        block.extra = lists
        return block

    cdef int prepare_pass(self) except -1:
        cdef intp position, group
        fill_floats(self.max_drift, self.n_groups, 0)
        for position in range(self.k):
            group = position // W >> self.group_shift
            self.max_drift[group] = max(
                self.max_drift[group], self.shifts[self.packed.center_indices[position]]
            )
        return 0

    cdef void store_lower_bounds(self, Block* block, intp r, intp batch_row) noexcept nogil:
        cdef float* scores = get_scores(&block.batch, batch_row)
        cdef float* slot_bounds = (<PanelLists*>block.extra).slot_bounds
        cdef float* lower = block.lower + r * self.n_bounds
        cdef vf margin = vf_splat(get_margin(&block.batch, batch_row))
        cdef intp v, panel, group, n_panels = self.packed.count
        scores[block.batch.winners[batch_row]] = INFINITY
        for v in range(ceil_div(n_panels, W)):  # lanes past the last panel are replaced below
            vf_store(
                (slot_bounds if self.group_shift else lower) + v * W,
                get_lower_bounds(fold_lanes(scores + v * W * W, False), margin),
            )
        if self.group_shift:
            fill_floats(lower, self.n_groups, INFINITY)
            for panel in range(n_panels):
                group = panel >> self.group_shift
                lower[group] = min(lower[group], slot_bounds[panel])
        fill_floats(lower + self.n_groups, self.n_bounds - self.n_groups, INFINITY)

    cdef void update_block(self, Block* block) noexcept nogil:
        cdef intp r, v, n_candidates, n_listed = 0, n_full_scan = 0, n_vectors = self.n_bounds // W
        cdef intp max_listed_groups = <intp>(MAX_LISTED_FRACTION * self.n_groups)
        cdef int* listed_rows = (<PanelLists*>block.extra).pending
        cdef float* lower = block.lower
        cdef const float* max_drift = self.max_drift
        cdef float upper
        cdef vf bounds
        for r in range(block.count):
            upper, n_candidates = (block.upper[r] + self.shifts[block.labels[r]]) * ROUND_UP, 0
            for v in range(n_vectors):
                prefetch(lower + 32 * W)
                bounds = (vf_load(lower) - vf_load(max_drift + v * W)) * vf_splat(ROUND_DOWN)
                vf_store(lower, bounds)
                n_candidates += count_bits(vf_le(bounds, vf_splat(upper)))
                lower += W
            block.upper[r] = upper
            listed_rows[n_listed], block.pending[n_full_scan] = r, r
            n_listed += (n_candidates > 0) & (n_candidates <= max_listed_groups)
            n_full_scan += n_candidates > max_listed_groups
        self.search_groups(block, listed_rows, n_listed)
        self.scan_rows(block, block.pending, n_full_scan)

    cdef void search_groups(self, Block* block, const int* pending, intp count) noexcept nogil:
        cdef PanelLists* lists = <PanelLists*>block.extra
        cdef Batch* batch = &lists.batch
        cdef intp i, next_row
        for i in range(count):
            if i + PREFETCH_ROWS < count:
                next_row = get_row_index(block, pending[i + PREFETCH_ROWS])
                prefetch_batch_row(batch, self.rows, self.matrix.codes, next_row)
            self.add_to_lists(block, lists, pending[i])
            if (
                i == count - 1
                or batch.count == batch.capacity
                or batch.first_slot[batch.count] + self.packed.count > batch.slot_capacity
            ):
                self.score_lists(lists)
                argmin_with_bounds(batch, self.rows)
                self.record_lists(block, lists)
                block.batch.n_distances += batch.n_distances
                batch.count, batch.n_distances = 0, 0

    cdef inline void add_to_lists(self, Block* block, PanelLists* lists, intp r) noexcept nogil:
        """Give row r a slot for each panel of its assigned group and of each candidate group."""
        cdef Batch* batch = &lists.batch
        cdef float* lower = block.lower + r * self.n_bounds
        cdef intp v, i, panel, batch_row = batch.count
        cdef intp first = batch.first_slot[batch_row], slot = first
        cdef intp assigned_group = <size_t>self.position[block.labels[r]] // W >> self.group_shift
        cdef vf upper = vf_splat(block.upper[r])
        cdef unsigned candidates
        for v in range(self.n_bounds // W):
            candidates = vf_le(vf_load(lower + v * W), upper)
            candidates &= make_lane_mask(self.n_groups - v * W)
            candidates |= <unsigned>(assigned_group // W == v) << assigned_group % W
            slot = append_lanes(batch.slot_panel, slot, v * W, candidates)
        if self.group_shift:
            slot = first + self.expand_groups(batch.slot_panel + first, slot - first)
        cdef int* lengths = lists.lengths
        cdef int* entries = lists.entries
        cdef const int* slot_panel = batch.slot_panel
        cdef intp stride = lists.stride
        for i in range(first, slot):
            panel = slot_panel[i]
            entries[panel * stride + lengths[panel]] = (i - first) * MAX_BATCH_ROWS + batch_row
            lengths[panel] += 1
        lists.block_rows[batch_row] = r
        batch.first_slot[batch_row + 1] = slot
        load_row(batch, self.rows, self.matrix.codes, get_row_index(block, r))

    cdef intp expand_groups(self, int* indices, intp n_groups) noexcept nogil:
        """Replace the groups in `indices` by their panels, and return the panel count."""
        cdef intp i, size = 1 << self.group_shift
        cdef intp count = (n_groups - 1) * size + min(
            size, self.packed.count - indices[n_groups - 1] * size
        )
        for i in reversed(range(count)):
            indices[i] = indices[i >> self.group_shift] * size + i % size
        return count

    cdef void score_lists(self, PanelLists* lists) noexcept nogil:
        cdef intp panel, group, i, length
        cdef const int* entries
        cdef int batch_rows[TILE]
        cdef int slots[TILE]
        cdef unsigned entry
        for panel in range(self.packed.count):
            length, lists.lengths[panel] = lists.lengths[panel], 0
            entries = lists.entries + panel * lists.stride
            for group in range(ceil_div(length, TILE)):
                for i in range(TILE):
                    entry = entries[min(group * TILE + i, length - 1)]
                    batch_rows[i] = entry % MAX_BATCH_ROWS
                    slots[i] = lists.batch.first_slot[batch_rows[i]] + entry // MAX_BATCH_ROWS
                score_tile(&lists.batch, panel, 1, batch_rows, slots, 0, ALL_SCORES)
            lists.batch.n_distances += length * min(self.k - panel * W, <intp>W)

    cdef void record_lists(self, Block* block, PanelLists* lists) noexcept nogil:
        cdef Batch* batch = &lists.batch
        cdef intp batch_row, r, v, slot, group, n_slots = batch.first_slot[batch.count]
        cdef float* lower
        cdef float margin, bound
        for batch_row in range(batch.count):
            r = lists.block_rows[batch_row]
            block.labels[r], block.upper[r] = get_label(batch, batch_row), batch.upper[batch_row]
            get_scores(batch, batch_row)[batch.winners[batch_row]] = INFINITY
        for v in range(ceil_div(n_slots, W)):
            vf_store(
                lists.slot_bounds + v * W,
                get_lower_bounds(fold_lanes(batch.scores + v * W * W, False), vf_splat(0)),
            )
        for batch_row in range(batch.count):
            lower = block.lower + lists.block_rows[batch_row] * self.n_bounds
            margin = get_margin(batch, batch_row)
            for slot in range(batch.first_slot[batch_row], batch.first_slot[batch_row + 1]):
                group = batch.slot_panel[slot] >> self.group_shift
                bound = lists.slot_bounds[slot] - margin
                if group << self.group_shift != batch.slot_panel[slot]:
                    bound = min(bound, lower[group])
                lower[group] = bound
