# The tile: TILE rows against one panel or two, in registers.
# uses: common/memory
from dense.batch cimport *

cdef enum ScoreMode:
    ALL_SCORES  # store every score, in consecutive slots
    ACCUMULATE  # add to the stored scores
    MIN_SCORE  # store the per-lane min in the row's slot, excluding the row's norm
    MIN_AND_PANEL  # as MIN_SCORE, with the panel index of the min in the next slot


cdef int make_batch(
    Batch* batch, Memory memory, const PackedCenters* packed, intp n, intp n_panels,
    bint listed=False,
) except -1:
    """Allocate for up to n rows and `n_panels` panels. If `listed`, rows use subsets of panels."""
    batch.packed, batch.defers_zero_weights = packed, False
    batch.row_stride = get_code_stride(packed.d) if packed.quantized else 4 * packed.width
    cdef intp n_slots = max(BATCH_BYTES // (4 * W), MIN_BATCH_ROWS * n_panels)
    cdef intp n_rows = min(BATCH_BYTES // batch.row_stride, <intp>MAX_BATCH_ROWS)
    if packed.d > MAX_SEGMENT_COLUMNS:
        n_rows = max(n_rows, <intp>MIN_WIDE_BATCH_ROWS)
    if not listed:  # without panel lists, small batches suffice and stay in L1
        n_rows = min(n_rows, <intp>MIN_BATCH_ROWS)
    n_rows = round_up(min(max(n_rows, <intp>TILE), n), max(<intp>W, <intp>TILE))
    n_slots = min(n_slots, n_rows * n_panels)
    batch.count, batch.capacity, batch.slot_capacity = 0, n_rows, n_slots
    batch.rows = <int64_t*>memory.alloc_empty(8 * (n_rows + W))
    batch.values = <const char**>memory.alloc_empty(sizeof(char*) * n_rows)
    batch.stats = <RowStats*>memory.alloc_zeros(sizeof(RowStats) * n_rows)
    batch.scores = <float*>memory.alloc_empty(4 * W * (n_slots + W))
    batch.first_slot = <int*>memory.alloc_zeros(4 * (n_rows + 1))
    batch.slot_panel = <int*>memory.alloc_empty(4 * (n_slots + W)) if listed else NULL
    batch.winners = <int*>memory.alloc_empty(4 * n_rows)
    batch.upper = <float*>memory.alloc_empty(4 * n_rows)
    batch.lower = <float*>memory.alloc_empty(4 * n_rows)
    batch.ambiguous = <int*>memory.alloc_empty(4 * (n_rows + W))
    batch.buffer = <char*>memory.alloc_empty(batch.row_stride * n_rows + 4 * W)
    batch.scratch = <float*>memory.alloc_zeros(8 * packed.width)
    batch.row_panel = NULL
    if packed.route == BY_LANES:
        batch.row_panel = <float*>memory.alloc_empty(4 * W * (packed.width + 1))
    batch.point = <double*>memory.alloc_empty(8 * packed.width)
    return 0


cdef inline void score_tile(
    Batch* batch, intp panel, intp n_panels, const int* batch_rows, const int* slots,
    intp prefetch_step, ScoreMode mode,
) noexcept nogil:
    """Score TILE rows on one or two panels, prefetching `prefetch_step` bytes per step."""
    cdef intp half
    if REGISTERS >= 32 or n_panels == 1:
        score_rows(batch, panel, n_panels, TILE, batch_rows, slots, prefetch_step, mode)
        return
    for half in range(2):
        score_rows(
            batch, panel, n_panels, TILE // 2, batch_rows + half * TILE // 2,
            slots + half * TILE // 2, prefetch_step // 2, mode,
        )


cdef inline void add_products(
    vi (*sums)[2], const char* centers, intp stride, intp n_panels, const char** x, intp n_rows,
    intp first, intp n_steps, const char** next_rows, intp prefetch_step,
) noexcept nogil:
    """Accumulate the products of the 8-bit codes into `sums`, four columns per step."""
    cdef vi codes[2]
    cdef vi row
    cdef intp t, r, p
    for t in range(n_steps):
        if prefetch_step:
            prefetch_far(next_rows[0])
            next_rows[0] += prefetch_step
        for p in range(n_panels):
            codes[p] = vi_load(centers + p * stride + (first + t) * 4 * W)
        for r in range(n_rows):
            row = vi_splat_bytes(x[r] + 4 * (first + t))
            for p in range(n_panels):
                sums[r][p] = (
                    vi_add_pairs(sums[r][p], codes[p], row) if PAIR_RUN
                    else vi_dot(sums[r][p], codes[p], row)
                )


cdef inline void add_run(
    vi (*dots)[2], const char* centers, intp stride, intp n_panels, const char** x, intp n_rows,
    intp init_offset, intp run, intp n_steps, const char** next_rows, intp prefetch_step,
) noexcept nogil:
    """`add_products` for one run, in 16 bits. Its initial sums are at `init_offset` in each row."""
    cdef vi pairs[TILE][2]
    cdef intp r, p, first = run * (PAIR_RUN // 4)
    for r in range(n_rows):
        for p in range(n_panels):
            pairs[r][p] = vi_splat_bytes(x[r] + init_offset + 4 * run)
    for r in range(ceil_div(n_steps * prefetch_step, CACHE_LINE_BYTES)):
        prefetch_far(next_rows[0] + r * CACHE_LINE_BYTES)
    next_rows[0] += n_steps * prefetch_step
    add_products(pairs, centers, stride, n_panels, x, n_rows, first, n_steps, next_rows, 0)
    for r in range(n_rows):
        for p in range(n_panels):
            dots[r][p] = dots[r][p] + vi_join_pairs(pairs[r][p])


cdef inline void score_rows(
    Batch* batch, intp panel, intp n_panels, intp n_rows, const int* batch_rows, const int* slots,
    intp prefetch_step, ScoreMode mode,
) noexcept nogil:
    cdef const char* next_rows = batch.next_rows
    cdef const PackedCenters* packed = batch.packed
    cdef const char* centers = packed.values + panel * packed.stride
    cdef const char* x[TILE]
    cdef vf sums[TILE][2]
    cdef vi dots[TILE][2]
    cdef vf center_values[2]
    cdef float* scores = batch.scores
    cdef vf min_scores, difference
    cdef vi panel_indices
    cdef const RowStats* stats = batch.stats
    cdef intp r, t, p, run, stride = packed.stride, n_steps = ceil_div(packed.d, 4)
    cdef intp init_offset = round_up(packed.d, 16)
    cdef intp run_steps = PAIR_RUN // 4 or 1, n_runs = n_steps // run_steps
    for r in range(n_rows):
        x[r] = batch.values[batch_rows[r]]
    if packed.quantized and mode != ACCUMULATE:
        for r in range(n_rows):
            for p in range(n_panels):
                dots[r][p] = vi_splat(0 if PAIR_RUN else stats[batch_rows[r]].offset)
        if not PAIR_RUN:
            add_products(
                dots, centers, stride, n_panels, x, n_rows, 0, n_steps, &next_rows, prefetch_step
            )
        elif n_steps % run_steps:  # the partial run, so that full runs have no branches
            add_run(
                dots, centers, stride, n_panels, x, n_rows, init_offset, n_runs,
                n_steps % run_steps, &next_rows, prefetch_step,
            )
        for run in range(n_runs if PAIR_RUN else 0):
            add_run(
                dots, centers, stride, n_panels, x, n_rows, init_offset, run, run_steps, &next_rows,
                prefetch_step,
            )
        for r in range(n_rows):
            for p in range(n_panels):
                sums[r][p] = vf_fma(
                    vf_from_int(dots[r][p]),
                    vf_load(packed.steps + (panel + p) * W) * vf_splat(stats[batch_rows[r]].step),
                    vf_load(packed.norms + (panel + p) * W),
                )
    elif mode == MIN_AND_PANEL and packed.subtracts:
        for r in range(n_rows):
            for p in range(n_panels):
                sums[r][p] = vf_load(packed.norms + (panel + p) * W)
        for t in range(packed.d):
            for p in range(n_panels):
                center_values[p] = (
                    vf_load(<const float*>(centers + p * stride) + t * W) * vf_splat(0.5)
                )
            for r in range(n_rows):
                for p in range(n_panels):
                    difference = center_values[p] + vf_splat((<const float*>x[r])[t])
                    sums[r][p] = vf_fma(difference, difference, sums[r][p])
    else:
        for r in range(n_rows):
            for p in range(n_panels):
                sums[r][p] = vf_load(
                    scores + (slots[r] + p) * W if mode == ACCUMULATE
                    else packed.norms + (panel + p) * W
                )
        for t in range(packed.d):
            if prefetch_step:
                prefetch_far(next_rows)
                next_rows += prefetch_step
            for p in range(n_panels):
                center_values[p] = vf_load(<const float*>(centers + p * stride) + t * W)
            for r in range(n_rows):
                for p in range(n_panels):
                    sums[r][p] = vf_fma(
                        center_values[p], vf_splat((<const float*>x[r])[t]), sums[r][p]
                    )
    batch.next_rows = next_rows
    if mode >= MIN_SCORE:
        for r in range(n_rows):
            min_scores = vf_load(scores + slots[r] * W)
            panel_indices = vi_load(scores + (slots[r] + 1) * W)
            for p in range(n_panels):
                panel_indices = vi_where_less(
                    sums[r][p], min_scores, vi_splat(panel + p), panel_indices
                )
                min_scores = vf_min(sums[r][p], min_scores)
            vf_store(scores + slots[r] * W, min_scores)
            if mode == MIN_AND_PANEL:
                vi_store(scores + (slots[r] + 1) * W, panel_indices)
        return
    for r in range(0 if mode == ACCUMULATE else n_rows):
        for p in range(n_panels):
            sums[r][p] = sums[r][p] + vf_splat(stats[batch_rows[r]].norm)
    for r in range(n_rows):
        t = slots[r]
        for p in range(n_panels):
            vf_store(scores + (t + p) * W, sums[r][p])


cdef void score_all(Batch* batch) noexcept nogil:
    """Score every row of the batch on every panel. If d > MAX_SEGMENT_COLUMNS, process float32
    columns in segments that stay in cache."""
    cdef const PackedCenters* packed = batch.packed
    batch.n_distances += batch.count * packed.k
    if packed.quantized or packed.d <= MAX_SEGMENT_COLUMNS:
        score_panels(batch, ALL_SCORES)
        return
    cdef PackedCenters segment = packed[0]
    cdef const char* values[MIN_BATCH_ROWS]
    cdef Batch view = batch[0]
    cdef intp r, t = 0
    view.packed, view.values, view.n_next_bytes = &segment, values, 0
    for r in range(batch.count * packed.count):
        vf_store(batch.scores + r * W, vf_load(packed.norms + r % packed.count * W) + vf_splat(
            batch.stats[r // packed.count].norm
        ))
    while t < packed.d:
        segment.values = packed.values + 4 * W * t
        segment.d = min(packed.d - t, MAX_SEGMENT_COLUMNS // 2)
        for r in range(batch.count):
            values[r] = batch.values[r] + 4 * t
        score_panels(&view, ACCUMULATE)
        t += segment.d


cdef inline void score_panels(Batch* batch, ScoreMode mode) noexcept nogil:
    cdef int batch_rows[MIN_BATCH_ROWS]
    cdef int slots[MIN_BATCH_ROWS]
    cdef intp group, r, step, panel = 0, n_panels = batch.packed.count, count = batch.count
    cdef intp n_padded = round_up(count, TILE)
    cdef intp n_steps = ceil_div(batch.packed.d, 4) if batch.packed.quantized else batch.packed.d
    n_steps *= n_padded // TILE * ceil_div(n_panels, TILE_PANELS)
    cdef intp prefetch_step = min(ceil_div(batch.n_next_bytes, n_steps), <intp>CACHE_LINE_BYTES)
    batch.n_next_bytes = 0
    for r in range(n_padded):
        batch_rows[r] = min(r, count - 1)
        slots[r] = r * n_panels
    for r in range(count + 1):
        batch.first_slot[r] = r * n_panels
    while panel < n_panels:
        step = min(TILE_PANELS, n_panels - panel)
        for group in range(n_padded // TILE):
            r = group * TILE
            if step == 2:
                score_tile(batch, panel, 2, batch_rows + r, slots + r, prefetch_step, mode)
            else:
                score_tile(batch, panel, 1, batch_rows + r, slots + r, prefetch_step, mode)
        for r in range(n_padded):
            slots[r] += step
        panel += step
