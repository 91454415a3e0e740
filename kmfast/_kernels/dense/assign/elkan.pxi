# Elkan's bounds: a lower bound for every row and center.
# uses: argmin center_distances exact packing
from dense.block cimport *


cdef class Elkan(CenterDistances):
    """Skips each center that cannot be as near as the assigned center.

    Between passes: lower[i, p] <= d(x_i, center at position p), or infinity for the assigned
    center. Panels with no center within twice the cluster's radius are not tested.
    """

    cdef float* separations  # by center, then position
    cdef float* min_separations  # by center: min of its `separations`
    cdef int* near_panels  # by center: the panels within twice its radius
    cdef int* n_near_panels
    cdef int* all_panels

    cdef int init_state(self) except -1:
        cdef intp panel
        self.init_radius()
        self.n_bounds = self.packed.count * W
        self.separations = <float*>self.alloc_empty(4 * self.k * self.n_bounds)
        self.min_separations = <float*>self.alloc_empty(4 * self.k)
        self.near_panels = <int*>self.alloc_empty(4 * self.k * self.packed.count)
        self.n_near_panels = <int*>self.alloc_empty(4 * self.k)
        self.all_panels = <int*>self.alloc_empty(4 * self.packed.count)
        for panel in range(self.packed.count):
            self.all_panels[panel] = panel
        return 0

    cdef int prepare_pass(self) except -1:
        cdef intp position
        for position in range(self.k):
            self.max_drift[position] = self.shifts[self.packed.center_indices[position]]
        return self.compare_centers()

    cdef void process_distances(self, intp center, float* separations, Block* block) noexcept nogil:
        cdef intp panel, count = 0
        cdef float panel_min
        memcpy(self.separations + center * self.n_bounds, separations, 4 * self.n_bounds)
        self.min_separations[center] = INFINITY
        for panel in range(self.packed.count):
            panel_min = vf_reduce_min(vf_load(separations + panel * W))
            self.min_separations[center] = min(self.min_separations[center], panel_min)
            self.near_panels[center * self.packed.count + count] = panel
            count += panel_min <= 2 * self.radius[center]
        self.n_near_panels[center] = count

    cdef void store_lower_bounds(self, Block* block, intp r, intp batch_row) noexcept nogil:
        cdef const float* scores = get_scores(&block.batch, batch_row)
        cdef float* lower = block.lower + r * self.n_bounds
        cdef vf margin = vf_splat(get_margin(&block.batch, batch_row))
        cdef intp v
        for v in range(self.packed.count):
            vf_store(lower + v * W, get_lower_bounds(vf_load(scores + v * W), margin))
        lower[block.batch.winners[batch_row]] = INFINITY

    cdef void update_block(self, Block* block) noexcept nogil:
        self.collect_pending(block)
        cdef intp i, r, count = block.n_pending
        block.n_pending = 0  # now counts the rows that need a full scan
        for i in range(count):
            if i + 2 < count:
                prefetch_row(self.rows, get_row_index(block, block.pending[i + 2]))
            r = block.pending[i]
            block.pending[block.n_pending] = r
            block.n_pending += not self.search_candidates(block, r)
        self.scan_rows(block, block.pending, block.n_pending)

    cdef void collect_pending(self, Block* block) noexcept nogil:
        cdef intp r, v, label, n_pending = 0
        cdef float* lower
        cdef float upper
        cdef vf bounds, min_bounds
        for r in range(block.count):
            label, lower = block.labels[r], block.lower + r * self.n_bounds
            upper = (block.upper[r] + self.shifts[label]) * ROUND_UP
            min_bounds = vf_splat(INFINITY)
            for v in range(self.packed.count):
                bounds = vf_load(lower + v * W) - vf_load(self.max_drift + v * W)
                bounds = bounds * vf_splat(ROUND_DOWN)
                vf_store(lower + v * W, bounds)
                min_bounds = vf_min(min_bounds, bounds)
            block.upper[r] = upper
            block.pending[n_pending] = r
            n_pending += (vf_le(min_bounds, vf_splat(upper)) != 0) & (
                self.min_separations[label] <= 2 * upper
            )
        block.n_pending = n_pending

    cdef inline unsigned find_candidates(
        self, const float* lower, intp label, intp panel, float upper
    ) noexcept nogil:
        """Return a mask of the lanes of `panel` that neither of Elkan's two tests prunes."""
        cdef const float* separations = self.separations + label * self.n_bounds
        return (
            vf_le(vf_load(lower + panel * W), vf_splat(upper))
            & vf_le(vf_load(separations + panel * W), vf_splat(2 * upper))
        )

    cdef bint search_candidates(self, Block* block, intp r) noexcept nogil:
        """Evaluate row r's candidates one by one. Return False if a full scan is cheaper."""
        cdef const PackedCenters* packed = &self.packed
        cdef float* lower = block.lower + r * self.n_bounds
        cdef float distance, upper = block.upper[r]
        cdef intp i, position, center, label = block.labels[r], best = label, n_candidates = 0
        cdef const int* near_panels = self.near_panels + label * packed.count
        cdef intp n_near_panels = self.n_near_panels[label]
        if upper > self.radius[label]:
            near_panels, n_near_panels = self.all_panels, packed.count
        for i in range(n_near_panels):
            n_candidates += count_bits(self.find_candidates(lower, label, near_panels[i], upper))
        if n_candidates == 0:
            return True
        if (n_candidates + 1) * (4 if packed.quantized else 1) > 3 * packed.count:
            return False
        cdef Row row = get_row(self.rows, get_row_index(block, r))
        cdef double sq_distance
        cdef double best_sq_distance = compute_sq_distance(row, get_point(packed, label), 1)
        cdef float assigned_upper = get_upper_bound(packed, best_sq_distance)
        cdef unsigned candidates
        upper = assigned_upper
        block.batch.n_distances += 1
        for i in range(n_near_panels):
            candidates = self.find_candidates(lower, label, near_panels[i], assigned_upper)
            while candidates:
                position = near_panels[i] * W + first_bit(candidates)
                candidates &= candidates - 1
                if lower[position] > upper or position >= self.k:
                    continue
                center = packed.center_indices[position]
                sq_distance = compute_sq_distance(row, get_point(packed, center), 1)
                distance = get_upper_bound(packed, sq_distance)
                lower[position] = upper_to_lower_bound(packed, distance)
                block.batch.n_distances += 1
                if is_nearer(packed, row, sq_distance, center, best_sq_distance, best):
                    best, best_sq_distance, upper = center, sq_distance, distance
        lower[self.position[label]] = upper_to_lower_bound(packed, assigned_upper)
        lower[self.position[best]] = INFINITY
        block.labels[r], block.upper[r] = best, upper
        return True
