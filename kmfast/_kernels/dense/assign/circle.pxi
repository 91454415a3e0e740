# The circle search: Hamerly's two bounds, and a scan of the assigned center's neighbors only.
# uses: common/costs two_bounds
from common.top2 cimport *
from dense.block cimport *

cdef enum:
    MAX_LIST_CENTERS = 128  # building a longer list costs more than it saves
    # From this d, sorting the rows by cluster, so that QUAD rows share each panel load, costs less
    # than the loads that it saves.
    MIN_QUAD_COLUMNS = 12
    QUAD = 4

MAX_CIRCLE_NEIGHBORS = MAX_LIST_CENTERS

cdef extern from *:
    # Search radius as a multiple of the row's distance to its center. 2 is sufficient; the excess
    # yields a lower bound that prunes for several passes.
    const float RADIUS_FACTOR "2.1f"

cdef struct Circles:
    # For each cluster: its center, then the centers within twice its radius, nearest first.
    intp length  # capacity of each list
    float* values  # panels of the centers in float32 units
    int* centers
    float* outer_bounds  # by panel: lower bound on the distance to centers after it
    int* n_panels
    float* margin  # covers the rounding of the cluster's rows and neighbors to float32


cdef class Circle(TwoBounds):
    """Searches only a circle: a center nearer to the row than c_a lies within 2u of c_a.

    The bounds are Hamerly's. Near ties, and rows whose circle exceeds the list, get a full scan.
    """

    cdef Circles circles
    cdef float* f32_values
    cdef bint uses_lists  # in the current pass
    cdef intp n_list_panels  # total in the most recent lists
    cdef double searched_fraction  # of the centers, per pending row, when lists were last used

    cdef int init_state(self) except -1:
        cdef Circles* circles = &self.circles
        self.init_radius()
        circles.length = min(round_up(self.k, W), <intp>MAX_LIST_CENTERS)
        cdef intp n_entries = self.k * circles.length
        circles.values = <float*>self.alloc_empty(4 * n_entries * self.rows.d)
        circles.centers = <int*>self.alloc_empty(4 * n_entries)
        circles.outer_bounds = <float*>self.alloc_empty(4 * n_entries // W)
        circles.n_panels = <int*>self.alloc_empty(4 * self.k)
        circles.margin = <float*>self.alloc_empty(4 * self.k)
        # Center -1 pads unused lanes and has infinite coordinates.
        cdef intp width = self.packed.width
        self.f32_values = <float*>self.alloc_zeros(4 * (self.k + 1) * width) + width
        fill_floats(self.f32_values - width, width, INFINITY)
        return TwoBounds.init_state(self)

    cdef int prepare_pass(self) except -1:
        cdef intp j
        cdef double norm
        cdef Row center
        self.uses_lists = self.should_use_lists()
        for j in range(self.k if self.uses_lists else 0):
            center = get_row(&self.points, j)
            norm = to_f32(center, self.packed.affine, self.f32_values + j * self.packed.width)
            # |x| and |c| are at most |c_a| plus distances that the relative margin covers.
            self.circles.margin[j] = sqrt(norm) * (ROUND_UP - 1) + MIN_MARGIN
            if self.packed.affine.clamps and norm > MAX_UNCLAMPED_DISTANCE * MAX_UNCLAMPED_DISTANCE:
                self.circles.margin[j] = MAX_UNCLAMPED_DISTANCE  # forces a full scan of its rows
        TwoBounds.prepare_pass(self)
        if self.uses_lists:
            self.n_list_panels = 0
            for j in range(self.k):
                self.n_list_panels += self.circles.n_panels[j]
        return 0

    cdef bint should_use_lists(self) noexcept:
        """Return whether neighbor lists cost less than full scans of the pending rows."""
        cdef intp worker, n_overlapping = 0, n_distances = 0, d = self.rows.d
        cdef Block* block
        for worker in range(self.n_scratch):
            block = <Block*>self.scratch[worker]
            n_overlapping += block.n_overlapping
            n_distances += block.batch.n_distances
            block.n_overlapping = 0
        if self.uses_lists:
            self.searched_fraction = min(n_distances / (self.k * (n_overlapping + 1.0)), 1.2)
        else:
            self.searched_fraction *= 0.9  # decays so that lists are eventually retried
        cdef double scan_cost = estimate_cost(SCAN_PANEL, n_overlapping * self.packed.count, d)
        cdef double list_cost = estimate_cost(LIST_PANEL, self.n_list_panels, d)
        return scan_cost * (1 - 0.8 * self.searched_fraction) >= list_cost

    cdef float find_list_radius(self, intp center, const float* separations) noexcept nogil:
        """Return 2.5 * radius[center], reduced by bisection until the neighbors fit in a list."""
        if self.k <= 2 * W:
            return INFINITY
        cdef float low = -1, high = 2.5 * self.radius[center], search_radius = high
        cdef intp count, v, _
        for _ in range(12):
            count = 0
            for v in range(self.packed.count):
                count += count_bits(vf_le(vf_load(separations + v * W), vf_splat(search_radius)))
            if count >= self.circles.length:
                high = search_radius
            elif search_radius == high or 4 * count >= 3 * self.circles.length:
                return search_radius
            else:
                low = search_radius
            search_radius = (max(low, <float>0) + high) / 2
        return low if low >= 0 else -INFINITY

    cdef void process_distances(self, intp center, float* separations, Block* block) noexcept nogil:
        TwoBounds.process_distances(self, center, separations, block)
        if self.uses_lists:
            self.list_neighbors(center, separations)

    cdef void list_neighbors(self, intp center, const float* separations) noexcept nogil:
        cdef Circles* circles = &self.circles
        cdef int* neighbors = circles.centers + center * circles.length
        cdef float* outer_bounds = circles.outer_bounds + center * circles.length // W
        cdef int positions[MAX_LIST_CENTERS + W]
        cdef float distances[MAX_LIST_CENTERS + W]
        cdef float list_radius = self.find_list_radius(center, separations)
        cdef intp v, i, rank, count = 0
        for v in range(self.packed.count):
            count = append_lanes(positions, count, v * W, (
                vf_le(vf_load(separations + v * W), vf_splat(list_radius))
                & ~vf_le(vf_splat(INFINITY), vf_load(separations + v * W))
            ))
        for i in range(count):
            distances[i] = separations[positions[i]]
        fill_floats(distances + count, W, INFINITY)
        circles.n_panels[center] = ceil_div(count + 1, W)
        memset(neighbors, -1, 4 * W * circles.n_panels[center])
        neighbors[0] = center
        for i in range(count):  # rank sort, which has no branch to mispredict
            rank = 1
            for v in range(ceil_div(count, W)):
                rank += W - count_bits(vf_le(vf_splat(distances[i]), vf_load(distances + v * W)))
            while neighbors[rank] >= 0:
                rank += 1
            neighbors[rank] = self.packed.center_indices[positions[i]]
            if rank % W == 0:
                outer_bounds[rank // W - 1] = distances[i]
        outer_bounds[count // W] = list_radius if count + 1 < self.k else INFINITY
        self.set_cutoff(center, neighbors, outer_bounds)
        self.pack_list(center)

    cdef void set_cutoff(
        self, intp center, const int* neighbors, const float* outer_bounds
    ) noexcept nogil:
        """Restrict the lower bound's drift to near centers, if the others are beyond `min_cutoff`.

        In high dimensions they are not, and Hamerly's rule applies.
        """
        cdef Drift* drift = self.drifts + center
        cdef float max_shift = 0
        cdef float min_cutoff = min(2 * self.radius[center], 2.5 * drift.min_separation)
        cdef intp panel, entry
        for panel in range(self.circles.n_panels[center]):
            for entry in range(max(panel * W, 1), (panel + 1) * W):
                if neighbors[entry] >= 0:
                    max_shift = max(max_shift, self.shifts[neighbors[entry]])
            if outer_bounds[panel] >= min_cutoff:
                drift.max_other_shift, drift.cutoff = max_shift, outer_bounds[panel]
                return

    cdef void pack_list(self, intp center) noexcept nogil:
        cdef intp panel, v, lane, t, d = self.rows.d, width = self.packed.width
        cdef int* neighbors = self.circles.centers + center * self.circles.length
        cdef float* values = self.circles.values + center * self.circles.length * d
        cdef vf vectors[W]
        for panel in range(self.circles.n_panels[center]):
            for v in range(width // W):
                for lane in range(W):
                    vectors[lane] = vf_load(
                        self.f32_values + neighbors[panel * W + lane] * width + v * W
                    )
                transpose_vectors(vectors, W)
                for t in range(min(d - v * W, <intp>W)):
                    vf_store(values + (panel * d + v * W + t) * W, vectors[t])

    cdef void* alloc_scratch(self) except? NULL:
        cdef Block* block = <Block*>TwoBounds.alloc_scratch(self)
        block.extra = self.alloc_empty(4 * (self.k + QUAD * self.block_size))
        return block

    cdef void update_block(self, Block* block) noexcept nogil:
        self.collect_pending(block)
        cdef intp d = self.rows.d, count = block.n_pending
        cdef int* quads = <int*>block.extra + self.k
        block.n_overlapping += count
        # Specialize for the most common d, so that the loops are unrolled.
        if not self.uses_lists:
            self.tighten_bounds(block)
        elif d == 2:
            search_circles(self, block, block.pending, count, 2, 1)
        elif d == 3:
            search_circles(self, block, block.pending, count, 3, 1)
        elif d < MIN_QUAD_COLUMNS:
            search_circles(self, block, block.pending, count, d, 1)
        else:
            search_circles(self, block, quads, self.build_quads(block, quads), d, QUAD)
        self.scan_rows(block, block.pending, block.n_pending)

    cdef intp build_quads(self, Block* block, int* quads) noexcept nogil:
        """Sort the pending rows by cluster, padding to multiples of QUAD with each last row."""
        cdef int* ends = <int*>memset(block.extra, 0, 4 * self.k)
        cdef intp i, j, r, total = 0
        for i in range(block.n_pending):
            ends[block.labels[block.pending[i]]] += 1
        for j in range(self.k):
            ends[j], total = total, total + round_up(ends[j], QUAD)
        for i in range(block.n_pending):
            r = block.pending[i]
            quads[ends[block.labels[r]]] = r
            ends[block.labels[r]] += 1
        for j in range(self.k):
            for i in range(ends[j], round_up(ends[j], QUAD)):
                quads[i] = quads[i - 1]
        return total


cdef inline void search_circles(
    Circle circle, Block* block, const int* pending, intp n_pending, intp d, intp n_rows
) noexcept nogil:
    """Scan the neighbor lists in order of distance, by direct subtraction, W rows at a time.

    Each run of `n_rows` rows belongs to one cluster. Ambiguous rows stay pending.
    """
    cdef Circles circles = circle.circles
    cdef DenseRows rows = circle.rows[0]
    cdef Affine affine = circle.packed.affine
    cdef Block view = block[0]
    cdef float* f32_values = <float*>view.batch.buffer  # unused until the full scan
    cdef intp group, first, count, lane, r, i, entry, width = round_up(d, W)
    cdef intp n_panels = 0, n_ambiguous = 0, last = -1
    cdef Top2 row_top2[W]
    cdef Top2 best
    cdef int block_rows[W]
    cdef int labels[W]
    cdef float assigned[W]
    cdef float outer_bounds[W]
    cdef float margin[W]
    cdef float search_radius
    cdef vf scores[QUAD]
    cdef vf distance, upper, lower
    cdef vf upper_factor = vf_splat(circle.packed.upper_factor)
    cdef vf lower_factor = vf_splat(circle.packed.norm_factor)
    cdef unsigned active_lanes
    cdef bint uses_scalar_loads = d <= 3 and is_short(&rows, affine)
    cdef intp size = 1 if uses_scalar_loads else rows.extent
    rows.d = d
    for group in range(-2, ceil_div(n_pending, W)):
        first = group * W
        count = min(n_pending - first, <intp>W)
        for lane in range(W):
            r = first + 2 * W + lane
            if r < n_pending:
                prefetch_bytes(rows.data + get_row_index(&view, pending[r]) * rows.stride, size)
            if group >= 0:
                r = block_rows[lane] = pending[first + min(lane, count - 1)]
                labels[lane] = view.labels[r]
                i = get_row_index(&view, r)
                if uses_scalar_loads:
                    short_to_f32(&rows, i, d, affine, f32_values + lane * width, 1)
                else:
                    to_f32(get_row(&rows, i), affine, f32_values + lane * width)
        if group < 0:
            continue
        for lane in range(W // n_rows):
            lane *= n_rows
            entry = labels[lane] * circles.length
            score_panel(f32_values + lane * width, circles.values + entry * d, d, n_rows, scores)
            for i in range(n_rows):
                row_top2[lane + i] = make_top2(
                    scores[i], vf_splat(INFINITY), vi_load(circles.centers + entry)
                )
                assigned[lane + i] = vf_first_lane(scores[i])
                margin[lane + i] = circles.margin[labels[lane]]
                outer_bounds[lane + i] = circles.outer_bounds[<size_t>entry // W]
        distance = vf_sqrt(vf_load(assigned))
        vf_store(assigned, distance)
        active_lanes = vf_le(vf_load(outer_bounds), distance * vf_splat(RADIUS_FACTOR))
        active_lanes &= make_lane_mask(count)
        n_panels += count
        while active_lanes:
            lane = first_bit(active_lanes) // n_rows * n_rows
            active_lanes &= ~(make_lane_mask(n_rows) << lane)
            entry, search_radius = labels[lane] * circles.length, 0
            for i in range(n_rows):
                search_radius = max(search_radius, RADIUS_FACTOR * assigned[lane + i])
            for r in range(1, circles.n_panels[labels[lane]]):
                entry += W
                score_panel(
                    f32_values + lane * width, circles.values + entry * d, d, n_rows, scores
                )
                for i in range(n_rows):
                    row_top2[lane + i] = top2_update(
                        row_top2[lane + i], scores[i], vi_load(circles.centers + entry)
                    )
                    outer_bounds[lane + i] = circles.outer_bounds[<size_t>entry // W]
                n_panels += n_rows
                if outer_bounds[lane] > search_radius:
                    break
        best = fold_top2(row_top2)
        upper = vf_fma(vf_sqrt(best.first), upper_factor, vf_load(margin))
        upper = invalidate_clamped(upper, affine)
        lower = vf_min(
            vf_sqrt(best.second) * lower_factor - vf_load(margin),
            (vf_load(outer_bounds) - vf_fma(distance, upper_factor, vf_load(margin)))
            * vf_splat(ROUND_DOWN),
        )
        vi_store(labels, best.index)
        vf_store(assigned, upper)
        vf_store(outer_bounds, lower)
        for lane in range(count):
            r = block_rows[lane]
            view.labels[r] = labels[lane]
            view.upper[r], view.lower[r] = assigned[lane], outer_bounds[lane]
        active_lanes = vf_le(lower, upper) & make_lane_mask(count)
        while active_lanes:
            r = block_rows[first_bit(active_lanes)]
            active_lanes &= active_lanes - 1
            if r != last:
                view.pending[n_ambiguous] = last = r
                n_ambiguous += 1
    block.batch.n_distances += n_panels * W if circle.k > W else n_pending * circle.k
    block.n_pending = n_ambiguous


cdef inline void score_panel(
    const float* x, const float* panel, intp d, intp n_rows, vf* scores
) noexcept nogil:
    """Write the squared distances from `n_rows` rows of `x` to `panel` into `scores`."""
    if n_rows == QUAD:
        score_quad(x, panel, d, scores)
    else:
        sum_sq_differences(x, panel, d, n_rows, scores)


cdef void score_quad(const float* x, const float* panel, intp d, vf* scores) noexcept nogil:
    """Not inlined: inside `search_circles` the accumulators would spill from registers."""
    sum_sq_differences(x, panel, d, QUAD, scores)


cdef inline void sum_sq_differences(
    const float* x, const float* panel, intp d, intp n_rows, vf* scores
) noexcept nogil:
    """Use two accumulators per row to hide the FMA latency."""
    cdef vf even_sums[QUAD]
    cdef vf odd_sums[QUAD]
    cdef vf difference
    cdef intp t, i, width = round_up(d, W)
    for i in range(n_rows):
        even_sums[i], odd_sums[i] = vf_splat(0), vf_splat(0)
    for t in range(d // 2):
        for i in range(n_rows):
            difference = vf_load(panel + 2 * t * W) - vf_splat(x[i * width + 2 * t])
            even_sums[i] = vf_fma(difference, difference, even_sums[i])
            difference = vf_load(panel + (2 * t + 1) * W) - vf_splat(x[i * width + 2 * t + 1])
            odd_sums[i] = vf_fma(difference, difference, odd_sums[i])
    for i in range(n_rows):
        if d % 2:
            difference = vf_load(panel + (d - 1) * W) - vf_splat(x[i * width + d - 1])
            even_sums[i] = vf_fma(difference, difference, even_sums[i])
        scores[i] = even_sums[i] + odd_sums[i]
