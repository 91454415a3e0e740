# An exact pass for many centers: a cheap lower bound for each panel, then only the panels that
# could contain the nearest center. No bounds persist between passes, and no row stores k scores.
#
# The bounds come from a second set of packed points, the "probes":
#
#   balls       the distance to each panel's mean, minus its radius. Tight for small d.
#   projection  the centers on n_axes - 1 orthonormal axes, with the norm of the residual as the
#               last coordinate. This map never increases a distance.
#   neither     the centers themselves.
#
# In the last two cases, lane g of W successive probe panels holds the centers of panel g, so that
# their min score needs no cross-lane reduction.
# uses: argmin base common/costs exact matrix packing tile
from common.loop cimport *
from common.top2 cimport *
from dense.block cimport *

cdef enum:
    FIRST_PANELS = 4  # min-bound panels scored for an initial upper bound; 1 with balls
    MAX_BOUND_BYTES = 1 << 22  # for a batch's bounds

cdef struct ProbeScratch:
    Batch batch  # the rows in the probes' coordinates; its scores are the bounds
    float* rows  # TILE rows in float32, then their projections


cdef class TwoLevel(DenseAssigner):
    cdef PackedCenters probes
    cdef intp n_vectors, n_axes  # n_vectors: vectors of bounds per row
    cdef float* radii  # by panel
    cdef bint uses_balls
    cdef const float* axes  # shape (d, n_axes); the last axis is zero
    cdef float projection_error  # max error of a projection, relative to the point's norm

    cdef int init_state(self) except -1:
        axes, self.uses_balls = self.state.plan.probes.axes, self.state.plan.probes.uses_balls
        cdef Affine affine = self.packed.affine
        self.n_vectors = ceil_div(self.packed.count, W)
        self.radii = <float*>self.alloc_zeros(4 * W * self.n_vectors)
        if axes is not None:
            self.n_axes = axes.shape[1]
            self.axes = <float*>self.borrow_array(
                axes, np.float32, self.rows.d * round_up(self.n_axes, W)
            )
            affine = make_identity_affine(self, self.n_axes)
            self.projection_error = sqrt(self.n_axes) * ldexp(self.rows.d + 8, -23)
        make_panels(
            &self.probes, self, self.n_vectors * W * (1 if self.uses_balls else W),
            self.n_axes or self.rows.d, affine, self.packed.quantized, False,
        )
        self.probes.route, self.probes.center_rows = BY_TILE, NULL
        return 0

    cdef void* alloc_scratch(self) except? NULL:
        cdef Block* block = self.alloc_block(0)
        cdef Batch* batch = &block.batch
        cdef ProbeScratch* probe_scratch = <ProbeScratch*>self.alloc_zeros(sizeof(ProbeScratch))
        cdef intp n_rows = round_up(
            min(MAX_BOUND_BYTES // (4 * W * self.n_vectors) + 1, batch.capacity), TILE
        )
        batch.capacity, batch.slot_capacity = n_rows, 32 * n_rows + self.packed.count + W
        batch.scores = <float*>self.alloc_empty(4 * W * (batch.slot_capacity + W))
        batch.slot_panel = <int*>self.alloc_zeros(4 * (batch.slot_capacity + W))
        batch.stats = <RowStats*>self.alloc_zeros(sizeof(RowStats) * (n_rows + W))
        make_batch(&probe_scratch.batch, self, &self.probes, n_rows, 0)
        probe_scratch.batch.scores = <float*>self.alloc_empty(4 * W * (n_rows * self.n_vectors + 1))
        if self.axes:
            probe_scratch.rows = <float*>self.alloc_zeros(
                4 * TILE * (self.packed.width + self.n_axes)
            )
        else:
            probe_scratch.batch.values, probe_scratch.batch.stats = batch.values, batch.stats
        block.extra = probe_scratch
        return block

    cdef int finish_packing(self) except -1:
        cdef double cost = estimate_cost(PACK, self.k, 2 * self.rows.d)
        self.parallel_for(<Task>TwoLevel.pack_probes, self.packed.count, W, cost)
        finish_packing(&self.packed)
        finish_packing(&self.probes)
        return 0

    cdef void pack_probes(self, intp start, intp stop, Block* block) noexcept nogil:
        cdef ProbeScratch* probe_scratch = <ProbeScratch*>block.extra
        cdef intp panel, lane, size, probe_position
        cdef float norm, error = 0
        cdef Row center
        for panel in range(start, stop):
            size = min(self.k - panel * W, <intp>W)
            if self.uses_balls:
                self.pack_ball(panel, size, &block.batch)
            for lane in range(0 if self.uses_balls else size):
                probe_position = (panel // W * W + lane) * W + panel % W
                center = get_row(&self.points, self.packed.center_indices[panel * W + lane])
                if self.axes:
                    norm = to_f32(center, self.packed.affine, probe_scratch.rows)
                    self.project_rows(probe_scratch.rows, 1)
                    center = self.finish_projection(probe_scratch.rows, 0, norm, &error)
                pack_center(&self.probes, probe_position, center, block.batch.scratch)
                self.probes.margins[probe_position] += error

    cdef void pack_ball(self, intp panel, intp size, Batch* batch) noexcept nogil:
        cdef const int* centers = self.packed.center_indices + panel * W
        cdef double max_sq_distance = 0
        cdef Row row
        cdef intp lane
        memset(batch.point, 0, 8 * self.packed.width)
        for lane in range(size):
            add_row(get_row(&self.points, centers[lane]), 1.0 / size, batch.point)
        for lane in range(size):
            row = get_row(&self.points, centers[lane])
            max_sq_distance = max(max_sq_distance, compute_sq_distance(row, batch.point, 1))
        self.radii[panel] = get_upper_bound(&self.packed, max_sq_distance)
        row = Row(<char*>batch.point, self.rows.d, FLOAT64, 1, NULL)
        pack_center(&self.probes, panel, row, batch.scratch)

    cdef inline void project_rows(self, float* rows, intp count) noexcept nogil:
        cdef vf sums[TILE]
        cdef intp v, t, r, width = self.packed.width
        for v in range(self.n_axes // W):
            for r in range(count):
                sums[r] = vf_splat(0)
            for t in range(self.rows.d):
                for r in range(count):
                    sums[r] = vf_fma(
                        vf_load(self.axes + t * self.n_axes + v * W), vf_splat(rows[r * width + t]),
                        sums[r],
                    )
            for r in range(count):
                vf_store(rows + TILE * width + r * self.n_axes + v * W, sums[r])

    cdef inline Row finish_projection(
        self, float* rows, intp r, float norm, float* error
    ) noexcept nogil:
        """Return projected point r, given its squared `norm`. Set `error` to its max error."""
        cdef float* values = rows + TILE * self.packed.width + r * self.n_axes
        cdef vf sq_sums = vf_splat(0)
        cdef intp v
        for v in range(self.n_axes // W):
            sq_sums = vf_fma(vf_load(values + v * W), vf_load(values + v * W), sq_sums)
        cdef float residual = sqrtf(max(norm - vf_total(sq_sums), <float>0))
        cdef float sq_error = 4 * self.projection_error * norm  # error bound of residual ** 2
        values[self.n_axes - 1] = residual
        error[0] = (
            self.projection_error * sqrtf(norm) + sq_error / max(residual, sqrtf(sq_error), FLT_MIN)
        )
        return Row(<const char*>values, self.n_axes, FLOAT32, 1, NULL)

    cdef void load_projections(self, Batch* batch, ProbeScratch* probe_scratch) noexcept nogil:
        cdef float norms[TILE]
        cdef Row projection
        cdef float error
        cdef intp group, r, size
        probe_scratch.batch.count = 0
        for group in range(ceil_div(batch.count, TILE)):
            size = min(batch.count - group * TILE, <intp>TILE)
            for r in range(size):
                norms[r] = long_to_f32(
                    get_row(self.rows, batch.rows[group * TILE + r]), self.packed.affine,
                    probe_scratch.rows + r * self.packed.width,
                )
            self.project_rows(probe_scratch.rows, TILE)
            for r in range(size):
                projection = self.finish_projection(probe_scratch.rows, r, norms[r], &error)
                append_row(&probe_scratch.batch, projection, NULL)
                probe_scratch.batch.stats[group * TILE + r].margin += error

    cdef void score_probes(self, Batch* batch, intp count) noexcept nogil:
        """Compute each row's min score for each panel, excluding the row's norm."""
        cdef int rows[MIN_BATCH_ROWS]
        cdef int slots[MIN_BATCH_ROWS]
        cdef intp v, r, panel, group, n_padded = round_up(count, TILE)
        fill_floats(batch.scores, W * n_padded * self.n_vectors, INFINITY)
        for r in range(n_padded):
            rows[r], slots[r] = min(r, count - 1), r * self.n_vectors
        for v in range(self.n_vectors):
            for group in range(n_padded // TILE if self.uses_balls else 0):
                score_tile(batch, v, 1, rows + group * TILE, slots + group * TILE, 0, MIN_SCORE)
            for panel in range(0 if self.uses_balls else W // TILE_PANELS):
                for group in range(n_padded // TILE):
                    score_tile(
                        batch, v * W + panel * TILE_PANELS, TILE_PANELS, rows + group * TILE,
                        slots + group * TILE, 0, MIN_SCORE,
                    )
            for r in range(n_padded):
                slots[r] += 1

    cdef void scan_rows(self, Block* block, const int* pending, intp count) noexcept nogil:
        cdef Batch* batch = &block.batch
        cdef ProbeScratch* probe_scratch = <ProbeScratch*>block.extra
        cdef intp r, first, n_done = 0
        while n_done < count:
            batch.count = first = 0
            for r in range(n_done, min(count, n_done + batch.capacity)):
                prefetch_row(self.rows, get_row_index(block, pending[min(r + TILE, count - 1)]))
                load_row(batch, self.rows, self.matrix.codes, get_row_index(block, pending[r]))
            if self.axes:
                self.load_projections(batch, probe_scratch)
            self.score_probes(&probe_scratch.batch, batch.count)
            for r in range(batch.count):
                self.score_candidates(batch, &probe_scratch.batch, r, batch.first_slot + r - first)
                if r + 1 == batch.count or (
                    batch.first_slot[r + 1 - first] + self.packed.count + W > batch.slot_capacity
                ):
                    self.store_labels(block, pending + n_done, first, r + 1)
                    first = r + 1
            n_done += batch.count

    cdef inline void score_candidates(
        self, Batch* batch, const Batch* probe_batch, intp r, int* slots
    ) noexcept nogil:
        """Score row r on its candidate panels, from slot slots[0]. Set slots[1] to the end slot."""
        cdef float* bounds = probe_batch.scores + r * self.n_vectors * W
        cdef Top2 best = empty_top2()
        cdef int panel_indices[W]
        cdef vf limit
        cdef intp v, lane, slot = slots[0], n_vectors = self.n_vectors
        cdef bint uses_balls = self.uses_balls
        for v in range(n_vectors):
            best = top2_update(best, vf_load(bounds + v * W), vi_splat(v * W) + vi_lanes())
        vi_store(panel_indices, best.index)
        for v in range(1 if uses_balls else FIRST_PANELS):
            lane = first_bit(vf_le(best.first, vf_splat(vf_reduce_min(best.first))) | 1u << W - 1)
            batch.slot_panel[slot] = min(panel_indices[lane], self.packed.count - 1)
            slot += v == 0 or bounds[panel_indices[lane]] < INFINITY
            bounds[panel_indices[lane]] = NAN  # NaN fails the comparison below
            best.first = vf_where_less(
                vf_abs(vf_from_int(vi_lanes() - vi_splat(lane))), vf_splat(1), vf_splat(INFINITY),
                best.first,
            )
        limit = get_upper_bounds(
            &self.packed, vf_splat(vf_reduce_min(score_listed(batch, r, slots[0], slot))),
            vf_splat(batch.stats[r].norm), vf_splat(get_margin(batch, r)),
        ) + vf_splat(get_margin(probe_batch, r))
        cdef intp end = slot
        cdef const float* radii = self.radii
        cdef vf radius, norm = vf_splat(probe_batch.stats[r].norm)
        cdef unsigned candidates
        for v in range(n_vectors):
            radius = limit + vf_load(radii + v * W)
            candidates = vf_le(
                vf_load(bounds + v * W) + norm, radius * radius * vf_splat(ROUND_UP * ROUND_UP)
            )
            if candidates or not uses_balls:  # this branch is predictable only with balls
                candidates &= make_lane_mask(self.packed.count - v * W)
                end = append_lanes(batch.slot_panel, end, v * W, candidates)
        slots[1] = end
        score_listed(batch, r, slot, slots[1])
        batch.n_distances += (slots[1] - slots[0]) * W + (
            self.packed.count if self.uses_balls else self.k
        )

    cdef void store_labels(
        self, Block* block, const int* pending, intp first, intp last
    ) noexcept nogil:
        cdef Batch sub_batch = block.batch
        cdef intp r
        sub_batch.rows, sub_batch.stats = sub_batch.rows + first, sub_batch.stats + first
        sub_batch.count = last - first
        argmin_with_bounds(&sub_batch, self.rows)
        for r in range(sub_batch.count):
            block.labels[pending[first + r]] = get_label(&sub_batch, r)
        block.batch.n_reranked = sub_batch.n_reranked
        block.batch.out_of_range = sub_batch.out_of_range


cdef inline vf score_listed(Batch* batch, intp r, intp first, intp last) noexcept nogil:
    """Score row r on the panels of slots [first, last), four at a time. Return per-lane minima."""
    cdef const PackedCenters* packed = batch.packed
    cdef const char* row = batch.values[r]
    cdef RowStats stats = batch.stats[r]
    cdef const char* values[4]
    cdef intp panels[4]
    cdef vf sums[4]
    cdef vi dots[4]
    cdef vf min_scores = vf_splat(INFINITY)
    cdef intp p, t
    while first < last:
        for p in range(4):
            panels[p] = batch.slot_panel[min(first + p, last - 1)]
            values[p] = packed.values + panels[p] * packed.stride
            sums[p], dots[p] = vf_load(packed.norms + panels[p] * W), vi_splat(stats.offset)
        if packed.quantized:
            for t in range(ceil_div(packed.d, 4)):
                for p in range(4):
                    dots[p] = vi_dot(
                        dots[p], vi_load(values[p] + 4 * W * t), vi_splat_bytes(row + 4 * t)
                    )
            for p in range(4):
                sums[p] = vf_fma(
                    vf_from_int(dots[p]), vf_load(packed.steps + panels[p] * W) * vf_splat(
                        stats.step
                    ),
                    sums[p],
                )
        else:
            for t in range(packed.d):
                for p in range(4):
                    sums[p] = vf_fma(
                        vf_load(<float*>values[p] + W * t), vf_splat((<float*>row)[t]), sums[p]
                    )
        for p in range(4):
            sums[p] = sums[p] + vf_splat(stats.norm)
            min_scores = vf_min(min_scores, sums[p])
            vf_store(batch.scores + (first + p) * W, sums[p])
        first += 4
    return min_scores
