# Base class of the search for each center's nearest rows. Subclasses score the rows.
# uses: costs memory neighbors parallel
from common.loop cimport *

cdef struct RowSearchScratch:
    # One thread's partial results.
    Reservoir* by_center
    Neighbor* sort_buffer


cdef class RowSearch(ParallelKernel):
    """Finds each center's nearest rows. Each thread's scratch starts with a RowSearchScratch.

    Runs are scanned in bit-reversed order: in sorted input every row would enter the reservoir."""

    cdef Ranks ranks
    cdef int64_t* keys
    cdef intp k, n_rows, run_rows, n_runs, n_bits

    def search_rows(self, distances, indices, bint cosine, double scale):
        """Fill `distances` and `indices`. Return the exact sort keys, which break rounding ties."""
        keys = np.empty(indices.shape, np.int64)
        self.ranks = make_ranks(self, distances, indices, cosine, scale)
        self.keys = <int64_t*>get_address(keys)
        self.n_runs = ceil_div(self.n_rows, self.run_rows)
        self.n_bits = int(self.n_runs - 1).bit_length()
        cdef double work = self.prepare_search() + estimate_cost(PACK, self.k * self.ranks.n, 200)
        self.parallel_for_auto(<Task>RowSearch.scan_runs, <intp>1 << self.n_bits, work)
        self.max_workers = self.n_scratch  # the merge allocates no scratch
        work = estimate_cost(PACK, self.k * self.ranks.n, self.n_scratch)
        self.parallel_for_auto(<Task>RowSearch.merge_reservoirs, self.k, work)
        return keys

    cdef double prepare_search(self) except -1:
        """Return the estimated duration of the search in nanoseconds."""
        return 1

    cdef void scan_rows(self, intp start, intp stop, RowSearchScratch* scratch) noexcept nogil:
        """Insert rows [start, stop) into each reservoir whose radius includes them."""

    cdef void* alloc_search_scratch(self, intp size, intp n_reservoirs) except NULL:
        cdef RowSearchScratch* scratch = <RowSearchScratch*>self.alloc_zeros(size)
        scratch.by_center = make_reservoirs(self, n_reservoirs, self.ranks.n)
        scratch.sort_buffer = <Neighbor*>self.alloc_empty(2 * self.ranks.n * sizeof(Neighbor))
        return scratch

    cdef void scan_runs(self, intp start, intp stop, RowSearchScratch* scratch) noexcept nogil:
        cdef intp step, bit, run
        for step in range(start, stop):
            run = 0
            for bit in range(self.n_bits):
                run = 2 * run + (step >> bit & 1)
            if run < self.n_runs:
                self.scan_rows(
                    run * self.run_rows, min((run + 1) * self.run_rows, self.n_rows), scratch
                )

    cdef void merge_reservoirs(self, intp start, intp stop, RowSearchScratch* local) noexcept nogil:
        cdef intp j, worker, i, n = self.ranks.n
        cdef Reservoir* reservoir
        cdef Reservoir source
        for j in range(start, stop):
            reservoir = local.by_center + j
            for worker in range(self.n_scratch):
                source = (<RowSearchScratch*>self.scratch[worker]).by_center[j]
                for i in range(source.count if source.entries != reservoir.entries else 0):
                    if get_key_radius(source.entries[i].key) <= reservoir.sq_radius:
                        offer_neighbor(reservoir, n, source.entries[i], local.sort_buffer)
            sort_neighbors(reservoir.entries, reservoir.count, local.sort_buffer)
            store_ranks(self.ranks, j, reservoir.entries)
            for i in range(n):
                self.keys[j * n + i] = reservoir.entries[i].key
