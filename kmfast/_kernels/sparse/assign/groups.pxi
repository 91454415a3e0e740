# Sparse centers in groups of similar norm, loaded one group at a time into a cache-sized table.
# uses: centers common/memory
from sparse.margins cimport *
from sparse.rows cimport *

cdef enum:
    GROUP_SIZE = 16  # centers: one cache line of float32 weights per term
    MIN_SPLIT_GROUPS = 8  # below it, unchanged centers are not grouped separately

cdef struct GroupTable:
    intp group  # the one loaded, or -1
    intp n_lines, capacity
    intp n_zeroed  # lines that are zero between groups; later lines are uninitialized
    const int* center_indices  # by lane
    const float* norms
    int* slots  # by term: its line, or 0, the line of zeros
    int* terms  # by line
    float* weights  # GROUP_SIZE per line


cdef class Groups(Memory):
    """A group's bound is tight if its centers differ only in their largest-weight terms."""

    cdef SparseCenters center_set
    cdef bint cosine
    cdef intp count
    cdef intp n_front  # groups that hold every center that changed, and no other unless all do
    cdef intp max_lines  # table lines needed by the largest group
    cdef int* center_indices  # by position; -1 in an unused lane
    cdef float* norms  # by position; infinite in an unused lane
    cdef int* group_ids

    def __init__(self, SparseCenters center_set, bint cosine):
        self.center_set, self.cosine = center_set, cosine
        self.center_indices = <int*>self.alloc_empty(4 * (center_set.k + 2 * GROUP_SIZE))
        self.norms = <float*>self.alloc_empty(4 * (center_set.k + 2 * GROUP_SIZE))
        self.group_ids = <int*>self.alloc_empty(4 * center_set.k)

    cdef int order_centers(self) except -1:
        cdef SparseCenters center_set = self.center_set
        cdef intp j, rank, position, k = center_set.k, n_changed = center_set.n_changed
        # Separating the unchanged centers loosens the bounds, so it requires at least k / 4.
        if k <= MIN_SPLIT_GROUPS * GROUP_SIZE or 4 * n_changed > 3 * k:
            n_changed = center_set.n_changed = k
            memset(center_set.changed, 1, k)
        self.n_front = ceil_div(n_changed, GROUP_SIZE)
        self.count = self.n_front + ceil_div(k - n_changed, GROUP_SIZE)
        memset(self.center_indices, -1, 4 * self.count * GROUP_SIZE)
        fill_floats(self.norms, self.count * GROUP_SIZE, INFINITY)
        keys = np.empty(k)
        cdef double* key = <double*>get_address(keys)
        for j in range(k):  # under cosine all norms are 1, and more entries imply smaller values
            key[j] = -center_set.get_length(j) if self.cosine else center_set.norms[j].high
        cdef const intp[::1] order = keys.argsort()
        cdef intp next_positions[2]
        cdef intp sizes[2]
        next_positions[0], next_positions[1], self.max_lines = self.n_front * GROUP_SIZE, 0, 0
        for rank in range(k):
            j = order[rank]
            position = next_positions[center_set.changed[j]]
            next_positions[center_set.changed[j]] += 1
            self.center_indices[position], self.group_ids[j] = j, position // GROUP_SIZE
            self.norms[position] = center_set.get_base_score(j)
            if position % GROUP_SIZE == 0:
                sizes[center_set.changed[j]] = 0
            sizes[center_set.changed[j]] += center_set.get_length(j)
            self.max_lines = max(
                self.max_lines, min(sizes[center_set.changed[j]], center_set.d) + 2
            )
        return 0

    cdef void load_group(self, GroupTable* table, intp group) noexcept nogil:
        clear_group_table(table)
        if table.n_zeroed < self.max_lines:
            memset(
                table.weights + table.n_zeroed * GROUP_SIZE, 0,
                4 * GROUP_SIZE * (self.max_lines - table.n_zeroed),
            )
            table.n_zeroed = self.max_lines
        table.group = group
        table.center_indices = self.center_indices + group * GROUP_SIZE
        table.norms = self.norms + group * GROUP_SIZE
        cdef GroupTable view = table[0]
        cdef Csr centers = self.center_set.centers[0]
        cdef double scale = self.center_set.f32_scale
        cdef Entries center
        cdef intp lane, p, term, slot, is_new
        for lane in range(GROUP_SIZE):
            if view.center_indices[lane] < 0:
                break
            center = get_row(&centers, view.center_indices[lane])
            prefetch_entries(&centers, max(view.center_indices[min(lane + 1, GROUP_SIZE - 1)], 0))
            for p in range(center.start, center.stop):
                term = get_term(center, p)
                is_new = view.slots[term] == 0
                slot = view.slots[term] | view.n_lines & -is_new
                view.slots[term], view.terms[view.n_lines] = slot, term
                view.n_lines += is_new
                view.weights[slot * GROUP_SIZE + lane] = to_f32_weight(get_value(center, p), scale)
        table.n_lines = view.n_lines


cdef void clear_group_table(GroupTable* table) noexcept nogil:
    cdef int* slots = table.slots
    cdef intp line
    for line in range(1, table.n_lines):
        slots[table.terms[line]] = 0
    memset(table.weights, 0, 4 * GROUP_SIZE * table.n_lines)
    table.group, table.n_lines = -1, 1


cdef inline const float* get_weight_line(GroupTable table, intp term) noexcept nogil:
    return table.weights + <intp>table.slots[term] * GROUP_SIZE


cdef inline float score_group(GroupTable table, Entries row, float* scores) noexcept nogil:
    """Write the group's scores for `row` to `scores`, and return the row's squared norm."""
    cdef vf sums[GROUP_SIZE]
    cdef vf value, sq_sum = vf_splat(0)
    cdef const float* line
    cdef intp p, v
    for v in range(GROUP_SIZE // W):
        sums[v] = vf_splat(0)
    for p in range(row.start, row.stop):
        line, value = get_weight_line(table, get_term(row, p)), vf_splat(get_f32_value(row, p))
        sq_sum = vf_fma(value, value, sq_sum)
        for v in range(GROUP_SIZE // W):
            sums[v] = vf_fma(vf_load(line + v * W), value, sums[v])
    cdef float factor = get_f32_factor(row)
    for v in range(GROUP_SIZE // W):
        vf_store(scores + v * W, vf_fma(sums[v], vf_splat(factor), vf_load(table.norms + v * W)))
    return compute_f32_sq_norm(row, sq_sum)


cdef unsigned get_overlap_mask(GroupTable table, Entries row) noexcept nogil:
    """A bit for each center that shares a term with the row."""
    cdef const float* line
    cdef unsigned overlaps = 0
    cdef intp p, v
    for p in range(row.start, row.stop):
        line = get_weight_line(table, get_term(row, p))
        for v in range(GROUP_SIZE // W):
            overlaps |= vi_ne(vi_load(line + v * W) << 1, vi_splat(0)) << v * W
    return overlaps
