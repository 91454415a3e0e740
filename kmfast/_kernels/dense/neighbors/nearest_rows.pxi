# The n rows nearest to each center. Only rows that score within its radius get exact distances.
# uses: common/costs common/neighbors common/row_search matrix nearest_centers packing tile
from common.loop cimport *
from dense.batch cimport *

cdef enum:
    RUN_BATCHES = 4  # consecutive batches, so that each can prefetch the next

cdef struct DenseSearchScratch:
    RowSearchScratch base
    Batch batch
    float* radii  # by center, in float32 units


cdef class NearestRows(RowSearch):
    cdef DenseMatrix matrix, centers
    cdef PackedCenters packed

    def __init__(self, DenseMatrix matrix, centers, bint quantized, pool):
        self.matrix, self.centers, self.pool = matrix, DenseMatrix(centers, matrix.rows.scale), pool
        self.k, self.n_rows = len(centers), matrix.rows.n
        self.run_rows = RUN_BATCHES * MIN_BATCH_ROWS
        make_packed(&self.packed, self, self.k, matrix, quantized, False, False)

    cdef double prepare_search(self) except -1:
        cdef const DenseRows* rows = &self.matrix.rows
        cdef double pack_cost = estimate_cost(PACK, self.k, rows.d)
        self.parallel_for(<Task>NearestRows.pack_centers, self.k, 4 * W, pack_cost)
        finish_packing(&self.packed)
        cdef double score_cost = estimate_cost(SCORE, rows.n * round_up(self.k, W), rows.d)
        return score_cost + estimate_cost(LOAD, rows.n, rows.cost)

    cdef void* alloc_scratch(self) except? NULL:
        cdef DenseSearchScratch* scratch = <DenseSearchScratch*>self.alloc_search_scratch(
            sizeof(DenseSearchScratch), self.k
        )
        cdef intp size = self.packed.count * W
        make_batch(
            &scratch.batch, self, &self.packed, min(self.n_rows, 1 + 4 * MAX_RANKING_BYTES // size),
            self.packed.count,
        )
        scratch.radii = <float*>self.alloc_zeros(4 * size)
        fill_floats(scratch.radii, self.k, INFINITY)
        return scratch

    cdef void pack_centers(self, intp start, intp stop, DenseSearchScratch* scratch) noexcept nogil:
        cdef intp j
        for j in range(start, stop):
            pack_center(&self.packed, j, get_row(&self.centers.rows, j), scratch.batch.scratch)

    cdef void scan_rows(self, intp start, intp stop, RowSearchScratch* base) noexcept nogil:
        cdef DenseSearchScratch* scratch = <DenseSearchScratch*>base
        cdef Batch* batch = &scratch.batch
        cdef const DenseRows* rows = &self.matrix.rows
        cdef intp r
        while start < stop:
            batch.count = 0
            for r in range(start, min(stop, start + batch.capacity)):
                load_row(batch, rows, self.matrix.codes, r)
            start += batch.count
            if start < stop:
                prefetch_next_batch(batch, rows, self.matrix.codes, start)
            score_all(batch)
            for r in range(batch.count):
                self.offer_row(scratch, r, get_row(rows, batch.rows[r]))

    cdef inline void offer_row(self, DenseSearchScratch* scratch, intp r, Row row) noexcept nogil:
        cdef Batch* batch = &scratch.batch
        cdef const float* scores = get_scores(batch, r)
        cdef vf radius, margin = vf_splat(get_margin(batch, r))
        cdef Reservoir* reservoir
        cdef Neighbor neighbor
        cdef bint is_converted = False
        cdef unsigned candidates
        cdef intp v, j
        for v in range(self.packed.count):
            radius = vf_load(scratch.radii + v * W) + margin
            # Under cosine, a zero row scores 1 for a squared distance of 2, so it is never pruned.
            candidates = vf_le(vf_load(scores + v * W), radius * radius * vf_splat(ROUND_UP))
            while seldom(candidates != 0):
                j = v * W + first_bit(candidates)
                candidates &= candidates - 1
                if not is_converted:
                    to_f64(row, batch.point)
                    is_converted = True
                neighbor = measure_pair(get_row(&self.centers.rows, j), batch.point, batch.rows[r])
                if row.scale == 0:
                    neighbor.key = encode_key(2)
                reservoir = scratch.base.by_center + j
                if get_key_radius(neighbor.key) <= reservoir.sq_radius:
                    offer_neighbor(reservoir, self.ranks.n, neighbor, scratch.base.sort_buffer)
                    scratch.radii[j] = get_upper_bound(
                        &self.packed, reservoir.sq_radius if reservoir.sq_radius > MIN_SQUARE
                        else unmagnify_key(reservoir.entries[self.ranks.n - 1].key)
                    )
