# Counting sort by cluster.
# uses: costs memory parallel
from common.loop cimport *

cdef enum:
    LABEL_BLOCK = 2048  # rows per block

# A kernel method that writes one block's values and keys, and returns their count.
ctypedef intp (*Lister)(void* kernel, intp block, int64_t* values, int* keys) noexcept nogil


cdef class CountingSort(ParallelKernel):
    """Stable sort: the values of key j are written to values[starts[j]:starts[j + 1]].

    Each run of blocks is listed twice: to count its keys, and to scatter its values."""

    cdef Lister lister
    cdef void* kernel
    cdef intp k, max_block_values, grain, n_runs, stride
    cdef int64_t* offsets  # by run and key
    cdef int64_t* starts
    cdef int64_t* values
    cdef object start_array, value_array

    def __init__(self, pool, intp max_block_values):
        self.pool, self.max_block_values = pool, max_block_values + W

    cdef void* alloc_scratch(self) except? NULL:
        return self.alloc_empty(12 * self.max_block_values)

    cdef int sort_by_key(
        self, Lister lister, void* kernel, intp n_blocks, intp k, intp size
    ) except -1:
        """`size` is the approximate number of values that `lister` scans."""
        cdef double work = estimate_cost(SORT, size, 0)
        cdef Memory memory = Memory()
        cdef intp j
        self.lister, self.kernel, self.k = lister, kernel, k
        self.stride = round_up(k, CACHE_LINE_BYTES // 8)
        self.grain = max(self.get_grain(n_blocks, work), ceil_div(n_blocks, 1 + size // (4 * k)))
        self.n_runs = ceil_div(n_blocks, self.grain)
        self.offsets = <int64_t*>memory.alloc_empty(8 * self.n_runs * self.stride)
        self.start_array = np.zeros(k + 1, np.int64)
        self.starts = <int64_t*>get_address(self.start_array)
        self.parallel_for(<Task>CountingSort.count_keys, n_blocks, self.grain, work)
        self.parallel_for_auto(
            <Task>CountingSort.compute_offsets, k, estimate_cost(COPY, k * self.n_runs, 8)
        )
        for j in range(k):
            self.starts[j + 1] += self.starts[j]
        self.value_array = np.empty(self.starts[k], np.int64)
        self.values = <int64_t*>get_address(self.value_array)
        return self.parallel_for(<Task>CountingSort.scatter_values, n_blocks, self.grain, 2 * work)

    cdef void count_keys(self, intp start, intp stop, int64_t* values) noexcept nogil:
        cdef int64_t* counts = self.offsets + start // self.grain * self.stride
        cdef int* keys = <int*>(values + self.max_block_values)
        cdef intp block, e
        memset(counts, 0, 8 * self.k)
        for block in range(start, stop):
            for e in range(self.lister(self.kernel, block, values, keys)):
                counts[keys[e]] += 1

    cdef void compute_offsets(self, intp start, intp stop, void* _) noexcept nogil:
        cdef int64_t* totals = self.starts + 1
        cdef int64_t* counts
        cdef intp run, j
        for run in range(self.n_runs):
            counts = self.offsets + run * self.stride
            for j in range(start, stop):
                counts[j], totals[j] = totals[j], totals[j] + counts[j]

    cdef void scatter_values(self, intp start, intp stop, int64_t* values) noexcept nogil:
        cdef int64_t* offsets = self.offsets + start // self.grain * self.stride
        cdef int64_t* out = self.values
        cdef int* keys = <int*>(values + self.max_block_values)
        cdef intp block, e
        for e in range(self.k):
            offsets[e] += self.starts[e]
        for block in range(start, stop):
            for e in range(self.lister(self.kernel, block, values, keys)):
                out[offsets[keys[e]]] = values[e]
                offsets[keys[e]] += 1


cdef class GroupRows(CountingSort):
    cdef const int* labels
    cdef intp n
    cdef const char* source
    cdef char* destination
    cdef intp itemsize

    def __init__(self, pool):
        CountingSort.__init__(self, pool, LABEL_BLOCK)

    def group_rows(self, labels, intp k, *columns):
        """Return each label's start offset and the row indices sorted by label. If `columns` (4- or
        8-byte values) are passed, return them in that order instead of the indices."""
        self.labels, self.n = <int*>self.borrow_array(labels, np.int32), len(labels)
        cdef intp n_blocks = ceil_div(self.n, LABEL_BLOCK)
        self.sort_by_key(<Lister>GroupRows.list_rows, <void*>self, n_blocks, k, self.n)
        return self.start_array, *([self.reorder_column(c) for c in columns] or [self.value_array])

    cdef intp list_rows(self, intp block, int64_t* rows, int* keys) noexcept nogil:
        cdef intp r, start = block * LABEL_BLOCK, count = min(self.n - start, <intp>LABEL_BLOCK)
        memcpy(keys, self.labels + start, 4 * count)
        for r in range(count):
            rows[r] = start + r
        return count

    cdef reorder_column(self, column):
        out = np.empty_like(column)
        self.source = <char*>self.borrow_array(column, out.dtype, self.n)
        self.destination = <char*>get_address(out)
        self.itemsize = out.itemsize
        self.parallel_for_auto(
            <Task>GroupRows.gather_values, self.n, estimate_cost(SORT, 2 * self.n, 0)
        )
        return out

    cdef void gather_values(self, intp start, intp stop, void* _) noexcept nogil:
        cdef const int64_t* rows = self.values
        cdef intp r
        for r in range(start, stop):
            if self.itemsize == 8:
                (<int64_t*>self.destination)[r] = (<int64_t*>self.source)[rows[r]]
            else:
                (<int*>self.destination)[r] = (<int*>self.source)[rows[r]]
