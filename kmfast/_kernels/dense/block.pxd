# A thread's block of rows, and the log of those that changed cluster.
from dense.batch cimport *

cdef enum:
    PREFETCH_ROWS = 16  # prefetch distance

cdef struct DueRows:
    # Compact copies of the due rows' labels and bounds, for `update_block`.
    int* offsets
    int* labels
    float* upper
    float* lower
    # The source arrays, for `write_back`.
    int* source_labels
    float* source_upper
    float* source_lower

cdef struct Move:
    int offset  # of the row in its block
    int source, target

cdef struct MoveLog:
    # Label changes in the last pass of rows with weight > 0, stored from each block's start index.
    const int* labels
    Move* entries
    int* counts  # by block
    intp block_size, n_blocks

cdef struct Block:
    # Row r of the block is row start + offsets[r] of X.
    intp start, count
    const int* offsets
    int* labels
    float* upper
    float* lower  # n_bounds per row
    int* pending  # rows whose bounds do not determine the label
    intp n_pending
    Batch batch
    # Per-thread scratch and counters.
    int* old_labels
    float* radius
    DueRows due
    void* extra
    intp n_examined
    intp n_overlapping  # rows with overlapping bounds, counted by `Circle`


cdef inline intp get_row_index(const Block* block, intp r) noexcept nogil:
    return block.start + block.offsets[r]
