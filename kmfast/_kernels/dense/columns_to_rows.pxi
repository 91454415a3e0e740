# Transposes the columns of frames and Fortran arrays into rows. NumPy's copy is not vectorized.
# uses: common/costs common/memory common/parallel
from common.loop cimport *
from common.top2 cimport *

cdef enum:
    MIN_TASK_ROWS = 256  # of which up to 2 W are copied by the scalar loop


cdef class ColumnsToRows(ParallelKernel):
    """Copies contiguous columns of 4- or 8-byte values into a C-contiguous matrix."""

    cdef const char** columns
    cdef char* out
    cdef intp d, itemsize

    def __init__(self, pool):
        self.pool = pool

    def stack_columns(self, columns):
        out = np.empty((len(columns[0]), len(columns)), columns[0].dtype)
        self.out, self.d, self.itemsize = <char*>get_address(out), len(columns), out.itemsize
        self.columns = <const char**>self.alloc_empty(sizeof(char*) * (self.d + W))
        cdef intp t
        for t in range(self.d):
            self.columns[t] = <const char*>self.borrow_array(columns[t], out.dtype)
        for t in range(W):  # pad the last tile
            self.columns[self.d + t] = self.columns[0]
        cdef intp grain = round_up(ceil_div(VALUES_GRAIN, self.d), MIN_TASK_ROWS)
        self.parallel_for(
            <Task>ColumnsToRows.copy_rows, len(out), grain, estimate_cost(COPY, 1, out.nbytes)
        )
        return out

    cdef void copy_rows(self, intp start, intp stop, void* _) noexcept nogil:
        if self.itemsize == 4:
            transpose_rows(self.columns, self.d, 4, start, stop, self.out)
        else:
            transpose_rows(self.columns, self.d, 8, start, stop, self.out)


cdef inline void transpose_rows(
    const char** columns, intp d, intp itemsize, intp start, intp stop, char* out
) noexcept nogil:
    """The partial last tile is stored first: it overruns into values that are written later."""
    cdef vf tile[W]
    cdef char* tile_out
    cdef intp part, group, i, t, tile_size = 4 * W // itemsize
    cdef intp n_groups = max((stop - start) // tile_size - 1, 0)
    for group in range(n_groups):
        i = start + group * tile_size
        for part in reversed(range(ceil_div(d, tile_size))):
            tile_out = out + (i * d + part * tile_size) * itemsize
            for t in range(tile_size):
                tile[t] = vf_load(<const float*>(columns[part * tile_size + t] + i * itemsize))
                prefetch(columns[part * tile_size + t] + (i + 2 * tile_size) * itemsize)
            transpose_vectors(tile, tile_size)
            for t in range(tile_size):
                vf_store(<float*>(tile_out + t * d * itemsize), tile[t])
                prefetch(tile_out + (t + tile_size) * d * itemsize)
    for t in range(d):
        for i in range(start + n_groups * tile_size, stop):
            memcpy(out + (i * d + t) * itemsize, columns[t] + i * itemsize, itemsize)
