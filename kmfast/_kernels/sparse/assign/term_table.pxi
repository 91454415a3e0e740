# A term-major table of 16-bit codes, which gives a lower bound on a score for each column.
#
# A code is a value in units of its column's step. A column represents either
#
#   one center, rounded to nearest: its score is within step * sum |x_t| of the coded score, or
#   a group, by the largest |c_t| among its centers, rounded up: each of them has
#       score >= the group's min |c|^2 - 2 sum |x_t| max |c_t|.
# uses: centers common/costs common/parallel
from common.loop cimport *
from common.top2 cimport *
from sparse.rows cimport *

cdef enum:
    TERM_LEVELS = 32766
    TERM_TILE = 4  # vectors whose two sums each stay in registers
    CODE_BATCH = 256  # values quantized per batch
    STREAM_OFFSET = 512  # prefetch distance in the CSR arrays
    SLICE_BYTES = 1 << 19  # of the table: a slice stays in cache while it is filled

cdef struct Codes:
    # Vector v of a line has columns 2 v W on in its low halves, and the next W in its high ones.
    char* lines
    intp stride  # bytes per line
    # For groups, 2 ** shift terms can map to one line. Those terms agree in the bits of `low_mask`,
    # so that adjacent terms, which are often both frequent, map to different lines.
    int shift
    intp low_mask
    float* base_scores  # by column: its min |c|^2; infinite in padding columns
    float* steps  # by column: -2 step / 2 ** 16, the multiplier of a sum of codes


cdef inline char* get_code_line(Codes codes, intp term) noexcept nogil:
    cdef intp line = term >> codes.shift & ~codes.low_mask | term & codes.low_mask
    return codes.lines + line * codes.stride


cdef inline intp get_code_offset(intp column) noexcept nogil:
    return column // (2 * W) * 2 * W + column % W * 2 + column // W % 2


cdef class TermTable(ParallelKernel):
    cdef SparseCenters center_set
    cdef Codes codes
    cdef intp n_bytes, n_columns, group_size
    cdef const int* center_indices
    cdef bint has_underflow  # whether any value has been rounded to 0

    def __init__(
        self, SparseCenters center_set, intp max_columns, intp group_size, intp max_bytes, pool
    ):
        cdef intp width = round_up(max_columns, 2 * W)
        self.center_set, self.group_size, self.pool = center_set, group_size, pool
        self.codes.stride = 2 * width
        while group_size > 1 and center_set.d >> self.codes.shift > max_bytes // (2 * width) + 1:
            self.codes.shift += 1
        cdef intp step = 1 << self.codes.shift
        while self.codes.shift and MIN_SLICES * step < center_set.d:
            self.codes.low_mask, step = 2 * self.codes.low_mask + 1, 2 * step
        self.n_bytes = self.codes.stride * (round_up(center_set.d, step) >> self.codes.shift)
        self.codes.lines = <char*>self.alloc_empty(self.n_bytes)
        self.codes.base_scores = <float*>self.alloc_empty(4 * width)
        self.codes.steps = <float*>self.alloc_empty(4 * width)
        center_set.configure_slices(self.n_bytes // SLICE_BYTES, step)

    cdef int fill_codes(self, const int* center_indices, intp n_columns) except -1:
        """`center_indices` lists each column's centers in turn, with -1 for none."""
        cdef SparseCenters center_set = self.center_set
        cdef Codes codes = self.codes
        cdef intp position, column, j
        cdef double max_value
        self.center_indices, self.n_columns, self.has_underflow = center_indices, n_columns, False
        fill_floats(codes.base_scores, codes.stride // 2, INFINITY)
        fill_floats(codes.steps, codes.stride // 2, -1e-30)
        for position in range(n_columns * self.group_size):
            j, column = center_indices[position], position // self.group_size
            if j >= 0:
                codes.base_scores[column] = min(
                    codes.base_scores[column], center_set.get_base_score(j)
                )
                max_value = center_set.max_abs[j] * center_set.f32_scale
                codes.steps[column] = min(codes.steps[column], max_value / (-32768.0 * TERM_LEVELS))
        cdef double work = estimate_cost(SCATTER, 1, center_set.centers.size)
        work += estimate_cost(LOAD, 1, self.n_bytes)
        return self.parallel_for(
            <Task>TermTable.fill_slice, center_set.d, center_set.slice_size, work
        )

    cdef void fill_slice(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Csr centers = self.center_set.centers[0]
        cdef Codes codes = self.codes
        cdef intp position, prefetch_index, column, n_positions = self.n_columns * self.group_size
        cdef bint grouped = self.group_size > 1
        cdef bint has_underflow = False
        cdef double factor
        cdef Entries entries
        stop = round_up(stop, self.center_set.slice_step)
        memset(
            get_code_line(codes, start), 0, get_code_line(codes, stop) - get_code_line(codes, start)
        )
        for position in range(n_positions):
            if self.center_indices[position] < 0:
                continue
            prefetch_index = max(self.center_indices[min(position + 2, n_positions - 1)], 0)
            entries = self.center_set.get_slice(
                &centers, self.center_indices[position], prefetch_index, start
            )
            column = position // self.group_size
            factor = -1 / (32768.0 * codes.steps[column])
            entries.scale *= self.center_set.f32_scale
            if grouped:
                write_codes(codes, entries, column, factor, True)
            else:
                has_underflow |= write_codes(codes, entries, column, factor, False)
        if has_underflow:
            self.has_underflow = True


cdef inline bint write_codes(
    Codes codes, Entries entries, intp column, double factor, bint grouped
) noexcept nogil:
    """Return whether a value was rounded to 0. The first loop is separate so that it vectorizes."""
    cdef int levels[CODE_BATCH]
    cdef int16_t* code
    cdef double level
    cdef int has_underflow = 0
    cdef intp p, size
    codes.lines += 2 * get_code_offset(column)
    if not grouped:
        codes.shift, codes.low_mask = 0, 0
    while entries.start < entries.stop:
        size = min(entries.stop - entries.start, <intp>CODE_BATCH)
        for p in range(size):
            level = get_value(entries, entries.start + p) * factor
            levels[p] = <int>fabs(level) + 1 if grouped else <int>(level + 32768.5) - 32768
            has_underflow |= levels[p] == 0
        for p in range(size):
            code = <int16_t*>get_code_line(codes, get_term(entries, entries.start + p))
            code[0] = max(code[0], levels[p]) if grouped else levels[p]
        entries.start += size
    return has_underflow


cdef inline float add_codes(
    Codes codes, Entries row, bint grouped, intp first, intp count, float* out
) noexcept nogil:
    """Bound the columns of `count` vectors from `first` on. Returns the row's squared norm."""
    cdef vf sums[2 * TERM_TILE]
    cdef const char* line
    cdef vf value, sq_sum = vf_splat(0)
    cdef vi pair
    cdef intp p, v, last = row.csr.size - 1
    codes.lines += 4 * W * first
    if not grouped:
        codes.shift, codes.low_mask = 0, 0
    for v in range(2 * count):
        sums[v] = vf_splat(0)
    for p in range(row.start, row.stop):
        line = get_code_line(codes, get_term(row, min(p + PREFETCH_ENTRIES, last)))
        for v in range(ceil_div(4 * W * count, CACHE_LINE_BYTES)):
            prefetch(line + v * CACHE_LINE_BYTES)
        line, value = get_code_line(codes, get_term(row, p)), vf_splat(get_f32_value(row, p))
        sq_sum = vf_fma(value, value, sq_sum)
        if grouped:
            value = vf_abs(value)
        for v in range(count):
            pair = vi_load(line + 4 * W * v)
            sums[2 * v] = vf_fma(vf_from_int(pair << 16), value, sums[2 * v])
            sums[2 * v + 1] = vf_fma(vf_from_int(pair & -65536), value, sums[2 * v + 1])
    cdef float factor = get_f32_factor(row), norm = compute_f32_sq_norm(row, sq_sum)
    cdef float length = row.stop - row.start
    # For a group, `scale` covers the sum's rounding error, which center tolerances exclude.
    cdef vf scale = vf_splat(factor * (<float>1.000002 + length * <float>1.4e-7 if grouped else 1))
    cdef vf margin = vf_splat(0 if grouped else get_code_margin(length, norm))
    for v in range(2 * count):
        p = (2 * first + v) * W
        vf_store(out + p, vf_fma(
            vf_fma(sums[v], scale, margin), vf_load(codes.steps + p), vf_load(codes.base_scores + p)
        ))
    return norm


cdef inline float get_code_margin(float length, float norm) noexcept nogil:
    """Return an upper bound on 2 ** 15 sum |x_t|, with a margin for subsequent rounding errors."""
    return (<float>33000 + length * <float>0.01) * sqrtf(length * norm)


cdef inline float bound_columns(
    Codes codes, Entries row, bint grouped, intp n_vectors, float* out
) noexcept nogil:
    """Apply `add_codes` to the first `n_vectors` of a line, in tiles that unroll into registers."""
    cdef intp n_done = 0
    cdef float norm = 0
    while n_vectors - n_done >= TERM_TILE:
        norm = add_codes(codes, row, grouped, n_done, TERM_TILE, out)
        n_done += TERM_TILE
    if n_vectors - n_done == 3:
        return add_codes(codes, row, grouped, n_done, 3, out)
    if n_vectors - n_done == 2:
        return add_codes(codes, row, grouped, n_done, 2, out)
    return add_codes(codes, row, grouped, n_done, 1, out) if n_vectors > n_done else norm


cdef struct BoundBatch:
    # The results for a batch of W rows.
    float norms[W]
    float lengths[W]
    float* bounds  # for each row, one for every column of the table


cdef void bound_rows(
    Codes codes, Csr rows, bint grouped, intp first, intp count, const int* n_columns,
    BoundBatch* out
) noexcept nogil:
    """Bound `count` rows from `first` on, each for its number of columns."""
    # Specialize on `is_native` and `grouped`, to remove their branches from the loops.
    if rows.is_native and grouped:
        bound_rows_inline(codes, specialize_native(&rows), True, first, count, n_columns, out)
    elif rows.is_native:
        bound_rows_inline(codes, specialize_native(&rows), False, first, count, n_columns, out)
    elif grouped:
        bound_rows_inline(codes, rows, True, first, count, n_columns, out)
    else:
        bound_rows_inline(codes, rows, False, first, count, n_columns, out)


cdef inline void bound_rows_inline(
    Codes codes, Csr rows, bint grouped, intp first, intp count, const int* n_columns,
    BoundBatch* out
) noexcept nogil:
    cdef Entries row
    cdef intp lane
    for lane in range(count):
        row = get_row(&rows, first + lane)
        prefetch_span(
            &rows, row.start + STREAM_OFFSET, row.start + STREAM_OFFSET + rows.prefetch_length
        )
        out.lengths[lane] = row.stop - row.start
        out.norms[lane] = bound_columns(
            codes, row, grouped, ceil_div(n_columns[lane], 2 * W),
            out.bounds + lane * (codes.stride >> 1),
        )


cdef inline Top2 reduce_rows_top2(const float* scores, intp stride, intp n_vectors) noexcept nogil:
    """Lane r of the result has the two smallest scores of row r, at scores + r * stride."""
    cdef Top2 row_top2[W]
    cdef Top2 best
    cdef vi index
    cdef intp lane, v
    for lane in range(W):
        index = vi_lanes()
        best = make_top2(vf_load(scores + lane * stride), vf_splat(INFINITY), index)
        for v in range(1, n_vectors):
            index = index + vi_splat(W)
            best = top2_update(best, vf_load(scores + lane * stride + v * W), index)
        row_top2[lane] = best
    return fold_top2(row_top2)
