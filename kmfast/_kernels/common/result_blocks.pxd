# Block sizes that affect results, through rounding or the iteration sequence. All other sizes can
# be tuned without changing results.
from common.base cimport *

cdef enum:
    INERTIA_BLOCK = 1 << 16  # values whose squares are added together
    # Dense sums process X in slices, each with one signal check and one file read. A slice is split
    # into parts with separate partial sums. A row costs n_features + ROW_VALUES values.
    SLICE_VALUES = 1 << 26
    ROW_VALUES = 32
    PART_VALUES = 1 << 17  # min per part, as is PART_ROWS per cluster, to amortize the reduction
    PART_ROWS = 128
    PARTS_BYTES = 1 << 22  # max for all partial sums
    GAIN_BLOCK = 256  # rows whose gains are added together
    DRAW_BLOCK = 64  # rows whose sampling weights are added together
    CLOCK_BLOCK_ROWS = 64  # rows per time-step clock; each run is one pass after the previous
