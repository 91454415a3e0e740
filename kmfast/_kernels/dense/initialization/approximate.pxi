# Approximate search for the large-k initialization: only 8-bit or float32 scores are used, and
# centers are running means in float32 units. Results are in the order of `row_indices`.
# uses: common/costs common/memory common/parallel matrix packing tile
from common.loop cimport *
from common.top2 cimport *
from dense.batch cimport *

cdef enum:
    SHORTLIST = 16  # centers per row: the nearest in each of SHORTLIST position classes
    ROW_SLOTS = 2 * SHORTLIST // 4  # sufficient for any W

cdef struct Means:
    PackedCenters packed
    float* values  # `width` values per mean
    double* weights  # total row weight per mean


cdef class ApproximateSearch(ParallelKernel):
    """Each thread's scratch starts with a Batch.

    `affine` is None, or an `(origin, scale)` pair that replaces the matrix's map and selects
    distances by subtraction, which have no cancellation error at any distance from the origin.
    """

    cdef DenseMatrix matrix
    cdef const DenseRows* rows
    cdef bint quantized
    cdef Affine identity, subtraction_affine
    cdef float* origin  # in float32 units, under cosine
    cdef PackedCenters layout  # with k = 0
    # Parallel to `row_indices`.
    cdef const int64_t* row_indices
    cdef int* labels
    cdef float* sq_distances
    cdef float* errors

    def __init__(self, DenseMatrix matrix, pool, bint quantized, affine):
        self.matrix, self.rows, self.pool, self.quantized = matrix, &matrix.rows, pool, quantized
        cdef intp t, width = round_up(self.rows.d, W)
        self.identity = make_identity_affine(self, width)
        if affine is not None:
            self.subtraction_affine = Affine(
                <double*>self.alloc_zeros(8 * width), affine[1], NULL, True
            )
            for t in range(self.rows.d):
                (<double*>self.subtraction_affine.origin)[t] = affine[0][t]
        self.init_packed(&self.layout, 0)
        if self.rows.inverse_norms:
            self.origin = <float*>self.alloc_empty(4 * width)
            for t in range(width):
                self.origin[t] = self.layout.affine.origin[t] * self.layout.affine.scale

    cdef int init_packed(self, PackedCenters* packed, intp k) except -1:
        make_packed(packed, self, k, self.matrix, self.quantized, False, False)
        packed.route, packed.center_rows, packed.norm_factor = BY_TILE, NULL, 1  # needs no bound
        if self.subtraction_affine.origin:  # a `norm_factor` of 0 sets all norms to 0
            packed.affine, packed.subtracts, packed.norm_factor = self.subtraction_affine, True, 0
        return 0

    cdef int init_batch(self, Batch* batch) except -1:
        make_batch(batch, self, &self.layout, MIN_BATCH_ROWS, 0)
        batch.scores = <float*>self.alloc_empty(4 * W * ROW_SLOTS * (batch.capacity + TILE))
        return 0

    cdef void* alloc_scratch(self) except? NULL:
        cdef Batch* batch = <Batch*>self.alloc_zeros(sizeof(Batch))
        self.init_batch(batch)
        return batch

    @property
    def affine(self):
        """The origin and the scale that take working units to float32 units."""
        cdef const double* origin = self.layout.affine.origin
        return np.array([origin[t] for t in range(self.rows.d)]), self.layout.affine.scale

    def compute_row_stats(self, row_indices):
        """Return (2, n_rows): squared distances from the origin, and their squared errors."""
        out = np.zeros((2, self.rows.n), np.float32)
        self.row_indices = <int64_t*>self.borrow_array(row_indices, np.int64)
        self.sq_distances = <float*>get_address(out)
        self.errors = self.sq_distances + self.rows.n
        cdef intp n = len(row_indices), grain = ceil_div(VALUES_GRAIN, self.rows.d)
        self.parallel_for(
            <Task>ApproximateSearch.fill_row_stats, n, grain,
            estimate_cost(PACK, n, self.rows.d / 4),
        )
        return out

    cdef void fill_row_stats(self, intp start, intp stop, Batch* batch) noexcept nogil:
        cdef intp m, i, prefetch_distance = 2 * get_prefetch_rows(self.rows)
        for m in range(start, stop):
            prefetch_row(self.rows, self.row_indices[min(m + prefetch_distance, stop - 1)])
            i = self.row_indices[m]
            batch.count = 0
            load_row(batch, self.rows, self.matrix.codes, i)
            self.sq_distances[i] = batch.stats[0].norm
            self.errors[i] = batch.stats[0].margin * batch.stats[0].margin
            self.errors[i] += <float>1e-7 * batch.stats[0].norm  # error of the norm expansion
            if self.layout.subtracts:  # subtraction loses only the last 2 bits of each value
                self.sq_distances[i] = to_f32(
                    get_row(self.rows, i), self.layout.affine, batch.scratch
                )
                self.errors[i] = <float>6e-14 * self.sq_distances[i]

    cdef inline void load_batch(
        self, Batch* batch, const int64_t* row_indices, intp n_remaining
    ) noexcept nogil:
        """Fill `batch` from the `n_remaining` rows, and prefetch the next rows."""
        cdef Int8Copy codes = self.matrix.codes
        cdef intp r, prefetch_distance = get_prefetch_distance(batch)
        batch.count = 0
        for r in range(min(n_remaining, batch.capacity)):
            if r + prefetch_distance < n_remaining:
                prefetch_copy(batch, self.rows, codes, row_indices[r + prefetch_distance])
            load_copy(batch, self.rows, codes, row_indices[r])

    cdef void search_panels(
        self, Batch* batch, const PackedCenters* packed, intp first, intp last,
        const int64_t* row_indices, intp count, int* labels, float* sq_distances, int* shortlists,
    ) noexcept nogil:
        """Find each row's nearest center in panels [first, last), and its squared distance."""
        cdef int rows[MIN_BATCH_ROWS]
        cdef int slots[MIN_BATCH_ROWS]
        cdef intp r, v, panel, step, group, n_done = 0, n_classes = SHORTLIST // W
        cdef Top2 row_top2[W]
        cdef Top2 best
        cdef int indices[W]
        cdef float min_scores[W]
        cdef const float* scores
        cdef vi positions
        batch.packed = packed
        while n_done < count:
            self.load_batch(batch, row_indices + n_done, count - n_done)
            for r in range(round_up(batch.count, TILE)):
                rows[r] = min(r, batch.count - 1)
                for v in range(n_classes):
                    vf_store(batch.scores + 2 * (r * n_classes + v) * W, vf_splat(INFINITY))
                    vi_store(batch.scores + (2 * (r * n_classes + v) + 1) * W, vi_splat(first))
            panel = first
            while panel < last:
                step = min(TILE_PANELS, last - panel)
                for r in range(MIN_BATCH_ROWS if W < 16 or panel == first else 0):
                    slots[r] = 2 * (r * n_classes + panel // TILE_PANELS % n_classes)
                for group in range(ceil_div(batch.count, TILE)):
                    group *= TILE
                    if step == 2:
                        score_tile(batch, panel, 2, rows + group, slots + group, 0, MIN_AND_PANEL)
                    else:
                        score_tile(batch, panel, 1, rows + group, slots + group, 0, MIN_AND_PANEL)
                panel += step
            for group in range(ceil_div(batch.count, W)):
                for r in range(W):
                    step = min(group * W + r, batch.count - 1)
                    best = empty_top2()
                    for v in range(n_classes):
                        scores = batch.scores + 2 * (step * n_classes + v) * W
                        positions = vi_load(scores + W) * vi_splat(W) + vi_lanes()
                        best = top2_update(best, vf_load(scores), positions)
                        if shortlists:
                            vi_store(shortlists + (n_done + step) * SHORTLIST + v * W, positions)
                    row_top2[r] = best
                best = fold_top2(row_top2)
                vi_store(indices, best.index)
                vf_store(min_scores, best.first)
                for r in range(group * W, min(group * W + W, batch.count)):
                    labels[n_done + r] = indices[r % W]
                    sq_distances[n_done + r] = max(
                        min_scores[r % W] + batch.stats[r].norm, <float>0
                    )
            n_done += batch.count

    cdef inline void add_to_mean(
        self, Batch* batch, Means* means, intp j, intp i, double weight
    ) noexcept nogil:
        """Add row i to the running mean j."""
        if not weight:
            return
        means.weights[j] += weight
        cdef float* mean = means.values + j * means.packed.width
        cdef float fraction = weight / means.weights[j]
        cdef vf value, rate = vf_splat(fraction)
        cdef intp v
        batch.count = 0
        load_copy(batch, self.rows, self.matrix.codes, i)
        cdef const char* row = batch.values[0]
        cdef vf step = vf_splat(batch.stats[0].step)
        for v in range(means.packed.width // W):
            if self.quantized:
                value = vf_from_int(vi_load_bytes(row + v * W) << 24 >> 24) * step
            else:
                value = vf_load(<const float*>row + v * W)
            vf_store(
                mean + v * W, vf_fma(value - vf_load(mean + v * W), rate, vf_load(mean + v * W))
            )

    cdef inline Row get_center(self, const Means* means, intp j, float* buffer) noexcept nogil:
        """Return mean j as a center, to be read through `identity`; unit length under cosine."""
        cdef const float* mean = means.values + j * means.packed.width
        cdef vf value, total = vf_splat(0)
        cdef intp v, n_vectors = means.packed.width // W
        if self.origin:
            for v in range(n_vectors):
                value = vf_load(mean + v * W) + vf_load(self.origin + v * W)
                total = vf_fma(value, value, total)
            total = vf_splat(self.layout.affine.scale / sqrt(max(vf_total(total), FLT_MIN)))
            for v in range(n_vectors):
                value = vf_load(mean + v * W) + vf_load(self.origin + v * W)
                vf_store(buffer + v * W, value * total - vf_load(self.origin + v * W))
            mean = buffer
        return Row(<const char*>mean, self.rows.d, FLOAT32, 1, NULL)

    cdef inline void pack_mean(self, Batch* batch, Means* means, intp j) noexcept nogil:
        cdef PackedCenters packed = means.packed
        packed.affine = self.identity
        pack_center(&packed, j, self.get_center(means, j, <float*>batch.point), batch.scratch)


cdef inline void prefetch_copy(
    const Batch* batch, const DenseRows* rows, Int8Copy codes, intp i
) noexcept nogil:
    """`compute_row_stats` has filled the 8-bit copy, which saves a random read of its flags."""
    if codes.rows and batch.packed.quantized:
        prefetch_bytes(codes.rows + i * batch.row_stride, batch.row_stride)
    else:
        prefetch_row(rows, i)


cdef inline void load_copy(
    Batch* batch, const DenseRows* rows, Int8Copy codes, intp i
) noexcept nogil:
    if codes.rows and batch.packed.quantized:
        append_codes(batch, codes.rows + i * batch.row_stride)
    else:
        load_row(batch, rows, codes, i)
