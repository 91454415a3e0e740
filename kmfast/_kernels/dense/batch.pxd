# A batch: the input rows of the tile kernel, their scores, and the resulting labels and bounds.
from dense.packed cimport *

cdef enum:
    TILE = 8  # independent sums: saturates two FMA units and fits in 16 registers
    TILE_PANELS = 2
    BATCH_BYTES = 1 << 18  # for the rows' values, and again for their scores: half of a small L2
    MIN_BATCH_ROWS = 64  # amortizes the cost of fetching each panel
    MAX_BATCH_ROWS = 512
    MAX_SEGMENT_COLUMNS = 2048  # two panels of this width fit in a small L2
    MIN_WIDE_BATCH_ROWS = 32  # used if d > MAX_SEGMENT_COLUMNS: such rows exceed L2 anyway

cdef struct Batch:
    const PackedCenters* packed
    intp count, capacity, slot_capacity
    # By row.
    int64_t* rows
    const char** values
    RowStats* stats
    # A slot holds the W scores of one row on one panel. Row r has those from first_slot[r] to
    # first_slot[r + 1], and slot_panel names their panels.
    float* scores
    int* first_slot
    int* slot_panel
    # Outputs of `argmin_with_bounds`.
    int* winners  # index of the nearest center's score among the row's scores
    float* upper
    float* lower  # on the distance to every other center that was scored
    int* ambiguous
    intp n_distances, n_reranked  # n_reranked: extra candidates evaluated in float64
    bint defers_zero_weights  # whether ambiguous rows of weight 0 keep their float32 argmin
    bint out_of_range  # whether a row has been too large for float32, or not finite
    # The next batch's rows, if contiguous. `score_all` prefetches them incrementally.
    const char* next_rows
    intp n_next_bytes
    char* buffer
    intp row_stride
    float* scratch
    double* point
    float* row_panel


cdef inline void append_row(Batch* batch, Row row, char* storage) noexcept nogil:
    """Convert `row` into `storage`, or into `batch.buffer` if `storage` is NULL."""
    storage = storage or batch.buffer + batch.count * batch.row_stride
    if batch.packed.quantized:
        (<RowStats*>storage)[0] = quantize_row(
            batch.packed, row, ROW_LEVELS, batch.scratch, storage + sizeof(RowStats)
        )
        append_codes(batch, storage)
    else:
        batch.stats[batch.count] = load_floats(batch.packed, row, <float*>storage)
        batch.values[batch.count] = storage
        batch.count += 1


cdef inline void append_codes(Batch* batch, const char* storage) noexcept nogil:
    batch.stats[batch.count] = (<RowStats*>storage)[0]
    batch.values[batch.count] = storage + sizeof(RowStats)
    batch.count += 1


cdef inline void load_row(
    Batch* batch, const DenseRows* rows, Int8Copy codes, intp i
) noexcept nogil:
    """Append row i, quantizing it if required and not cached in `codes`."""
    cdef char* storage = NULL
    if codes.rows and batch.packed.quantized:
        storage = codes.rows + i * batch.row_stride
    batch.rows[batch.count] = i
    if storage and codes.quantized[i]:
        append_codes(batch, storage)
    else:
        append_row(batch, get_row(rows, i), storage)
        if storage:
            codes.quantized[i] = True


cdef inline bint has_codes(const Batch* batch, Int8Copy codes, intp i) noexcept nogil:
    return codes.rows and batch.packed.quantized and codes.quantized[i]


cdef inline void prefetch_batch_row(
    Batch* batch, const DenseRows* rows, Int8Copy codes, intp i
) noexcept nogil:
    """Prefetch the data that `load_row` will read for row i."""
    if has_codes(batch, codes, i):
        prefetch_bytes(codes.rows + i * batch.row_stride, batch.row_stride)
    else:
        prefetch_row(rows, i)


cdef inline void prefetch_next_batch(
    Batch* batch, const DenseRows* rows, Int8Copy codes, intp i
) noexcept nogil:
    """Schedule a prefetch of the rows from index i, to overlap with the tile kernel."""
    if i < rows.n and not rows.layout and not has_codes(batch, codes, i):
        batch.next_rows = rows.data + i * rows.stride
        batch.n_next_bytes = min(batch.capacity, rows.n - i) * rows.stride


cdef inline intp get_prefetch_distance(const Batch* batch) noexcept nogil:
    """Return the distance in rows for `prefetch_batch_row` that hides memory latency."""
    return max(<intp>TILE, min(<intp>MIN_BATCH_ROWS, 16384 // batch.row_stride))


cdef inline float get_margin(const Batch* batch, intp r) noexcept nogil:
    return (batch.stats[r].margin + batch.packed.margin) * ROUND_UP


cdef inline float* get_scores(const Batch* batch, intp r) noexcept nogil:
    return batch.scores + <intp>batch.first_slot[r] * W
