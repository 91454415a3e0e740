# The centers by term, in three regions (JP2023-183848).
#
# The index stores the weights w = -2c in float32.
#
#   Region 1: for each rare term, a list of (position, w).
#   Region 2: for each other ("head") term, a list of the weights below a floor -2v, less the floor.
#   Region 3: for each head term, a vector row of max(w, floor) for all centers.
#
# With no floor, region 2 is empty. Centers that moved come first, so each list starts with them.
# uses: centers common/costs common/memory common/parallel
from common.loop cimport *
from sparse.margins cimport *
from sparse.rows cimport *

cdef struct Posting:
    int position
    float weight

cdef struct Term:
    int64_t start  # of its list, which ends where the next term's starts
    int n_front  # the postings of the front centers
    int head  # its row in region 3, or -1

cdef struct Index:
    intp k, width  # width: positions, padded to whole panels
    intp n_front  # positions, in whole panels, that hold every center that moved
    intp n_heads
    Term* terms
    Posting* postings
    Term* head_terms  # region 2, by head
    Posting* head_postings
    float* rows
    float* max_weights  # by head: its largest weight, and at least 0
    float floor  # -infinity if region 2 is not in use
    float* norms  # by position; infinite in unused lanes


cdef class InvertedFile(ParallelKernel):
    cdef Index index
    cdef SparseCenters center_set
    cdef int* center_indices
    cdef int* position
    cdef intp d
    cdef int* posting_counts  # by term
    cdef dict buffers

    def __init__(self, SparseCenters center_set, pool):
        cdef intp k = center_set.k
        self.center_set, self.pool, self.d, self.buffers = center_set, pool, center_set.d, {}
        center_set.configure_slices(self.d // 4096, 1)
        self.index.k, self.index.width = k, round_up(k, W)
        self.index.terms = <Term*>self.alloc_empty(sizeof(Term) * (self.d + 1))
        self.index.norms = <float*>self.alloc_empty(4 * self.index.width)
        self.posting_counts = <int*>self.alloc_empty(4 * self.d)
        self.center_indices = <int*>self.alloc_empty(4 * k)
        self.position = <int*>self.alloc_empty(4 * k)

    cdef void* reserve_buffer(self, str name, intp size) except NULL:
        """Return a buffer of `size` bytes that is reused across passes, to avoid page faults."""
        if len(self.buffers.get(name, ())) < size + CACHE_LINE_BYTES:
            self.buffers[name] = None
            self.buffers[name] = np.empty(size + size // 8 + CACHE_LINE_BYTES, np.uint8)
        return align_to_cache_line(get_address(self.buffers[name]))

    cdef void order_centers(self) noexcept nogil:
        """Assign positions to the centers, changed centers first."""
        cdef intp j
        cdef intp next_positions[2]
        next_positions[0], next_positions[1] = self.center_set.n_changed, 0
        self.index.n_front = round_up(self.center_set.n_changed, W)
        fill_floats(self.index.norms, self.index.width, INFINITY)
        for j in range(self.index.k):
            self.position[j] = next_positions[self.center_set.changed[j]]
            next_positions[self.center_set.changed[j]] += 1
            self.center_indices[self.position[j]] = j
            self.index.norms[self.position[j]] = self.center_set.get_base_score(j)

    cdef int build_index(self, intp min_postings, intp max_heads) except -1:
        """Store terms with >= `min_postings` centers as dense rows, and the others as lists."""
        cdef Index* index = &self.index
        cdef intp t, grain = self.center_set.slice_size, size = 0, n_heads = 0
        cdef intp n_center_slices = self.center_set.n_slices * index.k
        cdef double work = self.d + estimate_cost(
            FILE_SLICE, n_center_slices, self.center_set.center_matrix.csr.size / n_center_slices
        )
        cdef bint is_head
        self.order_centers()
        self.parallel_for(<Task>InvertedFile.count_postings, self.d, grain, work)
        cdef int64_t* histogram = <int64_t*>memset(
            self.reserve_buffer("histogram", 8 * (index.k + 1)), 0, 8 * (index.k + 1)
        )
        with nogil:
            if max_heads < self.d:
                for t in range(self.d):
                    if self.posting_counts[t] >= min_postings:
                        histogram[self.posting_counts[t]] += 1
                        size += 1
                while size > max_heads:
                    size -= histogram[min_postings]
                    min_postings += 1
            size = 0
            for t in range(self.d):
                is_head = self.posting_counts[t] >= min_postings
                index.terms[t].start, index.terms[t].n_front = size, 0
                index.terms[t].head = n_heads if is_head else -1
                n_heads += is_head
                size += 0 if is_head else self.posting_counts[t]
        index.terms[self.d].start, index.n_heads, index.floor = size, n_heads, -INFINITY
        index.postings = <Posting*>self.reserve_buffer("postings", sizeof(Posting) * size)
        index.rows = <float*>self.reserve_buffer("rows", 4 * index.width * n_heads)
        work = 3 * work + estimate_cost(COPY, n_heads, 4 * index.width)
        return self.parallel_for(<Task>InvertedFile.write_postings, self.d, grain, work)

    cdef inline Entries get_slice(
        self, const Csr* centers, intp position, intp start
    ) noexcept nogil:
        cdef intp prefetch_index = self.center_indices[min(position + 4, self.index.k - 1)]
        return self.center_set.get_slice(
            centers, self.center_indices[position], prefetch_index, start
        )

    cdef void count_postings(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Csr centers = self.center_set.centers[0]
        cdef Entries entries
        cdef int* posting_counts = self.posting_counts
        cdef intp j, p
        memset(posting_counts + start, 0, 4 * (stop - start))
        for j in range(self.index.k):
            entries = self.get_slice(&centers, j, start)
            for p in range(entries.start, entries.stop):
                posting_counts[get_term(entries, p)] += 1

    cdef void write_postings(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Index index = self.index
        cdef Csr centers = self.center_set.centers[0]
        cdef Entries entries
        cdef Term* term
        cdef Posting* posting
        cdef int* n_written = self.posting_counts
        cdef float weight
        cdef double scale = self.center_set.f32_scale
        cdef intp position, p, t
        memset(n_written + start, 0, 4 * (stop - start))
        for t in range(start, stop):
            if index.terms[t].head >= 0:
                memset(index.rows + index.terms[t].head * index.width, 0, 4 * index.width)
        for position in range(index.k):
            entries = self.get_slice(&centers, position, start)
            for p in range(entries.start, entries.stop):
                t, weight = get_term(entries, p), to_f32_weight(get_value(entries, p), scale)
                term = index.terms + t
                if term.head >= 0:
                    index.rows[term.head * index.width + position] = weight
                else:
                    posting = index.postings + term.start + n_written[t]
                    posting.position, posting.weight = position, weight
                    n_written[t] += 1
                    term.n_front += position < index.n_front

    cdef int split_head_rows(self, float floor) except -1:
        """Move the part of each weight below `floor` from region 3 to region 2."""
        cdef Index* index = &self.index
        cdef intp head, n_heads = index.n_heads
        cdef double work = estimate_cost(COPY, n_heads, 4 * index.width)
        index.floor = floor
        index.head_terms = <Term*>self.reserve_buffer("head terms", sizeof(Term) * (n_heads + 1))
        index.max_weights = <float*>self.reserve_buffer("maxima", 4 * n_heads)
        self.parallel_for(<Task>InvertedFile.count_below_floor, n_heads, 64, work)
        index.head_terms[0].start = 0
        for head in range(n_heads):
            index.head_terms[head + 1].start += index.head_terms[head].start
        index.head_postings = <Posting*>self.reserve_buffer(
            "head postings", sizeof(Posting) * index.head_terms[n_heads].start
        )
        return self.parallel_for(<Task>InvertedFile.move_below_floor, n_heads, 64, 2 * work)

    cdef void count_below_floor(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Index index = self.index
        cdef vf weights, max_weights
        cdef intp head, v, count
        for head in range(start, stop):
            max_weights, count = vf_splat(0), 0
            for v in range(index.width // W):
                weights = vf_load(index.rows + head * index.width + v * W)
                max_weights = vf_max(max_weights, weights)
                count += count_bits(vf_le(weights, vf_splat(index.floor)))
            index.head_terms[head + 1].start = count
            index.max_weights[head] = -vf_reduce_min(-max_weights)

    cdef void move_below_floor(self, intp start, intp stop, void* _) noexcept nogil:
        cdef Index index = self.index
        cdef Posting* posting
        cdef float* row
        cdef unsigned below_mask
        cdef intp head, v, position, n_front
        for head in range(start, stop):
            row, n_front = index.rows + head * index.width, 0
            posting = index.head_postings + index.head_terms[head].start
            for v in range(index.width // W):
                below_mask = vf_le(vf_load(row + v * W), vf_splat(index.floor))
                while below_mask:
                    position = v * W + first_bit(below_mask)
                    below_mask &= below_mask - 1
                    posting.position, posting.weight = position, row[position] - index.floor
                    row[position] = index.floor
                    n_front += position < index.n_front
                    posting += 1
            index.head_terms[head].n_front = n_front
