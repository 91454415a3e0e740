# The distances between centers, and the clusters' radii, for the algorithms that prune by them.
# uses: base common/costs tile
from common.loop cimport *
from dense.block cimport *


cdef class CenterDistances(DenseAssigner):
    cdef float* radius  # by center, or NULL: approximate max of `upper`; a heuristic only

    cdef int init_radius(self) except -1:
        self.radius = <float*>self.borrow_array(self.state.radius, np.float32, self.k)
        return 0

    cdef void* alloc_scratch(self) except? NULL:
        cdef Block* block = <Block*>DenseAssigner.alloc_scratch(self)
        block.radius = <float*>self.alloc_zeros(4 * self.k)
        return block

    cdef bint is_radius_due(self) noexcept nogil:
        """Radii are recomputed in passes 0, 1, 2, 4, 8, ... and otherwise grow by `shifts`."""
        return self.radius and self.passes & (self.passes - 1) == 0

    cdef void finish_block(self, Block* block) noexcept nogil:
        cdef intp r
        for r in range(block.count if self.is_radius_due() else 0):
            if block.upper[r] > block.radius[block.labels[r]]:
                block.radius[block.labels[r]] = block.upper[r]

    cdef void finish_pass(self) noexcept nogil:
        cdef intp worker, j
        cdef float* worker_radius
        if not self.is_radius_due():
            return
        fill_floats(self.radius, self.k, 0)
        for worker in range(self.n_scratch):
            worker_radius = (<Block*>self.scratch[worker]).radius
            for j in range(self.k):
                self.radius[j], worker_radius[j] = max(self.radius[j], worker_radius[j]), 0

    cdef int compare_centers(self) except -1:
        """Call `process_distances` per center, with lower bounds on its distances to the others."""
        cdef intp j
        for j in range(self.k if self.radius else 0):
            self.radius[j] += self.shifts[j]
        cdef double cost = estimate_cost(FIND_NEIGHBORS, self.k, self.k * (self.rows.d + 40))
        return self.parallel_for(<Task>CenterDistances.compare_center_range, self.k, W, cost)

    cdef void compare_center_range(self, intp start, intp stop, Block* block) noexcept nogil:
        cdef Batch* batch = &block.batch
        cdef float* separations
        cdef intp j, v
        batch.count = 0
        for j in range(start, stop):
            load_row(batch, &self.points, Int8Copy(NULL, NULL), j)
        score_all(batch)
        for j in range(start, stop):
            separations = get_scores(batch, j - start)
            separations[self.position[j]] = INFINITY
            for v in range(self.packed.count):
                vf_store(separations + v * W, get_lower_bounds(
                    vf_load(separations + v * W), vf_splat(get_margin(batch, j - start))
                ))
            self.process_distances(j, separations, block)

    cdef void process_distances(self, intp center, float* separations, Block* block) noexcept nogil:
        """`separations` is indexed by position, and is infinite for `center` itself."""
