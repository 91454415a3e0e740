# Labels for a batch too small to amortize packing the centers, which are read once, in place.
#
# Each of three stages passes its ambiguous rows to the next:
#
#   tile     with the roles swapped, so that the rows are packed and the centers are batched
#   direct   float32 differences, whose error is relative to the distance
#   exact    float64
# uses: common/costs common/memory common/parallel exact matrix packing row_panels tile
from common.loop cimport *
from common.top2 cimport *
from dense.batch cimport *

cdef enum:
    MAX_SMALL_ROWS = 512
    MAX_SMALL_COLUMNS = 1 << 16  # bounds the size of the row copies and the margins
    MAX_SMALL_CENTERS = 1 << 24
    TILE_SETUP_NS = 1000

MAX_SMALL_BATCH_ROWS = MAX_SMALL_ROWS

# Cached lookups: a call with one row takes only a microsecond in total.
cdef object ndarray = np.ndarray, empty = np.empty
cdef object int32 = np.dtype(np.int32), float64 = np.dtype(np.float64)

cdef struct ExactTop2:
    double first, second
    intp index

cdef struct StageScratch:
    Batch batch
    Top2* best  # one per W rows
    ExactTop2* exact
    bint is_valid  # whether all values read were finite


cdef class SmallBatch(ParallelKernel):
    cdef DenseRows rows, centers
    cdef PackedCenters packed  # of the rows
    cdef Affine center_affine
    cdef intp n, width
    cdef int64_t* pending  # indices of the n ambiguous rows
    cdef void* values  # of the pending rows, for the last two stages
    cdef int* labels

    cdef void* alloc_scratch(self) except? NULL:
        cdef StageScratch* scratch = <StageScratch*>self.alloc_empty(sizeof(StageScratch))
        scratch.best = <Top2*>self.alloc_empty(
            sizeof(Top2) * ceil_div(self.n, W) + sizeof(ExactTop2) * self.n
        )
        scratch.exact = <ExactTop2*>(scratch.best + ceil_div(self.n, W))
        if self.packed.k:
            make_batch(&scratch.batch, self, &self.packed, self.centers.n, self.packed.count)
        self.reset_scratch(scratch)
        return scratch

    cdef void reset_scratch(self, StageScratch* scratch) noexcept:
        cdef intp r
        scratch.is_valid = True
        for r in range(ceil_div(self.n, W)):
            scratch.best[r] = empty_top2()
        for r in range(self.n):
            scratch.exact[r] = ExactTop2(INFINITY, INFINITY, 0)

    cdef bint run_stage(self, Task task, double cost_ns) except -1:
        """Run `task` and reduce into `scratch[0]`. Return whether all values were finite."""
        cdef intp worker, r
        cdef StageScratch* scratch
        for worker in range(self.n_scratch):
            self.reset_scratch(<StageScratch*>self.scratch[worker])
        self.parallel_for(
            task, self.centers.n,
            round_up(self.get_grain(self.centers.n, cost_ns), MIN_BATCH_ROWS), cost_ns,
        )
        cdef StageScratch* total = <StageScratch*>self.scratch[0]
        for worker in range(1, self.n_scratch):
            scratch = <StageScratch*>self.scratch[worker]
            total.is_valid &= scratch.is_valid
            for r in range(ceil_div(self.n, W)):
                total.best[r] = top2_merge(total.best[r], scratch.best[r])
            for r in range(self.n):
                update_exact_top2(total.exact + r, scratch.exact[r].first, scratch.exact[r].index)
                total.exact[r].second = min(total.exact[r].second, scratch.exact[r].second)
        return total.is_valid

    cdef intp store_labels(self, intp group, vf upper, vf lower, intp n_pending) noexcept:
        """Label W rows, append those whose bounds overlap to `pending`; return the new count."""
        cdef int indices[W]
        cdef intp lane, first = group * W
        cdef unsigned decided = vf_le(upper * vf_splat(ROUND_UP), lower) & ~vf_le(lower, upper)
        vi_store(indices, (<StageScratch*>self.scratch[0]).best[group].index)
        for lane in range(min(self.n - first, <intp>W)):
            self.labels[self.pending[first + lane]] = indices[lane]
            self.pending[n_pending] = self.pending[first + lane]
            n_pending += not decided >> lane & 1
        return n_pending

    cdef int assign_by_tile(self, double cost_ns) except -1:
        """Row 0 is the origin. The factor -2 is applied to the centers."""
        cdef PackedCenters* packed = &self.packed
        cdef intp t, group, n_pending = 0, d = self.rows.d
        cdef double* origin = <double*>self.alloc_zeros(8 * self.width)
        cdef float* shifts = <float*>self.alloc_empty(8 * self.width)
        cdef float* buffer = <float*>self.alloc_empty(4 * W * (self.width + 1))
        to_f64(get_row(&self.rows, 0), origin)
        for t in range(self.width):
            shifts[t] = -origin[t]
            origin[t], shifts[self.width + t] = -shifts[t], -2 * shifts[t]
        self.center_affine = Affine(origin, -2, shifts + self.width, False)
        cdef Affine row_affine = Affine(origin, 1, shifts, False)
        if self.rows.inverse_norms:
            row_affine.shift = NULL
        make_panels(packed, self, self.n, d, row_affine, False, False)
        for group in range(packed.count):
            load_row_panel(packed, &self.rows, self.pending + group * W, False, buffer)
            memcpy(packed.values + group * packed.stride, buffer, packed.stride)
            vf_store(packed.norms + group * W, vf_load(buffer + d * W))
        if not self.run_stage(<Task>SmallBatch.score_by_tile, cost_ns):
            return 0
        cdef Top2 best
        cdef vf norms, margin = vf_splat(2 * MIN_MARGIN)
        for group in range(packed.count):
            best = (<StageScratch*>self.scratch[0]).best[group]
            norms = vf_load(packed.norms + group * W)
            n_pending = self.store_labels(
                group,
                vf_where_less(
                    norms, vf_splat(MAX_NORM), get_upper_bounds(packed, best.first, norms, margin),
                    vf_splat(NAN),
                ),
                get_lower_bounds(best.second, margin), n_pending,
            )
        self.n = n_pending
        return 0

    cdef void score_by_tile(self, intp start, intp stop, StageScratch* scratch) noexcept nogil:
        cdef Batch* batch = &scratch.batch
        cdef intp c, group, n_panels = self.packed.count
        cdef char* buffer
        cdef Top2 best
        cdef vf scores
        while start < stop:
            batch.count = min(stop - start, batch.capacity)
            for c in range(batch.count):
                batch.values[c] = buffer = batch.buffer + c * batch.row_stride
                batch.stats[c].norm = self.packed.norm_factor / 4 * long_to_f32(
                    get_row(&self.centers, start + c), self.center_affine, <float*>buffer
                )
                scratch.is_valid &= batch.stats[c].norm <= MAX_NORM
            prefetch_next_batch(batch, &self.centers, Int8Copy(NULL, NULL), start + batch.count)
            score_all(batch)
            for group in range(n_panels):
                best = scratch.best[group]
                for c in range(batch.count):
                    scores = vf_load(batch.scores + (c * n_panels + group) * W)
                    best = top2_update(best, scores, vi_splat(start + c))
                scratch.best[group] = best
            start += batch.count

    cdef int assign_direct(self, double cost_ns) except -1:
        """Errors: under (d / W + 16) 2 ** -24 of a squared distance, plus the row's rounding."""
        cdef float* values = <float*>self.alloc_empty(4 * self.width * self.n)
        cdef float norms[MAX_SMALL_ROWS]
        cdef Affine affine = make_identity_affine(self, self.rows.d)
        cdef bint is_rounded = self.rows.kind == FLOAT64 or self.rows.inverse_norms
        cdef intp r, group, n_pending = 0
        if self.rows.inverse_norms:
            affine.shift = NULL
        self.values = values
        fill_floats(norms, round_up(self.n, W), 0)
        for r in range(self.n):
            norms[r] = long_to_f32(get_row(&self.rows, self.pending[r]), affine, values)
            values += self.width
        if not self.run_stage(<Task>SmallBatch.score_direct, cost_ns):
            return 0
        cdef Top2 best
        cdef vf margin
        cdef float error = (self.width // W + 16) * (ROUND_UP - 1) / 8
        for group in range(ceil_div(self.n, W)):
            best, margin = (<StageScratch*>self.scratch[0]).best[group], vf_splat(MIN_MARGIN)
            if is_rounded:
                margin = vf_fma(vf_sqrt(vf_load(norms + group * W)), vf_splat(ROUND_UP - 1), margin)
            n_pending = self.store_labels(
                group, vf_fma(vf_sqrt(best.first), vf_splat(1 + error), margin),
                vf_sqrt(best.second) * vf_splat(1 - error) - margin, n_pending,
            )
        self.n = n_pending
        return 0

    cdef void score_direct(self, intp start, intp stop, StageScratch* scratch) noexcept nogil:
        cdef Top2 row_top2[W]
        cdef const float* centers[W]
        cdef float partials[W * W]
        cdef const float* row
        cdef vf sq_distances, padding, nan_check = vf_splat(0)
        cdef intp group, first, r, c, size, d = self.rows.d
        for group in range(ceil_div(self.n, W)):
            for r in range(W):
                row_top2[r] = empty_top2()
            for first in range(start // W, ceil_div(stop, W)):
                first *= W
                size = min(stop - first, <intp>W)
                padding = vf_where_less(
                    vf_from_int(vi_lanes()), vf_splat(size), vf_splat(0), vf_splat(INFINITY)
                )
                for c in range(W):
                    centers[c] = <float*>get_row(&self.centers, first + min(c, size - 1)).values
                for r in range(min(self.n - group * W, <intp>W)):
                    row = <float*>self.values + (group * W + r) * self.width
                    for c in range(W // 4):
                        store_sq_distances4(row, centers + 4 * c, d, partials + 4 * c * W)
                    sq_distances = fold_lanes(partials, True)
                    nan_check = vf_fma(sq_distances, vf_splat(0), nan_check)
                    row_top2[r] = top2_update(
                        row_top2[r], sq_distances + padding, vi_splat(first) + vi_lanes()
                    )
            scratch.best[group] = top2_merge(scratch.best[group], fold_top2(row_top2))
        scratch.is_valid &= vf_total(nan_check) == 0

    cdef bint assign_exact(self) except -1:
        """Return whether no squared distance overflowed or underflowed."""
        cdef double* points = <double*>self.alloc_empty(8 * self.width * self.n)
        cdef intp r
        self.values = points
        for r in range(self.n):
            to_f64(get_row(&self.rows, self.pending[r]), points + r * self.width)
        cdef bint is_valid = self.run_stage(
            <Task>SmallBatch.score_exact,
            estimate_cost(EXACT_DISTANCE, self.n * self.centers.n, self.rows.d),
        )
        cdef const ExactTop2* exact = (<StageScratch*>self.scratch[0]).exact
        for r in range(self.n):
            self.labels[self.pending[r]] = exact[r].index
            is_valid &= exact[r].second >= MIN_SQUARE
        return is_valid

    cdef void score_exact(self, intp start, intp stop, StageScratch* scratch) noexcept nogil:
        cdef DenseRows centers = self.centers
        cdef const double* points = <double*>self.values
        cdef double sq_distance, total = 0
        cdef intp j, r
        for j in range(start, stop):
            for r in range(self.n):
                sq_distance = compute_sq_distance(get_row(&centers, j), points + r * self.width, 1)
                total += sq_distance
                if sq_distance <= scratch.exact[r].second:
                    update_exact_top2(scratch.exact + r, sq_distance, j)
        scratch.is_valid &= total < INFINITY


cdef inline void update_exact_top2(ExactTop2* best, double sq_distance, intp center) noexcept nogil:
    best.second = min(best.second, max(best.first, sq_distance))
    if sq_distance < best.first or (sq_distance == best.first and center < best.index):
        best.first, best.index = sq_distance, center


cdef inline void store_sq_distances4(
    const float* row, const float** centers, intp d, float* partials
) noexcept nogil:
    """For each of four centers, store a vector whose lanes sum to its squared distance."""
    cdef vf sums[4]
    cdef vf diff
    cdef intp c, v, last = <size_t>(d - 1) // W
    for c in range(4):
        diff = vf_first(vf_load(centers[c] + last * W) - vf_load(row + last * W), d - last * W)
        sums[c] = diff * diff
    for v in range(last):
        for c in range(4):
            diff = vf_load(centers[c] + v * W) - vf_load(row + v * W)
            sums[c] = vf_fma(diff, diff, sums[c])
    for c in range(4):
        vf_store(partials + c * W, sums[c])


def assign_small_batch(X, centers, pool, inverse_norms=None):
    """Return each row's nearest center; the inputs may be unvalidated. Return None unless they are
    native matrices of equal width within the MAX_SMALL_* limits, or if a value is non-finite or
    makes a squared distance overflow or underflow."""
    cdef SmallBatch kernel = SmallBatch.__new__(SmallBatch)
    if type(X) is not ndarray or type(centers) is not ndarray:
        return None
    if init_native_rows(X, &kernel.rows) == OTHER or not 0 < kernel.rows.n <= MAX_SMALL_ROWS:
        return None
    if init_native_rows(centers, &kernel.centers) not in (FLOAT32, FLOAT64):
        return None
    cdef intp r, n = kernel.rows.n, d = kernel.rows.d, k = kernel.centers.n
    cdef intp n_vectors = ceil_div(d, W)
    if not (0 < d == kernel.centers.d <= MAX_SMALL_COLUMNS and 0 < k <= MAX_SMALL_CENTERS):
        return None
    if kernel.rows.kind == FLOAT16:  # float16 loads assume finite values
        return None
    copy_tail(&kernel.rows, kernel)
    copy_tail(&kernel.centers, kernel)
    kernel.rows.scale = kernel.centers.scale = 1
    kernel.rows.inverse_norms = <double*>kernel.borrow_array(inverse_norms, float64, n)
    labels = empty(n, int32)
    kernel.pool, kernel.n, kernel.width = pool, n, n_vectors * W
    kernel.labels = <int*>get_address(labels)
    kernel.pending = <int64_t*>kernel.alloc_empty(8 * round_up(n, W))
    for r in range(round_up(n, W)):
        kernel.pending[r] = min(r, n - 1)
    cdef bint is_float32 = kernel.centers.kind == FLOAT32
    cdef double direct_cost = estimate_cost(DIRECT_PAIR, round_up(k, W), n_vectors)
    direct_cost *= 1 if is_float32 else 3
    cdef double tile_cost = k * (
        estimate_cost(TILE_PANEL, ceil_div(n, W), d) + estimate_cost(CONVERT, 1, n_vectors)
    )
    if TILE_SETUP_NS + tile_cost < n * direct_cost:
        kernel.assign_by_tile(tile_cost)
    if kernel.n and is_float32:
        kernel.assign_direct(
            kernel.n * direct_cost + estimate_cost(LOAD, 1, k * kernel.centers.stride) / 4
        )
    return None if kernel.n and not kernel.assign_exact() else labels
