# A block's full scan for the algorithms with at most one lower bound.
# uses: by_dots by_rows row_panels
from dense.block cimport *


cdef inline void scatter_lanes(
    int* out, const int* lanes, const int* indices, intp size, bint is_contiguous
) noexcept nogil:
    cdef intp lane
    if is_contiguous and size == W:
        vi_store(out + indices[0], vi_load(lanes))
    else:
        for lane in range(size):
            out[indices[lane]] = lanes[lane]


cdef intp scan_by_runs(
    Block* block, const DenseRows* rows, RowPanels row_panels, const int* pending, intp count,
    const int* identity_offsets, bint has_bounds,
) noexcept nogil:
    """Compare the pending rows with every center, W rows at a time (BY_LANES or BY_DOTS).

    Store the ambiguous rows in `block.pending` and return their count.
    """
    cdef Batch* batch = &block.batch
    cdef Block view = block[0]
    cdef intp first = 0, start, size, r, n_ambiguous = 0
    cdef intp prefetch_distance = get_prefetch_distance(batch)
    cdef bint is_contiguous = pending == identity_offsets and block.offsets == identity_offsets
    cdef bint needs_gather = count < block.count or block.offsets != identity_offsets
    cdef const float* row_panel
    cdef const int* indices
    cdef unsigned ambiguous
    while first < count:
        size = min(count - first, <intp>W)
        if batch.packed.route == BY_DOTS:
            list_rows(&view, pending, first, count, is_contiguous, view.batch.rows)
            list_rows(&view, pending, first + W, count, is_contiguous, view.batch.rows + W)
            ambiguous = argmin_by_dots(batch, rows, min(get_prefetch_rows(rows), <intp>W))
        else:
            row_panel = view.batch.row_panel
            if is_contiguous:
                r = view.start + pending[first]
                row_panel = get_row_panel(batch.packed, rows, row_panels, r, view.batch.row_panel)
            else:
                list_rows(&view, pending, first, count, False, view.batch.rows)
                start = first + prefetch_distance
                for r in range(start, min(start + W, count) if needs_gather else 0):
                    prefetch_row(rows, get_row_index(&view, pending[r]))
                load_row_panel(batch.packed, rows, view.batch.rows, False, view.batch.row_panel)
            ambiguous = argmin_by_rows(batch, row_panel)
        # If n_bounds <= 1, the panels are in center order, so argmin indices are labels.
        indices = pending + first
        scatter_lanes(view.labels, view.batch.winners, indices, size, is_contiguous)
        if has_bounds:
            scatter_lanes(<int*>view.upper, <int*>view.batch.upper, indices, size, is_contiguous)
            scatter_lanes(<int*>view.lower, <int*>view.batch.lower, indices, size, is_contiguous)
        ambiguous &= make_lane_mask(size)
        while ambiguous:
            view.pending[n_ambiguous] = pending[first + first_bit(ambiguous)]
            ambiguous &= ambiguous - 1
            n_ambiguous += 1
        first += size
    batch.n_distances += (count - n_ambiguous) * batch.packed.k
    return n_ambiguous


cdef inline void list_rows(
    const Block* block, const int* pending, intp first, intp count, bint is_contiguous, int64_t* out
) noexcept nogil:
    """Write the indices of W pending rows from `first` to `out`, padded with the last one."""
    cdef intp lane, start = block.start
    if is_contiguous:
        for lane in range(W):
            out[lane] = start + min(first + lane, count - 1)
    else:
        for lane in range(W):
            out[lane] = get_row_index(block, pending[min(first + lane, count - 1)])
