# Single-thread loop costs, measured on Zen 5. They select thread counts and choose between
# equivalent implementations, so they never change a result.
from common.base cimport *

cdef struct Rate:
    double item, size  # nanoseconds per item, and per unit of item size

cdef Rate LOAD = Rate(4, 1 / 25.0)  # a row, by bytes
cdef Rate COPY = Rate(0.5, 1 / 18.0)  # by bytes
cdef Rate SORT = Rate(1.5, 0)  # a pass of the counting sort, for each value
cdef Rate EXACT_DISTANCE = Rate(2, 1 / 30.0)  # an exact distance, by bytes
cdef Rate SCORE = Rate(1.6 / W, 0.18 / W)  # a row and a center, by columns
cdef Rate TRANSFORM = Rate(0.4, 0.21 / W)  # a row and a center with float32 output, by columns
cdef Rate BOUNDS = Rate(1, 1 / 8.0)  # a row, by lower bounds
cdef Rate PACK = Rate(20, 1)  # a center, by columns
cdef Rate FIND_NEIGHBORS = Rate(400, 1 / 100.0)  # a center, by the values of all
cdef Rate SCAN_PANEL = Rate(0.5, 1 / 8.0)  # for one row, by columns
cdef Rate LIST_PANEL = Rate(200, 5)  # of a candidate list, by columns
cdef Rate TILE_PANEL = Rate(1, 1 / 7.0)  # for one row in a tile, by columns
cdef Rate DIRECT_PAIR = Rate(0.6, 0.2)  # of a row and a center, by vectors
cdef Rate CONVERT = Rate(4, 0.6)  # a row to float32, by vectors
cdef Rate ADD = Rate(3, 1 / 5.0)  # a row to its sum, by columns
cdef Rate MOVE = Rate(10, 1 / 4.0)  # a reassigned row between sums, by columns
cdef Rate DIVIDE = Rate(15, 1 / 2.0)  # a sum, by columns
# Sparse rows.
cdef Rate INSPECT = Rate(80, 1 / 3.0)  # a center, by entries
cdef Rate SCATTER = Rate(9, 1.75)  # a row to or from a table by term, by entries
cdef Rate MARK_TERMS = Rate(10, 1)  # a row that moves, by entries
cdef Rate CLEAR_MARKS = Rate(0, 1 / 100.0)  # a cluster, by columns
cdef Rate TABLE_ROW = Rate(12, 1 / 16.0)  # by centers
cdef Rate TABLE_TERM = Rate(1, 1 / 50.0)  # by centers
cdef Rate BOUND_GROUPS = Rate(20, 1 / 30.0)  # a row, by entries times groups
cdef Rate SCORE_GROUP = Rate(15, 1.5)  # a row, by entries
cdef Rate FILE_SLICE = Rate(20, 1)  # of a center, by entries
cdef Rate SEARCH_FILE = Rate(30, 1 / 50.0)  # a row, by entries times centers


cdef inline double estimate_cost(Rate rate, double items, double size) noexcept nogil:
    return items * (rate.item + rate.size * size)
